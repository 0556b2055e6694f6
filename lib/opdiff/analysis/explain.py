"""Which settings of an operator's rules reproduce a target's tensors."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from .. import operators
from ..core import dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.tensors import OUT, Name
from ..operators.base import Convention
from ..worker.measure import Tolerance, agree, excess
from .facts.judged import PartedRule

Setting = tuple[tuple[str, str], ...]
Fits = Mapping[Name, frozenset[Setting]]  # by tensor, for those that the reference gives


def fit(case: Case, outcomes: Sequence[Outcome]) -> list[Fits]:
    """Finds, for each outcome, the settings of the rules that reproduce each of its tensors.

    They must fit within the tolerance or, if none does, within the rounding allowance.
    """
    if not any(outcome.ok for outcome in outcomes):
        return [{} for _ in outcomes]
    candidates = _candidates(case)

    def fitting(name: Name, actual: np.ndarray) -> frozenset[Setting]:
        alike = [(expected, each) for expected, each in candidates[name] if expected.shape == actual.shape]
        close = [each for expected, each in alike if agree(actual, expected, Tolerance.of(actual.dtype))]
        if not close and dtypes.is_inexact(actual.dtype):
            close = [each for expected, each in alike if excess(actual, expected, actual.dtype)[0] <= 1]
        return frozenset().union(*close)

    return [
        {name: fitting(name, actual) for name, actual in outcome.tensors.items() if name in candidates}
        for outcome in outcomes
    ]


def fit_shapes(case: Case, outcomes: Sequence[Outcome]) -> list[Fits]:
    """Finds the settings that give each tensor its shape, whatever its values."""
    candidates = _candidates(case)
    return [
        {
            name: frozenset().union(
                *(each for expected, each in candidates[name] if expected.shape == y.shape)
            )
            for name, y in outcome.tensors.items()
            if name in candidates
        }
        for outcome in outcomes
    ]


def _candidates(case: Case) -> dict[Name, list[tuple[np.ndarray, list[Setting]]]]:
    """Gives each distinct result of the reference, by tensor, with the settings that lead to it."""
    if not case.op:
        return {}
    rules = operators.find(case.op).rules
    distinct: dict[Name, dict[tuple, tuple[np.ndarray, list[Setting]]]] = defaultdict(dict)
    for values in itertools.product(*rules.values()):
        setting = tuple(zip(rules, values, strict=True))
        for name, expected in operators.evaluate(case, dict(setting)).items():
            key = expected.shape, hashlib.blake2b(expected.tobytes()).digest()
            distinct[name].setdefault(key, (expected, []))[1].append(setting)
    return {name: list(results.values()) for name, results in distinct.items()}


def common(fits: Fits) -> frozenset[Setting]:
    """The settings that fit every tensor, or else those that fit the output."""
    if not fits:
        return frozenset()
    return frozenset.intersection(*fits.values()) or fits.get(OUT, frozenset())


def settled_rules(settings: frozenset[Setting]) -> dict[str, str]:
    """The rules on which all fitting settings agree: the ones that this input tells apart."""
    if not settings:
        return {}
    return {rule: value for rule, value in min(settings) if all((rule, value) in each for each in settings)}


def differing(case: Case, expected: Fits, actual: Fits, tensor: Name) -> tuple[PartedRule, ...]:
    """Gives the rules on which no value fits the tensor of both sides, with the first that fits each."""
    fitting = [set().union(*fits.get(tensor, ())) for fits in (expected, actual)]
    parted = []
    for rule, values in operators.find(case.op).rules.items() if case.op else ():
        first, second = ([value for value in values if (rule, value) in side] for side in fitting)
        if first and second and set(first).isdisjoint(second):
            parted.append(PartedRule(rule, actual=second[0], expected=first[0]))
    return tuple(parted)


def conventions(case: Case, a: Outcome, b: Outcome, fits: Mapping[Outcome, Fits]) -> list[Convention]:
    """Gives the conventions on which two outcomes part, each doing as its own framework documents."""
    if not case.op or {a.target.framework, b.target.framework} != {"paddle", "torch"}:
        return []
    paddle, torch = (fits[each] for each in sorted((a, b), key=lambda outcome: outcome.target.framework))
    parted = {each for tensor in paddle for each in differing(case, paddle, torch, tensor)}
    return [
        each
        for each in operators.find(case.op).conventions
        if PartedRule(each.rule, each.torch, each.paddle) in parted and each.applies(operators.settings(case))
    ]


def nearest_without(case: Case, settings: frozenset[Setting] | None, rule: str) -> dict[str, str]:
    """The first of these settings, with the reference's own value for this rule and any that is ruled out."""
    operator = operators.find(case.op or "")
    first = min(settings or (), key=lambda each: [operator.rules[name].index(value) for name, value in each])
    barred = {rule, *(each.rule for each in operator.ruled_out)}
    return {name: value for name, value in first if name not in barred}
