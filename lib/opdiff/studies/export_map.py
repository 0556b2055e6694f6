"""The map of an export's causes: a model's layers along one axis, and its routes along the other."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from matplotlib.patches import Patch, Rectangle

from ..core import words
from ..models import Located, Place
from ..models.result import advice
from ..render import style
from ..render.style import Picture

Look = Literal["no cause", "holds a cause", "changes the result", "raises or crashes", "not run"]

_MOST_ROWS = 36
_FACES: dict[Look, str] = {
    "no cause": "#cfe6f5",
    "holds a cause": "#fbe9dc",
    "changes the result": "#f0a070",
    "raises or crashes": "#b5431a",
    "not run": "white",
}


def draw(results: Sequence[Located]) -> Picture:
    """Draws a column for each result, and a row for each layer that fits."""
    layers, left_out = _rows(results)
    width = min(10.4, 3.6 + 1.5 * len(results))
    heading = f"Each layer on each route, against {results[0].targets[0]}"
    with style.picture(max(width, 7), 1.7 + 0.24 * len(layers), heading) as figure:
        axis, used = figure.subplots(), set()
        for column, located in enumerate(results):
            for row, layer in enumerate(layers):
                look, label = _cell(located, layer)
                used.add(look)
                axis.add_patch(Rectangle((column - 0.48, row - 0.45), 0.96, 0.9, **_style(look)))
                ink = "white" if look == "raises or crashes" else style.INK
                axis.text(column, row, label, size=7.5, ha="center", va="center", color=ink)
        axis.set(xlim=(-0.5, len(results) - 0.5), ylim=(len(layers) - 0.5, -0.5))
        names = [style.shortened(each.targets[1], 40).replace(":", ":\n", 1) for each in results]
        axis.set_xticks(range(len(results)), names)
        axis.set_yticks(
            range(len(layers)), [style.shortened(results[0].label(layer), 44) for layer in layers]
        )
        axis.tick_params(length=0, labeltop=True, labelbottom=False)
        axis.spines[:].set_visible(False)
        more = f" Not drawn: {words.count(left_out, 'deeper layer')}." if left_out else ""
        axis.set_xlabel(f"A number is ‖route − baseline‖ / ‖baseline‖ of that part alone.{more}", size=8)
        keys = [Patch(label=look, **_style(look)) for look in _FACES if look in used]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


def output_error(located: Located) -> str:
    """The error of the model's output, unless that is another number in each run."""
    if located.error is None:
        return "does not run" if advice.stops_the_route(located) else ""
    return "varies" if any(map(advice.varies, located.places)) else words.number(located.error, 2)


def _style(look: Look) -> dict[str, Any]:
    hatched = {"hatch": "///", "edgecolor": style.GREY} if look == "not run" else {}
    return {"facecolor": _FACES[look], **hatched}


def _rows(results: Sequence[Located]) -> tuple[list[str], int]:
    """The model, the places, and as many levels of its layers as fit; and how many layers don't."""
    layers = list(dict.fromkeys(["", *(step.layer for located in results for step in located.steps)]))
    firsts = {place.layer for located in results for place in located.places}
    for depth in range(max(map(_depth, layers)), -1, -1):
        kept = [layer for layer in layers if layer in firsts or _depth(layer) <= depth]
        if len(kept) <= _MOST_ROWS:
            break
    return kept, len(layers) - len(kept)


def _depth(layer: str) -> int:
    """The number of parts in a path. Those of a saved model are joined by slashes."""
    return len(re.findall(r"[^/]+" if "/" in layer else r"[^.]+", layer))


def _cell(located: Located, layer: str) -> tuple[Look, str]:
    """The colour and the text of one layer on one route."""
    if own := [place for place in located.places if layer in place.layers]:
        look: Look = "raises or crashes" if any(map(advice.stops, own)) else "changes the result"
        return look, ", ".join(dict.fromkeys(_label(located, place, layer) for place in own))
    whole = "" if layer else output_error(located)
    prefix = layer if layer.endswith("/") or not layer else f"{layer}."
    if any(inner.startswith(prefix) for place in located.places for inner in place.layers):
        return "holds a cause", whole
    return ("not run", "") if located.not_run else ("no cause", whole)


def _label(located: Located, place: Place, layer: str) -> str:
    """Only the first layer of a place has an error of its own."""
    if failure := advice.stops(place):
        return failure if advice.side_that_stops(located, place) else f"the baseline {failure}"
    if advice.varies(place):
        return "varies"
    if place.error is not None and layer == place.layer:
        return words.number(place.error, 2)
    return "differs"
