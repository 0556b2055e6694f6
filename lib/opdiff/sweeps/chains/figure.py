"""The support matrix as a picture."""

import re
from typing import TYPE_CHECKING

from ...core import words
from ...core.errors import InputError
from .matrix import STANDINGS, Matrix, Support

if TYPE_CHECKING:
    from ...render.style import Picture

MOST_ROWS = 48
_LABEL = 34  # characters in a cell
_ROW_INCHES, _COLUMN_INCHES = 0.24, 2.3


def draw(matrix: Matrix, most_rows: int = MOST_ROWS) -> "Picture":
    """The steps with the gravest findings, layers before functions. A paler cell fails only at times."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Rectangle

    from ...render import style

    if not matrix.cells:
        raise InputError("no chain was compared, so there is nothing to draw")
    everything, targets = matrix.steps(), matrix.targets
    troubled = [step for step in everything if matrix.gravest(step) != "right"]
    ranks = {step: STANDINGS.index(matrix.gravest(step)) for step in everything}
    is_minor = {step: ranks[step] >= STANDINGS.index("unsupported") for step in everything}
    chosen = sorted(everything, key=lambda x: (x not in troubled, x not in matrix.layers, is_minor[x]))
    steps = sorted(chosen[:most_rows], key=lambda step: ranks[step])
    hues = (style.RED, style.ORANGE, style.PINK, style.PINK, style.GREY, style.BLUE, "white")
    right = len(everything) - len(troubled)
    heading = f"Right on every route: {right:,} of {words.count(len(everything), 'step')}"
    note = "A darker cell fails whatever the attributes are."
    if len(steps) < len(everything):
        note = f"These are {len(steps)} steps, with the layers that fail first.\n{note}"
    with style.picture(2 + _COLUMN_INCHES * len(targets), 1.6 + _ROW_INCHES * len(steps), heading) as figure:
        axes = figure.subplots()
        axes.set_xlabel(note)
        for row, step in enumerate(steps):
            for column, cell in enumerate(matrix.row(step)):
                is_plain = any(x.is_always and not (x.needs or x.beside) for x in cell.troubles[:1])
                depth = 0.12 if cell.standing == "right" else 0.6 if is_plain else 0.3
                fill = to_rgba(hues[STANDINGS.index(cell.standing)], depth)
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=fill, edgecolor="white"))
                text = _label(cell)
                axes.text(column, row, text, ha="center", va="center", color=style.INK, fontsize=8.5)
        axes.set(xlim=(-0.5, len(targets) - 0.5), ylim=(len(steps) - 0.5, -0.5), frame_on=False)
        axes.set_yticks(range(len(steps)), [style.shortened(step, 26) for step in steps])
        axes.set_xticks(range(len(targets)), [style.shortened(target, 28) for target in targets])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return figure


def _label(cell: Support) -> str:
    """The gravest trouble. Where that is too long, its attributes lose their values, and then some go."""
    if not cell.troubles:
        return cell.standing
    if len(text := cell.troubles[0].words()) > _LABEL:
        text = re.sub(r"=[^,]*", "", text)
    return text if len(text) <= _LABEL else f"{text[: _LABEL - 1]}…"
