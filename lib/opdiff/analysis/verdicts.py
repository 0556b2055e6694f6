"""The verdict on one tensor of two outcomes: the first rule that fits."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..core import dtypes, words
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..worker import measure
from ..worker.measure import Difference, Tolerance, difference_of, gaps_and_scales, mismatches
from . import conditioning, equivalence, explain
from .diagnosis import Judgement
from .evidence import Evidence, once


class Ruling(NamedTuple):
    judgement: Judgement
    sides: tuple[Outcome, Outcome]
    imprecise: tuple[Outcome, ...] = ()  # those that a `precision` verdict is about
    by_rules: bool = False  # two settings of the operator's rules reproduce the two sides


def judge_all(evidence: Evidence, a: Outcome, b: Outcome) -> dict[Name, Ruling]:
    names = sorted(
        dict.fromkeys([*b.tensors, *a.tensors] if not a.ok else [*a.tensors, *b.tensors]),
        key=lambda name: name.is_gradient,
    )
    return {name: judge(evidence, name, a, b) for name in names}


def against_first_holders(evidence: Evidence, outcome: Outcome) -> dict[Name, Ruling]:
    """Each tensor against the baseline's or, where that has none to compare, the first target's that does."""
    rulings = judge_all(evidence, evidence.baseline, outcome)
    earlier = evidence.listed[: evidence.listed.index(outcome)]
    for name in outcome.tensors:
        holder = next((each for each in earlier if name in each.tensors), None)
        if (
            holder
            and name not in evidence.baseline.tensors
            and rulings[name].judgement.verdict == "uncompared"
        ):
            judgement, *rest = judge(evidence, name, holder, outcome)
            note = "; ".join(filter(None, [f"against {holder.target}", judgement.note]))
            rulings[name] = Ruling._make([Judgement(judgement.verdict, judgement.difference, note), *rest])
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
        return ruled(
            Judgement("uncompared", note="the outputs differ in shape, and so do their upstream gradients")
        )
    x, y = a[name], _laid_out_like(a, b, name, b[name])
    if x.shape != y.shape:
        return ruled(Judgement("shape", note=f"{list(y.shape)} for {list(x.shape)}"))
    difference = difference_of(x, y, max(evidence.tolerance(x.dtype), evidence.tolerance(y.dtype)))
    if x.dtype != y.dtype:
        return ruled(Judgement("dtype", difference, f"{y.dtype} for {x.dtype}"))
    lacking = [f"{side.target} gives no gradient" for side in (a, b) if name.input in side.no_gradient]
    if not difference.mismatched:
        return ruled(
            Judgement(
                "agree", difference, "neither gives a gradient" if len(lacking) == 2 else "".join(lacking)
            )
        )
    fits = [evidence.fits[side].get(name) for side in (a, b)]
    if fits[0] and fits[1] and fits[0].isdisjoint(fits[1]):
        rules = explain.differing(evidence.case, evidence.fits[a], evidence.fits[b], name)
        parted = "; ".join(f"{rule} = {ours} for {theirs}" for rule, (theirs, ours) in rules.items())
        return Ruling(_plain(difference, parted or "different rules fit"), (a, b), by_rules=True)
    if name.is_gradient and (note := _kink(evidence, name, a, b, difference)):
        return ruled(Judgement("kink", difference, note))
    if name.is_gradient and any(
        judge(evidence, each, a, b).judgement.note == equivalence.BASIS for each in a.outputs
    ):
        return ruled(Judgement("uncompared", note="the outputs are in different bases"))
    if note := equivalence.free_answer(evidence, name, a, b):
        return ruled(Judgement("equivalent", difference, note))
    ruling = _in_float64(evidence, name, a, b, difference)
    return ruled(_plain(difference, lacking[0])) if lacking and ruling.judgement.diverges else ruling


def _laid_out_like(a: Outcome, b: Outcome, name: Name, y: np.ndarray) -> np.ndarray:
    """A Linear's weight is stored transposed in one framework, and so is its gradient."""
    ours, theirs = (side.parameters.get(name.input) for side in (a, b))
    if ours is None or theirs is None or theirs.ndim != 2 or np.array_equal(ours, theirs):
        return y
    return np.ascontiguousarray(y.T) if np.array_equal(ours, theirs.T) else y


def _one_sided(name: Name, a: Outcome, b: Outcome) -> Judgement:
    lacking = b if name in a.tensors else a
    if not lacking.ok:
        return Judgement("uncompared", note=f"{lacking.target}: {lacking.status}")
    if name.is_gradient:
        return Judgement("uncompared", note=f"{lacking.target} is forward-only: it has no gradients")
    if name.label or len(a.outputs) == len(b.outputs):
        return Judgement("shape", note=f"{lacking.target} has no such output")
    return Judgement("shape", note=f"{len(b.outputs)} outputs for {len(a.outputs)}")


def _plain(difference: Difference, note: str) -> Judgement:
    return Judgement("nonfinite" if difference.nonfinite else "value", difference, note)


def _kink(evidence: Evidence, name: Name, a: Outcome, b: Outcome, difference: Difference) -> str | None:
    """Each element that differs sits on a kink, or differs by rounding alone."""
    if evidence.exemption or difference.nonfinite or name.input not in evidence.case.inputs:
        return None
    checks = [evidence.gradcheck(side, name.input) for side in (a, b)]
    if any(check.grade != "kink" for check in checks):
        return None
    probes, tolerance = evidence.probes(name.input), evidence.tolerance(a[name].dtype)
    ours, theirs = (check.claimed[: probes.suspects] for check in checks)
    differing = np.flatnonzero(~tolerance.allows(*gaps_and_scales(ours, theirs))).tolist()
    kinks = [at for at in differing if all(check.grades[at] == "kink" for check in checks)]
    rest = [
        probes.elements[at] // (2 if a[name].dtype.kind == "c" else 1) for at in differing if at not in kinks
    ]
    if not kinks or (rest and not _agree_in_float64_at(evidence, name, a, b, rest)):
        return None
    sampled = (
        f" ({len(differing):,} of {difference.mismatched:,} probed)"
        if len(differing) < difference.mismatched
        else ""
    )
    rounded = f"; {len(rest):,} more agree in float64" if rest else ""
    return f"no derivative there, and both lie between the one-sided slopes{sampled}{rounded}"


def _agree_in_float64_at(evidence: Evidence, name: Name, a: Outcome, b: Outcome, places: list[int]) -> bool:
    x, y = evidence.on_each(lambda side: evidence.exact(side, name), (a, b))
    if isinstance(x, str) or isinstance(y, str) or evidence.case.states_tolerance:
        return False
    dtype = a[name].dtype
    if mismatches(x.flat[places], y.flat[places], Tolerance.of(np.dtype("float32"))).any():
        return False
    return not any(conditioning.loses_precision(evidence, side, name, dtype) for side in (a, b))


def _in_float64(evidence: Evidence, name: Name, a: Outcome, b: Outcome, difference: Difference) -> Ruling:
    sides, dtype = (a, b), a[name].dtype
    own = evidence.on_each(lambda side: evidence.exact(side, name), sides)
    reasons = (
        f"float64 could not be tried on {side.target}: {y}"
        for side, y in zip(sides, own, strict=True)
        if isinstance(y, str)
    )
    untried = next(reasons, "")
    # A runtime without float64 borrows its build's eager result, which can only acquit it.
    twins = [evidence.eager_twin(side) for side in sides]
    x, y = (
        evidence.exact(twin, name) if isinstance(exact, str) and name in twin.tensors else exact
        for twin, exact in zip(twins, own, strict=True)
    )
    y = y if isinstance(y, str) else _laid_out_like(a, b, name, y)
    has_float64 = not (isinstance(x, str) or isinstance(y, str)) and x.shape == y.shape == a[name].shape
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
    narrowed = {sides[position]: _narrowest(evidence, sides[position], working) for position in answer.off}
    if any(each != working for each in narrowed.values()):
        answer = answer_in(asked := asked | narrowed)
    if answer.kind == "value":
        is_said = untried or (dtype == dtypes.wide(dtype) and dtypes.is_inexact(dtype)) or not has_float64
        return Ruling(_plain(difference, untried if is_said else "they differ in float64 too"), sides)
    if not dtypes.is_inexact(dtype):
        unstable = Judgement("unstable", difference, "they agree in float64: a jump, or ill-conditioned")
        return Ruling(_plain(difference, untried) if untried else unstable, sides)
    if answer.kind == "rounding" and not has_float64:
        if evidence.case.states_tolerance:
            return Ruling(_plain(difference, untried), sides)
        note = f"a nudge of the last digits moves those elements as far; {untried}"
        note = note if answer.by == "nudge" else f"they differ only in their last digits; {untried}"
        return Ruling(Judgement("rounding", difference, note.removesuffix("; ")), sides)

    off = [sides[position] for position in answer.off]
    exact = dict(zip(sides, (np.asarray(x), np.asarray(y)), strict=True))
    if not off and evidence.case.states_tolerance:
        return Ruling(
            _plain(difference, "within rounding of the float64 result, but past the stated tolerance"), sides
        )
    if not off:
        how = "".join(f"; {side.target} computes in {each}" for side, each in narrowed.items())
        return Ruling(
            Judgement("rounding", difference, f"both are within rounding of the float64 result{how}"),
            sides,
        )
    if untried:
        return Ruling(_plain(difference, untried), sides)
    excuses = {side: conditioning.excuse(evidence, side, name, asked[side]) for side in off}
    if len(off) == 2 and _has_extremes(evidence):
        excuses = dict.fromkeys(off, "the inputs are near the end of the dtype's range")
    imprecise = tuple(side for side in off if not excuses[side])
    given = {a: a[name], b: _laid_out_like(a, b, name, b[name])}
    how = " and ".join(f"{side.target} {how_far(given[side], exact[side])}" for side in imprecise or off)
    if not imprecise:
        note = f"they agree in float64; in {working}, {how}, but {words.listing(excuses.values())}"
        return Ruling(Judgement("unstable", difference, note), sides)
    return Ruling(
        Judgement("precision", difference, f"they agree in float64; in {working}, {how}"), sides, imprecise
    )


def how_far(y: np.ndarray, exact: np.ndarray) -> str:
    gap = difference_of(y, exact, Tolerance(0, 0)).max_abs
    return f"is off by {gap:.3g}" if math.isfinite(gap) else "is off by NaN or infinity"


def _narrowest(evidence: Evidence, side: Outcome, working: np.dtype) -> np.dtype:
    """A call that casts down, or runs under autocast, has asked for that dtype's rounding."""
    narrowest = evidence.recording(side).narrowest()
    return max(working, narrowest[0] if narrowest else working, key=dtypes.eps)


def _has_extremes(evidence: Evidence) -> bool:
    """Whether the square of some input overflows."""
    floats = (x for x in evidence.case.inputs.values() if dtypes.is_inexact(x.dtype))
    return any(np.any(np.abs(x) > math.sqrt(dtypes.finfo(x.dtype).max)) for x in floats)
