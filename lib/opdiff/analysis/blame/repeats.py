"""A result that diverges from itself, on the same inputs and seed."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core.function import Function
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...execution import runner
from ...operators import by_design
from .. import recording
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from ..facts.reasons import SecondRunDiffers, Unrepeatable
from ..facts.remarks import SecondRunExcused, VariesByItself
from ..verdicts import judge_all
from .common import Rulings, differ, function_of, involved, quoted

_REPEATS = 4
_QUOTED_TWICE = 4  # elements; of a larger tensor that varies, only the name is given
_UNINITIALISED = re.compile(r"(new_)?empty\w*|resize\w*|as_strided|\w*seed\w*")


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    for outcome in evidence.listed:
        yield from _second_run(evidence, outcome)
    if evidence.is_brief:
        return
    evidence.forget_large_reruns()
    own = [
        each
        for each in dict.fromkeys([*involved(rulings), *_unlike_the_reference(evidence)])
        if (each.target.route, each.target.device) == ("eager", "cpu")
        and each.target.framework in evidence.case.frameworks
    ]
    for outcome, varying in zip(own, evidence.on_each(partial(_varying, evidence), own), strict=True):
        if not varying:
            continue
        name, again = varying
        if function := function_of(evidence, outcome) or _culprit(evidence, outcome, name):
            both = (quoted(name, outcome[name]), quoted(name, again)) if again.size <= _QUOTED_TWICE else ()
            why = Unrepeatable(function, name, both)
            yield Fault(str(outcome.target), "nondeterministic", why, name, function)
        else:
            yield VariesByItself(str(outcome.target), name)


def _unlike_the_reference(evidence: Evidence) -> Iterator[Outcome]:
    """Yields the listed outcomes that diverge from the case's reference, whether or not that is listed."""
    if REFERENCE.framework not in evidence.case.calls:
        return
    reference = evidence.outcome_of(REFERENCE)
    for outcome in (each for each in evidence.listed if each.ok and each.target != REFERENCE):
        if any(each.judgement.diverges for each in judge_all(evidence, reference, outcome).values()):
            yield outcome


def _second_run(evidence: Evidence, outcome: Outcome) -> Iterator[Fault | Fact]:
    """Holds a predictor's second run, which its route leaves among the artifacts, against its first."""
    target, seconds = str(outcome.target), outcome.artifacts.get("second_run", ())
    for (name, first), second in zip(outcome.outputs.items(), seconds, strict=False):
        if not differ(second, first):
            continue
        recorded = evidence.recording(outcome)
        if recorded.call_draws or recorded.keeps_state:
            yield SecondRunExcused(target, name, "state")
        elif outcome.target.device != "cpu":
            yield SecondRunExcused(target, name, "gpu")
        else:
            yield Fault(target, "export", SecondRunDiffers(quoted(name, second)), name)


def _varying(evidence: Evidence, outcome: Outcome) -> tuple[Name, np.ndarray] | None:
    for litter in range(1, 2 if evidence.is_large else _REPEATS + 1):
        again = runner.run_as(
            evidence.case, outcome.target, "functions.run_on_litter", evidence.timeout, litter=litter
        )
        for name, y in again.tensors.items():
            if name in outcome.tensors and differ(y, outcome[name]):
                return name, y
    return None


def _culprit(evidence: Evidence, outcome: Outcome, name: Name) -> str | None:
    """The first function whose results differ between two runs in which its arguments did not."""
    case, target = evidence.case, outcome.target
    if any(_UNINITIALISED.fullmatch(each.short_name) for each in evidence.recording(outcome).functions):
        return None
    for litter in range(1, 2 * _REPEATS, 2):
        runs = (recording.with_arrays(case, target, evidence.timeout, each) for each in (litter - 1, litter))
        for first, second in zip(*runs, strict=False):
            if not _same_arguments(first, second):
                return None
            if any(differ(a, b) for a, b in zip(first.results, second.results, strict=False)):
                return None if by_design.writes_twice(first) or not first.inputs else first.name
    for function in evidence.functions(outcome) if name.is_gradient else ():  # the forward pass is steady
        if (part := recording.alone(case, target.framework, function)) and part.grad:
            alone = Evidence(part, [target], evidence.timeout)
            if _varying(alone, alone.baseline):
                return function.name
    return None


def _same_arguments(first: Function, second: Function) -> bool:
    arrays = ([x.tobytes() for x in (each.inputs or {}).values()] for each in (first, second))
    return first.source is not None and first.source == second.source and next(arrays) == next(arrays)
