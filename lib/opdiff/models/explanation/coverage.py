"""The notes on a verdict: how far the outputs differ, what it rests on, and what was not compared."""

from collections.abc import Iterator

import numpy as np

from ...analysis.facts import Fact
from ...worker.measure import Tolerance, difference_of, limits, relative_error
from ...worker.models.running.results import OBJECT
from ...worker.nested import is_within
from ..request.pairs import outermost, output_name
from ..result import notes, omissions
from ..result.fixes import SIDES, Side
from ..result.hints import Hint, Reported
from ..result.omissions import Omission
from ..search.layers import LayerSearch
from ..verdict.judging import Compared, Verdict
from . import tensors


def on_outputs(verdict: Verdict) -> tuple[float | None, list[Fact]]:
    """The relative error of the worst output that can be subtracted, and the notes on the outputs."""
    outputs = _outputs(verdict)
    numbers = (each for each in outputs if each.kind != "shape" and not tensors.is_text(each.values[0]))
    arrays = [both for each in numbers if (both := verdict.arrays(each))]
    error = max((relative_error(*both) for both in arrays), default=None)
    diverging = tuple(output_name(each.keys[0]) for each in outputs if each.diverges)

    remarks: list[Fact] = []
    if error == 0 and not diverging:
        remarks.append(notes.OutputsEqual(is_all=_compares_every_output(verdict)))
    elif error and np.isfinite(error):
        largest = max(difference_of(*both, Tolerance(0, 0)).max_abs for both in arrays)
        shown = largest if largest and np.isfinite(largest) else None
        remarks.append(notes.OutputError(error, shown, is_rounding=not diverging))
    if diverging and len(verdict.outputs) > 1:
        remarks.append(notes.DivergingOutputs(diverging))
    return error, [*remarks, *_on_blank_outputs(verdict)]


def on_evidence(verdict: Verdict, search: LayerSearch) -> Iterator[Fact]:
    """The notes on what the verdict and the search rest on, and on what they had to do without."""
    precision = limits.narrowest([verdict.precision(0), verdict.precision(1)])
    step = limits.PRECISIONS[precision].step
    if failure := next(_failures_in_float64(verdict, search), None):
        yield notes.Float64Failed(*failure, step)
    elif verdict.circumstances.is_inexact_in_float64:
        yield notes.Float64Inexact(step)
    if verdict.runs.sides[0].manner.shares_draws:
        yield notes.SharedDraws(diverges=bool(verdict.diverging))
    yield from _on_buffers(verdict)
    if not verdict.failure(False):
        yield from _on_pairs_of_outputs(verdict)
        yield from _on_what_has_no_pair(verdict)
    yield from filter(None, (search.lost, search.lost_backward))
    untraced = (measured.untraced for measured in (search.forward, search.backward) if measured)
    if problem := next(filter(None, untraced), None):
        yield notes.FunctionsLost(tensors.of_problem(problem))


def not_run(verdict: Verdict, search: LayerSearch) -> Iterator[Omission]:
    """What the user asked to have compared, and was not."""
    if not verdict.failure(False):
        if missing := outermost(verdict.alone(0), verdict.outputs.keys()):
            yield _uncompared_outputs(verdict, missing)
        elif not verdict.forward:
            yield omissions.NothingReturned()
        if buffers := verdict.buffers_alone(0):
            yield omissions.BuffersAlone(tuple(buffers))
    if verdict.request.grad and not verdict.has_backward:
        yield _why_no_backward(verdict)
    elif verdict.request.grad and verdict.forward_diverges and not search.backward:
        yield omissions.ForwardFirst()


def is_all_nan(array: np.ndarray) -> bool:
    return bool(array.size and limits.precision_of(array.dtype) and np.isnan(array).all())


def _outputs(verdict: Verdict) -> list[Compared]:
    return [each for each in verdict.forward if each.role == "outputs"]


def _compares_every_output(verdict: Verdict) -> bool:
    """Whether each side returns nothing but what was compared. Those that the user left out count too."""
    compared = _outputs(verdict)
    return all(
        run.outputs.keys() <= {each.keys[side] for each in compared}
        for side, run in enumerate(verdict.runs.of())
    )


def _on_blank_outputs(verdict: Verdict) -> Iterator[Fact]:
    all_nan, empty = [], []
    for each in _outputs(verdict):
        if not each.diverges:
            array = verdict.runs.array(each.values[0])
            if is_all_nan(array):
                all_nan.append(output_name(each.keys[0]))
            elif not array.size:
                empty.append(output_name(each.keys[0]))
    if all_nan:
        yield notes.BlankOutputs(tuple(all_nan), "NaN")
    if empty:
        yield notes.BlankOutputs(tuple(empty), "empty")


def _failures_in_float64(verdict: Verdict, search: LayerSearch) -> Iterator[tuple[Side, Hint]]:
    """Those of the untouched runs come first, and then those of the search."""
    for backward in (False, True):
        if verdict.runs.has_made(True, backward):
            for side, run in zip(SIDES, verdict.runs.of(True, backward), strict=True):
                if run.failure:
                    yield side, Reported(run.failure)
    if search.forward and search.searches[0] and not search.forward.wide:
        if search.why_not_wide:
            yield "baseline", Reported(search.why_not_wide)
        if search.forward.why_not_wide:
            yield "other", tensors.of_problem(search.forward.why_not_wide)


def _on_buffers(verdict: Verdict) -> Iterator[Fact]:
    """The buffers that count as agreeing, although they are not the same."""
    buffers = [each for each in verdict.forward if each.role == "state" and not each.diverges]
    if layers := tuple(each.keys[0].rpartition(".")[0] for each in buffers if each.kind == "convention"):
        yield notes.VarianceConvention(layers)
    if len({target.framework for target in verdict.request.targets}) == 1:
        for each in buffers:
            if each.layout and each.layout.moves:
                yield notes.BufferAxesMoved(each.keys[0], tuple(each.layout.axes))


def _on_pairs_of_outputs(verdict: Verdict) -> Iterator[Fact]:
    """The outputs that were compared although their keys or their dtypes differ."""
    outputs = _outputs(verdict)
    if across := [each.keys for each in outputs if each.keys[0] != each.keys[1]]:
        yield notes.OutputsPairedAcross(*zip(*across, strict=True))
    for each in outputs:
        expected, actual = each.values
        if not actual or expected.dtype == actual.dtype or tensors.is_text(expected, actual):
            continue
        # An empty list has no dtype. It is only stored as float64.
        if not any(x.dtype == "float64" and not x.fingerprint.size for x in (expected, actual)):
            yield notes.OutputDtype(output_name(each.keys[0]), actual.dtype, expected.dtype)


def _on_what_has_no_pair(verdict: Verdict) -> Iterator[Fact]:
    """What was not compared, and does not make the result incomplete."""
    # Both sides may give a result that cannot be compared. That is an omission, and nothing extra.
    in_baseline, buffers_in_baseline = verdict.alone(0), verdict.buffers_alone(0)
    outputs = [key for key in verdict.alone(1) if not any(_overlap(key, each) for each in in_baseline)]
    buffers = [path for path in verdict.buffers_alone(1) if path not in buffers_in_baseline]
    if extra := (*map(output_name, outermost(outputs, verdict.outputs.values())), *buffers):
        yield notes.ExtraResults(extra)
    left_out = [output_name(key) for key, other in verdict.pairs.outputs.items() if other is None]
    if left_out or verdict.pairs.left_out:
        yield notes.LeftOutByPairs((*left_out, *verdict.pairs.left_out))
    if verdict.has_backward and not verdict.failure(True) and (weights := verdict.weights_alone()):
        yield notes.UnpairedWeights(tuple(weights))


def _overlap(key: str, other: str) -> bool:
    return is_within(key, other) or is_within(other, key)


def _uncompared_outputs(verdict: Verdict, keys: list[str]) -> Omission:
    """The baseline's outputs that were not compared, with the reason for the first."""
    names = tuple(map(output_name, keys))
    for side, run in zip(SIDES, verdict.runs.of(), strict=True):
        output = run.outputs.get(keys[0])
        if output and output.dtype == OBJECT:
            return omissions.OutputsUnreadable(
                names, side, kind=verdict.runs.store[output].tobytes().decode()
            )
    return omissions.OutputsAlone(names)


def _why_no_backward(verdict: Verdict) -> Omission:
    if not verdict.runs.has_made(False, True):
        return omissions.ForwardFirst() if verdict.forward_diverges else omissions.NoDifferentiableOutput()
    if failure := verdict.runs.of(backward=True)[0].failure:
        return omissions.BaselineBackwardRaises(failure)
    return omissions.NothingNeedsGradient()
