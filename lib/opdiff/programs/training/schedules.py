"""Say how two series of learning rates differ."""

from collections.abc import Sequence

from ...models.result.hints import Hint
from ...worker.measure.updates import same_setting
from . import update_hints as hints

_FURTHEST_SHIFT = 16  # steps


def hint(expected: Sequence[float], rates: Sequence[float], argument: str, group_factor: float) -> Hint:
    """`group_factor` is what Paddle multiplies the optimizer's rate by for this parameter."""
    step = next(n for n, pair in enumerate(zip(expected, rates, strict=True)) if not same_setting(*pair))
    ratio = rates[step] / expected[step] if expected[step] else 0.0
    is_proportional = bool(ratio) and _same([ratio * each for each in expected], rates)
    if is_proportional and group_factor != 1:
        return hints.GroupRateMultiplies(group_factor, rates[step], group_factor / ratio)
    # A schedule that only multiplies is both shifted and scaled. A shift is the likelier mistake.
    for shift in range(1, min(_FURTHEST_SHIFT, len(rates) // 2) + 1):
        if _varies(expected[shift:]) and _same(expected[shift:], rates[:-shift]):
            return hints.RateShifted(shift)
        if _varies(rates[shift:]) and _same(expected[:-shift], rates[shift:]):
            return hints.RateShifted(-shift)
    if not is_proportional and not _varies(rates):
        return hints.RateStuck(rates[0])
    for every in range(2, len(rates)):
        if _is_slower(rates, expected, every):
            return hints.RatePaced(every, "other")
        if _is_slower(expected, rates, every):
            return hints.RatePaced(every, "baseline")
    return hints.OtherRate(argument, step, rates[step], expected[step], is_proportional)


def _is_slower(slow: Sequence[float], fast: Sequence[float], every: int) -> bool:
    return all(same_setting(rate, fast[step // every]) for step, rate in enumerate(slow)) and _varies(slow)


def _same(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(map(same_setting, first, second))


def _varies(rates: Sequence[float]) -> bool:
    return not all(same_setting(rate, rates[0]) for rate in rates)
