"""Watch OpInfo run a sample, and gather what it calls into one expression."""

from __future__ import annotations

import itertools
import keyword
import sys
from typing import Any, Callable, Sequence

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name

from .. import nested
from ..tracing import spelling
from ..tracing.spelling import Unspellable

_OPERATORS = {
    name: name for name in ("add", "sub", "mul", "truediv", "mod", "pow", "matmul", "and", "or", "xor")
}
_OPERATORS["div"] = "truediv"
_DEFAULTS = ("device", "requires_grad", "layout", "pin_memory")


class TorchScribe(TorchFunctionMode):
    """While it is active, each tensor that PyTorch gives gets the expression that made it."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict = {}
        self._texts: dict = {}  # by identity, with the value, which must stay alive
        self._tuple = ""  # the expression of the last function with several results
        self._last = ""  # and of the last that gave plain data, as `torch.equal` does
        self._is_inside = False

    def name(self, value: Any, name: str) -> None:
        """Make each tensor in the value an input."""
        for keys, tensor in nested.walk(value, nested.items_of):
            if isinstance(tensor, torch.Tensor) and id(tensor) not in self._texts:
                stem = name + "".join(map(str, keys))
                if stem == "input" or not stem.isidentifier() or keyword.iskeyword(stem):
                    stem = "x"
                names = (f"{stem}{number if number > 1 else ''}" for number in itertools.count(1))
                free = next(each for each in names if each not in self.inputs)
                self.inputs[free], self._texts[id(tensor)] = tensor, (free, tensor)

    def known(self, value: Any) -> str | None:
        if id(value) in self._texts:
            return self._texts[id(value)][0]
        return str(value) if isinstance(value, (torch.dtype, torch.memory_format)) else None

    def spell(self, value: Any) -> str:
        return spelling.literal(value, self.known)

    def arguments(self, args: Sequence, kwargs: dict) -> str:
        return spelling.arguments(spelling.numbered(args, kwargs), self.known)

    def source(self, result: Any) -> str:
        text = self.spell(result) if id(result) in self._texts or type(result) is tuple else self._last
        return f"parts = {self._tuple}\n{text}" if "parts[" in text else text

    def watched(self, name: str, function: Callable) -> Callable:
        """The function, written under this name with its arguments as they were given."""
        return lambda *args, **kwargs: self._run(name, function, args, kwargs)

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return self._run(resolve_name(function) or "", function, args, kwargs or {})

    def _run(self, name: str, function: Callable, args: tuple, kwargs: dict) -> Any:
        if self._is_inside:
            return function(*args, **kwargs)
        self._is_inside = True
        try:
            result = function(*args, **kwargs)
            given = {key: value for key, value in kwargs.items() if key not in _DEFAULTS}
            try:
                return self._noted(result, self._call(name, args, given))
            except Unspellable:  # it matters only if the result is used
                return result
        finally:
            self._is_inside = False

    def _noted(self, result: Any, text: str) -> Any:
        if isinstance(result, torch.Tensor):
            result = result.view_as(result) if id(result) in self._texts else result
        elif isinstance(result, (tuple, list)) and all(isinstance(each, torch.Tensor) for each in result):
            self._tuple, result = text, tuple(each.view_as(each) for each in result)
            self._texts.update({id(each): (f"parts[{n}]", each) for n, each in enumerate(result)})
        else:
            self._last = text if result is not None else ""
            return result
        self._texts[id(result)] = text, result
        return result

    def _call(self, name: str, args: tuple, kwargs: dict) -> str:
        """It is a part of a longer expression, so an operator stands in brackets."""
        if not name.startswith("torch."):
            raise Unspellable(name)
        given = spelling.numbered(args, kwargs)
        if not name.startswith("torch.Tensor."):
            return spelling.call(name, given, self.known)
        method = name.split(".")[2].replace("__rdiv__", "__rtruediv__")
        if name.endswith("__get__"):
            return f"{self.spell(args[0])}.{method}"
        if (operator := _OPERATORS.get(method.strip("_"))) and list(given) == ["0", "1"]:
            return "({})".format(spelling.call(f"torch.Tensor.__{operator}__", given, self.known))
        return spelling.call(f"torch.Tensor.{method}", given, self.known)


class Watched(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that knows the NumPy expression that made it. Code that branches on its values fails."""

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value = text, value
        self.shape, self.ndim, self.dtype, self.size = value.shape, value.ndim, value.dtype, value.size

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise Unspellable
        return _applied(ufunc, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        return _applied(function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unspellable

    __bool__ = __array__


def _applied(function: Any, args: tuple, kwargs: dict) -> Watched:
    def is_watched(value: Any) -> bool:
        return isinstance(value, Watched)

    homes = ("numpy", "numpy.fft", "numpy.linalg", "scipy.special")
    home = next(each for each in homes if getattr(sys.modules[each], function.__name__, None) is function)
    name, given = f"{home.replace('numpy', 'np')}.{function.__name__}", spelling.numbered(args, kwargs)
    text = spelling.call(name, given, lambda value: value.text if is_watched(value) else None)
    plain_args, plain_kwargs = nested.mapped((args, kwargs), is_watched, lambda _, each: each.value)
    result = function(*plain_args, **plain_kwargs)
    if isinstance(result, (list, tuple)):
        raise Unspellable
    return Watched(text, np.asarray(result))
