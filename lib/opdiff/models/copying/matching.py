"""Find the baseline's unit for each of the other model's, without looking at any value.

Units are alike if their kinds and shapes are. Among those, names decide where both sides have the same ones,
and otherwise the order in which one feeds the next, or what each is fed. The rest is a guess, or has no pair.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...worker.models.search.pairing import renamer
from ...worker.nested import is_within
from ..result.weight_map import Evidence
from . import units
from .units import Unit

Key = Callable[[Unit], Hashable]
Alike = tuple[Sequence[Unit], Sequence[Unit]]  # the baseline's, and the other's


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
    matcher.settle()
    matcher.by_neighbours()
    matcher.settle()
    return sorted(matcher.pairs, key=lambda pair: pair.target.turn)


def _holds(unit: Unit) -> Hashable:
    """A bias stands alone beside a weight that is computed, and is then like no weight of its size."""
    return "running_var" in unit.weights, unit.weights.keys() == {"bias"}


def _strictly(unit: Unit) -> Hashable:
    """Paddle keeps a LayerNorm's weights flat."""
    sizes = tuple(map(math.prod, unit.shapes))
    return unit.family, _holds(unit), sizes if "norm" in unit.family else unit.shapes


def _loosely(unit: Unit) -> Hashable:
    """Equal also for a layer that one side has written by hand, or as a convolution of size 1."""
    shapes = ([size for size in shape if size != 1] for shape in unit.shapes)
    return _holds(unit), *(tuple(sorted(x) if len(x) == 2 else x) for x in shapes)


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
        self._open: list[Alike] = []  # each has as many on both sides, in an order that says nothing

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
                    self._in_order(*alike, is_named=bool(key(alike[0][0])))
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

    def settle(self) -> None:
        """Tell the open units apart by what they are fed, or by their names. What is left is a guess."""
        keys: tuple[tuple[Callable[[Alike], Key], Evidence], ...] = (
            (lambda _: _values_fed, "input"),
            (lambda _: self._paired_upstream(), "input"),
            (_shared_words, "shape"),
        )
        # Each new pair may tell others apart, so the strongest evidence is tried again after it.
        while any(self._split(alike, key_for(alike), by) for key_for, by in keys for alike in self._open):
            pass
        for sources, targets in self._open:
            self._pair(sources, targets, "guess")
        self._open = []

    def _paired_upstream(self) -> Key:
        firm = [pair for pair in self.pairs if pair.by != "guess"]
        own = set(self.sides[1])
        return lambda unit: tuple(
            n for n, pair in enumerate(firm) if unit.follows(pair.target if unit in own else pair.source)
        )

    def _split(self, alike: Alike, key: Key, by: Evidence) -> bool:
        """Take out the units of each key of which both sides have as many. False if it tells none apart."""
        used = [[unit for unit in side if unit.is_used or by != "input"] for side in alike]
        parts = [(x, y) for x, y in _in_common(used[0], used[1], key) if len(x) == len(y) and key(x[0])]
        if not parts or len(parts[0][0]) == len(alike[0]):
            return False
        self._open.remove(alike)
        for part in parts:
            self._by_flow(*part, by, is_named=by != "input")
        told = {unit for part in parts for side in part for unit in side}
        self._by_flow([x for x in alike[0] if x not in told], [x for x in alike[1] if x not in told], by)
        return True

    def _in_order(self, sources: Sequence[Unit], targets: Sequence[Unit], is_named: bool = False) -> None:
        """A layer that only one side has, such as a head for training, is often one that it does not use."""
        if len(sources) != len(targets):
            sources, targets = ([x for x in side if x.is_used] for side in (sources, targets))
        if len(sources) != len(targets):
            return
        self._by_flow(sources, targets, "shape", is_named)

    def _by_flow(
        self, sources: Sequence[Unit], targets: Sequence[Unit], by: Evidence, is_named: bool = False
    ) -> None:
        """Pair those whose turn is forced, and leave the rest open. A single pair rests on `by`."""
        if len(sources) == 1 and is_named:
            self._pair(sources, targets, by)
            return
        left: tuple[list[Unit], list[Unit]] = [], []
        for source, target in zip(sources, targets, strict=True):
            if _has_a_fixed_turn(source, sources) and _has_a_fixed_turn(target, targets):
                self._pair([source], [target], by if len(sources) == 1 else "order")
            else:
                left[0].append(source)
                left[1].append(target)
        if left[0]:
            self._open.append(left)
            self._taken.update(*left)

    def _pair(self, sources: Sequence[Unit], targets: Sequence[Unit], by: Evidence) -> None:
        for source, target in zip(sources, targets, strict=True):
            has_no_roles = not all(part.role for part in (*source.parts, *target.parts))
            self.pairs.append(UnitPair(source, target, "guess" if has_no_roles else by))
            self._taken.update((source, target))


def _has_a_fixed_turn(unit: Unit, alike: Sequence[Unit]) -> bool:
    """Whether it is used, and feeds or is fed by each of the others that are. Else a port may move it."""
    others = (other for other in alike if other is not unit and other.is_used)
    return unit.is_used and all(unit.follows(other) or other.follows(unit) for other in others)


def _values_fed(unit: Unit) -> Hashable:
    """To a few digits, since each framework rounds in its own way."""
    feed = unit.feed
    return feed and (feed.size, *(f"{each:.3e}" for each in (feed.norm, feed.magnitude, feed.order)))


def _shared_words(alike: Alike) -> Key:
    """The words of a path that both sides use. They count only if they sort both sides' units alike."""
    spoken = [set().union(*(units.words_of(unit.path) for unit in side)) for side in alike]

    def key(unit: Unit) -> Hashable:
        return frozenset(units.words_of(unit.path) & spoken[0] & spoken[1])

    is_telling = Counter(map(key, alike[0])) == Counter(map(key, alike[1])) and all(map(key, alike[0]))
    return key if is_telling else lambda _: None
