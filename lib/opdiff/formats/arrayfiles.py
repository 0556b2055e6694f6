""".npy and .npz files, each checked before it is trusted."""

import errno
import io
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, TypeGuard

import numpy as np
from numpy.lib import format as npy

from ..core import dtypes, progress, words
from ..core.arrays import SIZE_LIMIT, byte_size, native, require_fits, to_array
from ..core.errors import InputError, unknown, within
from .numpy_pickles import TEXT_KINDS
from .stored import require_rank, require_shape

# What zipfile raises for a changed byte: it may ask for a password, or for another compression.
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, RuntimeError, UnicodeError)
_LONGEST_HEADER = 1 << 16  # NumPy refuses a far shorter one


class _Archive(NamedTuple):
    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]


_kept: ContextVar[tuple[ExitStack, dict[str, _Archive]] | None] = ContextVar("archives", default=None)


@contextmanager
def opened_once() -> Iterator[None]:
    """Within this, an archive's directory is read once, however many of its arrays are asked for."""
    with ExitStack() as closing:
        closing.callback(_kept.reset, _kept.set(_kept.get() or (closing, {})))
        yield


def peek(path: str | os.PathLike[str], key: str | None = None) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype of a saved array, from its header alone."""
    with _opened(path, key) as (stream, stored):
        shape, dtype = _header(stream, stored)
        require_rank(shape)
        return shape, dtype


def load(path: str | os.PathLike[str], key: str | None = None, limit: int = SIZE_LIMIT) -> np.ndarray:
    """One array of a .npy or .npz file. Its header is checked before any data is read."""
    with _opened(path, key) as (stream, stored):
        shape, dtype = _header(stream, stored)
        require_rank(shape)
        require_fits(byte_size(shape, dtype), limit)
        return read_array(stream, stored)


@opened_once()
def load_all(path: str | os.PathLike[str], limit: int = SIZE_LIMIT) -> dict[str, np.ndarray]:
    """The numeric arrays of a .npz file. Together they must fit the limit."""
    text = dict.fromkeys(key for key in names(path) if _is_text(path, key))
    if text:
        progress.say(f"{path}: left out, for holding no numbers: {words.listing(text)}")
    keys = [key for key in names(path) if key not in text]
    size = sum(byte_size(*peek(path, key)) for key in keys)
    with within(path):
        require_fits(size, limit)
    return {key: load(path, key, limit) for key in keys}


def names(path: str | os.PathLike[str]) -> list[str]:
    """The keys of a .npz file. A .npy file has none."""
    with reading(path):
        if not _is_archive(path):
            return []
        with _archive(path) as (_, held):
            return list(held)


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    arrays = (member for member in archive.infolist() if member.filename.endswith(".npy"))
    if not (held := {member.filename.removesuffix(".npy"): member for member in arrays}):
        raise InputError("the archive holds no .npy array; a pickle inside it is never loaded")
    return held


def read_array(stream: IO[bytes], stored: int) -> np.ndarray:
    if stream.tell():
        stream.seek(0)
    shape, is_fortran, saved_as = _parsed_header(stream)
    dtype = checked(shape, saved_as, stored - stream.tell())
    array = np.empty(shape[::-1] if is_fortran else shape, saved_as)
    unread = array.reshape(-1).view(np.uint8).data
    while len(unread):
        if not (part := stream.read(min(len(unread), 2**20))):
            raise EOFError
        unread[: len(part)] = part
        unread = unread[len(part) :]
    array = array.T if is_fortran else array
    while isinstance(stream, zipfile.ZipExtFile) and stream.read(2**20):
        pass  # the checksum is held against a member at its end, which a damaged shape may not reach
    return to_array(array.view(dtype) if dtype == dtypes.BFLOAT16 else array)


def is_unreadable(error: BaseException) -> TypeGuard[OSError]:
    """As against damaged: a bad compressed stream and a seek to before the start raise OSError too."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    with within(path):
        try:
            yield
        except (OSError, *DAMAGE) as error:
            if is_unreadable(error):
                raise InputError(f"cannot be read: {error.strerror}") from None
            raise InputError("the archive is cut off or damaged") from None


@contextmanager
def _opened(path: str | os.PathLike[str], key: str | None) -> Iterator[tuple[IO[bytes], int]]:
    """The bytes of one array, and how many there are."""
    with reading(path):
        if not _is_archive(path):
            if key is not None:
                raise InputError("'key' is for .npz files, and this file holds a single array")
            with open(path, "rb") as file:
                yield file, os.path.getsize(path)
            return
        with _archive(path) as (archive, held):
            if key is None and len(held) > 1:
                raise InputError(f"holds several arrays ({', '.join(held):.200}); choose one with 'key'")
            if key is not None and key not in held:
                raise unknown("key", key, held)
            member = next(iter(held.values())) if key is None else held[key]
            with within(key) if key else nullcontext(), archive.open(member) as stream:
                yield stream, member.file_size


@contextmanager
def _archive(path: str | os.PathLike[str]) -> Iterator[_Archive]:
    with ExitStack() as own:
        closing, archives = _kept.get() or (own, {})
        if (name := os.path.abspath(path)) not in archives:
            file = closing.enter_context(zipfile.ZipFile(path))
            archives[name] = _Archive(file, members(file))
        yield archives[name]


def _is_text(path: str | os.PathLike[str], key: str) -> bool:
    with _opened(path, key) as (stream, _):
        return raw_header(stream)[1].kind in TEXT_KINDS


def _is_archive(path: str | os.PathLike[str]) -> bool:
    with Path(path).open("rb") as file:
        return file.read(2) == b"PK"


def _header(stream: IO[bytes], stored: int) -> tuple[tuple[int, ...], np.dtype]:
    shape, dtype = raw_header(stream)
    return shape, checked(shape, dtype, stored - stream.tell())


def raw_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Whatever the dtype. It leaves the stream at the data."""
    shape, _, dtype = _parsed_header(stream)
    return shape, dtype


def _parsed_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype."""
    start = stream.read(npy.MAGIC_LEN)
    if start.startswith(b"\x80"):
        raise InputError("is a pickle, which is never loaded; save the array with numpy.save")
    if not npy.MAGIC_PREFIX.startswith(start[: len(npy.MAGIC_PREFIX)]):
        raise InputError("is not a .npy or .npz file")
    is_first_version = start[-2:-1] == b"\x01"
    length = stream.read(2 if is_first_version else 4)
    text = stream.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
    try:
        return _parsed(length + text, is_first_version)
    except Exception:  # NumPy's header parser raises several kinds
        raise InputError("the file is cut off or damaged in its header") from None


@lru_cache(maxsize=1024)  # parsing takes longer than reading a small array, and archives repeat their shapes
def _parsed(header: bytes, is_first_version: bool) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    return read(io.BytesIO(header))


def checked(shape: tuple[int, ...], dtype: np.dtype, present: int) -> np.dtype:
    """The dtype to read an array in, provided that it is numeric and that all its bytes are present."""
    if dtype.hasobject:
        raise InputError("holds pickled objects, which are never loaded; save a numeric array")
    require_shape(shape)
    dtype = dtypes.BFLOAT16 if dtype == np.dtype("V2") else native(dtype)  # numpy.save has no name for it
    if present < (size := byte_size(shape, dtype)):
        raise InputError(f"the file is cut off: it holds {present:,} of {size:,} bytes")
    return dtype
