"""What a sweep of chains returns, and its tables."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ...analysis.edits import Trait
from ...core import words
from ...render.blocks import Block, table
from .. import bugs, views
from ..bugs import Row
from ..divergences import FAULTS, Kind
from ..result import Sweep
from ..summary import Group
from . import figure
from .matrix import STANDINGS, Matrix, shape_in_words

if TYPE_CHECKING:
    from ...render.style import Picture

_HEADINGS = {
    "crash": "Crashes",
    "rejected": "Chains that run eagerly, and raise on a route that does not call them unsupported",
}
_SYMPTOMS = {"shape": "another shape", "dtype": "another dtype", "nonfinite": "NaN or infinity"}
_MESSAGE = 110  # characters


@dataclass(frozen=True, eq=False, repr=False)
class ChainSweep(Sweep):
    """What a sweep of chains found. It shows as the tables of its bugs."""

    matrix: Matrix = field(default_factory=lambda: Matrix({}))

    def heatmap(self) -> "Picture":
        """The support matrix, as a picture of the steps that fail."""
        return figure.draw(self.matrix)

    def coverage(self) -> Block:
        """The whole support matrix, as a table."""
        return self.matrix.table()

    def headline(self) -> str:
        if not self.cases:
            return "No chain was run."
        rows, routes = bugs.rows(self.shown), words.listing(dict.fromkeys(each for _, each in self.tally))
        found = words.listing(views.tallied(rows)) if rows else "nothing diverges"
        if not rows and (self.groups or not self.compared):
            found = "nothing is new" if self.groups else "nothing could be compared"
        return f"{words.count(self.cases, 'chain')}, seed {self.seed}, {routes} against eager: {found}."

    def tables(self) -> list[Block]:
        """The bugs by their kind, how many steps stand how on each route, and a summary."""
        found = [block for name in views.HEADINGS for block in self.section(name)]
        overview = views.overview(self)
        overview = replace(overview, remarks=[self.headline(), *overview.remarks[1:]])
        return [*found, *views.of_the_rest(self), *self._standings(), overview]

    def section(self, name: bugs.Section, linked: Collection[str] = ()) -> list[Block]:
        own = [row for row in bugs.rows(self.shown) if row.section == name]
        return [_of_rows(name, own, linked)] if own else []

    def kinds_sought(self) -> list[Kind]:
        return ["crash", "export", "undecided"]

    def _standings(self) -> Iterator[Block]:
        counts = {target: self.matrix.counts(target) for target in self.matrix.targets}
        seen = [each for each in STANDINGS if any(own[each] for own in counts.values())]
        rows = [(target, *(own[each] for each in seen)) for target, own in counts.items()]
        if rows:
            block = table(("route", *seen), rows, "Steps by their gravest standing")
            yield replace(block, remarks=[f"Each step is in {self.folder / MATRIX}."])

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"matrix": self.matrix.to_json()}


MATRIX = "support.md"


def markdown(matrix: Matrix, steps: Sequence[str]) -> str:
    """These rows of the matrix as a table in Markdown."""
    rows = [["Step", *(f"`{each}`" for each in matrix.targets)], ["---"] * (len(matrix.targets) + 1)]
    rows += [[f"`{step}`", *(cell.words() for cell in matrix.row(step))] for step in steps]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _of_rows(section: bugs.Section, rows: Sequence[Row], linked: Collection[str]) -> Block:
    columns: dict[str, Sequence[object]] = {
        "chain": [", ".join(row.ops) for row in rows],
        "project": [row.lead.project or "" for row in rows],
        "what, and what it needs": [_finding(row) for row in rows],
        "cured without": [row.lead.cured_without or "" for row in rows],
        "seen on": [", ".join(dict.fromkeys(x for each in row.groups for x in each.targets)) for row in rows],
        "history": [history(row.example) if row.example else "" for row in rows],
        "chains": [f"{row.count:,}" for row in rows],
        "reproduction": [views.reproduction(row, linked) for row in rows],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    heading = f"{_HEADINGS.get(section, views.HEADINGS[section])} ({len(rows):,})"
    unchecked = sum(bool(row.section in FAULTS and not row.example) for row in rows)
    doubt = [f"{unchecked:,} of these were checked once: no script was run."] if unchecked else []
    return Block(heading, list(shown), list(zip(*shown.values(), strict=True)), doubt, wide_only=["chains"])


def history(group: Group) -> str:
    return "; ".join(f"{', '.join(each['releases'])}: {each['verdict']}" for each in group.history)


def _finding(row: Row) -> str:
    lead = row.lead
    needs = replace(lead.why, signal="", error="", raised_by="")
    if "+" not in lead.op:  # the row may stand for several steps
        needs = replace(
            needs, traits=_unqualified(needs.traits), alternatives=_unqualified(needs.alternatives)
        )
    symptom = lead.why.signal or _SYMPTOMS.get(lead.verdict, "other values")
    if lead.verdict in ("error", "timeout"):
        symptom = textwrap.shorten(bugs.message(lead), _MESSAGE, placeholder=" …").rstrip(".") or lead.verdict
    if needs.traits:
        return f"{symptom}, with {needs.words()}"
    return f"{symptom}, as on {shape_in_words(lead.input_shape)}" if lead.input_shape else symptom


def _unqualified(traits: frozenset[Trait]) -> frozenset[Trait]:
    return frozenset(each._replace(name=each.name.rpartition(".")[2]) for each in traits)
