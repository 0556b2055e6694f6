"""The runtimes that run an exported model, on a CPU."""

from collections.abc import Sequence

import numpy as np
from packaging.version import Version

from .base import Project, Runtime
from .context import Context
from .recipe import Recipe


def recipe(runtime: Runtime, release: str | None) -> Recipe:
    release = release or runtime.default_release
    numpy = "numpy<2" if Version(release) < Version(runtime.takes_numpy_2_from) else "numpy"
    return Recipe(f"{runtime.name}=={release}", (f"{runtime.module}=={release}", numpy), 0.3)


def beside(runtime: Runtime, python: str) -> Recipe:
    """The default release, for a framework's process of this Python to borrow."""
    own = recipe(runtime, None)
    if python == own.pythons[0]:
        return own
    return Recipe(f"{own.name}-py{python}", own.wheels, own.gigabytes, (python,))


def _in_onnx_runtime(file: str, options: str = "") -> list[str]:
    return [
        f'model = onnxruntime.InferenceSession({file}{options}, providers=["CPUExecutionProvider"])',
        "outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})",
    ]


def _without_optimisers(file: str, names: Sequence[str]) -> list[str]:
    return _in_onnx_runtime(file, f", disabled_optimizers={list(names)!r}")


def _in_plain_onnx_runtime(file: str) -> list[str]:
    return [
        "options = onnxruntime.SessionOptions()",
        "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL",
        *_in_onnx_runtime(file, ", options"),
    ]


def _in_openvino(file: str) -> list[str]:
    return [
        f'model = openvino.Core().compile_model({file}, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}})',
        # It renames an input that only a Dropout reads. Such inputs go in order.
        "renamed = [x for x in feed if not any(x in port.get_names() for port in model.inputs)]",
        "names = [min(port.get_names() & feed.keys() or [renamed.pop(0)]) for port in model.inputs]",
        "fetched = model([feed[name] for name in names])",
        "outs = [np.array(fetched[port]) for port in model.outputs]",
    ]


def _no_float64(context: Context) -> str | None:
    is_wide = context.wide or any(x.dtype == np.float64 for x in context.arrays.values())
    return "OpenVINO computes float64 models in float32" if is_wide else None


_EITHER = "This does not tell whether the exported model is wrong, or {} runs it wrongly."
ONNX_DOUBT = _EITHER.format("ONNX Runtime")
ONNX_PROJECT = Project("ONNX Runtime", "https://github.com/microsoft/onnxruntime/issues", ONNX_DOUBT)
OPENVINO_PROJECT = Project(
    "OpenVINO", "https://github.com/openvinotoolkit/openvino/issues", _EITHER.format("OpenVINO")
)

ONNX = Runtime(
    "onnx",
    "onnxruntime",
    "1.24.4",
    "1.19",
    _in_onnx_runtime,
    ONNX_PROJECT,
    plain_steps=_in_plain_onnx_runtime,
    without_optimisers=_without_optimisers,
    witness_release="1.32.0",  # 1.24.4 leaves uneven padding out of an average that should count it
)
OPENVINO = Runtime("openvino", "openvino", "2026.5.1", "2024.4", _in_openvino, OPENVINO_PROJECT, _no_float64)
READ_ONNX = (ONNX, OPENVINO)
