"""Which weight or buffer of the other model stands for which of the baseline's, with no hook in either."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...worker.measure import relative_error
from ...worker.models.running.untouched import Inventory
from ...worker.models.search.layouts import Layout, align
from ...worker.models.search.pairing import renamer
from ...worker.models.search.settings import family
from ...worker.nested import joined
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Tensor
from ...worker.weight_names import common_name

_EQUAL = 1e-6  # of two weights that were copied from one another
_ALIKE = 1e-4  # of two results; only to tell one from another
Fits = Callable[[str, str], bool]  # of the baseline's path and the other's


class Counterpart(NamedTuple):
    path: str
    layout: Layout | None = None  # from the baseline's order of axes to its own, where the weights show one


def of_buffers(
    inventories: tuple[Inventory, Inventory],
    changed: tuple[Mapping[str, Tensor], ...],
    given: Mapping[str, str],
) -> dict[str, str]:
    """For the buffers that a call has `changed` on either side."""
    now = [{**inventory.held, **state} for inventory, state in zip(inventories, changed, strict=True)]
    expected, actual = ([path for path in now[n] if path in changed[n]] for n in (0, 1))

    def has_its_name(a: str, b: str) -> bool:
        return _name(a) == _name(b)

    def has_its_size(a: str, b: str) -> bool:
        return now[0][a].fingerprint.size == now[1][b].fingerprint.size

    def has_its_values(a: str, b: str) -> bool:
        return now[0][a].fingerprint.matches(now[1][b].fingerprint, _ALIKE)

    pairs: dict[str, str] = {}
    renamed = renamer(dict(given))
    namesakes = {(_owner(path), _name(path)): path for path in now[0]}

    def pair_by_layer(layers: Mapping[str, str]) -> None:
        for other in now[1]:
            path = namesakes.get((layers.get(_owner(other), renamed(_owner(other))), _name(other)))
            is_free = path and path not in pairs and other not in pairs.values()
            if path and is_free and (path in changed[0] or other in changed[1]):
                pairs[path] = other

    _pair_in_order(
        pairs, expected, actual, lambda a, b: has_its_name(a, b) and has_its_values(a, b) and a == renamed(b)
    )
    _pair_in_order(pairs, expected, actual, lambda a, b: has_its_name(a, b) and has_its_values(a, b))
    pair_by_layer({_owner(other): _owner(path) for path, other in pairs.items()})
    _pair_in_order(pairs, expected, actual, lambda a, b: has_its_name(a, b) and has_its_size(a, b))
    _pair_in_order(pairs, expected, actual, has_its_values)
    declared = [
        [path for path in side if path in inventories[n].declared]
        for n, side in enumerate((expected, actual))
    ]
    _pair_in_order(pairs, declared[0], declared[1], has_its_size)
    return {a: b for a, b in pairs.items() if a in inventories[0].declared or b in inventories[1].declared}


def of_weights(
    store: Store, inventories: tuple[Inventory, Inventory], gradients: tuple[Mapping[str, Tensor], ...]
) -> dict[str, Counterpart]:
    """Only a weight with the same values has a gradient that must be the same. `gradients` are by path.

    A constant, such as a bias of zeros, is like any other, so it goes by the weights beside it. Where whole
    layers are alike, such as fresh norms, their gradients and names choose among them.
    """
    expected, actual = (inventory.layers for inventory in inventories)
    owners = defaultdict(list)
    for layer in actual.values():
        for size in {value.fingerprint.size for value in layer.weights.values()}:
            owners[size].append(layer)

    def likeness(layer: Layer, other: Layer, twins: dict[str, Counterpart]) -> tuple:
        pairs = [(gradients[0].get(a), gradients[1].get(b.path)) for a, b in twins.items()]
        agreeing = sum(bool(a and b and a.fingerprint.matches(b.fingerprint, _ALIKE)) for a, b in pairs)
        return len(twins), agreeing, family(layer.kind) == family(other.kind), layer.path == other.path

    offers = []
    for layer in expected.values():
        sizes = {value.fingerprint.size for value in layer.weights.values()}
        for other in {x.path: x for size in sizes for x in owners[size]}.values():
            if twins := _equal_weights(layer, other):
                offers.append((likeness(layer, other, twins), layer, other, twins))
    found: dict[str, Counterpart] = {}
    taken: set[str] = set()
    for (_, agreeing, is_kin, _), layer, other, twins in sorted(offers, key=lambda x: x[0], reverse=True):
        is_telling = not all(inventories[0].held[path].fingerprint.is_constant for path in twins)
        free = {a: b for a, b in twins.items() if a not in found and b.path not in taken}
        layouts = {a: _layout(store, inventories, layer, other, a, b.path) for a, b in free.items()}
        is_reordered = any(layout is None for layout in layouts.values())
        if (is_telling or agreeing or is_kin) and not is_reordered:
            found |= {a: b._replace(layout=layouts[a]) for a, b in free.items()}
            taken |= {b.path for b in free.values()}
    return found


def _equal_weights(layer: Layer, other: Layer) -> dict[str, Counterpart]:
    """By their paths. Constants count only if every other weight of both layers has its equal."""
    pairs: dict[str, str] = {}

    def is_equal(a: str, b: str) -> bool:
        return layer.weights[a].fingerprint.matches(other.weights[b].fingerprint, _EQUAL)

    _pair_in_order(pairs, layer.weights, other.weights, lambda a, b: _name(a) == _name(b) and is_equal(a, b))
    _pair_in_order(pairs, layer.weights, other.weights, is_equal)
    rest = [x for name, x in layer.weights.items() if name not in pairs]
    rest += [x for name, x in other.weights.items() if name not in pairs.values()]
    if any(value.needs_gradient for value in rest):
        pairs = {a: b for a, b in pairs.items() if not layer.weights[a].fingerprint.is_constant}
    return {joined(layer.path, a): Counterpart(joined(other.path, b)) for a, b in pairs.items()}


def _layout(
    store: Store,
    inventories: tuple[Inventory, Inventory],
    layer: Layer,
    other: Layer,
    path: str,
    other_path: str,
) -> Layout | None:
    """None if the same values stand in an order that no change of axes explains."""
    expected, actual = store[inventories[0].held[path]], store[inventories[1].held[other_path]]
    is_flipped = {layer.inputs_first, other.inputs_first} == {True, False}
    layout = align(expected, actual, (1, 0) if is_flipped else ())
    is_equal = layout and relative_error(np.asarray(layout.apply(expected)), actual) <= _EQUAL
    return layout if is_equal else None


def _pair_in_order(pairs: dict[str, str], expected: Iterable[str], actual: Iterable[str], fits: Fits) -> None:
    """Adds to `pairs`: for each free path of the baseline, the first of the other's that is free and fits."""
    taken = set(pairs.values())
    free = [path for path in actual if path not in taken]
    for path in expected:
        other = None if path in pairs else next((each for each in free if fits(path, each)), None)
        if other is not None:
            pairs[path] = other
            free.remove(other)


def _owner(path: str) -> str:
    return path.rpartition(".")[0]


def _name(path: str) -> str:
    return common_name(path.rpartition(".")[2]).lstrip("_")
