"""The traits of `analysis.conditions`, by their labels."""

from ..analysis import conditions
from ..analysis.conditions import essential
from ..analysis.edits.wording import label
from ..core.case import Case

__all__ = ["essential", "needs", "of"]


def of(case: Case) -> frozenset[str]:
    return frozenset(map(label, conditions.traits_of(case)))


def needs(case: Case, labels: frozenset[str], still_fails: conditions.Judge) -> bool:
    traits = frozenset(trait for trait in conditions.traits_of(case) if label(trait) in labels)
    return len(traits) == len(labels) and conditions.needs_all(case, traits, still_fails)
