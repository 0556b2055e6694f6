"""Widgets that pick a target, a tensor, a slice and a tolerance, and read the values at an element."""

from typing import Any

import ipywidgets as widgets
import numpy as np

from .. import operators
from ..analysis.diagnosis import Diagnosis
from ..worker.measure import Tolerance, difference_of
from . import heatmap
from .blocks import table
from .tables import upstream_note


class Explorer(widgets.VBox):
    """Shows one tensor of one target beside the baseline's, and redraws it when a control changes."""

    def __init__(self, diagnosis: Diagnosis, target: str, tensor: str) -> None:
        self._diagnosis = diagnosis
        self._runs = {run.name: run for run in diagnosis.runs if run.outcome.ok}
        self._first = diagnosis.baseline if diagnosis.baseline.outcome.ok else next(iter(self._runs.values()))
        self.target = widgets.Dropdown(options=list(self._runs), value=target, description="target")
        self.tensor = widgets.Dropdown(
            options=list(self._runs[target].outcome.tensors), value=tensor, description="tensor"
        )
        self.rtol, self.atol = (
            widgets.BoundedFloatText(min=0, max=1e300, step=None, description=name)
            for name in ("rtol", "atol")
        )
        self.index = widgets.Box(layout={"flex_flow": "row wrap"})
        self.reading, self.image = (
            widgets.HTML(),
            widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"}),
        )
        self.worst = widgets.Button(description="Go to the worst")
        rows = [widgets.HBox([self.target, self.tensor]), widgets.HBox([self.rtol, self.atol, self.worst])]
        super().__init__([*rows, self.index, self.reading, self.image])
        self._settling, self._shown = False, ""
        self._choose()
        self.worst.on_click(self._go_to_worst)
        for control in (self.target, self.tensor):
            control.observe(self._choose, "value")
        for control in (self.rtol, self.atol):
            control.observe(self._draw, "value")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """An export that cannot run widgets falls back on the picture."""
        return {
            **super()._repr_mimebundle_(**options),
            "image/png": bytes(self.image.value),
            "text/plain": "Explorer",
        }

    def _sides(self) -> dict[str, np.ndarray]:
        runs = (self._first, self._runs[self.target.value])
        return {run.name: run[self.tensor.value] for run in runs if self.tensor.value in run.outcome.tensors}

    def _choose(self, change: object = None) -> None:
        """Another target keeps the tolerance and the element. Another tensor starts from its own."""
        if self._settling:
            return
        self._settling, case = True, self._diagnosis.case
        names, wanted = list(self._runs[self.target.value].outcome.tensors), self.tensor.value
        self.tensor.options = names
        self.tensor.value = wanted if wanted in names else names[0]
        if is_new := self.tensor.value != self._shown:
            first = next(iter(self._sides().values()))
            self.rtol.value, self.atol.value = Tolerance.of(first.dtype, case.rtol, case.atol)
        self._settling, self._shown = False, self.tensor.value
        self._go_to(self._worst_element() if is_new else self._element())

    def _element(self) -> tuple[int, ...]:
        return tuple(slider.value for slider in self.index.children)

    def _worst_element(self) -> tuple[int, ...]:
        sides, tolerance = list(self._sides().values()), Tolerance(self.rtol.value, self.atol.value)
        if sides[0].shape != sides[-1].shape:
            return ()
        return difference_of(sides[0], sides[-1], tolerance).worst_index or ()

    def _go_to_worst(self, button: object) -> None:
        self._go_to(self._worst_element() or self._element())

    def _go_to(self, element: tuple[int, ...]) -> None:
        """Moves the sliders to that element, or as near to it as the tensors reach."""
        rank = max(side.ndim for side in self._sides().values())
        shape = np.max([side.shape for side in self._sides().values() if side.ndim == rank], 0).tolist()
        labels = operators.axes(self._diagnosis.case, self.tensor.value) or [f"axis {n}" for n in range(rank)]
        self.index.children = [
            widgets.IntSlider(
                position, 0, max(size - 1, 0), description=label, continuous_update=False, disabled=size < 2
            )
            for position, size, label in zip(
                element if len(element) == rank else (0,) * rank, shape, labels, strict=False
            )
        ]
        for slider in self.index.children:
            slider.observe(self._draw, "value")
        self._draw()

    def _draw(self, change: object = None) -> None:
        if self._settling:
            return
        sides, name = self._sides(), self.tensor.value
        index, tolerance = self._element(), Tolerance(self.rtol.value, self.atol.value)
        axes, note = operators.axes(self._diagnosis.case, name), upstream_note(self._diagnosis, name)
        self.image.value = heatmap.draw(sides, tolerance, name, axes, index, note=note)._repr_png_()
        rows = [[label, _at(array, index)] for label, array in sides.items()]
        first, *others = sides.values()
        if others and first.shape == others[0].shape:
            rows.append(
                [
                    "past the tolerance",
                    f"{difference_of(first, others[0], tolerance).mismatched:,} of {first.size:,} elements",
                ]
            )
        self.reading.value = table(["", f"{name}{list(index)}"], rows)._repr_html_()


def _at(array: np.ndarray, index: tuple[int, ...]) -> str:
    exists = len(index) == array.ndim and all(np.less(index, array.shape))
    return str(array[index]) if exists else "no such element"
