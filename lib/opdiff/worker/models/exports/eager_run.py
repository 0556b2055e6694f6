"""Run a model eagerly and trace it with all its tensors, so that any run of its calls can be exported."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Callable

from ... import failures, nested, steps
from ...adapters.base import Adapter
from ...job import Job
from ...tracing.outlines import outline
from ...tracing.spelling import unnumbered
from ...tracing.store import Store
from ...tracing.tracer import Tracer
from ..running import loading, results, untouched
from ..running.subject import Subject
from ..tasks import answered


def in_worker(adapter: Adapter, job: Job, builder: list, inputs: dict, folder: str, **arguments: Any) -> dict:
    steps.begin(adapter, job)
    store = Store(folder)

    def subject() -> Subject:
        model, building = loading.build(adapter, loading.Builder(*builder))
        return Subject(adapter, model, inputs, store, building)

    return answered(subject, store, partial(trace, **arguments))


def on_model(adapter: Adapter, model: Any, inputs: dict, folder: str, **arguments: Any) -> dict:
    """Afterwards the model is as it was."""
    store = Store(folder)
    return answered(partial(Subject, adapter, model, inputs, store), store, partial(trace, **arguments))


def trace(subject: Subject, in_full: bool, evaluate: bool) -> dict:
    """Leaves the document "trace". Unless `in_full`, that has only the model's own call.

    With `evaluate`, the model is put into eval mode first. The answer has the keys of all that it returns.
    """
    adapter, tracer = subject.adapter, Tracer(subject.adapter, subject.store, subject.caller)
    tracer.reading = "values"
    declared = set(untouched.inventory(subject).declared)
    observer = partial(_observe, subject, tracer, in_full)
    try:
        with subject.running(observer=observer, handler=tracer.function_call if in_full else None) as call:
            if evaluate:
                subject.model.eval()
            layers = subject.described.items()
            now = {path: x._replace(training=bool(subject.layers[path].training)) for path, x in layers}
            tracer.adopt(subject.layers, now)
            keys = list(results.flattened(adapter, call()))
            buffers = {name: x for name, x in subject.held().items() if name in declared}
            state = {
                name: tracer.kept(x) for name, x in buffers.items() if subject.snapshot.has_other_values(x)
            }
    except (Exception, SystemExit) as error:
        if failures.is_own(error):
            raise
        raise loading.BadModel(f"it raises on these inputs: {loading.describe(adapter, error)}") from None
    if not tracer.layer_calls[0].outputs:
        raise loading.BadModel("it returns no tensor")
    subject.store.write("trace", tracer.trace._replace(state=state, building=subject.building))
    return {"keys": keys}


def _observe(
    subject: Subject,
    tracer: Tracer,
    in_full: bool,
    path: str,
    proceed: Callable[[dict], Any],
    arguments: dict,
) -> Any:
    """One of the framework's own layers counts as one call, if one that is built anew gives the same."""
    if tracer.layer_calls and not tracer.listening:
        return proceed(arguments)
    with tracer.listen(False), tracer.layer_call(path, arguments) as position:
        inputs = tracer.inputs(arguments)
        tracer.amend(position, inputs=inputs)
        rebuilt = _rebuilt_result(subject, path, arguments) if in_full else None
        with tracer.listen(in_full and rebuilt is None):
            result = proceed(arguments)
        outputs = results.tensors_in(subject.adapter, result)
        if rebuilt == _bytes(subject.adapter, result):
            tracer.whole_layer(arguments, inputs, outputs)
        elif rebuilt is not None:
            tracer.forget(outputs.values())
        tracer.note_outputs(position, outputs)
        tracer.amend(position, result=outline(subject.adapter, result))
    return result


def _rebuilt_result(subject: Subject, path: str, arguments: dict) -> list | None:
    """The bytes that a new layer with the same settings and weights returns. None if none can be built."""
    adapter, layer, described = subject.adapter, subject.layers[path], subject.described[path]
    if not (described.constructor and described.is_leaf):
        return None
    with suppress(Exception):
        new, weights = type(layer)(**described.stated), adapter.weights(layer)
        adapter.place(new)
        for name, x in adapter.weights(new).items():
            adapter.overwrite(x, adapter.values_of(weights.pop(name)))
        if not layer.training:
            new.eval()
        copies = nested.mapped(arguments, adapter.is_tensor, lambda _, x: x.clone())  # it may work in place
        args, kwargs = unnumbered(copies)
        return None if weights else _bytes(adapter, new(*args, **kwargs))
    return None


def _bytes(adapter: Adapter, result: Any) -> list:
    return [adapter.values_of(y).tobytes() for y in results.tensors_in(adapter, result).values()]
