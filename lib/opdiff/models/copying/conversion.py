"""Turn the baseline's weights into the other model's, load them there, and say what was done."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...analysis.facts import Fact
from ...core.errors import InputError
from ...worker.models.copying import WeightUses, uses_name
from ...worker.models.running.subject import copied_name
from ...worker.nested import is_within
from ...worker.tracing.trace import Tensor
from ..request.given import Request
from ..result import copies
from ..result.located import Located, Place
from ..result.weight_map import CopiedWeight, WeightMap
from ..verdict import hosting
from ..verdict.hosting import ModelSide
from ..verdict.runs import require_done
from . import matching, units
from .matching import UnitPair
from .units import StoredWeight, Unit


class WeightCopy:
    """Once this is created, the other side runs with the baseline's weights."""

    def __init__(self, request: Request, sides: Sequence[ModelSide]) -> None:
        self.request, self.side, self.store = request, sides[1], sides[1].store
        hosting.on_each(lambda side: require_done(side, side.ask("weight_uses")), sides)
        self.uses: list[WeightUses] = [self.store.read(uses_name(side.index)) for side in sides]
        self.units = [units.of_model(each) for each in self.uses]
        given = {path: other for path, other in request.pairs.items() if path in self.uses[0].layers}
        self.pairs = matching.match(self.units[0], self.units[1], given)
        self._shown_flips = _flips(self.pairs)
        self.loaded: dict[str, Tensor] = {}  # by the first path of each of the other's weights
        self.copied: list[CopiedWeight] = []
        self.clashing: list[str] = []
        for pair in self.pairs:
            for name in pair.target.weights:
                if name in pair.source.weights:
                    self._copy(pair, name)
        if not self.copied:
            labels = [side.model.label for side in sides]
            raise InputError(f"no weight can be copied: none of {labels[1]} is like one of {labels[0]}")
        self.store.write(copied_name(self.side.index), self.loaded)
        self.side.manner = self.side.manner._replace(has_copies=True)

    def completed(self, located: Located) -> Located:
        """The result with the mapping and its notes, and with the checkpoint if that is wanted."""
        mapping, files = self._mapping(), {}
        if self.request.keeps_checkpoint:
            name = require_done(self.side, self.side.ask("checkpoint"))["file"]
            files = {
                name: Path(self.store.folder, name).read_bytes(),
                "weights.json": json.dumps(mapping.to_json(), indent=1).encode(),
            }
        remarks = [*self._remarks(mapping, located.verdict == "agree"), *located.remarks]
        places = list(map(self._with_its_guesses, located.places))
        return replace(located, places=places, weights=mapping, files=files, remarks=remarks)

    def _guesses(self, are_used: bool) -> list[CopiedWeight]:
        """The guessed copies that bear on the comparison, or those that do not."""
        uses = self.uses[1]
        used = {uses.owners[path] for path in uses.turns}
        guessed = (each for each in self.copied if each.by == "guess")
        return [x for x in guessed if (uses.owners[x.weight] in used or bool(uses.failure)) == are_used]

    def _with_its_guesses(self, place: Place) -> Place:
        held = tuple(
            each.weight
            for each in self._guesses(are_used=True)
            if is_within(each.weight, place.other)
            or any(is_within(source, layer) for source in each.sources for layer in place.layers)
        )
        return replace(place, causes=(*place.causes, copies.MayBeTheGuess(held))) if held else place

    def _copy(self, pair: UnitPair, name: str) -> None:
        sources, targets = pair.source.weights[name], pair.target.weights[name]
        arrays = [
            self.store[held.tensor].T if held.inputs_first else self.store[held.tensor] for held in sources
        ]
        whole, wanted = np.concatenate(arrays) if arrays[1:] else arrays[0], pair.target.shape(name)
        is_flipped = _must_flip(whole.shape, wanted)
        is_guess = False
        if is_flipped is None:
            is_flipped, is_guess = self._for_a_square(pair, sources[0], targets[0])
        if whole.size != np.prod(wanted):
            return
        whole = (np.squeeze(whole).T if is_flipped else whole).reshape(wanted)
        ends = np.cumsum([held.shape[0] for held in targets[:-1]], dtype=int)
        for number, (held, part) in enumerate(
            zip(targets, np.split(whole, ends) if targets[1:] else [whole], strict=True)
        ):
            tensor = self.store.keep(part.T if held.inputs_first else part)
            if self.loaded.setdefault(self.uses[1].owners[held.path], tensor).file != tensor.file:
                self.clashing.append(held.path)
                continue
            is_transposed = bool(sources[0].inputs_first) ^ is_flipped ^ bool(held.inputs_first)
            self.copied.append(
                CopiedWeight(
                    held.path,
                    tuple(each.path for each in sources),
                    "guess" if is_guess else pair.by,
                    is_transposed,
                    (number, len(targets)) if targets[1:] else None,
                    tuple(held.tensor.shape),
                )
            )

    def _for_a_square(self, pair: UnitPair, source: StoredWeight, target: StoredWeight) -> tuple[bool, bool]:
        """Whether a square matrix must be transposed, and whether that is only a guess.

        A layer of the user's own does not say how it keeps its matrix. Others of its class may show it.
        """
        if None not in (source.inputs_first, target.inputs_first):
            return False, False
        shown = self._shown_flips.get((pair.source.kind, pair.target.kind), set())
        if len(shown) == 1:
            return next(iter(shown)), False
        is_one_framework = len({each.framework for each in self.request.targets}) == 1
        return False, not (is_one_framework and pair.source.kind == pair.target.kind)

    def _mapping(self) -> WeightMap:
        def held_by(side: Sequence[Unit]) -> list[StoredWeight]:
            return [held for unit in side if not unit.is_buffer for (held,) in unit.weights.values()]

        used = {self.uses[0].owners[path] for each in self.copied for path in each.sources}
        unused = (x.path for x in held_by(self.units[0]) if self.uses[0].owners[x.path] not in used)
        missing = (x.path for x in held_by(self.units[1]) if self.uses[1].owners[x.path] not in self.loaded)
        return WeightMap(tuple(self.copied), (*missing, *self.clashing), tuple(unused))

    def _remarks(self, mapping: WeightMap, do_agree: bool) -> Iterator[Fact]:
        copied = mapping.copied
        fused = sum(bool(each.part or each.sources[1:]) for each in copied)
        yield copies.WeightsCopied(len(copied), sum(each.is_transposed for each in copied), fused)
        if missing := tuple(path for path in mapping.missing if path not in self.clashing):
            yield copies.WeightsMissing(missing)
        if self.clashing:
            yield copies.TiedWeightsClash(tuple(self.clashing))
        if mapping.unused:
            yield copies.WeightsUnused(mapping.unused)
        if guessed := tuple(each.weight for each in self._guesses(are_used=True)):
            yield copies.WeightsGuessed(guessed, do_agree)
        if idle := tuple(each.weight for each in self._guesses(are_used=False)):
            yield copies.UnusedWeightsGuessed(idle)
        if not do_agree and (
            assumed := sum(x.by == "order" or bool(x.part or x.sources[1:]) for x in copied)
        ):
            yield copies.PairsUnconfirmed(assumed)
        for side, uses in zip(("baseline", "other"), self.uses, strict=True):
            if uses.failure:
                yield copies.OrderLost(side == "baseline", uses.failure)


def _must_flip(given: Sequence[int], wanted: Sequence[int]) -> bool | None:
    """Whether the shapes ask for a transposition. None for a square matrix, whose shape cannot tell."""
    given, wanted = ([size for size in shape if size != 1] for shape in (given, wanted))
    if len(given) != 2 or given[::-1] != wanted:
        return False
    return None if given == wanted else True


def _flips(pairs: Sequence[UnitPair]) -> dict[tuple[str, str], set[bool]]:
    """For each pair of classes, whether their matrices that are not square had to be transposed."""
    found: dict[tuple[str, str], set[bool]] = {}
    for source, target, _ in pairs:
        if "weight" in source.weights and "weight" in target.weights and len(source.shape("weight")) == 2:
            flip = _must_flip(source.shape("weight"), target.shape("weight"))
            if flip is not None and 1 not in source.shape("weight"):
                found.setdefault((source.kind, target.kind), set()).add(flip)
    return found
