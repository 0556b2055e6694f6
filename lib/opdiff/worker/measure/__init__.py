"""The one measure of how far apart two arrays are, and of whether that is rounding.

It needs only NumPy, so the workers and opdiff's own process share it. docs/verdicts.md gives the rules.

limits    every number that a verdict rests on
elements  which elements are past a tolerance
sizes     an array's typical size, and one figure for the error of a whole array
rounding  `judge`: whether the evidence shows a difference to be rounding
reach     which elements of a difference no evidence excuses, which is what blame asks
drift     where a row of arrays parts by more than the rounding before it
"""

from . import limits, reach
from .elements import CHUNK, Difference, agree, difference_of, gaps_and_scales, mismatches
from .limits import Tolerance
from .rounding import (
    Answer,
    Reruns,
    allowance,
    can_nudge,
    excess,
    judge,
    nudge,
    saturates,
    saturation_error,
)
from .sizes import relative_error, typical_size

__all__ = [
    "CHUNK",
    "Answer",
    "Difference",
    "Reruns",
    "Tolerance",
    "agree",
    "allowance",
    "can_nudge",
    "difference_of",
    "excess",
    "gaps_and_scales",
    "judge",
    "limits",
    "mismatches",
    "nudge",
    "reach",
    "relative_error",
    "saturates",
    "saturation_error",
    "typical_size",
]
