"""Run cases and plain functions on a target."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import backends, operators
from ..backends.base import Export, Runtime
from ..backends.context import Context
from ..core import defaults
from ..core.case import Case
from ..core.errors import InputError, Unavailable
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..worker import failures
from ..worker.adapters.base import Adapter
from ..worker.job import Job, JobResult
from . import companions, environments, functions, isolation, jobs, pool, scratch
from .launch import Launch
from .process import About, Reply, Worker, WorkerRequest

TIMEOUT = defaults.CALL_TIMEOUT
COMPILING_SECONDS = 900
_BUILDS_A_LAYER = re.compile(r"\bnn\.[A-Z]\w*\(|create_parameter\(")


def require_timeout(seconds: float) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < 1e9:
        raise InputError(f"timeout: expected a positive number of seconds, and got {seconds!r}")


def run(case: Case, target: Target, timeout: float = TIMEOUT, wide: bool = False) -> Outcome:
    """Runs one case on one target. With `wide`, the inputs and the default dtype are float64."""
    return run_batch([case], target, timeout, wide)[0]


def run_batch(
    cases: Sequence[Case], target: Target, timeout: float = TIMEOUT, wide: bool = False
) -> list[Outcome]:
    """Runs the cases in one process and one round trip, and gives an outcome for each."""
    cases = [case.for_run(target) for case in cases]
    callable_here = [case for case in cases if target.framework in case.calls]
    try:
        outcomes = iter(_in_worker(callable_here, target, timeout, wide) if callable_here else ())
    except Unavailable as reason:
        outcomes = iter([Outcome(target, "skipped", str(reason)) for _ in callable_here])
    return [
        next(outcomes)
        if target.framework in case.calls
        else _without_call(case.widened() if wide else case, target)
        for case in cases
    ]


def examine(
    case: Case, target: Target, task: str, timeout: float, wide: bool = False, **arguments: Any
) -> Reply:
    """Run a function of worker/ on the job that the build's eager route would get."""
    try:
        worker = pool.worker(Launch.of(eager := target.via("eager")))
        job = jobs.of(_context(case, eager, worker.about(), wide))
        return worker.ask([WorkerRequest(task, job, arguments)], timeout, isolation.key(case, target))[0]
    except Unavailable as reason:
        return Reply("skipped", str(reason))


def run_as(
    case: Case, target: Target, task: str, timeout: float, wide: bool = False, **arguments: Any
) -> Outcome:
    """Runs a case through a function of worker/ that answers as a run on the eager route does."""
    reply, eager = examine(case, target, task, timeout, wide, **arguments), target.via("eager")
    if reply.status == "skipped":
        return Outcome(eager, "skipped", reply.detail)
    about = pool.worker(Launch.of(eager)).about()
    return jobs.outcome(_context(case, eager, about, wide), about, reply)


def ask(target: Target, task: str, timeout: float, **arguments: Any) -> Reply:
    """Run a function of worker/ in a process that then ends, since it may have changed anything."""
    return _ask(target, task, "", timeout, arguments)


def ask_each(
    target: Target, task: str, steps: str, arguments: Sequence[dict[str, Any]], timeout: float
) -> list[Reply]:
    """Runs a function of worker/ on each set of arguments, in one process that then ends."""
    worker, key = pool.worker(Launch.of(target)), object()
    job = Job(jobs.opening(Context(Case({}, {}), target, worker.about().version)), steps)
    worker.refresh()
    replies = worker.ask([WorkerRequest(task, job, each) for each in arguments], timeout, key)
    worker.release(key)
    return replies


def apply(
    target: Target, function: Callable[..., Any], arguments: Mapping[str, Any], timeout: float
) -> Outcome:
    """Run a plain function inside a target. What it returns is the outcome's artifact "value"."""
    definitions, name = functions.define(function)
    reply = _ask(target, "steps.apply", definitions, timeout, {"name": name, "arguments": arguments})
    if reply.status == "skipped":
        return Outcome(target, "skipped", reply.detail)
    about = pool.worker(Launch.of(target)).about()
    return replace(jobs.ending(target, about, reply), artifacts={"value": reply.value})


def _ask(target: Target, task: str, steps: str, timeout: float, arguments: dict[str, Any]) -> Reply:
    with closing(Session(target, steps=steps)) as session:
        return session.ask(task, timeout, **arguments)


class Session:
    """Functions of worker/, run one after another in a process that has run nothing else.

    It gets a worker of its own if one of the targets `beside` it would use the same one.
    """

    def __init__(self, target: Target, beside: Sequence[Target] = (), steps: str = "") -> None:
        self.target, self._beside, self._steps = target, beside, steps
        self._worker: Worker | None = None

    def start(self) -> None:
        with suppress(Unavailable):
            self._started()

    def ask(self, task: str, timeout: float, /, **arguments: Any) -> Reply:
        try:
            worker = self._started()
            opening = jobs.opening(Context(Case({}, {}), self.target, worker.about().version))
            job = Job(opening, self._steps, surroundings=jobs.surroundings())
            return worker.ask([WorkerRequest(task, job, arguments)], timeout, key=self)[0]
        except Unavailable as reason:
            return Reply("skipped", str(reason))

    def close(self) -> None:
        if self._worker:
            self._worker.release(self)

    def _started(self) -> Worker:
        launch, seat = Launch.of(self.target), 0
        with suppress(Unavailable):
            seat = sum(Launch.of(other) == launch for other in self._beside)
        self._worker = pool.worker(launch, seat)
        self._worker.about()
        return self._worker


def warm_up(target: Target) -> None:
    with suppress(Unavailable):
        if target != REFERENCE:
            pool.worker(Launch.of(target)).about()


def refresh(target: Target) -> None:
    """The target's next call meets a fresh worker."""
    with suppress(Unavailable):
        pool.worker(Launch.of(target)).refresh()
        if export := backends.route_of(target).export:
            runtime_worker(target, export).refresh()


def runtime_worker(target: Target, export: Export) -> Worker:
    return pool.worker(Launch.of_runtime(export.runtime, target.runtime_release))


@contextmanager
def stopping_afterwards(target: Target) -> Iterator[None]:
    """Free the memory of the target's worker, unless it was warm already."""
    cold = []
    with suppress(Unavailable):
        cold = [worker for worker in [pool.worker(Launch.of(target))] if not worker.running]
    yield
    for worker in cold:
        with worker.lock:
            worker.stop()


@contextmanager
def exporter(export: Export, about: About) -> Iterator[str | None]:
    """The folder of packages that a worker borrows in order to export, if it needs any."""
    if not (recipe := export.exporter(about.version, about.python)):
        yield None
        return
    environment, lease = environments.acquire(recipe)
    with lease:
        yield str(environment.site_packages)


def _context(case: Case, target: Target, about: About, wide: bool) -> Context:
    # The setup runs in the case's own dtypes, so the gradient of what it reads has no float64 version.
    narrow = case.for_run(target).setup_inputs(target.framework) if wide else ()
    grad = (
        tuple(name for name in case.grad if name not in narrow) if backends.route_of(target).gradients else ()
    )
    borrowed = companions.folders(
        "\n".join([*case.setups.values(), *case.calls.values()]), target.framework, about
    )
    return Context(case, target, about.version, grad, wide, borrowed=borrowed)


def _in_worker(cases: Sequence[Case], target: Target, timeout: float, wide: bool) -> list[Outcome]:
    launch, route = Launch.of(target), backends.route_of(target)
    if route.export and launch.gpu:
        raise Unavailable(f"opdiff runs {target.route} on CPUs only")
    if route.compiles and not shutil.which(compiler := os.environ.get("CXX", "g++")):
        raise Unavailable(f"compiling needs a C++ compiler, and {compiler} is not installed")
    worker = pool.worker(launch)
    about = worker.about()
    contexts = [_context(case, target, about, wide) for case in cases]
    if target.route != "eager" or any(case.lengths for case in cases):
        return [_on_route(worker, context, timeout) for context in contexts]
    keys = {isolation.key(case, target) for case in cases}
    requests = [WorkerRequest("steps.run", jobs.of(context), {}) for context in contexts]
    replies = worker.ask(requests, timeout, keys.pop() if len(keys) == 1 else object())
    return [jobs.outcome(context, about, reply) for context, reply in zip(contexts, replies, strict=True)]


def _on_route(worker: Worker, context: Context, timeout: float) -> Outcome:
    case, target, about = context.case, context.target, worker.about()
    route = backends.route_of(target)
    refusal = route.refusal(context) or (route.export and route.export.runtime.refusal(context))
    if case.lengths and not route.takes_lod:
        refusal = "only Paddle's legacy and pir routes take LoD inputs"
    if refusal:
        return jobs.outcome(context, about, Reply("unsupported", refusal))
    with scratch.folder() as folder:
        job, key = jobs.of(context, str(folder / "model")), isolation.key(case, target)
        if route.export:
            export = route.export.without(case.without_passes)
            reply, runtime_version = _exported(worker, job, key, target, export, timeout)
        else:
            allowed = timeout + COMPILING_SECONDS if route.compiles else timeout
            reply, runtime_version = worker.ask([WorkerRequest("steps.run", job, {})], allowed, key)[0], None
        if reply.status != "ok":
            scratch.require_room(folder)
    builds_a_layer = _BUILDS_A_LAYER.search(case.calls[target.framework])
    is_in_doubt = reply.raised and (builds_a_layer or reply.status == "unsupported") and not context.wide
    if is_in_doubt and run(replace(case, grad=context.grad), target.via("eager"), timeout).ok:
        # The release has the function, so it is the route that fails.
        pointer = f"a layer is built inside the traced call; build it in 'setup' ({reply.detail:.200})"
        reply = Reply("unsupported", pointer) if builds_a_layer else reply._replace(status="error")
    return replace(jobs.outcome(context, about, reply), runtime_version=runtime_version)


def run_sharing(case: Case, targets: Sequence[Target], timeout: float) -> list[Outcome]:
    """Runs a small case without gradients on each target. What several save or convert alike is made once.

    Unlike `run`, it leaves a route's refusal `unsupported`, and may know an output only by its position.
    """
    done: dict[tuple, tuple[Reply, str]] = {}
    with scratch.folder() as folder:
        return [_sharing(case, target, timeout, str(folder), done) for target in targets]


def _sharing(
    case: Case, target: Target, timeout: float, folder: str, done: dict[tuple, tuple[Reply, str]]
) -> Outcome:
    """`done` holds the reply and the model's path of each build's steps that have been taken."""
    route = backends.route_of(target)
    if not (route.export or route.saves):
        return run(case, target, timeout)
    worker, key = pool.worker(launch := Launch.of(target)), isolation.key(case, target)
    context = _context(case, target, about := worker.about(), False)
    if refusal := route.refusal(context):
        return jobs.outcome(context, about, Reply("unsupported", refusal))
    steps, path = tuple(route.steps(context)), os.path.join(folder, f"model{len(done)}")
    job, reply = jobs.of(context, path), Reply("ok")
    if route.saves:
        saving = tuple(route.saves(context))
        if (launch, saving) not in done:
            request = WorkerRequest("steps.run", job._replace(steps="\n".join(saving), readback=None), {})
            done[launch, saving] = worker.ask([request], timeout, key)[0], path
        reply, path = done[launch, saving]
        job = job._replace(steps="\n".join(steps[len(saving) :]), path=path, setup="", setup_inputs={})
    if reply.status == "ok" and route.export:
        if (launch, steps) not in done:
            task = "chains.converting.run" if route.saves else "steps.run"
            done[launch, steps] = _export(worker, job, key, route.export, timeout, task), path
        reply, path = done[launch, steps]
        if reply.status == "ok":
            runtime, export = runtime_worker(target, route.export), route.export.without(case.without_passes)
            reply = _infer(runtime, job._replace(path=path), export, about, reply, timeout)
    elif reply.status == "ok":
        (reply,) = worker.ask([WorkerRequest("steps.run", job, {})], timeout, key)
    if reply.status != "ok":
        scratch.require_room(Path(folder))
    return jobs.outcome(context, about, reply)


def run_on_runtimes(
    case: Case, target: Target, readers: Sequence[tuple[Runtime, bool]], timeout: float
) -> list[Outcome]:
    """Exports the model once, and runs that file on each runtime. With True, its optimisations are off.

    The list is empty if the export fails.
    """
    export, worker = backends.route_of(target).export, pool.worker(Launch.of(target))
    assert export
    context, outcomes = _context(case, target, about := worker.about(), False), []
    with scratch.folder() as folder:
        job = jobs.of(context, str(folder / "model"))
        written = _export(worker, job, isolation.key(case, target), export, timeout)
        for runtime, is_plain in readers if written.status == "ok" else ():
            release = target.runtime_release if runtime is export.runtime else runtime.witness_release
            steps = runtime.plain_steps if is_plain and runtime.plain_steps else runtime.steps
            reader = replace(export, runtime=replace(runtime, steps=steps))
            try:
                if refusal := runtime.refusal(context):
                    raise Unavailable(refusal)
                process = pool.worker(Launch.of_runtime(runtime, release))
                reply = _infer(process, job, reader, about, written, timeout)
            except Unavailable as reason:
                reply = Reply("skipped", str(reason))
            outcomes.append(jobs.outcome(context, about, reply))
    return outcomes


def _exported(
    worker: Worker, job: Job, key: object, target: Target, export: Export, timeout: float
) -> tuple[Reply, str]:
    """Exports the model and runs it. Gives the runtime's reply and the runtime's version."""
    runtime = runtime_worker(target, export)
    version = runtime.about().version
    if (written := _export(worker, job, key, export, timeout)).status != "ok":
        return written, version
    return _infer(runtime, job, export, worker.about(), written, timeout), version


def _export(
    worker: Worker, job: Job, key: object, export: Export, timeout: float, task: str = "steps.run"
) -> Reply:
    with exporter(export, worker.about()) as packages:
        (reply,) = worker.ask([WorkerRequest(task, job._replace(exporter=packages), {})], timeout, key)
    # Paddle2ONNX refuses a model by aborting, once it has printed why.
    if reply.signal == "SIGABRT" and job.path and (said := failures.errors_printed(job.path)):
        return Reply("unsupported" if failures.is_refusal(said) else "error", said)
    return reply


def _infer(runtime: Worker, job: Job, export: Export, about: About, written: Reply, timeout: float) -> Reply:
    """Runs the file that the job has `written`. `about` is that of the worker which wrote it."""
    exported = JobResult(*written.value)
    opening, steps = ("\n".join(lines) for lines in (export.opening, export.steps(about.version)))
    job = Job(opening, steps, job.inputs, (), job.seed, job.wide, job.route, True, "inferred", job.path)
    (reply,) = runtime.ask([WorkerRequest("steps.run", job, {})], timeout)
    if reply.status != "ok":
        return reply
    answer = JobResult(*reply.value)
    keys = exported.keys if len(exported.keys) == len(answer.keys) else answer.keys
    return reply._replace(value=answer._replace(keys=keys, artifacts=exported.artifacts))


@cache
def _own_environment() -> dict[str, str]:
    return Adapter().environment()


def _without_call(case: Case, target: Target) -> Outcome:
    if target == REFERENCE and case.op and operators.find(case.op).reference:
        values, here = operators.evaluate(case), _own_environment()
        return Outcome(target, "ok", "", values, np.__version__, "cpu", "eager", environment=here)
    if names := case.call_names(target.framework):
        advice = f"the case has two calls in {target.framework}; name one, as in {target.calling(names[0])}"
        return Outcome(target, "unsupported", advice)
    lack = f"{case.op} has no {target.framework} form for these arguments"
    return Outcome(target, "unsupported", lack if case.op else f"the case has no call.{target.framework}")
