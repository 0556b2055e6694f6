"""Agreement that shows little, since there was nothing to disagree on."""

from collections.abc import Iterable

import numpy as np

from ..core import dtypes
from ..worker.measure import CHUNK, Tolerance, agree
from .facts.remarks import ShowsLittle

Compared = Iterable[tuple[np.ndarray, np.ndarray, Tolerance]]


def find(compared: Compared) -> ShowsLittle | None:
    """Finds whether everything compared agrees, and is NaN, empty or below atol."""
    has_nan = has_tiny = has_empty = False
    for a, b, tolerance in compared:
        if _has_signal(a, tolerance.atol) or _has_signal(b, tolerance.atol) or not agree(a, b, tolerance):
            return None
        nans = int(np.count_nonzero(np.isnan(a)))
        has_nan |= nans > 0
        has_tiny |= nans < a.size
        has_empty |= not a.size
    return ShowsLittle(has_nan, has_tiny, has_empty) if has_nan or has_tiny or has_empty else None


def _has_signal(array: np.ndarray, atol: float) -> bool:
    """Whether any element reaches atol. With an atol of 0, even a zero had to be matched exactly."""
    flat = array.reshape(-1)
    chunks = (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))
    wide = dtypes.wide(array.dtype) if dtypes.is_inexact(array.dtype) else float
    return any(np.any(np.abs(chunk.astype(wide)) >= atol) for chunk in chunks)
