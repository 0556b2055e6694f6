"""A model's weights as units, such as one layer's weight and bias, which are paired as a whole."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...worker import weight_names
from ...worker.models.copying import WeightUses
from ...worker.models.search.settings import family
from ...worker.nested import joined
from ...worker.tracing.fingerprints import Fingerprint
from ...worker.tracing.trace import Layer, Tensor

_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh|hr))(_l\d+(?:_reverse)?)?")
# PyTorch keeps a weight norm's two factors in a layer of their own, and others keep them beside the bias.
_FACTOR = re.compile(r"\bparametrizations\.(\w+)\.original([01])$")
_USUAL_NAMES = {"weight", "bias", "running_mean", "running_var"}
# What the layers that often share one input are called, in the order in which a fused matrix stacks them.
_ROLES = {
    "query": re.compile(r"q|wq|query|queries"),
    "key": re.compile(r"k|wk|key|keys"),
    "value": re.compile(r"v|wv|value|values"),
    "gate": re.compile(r"gate"),
    "up": re.compile(r"up"),
}
_STACKS = (("query", "key", "value"), ("key", "value"), ("gate", "up"))


class StoredWeight(NamedTuple):
    """One weight, as its own model stores it."""

    path: str
    tensor: Tensor
    inputs_first: bool | None  # whether a matrix is [in, out]. None if its layer is the user's own

    @property
    def shape(self) -> tuple[int, ...]:
        """In PyTorch's layout."""
        return tuple(self.tensor.shape[:: -1 if self.inputs_first else 1])


@dataclass(frozen=True, eq=False)
class Unit:
    path: str
    family: str  # such as `linear`. Empty for a layer of the user's own, and for a bare parameter
    kind: str  # its layer's class
    # By their common names. Several under one name are stacked along PyTorch's first axis.
    weights: Mapping[str, tuple[StoredWeight, ...]]
    turn: float = math.inf  # when the model first uses it
    meets: int | None = None  # equal for units that get the very same input
    upstream: int = 0  # the turns that its input depends on, as bits
    feed: Fingerprint | None = None  # of its input, if that depends on no weight
    is_buffer: bool = False  # it is neither trained nor a running statistic, as a mask or a table of sines
    parts: tuple["Unit", ...] = ()  # if it stands for several that are stacked

    def shape(self, name: str) -> tuple[int, ...]:
        first, *others = (held.shape for held in self.weights[name])
        return (sum(shape[0] for shape in (first, *others)), *first[1:]) if others else first

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the weights that say what it is. A bias does not, since a port may lack it."""
        telling = [name for name in sorted(self.weights) if "weight" in name] or sorted(self.weights)[:1]
        return tuple(map(self.shape, telling))

    @cached_property
    def role(self) -> str:
        """Such as `query`, if a word of its name says so."""
        words = words_of(self.name)
        roles = [role for role, spelt in _ROLES.items() if any(map(spelt.fullmatch, words))]
        return roles[0] if len(roles) == 1 else ""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_used(self) -> bool:
        return self.turn < math.inf

    def follows(self, other: "Unit") -> bool:
        """Whether its input is computed from the other's result, so that every port must call it later."""
        return other.is_used and bool(self.upstream >> int(other.turn) & 1)


def words_of(path: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path).lower()))


def of_model(uses: WeightUses) -> list[Unit]:
    """In the order in which the model uses them. Those that it does not use come last."""
    units, saved = [], set(uses.saved)
    for layer in uses.layers.values():
        for unit in _of_layer(layer, saved):
            paths = [uses.owners[held.path] for (held,) in unit.weights.values()]
            own = [held.path for (held,) in unit.weights.values() if held.path in uses.turns]
            first = min(own or paths, key=lambda path: uses.turns.get(path, math.inf))
            turn, upstream = uses.turns.get(first, math.inf), uses.upstream.get(first, 0)
            meets, feed = uses.inputs.get(first), uses.feeds.get(first)
            units.append(replace(unit, turn=turn, meets=meets, upstream=upstream, feed=feed))
    return sorted(units, key=lambda unit: unit.turn)


def _of_layer(layer: Layer, saved: set[str]) -> Iterator[Unit]:
    names = weight_names.common_names(name for name in layer.weights if joined(layer.path, name) in saved)
    own_family = (
        "linear" if layer.inputs_first is not None else family(layer.kind) if layer.constructor else ""
    )
    is_usual = set(names.values()) <= _USUAL_NAMES
    groups: dict[tuple[str, str], dict[str, tuple[StoredWeight, ...]]] = defaultdict(dict)
    for name, common in names.items():
        path, inputs_first = joined(layer.path, name), layer.inputs_first if name == "weight" else None
        if inputs_first is None and own_family:
            inputs_first = False
        if step := _RECURRENT.fullmatch(name):  # each depth and direction is as one cell
            key, common = (joined(layer.path, (step[2] or "").lstrip("_")), "recurrent"), step[1]
            inputs_first = False
        elif name in weight_names.FUSED:
            key, common = (joined(layer.path, "in_proj"), "linear"), weight_names.FUSED[name]
            inputs_first = weight_names.FUSED_INPUTS_FIRST
        elif name.removesuffix("_weight") in weight_names.PROJECTIONS:
            key, common = (path.removesuffix("_weight"), "linear"), "weight"
        elif is_usual or (own_family and common in _USUAL_NAMES):
            key = layer.path, own_family
        else:
            usual = _FACTOR.sub(lambda factor: f"{factor[1]}_{'gv'[int(factor[2])]}", path)
            key, common = (usual, ""), "weight"
        groups[key][common] = (StoredWeight(path, layer.weights[name], inputs_first),)
    for (path, kind), weights in groups.items():
        stored = {held.path.rpartition(".")[2] for (held,) in weights.values()}
        is_buffer = not is_usual and not kind and stored.isdisjoint(layer.parameters)
        yield Unit(path, kind, layer.kind, weights, is_buffer=is_buffer)


def stacks(units: Sequence[Unit]) -> Iterator[Unit]:
    """Each group that another model may keep as one fused layer: by their names, or by their common input."""
    by_parent, by_input = defaultdict(list), defaultdict(list)
    for unit in units:
        if unit.family in ("linear", "conv") and "weight" in unit.weights:
            by_parent[unit.path.rpartition(".")[0]].append(unit)
            by_input[unit.meets].append(unit)
    groups = []
    for siblings in by_parent.values():
        for roles in _STACKS:
            group = [unit for role in roles for unit in siblings if unit.role == role]
            if tuple(unit.role for unit in group) == roles:
                groups.append(group)
    groups += [x for meets, x in by_input.items() if meets and len(x) > 1 and set(x) not in map(set, groups)]
    for group in groups:
        if len({unit.shape("weight")[1:] for unit in group}) == 1:
            names = [name for name in group[0].weights if all(name in unit.weights for unit in group)]
            weights = {name: tuple(held for unit in group for held in unit.weights[name]) for name in names}
            turn = min(unit.turn for unit in group)
            yield replace(group[0], weights=weights, turn=turn, meets=None, parts=tuple(group))
