"""The same tensor with its axes in another order: channels first or last, batch first or time first."""

from __future__ import annotations

import itertools
import math
import operator
from functools import lru_cache
from typing import NamedTuple, Sequence

import numpy as np

from ...measure import relative_error
from ...packing import packable

_SAMPLE = 256
_MOST_AXES = 6
_CLEARLY_CLOSER = 0.5  # unrelated values are about 1.4 apart, and a rearrangement must do far better


@packable
class Layout(NamedTuple):
    """From the baseline's tensor to the other's: reshape to `split`, transpose by `axes`, reshape."""

    split: Sequence[int]
    axes: Sequence[int]
    shape: Sequence[int]

    def apply(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.split).transpose(self.axes).reshape(self.shape)

    def undo(self, array: np.ndarray) -> np.ndarray:
        return array.reshape([self.split[axis] for axis in self.axes]).transpose(
            np.argsort(self.axes).tolist()
        )

    @property
    def moves(self) -> bool:
        moved = [axis for axis in self.axes if self.split[axis] > 1]
        return moved != sorted(moved)


def align(baseline: np.ndarray, other: np.ndarray, habit: Sequence[int] = ()) -> Layout | None:
    """The layout that brings the two closest. Where values don't decide, `habit` are the likeliest axes."""
    if baseline.size != other.size:
        return None
    layouts = _layouts(baseline.shape, other.shape)
    if len(layouts) == 1 or not baseline.size:
        return layouts[0]
    usual = likeliest(baseline.shape, other.shape, habit)
    spots = np.arange(min(_SAMPLE, other.size), dtype=np.int64) * 1_000_003 % other.size
    sample = other.reshape(-1)[spots]
    errors = {
        x: relative_error(baseline.reshape(x.split).transpose(x.axes).flat[spots], sample) for x in layouts
    }
    close = [x for x in layouts if errors[x] <= 2 * min(errors.values()) + 1e-4]
    if len(close) > 1 and min(errors.values()) < 1e-4:  # a sparse tensor: the sample cannot tell
        errors = {x: relative_error(x.apply(baseline), other) for x in close[:24]}
    best = min(errors, key=errors.__getitem__)
    is_clear = errors[best] < _CLEARLY_CLOSER * min(1.0, errors.get(usual, 1.0))
    return best if is_clear else usual


def likeliest(source: tuple, target: tuple, habit: Sequence[int] = ()) -> Layout:
    """Going by the shapes alone."""
    layouts = _layouts(source, target)
    fitting = [x for x in layouts if tuple(x.split[axis] for axis in x.axes) == target] or layouts
    return next((x for x in layouts if tuple(x.axes) == tuple(habit)), fitting[0])


@lru_cache(maxsize=1024)
def _layouts(source: tuple, target: tuple) -> list[Layout]:
    """A plain reshape comes first. Any other may only merge neighbouring axes once they are in order."""
    found = {(): Layout(source, tuple(range(len(source))), target)}
    for axes in _orders(source):
        if _merges([source[axis] for axis in axes], target):
            found.setdefault(_effect(source, axes), Layout(source, axes, target))
    for axes in _orders(target) if len(target) > len(source) else ():
        split = tuple(target[axis] for axis in axes)
        if _merges(split, source) and _effect(target, axes):
            found[("split", *axes)] = Layout(split, tuple(np.argsort(axes).tolist()), target)  # type: ignore[index]
    return list(found.values())


def _orders(shape: tuple) -> list[tuple]:
    return list(itertools.permutations(range(len(shape)))) if len(shape) <= _MOST_AXES else []


def _effect(shape: tuple, axes: tuple) -> tuple:
    moved = tuple(axis for axis in axes if shape[axis] > 1)
    return () if list(moved) == sorted(moved) else moved


def _merges(fine: Sequence[int], coarse: Sequence[int]) -> bool:
    ends = {1, *itertools.accumulate(fine, operator.mul)}
    return math.prod(fine) == math.prod(coarse) and set(itertools.accumulate(coarse, operator.mul)) <= ends
