"""PyTorch's devices, tensors and modules, and what its routes leave behind."""

from __future__ import annotations

import importlib
import os
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import torch

from ..failures import Unsupported
from ..job import Job, JobResult
from ..nested import returned
from ..wire import BFLOAT16_BITS
from . import torch_precision, torch_quantised
from .base import KEPT_GPU_BYTES, Adapter

_functorch = getattr(torch._C, "_functorch", None)
_is_inside_vmap = getattr(_functorch, "is_functorch_wrapped_tensor", lambda tensor: False)


class PyTorch(Adapter):
    version = str(torch.__version__)
    package, wheel = torch, "torch"
    namespaces = tuple(
        f"torch{name}"
        for name in ("", ".Tensor", ".nn.functional", ".linalg", ".fft", ".special", ".autograd")
    )
    layer_modules = ("torch.nn.modules.",)
    tensor_class, layer_class, nn = torch.Tensor, torch.nn.Module, torch.nn
    generator_classes = (torch.Generator,)
    checkpoint_suffix = ".pt"
    uniform_bounds = (("from", 0.0), ("to", 1.0))

    @property
    def _device(self) -> str:
        """As PyTorch spells it."""
        return f"cuda:{self.device[3:] or 0}" if self.on_gpu else "cpu"

    # The process

    def preload(self) -> None:
        with suppress(ImportError):  # the first backward pass imports this, which takes 0.4 s
            importlib.import_module("torch.fx.experimental.symbolic_shapes")

    def start(self) -> dict:
        if not self.on_gpu:
            return {}
        if not torch.version.cuda:
            raise RuntimeError(f"this build of PyTorch ({self.version}) cannot use the GPU")
        torch.cuda.init()  # unlike is_available, it says what is wrong with the driver
        return {"gpu": torch.cuda.get_device_name(), "cuda": torch.version.cuda, "tf32": False}

    def reset(self, job: Job) -> None:
        torch.set_default_dtype(torch.float64 if job.wide else torch.float32)
        torch.set_grad_enabled(True)

    def settle(self) -> None:
        torch.cuda.synchronize()
        if torch.cuda.memory_reserved() > KEPT_GPU_BYTES:
            torch.cuda.empty_cache()

    def random_state(self) -> Any:
        on_gpu = [torch.cuda.get_rng_state(self._device)] if self.on_gpu else []
        return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]

    def seed(self) -> None:
        torch.default_generator.manual_seed(0)  # torch.manual_seed would seed every GPU too
        if self.on_gpu:
            torch.cuda.default_generators[torch.device(self._device).index].manual_seed(0)

    # Tensors

    def to_tensor(self, array: np.ndarray, needs_gradient: bool = False) -> Any:
        if array.dtype == BFLOAT16_BITS:
            return self.to_tensor(array.view(np.int16)).view(torch.bfloat16).requires_grad_(needs_gradient)
        return torch.tensor(array, device=self._device, requires_grad=needs_gradient)

    def to_array(self, value: Any) -> np.ndarray:
        if not isinstance(value, torch.Tensor):
            return super().to_array(value)
        tensor = value.detach().cpu()
        if tensor._is_zerotensor():  # the gradient of sgn has no memory
            tensor = tensor.clone()
        if tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        tensor = tensor.resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return tensor.contiguous().view(torch.int16).numpy().view(BFLOAT16_BITS)
        return tensor.numpy()

    def values_of(self, tensor: Any) -> np.ndarray:
        """Of a copy: memory that NumPy has seen can never be resized again, as an observer's buffers are."""
        if self.is_tensor(tensor) and not tensor.is_cuda:
            tensor = tensor.detach().clone()
        return super().values_of(tensor)

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor.to(getattr(torch, dtype))

    def permuted(self, tensor: Any, axes: list) -> Any:
        return tensor.permute(axes).contiguous()

    def has_values(self, tensor: Any) -> bool:
        if torch.nn.parameter.is_lazy(tensor) or _is_inside_vmap(tensor):
            return False
        return not getattr(tensor, "is_nested", False) and not tensor.is_meta and not tensor.is_quantized

    def is_on_gpu(self, value: Any) -> bool:
        return getattr(value, "is_cuda", False)

    def memory_order(self, tensor: Any) -> list:
        axes = list(range(tensor.ndim))
        if tensor.layout != torch.strided:
            return axes
        if tensor.ndim > 3 and tensor.stride(1) == 1 and tensor.movedim(1, -1).is_contiguous():
            return [0, *axes[2:], 1]  # with one channel, only the strides tell that it comes last
        return axes if tensor.is_contiguous() else sorted(axes, key=lambda axis: -tensor.stride(axis))

    def shares_memory(self, first: Any, second: Any) -> bool:
        return first is second or _address(first) == _address(second) != 0

    def widened(self, value: Any) -> Any:
        is_narrow = isinstance(value, torch.nn.Module) or (
            self.is_tensor(value) and value.is_floating_point()
        )
        return value.double() if is_narrow else value

    # Gradients

    def needs_gradient(self, value: Any) -> bool:
        return getattr(value, "requires_grad", False)

    def is_grad_enabled(self) -> bool:
        return torch.is_grad_enabled()

    def backward(self, outputs: list, flows: list) -> None:
        torch.autograd.backward(outputs, [flow.to(y) for y, flow in zip(outputs, flows)])

    def track(self, tensor: Any) -> None:
        tensor.requires_grad_(True)

    def clear_gradient(self, tensor: Any) -> None:
        if tensor.is_leaf:
            tensor.grad = None

    # Models

    def layers(self, model: Any) -> dict[str, Any]:
        return dict(model.named_modules())

    def weights(self, layer: Any) -> dict[str, Any]:
        held = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        return {
            name: x for name, x in held if name != "num_batches_tracked" and self.has_values(x) and x.numel()
        }

    def as_parameter(self, tensor: Any, needs_gradient: bool) -> Any:
        return torch.nn.Parameter(tensor, needs_gradient)

    def add_layer(self, parent: Any, name: str, layer: Any) -> None:
        parent._modules[name] = layer

    def unpacked_weights(self, layer: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return torch_quantised.unpacked(layer)

    def state_dict(self, model: Any) -> dict[str, Any]:
        return model.state_dict(keep_vars=True)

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

    def retype(self, tensor: Any, dtype: str) -> None:
        tensor.data = self.cast(tensor.data, dtype)

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        tensor.data = self.tensor_of(array, self.dtype(tensor)).to(tensor.device)

    def overwrite(self, tensor: Any, array: np.ndarray) -> None:
        values = self.tensor_of(array, self.dtype(tensor)).to(tensor.device)
        if 0 in tensor.stride():  # expanded: its elements share memory
            tensor.data = values
        else:
            tensor.data.copy_(values)

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(self.tensor_of(array))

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

    @contextmanager
    def building_on_cpu(self) -> Iterator[None]:
        self._default_to("cpu")
        try:
            yield
        finally:
            self._default_to("cuda")

    def _default_to(self, device: str) -> None:
        if self.on_gpu and hasattr(torch, "set_default_device"):
            torch.set_default_device(device)
        elif self.on_gpu:
            torch.set_default_tensor_type(torch.ones(1).to(device).type())

    def place(self, model: Any) -> None:
        model.to(self._device)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        with torch_precision.without_tf32() if self.on_gpu else nullcontext():
            yield

    @contextmanager
    def running(self, model: Any, wide: bool, grad: bool, is_fused: bool) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            undo.enter_context(torch.random.fork_rng([self._device] if self.on_gpu else []))
            undo.enter_context(torch.set_grad_enabled(grad))
            # A plain call is in grad mode, where trainable transformer layers have no fast path.
            is_fused = is_fused and not any(x.requires_grad for x in model.parameters())
            if not is_fused and (fast := getattr(torch.backends, "mha", None)):
                undo.callback(fast.set_fastpath_enabled, fast.get_fastpath_enabled())
                fast.set_fastpath_enabled(False)
            if wide:
                torch.set_default_dtype(torch.float64)
            yield

    # Recording a program

    compilers = ("torch.compile",)
    exporter_folders = tuple(
        os.path.join(os.path.dirname(torch.__file__), name, "")
        for name in (
            "jit",
            "onnx",
            "export",
            "_export",
            "_dynamo",
            "_inductor",
            "_functorch",
            "ao/quantization",
        )
    )
    fused_kernels = (
        *("torch._transformer_encoder_layer_fwd", "torch._native_multi_head_attention"),
        *(f"torch._VF.{name}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")),
        *("torch._VF._pack_padded_sequence", "torch._VF._pad_packed_sequence"),
    )
    is_compiling = staticmethod(getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False))

    def is_tracing(self, layer: Any) -> bool:
        fx = getattr(getattr(torch, "fx", None), "_symbolic_trace", None)
        return bool(
            torch.jit.is_tracing()
            or getattr(fx, "_is_fx_tracing_flag", False)
            or getattr(torch._C, "_len_torch_dispatch_stack", int)()  # fake tensors, or a count of operations
            or getattr(layer, "_is_replica", False)  # DataParallel has made it
            or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def why_untraceable(self, layers: Iterable[Any], tensors: Iterable[Any]) -> str:
        """A subclass or a mode that overrides functions knows them by identity, which a wrapper changes."""
        if any(isinstance(each, torch.jit.ScriptModule) for each in layers):
            return "compiled"
        if any(hasattr(each, "_packed_params") for each in layers):
            return "quantised"
        modes: list = getattr(torch.overrides, "_get_current_function_mode_stack", list)()
        if any(type(mode).__name__ != "DeviceContext" for mode in modes):
            return "subclass"
        if modes:  # it remembers the functions that it first sees
            torch.utils._device._device_constructors()
        return "" if all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors) else "subclass"

    def has_weights(self, layer: Any) -> bool:
        is_packed = isinstance(layer, torch.jit.ScriptModule) or hasattr(layer, "_packed_params")
        return is_packed or next(layer.parameters(recurse=False), None) is not None

    def glance_at(self, tensor: Any) -> np.ndarray:
        """Through DLPack, since `numpy()` would forbid resizing that memory."""
        if not tensor.is_cuda and hasattr(np, "from_dlpack"):
            with suppress(RuntimeError, TypeError, BufferError):  # such as a sparse tensor, or a bfloat16
                if tensor.data_ptr() and not tensor.is_neg():
                    return np.from_dlpack(tensor.detach())
        return self.values_of(tensor)

    def device_of(self, tensors: Iterable[Any]) -> str:
        device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
        return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)

    def settings(self, tensors: Iterable[Any]) -> dict:
        on_gpu = any(x.is_cuda for x in tensors)
        found: dict = {} if on_gpu else {"threads": torch.get_num_threads()}
        if hasattr(torch, "get_autocast_dtype"):
            kind = "cuda" if on_gpu else "cpu"
            dtype = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        elif on_gpu:
            dtype = torch.is_autocast_enabled() and torch.get_autocast_gpu_dtype()
        else:
            dtype = torch.is_autocast_cpu_enabled() and torch.get_autocast_cpu_dtype()
        return {**found, "autocast": str(dtype).rpartition(".")[2]} if dtype else found

    # What a route leaves behind. `Route.readback` names one of these.

    def compiled(self, answer: JobResult, variables: dict) -> JobResult:
        if not torch._dynamo.utils.counters.pop("stats", {}).get("unique_graphs"):
            raise Unsupported("torch.compile ran the call eagerly")
        return answer

    def by_torchscript(self, answer: JobResult, variables: dict) -> JobResult:
        return self._exported(answer, variables, "TorchScript")

    def by_dynamo(self, answer: JobResult, variables: dict) -> JobResult:
        return self._exported(answer, variables, "torch.export")

    def by_openvino(self, answer: JobResult, variables: dict) -> JobResult:
        exporter = f"OpenVINO {variables['openvino'].get_version().partition('-')[0]}"
        artifacts = {"model": "OpenVINO IR, with float32 weights", "exporter": exporter}
        return answer._replace(keys=_keys(variables), artifacts=artifacts)

    def _exported(self, answer: JobResult, variables: dict, exporter: str) -> JobResult:
        import onnx

        opsets = onnx.load(variables["path"] + ".onnx", load_external_data=False).opset_import
        model = f"ONNX opset {next(each.version for each in opsets if not each.domain)}"
        return answer._replace(keys=_keys(variables), artifacts={"model": model, "exporter": exporter})


def _keys(variables: dict) -> list:
    """What the call calls its outputs, which an exported file has forgotten."""
    return [each for each, y in returned(variables["call"](*variables["inputs"])) if y is not None]


def _address(tensor: Any) -> int:
    """Where its memory begins. 0 if it has none."""
    with suppress(RuntimeError, NotImplementedError):  # such as a sparse tensor
        storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
        return storage.data_ptr()
    return 0


ADAPTER = PyTorch
