"""A line's arguments as a form gets them. Each prints as source, so a line's text never becomes code."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from ...core import calls, dtypes
from ...core.errors import InputError
from ...operators.generators import Draw
from ..grammar import ConfigTensor, Symbol


class Operand:
    """A tensor. Where not every value is valid or has one right answer, a form says which to draw."""

    def __init__(self, name: str, tensor: ConfigTensor) -> None:
        self.name, self.shape, self.dtype = name, tensor.shape, tensor.dtype
        self.ndim, self.size = len(tensor.shape), math.prod(tensor.shape)
        self.is_float = dtypes.is_inexact(tensor.dtype)
        self.has_gradient = self.is_float
        self.values: Callable[[Draw], np.ndarray] = lambda draw: draw.values(self.shape, self.dtype)

    def __repr__(self) -> str:
        return self.name

    def drawn(self, values: Callable[[Draw], Any]) -> "Operand":
        self.values = lambda draw: np.asarray(values(draw)).astype(self.dtype, order="C")
        return self

    def constant(self) -> "Operand":
        """Where PyTorch has no gradient, or the result's free signs decide it."""
        self.has_gradient = False
        return self

    def between(self, low: int, high: int) -> "Operand":
        if self.is_float:
            return self.drawn(lambda draw: draw.generator.uniform(low, high, self.shape))
        return self.drawn(lambda draw: draw.integers(self.shape, low, high))

    def below(self, size: int) -> str:
        """As indices, which PyTorch wants in int64."""
        require(self.dtype.kind in "iu" and (size or not self.size), "no index is valid")
        return f"{self.between(0, size - 1)}" + ("" if self.dtype == np.int64 else ".long()")

    def once_below(self, size: int, axis: int | None = None) -> str:
        """No index twice, in all or along an axis: neither framework says which write wins."""
        source, count = self.below(size), self.size if axis is None else self.shape[axis]
        require(count <= size, "an index would be written twice")

        def values(draw: Draw) -> np.ndarray:
            chosen = draw.generator.choice(size, count, replace=False)
            if axis is None:
                return chosen.reshape(self.shape)
            along = np.moveaxis(np.zeros(self.shape, int), axis, -1) + chosen
            return np.moveaxis(draw.generator.permuted(along, axis=-1), -1, axis)

        self.drawn(values)
        return source

    def distinct(self) -> "Operand":
        """For a result that holds positions, since either of two equal elements may come first."""
        room = 2 ** (dtypes.finfo(self.dtype).nmant + 1 if self.is_float else 8 * self.dtype.itemsize - 1)
        require(self.size <= room and self.dtype.kind not in "bc", "its elements would tie")
        shift = 0 if self.dtype.kind == "u" else self.size // 2
        return self.drawn(lambda draw: draw.generator.permutation(self.size).reshape(self.shape) - shift)

    def ordinary(self) -> "Operand":
        """For LAPACK, whose results are not defined on NaN or infinity, nor unique at a low rank."""
        parts = (1, 1j) if self.dtype.kind == "c" else (1,)
        return self.drawn(
            lambda draw: sum(part * draw.generator.uniform(-2, 2, self.shape) for part in parts)
        )


class Dtype:
    def __init__(self, given: Any) -> None:
        name = (given.dtype or np.dtype(given.source).name) if isinstance(given, Symbol) else given
        self.dtype = dtypes.BFLOAT16 if name == "uint16" else dtypes.parse(name)  # as Paddle reads it

    def __repr__(self) -> str:
        return f"torch.{self.dtype.name}"


class _Text(str):
    def __str__(self) -> str:
        return repr(self)

    def __iter__(self) -> NoReturn:
        raise TypeError  # where a list is due, its characters would print without quotes

    def __getitem__(self, position: object) -> NoReturn:
        raise TypeError


class _Float(float):
    def __repr__(self) -> str:
        return calls.literal(float(self))


class _Complex(complex):
    def __repr__(self) -> str:
        return calls.literal(complex(self))


def spelt(value: Any, operands: Mapping[ConfigTensor, Operand]) -> Any:
    if isinstance(value, ConfigTensor):
        return operands[value]
    if isinstance(value, list | tuple):
        return type(value)(spelt(item, operands) for item in value)
    if isinstance(value, slice):
        return slice(*spelt((value.start, value.stop, value.step), operands))
    require(not isinstance(value, Symbol), "it takes no dtype or place there")
    kind = {str: _Text, float: _Float, complex: _Complex}.get(type(value))
    return kind(value) if kind else value


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)


def call(function: str, *positional: Any, **keywords: Any) -> str:
    """Without the keywords that are None or False, which are PyTorch's defaults wherever this is used."""
    given = (f"{key}={value}" for key, value in keywords.items() if value is not None and value is not False)
    return f"{function}({', '.join([*map(str, positional), *given])})"


def each(names: str, form: Callable[[str], Callable[..., str]]) -> dict[str, Callable[..., str]]:
    """One form for many functions. `paddle_name:torch_name` says where the names differ."""
    return {name.partition(":")[0]: form(name.rpartition(":")[2]) for name in names.split()}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def only(condition: object, source: str) -> str:
    require(condition, "PyTorch does not take these arguments")
    return source


def floating(x: Operand) -> Operand:
    require(x.is_float, "PyTorch takes only floating-point numbers there")
    return x


def cast(x: Operand, dtype: Dtype | Operand | None) -> str:
    """C leaves the cast of NaN, infinity or too large a float to an integer undefined."""
    if dtype is None:
        return f"{x}"
    if x.is_float and dtype.dtype.kind in "iu":
        x.between(0 if dtype.dtype.kind == "u" else -100, 100)
    return f"{x}.to({dtype}{'.dtype' if isinstance(dtype, Operand) else ''})"
