"""How a Paddle call outside the catalogue is written in PyTorch.

A form is a function with Paddle's parameters and defaults, which returns PyTorch's source. It may depend
on ranks and dtypes, but leaves sizes to the source, since shrinking changes them.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...core.errors import InputError
from ..grammar import ConfigCall, ConfigTensor, leaves
from . import arithmetic, indexing, layers, linear_algebra, making, reductions, shapes
from .operands import Dtype, Operand, spelt

Form = Callable[..., str]
FORMS: Mapping[str, Form] = {
    name: form
    for family in (arithmetic, indexing, layers, linear_algebra, making, reductions, shapes)
    for name, form in family.FORMS.items()
}
# The parameters that may be tensors. A tensor for an axis or a shape has values that a line doesn't give.
_TAKE_TENSORS = {
    *("x", "y", "input", "inputs", "other", "label", "weight", "bias", "condition", "mask", "value"),
    *("index", "indices", "arr", "values", "updates", "output", "test_x", "sorted_sequence", "vec", "mat2"),
    *("query", "key", "attn_mask", "x1", "x2", "real", "imag", "prepend", "append", "pos_weight", "logit"),
}


class Translated(NamedTuple):
    source: str
    operands: dict[ConfigTensor, Operand]


def name_of(function: str) -> str | None:
    """A method, an in-place twin and an operator of `paddle.linalg` share a function's form."""
    short = function.removeprefix("paddle.").removeprefix("Tensor.").replace("nn.functional.", "F.")
    names = (short, short.removesuffix("_"), f"linalg.{short}", short.removeprefix("linalg."))
    return next((name for name in names if name in FORMS), None) if function.startswith("paddle.") else None


def translate(call: ConfigCall) -> Translated:
    """Raises InputError with the reason if there is no form for this call."""
    if not (name := name_of(call.function)):
        raise InputError(f"{call.function} has no PyTorch form")
    operands = {tensor: Operand(f"x{position}", tensor) for position, tensor in enumerate(call.tensors)}
    try:
        bound = _bind(FORMS[name], call)
        for parameter, value in bound.arguments.items():
            if parameter not in _TAKE_TENSORS and any(
                isinstance(leaf, ConfigTensor) for leaf in leaves(value)
            ):
                raise InputError(f"its {parameter} is a tensor, whose values the line does not give")
            is_dtype = parameter == "dtype" and value is not None
            bound.arguments[parameter] = Dtype(value) if is_dtype else spelt(value, operands)
        return Translated(FORMS[name](*bound.args, **bound.kwargs), operands)
    except InputError as reason:
        raise InputError(f"this call of {call.function} has no PyTorch form: {reason}") from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):  # a line can hold anything
        raise InputError(f"{call.function} has no PyTorch form for these arguments") from None


def _bind(form: Form, call: ConfigCall) -> inspect.BoundArguments:
    """Without the `name` that ends every signature, and further keywords that are None."""
    signature, positional = inspect.signature(form), list(call.positional)
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in signature.parameters.values())
    while len(positional) > len(signature.parameters) and not is_variadic and _is_name(positional[-1]):
        positional.pop()
    keywords = {
        key: value
        for key, value in call.keywords.items()
        if key in signature.parameters or (key != "name" and value is not None)
    }
    bound = signature.bind(*positional, **keywords)
    bound.apply_defaults()
    return bound


def _is_name(value: Any) -> bool:
    return value is None or isinstance(value, str)
