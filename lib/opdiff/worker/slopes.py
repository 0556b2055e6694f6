"""One-sided finite differences of sum(upstream * outputs), in float64."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from . import steps
from .adapters.base import Adapter
from .failures import Unsupported
from .job import Job, JobResult
from .upstream import upstream
from .wire import widen

STEPS = (2.0**-14, 2.0**-18)  # coarse and fine
_LARGEST_MOVABLE = 2.0**24
_LARGEST_SCALE = 64
_BLOCK = 1 << 15


class Slopes(NamedTuple):
    """Along one probe, at one step size."""

    left: float
    right: float
    # The sums of each output's own lower and upper slope, since two kinks may cancel in the total.
    low: float
    high: float
    noise: float  # what rounding may have added


def real_view(array: np.ndarray) -> np.ndarray:
    """Flat, with each complex number as two real ones."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def magnitude(values: np.ndarray) -> np.ndarray:
    """What a step is scaled by. A softmax bends within a few units however far from zero it is, so steps
    stay short, and a value too large to take one stays where it is, like infinity and NaN."""
    sizes = np.abs(values)
    is_stuck = ~(sizes <= _LARGEST_MOVABLE)
    np.clip(sizes, 1, _LARGEST_SCALE, out=sizes)[is_stuck] = 0
    return sizes


def one_sided_slopes(
    adapter: Adapter, job: Job, position: int, elements: list, directions: list, claims: list, seconds: float
) -> list:
    """The Slopes of each step for each probe; None for a probe that would not have ended in time.

    `claims` has a range for each probe. Slopes within it confirm the gradient, and need no second step.
    """
    started, name = time.monotonic(), list(job.inputs)[position]
    inputs = {each: widen(x) for each, x in job.inputs.items()}
    point = real_view(inputs[name])

    def forward(moved: np.ndarray) -> JobResult:
        moved_inputs = {**inputs, name: moved.view(inputs[name].dtype).reshape(inputs[name].shape)}
        return steps.run(adapter, job._replace(inputs=moved_inputs), backward=False)

    answer = forward(point)
    inexact = [each for each, y in enumerate(answer.outputs) if y.dtype.kind in "fcV"]
    if not inexact or any(
        answer.outputs[each].dtype.name not in ("float64", "complex128") for each in inexact
    ):
        raise Unsupported("the call does not return float64 for float64 inputs")

    def joined(arrays: list) -> np.ndarray:
        parts = [real_view(arrays[each]) for each in inexact]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    weights = joined(
        [
            upstream(job.seed, n, y.shape, y.dtype.kind == "c")
            for y, n in zip(answer.outputs, answer.positions)
        ]
    )
    centre = joined(answer.outputs).copy()
    if not np.isfinite(centre).all():
        raise Unsupported("the output is not finite")
    largest, scale, moved = max(centre.max(initial=0), -centre.min(initial=0)), magnitude(point), point.copy()

    def measure(where: slice, offset: np.ndarray, step: float) -> Slopes:
        try:
            np.subtract(point[where], offset, out=moved[where])
            before = joined(forward(moved).outputs)
            np.add(point[where], offset, out=moved[where])
            return _slopes(before, centre, joined(forward(moved).outputs), weights, step, largest)
        except Exception:  # a step may leave the domain, or change the output's shape
            return Slopes(np.nan, np.nan, np.nan, np.nan, np.nan)
        finally:
            moved[where] = point[where]

    def stepped(number: int, step: float) -> Slopes:
        if number >= len(elements):
            return measure(slice(None), directions[number - len(elements)] * step * scale, step)
        at = elements[number]
        return measure(slice(at, at + 1), step * scale[at], step * scale[at])

    def probe(number: int) -> list:
        fine, (least, most) = stepped(number, STEPS[1]), claims[number]
        return [fine if least <= fine.low and fine.high <= most else stepped(number, STEPS[0]), fine]

    # The most urgent element and a direction come first, since together they see the most.
    rows: list = [None] * (len(elements) + len(directions))
    with np.errstate(all="ignore"):
        for number in sorted(range(len(rows)), key=lambda each: each not in (0, len(elements))):
            before = time.monotonic()
            rows[number] = probe(number)
            if 2 * time.monotonic() - before > started + seconds:
                break
    return rows


def _slopes(
    before: np.ndarray,
    centre: np.ndarray,
    after: np.ndarray,
    weights: np.ndarray,
    step: float,
    largest: float,
) -> Slopes:
    """In blocks that fit the cache. Most do not move with one element."""
    if not len(before) == len(centre) == len(after):
        raise ValueError("the output has another shape")
    sums = np.zeros(5)
    for block in (slice(start, start + _BLOCK) for start in range(0, len(centre), _BLOCK)):
        if (has_moved := (before[block] != centre[block]) | (after[block] != centre[block])).any():
            left, right = (
                (centre[block] - before[block]) * weights[block],
                (after[block] - centre[block]) * weights[block],
            )
            exposed = (np.abs(centre[block]) * has_moved).sum()
            sums += (
                left.sum(),
                right.sum(),
                np.minimum(left, right).sum(),
                np.maximum(left, right).sum(),
                exposed,
            )
    sums[-1] = np.finfo(float).eps * (
        sums[-1] + largest
    )  # an output that did not move may have swallowed the step
    return Slopes(*(sums / step).tolist())
