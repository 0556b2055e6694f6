"""How large an array's values are, and one figure for its error. No large value hides the others."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from . import limits
from .elements import CHUNK, gaps_and_scales

_SAMPLE = 1 << 19
_LOWEST, _HIGHEST = -1074, 1025  # the exponents of float64


@np.errstate(all="ignore")
def magnitudes(array: np.ndarray) -> np.ndarray:
    """In float64. NaN and infinity count as 0, since they have no size that could excuse anything."""
    sizes = np.abs(array.astype(complex if array.dtype.kind == "c" else float))
    return np.where(np.isfinite(sizes), sizes, 0.0)


def largest(array: np.ndarray, below: float = math.inf) -> float:
    return max(
        (float(x.max(where=x < below, initial=0)) for x in map(magnitudes, _chunks(array))), default=0.0
    )


def far_larger_from(array: np.ndarray, least: float = 1.0) -> float:
    """The size from which values lie far above the rest, with nothing in between. Infinite if none do.

    Values under `least` count as that large, because tails such as a sigmoid's fall off in long strides.
    """
    if least and largest(array) < least * 2**limits.FAR_BINADES:
        return math.inf
    counts = np.zeros(_HIGHEST - _LOWEST, np.int64)
    for part in map(magnitudes, _chunks(array)):
        exponents = np.frexp(np.maximum(part[part > 0], least))[1]
        counts += np.bincount(exponents - _LOWEST, minlength=len(counts))
    held = np.flatnonzero(counts)
    for start in held[1:][np.diff(held) >= limits.FAR_BINADES]:
        # One value may cancel by chance. Then those above it thin out towards it, which a mask's do not.
        is_abrupt = 4 * counts[start : start + 2].sum() >= counts[start:].sum()
        if is_abrupt or counts[:start].sum() >= limits.FEW:
            return math.ldexp(0.5, int(start) + _LOWEST)
    return math.inf


def largest_ordinary(array: np.ndarray) -> float:
    """Without the values that are far larger than the rest."""
    return largest(array, below=far_larger_from(array))


def median_size(array: np.ndarray, below: float = math.inf) -> float:
    """Of the values that are not zero. Of a large array, that of a sample."""
    kept = [sizes[(sizes > 0) & (sizes < below)] for sizes in _sampled(array)]
    if not sum(map(len, kept)):  # the sample has missed them
        kept = [sizes[(sizes > 0) & (sizes < below)] for sizes in map(magnitudes, _chunks(array))]
    return float(np.median(np.concatenate(kept))) if sum(map(len, kept)) else 0.0


def typical_size(array: np.ndarray, least: float = 1.0) -> float:
    """The median size, without the values that are far larger than the rest."""
    return median_size(array, far_larger_from(array, least))


@np.errstate(all="ignore")
def relative_error(expected: np.ndarray, actual: np.ndarray, floor: float = 0.0) -> float:
    """‖actual − expected‖ / ‖expected‖. Values far larger than the rest are measured apart from the rest.

    `floor` is the least size that an element is taken to have. It is infinite where one side alone has NaN.
    """
    gaps = sizes = top = 0.0
    is_complex = "c" in (expected.dtype.kind, actual.dtype.kind)
    for due, got in zip(_chunks(expected), _chunks(actual)):
        due, got = _as_reals(due, is_complex), _as_reals(got, is_complex)
        gap = got - due
        gaps, sizes, top = gaps + dot(gap, gap), sizes + dot(due, due), max(top, due.max(), -due.min())
    if not gaps and sizes > 1e-200:
        return 0.0
    if math.isfinite(gaps) and sizes > 1e-200 and top < 2**limits.FAR_BINADES:
        return math.sqrt(gaps / max(sizes, floor**2 * expected.size))
    return max(group.error(floor) for group in _by_group(expected, actual))


def error_among_small_values(expected: np.ndarray, actual: np.ndarray) -> float:
    """The relative error of the values that lie far below the rest, however small the rest are.

    They may be noise in place of zeros, so none counts as smaller than what float64 tells from that noise.
    """
    precision = limits.PRECISIONS["float64"]
    floor = limits.NOISE_REACH * precision.eps / precision.step * min(1.0, largest(expected))
    return _by_group(expected, actual, least=0)[0].error(floor)


def peak_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest difference over the largest value. Values far larger than the rest are measured apart."""
    if expected.size <= CHUNK and expected.dtype.kind == actual.dtype.kind == "f":
        a, b = expected.astype(float), actual.astype(float)
        tops = float(np.abs(a).max(initial=0)), float(np.abs(b).max(initial=0))
        if 0 < sum(tops) < 2**limits.FAR_BINADES:  # the usual case, at a fraction of the cost
            return float(np.abs(a - b).max()) / max(tops)
    groups = [group for group in _by_group(expected, actual) if group.largest_gap]
    return max((group.largest_gap / (group.largest or group.largest_gap) for group in groups), default=0.0)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i", a, b))  # not BLAS, whose threads would fight the framework's


class _Group:
    """The running sizes of some of the elements."""

    def __init__(self) -> None:
        self.count, self.norm, self.gaps_norm, self.largest, self.largest_gap = 0, 0.0, 0.0, 0.0, 0.0

    def add(self, sizes: np.ndarray, other_sizes: np.ndarray, gaps: np.ndarray) -> None:
        if len(sizes):
            self.count += len(sizes)
            self.norm = math.hypot(self.norm, _norm(sizes))
            self.gaps_norm = math.hypot(self.gaps_norm, _norm(gaps))
            self.largest = max(self.largest, float(sizes.max()), float(other_sizes.max()))
            self.largest_gap = max(self.largest_gap, float(gaps.max()))

    def error(self, floor: float) -> float:
        if not 0 < self.gaps_norm < math.inf:
            return self.gaps_norm
        return self.gaps_norm / (max(self.norm, floor * math.sqrt(self.count)) or self.gaps_norm)


def _by_group(expected: np.ndarray, actual: np.ndarray, least: float = 1.0) -> list[_Group]:
    bound, ordinary, large = far_larger_from(expected, least), _Group(), _Group()
    for due, got in zip(_chunks(expected), _chunks(actual)):
        sizes, other_sizes, gaps = magnitudes(due), magnitudes(got), gaps_and_scales(due, got)[0]
        if math.isinf(bound):
            ordinary.add(sizes, other_sizes, gaps)
            continue
        for group, chosen in ((ordinary, sizes < bound), (large, sizes >= bound)):
            group.add(sizes[chosen], other_sizes[chosen], gaps[chosen])
    return [ordinary, large]


def _norm(sizes: np.ndarray) -> float:
    """Also where the squares would overflow or vanish."""
    top = float(sizes.max())
    return top * math.sqrt(dot(sizes / top, sizes / top)) if 0 < top < math.inf else top


def _as_reals(part: np.ndarray, is_complex: bool) -> np.ndarray:
    return part.astype(complex).view(float) if is_complex else part.astype(float, copy=False)


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = np.asarray(array).reshape(-1)
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def _sampled(array: np.ndarray) -> Iterator[np.ndarray]:
    return map(magnitudes, _chunks(array.reshape(-1)[:: array.size // _SAMPLE | 1]))
