"""Edits of a catalogued operator's arguments, and of which gradients a case asks for."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ... import operators
from ...core import dtypes
from ...core.case import Case
from ...operators import images
from ...operators.base import REQUIRED
from .edit import Changes, Edit, Purpose, changed
from .traits import Trait

_STAND_IN = 0.5  # fills an omitted input: it is valid as a weight, a bias, a variance and a probability


def trait_of(name: str, value: object) -> Trait:
    """A word or a truth value chooses what a function does, so it is part of the trait. A number is not."""
    if isinstance(value, bool):
        return Trait("option", name, str(value).lower())
    if isinstance(value, str):
        return Trait("option", name, value)
    return Trait("given", name)


def without(case: Case, argument: str) -> Changes:
    """Leave out an input, or reset an attribute to its default."""
    return {
        "attrs": {name: value for name, value in case.attrs.items() if name != argument},
        "inputs": {name: x for name, x in case.inputs.items() if name != argument},
        "grad": tuple(name for name in case.grad if name != argument),
    }


def of_given(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Reset each attribute that is not at its default, and leave out each optional input."""
    if not case.op:
        return
    operator = operators.find(case.op)
    for name, value in case.attrs.items():
        if name == "data_format":
            if images.is_channels_last(case.attrs):
                yield Edit(Trait("channels last"), partial(_channels_first, case))
        elif operator.attrs[name] is not REQUIRED and value != operator.attrs[name]:
            yield Edit(trait_of(name, value), partial(without, case, name))
    for name in operator.optional_inputs:
        if name in case.inputs:
            yield Edit(Trait("given", name), partial(without, case, name))


def of_omitted(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Give all the optional inputs that are missing, in the first shape that the operator takes."""
    if not case.op or purpose == "grouping":
        return
    optional = operators.find(case.op).optional_inputs
    omitted = [name for name in optional if name not in case.inputs]
    if not omitted:
        return
    first = next(iter(case.inputs.values()))
    shapes = [case.inputs[name].shape for name in optional if name in case.inputs]
    shapes += [(size,) for size in first.shape]
    for shape in shapes:
        inputs = {**case.inputs, **{name: np.full(shape, _STAND_IN, first.dtype) for name in omitted}}
        changes = Changes(inputs=inputs)
        if case.grad:
            learnt = [name for name in operators.differentiable(case.op, inputs) if name in omitted]
            changes["grad"] = (*case.grad, *learnt)
        if changed(case, changes):
            yield Edit(Trait("omitted"), changes.copy)
            return


def of_gradients(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Ask for no gradient at all, or for one more."""
    if not case.grad:
        return
    yield Edit(Trait("backward"), Changes(grad=()).copy)
    for name in _differentiable(case):
        if name not in case.grad:
            yield Edit(Trait("frozen", name), Changes(grad=(*case.grad, name)).copy)


def _differentiable(case: Case) -> list[str]:
    """The inputs that can have a gradient, without a layer's weights and a norm's running statistics."""
    if case.op:
        return list(operators.differentiable(case.op, case.inputs))
    fed = case.arguments("torch") if "torch" in case.calls else case.inputs
    return [name for name in fed if dtypes.is_inexact(case.inputs[name].dtype) and "running_" not in name]


def _channels_first(case: Case) -> Changes:
    changes = without(case, "data_format")
    changes["inputs"] = {**case.inputs, "x": np.ascontiguousarray(np.moveaxis(case.inputs["x"], -1, 1))}
    return changes
