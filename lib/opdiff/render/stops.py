"""Panels for the sides that gave no tensor, so that a picture shows which of them crashed."""

import textwrap
from collections.abc import Mapping

from matplotlib.axes import Axes

from . import style
from .style import Picture

_FACE = "#b5431a"
_LETTERS_PER_INCH, _MOST_LINES = 13, 5


def paint(axis: Axes, label: str, ending: str) -> None:
    """Fills a panel with how a side ended, such as "crash: killed by SIGSEGV". With none, it is calm."""
    letters = int(_LETTERS_PER_INCH * style.width_of(axis))
    text = textwrap.fill(ending or "no failure was seen", letters, max_lines=_MOST_LINES, placeholder="…")
    axis.set(title=label, xticks=[], yticks=[], facecolor=_FACE if ending else style.CALM, visible=True)
    look = {"color": "white" if ending else style.INK, "clip_on": True, "in_layout": False}
    axis.text(0.5, 0.5, text, look, ha="center", va="center", transform=axis.transAxes)


def draw(endings: Mapping[str, str], title: str) -> Picture:
    """Draws such a panel for each side, where there is no tensor to draw."""
    with style.picture(min(1 + 2.8 * len(endings), 10.4), 2.0, title) as figure:
        axes = figure.subplots(1, len(endings), squeeze=False)[0]
        for axis, (label, ending) in zip(axes, endings.items(), strict=True):
            paint(axis, style.shortened(label, 40), ending)
    return figure
