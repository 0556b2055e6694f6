"""A few sums that tell whether two tensors hold the same values, without keeping either."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..measure.sizes import dot
from ..packing import packable

_CHUNK = 1 << 16
_PATTERN = np.random.RandomState(0).uniform(-1, 1, _CHUNK)
_HUGE = 1e30
CAP = 100.0
_SCALED = 1e-6  # what scaling in float32 does to the sums


@packable
class Fingerprint(NamedTuple):
    """Only `order` changes when the elements are rearranged."""

    size: int
    total: float
    magnitude: float
    norm: float
    order: float
    capped: float  # the magnitude with each value cut down to `CAP`, so that no large one drowns it

    def matches(self, other: Fingerprint, tolerance: float, in_order: bool = False) -> bool:
        return (
            self.size == other.size
            and abs(self.norm - other.norm) <= tolerance * self.norm
            and abs(self.magnitude - other.magnitude) <= tolerance * self.magnitude
            and abs(self.capped - other.capped) <= tolerance * self.capped
            and abs(self.total - other.total) <= tolerance * self.magnitude
            and (not in_order or abs(self.order - other.order) <= tolerance * self.magnitude)
        )

    def factor_to(self, other: Fingerprint) -> float | None:
        """The positive factor that turns these values into the other's, if there is one."""
        if self.size != other.size or not self.norm or not other.norm:
            return None
        factor, slack = other.norm / self.norm, _SCALED * other.magnitude
        sums = (self.magnitude, other.magnitude), (self.total, other.total)
        return factor if all(abs(factor * ours - theirs) <= slack for ours, theirs in sums) else None

    @property
    def is_constant(self) -> bool:
        return math.isclose(abs(self.total), self.norm * math.sqrt(self.size), rel_tol=1e-9)


@np.errstate(all="ignore")
def fingerprint(array: np.ndarray) -> Fingerprint:
    flat = _real(array).reshape(-1)
    total = magnitude = squares = order = capped = 0.0
    for number, start in enumerate(range(0, flat.size, _CHUNK)):
        part = flat[start : start + _CHUNK].astype(np.float64, copy=False)
        if not (sizes := np.abs(part)).max() < _HUGE:
            part = np.where(np.abs(part) < _HUGE, part, np.where(np.isnan(part), 0.37, np.sign(part) * 0.73))
            sizes = np.abs(part)
        total, magnitude = total + float(part.sum()), magnitude + float(sizes.sum())
        capped += float(np.minimum(sizes, CAP, out=sizes).sum())
        squares += dot(part, part)
        order += dot(part, _PATTERN[: part.size]) * math.cos(number)
    return Fingerprint(flat.size, total, magnitude, math.sqrt(squares), order, capped)


def unread(size: int) -> Fingerprint:
    """The fingerprint of a tensor whose values were not read. It matches nothing."""
    return Fingerprint(size, math.nan, math.nan, math.nan, math.nan, math.nan)


def _real(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
