"""Whether a case's reference can stand as the truth against a target that leaves it."""

from dataclasses import replace

import numpy as np

from ... import backends
from ...backends.converter import READS, WRITES
from ...core import dtypes
from ...core.case import call_key
from ...core.errors import Unavailable
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...execution import converter
from ...worker.measure import Tolerance, agree, reach
from .. import rebuilding
from ..evidence import Evidence
from ..facts.remarks import ReferenceDoubted
from ..verdicts import judge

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
    # A build of one's own may well be wrong throughout.
    is_released = backends.framework(outcome.target.framework).wheels and not outcome.target.python
    if is_known is None and is_released and _differs_on_ordinary_inputs(evidence, outcome, name):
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
    expected, actual = sides[READS], evidence.run(translated, sides[WRITES].target)
    if name not in expected.tensors or not actual.ok:
        return None
    return _gives(actual, expected, name, evidence.tolerance(expected[name].dtype))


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


def _differs_on_ordinary_inputs(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """A release's bug shows on special values. Another definition, or an approximation, differs on any."""
    case, generator = evidence.case, np.random.default_rng(evidence.case.seed)
    ordinary = replace(case, inputs={key: _ordinary(x, generator) for key, x in case.inputs.items()})
    tolerance = evidence.tolerance(outcome[name].dtype if name in outcome.tensors else np.dtype("float32"))
    for wide in (True, False):
        expected, actual = (evidence.run(ordinary, each, wide) for each in (REFERENCE, outcome.target))
        if expected.ok and actual.ok:
            return not _gives(actual, expected, name, tolerance)
    return False


def _gives(a: Outcome, b: Outcome, name: Name, tolerance: Tolerance) -> bool:
    x, y = a.tensors.get(name), b.tensors.get(name)
    return x is not None and y is not None and x.shape == y.shape and agree(x, y, tolerance)


def _ordinary(x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if x.dtype.kind == "b":
        return x
    if not dtypes.is_inexact(x.dtype):
        return np.asarray(np.abs(x) % _ORDINARY_WHOLE)
    return np.asarray(generator.uniform(*_ORDINARY, x.shape)).astype(x.dtype)
