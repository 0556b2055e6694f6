"""What an edit is, and how it is applied to a case."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from ... import operators
from ...core.case import Case
from ...core.conversion import Conversion
from ...core.errors import InputError
from ...worker.chains.chain import Chain
from .traits import Trait

# A sweep groups its cases by their traits, so it takes only those that few drawn cases have. Its journals
# hold them, so a change to that choice needs a new `RULES_OF_BLAME`. A report describes one case, and
# takes common traits too, such as a negative number.
Purpose = Literal["grouping", "report"]


class Changes(TypedDict, total=False):
    """New values for some fields of a case."""

    inputs: Mapping[str, np.ndarray]
    attrs: Mapping[str, object]
    grad: tuple[str, ...]
    lengths: Mapping[str, tuple[int, ...]]
    calls: Mapping[str, str]
    setups: Mapping[str, str]
    conversion: Conversion
    seed: int
    trace_inputs: Mapping[str, np.ndarray]
    chain: Chain


Recipe = Callable[[], Changes]  # most edits are only listed, and some changes need the converter


class Edit(NamedTuple):
    """The way to undo one trait of one case, with the controls that tell it from what else that changes."""

    undoes: Trait
    changes: Recipe
    keeps_calls_alike: bool = True  # false if it changes only some calls, so their results mean other things
    other_ways: tuple[Recipe, ...] = ()  # to undo it; a failure that survives one does not need the trait
    barely: Recipe | None = None  # keeps the trait, but only just; a failure that needs no more survives it

    def applied_to(self, case: Case) -> Case | None:
        """The case without the trait, or None if that is no valid case."""
        return made(case, self.changes)


def made(case: Case, recipe: Recipe) -> Case | None:
    """The case with the recipe's changes, or None if that is no valid case."""
    with suppress(InputError), np.errstate(all="ignore"):
        return changed(case, recipe())
    return None


def changed(case: Case, changes: Changes) -> Case | None:
    """The case with these changes, or None if that is no valid case."""
    with suppress(InputError):
        return operators.edited(case, changes)
    return None
