"""What makes one case simpler than another, and the candidates that shrinking tries.

An edit of `analysis.edits` undoes one named trait. A pass here has no such aim: it offers many changes, of
which shrinking takes any that makes the case cheaper to read.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..worker.upstream import upstream
from . import telling
from .edits import Changes, arguments, changed

Axis = tuple[str, int]  # an input, and one of its axes

_CORNER_SIDES = (2, 3, 4)  # to which `fresh_start` crops an input
_FLAT_VALUES = (0, 1, -1, 0.5)  # with which it fills another
_MOST_AXES_IN_ANY_SUBSET = 6  # of more axes of one size, only single ones, pairs and all are cut together
_PIECES = (4, 16)  # an axis is split into so many, to drop one from its middle


def complexity(case: Case) -> tuple[float, ...]:
    """Smaller is simpler. Every accepted step lowers it, so shrinking ends."""
    return (
        sum(x.size for x in case.inputs.values()),
        len(case.inputs) + len(case.grad),
        len(case.attrs),
        sum(map(_attribute_cost, case.attrs.values())),
        telling.cost(case.inputs),
        bool(case.grad) and case.seed != seed_of_unit_upstream(),
    )


def candidates(case: Case, one_pass: Callable[[Case], Iterator[Changes]]) -> Iterator[Case]:
    """The valid, simpler cases that one of the `PASSES` gives."""
    current = complexity(case)
    for changes in one_pass(case):
        if (candidate := changed(case, changes)) and complexity(candidate) < current:
            yield candidate


def more_telling(case: Case) -> Iterator[Case]:
    """Cases that are a little larger than this one, so that no input is all zeros."""
    for inputs in telling.with_company(case.inputs):
        if candidate := changed(case, {"inputs": inputs}):
            yield candidate


def fewer_parts(case: Case) -> Iterator[Changes]:
    """Ask for fewer gradients, leave out inputs, and make the upstream gradient 1."""
    for name in case.grad:
        yield {"grad": tuple(other for other in case.grad if other != name)}
    words = set(re.findall(r"\w+", " ".join([*case.calls.values(), *case.setups.values()])))
    for name in case.inputs:
        if case.op or name not in words:
            yield arguments.without(case, name)
    if case.grad:
        yield {"seed": seed_of_unit_upstream()}


def smaller_shapes(case: Case) -> Iterator[Changes]:
    """Coarse cuts of every axis come before fine cuts of any."""
    ties = list(_ties(case))
    plans = [_kept_positions(min(case.inputs[name].shape[axis] for name, axis in tie)) for tie in ties]
    for cuts in itertools.zip_longest(*plans):
        for tie, kept in zip(ties, cuts, strict=True):
            if kept is not None:
                yield from _cut(case, tie, kept)


def fresh_start(case: Case) -> Iterator[Changes]:
    """Crop one input and flatten another at once: coordinates mean something else in a smaller image."""
    floats = [name for name, x in case.inputs.items() if dtypes.is_inexact(x.dtype)]
    for side, (cropped, flattened) in itertools.product(_CORNER_SIDES, itertools.permutations(floats, 2)):
        x, other = case.inputs[cropped], case.inputs[flattened]
        if max(x.shape, default=0) > side:
            corner = x[(slice(side),) * x.ndim].copy()
            for content, value in itertools.product((corner, telling.counting(corner)), _FLAT_VALUES):
                yield {"inputs": {**case.inputs, cropped: content, flattened: np.full_like(other, value)}}


def plainer_values(case: Case) -> Iterator[Changes]:
    return ({"inputs": inputs} for inputs in telling.edits(case.inputs))


def plainer_attributes(case: Case) -> Iterator[Changes]:
    for name, value in case.attrs.items():
        yield arguments.without(case, name)
        for plainer in _plainer(value):
            yield {"attrs": {**case.attrs, name: plainer}}


PASSES = (fewer_parts, smaller_shapes, fresh_start, plainer_attributes, plainer_values)


def _ties(case: Case) -> Iterator[tuple[Axis, ...]]:
    """Sets of axes that may have to shrink in step: those of one size, or of sizes one apart."""
    by_size: dict[int, list[Axis]] = defaultdict(list)
    for name, x in case.inputs.items():
        for axis, size in enumerate(x.shape):
            by_size[size].append((name, axis))
    for size in sorted((size for size in by_size if size > 1), reverse=True):
        axes = by_size[size]
        counts = range(1, len(axes) + 1) if len(axes) <= _MOST_AXES_IN_ANY_SUBSET else (1, 2, len(axes))
        subsets = [subset for count in counts for subset in itertools.combinations(axes, count)]
        aligned = [tuple(each for each in axes if each[1] == axis) for _, axis in axes]
        yield from dict.fromkeys([tuple(axes), *aligned, *subsets])
        yield from (pair for pair in itertools.product(axes, by_size.get(size + 1, ())))


def _kept_positions(size: int) -> Iterator[np.ndarray]:
    """Choices of the positions to keep along an axis. None is empty, since that would be another bug."""
    positions, dropped = np.arange(size), size // 2
    yield positions[:1]
    while dropped:
        yield positions[:-dropped]
        yield positions[dropped:]
        dropped //= 2
    if size <= 2:
        return
    for pieces in _PIECES:
        for piece in np.array_split(positions, min(size, pieces))[1:-1]:
            yield np.delete(positions, piece)


def _cut(case: Case, tie: Sequence[Axis], kept: np.ndarray) -> Iterator[Changes]:
    inputs, lengths = dict(case.inputs), dict(case.lengths)
    size = min(inputs[name].shape[axis] for name, axis in tie)
    for name, axis in tie:
        rows = np.append(kept, np.arange(size, inputs[name].shape[axis]))
        inputs[name] = inputs[name].take(rows, axis)
        if axis == 0 and name in lengths:
            owners = np.repeat(np.arange(len(lengths[name])), lengths[name])
            lengths[name] = tuple(map(int, np.unique(owners[rows], return_counts=True)[1]))
    yield {"inputs": inputs, "lengths": lengths}
    # Integers may count along the axis, or point into it.
    integers = {name: x for name, x in inputs.items() if x.dtype.kind in "iu" and x.size}
    for name, top in itertools.product(integers, (len(kept), len(kept) - 1)):
        if top < int(integers[name].max()) <= size:
            clipped = np.asarray(np.minimum(integers[name], integers[name].dtype.type(top)))
            yield {"inputs": {**inputs, name: clipped}, "lengths": lengths}


def _plainer(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        yield from value[:1]
        for position, item in enumerate(value):
            yield from ([*value[:position], plainer, *value[position + 1 :]] for plainer in _plainer(item))
    elif type(value) is int:
        yield from dict.fromkeys((0, 1, value // 2, value - 1))
    elif type(value) is float and np.isfinite(value):
        yield from dict.fromkeys((0.0, 1.0, round(value, 0), round(value, 1)))


def _attribute_cost(value: object) -> float:
    if isinstance(value, list | tuple):
        return 1 + sum(map(_attribute_cost, value))
    return abs(value) if type(value) is int else len(repr(value))


@cache
def seed_of_unit_upstream() -> int:
    """The seed under which the gradient of a single output element is its plain derivative."""
    return next(seed for seed in itertools.count() if upstream(seed, 0, ()) == 1)
