"""Find which of the baseline's tensors each input or output of a paired layer stands for."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from ...measure import relative_error
from .layouts import Layout, align, likeliest

SAME = 1e-5  # the error up to which two tensors are taken for the same one
_RELATED = 0.5  # the error below which two tensors are surely versions of one another
_MOST_TRIED = 8  # of the baseline's tensors, for each of the other's


class Match(NamedTuple):
    """A tensor of the other's and one of the baseline's, each by its key."""

    slot: str
    baseline_slot: str
    error: float
    layout: Layout | None  # None if their sizes differ. The error is then infinite, unless they broadcast


def match(
    expected: dict[str, np.ndarray], actual: dict[str, np.ndarray], habit: Sequence[int], by_key: bool = False
) -> list[Match]:
    """Pair the tensors by their values, then by their keys, then in order.

    `habit` is the order of axes that the other model has had so far. With `by_key`, the keys are trusted if
    both sides have the same ones.
    """

    def measured(slot: str, baseline_slot: str) -> Match:
        return Match(slot, baseline_slot, *_measured(expected[baseline_slot], actual[slot], habit))

    if len(expected) == len(actual) == 1:
        return [measured(*actual, *expected)]
    if by_key and expected.keys() == actual.keys():
        return [measured(slot, slot) for slot in actual]
    found: dict[str, Match] = {}
    for slot in actual:
        # One that is used already is tried last, since a tensor may serve as query, key and value.
        used = {each.baseline_slot for each in found.values()}
        of_its_size = [key for key in expected if expected[key].size == actual[slot].size]
        for key in sorted(of_its_size, key=lambda key: (key in used, key != slot))[:_MOST_TRIED]:
            candidate = measured(slot, key)
            to_beat = found[slot].error / 2 if slot in found else _RELATED
            if candidate.error < to_beat:
                found[slot] = candidate
            if candidate.error < SAME:
                break
    for slot in actual:
        if slot not in found:
            used = {each.baseline_slot for each in found.values()}
            guess = _without_values(expected, actual, slot, [key for key in expected if key not in used])
            if guess is not None:
                found[slot] = measured(slot, guess)
    return [found[slot] for slot in actual if slot in found]


def _without_values(
    expected: dict[str, np.ndarray], actual: dict[str, np.ndarray], slot: str, free: list[str]
) -> str | None:
    """Of the baseline's `free` keys, the likeliest for a tensor whose values resemble none of them."""
    array = actual[slot]
    alike = [
        key for key in free if expected[key].size == array.size and is_mask(expected[key]) == is_mask(array)
    ]
    if alike:
        return slot if slot in alike else alike[0]
    if free and slot == next(iter(actual)) and free[0] == next(iter(expected)):
        return free[0]
    is_part_of_a_state = "." in slot and expected.keys() == actual.keys()
    return slot if slot in free and is_part_of_a_state else None


def _measured(expected: np.ndarray, actual: np.ndarray, habit: Sequence[int]) -> tuple[float, Layout | None]:
    """The error in the layout that fits best. Others are tried only if the usual one is off."""
    if expected.size != actual.size:
        repeated = _repeated(expected, actual)
        return (repeated if repeated is not None and repeated <= SAME else math.inf), None
    layout = likeliest(expected.shape, actual.shape, habit)
    error = relative_error(layout.apply(expected), actual)
    if error > SAME and (best := align(expected, actual, habit)) and best != layout:
        return relative_error(best.apply(expected), actual), best
    return error, layout


def _repeated(a: np.ndarray, b: np.ndarray) -> float | None:
    """The error once the smaller is broadcast to the shape of the larger, if it can be."""
    try:
        shape = (a if a.size > b.size else b).shape
        return relative_error(np.broadcast_to(a, shape), np.broadcast_to(b, shape))
    except ValueError:
        return None


def is_mask(array: np.ndarray) -> bool:
    """Whether the array holds at most two different values.

    Frameworks spell masks in many ways: true to keep, true to drop, 0 and 1, or 0 and a large negative.
    """
    return not array.size or bool(((array == array.min()) | (array == array.max())).all())
