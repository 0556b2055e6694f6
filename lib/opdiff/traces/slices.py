"""Turn a slice of a trace into a case. Every case that opdiff cuts out of a run is written here."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import backends
from ..core import syntax
from ..core.case import Case
from ..worker import nested
from ..worker.tracing import spelling
from ..worker.tracing.spelling import Unspellable
from ..worker.tracing.trace import FunctionCall, Layer, Tensor, Trace
from ..worker.weight_names import common_name

_LONGEST_SHOWN = 80  # characters of an array that is written out for a reader
_BINDS_TIGHTLY = (ast.Call, ast.Subscript)  # a method can follow it without brackets


@dataclass(frozen=True)
class Slice:
    """Some calls of one trace, and how a case gets what they take from outside."""

    trace: Trace
    calls: Sequence[FunctionCall]  # in their order
    # The source text for an input of a call, by its key, that no earlier call of the slice has made.
    given: Callable[[FunctionCall, str], str]
    # The source text for a layer's weight, by its path. Without this, the layers keep their own weights.
    weight: Callable[[Tensor, str], str] | None = None
    results: Sequence[Tensor] = ()  # by default, whatever the last call returns
    finish: Callable[[str], str] = str  # wraps the source text of the result
    from_model: bool = False  # take the layers out of the user's model, and don't build them anew
    setup: Sequence[str] = ()  # further statements, which run once the layers are there
    name: str = ""  # of its call, where a case holds two calls in one framework
    # What is changed in place keeps its variable, and an input is copied first only if it has to be.
    # A compiler or an exporter may go wrong in just that.
    keeps_aliases: bool = False


def case_of(slices: Sequence[Slice], inputs: Mapping[str, np.ndarray], title: str = "") -> Case:
    """A case with one call for each slice. `inputs` is read last, so the slices' functions may fill it.

    Raises Unspellable for a call or a layer that source text cannot stand for.
    """
    calls, setups = {}, {}
    for each in slices:
        key = nested.joined(each.trace.framework, each.name)
        calls[key] = _call(each)
        if setup := "\n".join([*_layers(each), *each.setup]):
            setups[key] = setup
    return Case(dict(inputs), calls, title=title, setups=setups)


def layer_variables(calls: Sequence[FunctionCall]) -> dict[str, str]:
    """The variable that a case has for each layer that these calls call, by the layer's path."""
    paths = list(dict.fromkeys(call.layer for call in calls if call.layer is not None))
    if len(paths) == 1:
        return {paths[0]: "net"}
    return {path: f"layer{number}" for number, path in enumerate(paths, 1)}


def constructor(layer: Layer) -> str:
    """The expression that builds one of the framework's own layers."""
    return f"{layer.constructor}({spelling.arguments(layer.stated)})"


def shown(call: FunctionCall, variable: Callable[[str], str]) -> str:
    """A function's call for a reader. An object that source text cannot stand for is shown as its class."""
    by_key = spelling.by_key(variable, names_objects=True)

    def known(value: object) -> str | None:
        is_long = isinstance(value, spelling.Named) and len(value.source) > _LONGEST_SHOWN
        return "np.array(…)" if is_long else by_key(value)

    return spelling.call(call.name, call.arguments, known)


def obstacle(arguments: dict) -> str:
    """The class of an argument that source text cannot stand for. Empty if there is none."""
    try:
        spelling.arguments(arguments, spelling.by_key(str))
    except Unspellable as error:
        return str(error)
    return ""


class _Writer:
    """The statements of one slice. Each tensor that it makes is a variable t1, t2, …"""

    def __init__(self, part: Slice) -> None:
        self.part, self.layers = part, layer_variables(part.calls)
        self.statements: list[tuple[str, str]] = []  # what is assigned to, if anything, and the rest
        self.variables: dict[int, str] = {}  # by a tensor's number
        self._count = 0
        changed = (next(iter(call.inputs.values()), None) for call in part.calls if call.in_place)
        self._changed_memory = {tensor.memory for tensor in changed if tensor}

    def write(self, call: FunctionCall) -> str:
        """Returns the variable that holds what the call has made."""
        variables = {key: self._input(call, key) for key in _tensor_keys(call)}
        known = spelling.by_key(variables.__getitem__)
        if call.layer is not None:
            made = self._assign(f"{self.layers[call.layer]}({spelling.arguments(call.arguments, known)})")
        elif spelling.is_assignment(call.name) or (self.part.keeps_aliases and _writes_into_first(call)):
            self.statements.append(("", spelling.call(call.name, call.arguments, known)))
            made = variables["0"]
        else:
            made = self._assign(spelling.call(call.name, call.arguments, known))
        for tensor, access in zip(call.outputs, call.accesses, strict=False):
            self.variables[tensor.number] = made + access
        return made

    def text(self, result: str) -> str:
        """The last statement needs no variable if it gives the result."""
        statements = list(self.statements)
        if statements and statements[-1][0] == result:
            result = statements.pop()[1]
            if self.part.finish("x") != "x" and not isinstance(syntax.expression(result), _BINDS_TIGHTLY):
                result = f"({result})"
        lines = [f"{target} = {source}" if target else source for target, source in statements]
        return "\n".join([*lines, self.part.finish(result)])

    def _input(self, call: FunctionCall, key: str) -> str:
        tensor = call.inputs.get(key)
        if tensor and tensor.number in self.variables:
            return self.variables[tensor.number]
        source = self.part.given(call, key)
        is_changed = tensor.memory in self._changed_memory if tensor else call.in_place
        if not is_changed or (self.part.keeps_aliases and tensor and not tensor.needs_gradient):
            return source
        # A case's input may be a leaf that needs a gradient, and that cannot be changed in place.
        copy = self._assign(f"{source}.clone()")
        if tensor:
            self.variables[tensor.number] = copy
        return copy

    def _assign(self, source: str) -> str:
        self._count += 1
        self.statements.append((f"t{self._count}", source))
        return f"t{self._count}"


def _call(part: Slice) -> str:
    writer = _Writer(part)
    made = [writer.write(call) for call in part.calls]
    if not part.results:
        return writer.text(made[-1])
    # A result that no call has made is handed through, as the only input of a call that does nothing.
    sources = (
        writer.variables.get(x.number) or part.given(FunctionCall("", "", 0, {}, {"0": x}, [], []), "0")
        for x in part.results
    )
    return writer.text(", ".join(sources))


def _writes_into_first(call: FunctionCall) -> bool:
    changed = call.inputs.get("0")
    return bool(call.in_place and changed and [y.memory for y in call.outputs] == [changed.memory])


def _tensor_keys(call: FunctionCall) -> list[str]:
    slots = nested.find(call.arguments, lambda each: isinstance(each, spelling.Slot))
    return [slot.key for slot in slots.values()]


def _layers(part: Slice) -> Iterator[str]:
    """The statements that make each layer, and give it its weights and its mode."""
    trace, idioms = part.trace, backends.framework(part.trace.framework).idioms
    variables = layer_variables(part.calls)
    if part.from_model:
        *imports, model = trace.building
        yield from imports
    for path, variable in variables.items():
        root, inside = trace.layers[path], trace.layers_within(path)
        if part.from_model:
            yield f"{variable} = {model}{root.access}"
        elif root.constructor and not any(x.weights and "[" in x.access[len(root.access) :] for x in inside):
            yield f"{variable} = {constructor(root)}"
        else:  # the user's own layer, or a container, which its arguments don't fill
            raise Unspellable(root.kind)
        for layer in inside if part.weight else ():
            for name, weight in layer.weights.items():
                assert part.weight
                held = variable + layer.access[len(root.access) :] + layer.weight_accesses[name]
                short = nested.joined(layer.path[len(path) :].lstrip("."), name)
                yield idioms.load_weight.format(held, part.weight(weight, common_name(short)))
                is_trainable = name in layer.parameters and not common_name(name).startswith("running_")
                if is_trainable and not (part.from_model or weight.needs_gradient):
                    yield idioms.freeze.format(held)
        if not part.from_model:
            yield f"{variable}.train()" if root.training else f"{variable}.eval()"
