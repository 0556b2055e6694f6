"""How far apart two arrays of one shape are, measured in cache-sized chunks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterator

import numpy as np

from .limits import Tolerance, precision_of

CHUNK = 1 << 17
_SMALL = 1 << 12


@dataclass(frozen=True)
class Difference:
    size: int
    mismatched: int
    nonfinite: int  # mismatches with NaN or infinity on a side
    max_abs: float
    worst_index: tuple[int, ...] | None  # of the largest mismatch, else of the largest difference
    limit: float  # what the tolerance allows there
    passing_atol: float  # the smallest that would pass with the same rtol; infinite if none would
    passing_rtol: float  # the same, with the same atol


def difference_of(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Difference:
    if plain := _plainly_within(a, b, tolerance):
        return plain
    flat_a, flat_b = a.reshape(-1), b.reshape(-1)
    mismatched = nonfinite = 0
    largest = worst = (0.0, -1)  # a gap and its place: among all elements, and among mismatches
    passing_rtol, passing_atol = tolerance
    has_nan = False
    with np.errstate(all="ignore"):
        for suspects in _suspects(flat_a, flat_b, tolerance):
            x, y = flat_a[suspects], flat_b[suspects]
            gaps, scales = gaps_and_scales(x, y)
            if (top := gaps.max()) > largest[0]:
                largest = float(top), int(suspects[gaps.argmax()])
            bad = ~tolerance.allows(gaps, scales)
            if not (count := int(np.count_nonzero(bad))):
                continue
            mismatched += count
            place = int(np.where(bad, gaps, 0).argmax())
            if gaps[place] > worst[0]:
                worst = float(gaps[place]), int(suspects[place])
            if top == np.inf:
                nonfinite += int(
                    np.count_nonzero((gaps == np.inf) & bad & ~(np.isfinite(x) & np.isfinite(y)))
                )
                has_nan |= any(np.any(np.isnan(part(x)) != np.isnan(part(y))) for part in (np.real, np.imag))
            passing_atol = max(passing_atol, float((gaps - tolerance.rtol * scales).max()))
            passing_rtol = max(passing_rtol, float(((gaps[bad] - tolerance.atol) / scales[bad]).max()))

        place = worst[1] if mismatched else largest[1]
        index, limit = None, tolerance.atol
        if place >= 0:
            index = tuple(map(int, np.unravel_index(place, a.shape)))
            limit += tolerance.rtol * float(gaps_and_scales(flat_a[[place]], flat_b[[place]])[1][0])
    max_abs = math.nan if has_nan else largest[0]
    return Difference(a.size, mismatched, nonfinite, max_abs, index, limit, passing_atol, passing_rtol)


@np.errstate(all="ignore")
def _plainly_within(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Difference | None:
    """For two small, finite arrays that agree. The general way's fixed cost would be most of their time."""
    if not 0 < a.size <= _SMALL or a.dtype.kind != "f" or b.dtype.kind != "f":
        return None
    x, y = a.astype(float).ravel(), b.astype(float).ravel()
    gaps = np.abs(x - y)
    place = int(gaps.argmax())
    if not (gap := float(gaps[place])) < math.inf:
        return None
    if gap > tolerance.atol and not tolerance.allows(gaps, np.minimum(np.abs(x), np.abs(y))).all():
        return None
    if not gap:
        return Difference(a.size, 0, 0, 0.0, None, tolerance.atol, tolerance.atol, tolerance.rtol)
    limit = tolerance.atol + tolerance.rtol * min(abs(x.item(place)), abs(y.item(place)))
    index = tuple(map(int, np.unravel_index(place, a.shape)))
    return Difference(a.size, 0, 0, gap, index, limit, tolerance.atol, tolerance.rtol)


@np.errstate(all="ignore")
def agree(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> bool:
    return a.shape == b.shape and not any(map(len, mismatching(a.reshape(-1), b.reshape(-1), tolerance)))


@np.errstate(all="ignore")
def mismatches(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """True where `difference_of` counts a mismatch."""
    mask = np.zeros(a.size, bool)
    for places in mismatching(a.reshape(-1), b.reshape(-1), tolerance):
        mask[places] = True
    return mask.reshape(a.shape)


def gaps_and_scales(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """|a - b| and min(|a|, |b|) in float64. A gap to NaN or infinity is infinite, unless they match."""
    with np.errstate(all="ignore"):
        if a.dtype.kind in "iu" and np.result_type(a, b).kind in "iu":
            # Subtracting first keeps large integers apart, and unsigned arithmetic cannot overflow here.
            gaps = (np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(float)
            return gaps, np.minimum(np.abs(a.astype(float)), np.abs(b.astype(float)))
        a, b = (each.astype(complex if each.dtype.kind == "c" else float, copy=False) for each in (a, b))
        gaps, scales = np.abs(a - b), np.minimum(np.abs(a), np.abs(b))
        if not np.isfinite(gaps).all():
            odd = ~(np.isfinite(a) & np.isfinite(b))
            if "c" in (a.dtype.kind, b.dtype.kind):  # part by part, or nan+1j would match 5+nanj
                by_part = np.hypot(gaps_and_scales(a.real, b.real), gaps_and_scales(a.imag, b.imag))
                return np.where(odd, by_part[0], gaps), np.where(odd, by_part[1], scales)
            gaps = np.where(odd, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), gaps)
            scales = np.where(odd, 0, scales)
        return gaps, scales


def mismatching(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Iterator[np.ndarray]:
    """The places in two flat arrays that are past the tolerance, a chunk at a time."""
    for suspects in _suspects(a, b, tolerance):
        gaps, scales = gaps_and_scales(a[suspects], b[suspects])
        yield suspects[~tolerance.allows(gaps, scales)]


def _suspects(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Iterator[np.ndarray]:
    """The places that need a look in float64. Chunks pool theirs, since each look has a fixed cost."""
    pooled, count = [], 0
    for start in range(0, a.size, CHUNK):
        stop = start + CHUNK
        pooled.append(start + _screen(a[start:stop], b[start:stop], tolerance))
        count += len(pooled[-1])
        if count >= CHUNK // 4 or (count and stop >= a.size):
            yield np.concatenate(pooled)
            pooled, count = [], 0


def _screen(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """In the arrays' own precision: the elements that may mismatch, and the one with the largest gap."""
    if a.dtype != b.dtype or not precision_of(a.dtype):
        return np.flatnonzero(a != b) if a.dtype == b.dtype else np.arange(a.size)
    if a.itemsize < 4:
        a, b = a.astype(np.float32), b.astype(np.float32)
    gaps = np.abs(a - b)
    place = gaps.argmax()
    if not math.isfinite(largest := float(gaps[place])):
        return np.flatnonzero(a != b)
    # The slack of 0.1% leaves what is near the limit to float64.
    if largest <= 0.999 * tolerance.atol:
        return np.array([place])
    near = gaps > 0.999 * tolerance.atol
    if np.count_nonzero(near) > a.size // 16:
        near &= gaps > np.minimum(np.abs(a), np.abs(b)) * (0.999 * tolerance.rtol)
    near[place] = True
    return near.nonzero()[0]
