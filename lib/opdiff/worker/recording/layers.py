"""The hook on every call of a PyTorch or Paddle layer. A model is a layer that no other layer calls."""

from __future__ import annotations

import dis
import inspect
import sys
import threading
import weakref
from functools import wraps
from typing import Any, Callable

from ..adapters.base import Adapter
from ..tracing.interception import resolve
from ..tracing.spelling import numbered
from . import training
from .recorder import Recorder, WatchedModel, calling_lines, hide_own_frames, running_frames
from .watch import CallWatch

_PASSING = object()  # inside a model whose call is not recorded


class _Thread(threading.local):
    inside: Any = None  # a CallWatch, or _PASSING
    outermost: Any = None  # the id of the layer that was called last from outside any other


def install(recorder: Recorder, adapter: Adapter) -> None:
    hook = LayerHook(recorder, adapter)
    hook.install()
    with recorder.guard("the training"):
        hook.listeners.append(training.install(recorder, adapter, hook.is_in_model))


class LayerHook:
    def __init__(self, recorder: Recorder, adapter: Adapter) -> None:
        self.recorder, self.adapter, self.thread = recorder, adapter, _Thread()
        self.has_compiled = False  # so a compiler may look at the framework's functions at any time
        self.listeners: list[Callable[[CallWatch, Any], None]] = []  # each gets a recorded call's result
        # By the id of a living layer. The weak reference takes the entry out again.
        self._models: dict[int, tuple[Any, WatchedModel]] = {}
        self._weightless: dict[tuple[type, str], WatchedModel] = {}
        self._owners: dict[
            int, tuple[Any, WatchedModel]
        ] = {}  # the model whose `forward` was seen to call a layer
        self._has_seen_weights = False

    def is_in_model(self) -> bool:
        """Whether a model is running, as against no layer, or one that only computes a loss."""
        known = self._models.get(self.thread.outermost)
        return isinstance(self.thread.inside, CallWatch) or bool(
            self.thread.inside and (not known or known[1].key)
        )

    def install(self) -> None:
        original, thread, is_compiling = (
            self.adapter.layer_class.__call__,
            self.thread,
            self.adapter.is_compiling,
        )

        @wraps(original)
        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            # A compiler that reads this function sees only the first branch.
            if is_compiling() or thread.inside is _PASSING:
                return original(layer, *args, **kwargs)
            try:
                if thread.inside:
                    return thread.inside.layer_call(original, layer, args, kwargs)
                return self._outermost(original, layer, args, kwargs)
            except BaseException as error:
                hide_own_frames(error)
                raise

        self.recorder.hook(self.adapter.layer_class, "__call__", call)
        for dotted in self.adapter.compilers:
            path, _, name = dotted.rpartition(".")
            if hasattr(owner := resolve(path), name):
                self.recorder.hook(owner, name, self._noting_use(getattr(owner, name)))

    def _noting_use(self, compiler: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(compiler)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.has_compiled = True
            if isinstance(self.thread.inside, CallWatch):
                self.thread.inside.stop_tracing("compiled")
            return compiler(*args, **kwargs)

        return wrapper

    def _outermost(self, original: Callable[..., Any], layer: Any, args: tuple, kwargs: dict) -> Any:
        watch = None
        known = self._models.get(id(layer)) or self._owners.get(id(layer))
        if self.recorder.wants(known[1]) if known else not self.recorder.is_stopped:
            with self.recorder.guard(f"a call of {type(layer).__name__}"):
                watch = self._begin(layer, args, kwargs)
        if self.thread.inside:  # it is a part of a `forward` that was called directly
            return self.thread.inside.layer_call(original, layer, args, kwargs)
        self.thread.inside, self.thread.outermost = watch or _PASSING, id(layer)
        try:
            result = watch.run(original, args, kwargs) if watch else original(layer, *args, **kwargs)
        finally:
            self.thread.inside = None
        if watch:
            self._tell_listeners(watch, result)
        return result

    def _begin(self, layer: Any, args: tuple, kwargs: dict) -> CallWatch | None:
        frames = running_frames()
        # A compiled model's own `__call__` lies in the compiler's folder.
        files = (each.f_code.co_filename for each in frames if each.f_code.co_name != "__call__")
        if self.adapter.is_tracing(layer) or any(x.startswith(self.adapter.exporter_folders) for x in files):
            return None
        if frame := self._forward_around(layer, frames):
            self._begin_late(frame)
            return None
        model = self._model_of(layer)
        if not model or not self.recorder.wants(model):
            return None
        return CallWatch(self.recorder, self.adapter, model, layer, numbered(args, kwargs), self.has_compiled)

    def _model_of(self, layer: Any) -> WatchedModel | None:
        """A layer without weights prepares data or computes a loss, unless the program has no other kind."""
        name = type(layer).__name__
        if id(layer) not in self._models:
            layers = self.adapter.layers(layer).values()
            if any(self.adapter.has_weights(each) for each in layers):
                self._has_seen_weights, model = True, self.recorder.new_model(name)
            elif self._has_seen_weights:
                model = WatchedModel("", name, calls=self.recorder.calls)
            else:  # such a layer is often built anew for each call
                key = type(layer), calling_lines(self.adapter)[0]
                model = self._weightless.get(key) or self._weightless.setdefault(
                    key, self.recorder.new_model(name)
                )
            _remember(self._models, layer, model)
        return self._models[id(layer)][1]

    def _forward_around(self, layer: Any, frames: list) -> Any:
        """The outermost frame of a `forward` whose layer holds this one. The program called that directly."""
        for frame in reversed(frames):
            code = frame.f_code
            if code.co_name == "forward" and code.co_argcount:
                owner = frame.f_locals.get(code.co_varnames[0])
                inside = self.adapter.layers(owner).values() if self.adapter.is_layer(owner) else ()
                if owner is not layer and any(each is layer for each in inside):
                    return frame
        return None

    def _begin_late(self, frame: Any) -> None:
        """Record the rest of a `forward`. Only a profile function is told when a running frame returns."""
        names = inspect.getargvalues(frame)
        owner = names.locals[names.args[0]]
        model = self._model_of(owner)
        if not model:
            return
        for inner in list(self.adapter.layers(owner).values())[1:]:
            _remember(self._owners, inner, model)
        if not self.recorder.wants(model):
            return
        if sys.getprofile():
            self.recorder.lacks(model.name, "its forward is called directly, and a profiler is running")
            return
        positional = names.locals.get(names.varargs, ()) if names.varargs else ()
        keywords = names.locals.get(names.keywords, {}) if names.keywords else {}
        named = {name: names.locals[name] for name in names.args[1:] if name in names.locals}
        arguments = numbered(positional, {**named, **keywords})
        is_late = _has_assigned(frame, [name for name, x in named.items() if self.adapter.is_tensor(x)])
        watch = CallWatch(self.recorder, self.adapter, model, owner, arguments, self.has_compiled, frame)
        watch.call = watch.call._replace(began_late=is_late)

        def profile(running: Any, event: str, value: Any) -> None:
            if event == "return" and running is frame:
                sys.setprofile(None)
                self.thread.inside = None
                watch.finish(value)
                self._tell_listeners(watch, value)

        self.thread.inside = watch
        watch.start_tracing()
        sys.setprofile(profile)

    def _tell_listeners(self, watch: CallWatch, result: Any) -> None:
        for listener in self.listeners:
            with self.recorder.guard(f"the training of {watch.call.name}"):
                listener(watch, result)
        watch.release()


def _remember(table: dict, layer: Any, model: WatchedModel) -> None:
    key = id(layer)
    table[key] = weakref.ref(layer, lambda _: table.pop(key, None)), model


def _has_assigned(frame: Any, names: list[str]) -> bool:
    """Whether the code before the running instruction assigns to one of these variables."""
    done = (each for each in dis.get_instructions(frame.f_code) if each.offset < frame.f_lasti)
    stores = (each.argval for each in done if each.opname.startswith(("STORE_FAST", "STORE_DEREF")))
    return any((name[0] if isinstance(name, tuple) else name) in names for name in stores)
