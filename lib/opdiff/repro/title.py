"""A report's title, in the words that a maintainer would search for: the function, what it does, and when."""

import ast
import re
from textwrap import dedent

import numpy as np

from .. import backends, operators
from ..analysis.conditions import Condition, keywords
from ..analysis.diagnosis import Fault
from ..analysis.facts.reasons import WrongGradient, WrongGradientAlone
from ..backends import projects
from ..core import syntax, words
from ..core.case import Case, call_key
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import OUT, Name
from ..operators import behaviours
from .markdown import code
from .report import Report, release, tensor

_LONGEST = 150  # characters; conditions are left out beyond it
_QUOTED = 50  # characters of a call that is quoted whole
_NAMED = 3  # functions of a call that is too long to quote
_CONDITIONS = "\0"  # marks their place, where that is not the end
_SIGNALS = {
    "SIGSEGV": "segmentation fault",
    "SIGABRT": "abort (SIGABRT)",
    "SIGFPE": "floating point exception (SIGFPE)",
    "SIGBUS": "bus error",
}


def write(report: Report) -> str:
    """With code in backticks."""
    if not report.confirmed:
        return f"{_function(report)}: a difference that a standalone script did not reproduce"
    symptom, _, contrast = _symptom(report).partition(_CONDITIONS)
    needed, opening = clauses(report), f"{_function(report)}{_variant(report)}: {symptom}"
    whens = (f" when {_joined(needed[:count])}" for count in range(len(needed), 0, -1))
    return (
        next((opening + each for each in whens if len(opening + each + contrast) <= _LONGEST), opening)
        + contrast
    )


def clauses(report: Report) -> list[str]:
    """The conditions in the subject's own spelling. A behaviour already says which values it is about."""
    is_told = bool(_behaviour(report)) or any(
        each.verdict == "unstable" for each in report.differences.values()
    )
    frozen = [f"`{each.input}` is given" for each in report.conditions if each.kind == "frozen"]
    said = (_when(report, each) for each in report.conditions if not (is_told and each.kind == "values"))
    return [each for each in dict.fromkeys(said) if each and each not in frozen]


def _joined(needed: list[str]) -> str:
    """As in "`x` is float16 and has large values"."""
    subjects = ["", *(each.partition(" ")[0] + " " for each in needed)]
    return words.listing(each.removeprefix(last) for each, last in zip(needed, subjects, strict=False))


def _variant(report: Report) -> str:
    """Options that choose a kernel, and that could not be left out to see whether they matter."""
    case, needed = report.case, " ".join(clauses(report))
    if report.is_between_calls:  # the calls themselves are quoted
        return ""
    chosen = [
        f"{key}={value}"
        for key, value in keywords(case.calls.get(report.subject.target.framework, "")).items()
        if re.fullmatch(r"'N\w+C'|'SAME'|'same'", value) and f"`{key}=" not in needed
    ]
    return f" with {code(', '.join(chosen))}" if chosen else ""


def _function(report: Report) -> str:
    case, framework = report.case, report.subject.target.framework
    named = next((fault.function for fault in report.faults if fault.function), None)
    if named := named or operators.function_name(case, framework):
        return code(re.sub(r"^\w+\.nn\.functional\.", "F.", named))
    if report.witness and report.is_between_calls:
        return _call_beside(report, report.subject, report.witness)
    call = case.calls.get(framework) or case.op or ""
    called = _called(_source(case, framework), framework)
    last = ast.unparse(syntax.parse(dedent(call)).body[-1])
    if len(called) != 1 and len(last) <= _QUOTED and "\n" not in call.strip() and not case.setups:
        return code(last)
    return words.listing(map(code, called[-_NAMED:])) if called else code(last[:_QUOTED])


def _call_beside(report: Report, own: Outcome, other: Outcome) -> str:
    """Names one of two calls in a framework: by its text, or by the functions that the other lacks."""
    framework = own.target.framework
    cases = [report.diagnosis.case.for_run(each.target) for each in (own, other)]
    call, other_call = (dedent(each.calls[framework]).strip() for each in cases)
    if len(call) <= _QUOTED and "\n" not in call and call != other_call:
        return code(call)
    called, also_called = (_called(_source(each, framework), framework) for each in cases)
    if distinct := [name for name in called if name not in also_called]:
        return words.listing(map(code, distinct[-_NAMED:]))
    return f"the call {code(own.target.call)}"


def _source(case: Case, framework: str) -> str:
    return f"{dedent(case.setups.get(framework, ''))}\n{dedent(case.calls.get(framework, ''))}"


def _symptom(report: Report) -> str:
    subject, kind = report.subject, report.faults[0].kind if report.faults else None
    mode = "" if subject.target.route == "eager" else f" with {projects.mode(subject.target)}"
    device = "" if subject.target.device == "cpu" else " on GPU"
    if not subject.ok:
        return _failure(report) + mode + device
    faulty = (fault.tensor for fault in report.faults if fault.tensor)
    name = next(faulty, None) or next(iter(report.differences), OUT)
    what = "result" if name == OUT else code(tensor(name))
    if kind == "nondeterministic":
        return f"{what} changes from run to run{device}"
    if kind == "gradient":
        if _is_second_order(report.faults[0]):
            return f"wrong second derivative{device}"
        wrong = "wrong" if name in report.differences else "not the derivative of the result"
        return f"{what} is {_special(report, name) or wrong}{device}"
    if kind == "precision":
        return f"{what} {'overflows' if _special(report, name) == 'inf' else 'loses precision'}" + (
            "" if any(each.kind == "dtype" for each in report.conditions) else f" in {subject[name].dtype}"
        )
    if behaviour := _behaviour(report):
        return behaviour + mode + device + ("" if kind else f"{_CONDITIONS}, unlike {_other(report)}")
    if kind in ("documented", "consistency"):
        return f"{what} is {_special(report, name) or 'wrong'}{device}"
    return _contrast(report, name, what + mode + device)


def _is_second_order(fault: Fault) -> bool:
    return isinstance(fault.why, WrongGradient | WrongGradientAlone) and fault.why.culprit.is_second_order


def _when(report: Report, condition: Condition) -> str:
    """Empty if the subject's own call does not show it."""
    framework, name = report.subject.target.framework, condition.input
    given, other = (
        keywords(each.calls.get(call_key(report.subject.target), ""))
        for each in (report.diagnosis.case, condition.without)
    )
    match condition.kind:
        case "backward":
            return ""
        case "argument":
            changed = {key: value for key, value in given.items() if other.get(key) != value}
            return " and ".join(
                f"`{key}` is given" if value in report.diagnosis.case.inputs else code(f"{key}={value}")
                for key, value in changed.items()
            )
        case "omitted":
            omitted = [key for key in condition.without.inputs if key not in report.diagnosis.case.inputs]
            return " and ".join(f"`{key}=None`" for key in omitted)
        case "frozen":
            return projects.frozen(framework, name)
        case "dtype":
            return f"`{name}` is {condition.feature}"
    return f"`{name}` {condition.feature}"


def _called(source: str, framework: str) -> list[str]:
    """The framework's functions and layers or, if it calls none, the methods."""
    roots = backends.framework(framework).provided - {"np"}
    calls = [node.func for node in ast.walk(syntax.parse(source)) if isinstance(node, ast.Call)]
    dotted = sorted((each for each in calls if isinstance(each, ast.Attribute)), key=lambda each: each.lineno)
    names = (ast.unparse(each) for each in dotted)
    own = [name for name in names if re.fullmatch(r"[\w.]+", name) and name.partition(".")[0] in roots]
    return list(dict.fromkeys(own or (f"Tensor.{each.attr}" for each in dotted)))


def _failure(report: Report) -> str:
    subject = report.subject
    stage = " in backward" if any(each.kind == "backward" for each in report.conditions) else ""
    if subject.status == "error":
        return f"raises {code(subject.exception)}{stage}" if subject.exception else f"fails{stage}"
    if subject.status == "timeout":
        return "does not finish"
    return _SIGNALS.get(subject.signal or "", "killed") + stage


def _behaviour(report: Report) -> str:
    own, other = report.run(report.subject), report.run(report.witness) or report.diagnosis.baseline
    return behaviours.of_all(dict(list(own.rules_unlike(other).items())[:1])) if own else ""


def _special(report: Report, name: Name) -> str:
    """What the subject gives in place of a number."""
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
    if (np.isinf(own) & ~np.isinf(other)).any():
        return "inf"
    return "all zeros" if other.any() and not own.any() and name.is_gradient else ""


def _contrast(report: Report, name: Name, what: str) -> str:
    subject, witness, other = report.subject, report.witness, _other(report)
    if witness and name in witness.tensors and name in subject.tensors:
        own, theirs = subject[name], witness[name]
        if own.shape != theirs.shape:
            return f"{what} has shape `{list(own.shape)}`{_CONDITIONS}, but `{list(theirs.shape)}` in {other}"
        if own.dtype != theirs.dtype and witness.target != REFERENCE:
            return f"{what} is {own.dtype}{_CONDITIONS}, but {theirs.dtype} in {other}"
    special = _special(report, name)
    return f"{what} is {special}{_CONDITIONS}, unlike {other}" if special else f"{what} differs from {other}"


def _other(report: Report) -> str:
    """The witness, by what sets it apart from the subject."""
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
