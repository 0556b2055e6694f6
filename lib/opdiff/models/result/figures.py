"""The error by depth, a place's heatmap, and a walk through the layers."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from ...core.errors import InputError
from ...render import heatmap, style
from ...render.style import Picture
from ...worker.measure import Tolerance
from .survey import Place, Step, Survey, side_names, title

_LABELLED = 8  # places that get their name in the figure
_TICKS = 14
_USUAL_ROUNDING = 1e-7  # for the band, where none was measured
_LOOSEST_HEATMAP = 1e-5  # the absolute difference that a place's heatmap always shows
_SHARE_OF_THE_WORST = 0.01  # it also shows a difference of this share of the largest one
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}


def by_depth(survey: Survey, marked: int | None = None) -> Picture:
    """The local and the accumulated error of each step. A line marks the step at the position `marked`."""
    steps = survey.steps
    if not steps:
        raise InputError("no layer was compared, so there is nothing to draw")
    rounding = survey.rounding or _USUAL_ROUNDING
    low, high = _range(survey, rounding)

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
        ticks = np.unique(np.linspace(0, len(steps) - 1, _TICKS).round().astype(int))
        axes.set_xticks(
            ticks, [style.shortened(title(steps[n].layer), 22) for n in ticks], rotation=30, ha="right"
        )
        axes.set(xlabel="layers, in the order in which they finish", ylabel="‖other − baseline‖ / ‖baseline‖")
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4)
    return figure


def _range(survey: Survey, rounding: float) -> tuple[float, float]:
    """The ends of the logarithmic axis, with room above the errors for the places' names."""
    of_steps = _drawable(error for step in survey.steps for error in (step.local, step.accumulated))
    of_places = _drawable(place.error for place in survey.places)
    return min([*of_steps, rounding]) / 4, max([*of_steps, *of_places, rounding * 10]) * 40


def _drawable(errors: Iterable[float | None]) -> list[float]:
    return [error for error in errors if error and math.isfinite(error)]


def _mark_places(axes: Axes, survey: Survey, low: float, high: float) -> None:
    """Draw each place as a red point, at its layer's first step, and name the first few."""
    positions = {step.layer: n for n, step in reversed(list(enumerate(survey.steps)))}
    for number, place in enumerate(survey.places):
        is_forward = place.direction == "forward"
        first = positions.get(place.layer, len(survey.steps) - 1)
        points = [(first, float(np.clip(place.error or high, low, high / 8)))]
        if is_forward and not place.function:  # then the error at the layer's output is that of the cause
            others = (positions[layer] for layer in place.also if layer in positions)
            points += [(position, survey.steps[position].local or low) for position in others]
        marker, label = "o" if is_forward else "v", None if number else "place"
        axes.plot(*zip(*points, strict=True), marker, color=style.RED, ms=7, label=label)
        if number >= _LABELLED:
            continue
        name = style.shortened(title(place.layer), 28)
        axes.annotate(
            name if is_forward else f"{name} (backward)",
            points[0],
            (0, 7 + 10 * (number % 2)),  # neighbours take turns on two lines
            textcoords="offset points",
            ha=_alignment(first / len(survey.steps)),
            color=style.RED,
            bbox=_BACKING,
        )


def _alignment(share_of_width: float) -> str:
    """How to align a name so that it stays inside the figure."""
    if share_of_width > 0.8:
        return "right"
    return "left" if share_of_width < 0.1 else "center"


def of_place(place: Place) -> Picture:
    """A heatmap of what each side gave at the place."""
    if not place.tensors:
        raise InputError(f"{title(place.layer)} has no tensor to draw: {'; '.join(place.hints)}")
    role = "gradient" if place.direction == "backward" else "values"
    return _side_by_side(dict(place.tensors), f"{title(place.layer)}: {role}, on the baseline's inputs")


def of_step(survey: Survey, step: Step) -> Picture | None:
    """A step's heatmap: of its whole tensors if it is a place, or else of the part that was kept."""
    for place in survey.places:
        if place.layer == step.layer and place.tensors and place.direction == "forward":
            return of_place(place)
    sides = dict(zip(side_names(survey.targets), step.patches, strict=False))
    label = f"{title(step.layer)}: its output around the worst element"
    return heatmap.draw(sides, Tolerance.of(step.patches[0].dtype), label) if sides else None


def _side_by_side(sides: dict[str, np.ndarray], label: str) -> Picture:
    """A heatmap whose tolerance shows the mistake, even if that is smaller than float32's usual one."""
    first, second = sides.values()
    tolerance = Tolerance.of(first.dtype)
    if first.shape == second.shape and first.size and first.dtype.kind == "f":
        gaps = np.nan_to_num(np.abs(second - first), posinf=0)
        tolerance = Tolerance(0.0, float(f"{min(_LOOSEST_HEATMAP, gaps.max() * _SHARE_OF_THE_WORST):.1g}"))
    return heatmap.draw(sides, tolerance, label)
