"""Arrays as users hand them over: tensors, numbers and nested lists."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from . import dtypes
from .errors import InputError

SIZE_LIMIT = 2**30
_RANK_LIMIT = 32  # of NumPy 1, which old releases run on, and of several functions of NumPy 2


def require_fits(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{size:,} bytes is past the size limit of {limit:,}; raise it with --size-limit")


def require_rank(rank: int) -> None:
    if rank > _RANK_LIMIT:
        raise InputError(f"an array may have {_RANK_LIMIT} dimensions at most, and this one has {rank}")


def to_array(value: Any) -> np.ndarray:
    """A C-ordered, native-endian array, from an array, a Paddle or PyTorch tensor, a number or a list."""
    value = value if type(value) is np.ndarray else _without_tensors(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError("the data is ragged: its rows differ in length") from None
    if array.dtype.hasobject and not array.ndim:
        raise InputError(f"expected a tensor, and got a {type(value).__name__}")
    return array.astype(native(array.dtype), order="C", copy=False)


def from_data(data: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """Nested lists as an array. Without a dtype, floats are float32, as in both frameworks."""
    rank, first = 0, data
    while isinstance(first, list | tuple):
        rank, first = rank + 1, first[0] if first else None
    require_rank(rank)
    try:
        cells = np.array(data, dtype=object)
    except ValueError:
        raise InputError("the data is ragged: its rows differ in length") from None
    values = [_number(cell) for cell in cells.reshape(-1)]
    kinds = set(map(type, values))
    if dtype is None:
        inferred = "complex64" if complex in kinds else "float32" if float in kinds or not kinds else "int64"
        dtype = np.dtype("bool" if kinds == {bool} else inferred)
    if complex in kinds or dtypes.is_inexact(dtype):
        try:
            return cast(np.array(values, complex if complex in kinds else float), dtype).reshape(cells.shape)
        except OverflowError:
            raise InputError(f"a value overflows {dtype}") from None
    low, high = _integer_range(dtype)
    for value in values:  # one by one, since large integers don't survive float64
        if not (low <= value <= high and value == int(value)):
            raise _misfit(value, dtype)
    return np.array([int(value) for value in values], dtype).reshape(cells.shape)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array in another dtype. Rounding is allowed; overflow and lost parts are not."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise InputError(f"complex values do not fit {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = np.isfinite(array) & ~np.isfinite(result) if dtypes.is_inexact(dtype) else result != array
    if lost.any():
        raise _misfit(array[lost][0].item(), dtype)
    return result


def to_lists(array: np.ndarray) -> Any:
    """Nested lists of the shortest numbers that read back as the same array."""
    exact = dtypes.widen(array)
    if array.dtype.name not in ("float16", "float32") or not array.size:
        return exact.tolist()
    short = array.astype(str).astype(float)
    return np.where(short.astype(array.dtype) == array, short, exact).tolist()


def byte_size(shape: Sequence[int], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize


@cache  # NumPy works a dtype's name out anew each time, which is slow
def native(dtype: np.dtype) -> np.dtype:
    if dtype.name not in dtypes.BY_NAME:
        raise InputError(f"expected numbers, and got an array of {dtype}")
    return dtypes.BY_NAME[dtype.name]


def _without_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {bool, int, float, complex}:
        return [_without_tensors(item) for item in value]
    return _from_tensor(value) if hasattr(value, "detach") else value


def _from_tensor(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if hasattr(tensor, "resolve_conj"):
        tensor = tensor.resolve_conj().resolve_neg()
    if str(tensor.dtype).endswith("bfloat16"):
        widened = tensor.astype("float32") if hasattr(tensor, "astype") else tensor.float()
        return _from_tensor(widened).astype(dtypes.BFLOAT16)
    return tensor.numpy().reshape(tuple(tensor.shape))  # Paddle 2.5 makes a 0-D tensor 1-D


def _number(cell: object) -> Any:
    if isinstance(cell, list | tuple):
        raise InputError("the data is ragged: its rows differ in length")
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, bool | int | float | complex):
        return cell
    if isinstance(cell, str):  # TOML has no complex numbers
        for kind in (int, float, complex):
            try:
                return kind(cell.replace(" ", ""))
            except ValueError:
                continue
    raise InputError(f"{cell!r} is not a number")


def _integer_range(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _misfit(value: Any, dtype: np.dtype) -> InputError:
    if not dtypes.is_inexact(dtype) and not (isinstance(value, int) or value.is_integer()):
        return InputError(f"{value!r} is not a whole number, so it does not fit {dtype}")
    return InputError(f"{value!r} overflows {dtype}")
