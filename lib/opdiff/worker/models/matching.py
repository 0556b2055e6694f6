"""Which of a paired layer's tensors stands for which of the baseline's."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from ..measure import relative_error
from .layouts import Layout, align, likeliest
from .values import is_mask

SAME = 1e-5  # the error up to which two tensors are taken for the same one
_RELATED = 0.5  # the error below which two tensors are surely versions of one another


class Match(NamedTuple):
    slot: str
    mate_slot: str
    error: float
    layout: Layout | None  # None if their sizes differ. The error is then infinite, unless they broadcast


def match(
    due: dict[str, np.ndarray], got: dict[str, np.ndarray], habit: Sequence[int], by_key: bool = False
) -> list[Match]:
    """By their values, then by their keys, then in order. `by_key` trusts the keys if both have the same."""

    def measured(slot: str, mate_slot: str) -> Match:
        a, b = due[mate_slot], got[slot]
        layout = likeliest(a.shape, b.shape, habit) if a.size == b.size else None
        error = relative_error(layout.apply(a), b) if layout else math.inf
        if not layout and (repeated := _repeated(a, b)) is not None and repeated <= SAME:
            error = repeated
        if layout and error > SAME and (best := align(a, b, habit)) and best != layout:
            layout, error = best, relative_error(best.apply(a), b)
        return Match(slot, mate_slot, error, layout)

    if len(due) == len(got) == 1:
        return [measured(*got, *due)]
    if by_key and due.keys() == got.keys():
        return [measured(slot, slot) for slot in got]
    found: dict[str, Match] = {}
    for slot in got:  # one tensor may serve as query, key and value
        alike = sorted((key for key in due if due[key].size == got[slot].size), key=lambda key: key != slot)
        used = {each.mate_slot for each in found.values()}
        for key in sorted(alike, key=used.__contains__)[:8]:
            candidate = measured(slot, key)
            if candidate.error < (found[slot].error / 2 if slot in found else _RELATED):
                found[slot] = candidate
            if candidate.error < SAME:
                break
    for position, slot in enumerate(got):
        used = {each.mate_slot for each in found.values()}
        free = [key for key in due if key not in used]
        alike = [key for key in free if due[key].size == got[slot].size]
        alike = [key for key in alike if is_mask(due[key]) == is_mask(got[slot])]
        first = [key for key in free[:1] if not position and key == next(iter(due))]
        first += [slot] if slot in free and due.keys() == got.keys() and "." in slot else []  # a state
        if slot not in found and (keys := sorted(alike, key=lambda key: key != slot) or first):
            found[slot] = measured(slot, keys[0])
    return [found[slot] for slot in got if slot in found]


def _repeated(a: np.ndarray, b: np.ndarray) -> float | None:
    """The error once the smaller is broadcast to the shape of the larger, if it can be."""
    try:
        shape = (a if a.size > b.size else b).shape
        return relative_error(np.broadcast_to(a, shape), np.broadcast_to(b, shape))
    except ValueError:
        return None
