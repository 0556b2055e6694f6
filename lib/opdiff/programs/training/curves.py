"""How two training runs drift apart: their losses, and the distance of each parameter, in every step."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...worker.measure import limits
from . import notes
from .findings import ParameterPair, TwoRuns
from .run import TrainingRun


def of(comparison: TwoRuns, names: Mapping[str, str]) -> dict[str, Any]:
    """Plain arrays and names, which a saved result keeps. A distance is relative to the baseline's norm."""
    baseline, other = comparison.runs
    steps = min(baseline.steps, other.steps)
    pairs = _updated(comparison)
    gaps, sizes, ways = np.full((3, len(pairs), steps), np.nan)
    for row, pair in enumerate(pairs):
        start = pair.link.baseline.cut(baseline.values(baseline.moves[pair.baseline][0].before))
        for a, b in zip(baseline.moves[pair.baseline], other.moves[pair.other], strict=False):
            if a.update.step < steps:
                expected = pair.link.baseline.cut(baseline.values(a.after))
                ways[row, a.update.step] = np.linalg.norm(expected - start)
                gap = expected - pair.link.as_baseline(other.values(b.after))
                gaps[row, a.update.step], sizes[row, a.update.step] = (
                    np.linalg.norm(gap),
                    np.linalg.norm(expected),
                )
    has_several = len({pair.baseline.model for pair in pairs}) > 1
    owners = [f"{names.get(x.baseline.model, '')} " * has_several for x in pairs]
    return {
        "losses": [_losses(run) for run in comparison.runs],
        "parameters": [
            (owner + pair.baseline.name).strip() for owner, pair in zip(owners, pairs, strict=True)
        ],
        "distances": np.where(gaps == 0, 0, gaps / sizes),
        "distance": np.sqrt(np.nansum(gaps**2, 0) / np.nansum(sizes**2, 0)),
        "travelled": np.sqrt(
            np.nansum(ways**2, 0) / np.nansum(sizes**2, 0)
        ),  # by the baseline, from its start
    }


def marks(comparison: TwoRuns) -> np.ndarray:
    """The first step in which a cause was found at each of those parameters, or -1."""
    firsts = {x.pair: x.step for x in sorted(comparison.findings, key=lambda each: -each.step)}
    return np.array([firsts.get(pair, -1) for pair in _updated(comparison)], int)


def _updated(comparison: TwoRuns) -> list[ParameterPair]:
    baseline, other = comparison.runs
    return [x for x in comparison.pairs if x.baseline in baseline.moves and x.other in other.moves]


def _losses(run: TrainingRun) -> np.ndarray:
    """That of a step is the sum over its backward passes."""
    by_step: dict[int, float] = defaultdict(float)
    for backward in run.backwards:
        by_step[backward.step] += math.nan if backward.loss is None else backward.loss
    return np.array([by_step.get(step, math.nan) for step in range(max(by_step, default=-1) + 1)])


def as_rounding(curves: Mapping[str, Any]) -> notes.DriftIsRounding | None:
    """The drift of two runs in which nothing else differs, with the power of the steps that it grows by."""
    distance = curves["distance"]
    if not distance.size or not np.isfinite(distance).all():
        return None
    steps = np.flatnonzero(distance > 0)
    growth = np.polyfit(np.log(steps + 1), np.log(distance[steps]), 1)[0] if steps.size > 1 else 0.0
    before = np.maximum(np.r_[0, distance[:-1]], limits.PRECISIONS["float32"].eps)
    jump = next(map(int, np.flatnonzero(distance > limits.NUDGE_FACTOR * before)), None)
    furthest = "" if jump is None else curves["parameters"][np.nanargmax(curves["distances"][:, jump])]
    return notes.DriftIsRounding(
        distance.size, float(distance[0]), float(distance[-1]), float(growth), jump, furthest
    )
