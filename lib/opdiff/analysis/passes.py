"""Find the optimisation pass of Paddle Inference or ONNX Runtime whose removal cures a failure."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from ..backends import projects, route_of
from ..backends.context import Context
from ..core.case import Case
from ..core.target import Target
from ..execution import jobs, pool, runner, scratch
from ..execution.launch import Launch
from ..execution.process import WorkerRequest
from ..worker.job import Job


def curing(target: Target, cures: Callable[[Sequence[str]], bool], said: str, timeout: float) -> str | None:
    """The name of such a pass. Of two, it is the later, since an early one often only prepares for it.

    `cures` tells whether the failure goes without these passes. `said` is the target's error, if it failed.
    """
    passes = _listed(target, timeout)
    if not passes or not cures(passes):
        return None
    # A runtime that fails often names the pass that it was in.
    if named := next((name for name in passes if re.search(rf"\b{name}\b", said) and cures([name])), None):
        return named
    count = 1 + bisect_left(range(1, len(passes)), True, key=lambda count: cures(passes[-count:]))
    return passes[-count] if count == 1 or cures([passes[-count]]) else None


def are_the_projects(target: Target, project: str | None) -> bool:
    """Whether this project owns the passes that the target runs."""
    export = route_of(target).export
    return project == (export.runtime.project if export else projects.of(target)).name


def _listed(target: Target, timeout: float) -> list[str]:
    """The passes that the target's predictor or runtime runs, in their order."""
    if (export := route_of(target).export) and export.runtime.without_optimisers:
        listing = WorkerRequest("models.exports.optimisers.listed", Job(""), {})
        runtime = runner.runtime_worker(target, export)
        (reply,) = runtime.ask([listing], timeout)
        runtime.refresh()  # since its output now goes nowhere
        return reply.value or []
    if route_of(target).readback != "predictor":
        return []
    worker = pool.worker(Launch.of(target))
    context = Context(
        Case({"x": np.ones(1, "float32")}, {target.framework: "x * 2"}), target, worker.about().version
    )
    with scratch.folder() as folder:
        request = WorkerRequest(
            "models.exports.passes.listed", jobs.of(context, os.path.join(folder, "model")), {}
        )
        return worker.ask([request], timeout, key=object())[0].value or []
