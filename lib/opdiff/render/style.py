"""The look that figures share, and a figure that shows itself without pyplot."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
CALM, GREY, INK = "#f3f5f7", "#8a949e", "#1c2430"
VALUES = matplotlib.colormaps["viridis"].with_extremes(over=RED, under=GREY)  # for what is off the scale
# Without its palest part, so that the smallest mismatch still stands out from none.
SIGNED = ListedColormap(
    matplotlib.colormaps["RdBu_r"](np.r_[np.linspace(0, 0.38, 128), np.linspace(0.62, 1, 128)])
)
AMOUNT = ListedColormap(SIGNED(np.linspace(0.5, 1, 128)))
QUIET = ListedColormap(
    matplotlib.colormaps["Greys"](np.linspace(0.15, 0.36, 128))
)  # for what is only context
_FALLBACK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Microsoft YaHei",
    "PingFang SC",
)


@cache
def _settings() -> dict[Any, Any]:
    installed = set(font_manager.get_font_names())
    return {
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 9,
        "figure.titlesize": 10.5,
        "figure.titleweight": "bold",
        "figure.facecolor": "white",
        "axes.edgecolor": GREY,
        "legend.frameon": False,
        "hatch.color": GREY,
        "text.parse_math": False,  # a user's $x$ is text
        "axes.prop_cycle": cycler(color=[BLUE, RED, GREEN, ORANGE, PINK, SKY]),
    }


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_settings()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A figure in opdiff's style, which a notebook shows as a PNG with a description."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _styled():  # ticks are made while drawing
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with _styled():  # `savefig` would draw it twice, the first time for its layout
            FigureCanvasAgg(self).print_png(buffer, metadata={"Software": None})
        return buffer.getvalue()

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"text/plain": (alt := self.description())}, {"image/png": {"alt": alt}}

    def description(self) -> str:
        """Describes it for those who cannot see it, by its titles, its axes and its legends."""
        panels = [axis for axis in self.axes if axis.get_visible() and axis.get_label() != "<colorbar>"]
        legends = [*self.legends, *filter(None, (axis.get_legend() for axis in panels))]
        parts = {
            "": [self.get_suptitle()],
            "Panels: ": [axis.get_title() for axis in panels],
            "Horizontal axis: ": [axis.get_xlabel() for axis in panels],
            "Vertical axis: ": [axis.get_ylabel() for axis in panels],
            "Legend: ": [text.get_text() for legend in legends for text in legend.get_texts()],
        }
        said = {lead: "; ".join(dict.fromkeys(filter(None, texts))) for lead, texts in parts.items()}
        return (
            " ".join(f"{lead}{text}." for lead, text in said.items() if text)
            .replace(",\n", "\n")
            .replace("\n", ", ")
        )


@contextmanager
def picture(width: float, height: float, title: str = "") -> Iterator[Picture]:
    """Makes a figure of that size in inches. Whatever is drawn inside the block has the shared style."""
    with _styled():
        figure = Picture((width, height), dpi=110, layout="constrained")
        if title:
            figure.suptitle(shortened(title, int(11 * width)))
        yield figure


def shortened(text: str, limit: int) -> str:
    """Cuts the middle out of a long text, since targets differ at one end or the other."""
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"


def width_of(axis: Axes) -> float:
    """Gives a panel's width in inches, roughly, since the layout is settled only when it is drawn."""
    return axis.get_position().width * axis.figure.bbox.width / axis.figure.dpi


def ink_on(colour: tuple[float, ...]) -> str:
    """Gives the colour of text that can be read on that background."""
    return INK if np.dot(colour[:3], (0.3, 0.6, 0.1)) > 0.55 else "white"
