"""PyTorch's modules."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import numpy as np
import torch

from .kit import Kit
from .record import Spelling

_functorch = getattr(torch._C, "_functorch", None)
_is_inside_vmap = getattr(_functorch, "is_functorch_wrapped_tensor", lambda tensor: False)


class TorchKit(Kit):
    name = "torch"
    base_class = "torch.nn.Module"
    folder = os.path.dirname(torch.__file__)
    nn = torch.nn
    tensor_class = torch.Tensor
    layer_class = torch.nn.Module
    generator_classes = (torch.Generator,)
    uniform_bounds = {"from": 0.0, "to": 1.0}  # noqa: RUF012
    module = torch
    spelling = Spelling(
        "torch", "{0}.data = {1}.detach().clone()", "{0}.requires_grad_(False)", "{0}.permute({1})"
    )

    def has_values(self, tensor: Any) -> bool:
        if torch.nn.parameter.is_lazy(tensor) or _is_inside_vmap(tensor):
            return False
        return not getattr(tensor, "is_nested", False) and not tensor.is_meta and not tensor.is_quantized

    def tensor(self, array: np.ndarray, dtype: str = "") -> Any:
        tensor = self.adapter.to_tensor(np.array(array, order="C")).to(self._device)
        return self.cast(tensor, dtype) if dtype else tensor

    @property
    def _device(self) -> str:
        return "cpu" if self.device == "cpu" else f"cuda:{self.device[3:] or 0}"

    def layers(self, model: Any) -> dict[str, Any]:
        return dict(model.named_modules())

    def weights(self, layer: Any) -> dict[str, Any]:
        held = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        return {
            name: x for name, x in held if name != "num_batches_tracked" and self.has_values(x) and x.numel()
        }

    def arguments(self, layer: Any, kind: type) -> dict[str, Any]:
        found = super().arguments(layer, kind)
        if isinstance(layer, torch.nn.RNNBase):
            found.pop("mode", None)
            if not found.get("proj_size"):
                found.pop("proj_size", None)
            if isinstance(layer, torch.nn.RNN):
                found["nonlinearity"] = layer.nonlinearity
        elif isinstance(layer, torch.nn.MultiheadAttention):
            found.update(bias=layer.in_proj_bias is not None, add_bias_kv=layer.bias_k is not None)
        elif "bias" in self.parameters_of(kind) and "bias" in layer._parameters:
            found["bias"] = layer.bias is not None
        return found

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor.to(getattr(torch, dtype))

    def retype(self, tensor: Any, dtype: str) -> None:
        tensor.data = self.cast(tensor.data, dtype)

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        tensor.data = self.tensor(array, self.dtype(tensor)).to(tensor.device)

    def overwrite(self, tensor: Any, array: np.ndarray) -> None:
        values = self.tensor(array, self.dtype(tensor)).to(tensor.device)
        if 0 in tensor.stride():  # expanded: its elements share memory
            tensor.data = values
        else:
            tensor.data.copy_(values)

    def remember(self, tensor: Any) -> Callable[[], None]:
        kind, memory, needs_gradient = type(tensor), tensor.data, tensor.requires_grad
        gradient = tensor.grad if tensor.is_leaf else None
        gradients_memory = None if gradient is None else gradient.data

        def point_back() -> None:
            tensor.data = memory
            if type(tensor) is not kind:  # a lazy layer has made its weights
                tensor.__class__ = kind
            if gradient is not None:
                gradient.data = gradients_memory
            if tensor.is_leaf:
                tensor.requires_grad, tensor.grad = needs_gradient, gradient

        return point_back if self.has_values(tensor) or torch.nn.parameter.is_lazy(tensor) else lambda: None

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(self.tensor(array))

    def place(self, model: Any) -> None:
        model.to(self._device)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        with ExitStack() as undo:
            for library in () if self.device == "cpu" else (torch.backends.cuda.matmul, torch.backends.cudnn):
                undo.callback(setattr, library, "allow_tf32", library.allow_tf32)
                library.allow_tf32 = False
            yield

    @contextmanager
    def running(self, model: Any, wide: bool, grad: bool, is_fused: bool) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            undo.enter_context(torch.random.fork_rng([] if self.device == "cpu" else [self._device]))
            undo.enter_context(torch.set_grad_enabled(grad))
            # A plain call is in grad mode, where trainable transformer layers have no fast path.
            is_fused = is_fused and not any(x.requires_grad for x in model.parameters())
            if not is_fused and (fast := getattr(torch.backends, "mha", None)):
                undo.callback(fast.set_fastpath_enabled, fast.get_fastpath_enabled())
                fast.set_fastpath_enabled(False)
            if wide:
                torch.set_default_dtype(torch.float64)
            yield

    def seed(self) -> None:
        torch.default_generator.manual_seed(0)  # torch.manual_seed would seed every GPU too
        if self.device != "cpu":
            torch.cuda.default_generators[torch.device(self._device).index].manual_seed(0)

    def random_state(self) -> Any:
        on_gpu = [] if self.device == "cpu" else [torch.cuda.get_rng_state(self._device)]
        return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]

    def track(self, tensor: Any) -> None:
        tensor.requires_grad_(True)

    def clear_gradient(self, tensor: Any) -> None:
        if tensor.is_leaf:
            tensor.grad = None


KIT = TorchKit
