"""A route against its own build's eager result, and any target against the case's own reference."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ... import operators
from ...backends.converter import WRITES
from ...core.case import Case, call_key
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...operators import by_design
from .. import conditioning, equivalence
from ..diagnosis import Fault, Judgement
from ..evidence import Evidence
from ..facts import Fact
from ..facts.base import rounded
from ..facts.judged import RulesDiffer
from ..facts.reasons import Mismatch, UnlikeEager, UnlikeReference
from ..facts.remarks import WitnessExcuse, WitnessExcused
from ..verdicts import judge_all
from .common import Rulings, function_of, quoted

_CHANGES_A_LAYER = re.compile(
    r"\.(?!stop_gradient)\w+ *=[^=]|\.(set_value|(load|set)_state_dict)\("
    r"|\.(data|weight|bias)\.\w+_\(|nn\.init\."
)


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    for outcome in (each for each in evidence.listed if each.ok):
        if outcome.target.route != "eager":
            yield from _export(evidence, outcome)
        if "reference" in evidence.case.calls and outcome.target != REFERENCE:
            yield from _reference(evidence, outcome)


def _export(evidence: Evidence, outcome: Outcome) -> Iterator[Fault | Fact]:
    twin = evidence.eager_twin(outcome)
    for name, ruling in judge_all(evidence, twin, outcome).items():
        if not ruling.judgement.diverges or ruling.imprecise == (twin,):
            continue
        excuse = _tracing_changes_it(evidence, outcome)
        if not excuse and not isinstance(ruling.judgement.why, RulesDiffer):
            excuse = _is_open(evidence, twin, outcome, name)
        if excuse:
            yield WitnessExcused(str(outcome.target), "eager", excuse)
        else:
            yield _fault(evidence, outcome, twin, name, ruling.judgement)


def _reference(evidence: Evidence, outcome: Outcome) -> Iterator[Fault | Fact]:
    reference = evidence.outcome_of(REFERENCE)
    for name, (judgement, _, imprecise) in judge_all(evidence, reference, outcome).items():
        # NumPy promotes dtypes in its own way, and may itself be the side that loses precision.
        dtype_alone = judgement.difference and not judgement.difference.mismatched
        if not judgement.diverges or judgement.verdict == "unstable" or dtype_alone or evidence.is_random:
            continue
        if judgement.verdict == "precision" and imprecise != (outcome,):
            continue
        if _is_rewritten(evidence.case, outcome):
            yield WitnessExcused(str(outcome.target), "reference", "translated")
        elif excuse := _is_open(evidence, reference, outcome, name):
            yield WitnessExcused(str(outcome.target), "reference", excuse)
        else:
            yield _fault(evidence, outcome, reference, name, judgement)


def _is_rewritten(case: Case, outcome: Outcome) -> bool:
    return bool(case.conversion and case.conversion.rewritten and outcome.target.framework == WRITES)


def _fault(evidence: Evidence, outcome: Outcome, witness: Outcome, name: Name, judgement: Judgement) -> Fault:
    recorded = evidence.recording(outcome).functions
    function = recorded[0].name if len(recorded) == 1 else function_of(evidence, outcome)
    expected = quoted(name, witness[name], judgement.worst_index) if name in witness.tensors else None
    target, mismatch = str(outcome.target), _mismatch(name, judgement)
    if witness.target == REFERENCE:
        return Fault(target, "reference", UnlikeReference(mismatch, expected), name, function)
    return Fault(target, "export", UnlikeEager(str(witness.target), mismatch, expected), name, function)


def _is_open(evidence: Evidence, witness: Outcome, outcome: Outcome, name: Name) -> WitnessExcuse | None:
    """Says why the inputs and the functions' definitions do not settle the result, if they do not."""
    if conditioning.is_within_reach(evidence, witness, outcome, name):
        return "jump"
    if equivalence.is_up_to_basis(evidence, outcome, name):
        return "basis"
    is_writing = any(
        re.fullmatch(by_design.WRITERS, each.short_name) for each in evidence.recording(outcome).functions
    )
    if is_writing and any(map(by_design.writes_twice, evidence.functions(outcome))):
        return "writes_twice"
    return None


def _tracing_changes_it(evidence: Evidence, outcome: Outcome) -> WitnessExcuse | None:
    """Says why a traced call need not give the eager result, if it need not."""
    case, recorded = evidence.case, evidence.recording(outcome)
    if recorded.call_draws and evidence.depends_on_seed(outcome):
        return "random"
    if recorded.keeps_state or _CHANGES_A_LAYER.search(case.calls[call_key(outcome.target)]):
        return "changes_layer"
    trains = (
        each.short_name == "batch_norm" and each.argument(5, "training") is True
        for each in recorded.functions
    )
    if any(trains) or (case.op == "batch_norm" and operators.settings(case)["training"]):
        return "training"
    if case.trace_inputs:
        again = Evidence(replace(case, trace_inputs={}), [outcome.target], evidence.timeout)
        rulings = judge_all(again, again.eager_twin(again.baseline), again.baseline).values()
        if again.baseline.ok and not any(each.judgement.diverges for each in rulings):
            return "baked_in"
    return None


def _mismatch(name: Name, judgement: Judgement) -> Mismatch:
    difference = judgement.difference
    if not difference or not difference.mismatched:
        return Mismatch(name, judgement.verdict, note=judgement.why)
    largest = rounded(difference.max_abs, 3)
    return Mismatch(name, judgement.verdict, difference.mismatched, difference.size, largest)
