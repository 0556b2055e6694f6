"""The picture of a model in lower precision: what each layer costs, and what keeping it gains."""

import math
import os

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...core.errors import InputError
from ...render import style
from ...render.style import Picture
from .costs import errors_left
from .survey import Survey, title

_MOST_DRAWN = 15  # layers
_BAR = 0.38  # of a row's height


def draw(survey: Survey) -> Picture:
    if not survey.costs:
        raise InputError("the two sides do not differ in precision, so no layer has a cost")
    rows = min(len(survey.costs), _MOST_DRAWN)
    baseline, other = (os.path.basename(model) for model in survey.models)
    heading = f"What each layer costs: {other} against {baseline}"
    with style.picture(10, max(3.4, 1.6 + 0.28 * rows), heading) as figure:
        left, right = figure.subplots(1, 2, width_ratios=[3, 2])
        _draw_layers(left, survey, rows)
        _draw_error_left(right, survey, rows)
        for axes in (left, right):
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4)
    return figure


def _draw_layers(axes: Axes, survey: Survey, rows: int) -> None:
    """A bar that stands for NaN or infinity fills its row, and says so."""
    shown = survey.costs[:rows]
    sizes = [x for each in shown for x in (each.cost, each.local) if 0 < x < math.inf] or [1.0]
    low, high = min(sizes) / 3, max(sizes) * 2
    bars = [
        ([each.cost for each in shown], -_BAR / 2, style.RED, "cost: the output's error"),
        ([each.local for each in shown], _BAR / 2, style.SKY, "local: the layer's own error"),
    ]
    for errors, shift, colour, label in bars:
        axes.barh(np.arange(rows) + shift, np.minimum(errors, high), _BAR, color=colour, label=label)
        for row in np.flatnonzero(np.isinf(errors)):
            axes.text(high, row + shift, "not finite ", size=7, ha="right", va="center")
    which = (
        "Each layer" if rows == len(survey.costs) else f"The {rows} costliest of {len(survey.costs)} layers"
    )
    axes.set(xscale="log", xlim=(low, high), ylim=(rows - 0.5, -0.5), xlabel="relative error")
    axes.set_title(f"{which}, if it alone is narrow")
    axes.set_yticks(range(rows), [style.shortened(title(each.layer), 44) for each in shown])
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
    axes.minorticks_off()


def _draw_error_left(axes: Axes, survey: Survey, rows: int) -> None:
    expected = errors_left(sorted(survey.costs, key=lambda each: not each.is_kept))[: rows + 1]
    axes.plot(expected, "o-", color=style.BLUE, ms=3.5, label="expected from the other costs")
    if survey.error is not None:
        axes.plot(0, survey.error, "D", color=style.INK, mfc="none", ms=8, label="measured")
    kept = sum(each.is_kept for each in survey.costs)
    if survey.error_if_kept is not None and kept <= rows:
        axes.plot(kept, survey.error_if_kept, "D", color=style.INK, mfc="none", ms=8)
    axes.set(title="The error that is left", xlabel="layers left in float32")
    axes.set(ylabel="the output's relative error", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
