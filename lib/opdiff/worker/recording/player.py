"""Run the function calls of a recorded trace again, on a CPU. Only what `allowed` lists is ever called."""

from __future__ import annotations

import re
from contextlib import nullcontext
from typing import Any, Callable

from .. import failures, nested
from ..adapters.base import Adapter
from ..failures import Unsupported
from ..tracing.interception import Intercepted, resolve
from ..tracing.spelling import Named, Opaque, Slot, unnumbered
from ..tracing.trace import FunctionCall, Layer, Tensor, Trace, Values
from . import allowed

_FLOATS = {"float64": 64, "float32": 32, "float": 32, "float16": 16, "half": 16, "bfloat16": 16}
_MOVES = ("cuda", "cpu")
_DEVICE = re.compile(r"(cuda|gpu|mps|xpu|npu)(:\d+)?")
_DISPENSABLE = re.compile(r"Generator|\w*Place")  # objects for which None does as well


class Player:
    def __init__(self, adapter: Adapter, trace: Trace, values: Values) -> None:
        self.adapter, self.trace, self.values = adapter, trace, values
        self.least_dtype = ""  # narrower floats become this, in tensors and in arguments

    def constant(self, tensor: Tensor) -> Any:
        """A tensor with its recorded values."""
        if not tensor.file:
            raise Unsupported(f"the recording lacks the values of a tensor of {tensor.dtype}")
        return self.adapter.tensor_of(self.values[tensor], self.widened(tensor.dtype))

    def widened(self, dtype: str) -> str:
        is_narrower = _FLOATS.get(dtype, 64) < _FLOATS.get(self.least_dtype, 0)
        if dtype == "complex64" and self.least_dtype == "float64":
            return "complex128"
        return self.least_dtype if is_narrower else dtype

    def can_run(self, call: FunctionCall) -> bool:
        objects = nested.find(call.arguments, lambda each: isinstance(each, Opaque)).values()
        return allowed.may_call(self.trace, call) and all(_DISPENSABLE.fullmatch(x.kind) for x in objects)

    def run(self, call: FunctionCall, tensor: Callable[[Tensor], Any], layer: Any = None) -> list:
        """Its outputs. `tensor` gives each input. A call of a whole layer needs that `layer`."""
        if not self.can_run(call):
            raise Unsupported(f"{call.name} is not among the functions that a replay may call")
        args, kwargs = unnumbered(self.filled(call.arguments, lambda key: tensor(call.inputs[key])))
        name = call.name.rpartition(".")[2]
        with nullcontext() if call.grad_enabled else self.adapter.package.no_grad():
            if call.layer is not None:
                made = failures.hand_over(layer, *args, **kwargs)
            elif name in _MOVES:
                made = args[0]
            elif name in _FLOATS and self.widened(name) != name:
                made = self.adapter.cast(args[0], self.least_dtype)
            else:
                function = getattr if call.name == "getattr" else resolve(call.name)
                if not function:
                    raise Unsupported(f"{self.adapter.name} {self.adapter.version} has no {call.name}")
                running = Intercepted(call.name, function, tuple(args), kwargs)
                made = running.made(running.run())
        return list(nested.find(made, self.adapter.is_tensor).values())

    def filled(self, outline: Any, tensor: Callable[[str], Any]) -> Any:
        """The value of an outline, with `tensor(key)` for each tensor, and None for any other object."""

        def value(_: str, part: Any) -> Any:
            if isinstance(part, Slot):
                return tensor(part.key)
            if isinstance(part, Named):
                prefix, _, name = part.source.partition(".")
                wider = Named(f"{prefix}.{self.widened(name)}") if name in _FLOATS else part
                return allowed.value_of(wider, self.adapter.package)
            if isinstance(part, str):
                return "cpu" if _DEVICE.fullmatch(part) else self.widened(part)
            return None

        return nested.mapped(outline, lambda each: isinstance(each, (Slot, Named, Opaque, str)), value)

    def built(self, layer: Layer) -> Any:
        """One of the framework's own layers, with its recorded arguments, weights and mode."""
        if not layer.constructor:
            raise Unsupported(f"{layer.kind} is not among the layers that a replay may build")
        new = failures.hand_over(getattr(self.adapter.nn, layer.kind), **layer.stated)
        for name, weight in self.adapter.weights(new).items():
            self.adapter.retype(weight, self.widened(layer.weights[name].dtype))
            self.adapter.rebind(weight, self.values[layer.weights[name]])
        new.train() if layer.training else new.eval()
        return new
