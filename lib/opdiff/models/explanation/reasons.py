"""Why a pair of layers differs, as far as the layers themselves show: their mode, arguments and weights."""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.facts import Fact
from ...worker.models.search import settings
from ...worker.models.search.settings import Argument, Unlike
from ...worker.tracing.trace import FunctionCall, Layer
from ..result import hints
from ..result.fixes import Side
from ..result.hints import Hint
from ..search.measurements import Measurements
from . import masks, weights


class LayerReasons(NamedTuple):
    certain: list[Fact]  # differences that the user made, and that change a result
    possible: list[Fact]  # those that a correct port may have too


def of_layer(measured: Measurements, index: int) -> LayerReasons:
    """All that differs between the two layers of the paired call at this position."""
    baseline, other = measured.layers(index)
    first = measured.first_input(index)
    moves = bool(first and first.layout and first.layout.moves)
    are_builtin = bool(baseline.defaults and other.defaults)
    certain: list[Fact] = list(_modes(baseline, other))
    possible: list[Fact] = []

    if _is_another_kind(baseline, other):
        certain.append(hints.OtherLayerKind(other.kind, baseline.kind))
    else:
        rank = len(first.expected.shape) if first and first.expected else 0
        meanings = [each.meaning for each in settings.unlike(baseline, other, rank)]
        has_own_input = first and first.let_through  # such as one that is padded already
        if (other.is_leaf and meanings == ["eps"]) or (are_builtin and not has_own_input):
            certain += arguments(baseline, other, rank, moves)
        else:
            possible += arguments(baseline, other, rank, moves)

    if are_builtin and (swapped := _swapped_arguments(measured, index)):
        certain.append(swapped)
    if not (baseline.is_leaf and other.is_leaf):
        certain += _unpaired_modes(measured, baseline, other)
    for difference in weights.differences(measured, baseline, other):
        if difference.is_certain or are_builtin:
            certain.append(difference)
        else:
            possible.append(difference)

    if first and first.layout and moves and (other.is_leaf or are_builtin):
        axes = tuple(first.layout.axes)
        if stated := settings.same_layout(baseline, other):
            certain.append(hints.MovedAxes(axes, actual=_spelt(stated[1]), expected=_spelt(stated[0])))
        if other.is_leaf:
            possible.append(hints.MovedAxes(axes))
    possible += [
        hints.OtherMask(gap.slot) for gap in measured.inputs(index) if masks.is_another_mask(measured, gap)
    ]
    return LayerReasons(certain, [] if other.is_leaf and certain else possible)


def arguments(
    baseline: Layer | FunctionCall, other: Layer | FunctionCall, rank: int, moves: bool = False
) -> Iterator[hints.OtherArgument]:
    """The arguments that differ between two layers or two functions.

    With `moves`, the sides have their axes in different orders, so the arguments that name axes must differ.
    """
    for each in settings.unlike(baseline, other, rank):
        if not (moves and each.meaning in settings.LAYOUT):
            wanted = _wanted(each) if _can_be_copied(each, baseline, other) else None
            yield hints.OtherArgument(_spelt(each.other), _spelt(each.baseline), _spelt(wanted))


def momentum(baseline: Layer, other: Layer) -> hints.OtherMomentum | None:
    """A hint, if these are two batch norms whose running statistics move at different rates."""
    expected, actual = settings.momentum(baseline), settings.momentum(other)
    if expected is None or actual is None or expected == actual:
        return None
    return hints.OtherMomentum(actual, expected, settings.momentum_is_the_rest(other))


def _is_another_kind(baseline: Layer, other: Layer) -> bool:
    """Only the frameworks' own classes are known by their names."""
    are_known = bool(baseline.constructor and other.constructor) and other.is_leaf
    return are_known and settings.family(baseline.kind) != settings.family(other.kind)


def _swapped_arguments(measured: Measurements, index: int) -> Hint | None:
    """A hint, if the caller passes two of the baseline's tensors in each other's positions."""
    slots = {gap.slot: gap.baseline_slot for gap in measured.inputs(index)}
    for slot, counterpart in slots.items():
        if (
            slot.isdigit()
            and counterpart.isdigit()
            and slot != counterpart
            and slots.get(counterpart) == slot
        ):
            return hints.SwappedArguments(
                int(slot), int(counterpart), measured.other.layer_calls[index].source
            )
    return None


def _can_be_copied(argument: Unlike, baseline: Layer | FunctionCall, other: Layer | FunctionCall) -> bool:
    """Whether the user can be told to give this argument the baseline's value."""
    if isinstance(baseline, Layer) or isinstance(other, Layer):
        return True
    if other.name.endswith("__"):  # an operator such as `x[0] = 1`, whose arguments the user never names
        return False
    # The baseline's number for an axis suits this call only if their inputs have the same shapes.
    shapes = [[x.shape for x in call.inputs.values()] for call in (baseline, other)]
    return argument.meaning not in settings.LAYOUT or shapes[0] == shapes[1]


def _wanted(argument: Unlike) -> Argument | None:
    """The other's argument with the value that would match the baseline's, if that can be told."""
    if not argument.baseline or not argument.other:
        return None
    # A flag may have the opposite sense of the baseline's, as `exclusive` has, but it has only two values.
    if isinstance(argument.other.value, bool):
        return Argument(argument.other.name, not argument.other.value)
    # A flag on one side and a word on the other, as for `approximate`, cannot be translated.
    if isinstance(argument.baseline.value, bool) and argument.other.value is not None:
        return None
    return Argument(argument.other.name, argument.baseline.value)


def _spelt(argument: Argument | None) -> str:
    return f"{argument.name}={argument.value!r}" if argument else ""


def _modes(baseline: Layer, other: Layer) -> Iterator[Hint]:
    """A hint, if training mode makes these two layers compute different things."""
    has_dropout = _has_dropout(baseline) or _has_dropout(other)
    if not (has_dropout or settings.depends_on_mode(baseline.kind) or settings.depends_on_mode(other.kind)):
        return
    share_their_draws = baseline.kind == other.kind == "Dropout"
    if baseline.training != other.training:
        yield hints.OtherMode("other" if other.training else "baseline", has_dropout)
    elif baseline.training and has_dropout and not share_their_draws:
        yield hints.BothDropOut()


def _unpaired_modes(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[Hint]:
    """A hint for each layer without a pair, in two containers, whose training mode makes a difference."""
    in_baseline, in_other = measured.left_over(baseline, other)
    sides: dict[Side, dict[str, Layer]] = {"baseline": in_baseline, "other": in_other}
    both_train_a_norm = all(any(map(_is_training_norm, layers.values())) for layers in sides.values())
    for side, layers in sides.items():
        for path, layer in layers.items():
            drops = layer.training and _has_dropout(layer)
            if path and (drops or (_is_training_norm(layer) and not both_train_a_norm)):
                yield hints.InnerLayerTrains(side, path, has_dropout=drops)


def _is_training_norm(layer: Layer) -> bool:
    return layer.training and "batchnorm" in layer.kind.lower()


def _has_dropout(layer: Layer) -> bool:
    """Whether the layer has a rate of dropout above zero, in whichever mode it is."""
    names = ("p", "drop_prob") if "drop" in layer.kind.lower() else ("dropout", "attn_dropout", "dropout_p")
    rates = (layer.settings.get(name) for name in names)
    return any(isinstance(rate, int | float) and rate > 0 for rate in rates)
