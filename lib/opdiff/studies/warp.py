"""Warping an image with grid_sample: the inputs, and where their samples fall."""

import itertools
from dataclasses import replace

import numpy as np

from .. import api, dumps, operators
from ..analysis.diagnosis import Run
from ..analysis.simpler import seed_of_unit_upstream
from ..core import dtypes
from ..core.case import Case
from ..core.errors import InputError
from ..core.target import Target
from ..core.tensors import OUT
from ..notebook import Study
from ..operators.grid_sample import padded_coordinates, pixel_coordinates
from ..result import Result
from ..worker.measure import Tolerance, mismatches
from .common import eager_twin, require_image_shape

ROW = (1, 3, 7)
MODES, PADDINGS = ("nearest", "bilinear"), ("zeros", "border", "reflection")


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
    steps = int(np.clip(3 / flow_step, 1, 1e9)) if flow_step > 0 else 0
    flow = (
        generator.integers(-steps, steps + 1, shape) * flow_step if steps else generator.normal(0, 1.5, shape)
    )
    pixels = (np.dstack(np.meshgrid(range(width), range(height))) + flow).astype(x.dtype)
    sizes = np.array([width, height], x.dtype)  # normalised in the image's dtype, as optical-flow code does
    return (
        2 * pixels / np.maximum(sizes - 1, 1) - 1 if align_corners else (2 * pixels + 1) / sizes - 1
    ).astype(x.dtype)


def half_pixels(rank: int = 2) -> Case:
    """The row 0, 1, 2, 3, 4, sampled at 0.5, 1.5, 2.5 and 3.5."""
    x = np.broadcast_to(np.arange(5, dtype="float32"), (1, 1, *[2] * (rank - 1), 5))
    grid = np.full((*[1] * rank, 4, rank), -1, "float32")
    grid[..., 0] = -0.75, -0.25, 0.25, 0.75
    title = f"Nearest sampling at half pixels, {rank}-D"
    return api.op("grid_sample", x=x, grid=grid, mode="nearest", padding_mode="border", title=title)


def along_row(
    pixels: np.ndarray | list[float],
    padding_mode: str,
    grad: tuple[str, ...] = ("x", "grid"),
    title: str = "",
) -> Case:
    """Bilinear samples of ROW, where a grid unit is one pixel. A lone sample's upstream gradient is 1."""
    grid = np.stack([np.subtract(pixels, 1), np.zeros(len(pixels))], -1).astype("float32")[None, None]
    x = np.array([[[ROW, ROW]]], "float32")
    return api.op(
        "grid_sample",
        x=x,
        grid=grid,
        padding_mode=padding_mode,
        grad=grad,
        seed=seed_of_unit_upstream(),
        title=title,
    )


def mismatching(result: Result, run: Run) -> np.ndarray:
    """[sample, row, column]: true where any channel differs from the baseline."""
    a, b = result.baseline["out"], run["out"]
    return np.asarray(mismatches(a, b, Tolerance.of(a.dtype, result.case.rtol, result.case.atol)).any(1))


def is_compared(result: Result, name: str) -> bool:
    judgement = result[name].tensors.get(OUT)
    return bool(judgement and judgement.difference)


def torch_upgrades(result: Result) -> list[tuple[Run, Run]]:
    """PyTorch 1.12.1 beside 2.1.0, on each device where both ran."""
    ran = [run for run in result.on("torch", "eager") if run.outcome.ok]
    old, new = (
        [run for run in ran if (run.outcome.version or "").startswith(each)] for each in ("1.12.1", "2.1.0")
    )
    return [(a, b) for a, b in itertools.product(old, new) if a.outcome.device == b.outcome.device]


def differ(a: Run, b: Run) -> bool:
    return not np.array_equal(a["out"], b["out"], equal_nan=True)


def share_changed_by_export(result: Result, run: Run) -> float:
    pair = dumps.compare(eager_twin(result, run)["out"], run["out"], result.case.rtol, result.case.atol)
    difference = pair.pairs["out"].judgement.difference
    return difference.mismatched / difference.size if difference else 1


def one_sided_slopes(study: Study, case: Case) -> tuple[Target, np.ndarray, np.ndarray]:
    """Along x, from the float64 forward pass of the last Paddle build that runs, or else the reference's."""
    step, wide = 2.0**-10, replace(case.widened(), grad=())
    source = next(
        (build for build in reversed(study.paddle) if study.run(wide, build).ok), Target("reference")
    )
    grids = (wide.inputs["grid"] + [move, 0] for move in (-step, 0, step))
    moved = (replace(wide, inputs={**wide.inputs, "grid": grid}) for grid in grids)
    before, here, after = (study.run(each, source)["out"].reshape(-1) for each in moved)
    return source, (here - before) / step, (after - here) / step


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


def few_ulps(case: Case) -> float:
    """In pixels: how far from a tie two kernels' own rounding may still send a point either way."""
    x = case.inputs["x"]
    return 4 * dtypes.eps(x.dtype) * max(x.shape[2:])


def rates_by_setting(study: Study, case: Case, flow_step: float | None) -> dict[str, np.ndarray]:
    """Per Paddle build: the percentage of diverging pixels, by mode and by padding and align_corners.

    With `flow_step`, the grid is made again for each align_corners, so that both meet the same ties.
    """
    rates = {str(build): np.full((len(PADDINGS), 2 * len(MODES)), np.nan) for build in study.paddle}
    for (row, padding), (column, (mode, align)) in itertools.product(
        enumerate(PADDINGS), enumerate(itertools.product(MODES, (True, False)))
    ):
        x, grid = case.inputs["x"], case.inputs["grid"]
        grid = grid if flow_step is None else grid_for(x, flow_step, align, study.parameters["seed"])
        varied = api.op("grid_sample", x=x, grid=grid, mode=mode, padding_mode=padding, align_corners=align)
        result = study.against_baseline(replace(varied, rtol=case.rtol, atol=case.atol), study.paddle)
        for run in (run for run in result.on("paddle") if run.outcome.ok):
            rates[run.name][row, column] = (
                round(100 * mismatching(result, run).mean(), 1) if run.diverges else 0
            )
    return {name: matrix for name, matrix in rates.items() if not np.isnan(matrix).all()}
