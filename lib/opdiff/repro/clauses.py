"""What a divergence needs, in the spelling of the call that a report is about."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..analysis.conditions import Condition
from ..analysis.edits import keywords, wording
from ..analysis.edits.traits import ARGUMENT_KINDS, VALUE_KINDS, Trait
from ..backends import projects
from ..core import words
from ..core.case import call_key
from .markdown import code
from .report import Report


class Clause(NamedTuple):
    """One thing that holds of an argument or an input."""

    kind: Literal["set", "given", "frozen", "trait"]
    name: str
    source: str = ""  # the value that it is set to; for "frozen", the framework
    trait: Trait | None = None

    @property
    def predicate(self) -> str:
        """What follows the name, or nothing if the clause is one piece of code."""
        if self.trait:
            return wording.predicate(self.trait)
        return "is given" if self.kind == "given" else ""

    def words(self) -> str:
        if self.kind == "frozen":
            return projects.frozen(self.source, self.name)
        if self.kind == "set":
            return code(f"{self.name}={self.source}")
        return f"{code(self.name)} {self.predicate}"


Need = tuple[Clause, ...]  # that were undone together, in one trial


def needs(report: Report) -> list[Need]:
    """Gives the conditions that the subject's own call shows, and that nothing else in a report implies."""
    # A rule's behaviour already says which values it is about, and an unstable result is about none.
    is_told = report.rules or any(each.verdict == "unstable" for each in report.differences.values())
    conditions = [each for each in report.conditions if not (is_told and each.trait.kind in VALUE_KINDS)]
    implied = [(Clause("given", each.trait.name),) for each in conditions if each.trait.kind == "frozen"]
    found = dict.fromkeys(tuple(_clauses(report, each)) for each in conditions)
    return [need for need in found if need and need not in implied]


def said(need: Need) -> str:
    return " and ".join(clause.words() for clause in need)


def joined(needed: Sequence[Need]) -> str:
    """Lists them, and names an input only once in a row, as in "`x` is float16 and has large values"."""
    phrases, subject = [], None
    for need in needed:
        first, last = need[0], need[-1]
        is_continued = len(need) == 1 and first.predicate and first.name == subject
        phrases.append(first.predicate if is_continued else said(need))
        subject = last.name if last.predicate else None
    return words.listing(phrases)


def _clauses(report: Report, condition: Condition) -> Iterator[Clause]:
    case, target, trait = report.diagnosis.case, report.subject.target, condition.trait
    if trait.kind == "omitted":
        yield from (
            Clause("set", name, "None") for name in condition.without.inputs if name not in case.inputs
        )
    elif trait.kind == "frozen":
        yield Clause("frozen", trait.name, target.framework)
    elif trait.kind == "backward":
        return
    elif case.chain:
        named = {f"{step.name}.{x.keyword}": x for step in case.chain.steps for x in step.arguments}
        yield Clause("set", named[trait.name].keyword, named[trait.name].source)
    elif trait.kind in ARGUMENT_KINDS or not trait.name:  # without a name, an attribute asks for size 0
        given, left = (
            keywords.spelt(each.calls.get(call_key(target), "")) for each in (case, condition.without)
        )
        for name, source in given.items():
            if left.get(name) != source:
                yield Clause("given", name) if source in case.inputs else Clause("set", name, source)
    else:
        yield Clause("trait", trait.name, trait=trait)
