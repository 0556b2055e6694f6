"""Two state dicts, paired across the frameworks' names and layouts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import numpy as np

from ..analysis.facts import OWN_VOICE, Fact, Voice
from ..analysis.facts import weights as facts
from ..analysis.pair import Pair
from ..analysis.weights import WeightPair, diagnose
from ..core.words import count
from ..formats.dumpfiles import Dump
from ..worker.measure import Tolerance, agree
from . import bfloat16, bookkeeping, names, state_dicts
from .state_dicts import MatrixKind
from .tables import MOST_ROWS, some

_UNDECIDED: dict[MatrixKind, str] = {
    "own": "These may belong to a layer that has a layout of its own, such as GPT-2's Conv1D.",
    "unknown": "Nothing shows whether these belong to a Linear, which must be transposed, "
    "or to an Embedding, which must not.",
}


class Partner(NamedTuple):
    """What a weight of the first side was held against."""

    other: str
    transposed: bool


class PairedWeights(NamedTuple):
    pairs: dict[str, Pair]
    partners: dict[str, Partner]
    notes: list[str]


@dataclass(frozen=True)
class WeightNote(Fact):
    """A diagnosis in the words of a table's row, where the sides are "the first" and "the second"."""

    found: facts.WeightFact
    is_linear: bool  # of two frameworks, so that the row's arrays were compared transposed

    def words(self, voice: Voice = OWN_VOICE) -> str:
        match self.found:
            case facts.NeedsTransposing() if self.is_linear:
                return "equal as stored, but a Linear's weight must be transposed between the frameworks"
            case facts.NeedsTransposing():
                return "the second is the first transposed"
            case facts.OtherWeightShape(actual=actual, expected=expected):
                return f"{list(actual)} where {list(expected)} is due, transposed as a Linear's"
            case facts.SwappedWeights(partner=source) | facts.MisplacedWeight(source=source):
                return f"the second holds the values of {source}"
            case facts.ConstantWeight(value=value):
                return f"the second is {value:g} throughout: was it loaded?"
            case facts.ReorderedWeight():
                return (
                    "the second has the same values in another order: was it reshaped instead of transposed?"
                )
        return self.found.words(voice)


def pair_weights(first: Dump, second: Dump, rtol: float | None, atol: float | None) -> PairedWeights:
    first, second = (
        replace(side, arrays=names.split_attention(side.arrays, other.arrays))
        for side, other in ((first, second), (second, first))
    )
    others = names.by_name(first.arrays, second.arrays)
    first, second, notes = bfloat16.decoded(first, second, others, among_weights=True)
    a, b = first.arrays, second.arrays
    spare_a, spare_b = bookkeeping.find(first, others.keys()), bookkeeping.find(second, set(others.values()))
    taken = {*others.values(), *spare_b}
    renamed = names.by_value(
        {name: a[name] for name in a if name not in others and name not in spare_a},
        {name: b[name] for name in b if name not in taken},
        others,
    )
    others |= renamed
    taken |= set(renamed.values())

    kinds = _kinds(first, second, others)
    matrices = {name: others[name] for name in a if kinds.get(name, "other") != "other"}
    crossing = _crosses_frameworks(first, second, matrices)
    pairs, partners = {}, {}
    guessed: dict[MatrixKind, list[str]] = {kind: [] for kind in _UNDECIDED}
    for name in a:
        if name in others:
            x, y = a[name], b[others[name]]
            kind = kinds[name] if crossing else "other"
            pairs[name], transposed = _in_layout(x, y, kind, rtol, atol)
            partners[name] = Partner(others[name], transposed)
            if kind in guessed and x.shape == y.shape and not pairs[name].judgement.diverges:
                guessed[kind].append(f"{name} ({'transposed' if transposed else 'as stored'})")
        elif name not in spare_a:
            pairs[name] = Pair.of(a[name], None, rtol, atol)
    for name in b:
        if name not in taken:
            pairs[f"{name} (second)" if name in pairs else name] = Pair.of(None, b[name], rtol, atol)

    wrong = {
        name: WeightPair(name, a[name], b[partner.other], partner.transposed)
        for name, partner in partners.items()
        if _mismatched(pairs[name])
    }
    unproven = []
    for name, note in _diagnosed(wrong, rtol, atol):
        pairs[name] = replace(pairs[name], judgement=replace(pairs[name].judgement, why=note))
        has_a_class = first.parameters.get(name) or second.parameters.get(others[name])
        if note.is_linear and isinstance(note.found, facts.NeedsTransposing) and not has_a_class:
            unproven.append(name)
    if unproven:
        notes.append(
            f"Only their names or their biases say that these belong to a Linear: {some(unproven)}. "
            "The matrix of any other layer is right as it is."
        )

    notes += _misnamed(first, second)
    if turned := sum(partner.transposed for partner in partners.values()):
        notes.append(f"Compared transposed, as a Linear's: {count(turned, 'weight')}.")
    if crossing is None and matrices:
        notes.append(
            "Nothing shows that the sides come from different frameworks, so nothing was transposed."
        )
    for kind, doubt in _UNDECIDED.items():
        if guessed[kind]:
            notes.append(f"{doubt} They agree in one layout: {some(guessed[kind])}.")
    if renamed:
        notes.append(f"Paired by their values: {some(f'{name} with {to}' for name, to in renamed.items())}.")
    if left_out := sorted({*spare_a.values(), *spare_b.values()}):
        notes.append(f"Left out, as bookkeeping of one side alone: {some(left_out, MOST_ROWS)}.")
    return PairedWeights(pairs, partners, notes)


def advice_for(first: Dump, second: Dump) -> str:
    """A note for a plain comparison of what look like the two frameworks' state dicts. Otherwise empty."""
    if _frameworks(first, second) != set(state_dicts.FRAMEWORKS):
        return ""
    if not all(any(name.endswith("weight") for name in side.arrays) for side in (first, second)):
        return ""
    return "If these are state dicts, --weights pairs them across the frameworks' names and layouts."


def _diagnosed(
    wrong: Mapping[str, WeightPair], rtol: float | None, atol: float | None
) -> Iterator[tuple[str, WeightNote]]:
    """The diagnoses that say more than a row's own shapes and numbers do."""

    def equal(x: np.ndarray, y: np.ndarray) -> bool:
        tolerance = max(Tolerance.of(x.dtype, rtol, atol), Tolerance.of(y.dtype, rtol, atol))
        # One row usually settles it, and saves copying a transposed matrix.
        return (x.ndim < 2 or agree(x[:1], y[:1], tolerance)) and agree(x, y, tolerance)

    for name, found in diagnose(wrong, equal).items():
        is_linear = bool(wrong[name].is_flipped)
        is_plain_shape = isinstance(found, facts.OtherWeightShape) and not is_linear
        if not is_plain_shape and not isinstance(found, facts.OtherWeightValues):
            yield name, WeightNote(found, is_linear)


def _frameworks(*sides: Dump) -> set[str]:
    """The framework of each side: what its file shows, or else what its arrays do."""
    known = state_dicts.FRAMEWORKS
    return {s.framework if s.framework in known else state_dicts.framework_of(s.arrays) for s in sides}


def _kinds(first: Dump, second: Dump, others: Mapping[str, str]) -> dict[str, MatrixKind]:
    """Whether each pair is a Linear's matrix. Evidence against that, on either side, outweighs any for it."""
    pytorchs = next((side for side in (first, second) if side.framework == "torch"), Dump())
    has_own_layout = state_dicts.keeps_inputs_first(pytorchs.arrays, pytorchs.is_layers)

    def kind(name: str, other: str) -> MatrixKind:
        parameter = first.parameters.get(name) or second.parameters.get(other, "")
        sides = ((first, name), (second, other))
        kinds = (state_dicts.kind_of(key, side.arrays, parameter) for side, key in sides)
        found = min(kinds, key=get_args(MatrixKind).index)
        if found == "other" or not pytorchs.arrays or state_dicts.is_of_custom_layer(parameter):
            return found
        # Paddle's is a Linear's, or nothing says otherwise. So what counts is how PyTorch's layer keeps it.
        layout = state_dicts.framework_of_matrix(name if pytorchs is first else other, pytorchs.arrays)
        if layout == "torch":
            return "linear"
        if layout and has_own_layout:
            return "other"
        return "own" if has_own_layout and found == "linear" else found

    return {name: kind(name, other) for name, other in others.items()}


def _crosses_frameworks(first: Dump, second: Dump, matrices: dict[str, str]) -> bool | None:
    """Whether the sides come from different frameworks, or None if nothing tells.

    The files' formats count before their values, so that a port in which nothing was transposed is caught.
    """
    if {first.framework, second.framework} <= set(state_dicts.FRAMEWORKS):
        return first.framework != second.framework
    # One square matrix that was transposed by mistake must not put all the others in the wrong.
    turned = []
    for name, other in matrices.items():
        x, y = first.arrays[name], second.arrays[other]
        tolerance = max(Tolerance.of(x.dtype), Tolerance.of(y.dtype))
        is_kept = agree(x, y, tolerance)
        is_turned = not is_kept and agree(x, y.T, tolerance)
        if is_turned and x.shape != y.shape:
            return True
        if is_kept or is_turned:
            turned.append(is_turned)
    frameworks, lead = _frameworks(first, second), turned.count(True) - turned.count(False)
    look_alike = len(frameworks) == 1 and "" not in frameworks
    if any(turned) and (lead > 0 or (lead == 0 and not look_alike)):
        return True
    return True if frameworks == set(state_dicts.FRAMEWORKS) else None


def _in_layout(
    x: np.ndarray, y: np.ndarray, kind: MatrixKind, rtol: float | None, atol: float | None
) -> tuple[Pair, bool]:
    """The pair in its proper layout, and whether that is transposed. An unknown kind gets the better fit."""
    if kind == "other":
        return Pair.of(x, y, rtol, atol), False
    turned = Pair.of(x, y.T, rtol, atol)
    if kind == "linear":
        return turned, True
    stored = Pair.of(x, y, rtol, atol)
    return (turned, True) if _mismatched(turned) < _mismatched(stored) else (stored, False)


def _mismatched(pair: Pair) -> float:
    """How many elements differ. It is infinite if the shapes do."""
    return pair.judgement.difference.mismatched if pair.judgement.difference else float("inf")


def _misnamed(*sides: Dump) -> list[str]:
    return [
        f"The {place} has the other framework's names, which its BatchNorm would not load: {some(found)}."
        for place, side in zip(("first", "second"), sides, strict=True)
        if (found := state_dicts.misnamed(side.framework, side.arrays))
    ]
