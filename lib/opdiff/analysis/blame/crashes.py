"""A process that dies inside the framework: in one function alone, or in the call as it is rebuilt."""

from collections.abc import Iterator
from itertools import islice

from ...core.case import Case
from ...core.outcome import Outcome
from ...execution import runner
from ...operators import undefined
from .. import rebuilding, recording
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from ..facts.reasons import Crashed
from ..facts.remarks import NotRebuilt, UndefinedInput
from .common import function_of

_MOST_FUNCTIONS = 40  # each costs a run of the call up to it


def weigh(evidence: Evidence) -> Iterator[Fault | Fact]:
    for outcome in (each for each in evidence.listed if each.faulted):
        yield _pinned(evidence, outcome)


def _pinned(evidence: Evidence, outcome: Outcome) -> Fault | Fact:
    case, target = evidence.case, outcome.target

    def fault(function: str | None) -> Fault:
        return Fault(str(target), "crash", Crashed(outcome.detail), function=function)

    def crashes(program: Case | None) -> bool:
        return program is not None and runner.run(program, target, evidence.timeout).faulted

    if catalogued := function_of(evidence, outcome):
        return fault(catalogued)
    for function in islice(recording.one_by_one(case, target, evidence.timeout), _MOST_FUNCTIONS):
        if (entry := undefined.find(function)) and entry.may_crash:
            return UndefinedInput(str(target), function.name, function.place, entry.fact, entry.link)
        if crashes(recording.alone(case, target.framework, function)):
            return fault(function.name)
    if rebuilding.is_straight(evidence):
        return fault(None)
    rebuilt = rebuilding.of_crash(evidence, outcome)
    if program := next((each for each in rebuilt.programs if crashes(each.case)), None):
        return fault(program.functions[0] if len(program.functions) == 1 else None)
    return NotRebuilt(str(target), "crash", rebuilt.lines)
