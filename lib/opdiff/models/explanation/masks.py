"""What the masks among a model's tensors say about a difference."""

from collections.abc import Iterator

import numpy as np

from ...worker import measure, nested
from ...worker.measure import Tolerance, limits
from ...worker.models.search.gaps import Gap
from ..result import hints
from ..result.hints import Hint
from ..search.measurements import Measurements
from ..verdict.judging import Compared, Verdict


def is_another_mask(measured: Measurements, gap: Gap) -> bool:
    """Whether a layer's mask picks other positions than the baseline's, and is not only spelt another way.

    Booleans are true to keep in one framework and true to drop in another, and an additive mask may use any
    large number. So only two masks of one kind can show that their senses are opposite.
    """
    if not (gap.is_mask and gap.expected and gap.actual and gap.actual.file) or gap.let_through:
        return False
    expected, actual = measured.store[gap.expected], measured.store[gap.actual]
    if not gap.layout:
        return False
    expected = gap.layout.apply(expected)
    high, other_high = expected == expected.max(), actual == actual.max()
    is_one_kind = (expected.dtype.kind == "f") == (actual.dtype.kind == "f")
    is_opposite = np.array_equal(high, ~other_high)
    return not np.array_equal(high, other_high) and (is_one_kind or not is_opposite)


def on_positions(verdict: Verdict) -> Iterator[Hint]:
    """A hint, if the outputs differ only at the positions that a mask among the inputs marks."""
    diverging = verdict.diverging
    if not diverging or any(each.role != "outputs" or each.kind != "value" for each in diverging):
        return
    for name, mask in nested.find(dict(verdict.request.inputs), lambda x: isinstance(x, np.ndarray)).items():
        if mask.ndim and set(np.unique(mask).tolist()) == {0, 1}:
            for value in (0, 1):
                if all(_agrees_at(verdict, each, mask != value) for each in diverging):
                    yield hints.OnlyMaskedPositions(name, value)


def _agrees_at(verdict: Verdict, compared: Compared, positions: np.ndarray) -> bool:
    """`positions` must have the shape of the result's first axes."""
    arrays = verdict.arrays(compared)
    if not arrays or arrays[0].shape[: positions.ndim] != positions.shape:
        return False
    precision = limits.narrowest([verdict.precision(side, arrays[0].dtype.name) for side in (0, 1)])
    tolerance = Tolerance.of(precision if limits.precision_of(arrays[0].dtype) else arrays[0].dtype, atol=0.0)
    reruns = measure.Reruns((precision, precision))
    answer = measure.judge(arrays[0][positions], arrays[1][positions], tolerance, reruns)
    return answer.kind in ("agree", "rounding")
