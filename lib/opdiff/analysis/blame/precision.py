"""One function that is far off its own float64 result, where the inputs do not call for it."""

from collections.abc import Iterator

import numpy as np

from ...core.function import Function
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...worker.measure import Tolerance, difference_of
from .. import conditioning, recording
from ..diagnosis import Fault
from ..evidence import Evidence, once
from ..facts import Fact
from ..facts.judged import NoFloat64
from ..facts.reasons import LosesPrecision
from ..facts.remarks import PrecisionLostInComposition
from ..verdicts import judge, largest_gap
from .common import Rulings, diverging, function_of, quoted


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    for name, ruling in diverging(rulings):
        for side in ruling.imprecise if not evidence.is_random else ():
            exact, function, place = evidence.exact(side, name), function_of(evidence, side), ""
            if side.target == REFERENCE or isinstance(exact, NoFloat64):
                continue
            if (twin := evidence.eager_twin(side)) is not side and judge(
                evidence, name, twin, side
            ).judgement.diverges:
                continue  # that is the export's matter: in float64 a route may well take other kernels
            if not function and (culprit := _culprit(evidence, side, name.is_gradient)):
                function, place = culprit.name, culprit.place
            if not function:
                yield PrecisionLostInComposition(str(side.target))
                continue
            actual = side[name]
            worst = difference_of(actual, exact, Tolerance(0, 0)).worst_index
            with np.errstate(over="ignore"):
                expected = quoted(name, exact.astype(actual.dtype), worst)
            named = function if place else ""
            why = LosesPrecision(named, place, str(actual.dtype), largest_gap(actual, exact), expected)
            yield Fault(str(side.target), "precision", why, name, function)


def is_one_functions(evidence: Evidence, side: Outcome, name: Name) -> bool:
    """Whether one function loses the precision, and not the way in which several are put together."""
    return bool(function_of(evidence, side) or _culprit(evidence, side, name.is_gradient))


@once
def _culprit(evidence: Evidence, side: Outcome, with_gradients: bool) -> Function | None:
    """Finds the first function of the call that loses precision when it is called alone."""
    for function in evidence.functions(side):
        if case := recording.alone(evidence.case, side.target.framework, function, with_gradients):
            alone = Evidence(case, [side.target], evidence.timeout)
            if any(_loses(alone, name) for name in alone.baseline.tensors) and not alone.is_random:
                return function
    return None


def _loses(alone: Evidence, name: Name) -> bool:
    dtype = conditioning.working_dtype(alone.baseline[name].dtype, alone.case.inputs.values())
    return conditioning.loses_precision(alone, alone.baseline, name, dtype)
