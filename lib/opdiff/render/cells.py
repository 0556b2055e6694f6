"""Paints one matrix: its colours, its numbers, and the marks of NaN and infinity."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize, to_rgba
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from . import style
from .numbers import write as write_numbers

_NUMBERED = (12, 10)  # rows and columns, at most
ALWAYS_NUMBERED = 4  # columns. The numbers of a wider matrix may not fit, so it needs a key to its colours
_SENTINEL = 1e30  # a value this large, such as the lowest float32, would flatten the rest of the scale
_TAIL = 0.01  # the share of a sample at each end that may be outliers
_FEWEST = 20  # values. In a smaller sample each one counts, however far it lies from the others
_REACH = 5  # an outlier lies this many times the range of the rest outside that range
_MARKS: dict[str, tuple[Callable, str, str]] = {
    "NaN": (np.isnan, "#111111", "x"),
    "+inf": (np.isposinf, style.PINK, "^"),
    "−inf": (np.isneginf, style.ORANGE, "v"),
}


class Scale(NamedTuple):
    """The colour of each value. `extend` names the ends beyond which some values lie."""

    colours: Colormap
    norm: Normalize
    calm_zero: bool = False  # zero means "nothing to see"
    extend: str = "neither"

    @classmethod
    def shared(cls, matrices: Iterable[np.ndarray]) -> "Scale":
        """Gives one scale for them all. What would flatten the first, the baseline, lies off the scale."""
        each = [_finite(matrix) for matrix in matrices]
        finite = np.concatenate(each)
        usual = _without_outliers(finite, each[0]) if finite.size else np.zeros(1)
        low, high = usual.min(), usual.max()
        room = 0 if high - low > 1e-6 * abs(high) else max(abs(high) / 10, 0.5)
        extend = ("neither", "min", "max", "both")[int(np.any(finite < low)) + 2 * int(np.any(finite > high))]
        return cls(style.VALUES, Normalize(low - room, high + room), extend=extend)

    @classmethod
    def signed(cls, matrices: Iterable[np.ndarray]) -> "Scale":
        """Gives a scale for differences: red above zero, and blue below it."""
        top = _top(matrices)
        return cls(style.SIGNED, Normalize(-top, top), calm_zero=True)

    @classmethod
    def amount(cls, matrices: Iterable[np.ndarray]) -> "Scale":
        """Gives a scale for amounts, which start at zero."""
        return cls(style.AMOUNT, Normalize(0, _top(matrices)), calm_zero=True)

    def bar(self, axes: list[Axes], label: str = "") -> None:
        """Draws the colour bar beside these panels."""
        bar = axes[0].figure.colorbar(
            ScalarMappable(self.norm, self.colours),
            ax=axes,
            extend=self.extend,
            shrink=0.9,
            aspect=18,
            pad=0.02,
            label=label,
        )
        bar.locator = MaxNLocator(5, symmetric=self.colours is style.SIGNED)
        bar.formatter = "{x:.4g}"  # type: ignore[assignment]


def real(matrix: np.ndarray) -> np.ndarray:
    """Gives the values as floats, and complex ones as their magnitudes."""
    return np.abs(matrix).astype(float) if matrix.dtype.kind == "c" else matrix.astype(float)


def paint(
    axis: Axes, matrix: np.ndarray, scale: Scale, block: tuple[int, int] = (1, 1), numbers: bool = True
) -> set[str]:
    """Paints a matrix whose cells each stand for `block` elements, and gives the marks that it used."""
    values, (down, across) = real(matrix), block
    with np.errstate(all="ignore"):
        colours = scale.colours(scale.norm(np.clip(np.nan_to_num(values), scale.norm.vmin, scale.norm.vmax)))
    if scale.extend != "neither":
        colours[values > scale.norm.vmax] = scale.colours.get_over()
        colours[values < scale.norm.vmin] = scale.colours.get_under()
    if scale.calm_zero:
        colours[values == 0] = to_rgba(style.CALM)
    numbered = numbers and block == (1, 1) and all(np.less_equal(matrix.shape, _NUMBERED))
    is_spelt = numbered and matrix.shape[1] <= ALWAYS_NUMBERED
    used = set()
    for name, (test, colour, marker) in _MARKS.items():
        rows, columns = np.nonzero(test(values))
        colours[rows, columns] = to_rgba(colour)
        used |= {name} if len(rows) and not is_spelt else set()
        if not numbered and 0 < len(rows) <= 300:
            size = np.clip(2000 / max(matrix.shape) ** 2, 14, 40)
            edge = {"edgecolors": "white", "linewidths": 0.5} if marker != "x" else {"linewidths": 1}
            shade = "white" if marker == "x" and max(matrix.shape) <= 40 else colour
            axis.scatter(
                (columns + 0.5) * across - 0.5, (rows + 0.5) * down - 0.5, size, shade, marker=marker, **edge
            )
    extent = (-0.5, matrix.shape[1] * across - 0.5, matrix.shape[0] * down - 0.5, -0.5)
    axis.imshow(colours, extent=extent, aspect="auto", interpolation="nearest")
    for ruler in (axis.xaxis, axis.yaxis):
        ruler.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    def ink(row: int, column: int) -> str:
        is_quiet = scale.calm_zero and matrix[row, column] == 0
        return style.GREY if is_quiet else style.ink_on(colours[row, column])

    if numbered:
        write_numbers(axis, matrix, ink)
    return used


def legend_entries(marks: set[str]) -> list[Line2D]:
    """Gives what a legend shows for the marks that `paint` used."""
    return [
        Line2D([], [], color=colour, marker=marker, linestyle="", label=name)
        for name, (_, colour, marker) in _MARKS.items()
        if name in marks
    ]


def _finite(matrix: np.ndarray) -> np.ndarray:
    values = real(matrix).reshape(-1)
    return values[np.isfinite(values)].clip(-1e300, 1e300)


def _without_outliers(values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Drops the values that lie far outside the bulk of the baseline's, or else of their own.

    A sample that is mostly one value, such as a sparse gradient, has no outliers.
    """
    values, baseline = (
        x[abs(x) < _SENTINEL] if np.any(abs(x) < _SENTINEL) else x for x in (values, baseline)
    )
    bulk = _near(baseline, _middle(baseline))
    near = _near(values, bulk if bulk.size and np.ptp(bulk) else _middle(values))
    return near if near.size else values


def _middle(values: np.ndarray) -> np.ndarray:
    cut = math.ceil(_TAIL * values.size) if values.size >= _FEWEST else 0
    return np.sort(values)[cut : values.size - cut]


def _near(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Gives the values within reach of the sample's range, or all of them if it has none."""
    if not sample.size or not (reach := _REACH * np.ptp(sample)):
        return values
    return values[(sample.min() - reach <= values) & (values <= sample.max() + reach)]


def _top(matrices: Iterable[np.ndarray]) -> float:
    return (
        min(max((float(abs(each[np.isfinite(each)]).max(initial=0)) for each in matrices), default=0), 1e300)
        or 1.0
    )
