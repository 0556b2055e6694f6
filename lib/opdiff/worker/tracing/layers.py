"""What a model is made of, as the `Layer`s of a trace."""

from __future__ import annotations

import inspect
import keyword
from typing import Any, Callable

from ..adapters.base import Adapter
from ..nested import is_plain
from . import sources
from .trace import Layer, Tensor

_TABLES = ("_modules", "_sub_layers", "_parameters", "_buffers")  # in which a layer keeps its members
# Attributes of a layer that is rebuilt from a recording: the `Layer` that it stands for, and for the whole
# model a function that gives the recorded line that is running.
RECORDED, RECORDED_LINE = "_opdiff_recorded", "_opdiff_recorded_line"


def describe(adapter: Adapter, layers: dict[str, Any], keep: Callable[[Any], Tensor]) -> dict[str, Layer]:
    """`layers` are by path, each after its parent. `keep` is given each weight."""
    parents = {path.rpartition(".")[0] for path in layers if path}
    described: dict[str, Layer] = {}
    for path, layer in layers.items():
        parent, _, name = path.rpartition(".")
        has_parent = path != parent and parent in described
        access = described[parent].access + _member(layers[parent], name) if has_parent else ""
        described[path] = _describe(adapter, path, layer, path not in parents, keep)._replace(access=access)
    return described


def _describe(adapter: Adapter, path: str, layer: Any, is_leaf: bool, keep: Callable[[Any], Tensor]) -> Layer:
    if recorded := vars(layer).get(RECORDED):
        weights = {name: keep(x) for name, x in adapter.weights(layer).items()}
        return recorded._replace(weights=weights, training=bool(layer.training))
    kind, is_builtin = type(layer), adapter.is_builtin(layer)
    origin = next(x for x in kind.__mro__ if getattr(adapter.nn, x.__name__, None) is x)
    if is_builtin or (is_leaf and origin is not adapter.layer_class):
        settings, defaults = adapter.arguments(layer, origin), adapter.parameters_of(origin)
    else:
        settings, defaults = adapter.attributes(layer), {}
    weights = adapter.weights(layer)
    return Layer(
        path,
        kind.__name__,
        f"{adapter.name}.nn.{kind.__name__}" if is_builtin else "",
        bool(layer.training),
        settings,
        {name: x for name, x in defaults.items() if is_plain(x)},
        {name: keep(x) for name, x in weights.items()},
        is_leaf,
        adapter.linear_inputs_first if isinstance(layer, adapter.nn.Linear) else None,
        weight_accesses={name: _member(layer, name) for name in weights},
        parameters=[name for name in weights if name not in adapter.buffer_names(layer)],
        source=_source_of(adapter, kind),
    )


def _source_of(adapter: Adapter, kind: type) -> str:
    forward = inspect.getattr_static(kind, "forward", None)
    code = getattr(inspect.unwrap(forward), "__code__", None) if callable(forward) else None
    if code and sources.is_outside(adapter, code.co_filename):
        return sources.source(code.co_filename, code.co_firstlineno)
    return ""


def _member(holder: Any, name: str) -> str:
    """The source text that picks a child or a weight out of a layer."""
    if name.isidentifier() and not keyword.iskeyword(name) and not hasattr(type(holder), name):
        return f".{name}"
    for table in _TABLES:
        members = [key for key, _ in vars(holder).get(table, {}).items()]  # a scripted layer's is no dict
        if name in members:
            is_sequence = hasattr(holder, "__getitem__") and not hasattr(holder, "keys")
            is_counted = is_sequence and name.isdecimal() and members.index(name) == int(name)
            return f"[{name}]" if is_counted else f".{table}[{name!r}]"
    return f".{name}"
