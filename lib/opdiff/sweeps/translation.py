"""A config line's call as a case: of a catalogued operator, or with its PyTorch form, or for Paddle alone."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from .. import operators
from ..core import calls, dtypes
from ..core.case import Case
from ..core.errors import InputError
from ..operators.generators import Draw
from ..worker.tracing.spelling import is_in_place
from . import forms
from .grammar import ConfigCall, ConfigTensor, Symbol

# These modules hold tensor operators and nothing else.
_OPERATOR_MODULE = re.compile(r"paddle\.(nn\.functional|linalg|fft|signal|geometric)\.[a-z][a-z0-9_]*")
_ALIASES = {
    "mod": "remainder",
    "floor_mod": "remainder",
    "__mod__": "remainder",
    "__floordiv__": "floor_divide",
}


@cache
def _listed() -> frozenset[str]:
    text = files(__package__).joinpath("tensor_operators.txt").read_text(encoding="utf-8")
    return frozenset(re.sub("#.*", "", text).split())


def is_tensor_operator(function: str) -> bool:
    name = _short_name(function)
    is_listed = function.startswith("paddle.") and (name in _listed() or name.removesuffix("_") in _listed())
    return is_listed or bool(_OPERATOR_MODULE.fullmatch(function))


def _short_name(function: str) -> str:
    return function.removeprefix("paddle.").removeprefix("Tensor.")


def _as_signatures_spell_it(function: str) -> str:
    name = _short_name(function)
    return name.replace("nn.functional.", "F.") if "." in name else f"paddle.{_ALIASES.get(name, name)}"


def is_catalogued(function: str) -> bool:
    return _as_signatures_spell_it(function) in operators.signatures()


def catalogued(call: ConfigCall, draw: Draw) -> Case:
    """Raises InputError with the reason if the catalogue cannot express the call."""
    function = _as_signatures_spell_it(call.function)
    if function not in operators.signatures():
        raise InputError("it is outside the catalogue")
    operator, parameters = operators.signatures()[function]
    arguments = dict(zip([*parameters, "name"], call.positional, strict=False))
    if len(arguments) < len(call.positional) or arguments.keys() & call.keywords.keys():
        raise InputError(f"it has more arguments than {function} takes")
    inputs, attrs = {}, {}
    for name, value in (arguments | call.keywords).items():
        if isinstance(value, ConfigTensor):
            inputs[name] = draw.values(value.shape, value.dtype)
        elif value is not None and name != "name":
            attrs[name] = _attribute(name, value)
    try:
        case = operators.constrained_case(operator.name, draw, inputs, attrs)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError):  # values are drawn before it is validated
        raise InputError(f"its arguments do not fit {operator.name}") from None
    if f"{function}(" not in case.calls["paddle"]:
        raise InputError(f"the rank of its input does not fit {function}")
    return case


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_attribute(name, item) for item in value]
    if isinstance(value, Symbol) and value.dtype:
        return value.dtype
    if not isinstance(value, bool | int | float | str):
        raise InputError(f"{name} is not plain data")
    return value.upper() if name == "padding" and isinstance(value, str) else value


def translated(call: ConfigCall, draw: Draw) -> Case:
    """The call as the line gives it, and its form in PyTorch. Raises InputError if it has none."""
    form = forms.translate(call)
    inputs = {operand.name: operand.values(draw) for operand in form.operands.values()}
    eligible = [operand.name for operand in form.operands.values() if operand.has_gradient]
    in_place = is_in_place(_short_name(call.function)) and not call.function.endswith("__setitem__")
    return Case(inputs, sources(call, form), operators.choose_gradients(draw, [] if in_place else eligible))


def sources(call: ConfigCall, form: forms.Translated) -> dict[str, str]:
    paddle = _as_written(call)
    if call.function.endswith("__setitem__"):  # into a copy, since a leaf that needs a gradient is read-only
        index, value = (_source(each, _names(call)) for each in call.positional[1:3])
        paddle = f"y = x0.clone()\ny[{index}] = {value}\ny"
    return {"paddle": paddle, "torch": form.source}


def for_paddle_alone(call: ConfigCall, draw: Draw) -> Case:
    inputs = {name: _values(tensor, call, draw) for tensor, name in _names(call).items()}
    eligible = [
        name
        for name, x in inputs.items()
        if dtypes.is_inexact(x.dtype) and not is_in_place(_short_name(call.function))
    ]
    return Case(inputs, {"paddle": _as_written(call)}, operators.choose_gradients(draw, eligible))


def _names(call: ConfigCall) -> dict[ConfigTensor, str]:
    return {tensor: f"x{position}" for position, tensor in enumerate(call.tensors)}


def _as_written(call: ConfigCall) -> str:
    names = _names(call)
    arguments = [_source(value, names) for value in call.positional]
    arguments += [f"{name}={_source(value, names)}" for name, value in call.keywords.items()]
    function, name = call.function, _short_name(call.function)
    if function.startswith("paddle.Tensor."):
        if not call.positional or not isinstance(call.positional[0], ConfigTensor):
            raise InputError("a method takes its tensor first")
        function = f"{arguments.pop(0)}.{name}"
    return f"{function}({', '.join(arguments)})" + ("\nx0" if name == "__setitem__" else "")


def _values(tensor: ConfigTensor, call: ConfigCall, draw: Draw) -> np.ndarray:
    """The line doesn't say which integers are indices or sizes, so they stay small enough to be either."""
    if tensor.dtype.kind not in "iu":
        return draw.values(tensor.shape, tensor.dtype)
    others = [size for each in call.tensors if each.dtype.kind not in "iu" for size in each.shape]
    if others:
        return draw.integers(tensor.shape, 0, min(*others, 100) - 1, tensor.dtype)
    return draw.integers(
        tensor.shape, draw.choice(0, 1, -9 if tensor.dtype.kind == "i" else 1), 9, tensor.dtype
    )


def _source(value: Any, names: dict[ConfigTensor, str]) -> str:
    if isinstance(value, ConfigTensor):
        return names[value]
    if isinstance(value, Symbol):
        return value.source
    if isinstance(value, slice):
        return f"slice{_source((value.start, value.stop, value.step), names)}"
    if isinstance(value, list | tuple):
        items = ", ".join(_source(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    return "..." if value is ... else calls.literal(value)
