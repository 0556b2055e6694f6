"""The two loss curves, and the distance of each parameter in each step."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from ...core.errors import InputError
from ...models.result.survey import Place, Survey, side_names
from ...render import style
from ...render.style import Picture

_SCALE = LogNorm(1e-8, 1)  # fixed, so that rounding looks alike in every report
_MOST_ROWS_NAMED = 30
_LEAST_GAP = 1e-9  # of the losses, on their logarithmic axis


def first_place(survey: Survey) -> Place | None:
    return min(survey.places, key=lambda place: place.call or 0, default=None)


def losses(survey: Survey) -> Picture:
    """Both curves, and below them their difference, which shows long before the curves part."""
    if not survey.curves:
        raise InputError("the recordings do not both train, so there are no loss curves")
    curves = survey.curves["losses"]
    with style.picture(8, 4.4, "The loss in each step") as figure:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
        looks = [{"color": style.BLUE, "lw": 2.6}, {"color": style.ORANGE, "lw": 1.3}]
        for curve, name, look in zip(curves, side_names(survey.targets), looks, strict=True):
            top.plot(curve, label=name, marker="o" if len(curve) < 3 else None, **look)
        top.set(ylabel="loss")
        shared = min(map(len, curves))
        with np.errstate(all="ignore"):
            gaps = np.abs(curves[1][:shared] - curves[0][:shared]) / np.abs(curves[0][:shared])
        bottom.plot(np.maximum(gaps, _LEAST_GAP), ".-", color=style.GREY, ms=4, lw=1)
        bottom.set(yscale="log", xlabel="step", ylabel="relative difference")
        bottom.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        bottom.minorticks_off()
        for axes in (top, bottom):
            _mark_first(axes, survey, is_labelled=axes is top)
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4, columnspacing=1)
    return figure


def distances(survey: Survey) -> Picture:
    """A heatmap of parameters by steps. A cross marks where a cause first bears on a parameter."""
    if not survey.curves or not survey.curves["distances"].size:
        raise InputError("the recordings do not both update a parameter, so there is nothing to draw")
    names, values, marks = (survey.curves[key] for key in ("parameters", "distances", "marks"))
    height = 1.9 + 0.2 * min(len(names), _MOST_ROWS_NAMED)
    with style.picture(8, height, "How far each parameter is from the baseline's, after each step") as figure:
        axes = figure.add_subplot()
        colours = style.VALUES.with_extremes(bad=style.CALM)
        shown = np.clip(values, _SCALE.vmin, _SCALE.vmax)
        image = axes.imshow(
            shown, colours, LogNorm(_SCALE.vmin, _SCALE.vmax), aspect="auto", interpolation="nearest"
        )
        bar = figure.colorbar(
            image, label="‖other − baseline‖ / ‖baseline‖", format=lambda value, _: f"{value:g}"
        )
        bar.minorticks_off()
        rows = np.unique(np.linspace(0, len(names) - 1, _MOST_ROWS_NAMED).round().astype(int))
        axes.set_yticks(rows, [style.shortened(names[row], 32) for row in rows])
        axes.set(xlabel="step")
        _mark_first(axes, survey, is_labelled=True)
        if (marked := np.flatnonzero(marks >= 0)).size:
            look: dict[str, Any] = {
                "color": "white",
                "mec": style.INK,
                "ms": 7 if len(names) <= _MOST_ROWS_NAMED else 4,
            }
            axes.plot(marks[marked], marked, "X", label="a cause first bears on this parameter", **look)
        if survey.places:
            figure.legend(loc="outside lower center", ncols=2)
    return figure


def _mark_first(axes: Axes, survey: Survey, is_labelled: bool) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if place := first_place(survey):
        label = f"first step that matters: {place.call or 0}, in the stage {place.stage}"
        axes.axvline(place.call or 0, color=style.RED, lw=1.8, label=label if is_labelled else None)
        later = sorted({each.call or 0 for each in survey.places} - {place.call or 0})
        for step in later:
            name = "a further cause begins" if is_labelled and step == later[0] else None
            axes.axvline(step, color=style.RED, lw=1.2, ls="--", label=name)
