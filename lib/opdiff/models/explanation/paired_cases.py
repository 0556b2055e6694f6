"""The case of a place where two models part: the plainest one that runs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...core import calls
from ...core.case import Case
from ...core.errors import InputError
from ...core.outcome import Outcome
from ...core.target import Target
from ...execution import pool, runner
from ...traces import layouts
from ...traces.inputs import SharedInputs
from ...traces.slices import Slice, case_of
from ...worker import nested
from ...worker.measure import Tolerance, difference_of
from ...worker.models.search.gaps import Gap
from ...worker.tracing.spelling import Named, Unspellable
from ...worker.tracing.trace import NOWHERE, FunctionCall, Tensor, Trace
from ..request.given import Request
from ..result.survey import title
from ..search.known import Known, seen, tolerance
from ..search.measurements import Measurements
from .culprits import Culprit

_MOST_CALLS = 60  # in one side of a case


class Made(NamedTuple):
    case: Case
    outcomes: list[Outcome]  # on each target
    is_plain: bool  # it calls the frameworks alone, and none of the user's code


def make(request: Request, measured: Measurements, gap: Gap, culprit: Culprit | None) -> Made | None:
    """The first of the candidates that runs, or fails, as the models do."""
    runs = _runs(request)
    for maker, is_plain in _candidates(measured, gap, culprit, [target.call for target in runs]):
        with suppress(Unspellable, InputError):
            case = maker()
            outcomes = pool.side_by_side(partial(runner.run, case, timeout=request.timeout), runs)
            is_like_the_model = outcomes[1].ok != gap.has_failed
            if is_like_the_model and (outcomes[0].ok or len(case.calls) == 1):
                return Made(_sharpened(case, outcomes), outcomes, is_plain)
    return None


def _runs(request: Request) -> list[Target]:
    """Two models of one framework are two named calls. One model on two builds is one call."""
    first, second = request.targets
    if first.framework != second.framework or request.other is request.baseline:
        return [first, second]
    return [first.calling("baseline"), second.calling("other")]


def _candidates(
    measured: Measurements, gap: Gap, culprit: Culprit | None, names: list[str]
) -> Iterator[tuple[Callable[[], Case], bool]]:
    """One function; one of the framework's layers; a run of functions; the layer out of the user's model."""
    of_layers = partial(_of_layers, measured, gap, names)
    of_functions = partial(_of_functions, measured, gap, names)
    if culprit and culprit.baseline and culprit.other:
        expected, actual = culprit.baseline.outputs[0], culprit.other.outputs[0]
        if expected.shape == actual.shape:
            yield partial(of_functions, expected, actual), True
    if not culprit:
        yield partial(of_layers, from_model=False), True
    if gap.expected and gap.actual and not gap.is_backward:
        yield partial(of_functions, gap.expected, gap.actual), True
    if culprit:
        yield partial(of_layers, from_model=False), True
    if measured.baseline.building and measured.other.building:
        yield partial(of_layers, from_model=True), False


def _of_layers(measured: Measurements, gap: Gap, names: list[str], from_model: bool) -> Case:
    """Both sides call the layer that holds the gap, on the baseline's inputs."""
    baseline, other, index = measured.narrow, measured.other, measured.holder(gap)
    key = measured.baseline.layer_calls[measured.pairs[index][0]].key
    first = baseline.as_one_call(next(n for n, call in enumerate(baseline.layer_calls) if call.key == key))
    second = other.as_one_call(index)
    shared = {x.slot: x for x in measured.inputs(index) if x.layout and not x.let_through and not x.is_mask}
    results = [x for x in measured.gaps if x.call == index and x.role == "output" and x.expected]
    result = max(results, key=lambda x: x.slot == gap.slot and gap.role == "output", default=None)
    inputs = SharedInputs(measured.store)

    def baseline_input(call: FunctionCall, slot: str) -> str:
        return inputs.tensor(call.inputs[slot], slot)

    def other_input(call: FunctionCall, slot: str) -> str:
        if each := shared.get(slot):
            shape = first.inputs[each.baseline_slot].shape
            return layouts.applied(
                baseline_input(first, each.baseline_slot), each.layout, shape, other.framework
            )
        if slot not in call.inputs:
            raise Unspellable("tensor that was not kept")
        return inputs.tensor(call.inputs[slot], slot, narrow=measured.wide)

    def baseline_result(source: str) -> str:
        return source + _access(result.baseline_slot) if result else source

    def other_result(source: str) -> str:
        if not result or not result.expected:
            return source
        return layouts.undone(
            source + _access(result.slot), result.layout, result.expected.shape, other.framework
        )

    weight = None if from_model else inputs.weight
    slices = [
        Slice(baseline, [first], baseline_input, weight, finish=baseline_result, from_model=from_model),
        Slice(other, [second], other_input, weight, finish=other_result, from_model=from_model),
    ]
    case = case_of(_named(slices, names), inputs.arrays, title(key[0]))
    if not gap.is_backward:
        return case
    grad = [baseline_input(first, slot) for slot, x in first.inputs.items() if x.needs_gradient]
    weights = other.layers[other.layer_calls[index].path].weights
    for name, expected in baseline.layers[key[0]].weights.items():
        if name in weights and (expected.needs_gradient or weights[name].needs_gradient):
            grad.append(f"net.{name}")
    return replace(case, grad=tuple(dict.fromkeys(grad)))


def _named(slices: list[Slice], names: list[str]) -> list[Slice]:
    return [replace(each, name=name) for each, name in zip(slices, names, strict=True)]


def _access(key: str) -> str:
    return nested.access(tuple(int(part) if part.isdigit() else part for part in key.split(".") if part))


def _of_functions(
    measured: Measurements, gap: Gap, names: list[str], expected: Tensor, actual: Tensor
) -> Case:
    """The calls that lead to these two tensors, from the last ones that the sides have in common."""
    baseline, other, near = measured.baseline, measured.other, tolerance(measured, gap)
    weights = baseline.weights_within("").values()
    kept = Known((x for x in (*seen(other), *seen(baseline), *weights) if x.file), near, True)
    inputs = SharedInputs(measured.store)

    def leading_to(end: Tensor, trace: Trace, opposite: Trace) -> Slice:
        def given(call: FunctionCall, key: str) -> str:
            if not (stored := _stored(kept, call.inputs[key])):  # such as one that the replay has rewritten
                raise Unspellable("tensor that was not kept")
            return inputs.tensor(stored, "x", measured.wide, trace.framework)

        common = Known(seen(opposite), near)
        try:
            behind = _calls_behind(end, trace, kept, common, needs_a_call=True)
        except Unspellable:  # it lacks a call, and hands on what a layer gave it
            behind = _calls_behind(end, trace, kept, common, needs_a_call=False)
        return Slice(
            trace, [_narrowed(x) if measured.wide else x for x in behind], given, inputs.weight, [end]
        )

    slices = [leading_to(expected, baseline, other), leading_to(actual, other, baseline)]
    if actual is gap.actual:
        undo = partial(layouts.undone, layout=gap.layout, shape=expected.shape, framework=other.framework)
        slices[1] = replace(slices[1], finish=undo)
    case = case_of(_named(slices, names), inputs.arrays, title(measured.layers(measured.holder(gap))[0].path))
    if not gap.is_backward:
        return case
    read = {name for call in case.calls.values() for name in calls.mentioned(call)}
    return replace(case, grad=tuple(x for x in case.inputs if x in read and case.inputs[x].dtype.kind == "f"))


def _calls_behind(
    end: Tensor, trace: Trace, kept: Known, common: Known, needs_a_call: bool
) -> list[FunctionCall]:
    """The walk back from `end` stops at a tensor that was kept, if the other side has it too."""
    positions: set[int] = set()
    pending = [(end, needs_a_call)]
    while pending:
        tensor, is_wanted = pending.pop()
        call = None if tensor.made_by == NOWHERE else trace.function_calls[tensor.made_by]
        can_go_on = call and all(x in kept or x.made_by != NOWHERE for x in call.inputs.values())
        if _stored(kept, tensor) and not (can_go_on and (is_wanted or tensor not in common)):
            continue
        if not call or len(positions) > _MOST_CALLS:
            raise Unspellable("tensor that was not kept")
        if tensor.made_by not in positions:
            positions.add(tensor.made_by)
            pending += [(x, False) for x in call.inputs.values()]
    return [trace.function_calls[position] for position in sorted(positions)]


def _stored(kept: Known, tensor: Tensor) -> Tensor | None:
    return next((x for x in kept.find(tensor) if (x.shape, x.dtype) == (tensor.shape, tensor.dtype)), None)


def _narrowed(call: FunctionCall) -> FunctionCall:
    """A call of a run in float64 may name that dtype, and the case is in float32."""

    def narrow(_: str, value: Named | str) -> Named | str:
        if isinstance(value, Named):
            return Named(value.source.replace("float64", "float32"))
        return "float32" if value == "float64" else value

    return call._replace(
        arguments=nested.mapped(call.arguments, lambda x: isinstance(x, Named | str), narrow)
    )


def _sharpened(case: Case, outcomes: list[Outcome]) -> Case:
    """A small mistake hides under the default tolerance, so its case states one that shows it."""
    expected, actual = (outcome.tensors for outcome in outcomes)
    pairs = [
        (x, actual[name]) for name, x in expected.items() if name in actual and x.shape == actual[name].shape
    ]
    differences = [difference_of(a, b, Tolerance.of(a.dtype)) for a, b in pairs]
    largest = max((each.max_abs for each in differences), default=0)
    if len(pairs) < len(expected) or any(each.mismatched for each in differences) or not largest:
        return case
    return replace(case, rtol=0.0, atol=float(f"{largest / 4:.1g}"))
