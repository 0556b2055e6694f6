"""Find the optimisation pass of Paddle Inference or ONNX Runtime whose removal cures a cause."""

from collections.abc import Iterator
from functools import partial

from ...analysis import passes
from ...backends import route_of
from ..result.hints import CuredWithoutPass, Hint
from ..result.of_files import CuredWithoutOptimiser
from .program import Program
from .search import FailingSpan


def curing(program: Program, cause: FailingSpan) -> Iterator[Hint]:
    """A hint, if either target has such a pass. Where one target fails, only its passes are tried."""
    failed = cause.gap.failed
    sides = [cause.gap.outcomes.index(failed)] if failed else [1, 0]
    for side in sides:
        target, cures = program.bench.targets[side], partial(program.is_cured, cause.span, cause.gap, side)
        if name := passes.curing(target, cures, failed.detail if failed else "", program.bench.timeout):
            yield (CuredWithoutOptimiser if route_of(target).export else CuredWithoutPass)(str(target), name)
            return
