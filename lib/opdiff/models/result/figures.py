"""The error by depth, a place's heatmap, and a walk through the layers."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ...core import words
from ...core.errors import InputError
from ...render import heatmap, stops, style
from ...render.style import Picture
from ...worker.measure import Tolerance
from . import advice, hints
from .survey import Place, Step, Survey, side_names, title

_LABELLED = 8  # places that get their name in the figure
_TICKS = 14
_LETTER_WIDTH, _LINE_HEIGHT = 0.0095, 0.075  # of a name, as shares of the panel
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
        axes.plot(accumulated, color=style.GREY, lw=1.3, label="accumulated: left to itself")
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
        figure.legend(loc="outside lower center", ncols=5, columnspacing=1, handletextpad=0.4)
    return figure


def _range(survey: Survey, rounding: float) -> tuple[float, float]:
    """The ends of the logarithmic axis, with room above the errors for the places' names."""
    of_steps = _drawable(error for step in survey.steps for error in (step.local, step.accumulated))
    of_places = _drawable(place.error for place in survey.places)
    return min([*of_steps, rounding]) / 4, max([*of_steps, *of_places, rounding * 10]) * 40


def _drawable(errors: Iterable[float | None]) -> list[float]:
    return [error for error in errors if error and math.isfinite(error)]


def _mark_places(axes: Axes, survey: Survey, low: float, high: float) -> None:
    """Draws one red point for each place, and a ring at each further layer that has the same cause."""
    positions = {step.layer: n for n, step in reversed(list(enumerate(survey.steps)))}
    repeats, taken = list[tuple[int, float]](), list[Bbox]()
    places = [place for place in survey.places if place.is_in_model]
    for number, place in enumerate(places):
        is_forward = place.direction == "forward"
        first = positions.get(place.layer, len(survey.steps) - 1)
        point = first, float(np.clip(place.error or high, low, high / 8))
        label = (
            None
            if number
            else words.count(len(places), "place") + " in the model" * (len(places) < len(survey.places))
        )
        axes.plot(*point, "o" if is_forward else "v", color=style.RED, ms=7, label=label)
        if number < _LABELLED:
            _name(axes, _label(survey, place), point, taken)
        others = (positions[layer] for layer in place.also if is_forward and layer in positions)
        repeats += [(n, float(np.clip(survey.steps[n].local or low, low, high / 8))) for n in others]
    if repeats:
        look: dict[str, Any] = {"markerfacecolor": "none", "markeredgecolor": style.RED, "ms": 7}
        axes.plot(*zip(*repeats, strict=True), "o", label="the same cause again", **look)


def _label(survey: Survey, place: Place) -> str:
    name = style.shortened(survey.label(place.layer), 28)
    if how := advice.stops(place):
        return f"{name}: {side_names(survey.targets)[advice.side_that_stops(survey, place)]} {how}"
    is_off_the_scale = place.error is None or not math.isfinite(place.error)
    notes = ["backward" * (place.direction == "backward"), "no finite error" * is_off_the_scale]
    return ", ".join(filter(None, [name, *notes]))


def _name(axes: Axes, name: str, point: tuple[int, float], taken: list[Bbox]) -> None:
    """Writes a name beside its point, on the first line where no other stands. `taken` gains its room."""
    x, y = (axes.transData + axes.transAxes.inverted()).transform(point)
    alignment, width = _alignment(x), len(name) * _LETTER_WIDTH
    left = x - width * {"left": 0, "center": 0.5, "right": 1}[alignment]
    for line in (0.6, 1.6, -1.5, -2.5):
        room = Bbox.from_bounds(left, y + line * _LINE_HEIGHT, width, 0.9 * _LINE_HEIGHT)
        if room.y0 > 0 and not room.count_overlaps(taken):
            taken.append(room)
            look: dict[str, Any] = {"ha": alignment, "color": style.RED, "bbox": _BACKING}
            axes.text(x, room.y0, name, transform=axes.transAxes, **look)
            return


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
    if place.stage == "update":
        return side_by_side(dict(place.tensors), f"The update in step {place.call}, from the same gradients")
    fed = ", on the baseline's inputs" if place.stage in (None, "model") else ""
    return side_by_side(
        dict(place.tensors), f"{'Layer ' * place.layer[:1].isdigit()}{title(place.layer)}: {role}{fed}"
    )


def of_stop(survey: Survey) -> Picture | None:
    """Shows which side stopped, and how. It gives None if both ran to the end."""
    place = next((each for each in survey.places if advice.stops(each)), None)
    if not place:
        return None
    cause = next(each for each in place.causes if isinstance(each, hints.Stops))
    endings = dict.fromkeys(names := side_names(survey.targets), "")
    endings[names[advice.side_that_stops(survey, place)]] = f"{cause.how}: {cause.detail}"
    return stops.draw(endings, f"{title(place.layer)}: one side gives no result")


def of_step(survey: Survey, step: Step) -> Picture | None:
    """A step's heatmap: of its whole tensors if it is a place, or else of the part that was kept."""
    for place in survey.places:
        if place.layer == step.layer and place.tensors and place.direction == "forward":
            return of_place(place)
    sides = dict(zip(side_names(survey.targets), step.patches, strict=False))
    label = f"{title(step.layer)}: its output around the worst element"
    return heatmap.draw(sides, Tolerance.of(step.patches[0].dtype), label) if sides else None


def side_by_side(sides: dict[str, np.ndarray], label: str) -> Picture:
    """A heatmap whose tolerance shows the mistake, even if that is smaller than float32's usual one."""
    first, second = sides.values()
    tolerance = Tolerance.of(first.dtype)
    if first.shape == second.shape and first.size and first.dtype.kind == "f":
        gaps = np.nan_to_num(np.abs(second - first), posinf=0)
        tolerance = Tolerance(0.0, float(f"{min(_LOOSEST_HEATMAP, gaps.max() * _SHARE_OF_THE_WORST):.1g}"))
    return heatmap.draw(sides, tolerance, label)
