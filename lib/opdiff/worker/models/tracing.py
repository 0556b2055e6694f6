"""The framework's functions that a run calls, and which fed which. It tells where own code goes wrong."""

from __future__ import annotations

import inspect
import sys
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator

from ..recorder import FunctionCall
from . import values
from .kit import is_plain
from .record import Node, Value, gradient_key
from .subject import Subject, numbered

_PRUNED_EVERY = 16  # calls


class Tracer:
    def __init__(self, subject: Subject, gradients: dict, current_call: Callable[[], int]) -> None:
        self.subject, self.kit, self.gradients, self.current_call = (
            subject,
            subject.kit,
            gradients,
            current_call,
        )
        self.nodes: list[Node] = []
        self.listening = False  # only while the model's own code runs
        self.keeps: set[int] = set()  # the calls whose functions' inputs go to disk
        # By id, with the tensor so that the id stays its own. Old releases' tensors take no weak reference.
        self._values: dict[int, tuple[Any, Value]] = {}

    @contextmanager
    def listen(self, listening: bool) -> Iterator[None]:
        before, self.listening = self.listening, listening
        try:
            yield
        finally:
            self.listening = before

    def release(self) -> None:
        """Once the run is over, so that its tensors can be freed."""
        self._values.clear()

    def maker(self, tensor: Any) -> int:
        return self._values[id(tensor)][1].node if id(tensor) in self._values else -1

    def forget(self, tensor: Any) -> None:
        """Its values have been replaced, so what made them no longer counts."""
        self._values.pop(id(tensor), None)

    def inherit(self, copy: Any, tensor: Any) -> None:
        if id(tensor) in self._values:
            self._values[id(copy)] = copy, self._values[id(tensor)][1]

    def handle(self, call: FunctionCall) -> Any:
        if not self.listening:
            return call.run()
        kit, arguments = self.kit, numbered(call.args, call.kwargs)
        with self.listen(False):
            tensors = values.leaves(arguments, kit.is_tensor)
            inputs = {key: self._value(x) for key, x in tensors.items() if kit.has_values(x)}
            if self.current_call() in self.keeps:
                kept = {key: self.subject.store.keep(kit.array(tensors[key])).file for key in inputs}
                inputs = {key: value._replace(file=kept[key]) for key, value in inputs.items()}
            result = call.run()
            made = call.args[0] if call.name.endswith("__setitem__") else result
            results = [x for x in values.leaves(made, kit.is_tensor).values() if kit.has_values(x)]
            if results:
                outputs = [self._value(x, len(self.nodes)) for x in results]
                if outputs[0].tracked:
                    self._watch(results[0], gradient_key("node", len(self.nodes)))
                sketch, where = values.outline(arguments, kit.is_tensor), self.subject.caller()
                self.nodes.append(
                    Node(call.name, where, self.current_call(), sketch, *_named(call), inputs, outputs)
                )
        return result

    def bridge(self, layer: Any, arguments: dict, result: Any) -> None:
        """Some of the framework's layers go straight to a kernel. Then the layer counts as the function."""
        kit = self.kit
        given, made = (values.leaves(x, kit.is_tensor) for x in (arguments, result))
        fresh = [x for x in made.values() if self.maker(x) < 0 and not any(x is y for y in given.values())]
        if fresh and all(map(kit.has_values, (*given.values(), *fresh))):
            name, inputs = (
                f"{kit.name}.nn.{type(layer).__name__}.forward",
                {k: self._value(x) for k, x in given.items()},
            )
            outputs, sketch = (
                [self._value(x, len(self.nodes)) for x in fresh],
                values.outline(arguments, kit.is_tensor),
            )
            self.nodes.append(
                Node(name, self.subject.caller(), self.current_call(), sketch, {}, {}, inputs, outputs)
            )

    def _value(self, tensor: Any, node: int = -1) -> Value:
        if node >= 0 and node % _PRUNED_EVERY == 0:  # the entry and the argument are two references
            self._values = {key: x for key, x in self._values.items() if sys.getrefcount(x[0]) > 2}
        if node >= 0 or id(tensor) not in self._values:
            mark, tracked = (
                values.fingerprint(self.kit.array(tensor)),
                self.kit.adapter.needs_gradient(tensor),
            )
            value = Value("", list(tensor.shape), self.kit.dtype(tensor), mark, bool(tracked), node)
            self._values[id(tensor)] = tensor, value
        return self._values[id(tensor)][1]

    def _watch(self, tensor: Any, key: str) -> None:
        def note(gradient: Any) -> None:
            if gradient is not None:
                self.gradients[key] = Value("", [], "", values.fingerprint(self.kit.array(gradient)))

        with suppress(RuntimeError):
            tensor.register_hook(note)


def _named(call: FunctionCall) -> tuple[dict, dict]:
    """The plain arguments by name, and their defaults. A function written in C has only its keywords."""
    given, defaults = call.kwargs, {}
    with suppress(TypeError, ValueError):
        signature = inspect.signature(call.function)
        defaults = {name: x.default for name, x in signature.parameters.items() if is_plain(x.default)}
        bound = signature.bind(*call.args, **call.kwargs).arguments
        given = {**defaults, **{k: x for k, x in bound.items() if k not in ("args", "kwargs")}, **call.kwargs}
    return {name: x for name, x in given.items() if is_plain(x)}, defaults
