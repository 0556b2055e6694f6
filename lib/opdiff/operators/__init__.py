"""The catalogue: one module per operator family, each with a tuple called OPERATORS."""

import importlib
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .. import backends
from ..core import dtypes, tensors
from ..core.case import Case
from ..core.errors import InputError, require_known, within
from ..core.tensors import OUT, Name
from ..worker.upstream import upstream
from . import images
from .base import REQUIRED, Arrays, Attrs, Operator, Respelling, Rules
from .generators import Draw

_ATTEMPTS = 1000
# A translation calls these on the way to the operator, or back.
_HELPERS = (
    "movedim",
    "log_softmax",
    "log",
    "reshape",
    "flatten",
    "squeeze",
    "unsqueeze",
    "to",
    "astype",
    "int",
    "long",
    "float",
)


@cache
def catalogue() -> Mapping[str, Operator]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {operator.name: operator for module in modules for operator in getattr(module, "OPERATORS", ())}


def find(name: str) -> Operator:
    require_known("operator", [name], catalogue())
    return catalogue()[name]


@cache
def signatures() -> dict[str, tuple[Operator, list[str]]]:
    """The operator and the parameters of each Paddle function in the catalogue, such as `F.conv2d`."""
    return {
        function: (operator, parameters)
        for operator in catalogue().values()
        for function, *parameters in (re.findall(r"[\w.]+", signature) for signature in operator.signatures)
    }


def settings(case: Case) -> Attrs:
    """A catalogued case's attributes, with the defaults filled in."""
    return {**find(case.op or "").attrs, **case.attrs}


def make_case(name: str, inputs: Arrays, attrs: Attrs, **options: Any) -> Case:
    """The case that applies an operator. `options` are further fields of Case."""
    operator = find(name)
    with within("attrs"):
        require_known(f"attribute of {name}", attrs, operator.attrs)
    with within("inputs"):
        require_known(f"input of {name}", inputs, (*operator.inputs, *operator.optional_inputs))
    filled = {**operator.attrs, **attrs}
    missing = [f"the input {key!r}" for key in operator.inputs if key not in inputs]
    missing += [f"the attribute {key!r}" for key, value in filled.items() if value is REQUIRED]
    if missing:
        raise InputError(f"{name} needs {' and '.join(missing)}")
    with within(name):
        operator.validate(inputs, filled)
    return Case(inputs, operator.calls(inputs, filled), op=name, attrs=attrs, **options)


def edited(case: Case, changes: Mapping[str, Any]) -> Case:
    """With these fields changed. A catalogued case's calls follow its new shapes and attributes."""
    case = replace(case, **changes)
    return replace(case, calls=make_case(case.op, case.inputs, case.attrs).calls) if case.op else case


def hard_case(name: str, draw: Draw) -> Case:
    """A valid case of an operator, on hard inputs."""
    for _ in range(_ATTEMPTS):
        with suppress(InputError):
            return constrained_case(name, draw, *find(name).sample(draw))
    raise RuntimeError(f"{name} refused {_ATTEMPTS} of its own samples in a row")


def constrained_case(name: str, draw: Draw, inputs: Arrays, attrs: Attrs) -> Case:
    """The case with valid values in these inputs' shapes."""
    operator = find(name)
    attrs = {key: value for key, value in attrs.items() if operator.attrs.get(key, REQUIRED) != value}
    inputs = {**inputs, **operator.constrain(draw, inputs, {**operator.attrs, **attrs})}
    return make_case(name, inputs, attrs, grad=choose_gradients(draw, differentiable(name, inputs)))


def choose_gradients(draw: Draw, eligible: Sequence[str]) -> tuple[str, ...]:
    """Mostly all of them; else none, or some, since kernels take other paths then."""
    share = draw.choice(0, 0.5, 1, 1, 1)
    return tuple(name for name in eligible if draw.chance(share))


def differentiable(name: str, inputs: Arrays) -> list[str]:
    named = find(name).differentiable
    return [each for each in named if each in inputs and dtypes.is_inexact(inputs[each].dtype)]


def evaluate(case: Case, rules: Rules | None = None) -> dict[Name, np.ndarray]:
    """The tensors that a catalogued case's reference gives, under its own rules or under others."""
    operator, attrs = find(case.op or ""), settings(case)
    if not operator.reference:
        return {}
    chosen = {rule: values[0] for rule, values in operator.rules.items()} | dict(rules or {})
    with np.errstate(all="ignore"):
        result = operator.reference(case.inputs, attrs, chosen)
        if result is None or isinstance(result, tuple):
            return {
                tensors.output(position): np.asarray(output) for position, output in enumerate(result or ())
            }
        results = {OUT: np.asarray(result)}
        if case.grad and operator.reference_gradient and not operator.not_derivative(attrs):
            flow = upstream(case.seed, 0, results[OUT].shape)
            gradients = operator.reference_gradient(case.inputs, attrs, chosen, flow)
            results |= {tensors.gradient(name): gradients[name] for name in case.grad if name in gradients}
    return results


def axes(case: Case, tensor: Name) -> tuple[str, ...] | None:
    """What each axis of a tensor means, where the catalogue knows."""
    if not case.op:
        return None
    return (
        find(case.op)
        .axes(case.inputs, settings(case))
        .get(tensor.input or (tensor if tensor.position else OUT))
    )


def function_name(case: Case, framework: str) -> str | None:
    """The function that a catalogued case calls, as its framework's documentation names it."""
    if not case.op or framework not in case.calls:
        return None
    called = re.findall(r"(\w*)\.(\w+)\(", case.calls[framework])
    owner, name = next(each for each in called if each[1] not in _HELPERS)
    modules = {line.split()[-1]: line.split()[1] for line in backends.framework(framework).imports}
    return f"{modules.get(owner, f'{framework}.Tensor')}.{name}"


def twins(case: Case) -> Iterator[Respelling]:
    """Only for finite inputs: two spellings may multiply an infinity by different zeros."""
    attrs = settings(case)
    if not all(np.isfinite(x).all() and x.size for x in case.inputs.values()):
        return
    if "data_format" in attrs and images.is_channels_last(attrs) and not attrs.get("training"):
        inputs = {**case.inputs, "x": np.ascontiguousarray(images.channels_first(case.inputs["x"], attrs))}
        yield Respelling(
            "with the channels first",
            inputs,
            {**attrs, "data_format": None},
            lambda out: np.moveaxis(out, 1, -1),
        )
    yield from find(case.op or "").twins(case.inputs, attrs)
