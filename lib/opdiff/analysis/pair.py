"""Two arrays that the user already has."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..worker.measure import Tolerance, difference_of
from . import patterns
from .diagnosis import Judgement
from .facts.judged import OnlyOneHas, OtherDtype, OtherShape


@dataclass(frozen=True, eq=False)
class Pair:
    """Two arrays and the verdict on them. A side is None where its archive lacks the key."""

    a: np.ndarray | None
    b: np.ndarray | None
    tolerance: Tolerance
    judgement: Judgement

    @classmethod
    def of(cls, a: np.ndarray | None, b: np.ndarray | None, rtol: float | None, atol: float | None) -> "Pair":
        tolerance = max(Tolerance.of(side.dtype, rtol, atol) for side in (a, b) if side is not None)
        return cls(a, b, tolerance, _judge(a, b, tolerance))

    @cached_property
    def patterns(self) -> list[patterns.Pattern]:
        """The shapes of the mismatch. They are looked for on first use, which costs more than comparing."""
        if self.a is None or self.b is None or not self.judgement.diverges:
            return []
        return patterns.find(self.a, self.b, self.tolerance)

    @property
    def passing(self) -> dict[str, float]:
        """The smallest atol, and the smallest rtol, that would pass with the other as it is. Rounded up."""
        difference = self.judgement.difference
        if not difference or not difference.mismatched:
            return {}
        least = {"atol": difference.passing_atol, "rtol": difference.passing_rtol}
        return {name: _round_up(value) for name, value in least.items() if math.isfinite(value)}

    def to_json(self) -> dict[str, Any]:
        return self.judgement.to_json() | {
            **self.tolerance._asdict(),
            "passing": self.passing,
            "patterns": [pattern._asdict() for pattern in self.patterns],
        }


def _judge(a: np.ndarray | None, b: np.ndarray | None, tolerance: Tolerance) -> Judgement:
    if a is None or b is None:
        return Judgement("shape", why=OnlyOneHas("second" if a is None else "first"))
    if a.shape != b.shape:
        return Judgement("shape", why=OtherShape(b.shape, a.shape))
    difference = difference_of(a, b, tolerance)
    if a.dtype != b.dtype:
        return Judgement(
            "dtype", difference, OtherDtype(str(b.dtype), str(a.dtype), not difference.mismatched)
        )
    if not difference.mismatched:  # arrays alone cannot be run again, so only the tolerance speaks for them
        return Judgement("agree", difference)
    return Judgement("nonfinite" if difference.nonfinite else "value", difference)


def _round_up(value: float) -> float:
    """Rounds up to three digits, so that the number as printed passes too."""
    if value <= 0:
        return 0.0
    rounded = float(f"{value:.3g}")
    return (
        rounded if rounded >= value else float(f"{rounded + 10.0 ** (math.floor(math.log10(value)) - 2):.3g}")
    )
