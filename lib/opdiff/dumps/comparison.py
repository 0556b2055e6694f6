"""Two arrays, or two sets of named arrays key by key."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..analysis import vacuous
from ..analysis.diagnosis import strict_json
from ..analysis.pair import Pair
from ..analysis.patterns import Pattern
from ..core import arrays
from ..core.case import require_tolerance
from ..core.errors import InputError, require_known
from ..core.vocabulary import VERDICTS, Overall
from ..formats import dumpfiles
from ..formats.dumpfiles import Dump
from ..formats.stored import Packing
from ..render.blocks import Block
from ..render.tabled import Tabled
from ..worker.measure import drift
from . import bfloat16, tables
from .weights import Partner, advice_for, pair_weights

if TYPE_CHECKING:
    from ..render.style import Picture

_COMPARED_AS: dict[Packing, str] = {
    "sparse": "Sparse, and compared as dense",
    "quantized": "Quantized, and compared as the float32 values that they stand for",
    "float8": "Stored as float8, and compared as float32",
    "long": "Too long for an integer dtype, and compared as 64-bit words, the lowest first",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabled):
    """Two arrays, or two archives key by key. The properties speak of the pair that differs most gravely."""

    pairs: Mapping[str, Pair]
    names: tuple[str, str]
    reading_notes: Sequence[str] = ()
    partners: Mapping[str, Partner] | None = None  # where the arrays are weights

    @property
    def verdict(self) -> Overall:
        return "diverge" if any(pair.judgement.diverges for pair in self.pairs.values()) else "agree"

    @property
    def patterns(self) -> list[Pattern]:
        return self._worst.patterns

    @property
    def passing(self) -> dict[str, float]:
        return self._worst.passing

    @property
    def first(self) -> str | None:
        """The first of several arrays that parts by more than the drift before it."""
        return next((step.name for step in self._steps if step.parts), None)

    @cached_property
    def notes(self) -> list[str]:
        both = ((p.a, p.b, p.tolerance) for p in self.pairs.values() if p.a is not None and p.b is not None)
        if self.verdict == "agree" and (shows_little := vacuous.find(both)):
            return [shows_little.words(), *self.reading_notes]
        return list(self.reading_notes)

    def heatmap(
        self, key: str | None = None, index: Sequence[int] | None = None, axes: Sequence[str] | None = None
    ) -> "Picture":
        from ..render import heatmap

        require_known("key", [key] if key else [], self.pairs)
        pair = self.pairs[key] if key else self._worst
        labels = self.names if self.names[0] != self.names[1] else [f"{self.names[0]} ({n})" for n in (1, 2)]
        sides = {
            label: side for label, side in zip(labels, (pair.a, pair.b), strict=True) if side is not None
        }
        name = next(name for name in self.pairs if self.pairs[name] is pair)
        return heatmap.draw(sides, pair.tolerance, name if len(self.pairs) > 1 else "", axes, index)

    def table(self) -> Block:
        """A table of every array, however many there are."""
        return self._block(list(self.pairs), list(self.pairs))

    def to_json(self) -> dict[str, Any]:
        tensors = {name: pair.to_json() for name, pair in self.pairs.items()}
        for name, partner in (self.partners or {}).items():
            tensors[name] |= partner._asdict()
        for step in self._steps:
            tensors[step.name] |= {"error": step.error, "drift": step.drift}
        summary = {"format": 1, "verdict": self.verdict, "first": self.first, "notes": self.notes}
        return strict_json(summary | {"tensors": tensors})

    @cached_property
    def _steps(self) -> list[drift.Drift]:
        """Each array's error beside the drift before it. Weights do not feed each other, so have none."""
        if len(self.pairs) < 2 or self.partners is not None:
            return []
        return drift.along(
            (name, pair.a, pair.b, pair.judgement.difference)
            for name, pair in self.pairs.items()
            if pair.a is not None and pair.b is not None
            # The same values in another layout spoil nothing after them.
            if not (pair.judgement.verdict == "shape" and pair.patterns)
        )

    @property
    def _worst(self) -> Pair:
        first, pairs = self.first, self.pairs
        return pairs[min(pairs, key=lambda key: (VERDICTS.index(pairs[key].judgement.verdict), key != first))]

    def _table(self) -> Block:
        if len(self.pairs) <= tables.MOST_ROWS:
            return self.table()
        if self.verdict == "agree":  # no row matters, and the drift of thousands of arrays takes a while
            return self._block([], [])
        shown = tables.telling(self.pairs, self._steps)
        return self._block(shown, [self.first] if self.first else shown)

    def _block(self, shown: Sequence[str], explained: Sequence[str]) -> Block:
        title = f"{self.names[1]} against {self.names[0]}"
        if (
            self.verdict == "diverge"
            and len(self._steps) > 2
            and (headline := tables.headline(self._steps, self.pairs))
        ):
            title = f"{title}. {headline}"
        remarks = [
            f"{name}: {remark}" if len(self.pairs) > 1 else remark
            for name in explained
            # The row of a diagnosed weight says more than its pattern would.
            if self.partners is None or not self.pairs[name].judgement.why
            for remark in tables.remarks(self.pairs[name])
        ]
        if len(shown) < len(self.pairs):
            remarks.append(tables.tally(self.pairs, len(shown)))
        rows = [tables.row(name, self.pairs[name]) for name in shown]
        return Block(title, ["Array", "First", "Verdict", "Difference"], rows, [*remarks, *self.notes])


def compare(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    size_limit: int = arrays.SIZE_LIMIT,
    weights: bool = False,
) -> Comparison:
    """Two arrays, tensors or files. Archives and dictionaries are compared key by key.

    With `weights`, they are state dicts or models, paired across PyTorch's and Paddle's names and layouts.
    """
    require_tolerance("rtol", rtol)
    require_tolerance("atol", atol)
    if weights:
        a, b = (side.state_dict() if hasattr(side, "state_dict") else side for side in (a, b))
    first, second = (dumpfiles.of(side, size_limit, stack=True) for side in (a, b))
    if _stacked_alone(first, second) or _stacked_alone(second, first):
        first, second = (
            dump if _is_file(side) else dumpfiles.of(side) for side, dump in ((a, first), (b, second))
        )
    _require_arrays(first, second)
    notes = []
    if text := [*dict.fromkeys(first.text + second.text)]:
        notes.append(f"Not compared, for holding no numbers: {tables.some(text, 10)}.")
    notes += _packing_notes(first, second)
    if weights:
        pairing = pair_weights(first, second, rtol, atol)
        if not pairing.partners:
            raise _nothing_shared(first, second)
        return Comparison(pairing.pairs, labels(a, b), notes + pairing.notes, pairing.partners)

    is_single = len(first.arrays) == len(second.arrays) == 1
    partners = (
        dict(zip(first.arrays, second.arrays, strict=True)) if is_single else {x: x for x in first.arrays}
    )
    first, second, as_bits = bfloat16.decoded(first, second, partners, among_weights=False)
    notes += as_bits
    if is_single:
        (key, x), (other, y) = *first.arrays.items(), *second.arrays.items()
        return Comparison({key if key == other else "out": Pair.of(x, y, rtol, atol)}, labels(a, b), notes)
    if not first.arrays.keys() & second.arrays.keys():
        raise _nothing_shared(first, second)
    pairs = by_key(first, second, rtol, atol)
    if advice := advice_for(first, second):
        notes.append(advice)
    if not (first.ordered or second.ordered) and len(pairs) > 2:
        notes.append("Neither file keeps an order, so the arrays are taken in the order of their names.")
    return Comparison(pairs, labels(a, b), notes)


def by_key(first: Dump, second: Dump, rtol: float | None, atol: float | None) -> dict[str, Pair]:
    """Pair the arrays of equal names, in the order of the first side that keeps one."""
    a, b = first.arrays, second.arrays
    keys = b | a if second.ordered and not first.ordered else a | b
    return {key: Pair.of(a.get(key), b.get(key), rtol, atol) for key in keys}


def labels(a: Any, b: Any) -> tuple[str, str]:
    """What a table calls the two sides: a file's path, or else "a" and "b"."""
    return os.fspath(a) if _is_file(a) else "a", os.fspath(b) if _is_file(b) else "b"


def _packing_notes(first: Dump, second: Dump) -> list[str]:
    notes = []
    for packing, form in _COMPARED_AS.items():
        names = [name for side in (first, second) for name, each in side.packings.items() if each == packing]
        if names:
            notes.append(f"{form}: {tables.some(dict.fromkeys(names))}.")
    return notes


def _is_file(side: Any) -> bool:
    return isinstance(side, str | os.PathLike)


def _stacked_alone(side: Dump, other: Dump) -> bool:
    """Whether a list became one array, while the other side holds its items one by one."""
    lists = {name[: found.start()] for name in other.arrays for found in re.finditer(r"\.0\b", name)}
    return not lists.isdisjoint(side.untyped - other.arrays.keys())


def _require_arrays(first: Dump, second: Dump) -> None:
    for place, side in (("first", first), ("second", second)):
        if not side.arrays:
            raise InputError(f"expected numbers, and the {place} side holds none")


def _nothing_shared(first: Dump, second: Dump) -> InputError:
    held = f"{tables.some(first.arrays)}; {tables.some(second.arrays)}"
    return InputError(
        f"no array has the same name on both sides ({held}); "
        "choose an array or a dictionary with FILE.npz:KEY, or pair state dicts with --weights"
    )
