"""The result that `locate` returns, with the methods that write, draw and show it."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis import wording
from ...core import output, progress, words
from ...core.errors import InputError
from ...formats import casefile, storage
from ...render.blocks import Block
from ...render.tabled import Tabled
from . import saving
from .survey import Place, Step, Survey, abridged, title

if TYPE_CHECKING:
    from ...render.style import Picture
    from .walk import Walk

__all__ = ["Located", "Place", "Step"]

_RESULT = "result.opdiff"
_MARKS = {_RESULT: storage.MARK}
_LONGEST_FOLDER = 100  # characters of a layer's path that name its folder
_MOST_COSTS_SHOWN = 10


def require_free(folder: Path) -> None:
    """Fail before the work, if its result could not be written there."""
    output.require_free(folder, [_RESULT], _MARKS)


class Located(Tabled, Survey):
    """The places where two sides part. In a terminal or a notebook it shows as a table."""

    def write(self, folder: str | os.PathLike[str]) -> "Located":
        """Write each place's case, and the whole result. What is returned knows the cases' files."""
        places = []
        with output.together(Path(folder), marks=_MARKS) as draft_of:
            result = draft_of(_RESULT)
            for file, content in self.files.items():
                draft_of(file).write_bytes(content)
            for name, place in self._by_folder(Path(folder)).items():
                if place.case:
                    casefile.write_drafts(place.case, draft_of, f"{name}/case.toml")
                for file, content in place.files.items():
                    draft_of(f"{name}/{file}").write_bytes(content)
                # A place of a saved model has no case. Its first file is the smallest model that shows it.
                first = "case.toml" if place.case else next(iter(place.files), None)
                places.append(replace(place, case_file=f"{name}/{first}" if first else None))
            written = replace(self, places=tuple(places))
            saving.write(written, result)
        return written

    def _by_folder(self, folder: Path) -> dict[str, Place]:
        """Each place under the first name where none of the user's files is in the way."""
        chosen: dict[str, Place] = {}
        for place in self.places:
            free = (name for name in _folder_names(place) if name not in (_RESULT, *self.files, *chosen))
            chosen[next(name for name in free if _has_room(folder, name, place))] = place
        return chosen

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result alone into one file, which `opdiff.load` opens."""
        with output.named_file(Path(path)) as draft:
            saving.write(self, draft)

    def depth(self) -> "Picture":
        """The error by depth: local beside accumulated, over the band of rounding."""
        from . import figures

        return figures.by_depth(self)

    def cost_chart(self) -> "Picture":
        """Each narrow layer's cost beside its local error, and the error that is left as layers are kept."""
        from . import cost_figure

        return cost_figure.draw(self)

    def heatmap(self, place: str | int = 0) -> "Picture":
        """What each side gave at a place, on the same inputs."""
        from . import figures

        if not self.places:
            raise InputError("there is no place to draw")
        return figures.of_place(self[place])

    def explore(self) -> "Walk | Picture":
        """A widget that walks through the layers. A headless run gets the figure that it starts with."""
        if os.environ.get(progress.RELAY) or not self.steps:
            return self.depth()
        from .walk import Walk

        return Walk(self)

    def _table(self) -> Block:
        sides = [f"{model} on {target}" for model, target in zip(self.models, self.targets, strict=True)]
        columns = ["Layer", "Other side", "Pass", "Error", "Why", "Case"]
        rows = [_row(place, self._heading(place)) for place in self.places]
        used = [n for n in range(len(columns)) if any(row[n] for row in rows)]
        kept = [[row[n] for n in used] for row in [columns, *rows]]
        return Block(f"{sides[1]} against {sides[0]}", kept[0], kept[1:], self._lines_below())

    def _heading(self, place: Place) -> str:
        """The place's layer, with a count of the others that have its cause."""
        return f"{title(place.layer)} and {len(place.also)} more" if place.also else title(place.layer)

    def _lines_below(self) -> list[str]:
        """What stands below the table: the verdict, the fixes, the faults, the notes and what did not run."""
        found = words.count(len(self.places), "place") if self.places else "no place found"
        lines = [f"{self.verdict}: {found}."]
        for place in self.places:
            if place.fix:
                where = f" at {place.source}" if place.source else ""
                # The layers of a Sequential are numbers, which would read as those of a list.
                what = re.sub(r"^(?=\d)", "layer ", self._heading(place))
                lines.append(f"To fix {what}{where}: {place.fix.words()}")
        for fault in self.at_fault:
            # A model has no formula of the user's. Its reference is exact arithmetic.
            kind = "not the exact result" if fault.kind == "reference" else wording.kinds([fault.kind])
            lines.append(f"{fault.target} is at fault ({kind}): {fault.reason}")
        lines += [*self._lines_of_costs(), *self.notes]
        if self.unpaired:
            sides = zip(("the baseline's", "the other's"), self.unpaired_by_side, strict=True)
            by_side = "; ".join(f"{owner} {abridged(paths)}" for owner, paths in sides if paths)
            lines.append(
                f"Not paired, and covered by the enclosing layer: {by_side or abridged(self.unpaired)}."
            )
        return lines + [f"Not run: {reason}" for reason in self.not_run]

    def _lines_of_costs(self) -> Iterator[str]:
        """The costliest layers, one a line, and then the layers to keep."""
        if not self.costs:
            return
        shown = self.costs[:_MOST_COSTS_SHOWN]
        which = (
            f"the {len(shown)} costliest of {len(self.costs)} layers"
            if self.costs[len(shown) :]
            else "each layer"
        )
        yield f"The output's error if only one layer is narrow, for {which}:"
        width = max(len(title(each.layer)) for each in shown)
        for each in shown:
            errors = f"cost {_error(each.cost):8}  local error {_error(each.local)}"
            yield f"  {title(each.layer):{width}}  {errors}"
        if self.keep:
            yield f"Keep in float32: {json.dumps(list(self.keep), ensure_ascii=False)}"
        if self.keep and self.error is not None and self.error_if_kept is not None:
            before, after = _error(self.error), _error(self.error_if_kept)
            yield f"In a run with those kept, the error went from {before} to {after}."


def _error(error: float) -> str:
    return words.number(error, 2) if math.isfinite(error) else "infinite"


def _row(place: Place, heading: str) -> list[str]:
    why = list(place.hints)
    if place.function:
        why.insert(0, f"{place.function} at {place.source}" if place.source else place.function)
    if place.also:
        why.append(f"the same in {abridged(place.also)}")
    return [
        heading,
        title(place.other) if place.other != place.layer else "",
        place.direction,
        "" if place.error is None else words.number(place.error, 2),
        "; ".join(why),
        place.case_file or "",
    ]


def _folder_names(place: Place) -> Iterator[str]:
    """The names that the place's folder may have, without end, the best first."""
    stem = re.sub(r"[^\w.-]+", "_", place.layer).strip("._-")[-_LONGEST_FOLDER:] or place.stage or "model"
    if place.direction == "backward":
        stem += "-backward"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def _has_room(folder: Path, name: str, place: Place) -> bool:
    """Whether the place can be written under that name without replacing a file of the user's."""
    if os.path.lexists(folder / name) and not (folder / name).is_dir():
        return False
    of_case = ["case.toml", *(f"{key}.npy" for key in place.case.inputs)] if place.case else []
    return not output.users_files(folder, [f"{name}/{file}" for file in (*of_case, *place.files)])
