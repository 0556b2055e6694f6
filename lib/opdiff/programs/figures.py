"""The picture of stages by calls, and two inputs side by side."""

import math
from typing import get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from ..core import words
from ..core.errors import InputError
from ..models.result.figures import side_by_side
from ..models.result.survey import Place, Stage, StageCell, Status, Survey
from ..render import style
from ..render.style import Picture
from .inputs.pictures import Batch

_LOOKS: dict[Status, tuple[str, str]] = {  # the colour, and the legend
    "agree": ("#d8efe6", "equal"),
    "rounding": ("#cfe8f7", "no difference that matters"),
    "differs": (style.RED, "differs"),
    "follows": ("#f8dcb4", "follows from an earlier difference"),
    "not compared": ("#e4e7ea", "not compared"),
}
_MOST_NUMBERED = 12  # calls, beyond which a cell has no room for its error
_MOST_TICKS = 20


def stages_by_calls(survey: Survey) -> Picture:
    if not survey.stages:
        raise InputError("no call was compared, so there is nothing to draw")
    models = list(dict.fromkeys(cell.model for cell in survey.stages))
    drawn = {(cell.model, cell.stage) for cell in survey.stages}
    rows = [(model, stage) for model in models for stage in get_args(Stage) if (model, stage) in drawn]
    calls = max(cell.call for cell in survey.stages) + 1
    title = f"Stages by calls: {survey.models[1]} against {survey.models[0]}"
    with style.picture(8, 1.7 + 0.3 * len(rows), title) as figure:
        # A few calls get cells of the size that ten would have.
        axes = figure.add_subplot(xlim=(-0.5, max(calls, 6) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        for cell in survey.stages:
            _draw_cell(axes, cell, rows.index((cell.model, cell.stage)), calls)
        handles = [
            Patch(facecolor=colour, label=label)
            for status, (colour, label) in _LOOKS.items()
            if any(cell.status == status for cell in survey.stages)
        ]
        if first := next(
            (x for x in survey.places if (x.model, x.stage) in rows and x.call is not None), None
        ):
            corner = (first.call or 0) - 0.5, rows.index((first.model, first.stage)) - 0.5
            outline = Rectangle(corner, 1, 1, fill=False, edgecolor=style.INK, lw=2, clip_on=False, zorder=3)
            axes.add_patch(outline)
            handles.append(Patch(fill=False, edgecolor=style.INK, lw=2, label="where they first part"))
        names = [f"{style.shortened(model, 28)}: {stage}" if models[1:] else stage for model, stage in rows]
        axes.set_yticks(range(len(rows)), names)
        axes.set_xticks(range(0, calls, math.ceil(calls / _MOST_TICKS)))
        has_numbers = calls <= _MOST_NUMBERED and any(cell.error for cell in survey.stages)
        axes.set_xlabel(
            "call"
            + (
                "; a number is the relative error of the input, or of the model's output"
                if has_numbers
                else ""
            ),
            loc="left",
        )
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure


def _draw_cell(axes: Axes, cell: StageCell, row: int, calls: int) -> None:
    has_room = calls <= _MOST_NUMBERED
    colour, corner = _LOOKS[cell.status][0], (cell.call - 0.5, row - 0.5)
    axes.add_patch(Rectangle(corner, 1, 1, facecolor=colour, edgecolor="white", lw=1.5 if has_room else 0.2))
    if has_room and cell.error and math.isfinite(cell.error):
        ink = "white" if cell.status == "differs" else style.INK
        axes.text(cell.call, row, words.number(cell.error, 2), ha="center", va="center", color=ink, size=8)


def of_input(place: Place) -> Picture:
    """Images are shown as images, each stretched over its own range. Anything else gets a heatmap."""
    batches = {name: batch for name, x in place.tensors.items() if (batch := Batch.of(np.real(x)))}
    if len(batches) < 2:
        return side_by_side(dict(place.tensors), f"The input of {place.model}")
    a, b = (np.nan_to_num(batch.pixels) for batch in batches.values())
    is_comparable = a.shape == b.shape
    sample = int(np.abs(a - b).max((0, 2, 3)).argmax()) if is_comparable else 0
    which = f", sample {sample}" if a.shape[1] > 1 else ""
    with style.picture(8, 3.4, f"The input of {place.model} in call {place.call}{which}") as figure:
        panels = figure.subplots(1, 2 + is_comparable)
        for axes, name, pixels in zip(panels, batches, (a, b), strict=False):
            shown = np.moveaxis(pixels[:3, sample], 0, 2)
            least, most = shown.min(), shown.max()
            stretched = (shown - least) / ((most - least) or 1)
            axes.imshow(
                stretched if len(pixels) > 1 else stretched[..., 0], cmap="gray", interpolation="nearest"
            )
            axes.set_title(f"{style.shortened(name, 30)}\nfrom {words.number(least)} to {words.number(most)}")
        if is_comparable:
            image = panels[2].imshow(np.abs(a - b)[:, sample].max(0), cmap=style.VALUES, vmin=0)
            panels[2].set_title("the largest difference\nover the channels")
            figure.colorbar(image, ax=panels[2], shrink=0.7)
    return figure
