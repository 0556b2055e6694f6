"""Where two runs of the same code stop giving the same bits."""

from typing import Literal

from ..worker.tracing.trace import Tensor
from .facts import VariationBegins
from .pairing import CallPair, error_between
from .recording import is_a_draw


def first_step(pair: CallPair) -> VariationBegins | None:
    """None unless both calls run the same functions on bit-identical inputs and weights, and then part."""
    calls = pair.calls
    starts = [[x.file for x in (*call.about.inputs.values(), *call.weights.values())] for call in calls]
    if pair.baseline.origin.framework != pair.other.origin.framework or starts[0] != starts[1]:
        return None
    first, second = (call.trace for call in calls)
    if not first or not second:
        return None
    for a, b in zip(first.function_calls, second.function_calls, strict=False):
        layer, other_layer = first.layer_calls[a.layer_call].path, second.layer_calls[b.layer_call].path
        if (layer, a.name, a.arguments) != (other_layer, b.name, b.arguments):
            return None
        made: Literal["step", "draw"] = "draw" if is_a_draw(a) else "step"
        tensors: list[tuple[Tensor, Tensor, Literal["step", "draw", "operand"]]] = [
            *((x, y, "operand") for x, y in zip(a.inputs.values(), b.inputs.values(), strict=False)),
            *((x, y, made) for x, y in zip(a.outputs, b.outputs, strict=False)),
        ]
        for x, y, kind in tensors:
            if not x.file or not y.file or (x.shape, x.dtype) != (y.shape, y.dtype):
                return None
            if x.file != y.file and "empty" not in a.name and (kind != "operand" or x.made_by < 0):
                error = error_between(calls[0].recording[x], calls[1].recording[y]) or 0.0
                name = pair.baseline.about.name
                return VariationBegins(name, pair.index, layer, a.name, a.source, error, kind)
    return None
