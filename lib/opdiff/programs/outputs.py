"""The recorded outputs of two paired calls, and how far apart they are."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..worker import measure
from ..worker.measure import limits, sizes
from .given import InputGap
from .inputs.facts import OtherPadding
from .pairing import CallPair, error_between, is_close, laid_out_as


class PairedOutputs:
    def __init__(self, pair: CallPair, gaps: Sequence[InputGap] = ()) -> None:
        """If the inputs differ only in padding or in the batch's size, the part that both have counts."""
        self.precision = limits.narrowest(call.precision for call in pair.calls)
        expected, actual = pair.gave()
        # By the baseline's keys, and in its layout.
        self.arrays = {a: (expected[a], laid_out_as(expected[a], actual[b])) for a, b in pair.outputs.items()}
        if gaps and all(gap.may_be_meant for gap in gaps if gap.files):
            paddings = (each for gap in gaps for each in gap.changes if isinstance(each, OtherPadding))
            from_the_end = any("start" in (each.actual.end, each.expected.end) for each in paddings)
            self.arrays = {key: _common(a, b, from_the_end) for key, (a, b) in self.arrays.items()}
        self.are_of_last_positions = False
        ends = {key: _common(a, b, from_the_end=True) for key, (a, b) in self.arrays.items()}
        unequal = [(a.shape, b.shape) for a, b in self.arrays.values() if a.shape != b.shape]
        has_a_cache = any(not gap.files for gap in gaps)
        if unequal and (has_a_cache or not gaps) and all(_is_a_last_step(*each) for each in unequal):
            self.are_of_last_positions = all(is_close(a, b, self.precision) for a, b in ends.values())
            self.arrays = ends if self.are_of_last_positions else self.arrays

    @cached_property
    def _errors(self) -> dict[str, float]:
        errors = {key: error_between(a, b) for key, (a, b) in self.arrays.items()}
        return {key: math.inf if error is None else error for key, error in errors.items()}

    @property
    def error(self) -> float:
        """Of the worst one."""
        return max(self._errors.values(), default=math.inf)

    @property
    def worst(self) -> tuple[np.ndarray, ...]:
        return self.arrays[max(self._errors, key=self._errors.__getitem__)] if self.arrays else ()

    @cached_property
    def are_equal(self) -> bool:
        """Within their dtype's relative tolerance, which needs no evidence."""
        agreeing = (
            measure.agree(a, b, measure.Tolerance.of(a.dtype, atol=0)) for a, b in self.arrays.values()
        )
        return bool(self.arrays) and all(agreeing)

    @cached_property
    def are_close(self) -> bool:
        return bool(self.arrays) and all(is_close(a, b, self.precision) for a, b in self.arrays.values())

    def are_as_close_as(self, rounding: float) -> bool:
        """Whether they are of the order of an error that is rounding, with no element far off."""
        if self.error > rounding * (limits.REACH if limits.is_short(self.precision) else limits.JUMP):
            return False
        furthest = max(limits.lost_digits(self.precision), limits.JUMP * rounding)
        return all(
            sizes.peak_error(a, b) <= furthest if limits.precision_of(a.dtype) else np.array_equal(a, b)
            for a, b in self.arrays.values()
        )

    @property
    def are_telling(self) -> bool:
        """Whether other data would show in them. Labels, sure probabilities and short floats may hide it."""
        fractions = [a for a, _ in self.arrays.values() if a.dtype.kind == "f"]
        is_graded = any((np.abs(a - np.rint(a.clip(0, 1))) > limits.PLAIN_ERROR).any() for a in fractions)
        return is_graded and not limits.is_short(self.precision)


def _is_a_last_step(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether these are [batch, 1, features] and [batch, length, features]."""
    return len(first) == len(second) == 3 and first[::2] == second[::2] and 1 in (first[1], second[1])


def _common(a: np.ndarray, b: np.ndarray, from_the_end: bool) -> tuple[np.ndarray, np.ndarray]:
    if a.ndim != b.ndim:
        return a, b
    lengths = enumerate(map(min, a.shape, b.shape))
    part = tuple(slice(-length, None) if from_the_end and axis else slice(length) for axis, length in lengths)
    return a[part], b[part]
