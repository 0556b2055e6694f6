"""A report's title, in the words that a maintainer would search for: the function, what it does, and when."""

import ast
import re
from collections.abc import Sequence
from textwrap import dedent
from typing import Literal, NamedTuple

import numpy as np

from .. import backends, operators
from ..analysis.diagnosis import Fault
from ..analysis.edits import keywords
from ..analysis.edits.traits import DTYPE_KINDS
from ..analysis.facts.reasons import WrongGradient, WrongGradientAlone
from ..backends import projects
from ..core import syntax, words
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import OUT, Name
from ..operators import behaviours
from . import clauses
from .markdown import code
from .report import Report, release, tensor

_LONGEST = 150  # characters; conditions are left out beyond it
_QUOTED = 50  # characters of a call that is quoted whole
_NAMED = 3  # functions of a call that is too long to quote
_METHOD = re.compile(r"^\w+\.Tensor\.")
_OPERATOR = re.compile(r"__$")
_SIGNALS = {
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "abort (SIGABRT)",
    "SIGFPE": "floating point exception (SIGFPE)",
    "SIGBUS": "bus error",
}


class _Symptom(NamedTuple):
    """What the function does. The conditions go between these two parts."""

    what: str
    contrast: str = ""  # such as ", unlike PyTorch"


def write(report: Report) -> str:
    """Writes the title, with code in backticks and as many conditions as fit."""
    if not report.confirmed:
        return f"{_function(report)}: a difference that a standalone script did not reproduce"
    symptom, needed = _symptom(report), clauses.needs(report)
    opening = f"{_function(report)}{_variant(report, needed)}: {symptom.what}"
    for count in range(len(needed), 0, -1):
        if len(title := f"{opening} when {clauses.joined(needed[:count])}{symptom.contrast}") <= _LONGEST:
            return title
    return opening + symptom.contrast


def _variant(report: Report, needed: list[clauses.Need]) -> str:
    """Names the options that choose a kernel, and that could not be left out to see whether they matter."""
    if report.is_between_calls:  # the calls themselves are quoted
        return ""
    told = {clause.name for need in needed for clause in need if clause.kind == "set"}
    chosen = [
        f"{key}={value}"
        for key, value in keywords.spelt(report.case.calls.get(report.subject.target.framework, "")).items()
        if re.fullmatch(r"'N\w+C'|'SAME'|'same'", value) and key not in told
    ]
    return f" with {code(', '.join(chosen))}" if chosen else ""


def _function(report: Report) -> str:
    """Names what the report is about: the function at fault, or else the call."""
    case, framework = report.case, report.subject.target.framework
    if case.chain:
        return " followed by ".join(code(step.name) for step in case.chain.steps)
    named = next((fault.function for fault in report.faults if fault.function), None)
    if named := named or operators.function_name(case, framework):
        return _spelt(named)
    if report.witness and report.is_between_calls:
        return _call_beside(report, report.subject, report.witness)
    call, called = dedent(case.calls.get(framework) or case.op or "").strip(), report.called(report.subject)
    last = ast.unparse(syntax.parse(call).body[-1])
    if len(called) != 1 and len(last) <= _QUOTED and "\n" not in call and not case.setups:
        return code(last)
    return _listed(called) if called else code(last if len(last) <= _QUOTED else f"{last[:_QUOTED]}…")


def _call_beside(report: Report, own: Outcome, other: Outcome) -> str:
    """Names one of two calls in a framework: by its text, or by what the other lacks."""
    framework = own.target.framework
    cases = [report.diagnosis.case.for_run(each.target) for each in (own, other)]
    call, other_call = (dedent(each.calls[framework]).strip() for each in cases)
    if len(call) <= _QUOTED and "\n" not in call and call != other_call:
        return code(call)
    distinct = [name for name in report.called(own) if name not in report.called(other)]
    if distinct and own.ok and other.ok:  # a call that fails is not traced to its end
        return _listed(distinct)
    given, also_given = (
        keywords.spelt(f"{dedent(each.setups.get(framework, ''))}\n{dedent(each.calls[framework])}")
        for each in cases
    )
    unlike = ", ".join(f"{key}={value}" for key, value in given.items() if also_given.get(key) != value)
    is_quoted = 0 < len(unlike) <= _QUOTED
    named = f"the call with {code(unlike)}" if is_quoted else f"the call {code(own.target.call)}"
    if own is not report.subject or not (called := report.called(own)):
        return named
    return f"{_listed(called)} with {code(unlike)}" if is_quoted else f"{_listed(called)} in {named}"


def _listed(called: Sequence[str]) -> str:
    """Of too many functions, operators go first, then methods, and then the earliest."""
    for minor in (_OPERATOR, _METHOD):
        if len(called) > _NAMED:
            called = [name for name in called if not minor.search(name)] or called
    return words.listing(map(_spelt, called[-_NAMED:]))


def _spelt(function: str) -> str:
    return code(_METHOD.sub("Tensor.", re.sub(r"^\w+\.nn\.functional\.", "F.", function)))


def _symptom(report: Report) -> _Symptom:
    subject, kind = report.subject, report.faults[0].kind if report.faults else None
    mode = "" if subject.target.route == "eager" else f" with {projects.mode(subject.target)}"
    device = "" if subject.target.device == "cpu" else " on GPU"
    if not subject.ok:
        return _Symptom(_failure(report) + mode + device)
    faulty = (fault.tensor for fault in report.faults if fault.tensor)
    name = next(faulty, None) or next(iter(report.differences), OUT)
    what = "result" if name == OUT else code(tensor(name))
    if kind == "nondeterministic":
        return _Symptom(f"{what} changes from run to run{device}")
    if kind == "gradient":
        if _is_second_order(report.faults[0]):
            return _Symptom(f"wrong second derivative{device}")
        wrong = "wrong" if name in report.differences else "not the derivative of the result"
        return _Symptom(f"{what} is {_special(report, name) or wrong}{device}")
    if kind == "precision":
        verb = "overflows" if _special(report, name) in ("inf", "-inf") else "loses precision"
        is_dtype_told = any(each.trait.kind in DTYPE_KINDS for each in report.conditions)
        return _Symptom(f"{what} {verb}" if is_dtype_told else f"{what} {verb} in {subject[name].dtype}")
    if report.rules:
        behaviour = behaviours.of(*next(iter(report.rules.items())))
        return _Symptom(behaviour + mode + device, "" if kind else f", unlike {_other(report)}")
    if kind in ("documented", "consistency"):
        return _Symptom(f"{what} is {_special(report, name) or 'wrong'}{device}")
    return _contrast(report, name, what + mode + device)


def _is_second_order(fault: Fault) -> bool:
    return isinstance(fault.why, WrongGradient | WrongGradientAlone) and fault.why.culprit.is_second_order


def _failure(report: Report) -> str:
    subject = report.subject
    stage = " in backward" if any(each.trait.kind == "backward" for each in report.conditions) else ""
    if subject.status == "error":
        return f"raises {code(subject.exception)}{stage}" if subject.exception else f"fails{stage}"
    if subject.status == "timeout":
        return "does not finish"
    return _SIGNALS.get(subject.signal or "", "killed") + stage


def _special(report: Report, name: Name) -> Literal["", "None", "NaN", "inf", "-inf", "all zeros"]:
    """Says what the subject gives in place of a number, if it does."""
    subject, witness = report.subject, report.witness
    if name.input in subject.no_gradient:
        return "None"
    if not witness or name not in witness.tensors or name not in subject.tensors:
        return ""
    own, other = subject[name], witness[name]
    if own.shape != other.shape:
        return ""
    if (np.isnan(own) & ~np.isnan(other)).any():
        return "NaN"
    if (infinities := own[np.isinf(own) & ~np.isinf(other)]).size:
        return "-inf" if (infinities == -np.inf).all() else "inf"
    return "all zeros" if other.any() and not own.any() and name.is_gradient else ""


def _contrast(report: Report, name: Name, what: str) -> _Symptom:
    subject, witness, other = report.subject, report.witness, _other(report)
    if witness and name in witness.tensors and name in subject.tensors:
        actual, expected = subject[name], witness[name]
        if actual.shape != expected.shape:
            return _Symptom(
                f"{what} has shape `{list(actual.shape)}`", f", but `{list(expected.shape)}` in {other}"
            )
        if actual.dtype != expected.dtype and witness.target != REFERENCE:
            return _Symptom(f"{what} is {actual.dtype}", f", but {expected.dtype} in {other}")
    if special := _special(report, name):
        return _Symptom(f"{what} is {special}", f", unlike {other}")
    return _Symptom(f"{what} differs from {other}")


def _other(report: Report) -> str:
    """Names the witness by what sets it apart from the subject."""
    subject, witness = report.subject, report.witness or report.diagnosis.baseline.outcome
    own, other = subject.target, witness.target
    if other.framework != own.framework:
        return backends.framework(other.framework).title
    if report.is_between_calls:
        return _call_beside(report, witness, subject)
    if witness.version != subject.version:
        return release(witness)
    if other.route != own.route:
        return projects.mode(other)
    return other.device[:3].upper() if other.device != own.device else "another build"
