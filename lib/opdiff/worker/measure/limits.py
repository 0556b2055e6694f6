"""Every number that a verdict rests on. A precision is the name of a real floating-point dtype."""

from __future__ import annotations

from functools import lru_cache
from typing import Iterable, NamedTuple

import numpy as np


class Precision(NamedTuple):
    eps: float
    rtol: float  # this and the next are the defaults of torch.testing.assert_close
    atol: float
    # The relative error that one layer or operator may have. In float64 it is far above `eps`, since a kernel
    # may keep its constants in float32. Where float64 does not run, it is also the size of a nudge.
    step: float
    nudge: float  # the size of a nudge that stands for the last bits of a number


PRECISIONS = {
    "float64": Precision(eps=2.0**-52, rtol=1e-7, atol=1e-7, step=1e-6, nudge=1e-7),
    "float32": Precision(eps=2.0**-23, rtol=1.3e-6, atol=1e-5, step=2e-5, nudge=1e-6),
    "float16": Precision(eps=2.0**-10, rtol=1e-3, atol=1e-5, step=1e-2, nudge=2.0**-9),
    "bfloat16": Precision(eps=2.0**-7, rtol=1.6e-2, atol=1e-5, step=8e-2, nudge=2.0**-6),
}
_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}

# Evidence for the verdict
SHORT_ULPS = 3  # of error in 16 bits, where half of the digits would excuse a tenth
VANISHED = 1e-3  # a gap has vanished in float64 if it is this share of a side's own rounding error
CONSTANTS_ONLY = 32  # times less than a nudge does, is what a kernel's float32 constants leave in float64
KEEPS_ITS_SIZE = 1 / 3  # a mistake has at least this share of its float64 error in the narrower dtype too
SHARED = 10  # an error this many times the gap between the sides is common to both, and not its cause
DRAWS = 16  # nudges, at most
NUDGE_FACTOR = 100  # a gap must be this many times the reach of a nudge to be anybody's fault
REACH = 2  # times the furthest move in those draws, since a few draws seldom show the extreme
NOISE_REACH = 100  # the same for an element that is all noise, of which one kernel makes more than another
# Of the other values, or of 1 if they are larger: less is as good as zero. Paddle's softmax stops at 1.6e-28.
NEGLIGIBLE = 1e-24
SATURATION_ULPS = 16  # of the largest value: functions such as tanh and erf are exact only against that

# Values that are far larger than the rest, such as a mask's, say nothing about the rounding of the rest.
FAR_BINADES = 7  # powers of two without any value, which set them apart
FEW = 3  # so many values do not lie that far below the others by chance

# The search for places
KNOWN_CAUSE = 1e-10  # an error in float64 that counts where an argument is known to differ
SINE_TABLES = 3e-5  # the error of a table of sines that was worked out in float32
LOST_DIGITS = 50  # times `step`: a layer that is right in float64, and this far off without it
PLAIN_ERROR = 1e-2  # no rounding explains this by itself

# A row of arrays
JUMP = 10  # times the drift
SUM_ULPS = 4  # what a sum in another order costs

# Training
UPDATE_ULPS = 2  # of a weight: it is rounded once when it is decayed, and once when it is moved
SHORT_UPDATE_ULPS = 8  # of an update whose optimizer keeps its state in 16 bits
SUM_LANES = 1024  # a long sum of squares loses an ulp for so many elements, at the worst
SAME_SETTING = 1e-6  # two settings are the same if this near, since Paddle keeps them in float32
SAME_GRADIENT = 1e-3  # two gradients this near must give the same update under any rule, to `PLAIN_ERROR`
SAME_DISTRIBUTION = 5  # standard errors, within which two draws of weights may share a distribution


class Tolerance(NamedTuple):
    """Elements agree when |a - b| <= atol + rtol * min(|a|, |b|), so the order of the sides never matters."""

    rtol: float
    atol: float

    @classmethod
    def of(cls, dtype: np.dtype | str, rtol: float | None = None, atol: float | None = None) -> Tolerance:
        """What isn't stated is the default. Integers and booleans have none."""
        precision = precision_of(dtype)
        if rtol is None:
            rtol = PRECISIONS[precision].rtol if precision else 0.0
        if atol is None:
            atol = PRECISIONS[precision].atol if precision else 0.0
        return cls(rtol, atol)

    def allows(self, gaps: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return gaps <= self.atol + self.rtol * scales


@lru_cache(maxsize=None)  # NumPy works a dtype's name out anew each time, which is slow
def precision_of(dtype: np.dtype | str) -> str:
    """Empty for integers and booleans."""
    name = dtype if isinstance(dtype, str) else dtype.name
    return name if name in PRECISIONS else _OF_COMPLEX.get(name, "")


def narrowest(dtypes: Iterable[np.dtype | str], default: str = "float32") -> str:
    """The precision of the floating-point type with the fewest digits."""
    precisions = filter(None, map(precision_of, dtypes))
    return max(precisions, key=lambda each: PRECISIONS[each].eps, default=default)


def is_short(precision: str) -> bool:
    return precision in ("float16", "bfloat16")


def lost_digits(precision: str) -> float:
    """The relative error from which a layer that is right in float64 counts as losing its precision."""
    return min(0.5, LOST_DIGITS * PRECISIONS[precision].step)
