"""The numbers in the cells of a small matrix, as large and as exact as those cells allow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text

from ..core import dtypes

# Significant digits and font size, the best first. Where even the last does not fit, no number is shown.
_FORMATS = ((4, 9.0), (3, 9.0), (3, 7.5), (2, 7.5), (2, 6.5), (2, 5.5))
_POINTS_PER_INCH = 72
_MARGIN = 4  # points that stay free in a cell
_LINE_HEIGHT = 1.1  # in font sizes, as are the widths of characters below
_WIDTHS = {".": 0.32, "-": 0.37, "i": 0.28, "f": 0.36, "j": 0.28, "N": 0.75, "+": 0.84}
_USUAL_WIDTH = 0.64


def write(axis: Axes, matrix: np.ndarray, ink: Callable[[int, int], str]) -> None:
    """Writes each element into its cell. `ink` gives the colour for a row and a column."""
    formats = _Formats(axis, list(matrix.flat))
    for (row, column), value in np.ndenumerate(matrix):
        look = {"color": ink(row, column), "ha": "center", "va": "center", "in_layout": False}
        axis.add_artist(_Number(formats, value, column, row, **look))


def alike(axes: Sequence[Axes]) -> None:
    """Gives these panels one format, so that equal values are spelt alike in all of them."""
    panels = list(dict.fromkeys(x.formats for axis in axes for x in axis.texts if isinstance(x, _Number)))
    for formats in panels:
        formats.peers = panels


def spelt(value: np.generic, digits: int) -> str:
    """Spells a value with about that many significant digits. Small integers are exact."""
    if not dtypes.is_inexact(value.dtype) and abs(int(value)) < 10**6:
        return str(value)
    if value.dtype.kind == "c":
        return f"{value.real:.{max(digits - 1, 1)}g}\n{value.imag:+.{max(digits - 1, 1)}g}j"
    number = float(value) + 0
    text = f"{number:.0f}" if 10**digits <= abs(number) < 1e5 else f"{number:.{digits}g}"
    if "e" in text:
        text = f"{number:.{min(digits, 2)}g}"
    return text.replace("nan", "NaN").replace("e+", "e").replace("e-0", "e-")


class _Formats:
    """Chooses one format for all the numbers of a panel, whose size is known only when it is drawn."""

    def __init__(self, axis: Axes, values: Sequence[np.generic]) -> None:
        self._axis, self.peers = axis, [self]
        texts = {digits: [spelt(value, digits) for value in values] for digits, _ in _FORMATS}
        self._extents = {digits: np.max(list(map(_extent, each)), 0) for digits, each in texts.items()}

    def fitting(self) -> tuple[int, float] | None:
        """Gives the best format that fits this panel and its peers, or None if there is none."""
        return next((each for each in _FORMATS if all(peer.fits(*each) for peer in self.peers)), None)

    def fits(self, digits: int, size: float) -> bool:
        corners = self._axis.transData.transform([(0, 0), (1, 1)])
        room = abs(corners[1] - corners[0]) * _POINTS_PER_INCH / self._axis.figure.dpi - _MARGIN
        return all(self._extents[digits] * size <= room)


class _Number(Text):
    """One element. It takes its panel's format when it is drawn."""

    def __init__(self, formats: _Formats, value: np.generic, x: int, y: int, **look: Any) -> None:
        super().__init__(x, y, spelt(value, _FORMATS[0][0]), **look)
        self.formats, self._value = formats, value

    def draw(self, renderer: RendererBase) -> None:
        fitting = self.formats.fitting()
        self.set_text(spelt(self._value, fitting[0]) if fitting else "")
        if fitting:
            self.set_fontsize(fitting[1])
            super().draw(renderer)


def _extent(text: str) -> tuple[float, float]:
    """Gives the width and the height of a text, in font sizes."""
    lines = text.splitlines()
    widths = (sum(_WIDTHS.get(character, _USUAL_WIDTH) for character in line) for line in lines)
    return max(widths), _LINE_HEIGHT * len(lines)
