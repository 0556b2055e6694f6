"""The dropouts in a trace, and the trace without them.

Two runs draw other masks, and those inside an attention or a recurrent layer cannot be shared. So two models
that train are searched without their dropouts, and the dropouts are compared by their rates and scales.
"""

from __future__ import annotations

from typing import NamedTuple

from ..tracing.trace import FunctionCall, Layer, Trace

_RATES = ("p", "dropout_p", "dropout")  # the names of the argument


class Dropout(NamedTuple):
    layer: str
    source: str
    rate: float
    is_scaled: bool  # what is kept is divided by one minus the rate


def dropouts_of(trace: Trace) -> list[Dropout]:
    """Those that were on, in the order in which they ran."""
    found = []
    for call in trace.function_calls:
        name = _rate_of_layer(trace.layers[call.layer]) if call.layer is not None else _rate_of(call)
        if name:
            layer, is_scaled = (
                trace.layer_calls[call.layer_call].path,
                call.settings.get("mode") != "downscale_in_infer",
            )
            found.append(Dropout(layer, call.source, float(call.settings[name]), is_scaled))
    return found


def without_dropout(trace: Trace) -> Trace:
    """With every rate at zero."""
    layers = dict(trace.layers)
    for path in {call.layer for call in trace.function_calls if call.layer is not None}:
        if name := _rate_of_layer(layers[path]):
            layers[path] = layers[path]._replace(settings={**layers[path].settings, name: 0.0})
    return trace._replace(layers=layers, function_calls=list(map(_at_zero, trace.function_calls)))


def _at_zero(call: FunctionCall) -> FunctionCall:
    name = _rate_of(call) if call.layer is None else ""
    if not name:
        return call
    rate = call.settings[name]
    positions = (key for key, x in call.arguments.items() if key.isdigit() and type(x) is float and x == rate)
    key = name if name in call.arguments else next(positions, name)
    return call._replace(arguments={**call.arguments, key: 0.0}, settings={**call.settings, name: 0.0})


def _rate_of(call: FunctionCall) -> str:
    """The name of its rate, if it drops anything."""
    if call.settings.get("training") is False or not ("dropout" in call.name or "attention" in call.name):
        return ""
    return next(
        (name for name in _RATES if isinstance(call.settings.get(name), float) and call.settings[name]), ""
    )


def _rate_of_layer(layer: Layer) -> str:
    """A recurrent layer drops only between its layers."""
    is_on = layer.training and layer.settings.get("dropout") and layer.settings.get("num_layers") != 1
    return "dropout" if is_on else ""
