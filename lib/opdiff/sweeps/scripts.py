"""The script of each row of a report."""

from collections.abc import Iterator, Sequence

from ..analysis import wording
from ..render.blocks import Block
from . import bugs, views
from .bugs import Row
from .summary import Group, Summary

_LONGEST = 20_000  # characters of one script
_TOTAL = 1_000_000  # characters of HTML, which keeps a report under 3 MB


def of(summary: Summary, rows: Sequence[Row]) -> list[Block]:
    shrunk = [(row, row.example) for row in rows if row.example]
    blocks, size = list[Block](), 0
    for row, example in shrunk:
        if size > _TOTAL:
            rest = f"The other {len(shrunk) - len(blocks):,} scripts are in the sweep's folder."
            return [*blocks, Block(remarks=[rest])]
        blocks.append(_block(summary, row, example))
        size += len(blocks[-1]._repr_html_())
    return blocks


def _block(summary: Summary, row: Row, example: Group) -> Block:
    file = summary.folder / views.folder(example) / "repro.py"
    script = file.read_text(encoding="utf-8") if file.exists() else ""
    others = [views.folder(each) for each in row.groups if each.case and each is not example]
    remarks = [
        *_conclusions(example),
        *([] if 0 < len(script) < _LONGEST else ["Its repro.py is too long to quote, or has been removed."]),
        *([f"Other ways to it: {', '.join(others)}."] if others else []),
    ]
    heading = f"{views.folder(example)}: {views.finding(summary, Row(row.section, [example]))}"
    code = script if len(script) < _LONGEST else ""
    return Block(heading, remarks=remarks, code=code, folded=True, anchor=views.anchor(example))


def _conclusions(group: Group) -> Iterator[str]:
    if not group.confirmed:
        yield "Not confirmed: this script did not show the same divergence when it was run."
        return
    yield from wording.blame(group.faults)
    if not group.faults:
        yield (
            f"Documented at {' and '.join(group.links)}" if group.links else wording.undecided(group.verdict)
        )
        if group.translation and bugs.is_rewritten(group):
            yield f"{group.translation['converter']} rewrote the call, so the translation may be the cause."
    yield "This script was run on each target, and printed what its last lines show."
