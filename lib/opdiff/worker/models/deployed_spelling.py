"""Calls, and what they return, as source text."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping
from typing import Any, Callable, Iterator

import numpy as np

from . import results
from .kit import Kit
from .values import SEQUENCES

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SIGNS.update(matmul="@", lt="<", le="<=", gt=">", ge=">=")


class Unspellable(Exception):
    """An argument is an object that source text cannot stand for."""


class Speller:
    def __init__(self, kit: Kit, variable: Callable[[Any], str]) -> None:
        self.kit, self.variable = kit, variable

    def value(self, value: Any) -> str:
        if self.kit.is_tensor(value):
            if not self.kit.has_values(value):
                raise Unspellable("it takes a tensor that holds no plain values")
            return self.variable(value)
        if isinstance(value, np.generic):
            return self.value(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return "..." if value is ... else repr(value)
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.value, value))}{',' if len(value) == 1 else ''})"
        if type(value) is dict:
            return "{" + ", ".join(f"{self.value(key)}: {self.value(x)}" for key, x in value.items()) + "}"
        if isinstance(value, slice):
            return f"slice({self.arguments((value.start, value.stop, value.step), {})})"
        if type(value).__name__ == "device":
            return repr(str(value))
        package, _, name = str(value).partition(".")  # a dtype, or the like
        if package == self.kit.name and repr(getattr(self.kit.module, name, None)) == repr(value):
            return str(value)
        raise Unspellable(f"it takes a {type(value).__name__}")

    def arguments(self, args: tuple, kwargs: dict) -> str:
        return ", ".join([*map(self.value, args), *(f"{key}={self.value(x)}" for key, x in kwargs.items())])

    def function(self, name: str, args: tuple, kwargs: dict) -> str:
        """An expression; but for an assignment in place, such as `x[0] = 1`, a statement."""
        owner, _, method = name.rpartition(".")
        if not owner.endswith(".Tensor"):
            return f"{name.replace(f'{self.kit.name}.nn.functional.', 'F.')}({self.arguments(args, kwargs)})"
        this, operator = self.value(args[0]), method.strip("_") if method.startswith("__") else ""
        if operator in ("getitem", "setitem"):
            element = f"{this}[{self._index(args[1])}]"
            return f"{element} = {self.value(args[2])}" if operator == "setitem" else element
        if operator in _SIGNS:
            return f"{this} {_SIGNS[operator]} {self.value(args[1])}"
        if operator[1:] in _SIGNS:
            sign, other = _SIGNS[operator[1:]], self.value(args[1])
            return f"{this} {sign}= {other}" if operator[0] == "i" else f"({other}) {sign} {this}"
        return f"-{this}" if operator == "neg" else f"{this}.{method}({self.arguments(args[1:], kwargs)})"

    def _index(self, index: Any) -> str:
        if type(index) is tuple and len(index) > 1:
            return ", ".join(self._index(x) if isinstance(x, slice) else self.value(x) for x in index)
        if not isinstance(index, slice):
            return self.value(index)
        ends = [index.start, index.stop, *([] if index.step is None else [index.step])]
        return ":".join("" if end is None else self.value(end) for end in ends)


def is_assignment(name: str) -> bool:
    method = name.rpartition(".")[2]
    return method == "__setitem__" or (method.startswith("__i") and method[3:-2] in _SIGNS)


def tensors_in(kit: Kit, value: Any, access: str = "", around: tuple = ()) -> Iterator[tuple[str, Any]]:
    """Each with the text that picks it out, such as `[0]['logits']`."""
    if kit.is_tensor(value):
        yield from [(access, value)] if kit.has_values(value) else []
    elif id(value) not in around:
        for key, item in results.parts(kit, value) or ():
            step = f"[{key!r}]" if isinstance(value, (Mapping, *SEQUENCES)) else f".{key}"
            yield from tensors_in(kit, item, access + step, (*around, id(value)))


def member(holder: Any, name: str) -> str:
    """The text that picks a child or a weight out of a layer."""
    if name.isidentifier() and not keyword.iskeyword(name) and not hasattr(type(holder), name):
        return f".{name}"
    for table in ("_modules", "_sub_layers", "_parameters", "_buffers"):
        if name in vars(holder).get(table, ()):
            is_counted = hasattr(holder, "__getitem__") and [*vars(holder)[table]].index(name) == _number(
                name
            )
            return f"[{name}]" if is_counted and not hasattr(holder, "keys") else f".{table}[{name!r}]"
    return f".{name}"


def _number(name: str) -> int | None:
    return int(name) if name.isdecimal() else None
