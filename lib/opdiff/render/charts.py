"""Small labelled matrices, side by side."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..worker.measure import Tolerance
from . import cells, planes, style
from .cells import Scale
from .style import Picture


def matrices(
    panels: Mapping[str, np.ndarray],
    title: str,
    rows: str | Sequence[str],
    columns: str | Sequence[str],
    scale: Scale | None = None,
) -> Picture:
    """Draws the panels on one scale. `rows` and `columns` name that axis, or label each of its cells."""
    views = {label: planes.reduce(matrix, matrix, Tolerance(0, 0)) for label, matrix in panels.items()}
    scale = scale or Scale.shared(view.a for view in views.values())
    lines = max(label.count("\n") for label in panels)
    with style.picture(min(10.4, 3.5 + 2.8 * len(panels)), 2.7 + 0.15 * lines, title) as figure:
        axes = figure.subplots(1, len(panels), squeeze=False, sharey=not isinstance(rows, str))[0]
        for axis, (label, view) in zip(axes, views.items(), strict=True):
            cells.paint(axis, view.a, scale, view.block)
            axis.set_title("\n".join(style.shortened(line, 44) for line in label.splitlines()))
            for ruler, names in ((axis.yaxis, rows), (axis.xaxis, columns)):
                if isinstance(names, str):
                    ruler.set_label_text(names)
                else:
                    ruler.set_ticks(range(len(names)), names)
        scale.bar(list(axes))
    return figure
