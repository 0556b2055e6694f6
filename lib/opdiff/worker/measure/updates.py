"""How far rounding can move an optimizer's update of a weight."""

from __future__ import annotations

import math

import numpy as np

from . import limits


def update_slack(precision: str, corrected_by: float = 0.0) -> float:
    """The relative error that an update may have. `corrected_by` is the largest beta of a bias correction.

    One minus a power of beta loses its leading digits, and kernels keep beta in float32.
    """
    kept = limits.PRECISIONS[precision]
    slack = limits.SHORT_UPDATE_ULPS * kept.eps if limits.is_short(precision) else kept.step
    if 0 < corrected_by < 1:
        slack += limits.PRECISIONS["float32"].eps / (1 - corrected_by)
    return slack


def norm_slack(precision: str, size: int) -> float:
    """The relative error that the norm of so many elements may have."""
    kept = limits.PRECISIONS[precision]
    summed_in = limits.PRECISIONS["float32"] if limits.is_short(precision) else kept
    return kept.step + summed_in.eps * (math.sqrt(size) + size / limits.SUM_LANES)


def weight_rounding(precision: str, weight: np.ndarray) -> np.ndarray:
    """By how much each weight may be off just because it is stored."""
    rounding = np.abs(weight)
    rounding *= limits.UPDATE_ULPS * limits.PRECISIONS[precision].eps
    if precision == "float16":
        rounding += float(np.finfo(np.float16).smallest_subnormal)
    return rounding


def same_setting(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=limits.SAME_SETTING)
