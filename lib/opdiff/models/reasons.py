"""Why a pair of layers differs: its mode, its arguments, its weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..worker.models import settings
from ..worker.models.record import Layer
from . import weights
from .replayed import Replayed

_EQUAL = 1e-6


class Reasons(NamedTuple):
    certain: list[str]  # differences that the user made, and that change a result
    possible: list[str]  # those that a correct port may have too


def of_layer(replayed: Replayed, index: int) -> Reasons:
    ours, theirs = replayed.layers(index)
    first = next(iter(replayed.inputs(index)), None)
    moves = bool(first and first.layout and first.layout.moves)
    certain = list(_mode(ours, theirs))
    possible: list[str] = []
    are_builtin = ours.defaults and theirs.defaults
    if (
        ours.constructor
        and theirs.constructor
        and theirs.is_leaf
        and settings.family(ours.kind) != settings.family(theirs.kind)
    ):
        certain.append(f"it is a {theirs.kind}, where the baseline has a {ours.kind}")
    else:
        is_own_input = first and first.let_through  # such as one that is padded already
        rank = len(first.due.shape) if first and first.due else 0
        is_eps = theirs.is_leaf and [x.meaning for x in settings.unlike(ours, theirs, rank)] == ["eps"]
        is_sure = is_eps or (are_builtin and not is_own_input)
        (certain if is_sure else possible).extend(arguments(ours, theirs, rank, moves))
    are_leaves = theirs.is_leaf and ours.is_leaf
    certain += () if are_leaves else _unpaired_modes(replayed, ours, theirs)
    for hint, is_certain in (weights.of_leaves if are_leaves else weights.of_unpaired_parts)(
        replayed, ours, theirs
    ):
        (certain if is_certain or are_builtin else possible).append(hint)
    if first and first.layout and moves and (theirs.is_leaf or are_builtin):
        stated = settings.same_layout(ours, theirs)
        moved = f"its input is the baseline's with the axes in the order {list(first.layout.axes)}"
        certain += [f"{moved}, yet {stated}"] if stated else []
        possible += [moved] if theirs.is_leaf else []
    masks = (x for x in replayed.inputs(index) if x.is_mask and not x.let_through and x.error > _EQUAL)
    possible += [
        f"its mask ({'argument ' if x.slot.isdigit() else ''}{x.slot}) differs from the baseline's"
        for x in masks
    ]
    return Reasons(certain, possible if not theirs.is_leaf or not certain else [])


def _unpaired_modes(replayed: Replayed, ours: Layer, theirs: Layer) -> Iterator[str]:
    left = replayed.left_over(ours, theirs)
    norms = [any("batchnorm" in x.kind.lower() and x.training for x in side.values()) for side in left]
    for owner, layers in zip(("the baseline's", "its"), left, strict=True):
        for path, layer in layers.items():
            if path and layer.training and _dropout(layer):
                yield f"{owner} {path} is in training mode, so dropout is on; call eval()"
            elif path and layer.training and "batchnorm" in layer.kind.lower() and not all(norms):
                yield f"{owner} {path} is in training mode; call eval()"


def arguments(ours: Any, theirs: Any, rank: int, moves: bool = False) -> Iterator[str]:
    """Of two layers or two functions. Where the axes have moved, the arguments that name them must differ."""
    for each in settings.unlike(ours, theirs, rank):
        if moves and each.meaning in settings.LAYOUT:
            continue
        if each.baseline and each.other:
            yield f"{each.other}, where the baseline has {each.baseline}"
        elif each.other:
            yield f"{each.other}, which is not its default, and which the baseline does not have"
        else:
            yield f"the baseline has {each.baseline}, which is not its default, and which this does not have"


def momenta(ours: Layer, theirs: Layer) -> str:
    """Of two batch norms whose running statistics move at different rates."""
    stated = f"momentum={theirs.settings['momentum']:g}"
    counts = settings.momentum(ours), settings.momentum(theirs)
    return f"a new batch counts {counts[1]:g} ({stated}), and in the baseline {counts[0]:g}"


def _mode(ours: Layer, theirs: Layer) -> Iterator[str]:
    rate = max(_dropout(ours), _dropout(theirs))
    is_random = rate > 0
    if not (settings.depends_on_mode(ours.kind) or settings.depends_on_mode(theirs.kind) or is_random):
        return
    effect = ", so dropout is on" if is_random else ""
    if ours.training and theirs.training and is_random:
        if ours.kind == theirs.kind == "Dropout":  # its draws are shared
            return
        yield "dropout is on: both sides are in training mode, and draw their own random numbers; call eval()"
    elif theirs.training and not ours.training:
        yield f"it is in training mode{effect}, and the baseline is in eval mode; call eval()"
    elif ours.training and not theirs.training:
        yield f"the baseline is in training mode{effect}, and this is in eval mode"


def _dropout(layer: Layer) -> float:
    names = ("p", "drop_prob") if "drop" in layer.kind.lower() else ("dropout", "attn_dropout", "dropout_p")
    return max((x for name in names if isinstance(x := layer.settings.get(name), int | float)), default=0)
