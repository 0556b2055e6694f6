"""A saved model as a trace: one function call for each operator, in the order of execution.

Unless the model was run, a tensor has no values, and a shape or a dtype only where the file declares one.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...worker import nested
from ...worker.tracing import fingerprints, spelling
from ...worker.tracing.spelling import Named, Slot
from ...worker.tracing.trace import NOWHERE, FunctionCall, Layer, LayerCall, Tensor, Trace
from .graph import SavedModel, SavedOperator

_LONGEST_ATTRIBUTE = 80  # characters


def trace_of(model: SavedModel, kept: Mapping[str, Tensor] | None = None) -> Trace:
    """A short constant, such as a pool's window, is an argument and no tensor.

    `kept` are the tensors of a run, by the file's names for them.
    """
    tensors = _tensors(model)
    for value, tensor in (kept or {}).items():
        own = tensors[value]
        tensors[value] = tensor._replace(made_by=own.made_by, number=own.number, memory=own.memory)
    inputs = {model.name(value): tensors[value] for value in model.inputs}
    outputs = {model.name(value): tensors[value] for value in model.outputs}
    arguments = {name: Slot(name) for name in inputs}
    layer_calls = [LayerCall("", 0, NOWHERE, "", arguments, 0, len(model.operators), inputs, None, outputs)]
    weights: dict[str, dict[str, Tensor]] = {"": {}}
    calls: list[FunctionCall] = []
    counts: Counter[str] = Counter()
    for path, group in itertools.groupby(model.operators, lambda operator: operator.layer):
        operators = list(group)
        if path:
            layer_calls.append(
                LayerCall(path, counts[path], 0, "", {}, len(calls), len(calls) + len(operators))
            )
            counts[path] += 1
        for operator in operators:
            calls.append(_call(model, operator, tensors, len(layer_calls) - 1 if path else 0))
            read = (value for value in operator.inputs if value in model.weights)
            weights.setdefault(path, {}).update({model.name(value): tensors[value] for value in read})
    layers = {path: Layer(path, "", "", False, {}, {}, own, bool(path)) for path, own in weights.items()}
    return Trace(model.format, layers, layer_calls, calls)


def _tensors(model: SavedModel) -> dict[str, Tensor]:
    """By the file's name for each value."""
    makers = {value: n for n, operator in enumerate(model.operators) for value in operator.outputs}
    read = (value for operator in model.operators for value in operator.inputs)
    tensors = {}
    for number, value in enumerate(
        dict.fromkeys([*model.inputs, *model.weights, *makers, *read, *model.outputs])
    ):
        declared = model.inputs.get(value) or model.weights.get(value)
        dtype, shape = (declared.dtype or "", list(declared.shape or ())) if declared else ("", [])
        made_by = makers.get(value, NOWHERE)
        tensors[value] = Tensor("", shape, dtype, fingerprints.unread(0), False, made_by, number, number)
    return tensors


def _call(
    model: SavedModel, operator: SavedOperator, tensors: dict[str, Tensor], layer_call: int
) -> FunctionCall:
    arguments: dict[str, Any] = {}
    inputs = {}
    for key, value in spelling.numbered(operator.inputs, {}).items():
        if value in model.constants:
            arguments[key] = _argument(model.constants[value])
        else:
            arguments[key], inputs[key] = Slot(key), tensors[value]
    settings = {name: _argument(value) for name, value in operator.attributes.items()}
    outputs = [tensors[value] for value in operator.outputs]
    return FunctionCall(operator.kind, "", layer_call, arguments | settings, inputs, outputs, (), settings)


def _argument(value: Any) -> Any:
    """A value that is too long to show is described, or cut with a mark."""
    shown = repr(value)
    if len(shown) <= _LONGEST_ATTRIBUTE:
        return value if nested.is_plain(value) else Named(shown)
    if isinstance(value, list | tuple):
        return Named(f"<{_count(value)} values>")
    return Named(f"{shown[:_LONGEST_ATTRIBUTE]}…")


def _count(value: Any) -> int:
    return sum(map(_count, value)) if isinstance(value, list | tuple) else 1
