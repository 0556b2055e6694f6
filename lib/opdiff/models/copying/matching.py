"""Find the baseline's unit for each of the other model's, without looking at any value.

Units are alike if their kinds and shapes are. Among those, names decide where both sides have the same ones,
and otherwise the order in which the models use them. What neither settles stays without a pair.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...worker.models.search.pairing import renamer
from ...worker.nested import is_within
from ..result.weight_map import Evidence
from . import units
from .units import Unit

Key = Callable[[Unit], Hashable]


class UnitPair(NamedTuple):
    source: Unit  # the baseline's
    target: Unit
    by: Evidence


def match(sources: Sequence[Unit], targets: Sequence[Unit], given: Mapping[str, str]) -> list[UnitPair]:
    """`given` are the user's own pairs: the other's path, or an empty one, by the baseline's."""
    refused = [path for path, other in given.items() if not other]
    matcher = _Matcher([x for x in sources if not any(is_within(x.path, path) for path in refused)], targets)
    matcher.by_file(given)
    matcher.buffers_by_name()
    for key in (_strictly, _loosely):
        matcher.stack(key)
        for alike in matcher.groups(key):
            matcher.within(*alike)
    matcher.by_neighbours()
    return sorted(matcher.pairs, key=lambda pair: pair.target.turn)


def _strictly(unit: Unit) -> Hashable:
    """Paddle keeps a LayerNorm's weights flat."""
    sizes = tuple(map(math.prod, unit.shapes))
    return unit.family, "running_var" in unit.weights, sizes if "norm" in unit.family else unit.shapes


def _loosely(unit: Unit) -> Hashable:
    """Equal also for a layer that one side has written by hand, or as a convolution of size 1."""
    shapes = ([size for size in shape if size != 1] for shape in unit.shapes)
    return "running_var" in unit.weights, *(tuple(sorted(x) if len(x) == 2 else x) for x in shapes)


def _grouped(members: Iterable[Unit], key: Key) -> dict[Hashable, list[Unit]]:
    groups = defaultdict(list)
    for unit in members:
        groups[key(unit)].append(unit)
    return groups


def _in_common(
    sources: Iterable[Unit], targets: Iterable[Unit], key: Key
) -> list[tuple[list[Unit], list[Unit]]]:
    by_key = _grouped(sources, key)
    return [(by_key[each], group) for each, group in _grouped(targets, key).items() if each in by_key]


class _Matcher:
    def __init__(self, sources: Sequence[Unit], targets: Sequence[Unit]) -> None:
        self.sides = list(sources), list(targets)  # in the order of use
        self.pairs: list[UnitPair] = []
        self._taken: set[Unit] = set()

    def free(self, members: Iterable[Unit]) -> list[Unit]:
        return [unit for unit in members if unit not in self._taken]

    def groups(self, key: Key) -> list[tuple[list[Unit], list[Unit]]]:
        """The free units of both sides that are alike by this key."""
        return _in_common(self.free(self.sides[0]), self.free(self.sides[1]), key)

    def by_file(self, given: Mapping[str, str]) -> None:
        renamed, sources = renamer(dict(given)), {unit.path: unit for unit in self.sides[0]}
        for target in self.sides[1]:
            is_named = any(other and is_within(target.path, other) for other in given.values())
            source = sources.get(renamed(target.path)) if is_named else None
            if source and source not in self._taken and _loosely(source) == _loosely(target):
                self._pair([source], [target], "file")

    def buffers_by_name(self) -> None:
        """Only by name, since a port may work out a mask or a table in a way of its own."""
        buffers = [[unit for unit in self.free(side) if unit.is_buffer] for side in self.sides]
        for sources, targets in _in_common(buffers[0], buffers[1], lambda unit: (unit.name, unit.shapes)):
            if len(sources) == len(targets):
                self.within(sources, targets)
        self._taken.update(*buffers)

    def stack(self, key: Key) -> None:
        """Let several units stand as one, where the other side has just so many more of that size."""
        for own, other in (self.sides, self.sides[::-1]):
            for size, stacks in _grouped(units.stacks(self.free(own)), key).items():
                surplus = Counter(map(key, self.free(other)))
                surplus.subtract(map(key, self.free(own)))
                stacks = [x for x in stacks if self._taken.isdisjoint(x.parts)]
                is_spare = all(surplus[key(part)] < 0 for x in stacks for part in x.parts)
                if stacks and is_spare and surplus[size] == len(stacks):
                    self._taken.update(part for x in stacks for part in x.parts)
                    own[:] = sorted([*own, *stacks], key=lambda unit: unit.turn)

    def within(self, sources: Sequence[Unit], targets: Sequence[Unit]) -> None:
        """Pair units that are all alike."""
        # A number shifts when a layer is added, so such names count only if both sides have the same numbers.
        for ours, others in _in_common(sources, targets, lambda unit: re.sub(r"\d+", "*", unit.path)):
            by_path = {unit.path: unit for unit in ours}
            if by_path.keys() == {unit.path for unit in others}:
                self._pair([by_path[unit.path] for unit in others], others, "name")
        sources, targets = self.free(sources), self.free(targets)
        keys: tuple[Key, Key] = (lambda unit: unit.role, lambda unit: re.sub(r"^\d+$", "", unit.name))
        for key in keys:
            if Counter(map(key, sources)) == Counter(map(key, targets)) and any(map(key, sources)):
                for alike in _in_common(sources, targets, key):
                    self._in_order(*alike)
                return
        self._in_order(sources, targets)

    def by_neighbours(self) -> None:
        """Where one side has more of a kind, pair those that follow the same paired unit."""
        partner = {pair.target: pair.source for pair in self.pairs}
        partner |= {source: source for source in partner.values()}
        after: dict[Unit, Unit | None] = {}
        for side in self.sides:
            latest = None
            for unit in side:
                after[unit] = latest
                latest = partner.get(unit, latest)
        for alike in self.groups(lambda unit: (_loosely(unit), after[unit])):
            self.within(*alike)

    def _in_order(self, sources: Sequence[Unit], targets: Sequence[Unit]) -> None:
        """A layer that only one side has, such as a head for training, is often one that it does not use."""
        if len(sources) != len(targets):
            sources, targets = ([x for x in side if x.turn < math.inf] for side in (sources, targets))
        if len(sources) != len(targets):
            return
        open_ones = {*_without_an_order(sources), *_without_an_order(targets)}
        for source, target in zip(sources, targets, strict=True):
            by: Evidence = "shape" if len(sources) == 1 else "order"
            self._pair([source], [target], "guess" if open_ones & {source, target} else by)

    def _pair(self, sources: Sequence[Unit], targets: Sequence[Unit], by: Evidence) -> None:
        for source, target in zip(sources, targets, strict=True):
            has_no_roles = not all(part.role for part in (*source.parts, *target.parts))
            self.pairs.append(UnitPair(source, target, "guess" if has_no_roles else by))
            self._taken.update((source, target))


def _without_an_order(alike: Sequence[Unit]) -> Iterator[Unit]:
    """The units that could change places: they get the same input, or the model never uses them."""
    for meets, group in _grouped(
        alike, lambda unit: unit.meets if unit.turn < math.inf else "unused"
    ).items():
        if meets and len(group) > 1:
            yield from group
