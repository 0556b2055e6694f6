"""The one diagnosis of weights that should be equal and are not. `compare` and `locate` both use it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..worker.measure import relative_error
from .facts.base import rounded
from .facts.weights import (
    ConstantWeight,
    IsTransposed,
    MisplacedWeight,
    NeedsTransposing,
    OtherWeightShape,
    OtherWeightValues,
    ReorderedWeight,
    SwappedWeights,
    WeightFact,
)

Equal = Callable[[np.ndarray, np.ndarray], bool]  # is only given arrays of one shape


class WeightPair(NamedTuple):
    """A weight of the baseline and its counterpart, each as its own side stores it."""

    source: str  # the baseline's name for it
    expected: np.ndarray
    actual: np.ndarray
    is_flipped: bool | None  # whether one side's layer wants the other's matrix transposed; None if unknown
    found_elsewhere: str = ""  # a weight of the baseline outside these pairs, which has the actual values

    def laid_out(self) -> np.ndarray:
        """What the counterpart should hold: the baseline's values, in the counterpart's layout."""
        expected, actual = self.expected, self.actual
        is_flipped = expected.shape != actual.shape if self.is_flipped is None else self.is_flipped
        # Paddle keeps a LayerNorm's weights flat, and a Bilinear's bias as a row.
        if expected.size == actual.size and 1 in (expected.ndim, actual.ndim):
            return expected.reshape(actual.shape)
        if is_flipped and expected.ndim == 2:
            expected = expected.T
        # Two matrices have no axes to spare: [1, n] for [n, 1] is a missing transposition.
        has_spare_axes = expected.ndim != 2 or actual.ndim != 2
        if has_spare_axes and np.squeeze(expected).shape == np.squeeze(actual).shape:
            return expected.reshape(actual.shape)
        return expected


class _Bounds(NamedTuple):
    """A cheap key that arrays share if they hold the same values, in any order and any precision."""

    size: int
    least: complex
    most: complex

    @classmethod
    def of(cls, array: np.ndarray) -> "_Bounds":
        if not array.size:
            return cls(0, 0, 0)
        with np.errstate(all="ignore"):
            least, most = (complex(np.complex64(complex(each))) for each in (array.min(), array.max()))
        return cls(array.size, least, most)


def diagnose(pairs: Mapping[str, WeightPair], equal: Equal) -> dict[str, WeightFact]:
    """Say how each weight differs from the baseline's. Those that are equal are left out.

    The pairs and the facts are keyed by the counterpart's name. Two swapped weights each get a fact.
    """

    def is_same(expected: np.ndarray, actual: np.ndarray) -> bool:
        return expected.shape == actual.shape and equal(expected, actual)

    laid_out = {name: pair.laid_out() for name, pair in pairs.items()}
    differing = [name for name, pair in pairs.items() if not is_same(laid_out[name], pair.actual)]
    expected_bounds = {name: _Bounds.of(laid_out[name]) for name in differing}
    actual_bounds = {name: _Bounds.of(pairs[name].actual) for name in differing}
    wanting: dict[_Bounds, list[str]] = defaultdict(list)
    for name, bounds in expected_bounds.items():
        wanting[bounds].append(name)

    def belongs_in(name: str, place: str) -> bool:
        """Whether the weight `name` holds what the weight `place` should hold."""
        return actual_bounds[name] == expected_bounds[place] and is_same(laid_out[place], pairs[name].actual)

    def explain(name: str) -> WeightFact:
        pair, expected, actual = pairs[name], laid_out[name], pairs[name].actual
        may_be_reordered = actual_bounds[name] == expected_bounds[name]
        if expected.ndim == 2 and is_same(expected.T, actual):
            return IsTransposed(name) if pair.is_flipped is None else NeedsTransposing(name)
        places = [place for place in wanting[actual_bounds[name]] if place != name]
        for place in places:
            if belongs_in(place, name) and belongs_in(name, place):
                return SwappedWeights(name, place)
        if expected.size != actual.size:
            return OtherWeightShape(name, actual.shape, expected.shape)
        least, most = actual_bounds[name].least, actual_bounds[name].most
        if actual.size > 1 and least == most and not least.imag and (actual == actual.flat[0]).all():
            return ConstantWeight(name, rounded(least.real, 6))
        if may_be_reordered and np.array_equal(_sorted(expected), _sorted(actual)):
            return ReorderedWeight(name)
        sources = (pairs[place].source for place in places if belongs_in(name, place))
        if actual.size > 1 and (source := next(sources, pair.found_elsewhere)):
            return MisplacedWeight(name, source)
        if expected.shape != actual.shape:
            return OtherWeightShape(name, actual.shape, expected.shape)
        return OtherWeightValues(name, rounded(relative_error(expected, actual), 2))

    return {name: explain(name) for name in differing}


def _sorted(array: np.ndarray) -> np.ndarray:
    return np.sort(dtypes.widen(array), axis=None)
