"""What a sweep compared, as tables and as a heatmap."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..backends.targets import parse_target
from ..core import words
from ..core.errors import InputError
from ..render.blocks import Block, table
from . import bugs
from .divergences import FAULTS, Kind
from .summary import STATUSES, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..render.style import Picture

_OPERATORS_DRAWN = 60
_OPERATORS_NAMED = 30  # beyond these, families stand for them
_WIDEST = 11.5  # inches
_NAME_INCHES, _CELL_INCHES = 1.35, 1.15
# The face of a cell in the picture of operators, by what the legend calls it.
_FACES = {
    "at fault": "#b5431a",
    "differs, and nobody is shown to be wrong": "#f6dc9b",
    "differs by a documented convention": "#cfe6f5",
    "no fault shown": "#f3f5f7",
    "not compared": "white",
}
_FAULT_LABELS: dict[Kind, str] = {
    "gradient": "wrong gradient",
    "documented": "against its docs",
    "consistency": "contradicts itself",
    "export": "unlike eager",
    "precision": "loses precision",
    "reference": "unlike NumPy",
}
# What came of an operator, from the gravest.
_STANDINGS = ("fault", "differs", "one side rejects", "noise only", "agrees", "not compared")


def by_family(summary: Summary, by_side: bool = False) -> dict[str, Counter[str]]:
    """How many operators have each standing. The largest family comes first.

    With `by_side`, those with a fault are counted under the frameworks that have it.
    """
    standings = dict.fromkeys([*summary.families, *(op for op, _ in summary.tally)], "not compared")
    standings |= {op: "agrees" for (op, _), cell in summary.tally.items() if cell["agree"]}
    for row in bugs.rows(summary.groups):
        mild = {"rejected": "one side rejects", "noise": "noise only"}.get(row.section, "differs")
        for group in row.groups:
            found = "fault" if group.kind in FAULTS else mild
            standings[group.op] = min(standings[group.op], found, key=_STANDINGS.index)
    sides: dict[str, set[str]] = defaultdict(set)
    for op, target in _faults(summary) if by_side else ():
        sides[op].add(parse_target(target).framework)
    standings |= {op: f"fault in {'both' if len(own) > 1 else min(own)}" for op, own in sides.items()}
    families: dict[str, Counter[str]] = defaultdict(Counter)
    for op, standing in standings.items():
        families[summary.families.get(op, "catalogue")][standing] += 1
    return dict(sorted(families.items(), key=lambda entry: -entry[1].total()))


def _faults(summary: Summary) -> dict[tuple[str, str], Kind]:
    """The gravest kind of fault of each operator on each target that has one."""
    faulty = (group for group in reversed(summary.groups) if group.kind in FAULTS)
    return {(group.op, target): group.kind for group in faulty for target in group.blamed or group.suspects}


def of_families(summary: Summary) -> list[Block]:
    """For a sweep of PyTorch's operators: the heatmap's numbers, and the operators that got no case."""
    if not summary.families:
        return []
    counts = ((name, *(cell[each] for each in _STANDINGS)) for name, cell in by_family(summary).items())
    reasons: dict[str, list[str]] = defaultdict(list)
    for op, reason in summary.left_out.items():
        reasons[reason].append(op)
    left_out = ((reason, len(ops), ", ".join(ops)) for reason, ops in reasons.items())
    title = f"Not run: {words.count(len(summary.left_out), 'operator')}"
    return [
        table(("family", *_STANDINGS), counts, "Operators by family", folded=True),
        *([table(("why", "count", "operators"), left_out, title, folded=True)] if reasons else []),
    ]


def of_operators(summary: Summary) -> Block:
    statuses = [status for status in STATUSES if summary.counts.get(status)]
    rows = (
        (op, target, *(f"{cell[status]:,}" for status in statuses))
        for (op, target), cell in summary.tally.items()
    )
    return table(("operator", "target", *statuses), rows, "What came of each operator's cases", folded=True)


def heatmap(summary: Summary) -> "Picture":
    families = by_family(summary, by_side=True)
    is_many = len(families) > 1 and sum(cell.total() for cell in families.values()) > _OPERATORS_NAMED
    return _draw_families(families) if is_many else _draw_operators(summary)


def _draw_families(families: dict[str, Counter[str]]) -> "Picture":
    """Narrow enough for a phone. A cell's depth of colour is its share of the family."""
    from matplotlib.colors import to_rgba

    from ..render import style

    everything = sum(families.values(), Counter[str]())
    rows = {**families, "all": everything}
    standings = [*(sorted(everything.keys() - _STANDINGS[1:]) or _STANDINGS[:1]), *_STANDINGS[1:]]
    hues = [style.ORANGE, style.PINK, style.GREY, style.BLUE, style.GREY]
    hues = [style.RED] * (len(standings) - len(hues)) + hues
    cells = [
        [
            to_rgba(hue, 0.8 * (cell[each] / cell.total()) ** 0.7)
            for each, hue in zip(standings, hues, strict=True)
        ]
        for cell in rows.values()
    ]
    compared = everything.total() - everything["not compared"]
    heading = f"{compared:,} of {everything.total():,} operators ran, by their gravest finding"
    with style.picture(1.6 + 0.7 * len(standings), 1 + 0.27 * len(rows), heading) as figure:
        axes = figure.subplots()
        axes.imshow(cells, aspect="auto")
        for (row, cell), (column, each) in itertools.product(enumerate(rows.values()), enumerate(standings)):
            axes.text(column, row, f"{cell[each] or ''}", ha="center", va="center", color=style.INK)
        axes.axhline(len(families) - 0.5, color=style.INK, linewidth=0.8)
        axes.set_yticks(range(len(rows)), [f"{name} ({cell.total():,})" for name, cell in rows.items()])
        axes.set_xticks(range(len(standings)), ["\n".join(each.rsplit(" ", 1)) for each in standings])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.set_frame_on(False)
    return figure


def _draw_operators(summary: Summary) -> "Picture":
    """Every target has a column, the baseline too. A long list of operators is folded into panels."""
    from matplotlib.patches import Patch

    from ..render import style

    everything = list(
        dict.fromkeys([*(group.op for group in summary.groups), *(op for op, _ in summary.tally)])
    )
    ops, targets = everything[:_OPERATORS_DRAWN], list(summary.versions)
    if not ops:
        raise InputError("no case was run, so there is nothing to draw")
    inches = _NAME_INCHES + _CELL_INCHES * len(targets)
    panels = min(math.ceil(len(ops) / 10), max(1, int(_WIDEST / inches)))
    rows = math.ceil(len(ops) / panels)
    cut = f", the gravest {len(ops)} of {len(everything)}" if len(ops) < len(everything) else ""
    heading = f"Who is at fault in each operator{cut}"
    width = max(panels * inches, 6)
    with style.picture(width, 1.25 + 0.24 * rows, heading) as figure:
        used = set()
        for panel, axes in enumerate(figure.subplots(1, panels, squeeze=False)[0]):
            used |= _draw_cells(axes, summary, ops[panel * rows : (panel + 1) * rows], targets)
            axes.set(xlim=(-0.5, len(targets) - 0.5), ylim=(rows - 0.5, -0.5), frame_on=False)
        keys = [Patch(facecolor=_FACES[x], edgecolor=style.GREY, label=x) for x in _FACES if x in used]
        baseline = style.shortened(targets[0], 20)
        note = f"Where nobody is blamed, a number counts the cases that diverge from {baseline}"
        figure.legend(handles=keys, loc="outside lower center", ncols=int(width / 2.4), title=note)
    return figure


def _draw_cells(axes: "Axes", summary: Summary, ops: Sequence[str], targets: Sequence[str]) -> set[str]:
    """Draws one panel, and gives the faces that it used."""
    from matplotlib.patches import Rectangle

    from ..render import style

    used, faults = set(), _faults(summary)
    for (row, op), (column, target) in itertools.product(enumerate(ops), enumerate(targets)):
        look, label = (
            ("at fault", _FAULT_LABELS.get(faults[op, target], faults[op, target]))
            if (op, target) in faults
            else _blameless(summary, op, target)
        )
        used.add(look)
        axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=_FACES[look], edgecolor="white"))
        ink = "white" if look == "at fault" else style.INK
        axes.text(column, row, label, ha="center", va="center", color=ink, size=8, in_layout=False)
    axes.set_yticks(range(len(ops)), [style.shortened(op, 26) for op in ops])
    names = [style.shortened(target, 32).replace(":", ":\n", 1) for target in targets]
    axes.set_xticks(range(len(targets)), names, size=8.5)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return used


def _blameless(summary: Summary, op: str, target: str) -> tuple[str, str]:
    """Gives the face and the text of a target that has no fault in this operator."""
    if target == next(iter(summary.versions)):
        return "no fault shown", ""
    cell = summary.tally.get((op, target), Counter())
    if not (compared := cell["diverge"] + cell["agree"]):
        return "not compared", "not compared"
    kinds = {group.kind for group in summary.groups if group.op == op and target in group.targets}
    look = "differs by a documented convention" if "convention" in kinds else "no fault shown"
    if "undecided" in kinds:
        look = "differs, and nobody is shown to be wrong"
    return look, f"{cell['diverge']:,} of {compared:,}"
