"""The trace of a case's call, as the functions that it runs; and each of them as a case of its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.case import Case
from ..core.function import Function
from ..core.target import Target
from ..traces import running
from ..traces.inputs import array_of
from ..traces.slices import Slice, case_of
from ..worker.tracing.store import Store
from ..worker.tracing.trace import FunctionCall, Trace


class CalledFunctions(NamedTuple):
    functions: list[Function]
    setup_draws: bool = False  # random numbers
    call_draws: bool = False
    keeps_state: bool = False  # a second call after the same setup gives another result

    def narrowest(self) -> tuple[np.dtype, Function] | None:
        """The floating-point dtype with the fewest digits that a function gave, and the first to give it."""
        made = (
            (dtypes.BY_NAME.get(name), function) for function in self.functions for name in function.dtypes
        )
        floats = [
            (dtype, function) for dtype, function in made if dtype is not None and dtypes.is_inexact(dtype)
        ]
        return max(floats, key=lambda each: dtypes.eps(each[0]), default=None)


def record(case: Case, target: Target, timeout: float) -> CalledFunctions:
    """Runs the call eagerly, and lists its functions without their arrays. The list is empty if it fails."""
    with running.of_case(case, target, timeout) as traced:
        if not traced:
            return CalledFunctions([])
        functions = [Function(call) for call in traced.trace.function_calls]
        return CalledFunctions(functions, traced.setup_draws, traced.call_draws, traced.keeps_state)


def with_arrays(case: Case, target: Target, timeout: float, litter: int = 0) -> Iterator[Function]:
    """Yields each function with its arrays. The call is rerun for each page of them, to bound memory."""
    position, has_more = 0, True
    while has_more:
        page, has_more = _page(case, target, timeout, position, litter=litter)
        yield from page
        position += len(page)


def one_by_one(case: Case, target: Target, timeout: float) -> Iterator[Function]:
    """Yields each function with the arrays that it is about to get, for a call that crashes on the way."""
    position = 0
    while page := _page(case, target, timeout, position, stop=True)[0]:
        position += len(page)
        yield page[-1]


def alone(case: Case, framework: str, function: Function, with_gradients: bool = True) -> Case | None:
    """Makes the case of one function, on the inputs that it really got."""
    if not function.source or not function.inputs:
        return None
    part = Slice(Trace(framework, {}, [], []), [function.call], lambda _, key: function.given(key))
    grad = tuple(function.grad) if with_gradients else ()
    made = case_of([part], function.inputs)
    return replace(made, grad=grad, seed=case.seed, route_options=case.route_options, part_of=case)


def _page(
    case: Case, target: Target, timeout: float, start: int, **options: Any
) -> tuple[list[Function], bool]:
    """The functions from this position on that have their arrays, and whether others follow them."""
    with running.of_case(case, target, timeout, keeps_from=start, **options) as traced:
        if not traced:
            return [], False
        calls, stop = traced.trace.function_calls, start + traced.kept
        return [_with_arrays(call, traced.store) for call in calls[start:stop]], start < stop < len(calls)


def _with_arrays(call: FunctionCall, store: Store) -> Function:
    function = Function(call)
    if not all(tensor.file for tensor in (*call.inputs.values(), *call.outputs)):  # NumPy lacks a dtype
        return function
    inputs = {
        name: array_of(store, x).transpose(x.order or range(len(x.shape)))
        for name, x in function.tensors.items()
    }
    return Function(call, inputs, [array_of(store, y) for y in call.outputs])
