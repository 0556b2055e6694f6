"""Where a row of arrays, such as a model's activations, parts by more than the drift before it."""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple

import numpy as np

from . import limits, sizes
from .elements import Difference


class Drift(NamedTuple):
    name: str
    error: float  # the largest difference over the largest value; infinite for another shape or a stray NaN
    drift: float  # the largest error before it, and at least the dtype's rounding
    parts: bool


def along(pairs: Iterable[tuple[str, np.ndarray, np.ndarray, Difference | None]]) -> list[Drift]:
    """Each pair has its name, its two arrays and, if their shapes are equal, their difference."""
    found, largest = [], 0.0
    for name, expected, actual, difference in pairs:
        if not difference or difference.nonfinite:
            error = math.inf
        else:
            error = sizes.peak_error(expected, actual) if difference.max_abs else 0.0
        drift = max(largest, _least(expected.dtype), _least(actual.dtype))
        jumps = error > limits.JUMP * drift
        mismatches = not difference or difference.mismatched > 0
        found.append(Drift(name, error, drift, jumps and mismatches))
        # Noise in place of zeros has a huge relative error, which would hide every later mistake.
        if math.isfinite(error) and (mismatches or not jumps):
            largest = max(largest, error)
    return found


def _least(dtype: np.dtype) -> float:
    """Kernels sum 16-bit numbers in float32, and round once."""
    precision = limits.precision_of(dtype)
    if not precision:
        return 0.0
    return limits.PRECISIONS[precision].eps * (0.5 if limits.is_short(precision) else limits.SUM_ULPS)
