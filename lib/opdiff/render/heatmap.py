"""Several tensors on one scale, beside their signed differences from the first."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch, Rectangle
from matplotlib.path import Path

from ..core import words
from ..core.errors import InputError
from ..worker.measure import Difference, Tolerance, agree, difference_of
from . import cells, numbers, planes, stops, style
from .cells import Scale
from .planes import Plane
from .style import Picture

_WIDTH = 10.4
_LABEL_WIDTH = 32
_LETTERS_PER_INCH = 19  # of a panel's title, which may reach over the panel's own rulers
_PER_ROW = 4
_MOST_ENDINGS = 2  # that are spelt out
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_RING = {
    "marker": "o",
    "markerfacecolor": "none",
    "markeredgecolor": style.GREEN,
    "markeredgewidth": 1.8,
    "linestyle": "",
}


def draw(
    sides: Mapping[str, np.ndarray],
    tolerance: Tolerance,
    title: str = "",
    axes: Sequence[str] | None = None,
    index: Sequence[int] | None = None,
    padding: np.ndarray | None = None,
    note: str = "",
    stopped: Mapping[str, str] | None = None,
) -> Picture:
    """Draws the slice through `index`, and marks that element, or else draws the worst slice.

    `padding` is true off the real data. `stopped` says how each side that has no tensor ended.
    """
    endings = _by_ending(stopped or {})
    if not all(side.size for side in sides.values()):
        return _empty(sides, title, endings)
    return _Heatmap(sides, tolerance, axes, index, padding).draw(title, note, endings)


def _by_ending(stopped: Mapping[str, str]) -> dict[str, str]:
    """Gives sides that ended alike one panel and one label. The last panel takes all that are left over."""
    groups: dict[str, list[str]] = {}
    for name, ending in stopped.items():
        is_full = ending not in groups and len(groups) >= _MOST_ENDINGS
        groups.setdefault("no result either" if is_full else ending, []).append(name)
    return {_label(names): ending for ending, names in groups.items()}


def distinct(sides: Mapping[str, np.ndarray], tolerance: Tolerance, least: int = 1) -> dict[str, np.ndarray]:
    """Gives sides that agree one panel and one label. With `least` = 2, agreement still gets two."""
    groups: list[tuple[list[str], np.ndarray]] = []
    for name, array in sides.items():
        if names := next((names for names, first in groups if agree(first, array, tolerance)), None):
            names.append(name)
        else:
            groups.append(([name], array))
    if len(groups) < least <= len(sides):
        first, *rest = groups[0][0]
        groups = [([first], sides[first]), (rest, sides[rest[0]])]
    return {_label(names): array for names, array in groups}


def _label(names: list[str]) -> str:
    """The routes of one build share a line."""
    routes: dict[str, list[str]] = {}
    for name in names:
        build, route = re.fullmatch(r"(.*?)(?::([a-z][^/]*))?", name, re.DOTALL).groups()  # type: ignore[union-attr]
        routes.setdefault(build, []).append(route or "eager")
    lines = []
    for build, held in routes.items():
        line = style.shortened(build, _LABEL_WIDTH - 1) + (
            f": {', '.join(held)}" if held != ["eager"] else ""
        )
        lines += textwrap.wrap(line, _LABEL_WIDTH, break_on_hyphens=False)
    return "\n".join(lines if len(lines) <= 7 else [*lines[:6], "…"])


class _Heatmap:
    """One figure while it is drawn: its sides, its slice, and what its legend has to explain."""

    def __init__(
        self,
        sides: Mapping[str, np.ndarray],
        tolerance: Tolerance,
        axes: Sequence[str] | None,
        index: Sequence[int] | None,
        padding: np.ndarray | None,
    ) -> None:
        self.true_rank = max(side.ndim for side in sides.values())
        rank = max(2, self.true_rank)
        self.labels, self.tolerance, self.padding = list(sides), tolerance, padding
        self.shapes = [side.shape for side in sides.values()]
        self.arrays = [planes.with_rank(side, rank) for side in sides.values()]
        self.shape = tuple(map(max, zip(*(array.shape for array in self.arrays), strict=True)))
        named = (
            list(axes)
            if axes and len(axes) == self.true_rank
            else [f"axis {n}" for n in range(self.true_rank)]
        )
        self.names = [""] * (rank - self.true_rank) + named
        self.overlaps = [planes.overlap(self.arrays[0], other) for other in self.arrays[1:]]
        self.differences = [difference_of(a, b, tolerance) for a, b in self.overlaps]
        self.plane = Plane(planes.drawn_axes(self.shape, self.names), self._index(index))
        self.undrawn = [
            axis for axis, size in enumerate(self.shape) if size > 1 and axis not in self.plane.axes
        ]
        self.chosen = None if index is None else list(index)
        self.marks: set[str] = set()
        self.extras: dict[str, Line2D | Patch] = {}

    def _index(self, chosen: Sequence[int] | None) -> tuple[int, ...]:
        if chosen is not None:
            index = (0,) * (len(self.shape) - self.true_rank) + tuple(chosen)
            if len(index) != len(self.shape) or not all(
                0 <= i < n for i, n in zip(index, self.shape, strict=True)
            ):
                raise InputError(
                    f"index: {list(chosen)} is not an element of {list(self.shape[-self.true_rank :])}"
                )
            return index
        bad = [each for each in self.differences if each.mismatched]
        worst = max(bad, key=lambda each: np.nan_to_num(each.max_abs, nan=np.inf), default=None)
        return (worst and worst.worst_index) or (0,) * len(self.shape)

    def draw(self, title: str, note: str, endings: Mapping[str, str]) -> Picture:
        if note:
            self.extras["note"] = Patch(visible=False, label=note)
        has_overview = bool(self.undrawn) and any(each.mismatched for each in self.differences)
        count, (down, across) = len(self.arrays), (self.shape[axis] for axis in self.plane.axes)
        columns = 2 * count - 1 + has_overview if count <= 2 else min(count, _PER_ROW)
        bands = 1 if count <= 2 else 2 * math.ceil(count / _PER_ROW)
        least, most = (0.55 + 0.17 * down if down <= 12 else 1.3), min(0.4 + 0.5 * down, 2.6)
        panel = float(np.clip(0.75 * _WIDTH / max(columns, 3) * down / across, least, most))
        panel = max(panel, 1.0) if endings else panel
        lines = max(2, *(label.count("\n") + 1 for label in [*self.labels, *endings]))
        width = _WIDTH if count > 1 or endings else _WIDTH / 2
        with style.picture(width, bands * (panel + 0.5 + 0.15 * lines) + 0.55, self._title(title)) as figure:
            whole = figure.subplots(bands, columns + len(endings), squeeze=False)
            grid = whole[:, :columns]
            if count <= 2:
                tops, bottoms = list(grid[0, :count]), [grid[0, -1], *grid[0, count : 2 * count - 1]]
            else:
                tops, bottoms = list(grid[::2].flat[:count]), list(grid[1::2].flat[:count])
            self._sides_and_differences(tops, bottoms[1:])
            if has_overview:
                self._overview(bottoms[0])
            for axis in whole.flat:
                axis.set_visible(bool(axis.images))
            for axis, (label, ending) in zip(whole[0, columns:], endings.items(), strict=True):
                stops.paint(axis, label, ending)
            if entries := [*self.extras.values(), *cells.legend_entries(self.marks)]:
                figure.legend(handles=entries, loc="outside lower center", ncols=len(entries))
        return figure

    def _title(self, title: str) -> str:
        where = ", ".join(f"{self.names[axis]} = {self.plane.through[axis]}" for axis in self.undrawn)
        parts = [
            title,
            where and f"slice at {where}",
            "magnitudes" if any(x.dtype.kind == "c" for x in self.arrays) else "",
        ]
        return " · ".join(filter(None, parts))

    def _sides_and_differences(self, tops: list[Axes], bottoms: list[Axes]) -> None:
        flat = [self.plane.of(array) for array in self.arrays]
        pairs = [planes.reduce(*planes.overlap(flat[0], other), self.tolerance) for other in flat[1:]]
        # A side is sampled where its difference is, so that the panels tell one story.
        views = (
            [planes.reduce(each, each, self.tolerance) for each in flat]
            if len({x.shape for x in flat}) > 1 or not pairs
            else None
        )
        shown = (
            [(view.a, view.block) for view in views]
            if views
            else [(pairs[0].a, pairs[0].block), *((pair.b, pair.block) for pair in pairs)]
        )
        scale = Scale.shared(matrix for matrix, _ in shown)
        for axis, (matrix, block), label, shape in zip(tops, shown, self.labels, self.shapes, strict=True):
            self.marks |= cells.paint(axis, matrix, scale, block)
            name = "\n".join(style.shortened(line, _LABEL_WIDTH) for line in label.splitlines())
            self._frame(axis, name + (f"\nshape {list(shape)}" if len(set(self.shapes)) > 1 else ""), block)
        numbers.alike(tops)
        for end, colour in (("max", style.RED), ("min", style.GREY)):
            if scale.extend in (end, "both"):
                side = "above" if end == "max" else "below"
                self.extras[end] = Patch(color=colour, label=f"far {side} the scale")
        scale.bar(tops[-1:] if len(tops) <= _PER_ROW else tops[_PER_ROW - 1 : _PER_ROW])

        signed = [planes.signed_mismatch(pair.a, pair.b, self.tolerance) for pair in pairs]
        scale = Scale.signed(signed)
        for position, (axis, matrix, pair) in enumerate(zip(bottoms, signed, pairs, strict=True)):
            difference = self.differences[position]
            self.marks |= cells.paint(axis, matrix, scale, pair.block, numbers=bool(matrix.any()))
            common = " where both exist" if self.shapes[position + 1] != self.shapes[0] else ""
            lead = "second − first" if len(tops) == 2 else "above − first"
            tally = f"overall, {_tally(difference)}" if self.undrawn else _tally(difference)
            self._frame(axis, f"{lead}{common}\n{self._wrapped(tally, axis)}", pair.block)
            if not matrix.any():
                calm = "no difference" + (
                    "\nin this slice"
                    if difference.mismatched
                    else ("\npast the tolerance" if difference.max_abs else "")
                )
                middle = (np.multiply(matrix.shape, pair.block)[::-1] - 1) / 2
                axis.text(middle[0], middle[1], calm, color=style.GREY, ha="center", va="center")
            self._ring(axis, difference)
        if any(np.isfinite(matrix[matrix != 0]).any() for matrix in signed):
            scale.bar(bottoms[-1:])

    @staticmethod
    def _wrapped(text: str, axis: Axes) -> str:
        """Breaks a title at its comma if it would reach into the next panel's."""
        return (
            text if len(text) <= _LETTERS_PER_INCH * style.width_of(axis) else text.replace(", up", ",\nup")
        )

    def _frame(self, axis: Axes, title: str, block: tuple[int, int]) -> None:
        down, across = self.plane.axes
        axis.set(title=title, xlabel=self.names[across], xlim=(-0.5, self.shape[across] - 0.5))
        axis.set(ylabel=self.names[down], ylim=(self.shape[down] - 0.5, -0.5))
        for ruler, name in ((axis.yaxis, self.names[down]), (axis.xaxis, self.names[across])):
            if not name:
                ruler.set_ticks([])
        if self.chosen:
            self._mark_chosen(axis)
        if len({array.shape for array in self.arrays}) > 1:
            axis.patch.set(hatch="///", edgecolor=style.GREY)
            self.extras["absent"] = Patch(
                hatch="///", fill=False, edgecolor=style.GREY, label="no such element"
            )
        if block != (1, 1):
            self.extras["block"] = Patch(
                visible=False, label=f"a cell is the worst of {block[0]}×{block[1]} elements"
            )
        if self.padding is not None and block == (1, 1):
            padded = self.plane.of(np.broadcast_to(self.padding, self.arrays[0].shape))
            if padded.any():
                squares = [np.add(_SQUARE, (column, row)) for row, column in np.argwhere(padded)]
                outline = Path.make_compound_path_from_polys(np.array(squares))  # each hatched path is slow
                axis.add_artist(PathPatch(outline, fill=False, edgecolor="#b8c0c8", hatch="xx", linewidth=0))
                self.extras["padding"] = Patch(hatch="xxx", fill=False, edgecolor=style.GREY, label="padding")

    def _mark_chosen(self, axis: Axes) -> None:
        """Frames the chosen element. Where that frame is tiny, lines lead to it."""
        row, column = (self.plane.through[each] for each in self.plane.axes)
        look: dict[str, Any] = {"color": style.PINK, "linewidth": 2}
        axis.add_patch(
            Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False, zorder=4, **look)
        )
        if max(self.shape[each] for each in self.plane.axes) > 12:
            axis.plot([column, column, np.nan, -0.5, column], [-0.5, row, np.nan, row, row], **look)
        self.extras["chosen"] = Patch(fill=False, label=f"chosen element {self.chosen}", **look)

    def _ring(self, axis: Axes, difference: Difference) -> None:
        worst = difference.worst_index
        if (
            difference.mismatched
            and worst
            and all(worst[each] == self.plane.through[each] for each in self.undrawn)
        ):
            down, across = self.plane.axes
            if max(self.shape[down], self.shape[across]) <= 12:  # a ring would hide the number
                corners = np.add(0.94 * _SQUARE, (worst[across], worst[down]))
                axis.fill(*corners.T, fill=False, edgecolor=style.GREEN, linewidth=2.5)
                marker = {**_RING, "marker": "s"}
            else:
                axis.plot(worst[across], worst[down], markersize=13, clip_on=False, **(marker := _RING))  # type: ignore[arg-type]
            place = (
                f" {list(worst[len(worst) - self.true_rank :])}"
                if len(self.arrays) == 2 and self.true_rank
                else ""
            )
            self.extras["worst"] = Line2D([], [], markersize=9, label=f"worst element{place}", **marker)  # type: ignore[arg-type]

    def _overview(self, axis: Axes) -> None:
        position = max(range(len(self.differences)), key=lambda each: self.differences[each].mismatched)
        worst = planes.worst_per_slice(*self.overlaps[position], self.tolerance, self.plane.axes).squeeze()
        matrix = worst.reshape(-1, worst.shape[-1] if worst.ndim else 1)
        view = planes.reduce(np.zeros_like(matrix), matrix, Tolerance(0, 0))
        scale = Scale.amount([view.b])._replace(colours=style.QUIET)
        cells.paint(axis, np.where(np.isinf(view.b), np.nan, view.b), scale, view.block)
        *outer, inner = (self.names[each] for each in self.undrawn)
        title = f"the worst of each slice\n{np.count_nonzero(worst):,} of {worst.size:,} differ"
        axis.set(title=title, xlabel=inner, ylabel=" × ".join(outer), **({} if outer else {"yticks": []}))
        if not axis.texts or view.b.shape[1] > cells.ALWAYS_NUMBERED:
            scale.bar([axis])


def _tally(difference: Difference) -> str:
    if not difference.mismatched:
        return f"largest {words.number(difference.max_abs)}" if difference.max_abs else "identical"
    by = "" if difference.nonfinite else f", up to {words.number(difference.max_abs)}"
    return f"{difference.mismatched:,} of {difference.size:,} differ{by}"


def _empty(sides: Mapping[str, np.ndarray], title: str, endings: Mapping[str, str]) -> Picture:
    """Shows each side's shape, where one has no element to draw."""
    with style.picture(_WIDTH, 1.9, title) as figure:
        axes = figure.subplots(1, len(sides) + len(endings), squeeze=False)[0]
        for axis, (label, array) in zip(axes, sides.items(), strict=False):
            axis.set(title=style.shortened(label, 120), xticks=[], yticks=[], facecolor=style.CALM)
            text = f"shape {list(array.shape)}\n{words.count(array.size, 'element')}"
            axis.text(0.5, 0.5, text, ha="center", va="center")
        for axis, (label, ending) in zip(axes[len(sides) :], endings.items(), strict=True):
            stops.paint(axis, label, ending)
    return figure
