"""The values that PyTorch's sparse and quantized tensors stand for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.errors import InputError
from .stored import Stored

_Entries = tuple[tuple[Any, ...], np.ndarray]  # an index into the dense array, and what is added there


def dequantized(levels: Stored, scales: Any, zero_points: Any, axis: int | None = None) -> Stored:
    """As Tensor.dequantize() gives it. With an `axis`, each index of it has a scale and a zero point."""

    def along_axis(numbers: Any) -> np.ndarray:
        array = np.asarray(numbers.read() if isinstance(numbers, Stored) else numbers)
        return array if axis is None else array.reshape(-1, *[1] * (len(levels.shape) - axis - 1))

    def read() -> np.ndarray:
        steps = (levels.read().astype("float64") - along_axis(zero_points)).astype("float32")
        return steps * along_axis(scales).astype("float32")

    return Stored(levels.shape, np.dtype("float32"), read, "torch", packing="quantized")


def dense(layout: str, parts: Sequence[Any]) -> Stored:
    """As Tensor.to_dense() gives it. The layout is coo, csr, csc, bsr or bsc, and `parts` are as saved."""
    *indices, values, shape = parts[:3] if layout == "coo" else parts

    def read() -> np.ndarray:
        array = np.zeros(shape, values.dtype)
        places = [each.read() for each in indices]
        if any((each < 0).any() for each in places):
            raise InputError("the file is damaged: a sparse tensor has a negative index")
        if layout == "coo" and not len(places[0]):  # no axis is sparse
            return values.read().sum(0, values.dtype)
        if layout == "coo":
            np.add.at(array, tuple(places[0]), values.read())  # an index may be repeated
        else:
            for index, held in _compressed(layout, places[0], places[1], values.read()):
                np.add.at(array, index, held)
        return array

    return Stored(shape, values.dtype, read, "torch", packing="sparse")


def _compressed(layout: str, starts: np.ndarray, plain: np.ndarray, values: np.ndarray) -> Iterator[_Entries]:
    """The entries of each matrix of a batch. `starts` says where each row, or each column, begins."""
    for batch in np.ndindex(starts.shape[:-1]):
        expanded = np.searchsorted(starts[batch], np.arange(plain.shape[-1]), side="right") - 1
        rows, columns = (expanded, plain[batch]) if layout.endswith("r") else (plain[batch], expanded)
        if layout.startswith("b"):  # each entry is a block
            height, width = values[batch].shape[1:3]
            rows = rows[:, None, None] * height + np.arange(height)[:, None]
            columns = columns[:, None, None] * width + np.arange(width)
        yield (*batch, rows, columns), values[batch]
