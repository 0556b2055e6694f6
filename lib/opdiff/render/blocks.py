"""Tables, remarks and code that show as HTML in a notebook and as plain text elsewhere."""

import io
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from ..formats.findings import MIME_TYPE
from . import html

UNWRAPPED = 10_000
_PHONE, _GAP = 46, 2  # characters across a phone's screen, and between two columns
_SHORT = 34  # characters. A cell with fewer is never wrapped, and a table with a longer one holds reasons


@dataclass(frozen=True)
class Link:
    """A cell of a table that leads to the finding or the block with that id, on the same page."""

    text: str
    anchor: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Block:
    """A piece of a report. Its parts are shown in the order of its fields, and any may be left out."""

    title: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    remarks: Sequence[str] = ()
    code: str = ""
    printed: Sequence[tuple[str, str]] = ()  # who ran the code, and what it printed there
    folded: bool = False  # in HTML, show the title alone until it is clicked
    stacks: Sequence[tuple[str, Sequence[str]]] = ()  # who crashed, and the C++ frames
    wide_only: Sequence[str] = ()  # columns that a phone leaves out
    anchor: str = ""  # the id by which a `Link` leads here
    alarm: str = "bad"  # the tone of a grave verdict in its table, which is red only for somebody's fault

    @property
    def is_wide(self) -> bool:
        """Whether its table holds sentences, or is too wide for a phone, which then shows cards."""
        columns = zip_longest(self.columns, *self.rows, fillvalue="")
        widths = [max(len(str(cell)) for cell in column) for column in columns]
        return max(widths, default=0) >= _SHORT or sum(widths) + _GAP * len(widths) > _PHONE

    @staticmethod
    def is_short(cell: object) -> bool:
        return len(str(cell)) < _SHORT

    def fold(self) -> "Block":
        """Gives the same block, showing only its title until that is clicked."""
        return replace(self, folded=True)

    def _repr_html_(self) -> str:
        return html.render("block.html", block=self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """A report puts a script that was run at the end of its section."""
        return {MIME_TYPE: {"script": True}} if self.code and self.printed else {}

    def __repr__(self) -> str:
        """A pipe gets each row on one line, for grep."""
        return self.as_text(shutil.get_terminal_size().columns if sys.stdout.isatty() else UNWRAPPED)

    def as_text(self, width: int = UNWRAPPED) -> str:
        """Gives the block as plain text, with its table wrapped to that many columns."""
        runs = (f"{who}:\n{text}" for who, text in self.printed)
        stacks = (
            "\n  ".join([f"C++ frames of {who}, innermost first:", *frames]) for who, frames in self.stacks
        )
        parts = [
            self.title,
            self._table(width) if self.rows else "",
            *stacks,
            *self.remarks,
            self.code,
            *runs,
        ]
        return "\n".join(_printable(part) for part in parts if part)

    def _table(self, width: int) -> str:
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table

        table = Table(
            *(Column(name, overflow="fold") for name in self.columns),
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
        )
        for row in self.rows:
            table.add_row(*(_printable(str(cell)) for cell in row))
        buffer = io.StringIO()
        Console(
            file=buffer, width=width, markup=False, emoji=False, color_system=None, force_jupyter=False
        ).print(table)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", folded: bool = False
) -> Block:
    """Makes a block of one table. Its cells are shown as `str` gives them."""
    return Block(title, columns, list(rows), folded=folded)


def remark(*sentences: str) -> Block:
    """Makes a block of one paragraph, from those sentences that are not empty."""
    return Block(remarks=[" ".join(filter(None, sentences))])


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
