"""How the weights of two layers differ: transposed, swapped, reshaped or not loaded."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core import words
from ...worker.measure import relative_error
from ...worker.models.search import settings
from ...worker.tracing.fingerprints import fingerprint
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Tensor, Trace
from ..search.measurements import Measurements

_EQUAL = 1e-6


def of_leaves(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[tuple[str, bool]]:
    """Each hint, and whether it is surely wrong."""
    store, twins = measured.store, _twins(baseline, other)
    for name in other.weights.keys() - twins.keys():
        if other.weights[name].fingerprint.norm:
            yield f"it has a {name}, and the baseline has none", True
    for name in baseline.weights.keys() - set(twins.values()):
        if baseline.weights[name].fingerprint.norm:
            yield f"it has no {name}, and the baseline has one", True
    swapped: set[str] = set()
    for name, twin in twins.items():
        actual, expected = store[other.weights[name]], store[baseline.weights[twin]]
        stated = None not in (baseline.inputs_first, other.inputs_first)
        is_flipped = baseline.inputs_first != other.inputs_first if stated else actual.shape != expected.shape
        expected = expected.T if is_flipped and expected.ndim == 2 else expected
        expected = (
            expected.reshape(actual.shape)
            if np.squeeze(expected).shape == np.squeeze(actual).shape
            else expected
        )
        if name in swapped or _equal(expected, actual):
            continue
        partner = next(
            (x for x, y in twins.items() if x != name and _equal(store[baseline.weights[y]], actual)), ""
        )
        if expected.ndim == 2 and _equal(expected.T, actual):
            # Only a Linear is known to keep its matrix one way round or the other.
            if stated:
                yield f"its {name} needs transposing", True
            else:
                yield f"its {name} is the baseline's transposed: does this layer want it that way?", False
        elif partner and _equal(store[other.weights[partner]], expected):
            swapped.add(partner)
            yield f"its {name} and {partner} are swapped", True
        else:
            yield (
                f"its {name} {_how_it_differs(measured.baseline, other.weights[name], expected, actual)}",
                True,
            )


def _twins(baseline: Layer, other: Layer) -> dict[str, str]:
    """The baseline's name for each of the other's weights."""
    known = {settings.weight_name(name): name for name in baseline.weights}
    twins = {x: known[settings.weight_name(x)] for x in other.weights if settings.weight_name(x) in known}
    for name, value in other.weights.items():
        free = [
            x
            for x, y in baseline.weights.items()
            if x not in twins.values() and y.fingerprint.size == value.fingerprint.size
        ]
        if name not in twins and free:
            twins[name] = next((x for x in free if _alike(baseline.weights[x], value)), free[0])
    return twins


def _how_it_differs(baseline: Trace, value: Tensor, expected: np.ndarray, actual: np.ndarray) -> str:
    if expected.size != actual.size:
        return f"has the shape {list(actual.shape)}, where the baseline's has {list(expected.shape)}"
    if value.fingerprint.is_constant and actual.size > 1:
        return f"is {actual.flat[0]:g} throughout, unlike the baseline's: was it loaded?"
    if value.fingerprint.matches(fingerprint(expected), 1e-9):
        return "has the baseline's values in another order: was it reshaped instead of transposed?"
    for layer in baseline.layers.values():
        for name, each in layer.weights.items():
            if actual.size > 1 and _alike(each, value):
                return f"has the values of the baseline's {f'{layer.path}.{name}'.lstrip('.')}"
    error = relative_error(expected, actual)
    return f"differs from the baseline's by {words.number(error, 2)}" + (
        ": was it loaded?" if error > 0.9 else ""
    )


def of_unpaired_parts(measured: Measurements, baseline: Layer, other: Layer) -> Iterator[tuple[str, bool]]:
    """Of what has no pair in a container, such as the parts of a fused attention; and whether it is wrong."""
    left = measured.left_over(baseline, other)
    expected_gradients, gots = (list(_pieces(measured.store, layers)) for layers in left)
    marks = [fingerprint(piece.array) for piece in expected_gradients]
    for label in dict.fromkeys(piece.whole for piece in gots if expected_gradients):
        own = [(piece, fingerprint(piece.array)) for piece in gots if piece.whole == label]
        found = [
            (actual, expected)
            for actual, mark in own
            for expected, x in zip(expected_gradients, marks, strict=True)
            if mark.matches(x, 1e-7)
        ]
        if not found and own[0][1].norm:
            yield f"the values of its {label} are nowhere in the baseline's layer", False
        for actual, expected in found[:1]:
            is_stated = actual.array.ndim == 2 and None not in (actual.inputs_first, expected.inputs_first)
            array = expected.array.T if actual.inputs_first != expected.inputs_first else expected.array
            role = re.search(r"(?:^|\.)([qkv])(?:_proj|uery|ey|alue)?\.weight$", label)
            if is_stated and not _equal(array, actual.array) and _equal(array.T, actual.array):
                yield f"its {actual.name} is the baseline's {expected.name}, and needs transposing", True
            elif (
                role
                and expected.name.endswith("of 3)")
                and f"part {'qkv'.index(role[1]) + 1} " not in expected.name
            ):
                yield (
                    f"its {label} is the baseline's {expected.name}: are query, key and value swapped?",
                    False,
                )


class _Piece(NamedTuple):
    whole: str
    name: str
    array: np.ndarray
    inputs_first: bool | None


def _pieces(store: Store, layers: dict[str, Layer]) -> Iterator[_Piece]:
    """Each weight whole, and in the equal parts that a fused one may have."""
    for path, layer in layers.items():
        for name, value in layer.weights.items():
            label, array = f"{path}.{name}".lstrip("."), store[value]
            inputs_first = settings.INPUTS_FIRST.get(name, layer.inputs_first)
            yield _Piece(label, label, array, inputs_first)
            for axis, count in itertools.product(range(min(array.ndim, 2)), (2, 3, 4)):
                for n, part in enumerate(
                    np.split(array, count, axis) if array.shape[axis] % count == 0 else ()
                ):
                    yield _Piece(label, f"{label} (part {n + 1} of {count})", part, inputs_first)


def _alike(a: Tensor, b: Tensor) -> bool:
    return a.fingerprint.matches(b.fingerprint, 1e-9)


def _equal(expected: np.ndarray, actual: np.ndarray) -> bool:
    return expected.shape == actual.shape and relative_error(expected, actual) <= _EQUAL
