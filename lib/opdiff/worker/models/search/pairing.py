"""Find the baseline's call that a layer's call stands for.

Names and weights propose layers, and the values that arrive choose among them. A wrong pair is not reported
as a mistake, since `trials` finds that its differences have no effect.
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
_FUSED_COUNTS = (2, 3, 4)  # the halves of a gated unit, attention's projections, and an LSTM's gates


class Proposal(NamedTuple):
    """A layer of the baseline that a layer of the other model may stand for."""

    path: str
    how: str  # what speaks for it: file, name, weights or contents


def propose(
    expected: dict[str, Layer], actual: dict[str, Layer], given: dict[str, str]
) -> dict[str, list[Proposal]]:
    """For each layer of the other model that has any, the baseline's likely layers, the likeliest first.

    `given` are the user's own pairs: the other's path by the baseline's.
    """
    chosen = {other: [Proposal(path, "file")] for path, other in given.items() if other}
    free = {path: layer for path, layer in expected.items() if path and path not in given}
    by_weights, renamed = _by_weights(free, actual), renamer(given)
    proposals: dict[str, list[Proposal]] = {}
    for path, layer in actual.items():
        if path and layer.weights and path not in chosen:
            proposals[path] = _for_weighted(layer, free.get(renamed(path)), by_weights.get(path, []))

    # A container is known by the paired layers inside it, whatever it is called and however it is nested.
    firmest = {
        path: _firmest(found).path
        for path, found in {**proposals, **chosen}.items()
        if found and actual[path].weights
    }
    inside_baseline, inside_other = _contents({path: path for path in firmest.values()}), _contents(firmest)
    containers = defaultdict(list)  # the baseline's, by the paired layers that they hold
    for path, layer in free.items():
        if not layer.is_leaf and path in inside_baseline:
            containers[frozenset(inside_baseline[path])].append(path)
    for path, layer in actual.items():
        if not path or layer.is_leaf or path in chosen:
            continue
        alike = containers[frozenset(inside_other.get(path, ()))]
        proposals[path] = [Proposal(each, "contents") for each in alike]
        if namesake := free.get(renamed(path)):
            hold_no_pairs = path not in inside_other and namesake.path not in inside_baseline
            if hold_no_pairs or namesake.path in alike:
                proposals[path].insert(0, Proposal(namesake.path, "name"))
    proposals = {path: found for path, found in proposals.items() if found}
    return {**proposals, **chosen, "": [Proposal("", "name")]}


def _for_weighted(layer: Layer, namesake: Layer | None, with_its_weights: list[str]) -> list[Proposal]:
    """The proposals for a layer with weights. Its namesake comes first, unless that is another thing."""
    by_weights = [Proposal(path, "weights") for path in with_its_weights]
    if not namesake or not namesake.weights:
        return by_weights
    if _are_alike(namesake, layer) or not (by_weights or _is_fused(namesake, layer)):
        return [Proposal(namesake.path, "name"), *by_weights]
    return by_weights


class CallPairing:
    """Pairs the layer calls of one run as they happen. Each of the baseline's calls is given out once."""

    def __init__(
        self,
        baseline: Trace,
        other: dict[str, Layer],
        proposals: dict[str, list[Proposal]],
        refused: Sequence[str],
    ) -> None:
        self.baseline, self.other, self.proposals = baseline, other, proposals
        self._claimed = {_firmest(found).path for found in proposals.values()} | set(refused)
        self._taken: set[int] = set()
        self._latest = -1
        # The positions of each layer's calls, from the first free one on.
        self._waiting: dict[str, deque[int]] = defaultdict(deque)
        for index, call in enumerate(baseline.layer_calls):
            self._waiting[call.path].append(index)

    def take(self, call: LayerCall, arriving: Fingerprint | None) -> tuple[int, str] | None:
        """The position of the baseline's call, and how it was found. `arriving` is the call's first input."""
        is_proposed = call.path in self.proposals
        found = self._proposed(call, arriving) if is_proposed else self._by_order(call, arriving)
        return found and self.claim(*found)

    def claim(self, position: int, how: str) -> tuple[int, str] | None:
        """Take the baseline's call at this position. Returns None if another call has it already."""
        if position in self._taken:
            return None
        self._taken.add(position)
        self._latest = max(self._latest, position)
        return position, how

    def _proposed(self, call: LayerCall, arriving: Fingerprint | None) -> tuple[int, str] | None:
        """A call of a proposed layer that gets the same input, or else the one whose turn it is."""
        proposals = self.proposals[call.path]
        for proposal in proposals:
            for position in self._free_calls(proposal.path):
                if self._receives(position, arriving):
                    return position, proposal.how
        for proposal in (_firmest(proposals), *proposals):
            for position in self._free_calls(proposal.path):
                return position, proposal.how
        return None

    def _free_calls(self, path: str) -> Iterator[int]:
        """The next few calls of a layer that are free. Looking at all of them would take quadratic time."""
        waiting = self._waiting[path]
        while waiting and waiting[0] in self._taken:
            waiting.popleft()
        return (n for n in islice(waiting, _LOOK_AHEAD) if n not in self._taken)

    def _by_order(self, call: LayerCall, arriving: Fingerprint | None) -> tuple[int, str] | None:
        """For a layer without proposals: a like one nearby that gets the same input, or else the next one."""
        layer, calls = self.other[call.path], self.baseline.layer_calls
        # Near the latest pair first: time stays in step with depth, and the nearest is the likeliest.
        ahead = range(self._latest + 1, min(len(calls), self._latest + _LOOK_AHEAD))
        behind = range(self._latest, max(0, self._latest - _LOOK_BACK), -1)
        peers: dict[int, Layer] = {}
        for position in (*ahead, *behind):
            peer = self.baseline.layers[calls[position].path]
            is_free = position not in self._taken and peer.path not in self._claimed
            if is_free and peer.is_leaf == layer.is_leaf and bool(peer.weights) == bool(layer.weights):
                peers[position] = peer
        alike = [position for position, peer in peers.items() if _are_alike(peer, layer)]
        alike.sort(key=lambda position: calls[position].path != call.path)
        chosen = next((position for position in alike if self._receives(position, arriving)), None)

        following = next((position for position in ahead if self._is_next_for(position, layer)), -1)
        if chosen is None and following in peers and arriving:
            sizes = [x.fingerprint.size for x in calls[following].inputs.values()]
            gets_that_size = following in alike and arriving.size in sizes
            if gets_that_size or (
                _may_stand_in(peers[following], layer) and self._receives(following, arriving)
            ):
                chosen = following
        if chosen is None:
            return None
        return chosen, "name" if calls[chosen].path == call.path else "order"

    def _is_next_for(self, position: int, layer: Layer) -> bool:
        """Whether the baseline's call counts as a step. A dropout or the like only counts for another."""
        peer = self.baseline.layers[self.baseline.layer_calls[position].path]
        return peer.is_leaf == layer.is_leaf and (is_passive(layer.kind) or not is_passive(peer.kind))

    def _receives(self, position: int, arriving: Fingerprint | None) -> bool:
        """Whether the baseline's call gets these values too, or like the other's gets no tensor at all."""
        inputs = self.baseline.layer_calls[position].inputs.values()
        if not arriving:
            return not inputs
        return any(x.fingerprint.matches(arriving, _SAME_INPUT) for x in inputs)


def unpaired(trace: Trace, paired: set[str]) -> list[str]:
    """The layers that ran, and none of whose calls was paired."""
    return [path for path in dict.fromkeys(call.path for call in trace.layer_calls) if path not in paired]


def _firmest(proposals: list[Proposal]) -> Proposal:
    """The proposal to rely on, which is usually the first.

    A number in a Sequential shifts when a layer is added, so the only layer with the same weights beats it.
    """
    first = proposals[0]
    by_weights = [proposal for proposal in proposals if proposal.how == "weights"]
    is_numbered = first.how == "name" and first.path.rpartition(".")[2].isdigit()
    if is_numbered and len(by_weights) == 1 and by_weights[0].path != first.path:
        return by_weights[0]
    return first


def _may_stand_in(baseline: Layer, other: Layer) -> bool:
    """Whether a layer of another kind or size may be a mistake for the baseline's, as Mish is for SiLU."""
    if is_passive(baseline.kind) or is_passive(other.kind) or not other.is_leaf:
        return False
    is_resized = family(baseline.kind) == family(other.kind) and not _is_fused(baseline, other)
    return not other.weights or is_resized


def _are_alike(a: Layer, b: Layer) -> bool:
    """Whether two layers are of one kind and size. A class of the user's own is known by its size alone."""
    is_custom = bool(a.weights) and not (a.constructor and b.constructor)
    return _largest(a) == _largest(b) and (family(a.kind) == family(b.kind) or is_custom)


def _is_fused(a: Layer, b: Layer) -> bool:
    """Whether one may be several of the other side by side, as query, key and value often are."""
    small, large = sorted((_largest(a), _largest(b)))
    return small > 0 and any(large == count * small for count in _FUSED_COUNTS)


def _largest(layer: Layer) -> int:
    """The number of elements in the layer's largest weight."""
    return max((x.fingerprint.size for x in layer.weights.values()), default=0)


def _by_weights(baseline: dict[str, Layer], other: dict[str, Layer]) -> dict[str, list[str]]:
    """For each of the other's layers, those of the baseline that share the most weights' values with it."""

    def marks(layer: Layer) -> set[tuple[int, str, str]]:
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
        votes: Counter[str] = Counter()
        for mark in marks(layer):
            votes.update(dict.fromkeys(owners.get(mark, ()), mark[0]))
        if not votes and (weight := layer.weights.get("weight")) and not weight.fingerprint.is_constant:
            alike = by_size[weight.fingerprint.size]  # one of them may be this weight, with a scale folded in
            votes.update(
                x for x in alike if baseline[x].weights["weight"].fingerprint.factor_to(weight.fingerprint)
            )
        # A table that is tied to a Linear has its weight, but not its job.
        of_its_kind = {
            x: count for x, count in votes.items() if family(baseline[x].kind) == family(layer.kind)
        }
        best = of_its_kind or votes
        found[path] = [x for x, count in best.items() if count == max(best.values())]
    return found


def _contents(counterparts: dict[str, str]) -> dict[str, set[str]]:
    """The baseline's names of the paired layers within each path, given the pairs of the innermost ones."""
    inside = defaultdict(set)
    for path, counterpart in counterparts.items():
        while path:
            inside[path].add(counterpart)
            path = path.rpartition(".")[0]
    return dict(inside)


def renamer(given: dict[str, str]) -> Callable[[str], str]:
    """A function from the other's path to the baseline's, by the user's pairs.

    A pair of containers also renames the layers inside them.
    """

    def renamed(path: str) -> str:
        outer = [
            (len(other), baseline) for baseline, other in given.items() if other and is_within(path, other)
        ]
        length, baseline = max(outer, default=(0, ""))
        return baseline + path[length:]

    return renamed
