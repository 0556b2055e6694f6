"""What differs between the frameworks' layers. Each has a module `NAME_kit` with a subclass, KIT."""

from __future__ import annotations

import importlib
import inspect
from contextlib import nullcontext
from typing import Any, Callable, ContextManager

import numpy as np

from ..adapter import Adapter
from ..wire import BFLOAT16_BITS
from .record import Spelling


class Kit:
    name = ""
    base_class = ""
    folder = ""  # of the framework's own source
    module: Any = None
    inner_modules: tuple = ()  # through which its own layers call its public functions
    nn: Any = None
    spelling: Spelling
    linear_inputs_first = False
    uniform_bounds: dict  # the names and defaults of the two ends of `uniform_`
    tensor_class: Any = None
    layer_class: Any = None
    generator_classes: tuple = ()  # of random numbers, each with get_state and set_state

    def __init__(self, adapter: Adapter, device: str = "cpu") -> None:
        self.adapter, self.device = adapter, device
        self._inherited = set(vars(self.layer_class()))

    def is_layer(self, value: Any) -> bool:
        return isinstance(value, self.layer_class)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.tensor_class)

    def has_values(self, tensor: Any) -> bool:
        return True

    def is_builtin(self, layer: Any) -> bool:
        return getattr(self.nn, type(layer).__name__, None) is type(layer)

    def dtype(self, tensor: Any) -> str:
        return str(tensor.dtype).rpartition(".")[2].lower()

    def is_float(self, tensor: Any) -> bool:
        return "float" in self.dtype(tensor)

    def array(self, tensor: Any) -> np.ndarray:
        """It may share the tensor's memory. A bfloat16 comes as float32."""
        array = self.adapter.to_array(tensor)
        if array.dtype == BFLOAT16_BITS:
            return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return array

    def tensor(self, array: np.ndarray, dtype: str = "") -> Any:
        raise NotImplementedError

    def layers(self, model: Any) -> dict[str, Any]:
        """By path. The model's own is empty."""
        raise NotImplementedError

    def weights(self, layer: Any) -> dict[str, Any]:
        """Its own parameters and buffers, without those of its children."""
        held = {**layer._parameters, **layer._buffers}
        return {name: x for name, x in held.items() if x is not None and 0 not in tuple(x.shape)}

    def arguments(self, layer: Any, kind: type) -> dict[str, Any]:
        """Those that would build one of the framework's own layers as it now is."""
        found = {}
        for name in self.parameters_of(kind):
            for spelt in (name, f"_{name}"):
                if spelt in vars(layer) and is_plain(vars(layer)[spelt]):
                    found[name] = vars(layer)[spelt]
        return found

    def attributes(self, layer: Any) -> dict[str, Any]:
        """The numbers, flags and words that a layer of the user's keeps."""
        own = {name: x for name, x in vars(layer).items() if name not in self._inherited and is_plain(x)}
        return {name.lstrip("_"): x for name, x in own.items() if len(repr(x)) < 60}

    def parameters_of(self, kind: type) -> dict[str, Any]:
        """Of its constructor, with their defaults."""
        parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
        named = {x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
        is_passed_on = parameters and not named and self.layer_class in kind.__mro__[2:]
        return self.parameters_of(kind.__mro__[1]) if is_passed_on else named

    def cast(self, tensor: Any, dtype: str) -> Any:
        """A differentiable copy, or the tensor itself."""
        raise NotImplementedError

    def retype(self, tensor: Any, dtype: str) -> None:
        """Change the dtype of this very tensor."""
        raise NotImplementedError

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        """Give this very tensor other values, in new memory."""
        raise NotImplementedError

    def overwrite(self, tensor: Any, array: np.ndarray) -> None:
        """Change the values of this very tensor, for everyone who holds it."""
        raise NotImplementedError

    def remember(self, tensor: Any) -> Callable[[], None]:
        """The function that gives it back the memory, dtype, gradient and flags that it has now."""
        raise NotImplementedError

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        """Into the memory that it has, so that its views change with it."""
        raise NotImplementedError

    def place(self, model: Any) -> None:
        """Move it to the target's device."""

    def on_device(self) -> ContextManager:
        """For a live model, in the user's own process: new tensors go to the target's device."""
        return nullcontext()

    def running(self, model: Any, wide: bool, grad: bool, is_fused: bool) -> ContextManager:
        """The default dtype and the grad mode for one run. They and the generator are put back afterwards.

        Unless `is_fused`, whatever would skip the layers and functions inside a layer is switched off.
        """
        raise NotImplementedError

    def seed(self) -> None:
        raise NotImplementedError

    def random_state(self) -> Any:
        """Of the framework's own generator. It changes when a number is drawn."""
        return self.adapter.random_state()[-1]

    def track(self, tensor: Any) -> None:
        """Make an input need a gradient."""
        raise NotImplementedError

    def clear_gradient(self, tensor: Any) -> None:
        """Without touching the memory of the one that it has."""
        raise NotImplementedError


def is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def kit_for(adapter: Adapter, device: str = "cpu") -> Kit:
    name = type(adapter).__module__.rpartition(".")[2].replace("_adapter", "_kit")
    return importlib.import_module(f"{__package__}.{name}").KIT(adapter, device)
