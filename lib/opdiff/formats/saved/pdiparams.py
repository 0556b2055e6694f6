"""Paddle's file of weights: its tensors one after another, without names, in the order of their names."""

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ...core import dtypes
from ...core.errors import InputError
from ...core.words import count
from .graph import SHOWN_ELEMENTS, Cut, Declared, free_sizes, mapped
from .protobuf import Message

SUFFIX = ".pdiparams"
_DTYPES = {
    **dict(enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"])),
    **dict(enumerate(["uint8", "int8", "bfloat16", "complex64", "complex128"], 20)),
}


def declared(description: Message) -> Declared:
    return Declared(_DTYPES.get(description.integer(1)), free_sizes(description.integers(2)))


def beside(model: Path) -> Path:
    """The one of the same name, else the only one, if the folder holds no other model."""
    own, others = model.with_suffix(SUFFIX), list(model.parent.glob(f"*{SUFFIX}"))
    is_taken = any(each.with_suffix(suffix).exists() for each in others for suffix in (".json", ".pdmodel"))
    return others[0] if len(others) == 1 and not is_taken else own


def read(path: Path, expected: Mapping[str, Declared]) -> dict[str, memoryview]:
    """Each weight's bytes, once they are known to be those that the program expects."""
    if not path.exists():
        raise InputError(f"it has {count(len(expected), 'weight')}, and {path.name} is not beside it")
    try:
        stored = list(_tensors(mapped(path)))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, struct.error):
        raise InputError(f"{path.name} is cut off or damaged") from None
    mismatch = f"{path.name} is cut off, or belongs to another model"
    if len(stored) != len(expected):
        raise InputError(f"{mismatch}: it holds {count(len(stored), 'weight')}, not {len(expected)}")
    for name, (found, _) in zip(sorted(expected), stored, strict=True):
        # Quantisation stores weights in another dtype, and old releases store a 0-D tensor as 1-D.
        if not expected[name]._replace(dtype=None).admits(None, found.shape or ()) and _size(found) > 1:
            raise InputError(
                f"{path.name} belongs to another model: {name} is {found} there, not {expected[name]}"
            )
    return {name: raw for name, (_, raw) in zip(sorted(expected), stored, strict=True)}


def write(model: Path, weights: Mapping[str, memoryview], cut: Cut) -> None:
    model.with_suffix(SUFFIX).unlink(missing_ok=True)
    if weights:
        with model.with_suffix(SUFFIX).open("wb") as file:
            file.writelines(part for name in sorted(weights) for part in _changed(weights[name], cut))


def _changed(raw: memoryview, cut: Cut) -> list[memoryview]:
    """A stored tensor ends with its values."""
    ((tensor, _),) = _tensors(raw)
    if not cut.change or tensor.dtype != "float32" or _size(tensor) <= SHOWN_ELEMENTS:
        return [raw]
    start = len(raw) - 4 * _size(tensor)
    return [raw[:start], cut.change(np.frombuffer(raw[start:], "float32")).data]


def _size(tensor: Declared) -> int:
    return math.prod(size or 0 for size in tensor.shape or ())


def _tensors(raw: memoryview) -> Iterator[tuple[Declared, memoryview]]:
    end = 0
    while (start := end) < len(raw):
        version, lod_levels = struct.unpack_from("<IQ", raw, start)
        end += 12
        for _ in range(lod_levels):
            end += 8 + struct.unpack_from("<Q", raw, end)[0]
        _, length = struct.unpack_from("<II", raw, end)
        tensor = declared(Message(raw[end + 8 : end + 8 + length]))
        end += 8 + length + _size(tensor) * dtypes.BY_NAME[tensor.dtype or ""].itemsize
        if version or end > len(raw):
            raise ValueError("not a whole tensor")
        yield tensor, raw[start:end]
