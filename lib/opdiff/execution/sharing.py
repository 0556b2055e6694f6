"""One import of a framework for several opdiff processes, such as the kernels of a report.

The first to need a build starts a process that imports it and listens on a socket in a shared folder. Each
worker is then a fork of that process, and shares no state with the others. worker/forks.py is the other end.
"""

import fcntl
import hashlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..worker import wire

_FOLDER = "OPDIFF_SHARED_IMPORTS"
_LIFELINE = "lifeline"


class Fork:
    """A worker's supervisor that is not our own child. It has the parts of `Popen` that a worker uses."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection  # while it is open, the process is not reaped, so its id stays its own
        self.pid: int = wire.receive(connection)

    def poll(self) -> int | None:
        import psutil  # `make test-gpu` runs where nothing is installed for opdiff, and shares no import

        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                return None
        return 0

    def wait(self) -> None:
        with self._connection, suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
            self._connection.recv(1)


@contextmanager
def offered(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the variables with which processes share their imports, which all end when this does."""
    os.mkfifo(folder / _LIFELINE, 0o600)
    with open(os.open(folder / _LIFELINE, os.O_RDWR), "wb"):
        yield {_FOLDER: str(folder)}


def folder() -> Path | None:
    """Where this process shares its imports, if it does."""
    return Path(path) if (path := os.environ.get(_FOLDER)) else None


def fork(
    shared: Path,
    identity: object,
    start: Callable[[int, int], object],
    work: Path,
    descriptors: Sequence[int],
    timeout: float,
) -> Fork | None:
    """A supervisor in the folder `work`, with a control socket, a lifeline and a log as its `descriptors`.

    If nothing with this `identity` is listening yet, `start` gets a listening socket and a lifeline. The
    answer is None where that fails. The caller then starts a process of its own, which tells it the cause.
    """
    address = shared / hashlib.blake2b(repr(identity).encode(), digest_size=8).hexdigest()
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with open(f"{address}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection.connect_ex(str(address)):
                _listen(address, start)
                connection.connect(str(address))
        socket.send_fds(connection, [b"."], descriptors)
        wire.send(connection, str(work))
        return Fork(connection)
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError | EOFError):
            return None
        raise


def _listen(address: Path, start: Callable[[int, int], object]) -> None:
    address.unlink(missing_ok=True)
    lifeline = os.open(address.with_name(_LIFELINE), os.O_RDONLY | os.O_NONBLOCK)
    with open(lifeline), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        start(listener.fileno(), lifeline)
