"""A process that dies of its own doing."""

from collections.abc import Iterator
from itertools import islice

from ...core.outcome import Outcome
from ...execution import runner
from .. import recording
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts.reasons import Crashed
from .common import function_of

_MOST_FUNCTIONS = 40  # each costs a run of the call up to it


def weigh(evidence: Evidence) -> Iterator[Fault]:
    for outcome in (each for each in evidence.listed if each.faulted):
        function = function_of(evidence, outcome) or _culprit(evidence, outcome)
        yield Fault(str(outcome.target), "crash", Crashed(outcome.detail), function=function)


def _culprit(evidence: Evidence, outcome: Outcome) -> str | None:
    """Names the first function of the call that crashes when it is called alone."""
    case, target = evidence.case, outcome.target
    for function in islice(recording.one_by_one(case, target, evidence.timeout), _MOST_FUNCTIONS):
        part = recording.alone(case, target.framework, function)
        if part and runner.run(part, target, evidence.timeout).faulted:
            return function.name
    return None
