"""What `locate` returns for recordings."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..core.errors import InputError
from ..models.result.located import Located, Place
from ..render.blocks import Block

if TYPE_CHECKING:
    from ..render.style import Picture


@dataclass(frozen=True, eq=False, repr=False)
class ComparedPrograms(Located):
    """Its places have a stage and a call, and it has a picture of the stages by calls."""

    def stage_map(self) -> "Picture":
        """Each stage of each call, with the first that differs marked."""

        from .figures import stages_by_calls

        return stages_by_calls(self)

    def loss_curves(self) -> "Picture":
        """Of two training runs: both losses in each step, and their difference."""
        from .training import figures

        return figures.losses(self)

    def drift_map(self) -> "Picture":
        """Of two training runs: parameters by steps, with the first step that matters marked."""
        from .training import figures

        return figures.distances(self)

    def heatmap(self, place: str | int = 0) -> "Picture":
        """For an input that is an image, the two pictures and their difference."""
        from .figures import of_input

        if not self.places:
            raise InputError("there is no place to draw")
        found = self[place]
        return of_input(found) if found.stage == "input" and found.tensors else super().heatmap(place)

    def depth(self) -> "Picture":
        """Of the first model that has a place inside it."""
        inside = [place for place in self.places if place.stage in ("weights", "mode", "model", "state")]
        return Located.depth(replace(self, places=[x for x in inside if x.model == inside[0].model]))

    def _heading(self, place: Place) -> str:
        has_several = len({cell.model for cell in self.stages}) > 1
        if place.stage == "input":
            return f"the input of {place.model}"
        if not place.layer and place.stage not in ("model", "weights", "mode", "state"):
            return f"the {place.stage}"
        own = super()._heading(place)
        return (
            place.model
            if not place.layer and place.model
            else f"{own} of {place.model}"
            if has_several
            else own
        )

    def _table(self) -> Block:
        block = super()._table()
        if not self.places:
            return block
        rows = [
            [place.stage or "", str(place.call), *row]
            for place, row in zip(self.places, block.rows, strict=True)
        ]
        columns = ["Stage", "Call", *("Where" if name == "Layer" else name for name in block.columns)]
        kept = [n for n, name in enumerate(columns) if name != "Pass"]
        return replace(
            block, columns=[columns[n] for n in kept], rows=[[row[n] for n in kept] for row in rows]
        )
