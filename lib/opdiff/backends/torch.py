"""PyTorch: its routes, and how a script spells its tensors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..core import dtypes
from . import torch_wheels
from .base import EAGER, Export, Framework, Idioms, Project, Route, Runtime, own_adapter
from .context import Context
from .recipe import Recipe
from .runtimes import ONNX, ONNX_DOUBT, OPENVINO, OPENVINO_PROJECT, beside

_PROJECT = Project("PyTorch", "https://github.com/pytorch/pytorch/issues")
_EXPORTER = _PROJECT._replace(doubt=ONNX_DOUBT)


def _model(context: Context) -> list[str]:
    """`inputs` are those that it is traced on."""
    traced = [f"{each}_traced" if name in context.traced else each for name, each in context.fed.items()]
    return [
        *context.model_class("torch.nn.Module"),
        f"inputs = ({''.join(f'{each}, ' for each in traced).strip()})",
    ]


def _dynamic_shapes(context: Context) -> str:
    axes = [context.varying_axes(name) for name in context.fed]
    shapes = ", ".join(
        "{" + ", ".join(f"{axis}: torch.export.Dim.AUTO" for axis in each) + "}" for each in axes
    )
    return f", dynamic_shapes=[{shapes}]" if any(axes) else ""


def _exported(context: Context) -> list[str]:
    return [*_model(context), f"program = torch.export.export(Model(), inputs{_dynamic_shapes(context)})"]


def _static(context: Context) -> list[str]:
    return [*_exported(context), f"out = program.module()({context.arguments})"]


def _reload(context: Context) -> list[str]:
    loading = f'out = torch.export.load(path + ".pt2").module()({context.arguments})'
    return [*_exported(context), 'torch.export.save(program, path + ".pt2")', loading]


def _compile(context: Context) -> list[str]:
    """Without the reset, a process that has compiled the call often would fall back on eager."""
    steps = [*_model(context), "torch.compiler.reset()", f"model = torch.compile(Model(){context.options()})"]
    return [*steps, *(["model(*inputs)"] if context.traced else []), f"out = model({context.arguments})"]


def _since(what: str, *release: int) -> Callable[[Context], str | None]:
    return lambda context: f"this release has no {what}" if context.before(*release) else None


def _to_onnx(context: Context, dynamo: bool) -> list[str]:
    """The TorchScript exporter is the one that every release has."""
    if context.before(2, 5):
        options = context.options(opset_version=16)
    else:
        options = context.options(opset_version=20, dynamo=False)
    if dynamo:
        options = context.options(dynamo=True) + _dynamic_shapes(context)
    elif axes := {
        each: context.varying_axes(name) for name, each in context.fed.items() if context.varying_axes(name)
    }:
        options += f", dynamic_axes={axes}"
    names = list(context.fed.values())
    return [
        *_model(context),
        f'torch.onnx.export(Model(), inputs, path + ".onnx", input_names={names}{options})',
    ]


def _through_onnx(runtime: Runtime, title: str, project: Project) -> Route:
    def exporter(version: str, python: str) -> Recipe:
        return Recipe(f"onnx-exporter-py{python}", ("onnx<1.19",), 0.2, (python,))

    export = Export(runtime, lambda version: ".onnx", exporter)
    return Route(
        runtime.name,
        partial(_to_onnx, dynamo=False),
        title,
        project,
        export=export,
        readback="by_torchscript",
    )


def _jit_trace(context: Context) -> list[str]:
    tracing = "model = torch.jit.trace(Model(), inputs, check_trace=False, strict=False)"
    return [*_model(context), tracing, f"out = model({context.arguments})"]


def _to_openvino(context: Context) -> list[str]:
    """By default, saving would round the weights to float16."""
    return [
        *_model(context),
        "import openvino",
        "model = openvino.convert_model(Model(), example_input=inputs)",
        'openvino.save_model(model, path + ".xml", compress_to_fp16=False)',
    ]


_OWN_FRONTEND = Route(
    "openvino-frontend",
    _to_openvino,
    "`openvino.convert_model`",
    OPENVINO_PROJECT._replace(doubt=""),
    export=Export(OPENVINO, lambda version: ".xml", lambda version, python: beside(OPENVINO, python)),
    readback="by_openvino",
)


def dynamo_exporter(version: str, python: str) -> Recipe:
    return Recipe(f"onnxscript-py{python}", ("onnxscript",), 0.2, (python,))


def _through_dynamo() -> Route:
    export, refusal = Export(ONNX, lambda version: ".onnx", dynamo_exporter), _since("such exporter", 2, 6)
    return Route(
        "onnx-dynamo",
        partial(_to_onnx, dynamo=True),
        "`torch.onnx.export(dynamo=True)` and ONNX Runtime",
        _EXPORTER,
        export=export,
        readback="by_dynamo",
        refusal=refusal,
    )


def _settings(context: Context) -> list[str]:
    no_tf32 = "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False"
    return [no_tf32, _default_device(context, "cuda")] if context.on_gpu else []


def _default_device(context: Context, device: str) -> str:
    """For the tensors and layers that a call makes itself."""
    if context.before(2):  # this sets the default dtype too, which has to stay
        return f"torch.set_default_tensor_type(torch.ones(1).{device}().type())"
    return f'torch.set_default_device("{device}")'


def _seed(context: Context) -> list[str]:
    """torch.manual_seed also queues work for every absent accelerator, which is slow."""
    return [f"{'torch' if context.on_gpu else 'torch.default_generator'}.manual_seed({context.case.seed})"]


def _tensor(context: Context, array: str, dtype: np.dtype, grad: bool) -> str:
    options = {
        "dtype=torch.bfloat16": dtype == dtypes.BFLOAT16,
        "device='cuda'": context.on_gpu,
        "requires_grad=True": grad,
    }
    return f"torch.tensor({', '.join([array, *filter(options.get, options)])})"


def _to_numpy(context: Context, tensor: str, dtype: np.dtype) -> str:
    methods = {
        ".cpu()": context.on_gpu,
        ".resolve_conj()": dtype.kind == "c",
        ".float()": dtype == dtypes.BFLOAT16,
    }
    return f"{tensor}.detach(){''.join(filter(methods.get, methods))}.numpy()"


FRAMEWORK = Framework(
    name="torch",
    title="PyTorch",
    module="torch",
    adapter=own_adapter("torch"),
    project=_PROJECT,
    idioms=Idioms(
        imports={
            "torch": "import torch",
            "F": "import torch.nn.functional as F",
            "nn": "from torch import nn",
        },
        layer_class="torch.nn.Module",
        cast="{0}.to(torch.{1})",
        permute="{0}.permute({1})",
        contiguous="{0}.contiguous()",
        leaf="{0}.detach().clone().requires_grad_()",
        load_weight="{0}.data = {1}.detach().clone()",
        load_state="{0}.load_state_dict({1}, strict=False)",
        freeze="{0}.requires_grad_(False)",
        frozen="`{0}.requires_grad=False`",
        fill="w.copy_(torch.tensor({0}))",
        parameter="torch.nn.Parameter(torch.tensor({0}))",
        constant="torch.tensor({0})",
    ),
    imports=("import torch", "import torch.nn.functional as F"),
    routes=(
        EAGER,
        Route("static", _static, "`torch.export`", gradients=True, refusal=_since("torch.export", 2, 1)),
        Route("reload", _reload, "`torch.export.save` and `load`", refusal=_since("torch.export", 2, 1)),
        _through_onnx(OPENVINO, "`torch.onnx.export` and OpenVINO", OPENVINO_PROJECT),
        _through_onnx(ONNX, "`torch.onnx.export` and ONNX Runtime", _EXPORTER),
        _through_dynamo(),
        _OWN_FRONTEND,
        Route("jit-trace", _jit_trace, "`torch.jit.trace`"),
        Route(
            "compile",
            _compile,
            "`torch.compile`",
            gradients=True,
            compiles=True,
            readback="compiled",
            refusal=_since("torch.compile", 2, 1),
        ),
    ),
    wheels=torch_wheels.WHEELS,
    settings=_settings,
    has_gpu="{0}.cuda.is_available()",
    leave_gpu=lambda context: [_default_device(context, "cpu")],
    seed=_seed,
    tensor=_tensor,
    to_numpy=_to_numpy,
    as_tensor="{0} if torch.is_tensor({0}) else torch.tensor(np.array({0}))",
    needs_gradient="{0}.requires_grad",
)
