"""Which call of the baseline a layer's call stands for.

Names and weights propose; the values that arrive choose. A wrong pair is not a finding: `trials` undoes it.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from itertools import islice
from typing import Callable, Iterator, NamedTuple, Sequence

from ...nested import is_within
from ...tracing.fingerprints import Fingerprint
from ...tracing.trace import Layer, LayerCall, Trace
from .settings import family, is_passive

_SAME_INPUT = 1e-4  # loose enough for float32; only to tell one tensor from another
_LOOK_AHEAD, _LOOK_BACK = 40, 200  # calls


class Mate(NamedTuple):
    path: str
    how: str


def propose(
    expected: dict[str, Layer], actual: dict[str, Layer], given: dict[str, str]
) -> dict[str, list[Mate]]:
    """For each layer of the other model that has any, the baseline's likely layers, the likeliest first."""
    chosen = {other: [Mate(path, "file")] for path, other in given.items() if other}
    free = {path: layer for path, layer in expected.items() if path and path not in given}
    by_weights, renamed = _by_weights(free, actual), renamer(given)
    counterparts: dict[str, list[Mate]] = {}
    for path, layer in actual.items():
        namesake, alike = free.get(renamed(path)), [Mate(x, "weights") for x in by_weights.get(path, ())]
        if path and layer.weights and path not in chosen:
            fits = (
                namesake
                and namesake.weights
                and (_are_alike(namesake, layer) or not (alike or _is_fused(namesake, layer)))
            )
            counterparts[path] = [Mate(namesake.path, "name"), *alike] if namesake and fits else alike

    # A container is known by the paired layers inside it, whatever it is called and however it is nested.
    firmest = {path: _firmest(found).path for path, found in {**counterparts, **chosen}.items() if found}
    firmest = {path: counterpart for path, counterpart in firmest.items() if actual[path].weights}
    inside_ours, inside_theirs = _contents({path: path for path in firmest.values()}), _contents(firmest)
    holders = defaultdict(list)
    for path, layer in free.items():
        if not layer.is_leaf and path in inside_ours:
            holders[frozenset(inside_ours[path])].append(path)
    for path, layer in actual.items():
        if path and not layer.is_leaf and path not in chosen:
            found = holders[frozenset(inside_theirs.get(path, ()))]
            namesake = free.get(renamed(path))
            is_bare = namesake and path not in inside_theirs and namesake.path not in inside_ours
            named = [namesake.path] if namesake and (is_bare or namesake.path in found) else []
            counterparts[path] = [*(Mate(x, "name") for x in named), *(Mate(x, "contents") for x in found)]
    return {
        **{path: found for path, found in counterparts.items() if found},
        **chosen,
        "": [Mate("", "name")],
    }


class Pairing:
    """For one run of the other model."""

    def __init__(
        self, baseline: Trace, other: dict[str, Layer], counterparts: dict, refused: Sequence[str]
    ) -> None:
        self.baseline, self.other, self.counterparts = baseline, other, counterparts
        self._claimed = {_firmest(found).path for found in counterparts.values()} | set(refused)
        self._taken: set[int] = set()
        self._latest = -1
        self._waiting: dict[str, deque] = defaultdict(deque)  # each layer's calls, from the first free one on
        for index, call in enumerate(baseline.layer_calls):
            self._waiting[call.path].append(index)

    def take(self, call: LayerCall, arriving: Sequence[Fingerprint]) -> tuple[int, str] | None:
        """The position of the baseline's call, and how it was found."""
        is_proposed = call.path in self.counterparts
        found = self._proposed(call, arriving) if is_proposed else self._by_order(call, arriving)
        return found and self.claim(*found)

    def claim(self, position: int, how: str) -> tuple[int, str] | None:
        """None if another call has it."""
        if position in self._taken:
            return None
        self._taken.add(position)
        self._latest = max(self._latest, position)
        return position, how

    def _proposed(self, call: LayerCall, arriving: Sequence[Fingerprint]) -> tuple[int, str] | None:
        counterparts = self.counterparts[call.path]
        free = ((n, counterpart) for counterpart in counterparts for n in self._free_calls(counterpart.path))
        chosen = next((each for each in free if self._receives(each[0], arriving)), None)
        in_turn = (
            (n, counterpart)
            for counterpart in (_firmest(counterparts), *counterparts)
            for n in self._free_calls(counterpart.path)
        )
        chosen = chosen or next(in_turn, None)
        return (chosen[0], chosen[1].how) if chosen else None

    def _free_calls(self, path: str) -> Iterator[int]:
        """Only the next few, so that time stays in step with the number of calls."""
        waiting = self._waiting[path]
        while waiting and waiting[0] in self._taken:
            waiting.popleft()
        return (n for n in islice(waiting, _LOOK_AHEAD) if n not in self._taken)

    def _by_order(self, call: LayerCall, arriving: Sequence[Fingerprint]) -> tuple[int, str] | None:
        layer, calls = self.other[call.path], self.baseline.layer_calls
        # Near the latest pair first: time stays in step with depth, and the nearest is the likeliest.
        near = [
            *range(self._latest + 1, min(len(calls), self._latest + _LOOK_AHEAD)),
            *range(self._latest, max(0, self._latest - _LOOK_BACK), -1),
        ]
        free = [n for n in near if n not in self._taken and calls[n].path not in self._claimed]
        peers = {n: self.baseline.layers[calls[n].path] for n in free}
        peers = {
            n: x
            for n, x in peers.items()
            if x.is_leaf == layer.is_leaf and bool(x.weights) == bool(layer.weights)
        }
        kin = [n for n, peer in peers.items() if _are_alike(peer, layer)]
        kin.sort(key=lambda n: calls[n].path != call.path)
        ahead = range(self._latest + 1, min(len(calls), self._latest + _LOOK_AHEAD))
        following = next((n for n in ahead if self._acts(n, layer)), -1)
        chosen = next((n for n in kin if self._receives(n, arriving)), None)
        if chosen is None and following in peers and arriving:
            peer, sizes = peers[following], [x.fingerprint.size for x in calls[following].inputs.values()]
            stands_in = not is_passive(peer.kind) and not is_passive(layer.kind) and layer.is_leaf
            is_resized = family(peer.kind) == family(layer.kind) and not _is_fused(peer, layer)
            stands_in = stands_in and (not layer.weights or is_resized)
            if (following in kin and arriving[0].size in sizes) or (
                stands_in and self._receives(following, arriving)
            ):
                chosen = following
        return None if chosen is None else (chosen, "name" if calls[chosen].path == call.path else "order")

    def _acts(self, index: int, layer: Layer) -> bool:
        peer = self.baseline.layers[self.baseline.layer_calls[index].path]
        return peer.is_leaf == layer.is_leaf and is_passive(layer.kind) >= is_passive(peer.kind)

    def _receives(self, index: int, arriving: Sequence[Fingerprint]) -> bool:
        expected = [value.fingerprint for value in self.baseline.layer_calls[index].inputs.values()]
        return any(mark.matches(arriving[0], _SAME_INPUT) for mark in expected) if arriving else not expected


def unpaired(trace: Trace, paired: set[str]) -> list[str]:
    """The layers that ran, and none of whose calls found a mate."""
    return [path for path in dict.fromkeys(call.path for call in trace.layer_calls) if path not in paired]


def _firmest(counterparts: list[Mate]) -> Mate:
    """A number in a Sequential shifts when a layer is added, so one layer with these weights beats it."""
    alike = [counterpart for counterpart in counterparts if counterpart.how == "weights"]
    is_numbered = counterparts[0].how == "name" and counterparts[0].path.rpartition(".")[2].isdigit()
    return (
        alike[0]
        if is_numbered and len(alike) == 1 and alike[0].path != counterparts[0].path
        else counterparts[0]
    )


def _are_alike(a: Layer, b: Layer) -> bool:
    is_custom = bool(a.weights) and not (a.constructor and b.constructor)
    return _largest(a) == _largest(b) and (family(a.kind) == family(b.kind) or is_custom)


def _is_fused(a: Layer, b: Layer) -> bool:
    """One may be several of the other side by side, as query, key and value often are."""
    small, large = sorted((_largest(a), _largest(b)))
    return small > 0 and large in (2 * small, 3 * small, 4 * small)


def _largest(layer: Layer) -> int:
    return max((x.fingerprint.size for x in layer.weights.values()), default=0)


def _by_weights(baseline: dict[str, Layer], other: dict[str, Layer]) -> dict[str, list[str]]:
    def marks(layer: Layer) -> set[tuple]:
        held = (value.fingerprint for value in layer.weights.values())
        return {(x.size, f"{x.norm:.8g}", f"{x.magnitude:.8g}") for x in held if not x.is_constant}

    owners, by_size = defaultdict(list), defaultdict(list)
    for path, layer in baseline.items():
        if "weight" in layer.weights:
            by_size[layer.weights["weight"].fingerprint.size].append(path)
        for mark in marks(layer):
            owners[mark].append(path)
    found = {}
    for path, layer in other.items():
        votes: Counter = Counter()
        for mark in marks(layer):
            votes.update(dict.fromkeys(owners.get(mark, ()), mark[0]))
        if not votes and (weight := layer.weights.get("weight")) and not weight.fingerprint.is_constant:
            alike = by_size[weight.fingerprint.size]  # one of them may be this weight, with a scale folded in
            votes.update(
                x for x in alike if baseline[x].weights["weight"].fingerprint.factor_to(weight.fingerprint)
            )
        # A table that is tied to a Linear has its weight, but not its job.
        kin = {
            x: count for x, count in votes.items() if family(baseline[x].kind) == family(layer.kind)
        } or votes
        found[path] = [x for x, count in kin.items() if count == max(kin.values())]
    return found


def _contents(counterparts: dict[str, str]) -> dict[str, set[str]]:
    inside = defaultdict(set)
    for path, counterpart in counterparts.items():
        while path:
            inside[path].add(counterpart)
            path = path.rpartition(".")[0]
    return dict(inside)


def renamer(given: dict[str, str]) -> Callable[[str], str]:
    """A pair of containers in the file also renames what is inside them."""

    def renamed(path: str) -> str:
        outer = [
            (len(other), baseline) for baseline, other in given.items() if other and is_within(path, other)
        ]
        length, baseline = max(outer, default=(0, ""))
        return baseline + path[length:]

    return renamed
