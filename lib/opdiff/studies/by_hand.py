"""An experiment's values by opdiff's NumPy version of its operator, under each value of one rule."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from .. import operators
from ..analysis.diagnosis import Run
from ..core import dtypes, words
from ..core.case import Case
from ..core.tensors import OUT
from ..operators import behaviours
from ..render.blocks import Block
from ..result import Result
from .common import is_close

_MOST_VALUES = 16  # in one cell of a table


def outputs(case: Case, rule: str) -> dict[str, np.ndarray]:
    """The case's output under each value of the rule."""
    values = operators.find(case.op or "").rules[rule]
    return {value: operators.evaluate(case, {rule: value})[OUT] for value in values}


def doubt(case: Case, rule: str) -> str:
    """A sentence if this case gives one output under every value of the rule, and else nothing."""
    own = outputs(case, rule)
    pairs = combinations(own.values(), 2)
    if not all(is_close(a, b) for a, b in pairs):
        return ""
    ways = " or ".join(behaviours.of(rule, value) for value in own)
    return f"These inputs can't tell the rules apart: the result is the same whether a kernel {ways}."


def following(result: Result, **rules: str) -> list[Run]:
    """The Paddle runs that these values of the rules reproduce, and that no other value does."""
    return [run for run in result.on("paddle") if rules.items() <= run.explained_by.items()]


def shown(array: np.ndarray, digits: int = 6) -> str:
    """The first values of an array, for a sentence or a table."""
    flat = dtypes.widen(array).reshape(-1)
    numbers = [words.number(value + 0.0, digits) for value in flat[:_MOST_VALUES]]  # adding 0 clears a -0
    if flat.size == 1:
        return numbers[0]
    rest = [f"… of {flat.size:,}"] if flat.size > _MOST_VALUES else []
    return f"[{', '.join([*numbers, *rest])}]"


def beside_targets(rule: str, columns: Mapping[str, Result], title: str = "") -> Block:
    """A row by hand for each value of the rule, and one for each target with the value that it follows."""
    own = [outputs(result.case, rule) for result in columns.values()]
    rows = [
        [f"By hand: {behaviours.of(rule, value)} ({value})", *(shown(each[value]) for each in own)]
        for value in own[0]
    ]
    doubts = {label: doubt(result.case, rule) for label, result in columns.items()}
    runs = {label: {run.name: run for run in result.runs} for label, result in columns.items()}
    for name in dict.fromkeys(name for each in runs.values() for name in each):
        entries = (_entry(held.get(name), rule, each) for held, each in zip(runs.values(), own, strict=True))
        rows.append([name, *entries])
    remarks = [said if all(doubts.values()) else f"{label}: {said}" for label, said in doubts.items() if said]
    return Block(title, ["", *columns], rows, list(dict.fromkeys(remarks)))


def _entry(run: Run | None, rule: str, expected: Mapping[str, np.ndarray]) -> str:
    if not run:
        return ""
    if not run.outcome.ok:
        return f"{run.outcome.status}: {run.outcome.detail}"
    if value := run.explained_by.get(rule):
        further = {name: each for name, each in run.explained_by.items() if name != rule}
        unlike = further and not is_close(run[OUT], expected[value])
        return f"{shown(run[OUT])} ({value}{f', and it {behaviours.of_all(further)}' if unlike else ''})"
    return shown(run[OUT]) + (" (no row by hand fits)" if run.unexplained else "")
