"""Where finite differences look."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..worker.measure import CHUNK, Tolerance, gaps_and_scales
from ..worker.slopes import magnitude, real_view

_ELEMENT_BUDGET = 4_000_000  # elements probed × elements of input
_MOST_ELEMENTS, _MOST_IN_BRIEF, _FEWEST_ELEMENTS, _DIRECTIONS = 96, 8, 2, 3


class Probes(NamedTuple):
    """The places at which a gradient is checked.

    All targets share them, so that one can vouch for another.
    """

    elements: list[int]  # flat positions, with a complex number counted as two
    directions: list[np.ndarray]
    suspects: int  # how many of the leading elements are ones where the gradients differ


def choose(case: Case, name: str, gradients: Sequence[np.ndarray], brief: bool) -> Probes:
    """Picks every element of a small input, or the most urgent, a sample and some directions of a large one.

    A `brief` look takes only a few elements, and so accuses nobody whom the full one would not.
    """
    generator, x = np.random.default_rng(case.seed), case.inputs[name]
    affordable = _ELEMENT_BUDGET // max(1, sum(each.size for each in case.inputs.values()))
    budget = int(np.clip(affordable, _FEWEST_ELEMENTS, _MOST_IN_BRIEF if brief else _MOST_ELEMENTS))
    shortlists = [
        _shortlist(case, x, gradients, start, budget, generator) for start in range(0, x.size, CHUNK)
    ]
    if not shortlists:
        return Probes([], [], 0)
    places, urgency = (np.concatenate(each) for each in zip(*shortlists, strict=True))
    kept = _pick(urgency, budget, generator)
    if brief:  # where the gradients agree, a probe accuses nobody, and only shows that the check works
        kept = kept[: np.count_nonzero(urgency[kept]) + _FEWEST_ELEMENTS]
    is_sample = x.size > CHUNK or len(kept) < np.count_nonzero(magnitude(real_view(dtypes.widen(x))))
    count = min(max(affordable, 1), _DIRECTIONS) if is_sample and not brief else 0
    size = x.size * (2 if x.dtype.kind == "c" else 1)
    directions = [generator.integers(0, 2, size, np.int8) * 2 - 1 for _ in range(count)]
    return Probes(places[kept].tolist(), directions, int(np.count_nonzero(urgency[kept])))


@np.errstate(all="ignore")
def _shortlist(
    case: Case,
    x: np.ndarray,
    gradients: Sequence[np.ndarray],
    start: int,
    budget: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The places in one chunk that may be probed, and how far the gradients differ there."""
    chunk, parts = slice(start, start + CHUNK), 2 if x.dtype.kind == "c" else 1
    urgency = np.zeros(len(x.reshape(-1)[chunk]))
    for position, gradient in enumerate(each.reshape(-1)[chunk] for each in gradients):
        if position:
            gaps, scales = gaps_and_scales(gradients[0].reshape(-1)[chunk], gradient)
            is_allowed = Tolerance.of(gradient.dtype, case.rtol, case.atol).allows(gaps, scales)
            urgency = np.maximum(urgency, np.where(is_allowed, 0, gaps))
        urgency[~np.isfinite(gradient)] = np.inf
    movable = np.flatnonzero(magnitude(real_view(dtypes.widen(x.reshape(-1)[chunk]))))
    urgency = np.repeat(urgency, parts)[movable]
    kept = _pick(urgency, budget, generator)
    return start * parts + movable[kept], urgency[kept]


def _pick(urgency: np.ndarray, budget: int, generator: np.random.Generator) -> np.ndarray:
    """The most urgent first. Where many differ, half are the worst and half a sample."""
    suspects, others = np.flatnonzero(urgency), np.flatnonzero(urgency == 0)
    if len(suspects) > budget:
        order = np.argpartition(-urgency[suspects], budget // 2)
        sample = generator.choice(order[budget // 2 :], budget - budget // 2, replace=False)
        suspects = suspects[np.concatenate([order[: budget // 2], sample])]
    others = generator.choice(others, min(len(others), budget - len(suspects)), replace=False)
    return np.concatenate([suspects[np.argsort(-urgency[suspects], kind="stable")], np.sort(others)])
