"""What a sweep returns."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from .. import backends
from ..backends.targets import parse_target
from ..render.blocks import Block
from . import bugs, coverage, scripts, views
from .bugs import Section
from .divergences import KINDS, Kind
from .summary import Summary

if TYPE_CHECKING:
    from ..render.style import Picture


class Sweep(Summary):
    """What a sweep found. It shows as a table of its groups."""

    def headline(self) -> str:
        """One sentence that says what was run, and what came of it."""
        return views.headline(self)

    def tables(self) -> list[Block]:
        """The tables that it shows as."""
        return views.of_summary(self)

    def section(self, name: Section, linked: Collection[str] = ()) -> list[Block]:
        """The tables of one kind of row. `linked` are the anchors of the scripts on the same page."""
        return views.of_section(self, name, bugs.rows(self.shown), linked)

    def kinds_sought(self) -> list[Kind]:
        """The kinds of group that these targets could show, so that finding none of one means something."""
        targets = [parse_target(name) for name in self.versions]
        possible = {
            "gradient": sum(backends.route_of(each).gradients for each in targets) > 1,
            "export": any(each.route != "eager" for each in targets),
            "reference": bool(self.families),
            "convention": len({each.framework for each in targets}) > 1,
        }
        return [kind for kind in KINDS if possible.get(kind, True)]

    def heatmap(self) -> "Picture":
        """Operators against targets or, where there are many, families against what came of them."""
        return coverage.heatmap(self)

    def reproductions(self) -> list[Block]:
        """Each row's script, with what it printed."""
        return scripts.of(self, bugs.rows(self.shown))

    def coverage(self) -> Block:
        """What came of each operator's cases."""
        return coverage.of_operators(self)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"rows": bugs.to_json(self.groups, self.shown)}

    def _repr_html_(self) -> str:
        return "".join(block._repr_html_() for block in self.tables())

    def __repr__(self) -> str:
        return views.as_text(self.tables())
