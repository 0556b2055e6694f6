"""Find the optimisation pass of Paddle Inference or ONNX Runtime whose removal cures a cause."""

import os
import re
from collections.abc import Iterator, Sequence

from ...backends import route_of
from ...backends.context import Context
from ...core.target import Target
from ...execution import jobs, pool, runner, scratch
from ...execution.launch import Launch
from ...execution.process import WorkerRequest
from ...worker.job import Job
from ..result.hints import CuredWithoutPass, Hint
from ..result.of_files import CuredWithoutOptimiser
from .program import Program, simplest_case
from .search import FailingSpan, fewest


def curing(program: Program, cause: FailingSpan) -> Iterator[Hint]:
    """A hint, if either target has such a pass. Where one target fails, only its passes are tried."""
    failed = cause.gap.failed
    sides = [cause.gap.outcomes.index(failed)] if failed else [1, 0]
    for side in sides:
        if name := _curing(program, cause, side):
            target = program.bench.targets[side]
            yield (CuredWithoutOptimiser if route_of(target).export else CuredWithoutPass)(str(target), name)
            return


def _curing(program: Program, cause: FailingSpan, side: int) -> str | None:
    """The name of such a pass. Of two, it is the later, since an early one often only prepares for it."""

    def cures(removed: Sequence[str]) -> bool:
        return program.is_cured(cause.span, cause.gap, side, removed)

    passes = _passes(program.bench.targets[side], program.bench.timeout)
    if not passes or not cures(passes):
        return None
    # A runtime that fails often names the pass that it was in.
    said = cause.gap.failed.detail if cause.gap.failed else ""
    if named := next((name for name in passes if re.search(rf"\b{name}\b", said) and cures([name])), None):
        return named
    count = fewest(range(1, len(passes) + 1), lambda count: cures(passes[-count:]))
    return passes[-count] if count == 1 or cures([passes[-count]]) else None


def _passes(target: Target, timeout: float) -> list[str]:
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
    context = Context(simplest_case(target), target, worker.about().version)
    with scratch.folder() as folder:
        request = WorkerRequest(
            "models.exports.passes.listed", jobs.of(context, os.path.join(folder, "model")), {}
        )
        return worker.ask([request], timeout, key=object())[0].value or []
