"""The one list of edits. Each undoes one trait of a case, to show whether a failure needs that trait.

`analysis.conditions` tries them. For a new trait, add its kind to `traits.py`, its words to `wording.py`,
and a function that gives its edits to `_SOURCES`.
"""

from ...core.case import Case
from . import arguments, inputs, keywords, steps
from .edit import Changes, Edit, Purpose, changed, made
from .traits import Trait

__all__ = ["Changes", "Edit", "Trait", "changed", "made", "of"]

# Where either of two traits will do, a sweep undoes the earlier one and keeps the later as the cause.
_SOURCES = (
    arguments.of_given,
    arguments.of_omitted,
    arguments.of_gradients,
    inputs.of_values,
    inputs.of_empty_axes,
    inputs.of_precision,
    keywords.of_keywords,
    inputs.of_scalars,
    inputs.of_other_numbers,
)


def of(case: Case, purpose: Purpose) -> list[Edit]:
    """An edit for each trait that the case has. A chain's inputs are always ordinary."""
    if case.chain:
        return list(steps.of_chain(case, purpose))
    return [edit for source in _SOURCES for edit in source(case, purpose)]
