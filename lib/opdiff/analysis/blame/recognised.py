"""A catalogued operator inside a plain call. What the catalogue knows of it holds there too."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import operators
from ...core.case import Case
from ...core.errors import InputError
from ...core.function import Function
from ...core.outcome import Outcome
from ...core.tensors import OUT
from ...worker import nested
from ...worker.tracing.spelling import unnumbered
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts.reasons import AgainstDocumentation, Reason
from ..verdicts import against_first_holders
from . import catalogued
from .common import Rulings, diverging

_MOST_TRIED = 8  # of the call's functions


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault]:
    """Yields the faults that the catalogue finds in such a function, alone on the inputs that it got."""
    if evidence.case.op or evidence.is_brief:
        return
    pairs = {ruling.sides for name, ruling in diverging(rulings) if not name.is_gradient}
    for sides in pairs:
        targets = [side.target for side in sides]
        if {target.framework for target in targets} != {"paddle", "torch"}:  # which the catalogue spells
            continue
        if any(target.route != "eager" or target.call for target in targets):
            continue
        side = next(each for each in sides if each.target.framework == "paddle")
        for function, case in _catalogued_functions(evidence, side):
            alone = Evidence(case, targets, evidence.timeout)
            again = alone.outcome_of(side.target).tensors.get(OUT)
            if again is None or not np.array_equal(again, function.results[0], equal_nan=True):
                continue  # the catalogue's call is not quite the user's
            found = catalogued.weigh(alone, {alone.listed[1]: against_first_holders(alone, alone.listed[1])})
            for fault in found:
                if isinstance(fault, Fault) and fault.target == str(side.target):
                    why = _without_a_value(fault)
                    yield replace(fault, why=why, tensor=None, part=f"in {function.place}, and alone")


def _without_a_value(fault: Fault) -> Reason:
    """The value that the documentation asks of the function is not the one due from the whole call."""
    return replace(fault.why, expected=None) if isinstance(fault.why, AgainstDocumentation) else fault.why


def _catalogued_functions(evidence: Evidence, side: Outcome) -> list[tuple[Function, Case]]:
    if not any(_spelt(function) in operators.signatures() for function in evidence.recording(side).functions):
        return []
    found = []
    for function in evidence.functions(side):
        if function.results and (case := _as_catalogued(function)):
            found.append((function, case))
        if len(found) == _MOST_TRIED:
            break
    return found


def _spelt(function: Function) -> str:
    return function.name.replace("paddle.nn.functional.", "F.").replace("paddle.Tensor.", "paddle.")


def _as_catalogued(function: Function) -> Case | None:
    """None if the catalogue cannot express this call."""
    if _spelt(function) not in operators.signatures():
        return None
    operator, parameters = operators.signatures()[_spelt(function)]
    positional, keywords = unnumbered(function.values)
    given = dict(zip(parameters, positional, strict=False)) | keywords
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    attrs = {name: x for name, x in given.items() if name not in inputs and name != "name" and x is not None}
    if not all(map(nested.is_plain, attrs.values())):
        return None
    attrs = {name: list(x) if isinstance(x, tuple) else x for name, x in attrs.items()}
    try:
        return operators.make_case(operator.name, inputs, attrs)
    except InputError:
        return None
