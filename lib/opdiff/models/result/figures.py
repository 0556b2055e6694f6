"""The error by depth, a place's heatmap, and a walk through the layers."""

import math
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...render import heatmap, style
from ...render.style import Picture
from ...worker.measure import Tolerance
from .survey import Place, Step, Survey, title

_LABELLED = 8
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}


def by_depth(survey: Survey, marked: int | None = None) -> Picture:
    steps = survey.steps
    if not steps:
        raise InputError("no layer was compared, so there is nothing to draw")
    errors = [x for step in steps for x in (step.local, step.accumulated) if x and math.isfinite(x)]
    rounding = survey.rounding or 1e-7
    low = min([*errors, rounding]) / 4
    high = (
        max([*errors, *(x.error for x in survey.places if x.error and math.isfinite(x.error)), rounding * 10])
        * 40
    )

    def heights(values: list[float | None]) -> np.ndarray:
        return np.clip([np.nan if x is None else x for x in values], low * 1.3, high / 1.3)

    with style.picture(9, 3.9, f"Error by depth: {survey.models[1]} against {survey.models[0]}") as figure:
        axes = figure.add_subplot(yscale="log", ylim=(low, high), xlim=(-1, len(steps)))
        axes.axhspan(low, rounding, color=style.SKY, alpha=0.22, lw=0, label="rounding")
        accumulated = heights([step.accumulated for step in steps])
        axes.plot(accumulated, color=style.GREY, lw=1.3, label="accumulated: the model left to itself")
        local = heights([step.local for step in steps])
        axes.plot(local, "o", color=style.BLUE, ms=3.5, label="local: on the baseline's inputs")
        _mark_places(axes, survey, low, high)
        if marked is not None:
            axes.axvline(marked, color=style.INK, lw=0.8)
        ticks = np.unique(np.linspace(0, len(steps) - 1, 14).round().astype(int))
        axes.set_xticks(
            ticks, [style.shortened(title(steps[n].layer), 22) for n in ticks], rotation=30, ha="right"
        )
        axes.set(xlabel="layers, in the order in which they finish", ylabel="‖other − baseline‖ / ‖baseline‖")
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4)
    return figure


def _mark_places(axes: Any, survey: Survey, low: float, high: float) -> None:
    positions = {step.layer: n for n, step in reversed(list(enumerate(survey.steps)))}
    for number, place in enumerate(survey.places):
        first = positions.get(place.layer, len(survey.steps) - 1)
        points = [(first, float(np.clip(place.error or high, low, high / 8)))]
        points += [
            (positions[x], survey.steps[positions[x]].local or low)
            for x in place.also
            if x in positions and not place.function and place.direction == "forward"
        ]
        shape = "o" if place.direction == "forward" else "v"
        axes.plot(*zip(*points, strict=True), shape, color=style.RED, ms=7, label=None if number else "place")
        if number < _LABELLED:
            name = style.shortened(title(place.layer), 28) + (
                " (backward)" if place.direction == "backward" else ""
            )
            side = (
                "right"
                if first > 0.8 * len(survey.steps)
                else "left"
                if first < 0.1 * len(survey.steps)
                else "center"
            )
            offset = (0, 7 + 10 * (number % 2))
            axes.annotate(
                name, points[0], offset, textcoords="offset points", ha=side, color=style.RED, bbox=_BACKING
            )


def of_place(place: Place) -> Picture:
    if not place.tensors:
        raise InputError(f"{title(place.layer)} has no tensor to draw: {'; '.join(place.hints)}")
    role = "gradient" if place.direction == "backward" else "values"
    return _side_by_side(dict(place.tensors), f"{title(place.layer)}: {role}, on the baseline's inputs")


def of_step(survey: Survey, step: Step) -> Picture | None:
    """A place's whole tensors, or else the patch that was kept."""
    for place in survey.places:
        if place.layer == step.layer and place.tensors and place.direction == "forward":
            return of_place(place)
    names = survey.targets if len(set(survey.targets)) == 2 else ("baseline", "other")
    sides = dict(zip(names, step.patches, strict=False))
    label = f"{title(step.layer)}: its output around the worst element"
    return heatmap.draw(sides, Tolerance.of(step.patches[0].dtype), label) if sides else None


def _side_by_side(sides: dict[str, np.ndarray], label: str) -> Picture:
    """A mistake may be smaller than float32's tolerance, and must still show."""
    first, second = sides.values()
    tolerance = Tolerance.of(first.dtype)
    if first.shape == second.shape and first.size and first.dtype.kind == "f":
        gaps = np.nan_to_num(np.abs(second - first), posinf=0)
        tolerance = Tolerance(0.0, float(f"{min(1e-5, gaps.max() / 100):.1g}"))
    return heatmap.draw(sides, tolerance, label)
