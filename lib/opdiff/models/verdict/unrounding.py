"""Give a model in a short dtype the weights that its own were rounded from, for its runs in float64.

Its rounding then vanishes there as float32's does, and a mistake shows however small it is.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ...core import dtypes
from ...worker.measure import limits
from ...worker.models.running.untouched import Inventory
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Tensor

_FIRST_LOOK = 16  # elements, which tell most weights apart


class Unrounded(NamedTuple):
    sources: dict[str, Tensor]  # the wider values in the short weight's own layout, by its path
    is_complete: bool  # every other short weight has a namesake, and so differs by a mistake


def of(store: Store, short: Inventory, wide: Inventory) -> Unrounded:
    """A source is found by its name, and else by its values, also if it is transposed."""
    by_size = defaultdict(list)
    for tensor in wide.held.values():
        if limits.precision_of(tensor.dtype):
            by_size[tensor.fingerprint.size].append(tensor)
    sources, is_complete = {}, True
    for path, tensor in short.held.items():
        if not limits.is_short(tensor.dtype):
            continue
        alike = by_size[tensor.fingerprint.size]
        namesakes = [wide.held[path]] if path in wide.held and wide.held[path] in alike else []
        found = (_as_source(store, each, tensor) for each in (*namesakes, *alike))
        if source := next(filter(None, found), None):
            sources[path] = source
        elif not namesakes:
            is_complete = False
    return Unrounded(sources, is_complete)


def _as_source(store: Store, candidate: Tensor, short: Tensor) -> Tensor | None:
    wide, rounded = store[candidate], store[short]
    if wide.shape == rounded.shape and _rounds_to(wide, rounded, short.dtype):
        return candidate
    moved = wide.T if wide.ndim == 2 == rounded.ndim else wide.reshape(rounded.shape)
    is_source = moved.shape == rounded.shape and _rounds_to(moved, rounded, short.dtype)
    return store.keep(moved) if is_source else None


@np.errstate(all="ignore")
def _rounds_to(wide: np.ndarray, rounded: np.ndarray, dtype: str) -> bool:
    """Whether each element is one of its two neighbours in that dtype, since a converter may truncate."""
    info = dtypes.finfo(dtypes.BY_NAME[dtype])

    def holds(expected: np.ndarray, actual: np.ndarray) -> bool:
        slack = float(info.eps) * np.abs(expected) + float(info.smallest_subnormal)
        has_overflowed = np.isinf(actual) & (np.abs(expected) > float(info.max))
        return bool(((np.abs(actual - expected) <= slack) | has_overflowed).all())

    return holds(wide.flat[:_FIRST_LOOK], rounded.flat[:_FIRST_LOOK]) and holds(wide, rounded)
