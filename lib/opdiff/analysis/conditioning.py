"""How far the last bits of the inputs move a result. A gap within that reach shows nothing about a kernel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import Name
from ..execution import runner
from ..worker.measure import Tolerance, excess, gaps_and_scales, limits, nudge, reach
from ..worker.measure.rounding import Places
from . import gradcheck
from .evidence import Evidence, in_float64, once
from .facts.judged import NoFloat64, PrecisionExcuse
from .probes import Probes

_ULPS = 2  # the furthest that a nudge moves an element
_DRAWS = 8  # random nudges of the inputs
_JITTERS = 4  # runs in which the result of every function is nudged
_ROUNDS = 8  # of those draws, at most
_REPEATS = 4  # runs that look for a result which changes by itself


def working_dtype(result: np.dtype, inputs: Iterable[np.ndarray]) -> np.dtype:
    """A float64 result, such as a Python number, has no more digits than the inputs that it came from."""
    if result != dtypes.wide(result):
        return result
    return min((x.dtype for x in inputs if dtypes.is_inexact(x.dtype)), key=dtypes.eps, default=result)


def nudged(case: Case, least_eps: float = 0, widen: bool = False, turn: int = 0) -> Iterator[Case]:
    """Yields copies of the case whose inputs have moved in their last bits.

    At first each element gets a random factor within 2 ulps of 1. Then all go up and all go down, which finds
    a lone jump.
    """
    generator = np.random.default_rng(case.seed + turn)
    for direction in (*[0] * _DRAWS, *(() if turn else (1, -1))):
        inputs = dict(case.inputs)
        for name, x in inputs.items():
            if dtypes.is_inexact(x.dtype):
                ulps = _ULPS * (direction or generator.uniform(-1, 1, x.shape))
                with np.errstate(over="ignore", invalid="ignore"):
                    moved = np.asarray(dtypes.widen(x) * (1 + ulps * max(dtypes.eps(x.dtype), least_eps)))
                    keeps_dtype = not widen or any(name in case.setup_inputs(each) for each in case.setups)
                    moved = moved.astype(x.dtype) if keeps_dtype else moved
                    inputs[name] = np.where(np.isfinite(moved), moved, x.astype(moved.dtype))
        yield replace(case, inputs=inputs)


def distance(y: np.ndarray, centre: np.ndarray, dtype: np.dtype) -> float:
    """Gives the largest difference, in allowances. Whole numbers and shapes are equal or infinitely far."""
    if y.shape != centre.shape:
        return math.inf
    if not dtypes.is_inexact(dtype):
        return 0 if np.array_equal(y, centre) else math.inf
    return excess(y, centre, dtype)[0]


def covers(
    evidence: Evidence, witness: Outcome, outcome: Outcome, name: Name
) -> Literal["closer", "narrowed", "jump"] | None:
    """Says what excuses every element in which a tensor differs from the witness's, if anything does.

    A route may be as close to the exact result as eager is, and a call may ask for fewer digits than its
    reference keeps. Otherwise a nudge must move that very element.
    """
    if name not in witness.tensors or name not in outcome.tensors:
        return None
    centre, actual = witness[name], outcome[name]
    if centre.shape != actual.shape:
        reruns = _nudged_results(evidence, witness, outcome, name, 0)
        return "jump" if any(y.shape != centre.shape for y in reruns) else None
    tolerance = max(evidence.tolerance(centre.dtype), evidence.tolerance(actual.dtype))
    if not len(places := reach.differing(centre, actual, tolerance)):
        return None
    dtype = working_dtype(centre.dtype, evidence.case.inputs.values())
    is_a_route = witness is evidence.eager_twin(outcome) and centre.dtype == actual.dtype
    if is_a_route and (exact := _unrounded(evidence, witness, name)) is not None:
        precision = limits.precision_of(narrowest(evidence, witness, dtype)) or str(dtype)
        if not len(places := reach.further_than(actual, centre, exact, places, precision)):
            return "closer"
    if witness.target == REFERENCE and not len(
        places := _left_uncast(evidence, outcome, name, centre, places)
    ):
        return "narrowed"
    rounds = (_nudged_results(evidence, witness, outcome, name, turn) for turn in range(_ROUNDS))
    gaps = reach.gaps_at(centre, actual, places)
    return (
        None if len(reach.beyond_reach(centre, places, gaps, limits.precision_of(dtype), rounds)) else "jump"
    )


def _left_uncast(evidence: Evidence, side: Outcome, name: Name, due: np.ndarray, places: Places) -> Places:
    """Those of the places that still differ once the call's own casts to fewer digits are taken out."""
    eager = evidence.eager_twin(side)
    given = [x.dtype for x in evidence.case.inputs.values() if dtypes.is_inexact(x.dtype)]
    dtype = min(given, key=dtypes.eps, default=np.dtype("float32"))
    if name not in eager.tensors or narrowest(evidence, eager, dtype) == dtype:
        return places
    exact = _unrounded(evidence, eager, name)
    if exact is None or exact.shape != due.shape:
        return places
    return np.intersect1d(places, reach.past_allowance(due, exact, dtype))


def narrowest(evidence: Evidence, side: Outcome, working: np.dtype) -> np.dtype:
    """Gives the least precise dtype that the call computes in, since it has asked for that rounding."""
    found = evidence.recording(side).narrowest()
    if not (found and dtypes.is_inexact(working)):
        return working
    return max(working, found[0], key=dtypes.eps)


def _unrounded(evidence: Evidence, eager: Outcome, name: Name) -> np.ndarray | None:
    """Gives a tensor as it is in float64, without the call's own casts to fewer digits."""
    if not dtypes.is_inexact(eager[name].dtype):
        return None
    case = evidence.only(name)
    rerun = runner.run_as(case, eager.target, "functions.run_unrounded", evidence.timeout, wide=True)
    exact = in_float64(rerun, name, eager)
    return None if isinstance(exact, NoFloat64) else exact


def _nudged_results(
    evidence: Evidence, witness: Outcome, outcome: Outcome, name: Name, turn: int
) -> Iterator[np.ndarray]:
    """Yields the witness's tensor, in its own dtype, as one round of nudges moves it."""
    case, eager = evidence.only(name), evidence.eager_twin(outcome)
    for each in nudged(case, turn=turn):
        if (y := evidence.run(each, witness.target).tensors.get(name)) is not None:
            yield y
    # A jump may also follow from constants and integers, which no nudge of the inputs reaches.
    if eager.target == REFERENCE or name not in eager.tensors or not evidence.recording(eager).functions:
        return
    for seed in range(turn * _JITTERS, (turn + 1) * _JITTERS):
        # A route must break an exact tie as eager does. A formula may well break it another way.
        options: dict[str, Any] = {"seed": seed, "moves_round_numbers": witness.target == REFERENCE}
        rerun = runner.run_as(case, eager.target, "functions.run_jittered", evidence.timeout, **options)
        if (y := rerun.tensors.get(name)) is None or rerun.no_gradient != eager.no_gradient:
            continue
        if eager is witness:
            yield y
        elif y.shape == eager[name].shape == witness[name].shape:  # the witness, moved as far
            with np.errstate(all="ignore"):
                moved = gaps_and_scales(y, eager[name])[0]
                yield np.where(np.isfinite(moved), witness[name] + moved, outcome[name])


@once
def varying(evidence: Evidence, outcome: Outcome) -> tuple[Name, np.ndarray] | None:
    """Finds a tensor that a run does not repeat. An eager one meets other bytes in unwritten memory."""
    case, target, is_eager = evidence.case, outcome.target, outcome.target.route == "eager"
    for litter in range(1, _REPEATS + 1 if is_eager and not (evidence.is_large or evidence.is_brief) else 2):
        if is_eager:
            again = runner.run_as(case, target, "functions.run_on_litter", evidence.timeout, litter=litter)
        else:
            again = evidence.run(case, target)
        for name, y in again.tensors.items():
            if name in outcome.tensors and distance(y, outcome[name], outcome[name].dtype) > 1:
                return name, y
    return None


def movements(evidence: Evidence, side: Outcome, name: Name, size: float) -> Iterator[np.ndarray]:
    """How far each element of its tensor moves when the inputs are nudged by that much, draw after draw."""
    case = evidence.only(name)
    for draw in range(limits.DRAWS):
        generator = np.random.RandomState(draw)
        inputs = {key: nudge(x, size, generator) for key, x in case.inputs.items()}
        moved = evidence.run(replace(case, inputs=inputs), side.target).tensors.get(name)
        if moved is None or moved.shape != side[name].shape:
            return
        yield gaps_and_scales(moved, side[name])[0]


def loses_precision(evidence: Evidence, side: Outcome, name: Name, dtype: np.dtype) -> bool:
    return not excuse(evidence, side, name, dtype)


@once
def excuse(evidence: Evidence, side: Outcome, name: Name, dtype: np.dtype) -> PrecisionExcuse | None:
    """Says why this side's distance from its float64 result shows no loss of precision, if it does not.

    Each element that is past its allowance needs an excuse. The one that is given covered the last of them.
    """
    exact, actual = evidence.exact(side, name), side[name]
    if isinstance(exact, NoFloat64) or not dtypes.is_inexact(dtype) or dtype == dtypes.wide(dtype):
        return PrecisionExcuse("no_exact")
    if not len(places := reach.past_allowance(actual, exact, dtype)):
        return PrecisionExcuse("half_survive")
    if not np.any(np.abs(exact) > Tolerance.of(dtype).atol):
        return PrecisionExcuse("zero")
    if not len(places := places[np.isfinite(exact.flat[places])]):
        return PrecisionExcuse("nonfinite")
    if not len(places := _without_overflowing_terms(evidence, side, name, places)):
        return PrecisionExcuse("overflow")
    # Conditioning is the function's. A route that is wrong by fits would only show its own fault.
    eager = evidence.eager_twin(side)
    sound = eager if name in eager.tensors and eager[name].shape == actual.shape else side
    centre = evidence.exact(sound, name)
    sound, centre = (side, exact) if isinstance(centre, NoFloat64) else (sound, centre)
    rounds = (_nudged_in_float64(evidence, sound, name, dtype, turn) for turn in range(_ROUNDS))
    gaps = reach.gaps_at(actual, exact, places)
    if not len(places := reach.beyond_reach(centre, places, gaps, "", rounds)):
        return PrecisionExcuse("nudge")
    worst = int(places[reach.gaps_at(actual, exact, places).argmax()])
    if name.is_gradient and not _is_the_derivative(evidence, sound, name, exact, worst):
        return PrecisionExcuse("unconfirmed")
    return None


def _nudged_in_float64(
    evidence: Evidence, side: Outcome, name: Name, dtype: np.dtype, turn: int
) -> Iterator[np.ndarray]:
    for case in nudged(evidence.only(name), dtypes.eps(dtype), widen=True, turn=turn):
        y = in_float64(evidence.run(case, side.target, wide=True), name, side)
        if not isinstance(y, NoFloat64):
            yield y


def _without_overflowing_terms(evidence: Evidence, side: Outcome, name: Name, places: Places) -> Places:
    """Drops those that are not finite, where the float64 result is out of range once no input is negative."""
    if (is_finite := np.isfinite(side[name].flat[places])).all():
        return places
    case = evidence.only(name)
    sizes = {key: np.asarray(np.abs(x)) if x.dtype.kind in "fV" else x for key, x in case.inputs.items()}
    y = in_float64(evidence.run(replace(case, inputs=sizes), side.target, wide=True), name, side)
    if isinstance(y, NoFloat64):
        return places
    return places[is_finite | ~(np.abs(y.flat[places]) > float(dtypes.finfo(side[name].dtype).max))]


def _is_the_derivative(evidence: Evidence, side: Outcome, name: Name, exact: np.ndarray, place: int) -> bool:
    if evidence.exemption or name.input not in evidence.case.inputs:
        return False
    elements = [2 * place, 2 * place + 1] if exact.dtype.kind == "c" else [place]
    probes = Probes(elements, [], len(elements))
    check = gradcheck.check(evidence.case, side.target, name.input, probes, [exact], evidence.timeout)
    return all(check.passes(probe) for probe in range(len(elements)))
