"""Follow one call of a PyTorch or Paddle model, and write it down as a trace. It changes no value."""

from __future__ import annotations

import inspect
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, Iterator

import numpy as np

from .. import failures, nested
from ..adapters.base import Adapter
from ..models.running import results
from ..models.running.aliases import functions_through
from ..tracing import code, fingerprints, layers, sources
from ..tracing.interception import Intercepted
from ..tracing.outlines import outline
from ..tracing.spelling import draws, numbered
from ..tracing.trace import Tensor
from ..tracing.tracer import Reading, Tracer
from . import allowed, events
from .recorder import Recorder, WatchedModel, calling_lines, origin

# The values of a model's inner steps are kept up to so many bytes: in its first call, and in all its calls.
# The other steps keep their shapes, and can still be replayed.
FIRST_CALL_BYTES, ALL_CALLS_BYTES = 1 << 30, 1 << 26

_READING_OPERATORS = ("bool", "int", "index")  # beside those that `code` has
_READS_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__float__", "__array__"} | {
    f"__{name}__" for name in _READING_OPERATORS
}
_HOLDERS = (dict, list, tuple)  # in which a layer may keep tensors that are no weights
_FUNCTIONS = threading.Lock()  # they are global, so one call at a time can trace them


class _KeepingTracer(Tracer):
    """It keeps all that comes from outside the trace, and what the trace computes as far as there is room."""

    def __init__(
        self, recorder: Recorder, adapter: Adapter, model: WatchedModel, caller: Callable[[], str]
    ) -> None:
        super().__init__(adapter, recorder, caller)
        self.recorder, self.model = recorder, model
        self.reading = "shapes"
        self._readings: dict[int, dict] = {}
        self.strangers = 0  # tensors that no traced function made, and that no layer holds

    def has_room(self) -> bool:
        return self.model.step_bytes < (FIRST_CALL_BYTES if self.model.calls == 1 else ALL_CALLS_BYTES)

    def seen(self, tensor: Any, keeps: bool = False) -> Tensor:
        is_new = id(tensor) not in self._seen
        self.strangers += is_new and 0 not in tensor.shape
        return super().seen(tensor, keeps or is_new)

    def operand(self, tensor: Any) -> Tensor:
        """It is read again, since a view changes with its base, and a kernel may write into its operands."""
        return self.seen(tensor, keeps=self.maker(tensor) >= 0 and self.reading == "values")

    def _earlier(self, tensor: Any) -> dict:
        """A weak reference would stop `swap_tensors`, so an id counts only while this holds its tensor."""
        if id(tensor) in self.model.weights:
            return self.model.weights[id(tensor)]
        if not self.knows(tensor):
            self._readings[id(tensor)] = {}
        return self._readings.setdefault(id(tensor), {})

    def _read(self, tensor: Any, reading: Reading) -> Tensor:
        adapter, shape = self.adapter, list(tensor.shape)
        read = Tensor("", shape, adapter.dtype(tensor), fingerprints.unread(int(np.prod(shape))))
        with suppress(TypeError):  # NumPy lacks its dtype, so its values stay unread
            if reading == "values":
                read = self.recorder.keep_tensor(adapter, tensor, self._earlier(tensor))
        return read._replace(needs_gradient=adapter.needs_gradient(tensor))


class CallWatch:
    """Making one writes the call's beginning. After a failure of its own it lets everything pass."""

    def __init__(
        self,
        recorder: Recorder,
        adapter: Adapter,
        model: WatchedModel,
        layer: Any,
        arguments: dict,
        has_compiled: bool,
        frame: Any = None,
    ) -> None:
        """`frame` is that of the model's `forward`, if it is running already."""
        self.recorder, self.adapter, self.model, self.layer = recorder, adapter, model, layer
        self.layers = adapter.layers(layer)
        self._paths = {id(each): path for path, each in self.layers.items()}
        self._thread, self._outermost = threading.get_ident(), frame.f_back if frame else None
        self._interception, self._open = ExitStack(), ExitStack()
        self._reads_values = False
        self.tracer = tracer = _KeepingTracer(recorder, adapter, model, self._caller)
        self._weights = self._held_weights()
        model.weights = {id(x): model.weights.get(id(x), {}) for x in self._weights.values()}
        tracer.layers.update(layers.describe(adapter, self.layers, tracer.seen))
        for each in self.layers.values():
            held = [x for x in vars(each).values() if adapter.is_tensor(x) or (isinstance(x, _HOLDERS) and x)]
            for x in tracer.tensors_in(held).values():
                tracer.seen(x)
        inputs = self._kept(_by_name(layer, arguments))
        tracer.strangers, self._arguments = 0, arguments
        position = self._open.enter_context(tracer.layer_call("", arguments))
        tracer.amend(position, inputs=tracer.inputs(arguments))

        tensors = [*self._weights.values(), *tracer.tensors_in(arguments).values()]
        self.untraced: events.Untraced = adapter.why_untraceable(self.layers.values(), tensors)  # type: ignore[assignment]
        if has_compiled:
            self.untraced = "compiled"
        made_at = origin(adapter, adapter.device_of(tensors), adapter.settings(tensors))
        if frame:
            line, own_line = calling_lines(adapter, frame.f_back)
            made_at = made_at._replace(source=line, own_source=own_line)
        loaded, files = recorder.files.get(id(layer), (lambda: None, {}))
        if files := files if loaded() is layer and not layer.training else {}:
            self.untraced = "runtime"
        self.call = recorder.begin(model, made_at, inputs, files=files)

    def run(self, original: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        self._outermost = sys._getframe()
        try:
            self.start_tracing()
            result = original(self.layer, *args, **kwargs)
        except BaseException as error:
            self.finish(None, error)
            raise
        self.finish(result)
        return result

    def start_tracing(self) -> None:
        if not self.untraced and not _FUNCTIONS.acquire(blocking=False):
            self.untraced = "thread"
        if self.untraced:
            return
        self._interception.callback(_FUNCTIONS.release)
        with self._own_work():
            adapter, undo = self.adapter, self._interception
            undo.enter_context(functions_through(self._function_call, adapter, self.layers.values()))
            code.intercept_the_rest(
                undo, adapter, adapter.fused_kernels, self._function_call, _READING_OPERATORS, allowed.VIEWS
            )
        self.tracer.listening = not self.untraced

    def stop_tracing(self, why: events.Untraced) -> None:
        self.untraced = self.untraced or why
        self._interception.close()

    def layer_call(self, original: Callable[..., Any], layer: Any, args: tuple, kwargs: dict) -> Any:
        """Of any layer that runs inside the model. One that the model does not hold is seen through."""
        tracer = self.tracer
        if not self._is_listening() or id(layer) not in self._paths:
            return original(layer, *args, **kwargs)
        arguments, path = numbered(args, kwargs), self._paths[id(layer)]
        with ExitStack() as inside:
            with self._own_work():
                position = inside.enter_context(tracer.layer_call(path, arguments))
                tracer.amend(position, inputs=tracer.inputs(arguments))
            strangers, result = tracer.strangers, original(layer, *args, **kwargs)
            if self._is_listening():
                with self._own_work():
                    self._note_result(position, arguments, result, strangers)
        return result

    def finish(self, result: Any, error: BaseException | None = None) -> None:
        self.tracer.listening = False
        self._interception.close()
        with self.recorder.guard(f"the result of a call of {self.call.name}"):
            tracer = self.tracer
            if not self.untraced and not error:
                self._note_result(0, self._arguments, result, 0)
                if tracer.strangers and not tracer.function_calls:
                    self.untraced = "unseen"
            self._open.close()
            trace = tracer.trace._replace(state=self._changed_buffers())
            outputs = self._kept(result, keeps=True)
            if self.untraced:
                trace = trace._replace(layer_calls=trace.layer_calls[:1], function_calls=[])
            self.call = self.call._replace(
                outputs=outputs,
                trace=trace,
                failure=failures.describe(error) if error else "",
                untraced=self.untraced,
                is_closed=not (self.untraced or self._reads_values or tracer.strangers),
            )
            self.recorder.write(events.CALLED, call=self.call)
        self.tracer.release()

    def release(self) -> None:
        """Let go of the model and its tensors. They lie in circles that only a collection would free."""
        vars(self.tracer).clear()
        vars(self).clear()

    def _is_listening(self) -> bool:
        return self.tracer.listening and not self.untraced and threading.get_ident() == self._thread

    def _function_call(self, call: Intercepted) -> Any:
        if not vars(self) or not self._is_listening():  # the program may have kept a wrapper
            return call.run()
        tracer, arguments = self.tracer, numbered(call.args, call.kwargs)
        with self._own_work():
            # A draw cannot be made again, so it is always kept.
            tracer.reading = "values" if tracer.has_room() or draws(call.name) else "shapes"
            given = tracer.tensors_in(arguments).items()
            inputs = {nested.dotted(keys): tracer.operand(x) for keys, x in given}
            self._reads_values |= bool(inputs) and call.name.rpartition(".")[2] in _READS_VALUES
        with tracer.listen(False):
            result = call.run()
        if self._is_listening():
            with self._own_work():
                self._counting_bytes(lambda: tracer.note_function(call, inputs, result))
        return result

    def _note_result(self, position: int, arguments: dict, result: Any, strangers: int) -> None:
        """`strangers` is the tracer's count of those when the layer was called."""
        tracer = self.tracer
        layer_call = tracer.layer_calls[position]
        layer, made = tracer.layers[layer_call.path], tracer.tensors_in(result)
        # Some of the framework's layers go straight to a kernel. Then the layer counts as the function.
        has_unseen_work = tracer.strangers > strangers or not all(map(tracer.knows, made.values()))
        has_unseen_work |= any(
            x.name in self.adapter.fused_kernels for x in tracer.function_calls[layer_call.start :]
        )
        # An outline forgets the class of a named tuple, such as a packed sequence.
        can_be_called = not any(hasattr(each, "_fields") for each in arguments.values())
        if layer.constructor and layer.is_leaf and has_unseen_work and can_be_called:
            tracer.strangers = strangers
            tracer.reading = "values" if tracer.has_room() else "shapes"
            del tracer.function_calls[layer_call.start :]
            self._counting_bytes(lambda: tracer.whole_layer(arguments, layer_call.inputs, made))
        tracer.note_outputs(position, made)
        tracer.amend(position, result=outline(self.adapter, result))

    def _counting_bytes(self, note: Callable[[], None]) -> None:
        before = len(self.tracer.function_calls)
        note()
        made = (y for call in self.tracer.function_calls[before:] for y in call.outputs if y.file)
        self.model.step_bytes += sum(y.fingerprint.size * _item_size(y) for y in made)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        is_done = False
        with self.recorder.guard(f"the steps inside {self.model.name}"), self.tracer.listen(False):
            yield
            is_done = True
        if not is_done:
            self.untraced = "failed"

    def _kept(self, value: Any, keeps: bool = False) -> dict[str, Tensor]:
        """The tensors, arrays and numbers in a result. Of the arguments, only the tensors and arrays."""
        kept = {}
        arrays = {id(x) for _, x in nested.walk(value) if isinstance(x, np.ndarray)}
        for key, x in results.flattened(self.adapter, value).items():
            if self.adapter.is_tensor(x):
                kept[key] = self.tracer.seen(x, keeps)
            elif isinstance(x, np.ndarray) and (keeps or id(x) in arrays):
                kept[key] = self.recorder.keep(x)
        return {key: x for key, x in kept.items() if x.file}

    def _held_weights(self) -> dict[str, Any]:
        weights = ((path, self.adapter.weights(each)) for path, each in self.layers.items())
        return {nested.joined(path, name): x for path, own in weights for name, x in own.items()}

    def _changed_buffers(self) -> dict[str, Tensor]:
        """Paddle's batch norm keeps its statistics as parameters that need no gradient."""
        before, changed = self.tracer.trace.weights_within(""), {}
        for path, x in self._held_weights().items():
            if not self.adapter.needs_gradient(x) and path in before:
                now = self.tracer.kept(x)
                changed.update({path: now} if now.file != before[path].file else {})
        return changed

    def _caller(self) -> str:
        line = sources.running_line(self.adapter, self._outermost)
        return sources.source(*line) if line else ""


def _by_name(layer: Any, arguments: dict) -> dict:
    """Positional arguments get the names that `forward` has for them."""
    try:
        parameters = list(inspect.signature(layer.forward).parameters.values())
    except (TypeError, ValueError):
        return arguments
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return {
        names[int(key)] if key.isdigit() and int(key) < len(names) else key: x for key, x in arguments.items()
    }


def _item_size(tensor: Tensor) -> int:
    return np.dtype(tensor.file.rpartition(".")[2]).itemsize
