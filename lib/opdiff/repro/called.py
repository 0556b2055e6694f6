"""The framework's functions and layers that a call was seen to run. A title names no others."""

from dataclasses import replace
from itertools import islice

from ..analysis import recording
from ..core.case import Case
from ..core.outcome import Outcome
from ..execution import runner
from ..traces import running
from ..worker.tracing.trace import NOWHERE, FunctionCall, Trace

_MOST_STEPS = 12  # functions before one that fails; to reach each takes a run


def names(case: Case, outcome: Outcome, timeout: float) -> tuple[str, ...]:
    """Their public names, in the order of their first calls. Empty if the call cannot be traced."""
    if outcome.status == "timeout":
        return ()
    forward = replace(case, grad=()) if not outcome.ok else case
    with running.of_case(forward, outcome.target, timeout) as traced:
        if traced:
            return tuple(dict.fromkeys(_name(traced.trace, call) for call in traced.trace.function_calls))
    return () if outcome.ok else _failing(forward, outcome, timeout)


def _name(trace: Trace, call: FunctionCall) -> str:
    """Inside one of the framework's own layers, the reader knows the layer and not the function."""
    if call.layer_call == NOWHERE:
        return call.name
    return trace.layers[trace.layer_calls[call.layer_call].path].constructor or call.name


def _failing(case: Case, outcome: Outcome, timeout: float) -> tuple[str, ...]:
    """The last function that a failing call reaches, if it fails in the same way alone."""
    reached = list(islice(recording.one_by_one(case, outcome.target, timeout), _MOST_STEPS))
    alone = recording.alone(case, outcome.target.framework, reached[-1], False) if reached else None
    if not alone:
        return ()
    again = runner.run(alone, outcome.target, timeout)
    is_alike = (again.status, again.exception) == (outcome.status, outcome.exception)
    return (reached[-1].name,) if is_alike else ()
