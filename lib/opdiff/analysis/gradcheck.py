"""Hold a gradient against the one-sided slopes of the same build's float64 forward pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..core.target import Target
from ..core.vocabulary import Grade
from ..execution import runner
from ..worker.measure import CHUNK, Tolerance, allowance, limits, typical_size
from ..worker.slopes import STEPS, Slopes, magnitude, real_view
from .facts.remarks import GradcheckObstacle
from .probes import Probes

_SHARE_OF_TIMEOUT = 0.6  # after which no further probe is begun
_NOISE_MARGIN = 8  # times the rounding noise that the worker estimated
# From one step size to the other, the slopes may drift by this share of their size plus these allowances.
_SETTLED_SHARE = 0.05
_SETTLED_ALLOWANCES = 100
_GAP_RATIO = 2  # between the two step sizes' brackets: past it, the bracket has closed or grown
_UNSETTLED = GradcheckObstacle("unsettled")


@dataclass(frozen=True, eq=False)
class Gradcheck:
    grades: Sequence[Grade] = ()  # per probe
    claimed: np.ndarray = field(default_factory=lambda: np.empty(0))  # per probe: the slope by the gradient
    slopes: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # per probe: left and right
    obstacle: GradcheckObstacle = _UNSETTLED  # says why, if the grade is "unchecked"
    left_out: int = 0  # probes that there was no time for; they are among the unchecked

    @property
    def grade(self) -> Grade:
        if "wrong" in self.grades:
            return "wrong"
        if 2 * (self.grades.count("unchecked") - self.left_out) >= len(self.grades) - self.left_out:
            return "unchecked"
        return "kink" if "kink" in self.grades else "ok"

    def passes(self, probe: int) -> bool:
        return probe < len(self.grades) and self.grades[probe] in ("ok", "kink")


def check(
    case: Case, target: Target, name: str, probes: Probes, gradients: Iterable[np.ndarray], timeout: float
) -> Gradcheck:
    """Grades a gradient at each probe.

    `gradients` yields the target's own and then, only if need be, the one from its float64 rerun. A probe is
    wrong only if both fail it, since what float64 cures is a matter of precision.
    """
    if not probes.elements:
        return Gradcheck(obstacle=GradcheckObstacle("immovable"))
    x, gradients = case.inputs[name], iter(gradients)
    if (gradient := next(gradients)).shape != x.shape:
        return Gradcheck(obstacle=GradcheckObstacle("shape"))
    claimed, allowed = _along(probes, x, gradient)
    with np.errstate(all="ignore"):
        claims = np.stack([claimed - allowed / 2, claimed + allowed / 2], axis=1)
    reply = runner.examine(
        case,
        target,
        "slopes.one_sided_slopes",
        timeout,
        True,
        position=list(case.inputs).index(name),
        elements=probes.elements,
        directions=probes.directions,
        claims=claims,
        seconds=_SHARE_OF_TIMEOUT * timeout,
    )
    if reply.status != "ok":
        return Gradcheck(obstacle=GradcheckObstacle("failed", reply.detail))
    unmeasured = np.full((len(STEPS), len(Slopes._fields)), np.nan)
    measured = np.array([unmeasured if row is None else row for row in reply.value])
    dense = np.arange(len(claimed)) >= len(probes.elements)

    def graded(*claim: np.ndarray) -> list[Grade]:
        return [_grade(*probe) for probe in zip(*claim, measured, dense, strict=True)]

    own = rerun = graded(claimed, allowed)
    if "wrong" in own and (wide := next(gradients, None)) is not None:
        rerun = graded(*_along(probes, x, wide))
    grades: list[Grade] = ["unchecked" if a == "wrong" != b else a for a, b in zip(own, rerun, strict=True)]
    return Gradcheck(grades, claimed, measured[:, -1, :2], left_out=reply.value.count(None))


@np.errstate(all="ignore")
def _along(probes: Probes, x: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope that a gradient claims along each probe, and how far rounding may have moved it."""
    # Finite differences are good to about float32's allowance, so float64 is held to no more.
    dtype = max(gradient.dtype, np.dtype("float32"), key=dtypes.eps)
    flat, point = real_view(gradient), real_view(x)
    precision, atol = limits.precision_of(dtype), Tolerance.of(dtype).atol
    typical, along, squares = typical_size(flat), np.zeros(len(probes.directions)), 0.0
    for chunk in (
        slice(start, start + CHUNK) for start in range(0, len(flat) if probes.directions else 0, CHUNK)
    ):
        part, scale = dtypes.widen(flat[chunk]), magnitude(dtypes.widen(point[chunk]))
        along += [(part * scale * signs[chunk]).sum() for signs in probes.directions]
        squares += np.square(allowance(part, precision, typical, atol) * scale).sum()
    claimed = dtypes.widen(flat[probes.elements])
    margins = [*allowance(claimed, precision, typical, atol), *[squares**0.5] * len(along)]
    return np.concatenate([claimed, along]), np.array(margins)


@np.errstate(all="ignore")
def _grade(claimed: float, allowed: float, measured: np.ndarray, dense: bool) -> Grade:
    """Each row of `measured` is a step size. As the step shrinks, a smooth function's bracket closes,
    a kink's stays, and a jump's grows."""
    if not np.isfinite(measured).all():
        return "unchecked"
    coarse, fine = (Slopes(*row) for row in measured)
    coarse_gap, fine_gap = coarse.high - coarse.low, fine.high - fine.low
    noise, size = _NOISE_MARGIN * max(coarse.noise, fine.noise), max(abs(fine.low), abs(fine.high))
    drift = max(abs(coarse.low - fine.low), abs(coarse.high - fine.high))
    is_jump = fine_gap > _GAP_RATIO * coarse_gap + noise + allowed
    if is_jump or drift > _SETTLED_SHARE * size + _SETTLED_ALLOWANCES * allowed or noise > size + allowed:
        return "unchecked"
    is_kink = fine_gap > max(coarse_gap / _GAP_RATIO, noise + allowed)
    margin = 2 * drift + noise + allowed
    if any(each.low - margin <= claimed <= each.high + margin for each in (coarse, fine)):
        return "kink" if is_kink else "ok"
    # Across several kinks at once, a valid gradient may leave the bracket.
    return "unchecked" if dense and (is_kink or not np.isfinite(claimed)) else "wrong"
