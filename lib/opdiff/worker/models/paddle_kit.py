"""Paddle's layers."""

from __future__ import annotations

import importlib
import os
import warnings
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import numpy as np
import paddle

from .kit import Kit
from .record import Spelling

_RECURRENT = (paddle.nn.LSTM, paddle.nn.GRU, paddle.nn.SimpleRNN)
_OLD_DTYPES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}
# Constructor arguments that a layer keeps under another name.
_KEPT_AS = {"kernel_size": "ksize", "padding": "_pad"}


class PaddleKit(Kit):
    name = "paddle"
    base_class = "paddle.nn.Layer"
    folder = os.path.dirname(paddle.__file__)
    nn = paddle.nn
    tensor_class = paddle.Tensor
    layer_class = paddle.nn.Layer
    module = paddle
    inner_modules = (importlib.import_module("paddle.tensor"),)
    spelling = Spelling(
        "paddle", "{0}.set_value({1}.astype({0}.dtype))", "{0}.stop_gradient = True", "{0}.transpose({1})"
    )
    linear_inputs_first = True
    uniform_bounds = {"min": -1.0, "max": 1.0}  # noqa: RUF012

    def has_values(self, tensor: Any) -> bool:
        return tensor._is_initialized()

    def dtype(self, tensor: Any) -> str:
        name = super().dtype(tensor)
        return _OLD_DTYPES.get(name, name)

    def tensor(self, array: np.ndarray, dtype: str = "") -> Any:
        tensor = self.adapter.to_tensor(np.array(array, order="C"))
        return self.cast(tensor, dtype) if dtype else tensor

    def layers(self, model: Any) -> dict[str, Any]:
        layers = dict(model.named_sublayers(include_self=True))
        # A recurrent layer holds its weights twice: as its own, and in cells that it does not call.
        fused = tuple(f"{path}." if path else "" for path, x in layers.items() if isinstance(x, _RECURRENT))
        return {path: x for path, x in layers.items() if not path or not path.startswith(fused)}

    def weights(self, layer: Any) -> dict[str, Any]:
        held = {name: x for name, x in super().weights(layer).items() if x._is_initialized()}
        return {name: x for name, x in held.items() if name not in ("_dropout_state", "_flat_weight")}

    def arguments(self, layer: Any, kind: type) -> dict[str, Any]:
        found, taken = super().arguments(layer, kind), self.parameters_of(kind)
        found.update({k: vars(layer)[v] for k, v in _KEPT_AS.items() if k in taken and v in vars(layer)})
        weights = self.weights(layer)
        for name in ("weight", "bias"):
            found.pop(f"{name}_attr", None)
            if f"{name}_attr" in taken and name not in weights and not list(layer.children()):
                found[f"{name}_attr"] = False
        if isinstance(layer, paddle.nn.Linear):
            found["in_features"], found["out_features"] = layer.weight.shape
        if isinstance(layer, _RECURRENT):
            found["direction"] = "bidirect" if layer.num_directions == 2 else "forward"
        if "num_features" in taken and "num_features" not in found and weights:
            found["num_features"] = next(iter(weights.values())).shape[0]
        return {name: value for name, value in found.items() if name not in ("name", "dtype", "device")}

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor if self.dtype(tensor) == dtype else tensor.astype(dtype)

    def retype(self, tensor: Any, dtype: str) -> None:
        self._share(tensor, self.cast(tensor.detach(), dtype))

    def overwrite(self, tensor: Any, array: np.ndarray) -> None:
        self._share(tensor, self.tensor(array, self.dtype(tensor)))

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        self.overwrite(tensor, array)

    def _share(self, tensor: Any, values: Any) -> None:
        tensor.value().get_tensor()._share_data_with(values.value().get_tensor())

    def _view(self, tensor: Any) -> Any:
        """It keeps this memory when the tensor is given another, which `detach` does not."""
        view = paddle.to_tensor([0], place=tensor.place)
        self._share(view, tensor)
        return view

    def _gradient(self, tensor: Any) -> Any:
        return tensor.grad if tensor.is_leaf else None

    def remember(self, tensor: Any) -> Callable[[], None]:
        if not self.has_values(tensor) or not tensor.is_dense():
            return lambda: None
        memory, stops_gradient, gradient = self._view(tensor), tensor.stop_gradient, self._gradient(tensor)
        gradients_memory = None if gradient is None else self._view(gradient)

        def point_back() -> None:
            self._share(tensor, memory)
            tensor.stop_gradient = stops_gradient
            if self._gradient(tensor) is None and gradient is not None:
                tensor.grad = gradients_memory
            elif gradient is not None:
                self._share(tensor.grad, gradients_memory)
            elif self._gradient(tensor) is not None:
                tensor.clear_gradient(False)

        return point_back

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        self._view(tensor).copy_(self.tensor(array, self.dtype(tensor)), True)

    def place(self, model: Any) -> None:
        """Layer.to raises on an RNN's empty buffer."""
        for x in (*model.parameters(), *model.buffers()):
            if x._is_initialized() and x.place.is_gpu_place() != (self.device != "cpu"):
                self.overwrite(x, self.adapter.to_array(x))

    @contextmanager
    def on_device(self) -> Iterator[None]:
        before = paddle.get_device()
        paddle.set_device("cpu" if self.device == "cpu" else f"gpu:{self.device[3:] or 0}")
        try:
            yield
        finally:
            paddle.set_device(before)

    @contextmanager
    def running(self, model: Any, wide: bool, grad: bool, is_fused: bool) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(paddle.set_default_dtype, paddle.get_default_dtype())
            if hasattr(paddle, "get_rng_state"):
                undo.callback(paddle.set_rng_state, paddle.get_rng_state())
            undo.enter_context(paddle.set_grad_enabled(grad))
            undo.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            translator = paddle.jit.dy2static.program_translator.ProgramTranslator()
            if not is_fused:
                undo.callback(translator.enable, translator.enable_to_static)
                translator.enable(False)
            for layer in model.sublayers(include_self=True) if grad else ():
                if isinstance(layer, _RECURRENT) and not layer.training:  # it has no backward pass then
                    undo.callback(vars(layer).update, training=False, dropout=layer.dropout)
                    vars(layer).update(training=True, dropout=0.0)
            if wide:
                paddle.set_default_dtype("float64")
            yield

    def seed(self) -> None:
        paddle.seed(0)

    def track(self, tensor: Any) -> None:
        tensor.stop_gradient = False

    def clear_gradient(self, tensor: Any) -> None:
        if self._gradient(tensor) is not None:  # Paddle's own clear_gradient would free or zero it
            self._share(tensor.grad, paddle.zeros_like(tensor))


KIT = PaddleKit
