"""Run a model once, and record what goes into and comes out of every layer."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any, Callable, Sequence

from . import results, values
from .record import Call, Record, Value, gradient_key
from .subject import Subject
from .tracing import Tracer


class Watch:
    """The bookkeeping of one run. A subclass says what happens around each layer."""

    def __init__(self, subject: Subject, grad: bool, traced: bool, flows: Sequence[str]) -> None:
        """`flows` are the keys of the outputs that a backward pass starts from."""
        self.subject, self.kit, self.store = subject, subject.kit, subject.store
        self.grad, self.traced, self.flows = grad, traced, list(flows)
        self.state: dict[str, Value] = {}
        self.calls: list[Call] = []
        self.gradients: dict[str, Value] = {}
        self.open = [-1]  # the calls that are under way, outermost first
        self.tracer = Tracer(subject, self.gradients, lambda: self.open[-1])
        self.phase = "wide" if subject.wide else "plain"
        self._counts: Counter = Counter()

    def run(self) -> Record:
        with self.subject.running(
            self.grad, self._observe, self.tracer.handle if self.traced else None
        ) as call:
            returned = call()
            if self.grad:
                self.store.note_whereabouts(f"{self.phase}-backward ")
                self.backward(returned)
        self.tracer.release()
        return self.record

    @property
    def record(self) -> Record:
        layers, nodes = self.subject.described, self.tracer.nodes
        return Record(self.kit.spelling, layers, self.calls, nodes, self.gradients, self.state)

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        raise NotImplementedError

    def backward(self, returned: Any) -> None:
        raise NotImplementedError

    def tensors(self, nested: Any) -> dict[str, Any]:
        return {
            key: x for key, x in values.leaves(nested, self.kit.is_tensor).items() if self.kit.has_values(x)
        }

    def keep(self, tensor: Any, watched: bool = False) -> Value:
        tracked = watched and bool(self.kit.adapter.needs_gradient(tensor))
        return self.store.keep(
            self.kit.array(tensor), self.kit.dtype(tensor), tracked, self.tracer.maker(tensor)
        )

    def results(self, returned: Any) -> dict[str, Value]:
        """All that the whole model returns. The buffers that it has changed are noted too."""
        held = self.subject.held().items()
        self.state = {name: self.keep(x) for name, x in held if self.subject.snapshot.has_other_values(x)}
        found = results.flattened(self.kit, returned)
        return {key: results.kept(self.store, result, self.keep) for key, result in found.items()}

    def works_in_place(self, index: int) -> bool:
        """A copy would undo its effect, so backwards it is left to the enclosing layer."""
        return getattr(self.subject.layers[self.calls[index].path], "inplace", False) is True

    def copied(self, nested: Any) -> Any:
        """With a copy of each tensor that needs a gradient, so that the gradient is this layer's alone."""
        copies: dict[int, Any] = {}

        def copy(_: str, tensor: Any) -> Any:
            if id(tensor) not in copies and self.kit.adapter.needs_gradient(tensor):
                copies[id(tensor)] = tensor.clone()
                self.tracer.inherit(copies[id(tensor)], tensor)
            return copies.get(id(tensor), tensor)

        return values.mapped(nested, self.kit.is_tensor, copy)

    def _observe(self, path: str, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        def listened(arguments: dict) -> Any:
            self.store.note_whereabouts(f"{self.phase} {path}")
            with self.tracer.listen(self.traced):
                result = proceed(arguments)
            if self.traced and (layer := self.subject.described[path]).constructor and layer.is_leaf:
                self.tracer.bridge(self.subject.layers[path], arguments, result)
            return result

        with self.tracer.listen(False):
            sketch, parent = values.outline(arguments, self.kit.is_tensor), self.open[-1]
            self.calls.append(Call(path, self._counts[path], parent, self.subject.caller(), sketch, {}))
            self._counts[path] += 1
            self.open.append(len(self.calls) - 1)
            try:
                return self.around(self.open[-1], listened, arguments)
            finally:
                self.open.pop()
                self.store.note_whereabouts(f"{self.phase} {self.calls[max(parent, 0)].path}")


class Recording(Watch):
    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        watched = self.grad and not self.works_in_place(index)
        inputs = {key: self.keep(x, watched) for key, x in self.tensors(arguments).items()}
        if watched:
            arguments = self._watched(self.copied(arguments), "grad_input", index)
        result = proceed(arguments)
        if not index:
            self.calls[0] = self.calls[0]._replace(inputs=inputs, outputs=self.results(result))
            return result
        outputs = {key: self.keep(x, watched) for key, x in self.tensors(result).items()}
        sketch = values.outline(result, self.kit.is_tensor)
        self.calls[index] = self.calls[index]._replace(inputs=inputs, result=sketch, outputs=outputs)
        return self._watched(self.copied(result), "grad_output", index) if watched else result

    def backward(self, returned: Any) -> None:
        kit = self.kit
        self.subject.backward(returned, self.flows)
        for path, layer in self.subject.layers.items():
            for name, weight in kit.weights(layer).items():
                if kit.adapter.needs_gradient(weight):
                    self._note(gradient_key("grad_weight", path, name), weight.grad)

    def _watched(self, nested: Any, role: str, index: int) -> Any:
        for key, tensor in self.tensors(nested).items():
            if self.kit.adapter.needs_gradient(tensor):
                tensor.register_hook(partial(self._note, gradient_key(role, index, key)))
        return nested

    def _note(self, key: str, gradient: Any) -> None:
        if gradient is not None and self.kit.has_values(gradient):
            self.gradients[key] = self.store.keep(self.kit.array(gradient), self.kit.dtype(gradient))
