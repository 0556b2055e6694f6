"""Find the optimisation pass of Paddle Inference whose removal cures a cause."""

import os
from collections.abc import Iterator, Sequence

from ...backends import route_of
from ...backends.context import Context
from ...core.target import Target
from ...execution import jobs, pool, scratch
from ...execution.launch import Launch
from ...execution.process import Request
from ..result.hints import CuredWithoutPass
from .program import Program, simplest_case
from .search import FailingSpan, fewest


def curing(program: Program, cause: FailingSpan) -> Iterator[CuredWithoutPass]:
    """A hint, if either target has such a pass. Where one target fails, only its passes are tried."""
    failed = cause.gap.failed
    sides = [cause.gap.outcomes.index(failed)] if failed else [1, 0]
    for side in sides:
        if name := _curing(program, cause, side):
            yield CuredWithoutPass(str(program.bench.targets[side]), name)
            return


def _curing(program: Program, cause: FailingSpan, side: int) -> str | None:
    """The name of such a pass. Of two, it is the later, since an early one often only prepares for it."""

    def cures(removed: Sequence[str]) -> bool:
        return program.is_cured(cause.span, cause.gap, side, removed)

    passes = _passes(program.bench.targets[side], program.bench.timeout)
    if not passes or not cures(passes):
        return None
    count = fewest(range(1, len(passes) + 1), lambda count: cures(passes[-count:]))
    return passes[-count] if count == 1 or cures([passes[-count]]) else None


def _passes(target: Target, timeout: float) -> list[str]:
    """The passes that the target's predictor runs, in their order."""
    if route_of(target).readback != "predictor":
        return []
    worker = pool.worker(Launch.of(target))
    context = Context(simplest_case(target), target, worker.about().version)
    with scratch.folder() as folder:
        request = Request("models.exports.passes.listed", jobs.of(context, os.path.join(folder, "model")), {})
        return worker.ask([request], timeout, key=object())[0].value or []
