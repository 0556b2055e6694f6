"""Run a job: its opening, its setup, and the steps of its route."""

from __future__ import annotations

import hashlib
import linecache
import sys
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

from . import nested
from .adapters.base import Adapter
from .job import Job, JobResult
from .surroundings import Surroundings
from .upstream import positions, upstream_like
from .wire import widen


def run(adapter: Adapter, job: Job, backward: bool = True) -> JobResult:
    """Take the steps, and the backward pass if the job has gradients. Then read back what really ran."""
    if job.takes_arrays:
        answer, variables = _on_arrays(adapter, job)
    else:
        answer, variables = _on_tensors(adapter, job, backward)
    return getattr(adapter, job.readback)(answer, variables) if job.readback else answer


def begin(adapter: Adapter, job: Job) -> dict:
    """The variables of a new module, once the job's opening and setup have run in it."""
    adapter.reset(job._replace(wide=False) if job.setup else job)
    if job.surroundings:
        Surroundings(*job.surroundings).enter()
    if job.exporter and job.exporter not in sys.path:
        sys.path.append(job.exporter)  # last, so that the build's own packages win
    variables: dict = {"__name__": "call"}
    if job.path:  # a tracer looks a function's module up
        name = "call_" + hashlib.sha256(job.steps.encode()).hexdigest()[:16]
        variables = vars(sys.modules.setdefault(name, ModuleType(name)))
        variables.clear()
        variables.update(__name__=name, __file__=job.path + "_call.py", path=job.path)
    exec(compiled(job.opening, "<opening>"), variables)
    if job.setup:
        variables.update(
            {name: adapter.to_tensor(x, name in job.grad) for name, x in job.setup_inputs.items()}
        )
        _execute(job, job.setup, "setup", variables)
    if job.setup and job.wide:  # only now, so that the weights are drawn and loaded as they were
        adapter.reset(job)
        variables.update({name: adapter.widened(value) for name, value in variables.items()})
    return variables


def bind(adapter: Adapter, job: Job) -> dict:
    """The variables, with the inputs among them as tensors."""
    variables = begin(adapter, job)
    for name, array in job.inputs.items():
        if job.wide or name not in (job.setup_inputs or ()):
            variables[name] = adapter.to_tensor(widen(array) if job.wide else array, name in job.grad)
    return variables


def take_steps(adapter: Adapter, job: Job, variables: dict) -> None:
    with adapter.taking_steps(job):
        _execute(job, job.steps, "call", variables)


def _on_tensors(adapter: Adapter, job: Job, backward: bool) -> tuple[JobResult, dict]:
    variables = bind(adapter, job)
    wanted = {name: variables[name] if name in job.inputs else eval(name, variables) for name in job.grad}
    parameters = {name: adapter.to_array(x).copy() for name, x in wanted.items() if name not in job.inputs}
    given = [variables[name] for name in job.inputs]
    take_steps(adapter, job, variables)
    returned = dict(nested.returned(variables.get("out", ())))
    places = positions(list(returned), [y is not None for y in returned.values()], job.order)
    results = {keys: y for keys, y in returned.items() if y is not None}
    outputs = [adapter.to_array(y) for y in results.values()]
    triples = zip(results.values(), outputs, places)
    if job.grad and backward and (live := [each for each in triples if adapter.needs_gradient(each[0])]):
        flows = [adapter.to_tensor(upstream_like(job.seed, place, y)) for _, y, place in live]
        adapter.backward([result for result, _, _ in live], flows)
    gradients = [None if x.grad is None else adapter.to_array(x.grad) for x in wanted.values()]
    # A number has no device, so the inputs speak for it.
    placed = [y for y in results.values() if adapter.is_tensor(y)] or given
    device = "gpu" if (any(map(adapter.is_on_gpu, placed)) if placed else adapter.on_gpu) else "cpu"
    return JobResult(outputs, list(results), places, gradients, device, job.route, {}, parameters), variables


def _on_arrays(adapter: Adapter, job: Job) -> tuple[JobResult, dict]:
    def attempt(flows: dict) -> tuple[JobResult, dict]:
        variables = begin(adapter, job)
        parameters = {
            name: adapter.to_array(eval(name, variables)) for name in job.grad if name not in job.inputs
        }
        variables.update(
            feed={name: adapter.to_feed(widen(x) if job.wide else x) for name, x in job.inputs.items()},
            flows=flows,
        )
        take_steps(adapter, job, variables)
        outputs = [adapter.from_feed(y) for _, y in nested.returned(variables.get("outs", ()))]
        gradients = [None if each is None else adapter.from_feed(each) for each in variables.get("grads", ())]
        keys = [each for each, y in nested.returned(variables.get("out", outputs)) if y is not None]
        places = positions(keys, [True] * len(keys), job.order)
        return JobResult(outputs, keys, places, gradients, "cpu", job.route, {}, parameters), variables

    answer, variables = attempt({})
    if not job.grad:
        return answer, variables
    # The shapes of the upstream gradients are known only now.
    flows = enumerate(zip(answer.outputs, answer.positions))
    return attempt(
        {i: adapter.to_feed(upstream_like(job.seed, n, y)) for i, (y, n) in flows if y.dtype.kind in "fcV"}
    )


def apply(adapter: Adapter, job: Job, name: str, arguments: dict) -> Any:
    """Call a function that the job's steps define."""
    take_steps(adapter, job, variables := begin(adapter, job))
    return variables[name](**arguments)


@lru_cache(maxsize=512)
def compiled(source: str, file: str) -> CodeType:
    return compile(source, file, "exec")


def _execute(job: Job, source: str, part: str, variables: dict) -> None:
    file, earlier = f"{job.path}_{part}.py" if job.path else f"<{part}>", len(sys.modules)
    if job.path:  # a tracer reads a function's source, so that must be in a real file
        with open(file, "w", encoding="utf-8") as stream:
            stream.write(source)
    else:  # a call may hand one of its functions to a tracer by itself
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    try:
        exec(compiled(source, file), variables)
    finally:
        if job.surroundings and len(sys.modules) > earlier:
            Surroundings(*job.surroundings).note_modules(earlier)
