"""What the catalogue knows: settings that the documentation rules out, and other spellings of a call."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import backends, operators
from ...backends.context import is_before
from ...core import dtypes
from ...core.case import Case
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import OUT, Name
from ...operators.base import Respelling
from ...worker.measure import Tolerance, difference_of
from .. import explain
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from ..facts.judged import NoFloat64
from ..facts.reasons import AgainstDocumentation, ContradictsItself
from ..facts.remarks import RunsInAnotherSpelling
from ..verdicts import Ruling
from .common import Rulings, differ, diverging, function_of, quoted


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    if not evidence.case.op:
        return
    for name, ruling in diverging(rulings):
        if ruling.judgement.verdict in ("value", "nonfinite", "shape"):
            for side, other in (ruling.sides, ruling.sides[::-1]):
                if (
                    name in side.tensors
                    and side.target != REFERENCE
                    and not backends.route_of(side.target).export
                ):
                    yield from _ruled_out(evidence, side, name, ruling)
                    yield from _inconsistent(evidence, side, other) if name == OUT else ()
    for outcome in (each for each in evidence.listed if each.status == "error" and not evidence.is_brief):
        for twin in operators.twins(evidence.case) if any(each.ok for each in evidence.listed) else ():
            if _respelt(evidence, outcome, twin) is not None:
                yield RunsInAnotherSpelling(str(outcome.target), twin.spelling)


def _ruled_out(evidence: Evidence, side: Outcome, name: Name, ruling: Ruling) -> Iterator[Fault]:
    """Yields a fault where the tensor fits only settings that the framework's documentation excludes."""
    case = evidence.case
    fits = (evidence.shape_fits if ruling.judgement.verdict == "shape" else evidence.fits)[side].get(name)
    for each in operators.find(case.op or "").ruled_out if fits else ():
        followed = {dict(setting)[each.rule] for setting in fits or ()}
        is_in_force = each.framework == side.target.framework and not is_before(
            side.version or "", *each.since
        )
        if (
            is_in_force
            and followed <= set(each.values)
            and each.applies(case.inputs, operators.settings(case))
        ):
            function, allowed = function_of(evidence, side), explain.nearest_without(case, fits, each.rule)
            expected = operators.evaluate(case, allowed)[name]
            is_verified = np.isfinite(expected).all() or not _may_overflow(case)
            shown = quoted(name, expected, ruling.judgement.worst_index) if is_verified else None
            why = AgainstDocumentation(
                str(function), each.behaviour, each.fact, each.link, each.authority, shown
            )
            yield Fault(str(side.target), "documented", why, name, function)


def _inconsistent(evidence: Evidence, side: Outcome, other: Outcome) -> Iterator[Fault]:
    """Yields a fault where another spelling of the call gives the other side's result, and not this one's.

    The two spellings must differ in float64 too, so that two kernels' rounding is no contradiction.
    """
    for twin in operators.twins(evidence.case) if OUT in other.tensors else ():
        respelt = _respelt(evidence, side, twin)
        if respelt is None or not differ(respelt, side[OUT]) or differ(respelt, other[OUT]):
            continue
        wide, exact = _respelt(evidence, side, twin, wide=True), evidence.exact(side, OUT)
        if (
            wide is not None
            and not isinstance(exact, NoFloat64)
            and differ(wide.astype(respelt.dtype), exact.astype(respelt.dtype))
        ):
            function = function_of(evidence, side)
            is_one_shape = side[OUT].shape == respelt.shape
            at = difference_of(respelt, side[OUT], Tolerance(0, 0)).worst_index if is_one_shape else None
            why = ContradictsItself(
                str(function), twin.spelling, quoted(OUT, side[OUT], at), quoted(OUT, respelt, at)
            )
            yield Fault(str(side.target), "consistency", why, OUT, function)


def _respelt(evidence: Evidence, side: Outcome, twin: Respelling, wide: bool = False) -> np.ndarray | None:
    case = operators.make_case(evidence.case.op or "", twin.inputs, twin.attrs)
    rerun = evidence.run(replace(case, seed=evidence.case.seed), side.target, wide)
    return twin.restored(rerun[OUT]) if OUT in rerun.tensors else None


def _may_overflow(case: Case) -> bool:
    """Whether an input is so large that an infinity from the reference need not be the true result."""
    floats = (x[np.isfinite(x)] for x in case.inputs.values() if dtypes.is_inexact(x.dtype))
    return any(np.any(np.abs(x) > dtypes.finfo(x.dtype).max / 4) for x in floats)
