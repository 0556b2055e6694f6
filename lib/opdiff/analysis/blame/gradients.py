"""A gradient that contradicts its own forward pass, in one function that fails alone."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ...core import dtypes, tensors
from ...core.case import Case
from ...core.function import Function
from ...core.outcome import Outcome
from ...operators import by_design, undefined
from ...worker.upstream import upstream
from .. import gradcheck, recording
from ..diagnosis import Fault
from ..evidence import Evidence, once
from ..facts import Fact
from ..facts.base import rounded
from ..facts.reasons import Contradiction, GradientCulprit, WrongGradient, WrongGradientAlone
from ..facts.remarks import ByDesignIn, CutsTheGradient, GradientExcused
from ..verdicts import are_comparable, judge
from .common import Rulings, differ, diverging, function_of

_NEARBY = (0.002, 0.004)  # of an element's size, or of 1 where that is larger
_SAME_SLOPE = 1e-3  # two one-sided slopes that are relatively this close are shown as one
_WIDE_SPREAD = 100  # of random values that few functions leave as they are
_DIGITS = 4  # of a slope that is shown
_DECIMALS = 9  # below these, a slope is the noise of finite differences


class FailedProbe(NamedTuple):
    """A gradient that fails the check at one probe."""

    evidence: Evidence
    outcome: Outcome
    input: str
    probe: int


class Trial(NamedTuple):
    """What came of checking each function of a call alone."""

    culprit: Function | None = None
    failure: FailedProbe | None = None
    is_second_order: bool = False
    excuses: tuple[ByDesignIn | CutsTheGradient, ...] = ()
    passed: frozenset[str] = frozenset()  # short names


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | Fact]:
    differing = {name.input for name, _ in diverging(rulings)}
    for name in evidence.case.grad:
        checks = {
            each: evidence.gradcheck(each, name)
            for each in evidence.listed
            if tensors.gradient(name) in each.tensors
        }
        for outcome, check in checks.items():
            others = [each for each in checks if each is not outcome and are_comparable(each, outcome)]
            sound = [each for each in others if checks[each].grade in ("ok", "kink")]
            failed = (probe for probe, grade in enumerate(check.grades) if grade == "wrong")
            if found := next(
                ((probe, each) for probe in failed for each in sound if checks[each].passes(probe)), None
            ):
                yield from _pinned(FailedProbe(evidence, outcome, name, found[0]), found[1])
            elif (
                name in differing
                and check.grade == "unchecked"
                and not (evidence.exemption or evidence.case.op)
            ):
                yield from _by_its_functions(evidence, outcome, name, others)


def _pinned(failure: FailedProbe, witness: Outcome) -> Iterator[Fault | Fact]:
    """Pins a gradient that fails where the witness's passes on one function, or says why it cannot."""
    evidence, outcome, name, _ = failure
    if catalogued := function_of(evidence, outcome):
        function = Function.on(catalogued, evidence.case.inputs)
        excuse = by_design.find(function, name, False) if evidence.case.op == "median" else None
        trial = Trial(excuses=(_excuse(function, excuse),)) if excuse else Trial(function, failure)
    else:
        trial = _try_alone(evidence, outcome)
    gradient = tensors.gradient(name)
    if not trial.culprit:
        yield GradientExcused(str(outcome.target), gradient, trial.excuses)
        return
    is_the_outputs = not judge(evidence, gradient, witness, outcome).judgement.diverges and any(
        judge(evidence, each, witness, outcome).judgement.diverges for each in outcome.outputs
    )
    why = WrongGradient(
        _culprit(trial), _contradiction(failure), str(witness.target), is_the_outputs, _nearby(failure)
    )
    yield Fault(str(outcome.target), "gradient", why, gradient, trial.culprit.name)


def _by_its_functions(
    evidence: Evidence, outcome: Outcome, name: str, others: list[Outcome]
) -> Iterator[Fault]:
    """Checks each function alone, for a gradient that cannot be checked whole, such as a layer's weight's.

    The same function must pass on one of the other targets.
    """
    trial = _try_alone(evidence, outcome)
    if not (trial.culprit and trial.failure):
        return
    function = trial.culprit
    if witness := next((x for x in others if function.short_name in _try_alone(evidence, x).passed), None):
        why = WrongGradientAlone(
            _culprit(trial),
            str(function.source),
            function.short_name,
            _contradiction(trial.failure),
            str(witness.target),
        )
        yield Fault(str(outcome.target), "gradient", why, tensors.gradient(name), function.name)


@once
def _try_alone(evidence: Evidence, outcome: Outcome) -> Trial:
    recorded, passed = evidence.recording(outcome).functions, set()
    excuses: list[ByDesignIn | CutsTheGradient] = []
    differentiator = next((each.name for each in recorded if each.short_name == "grad"), None)
    for function in evidence.functions(outcome):
        case = recording.alone(evidence.case, outcome.target.framework, function)
        if function.grad and not (function.dtypes or function.in_place):  # it takes the values out
            excuses += [_excuse(function, each) for each in [by_design.find(function, "x0", True)] if each]
        if not case or not case.grad or function.short_name in ("grad", "backward"):
            continue
        for each in filter(
            None, [case, _second_order(case, function, differentiator) if differentiator else None]
        ):
            for failure, has_passed in _check(evidence, each, outcome):
                passed |= {function.short_name} if has_passed else set()
                if not failure:
                    continue
                got_none = failure.input in failure.outcome.no_gradient
                if cut := _may_cut(function, failure):
                    excuses.append(cut)
                    continue
                if entry := undefined.find(function):
                    excuses.append(_excuse(function, entry))
                    continue
                excuse = by_design.find(function, failure.input, got_none)
                if excuse and excuse.through:
                    through = replace(
                        each,
                        calls={
                            key: re.sub(r"\bx0\b", excuse.through, call) for key, call in each.calls.items()
                        },
                    )
                    failure = next((found for found, _ in _check(evidence, through, outcome) if found), None)
                if failure and (not excuse or excuse.through):
                    return Trial(
                        function, failure, each is not case, passed=frozenset(passed - {function.short_name})
                    )
                excuses += [_excuse(function, excuse)] if excuse else []
    return Trial(excuses=tuple(dict.fromkeys(excuses)), passed=frozenset(passed))


def _may_cut(function: Function, failure: FailedProbe) -> CutsTheGradient | None:
    """A function that only converts a tensor, or that draws random numbers, may give no gradient."""
    alone, outcome, name, _ = failure
    if outcome[tensors.gradient(name)].any():
        return None
    if alone.depends_on_seed(outcome):  # PyTorch gives zeros for it
        return CutsTheGradient(function.name, "draws")
    if name not in outcome.no_gradient:
        return None
    # On other values too, since many a function leaves some values as they are.
    x = alone.case.inputs[name]
    other = np.random.default_rng(0).normal(0, _WIDE_SPREAD, x.shape).astype(x.dtype)
    rerun = alone.run(replace(alone.case, inputs={**alone.case.inputs, name: other}), outcome.target)
    for given, run in ((x, outcome), (other, rerun)):
        results = list(run.outputs.values())
        if len(results) != 1 or results[0].size != given.size or not dtypes.is_inexact(results[0].dtype):
            return None
        expected = function.values_as_given(name, given)
        if results[0].shape != expected.shape or differ(expected.astype(results[0].dtype), results[0]):
            return None
    return CutsTheGradient(function.name, "converts")


def _check(whole: Evidence, case: Case, outcome: Outcome) -> Iterator[tuple[FailedProbe | None, bool]]:
    """Yields, for each input of the case, the probe at which its gradient fails and whether it passes."""
    evidence = Evidence(case, [outcome.target], whole.timeout)
    for name in case.grad if evidence.baseline.ok else ():
        check = evidence.gradcheck(evidence.baseline, name)
        is_wrong = check.grade == "wrong"
        yield (
            FailedProbe(evidence, evidence.baseline, name, check.grades.index("wrong")) if is_wrong else None,
            check.grade in ("ok", "kink"),
        )


def _second_order(case: Case, function: Function, differentiator: str) -> Case | None:
    """Makes the case of a function's gradient, as a function of its inputs and the upstream gradient."""
    if (
        function.in_place
        or len(function.results) != 1
        or not dtypes.is_inexact((y := function.results[0]).dtype)
    ):
        return None
    flow = upstream(case.seed + 1, 0, y.shape, y.dtype.kind == "c").astype(y.dtype)
    call = (
        f"{differentiator}({function.source}, [{', '.join(case.grad)}], flow, create_graph=True, "
        "allow_unused=True)"
    )
    return replace(
        case,
        inputs={**case.inputs, "flow": flow},
        calls=dict.fromkeys(case.calls, call),
        grad=(*case.grad, "flow"),
    )


def _excuse(function: Function, excuse: by_design.ByDesign | undefined.Undefined) -> ByDesignIn:
    return ByDesignIn(function.name, excuse.fact, excuse.link)


def _culprit(trial: Trial) -> GradientCulprit:
    function, failure = trial.culprit, trial.failure
    assert function and failure
    gives_none = failure.input in failure.outcome.no_gradient
    return GradientCulprit(function.name, function.place, failure.input, gives_none, trial.is_second_order)


def _contradiction(failure: FailedProbe) -> Contradiction:
    evidence, outcome, name, probe = failure
    check, elements = evidence.gradcheck(outcome, name), evidence.probes(name).elements
    x = evidence.case.inputs[name]
    index = None
    component: Literal["", "real", "imag"] = ""
    if probe < len(elements):
        flat = elements[probe]
        if x.dtype.kind == "c":
            flat, is_imaginary = divmod(flat, 2)
            component = "imag" if is_imaginary else "real"
        index = tuple(int(each) for each in np.unravel_index(flat, x.shape))
    # With one real output, dividing by its upstream gradient leaves the plain derivative.
    outputs = list(outcome.outputs.values())
    is_plain = len(outputs) == 1 and outputs[0].size == 1 and outputs[0].dtype.kind != "c"
    weight = float(upstream(evidence.case.seed, 0, ())) if is_plain else 1
    slopes = check.slopes[probe] / weight
    if np.isclose(slopes[0], slopes[1], rtol=_SAME_SLOPE):
        slopes = np.full(2, slopes.mean())
    left, right = (rounded(slope, _DIGITS) for slope in slopes.round(_DECIMALS))
    claimed = None if name in outcome.no_gradient else rounded(check.claimed[probe] / weight, _DIGITS)
    return Contradiction(tensors.gradient(name), index, component, is_plain, claimed, left, right)


def _nearby(failure: FailedProbe) -> Literal["wrong", "right", "unchecked"]:
    """Checks the gradient again a small random step away from the inputs."""
    evidence, outcome, name, _ = failure
    x, grades = dtypes.widen(evidence.case.inputs[name]), set()
    for sign in () if evidence.is_brief or evidence.is_large else (1, -1):
        steps = sign * np.random.default_rng(evidence.case.seed).uniform(*_NEARBY, x.shape)
        with np.errstate(over="ignore"):
            moved = np.asarray(x + steps * np.where(np.isfinite(x), np.maximum(np.abs(x), 1), 0))
        case = replace(evidence.case, inputs={**evidence.case.inputs, name: moved})
        if (rerun := evidence.run(case, outcome.target, wide=True)).ok:
            gradients, probes = [rerun[tensors.gradient(name)]], evidence.probes(name)
            grades.add(gradcheck.check(case, outcome.target, name, probes, gradients, evidence.timeout).grade)
    if "wrong" in grades:
        return "wrong"
    return "right" if grades & {"ok", "kink"} else "unchecked"
