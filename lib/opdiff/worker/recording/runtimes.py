"""The hooks on ONNX Runtime, OpenVINO and Paddle Inference.

A runtime shows only its inputs and outputs. So the model's files are kept too, as soon as it has read them:
they often lie in a temporary folder.
"""

from __future__ import annotations

import mmap
import os
import re
import tempfile
import weakref
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, Callable

import numpy as np

from .. import failures
from ..adapters.base import Adapter
from ..tracing.trace import Tensor
from . import events
from .events import ModelCall
from .recorder import Recorder, WatchedModel, hide_own_frames, origin, running_frames

# In an ONNX file, the entry that names a file of external weights: the key, and the length of the name.
_EXTERNAL = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_TOOLS = re.compile(
    r"/(torch/onnx|paddle/(jit|static|framework)|paddle2onnx|onnxruntime/(quantization|transformers)|onnxsim|nncf)/"
)

Arrays = Callable[[], dict]


@dataclass
class Loaded:
    """A model that a runtime has read."""

    model: WatchedModel
    device: str = "cpu"
    files: dict[str, str] = field(default_factory=dict)  # the digests, by name
    settings: dict = field(default_factory=dict)


class _Runtime:
    def __init__(self, recorder: Recorder, adapter: Adapter) -> None:
        self.recorder, self.adapter = recorder, adapter
        self.loaded: dict[int, Loaded] = {}  # by the id of an object, which may take no weak reference

    def after(self, owner: Any, name: str, note: Callable[..., None]) -> None:
        """Hand `note` the result and the arguments of each call that returns."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                hide_own_frames(error)
                raise
            if not self.recorder.is_stopped:
                with self.recorder.guard(f"a model of {self.adapter.name}"):
                    note(result, *args, **kwargs)
            return result

        self.recorder.hook(owner, name, wrapper)

    def around(
        self,
        owner: Any,
        name: str,
        loaded_of: Callable[[Any], Loaded],
        inputs: Callable[..., dict],
        outputs: Callable[..., dict],
    ) -> None:
        """Record a method that runs a model. `outputs` gets its result, and then its arguments."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(runner: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = self.begin(lambda: loaded_of(runner), lambda: inputs(runner, *args, **kwargs))
            try:
                result = original(runner, *args, **kwargs)
            except BaseException as error:
                self.finish(call, dict, error)
                hide_own_frames(error)
                raise
            if call:
                self.finish(call, lambda: outputs(result, runner, *args, **kwargs))
            return result

        self.recorder.hook(owner, name, wrapper)

    def unseen(self, owner: Any, name: str) -> None:
        """A way to run a model that hides its inputs."""
        if hasattr(owner, name):
            what = f"the calls of {owner.__name__}.{name}"

            def note(*args: Any, **kwargs: Any) -> None:
                if not _is_a_tools_own_run():
                    self.recorder.lacks(what, "it cannot be watched")

            self.after(owner, name, note)

    def begin(self, loaded_of: Callable[[], Loaded], inputs: Arrays) -> ModelCall | None:
        with self.recorder.guard(f"a call of {self.adapter.name}"):
            loaded = loaded_of()
            if self.recorder.wants(loaded.model) and not _is_a_tools_own_run():
                made_at = origin(self.adapter, loaded.device, loaded.settings)
                kept = self._kept(inputs())
                return self.recorder.begin(
                    loaded.model, made_at, kept, files=loaded.files, untraced="runtime"
                )
        return None

    def finish(self, call: ModelCall | None, outputs: Arrays, error: BaseException | None = None) -> None:
        if call:
            with self.recorder.guard(f"the result of a call of {call.name}"):
                failure = failures.describe(error) if error else ""
                self.recorder.write(
                    events.CALLED, call=call._replace(outputs=self._kept(outputs()), failure=failure)
                )

    def load(self, runner: Any, name: str, paths: dict[str, str], **about: Any) -> Loaded:
        """The model is known before its files are read, so that it is recorded even if those cannot be."""
        loaded = self.loaded[id(runner)] = Loaded(self.recorder.new_model(name), **about)
        if paths and self.recorder.wants(loaded.model) and not _is_a_tools_own_run():
            loaded.files = {stored: self.recorder.keep_file(path) for stored, path in paths.items()}
        return loaded

    def known(self, runner: Any) -> Loaded:
        """One that was loaded before the recording began has no files."""
        return self.loaded.get(id(runner)) or self.load(runner, type(runner).__name__, {})

    def _kept(self, values: dict) -> dict[str, Tensor]:
        arrays = ((str(name), x) for name, value in values.items() for x in [_as_array(value)])
        return {name: self.recorder.keep(x) for name, x in arrays if x is not None}


def _is_a_tools_own_run() -> bool:
    """An exporter runs a model to save its weights, to fold its constants or to calibrate it."""
    return any(_TOOLS.search(frame.f_code.co_filename) for frame in running_frames())


def _as_array(value: Any) -> np.ndarray | None:
    """None for text, a map, or a sequence of unequal arrays."""
    for method in ("numpy", "copy_to_cpu"):
        value = getattr(value, method)() if hasattr(value, method) else value
    if isinstance(value, list) and len({np.shape(each) for each in value}) > 1:
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biufc" else None


def _files_of(path: str) -> dict[str, str]:
    """The paths of a model's files, by the names that they have in a recording."""
    stem, suffix = os.path.splitext(path)
    beside = {".xml": ".bin", ".pdmodel": ".pdiparams", ".json": ".pdiparams"}.get(suffix)
    if beside:
        files = {"model" + suffix: path, "model" + beside: stem + beside}
        return {name: file for name, file in files.items() if os.path.isfile(file)}
    if suffix in (".ort", ".tflite", ".pb"):  # opdiff reads none of these
        return {}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [(found.end(), found.end() + found[1][0]) for found in _EXTERNAL.finditer(content)]
        names = {os.fsdecode(content[start:stop]) for start, stop in spans}
    external = {name: os.path.join(os.path.dirname(path), name) for name in sorted(names)}
    inside = {name: x for name, x in external.items() if not os.path.isabs(name) and ".." not in name}
    return {"model.onnx": path, **{name: file for name, file in inside.items() if os.path.isfile(file)}}


def install_onnxruntime(recorder: Recorder, adapter: Adapter) -> None:
    runtime, session_class = _Runtime(recorder, adapter), adapter.package.InferenceSession

    def load(_: Any, session: Any, *args: Any, **kwargs: Any) -> None:
        device = session.get_providers()[0].replace("ExecutionProvider", "").lower()
        path = session._model_path
        if path and os.path.isfile(path):
            runtime.load(session, os.path.basename(path), _files_of(os.fspath(path)), device=device)
        else:
            loaded = runtime.load(session, os.path.basename(path or "model.onnx"), {}, device=device)
            if session._model_bytes and recorder.wants(loaded.model):
                loaded.files = {"model.onnx": recorder.writer.add_data(session._model_bytes)}

    def loaded_of(session: Any) -> Loaded:
        if id(session) not in runtime.loaded:
            load(None, session)
        return runtime.loaded[id(session)]

    def inputs(session: Any, output_names: Any = None, *args: Any, **kwargs: Any) -> dict:
        feed: Any = args[0] if args else kwargs.get("input_feed", kwargs.get("input_dict_ort_values"))
        order = [each.name for each in session.get_inputs()]
        return {name: feed[name] for name in [*order, *feed] if name in feed}

    def outputs(result: Any, session: Any, output_names: Any = None, *args: Any, **kwargs: Any) -> dict:
        return dict(zip(output_names or [each.name for each in session.get_outputs()], result))

    runtime.after(session_class, "__init__", load)
    for method in ("run", "run_with_ort_values"):
        runtime.around(session_class, method, loaded_of, inputs, outputs)
    for method in ("run_with_iobinding", "run_async"):
        runtime.unseen(session_class, method)


def install_openvino(recorder: Recorder, adapter: Adapter) -> None:
    runtime, ov = _Runtime(recorder, adapter), adapter.package
    started: dict[int, ModelCall | None] = {}  # by the id of a request that runs in the background
    names: dict[int, str] = {}  # of the file that a model was read from

    def read(model: Any, core: Any, *args: Any, **kwargs: Any) -> None:
        source = args[0] if args else kwargs.get("model")
        if isinstance(source, (str, os.PathLike)):
            names[id(model)] = os.path.basename(source)

    def compiled_one(compiled: Any, core: Any, model: Any = None, *args: Any, **kwargs: Any) -> None:
        device = "".join(compiled.get_property("EXECUTION_DEVICES")).lower()
        settings = {}
        if "INFERENCE_PRECISION_HINT" in compiled.get_property("SUPPORTED_PROPERTIES"):
            hint = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
            settings = {"precision": {"bf16": "bfloat16", "f16": "float16"}.get(hint, "float32")}
        about = {"device": device, "settings": settings}
        if isinstance(model, (str, os.PathLike)):
            runtime.load(compiled, os.path.basename(model), _files_of(os.fspath(model)), **about)
        elif isinstance(model, ov.Model):  # the program may have reshaped it, or added its own first steps
            with tempfile.TemporaryDirectory() as folder:
                ov.serialize(model, path := os.path.join(folder, "model.xml"), path[:-3] + "bin")
                runtime.load(compiled, names.get(id(model), "model.xml"), _files_of(path), **about)
        else:
            runtime.load(compiled, "model", {}, **about)

    def requested(request: Any, compiled: Any) -> None:
        runtime.loaded[id(request)] = runtime.known(compiled)

    def port_names(ports: list) -> list[str]:
        return [port.get_any_name() if port.get_names() else str(n) for n, port in enumerate(ports)]

    def inputs(request: Any, *args: Any, **kwargs: Any) -> dict:
        """What is not given has been put into the request's own tensors."""
        given, ports = args[0] if args else kwargs.get("inputs"), request.model_inputs
        if given is None:
            given = {}
        elif not hasattr(given, "keys"):
            is_several = isinstance(given, (list, tuple)) and len(given) == len(ports)
            given = dict(enumerate(given if is_several else [given]))
        found = {}
        for position, (name, port) in enumerate(zip(port_names(ports), ports)):
            keys = (x for x in given if x in (position, port, *port.get_names()))
            key = next(keys, None)
            value = request.get_input_tensor(position) if key is None else given[key]
            array = np.asarray(value.data if isinstance(value, ov.Tensor) else value)
            found[name] = array.astype(port.get_element_type().to_dtype(), copy=False)
        return found

    def outputs(_: Any, request: Any, *args: Any, **kwargs: Any) -> dict:
        return dict(zip(port_names(request.model_outputs), (each.data for each in request.output_tensors)))

    start_async = ov.InferRequest.start_async

    @wraps(start_async)
    def start(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A request that is running shows no tensor."""
        given = partial(inputs, request, *args, **kwargs)
        started[id(request)] = runtime.begin(lambda: runtime.known(request), given)
        return start_async(request, *args, **kwargs)

    def waited(_: Any, request: Any) -> None:
        runtime.finish(started.pop(id(request), None), lambda: outputs(None, request))

    runtime.after(ov.Core, "read_model", read)
    runtime.after(ov.Core, "compile_model", compiled_one)
    runtime.after(ov.CompiledModel, "create_infer_request", requested)
    runtime.around(ov.InferRequest, "infer", runtime.known, inputs, outputs)
    recorder.hook(ov.InferRequest, "start_async", start)
    runtime.after(ov.InferRequest, "wait", waited)
    runtime.unseen(ov.AsyncInferQueue, "start_async")


def install_paddle(recorder: Recorder, adapter: Adapter) -> None:
    runtime, inference = _Runtime(recorder, adapter), adapter.package.inference

    def created(predictor: Any, config: Any) -> None:
        program, weights = config.prog_file(), config.params_file()
        paths = {}
        if not config.model_from_memory() and os.path.isfile(program):
            suffix = ".json" if program.endswith(".json") else ".pdmodel"
            paths = {"model" + suffix: program, "model.pdiparams": weights}
        paths = {name: path for name, path in paths.items() if os.path.isfile(path)}
        settings = {"onednn": config.mkldnn_enabled(), "passes": config.ir_optim()}
        name = os.path.basename(program) if paths else "predictor"
        runtime.load(predictor, name, paths, device="gpu" if config.use_gpu() else "cpu", settings=settings)

    def cloned(clone: Any, predictor: Any, *args: Any) -> None:
        runtime.loaded[id(clone)] = runtime.known(predictor)

    def inputs(predictor: Any, tensors: Any = None, **kwargs: Any) -> dict:
        names, tensors = predictor.get_input_names(), tensors or kwargs.get("inputs")
        return dict(zip(names, tensors or map(predictor.get_input_handle, names)))

    def outputs(result: Any, predictor: Any, *args: Any, **kwargs: Any) -> dict:
        names = predictor.get_output_names()
        return dict(
            zip(names, result if isinstance(result, list) else map(predictor.get_output_handle, names))
        )

    def loaded(layer: Any, path: str, **options: Any) -> None:
        """Its calls are those of a layer, and its code is its file."""
        program = next((x for x in (f"{path}.json", f"{path}.pdmodel") if os.path.isfile(x)), None)
        files = (
            {name: recorder.keep_file(file) for name, file in _files_of(program).items()} if program else {}
        )
        recorder.files[id(layer)] = weakref.ref(layer), files

    runtime.after(adapter.package.jit, "load", loaded)
    runtime.after(inference, "create_predictor", created)
    runtime.after(inference.Predictor, "clone", cloned)
    runtime.around(inference.Predictor, "run", runtime.known, inputs, outputs)
    runtime.unseen(adapter.package.static.Executor, "run")
