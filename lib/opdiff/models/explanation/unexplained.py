"""What the untouched runs show and the search has not explained. It becomes a place at the model itself."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...worker.measure import Tolerance, difference_of, limits, relative_error
from ..result import hints
from ..result.fixes import SIDES, Side
from ..result.hints import Hint, ResultName
from ..result.survey import Direction, Place, side_names
from ..search.layers import LayerSearch
from ..verdict.judging import Compared, Verdict
from . import tensors


def places(verdict: Verdict, search: LayerSearch, found: Sequence[Place]) -> list[Place]:
    """One place, if the models diverge and none was `found` in the direction in which they first do.

    Once the forward pass differs, so do the gradients, and that needs no place of its own.
    """
    direction: Direction = "forward" if verdict.forward_diverges else "backward"
    is_backward = direction == "backward"
    if any(place.direction == direction for place in found):
        return []
    if failure := verdict.failure(is_backward):
        has_crashed = (1, is_backward) in verdict.runs.crashes
        stop = hints.LayerStops("crashes" if has_crashed else "raises", failure, is_backward)
        return [Place("", "", direction, causes=(stop, _why_no_layer(search, direction)))]
    if not verdict.diverging:
        return []

    first, *others = verdict.diverging
    causes = list(_how_it_differs(verdict, first))
    if others:
        causes.append(hints.MoreResultsDiffer(tuple(_name_of(verdict, each) for each in others)))
    if first.role == "again":
        causes.append(hints.OnlyTheSecondCall())
    elif first.kind != "frozen":
        causes.append(_why_no_layer(search, direction))
    error, by_side = None, {}
    has_numbers = first.kind in ("value", "unstable") and not tensors.is_text(*first.values)
    if has_numbers and (arrays := verdict.arrays(first)):
        error = relative_error(*arrays)
        by_side = dict(zip(side_names(verdict.request.targets), map(np.array, arrays), strict=True))
    fix = hints.fix_for(causes)
    return [Place("", "", direction, error=error, causes=tuple(causes), fix=fix, tensors=by_side)]


def _name_of(verdict: Verdict, compared: Compared) -> ResultName:
    key = compared.keys[0]
    if compared.role == "gradients":
        return ResultName("gradient", _owner_of_gradient(key))
    if compared.role == "state":
        return ResultName(tensors.role_of_state(verdict.inventories[0].layers, key), key)
    return ResultName("second output" if compared.role == "again" else "output", key)


def _owner_of_gradient(key: str) -> str:
    """The name of the input or the weight, from a key such as `input.x` or `weight.fc.bias`."""
    return key.partition(".")[2]


def _how_it_differs(verdict: Verdict, compared: Compared) -> Iterator[Hint]:
    name, store = _name_of(verdict, compared), verdict.runs.store
    expected, actual = compared.values
    if compared.kind == "frozen":
        frozen: Side = "other" if expected.needs_gradient else "baseline"
        yield hints.FrozenOnOneSide(_owner_of_gradient(compared.keys[1]), frozen)
    elif not actual:
        yield hints.ResultMissing(name)
    elif tensors.is_text(expected, actual):
        yield tensors.other_text(name, store, expected, actual)
    elif compared.kind == "shape":
        yield hints.ResultShape(name, tuple(actual.shape), tuple(expected.shape))
        step = limits.PRECISIONS[verdict.precision(0, expected.dtype)].step
        yield from tensors.rearranged(store[expected], store[actual], step)
    elif arrays := verdict.arrays(compared):
        precision = limits.narrowest([verdict.precision(side, expected.dtype) for side in (0, 1)])
        dtype = precision if limits.precision_of(expected.dtype) else expected.dtype
        difference = difference_of(*arrays, Tolerance.of(dtype, atol=0.0))
        largest = difference.max_abs if math.isfinite(difference.max_abs) else None
        yield hints.ResultElementsDiffer(name, difference.mismatched, difference.size, largest)
        yield from tensors.not_finite(*arrays)
        if compared.kind == "unstable":
            yield hints.UnstableResult(tuple(SIDES[side] for side in compared.answer.off))


def _why_no_layer(search: LayerSearch, direction: Direction) -> Hint:
    if search.lost or (direction == "backward" and not search.backward):
        return hints.LayersNotCompared()
    return hints.NoLayerShowsIt()
