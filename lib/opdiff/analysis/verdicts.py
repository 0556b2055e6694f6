"""The verdict on one tensor of two outcomes: the first rule that fits."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import Name
from ..worker import measure
from ..worker.measure import Difference, Tolerance, difference_of, gaps_and_scales, mismatches
from . import conditioning, equivalence, explain
from .diagnosis import Judgement
from .evidence import Evidence, once
from .facts import Fact, judged
from .facts.base import rounded
from .facts.judged import NoFloat64


class Ruling(NamedTuple):
    """A judgement, with the two outcomes that it compared."""

    judgement: Judgement
    sides: tuple[Outcome, Outcome]
    imprecise: tuple[Outcome, ...] = ()  # those that a `precision` verdict is about


def judge_all(evidence: Evidence, a: Outcome, b: Outcome) -> dict[Name, Ruling]:
    names = sorted(
        dict.fromkeys([*b.tensors, *a.tensors] if not a.ok else [*a.tensors, *b.tensors]),
        key=lambda name: name.is_gradient,
    )
    return {name: judge(evidence, name, a, b) for name in names}


def against_first_holders(evidence: Evidence, outcome: Outcome) -> dict[Name, Ruling]:
    """Judges each tensor against the baseline's or, where that has none, the first target's that has."""
    rulings = judge_all(evidence, evidence.baseline, outcome)
    earlier = evidence.listed[: evidence.listed.index(outcome)]
    for name in outcome.tensors:
        holder = next((each for each in earlier if name in each.tensors), None)
        if (
            holder
            and name not in evidence.baseline.tensors
            and rulings[name].judgement.verdict == "uncompared"
        ):
            ruling = judge(evidence, name, holder, outcome)
            rulings[name] = ruling._replace(judgement=replace(ruling.judgement, against=str(holder.target)))
    return rulings


def are_comparable(a: Outcome, b: Outcome) -> bool:
    """Whether their outputs took the same upstream gradient. Old releases give a number the shape [1]."""
    shapes = ({name: y.shape if y.size != 1 else () for name, y in side.outputs.items()} for side in (a, b))
    return next(shapes) == next(shapes)


@once
def judge(evidence: Evidence, name: Name, a: Outcome, b: Outcome) -> Ruling:
    def ruled(verdict: Judgement) -> Ruling:
        return Ruling(verdict, (a, b))

    if name not in a.tensors or name not in b.tensors:
        return ruled(_one_sided(name, a, b))
    if name.is_gradient and not are_comparable(a, b):
        return ruled(Judgement("uncompared", why=judged.UnlikeOutputs("shape")))
    x, y = a[name], _laid_out_like(a, b, name, b[name])
    if x.shape != y.shape:
        return ruled(Judgement("shape", why=judged.OtherShape(y.shape, x.shape)))
    difference = difference_of(x, y, max(evidence.tolerance(x.dtype), evidence.tolerance(y.dtype)))
    if x.dtype != y.dtype:
        return ruled(Judgement("dtype", difference, judged.OtherDtype(str(y.dtype), str(x.dtype))))
    lacking = tuple(str(side.target) for side in (a, b) if name.input in side.no_gradient)
    no_gradient = judged.NoGradient(lacking) if lacking else None
    if not difference.mismatched:
        return ruled(Judgement("agree", difference, no_gradient))
    fits = [evidence.fits[side].get(name) for side in (a, b)]
    if fits[0] and fits[1] and fits[0].isdisjoint(fits[1]):
        parted = explain.differing(evidence.case, evidence.fits[a], evidence.fits[b], name)
        return Ruling(_plain(difference, judged.RulesDiffer(parted)), (a, b))
    if name.is_gradient and (kink := _kink(evidence, name, a, b, difference)):
        return ruled(Judgement("kink", difference, kink))
    if name.is_gradient and any(
        judge(evidence, each, a, b).judgement.why == equivalence.BASIS for each in a.outputs
    ):
        return ruled(Judgement("uncompared", why=judged.UnlikeOutputs("basis")))
    if free := equivalence.free_answer(evidence, name, a, b):
        return ruled(Judgement("equivalent", difference, free))
    ruling = _in_float64(evidence, name, a, b, difference)
    if ruling.judgement.verdict in ("rounding", "unstable") and (side := _unsteady(evidence, name, a, b)):
        return ruled(_plain(difference, judged.NotRepeatable(str(side.target))))
    return ruled(_plain(difference, no_gradient)) if no_gradient and ruling.judgement.diverges else ruling


def _unsteady(evidence: Evidence, name: Name, a: Outcome, b: Outcome) -> Outcome | None:
    """Finds a side that changes by itself, where the gap is so wide that only reruns can have excused it."""
    x, y = a[name], _laid_out_like(a, b, name, b[name])
    if max(conditioning.distance(*pair, x.dtype) for pair in ((x, y), (y, x))) <= 1:
        return None
    own = (each for each in (a, b) if each.target.device == "cpu" and each.target != REFERENCE)
    return next((each for each in own if conditioning.varying(evidence, each)), None)


def _laid_out_like(a: Outcome, b: Outcome, name: Name, y: np.ndarray) -> np.ndarray:
    """Transposes `b`'s gradient of a weight that the two frameworks store transposed, as a Linear's."""
    expected, actual = (side.parameters.get(name.input) for side in (a, b))
    if a.target.framework == b.target.framework:  # there, a transposed weight is the user's own doing
        return y
    if expected is None or actual is None or actual.ndim != 2 or np.array_equal(expected, actual):
        return y
    return np.ascontiguousarray(y.T) if np.array_equal(expected, actual.T) else y


def _one_sided(name: Name, a: Outcome, b: Outcome) -> Judgement:
    lacking = b if name in a.tensors else a
    if not lacking.ok:
        return Judgement("uncompared", why=judged.DidNotRun(str(lacking.target), lacking.status))
    if name.is_gradient:
        return Judgement("uncompared", why=judged.ForwardOnly(str(lacking.target)))
    if name.label or len(a.outputs) == len(b.outputs):
        return Judgement("shape", why=judged.MissingOutput(str(lacking.target)))
    return Judgement("shape", why=judged.OtherOutputCount(len(b.outputs), len(a.outputs)))


def _plain(difference: Difference, why: Fact | None) -> Judgement:
    return Judgement("nonfinite" if difference.nonfinite else "value", difference, why)


def _kink(
    evidence: Evidence, name: Name, a: Outcome, b: Outcome, difference: Difference
) -> judged.OnAKink | None:
    """Finds whether each element that differs either sits on a kink or differs by rounding alone."""
    if evidence.exemption or difference.nonfinite or name.input not in evidence.case.inputs:
        return None
    checks = [evidence.gradcheck(side, name.input) for side in (a, b)]
    if any(check.grade != "kink" for check in checks):
        return None
    probes, tolerance = evidence.probes(name.input), evidence.tolerance(a[name].dtype)
    expected, actual = (check.claimed[: probes.suspects] for check in checks)
    differing = np.flatnonzero(~tolerance.allows(*gaps_and_scales(expected, actual))).tolist()
    kinks = [at for at in differing if all(check.grades[at] == "kink" for check in checks)]
    rest = [
        probes.elements[at] // (2 if a[name].dtype.kind == "c" else 1) for at in differing if at not in kinks
    ]
    if not kinks or (rest and not _agree_in_float64_at(evidence, name, a, b, rest)):
        return None
    return judged.OnAKink(len(differing), difference.mismatched, len(rest))


def _agree_in_float64_at(evidence: Evidence, name: Name, a: Outcome, b: Outcome, places: list[int]) -> bool:
    x, y = evidence.on_each(lambda side: evidence.exact(side, name), (a, b))
    if isinstance(x, NoFloat64) or isinstance(y, NoFloat64) or evidence.case.states_tolerance:
        return False
    dtype = a[name].dtype
    if mismatches(x.flat[places], y.flat[places], Tolerance.of(np.dtype("float32"))).any():
        return False
    return not any(conditioning.loses_precision(evidence, side, name, dtype) for side in (a, b))


def _in_float64(evidence: Evidence, name: Name, a: Outcome, b: Outcome, difference: Difference) -> Ruling:
    """Judges two tensors that differ by what a rerun of each side in float64 gives."""
    sides, dtype = (a, b), a[name].dtype
    own = evidence.on_each(lambda side: evidence.exact(side, name), sides)
    untried = next((each for each in own if isinstance(each, NoFloat64)), None)
    # A runtime without float64 borrows its build's eager result, which can only acquit it.
    twins = [evidence.eager_twin(side) for side in sides]
    x, y = (
        evidence.exact(twin, name) if isinstance(exact, NoFloat64) and name in twin.tensors else exact
        for twin, exact in zip(twins, own, strict=True)
    )
    y = y if isinstance(y, NoFloat64) else _laid_out_like(a, b, name, y)
    has_float64 = (
        not (isinstance(x, NoFloat64) or isinstance(y, NoFloat64)) and x.shape == y.shape == a[name].shape
    )
    working = conditioning.working_dtype(dtype, evidence.case.inputs.values())
    is_wide = working == dtypes.wide(working) and dtypes.is_inexact(dtype)
    if is_wide and not has_float64:
        return Ruling(_plain(difference, untried), sides)

    def movements(position: int, size: float) -> Iterator[np.ndarray]:
        """Nothing is narrower than float64 in a float64 case, so there a nudge excuses nothing."""
        for moved in () if is_wide else conditioning.movements(evidence, sides[position], name, size):
            yield _laid_out_like(a, b, name, moved) if position else moved

    def answer_in(asked: Mapping[Outcome, np.dtype]) -> measure.Answer:
        first, second = (measure.limits.precision_of(asked[side]) for side in sides)
        exact = (np.asarray(x), np.asarray(y)) if has_float64 else None
        reruns = measure.Reruns((first, second), lambda: exact, movements, Tolerance.of(working).atol)
        return measure.judge(a[name], _laid_out_like(a, b, name, b[name]), evidence.tolerance(dtype), reruns)

    asked = dict.fromkeys(sides, working)
    answer = answer_in(asked)
    narrowed = {sides[at]: conditioning.narrowest(evidence, sides[at], working) for at in answer.off}
    if any(each != working for each in narrowed.values()):
        answer = answer_in(asked := asked | narrowed)
    if answer.kind == "value":
        is_float64_already = dtype == dtypes.wide(dtype) and dtypes.is_inexact(dtype)
        if untried or is_float64_already or not has_float64:
            return Ruling(_plain(difference, untried), sides)
        return Ruling(_plain(difference, judged.DifferInFloat64()), sides)
    if not dtypes.is_inexact(dtype):
        if untried:
            return Ruling(_plain(difference, untried), sides)
        if not any(conditioning.covers(evidence, *pair, name) for pair in ((a, b), (b, a))):
            return Ruling(_plain(difference, judged.IntegersJump(is_shown=False)), sides)
        return Ruling(Judgement("unstable", difference, judged.IntegersJump()), sides)
    if answer.kind == "rounding" and not has_float64:
        if evidence.case.states_tolerance:
            return Ruling(_plain(difference, untried), sides)
        return Ruling(
            Judgement("rounding", difference, judged.LastDigits(answer.by == "nudge", untried)), sides
        )

    off = [sides[position] for position in answer.off]
    if not off and evidence.case.states_tolerance:
        return Ruling(_plain(difference, judged.PastStatedTolerance()), sides)
    if not off:
        computing = tuple(judged.ComputesIn(str(side.target), str(each)) for side, each in narrowed.items())
        return Ruling(Judgement("rounding", difference, judged.WithinRounding(computing)), sides)
    if untried:
        return Ruling(_plain(difference, untried), sides)
    excuses = {side: conditioning.excuse(evidence, side, name, asked[side]) for side in off}
    if len(off) == 2 and _has_extremes(evidence):
        excuses = dict.fromkeys(off, judged.PrecisionExcuse("extreme_inputs"))
    imprecise = tuple(side for side in off if not excuses[side])
    actual = {a: a[name], b: _laid_out_like(a, b, name, b[name])}
    expected = {a: np.asarray(x), b: np.asarray(y)}
    gaps = tuple(
        judged.OffBy(str(side.target), largest_gap(actual[side], expected[side])) for side in imprecise or off
    )
    if imprecise:
        why = judged.AgreeInFloat64(str(working), gaps)
        return Ruling(Judgement("precision", difference, why), sides, imprecise)
    why = judged.AgreeInFloat64(str(working), gaps, tuple(filter(None, excuses.values())))
    if any(each.ground == "unconfirmed" for each in why.excuses):  # that blames nobody, and excuses nobody
        return Ruling(_plain(difference, why), sides)
    return Ruling(Judgement("unstable", difference, why), sides)


def largest_gap(actual: np.ndarray, expected: np.ndarray) -> float:
    return rounded(difference_of(actual, expected, Tolerance(0, 0)).max_abs, 3)


def _has_extremes(evidence: Evidence) -> bool:
    """Whether the square of some input overflows."""
    floats = (x for x in evidence.case.inputs.values() if dtypes.is_inexact(x.dtype))
    return any(np.any(np.abs(x) > math.sqrt(dtypes.finfo(x.dtype).max)) for x in floats)
