"""Write a whole traced call again as a straight-line program, with none of the user's code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..core import dtypes
from ..core.case import Case
from ..worker.tracing.spelling import Unspellable
from ..worker.tracing.trace import NOWHERE, FunctionCall, Tensor, Trace, Values
from ..worker.whole_call import WholeCall
from .inputs import SharedInputs, array_of
from .slices import Slice, case_of


class StraightLine(NamedTuple):
    """Only the framework's own functions and layers, on the inputs that they were recorded with."""

    case: Case
    functions: tuple[str, ...]  # their names, in order
    outputs: tuple[int, ...]  # for each of its first outputs, which of the call's own it stands for
    is_closed: bool  # nothing that the user's own code computed on the way went into it
    was_training: bool  # a layer or a function was in training mode, and this has it in eval mode


def programs(whole: WholeCall, store: Values, case: Case, for_inference: bool) -> Iterator[StraightLine]:
    """Yields it with the framework's own layers built anew, and then with the functions that those call.

    A route may treat a layer and its stored weights in a way of its own, but not every layer can be built
    from what it keeps. `for_inference` puts everything in eval mode, as an exporter does.
    """
    spellings = [whole.trace.function_calls]
    # Only as inputs can weights have their gradients compared.
    if whole.trace.layer_calls and set(case.grad) <= set(case.inputs):
        spellings.insert(0, _with_whole_layers(whole.trace))
    for calls in spellings:
        try:
            if calls:
                yield _program(whole, store, case, calls, for_inference)
        except Unspellable:
            continue


def _program(
    whole: WholeCall, store: Values, case: Case, calls: Sequence[FunctionCall], for_inference: bool
) -> StraightLine:
    trace, inputs = whole.trace, SharedInputs(store)
    names = {x.number: name for name, x in whole.variables.items()}
    variables: dict[int, str] = {}
    grad: list[str] = []

    def given(call: FunctionCall, key: str) -> str:
        x = call.inputs[key]
        if x.number not in variables:
            if not x.file:
                raise Unspellable(x.dtype)
            variables[x.number] = inputs.add(names.get(x.number, "x"), array := array_of(store, x))
            if case.grad and x.needs_gradient and dtypes.is_inexact(array.dtype):
                grad.append(variables[x.number])
        return variables[x.number]

    # A call that gives no tensor changes no result. It is kept if the run ended there, or ended in it.
    calls = [call for call in calls if call.outputs or not whole.results]
    was_training = for_inference and any(_is_training(trace, call) for call in calls)
    if was_training:
        layers = {path: layer._replace(training=False) for path, layer in trace.layers.items()}
        trace, calls = trace._replace(layers=layers), [call.for_inference() for call in calls]
    known = {*names, *(x.number for layer in trace.layers.values() for x in layer.weights.values())}
    known |= {y.number for call in calls for y in call.outputs}
    taken = [*(x for call in calls for x in call.inputs.values()), *whole.results]
    is_closed = not whole.left_out and all(x and x.number in known for x in taken)
    results = [y for y in whole.results if y]
    if not is_closed and whole.results:  # the user's own code may have carried any loose end to a result
        used = {x.number for x in taken if x}
        results += [y for call in calls for y in call.outputs if y.number not in used]
    if not calls:
        raise Unspellable("program")

    def weight(x: Tensor, name: str) -> str:
        return inputs.add(name, array_of(store, x))

    made = case_of([Slice(trace, calls, given, weight, results, keeps_aliases=True)], inputs.arrays)
    made = replace(made, grad=tuple(grad), seed=case.seed, rtol=case.rtol, atol=case.atol, part_of=case)
    return StraightLine(
        replace(made, without_passes=case.without_passes, route_options=case.route_options),
        tuple(call.name for call in calls),
        tuple(position for position, y in enumerate(whole.results) if y),
        is_closed,
        was_training,
    )


def _with_whole_layers(trace: Trace) -> list[FunctionCall]:
    """The calls, with one for each outermost layer that is the framework's own throughout."""
    calls: list[FunctionCall] = []
    position, covered = 0, set[int]()
    for number, call in enumerate(trace.layer_calls):
        if call.parent in covered:
            covered.add(number)
        elif _is_built_in(trace, call.path):
            covered.add(number)
            calls += [*trace.function_calls[position : call.start], trace.as_one_call(number)]
            position = len(trace.function_calls) if call.stop == NOWHERE else call.stop
    return [*calls, *trace.function_calls[position:]]


def _is_built_in(trace: Trace, path: str) -> bool:
    """A container is not, since its arguments do not fill it."""
    start, inside = len(trace.layers[path].access), trace.layers_within(path)
    return all(x.constructor and "[" not in x.access[start:] for x in inside) and not (
        len(inside) > 1 and not trace.layers[path].settings
    )


def _is_training(trace: Trace, call: FunctionCall) -> bool:
    if call.layer is not None:
        return trace.layers[call.layer].training
    return call.settings.get("training") is True
