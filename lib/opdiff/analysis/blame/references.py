"""Whether a case's reference can stand as the truth against a target that leaves it."""

import ast
import re
from dataclasses import replace
from textwrap import dedent

import numpy as np

from ...core import dtypes, syntax
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...worker.measure import reach
from .. import rebuilding
from ..evidence import Evidence
from ..facts.remarks import ReferenceDoubted
from ..verdicts import judge
from .common import differ

_ORDINARY = (0.5, 2)  # the range of floats on which functions have no special cases
_ORDINARY_WHOLE = 100  # whole numbers are ordinary from 0 up to this
_ONLY_MOVES = re.compile(
    r"__getitem__|astype|cast|to|(to_)?tensor|clone|reshape|view|flatten|(un)?squeeze|transpose|permute"
)


def doubt(evidence: Evidence, outcome: Outcome, name: Name) -> ReferenceDoubted | None:
    followers = [each for each in _ran(evidence) if _follows(evidence, each, name)]
    if not followers:
        if len({each.target.framework for each in _ran(evidence)}) > 1:
            return ReferenceDoubted(name, "alone")
        if _breaks_down(evidence, outcome, name):
            return ReferenceDoubted(name, "nonfinite")
    if rebuilding.is_straight(evidence):
        return None
    own = _computing(evidence, outcome)
    if followers and all(len(own - _computing(evidence, each)) > 1 for each in followers):
        return ReferenceDoubted(name, "formula", str(outcome.target))
    if _is_a_namesake(evidence, outcome, name):
        return ReferenceDoubted(name, "namesake", str(outcome.target))
    return None


def _computing(evidence: Evidence, outcome: Outcome) -> set[str]:
    """The functions of the call that do more than move values, by names that two frameworks share."""
    names = (each.short_name for each in evidence.recording(outcome).functions if each.dtypes)
    return {name.replace("_", "") for name in names if not _ONLY_MOVES.fullmatch(name)}


def _ran(evidence: Evidence) -> list[Outcome]:
    return [each for each in evidence.listed if each.ok and each.target != REFERENCE]


def _follows(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    judgement = judge(evidence, name, evidence.outcome_of(REFERENCE), outcome).judgement
    return not judgement.diverges or bool(judgement.difference and not judgement.difference.mismatched)


def _breaks_down(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """Whether, wherever they differ, the formula has made a NaN or an infinity that no input holds."""
    expected, actual = evidence.outcome_of(REFERENCE).tensors.get(name), outcome.tensors.get(name)
    if expected is None or actual is None or expected.shape != actual.shape:
        return False
    values = expected.reshape(-1)[reach.differing(expected, actual, evidence.tolerance(actual.dtype))]
    inputs = evidence.case.inputs.values()
    is_made = np.isnan(values) & (not any(np.isnan(x).any() for x in inputs))
    is_made |= np.isinf(values) & all(np.isfinite(x).all() for x in inputs)
    return bool(is_made.all())


def _is_a_namesake(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """Whether the reference only calls NumPy's functions of the same names, which are defined otherwise.

    A bug shows on special values. Two definitions, as of the median of an even count, differ on any.
    """
    case = evidence.case
    tree = syntax.parse(dedent(case.calls[REFERENCE.framework]))
    in_numpy = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    called = {each.short_name for each in evidence.recording(outcome).functions}
    if not (called := {each for each in called if not each.startswith("__")}) or not called <= in_numpy:
        return False
    generator = np.random.default_rng(case.seed)
    ordinary = replace(case, inputs={key: _ordinary(x, generator) for key, x in case.inputs.items()})
    expected, actual = (
        evidence.run(ordinary, each).tensors.get(name) for each in (REFERENCE, outcome.target)
    )
    return expected is not None and actual is not None and differ(expected, actual)


def _ordinary(x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if x.dtype.kind == "b":
        return x
    if not dtypes.is_inexact(x.dtype):
        return np.asarray(np.abs(x) % _ORDINARY_WHOLE)
    return np.asarray(generator.uniform(*_ORDINARY, x.shape)).astype(x.dtype)
