"""One case on several targets: verdicts, explanations and blame."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import Target
from ..core.tensors import Name
from ..execution import converter, runner
from . import blame, explain, notes
from .diagnosis import Diagnosis, Judgement, Run
from .evidence import Evidence
from .facts.remarks import FaultNotRepeated, NotRebuilt, ReferenceDoubted
from .verdicts import against_first_holders


def diagnose(
    case: Case, targets: Sequence[Target], timeout: float = runner.TIMEOUT, confirm: bool = True
) -> Diagnosis:
    """Runs the case on each target, and holds each against the first.

    With `confirm`, a fault counts only if it shows again in workers that have run nothing else.
    """
    case, targets = converter.fitted(case, targets), case.runs_on(targets)
    first = weigh(Evidence(case, targets, timeout))
    if not (confirm and first.at_fault):
        return first
    for target in dict.fromkeys([*targets, *(target.via("eager") for target in targets)]):
        runner.refresh(target)
    seen = {(fault.target, fault.kind) for fault in first.at_fault}
    del first  # its tensors may be large
    again = weigh(evidence := Evidence(case, targets, timeout))
    confirmed = tuple(blame.attributed(evidence, x) for x in again.at_fault if (x.target, x.kind) in seen)
    doubtful = seen ^ {(fault.target, fault.kind) for fault in again.at_fault}
    doubts = tuple(FaultNotRepeated(target, kind) for target, kind in sorted(doubtful))
    return replace(again, at_fault=confirmed, remarks=again.remarks + doubts)


def weigh(evidence: Evidence) -> Diagnosis:
    """Judges and blames once, without confirming the faults."""
    evidence.check_gradients()
    rulings = {
        outcome: {} if outcome is evidence.baseline else against_first_holders(evidence, outcome)
        for outcome in evidence.listed
    }
    runs = tuple(
        _run(evidence, outcome, {name: ruling.judgement for name, ruling in rulings[outcome].items()})
        for outcome in evidence.listed
    )
    faults, descriptions = blame.find_faults(evidence, rulings)
    causes = [*descriptions, *notes.causes(evidence, rulings)]
    remarks = (*causes, *notes.remarks(evidence, rulings, runs))
    is_explained = bool(causes) and not any(
        isinstance(each, NotRebuilt | ReferenceDoubted) for each in causes
    )
    return Diagnosis(evidence.case, runs, tuple(faults), remarks, is_explained)


def _run(evidence: Evidence, outcome: Outcome, tensors: dict[Name, Judgement]) -> Run:
    differentiated = [name.input for name in outcome.tensors if name.is_gradient]
    grades = {name: evidence.gradcheck(outcome, name).grade for name in differentiated}
    fits = evidence.fits[outcome]
    return Run(outcome, tensors, grades, explain.settled_rules(explain.common(fits)), not all(fits.values()))
