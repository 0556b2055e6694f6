"""A layer's weights. However a script draws or copies them, the case takes their values as inputs."""

import ast

from ..backends import idioms
from . import trees
from .trace import Event, ScriptLog, Variable
from .values import ScriptValue


def loads(event: Event, name: str) -> bool:
    """Whether it gave the layer other weights, and did not run or train it."""
    if name not in event.before or name in event.step.variables[1]:
        return False
    earlier, now = event.before[name].value, event.after[name].value
    if now.kind != "layer" or earlier.each("form") != now.each("form"):
        return False
    reached = [each.history[0].step.statement for each in event.reads().values()]
    code = [event.step.statement, *(each for each in reached if isinstance(each, ast.FunctionDef))]
    calls = [node for each in code for node in ast.walk(each) if isinstance(node, ast.Call)]
    if any(trees.called(each) in idioms.TRAINS or event.value(each.func).kind == "layer" for each in calls):
        return False
    # Copying weights changes nothing where the other framework's are the same.
    return earlier.each("digest") != now.each("digest") or len(event.frameworks()) > 1


def last_loading(name: str, variable: Variable) -> Event:
    """The event after which the layer has the weights that it is run with."""
    history = variable.history
    forms = history[-1].after[name].value.each("form")
    earliest = next(each for each in history if each.after[name].value.each("form") == forms)  # after a cast
    return max([earliest, *(each for each in history if loads(each, name))], key=lambda each: each.position)


def worth_loading(trace: ScriptLog, layer: ScriptValue) -> dict[str, ScriptValue]:
    """Not the zeros and ones that it was built with."""
    loaded = {
        new.digest
        for event in trace.events
        for name in event.written
        if loads(event, name)
        for old, new in zip(event.before[name].value.within(), event.after[name].value.within(), strict=True)
        if old.digest != new.digest
    }

    def is_as_built(value: ScriptValue) -> bool:
        array = trace.array(value)
        return value.digest not in loaded and bool((array == 0).all() or (array == 1).all())

    return {key: each for key, each in layer.parts.items() if each.kind == "tensor" and not is_as_built(each)}
