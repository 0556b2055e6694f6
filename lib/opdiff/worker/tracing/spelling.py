"""Values and calls as Python source. Every call that opdiff writes down is written here."""

from __future__ import annotations

import math
import re
from typing import Any, Callable, NamedTuple, Optional

import numpy as np

from ..packing import packable

# It gives the source of a value that the caller knows better, such as a tensor's variable. Otherwise None.
Known = Callable[[Any], Optional[str]]

ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SIGNS = {**ARITHMETIC, **COMPARISONS, "and": "&", "or": "|", "xor": "^"}
_ASSIGNMENTS = {"__setitem__", *(f"__i{name}__" for name in ARITHMETIC)}
_DRAWING = re.compile(
    r"(rand(n|int|perm)?|normal|standard_normal|uniform|bernoulli|multinomial|poisson|binomial|exponential"
    r"|random|cauchy|geometric|log_normal|rrelu|gumbel_softmax|(native_)?(feature_)?(alpha_)?dropout([123]d)?)"
    r"(_like|_)?"
)


class Unspellable(Exception):
    """No source text stands for a value. The argument names its type."""


@packable
class Slot(NamedTuple):
    """In an outline, the place of a tensor."""

    key: str


@packable
class Named(NamedTuple):
    """In an outline, a value that has a name in source text, such as a dtype."""

    source: str


@packable
class Opaque(NamedTuple):
    """In an outline, any other object."""

    kind: str  # the name of its class


def literal(value: Any, known: Known = lambda value: None) -> str:
    """Unlike `repr`, it can spell NaN and infinity, and it raises on what Python could not read back."""
    source = known(value)
    if source is not None:
        return source
    if isinstance(value, Named):
        return value.source
    if isinstance(value, (Opaque, Slot)):
        raise Unspellable(value.kind if isinstance(value, Opaque) else "tensor")
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, list):
        return f"[{_listed(value, known)}]"
    if isinstance(value, tuple):
        return f"({_listed(value, known)}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        entries = (f"{literal(key)}: {literal(item, known)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, slice):
        return f"slice({_listed([value.start, value.stop, value.step], known)})"
    if value is ...:
        return "..."
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    raise Unspellable(type(value).__name__)


def by_key(variable: Callable[[str], str], names_objects: bool = False) -> Known:
    """For an outline: `variable(key)` stands for each tensor.

    With `names_objects`, any other object is shown as its class. That is for a reader, and does not run.
    """

    def known(value: Any) -> str | None:
        if isinstance(value, Slot):
            return variable(value.key)
        return value.kind if names_objects and isinstance(value, Opaque) else None

    return known


def numbered(positional: Any, keywords: Any) -> dict:
    """The arguments of a call in one dictionary, with the positional ones under "0", "1", …"""
    return {**{str(position): x for position, x in enumerate(positional)}, **keywords}


def unnumbered(given: dict) -> tuple[list, dict]:
    positional = [x for key, x in given.items() if key.isdigit()]
    return positional, {key: x for key, x in given.items() if not key.isdigit()}


def arguments(given: dict, known: Known = lambda value: None) -> str:
    """What stands between the brackets of a call. `given` is as `numbered` makes it."""
    spelt = ((key, literal(value, known)) for key, value in given.items())
    return ", ".join(source if key.isdigit() else f"{key}={source}" for key, source in spelt)


def call(name: str, given: dict, known: Known) -> str:
    """A call of the function with this dotted name, as its users write it.

    It is an expression, unless `is_assignment(name)`.
    """
    owner, _, method = name.rpartition(".")
    if not owner.endswith(".Tensor") or "0" not in given:
        callee = f"F.{method}" if owner.partition(".")[2] == "nn.functional" else name
        return f"{callee}({arguments(given, known)})"
    tensor = literal(given["0"], known)
    rest = {key: value for key, value in given.items() if key != "0"}
    operator = method[2:-2] if method.startswith("__") else ""
    if operator == "neg":
        return f"-{tensor}"
    if operator == "setitem":
        return f"{tensor}[{_index(rest['1'], known)}] = {literal(rest['2'], known)}"
    if list(rest) == ["1"]:
        if operator == "getitem":
            return f"{tensor}[{_index(rest['1'], known)}]"
        if operator in _SIGNS:
            return f"{tensor} {_SIGNS[operator]} {literal(rest['1'], known)}"
        if is_assignment(name):
            return f"{tensor} {_SIGNS[operator[1:]]}= {literal(rest['1'], known)}"
        if operator[:1] == "r" and operator[1:] in _SIGNS:
            return f"({literal(rest['1'], known)}) {_SIGNS[operator[1:]]} {tensor}"
    return f"{tensor}.{method}({arguments(rest, known)})"


def is_assignment(name: str) -> bool:
    """Whether Python writes a call of this function as a statement, such as `x[0] = 1` or `x += 1`."""
    return name.rpartition(".")[2] in _ASSIGNMENTS


def is_in_place(name: str) -> bool:
    """Whether the name of a function says that it changes its first tensor."""
    return is_assignment(name) or (name.endswith("_") and not name.endswith("__"))


def draws(name: str) -> bool:
    """Whether a function of this name is there to draw random numbers. Dropout does so only in training."""
    return bool(_DRAWING.fullmatch(name.rpartition(".")[2]))


def _listed(items: Any, known: Known) -> str:
    return ", ".join(literal(item, known) for item in items)


def _index(index: Any, known: Known) -> str:
    if type(index) is tuple and len(index) > 1:
        return ", ".join(_index(x, known) if isinstance(x, slice) else literal(x, known) for x in index)
    if not isinstance(index, slice):
        return literal(index, known)
    ends = [index.start, index.stop] if index.step is None else [index.start, index.stop, index.step]
    return ":".join("" if end is None else literal(end, known) for end in ends)
