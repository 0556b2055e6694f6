"""The one adapter of a framework: its process, its tensors and its layers.

As it stands, it serves NumPy. A runtime needs nothing more than its version. A framework overrides what
`check` needs under "Tensors", and what `locate` needs under "Models".
"""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import nullcontext
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterable

import numpy as np

from ..job import Job
from ..nested import is_plain
from ..wire import BFLOAT16_BITS

KEPT_GPU_BYTES = 1 << 28  # between calls
_LONGEST_ATTRIBUTE = 60  # characters. A longer one is data, and no setting


@lru_cache(maxsize=1024)
def _constructor_parameters(kind: type) -> list[inspect.Parameter]:
    return list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]


class Adapter:
    version: str = np.__version__
    package: ModuleType = np
    wheel = "numpy"  # a pattern for the names of the wheels that hold the package
    namespaces: tuple = ()  # the dotted names of the modules and classes that hold its public functions
    called_unwrapped: tuple = ()  # those of its functions that its layers call through `__wrapped__`
    layer_modules: tuple = ()  # the prefixes of the modules that define its layers
    inner_modules: tuple = ()  # through which its own layers call its public functions
    tensor_class: Any = ()
    layer_class: Any = ()  # the base class. A layer has `forward` and `training`
    nn: Any = None  # the module of its layers, with `Linear` and `functional`
    generator_classes: tuple = ()  # of random numbers, each with get_state and set_state
    linear_inputs_first = False  # the weight of a Linear is [in, out]
    checkpoint_suffix = ".checkpoint"  # of a file that `save_weights` writes
    uniform_bounds: tuple = (("low", 0.0), ("high", 1.0))  # the names and defaults of the ends of `uniform_`

    def __init__(self, device: str = "cpu") -> None:
        """`device` is as a target spells it: "cpu", "gpu", or "gpu" with a number."""
        self.device = device

    @property
    def name(self) -> str:
        return self.package.__name__

    @cached_property
    def folder(self) -> str:
        """Of the framework's own source."""
        return os.path.dirname(str(self.package.__file__))

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    # The process

    def environment(self) -> dict:
        """The releases that a report should name. A build that runs from its source tree has no wheel."""
        found = {"Python": sys.version.split()[0], "NumPy": np.__version__}
        for record in Path(self.folder).parent.glob(f"{self.wheel}-*.dist-info"):
            name, _, version = record.stem.partition("-")
            found["wheel"] = f"{name.replace('_', '-')}=={version}"
        return found

    def preload(self) -> None:
        """Import what calls are going to need, before a worker forks, so that it is paid for once."""

    def preload_routes(self) -> None:
        """Likewise for what only exports need. It is worth its time where many workers share an import."""

    def start(self) -> dict:
        """Once in a worker: take the device. Returns the settings that a report should record."""
        return {}

    def reset(self, job: Job) -> None:
        """Before each call: undo what an earlier one may have set."""

    def taking_steps(self, job: Job) -> ContextManager:
        """Around a route's steps. It may turn what they raise into `failures.Unsupported`."""
        return nullcontext()

    def settle(self) -> None:
        """On a GPU: wait for its kernels, and hand back memory that the card's other workers may need."""

    def random_state(self) -> Any:
        """Of the framework's own generator. It changes when a number is drawn."""
        return None

    def seed(self) -> None:
        """Start the framework's own generator from 0."""

    # Tensors

    def to_feed(self, array: np.ndarray) -> np.ndarray:
        """An array as the framework's executor or predictor takes it."""
        return array

    def from_feed(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_tensor(self, array: np.ndarray, needs_gradient: bool = False) -> Any:
        """On the device. A bfloat16 comes as `wire.BFLOAT16_BITS`."""
        return array

    def to_array(self, value: Any) -> np.ndarray:
        """Of a tensor or a number. It may share the tensor's memory."""
        array = np.asarray(value)
        if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
            raise TypeError(
                f"the call returned a {type(value).__name__}, where a tensor or a number is needed"
            )
        return array

    def values_of(self, tensor: Any) -> np.ndarray:
        """As `to_array`, but a bfloat16 comes as float32, with which NumPy can compute."""
        array = self.to_array(tensor)
        if array.dtype == BFLOAT16_BITS:
            return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return array

    def tensor_of(self, array: np.ndarray, dtype: str = "") -> Any:
        """The way back from `values_of`, in memory of its own."""
        tensor = self.to_tensor(np.array(array, order="C"))
        return self.cast(tensor, dtype) if dtype else tensor

    def cast(self, tensor: Any, dtype: str) -> Any:
        """A differentiable copy, or the tensor itself."""
        raise NotImplementedError

    def permuted(self, tensor: Any, axes: list) -> Any:
        return tensor.transpose(axes)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.tensor_class)

    def has_values(self, tensor: Any) -> bool:
        """False for a tensor that cannot be read as one array, such as a lazy or a quantised one."""
        return True

    def dtype(self, tensor: Any) -> str:
        """As NumPy names it."""
        return str(tensor.dtype).rpartition(".")[2].lower()

    def is_float(self, tensor: Any) -> bool:
        return "float" in self.dtype(tensor)

    def is_on_gpu(self, value: Any) -> bool:
        return False

    def memory_order(self, tensor: Any) -> list:
        """Its axes, from the outermost in memory."""
        return list(range(len(tensor.shape)))

    def shares_memory(self, first: Any, second: Any) -> bool:
        """Whether one tensor is the other, or a view of the same memory."""
        return first is second

    def widened(self, value: Any) -> Any:
        """A layer or a tensor of a case's setup, in float64. Anything else stays as it is."""
        if self.is_tensor(value) and self.is_float(value):
            return self.cast(value, "float64")
        for layer in self.layers(value).values() if self.is_layer(value) else ():
            for weight in filter(self.is_float, self.weights(layer).values()):
                self.retype(weight, "float64")
        return value

    # Gradients

    def needs_gradient(self, value: Any) -> bool:
        return False

    def is_grad_enabled(self) -> bool:
        return False

    def backward(self, outputs: list, flows: list) -> None:
        """`flows` are the upstream gradients. It leaves each leaf's gradient in its `grad`."""
        raise NotImplementedError

    def track(self, tensor: Any) -> None:
        """Make an input need a gradient."""
        raise NotImplementedError

    def clear_gradient(self, tensor: Any) -> None:
        """Without touching the memory of the one that it has."""

    # Models

    def is_layer(self, value: Any) -> bool:
        return isinstance(value, self.layer_class)

    def is_builtin(self, layer: Any) -> bool:
        """Whether its class is one of the framework's own."""
        return getattr(self.nn, type(layer).__name__, None) is type(layer)

    def layers(self, model: Any) -> dict[str, Any]:
        """By dotted path, each after its parent. The model's own path is empty."""
        raise NotImplementedError

    def weights(self, layer: Any) -> dict[str, Any]:
        """Its own parameters and buffers that hold values, without those of its children."""
        raise NotImplementedError

    def as_parameter(self, tensor: Any, needs_gradient: bool) -> Any:
        raise NotImplementedError

    def add_layer(self, parent: Any, name: str, layer: Any) -> None:
        """Under any name, even one that the parent has an attribute of."""
        raise NotImplementedError

    def unpacked_weights(self, layer: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The values that a quantised layer's weights stand for, each with the step that it was rounded to.

        A step broadcasts against its weight. It is empty for a layer whose packing is not known.
        """
        return {}

    def buffer_names(self, layer: Any) -> list[str]:
        """Its own, with those that hold nothing yet."""
        return [name for name, _ in getattr(layer, "_buffers", {}).items()]

    def state_dict(self, model: Any) -> dict[str, Any]:
        """The very tensors that the framework would save, under its names for them."""
        return model.state_dict()

    def save_weights(self, model: Any, path: str) -> None:
        """Write the checkpoint that the model's users would load."""
        self.package.save(model.state_dict(), path)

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
        inherited = vars(self.layer_class())
        own = {name: x for name, x in vars(layer).items() if name not in inherited and is_plain(x)}
        return {name.lstrip("_"): x for name, x in own.items() if len(repr(x)) < _LONGEST_ATTRIBUTE}

    def parameters_of(self, kind: type) -> dict[str, Any]:
        """Of a layer's constructor, with their defaults."""
        parameters = _constructor_parameters(kind)
        named = {x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
        is_passed_on = parameters and not named and self.layer_class in kind.__mro__[2:]
        return self.parameters_of(kind.__mro__[1]) if is_passed_on else named

    def retype(self, tensor: Any, dtype: str) -> None:
        """Change the dtype of this very tensor, in new memory."""
        raise NotImplementedError

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        """Give this very tensor other values, in new memory."""
        raise NotImplementedError

    def overwrite(self, tensor: Any, array: np.ndarray) -> None:
        """Change the values of this very tensor for everyone who holds it, in whichever way is safe."""
        self.rebind(tensor, array)

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        """Write into the memory that it has, so that its views change with it."""
        raise NotImplementedError

    def remember(self, tensor: Any) -> Callable[[], None]:
        """Returns the function that gives it back the memory, dtype, gradient and flags that it has now."""
        raise NotImplementedError

    def building_on_cpu(self) -> ContextManager:
        """Within this, a seed gives a model the same weights on every device."""
        return nullcontext()

    def place(self, model: Any) -> None:
        """Move it to the device."""

    def on_device(self) -> ContextManager:
        """For a live model, in the user's own process: within this, the device is set up as in a worker."""
        return nullcontext()

    def running(self, model: Any, wide: bool, grad: bool, is_fused: bool) -> ContextManager:
        """The default dtype and the grad mode for one run. They and the generator are put back afterwards.

        Unless `is_fused`, whatever would skip the layers and functions inside a layer is switched off.
        """
        return nullcontext()

    # Recording a program

    compilers: tuple = ()  # the dotted names of the functions after which code may be compiled at any time
    exporter_folders: tuple = ()  # a model that is called from a file in one of these is being exported
    fused_kernels: tuple = ()  # the dotted names of private functions that stand for a whole layer

    @staticmethod
    def is_compiling() -> bool:
        """A compiler that reads the program's code must take this for true."""
        return False

    def is_tracing(self, layer: Any) -> bool:
        """Whether a call of this layer now is the framework's own doing, or runs on values without data."""
        return False

    def why_untraceable(self, layers: Iterable[Any], tensors: Iterable[Any]) -> str:
        """Why the functions inside a model cannot be traced without changing it; see `events.Untraced`."""
        return ""

    def has_weights(self, layer: Any) -> bool:
        """Of its own. Those that are lazy, packed or compiled into it count."""
        return bool(self.weights(layer))

    def glance_at(self, tensor: Any) -> np.ndarray:
        """As `values_of`, but it may share the tensor's memory, so it is only to be read at once."""
        return self.values_of(tensor)

    def device_of(self, tensors: Iterable[Any]) -> str:
        """Where a model with these weights and inputs computes, with the name of a GPU."""
        return "cpu"

    def settings(self, tensors: Iterable[Any]) -> dict:
        """Those that change the numbers of such a model now. `autocast` is a dtype, if it is on."""
        return {}
