"""How far the last bits of the inputs move a result. A gap within that reach shows nothing about a kernel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..execution import runner
from ..worker.measure import Tolerance, excess, gaps_and_scales, limits, nudge
from . import gradcheck
from .evidence import Evidence, in_float64, once
from .facts.judged import NUDGE_FACTOR, NoFloat64, PrecisionExcuse
from .probes import Probes

_ULPS = 2  # the furthest that a nudge moves an element
_DRAWS = 8  # random nudges of the inputs
_JITTERS = 4  # runs in which the result of every function is nudged


def working_dtype(result: np.dtype, inputs: Iterable[np.ndarray]) -> np.dtype:
    """A float64 result, such as a Python number, has no more digits than the inputs that it came from."""
    if result != dtypes.wide(result):
        return result
    return min((x.dtype for x in inputs if dtypes.is_inexact(x.dtype)), key=dtypes.eps, default=result)


def nudged(case: Case, least_eps: float = 0, widen: bool = False) -> Iterator[Case]:
    """Yields copies of the case whose inputs have moved in their last bits.

    At first each element gets a random factor within 2 ulps of 1. Then all go up and all go down, which finds
    a lone jump.
    """
    generator = np.random.default_rng(case.seed)
    for direction in (*[0] * _DRAWS, 1, -1):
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


def is_within_reach(evidence: Evidence, witness: Outcome, outcome: Outcome, name: Name) -> bool:
    """Whether nudging moves the witness's tensor, in its own dtype, a hundredth of the way to the other's."""
    if name not in witness.tensors or name not in outcome.tensors:
        return False
    centre, case = witness[name], evidence.only(name)
    dtype = working_dtype(centre.dtype, case.inputs.values())
    if not (gap := distance(outcome[name], centre, dtype)):
        return False

    def reruns() -> Iterator[Outcome]:
        yield from (evidence.run(each, witness.target) for each in nudged(case))
        # A jump may also follow from constants and integers, which no nudge of the inputs reaches.
        eager = evidence.eager_twin(outcome)
        functions = evidence.recording(eager).functions
        if functions and not any(each.in_place for each in functions) and name in eager.tensors:
            for seed in range(_JITTERS):
                moved = runner.run_as(
                    case, eager.target, "functions.run_jittered", evidence.timeout, seed=seed
                )
                if name in moved.tensors and NUDGE_FACTOR * distance(moved[name], eager[name], dtype) >= gap:
                    yield outcome

    return any(
        name in each.tensors and NUDGE_FACTOR * distance(each[name], centre, dtype) >= gap
        for each in reruns()
    )


def _reaches(evidence: Evidence, side: Outcome, name: Name, dtype: np.dtype) -> Iterator[float]:
    """How far each nudge moves the float64 result, in allowances."""
    exact = evidence.exact(side, name)
    for case in nudged(evidence.only(name), dtypes.eps(dtype), widen=True):
        y = in_float64(evidence.run(case, side.target, wide=True), name, side)
        if not isinstance(y, NoFloat64) and not isinstance(exact, NoFloat64):
            yield distance(y, exact, dtype)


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
    """Says why this side's distance from its float64 result shows no loss of precision, if it does not."""
    exact = evidence.exact(side, name)
    if isinstance(exact, NoFloat64) or not dtypes.is_inexact(dtype) or dtype == dtypes.wide(dtype):
        return PrecisionExcuse("no_exact")
    error, place = excess(side[name], exact, dtype)
    if error <= 1:
        return PrecisionExcuse("half_survive")
    if not np.any(np.abs(exact) > Tolerance.of(dtype).atol):
        return PrecisionExcuse("zero")
    if not np.isfinite(exact.flat[place]):
        return PrecisionExcuse("nonfinite")
    if not np.isfinite(side[name].flat[place]) and _terms_overflow(evidence, side, name, place):
        return PrecisionExcuse("overflow")
    reaches = _reaches(evidence, side, name, dtype)
    if NUDGE_FACTOR * next(reaches, math.inf) >= error or any(
        NUDGE_FACTOR * reach >= error for reach in reaches
    ):
        return PrecisionExcuse("nudge")
    if name.is_gradient and not _is_the_derivative(evidence, side, name, exact, place):
        return PrecisionExcuse("unconfirmed")
    return None


def _terms_overflow(evidence: Evidence, side: Outcome, name: Name, place: int) -> bool:
    """Whether the float64 result is out of range too, once no input is negative."""
    case = evidence.only(name)
    sizes = {key: np.asarray(np.abs(x)) if x.dtype.kind in "fV" else x for key, x in case.inputs.items()}
    y = in_float64(evidence.run(replace(case, inputs=sizes), side.target, wide=True), name, side)
    return not isinstance(y, NoFloat64) and bool(
        abs(y.flat[place]) > float(dtypes.finfo(side[name].dtype).max)
    )


def _is_the_derivative(evidence: Evidence, side: Outcome, name: Name, exact: np.ndarray, place: int) -> bool:
    if evidence.exemption or name.input not in evidence.case.inputs:
        return False
    elements = [2 * place, 2 * place + 1] if exact.dtype.kind == "c" else [place]
    probes = Probes(elements, [], len(elements))
    check = gradcheck.check(evidence.case, side.target, name.input, probes, [exact], evidence.timeout)
    return all(check.passes(probe) for probe in range(len(elements)))
