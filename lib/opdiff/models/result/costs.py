"""What each layer's lower precision costs at the output, and which layers to leave in float32."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...worker.measure import limits

_FEW_MORE = 8  # the error is halved once more if that takes at most one layer in so many


@dataclass(frozen=True)
class Cost:
    """Both errors are relative, and infinite where the narrow layer gives NaN or infinity."""

    layer: str  # the baseline's name for it
    local: float  # of its own output, on the baseline's inputs
    cost: float  # of the model's output, if this layer alone is narrow
    is_kept: bool = False  # the run that gave `error_if_kept` had it in float32


def costliest_first(costs: Iterable[Cost]) -> list[Cost]:
    return sorted(costs, key=lambda each: (-each.cost, -each.local))


def errors_left(costs: Sequence[Cost]) -> list[float]:
    """The output's error that is to be expected once the first 0, 1, 2, … of these layers are kept.

    The layers round independently of each other, so their costs add up as squares.
    """
    return [math.hypot(*(each.cost for each in costs[kept:])) for kept in range(len(costs) + 1)]


def healthy_error(precision: str) -> float:
    """The relative error that rounding to this dtype explains. An int8 has as many digits as a bfloat16."""
    return limits.PRECISIONS[precision if precision in limits.PRECISIONS else "bfloat16"].step


def to_keep(costs: Iterable[Cost], precision: str, broken: Collection[str] = ()) -> list[str]:
    """The fewest layers to leave in float32, the costliest first. `precision` is the narrow dtype's name.

    They are the `broken` ones, such as those that overflow, and enough others to halve the error. It is
    halved again as long as that takes only a few more. An error that is healthy needs no layer at all.
    """
    ranked, healthy = costliest_first(costs), healthy_error(precision)
    needed = {each.layer for each in ranked if each.layer in broken or math.isinf(each.cost)}
    rest = [each for each in ranked if each.layer not in needed]
    left, kept = errors_left(rest), 0
    while left[kept] > healthy:
        enough = next(n for n, error in enumerate(left) if error <= max(healthy, left[kept] / 2))
        if (kept or needed) and enough - kept > max(1, len(ranked) // _FEW_MORE):
            break
        kept = enough
    needed.update(each.layer for each in rest[:kept])
    return [each.layer for each in ranked if each.layer in needed]
