"""A widget that walks through the layers."""

from typing import Any

import ipywidgets as widgets

from ...core import words
from ...render.blocks import Block
from . import figures
from .survey import Survey, title


class Walk(widgets.VBox):
    """Shows one step at a time: its errors, its hints and its heatmap. It starts at the first place."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        names = [step.layer for step in survey.steps]
        start = next((names.index(place.layer) for place in survey.places if place.layer in names), 0)
        options = [(title(name), position) for position, name in enumerate(names)]
        self.layer = widgets.Dropdown(options=options, value=start, description="layer")
        self.depth = widgets.IntSlider(start, 0, len(names) - 1, description="depth", continuous_update=False)
        self.reading = widgets.HTML()
        self.overview, self.image = (
            widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
            for _ in range(2)
        )
        super().__init__([widgets.HBox([self.layer, self.depth]), self.reading, self.overview, self.image])
        widgets.link((self.layer, "value"), (self.depth, "value"))
        self.depth.observe(self._draw, "value")
        self._draw()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """An export that cannot run widgets falls back on the picture."""
        picture = {"image/png": bytes(self.overview.value), "text/plain": "Walk"}
        return {**super()._repr_mimebundle_(**options), **picture}

    def _draw(self, change: object = None) -> None:
        survey, step = self._survey, self._survey.steps[self.depth.value]
        errors = ["" if x is None else words.number(x, 2) for x in (step.local, step.exact, step.accumulated)]
        columns = ["Layer", "Other side", "Kind", "Paired by", "Local error", "In float64", "Accumulated"]
        row = [title(step.layer), title(step.other), step.kind, step.paired_by, *errors]
        hints = [hint for place in survey.places if step.layer in place.layers for hint in place.hints]
        self.reading.value = Block("", columns, [row], hints)._repr_html_()
        self.overview.value = figures.by_depth(survey, self.depth.value)._repr_png_()
        picture = figures.of_step(survey, step)
        self.image.value = picture._repr_png_() if picture else b""
        self.image.layout.display = None if picture else "none"
