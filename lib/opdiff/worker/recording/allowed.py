"""What of a recording may be run, or written into source text. A recording may come from a stranger."""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache
from typing import Any

import numpy as np

from .. import nested
from ..tracing import code
from ..tracing.spelling import ARITHMETIC, COMPARISONS, Named, Opaque, Slot
from ..tracing.trace import FunctionCall, Layer, Trace

FRAMEWORKS = ("torch", "paddle")
VIEWS = (*code.VIEWS, "data")  # a trace has these as calls of `getattr`

_NAMESPACES = (
    *("", ".Tensor", ".nn.functional", ".linalg", ".fft", ".special", ".signal", ".geometric"),
    *(".compat", ".compat.nn.functional"),
)
_OPERATORS = {
    *(f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in (*COMPARISONS, "eq", "ne", "and", "or", "xor", "invert", "lshift", "rshift")),
    *("__neg__", "__abs__", "__getitem__", "__setitem__"),
}
_ACCESS = re.compile(r"(\.(?!__)\w+|\[-?\d+\]|\['[\w .:/-]*'\])*")
_CONSTANT = re.compile(r"\.\.\.|(torch|paddle)\.[a-z]\w*|np\.dtype\('(?P<dtype>\w+)'\)")
_ARRAY = re.compile(
    r"np\.array\((?P<values>([][\d.,e+ -]|True|False|float\('-?(nan|inf)'\))*), '(?P<dtype>\w+)'\)"
)
_IN_JSON = {"True": "true", "False": "false", "float('nan')": "NaN", "float('inf')": "Infinity"}


@lru_cache(maxsize=None)
def listed(section: str) -> frozenset[str]:
    """The names under a heading of allowed.txt."""
    with open(os.path.join(os.path.dirname(__file__), "allowed.txt"), encoding="utf-8") as file:
        return frozenset(file.read().partition(f"[{section}]")[2].partition("[")[0].split())


def may_call(trace: Trace, call: FunctionCall) -> bool:
    if not all(key.isdigit() or key.isidentifier() for key in call.arguments):
        return False
    if call.layer is not None:
        return bool(trace.layers[call.layer].constructor)
    if call.name == "getattr":
        return call.arguments.get("1") in VIEWS and len(call.arguments) == 2
    namespace, _, name = call.name.rpartition(".")
    is_listed = name in _OPERATORS or re.sub("_$", "", name) in listed("functions")
    is_own = namespace in (trace.framework + each for each in _NAMESPACES)
    return (is_listed and is_own) or call.name in listed("kernels")


def cleaned(trace: Trace) -> Trace:
    """Without any text that could be code. A layer with such text counts as one of the user's own."""
    if trace.framework not in FRAMEWORKS:
        raise ValueError("it is no framework")
    layers = {path: _cleaned_layer(trace.framework, layer) for path, layer in trace.layers.items()}
    layer_calls = [
        each._replace(result=_cleaned_outline(each.result), **_cleaned_parts(each))
        for each in trace.layer_calls
    ]
    function_calls = [each._replace(**_cleaned_parts(each)) for each in trace.function_calls]
    return Trace(trace.framework, layers, layer_calls, function_calls, state=trace.state)


def value_of(named: Named, package: Any) -> Any:
    """Of a cleaned outline: a dtype, a memory format, an array or `...`."""
    if array := _ARRAY.fullmatch(named.source):
        text = array["values"].replace("float('-inf')", "-Infinity")
        for spelt, in_json in _IN_JSON.items():
            text = text.replace(spelt, in_json)
        return np.array(json.loads(text), array["dtype"])
    constant = _CONSTANT.fullmatch(named.source)
    assert constant
    if constant["dtype"]:
        return np.dtype(constant["dtype"])
    value = ... if named.source == "..." else vars(package)[named.source.partition(".")[2]]
    if callable(value):
        raise ValueError(f"{named.source} is no constant")
    return value


def _cleaned_layer(framework: str, layer: Layer) -> Layer:
    settings = {name: x for name, x in layer.settings.items() if _is_plain(x)}
    is_built_in = (
        layer.kind in listed("layers")
        and layer.constructor == f"{framework}.nn.{layer.kind}"
        and all(name.isidentifier() for name in layer.settings)
        and len(settings) == len(layer.settings)
    )
    if not all(map(_ACCESS.fullmatch, [layer.access, *layer.weight_accesses.values()])):
        is_built_in, layer = (
            False,
            layer._replace(access="", weight_accesses=dict.fromkeys(layer.weights, "")),
        )
    return layer._replace(constructor=layer.constructor if is_built_in else "", settings=settings)


def _is_plain(value: Any) -> bool:
    """A `Named` is a tuple of one text, so it would pass for plain."""
    return nested.is_plain(value) and not nested.find(value, lambda each: isinstance(each, Named))


def _cleaned_parts(call: Any) -> dict:
    accesses = [each if _ACCESS.fullmatch(each) else "" for each in call.accesses]
    return {"arguments": _cleaned_outline(call.arguments), "accesses": accesses}


def _cleaned_outline(outline: Any) -> Any:
    def checked(_: str, stand_in: Any) -> Any:
        is_code = isinstance(stand_in, Named) and not any(
            each.fullmatch(stand_in.source) for each in (_CONSTANT, _ARRAY)
        )
        return Opaque("ndarray") if is_code else stand_in

    return nested.mapped(outline, lambda each: isinstance(each, (Named, Opaque, Slot)), checked)
