"""Two state dicts, paired across the frameworks' names and layouts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..analysis.pair import Pair
from ..backends import state_dicts
from ..core.words import count
from ..formats.dumpfiles import Dump
from ..worker.measure import Tolerance, agree
from . import names
from .tables import some

_FORGOTTEN = "equal as stored, but a Linear's weight must be transposed between the frameworks"


class Partner(NamedTuple):
    """What a weight of the first side was held against."""

    other: str
    transposed: bool


@dataclass(frozen=True)
class Pairing:
    pairs: dict[str, Pair]
    partners: dict[str, Partner]
    notes: list[str]


def pair(first: Dump, second: Dump, rtol: float | None, atol: float | None) -> Pairing:
    first, second = (
        replace(side, arrays=names.split_attention(side.arrays, other.arrays))
        for side, other in ((first, second), (second, first))
    )
    a, b = first.arrays, second.arrays
    others = names.by_name(a, b)
    spare_a, spare_b = _spare(first, set(others)), _spare(second, set(others.values()))
    taken = set(others.values()) | spare_b
    renamed = names.by_value(
        {name: a[name] for name in a if name not in others and name not in spare_a},
        {name: b[name] for name in b if name not in taken},
    )
    others |= renamed
    taken |= set(renamed.values())

    kinds = {name: _kind(first, name, second, other) for name, other in others.items()}
    matrices = {name: others[name] for name in a if kinds.get(name, "other") != "other"}
    crossing = _crosses_frameworks(first, second, matrices)
    pairs, partners, guessed = {}, {}, []
    for name in a:
        if name in others:
            x, y = a[name], b[others[name]]
            kind = kinds[name] if crossing else "other"
            pairs[name], transposed = _held(Pair.of(x, y, rtol, atol), kind, rtol, atol)
            partners[name] = Partner(others[name], transposed)
            if kind == "unknown" and x.shape == y.shape and not pairs[name].judgement.diverges:
                guessed.append(f"{name} ({'transposed' if transposed else 'as stored'})")
        elif name not in spare_a:
            pairs[name] = Pair.of(a[name], None, rtol, atol)
    for name in b:
        if name not in taken:
            pairs[f"{name} (second)" if name in pairs else name] = Pair.of(None, b[name], rtol, atol)

    pairs |= _misplaced(pairs)
    notes = _misnamed(first, second)
    if turned := sum(partner.transposed for partner in partners.values()):
        notes.append(f"Compared transposed, as a Linear's: {count(turned, 'weight')}.")
    if crossing is None and matrices:
        notes.append(
            "Nothing shows that the sides come from different frameworks, so nothing was transposed."
        )
    if guessed:
        notes.append(
            f"Nothing shows whether these belong to a Linear, which must be transposed, or to an Embedding, "
            f"which must not. They agree in one layout: {some(guessed)}."
        )
    if renamed:
        notes.append(f"Paired by their values: {some(f'{name} with {to}' for name, to in renamed.items())}.")
    if spare_a or spare_b:
        notes.append(f"Left out, as bookkeeping of one side alone: {some(sorted(spare_a | spare_b))}.")
    return Pairing(pairs, partners, notes)


def advice(first: Dump, second: Dump) -> str:
    """For a plain comparison of what look like the two frameworks' state dicts."""
    if _frameworks(first, second) != set(state_dicts.FRAMEWORKS):
        return ""
    if not all(any(name.endswith("weight") for name in side.arrays) for side in (first, second)):
        return ""
    return "If these are state dicts, --weights pairs them across the frameworks' names and layouts."


def _frameworks(*sides: Dump) -> set[str]:
    known = state_dicts.FRAMEWORKS
    return {s.framework if s.framework in known else state_dicts.framework_of(s.arrays) for s in sides}


def _misplaced(pairs: dict[str, Pair]) -> dict[str, Pair]:
    """The weights that differ because they hold another's values, as when a weight and a bias are swapped."""
    wrong = {name: pair for name, pair in pairs.items() if _mismatched(pair) and not pair.judgement.note}
    owners = {names.fingerprint(pair.a): name for name, pair in wrong.items() if pair.a is not None}
    return {
        name: _noted(pair, f"the second holds the values of {owner}")
        for name, pair in wrong.items()
        if pair.b is not None and (owner := owners.get(names.fingerprint(pair.b)))
    }


def _noted(pair: Pair, note: str) -> Pair:
    return replace(pair, judgement=replace(pair.judgement, note=note))


def _spare(side: Dump, paired: set[str]) -> set[str]:
    alone = side.arrays.keys() - paired
    counters = {name for name in alone & side.untyped if side.arrays[name].ndim == 0}  # such as the epoch
    return counters | {name for name in alone if state_dicts.is_bookkeeping(name, side.arrays)}


def _kind(first: Dump, name: str, second: Dump, other: str) -> str:
    sides = ((first, name), (second, other))
    parameter = first.parameters.get(name) or second.parameters.get(other, "")
    kinds = {state_dicts.kind_of(key, side.arrays, parameter) for side, key in sides}
    return next(kind for kind in ("other", "linear", "unknown") if kind in kinds)


def _crosses_frameworks(first: Dump, second: Dump, matrices: dict[str, str]) -> bool | None:
    """None where nothing tells. The files decide it first, so that a port with nothing transposed shows."""
    if {first.framework, second.framework} <= set(state_dicts.FRAMEWORKS):
        return first.framework != second.framework
    for name, other in matrices.items():
        x, y = first.arrays[name], second.arrays[other]
        tolerance = max(Tolerance.of(x.dtype), Tolerance.of(y.dtype))
        if not agree(x, y, tolerance) and agree(x, y.T, tolerance):
            return True
    return True if _frameworks(first, second) == set(state_dicts.FRAMEWORKS) else None


def _held(stored: Pair, kind: str, rtol: float | None, atol: float | None) -> tuple[Pair, bool]:
    """The pair in the layout that is due, and whether that is the transposed one."""
    if kind == "other" or stored.a is None or stored.b is None:
        return stored, False
    turned = Pair.of(stored.a, stored.b.T, rtol, atol)
    if kind == "unknown":
        return (turned, True) if _mismatched(turned) < _mismatched(stored) else (stored, False)
    if _mismatched(turned) and not _mismatched(stored):
        return _noted(turned, _FORGOTTEN), True
    if not turned.judgement.difference:
        note = f"{list(stored.b.shape)} where {list(stored.a.T.shape)} is due, transposed as a Linear's"
        return _noted(turned, note), True
    return turned, True


def _mismatched(pair: Pair) -> float:
    return pair.judgement.difference.mismatched if pair.judgement.difference else float("inf")


def _misnamed(*sides: Dump) -> list[str]:
    return [
        f"The {place} has the other framework's names, which its BatchNorm would not load: {some(found)}."
        for place, side in zip(("first", "second"), sides, strict=True)
        if (found := state_dicts.misnamed(side.framework, side.arrays))
    ]
