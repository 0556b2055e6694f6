"""Which of a paired layer's tensors stands for which of the baseline's."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from ...measure import relative_error
from .layouts import Layout, align, likeliest

SAME = 1e-5  # the error up to which two tensors are taken for the same one
_RELATED = 0.5  # the error below which two tensors are surely versions of one another


class Match(NamedTuple):
    slot: str
    baseline_slot: str
    error: float
    layout: Layout | None  # None if their sizes differ. The error is then infinite, unless they broadcast


def match(
    expected: dict[str, np.ndarray], actual: dict[str, np.ndarray], habit: Sequence[int], by_key: bool = False
) -> list[Match]:
    """By their values, then by their keys, then in order. `by_key` trusts the keys if both have the same."""

    def measured(slot: str, mate_slot: str) -> Match:
        a, b = expected[mate_slot], actual[slot]
        layout = likeliest(a.shape, b.shape, habit) if a.size == b.size else None
        error = relative_error(layout.apply(a), b) if layout else math.inf
        if not layout and (repeated := _repeated(a, b)) is not None and repeated <= SAME:
            error = repeated
        if layout and error > SAME and (best := align(a, b, habit)) and best != layout:
            layout, error = best, relative_error(best.apply(a), b)
        return Match(slot, mate_slot, error, layout)

    if len(expected) == len(actual) == 1:
        return [measured(*actual, *expected)]
    if by_key and expected.keys() == actual.keys():
        return [measured(slot, slot) for slot in actual]
    found: dict[str, Match] = {}
    for slot in actual:  # one tensor may serve as query, key and value
        alike = sorted(
            (key for key in expected if expected[key].size == actual[slot].size), key=lambda key: key != slot
        )
        used = {each.baseline_slot for each in found.values()}
        for key in sorted(alike, key=used.__contains__)[:8]:
            candidate = measured(slot, key)
            if candidate.error < (found[slot].error / 2 if slot in found else _RELATED):
                found[slot] = candidate
            if candidate.error < SAME:
                break
    for position, slot in enumerate(actual):
        used = {each.baseline_slot for each in found.values()}
        free = [key for key in expected if key not in used]
        alike = [key for key in free if expected[key].size == actual[slot].size]
        alike = [key for key in alike if is_mask(expected[key]) == is_mask(actual[slot])]
        first = [key for key in free[:1] if not position and key == next(iter(expected))]
        first += (
            [slot] if slot in free and expected.keys() == actual.keys() and "." in slot else []
        )  # a state
        if slot not in found and (keys := sorted(alike, key=lambda key: key != slot) or first):
            found[slot] = measured(slot, keys[0])
    return [found[slot] for slot in actual if slot in found]


def _repeated(a: np.ndarray, b: np.ndarray) -> float | None:
    """The error once the smaller is broadcast to the shape of the larger, if it can be."""
    try:
        shape = (a if a.size > b.size else b).shape
        return relative_error(np.broadcast_to(a, shape), np.broadcast_to(b, shape))
    except ValueError:
        return None


def is_mask(array: np.ndarray) -> bool:
    """Frameworks spell masks in many ways: true to keep, true to drop, 0 and 1, 0 and a large negative."""
    return not array.size or bool(((array == array.min()) | (array == array.max())).all())
