"""What one case shows about a target and its baseline, in terms that many cases can share."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from ..analysis import explain
from ..analysis.check import weigh
from ..analysis.diagnosis import Diagnosis
from ..analysis.evidence import Evidence
from ..analysis.facts.judged import PartedRule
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
# What came of a case. A chain is avoided on a target where it holds a cause that is known by then.
Tally = Literal["agree", "diverge", "unsupported", "rejected", "inconclusive", "lost", "avoided"]
Role = Literal["", "baseline", "target", "both"]
KINDS: tuple[Kind, ...] = get_args(Kind)
FAULTS: tuple[FaultKind, ...] = get_args(FaultKind)
_VERDICTS = ("crash", "timeout", *DIVERGING[:-1], "error", "unstable", "unsupported")
_ERROR_LENGTH = 160  # characters
# What ONNX Runtime puts before the cause of an error. It holds the path of the exported file.
_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed: ?|/onnxruntime_src/.*? was false\. "
    r"|/onnxruntime_src/\S+ .*?\) |(This is an i|I)nvalid model\. |Non-zero status code .*? Status Message: "
)
_NEWER_ARGUMENT = re.compile(
    r"TypeError: .* (got an unexpected keyword|missing \d+ required positional) argument"
)


class Divergence(NamedTuple):
    """The way in which a case diverges. Cases can share a group only if theirs are equal."""

    verdict: Verdict | Status  # a tensor's verdict, or the status of a run that failed
    kind: Kind
    side: Role = ""  # that is at fault, or that failed
    tensor: Name = Name()
    signal: str = ""  # of a crash
    error: str = ""  # the framework's message, without its numbers
    by_rules: bool = False  # the operator's rules explain it

    @property
    def symptom(self) -> tuple[Verdict | Status, Name]:
        return self.verdict, self.tensor

    @property
    def is_unexplained(self) -> bool:
        """Whether a tensor differs, and neither a fault nor a rule accounts for that."""
        return self.verdict in DIVERGING and self.kind == "undecided" and not self.by_rules

    @property
    def rank(self) -> tuple[int, int]:
        return KINDS.index(self.kind), _VERDICTS.index(self.verdict)


class Observation(NamedTuple):
    status: Tally
    divergence: Divergence | None = None
    rules: frozenset[PartedRule] = frozenset()  # on which the two sides part


def observe(case: Case, baseline: Outcome, other: Outcome, timeout: float) -> Observation:
    """Judges one case. That is quick where it agrees: only the rest meet float64 and finite differences."""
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
    """Keeps OpInfo's reference in the case only where it sides with one target against the other.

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
    y, expected = side[name], witness.tensors.get(name)
    return expected is not None and y.shape == expected.shape and agree(y, expected, Tolerance.of(y.dtype))


def is_absent(outcome: Outcome) -> bool:
    """Whether the release lacks the function, or one of its arguments, or that argument's default."""
    return outcome.status in ABSENT or bool(_NEWER_ARGUMENT.match(outcome.detail))


def alone(case: Case, outcome: Outcome, timeout: float) -> Outcome:
    """Repeats a crash or a hang, which counts only in a worker that has run nothing else."""
    if outcome.status not in ("crash", "timeout"):
        return outcome
    runner.refresh(outcome.target)
    return runner.run(case, outcome.target, timeout)


def _has_no_finite_answer(name: Name, a: Outcome, b: Outcome) -> bool:
    """Whether this is the gradient of an output that is NaN, or one that overflows on both sides."""
    shared = (key for key in a.tensors if key in b.tensors and (key == name or not key.is_gradient))
    return name.is_gradient and any(
        not (np.isfinite(a[key]).all() or np.isfinite(b[key]).all()) for key in shared
    )


def _is_one_build(a: Outcome, b: Outcome) -> bool:
    """Whether two targets are the same build and route, as `paddle` and `paddle==3.3.1` may be."""
    return len({(Launch.of(each), each.route, each.runtime_release) for each in (a.target, b.target)}) == 1


def _differs(name: Name, a: Outcome, b: Outcome) -> bool:
    x, y = a.tensors.get(name), b.tensors.get(name)
    if x is None or y is None:
        return not name.is_gradient  # a route may be forward-only
    if x.shape != y.shape or x.dtype != y.dtype:
        return True
    return x.tobytes() != y.tobytes() and not agree(x, y, Tolerance.of(x.dtype))


def _is_lacking(case: Case, outcome: Outcome) -> bool:
    """Whether the release lacks the call. What the converter wrote for it must exist, so that is rejected."""
    is_missing = outcome.exception == "TypeError" or outcome.detail.startswith("AttributeError: module")
    return is_absent(outcome) and not (case.conversion and outcome.target.framework == WRITES and is_missing)


def _failure(case: Case, baseline: Outcome, other: Outcome) -> Observation:
    if baseline.status == other.status == "error":
        return Observation("rejected")
    sides: dict[Role, Outcome] = {"baseline": baseline, "target": other}
    for status in ("crash", "timeout", "error"):
        failed = {
            side: each
            for side, each in sides.items()
            if _as_failure(each.status) == status and not _is_lacking(case, each)
        }
        if not failed:
            continue
        if status == "error" and not (baseline.ok or other.ok):
            return Observation("unsupported")
        if _is_one_build(baseline, other) or (status == "timeout" and len(failed) == 2):
            return Observation("inconclusive")
        side, outcome = failed.popitem()
        error = _without_numbers(outcome.detail) if status == "error" else ""
        kind: Kind = "crash" if outcome.faulted else "undecided"
        divergence = Divergence(status, kind, "both" if failed else side, Name(), outcome.signal or "", error)
        return Observation("diverge", divergence)
    return Observation("unsupported")


def _as_failure(status: Status) -> Status:
    return "error" if status == "unsupported" else status


def _without_numbers(message: str) -> str:
    """Gives an error's first sentence, in a form that stays the same while shapes and dtypes change."""
    sentence = re.split(r"(?<=\w\w)\. |,? [Bb]ut |\[Hint", _PREAMBLE.sub("", message))[0]
    return re.sub(
        r"\[[-\d, ]*\]|-?\b\d[\d.e+-]*|\b(?:b?float|u?int)\d+|\b(?:Float|Double|Half)\b", "…", sentence
    )[:_ERROR_LENGTH]


def _divergence(evidence: Evidence, diagnosis: Diagnosis) -> Observation:
    """Picks the one divergence of a case. Outputs come before gradients, which inherit their differences."""
    baseline, other = evidence.listed
    judgements = diagnosis.runs[1].tensors
    diverging = [name for name, judgement in judgements.items() if judgement.diverges]
    faults = [fault for fault in diagnosis.at_fault if fault.tensor == diverging[0]]
    # A wrong gradient stands on its own evidence, whatever the outputs do.
    faults += [fault for fault in diagnosis.at_fault if fault.kind == "gradient"]
    fault = min(faults, key=lambda fault: KINDS.index(fault.kind), default=None)
    tensor = (fault and fault.tensor) or diverging[0]
    verdict = judgements[tensor if tensor in diverging else diverging[0]].verdict
    side: Role = ""
    if fault:
        side = "target" if fault.target == str(other.target) else "baseline"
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
    shown = tensor if tensor.is_gradient or tensor.position else OUT
    return Observation(
        "diverge", Divergence(verdict, kind, side, shown, by_rules=bool(rules)), frozenset(rules)
    )
