"""Which elements of a difference are left once the evidence has excused the others.

Blame asks more than a verdict does: a gap counts only if it is far beyond what a nudge does to that element.
"""

from __future__ import annotations

from typing import Iterable

import numpy as np

from . import limits, sizes
from .elements import CHUNK, gaps_and_scales, mismatching
from .limits import PRECISIONS, Tolerance
from .rounding import Places, allowance, errors_against


def differing(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Places:
    """The flat places at which two arrays of one shape are past the tolerance."""
    return np.concatenate([np.zeros(0, np.intp), *mismatching(a.reshape(-1), b.reshape(-1), tolerance)])


def gaps_at(a: np.ndarray, b: np.ndarray, places: Places) -> np.ndarray:
    return gaps_and_scales(a.reshape(-1)[places], b.reshape(-1)[places])[0]


@np.errstate(all="ignore")
def past_allowance(result: np.ndarray, exact: np.ndarray, dtype: np.dtype) -> Places:
    """The flat places at which fewer than half of the digits survive."""
    flat, exact, typical = result.reshape(-1), exact.reshape(-1), sizes.typical_size(exact)
    found = [np.zeros(0, np.intp)]
    for start in range(0, flat.size, CHUNK):
        due = exact[start : start + CHUNK]
        allowed = allowance(due, limits.precision_of(dtype), typical, Tolerance.of(dtype).atol)
        found.append(start + np.flatnonzero(errors_against(flat[start : start + CHUNK], due) > allowed))
    return np.concatenate(found)


@np.errstate(all="ignore")
def further_than(
    result: np.ndarray, rival: np.ndarray, exact: np.ndarray, places: Places, precision: str
) -> Places:
    """Those of the places at which a result is off the exact one, and further than its rival is."""
    due = exact.reshape(-1)[places]
    errors, rivals = (errors_against(each.reshape(-1)[places], due) for each in (result, rival))
    is_right = Tolerance.of(precision).allows(errors, sizes.magnitudes(due))
    return places[~is_right & ((errors > rivals) | np.isinf(errors))]


@np.errstate(all="ignore")
def beyond_reach(
    centre: np.ndarray,
    places: Places,
    gaps: np.ndarray,
    precision: str,
    rounds: Iterable[Iterable[np.ndarray]],
) -> Places:
    """Those of the places whose gap is over `NUDGE_FACTOR` times what any nudge does to the centre there.

    Each round yields some nudged results. A draw tips only some of the elements that sit on a jump, so
    another round is taken for as long as the last one has reached any.
    """
    is_left = np.ones(len(places), bool)
    if precision and not limits.is_short(precision):  # a result's own last bits move, even where it is flat
        size = sizes.magnitudes(centre.reshape(-1)[places]) + sizes.typical_size(centre, least=0)
        is_left = gaps > limits.NUDGE_FACTOR * PRECISIONS[precision].eps * size
    places, gaps = places[is_left], gaps[is_left]
    for results in rounds if len(places) else ():
        before = len(places)
        for moved in results:
            if moved.shape != centre.shape:  # even its shape sits on a jump
                return places[:0]
            is_left = gaps > limits.NUDGE_FACTOR * gaps_at(moved, centre, places)
            places, gaps = places[is_left], gaps[is_left]
            if not len(places):
                return places
        if len(places) == before:
            break
    return places
