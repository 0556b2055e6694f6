"""What a notebook holds: analysis data, with methods that hand it to `render`.

Figures and widgets are imported when first asked for, so that commands start quickly.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from . import operators
from .analysis.diagnosis import Diagnosis, Run
from .analysis.history import Timeline
from .core import progress, words
from .core.case import Case
from .core.errors import InputError, require_known, unknown
from .core.target import Target
from .core.tensors import Name
from .core.tensors import parse as parse_name
from .core.vocabulary import VERDICTS
from .formats import storage
from .render import tables
from .render.blocks import Block
from .render.tabled import Tabled
from .repro.reproduction import Reproduction
from .worker.measure import Tolerance

if TYPE_CHECKING:
    from .render.explore import Explorer
    from .render.style import Picture


class Result(Tabled, Diagnosis):
    """One case on several targets. `result["paddle"]["out"]` is a tensor."""

    def __getitem__(self, target: str | Target) -> Run:
        for run in self.runs:
            if target in (run.name, run.outcome.target):
                return run
        raise unknown("target", str(target), [run.name for run in self.runs])

    @property
    def tensors(self) -> list[Name]:
        """The names of the tensors that any target returned."""
        return list(dict.fromkeys(name for run in self.runs for name in run.outcome.tensors))

    def on(self, framework: str, *routes: str) -> list[Run]:
        """The runs of one framework: all of them, or those on these routes."""
        runs = (run for run in self.runs if run.outcome.target.framework == framework)
        return [run for run in runs if not routes or run.outcome.target.route in routes]

    def blamed(self, kind: str) -> list[Run]:
        return [self[fault.target] for fault in self.at_fault if fault.kind == kind]

    def heatmap(
        self,
        target: str | Target | None = None,
        tensor: str | None = None,
        index: Sequence[int] | None = None,
    ) -> "Picture":
        """The baseline beside one target or all. By default, the worst slice of the worst tensor."""
        from .render import heatmap

        runs = [self.baseline, self[target]] if target else self.runs
        tensor = parse_name(tensor) if tensor else self._worst_tensor(runs)
        require_known("tensor", [tensor], dict.fromkeys(name for run in runs for name in run.outcome.tensors))
        sides = {run.name: run[tensor] for run in runs if tensor in run.outcome.tensors}
        tolerance = Tolerance.of(next(iter(sides.values())).dtype, self.case.rtol, self.case.atol)
        title = ": ".join(filter(None, [self.case.title, tensor]))
        return heatmap.draw(
            heatmap.distinct(sides, tolerance, least=2),
            tolerance,
            title,
            operators.axes(self.case, tensor),
            index,
            note=tables.upstream_note(self, tensor),
            stopped={
                run.name: f"{run.outcome.status}: {run.outcome.detail}" for run in runs if run in self.failed
            },
        )

    def explore(self) -> "Explorer | Picture":
        """Widgets for JupyterLab. A headless run gets the figure that they start with."""
        tensor = self._worst_tensor(self.runs)
        holders = [run for run in self.runs if tensor in run.outcome.tensors]
        target = next((run for run in holders if run.diverges), holders[-1]).name
        if os.environ.get(progress.RELAY):
            return self.heatmap(target, tensor)
        from .render.explore import Explorer

        return Explorer(self, target, tensor)

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.save(self, path)

    def _worst_tensor(self, runs: Sequence[Run]) -> Name:
        """Picks the tensor with the gravest verdict, and the largest among those."""
        held = [
            (
                VERDICTS.index(run.tensors[name].verdict if name in run.tensors else "uncompared"),
                -y.size,
                name,
            )
            for run in runs
            for name, y in run.outcome.tensors.items()
        ]
        if not held:
            raise InputError(
                f"there is no tensor to draw: {words.listing(f'{run.name} is {run.verdict}' for run in runs)}"
            )
        return min(held)[-1]

    def _table(self) -> Block:
        return tables.of_diagnosis(self)


class History(Tabled, Timeline):
    """One case on many releases."""

    def timeline(self, *others: "History") -> "Picture":
        """Draws a row for this history, and one for each of the others."""
        from .render import timeline

        if any(other.releases != self.releases for other in others):
            raise InputError("histories that share a timeline must cover the same releases")
        return timeline.draw([self, *others])

    def _table(self) -> Block:
        return tables.of_timeline(self)


@dataclass(frozen=True, eq=False, repr=False)
class Shrunk(Tabled):
    """The smallest case found, with a script that has been run."""

    result: Result
    original_size: int  # in elements
    attempts: int
    finished: bool  # or else the budget ran out
    _reproduction: Reproduction

    @property
    def case(self) -> Case:
        return self.result.case

    @property
    def script(self) -> str:
        return self._reproduction.script

    @property
    def confirmed(self) -> bool:
        return self._reproduction.confirmed

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes case.toml, repro.py and issue.md, and gives the names of what it wrote."""
        return self._reproduction.save(Path(folder))

    def _summary(self) -> str:
        size = sum(np.size(x) for x in self.case.inputs.values())
        elements, attempts = words.count(size, "element"), words.count(self.attempts, "attempt")
        ending = "" if self.finished else " The time budget ran out, so a smaller case may exist."
        if size >= self.original_size:
            return f"No smaller case was found in {attempts}. It has {elements}.{ending}"
        return f"Shrunk from {self.original_size:,} to {elements} in {attempts}.{ending}"

    def _table(self, as_run: bool = False) -> Block:
        return tables.of_reproduction(self._reproduction, [self._summary()], as_run)

    def _repr_html_(self) -> str:
        return self._table(as_run=True)._repr_html_()
