"""Follow a call's smaller operands, such as positions, tables and labels, back to where they went wrong.

`culprits` follows the main tensor, and so stops at the call that merely uses such an operand.
"""

from dataclasses import replace

import numpy as np

from ...worker.measure import limits
from ...worker.models.search.gaps import Gap
from ...worker.tracing.trace import NOWHERE, FunctionCall, Tensor, Trace
from ..result import hints
from ..result.hints import Hint
from ..search.known import Known, inside, seen, tolerance
from ..search.measurements import Measurements
from . import culprits
from .culprits import Culprit

_LEAST_SHIFTED = 3  # elements, so that a match is no chance


def followed_back(measured: Measurements, gap: Gap, culprit: Culprit) -> Culprit:
    """The culprit of a gap in the forward pass, moved or explained further where an operand shows why."""
    if handed_in := _wrong_integers_handed_in(measured, gap):
        return handed_in
    baseline, other = culprit.feeds or (culprit.baseline, culprit.other)
    if not (baseline and other and culprits.are_one_function(baseline, other)):
        return culprit
    operands = list(zip(baseline.inputs.values(), other.inputs.values(), strict=False))
    for expected, actual in operands:
        if shift := _shift(measured, expected, actual):
            return replace(culprit, causes=(shift, *culprit.causes))
    if not culprit.is_same_call:
        return culprit
    known = Known(seen(measured.baseline), tolerance(measured, gap))
    unknown = [actual for _, actual in operands if actual not in known]
    if len(unknown) == 1 < len(operands) and (origin := _origin(measured, gap, unknown[0], known)):
        return replace(culprit, causes=(*culprit.causes, origin))
    return culprit


def _wrong_integers_handed_in(measured: Measurements, gap: Gap) -> Culprit | None:
    """A call outside the layer that makes other integers than its twin does, which lead to this gap.

    A layer's input that has no counterpart is neither measured nor replaced, so a mistake gets in that way.
    Only the layer's own pair counts as known here: in a loop, a wrong position is right in another step.
    """
    holder, near = measured.holder(gap), tolerance(measured, gap)
    if not holder or not gap.actual:
        return None
    is_in_the_pair = inside(measured.baseline, measured.pairs[holder][0])
    in_the_pair = (call for call in measured.baseline.function_calls if is_in_the_pair(call.layer_call))
    known = Known((x for call in in_the_pair for x in (*call.inputs.values(), *call.outputs)), near)
    is_inside = inside(measured.other, holder)
    for position, call in culprits.unknown_calls(measured.other, gap.actual, known, lambda _: True).items():
        if is_inside(call.layer_call) or not _holds_indices(measured, call.outputs[0]):
            continue
        twin = _twin(measured, position)
        if twin and _has_other_result_from_equal_tensors(twin, call):
            causes = tuple(culprits.contrast(twin, call))
            return Culprit(twin, call, causes, holder=measured.enclosing(call.layer_call))
    return None


def _holds_indices(measured: Measurements, tensor: Tensor) -> bool:
    """Whether it holds integers that are no mask, since a mask has many right spellings."""
    if not tensor.file or (values := measured.store[tensor]).dtype.kind != "i":
        return False
    return values.size == 1 or not np.isin(values, (0, 1)).all()


def _twin(measured: Measurements, position: int) -> FunctionCall | None:
    """The baseline's call in the same turn on the same line of work.

    It must lie in the paired layer's own code, which calls that function as often as the other's does.
    """
    call = measured.other.function_calls[position]
    if call.layer_call not in measured.pairs:
        return None

    def alike(trace: Trace, layer_call: int) -> dict[int, FunctionCall]:
        span = range(trace.layer_calls[layer_call].start, len(trace.function_calls))
        calls = {n: trace.function_calls[n] for n in span if trace.function_calls[n].layer_call == layer_call}
        return {n: each for n, each in calls.items() if culprits.are_one_function(each, call)}

    expected = list(alike(measured.baseline, measured.pairs[call.layer_call][0]).values())
    actual = list(alike(measured.other, call.layer_call))
    return expected[actual.index(position)] if len(expected) == len(actual) else None


def _has_other_result_from_equal_tensors(expected: FunctionCall, actual: FunctionCall) -> bool:
    inputs = ([tensor.fingerprint for tensor in call.inputs.values()] for call in (expected, actual))
    first, second = expected.outputs[0], actual.outputs[0]
    return (
        next(inputs) == next(inputs)
        and first.shape == second.shape
        and first.fingerprint != second.fingerprint
    )


def _shift(measured: Measurements, expected: Tensor, actual: Tensor) -> Hint | None:
    """A hint, if two tensors of integers hold the same ones, one position apart.

    They may differ at the ends of rows, and where either is negative, as a label that is ignored is.
    """
    if not (expected.file and actual.file) or expected.fingerprint.size != actual.fingerprint.size:
        return None
    first, second = (measured.store[each].reshape(-1) for each in (expected, actual))
    if first.dtype.kind != "i" or second.dtype.kind != "i" or np.array_equal(first, second):
        return None
    row = max(
        (size for each in (expected, actual) for size in each.shape[1:] if size > 1), default=first.size
    )
    is_inside_a_row = np.arange(1, first.size) % row != 0
    for side, ahead, behind in (("baseline", first, second), ("other", second, first)):
        counts = is_inside_a_row & (ahead[:-1] >= 0) & (behind[1:] >= 0)
        if counts.sum() >= _LEAST_SHIFTED and np.array_equal(ahead[:-1][counts], behind[1:][counts]):
            return hints.ShiftedIntegers("baseline" if side == "baseline" else "other")
    return None


def _origin(measured: Measurements, gap: Gap, operand: Tensor, known: Known) -> Hint | None:
    """Where an operand that the baseline never had is first seen."""
    calls = culprits.unknown_calls(measured.other, operand, known, lambda _: True)
    if operand.made_by == NOWHERE or not calls:
        return None
    # The earliest of them may be an index that is spelt in another way, and a table is the likelier cause.
    first = max(culprits.earliest(calls), key=lambda call: bool(limits.precision_of(call.outputs[0].dtype)))
    path = measured.other.layer_calls[first.layer_call].path
    holder = measured.other.layer_calls[measured.holder(gap)].path
    return hints.OperandDiffers(first.source, "" if path == holder else path.removeprefix(f"{holder}."))
