"""The file of a recording: a header, and then frames that are only ever appended.

The header holds the length of all whole frames, and is updated after each. So a program that is killed in the
middle of a frame leaves a file that opens, while a file that lost its end in a copy is known to be cut off.
This module imports no NumPy, since it also runs in processes that never compute.
"""

from __future__ import annotations

import enum
import fcntl
import hashlib
import os
import struct
import threading
from typing import IO, Any, Iterator, NamedTuple

FORMAT = 1
MAGIC = b"opdiff recording\n"
EVENT, DATA = b"E", b"D"  # the kinds of frame: JSON, and the bytes of a tensor or of a model's file

_HEADER = struct.Struct(f"<{len(MAGIC)}sIBQ")  # the magic, the format, the state, the length
_FRAME = struct.Struct("<c20sQ")  # the kind, the SHA-1 of the content, the size of the content
_OWNER_ONLY = 0o600


class State(enum.IntEnum):
    OPEN = 0
    FULL = 1  # it reached its size limit
    UNWRITABLE = 2  # as on a full disk


class Damaged(Exception):
    """The message says what is wrong with the file, and follows its name."""


class RecordingClosed(Exception):
    """The recording takes no more frames."""


class Frame(NamedTuple):
    kind: bytes
    digest: str
    start: int  # of its content
    size: int


def create(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _OWNER_ONLY)
    with open(descriptor, "wb") as file:
        file.write(_HEADER.pack(MAGIC, FORMAT, State.OPEN, _HEADER.size))


def is_recording(path: Any) -> bool:
    """Also one that is cut off within its first words."""
    try:
        with open(path, "rb") as file:
            start = file.read(len(MAGIC))
    except (OSError, ValueError):
        return False
    return bool(start) and MAGIC.startswith(start)


def header(file: IO[bytes]) -> tuple[State, int]:
    """The state, and the length of the whole frames."""
    content = os.pread(file.fileno(), _HEADER.size, 0)
    if not MAGIC.startswith(content[: len(MAGIC)]):
        raise Damaged("is no recording")
    if len(content) < _HEADER.size:
        raise Damaged("is cut off; copy it again" if content else "is empty")
    _, version, state, length = _HEADER.unpack(content)
    if version > FORMAT:
        raise Damaged(f"has format {version}, newer than this opdiff's {FORMAT}; upgrade opdiff to open it")
    if not version or state > max(State) or length < _HEADER.size:
        raise Damaged("is damaged")
    if (size := os.fstat(file.fileno()).st_size) < length:
        raise Damaged(f"is cut off after {size:,} of {length:,} bytes; copy it again")
    return State(state), length


def frames(file: IO[bytes], stop: int, start: int = _HEADER.size) -> Iterator[Frame]:
    while start < stop:
        if start + _FRAME.size > stop:
            raise Damaged("is damaged")
        kind, digest, size = _FRAME.unpack(os.pread(file.fileno(), _FRAME.size, start))
        if kind not in (EVENT, DATA) or start + _FRAME.size + size > stop:
            raise Damaged("is damaged")
        yield Frame(kind, digest.hex(), start + _FRAME.size, size)
        start += _FRAME.size + size


def digest_of(content: Any) -> str:
    return hashlib.sha1(content).hexdigest()


class Writer:
    """It opens the file for each frame, so the program can neither inherit its descriptor nor close it."""

    def __init__(self, path: str, size_limit: int) -> None:
        self.path, self.size_limit = path, size_limit
        self.is_stopped = False
        self._stored: set[str] = set()  # the digests of the data, by any process
        self._known_length = _HEADER.size
        self.after_fork()

    def after_fork(self) -> None:
        """A thread of the parent may have held the lock."""
        self._lock = threading.RLock()

    def add_data(self, content: Any) -> str:
        """Returns its digest. Equal contents are stored once."""
        digest = digest_of(content)
        if digest not in self._stored:
            self._append(DATA, digest, content)
        return digest

    def add_event(self, content: bytes) -> None:
        self._append(EVENT, digest_of(content), content)

    def _append(self, kind: bytes, digest: str, content: Any) -> None:
        if not self.is_stopped:
            try:
                with self._lock, open(self.path, "r+b", buffering=0) as file:
                    fcntl.lockf(file, fcntl.LOCK_EX)
                    self.is_stopped = not self._append_to(file, kind, digest, memoryview(content))
            except (OSError, Damaged):  # the program has moved or replaced the file
                self.is_stopped = True
        if self.is_stopped:
            raise RecordingClosed

    def _append_to(self, file: IO[bytes], kind: bytes, digest: str, content: memoryview) -> bool:
        """Whether the recording is still open."""
        state, length = header(file)
        self._stored.update(x.digest for x in frames(file, length, self._known_length) if x.kind == DATA)
        if state == State.OPEN and not (kind == DATA and digest in self._stored):
            if length + _FRAME.size + content.nbytes > self.size_limit:
                state = State.FULL
            else:
                try:
                    _write(file, _FRAME.pack(kind, bytes.fromhex(digest), content.nbytes), length)
                    _write(file, content, length + _FRAME.size)
                    length += _FRAME.size + content.nbytes
                    self._stored.update([digest] if kind == DATA else [])
                except OSError:
                    state = State.UNWRITABLE
                    file.truncate(length)
            _write(file, _HEADER.pack(MAGIC, FORMAT, state, length), 0)
        self._known_length = length
        return state == State.OPEN


def _write(file: IO[bytes], content: Any, position: int) -> None:
    """One system call writes at most 2 GB."""
    rest = memoryview(content)
    while rest.nbytes:
        written = os.pwrite(file.fileno(), rest, position)
        rest, position = rest[written:], position + written
