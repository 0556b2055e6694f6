"""Split the difference between two rules into changes that a user can make one at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...analysis.facts.base import rounded
from ...models.result.hints import Hint
from ...worker.measure.updates import same_setting
from . import dialects, schedules
from . import update_hints as hints
from .rules import Rule
from .update_hints import DecayKind

_DECAYS: tuple[DecayKind, ...] = ("decoupled", "l2", "l1")
_DIGITS = 7


class Described(NamedTuple):
    """One side's rule for one parameter, in each step."""

    framework: str
    rules: Sequence[Rule]
    decays_any: bool  # of its parameters
    group_factor: float
    is_spared: bool  # by Paddle's apply_decay_param_fun


class RuleChange(NamedTuple):
    rules: list[Rule]  # the other side's, with this one thing as the baseline has it
    hint: Callable[[int], Hint]  # given the first step in which it matters


def changes(baseline: Described, other: Described) -> Iterator[RuleChange]:
    both = list(zip(baseline.rules, other.rules, strict=True))

    def differs(*fields: str) -> bool:
        return any(not _same(getattr(a, name), getattr(b, name)) for a, b in both for name in fields)

    def taking(*fields: str) -> list[Rule]:
        return [replace(b, **{name: getattr(a, name) for name in fields}) for a, b in both]

    if differs("rate"):
        expected, rates = ([rule.rate for rule in side.rules] for side in (baseline, other))
        argument = dialects.argument(other.framework, "sgd", "rate")
        yield RuleChange(
            taking("rate"), lambda _: schedules.hint(expected, rates, argument, other.group_factor)
        )
    if differs(*_DECAYS):
        yield RuleChange(taking(*_DECAYS), lambda step: _decay(baseline, other, step))
    if differs("factor"):
        yield RuleChange(
            taking("factor"),
            lambda step: hints.OtherGradientFactor(both[step][1].factor, both[step][0].factor),
        )
    if differs("family"):
        shared = ("rate", "factor", *_DECAYS)
        swapped = [replace(a, **{name: getattr(b, name) for name in shared}) for a, b in both]
        yield RuleChange(swapped, lambda step: _optimizer(baseline, other, step))
        return
    moves_epsilon = differs("epsilon_at")
    if moves_epsilon:
        yield RuleChange(taking("epsilon_at", "epsilon"), lambda step: _epsilon(baseline, other, step))
    if differs("rate_in_momentum") and any(rule.momentum for rule in other.rules):
        yield RuleChange(
            taking("rate_in_momentum"), lambda step: hints.RateInMomentum(both[step][1].rate_in_momentum)
        )
    for field in dialects.fields_of(other.rules[0].family):
        if differs(field) and not (field == "epsilon" and moves_epsilon):
            yield RuleChange(taking(field), _of_argument(baseline, other, field))


def _same(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return same_setting(first, second)
    return first == second


def _of_argument(baseline: Described, other: Described, field: str) -> Callable[[int], Hint]:
    expected, values = ([getattr(rule, field) for rule in side.rules] for side in (baseline, other))
    is_cycled = field == "momentum" and len(set(expected)) > 1 and len(set(values)) == 1
    first = next(step for step, pair in enumerate(zip(expected, values, strict=True)) if not _same(*pair))
    names = other.framework, baseline.framework, other.rules[0].family, field
    return lambda _: hints.OtherOptimizerArgument(*names, values[first], expected[first], is_cycled)


def _optimizer(baseline: Described, other: Described, step: int) -> Hint:
    def name(framework: str, rule: Rule) -> str:
        return dialects.class_name(framework, rule.family, bool(rule.momentum), bool(rule.decoupled))

    expected, own = baseline.rules[step], other.rules[step]
    names = name(other.framework, own), name(baseline.framework, expected), name(other.framework, expected)
    return hints.OtherOptimizer(*names)


def _epsilon(baseline: Described, other: Described, step: int) -> Hint:
    expected, own = baseline.rules[step], other.rules[step]
    names = (
        dialects.class_name(other.framework, own.family),
        dialects.argument(other.framework, own.family, "epsilon"),
    )
    return hints.EpsilonElsewhere(*names, own.epsilon_at, expected.epsilon_at, own.epsilon, expected.epsilon)


def _decay(baseline: Described, other: Described, step: int) -> Hint:
    def strongest(rule: Rule) -> tuple[DecayKind, float]:
        kind = max(_DECAYS, key=lambda name: abs(getattr(rule, name)))
        return kind, rounded(getattr(rule, kind), _DIGITS)

    (kind, decay), (expected_kind, expected) = strongest(other.rules[step]), strongest(baseline.rules[step])
    is_selective = (not decay and (other.decays_any or other.is_spared)) or (
        not expected and baseline.decays_any
    )
    kinds = (kind if decay else expected_kind), (expected_kind if expected else kind)
    family = other.rules[step].family
    return hints.OtherDecay(other.framework, family, kinds[0], decay, kinds[1], expected, is_selective)
