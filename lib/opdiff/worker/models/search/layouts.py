"""The same tensor with its axes in another order: channels first or last, batch first or time first."""

from __future__ import annotations

import itertools
import math
import operator
from functools import lru_cache
from typing import Hashable, NamedTuple, Sequence, Tuple

import numpy as np

from ...measure import relative_error
from ...packing import packable

Shape = Tuple[int, ...]

_SAMPLE = 256  # elements by which the layouts are told apart
_STRIDE = 1_000_003  # a prime, which spreads the sample over every axis
_MOST_AXES = 6  # beyond these there are too many orders to try
_MOST_TRIED_WHOLE = 24  # layouts, where the sample cannot tell
_SAME = 1e-4  # the error up to which a layout fits the sample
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
        """Whether it changes the order of the elements, which a plain reshape does not."""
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
    spots = np.arange(min(_SAMPLE, other.size), dtype=np.int64) * _STRIDE % other.size
    sample = other.reshape(-1)[spots]
    errors = {
        x: relative_error(baseline.reshape(x.split).transpose(x.axes).flat[spots], sample) for x in layouts
    }
    close = [x for x in layouts if errors[x] <= 2 * min(errors.values()) + _SAME]
    if len(close) > 1 and min(errors.values()) < _SAME:  # a sparse tensor: the sample cannot tell
        errors = {x: relative_error(x.apply(baseline), other) for x in close[:_MOST_TRIED_WHOLE]}
    best = min(errors, key=errors.__getitem__)
    is_clear = errors[best] < _CLEARLY_CLOSER * min(1.0, errors.get(usual, 1.0))
    return best if is_clear else usual


def likeliest(source: Shape, target: Shape, habit: Sequence[int] = ()) -> Layout:
    """The likeliest layout by the shapes alone: the habitual one if it is possible, else the plainest."""
    layouts = _layouts(source, target)
    # Into more axes, only a split that also transposes would seem to fit, and a plain reshape is likelier.
    has_its_rank = layouts if len(source) == len(target) else []
    fitting = [x for x in has_its_rank if tuple(x.split[axis] for axis in x.axes) == target] or layouts
    return next((x for x in layouts if tuple(x.axes) == tuple(habit)), fitting[0])


@lru_cache(maxsize=1024)
def _layouts(source: Shape, target: Shape) -> list[Layout]:
    """Every layout from one shape to the other, with a plain reshape first.

    Any other may only merge neighbouring axes once they are in order.
    """
    found: dict[Hashable, Layout] = {(): Layout(source, tuple(range(len(source))), target)}
    for axes in _orders(source):
        if _merges([source[axis] for axis in axes], target):
            found.setdefault(_effect(source, axes), Layout(source, axes, target))
    for axes in _orders(target) if len(target) > len(source) else ():
        split = tuple(target[axis] for axis in axes)
        if _merges(split, source) and _effect(target, axes):
            found[("split", *axes)] = Layout(split, tuple(np.argsort(axes).tolist()), target)
    return list(found.values())


def _orders(shape: Shape) -> list[Shape]:
    return list(itertools.permutations(range(len(shape)))) if len(shape) <= _MOST_AXES else []


def _effect(shape: Shape, axes: Shape) -> Shape:
    """The order in which the axes longer than 1 end up. It is empty if they stay in their order."""
    moved = tuple(axis for axis in axes if shape[axis] > 1)
    return () if list(moved) == sorted(moved) else moved


def _merges(fine: Sequence[int], coarse: Sequence[int]) -> bool:
    """Whether merging neighbouring axes of the first shape can give the second."""
    ends = {1, *itertools.accumulate(fine, operator.mul)}
    return math.prod(fine) == math.prod(coarse) and set(itertools.accumulate(coarse, operator.mul)) <= ends
