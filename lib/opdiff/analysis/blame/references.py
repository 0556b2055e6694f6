"""Whether a case's reference can stand as the truth against a target that leaves it."""

import ast
from dataclasses import replace
from textwrap import dedent

import numpy as np

from ... import backends
from ...backends.converter import READS, WRITES
from ...core import dtypes, syntax
from ...core.case import call_key
from ...core.errors import Unavailable
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...execution import converter
from ...worker.measure import agree, reach
from .. import rebuilding
from ..evidence import Evidence
from ..facts.remarks import ReferenceDoubted
from ..verdicts import judge
from .common import differ

_ORDINARY = (0.5, 2)  # the range of floats on which functions have no special cases
_ORDINARY_WHOLE = 100  # whole numbers are ordinary from 0 up to this


def doubt(evidence: Evidence, outcome: Outcome, name: Name) -> ReferenceDoubted | None:
    followers = [each for each in _ran(evidence) if _follows(evidence, each, name)]
    if not followers:
        if len({each.target.framework for each in _ran(evidence)}) > 1:
            return ReferenceDoubted(name, "alone")
        if _breaks_down(evidence, outcome, name):
            return ReferenceDoubted(name, "nonfinite")
    # Where another release or route of the framework follows the formula, the same call can mean it.
    if rebuilding.is_straight(evidence) or any(
        call_key(x.target) == call_key(outcome.target) for x in followers
    ):
        return None
    is_known = _converter_tells_them_apart(evidence, outcome, followers[0], name) if followers else None
    if is_known:
        return ReferenceDoubted(name, "converter", str(outcome.target))
    may_be_another_definition = is_known is None and (followers or _is_a_namesake(evidence, outcome))
    if may_be_another_definition and _differs_on_ordinary_inputs(evidence, outcome, name):
        return ReferenceDoubted(name, "ordinary", str(outcome.target))
    return None


def _converter_tells_them_apart(evidence: Evidence, a: Outcome, b: Outcome, name: Name) -> bool | None:
    """Whether Paddle gives PyTorch's result once Paddle's own converter has written its call.

    Then the case's two calls do not mean the same, as its makers know. None if that cannot be tried.
    """
    sides = {each.target.framework: each for each in (a, b)}
    if sides.keys() != {READS, WRITES} or a.target.call or b.target.call:
        return None
    if evidence.case.conversion:
        return False
    try:
        translated = converter.translated(evidence.case, sides[WRITES].version)
    except Unavailable:
        return None
    expected = sides[READS].tensors.get(name)
    actual = evidence.run(translated, sides[WRITES].target).tensors.get(name)
    if expected is None or actual is None:
        return None
    return actual.shape == expected.shape and agree(actual, expected, evidence.tolerance(expected.dtype))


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


def _is_a_namesake(evidence: Evidence, outcome: Outcome) -> bool:
    """Whether the call is a release's, and the reference has NumPy's function of each of its names."""
    if outcome.target.python or not backends.framework(outcome.target.framework).wheels:
        return False  # a build of one's own may well be wrong throughout
    tree = syntax.parse(dedent(evidence.case.calls[REFERENCE.framework]))
    in_numpy = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    called = {each.short_name for each in evidence.recording(outcome).functions}
    called = {each for each in called if not each.startswith("__")}
    return bool(called) and called <= in_numpy


def _differs_on_ordinary_inputs(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """A bug shows on special values. Two definitions, as of the median of an even count, differ on any."""
    case = evidence.case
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
