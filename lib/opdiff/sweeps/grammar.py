"""One config line in PaddleAPITest's format, read as data. Nothing in it is evaluated."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes, syntax
from ..core.errors import InputError

FRAMEWORK = "paddle"  # whose calls the lines are
_LONGEST = 100_000  # characters
_NUMBERS = {"math.inf": math.inf, "inf": math.inf, "math.nan": math.nan, "nan": math.nan}
_BUILTIN_TYPES = ("int", "float", "bool", "complex")
_VARIABLE_TYPES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}
# The two forms that are not Python. Text in quotes is matched first, so that it stays as it is.
_NOT_PYTHON = re.compile(r""""[^"]*"|'[^']*'|(\blist\[\s*\])|(\bPlace\([\w: ]*\))""")


class Unrepresentable(InputError):
    """The line is well formed, but no case can hold it."""


@dataclass(frozen=True, eq=False)
class ConfigTensor:
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Symbol:
    """A dtype or a place. `source` is written here, never taken from the line."""

    source: str
    dtype: str | None = None


class ConfigCall(NamedTuple):
    function: str
    positional: list[Any]
    keywords: dict[str, Any]

    def leaves(self) -> Iterator[Any]:
        return leaves([*self.positional, *self.keywords.values()])

    @property
    def tensors(self) -> list[ConfigTensor]:
        return [leaf for leaf in self.leaves() if isinstance(leaf, ConfigTensor)]


def _as_python(found: re.Match[str]) -> str:
    """Respells an empty list or a place so that Python can parse it. Quoted text stays as it is."""
    if found[1]:
        return "list()"
    return "Place()" if found[2] else found[0]


def parse(line: str) -> ConfigCall:
    if len(line) > _LONGEST:
        raise InputError(f"it is longer than {_LONGEST:,} characters")
    python = _NOT_PYTHON.sub(_as_python, line.strip())
    try:
        node = syntax.expression(python)
        if not isinstance(node, ast.Call) or not (function := _dotted(node.func)):
            raise InputError("expected a call such as paddle.abs(Tensor([2], 'float32'))")
        keywords = {each.arg: _value(each.value) for each in node.keywords if each.arg}
        if len(keywords) < len(node.keywords):
            raise InputError("each keyword must be a name, given once")
        return ConfigCall(function, [_value(each) for each in node.args], keywords)
    except SyntaxError as error:
        raise InputError(error.msg) from None
    except (RecursionError, MemoryError):
        raise InputError("it is nested too deeply") from None
    except (OverflowError, UnicodeError):
        raise InputError("it holds a number or a character that is out of range") from None


def _dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int(whole)) if whole.bit_length() > 128:
            raise OverflowError
        case ast.Constant(value) if not isinstance(value, bytes):
            return value
        case ast.Name("Ellipsis"):
            return ...
        case ast.Name() | ast.Attribute() if (name := _dotted(node)) in _NUMBERS:
            return _NUMBERS[name]
        case ast.UnaryOp(ast.USub(), operand) if type(number := _value(operand)) in (int, float, complex):
            return -number
        case ast.BinOp(real, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as imaginary)):
            if type(part := _value(real)) in (int, float):
                return complex(part, imaginary.imag if isinstance(sign, ast.Add) else -imaginary.imag)
        case ast.List(items) | ast.Subscript(ast.Name("list"), ast.Tuple(items)):
            return [_value(item) for item in items]
        case ast.Subscript(ast.Name("list"), item):
            return [_value(item)]
        case ast.Tuple(items) | ast.Call(ast.Name("tuple"), items, []):
            return tuple(_value(item) for item in items)
        case ast.Call(ast.Name("list"), [], []):
            return []
        case ast.Call(ast.Name("slice"), [_, _, _] as bounds, []):
            return slice(*map(_value, bounds))
        case ast.Call(ast.Name("complex"), [real, imaginary], []):
            parts = _value(real), _value(imaginary)
            if all(type(part) in (int, float) for part in parts):
                return complex(*parts)
        case ast.Call(ast.Attribute(ast.Name("paddle"), "Size"), [sizes], []):
            return _value(sizes)
        case ast.Call(ast.Name("Tensor"), [shape, dtype]):
            return _tensor(_value(shape), _value(dtype))
        case ast.Call(ast.Name("Place"), [], []):
            return Symbol("paddle.get_device()")  # the target chooses the device
        case ast.Call(ast.Name("type"), [ast.Name(builtin)], []) if builtin in _BUILTIN_TYPES:
            return Symbol(builtin)
        case ast.Call(ast.Name("Dtype" | "VarType" | "type" as kind), [spelt], []) if name := _dotted(spelt):
            named = _dtype(name).name
            return Symbol(f"np.dtype('{named}').type" if kind == "type" else f"paddle.{named}", named)
    raise InputError(f"{ast.unparse(node)!r:.60} is not a value of the format")


def _tensor(shape: Any, dtype: Any) -> ConfigTensor:
    is_shape = isinstance(shape, list | tuple) and all(type(size) is int and size >= 0 for size in shape)
    if not is_shape or len(shape) > 32 or not isinstance(dtype, str):
        raise InputError("a Tensor takes a list of sizes and the name of a dtype")
    return ConfigTensor(tuple(shape), _dtype(dtype))


def _dtype(name: str) -> np.dtype:
    if "float8" in name.lower():
        raise Unrepresentable(f"opdiff has no {name} inputs")
    return dtypes.parse(_VARIABLE_TYPES.get(name.lower().rpartition(".")[2], name))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value
