"""Chooses the two-dimensional view of a tensor, and reduces it without losing its worst difference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..worker.measure import Tolerance, gaps_and_scales

CELLS = 128  # at most, along a side
_BAND = 1 << 20  # elements handled at once
_COLOURS = (1, 3, 4)  # channels of a picture
_PREFERRED = (("row", "column"), ("time", "class"))


class Plane(NamedTuple):
    """The slice of a tensor that is drawn."""

    axes: tuple[int, int]  # drawn down and across
    through: tuple[int, ...]  # the index of an element in the slice

    def of(self, array: np.ndarray) -> np.ndarray:
        """Cuts the slice out of an array. One that is too short for it gives its last."""
        return array[
            tuple(
                slice(None) if axis in self.axes else min(position, size - 1)
                for axis, (position, size) in enumerate(zip(self.through, array.shape, strict=True))
            )
        ]


class Reduced(NamedTuple):
    """Each cell holds the pair of elements that differ most in its block."""

    a: np.ndarray
    b: np.ndarray
    block: tuple[int, int]


def with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    """Adds leading axes of size 1, up to that rank."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def drawn_axes(shape: Sequence[int], names: Sequence[str]) -> tuple[int, int]:
    """Chooses the axes to draw down and across: by their names, as an image's, or else the two longest."""
    for down, across in _PREFERRED:
        if down in names and across in names and shape[names.index(down)] * shape[names.index(across)] > 1:
            return names.index(down), names.index(across)
    if image := _height_and_width(shape):
        return image
    low, high = sorted(sorted(range(len(shape)), key=lambda axis: (shape[axis], axis))[-2:])
    return low, high


def _height_and_width(shape: Sequence[int]) -> tuple[int, int] | None:
    """Finds an image's axes by its shape, since a feature map often has more channels than rows.

    The channels are taken to come first, unless only the two axes before the last make a square, or the last
    is as short as a pixel's colours. Three axes may be a sequence's, and count only if they are square.
    """
    if len(shape) < 3:
        return None
    rank, (first, second, last) = len(shape), shape[-3:]
    has_colours = last in _COLOURS and min(first, second) > 2 * max(_COLOURS)
    if first > 1 and second != last and (first == second or has_colours) and (rank > 3 or has_colours):
        return rank - 3, rank - 2
    return (rank - 2, rank - 1) if min(second, last) > 1 and (rank > 3 or second == last) else None


def overlap(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts both arrays down to the elements that both have."""
    common = tuple(map(slice, map(min, a.shape, b.shape)))
    return a[common], b[common]


def mismatch_sizes(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Gives |a - b| where that is past the tolerance, and 0 elsewhere."""
    gaps, scales = gaps_and_scales(a, b)
    with np.errstate(all="ignore"):
        return np.where(tolerance.allows(gaps, scales), 0, gaps)


def signed_mismatch(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Gives b - a where they mismatch, or one side's NaN or infinity. Complex numbers give a distance."""
    sizes = mismatch_sizes(a, b, tolerance)
    if "c" in (a.dtype.kind, b.dtype.kind):
        return np.where((sizes > 0) & (np.isnan(a) | np.isnan(b)), np.nan, sizes)
    a, b = dtypes.widen(a), dtypes.widen(b)
    return np.where(sizes == 0, 0, np.where(b > a, sizes, np.where(b < a, -sizes, np.nan)))


def reduce(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Reduced:
    """Reduces two matrices to at most `CELLS` cells along a side, and keeps each block's worst pair."""
    down, across = (-(-size // CELLS) for size in a.shape)
    if down == across == 1:
        return Reduced(a, b, (1, 1))
    rows, columns = np.zeros((2, -(-a.shape[0] // down), -(-a.shape[1] // across)), int)
    cells_at_once = max(1, _BAND // (down * across))
    for row in range(len(rows)):
        for first in range(0, rows.shape[1], cells_at_once):
            band = np.s_[row * down : (row + 1) * down, first * across : (first + cells_at_once) * across]
            # Where nothing differs, a NaN or infinity is the element worth keeping.
            score = mismatch_sizes(a[band], b[band], tolerance) + 1e-320 * ~np.isfinite(a[band])
            score = np.pad(score, [(0, 0), (0, -score.shape[1] % across)], constant_values=-1)
            blocks = score.reshape(len(score), -1, across).swapaxes(0, 1)
            within_rows, within_columns = np.divmod(blocks.reshape(len(blocks), -1).argmax(1), across)
            cells = np.arange(first, first + len(blocks))
            rows[row, cells], columns[row, cells] = row * down + within_rows, cells * across + within_columns
    return Reduced(a[rows, columns], b[rows, columns], (down, across))


def worst_per_slice(a: np.ndarray, b: np.ndarray, tolerance: Tolerance, axes: tuple[int, int]) -> np.ndarray:
    """Gives the largest mismatch of every slice, in the shape of the axes that are not drawn."""
    a, b = (np.moveaxis(side, axes, (-2, -1)) for side in (a, b))

    def worst(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.size <= _BAND:
            return mismatch_sizes(x, y, tolerance).max((-2, -1))
        axis = next(axis for axis, size in enumerate(x.shape) if size > 1)
        halves = [
            worst(*pair) for pair in zip(np.array_split(x, 2, axis), np.array_split(y, 2, axis), strict=True)
        ]
        return np.concatenate(halves, axis) if axis < x.ndim - 2 else np.maximum(*halves)

    return worst(a, b)
