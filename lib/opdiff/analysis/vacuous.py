"""Agreement that shows little, since there was nothing to disagree on."""

from collections.abc import Iterable

import numpy as np

from ..core import dtypes
from ..worker.measure import CHUNK, Tolerance, agree


def note(compared: Iterable[tuple[np.ndarray, np.ndarray, Tolerance]]) -> str:
    """A sentence if everything compared is NaN, empty or below atol, and agrees. Otherwise nothing."""
    kinds: set[str] = set()
    for a, b, tolerance in compared:
        if _has_signal(a, tolerance.atol) or _has_signal(b, tolerance.atol) or not agree(a, b, tolerance):
            return ""
        nans = np.count_nonzero(np.isnan(a))
        found = {"NaN": nans, "empty": not a.size, "below atol": a.size - nans}
        kinds.update(kind for kind, present in found.items() if present)
    if not kinds:
        return ""
    advice = " Use larger values or a smaller atol." if "below atol" in kinds else ""
    return f"This shows little: everything compared is {' or '.join(sorted(kinds))}.{advice}"


def _has_signal(array: np.ndarray, atol: float) -> bool:
    """Usually the first chunk settles it. With an atol of 0, even a zero had to be matched exactly."""
    flat = array.reshape(-1)
    chunks = (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))
    wide = dtypes.wide(array.dtype) if dtypes.is_inexact(array.dtype) else float
    return any(np.any(np.abs(chunk.astype(wide)) >= atol) for chunk in chunks)
