"""Differences that undo each other, such as a loss that is scaled up and gradients that are scaled down.

A place must matter. If the two runs really update their weights alike, these are only other spellings.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...worker.measure import limits
from . import hints, notes, update_hints
from .findings import TrainingObservation, TwoRuns


def excuse(comparison: TwoRuns, curves: Mapping[str, Any]) -> bool:
    """Turn them into a note. Returns whether a step's batch is merely split otherwise."""
    own = [each for each in comparison.findings if each.stage in ("loss", "gradient", "update")]
    is_split = any(isinstance(each.hint, hints.OtherAccumulation) for each in own)
    excused = _reciprocal(own)
    if (is_split or _should_show(own)) and move_alike(curves, max(each.step for each in own) + 2):
        excused = [x for x in own if x.stage != "update" or (x.error or 0) > limits.PLAIN_ERROR]
        excused = [x for x in own if x.hint in {each.hint for each in excused}]
    if excused:
        comparison.findings[:] = [each for each in comparison.findings if each not in excused]
        comparison.remarks.append(notes.OtherSpelling(tuple(dict.fromkeys(each.hint for each in excused))))
    return any(isinstance(each.hint, hints.OtherAccumulation) for each in excused)


def _should_show(findings: list[TrainingObservation]) -> bool:
    """Whether an update differs plainly, and an earlier stage has a difference that might undo that."""
    is_plain = any(x.stage == "update" and (x.error or 0) > limits.PLAIN_ERROR for x in findings)
    return is_plain and any(each.stage != "update" for each in findings)


def move_alike(curves: Mapping[str, Any], steps: int) -> bool:
    """Whether the weights stay together, measured by how far they have come, in the first steps."""
    gaps, ways = curves["distance"][:steps], curves["travelled"][:steps]
    return bool(ways.any() and np.all(gaps <= limits.SAME_GRADIENT * ways))


def _reciprocal(findings: list[TrainingObservation]) -> list[TrainingObservation]:
    """A factor on the loss and its inverse on the gradients cancel, whatever else the runs draw."""
    scaled = [x for x in findings if isinstance(x.hint, hints.GradientsScaled) and x.hint.is_at_the_loss]
    for hint in {each.hint for each in findings if isinstance(each.hint, update_hints.OtherClipping)}:
        own, theirs = ([x for x in side if x.kind != "factor"] for side in (hint.clips, hint.expected))
        factors = [
            math.prod(x.limit for x in side if x.kind == "factor") for side in (hint.clips, hint.expected)
        ]
        for each in scaled:
            assert isinstance(each.hint, hints.GradientsScaled)
            if own == theirs and math.isclose(
                each.hint.factor * factors[0], factors[1], rel_tol=limits.SAME_GRADIENT
            ):
                return [x for x in findings if x.hint in (hint, each.hint)]
    return []
