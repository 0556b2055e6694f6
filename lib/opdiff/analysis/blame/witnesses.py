"""A route against its own build's eager result, and any target against the case's own reference."""

from collections.abc import Iterator
from dataclasses import replace

from ... import backends, operators
from ...backends.converter import WRITES
from ...core import dtypes
from ...core.case import Case
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from .. import conditioning, equivalence, rebuilding
from ..diagnosis import Fault, Judgement
from ..evidence import Evidence, once
from ..facts import Fact
from ..facts.base import rounded
from ..facts.judged import NoFloat64, RulesDiffer
from ..facts.reasons import Mismatch, UnlikeEager, UnlikeReference
from ..facts.remarks import NotRebuilt, PrecisionLostInComposition, WitnessExcuse, WitnessExcused
from ..verdicts import judge, judge_all
from . import precision, references
from .common import Rulings, differ, function_of, quoted, undefined_input


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    case = evidence.case
    for outcome in (each for each in evidence.listed if each.ok):
        if outcome.target.route != "eager":
            yield from (_if_shown(evidence, outcome, each) for each in _against_eager(evidence, outcome))
        if "reference" in case.calls and case.trusts_reference and outcome.target != REFERENCE:
            yield from _against_reference(evidence, outcome)


def _against_eager(evidence: Evidence, outcome: Outcome) -> Iterator[Fault | Fact]:
    """Yields a fault for each tensor that nothing excuses. It has still to be shown in the rebuilt call."""
    twin, target = evidence.eager_twin(outcome), str(outcome.target)
    for name, ruling in judge_all(evidence, twin, outcome).items():
        if not ruling.judgement.diverges:
            continue
        if ruling.imprecise == (twin,):
            yield WitnessExcused(target, "eager", "closer")
        elif evidence.recording(outcome).call_draws and evidence.depends_on_seed(outcome):
            yield WitnessExcused(target, "eager", "random")
        elif _trains_a_batch_norm(evidence.case) and not backends.route_of(outcome.target).gradients:
            yield WitnessExcused(target, "eager", "training")
        elif evidence.case.trace_inputs and _agrees_when_traced_on_its_inputs(evidence, outcome):
            yield WitnessExcused(target, "eager", "baked_in")
        elif isinstance(ruling.judgement.why, RulesDiffer):
            yield _fault(evidence, outcome, twin, name, ruling.judgement)
        else:
            yield _is_open(evidence, twin, outcome, name) or _fault(
                evidence, outcome, twin, name, ruling.judgement
            )


def _if_shown(evidence: Evidence, outcome: Outcome, found: Fault | Fact) -> Fault | Fact:
    """Keeps a fault if the route has one in the rebuilt call too. Otherwise it says what is seen there."""
    if not isinstance(found, Fault) or rebuilding.is_straight(evidence):
        return found
    target, rebuilt = str(outcome.target), rebuilding.of_run(evidence, outcome)
    if not (again := rebuilding.on_route(evidence, outcome)):
        return NotRebuilt(target, "export", rebuilt.lines)
    program, seen = rebuilt.programs[0], list(_against_eager(again, again.baseline))
    tensors = [each.tensor for each in seen if isinstance(each, Fault) and each.tensor]
    if any(not name.is_gradient or (found.tensor and found.tensor.is_gradient) for name in tensors):
        return found
    if excuse := next((each for each in seen if isinstance(each, WitnessExcused)), None):
        return excuse
    eager = evidence.eager_twin(outcome)
    if program.was_training and _is_its_result_in_eval_mode(outcome, eager, again, program.outputs):
        return WitnessExcused(target, "eager", "training")
    return WitnessExcused(target, "eager", "own_code", rebuilt.lines)


def _is_its_result_in_eval_mode(
    outcome: Outcome, eager: Outcome, again: Evidence, outputs: tuple[int, ...]
) -> bool:
    """Whether the route's result for the call is what the rebuilt call gives eagerly, in eval mode."""
    own, due = list(outcome.outputs.values()), again.eager_twin(again.baseline).outputs.values()
    pairs = zip((own[position] for position in outputs if position < len(own)), due, strict=False)
    has_changed = any(differ(y, eager[name]) for name, y in outcome.outputs.items() if name in eager.tensors)
    return has_changed and not any(differ(a, b) for a, b in pairs)


def _trains_a_batch_norm(case: Case) -> bool:
    return case.op == "batch_norm" and operators.settings(case)["training"]


@once
def _agrees_when_traced_on_its_inputs(evidence: Evidence, outcome: Outcome) -> bool:
    again = Evidence(replace(evidence.case, trace_inputs={}), [outcome.target], evidence.timeout)
    rulings = judge_all(again, again.eager_twin(again.baseline), again.baseline).values()
    return again.baseline.ok and not any(each.judgement.diverges for each in rulings)


def _against_reference(evidence: Evidence, outcome: Outcome) -> Iterator[Fault | Fact]:
    reference, target = evidence.outcome_of(REFERENCE), str(outcome.target)
    for name, (judgement, _, imprecise) in judge_all(evidence, reference, outcome).items():
        # NumPy promotes dtypes in its own way, and may itself be the side that loses precision.
        dtype_alone = judgement.difference and not judgement.difference.mismatched
        if not judgement.diverges or judgement.verdict == "unstable" or dtype_alone or evidence.is_random:
            continue
        if judgement.verdict == "precision" and not (
            imprecise == (outcome,) and precision.is_one_functions(evidence, outcome, name)
        ):
            continue
        if _follows_in_float64(evidence, outcome, name) and not precision.is_one_functions(
            evidence, outcome, name
        ):
            yield PrecisionLostInComposition(target)
        elif _is_rewritten(evidence.case, outcome):
            yield WitnessExcused(target, "reference", "translated")
        elif excuse := _is_open(evidence, reference, outcome, name):
            yield excuse
        elif doubt := references.doubt(evidence, outcome, name):
            yield doubt
        else:
            yield _not_the_frameworks(evidence, outcome, name) or _fault(
                evidence, outcome, reference, name, judgement
            )


def _follows_in_float64(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """Whether only the call's own dtype keeps it from the reference. That need not run in float64 itself."""
    due, actual = evidence.outcome_of(REFERENCE).tensors.get(name), outcome.tensors.get(name)
    if due is None or actual is None or not dtypes.is_inexact(actual.dtype):
        return False
    if isinstance(exact := evidence.exact(outcome, name), NoFloat64):
        return False
    off = [conditioning.distance(each, exact, actual.dtype) > 1 for each in (due, actual)]
    return off == [False, True]


def _not_the_frameworks(evidence: Evidence, outcome: Outcome, name: Name) -> Fact | None:
    """Says why a result that leaves the reference is not shown to be the work of the framework alone."""
    if rebuilding.is_straight(evidence):
        return None
    eager = evidence.eager_twin(outcome)
    if eager is not outcome and judge(evidence, name, eager, outcome).judgement.diverges:
        against_eager = (_if_shown(evidence, outcome, each) for each in _against_eager(evidence, outcome))
        return next((each for each in against_eager if isinstance(each, Fact)), None)
    rebuilt = rebuilding.of_run(evidence, eager)
    is_shown = any(each.is_closed for each in rebuilt.programs)
    return None if is_shown else NotRebuilt(str(outcome.target), "reference", rebuilt.lines)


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


def _is_open(evidence: Evidence, witness: Outcome, outcome: Outcome, name: Name) -> Fact | None:
    """Says why the inputs and the functions' definitions do not settle the result, if they do not."""
    if ruled_out := undefined_input(evidence, outcome):
        return ruled_out
    excuse: WitnessExcuse | None = conditioning.covers(evidence, witness, outcome, name)
    if not excuse and equivalence.is_up_to_basis(evidence, outcome, name):
        excuse = "basis"
    if not excuse and equivalence.is_up_to_ties(evidence, outcome, name):
        excuse = "ties"
    if not excuse:
        return None
    return WitnessExcused(
        str(outcome.target), "reference" if witness.target == REFERENCE else "eager", excuse
    )


def _mismatch(name: Name, judgement: Judgement) -> Mismatch:
    difference = judgement.difference
    if not difference or not difference.mismatched:
        return Mismatch(name, judgement.verdict, note=judgement.why)
    largest = rounded(difference.max_abs, 3)
    return Mismatch(name, judgement.verdict, difference.mismatched, difference.size, largest)
