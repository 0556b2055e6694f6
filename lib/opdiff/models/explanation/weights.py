"""Pair the weights of two layers, and say how they differ. The diagnosis itself is `analysis.weights`."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...analysis.facts import weights as facts
from ...analysis.facts.weights import WeightFact, WeightPart
from ...analysis.weights import WeightPair, diagnose
from ...worker import weight_names
from ...worker.measure import relative_error
from ...worker.nested import joined
from ...worker.tracing.fingerprints import Fingerprint, fingerprint
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Tensor, Trace
from ..search.measurements import Measurements

_EQUAL = 1e-6  # the relative error that a cast to float32 may leave
_SAME_VALUES = 1e-9  # between the fingerprints of two whole weights
_SAME_PART = 1e-7  # between those of two parts
_FUSED_COUNTS = (2, 3, 4)  # the halves of a gated unit, attention's projections, and an LSTM's gates
_PROJECTION = re.compile(r"(?:^|\.)([qkv])(?:_proj|uery|ey|alue)?\.weight$")


class _Piece(NamedTuple):
    part: WeightPart
    array: np.ndarray
    fingerprint: Fingerprint
    inputs_first: bool | None


def differences(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[WeightFact]:
    """How the other layer's weights differ. In a container, only the layers without a pair count."""
    if baseline.is_leaf and other.is_leaf:
        return _of_leaves(measured, baseline, other)
    return _of_unpaired_parts(measured, baseline, other)


def _of_leaves(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[WeightFact]:
    sources = _sources(baseline, other)
    # A weight of zeros, such as an unused bias, is as good as none.
    for name, weight in other.weights.items():
        if name not in sources and weight.fingerprint.norm:
            yield facts.ExtraWeight(name)
    for name, weight in baseline.weights.items():
        if name not in sources.values() and weight.fingerprint.norm:
            yield facts.MissingWeight(name)
    pairs = {
        name: WeightPair(
            joined(baseline.path, source),
            measured.store[baseline.weights[source]],
            measured.store[other.weights[name]],
            _is_flipped(baseline.inputs_first, other.inputs_first),
            _holder(measured.baseline, other.weights[name]),
        )
        for name, source in sources.items()
    }
    told = set()
    for name, found in diagnose(pairs, _equal).items():
        if not (isinstance(found, facts.SwappedWeights) and found.partner in told):
            told.add(name)
            yield found


def _sources(baseline: Layer, other: Layer) -> dict[str, str]:
    """The baseline's name for each of the other's weights: by name, or else by values, or else by size."""
    by_common_name = {common: name for name, common in weight_names.common_names(baseline.weights).items()}
    sources = {
        name: by_common_name[common]
        for name, common in weight_names.common_names(other.weights).items()
        if common in by_common_name
    }
    for name, weight in other.weights.items():
        free = [
            source
            for source, each in baseline.weights.items()
            if source not in sources.values() and each.fingerprint.size == weight.fingerprint.size
        ]
        if name not in sources and free:
            alike = (source for source in free if _has_same_values(baseline.weights[source], weight))
            sources[name] = next(alike, free[0])
    return sources


def _holder(baseline: Trace, weight: Tensor) -> str:
    """The path of a weight anywhere in the baseline that has these values. Empty if none has."""
    for layer in baseline.layers.values():
        for name, each in layer.weights.items():
            if _has_same_values(each, weight):
                return joined(layer.path, name)
    return ""


def _of_unpaired_parts(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[WeightFact]:
    """One side may fuse what the other keeps apart, so weights and their parts are paired by their values."""
    expected, actual = (_pieces(measured.store, layers) for layers in measured.left_over(baseline, other))
    sources = list(itertools.chain(*expected.values()))
    if not sources:
        return
    for name, pieces in actual.items():
        alike = (
            (piece, source)
            for piece, source in itertools.product(pieces, sources)
            if piece.fingerprint.matches(source.fingerprint, _SAME_PART)
        )
        if first := next(alike, None):
            yield from _of_piece(name, *first)
        elif pieces[0].fingerprint.norm:
            yield facts.UnmatchedWeight(name)


def _of_piece(name: str, piece: _Piece, source: _Piece) -> Iterator[WeightFact]:
    """What is wrong with a weight, of which this piece has the values of the baseline's `source`."""
    is_flipped = _is_flipped(source.inputs_first, piece.inputs_first)
    pair = WeightPair(source.part.weight, source.array, piece.array, is_flipped)
    role = _PROJECTION.search(name)
    is_projection = source.part.count == len(weight_names.PROJECTIONS)
    if isinstance(diagnose({name: pair}, _equal).get(name), facts.NeedsTransposing):
        yield facts.PartNeedsTransposing(name, piece.part, source.part)
    elif role and is_projection and not weight_names.PROJECTIONS[source.part.position].startswith(role[1]):
        yield facts.OtherProjection(name, source.part)


def _pieces(store: Store, layers: Mapping[str, Layer]) -> dict[str, list[_Piece]]:
    """For each weight, by its path: the whole of it, and then the equal parts that a fused one may have."""
    pieces = {}
    for path, layer in layers.items():
        for name, weight in layer.weights.items():
            label, whole = joined(path, name), store[weight]
            inputs_first = (
                weight_names.FUSED_INPUTS_FIRST if name in weight_names.FUSED else layer.inputs_first
            )
            arrays = [(WeightPart(label), whole)]
            for axis, count in itertools.product(range(min(whole.ndim, 2)), _FUSED_COUNTS):
                if whole.shape[axis] % count == 0:
                    parts = enumerate(np.split(whole, count, axis))
                    arrays += [(WeightPart(label, position, count), array) for position, array in parts]
            pieces[label] = [_Piece(part, array, fingerprint(array), inputs_first) for part, array in arrays]
    return pieces


def _is_flipped(baseline_inputs_first: bool | None, other_inputs_first: bool | None) -> bool | None:
    """Whether two layers keep their matrices opposite ways round. That is known only of a Linear."""
    if baseline_inputs_first is None or other_inputs_first is None:
        return None
    return baseline_inputs_first != other_inputs_first


def _has_same_values(a: Tensor, b: Tensor) -> bool:
    return a.fingerprint.matches(b.fingerprint, _SAME_VALUES)


def _equal(expected: np.ndarray, actual: np.ndarray) -> bool:
    return relative_error(expected, actual) <= _EQUAL
