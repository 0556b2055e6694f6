"""A `Trace`: what one run of some tensor code called, and on what.

Cases, scripts, live models and saved files all give one. It is plain data, so it is read without a
framework. The values of its tensors lie beside it.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, Sequence

import numpy as np

from ..nested import is_within, joined
from ..packing import packable
from .fingerprints import Fingerprint
from .spelling import is_in_place

NOWHERE = -1  # stands for a position, or for a number, that a thing doesn't have


@packable
class Tensor(NamedTuple):
    """A tensor, as it was at one time. A call that changes it in place gives a new one."""

    file: str  # in the store, where equal tensors share one. Empty if its values were not kept
    shape: list
    dtype: str
    fingerprint: Fingerprint
    needs_gradient: bool = False
    made_by: int = NOWHERE  # the position of the function call that returned it
    number: int = NOWHERE  # the same wherever this very tensor is used
    memory: int = NOWHERE  # the same for a tensor, its views, and what they become in place
    order: Sequence[int] = ()  # its axes from the outermost in memory. Empty if that is their own order


class Values(Protocol):
    """Where the values of a trace's tensors lie: in a `Store`, or in a file that was loaded."""

    def __getitem__(self, tensor: Tensor) -> np.ndarray: ...


class TensorKeeper(Protocol):
    """Where a tracer puts those values: a `Store`, or a recording."""

    def keep(self, array: np.ndarray, dtype: str = "") -> Tensor: ...


@packable
class Layer(NamedTuple):
    path: str  # the model's own is empty
    kind: str  # the name of its class
    constructor: str  # such as "paddle.nn.Linear". Empty unless the class is the framework's own
    training: bool
    settings: dict  # the arguments of a framework's layer, or the plain attributes of any other
    defaults: dict  # of those arguments
    weights: dict  # its own Tensors, by name
    is_leaf: bool
    inputs_first: bool | None = None  # for a Linear: its weight is [in, out]
    access: str = ""  # the source text that picks it out of the model, such as ".body[0]"
    weight_accesses: dict = {}  # noqa: RUF012  the text that picks each weight out of it, by name
    parameters: Sequence[str] = ()  # the names of those of its weights that are no buffers
    source: str = ""  # where its `forward` is, if the user wrote that

    @property
    def stated(self) -> dict:
        """The settings that are not at their defaults."""
        return {name: x for name, x in self.settings.items() if x != self.defaults.get(name, ...)}

    @property
    def in_place(self) -> bool:
        return self.settings.get("inplace") is True


@packable
class LayerCall(NamedTuple):
    path: str
    nth: int  # counts the calls of this layer, from 0
    parent: int  # the position of the layer call that made it
    source: str  # the line that made it
    arguments: dict  # their outline, with the positional ones under "0", "1", …
    start: int  # the positions of its function calls, and of its children's, are range(start, stop)
    stop: int = NOWHERE  # until it has returned
    inputs: dict = {}  # noqa: RUF012  Tensors, by their keys in `arguments`
    result: Any = None  # its outline
    outputs: dict = {}  # noqa: RUF012  Tensors, by their keys in the result
    accesses: Sequence[str] = ()  # the source text that picks each output out of the result

    @property
    def key(self) -> tuple[str, int]:
        """Unlike its position, this is the same in every run."""
        return self.path, self.nth


@packable
class FunctionCall(NamedTuple):
    """A call of one of the framework's functions, or of a layer whose inside is not looked at."""

    name: str  # such as "torch.nn.functional.gelu" or "paddle.Tensor.__mul__"
    source: str  # the line that made it
    layer_call: int  # the position of the innermost layer call that it is part of
    arguments: dict  # as a LayerCall's
    inputs: dict  # as a LayerCall's
    outputs: list  # Tensors
    accesses: Sequence[str]  # as a LayerCall's
    settings: dict = {}  # noqa: RUF012  its plain arguments by name, as far as its signature is known
    defaults: dict = {}  # noqa: RUF012  of those arguments
    layer: str | None = None  # its path, if it is a layer that is called
    grad_enabled: bool = True

    @property
    def in_place(self) -> bool:
        """Whether it changes its first tensor."""
        return is_in_place(self.name) or self.settings.get("inplace") is True

    def for_inference(self) -> FunctionCall:
        """The call that its layer would make in eval mode."""
        if self.layer is not None or self.settings.get("training") is not True:
            return self
        flags = [key for key, value in self.arguments.items() if key.isdigit() and value is True]
        key = flags[0] if flags and "training" not in self.arguments else "training"
        return self._replace(arguments={**self.arguments, key: False})

    @property
    def has_unnamed_settings(self) -> bool:
        """It is written in C, and was given something other than a tensor by position."""
        return not self.defaults and any(key.isdigit() and key not in self.inputs for key in self.arguments)


@packable
class Trace(NamedTuple):
    framework: str  # or the format of a saved model
    layers: dict  # Layers, by path
    layer_calls: list  # in the order in which they began. A model's own is the first
    function_calls: list
    gradients: dict = {}  # noqa: RUF012  Tensors, by `gradient_key`. A function's has only a fingerprint
    state: dict = {}  # noqa: RUF012  the Tensors that the model holds and the run has changed, by path
    building: Sequence[str] = ()  # statements that build the model, and then its expression

    def layers_within(self, path: str) -> list[Layer]:
        """That layer, and all below it."""
        return [layer for layer in self.layers.values() if is_within(layer.path, path)]

    def weights_within(self, path: str) -> dict[str, Tensor]:
        """The weights of that layer and of all below it, by their paths from there."""
        return {
            joined(layer.path[len(path) :].lstrip("."), name): weight
            for layer in self.layers_within(path)
            for name, weight in layer.weights.items()
        }

    def as_one_call(self, position: int) -> FunctionCall:
        """A layer's call, as if the layer were a function."""
        call = self.layer_calls[position]
        layer = self.layers[call.path]
        tensors = call.inputs, list(call.outputs.values()), call.accesses
        name = f"{layer.constructor or layer.kind}.forward"
        return FunctionCall(
            name, call.source, position, call.arguments, *tensors, layer.settings, layer=layer.path
        )


def gradient_key(role: str, owner: int | str, slot: str = "") -> str:
    """The owner is the position of a layer's or a function's call, or for a weight its layer's path."""
    return f"{role} {owner} {slot}"
