"""The verdict: the outputs of the two untouched runs, judged by the one measure of rounding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...analysis.facts import Fact
from ...core.errors import InputError
from ...worker import measure
from ...worker.measure import Tolerance, limits
from ...worker.models.running import results
from ...worker.tracing.trace import Tensor
from ..request import pairs
from ..result import hints, notes, omissions
from ..result.costs import healthy_error
from ..result.hints import Hint
from .originals import Original
from .pieces import SavedSide

_FLUSHED = float(np.finfo("float32").tiny)  # some runtimes take anything smaller for zero


@dataclass(frozen=True)
class Outputs:
    """What came of comparing them."""

    ends: Mapping[str, str]  # the original's key for each of the file's outputs that was compared
    error: float | None = None  # of the worst one
    differences: tuple[Hint, ...] = ()
    tensors: tuple[np.ndarray, ...] = ()  # the original's and the file's, of the first that differs
    remarks: tuple[Fact, ...] = ()
    omissions: tuple[Fact, ...] = ()
    has_run: bool = True  # false if the file fails on these inputs


def judge(
    original: Original,
    expected: Mapping[str, Tensor],
    file: SavedSide,
    arrays: Iterable[np.ndarray],
    given: Mapping[str, str],
    is_swapped: bool,
) -> Outputs:
    """`arrays` are the file's outputs, and `given` the user's pairs.

    With `is_swapped`, the file is the user's baseline.
    """
    values = {file.model.name(value): value for value in file.model.outputs}
    actual = {key: original.store.keep(y) for key, y in zip(values, arrays, strict=False)}
    names = [pairs.Names((), [*expected, *original.uncompared], original.changed), pairs.Names((), actual)]
    chosen = pairs.sorted_out(given, *(names[::-1] if is_swapped else names))
    first, second = (actual, dict(expected)) if is_swapped else (dict(expected), actual)
    paired = results.pair(first, second, chosen.outputs)
    alone = [key for key in first if key not in paired and not results.is_left_out(key, chosen.outputs)]
    extra = [key for key in second if key not in paired.values()]
    if not paired:
        raise InputError("the two models have no output that could be compared")
    not_run: list[Fact] = []
    if alone:
        not_run.append(omissions.OutputsAlone(tuple(map(pairs.output_name, pairs.outermost(alone, paired)))))
    if not is_swapped:
        not_run += _not_in_files(original, chosen)
    remarks: list[Fact] = [notes.ExtraResults(tuple(map(pairs.output_name, extra)))] if extra else []

    keys = paired if is_swapped else {b: a for a, b in paired.items()}
    errors, differences, tensors = [], [], list[np.ndarray]()
    for own, key in keys.items():
        a, b = original.store[expected[key]], original.store[actual[own]]
        name = hints.ResultName("output", own if is_swapped else key)
        hint: Hint | None
        if (a.shape or (1,)) != (b.shape or (1,)):  # old releases give a number the shape [1]
            hint = hints.ResultShape(name, *((a.shape, b.shape) if is_swapped else (b.shape, a.shape)))
        else:
            errors.append(measure.relative_error(a, b))
            is_rounding = only_rounds(
                a, b, precision_of(original, file), file, partial(original.movements, key)
            )
            hint = None if is_rounding else hints.ResultDiffers(name)
        if hint:
            differences.append(hint)
            tensors = tensors or [np.array(a), np.array(b)]
    ends = {values[own]: key for own, key in keys.items()}
    return Outputs(ends, max(errors, default=None), (*differences,), (*tensors,), (*remarks,), (*not_run,))


def precision_of(original: Original, file: SavedSide) -> str:
    """The one whose rounding the two sides may differ by. Two quantised files must do the same arithmetic."""
    both = original.precision, file.precision
    return "int8" if both.count("int8") == 1 else limits.narrowest(both)


def only_rounds(
    expected: np.ndarray,
    actual: np.ndarray,
    precision: str,
    file: SavedSide,
    movements: Callable[[float], Iterable[np.ndarray]],
) -> bool:
    """Whether two results of one size agree. A file does not run in float64, so the evidence is a nudge."""
    if not limits.precision_of(expected.dtype):
        return bool(np.array_equal(expected.reshape(-1), actual.reshape(-1)))
    if precision not in ("float32", "float64") and measure.relative_error(expected, actual) > healthy_error(
        precision
    ):
        return False  # a nudge of the size of such rounding would excuse a broken layer
    if precision == "int8":
        precision = "bfloat16"  # which has as many digits
    tails = _FLUSHED
    if any(measure.saturates(step.kind) for step in file.steps):
        is_last = measure.saturates(file.steps[-1].kind)
        tails += measure.saturation_error(np.ones(1) if is_last else expected, precision)
    reruns = measure.Reruns((precision, precision), nudged=lambda side, size: movements(size), tails=tails)
    answer = measure.judge(expected, actual, Tolerance.of(precision, atol=0.0), reruns)
    return answer.kind in ("agree", "rounding")


def _not_in_files(original: Original, chosen: pairs.Pairs) -> Iterator[Fact]:
    if others := [key for key in original.uncompared if not results.is_left_out(key, chosen.outputs)]:
        yield omissions.NotExported(tuple(map(pairs.output_name, others)), "output")
    if buffers := [name for name in original.changed if name not in chosen.left_out]:
        yield omissions.NotExported(tuple(buffers), "buffer")
