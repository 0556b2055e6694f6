"""Values other than the default for each attribute of a step, from its signature and its docstring."""

from __future__ import annotations

import inspect
import random
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..adapters.base import Adapter

REQUIRED = inspect.Parameter.empty
# These say where or how a step runs, and not what it computes.
_LEFT_ALONE = re.compile(r"name|\w*dtype|device|out|in_?place|training|generator|_\w+|memory_format")
_AXIS = re.compile(r"(\w+_)?(axis|dim)\d?")
_RANK = re.compile(r"([123])[dD]")
_QUOTED = re.compile(r"""['"`]([A-Za-z][\w-]*)['"`]""")
_EPSILON_BELOW = 1e-2  # a value that is so small must grow a lot for the result to show it
_TELLING_EPSILON = 0.1
# By a part of the name, where the default is 0 or None.
_FROM_NOTHING: dict[str, list] = {"min": [-0.5], "divisor": [2, 3], "drop": [0.5]}
_FACTORS = (0.3, 2.5)


class Parameter(NamedTuple):
    default: Any
    text: str  # what the docstring says of it


@lru_cache(maxsize=None)
def parameters(adapter: Adapter, callee: Any) -> dict[str, Parameter]:
    """The parameters in their order. Empty for a built-in function, which has no signature."""
    if isinstance(callee, type):
        defaults = adapter.parameters_of(callee)
    else:
        defaults = {}
        with suppress(TypeError, ValueError):
            listed = inspect.signature(callee).parameters.values()
            defaults = {x.name: x.default for x in listed if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    text = inspect.getdoc(callee) or ""
    return {name: Parameter(default, _paragraph(text, name)) for name, default in defaults.items()}


def is_left_alone(name: str) -> bool:
    return bool(_LEFT_ALONE.fullmatch(name))


def value_of(source: str) -> Any:
    """The value of a source that is made of literals, as `1 - 0.8` is, or else REQUIRED."""
    with suppress(Exception):
        return eval(source, {"__builtins__": {}})
    return REQUIRED


def others(step: str, name: str, parameter: Parameter, value: Any, rank: int, draw: random.Random) -> list:
    """Values to try in place of this one. The framework refuses those that make no sense."""
    if name.endswith("_attr"):  # Paddle's way to leave a weight out
        return [False]
    if isinstance(value, bool):
        return [not value]
    if _AXIS.fullmatch(name) and (value is None or isinstance(value, int)):
        return list(range(-rank, rank))
    declared = parameter.text.partition(":")[0]
    words = sorted(set(_QUOTED.findall(parameter.text)) - {name})
    if isinstance(value, str) or (value is None and name == "data_format"):
        return words
    if isinstance(value, float) or ("float" in declared and not isinstance(value, (list, tuple))):
        return _floats(name, value)
    is_whole = isinstance(value, int) or (value is None and "int" in declared)
    spatial = _RANK.search(step)
    if spatial and isinstance(value, (list, tuple)) and all(type(each) is int for each in value):
        return [[each + draw.randint(0, 1) for each in value]]
    if not is_whole:
        return []
    least = value or int(value is None)
    wholes: list = [least + 1, least + 1 if value == 0 else least + 2]
    if spatial and re.search("list|tuple", declared, re.IGNORECASE):
        wholes.append([least + draw.randint(0, 1) for _ in range(int(spatial[1]))])
    return wholes + (words[:1] if draw.random() < 0.5 else words[-1:]) * (name == "padding")


def _floats(name: str, value: Any) -> list:
    if not isinstance(value, (int, float)) or not value:
        return next((values for part, values in _FROM_NOTHING.items() if part in name), [0.5, 1.5])
    if abs(value) <= _EPSILON_BELOW:
        return [_TELLING_EPSILON]
    scaled = [float(f"{value * factor:.2g}") for factor in _FACTORS]
    return [each for each in scaled if not value < 1 <= each]  # it may be a share


def _paragraph(docstring: str, name: str) -> str:
    """The lines that describe a parameter: its own, and those that are indented further."""
    found = re.search(rf"(?m)^( +){name} ?[(:].*(?:\n\1 +\S.*)*", docstring)
    return found[0] if found else ""
