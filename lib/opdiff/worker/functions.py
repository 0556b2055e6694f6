"""Experiments on a case's call: its trace, other bytes in free memory, and other rounding."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Callable

import numpy as np

from . import nested, steps
from .adapters.base import Adapter
from .job import Job, JobResult
from .measure.limits import PRECISIONS
from .tracing.code import tracing_code
from .tracing.interception import Intercepted, intercepting
from .tracing.sources import running_line
from .tracing.store import Store
from .tracing.tracer import Tracer

_PAGE_BYTES = 1 << 26  # of the tensors that one run keeps
_LONGEST_QUOTE = 80  # characters of a line of the case
_ALLOCATES = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?_")
_NARROW = re.compile(r"(\w+\.)?(b?float16|float32|[BF]P?(16|32))")  # as a dtype prints, or is named
_NARROWS = ("half", "bfloat16", "float")


class Stopped(BaseException):
    """Ends a run before a function that would crash it."""


def trace(
    adapter: Adapter,
    job: Job,
    folder: str,
    keeps_from: int | None = None,
    litter: int = 0,
    stop: bool = False,
) -> dict:
    """Leaves the document "trace" in the folder. It has each function that takes or gives a tensor.

    From the position `keeps_from`, as many of them keep their tensors as fit a page, and `kept` counts those.
    With `stop`, the first of them that takes a tensor is the last, and is not run.
    """
    store, room, kept = Store(folder), _PAGE_BYTES, 0

    def handle(tracer: Tracer, call: Intercepted) -> Any:
        nonlocal room, kept
        position = len(tracer.function_calls)
        keeps = keeps_from is not None and position >= keeps_from and room > 0
        with tracer.listen(False):
            takes_tensors = bool(tracer.tensors_in([call.args, call.kwargs]))
        stops = stop and keeps and takes_tensors
        tracer.reading = "values" if keeps else "shapes"
        call = call._replace(function=lambda *args, **kwargs: None) if stops else call
        result = tracer.function_call(call, keeps, always=takes_tensors or "seed" in call.name)
        tracer.reading = "shapes"
        for noted in tracer.function_calls[position:] if keeps else ():
            files = [each.file for each in (*noted.inputs.values(), *noted.outputs) if each.file]
            room -= sum(os.path.getsize(os.path.join(folder, file)) for file in files)
            kept += 1
        if stops:
            raise Stopped
        return result

    held = _littered(adapter, job, litter)
    steps.begin(adapter, job._replace(setup=""))
    states = [_random_state(adapter)]
    variables: dict = {}  # what the setup has made
    with suppress(Stopped), tracing_code(
        adapter, store, variables, handle, partial(quoted_line, job)
    ) as tracer:
        tracer.reading = "shapes"
        bound = steps.bind(adapter, job)
        variables.update(bound)
        states.append(_random_state(adapter))
        with tracer.listen(True):
            steps.take_steps(adapter, job, bound)
    states.append(_random_state(adapter))
    del held
    store.write("trace", tracer.trace)
    return {
        "kept": kept,
        "setup_draws": states[0] != states[1],
        "call_draws": states[1] != states[2],
        "keeps_state": bool(job.setup) and not stop and _gives_another_result(adapter, job, bound),
    }


def allocates(function: str) -> bool:
    """Whether a function of this name hands out memory that nothing has written."""
    return bool(_ALLOCATES.fullmatch(function.rpartition(".")[2]))


def run_on_litter(adapter: Adapter, job: Job, litter: int) -> JobResult:
    """With other bytes in free memory, and in the memory that the call asks for without writing it."""

    def handle(call: Intercepted) -> Any:
        result = call.run()
        if allocates(call.name) and not call.name.endswith("_") and adapter.has_values(result):
            adapter.overwrite(result, np.full(list(result.shape), litter + 1))
        return result

    held = _littered(adapter, job, litter)
    asks = any(map(allocates, re.findall(r"\w+", job.setup + job.steps)))
    answer = _run_with(adapter, job, handle) if asks else steps.run(adapter, job)
    del held
    return answer


def run_unrounded(adapter: Adapter, job: Job) -> JobResult:
    """In float64 throughout, also where the call asks for a narrower dtype by name."""

    def widened(value: Any) -> Any:
        if adapter.is_tensor(value) or not _NARROW.fullmatch(str(value)):
            return value
        return "float64" if isinstance(value, str) else adapter.package.float64

    def handle(call: Intercepted) -> Any:
        if call.name.rpartition(".Tensor.")[2] in _NARROWS:
            return adapter.cast(call.args[0], "float64")
        keywords = {name: widened(value) for name, value in call.kwargs.items()}
        return call._replace(args=tuple(map(widened, call.args)), kwargs=keywords).run()

    return _run_with(adapter, job, handle)


def run_for_gradients(adapter: Adapter, job: Job) -> JobResult:
    """With empty outputs, which take no memory."""
    answer = steps.run(adapter, job)
    return answer._replace(outputs=[y.reshape(-1)[:0] for y in answer.outputs])


def run_jittered(adapter: Adapter, job: Job, seed: int, moves_round_numbers: bool = False) -> JobResult:
    """As if each function rounded its result another way. Round numbers were not, and may stay."""
    generator = np.random.RandomState(seed)

    def handle(call: Intercepted) -> Any:
        result = call.run()
        if not adapter.is_tensor(result) or not adapter.has_values(result):
            return result
        # A copy in place of a view would cut it off from what is written to it later.
        given = (x for _, x in nested.walk([call.args, call.kwargs]) if adapter.is_tensor(x))
        dtype = adapter.dtype(result)
        if dtype not in PRECISIONS or any(adapter.shares_memory(x, result) for x in given):
            return result
        y = adapter.values_of(result)
        ulps = 2 * PRECISIONS[dtype].eps * generator.choice([-1, 1], y.shape)
        with np.errstate(all="ignore"):
            is_round = y.astype(float) * (256 if y.dtype.name == dtype else 1) % 1 == 0
            stays = is_round & (not moves_round_numbers)
            return result * adapter.tensor_of(np.where(stays, 1, 1 + ulps).astype(y.dtype), dtype)

    return _run_with(adapter, job, handle)


def _run_with(adapter: Adapter, job: Job, handle: Callable[[Intercepted], Any]) -> JobResult:
    """`handle` gets the calls of the case's own code, and not those that make or read its tensors."""
    outermost = sys._getframe()

    def if_the_users(call: Intercepted) -> Any:
        return handle(call) if running_line(adapter, outermost) else call.run()

    with intercepting(adapter, if_the_users):
        return steps.run(adapter, job)


def quoted_line(job: Job, file: str, line: int) -> str:
    """A case's own code has no file that a reader could open, so its line is quoted."""
    code = {"<call>": job.steps, "<setup>": job.setup}.get(file)
    if not code:
        return f"{os.path.basename(file)}:{line}"
    text = "".join(code.splitlines()[line - 1 : line]).strip()
    text = text[len("return ") :] if text.startswith("return ") else text
    return f"`{text[:_LONGEST_QUOTE]}`"


def _random_state(adapter: Adapter) -> list:
    return [*(np.asarray(each).tobytes() for each in np.random.get_state()), adapter.random_state()]


def _littered(adapter: Adapter, job: Job, litter: int) -> list:
    """Leave other bytes in free memory, for a function that reads memory which it has not written."""
    if not litter:
        return []
    steps.begin(adapter, job._replace(setup=""))
    sizes = [1, 4, 16, 64, *(min(x.size, 1 << 16) for x in job.inputs.values())]
    tensors = [
        adapter.to_tensor(np.full(size, 1234.5 * litter, "float32")) for size in sizes for _ in range(8)
    ]
    return tensors[:: litter + 1]


def _gives_another_result(adapter: Adapter, job: Job, variables: dict) -> bool:
    """When it is called again after the same setup."""

    def result() -> list:
        outputs = nested.returned(variables["out"])
        return [adapter.to_array(y).tobytes() for _, y in outputs if y is not None]

    first = result()
    variables.update({name: adapter.to_tensor(x, name in job.grad) for name, x in job.inputs.items()})
    steps.take_steps(adapter, job, variables)
    return result() != first
