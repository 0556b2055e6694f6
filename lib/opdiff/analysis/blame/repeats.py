"""A result that diverges from itself, on the same inputs and seed."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...worker.functions import allocates
from .. import conditioning, rebuilding, recording
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from ..facts.reasons import SecondRunDiffers, Unrepeatable
from ..facts.remarks import NotRebuilt, SecondRunExcused, VariesByItself
from ..verdicts import judge_all
from .common import Rulings, differ, function_of, involved, quoted

_MOST_FUNCTIONS = 200  # each costs a few runs
_QUOTED_TWICE = 4  # elements; of a larger tensor that varies, only the name is given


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
    for outcome, varying in zip(
        own, evidence.on_each(partial(conditioning.varying, evidence), own), strict=True
    ):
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
        elif rebuilding.is_straight(evidence) or _differs_when_rebuilt(evidence, outcome):
            yield Fault(target, "export", SecondRunDiffers(quoted(name, second)), name)
        else:
            yield NotRebuilt(target, "export", rebuilding.of_run(evidence, outcome).lines)


def _differs_when_rebuilt(evidence: Evidence, outcome: Outcome) -> bool:
    if not (again := rebuilding.on_route(evidence, outcome)):
        return False
    return any(map(differ, again.baseline.artifacts.get("second_run", ()), again.baseline.outputs.values()))


def _culprit(evidence: Evidence, outcome: Outcome, name: Name) -> str | None:
    """Names the first function whose results or gradients vary when it is called alone."""
    for function in islice(evidence.functions(outcome), _MOST_FUNCTIONS):
        part = recording.alone(evidence.case, outcome.target.framework, function, name.is_gradient)
        if part and not allocates(function.name):
            alone = Evidence(part, [outcome.target], evidence.timeout)
            if conditioning.varying(alone, alone.baseline):
                return function.name
    return None
