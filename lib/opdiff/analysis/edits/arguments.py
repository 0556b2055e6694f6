"""Edits of a catalogued operator's arguments, and of which gradients a case asks for."""

from collections.abc import Iterator, Sequence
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
_SIZE_FORMS = {"size", "scale_factor"}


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


def in_its_other_form(case: Case, name: str) -> Changes | None:
    """Give a size as factors, or factors as a size. An operator that takes either cannot lack both."""
    if not case.op or name not in _SIZE_FORMS or not operators.find(case.op).attrs.keys() >= _SIZE_FORMS:
        return None
    sizes = np.array(images.sizes(case.inputs, operators.settings(case)))
    attrs = {key: value for key, value in case.attrs.items() if key != name}
    if name == "size":  # a quotient that is rounded down would lose a pixel
        attrs["scale_factor"] = np.nextafter(np.divide(case.attrs[name], sizes), np.inf).tolist()
    else:
        attrs["size"] = np.floor(sizes * case.attrs[name]).astype(int).tolist()
    return {"attrs": attrs}


def omitted(case: Case) -> list[str]:
    """The optional inputs that the case leaves out."""
    optional = operators.find(case.op).optional_inputs if case.op else ()
    return [name for name in optional if name not in case.inputs]


def giving(case: Case, names: Sequence[str]) -> Changes | None:
    """Give these optional inputs, in the first shape that the operator takes, or None if it takes none."""
    assert case.op
    first = next(iter(case.inputs.values()))
    optional = operators.find(case.op).optional_inputs
    shapes = [case.inputs[name].shape for name in optional if name in case.inputs]
    shapes += [(size,) for size in first.shape]
    for shape in shapes:
        inputs = {**case.inputs, **{name: np.full(shape, _STAND_IN, first.dtype) for name in names}}
        changes = Changes(inputs=inputs)
        if case.grad:
            learnt = [name for name in operators.differentiable(case.op, inputs) if name in names]
            changes["grad"] = (*case.grad, *learnt)
        if changed(case, changes):
            return changes
    return None


def of_omitted(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Give all the optional inputs that are missing. A sweep asks about them after it has stripped a case."""
    if purpose == "report" and (names := omitted(case)) and (changes := giving(case, names)):
        yield Edit(Trait("omitted"), changes.copy)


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
