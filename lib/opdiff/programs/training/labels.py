"""Say how the labels of two calls of one loss differ."""

import numpy as np

from ...models.result.fixes import SIDES
from ...models.result.hints import Hint
from ...worker.measure import limits
from . import hints
from .terms import IGNORED, Term

_FURTHEST_SHIFT = 2  # positions
_FEWEST_MATCHED = 7  # labels. Fewer may fit a shift by chance


def hint(
    expected: Term, term: Term, batch: int, has_same_inputs: bool, has_same_outputs: bool
) -> Hint | None:
    """Labels may come from a run's own outputs. So unless those are equal, only a pattern is reported."""
    assert expected.formula and term.formula
    theirs, own = expected.formula.label, term.formula.label
    if expected.labels is not None and term.labels is not None:
        if ignoring := _other_ignoring(expected, term):
            return ignoring
        if not has_same_inputs or np.array_equal(theirs, own):
            return None
        if pattern := _pattern(theirs, own, batch):
            return pattern
    elif broadcast := _broadcast(expected, term):
        return broadcast
    if not has_same_outputs or theirs.size != own.size or not _are_alike(expected.x, term.x):
        return None
    return (
        None
        if (_are_alike(theirs, own) and theirs.dtype.kind == "f")
        or np.array_equal(theirs.ravel(), own.ravel())
        else hints.OtherLabels()
    )


def are_same_classes(expected: Term, term: Term) -> bool | None:
    """None if the labels are no classes, or may be a side's own predictions."""
    if not expected.formula or not term.formula or expected.labels is None or term.labels is None:
        return None
    if any(
        np.all((x.labels == x.x.argmax(1))[x.formula.label != IGNORED]) for x in (expected, term) if x.formula
    ):
        return None
    return np.array_equal(expected.formula.label, term.formula.label)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.size != second.size:
        return False
    return np.allclose(first.ravel(), second.ravel(), 0, limits.PLAIN_ERROR * np.abs(first).max(initial=0))


def _other_ignoring(expected: Term, term: Term) -> Hint | None:
    """It matters if one side counts a label that the other would ignore."""
    theirs, own = (x.stated.get("ignore_index") for x in (expected, term))
    if not isinstance(theirs, int) or not isinstance(own, int) or theirs == own:
        return None
    for counting, ignored in ((term, theirs), (expected, own)):
        assert counting.formula
        if np.any((counting.labels == ignored) & (counting.formula.label != IGNORED)):
            return hints.OtherLossArgument("ignore_index", own, theirs)
    return None


def _broadcast(expected: Term, term: Term) -> Hint | None:
    spread = [x.divisors["all"] > max(x.x.size, x.formula.label.size) for x in (expected, term) if x.formula]
    if spread[0] == spread[1]:
        return None
    which = term if spread[1] else expected
    assert which.formula
    return hints.LabelsBroadcast(SIDES[spread[1]], which.x.shape, which.formula.label.shape)


def _pattern(theirs: np.ndarray, own: np.ndarray, batch: int) -> Hint | None:
    if theirs.size == own.size and np.array_equal(theirs == IGNORED, own == IGNORED):
        offsets = (own - theirs)[own != IGNORED]
        if offsets.size >= _FEWEST_MATCHED and np.ptp(offsets) == 0:
            return hints.OtherLabels(int(offsets[0]))
    # Each sample may have a row of labels, as a language model's has, which the program has flattened.
    rows = (
        batch if min(theirs.size, own.size) > batch and not (theirs.size % batch or own.size % batch) else 1
    )
    theirs, own = theirs.reshape(rows, -1), own.reshape(rows, -1)
    if _begin_alike(theirs, own):
        return None
    for shift in range(1, _FURTHEST_SHIFT + 1):
        if _begin_alike(theirs[:, shift:], own):
            return hints.LabelsShifted(shift)
        if _begin_alike(theirs, own[:, shift:]):
            return hints.LabelsShifted(-shift)
    return None


def _begin_alike(first: np.ndarray, second: np.ndarray) -> bool:
    length = min(first.shape[1], second.shape[1])
    first, second = first[:, :length], second[:, :length]
    return first.size >= _FEWEST_MATCHED and np.ptp(first) > 0 and np.array_equal(first, second)
