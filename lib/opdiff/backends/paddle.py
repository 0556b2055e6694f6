"""PaddlePaddle: its routes, and how a script spells its tensors."""

from functools import partial
from textwrap import indent

import numpy as np

from ..core import dtypes
from . import paddle_wheels
from .base import EAGER, Export, Framework, Idioms, Project, Route, own_adapter
from .context import LEAVES, Context, is_before
from .runtimes import ONNX, ONNX_DOUBT, OPENVINO, OPENVINO_PROJECT

_SAVED = 'path + (".json" if os.path.exists(path + ".json") else ".pdmodel")'
_WEIGHTS = 'path + ".pdiparams" if os.path.exists(path + ".pdiparams") else ""'
_NO_PASSES = "predictor-no-passes"
ONEDNN = {
    "predictor": None,
    "predictor-plain": False,
    "predictor-onednn": True,
    _NO_PASSES: False,
}  # by route
_OPSET = 19  # below this, ONNX Runtime divides an overhanging pool by the whole kernel
_WITHOUT_UNREAD_INPUTS = """program = model.forward.concrete_program.main_program
if hasattr(program, "desc"):
    read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}
else:
    read = [op for op in program.global_block().ops if op.name() == "pd_op.data"]
    read = {op.attrs()["name"] for op in read if not op.result(0).use_empty()}
spec = [each for each in spec if each.name in read] or spec  # saving refuses an input that nothing reads
paddle.jit.save(model, path, spec)"""


_PREDICT_TWICE = """config.disable_glog_info()
predictor, answers = paddle.inference.create_predictor(config), []
for _ in range(2):
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feed[name])
    predictor.run()
    answers.append([predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()])
outs, again = answers
if [y.tobytes() for y in outs] != [y.tobytes() for y in again]:
    print("The second run gives", again)"""
_AS_STATIC_PARAMETERS = """for layer in [each for each in [{}] if isinstance(each, paddle.nn.Layer)]:
    for held in [x for each in layer.sublayers(include_self=True) for x in (each._parameters, each._buffers)]:
        for name, value in [each for each in held.items() if hasattr(each[1], "_is_initialized")]:
            loaded = paddle.nn.initializer.Assign(value.numpy())
            held[name] = paddle.static.create_parameter(value.shape, value.dtype, default_initializer=loaded)
            held[name].stop_gradient = value.stop_gradient"""


def _declaration(context: Context, name: str) -> str:
    """An input's shape and dtype. Paddle's bfloat16 is NumPy's uint16."""
    x = context.arrays[context.variables[name]]
    shape = [-1 if axis in context.varying_axes(name) else size for axis, size in enumerate(x.shape)]
    dtype = dtypes.wide(x.dtype) if context.wide else x.dtype
    return f"{shape}, '{'uint16' if dtype == dtypes.BFLOAT16 else dtype}'"


def _specs(context: Context) -> str:
    specs = (
        f"paddle.static.InputSpec({_declaration(context, x)}, {each!r})" for x, each in context.fed.items()
    )
    return f"spec = [{', '.join(specs)}]"


def _to_static(context: Context, options: str = "", ballast: bool = False) -> list[str]:
    if not context.before(2, 6):  # the default mode may silently run a small function eagerly
        options += ", full_graph=True"
    if context.on_gpu and not context.before(3):  # there, the default is to compile with CINN
        options += ', backend="CINN"' if context.target.route == "cinn" else ", backend=None"
    if not ballast:
        return [*context.model_class("paddle.nn.Layer"), f"model = paddle.jit.to_static(Model(){options})"]
    return [
        *context.model_class("paddle.nn.Layer", ", self.ballast * 2"),
        'model = Model()\nmodel.ballast = paddle.create_parameter([1], "float32")',
        f"model = paddle.jit.to_static(model{options})",
    ]


def _save(context: Context, ballast: bool = False) -> list[str]:
    saving = (
        "paddle.jit.save(model, path)" if context.simple or len(context.fed) < 2 else _WITHOUT_UNREAD_INPUTS
    )
    return [_specs(context), *_to_static(context, ", input_spec=spec", ballast), saving]


def _static(context: Context) -> list[str]:
    traced = (
        [_specs(context), *_to_static(context, ", input_spec=spec")]
        if context.traced
        else _to_static(context)
    )
    return [*traced, f"out = model({context.arguments})"]


def _without_cinn(context: Context) -> str | None:
    return None if context.on_gpu and not context.before(3) else "CINN needs a GPU and Paddle 3.0 or later"


def _reload(context: Context) -> list[str]:
    by_name = ", ".join(f"{each}={each}" for each in context.fed.values())
    arguments = context.arguments if context.simple else f"*[dict({by_name})[each.name] for each in spec]"
    return [*_save(context), "loaded = paddle.jit.load(path)", f"out = loaded({arguments})"]


def _needs_ballast(context: Context) -> bool:
    return context.version == "3.0.0"  # its predictor cannot load a model without parameters


def _save_for_predictor(context: Context) -> list[str]:
    return _save(context, _needs_ballast(context))


def _predictor(context: Context, onednn: bool | None) -> list[str]:
    steps = [*_save_for_predictor(context), "import os", *predictor_steps(context, _SAVED, _WEIGHTS, onednn)]
    return [*steps, "outs, again = outs[:-1], again[:-1]"] if _needs_ballast(context) else steps


def predictor_steps(context: Context, model: str, weights: str, onednn: bool | None) -> list[str]:
    """Run saved files, given as source, from `feed` into `outs`, and once more into `again`.

    Where `onednn` is None, the release's default holds.
    """
    steps = [f"config = paddle.inference.Config({model}, {weights})"]
    if onednn:
        steps.append("config.enable_mkldnn()")
    elif onednn is False and not context.before(2, 6):  # until then it is off unless asked for
        steps.append("config.disable_mkldnn()")
    if context.target.route == _NO_PASSES:
        steps.append("config.switch_ir_optim(False)")
    if context.on_gpu:
        steps.append("config.enable_use_gpu(256, 0)")
    return [
        *steps,
        *(f"config.delete_pass({name!r})" for name in context.case.without_passes),
        _PREDICT_TWICE,
    ]


def _executor(context: Context, pir: bool) -> list[str]:
    package = "paddle.fluid" if context.before(2, 6) else "paddle.base"
    body = ["place = paddle.CUDAPlace(0)" if context.on_gpu else "place = paddle.CPUPlace()"]
    if context.layers:
        body.append(_AS_STATIC_PARAMETERS.format(", ".join(context.layers)))
    for name, variable in context.fed.items():
        lengths = list(context.case.lengths.get(name, ()))
        lod = ", lod_level=1" if lengths else ""
        body.append(f"{variable} = paddle.static.data({variable!r}, {_declaration(context, name)}{lod})")
        if name in context.grad:
            body.append(f"{variable}.stop_gradient = False")
        if lengths:
            fed = f"feed[{variable!r}]"
            body.append(f"{fed} = {package}.create_lod_tensor({fed}, [{lengths}], place)")
    body += [*context.call(), *(["outs = [out]"] if context.simple else [LEAVES, "outs = leaves(out)"])]
    if context.grad:
        wanted = ", ".join(map(context.expression, context.grad))
        nones = [None] * len(context.grad)
        body += [
            "live = {f'flow.{i}': i for i in flows if not outs[i].stop_gradient}",
            "feed.update({name: flows[i] for name, i in live.items()})",
            "weighted = [outs[i] * paddle.static.data(name, flows[i].shape, flows[i].dtype.name)"
            " for name, i in live.items()]",
            f"grads = paddle.static.gradients(weighted, [{wanted}]) if live else {nones}",
        ]
    fetch_list = "outs + [each for each in grads if each is not None]" if context.grad else "outs"
    body += [
        "exe, main = paddle.static.Executor(place), paddle.static.default_main_program()",
        "exe.run(paddle.static.default_startup_program())",
        f"fetched = iter(exe.run(main, feed=feed, fetch_list={fetch_list}, return_numpy=False))",
        "outs = [np.array(next(fetched)) for _ in outs]",
    ]
    if context.grad:
        body.append("grads = [None if each is None else np.array(next(fetched)) for each in grads]")
    guards = "paddle.static.scope_guard(paddle.static.Scope()), "
    guards += "paddle.static.program_guard(paddle.static.Program(), paddle.static.Program())"
    if pir == context.before(3):  # not this release's default
        guards = f"paddle.pir_utils.{'IrGuard' if pir else 'OldIrGuard'}(), {guards}"
    block = indent("\n".join(body), "    ")
    return ["paddle.enable_static()", f"with {guards}:", block, "paddle.disable_static()"]


def conversion_steps(context: Context) -> list[str]:
    """The steps that convert a model that is already saved to ONNX."""
    # The default tool installs packages at run time.
    options = "" if context.before(3) else ", optimize_tool=None"
    stated = context.case.options_of(context.target.route)
    opset = stated.pop("opset_version", _OPSET)
    options = "".join([", opset_version=opset", options, *(f", {name}={x}" for name, x in stated.items())])
    export = f'paddle2onnx.export({_SAVED}, {_WEIGHTS}, path + ".onnx"{options})'
    return ["import os\nimport paddle2onnx", f"opset = {opset}", export]


def _to_onnx(context: Context) -> list[str]:
    return [*_save(context), *conversion_steps(context)]


def _executor_route(name: str, pir: bool) -> Route:
    def refusal(context: Context) -> str | None:
        if pir and context.before(2, 6):
            return "this release cannot build a program on PIR"
        if pir and context.before(3) and context.layers:
            return "opdiff cannot put the setup's layers into a PIR program before Paddle 3.0"
        return None

    return Route(
        name,
        partial(_executor, pir=pir),
        gradients=True,
        takes_arrays=True,
        takes_lod=True,
        readback="executor",
        variables={"FLAGS_enable_pir_api": str(int(pir))},
        # The flag changes nothing where it names the default, or before PIR could build a program.
        needs_variables=lambda release: pir == is_before(release, 3) and not is_before(release, 2, 6),
        refusal=refusal,
    )


def _settings(context: Context) -> list[str]:
    settings = [f'paddle.set_device("{"gpu" if context.on_gpu else "cpu"}")']
    if context.aborts:
        settings.append("paddle.disable_signal_handler()  # it can hang when the heap is corrupt")
    return settings


def _tensor(context: Context, array: str, dtype: np.dtype, grad: bool) -> str:
    cast = ", dtype='bfloat16'" if dtype == dtypes.BFLOAT16 else ""
    return f"paddle.to_tensor({array}{cast}{', stop_gradient=False' if grad else ''})"


def _to_numpy(context: Context, tensor: str, dtype: np.dtype) -> str:
    return f"{tensor}.astype('float32').numpy()" if dtype == dtypes.BFLOAT16 else f"{tensor}.numpy()"


# OpenVINO reads a .pdmodel itself, and PIR only through ONNX.
_TO_OPENVINO = Export(
    OPENVINO,
    lambda version: ".pdmodel" if is_before(version, 3) else ".onnx",
    lambda version, python: None if is_before(version, 3) else paddle_wheels.converter(version, python),
)
_TO_ONNX_RUNTIME = Export(ONNX, lambda version: ".onnx", paddle_wheels.converter)

_PREDICTORS = {
    "predictor": "Paddle Inference",
    "predictor-plain": "Paddle Inference without oneDNN",
    "predictor-onednn": "Paddle Inference with oneDNN",
    _NO_PASSES: "Paddle Inference without its passes and oneDNN",
}
_CONVERTER = Project("Paddle2ONNX", "https://github.com/PaddlePaddle/Paddle2ONNX/issues", ONNX_DOUBT)

FRAMEWORK = Framework(
    name="paddle",
    title="Paddle",
    module="paddle",
    adapter=own_adapter("paddle"),
    project=Project("Paddle", "https://github.com/PaddlePaddle/Paddle/issues"),
    idioms=Idioms(
        imports={
            "paddle": "import paddle",
            "F": "import paddle.nn.functional as F",
            "nn": "from paddle import nn",
        },
        layer_class="paddle.nn.Layer",
        contiguous="{0}.clone()",
        leaf="paddle.to_tensor({0}.numpy(), stop_gradient=False)",
        load_weight="{0}.set_value({1}.astype({0}.dtype))",
        load_state="{0}.set_state_dict({1})",
        freeze="{0}.stop_gradient = True",
        frozen="`{0}.stop_gradient=True`",
        fill="w.set_value({0})",
        parameter="paddle.create_parameter(shape, 'float32', attr=paddle.nn.initializer.Assign({0}))",
        constant="paddle.to_tensor({0})",
    ),
    imports=("import paddle", "import paddle.nn.functional as F"),
    routes=(
        EAGER,
        Route("static", _static, "`paddle.jit.to_static`", gradients=True, readback="compiled"),
        Route("cinn", _static, gradients=True, compiles=True, readback="compiled", refusal=_without_cinn),
        Route("reload", _reload, "`paddle.jit.save` and `load`", readback="reloaded"),
        *(
            Route(
                name,
                partial(_predictor, onednn=onednn),
                _PREDICTORS[name],
                takes_arrays=True,
                saves=_save_for_predictor,
                readback="predictor",
            )
            for name, onednn in ONEDNN.items()
        ),
        _executor_route("legacy", pir=False),
        _executor_route("pir", pir=True),
        Route(
            "openvino",
            lambda context: _save(context) if context.before(3) else _to_onnx(context),
            "OpenVINO",
            OPENVINO_PROJECT,
            takes_arrays=True,
            export=_TO_OPENVINO,
            saves=_save,
            readback="exported",
        ),
        Route(
            "onnx",
            _to_onnx,
            "Paddle2ONNX and ONNX Runtime",
            _CONVERTER,
            takes_arrays=True,
            export=_TO_ONNX_RUNTIME,
            saves=_save,
            readback="exported",
        ),
    ),
    wheels=paddle_wheels.WHEELS,
    settings=_settings,
    has_gpu="{0}.device.cuda.device_count()",
    seed=lambda context: [f"paddle.seed({context.case.seed})"],
    tensor=_tensor,
    to_numpy=_to_numpy,
    as_tensor="{0} if hasattr({0}, 'stop_gradient') else paddle.to_tensor(np.array({0}))",
    needs_gradient="not {0}.stop_gradient",
)
