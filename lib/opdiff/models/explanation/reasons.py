"""Why a pair of layers differs: its mode, its arguments, its weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...worker.models.search import settings
from ...worker.tracing.trace import Layer
from ..search.measurements import Measurements
from . import weights

_EQUAL = 1e-6


class Reasons(NamedTuple):
    certain: list[str]  # differences that the user made, and that change a result
    possible: list[str]  # those that a correct port may have too


def of_layer(measured: Measurements, index: int) -> Reasons:
    baseline, other = measured.layers(index)
    first = next(iter(measured.inputs(index)), None)
    moves = bool(first and first.layout and first.layout.moves)
    certain = list(_mode(baseline, other))
    possible: list[str] = []
    are_builtin = baseline.defaults and other.defaults
    if (
        baseline.constructor
        and other.constructor
        and other.is_leaf
        and settings.family(baseline.kind) != settings.family(other.kind)
    ):
        certain.append(f"it is a {other.kind}, where the baseline has a {baseline.kind}")
    else:
        is_own_input = first and first.let_through  # such as one that is padded already
        rank = len(first.expected.shape) if first and first.expected else 0
        is_eps = other.is_leaf and [x.meaning for x in settings.unlike(baseline, other, rank)] == ["eps"]
        is_sure = is_eps or (are_builtin and not is_own_input)
        (certain if is_sure else possible).extend(arguments(baseline, other, rank, moves))
    are_leaves = other.is_leaf and baseline.is_leaf
    certain += () if are_leaves else _unpaired_modes(measured, baseline, other)
    for hint, is_certain in (weights.of_leaves if are_leaves else weights.of_unpaired_parts)(
        measured, baseline, other
    ):
        (certain if is_certain or are_builtin else possible).append(hint)
    if first and first.layout and moves and (other.is_leaf or are_builtin):
        stated = settings.same_layout(baseline, other)
        moved = f"its input is the baseline's with the axes in the order {list(first.layout.axes)}"
        certain += [f"{moved}, yet {stated}"] if stated else []
        possible += [moved] if other.is_leaf else []
    masks = (x for x in measured.inputs(index) if x.is_mask and not x.let_through and x.error > _EQUAL)
    possible += [
        f"its mask ({'argument ' if x.slot.isdigit() else ''}{x.slot}) differs from the baseline's"
        for x in masks
    ]
    return Reasons(certain, possible if not other.is_leaf or not certain else [])


def _unpaired_modes(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[str]:
    left = measured.left_over(baseline, other)
    norms = [any("batchnorm" in x.kind.lower() and x.training for x in side.values()) for side in left]
    for owner, layers in zip(("the baseline's", "its"), left, strict=True):
        for path, layer in layers.items():
            if path and layer.training and _dropout(layer):
                yield f"{owner} {path} is in training mode, so dropout is on; call eval()"
            elif path and layer.training and "batchnorm" in layer.kind.lower() and not all(norms):
                yield f"{owner} {path} is in training mode; call eval()"


def arguments(baseline: Any, other: Any, rank: int, moves: bool = False) -> Iterator[str]:
    """Of two layers or two functions. Where the axes have moved, the arguments that name them must differ."""
    for each in settings.unlike(baseline, other, rank):
        if moves and each.meaning in settings.LAYOUT:
            continue
        if each.baseline and each.other:
            yield f"{each.other}, where the baseline has {each.baseline}"
        elif each.other:
            yield f"{each.other}, which is not its default, and which the baseline does not have"
        else:
            yield f"the baseline has {each.baseline}, which is not its default, and which this does not have"


def momenta(baseline: Layer, other: Layer) -> str:
    """Of two batch norms whose running statistics move at different rates."""
    stated = f"momentum={other.settings['momentum']:g}"
    counts = settings.momentum(baseline), settings.momentum(other)
    return f"a new batch counts {counts[1]:g} ({stated}), and in the baseline {counts[0]:g}"


def _mode(baseline: Layer, other: Layer) -> Iterator[str]:
    rate = max(_dropout(baseline), _dropout(other))
    is_random = rate > 0
    if not (settings.depends_on_mode(baseline.kind) or settings.depends_on_mode(other.kind) or is_random):
        return
    effect = ", so dropout is on" if is_random else ""
    if baseline.training and other.training and is_random:
        if baseline.kind == other.kind == "Dropout":  # its draws are shared
            return
        yield "dropout is on: both sides are in training mode, and draw their own random numbers; call eval()"
    elif other.training and not baseline.training:
        yield f"it is in training mode{effect}, and the baseline is in eval mode; call eval()"
    elif baseline.training and not other.training:
        yield f"the baseline is in training mode{effect}, and this is in eval mode"


def _dropout(layer: Layer) -> float:
    names = ("p", "drop_prob") if "drop" in layer.kind.lower() else ("dropout", "attn_dropout", "dropout_p")
    return max((x for name in names if isinstance(x := layer.settings.get(name), int | float)), default=0)
