"""How the weights of two layers differ: transposed, swapped, reshaped or not loaded."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core import words
from ..worker.measure import relative_error
from ..worker.models import settings
from ..worker.models.record import Layer, Record, Store, Value
from ..worker.models.values import fingerprint
from .replayed import Replayed

_EQUAL = 1e-6


def of_leaves(replayed: Replayed, ours: Layer, theirs: Layer) -> Iterator[tuple[str, bool]]:
    """Each hint, and whether it is surely wrong."""
    store, twins = replayed.store, _twins(ours, theirs)
    for name in theirs.weights.keys() - twins.keys():
        if theirs.weights[name].fingerprint.norm:
            yield f"it has a {name}, and the baseline has none", True
    for name in ours.weights.keys() - set(twins.values()):
        if ours.weights[name].fingerprint.norm:
            yield f"it has no {name}, and the baseline has one", True
    swapped: set[str] = set()
    for name, twin in twins.items():
        got, due = store[theirs.weights[name]], store[ours.weights[twin]]
        stated = None not in (ours.inputs_first, theirs.inputs_first)
        is_flipped = ours.inputs_first != theirs.inputs_first if stated else got.shape != due.shape
        due = due.T if is_flipped and due.ndim == 2 else due
        due = due.reshape(got.shape) if np.squeeze(due).shape == np.squeeze(got).shape else due
        if name in swapped or _equal(due, got):
            continue
        partner = next((x for x, y in twins.items() if x != name and _equal(store[ours.weights[y]], got)), "")
        if due.ndim == 2 and _equal(due.T, got):
            # Only a Linear is known to keep its matrix one way round or the other.
            if stated:
                yield f"its {name} needs transposing", True
            else:
                yield f"its {name} is the baseline's transposed: does this layer want it that way?", False
        elif partner and _equal(store[theirs.weights[partner]], due):
            swapped.add(partner)
            yield f"its {name} and {partner} are swapped", True
        else:
            yield f"its {name} {_how_it_differs(replayed.baseline, theirs.weights[name], due, got)}", True


def _twins(ours: Layer, theirs: Layer) -> dict[str, str]:
    """The baseline's name for each of the other's weights."""
    known = {settings.weight_name(name): name for name in ours.weights}
    twins = {x: known[settings.weight_name(x)] for x in theirs.weights if settings.weight_name(x) in known}
    for name, value in theirs.weights.items():
        free = [
            x
            for x, y in ours.weights.items()
            if x not in twins.values() and y.fingerprint.size == value.fingerprint.size
        ]
        if name not in twins and free:
            twins[name] = next((x for x in free if _alike(ours.weights[x], value)), free[0])
    return twins


def _how_it_differs(baseline: Record, value: Value, due: np.ndarray, got: np.ndarray) -> str:
    if due.size != got.size:
        return f"has the shape {list(got.shape)}, where the baseline's has {list(due.shape)}"
    if value.fingerprint.is_constant and got.size > 1:
        return f"is {got.flat[0]:g} throughout, unlike the baseline's: was it loaded?"
    if value.fingerprint.matches(fingerprint(due), 1e-9):
        return "has the baseline's values in another order: was it reshaped instead of transposed?"
    for layer in baseline.layers.values():
        for name, each in layer.weights.items():
            if got.size > 1 and _alike(each, value):
                return f"has the values of the baseline's {f'{layer.path}.{name}'.lstrip('.')}"
    error = relative_error(due, got)
    return f"differs from the baseline's by {words.number(error, 2)}" + (
        ": was it loaded?" if error > 0.9 else ""
    )


def of_unpaired_parts(replayed: Replayed, ours: Layer, theirs: Layer) -> Iterator[tuple[str, bool]]:
    """Of what has no pair in a container, such as the parts of a fused attention; and whether it is wrong."""
    left = replayed.left_over(ours, theirs)
    dues, gots = (list(_pieces(replayed.store, layers)) for layers in left)
    marks = [fingerprint(piece.array) for piece in dues]
    for label in dict.fromkeys(piece.whole for piece in gots if dues):
        own = [(piece, fingerprint(piece.array)) for piece in gots if piece.whole == label]
        found = [
            (got, due)
            for got, mark in own
            for due, x in zip(dues, marks, strict=True)
            if mark.matches(x, 1e-7)
        ]
        if not found and own[0][1].norm:
            yield f"the values of its {label} are nowhere in the baseline's layer", False
        for got, due in found[:1]:
            is_stated = got.array.ndim == 2 and None not in (got.inputs_first, due.inputs_first)
            array = due.array.T if got.inputs_first != due.inputs_first else due.array
            role = re.search(r"(?:^|\.)([qkv])(?:_proj|uery|ey|alue)?\.weight$", label)
            if is_stated and not _equal(array, got.array) and _equal(array.T, got.array):
                yield f"its {got.name} is the baseline's {due.name}, and needs transposing", True
            elif role and due.name.endswith("of 3)") and f"part {'qkv'.index(role[1]) + 1} " not in due.name:
                yield f"its {label} is the baseline's {due.name}: are query, key and value swapped?", False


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


def _alike(a: Value, b: Value) -> bool:
    return a.fingerprint.matches(b.fingerprint, 1e-9)


def _equal(due: np.ndarray, got: np.ndarray) -> bool:
    return due.shape == got.shape and relative_error(due, got) <= _EQUAL
