"""Paddle's devices, tensors and layers, and what its routes leave behind. Its bfloat16 is NumPy's uint16."""

from __future__ import annotations

import importlib
import os
import warnings
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import paddle

from .. import weight_names
from ..failures import Unsupported, printed_errors
from ..job import Job, JobResult
from ..nested import returned
from ..wire import BFLOAT16_BITS
from . import paddle_programs
from .base import KEPT_GPU_BYTES, Adapter

_RECURRENT = (paddle.nn.LSTM, paddle.nn.GRU, paddle.nn.SimpleRNN)
_OLD_DTYPES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}
_NO_WEIGHTS = ("_dropout_state", "_flat_weight")  # what a recurrent layer keeps for cuDNN
# Constructor arguments that a layer keeps under another name.
_KEPT_AS = {"kernel_size": "ksize", "padding": "_pad"}


class Paddle(Adapter):
    version = paddle.__version__
    package, wheel = paddle, "paddlepaddle*"
    namespaces = tuple(
        f"paddle{name}"
        for name in ("", ".Tensor", ".nn.functional", ".linalg", ".fft", ".signal", ".geometric")
    )
    namespaces += ("paddle.compat", "paddle.compat.nn.functional")  # which paconvert's translations use
    called_unwrapped = ("paddle.compat.nn.functional.linear",)
    layer_modules = ("paddle.nn.layer.",)
    inner_modules = (importlib.import_module("paddle.tensor"),)
    tensor_class, layer_class, nn = paddle.Tensor, paddle.nn.Layer, paddle.nn
    linear_inputs_first = weight_names.inputs_first("paddle")
    checkpoint_suffix = ".pdparams"
    uniform_bounds = (("min", -1.0), ("max", 1.0))

    # The process

    def preload_routes(self) -> None:
        with suppress(
            ImportError, AttributeError
        ):  # to_static first lists every function that it leaves alone
            calls = importlib.import_module("paddle.jit.dy2static.convert_call_func")
            for module in calls.BUILTIN_LIKELY_MODULES:
                calls.get_module_functions(module)

    def start(self) -> dict:
        # crashes.py takes the place of Paddle's handler.
        paddle.disable_signal_handler()
        if not self.on_gpu:
            return {}
        if not paddle.is_compiled_with_cuda() or not paddle.device.cuda.device_count():
            raise RuntimeError(f"this build of Paddle ({self.version}) cannot use the GPU")
        paddle.set_device("gpu")
        return {"gpu": paddle.device.cuda.get_device_name(), "cuda": paddle.version.cuda(), "tf32": False}

    def reset(self, job: Job) -> None:
        if not paddle.in_dynamic_mode():
            paddle.disable_static()
        paddle.set_default_dtype("float64" if job.wide else "float32")
        if not paddle.is_grad_enabled():
            paddle.set_grad_enabled(True)

    @contextmanager
    def taking_steps(self, job: Job) -> Iterator[None]:
        if not job.exporter:
            yield
            return
        try:
            import paddle2onnx  # noqa: F401
        except (ImportError, ValueError) as error:
            raise Unsupported(f"paddle2onnx does not load beside this release: {error}") from None
        with printed_errors("paddle2onnx", job.path):
            yield

    def settle(self) -> None:
        paddle.set_device("gpu")  # a call may have chosen another
        (paddle.device if hasattr(paddle.device, "synchronize") else paddle.device.cuda).synchronize()
        if paddle.device.cuda.memory_reserved() > KEPT_GPU_BYTES:
            paddle.device.cuda.empty_cache()

    def random_state(self) -> Any:
        """The next number stands for the state, which Python cannot read."""
        if not paddle.in_dynamic_mode():  # a draw would become a part of the program that is being built
            return None
        core = paddle_programs.base.core
        on_gpu = paddle.get_device().startswith("gpu")
        generator = core.default_cuda_generator(0) if on_gpu else core.default_cpu_generator()
        state, drawn = generator.get_state(), paddle.rand([2], "float32").numpy().tobytes()
        generator.set_state(state)
        return drawn

    def seed(self) -> None:
        paddle.seed(0)

    # Tensors

    def to_feed(self, array: np.ndarray) -> np.ndarray:
        if array.dtype == np.uint16:
            raise Unsupported("Paddle has no uint16: it would read the bits as bfloat16")
        return array.view(np.uint16) if array.dtype == BFLOAT16_BITS else array

    def from_feed(self, array: np.ndarray) -> np.ndarray:
        return array.view(BFLOAT16_BITS) if array.dtype == np.uint16 else array

    def to_tensor(self, array: np.ndarray, needs_gradient: bool = False) -> Any:
        return paddle.to_tensor(self.to_feed(array), stop_gradient=not needs_gradient)

    def to_array(self, value: Any) -> np.ndarray:
        if not isinstance(value, paddle.Tensor):
            return super().to_array(value)
        if value.is_sparse():  # it has no memory that NumPy could read, and to try is a crash
            value = value.to_dense()
        return self.from_feed(value.numpy().reshape(value.shape))  # 2.5 makes a 0-D tensor 1-D

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor if self.dtype(tensor) == dtype else tensor.astype(dtype)

    def has_values(self, tensor: Any) -> bool:
        """An empty tensor counts as not initialised."""
        return tensor._is_initialized() or (0 in tensor.shape and tensor._is_dense_tensor_hold_allocation())

    def dtype(self, tensor: Any) -> str:
        name = super().dtype(tensor)
        return _OLD_DTYPES.get(name, name)

    def is_on_gpu(self, value: Any) -> bool:
        return isinstance(value, paddle.Tensor) and value.place.is_gpu_place()

    def shares_memory(self, first: Any, second: Any) -> bool:
        with suppress(ValueError, RuntimeError):  # such as a sparse tensor
            return first is second or (
                first.is_dense() and second.is_dense() and first._is_shared_buffer_with(second)
            )
        return False

    def widened(self, value: Any) -> Any:
        if self.is_tensor(value) and value.is_floating_point():
            return value.astype("float64")
        for layer in value.sublayers(include_self=True) if isinstance(value, paddle.nn.Layer) else ():
            layer._dtype = "float64"
            # Layer.to would cast the integer buffers too, and raises on an RNN's empty one.
            for x in (*layer.parameters(False), *layer.buffers(False)):
                if x._is_initialized() and x.is_floating_point():
                    self.retype(x, "float64")
        return value

    # Gradients

    def needs_gradient(self, value: Any) -> bool:
        is_live = not getattr(value, "stop_gradient", True)
        return is_live and ("float" in str(value.dtype) or "complex" in str(value.dtype))

    def is_grad_enabled(self) -> bool:
        return paddle.is_grad_enabled()

    def backward(self, outputs: list, flows: list) -> None:
        summed: dict = {}  # by identity: backward refuses a tensor that is listed twice
        for y, flow in zip(outputs, flows):
            summed[id(y)] = summed[id(y)] + flow if id(y) in summed else flow
        paddle.autograd.backward(list({id(y): y for y in outputs}.values()), list(summed.values()))

    def track(self, tensor: Any) -> None:
        tensor.stop_gradient = False

    def clear_gradient(self, tensor: Any) -> None:
        if self._gradient(tensor) is not None:  # Paddle's own clear_gradient would free or zero it
            self._share(tensor.grad, paddle.zeros_like(tensor))

    def _gradient(self, tensor: Any) -> Any:
        return tensor.grad if tensor.is_leaf else None

    # Models

    def layers(self, model: Any) -> dict[str, Any]:
        layers = dict(model.named_sublayers(include_self=True))
        # A recurrent layer holds its weights twice: as its own, and in cells that it does not call.
        fused = tuple(f"{path}." if path else "" for path, x in layers.items() if isinstance(x, _RECURRENT))
        return {path: x for path, x in layers.items() if not path or not path.startswith(fused)}

    def weights(self, layer: Any) -> dict[str, Any]:
        held = {**layer._parameters, **layer._buffers}
        return {
            name: x
            for name, x in held.items()
            if x is not None and 0 not in x.shape and x._is_initialized() and name not in _NO_WEIGHTS
        }

    def as_parameter(self, tensor: Any, needs_gradient: bool) -> Any:
        zeros = paddle.nn.initializer.Constant(0)
        parameter = paddle.create_parameter([1], "float32", default_initializer=zeros)
        self._share(parameter, tensor)
        parameter.stop_gradient = not needs_gradient
        return parameter

    def add_layer(self, parent: Any, name: str, layer: Any) -> None:
        parent._sub_layers[name] = layer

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

    def retype(self, tensor: Any, dtype: str) -> None:
        self._share(tensor, self.cast(tensor.detach(), dtype))

    def rebind(self, tensor: Any, array: np.ndarray) -> None:
        self._share(tensor, self.tensor_of(array, self.dtype(tensor)))

    def write_into(self, tensor: Any, array: np.ndarray) -> None:
        self._view(tensor).copy_(self.tensor_of(array, self.dtype(tensor)), True)

    def remember(self, tensor: Any) -> Callable[[], None]:
        if not tensor._is_initialized() or not tensor.is_dense():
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

    def _share(self, tensor: Any, values: Any) -> None:
        tensor.value().get_tensor()._share_data_with(values.value().get_tensor())

    def _view(self, tensor: Any) -> Any:
        """It keeps this memory when the tensor is given another, which `detach` does not."""
        view = paddle.to_tensor([0], place=tensor.place)
        self._share(view, tensor)
        return view

    @contextmanager
    def building_on_cpu(self) -> Iterator[None]:
        before = paddle.get_device()
        paddle.set_device("cpu")
        try:
            yield
        finally:
            paddle.set_device(before)

    def place(self, model: Any) -> None:
        """Layer.to raises on an RNN's empty buffer."""
        for x in (*model.parameters(), *model.buffers()):
            if x._is_initialized() and x.place.is_gpu_place() != self.on_gpu:
                self.overwrite(x, self.to_array(x))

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

    # Recording a program

    compilers = ("paddle.jit.to_static",)
    fused_kernels = ("paddle.nn.functional.conv._conv_nd",)
    exporter_folders = (os.path.join(os.path.dirname(paddle.__file__), "jit", ""),)

    def is_tracing(self, layer: Any) -> bool:
        return not paddle.in_dynamic_mode()

    def why_untraceable(self, layers: Iterable[Any], tensors: Iterable[Any]) -> str:
        static = paddle.jit.dy2static.program_translator.StaticFunction
        is_compiled = (type(x).__name__ == "TranslatedLayer" or isinstance(x.forward, static) for x in layers)
        return "compiled" if any(is_compiled) else ""

    def has_weights(self, layer: Any) -> bool:
        return any(x is not None for x in layer._parameters.values())

    def device_of(self, tensors: Iterable[Any]) -> str:
        card = next((x.place.gpu_device_id() for x in tensors if x.place.is_gpu_place()), None)
        return "cpu" if card is None else f"gpu:{card} ({paddle.device.cuda.get_device_name(card)})"

    def settings(self, tensors: Iterable[Any]) -> dict:
        tracer = paddle_programs.base.framework._dygraph_tracer()
        is_on = str(getattr(tracer, "_amp_level", "O0"))[-2:] != "O0"
        return {"autocast": tracer._amp_dtype} if is_on else {}

    # What a route leaves behind. `Route.readback` names one of these.

    def compiled(self, answer: JobResult, variables: dict) -> JobResult:
        if not variables["model"].forward.get_traced_count():
            raise Unsupported("to_static ran the call eagerly")
        if not self.on_gpu:
            return answer
        uses_cinn = "CINN" in str(variables["model"].forward._kwargs.get("backend"))
        if answer.route == "cinn" and not (uses_cinn and paddle.is_compiled_with_cinn()):
            raise Unsupported("to_static did not compile with CINN")
        return answer._replace(artifacts={"cinn": uses_cinn})

    def reloaded(self, answer: JobResult, variables: dict) -> JobResult:
        suffix = ".json" if os.path.exists(variables["path"] + ".json") else ".pdmodel"
        attributes = {
            "traced": paddle_programs.in_memory(variables["model"].forward.concrete_program.main_program),
            "saved": paddle_programs.on_disk(variables["path"] + suffix),
            "loaded": paddle_programs.in_memory(variables["loaded"].program()),
        }
        return _with_keys(answer, variables)._replace(artifacts={"attributes": attributes, "model": suffix})

    def predictor(self, answer: JobResult, variables: dict) -> JobResult:
        onednn, device = (
            variables["config"].mkldnn_enabled(),
            "gpu" if variables["config"].use_gpu() else "cpu",
        )
        is_as_asked = {"predictor-plain": not onednn, "predictor-onednn": onednn}.get(answer.route, True)
        artifacts = {"onednn": onednn}
        if "model" in variables:
            answer = _with_keys(answer, variables)
        if [y.tobytes() for y in variables["outs"]] != [y.tobytes() for y in variables["again"]]:
            artifacts["second_run"] = [self.from_feed(y) for y in variables["again"]]
        return answer._replace(
            device=device, route=answer.route if is_as_asked else "predictor", artifacts=artifacts
        )

    def executor(self, answer: JobResult, variables: dict) -> JobResult:
        device = "gpu" if "gpu" in str(variables["exe"].place) else "cpu"
        route = "pir" if paddle_programs.is_pir(variables["main"]) else "legacy"
        return answer._replace(device=device, route=route)

    def exported(self, answer: JobResult, variables: dict) -> JobResult:
        if "model" in variables:
            answer = _with_keys(answer, variables)
        if "paddle2onnx" not in variables:
            return answer._replace(artifacts={"model": ".pdmodel"})
        converter, file = f"paddle2onnx {variables['paddle2onnx'].__version__}", variables["path"] + ".onnx"
        if not os.path.exists(file) or not os.path.getsize(file):
            raise Unsupported(f"{converter} cannot convert this program")
        opset = variables["opset"]
        return answer._replace(
            artifacts={"model": f"ONNX opset {opset}, by {converter}", "exporter": converter}
        )


def _with_keys(answer: JobResult, variables: dict) -> JobResult:
    """A saved model returns a flat list, in which the entries of a dictionary are sorted by their keys."""
    traced = returned(variables["model"].forward.concrete_program.outputs)
    keys = [each for each, y in traced if hasattr(y, "stop_gradient")]
    keys = sorted(keys, key=lambda each: [(isinstance(key, str), key) for key in each])[
        : len(answer.outputs) or None
    ]
    return answer._replace(keys=keys) if len(keys) >= len(answer.outputs) else answer


ADAPTER = Paddle
