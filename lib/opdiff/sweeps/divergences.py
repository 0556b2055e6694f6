"""What one case shows about a target and its baseline, in terms that many cases can share."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from ..analysis import explain
from ..analysis.check import weigh
from ..analysis.diagnosis import Diagnosis
from ..analysis.evidence import Evidence
from ..backends.converter import WRITES
from ..core import dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import OUT, Name
from ..core.vocabulary import ABSENT, DIVERGING, FaultKind, Status, Verdict
from ..execution import runner
from ..execution.launch import Launch
from ..worker.measure import Tolerance, agree

Kind = Literal[FaultKind, "undecided", "convention"]  # from the gravest to the mildest
Tally = Literal["agree", "diverge", "unsupported", "rejected", "inconclusive", "lost"]  # what came of a case
Role = Literal["", "baseline", "target", "both"]
KINDS: tuple[Kind, ...] = get_args(Kind)
FAULTS: tuple[FaultKind, ...] = get_args(FaultKind)
_VERDICTS = ("crash", "timeout", *DIVERGING[:-1], "error", "unstable")
_NEWER_ARGUMENT = re.compile(
    r"TypeError: .* (got an unexpected keyword|missing \d+ required positional) argument"
)


class Divergence(NamedTuple):
    verdict: Verdict | Status  # a tensor's verdict, or the status of a run that failed
    kind: Kind
    side: Role = ""  # that is at fault, or that failed
    tensor: Name = Name()
    detail: str = ""  # a signal, or an error without its numbers
    by_rules: bool = False  # the operator's rules explain it

    @property
    def rank(self) -> tuple[int, int]:
        return KINDS.index(self.kind), _VERDICTS.index(self.verdict)


class Observation(NamedTuple):
    status: Tally
    divergence: Divergence | None = None
    rules: frozenset[str] = frozenset()  # on which the two sides part


def observe(case: Case, baseline: Outcome, other: Outcome, timeout: float) -> Observation:
    """Quick for the many cases that agree: only the rest meet float64, the rules and finite differences."""
    if not (baseline.ok and other.ok):
        return _failure(case, baseline, other)
    differing = [name for name in {*baseline.tensors, *other.tensors} if _differs(name, baseline, other)]
    if not differing:
        return Observation("agree")
    if all(_has_no_finite_answer(name, baseline, other) for name in differing):
        return Observation("inconclusive")
    if case.is_sample and not any(y.size for y in baseline.outputs.values()) and not _is_moderate(case):
        return Observation("inconclusive")  # with no output, a gradient can only be 0 times NaN
    if _is_one_build(baseline, other):
        return Observation("inconclusive")  # it does not repeat its own result
    case = witnessed(case, baseline, other, timeout)
    evidence = Evidence(case, [baseline.target, other.target], timeout, screened=[baseline, other])
    diagnosis = weigh(evidence)
    if not diagnosis.runs[1].diverges:
        return Observation("agree")
    return Observation("inconclusive") if evidence.is_random else _divergence(evidence, diagnosis)


def witnessed(case: Case, baseline: Outcome, other: Outcome, timeout: float) -> Case:
    """OpInfo's reference is only a witness: it counts where it sides with one target against the other.

    It has no say on shapes, dtypes, NaN, infinity and overflow, where NumPy's habits bind nobody.
    """
    if "reference" not in case.calls:
        return case
    outputs = [name for name in baseline.outputs if name in other.tensors and _differs(name, baseline, other)]
    is_about_values = all(
        (baseline[name].shape, baseline[name].dtype) == (other[name].shape, other[name].dtype)
        for name in outputs
    )
    if (
        outputs
        and is_about_values
        and _is_moderate(case)
        and (witness := runner.run(case, REFERENCE, timeout)).ok
    ):
        sides = [all(_is_near(each, witness, name) for name in outputs) for each in (baseline, other)]
        if sides[0] != sides[1]:
            return case
    return without_witness(case)


def without_witness(case: Case) -> Case:
    return replace(case, calls={name: call for name, call in case.calls.items() if name != "reference"})


def _is_moderate(case: Case) -> bool:
    floats = (x for x in case.inputs.values() if dtypes.is_inexact(x.dtype))
    return all(np.all(np.abs(dtypes.widen(x)) < float(dtypes.finfo(x.dtype).max) ** 0.5) for x in floats)


def _is_near(side: Outcome, witness: Outcome, name: Name) -> bool:
    y, due = side[name], witness.tensors.get(name)
    return due is not None and y.shape == due.shape and agree(y, due, Tolerance.of(y.dtype))


def is_absent(outcome: Outcome) -> bool:
    """A release that lacks an argument, or its default, is like one that lacks the function."""
    return outcome.status in ABSENT or bool(_NEWER_ARGUMENT.match(outcome.detail))


def alone(case: Case, outcome: Outcome, timeout: float) -> Outcome:
    """A crash or a hang counts only if it happens in a worker that has run nothing else."""
    if outcome.status not in ("crash", "timeout"):
        return outcome
    runner.refresh(outcome.target)
    return runner.run(case, outcome.target, timeout)


def _has_no_finite_answer(name: Name, a: Outcome, b: Outcome) -> bool:
    """Neither side is right about the gradient of an output that is NaN, or one that overflows on both."""
    shared = (key for key in a.tensors if key in b.tensors and (key == name or not key.is_gradient))
    return name.is_gradient and any(
        not (np.isfinite(a[key]).all() or np.isfinite(b[key]).all()) for key in shared
    )


def _is_one_build(a: Outcome, b: Outcome) -> bool:
    """`paddle` and `paddle==3.3.1` may be two names for it."""
    return len({(Launch.of(each), each.route, each.runtime_release) for each in (a.target, b.target)}) == 1


def _differs(name: Name, a: Outcome, b: Outcome) -> bool:
    x, y = a.tensors.get(name), b.tensors.get(name)
    if x is None or y is None:
        return not name.is_gradient  # a route may be forward-only
    if x.shape != y.shape or x.dtype != y.dtype:
        return True
    return x.tobytes() != y.tobytes() and not agree(x, y, Tolerance.of(x.dtype))


def _is_lacking(case: Case, outcome: Outcome) -> bool:
    """What the converter wrote for this release should exist in it: that is no gap, but a rejected call."""
    is_missing = outcome.detail.startswith(("AttributeError: module", "TypeError"))
    return is_absent(outcome) and not (case.conversion and outcome.target.framework == WRITES and is_missing)


def _failure(case: Case, baseline: Outcome, other: Outcome) -> Observation:
    if baseline.status == other.status == "error":
        return Observation("rejected")
    sides: dict[Role, Outcome] = {"baseline": baseline, "target": other}
    for status in ("crash", "timeout", "error"):
        failed = {
            side: each
            for side, each in sides.items()
            if each.status.replace("unsupported", "error") == status and not _is_lacking(case, each)
        }
        if not failed:
            continue
        if status == "error" and not (baseline.ok or other.ok):
            return Observation("unsupported")
        if _is_one_build(baseline, other) or (status == "timeout" and len(failed) == 2):
            return Observation("inconclusive")
        side, outcome = failed.popitem()
        detail = outcome.signal or (_without_numbers(outcome.detail) if status == "error" else "")
        kind: Kind = "crash" if outcome.faulted else "undecided"
        return Observation("diverge", Divergence(status, kind, "both" if failed else side, detail=detail))
    return Observation("unsupported")


def _without_numbers(message: str) -> str:
    """Its first sentence, which stays the same error while shapes and dtypes change."""
    sentence = re.split(r"(?<=\w\w)\. |,? [Bb]ut |\[Hint", message)[0]
    return re.sub(
        r"\[[-\d, ]*\]|-?\b\d[\d.e+-]*|\b(?:b?float|u?int)\d+|\b(?:Float|Double|Half)\b", "…", sentence
    )[:160]


def _divergence(evidence: Evidence, diagnosis: Diagnosis) -> Observation:
    """One divergence per case. Outputs come before gradients, which inherit their differences."""
    baseline, other = evidence.listed
    judgements = diagnosis.runs[1].tensors
    diverging = [name for name, judgement in judgements.items() if judgement.diverges]
    faults = [fault for fault in diagnosis.at_fault if fault.tensor == diverging[0]]
    # A wrong gradient stands on its own evidence, whatever the outputs do.
    faults += [fault for fault in diagnosis.at_fault if fault.kind == "gradient"]
    fault = min(faults, key=lambda fault: KINDS.index(fault.kind), default=None)
    tensor = (fault and fault.tensor) or diverging[0]
    verdict = judgements[tensor if tensor in diverging else diverging[0]].verdict
    side: Role = "" if not fault else "target" if fault.target == str(other.target) else "baseline"
    kind: Kind = fault.kind if fault else "undecided"

    fits = evidence.fits
    if verdict == "shape":  # whatever else is wrong with the values, the shape has its own cause
        fits = evidence.shape_fits
    rules = explain.differing(evidence.case, fits[baseline], fits[other], tensor)
    documented = {each.rule for each in explain.conventions(evidence.case, baseline, other, fits)}
    if undocumented := tuple(each for each in rules if each.rule not in documented):
        rules = undocumented
    elif rules and not fault:
        kind = "convention"
    causes = frozenset(each.words() for each in rules)
    return Observation(
        "diverge",
        Divergence(
            verdict,
            kind,
            side,
            tensor if tensor.is_gradient or tensor.position else OUT,
            by_rules=bool(rules),
        ),
        causes,
    )
