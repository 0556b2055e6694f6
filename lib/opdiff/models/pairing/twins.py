"""Which recorded tensor a value of the file is. No name is looked at."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from ...worker.measure import limits, relative_error
from ...worker.models.search import layouts
from ...worker.models.search.layouts import Layout
from ...worker.tracing.fingerprints import fingerprint
from ...worker.tracing.trace import Tensor
from .originals import Original
from .pieces import is_fraction

EXACT = limits.PRECISIONS["float32"].step  # the error within which values are equal
RELATED = 0.7  # the error below which two arrays have something in common
_FEWEST = 16  # elements, below which two arrays may be close by chance
_AS_CLOSE = 1.001  # times the least error, so that a tensor and its transpose tie


class Twin(NamedTuple):
    tensor: Tensor
    layout: Layout | None  # from the tensor to the value. None if it replaced one of another size
    values: np.ndarray  # the tensor's, in the value's shape and dtype
    error: float
    equals: tuple[str, ...] = ()  # the files of later tensors that it is too, as after a new batch norm

    @property
    def is_telling(self) -> bool:
        """Whether no chance could have made the two equal, as it may with masks, sizes and zeros."""
        mark = self.tensor.fingerprint
        return is_fraction(self.values) and (mark.size == 1 or not mark.is_constant) and mark.norm > 0


class Twins:
    """The original's tensors, to be looked up by their values."""

    def __init__(self, original: Original, tolerance: float) -> None:
        self.store, self.tolerance, self.is_loose = original.store, tolerance, tolerance > EXACT
        self._by_size: dict[int, list[Tensor]] = defaultdict(list)
        for tensor in original.tensors():
            self._by_size[tensor.fingerprint.size].append(tensor)

    @np.errstate(all="ignore")
    def arranged(self, tensor: Tensor, value: np.ndarray | None) -> Twin:
        """A tensor as a stand-in for a value, however far apart they are."""
        recorded = self.store[tensor]
        if value is None or not (layout := layouts.align(recorded, value)):
            return Twin(tensor, None, recorded if value is None else recorded.astype(value.dtype), math.inf)
        moved = layout.apply(recorded)
        return Twin(tensor, layout, moved.astype(value.dtype, copy=False), relative_error(moved, value))

    def find(self, value: np.ndarray, taken: Container[str] = ()) -> Twin | None:
        """The earliest of the tensors that are closest, if those are within the tolerance.

        One whose file is `taken` has had its closest value, so it must be equal.
        """
        alike = self._by_size.get(value.size, [])
        alike = [x for x in alike if bool(limits.precision_of(x.dtype)) == is_fraction(value)]
        if not alike or not value.size:
            return None
        if not is_fraction(value):  # sizes and indices recur, so only the very same array counts
            same = (x for x in alike if np.array_equal(self.store[x], value))
            return next((self.arranged(x, value) for x in same), None)
        norm, found = fingerprint(value).norm, []
        bounds = ((x, EXACT if x.file in taken else self.tolerance) for x in alike)
        alike = [x for x, share in bounds if abs(x.fingerprint.norm - norm) <= share * x.fingerprint.norm]
        for position, tensor in enumerate(alike):
            if (twin := self.arranged(tensor, value)).error <= EXACT:
                later = (x for x in alike[position + 1 :] if x.shape == tensor.shape)
                equals = (x.file for x in later if relative_error(self.store[tensor], self.store[x]) <= EXACT)
                return twin._replace(equals=tuple(equals))
            if twin.error <= self.tolerance * _spread(tensor):
                found.append(twin)
        least = min((twin.error for twin in found), default=0.0)
        return next((twin for twin in found if twin.error <= _AS_CLOSE * least), None)

    def closest(self, found: Mapping[str, Twin], taken: set[str]) -> dict[str, Twin]:
        """Of the values that are close to one tensor, only the closest, and none if that tensor is `taken`.

        Within a wide tolerance, a product before its bias is added is close to the layer's output too.
        """
        least = dict.fromkeys(taken, 0.0)
        for twin in found.values():
            least[twin.tensor.file] = min(twin.error, least.get(twin.tensor.file, math.inf))
        return {
            value: twin
            for value, twin in found.items()
            if twin.error <= max(EXACT, _AS_CLOSE * least[twin.tensor.file])
        }


def _spread(tensor: Tensor) -> float:
    """The share of a tensor's norm that is not its mean. Only that tells it from others of its kind."""
    mark = tensor.fingerprint
    if mark.size < _FEWEST or not mark.norm:
        return 0.0
    return math.sqrt(max(0.0, 1 - mark.total**2 / mark.size / mark.norm**2))
