"""Trace a case's whole call, so that it can be written again out of the framework's own functions alone.

What cannot be written again is left out of the trace. Its results then count as tensors from outside, and
every tensor from outside keeps its values.
"""

from __future__ import annotations

import re
import sys
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Iterator, NamedTuple

import numpy as np

from . import nested, steps
from .adapters.base import Adapter
from .functions import Stopped, allocates, quoted_line
from .job import Job
from .packing import packable
from .tracing import spelling
from .tracing.code import tracing_code
from .tracing.interception import Intercepted
from .tracing.store import Store
from .tracing.trace import Trace
from .tracing.tracer import Tracer

_OWN_CODE = ("<call>", "<setup>")


@packable
class WholeCall(NamedTuple):
    trace: Trace
    variables: dict  # the Tensors that were there before the call, by name: its inputs, and the setup's
    results: list  # a Tensor for each output, or None where that is a plain number or an array
    left_out: list  # the user's lines that make a call which the trace lacks


def trace(adapter: Adapter, job: Job, folder: str, follows: bool = False, last_step: int = 0) -> None:
    """Leaves the document "whole" in the folder. A step is a call of a function or a layer, counted from 1.

    A call that crashes takes two runs. One `follows` it, and notes each step and line as the store's
    whereabouts. The other ends at that `last_step`, which goes into the trace without being run.
    """
    store, left_out, step, line = Store(folder), [], 0, ""

    def reach(place: str) -> None:
        nonlocal line
        line = place
        store.note_whereabouts(str(step), line)

    def is_last_step() -> bool:
        nonlocal step
        step += 1
        if follows:
            reach(line)
        return step == last_step

    def enter_layer() -> None:
        if is_last_step():
            raise Stopped

    def handle(tracer: Tracer, call: Intercepted) -> Any:
        if is_last_step():
            _note(tracer, call._replace(function=lambda *args, **kwargs: None))
            raise Stopped
        result, is_kept = _note(tracer, call)
        if not is_kept:
            left_out.append(tracer.caller())
        return result

    variables: dict = {}
    given, results = {}, []
    named = re.findall(rf"\b{adapter.name}(?:\.\w+)+(?=\()", f"{job.setup}\n{job.steps}")
    steps.begin(adapter, job._replace(setup=""))
    tracing = tracing_code(adapter, store, variables, handle, partial(quoted_line, job), named, enter_layer)
    with suppress(Stopped), tracing as tracer, _following(job, reach) if follows else nullcontext():
        tracer.reading = "values"
        bound = steps.bind(adapter, job)
        variables.update(bound)
        given = {name: tracer.seen(x) for name, x in bound.items() if _has_values(adapter, x)}
        with tracer.listen(True):
            steps.take_steps(adapter, job, bound)
        returned = [y for _, y in nested.returned(bound["out"]) if y is not None]
        results = [tracer.seen(y) if _has_values(adapter, y) else None for y in returned]
    store.write("whole", WholeCall(tracer.trace, given, results, left_out))


def _note(tracer: Tracer, call: Intercepted) -> tuple[Any, bool]:
    """Runs a call. Gives its result, and whether a program that is written from the trace can repeat it."""
    adapter = tracer.adapter
    with tracer.listen(False):
        takes_tensors = bool(tracer.inputs(spelling.numbered(call.args, call.kwargs)))
        state = adapter.random_state()
    position, tracer.reading = len(tracer.function_calls), "shapes"
    try:
        result = tracer.function_call(call, always=takes_tensors)
    finally:
        tracer.reading = "values"
    if len(tracer.function_calls) == position:
        return result, True
    with tracer.listen(False):
        takes_values_out = isinstance(result, (float, complex, list, np.ndarray))
        is_settled = adapter.random_state() == state and not allocates(call.name)
        noted = tracer.function_calls[position]
        if is_settled and _can_be_spelt(noted.arguments) and (noted.outputs or not takes_values_out):
            return result, True
        tracer.function_calls.pop()
        tracer.forget(tracer.tensors_in(call.made(result)).values())
    return result, False


def _can_be_spelt(arguments: dict) -> bool:
    try:
        spelling.arguments(arguments, spelling.by_key(str))
    except spelling.Unspellable:
        return False
    return True


def _has_values(adapter: Adapter, value: Any) -> bool:
    return adapter.is_tensor(value) and adapter.has_values(value)


@contextmanager
def _following(job: Job, reach: Any) -> Iterator[None]:
    """Tells `reach` each line of the case's own code before it runs."""

    def follow(frame: Any, event: str, _: Any) -> Any:
        if frame.f_code.co_filename not in _OWN_CODE:
            return None
        if event == "line":
            reach(quoted_line(job, frame.f_code.co_filename, frame.f_lineno))
        return follow

    earlier = sys.gettrace()
    sys.settrace(follow)
    try:
        yield
    finally:
        sys.settrace(earlier)
