"""Say what happened to an input: how one program's data comes from the other's.

facts      what can have happened, with the words and the fix for each
colours    the order of the channels, and a scale and an offset for each
pictures   flips, crops, padding and resizing
sequences  token ids, and any other array that is cut or padded
"""

import numpy as np

from ...worker.measure import limits
from ...worker.models.search.layouts import align
from . import colours, pictures, sequences
from .facts import InputChange, Inverted, OtherBatch, OtherColumns, OtherLayout, Reversed

_LEAST_TELLING = 4  # flags. Fewer are opposite by chance
_MOST_ELEMENTS = 1 << 22  # of a batch that is looked at. Its first samples stand for the rest


def explain(expected: np.ndarray, actual: np.ndarray) -> tuple[InputChange, ...]:
    """The changes that turn the baseline's input into the other's. Empty if none that is known does."""
    if not expected.size or not actual.size or "c" in (expected.dtype.kind, actual.dtype.kind):
        return ()
    if expected.ndim == actual.ndim > 1 and len(expected) != len(actual) and expected.size != actual.size:
        first, second = (x[: min(len(expected), len(actual))] for x in (expected, actual))
        is_same = colours.is_same(first.astype(float), second.astype(float))
        is_batch = expected.ndim != 3 or not pictures.Batch.of(expected)
        if (is_batch and (found := () if is_same else explain(first, second))) or (is_same and is_batch):
            return (OtherBatch(len(actual), len(expected)), *found)
    if expected.ndim > 2 and actual.ndim > 2 and len(expected) == len(actual):
        samples = max(1, _MOST_ELEMENTS * len(expected) // expected.size)
        expected, actual = (x[:samples] if x.ndim > 3 else x for x in (expected, actual))
    if not all(np.isfinite(x).all() for x in (expected, actual)):
        return ()
    is_whole = not any(limits.precision_of(x.dtype) for x in (expected, actual))
    with np.errstate(all="ignore"):
        if (a := pictures.Batch.of(expected)) and (b := pictures.Batch.of(actual)):
            if found := pictures.explain(a, b):
                return found
        elif is_whole and (found := sequences.of_tokens(expected, actual)):
            return found
        return _of_any_array(expected.astype(float), actual.astype(float), is_whole)


def _of_any_array(expected: np.ndarray, actual: np.ndarray, is_whole: bool) -> tuple[InputChange, ...]:
    layout = align(expected, actual)
    if not layout:
        return sequences.of_ends(expected, actual)
    moved = layout.apply(expected)
    is_moved = layout.moves or expected.shape != actual.shape
    changes = (OtherLayout(actual.shape, expected.shape, tuple(layout.axes), False),) if is_moved else ()
    if colours.is_same(moved, actual):
        return changes
    for axis in range(actual.ndim):
        if actual.size > 2 and colours.is_same(np.flip(moved, axis), actual):
            return (*changes, Reversed(axis))
    if actual.size > _LEAST_TELLING and np.isin(moved, (0, 1)).all() and np.array_equal(1 - moved, actual):
        return (*changes, Inverted())
    if not is_whole and actual.ndim > 1:
        columns = [
            {x.tobytes(): n for n, x in enumerate(np.moveaxis(each, -1, 0))} for each in (moved, actual)
        ]
        if columns[0].keys() == columns[1].keys() and len(columns[0]) == actual.shape[-1]:
            return (*changes, OtherColumns(tuple(columns[0][each] for each in columns[1])))
    scaled = () if is_whole else colours.of_features(moved, actual)
    return (*changes, *scaled) if scaled else sequences.of_ends(expected, actual)
