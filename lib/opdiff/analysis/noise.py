"""How a result moves from run to run: on a GPU, whose atomic adds come in any order, or when exported."""

import math

import numpy as np

from .. import backends
from ..core import dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..execution import runner
from ..worker.measure import Tolerance, agree

RERUNS = 8
MARGIN = 4  # a few runs seldom show the extremes


def spread(case: Case, outcome: Outcome, timeout: float) -> dict[Name, float]:
    """The largest change in each tensor that changes. Empty on a CPU."""
    if not outcome.ok or outcome.target.device == "cpu":
        return {}
    changes: dict[Name, float] = {}
    for _ in range(RERUNS):
        for name, y in runner.run(case, outcome.target, timeout).tensors.items():
            if name in outcome.tensors and (change := gap(y, outcome[name])):
                changes[name] = max(change, changes.get(name, 0))
    return changes


def between_exports(case: Case, outcome: Outcome, timeout: float) -> set[Name]:
    """Names the tensors that a runtime gives otherwise when the case is exported again.

    A converter that reads memory which it never set may repeat itself in one process, so a fresh one is tried
    too. What it reads may be tiny, so each element is held against its own size.
    """
    route = backends.route_of(outcome.target)
    if (
        not outcome.ok
        or outcome.target.device != "cpu"
        or not (route.export or route.readback == "predictor")
    ):
        return set()
    for is_fresh in (False, True, False):
        if is_fresh:
            runner.refresh(outcome.target)
        again = runner.run(case, outcome.target, timeout).tensors
        pairs = ((name, y, again[name]) for name, y in outcome.tensors.items() if name in again)
        if changed := {name for name, a, b in pairs if not agree(a, b, Tolerance.of(a.dtype, atol=0.0))}:
            return changed
    return set()


def gap(a: np.ndarray, b: np.ndarray) -> float:
    """The largest difference. Infinite if the shapes differ, or a NaN meets a number."""
    if a.shape != b.shape:
        return math.inf
    a, b = (dtypes.widen(x) if dtypes.is_inexact(x.dtype) else x.astype(float) for x in (a, b))
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(a[differs] - b[differs])
    return float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=0))
