"""Warping an image with grid_sample: the inputs, and where their samples fall."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import api, operators
from ..analysis.diagnosis import Run
from ..core import dtypes
from ..core.case import Case
from ..core.errors import InputError
from ..core.target import Target
from ..core.tensors import OUT
from ..notebook import Study, counted
from ..operators.grid_sample import padded_coordinates, pixel_coordinates
from ..result import Result
from ..worker.measure import Tolerance, mismatches
from ..worker.upstream import upstream
from .common import require_image_shape

MODES, PADDINGS = ("nearest", "bilinear"), ("zeros", "border", "reflection")
_LONGEST_MOVE = 3  # of a generated flow, in pixels
_MOST_STEPS = 1e9  # in that move, however small a step is
_STEP, _SLOPE_TOLERANCE = 2**-16, 1e-3  # of finite differences by the grid


def inputs(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The user's image and grid, or generated ones."""
    given = study.parameters
    x, grid = study.array("x_file", [4], "[N, C, H, W]"), study.array("grid_file", [4], "[N, H, W, 2]")
    if any(each is not None and not each.size for each in (x, grid)):
        raise InputError("the image and the grid must not be empty")
    if not 0 <= given["flow_step"] < np.inf:
        raise InputError(f"parameter flow_step: expected 0 or more, and got {given['flow_step']}")
    shape = given["shape"] if grid is None else [len(grid), *given["shape"][1:]]
    x = study.cast(image(shape, given["seed"]) if x is None else x)
    if grid is None:
        return x, grid_for(x, given["flow_step"], given["align_corners"], given["seed"])
    if (len(grid), grid.shape[-1]) != (len(x), 2):
        expected = f"expected the shape [{len(x)}, H, W, 2], and got {list(grid.shape)}"
        raise InputError(f"parameter grid_file: {given['grid_file']}: {expected}")
    return x, study.cast(grid)


def image(shape: list[int], seed: int) -> np.ndarray:
    """Rings over a slope, with grain, so that no two neighbours are equal."""
    require_image_shape(shape)
    sample, channel, row, column = np.indices(shape, sparse=True)
    radius = np.hypot(row - shape[2] / 2, column - shape[3] / 2)
    rings = 6 * np.cos(radius / 5 + channel + sample) + 12 * column / shape[3]
    return 8 + rings + np.random.default_rng(seed).uniform(-1, 1, shape)


def grid_for(x: np.ndarray, flow_step: float, align_corners: bool, seed: int) -> np.ndarray:
    """Each pixel moved by a random multiple of `flow_step`, or for a step of 0 by a Gaussian amount."""
    samples, _, height, width = x.shape
    generator, shape = np.random.default_rng(seed), (samples, height, width, 2)
    if flow_step > 0:
        steps = int(np.clip(_LONGEST_MOVE / flow_step, 1, _MOST_STEPS))
        flow = generator.integers(-steps, steps + 1, shape) * flow_step
    else:
        flow = generator.normal(0, _LONGEST_MOVE / 2, shape)
    pixels = (np.dstack(np.meshgrid(range(width), range(height))) + flow).astype(x.dtype)
    sizes = np.array([width, height], x.dtype)  # normalised in the image's dtype, as optical-flow code does
    if align_corners:
        return (2 * pixels / np.maximum(sizes - 1, 1) - 1).astype(x.dtype)
    return ((2 * pixels + 1) / sizes - 1).astype(x.dtype)


def flows(flow_step: float) -> str:
    """Names the flows that `grid_for` makes."""
    if not flow_step:
        return "Gaussian flows"
    return f"flows in steps of {flow_step:g}" + (
        ", chosen to hit ties" if (0.5 / flow_step).is_integer() else ""
    )


def mismatching(result: Result, run: Run) -> np.ndarray:
    """For each sample, row and column of the output, whether any channel differs from the baseline."""
    a, b = result.baseline["out"], run["out"]
    return np.asarray(mismatches(a, b, Tolerance.of(a.dtype, result.case.rtol, result.case.atol)).any(1))


def is_compared(result: Result, name: str) -> bool:
    judgement = result[name].tensors.get(OUT)
    return bool(judgement and judgement.difference)


def distances(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Per sampled point, in pixels: to the nearest tie, and to the image's border (negative outside)."""
    attrs, ties, borders = operators.settings(case), [], []
    for axis, size in enumerate(case.inputs["x"].shape[:1:-1]):
        pixels = pixel_coordinates(case.inputs["grid"][..., axis], size, attrs["align_corners"])
        with np.errstate(all="ignore"):
            padded = dtypes.widen(
                padded_coordinates(pixels, size, attrs["padding_mode"], attrs["align_corners"])
            )
            ties.append(abs(padded % 1 - 0.5))
        borders.append(np.minimum(dtypes.widen(pixels), size - 1 - dtypes.widen(pixels)))
    return np.minimum(*ties), np.minimum(*borders)


def columns_sampled(case: Case) -> np.ndarray:
    """The pixel coordinate of each point, along the image's width."""
    width, align_corners = case.inputs["x"].shape[-1], operators.settings(case)["align_corners"]
    return pixel_coordinates(case.inputs["grid"][..., 0], width, align_corners).reshape(-1)


def few_ulps(case: Case) -> float:
    """In pixels: how far from a tie two kernels' own rounding may still send a point either way."""
    x = case.inputs["x"]
    return 4 * dtypes.eps(x.dtype) * max(x.shape[2:])


def differs_only_at_ties(result: Result, run: Run) -> bool:
    """Whether nearest sampling differs from the baseline's at no point that is over a few ulps from a tie."""
    if operators.settings(result.case)["mode"] != "nearest" or not is_compared(result, run.name):
        return False
    return bool(np.all(distances(result.case)[0][mismatching(result, run)] <= few_ulps(result.case)))


def rates_by_setting(study: Study, case: Case, flow_step: float | None) -> dict[str, np.ndarray]:
    """Per Paddle build: the percentage of diverging pixels, by mode and by padding and align_corners.

    With `flow_step`, the grid is made again for each align_corners, so that both meet the same ties.
    """
    rates = {str(build): np.full((len(PADDINGS), 2 * len(MODES)), np.nan) for build in study.paddle}
    settings = itertools.product(enumerate(PADDINGS), enumerate(itertools.product(MODES, (True, False))))
    for (row, padding), (column, (mode, align)) in counted(list(settings), "settings"):
        x, grid = case.inputs["x"], case.inputs["grid"]
        grid = grid if flow_step is None else grid_for(x, flow_step, align, study.parameters["seed"])
        varied = api.op("grid_sample", x=x, grid=grid, mode=mode, padding_mode=padding, align_corners=align)
        result = study.against_baseline(replace(varied, rtol=case.rtol, atol=case.atol), study.paddle)
        for run in (run for run in result.on("paddle") if run.outcome.ok):
            rates[run.name][row, column] = (
                round(100 * mismatching(result, run).mean(), 1) if run.diverges else 0
            )
    return {name: matrix for name, matrix in rates.items() if not np.isnan(matrix).all()}


def derivative(study: Study, case: Case, target: Target) -> float:
    """By a target's backward pass: of the one output, by the first coordinate of the grid."""
    return float(study.run(case, target)["grad.grid"].flat[0] / upstream(case.seed, 0, ()))


class Misfit(NamedTuple):
    """A gradient by one coordinate of the grid that lies outside the one-sided slopes."""

    axis: int
    gradient: float
    slopes: tuple[float, float]  # to the left and to the right


def misfit(study: Study, case: Case, target: Target) -> Misfit | None:
    """Holds a target's gradient at a case's first point against the slopes by hand, in float64."""
    outcome, wide = study.run(case, target), replace(case.widened(), grad=())
    if "grad.grid" not in outcome.tensors:
        return None
    flow = upstream(case.seed, 0, outcome[OUT].shape).astype(float)
    flow /= (unit := flow.item() if flow.size == 1 else 1)

    def moved(axis: int, step: float) -> float:
        grid = wide.inputs["grid"].copy()
        grid.flat[axis] += step
        return (operators.evaluate(replace(wide, inputs={**wide.inputs, "grid": grid}))[OUT] * flow).sum()

    for axis in range(case.inputs["grid"].shape[-1]):
        left, right = np.diff([moved(axis, step) for step in (-_STEP, 0, _STEP)]) / _STEP + 0.0
        gradient = float(outcome["grad.grid"].flat[axis] / unit) + 0.0
        nearest = np.clip(gradient, min(left, right), max(left, right))
        if not np.isclose(gradient, nearest, _SLOPE_TOLERANCE, _SLOPE_TOLERANCE):
            return Misfit(axis, gradient, (left, right))
    return None
