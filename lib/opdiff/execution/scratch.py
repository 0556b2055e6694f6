"""opdiff's temporary folders, and what happens when they have no room."""

import errno
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import OwnFailure

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_ROOM = 1 << 20  # bytes
_LONGEST_SOCKET_FOLDER = 80  # bytes, of the 107 that Linux allows the whole path


@contextmanager
def folder() -> Iterator[Path]:
    """It stays when a fork of this process exits, unlike tempfile's."""
    path, owner = None, os.getpid()
    try:
        path = Path(tempfile.mkdtemp(prefix="opdiff-"))
        yield path
    except OSError as error:
        if error.errno in _NO_ROOM or not path:
            raise full(error.strerror or str(error)) from None
        raise
    finally:
        if path and os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def for_sockets(path: Path) -> Iterator[Path]:
    """A name of this folder that leaves room for a socket's, however long TMPDIR is. It is as private."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_FOLDER:
        yield path
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield Path("/proc/self").resolve() / "fd" / str(descriptor)
    finally:
        os.close(descriptor)


def require_room(path: Path) -> None:
    """After a framework has failed in this folder. Its writers seldom say that they ran out of room."""
    largest = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if largest != resource.RLIM_INFINITY and any(x.lstat().st_size >= largest for x in path.rglob("*")):
        raise full(os.strerror(errno.EFBIG))
    if shutil.disk_usage(path).free < _LEAST_ROOM:
        raise full(os.strerror(errno.ENOSPC))


def full(cause: str) -> OwnFailure:
    where = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
    return OwnFailure(f"to write: the temporary folder {where} is full ({cause}); make room, or set TMPDIR")
