"""Make a case come out as the script's comparison did, though `check` is stricter about some things."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..worker.measure import Tolerance, agree, gaps_and_scales
from ..worker.scripts.record import Failure
from . import notes, trees
from .drafts import Output, expected
from .lineage import Lineage
from .notes import Strictness
from .results import ScriptComparison, ScriptResult


class Stated(NamedTuple):
    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class ScriptOutcome:
    """How a comparison came out, and what a case needs in order to come out the same."""

    outputs: list[list[Output]]  # of each side
    differing: list[bool]  # for each pair of outputs, as `check` will see them
    tolerance: Stated
    notes: list[notes.Note]
    stricter: Strictness = ""  # why the script finds results unequal that `check` finds alike

    @property
    def differs(self) -> bool:
        return any(self.differing)

    @property
    def is_recast(self) -> bool:
        return any(x.dtype for side in self.outputs for x in side)

    @property
    def is_reshaped(self) -> bool:
        return any(x.shape is not None for side in self.outputs for x in side)


def are_alike(a: np.ndarray | Failure, b: np.ndarray | Failure, stated: Stated) -> bool:
    if isinstance(a, Failure) or isinstance(b, Failure) or a.dtype != b.dtype:
        return False
    return agree(a, b, Tolerance.of(a.dtype, *stated))


def of(lineage: Lineage, comparison: ScriptComparison, minds_dtypes: bool, minds_axes: bool) -> ScriptOutcome:
    """The flags say whether two printed results differ by their dtypes, and by axes of size 1."""
    outputs = [[Output(each.use, each.line) for each in side] for side in comparison.sides]
    if len(outputs) == 1:
        return ScriptOutcome(outputs, [], Stated(), [])
    if len(outputs[0]) != len(outputs[1]):
        return ScriptOutcome(outputs, [True], Stated(), [])
    results = zip(comparison.first, comparison.second, strict=True)
    aligned = [_aligned(lineage, comparison, a, b, minds_dtypes, minds_axes) for a, b in results]
    pairs = [(expected(lineage, a), expected(lineage, b)) for a, b in aligned]
    stated, remarks, stricter = _tolerance(comparison, pairs)
    differing = [not are_alike(a, b, stated) for a, b in pairs]
    return ScriptOutcome(
        [[*side] for side in zip(*aligned, strict=True)], differing, stated, remarks, stricter
    )


def _aligned(
    lineage: Lineage,
    comparison: ScriptComparison,
    a: ScriptResult,
    b: ScriptResult,
    minds_dtypes: bool,
    minds_axes: bool,
) -> tuple[Output, Output]:
    """Gives both results one shape and one dtype, if the script saw no difference in those."""
    first, second = Output(a.use, a.line), Output(b.use, b.line)
    x, y, seen_x, seen_y = a.use.held.tensor, b.use.held.tensor, a.seen.tensor, b.seen.tensor
    if not (x and y and seen_x and seen_y) or x.fingerprint.size != y.fingerprint.size:
        return first, second
    # A gradient has the shape of its input, so that shape is the script's own choice.
    is_a_gradient = bool(lineage.behind([a.use]) & lineage.differentiating)
    is_forgiven = comparison.holds is not False and (
        is_a_gradient or not (comparison.is_printed and minds_axes)
    )
    is_broadcast = is_forgiven and _meet(seen_x.shape, seen_y.shape)
    if x.shape != y.shape and (seen_x.shape == seen_y.shape or is_broadcast):
        second = second._replace(shape=x.shape)
    if x.dtype == y.dtype:
        return first, second

    common, wide = sorted([x.dtype, y.dtype], key=_preference)
    # A script widens both results to float64 only to print their gap, but any other dtype is its measure.
    is_its_measure = comparison.holds is False or (comparison.holds is None and seen_x.dtype != "float64")
    if is_its_measure and seen_x.dtype == seen_y.dtype:
        common = seen_x.dtype
    elif any(_overflows(lineage.array(each.use.held), common) for each in (a, b)):
        common = wide
    cast = (
        first._replace(dtype="" if x.dtype == common else common),
        second._replace(dtype="" if y.dtype == common else common),
    )
    are_values_alike = are_alike(expected(lineage, cast[0]), expected(lineage, cast[1]), Stated())
    is_the_finding = comparison.is_printed or (comparison.holds is False and are_values_alike)
    return (first, second) if is_the_finding and minds_dtypes and seen_x.dtype != seen_y.dtype else cast


def _overflows(array: np.ndarray, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        cast = dtypes.widen(array.astype(dtypes.parse(dtype)))
    return bool((np.isfinite(dtypes.widen(array)) != np.isfinite(cast)).any())


def _meet(first: list[int], second: list[int]) -> bool:
    """Whether two shapes of one size meet element by element."""
    return all(a == b for a, b in zip(first[::-1], second[::-1], strict=False))


def _preference(name: str) -> tuple[int, int]:
    """Puts first the dtype to which a cast only rounds: the narrower float, or the wider integer."""
    dtype = dtypes.parse(name)
    if dtypes.is_inexact(dtype):
        return (0 if dtype.kind == "c" else 1), dtype.itemsize
    return 2, -dtype.itemsize


def _tolerance(
    comparison: ScriptComparison, pairs: list[tuple[np.ndarray | Failure, np.ndarray | Failure]]
) -> tuple[Stated, list[notes.Note], Strictness]:
    arrays = [(a, b) for a, b in pairs if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)]
    is_alike = all(are_alike(a, b, Stated()) for a, b in pairs)
    if comparison.holds and not is_alike:
        own = Stated(**comparison.tolerance)
        if not all(are_alike(a, b, own) for a, b in pairs):
            gaps = [
                gaps_and_scales(a, b)[0].max(initial=0) if a.shape == b.shape else math.inf for a, b in arrays
            ]
            if not math.isfinite(gap := float(max(gaps, default=math.inf))):
                raise trees.refusal(
                    comparison.line, "it finds results equal that have other shapes, or a NaN on one side"
                )
            own = own._replace(atol=10.0 ** math.ceil(math.log10(gap)))
        return own, [notes.ToleranceStated(comparison.line, holds=True)], ""
    if comparison.holds is False and is_alike:
        # Values that are all tiny pass the default `atol`, however far apart they are.
        sizes = [np.abs(x[np.isfinite(x)]).max(initial=0) for pair in arrays for x in map(dtypes.widen, pair)]
        tight = Stated(atol=float(f"{Tolerance.of(arrays[0][0].dtype).rtol * max(sizes):.1g}"))
        if not all(are_alike(a, b, tight) for a, b in pairs):
            return tight, [notes.ToleranceStated(comparison.line, holds=False)], ""
        is_equal = all(np.array_equal(dtypes.widen(a), dtypes.widen(b), equal_nan=True) for a, b in arrays)
        has_nan = any(np.isnan(dtypes.widen(a)).any() for a, _ in arrays)
        if is_equal and not has_nan:
            raise trees.refusal(
                comparison.line, "it fails on equal values, for a reason that a case cannot hold"
            )
        # A stated tolerance is final, so with the script's own, `check` would call rounding a divergence.
        return Stated(), [], "nan" if is_equal else "tolerance"
    return Stated(), [], ""
