"""An array in a file, whose size is known before any of it is read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import ml_dtypes
import numpy as np

from ..core import dtypes
from ..core.arrays import byte_size
from ..core.errors import InputError

# How values are kept that are compared in another form: densely, as float32, or as 64-bit words.
Packing = Literal["sparse", "quantized", "float8", "long"]


@dataclass(frozen=True, eq=False)
class Stored:
    shape: Sequence[int]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    framework: str = ""  # that wrote it, where the file shows that
    parameter: str = ""  # the framework's own name for it, such as linear_0.w_0
    packing: Packing | None = None  # that `read` undoes
    is_layers: bool = False  # whether a model's state_dict() gave it, so that its layer has this shape

    def __post_init__(self) -> None:
        require_shape(self.shape)

    @property
    def size(self) -> int:
        return byte_size(self.shape, self.dtype)


def dtype_named(name: str) -> np.dtype:
    """A dtype that can be compared, as it is or `widened`."""
    if name in dtypes.BY_NAME:
        return dtypes.BY_NAME[name]
    if name.startswith("float8_") and hasattr(ml_dtypes, name):
        return np.dtype(getattr(ml_dtypes, name))
    raise unsupported(name)


def widened(stored: Stored) -> Stored:
    """An array of float8 as float32, which holds each of its values exactly. Any other stays as it is."""
    if stored.dtype.itemsize > 1 or not stored.dtype.name.startswith("float8_"):
        return stored
    wide = np.dtype("float32")
    return replace(stored, dtype=wide, read=lambda: stored.read().astype(wide), packing="float8")


def require_shape(shape: Sequence[int]) -> None:
    is_counts = len(shape) <= 64 and all(type(size) is int and size >= 0 for size in shape)
    if not is_counts or math.prod(filter(None, shape)) >= 2**58:  # NumPy refuses that even if it is empty
        raise InputError("the file is damaged: an array has an impossible shape")


def require_rank(shape: Sequence[int]) -> None:
    if len(shape) > 32:  # where parts of NumPy stop
        raise InputError(f"has {len(shape)} dimensions, and opdiff takes up to 32")


def unsupported(dtype: object) -> InputError:
    return InputError(f"is an array of {dtype}, which cannot be compared; save it as float32")
