"""The pictures of the grid_sample investigation."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from ..analysis.diagnosis import Run
from ..core.case import Case
from ..core.target import Target
from ..notebook import counted, remark
from ..render import cells, charts, heatmap, planes, style
from ..render.blocks import Block
from ..render.cells import Scale
from ..render.style import Picture
from ..result import Result
from ..worker.measure import Tolerance
from . import warp

_CLASSES = {
    "no tie, agrees": style.CALM,
    "tie, agrees": style.SKY,
    "tie, differs": style.RED,
    "no tie, differs": "black",
}
_MOST_POINTS = 60  # along a row, at which the gradient is drawn


def inputs(case: Case) -> Picture:
    x, grid = case.inputs["x"][0, 0], case.inputs["grid"][0]
    panels = {
        "the image, first channel": x,
        "grid: x of each sample": grid[..., 0],
        "grid: y of each sample": grid[..., 1],
    }
    with style.picture(10.4, 2.3) as figure:
        for axis, (title, matrix) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            view = planes.reduce(matrix, matrix, Tolerance(0, 0))
            cells.paint(axis, view.a, scale := Scale.shared([view.a]), view.block)
            axis.set(title=title, xlabel="column", ylabel="row")
            scale.bar([axis])
    return figure


def over_ties(result: Result, run: Run) -> Picture:
    differs, is_tie = warp.mismatching(result, run), warp.distances(result.case)[0] == 0
    kinds = np.where(differs, np.where(is_tie, 2, 3), is_tie.astype(int))
    sample = int(differs.sum((1, 2)).argmax())
    view = planes.reduce(np.zeros_like(kinds[sample]), kinds[sample], Tolerance(0, 0))
    with style.picture(
        10.4, 3.9, f"{run.name} against {result.baseline.name}: mismatches over exact ties"
    ) as figure:
        axis, (height, width) = figure.subplots(), kinds.shape[1:]
        colours = ListedColormap(list(_CLASSES.values()))
        axis.imshow(
            view.b,
            colours,
            vmin=0,
            vmax=3,
            interpolation="nearest",
            extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        )
        axis.set(xlabel="column", ylabel="row", title=f"sample {sample}" if len(kinds) > 1 else "")
        entries = [
            Patch(
                facecolor=colour,
                edgecolor=style.GREY,
                label=f"{name}: {np.count_nonzero(kinds == kind):,} points",
            )
            for kind, (name, colour) in enumerate(_CLASSES.items())
        ]
        axis.legend(handles=entries, loc="center left", bbox_to_anchor=(1.02, 0.5))
    return figure


def rates_by_distance(results: Mapping[str, Result], name: str) -> Picture:
    """One series of bars for each warp."""
    near = min(warp.few_ulps(next(iter(results.values())).case), 0.005)
    binnings = (
        (
            "Distance to a tie, in pixels",
            [0, near, 0.01, 0.1, 0.25],
            ["exactly 0", "a few ulps", "≤ 0.01", "≤ 0.1", "≤ 0.25", "≤ 0.5"],
        ),
        (
            "Distance inside the border, in pixels",
            [-1e-3, 1, 4, 8, 16],
            ["outside", "≤ 1", "≤ 4", "≤ 8", "≤ 16", "further"],
        ),
    )
    with style.picture(
        10.4, 3.2, f"{name}: the share of points that differ (over each bar, how many of how many)"
    ) as figure:
        for which, (axis, (label, edges, ticks)) in enumerate(
            zip(figure.subplots(1, 2, sharey=True), binnings, strict=True)
        ):
            for position, (series, result) in enumerate(results.items()):
                bins = np.digitize(warp.distances(result.case)[which].reshape(-1), edges, right=True)
                totals = np.bincount(bins, minlength=len(ticks))
                hits = np.bincount(bins, warp.mismatching(result, result[name]).reshape(-1), len(ticks))
                bars = axis.bar(
                    np.arange(len(ticks)) + 0.44 * position - 0.22,
                    100 * hits / np.maximum(totals, 1),
                    0.42,
                    label=series,
                )
                axis.bar_label(
                    bars,
                    [
                        f"{hit:.0f}\nof\n{total}" if total else ""
                        for hit, total in zip(hits, totals, strict=True)
                    ],
                    size=6.5,
                )
            axis.set_xticks(range(len(ticks)), ticks)
            axis.set(xlabel=label, ylabel="% that differ" if not which else "", ylim=(0, 118))
        figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def by_setting(rates: Mapping[str, np.ndarray]) -> Picture | Block:
    if not rates:
        return remark("Not run: it needs a Paddle build.")
    columns = [f"{mode}\n{align}" for mode, align in itertools.product(warp.MODES, (True, False))]
    title = "% of points that diverge, by padding, mode and align_corners"
    return charts.matrices(
        heatmap.distinct(rates, Tolerance(0, 0)), title, warp.PADDINGS, columns, Scale.amount(rates.values())
    )


def gradients_and_slopes(
    targets: Sequence[Target],
    gradient: Callable[[Target, float, str], float],
    slopes: Callable[[Target, float, str], tuple[float, float]],
    width: int = 3,
) -> Picture | Block:
    """Both functions take a target, a pixel coordinate and a padding. The slopes are the last target's.

    `width` is that of the row, in pixels. Of a long row, the end is drawn.
    """
    if not targets:
        return remark("Not run: no target gave a gradient.")
    source, pixels = targets[-1], np.arange(-0.75, width, 0.25)[-_MOST_POINTS:]

    with style.picture(10.4, 3.3, "The gradient by the grid, along the row") as figure:
        panels = list(zip(figure.subplots(1, 3, sharey=True), warp.PADDINGS, strict=True))
        for axis, padding in counted(panels, "paddings"):
            gradients = {
                str(each): np.array([gradient(each, x, padding) for x in pixels]) for each in targets
            }
            one_sided = np.array([slopes(source, x, padding) for x in pixels])
            label = f"one-sided slopes of {source}'s float64 forward pass"
            axis.plot(
                np.repeat(pixels, 2),
                one_sided.reshape(-1),
                color=style.GREY,
                linewidth=7,
                alpha=0.35,
                label=label,
            )
            _markers(axis, pixels, gradients)
            axis.set(
                title=f"padding_mode = {padding}",
                xlabel="pixel coordinate",
                ylabel="slope" if padding == "zeros" else "",
            )
        figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _markers(axis: Axes, pixels: np.ndarray, gradients: Mapping[str, np.ndarray]) -> None:
    looks: Sequence[dict] = ({"marker": "o", "markerfacecolor": "none", "markersize": 9}, {"marker": "x"})
    for framework, look in zip(("torch", "paddle"), looks, strict=True):
        own = {name: values for name, values in gradients.items() if name.startswith(framework)}
        for label, values in heatmap.distinct(own, Tolerance(1e-4, 1e-4)).items():
            axis.plot(pixels, values, linestyle="", label=label, **look)
