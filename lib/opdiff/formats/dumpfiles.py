"""The named arrays of a file or of nested data. A file's kind is told from its contents."""

import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..core import arrays
from ..core.errors import InputError, unknown
from . import arrayfiles, nested, numpy_pickles, paddlefiles, pickles, safetensors, torchfiles
from .nested import Numbers
from .stored import Packing, Stored, require_rank, widened

_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", *paddlefiles.SUFFIXES)
_SUFFIXES = (".npy", ".npz", ".safetensors", ".bin", *_PICKLE_SUFFIXES)
_BUILDERS = {**torchfiles.BUILDERS, **paddlefiles.BUILDERS}  # a plain pickle may hold either's tensors


@dataclass
class Dump:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    untyped: set[str] = field(default_factory=set)  # the arrays that were Python's own numbers
    text: list[str] = field(default_factory=list)  # the entries that hold no numbers
    framework: str = ""  # that the arrays come from, where it shows
    parameters: dict[str, str] = field(default_factory=dict)  # the framework's own names for them
    ordered: bool = True  # whether they stand in the order in which they were added
    packings: dict[str, Packing] = field(default_factory=dict)  # of the arrays that are kept in another form
    is_file: bool = False
    is_layers: bool = False  # whether a PyTorch model's state_dict() gave them, so that its layers fit them


def of(source: Any, limit: int = arrays.SIZE_LIMIT, stack: bool = False) -> Dump:
    """From FILE, FILE:KEY, or arrays, tensors and numbers nested in lists and dictionaries."""
    if isinstance(source, str | os.PathLike):
        return read(*_split(os.fspath(source)), limit)
    return replace(_collect(nested.flatten(source, stack)), is_layers=hasattr(source, "_metadata"))


def read(path: str, key: str = "", limit: int = arrays.SIZE_LIMIT) -> Dump:
    """All of a file, or the array or the dictionary under `key`. Sizes are checked before data is read."""
    with arrayfiles.reading(path), open(path, "rb") as file, ExitStack() as closing:
        ordered = not safetensors.begins(file.peek(9))
        with _damage():
            leaves = nested.flatten(_tree(file, Path(path).suffix.lower(), limit, closing))
        is_paddles = Path(path).suffix.lower() in paddlefiles.SUFFIXES
        leaves = {name: _as_compared(leaf, is_paddles) for name, leaf in leaves.items()}
        leaves = _under(key, leaves) if key else leaves
        arrays.require_fits(sum(map(_size, leaves.values())), limit)
        with _damage():
            dump = _collect(leaves)
        if not dump.arrays:
            raise InputError("holds no array of numbers")
        return replace(dump, ordered=ordered, is_file=True)


def _split(text: str) -> tuple[str, str]:
    """Both a path and a key may hold colons."""
    if not os.path.exists(text):
        cuts = [(text[:place], text[place + 1 :]) for place, mark in enumerate(text) if mark == ":"]
        for path, key in cuts:
            if os.path.isfile(path) or path.lower().endswith(_SUFFIXES):
                return path, key
    return text, ""


@contextmanager
def _damage() -> Iterator[None]:
    """A damaged file can put any value anywhere, and each fails in its own way."""
    try:
        yield
    except (InputError, OSError):
        raise
    except RecursionError:
        raise InputError("is nested too deeply, or holds itself") from None
    except Exception as error:
        raise InputError("the file is cut off or damaged") from error


def _tree(file: IO[bytes], suffix: str, limit: int, closing: ExitStack) -> Any:
    start, length = file.read(64), os.fstat(file.fileno()).st_size
    file.seek(0)
    if not start:
        raise InputError("the file is empty")
    if safetensors.begins(start):
        return safetensors.read(file)
    if start.startswith(b"PK"):
        archive = closing.enter_context(zipfile.ZipFile(file))
        if member := torchfiles.pickle_in(archive):
            return torchfiles.read_zip(archive, member, limit)
        return _npz(archive, limit)
    if torchfiles.LEGACY_MAGIC in start:
        return torchfiles.read_legacy(file, limit)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("is a Git LFS pointer, not the data; fetch that with 'git lfs pull'")
    if start.startswith(b"\x93NUMPY") or suffix in (".npy", ".npz"):
        return _npy(file, length, limit, lambda: arrayfiles.read_array(file, length))
    if start.startswith(b"\x80") or (suffix in _PICKLE_SUFFIXES and start[:1] in b"(c}]"):
        arrays.require_fits(length, limit)
        return paddlefiles.read(file, _BUILDERS)
    raise InputError("is not a .npy, .npz, .safetensors, .pt or .pdparams file")


def _npz(archive: zipfile.ZipFile, limit: int) -> dict[str, Any]:
    spent = 0  # pickled entries are read at once, so they count together

    def entry(member: zipfile.ZipInfo) -> Any:
        nonlocal spent

        def read() -> np.ndarray:
            with archive.open(member) as stream:
                return arrayfiles.read_array(stream, member.file_size)

        try:
            with _damage(), archive.open(member) as stream:
                found = _npy(stream, member.file_size, limit, read, spent)
                spent += stream.tell()
        except InputError as error:  # it matters only if this entry is wanted
            return error
        return found

    return {key: entry(member) for key, member in arrayfiles.members(archive).items()}


def _npy(stream: IO[bytes], length: int, limit: int, read: Callable[[], np.ndarray], spent: int = 0) -> Any:
    shape, dtype = arrayfiles.raw_header(stream)
    if dtype.hasobject:  # as reprod_log saves its dictionary
        arrays.require_fits(spent + length, limit)
        return pickles.load(stream, _BUILDERS)
    if dtype.kind in numpy_pickles.TEXT_KINDS:
        return str(dtype)
    if dtype.names:  # a table, whose columns are compared one by one
        arrays.require_fits(spent + arrays.byte_size(shape, dtype), limit)
        stream.seek(0)
        return _columns(np.lib.format.read_array(stream, allow_pickle=False))
    return Stored(shape, arrayfiles.checked(shape, dtype, length - stream.tell()), read)


def _columns(table: np.ndarray) -> Any:
    return {name: _columns(table[name]) for name in table.dtype.names} if table.dtype.names else table


def _as_compared(leaf: Any, is_paddles: bool) -> Any:
    if not isinstance(leaf, Stored):
        return leaf
    if leaf.framework == "paddle" or (is_paddles and not leaf.framework):
        leaf = paddlefiles.tensor(leaf, leaf.parameter)
    return widened(leaf)


def _under(key: str, leaves: dict[str, Any]) -> dict[str, Any]:
    if key in leaves:
        return {key: leaves[key]}
    inside = {name[len(key) + 1 :]: leaf for name, leaf in leaves.items() if name.startswith(f"{key}.")}
    if inside:
        return inside
    if not leaves:
        raise InputError("holds no array of numbers")
    if list(leaves) == ["out"]:
        refused = leaves["out"] if isinstance(leaves["out"], InputError) else None
        raise refused or InputError(f"holds a single array, and no key {key!r}")
    if all(name.startswith("out.") for name in leaves) and key.partition(".")[0] != "out":  # a tuple's items
        return _under(key, {name.removeprefix("out."): leaf for name, leaf in leaves.items()})
    depth = key.count(".") + 1
    raise unknown("key", key, dict.fromkeys(".".join(name.split(".")[:depth]) for name in leaves))


def _size(leaf: Any) -> int:
    if isinstance(leaf, Numbers):
        return 8 * math.prod(max(size, 1) for size in leaf.shape)
    return leaf.size if isinstance(leaf, Stored) else 0


def _collect(leaves: dict[str, Any]) -> Dump:
    dump = Dump()
    for name, leaf in leaves.items():
        try:
            _add(dump, name, leaf)
            if name in dump.arrays:
                require_rank(dump.arrays[name].shape)
        except InputError as error:
            raise (error if leaves.keys() == {"out"} else InputError(f"{name}: {error}")) from None
    return dump


def _add(dump: Dump, name: str, leaf: Any) -> None:
    if isinstance(leaf, InputError):
        raise leaf
    if _is_text(leaf):
        dump.text.append(name)
    elif isinstance(leaf, Stored):
        dump.arrays[name] = arrays.to_array(leaf.read())
        dump.framework, dump.parameters[name] = leaf.framework or dump.framework, leaf.parameter
        dump.is_layers |= leaf.is_layers
        if leaf.packing:
            dump.packings[name] = leaf.packing
    elif isinstance(leaf, Numbers):
        if (words := _as_words(leaf)) is not None:
            dump.packings[name] = "long"
        dump.arrays[name] = arrays.to_array(leaf.values) if words is None else words
        dump.untyped.add(name)
    else:
        dump.arrays[name] = arrays.to_array(leaf)
        if hasattr(leaf, "detach"):
            dump.framework = type(leaf).__module__.partition(".")[0]
            dump.parameters[name] = getattr(leaf, "name", None) or ""


def _as_words(numbers: Numbers) -> np.ndarray | None:
    """Whole numbers that no dtype holds, such as a generator's state, as 64-bit words on a last axis.

    The lowest word comes first, and a negative number is in two's complement. None for any other numbers.
    """
    flat = [numbers.values]
    for _ in numbers.shape:
        if not all(isinstance(row, list | tuple) for row in flat):
            return None
        flat = [value for row in flat for value in row]
    if not flat or not all(isinstance(value, int) for value in flat) or np.asarray(flat).dtype.kind in "biu":
        return None
    sign = min(flat) < 0
    width = -(-(max(value.bit_length() for value in flat) + sign) // 64)
    arrays.require_fits(8 * width * len(flat), arrays.SIZE_LIMIT)
    data = b"".join(value.to_bytes(8 * width, "little", signed=sign) for value in flat)
    return np.frombuffer(data, "<u8").reshape(*numbers.shape, width)


def _is_text(leaf: Any) -> bool:
    """Or a dtype, or the like, that a checkpoint mentions."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in numpy_pickles.TEXT_KINDS
    return isinstance(leaf, str | bytes | bytearray | np.dtype | pickles.Pickled)
