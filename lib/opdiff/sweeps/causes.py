"""The cause of a group of diverging cases, as fields."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from .. import operators
from ..analysis.edits import Trait
from ..analysis.edits.wording import label
from ..analysis.facts.judged import PartedRule
from ..operators.base import Convention
from .divergences import Divergence, Role

# What sets a diverging case apart: its traits, or else the rules that explain the divergence.
Mark = Trait | PartedRule


@dataclass(frozen=True)
class GroupCause:
    """What a group's divergence needs. With every field empty, ordinary inputs show it."""

    traits: frozenset[Trait] = frozenset()
    rules: frozenset[PartedRule] = frozenset()
    conventions: tuple[str, ...] = ()  # the catalogue's summaries of those rules, if they are documented
    signal: str = ""  # of a crash
    error: str = ""  # the framework's message, without its numbers
    raised_by: Role = ""
    alternatives: frozenset[Trait] = frozenset()  # each leads to the same failure in place of its one trait

    def words(self) -> str:
        if self.conventions:
            return "; ".join(self.conventions)
        if self.raised_by:
            return f"the {self.raised_by} raises {self.error}"
        needs = sorted([*map(label, self.traits), *(each.words() for each in self.rules)], key=str.lower)
        if self.alternatives:
            needs = [" or ".join(sorted(map(label, self.traits | self.alternatives)))]
        return ", ".join([self.signal, *needs] if self.signal else needs) or "ordinary inputs"

    def plain_words(self, baseline: str) -> str:
        """Like `words`, but says what each value of a rule does."""
        if self.conventions or not self.rules:
            return self.words()
        return ", ".join(each.behaviours(baseline) for each in sorted(self.rules))

    def overlaps(self, other: "GroupCause") -> bool:
        """Whether one of the two contains the other. A failure on ordinary inputs is like no other."""
        own, others = self._parts(), other._parts()
        if not own or not others:
            return own == others
        return own <= others or others <= own

    def _parts(self) -> set[Hashable]:
        error = (self.raised_by, self.error) if self.raised_by else None
        # Earlier sweeps did not ask about omitted inputs, and took such a case for an ordinary one.
        traits = (each for each in self.traits | self.alternatives if each.kind != "omitted")
        return set(filter(None, [*traits, *self.rules, self.signal, error]))

    def to_json(self) -> dict[str, Any]:
        return {
            "marks": encode_marks(self.traits | self.rules),
            "conventions": list(self.conventions),
            "signal": self.signal,
            "error": self.error,
            "raised_by": self.raised_by,
        } | ({"alternatives": encode_marks(self.alternatives)} if self.alternatives else {})

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "GroupCause":
        traits, rules = by_kind(decode_marks(entry["marks"]))
        texts = (entry[key] for key in ("signal", "error", "raised_by"))
        alternatives, _ = by_kind(decode_marks(entry.get("alternatives", ())))
        return replace(cls(traits, rules, tuple(entry["conventions"]), *texts), alternatives=alternatives)


def of(op: str, divergence: Divergence, needed: Iterable[Mark]) -> GroupCause:
    traits, rules = by_kind(needed)
    if divergence.tensor.is_gradient:  # that a gradient needs a backward pass goes without saying
        traits -= {Trait("backward")}
    summaries = tuple(each.summary for each in conventions(op, divergence, rules))
    raised_by = divergence.side if divergence.verdict == "error" else ""
    return GroupCause(traits, rules, summaries, divergence.signal, divergence.error, raised_by)


def conventions(op: str, divergence: Divergence, rules: Iterable[PartedRule]) -> list[Convention]:
    """Gives the documented conventions that account for a divergence, if it is of that kind."""
    if divergence.kind != "convention":
        return []
    named = {each.rule for each in rules}
    return [each for each in operators.find(op).conventions if each.rule in named]


def by_kind(marks: Iterable[Mark]) -> tuple[frozenset[Trait], frozenset[PartedRule]]:
    marks = list(marks)
    traits = frozenset(each for each in marks if isinstance(each, Trait))
    return traits, frozenset(each for each in marks if isinstance(each, PartedRule))


def encode_marks(marks: Iterable[Mark]) -> list[dict[str, str]]:
    traits, rules = by_kind(marks)
    return [*(each._asdict() for each in sorted(traits)), *map(asdict, sorted(rules))]


def decode_marks(entries: Iterable[Mapping[str, Any]]) -> frozenset[Mark]:
    return frozenset(PartedRule(**each) if "rule" in each else Trait(**each) for each in entries)
