"""Run a model once under a tracer, and keep what goes into and comes out of every layer."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Callable, Sequence

from ... import nested
from ...tracing.fingerprints import fingerprint
from ...tracing.interception import Intercepted
from ...tracing.outlines import outline
from ...tracing.trace import Tensor, Trace, gradient_key
from ...tracing.tracer import Tracer
from ..running import results
from ..running.subject import Subject


class Watch:
    """The bookkeeping of one run. A subclass says what happens around each layer."""

    def __init__(self, subject: Subject, grad: bool, traced: bool, flows: Sequence[str]) -> None:
        """Unless `traced`, only layers are seen. `flows` are the keys of the outputs to go backwards from."""
        self.subject, self.adapter, self.store = subject, subject.adapter, subject.store
        self.grad, self.traced, self.flows = grad, traced, list(flows)
        self.state: dict[str, Tensor] = {}
        self.gradients: dict[str, Tensor] = {}
        self.tracer = Tracer(self.adapter, self.store, subject.caller)
        self.calls = self.tracer.layer_calls
        self.keeps: set[int] = set()  # the layer calls whose functions' inputs go into the store
        self.phase = "wide" if subject.wide else "plain"

    def run(self) -> Trace:
        with self.subject.running(self.grad, self._observe, self._handle if self.traced else None) as call:
            self.tracer.adopt(self.subject.layers, self.subject.described)
            returned = call()
            if self.grad:
                self.store.note_whereabouts(f"{self.phase}-backward")
                self.backward(returned)
        self.tracer.release()
        return self.trace

    @property
    def trace(self) -> Trace:
        return self.tracer.trace._replace(
            gradients=self.gradients, state=self.state, building=self.subject.building
        )

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        raise NotImplementedError

    def backward(self, returned: Any) -> None:
        raise NotImplementedError

    def tensors(self, value: Any) -> dict[str, Any]:
        """The framework's own tensors in it, by their dotted keys."""
        return {nested.dotted(keys): x for keys, x in self.tracer.tensors_in(value).items()}

    def keep(self, tensor: Any, watched: bool = False) -> Tensor:
        """Only a tensor whose gradient is `watched` counts as needing one."""
        kept = self.tracer.kept(tensor)
        return kept if watched else kept._replace(needs_gradient=False)

    def results(self, returned: Any) -> dict[str, Tensor]:
        """All that the whole model returns. The buffers that it has changed are noted too."""
        held = self.subject.held().items()
        self.state = {name: self.keep(x) for name, x in held if self.subject.snapshot.has_other_values(x)}
        found = results.flattened(self.adapter, returned)
        return {key: results.kept(self.store, result, self.keep) for key, result in found.items()}

    def works_in_place(self, index: int) -> bool:
        """A copy would undo its effect, so backwards it is left to the enclosing layer."""
        return self.subject.described[self.calls[index].path].in_place

    def copied(self, value: Any) -> Any:
        """With a copy of each tensor that needs a gradient, so that the gradient is this layer's alone."""
        copies: dict[int, Any] = {}

        def copy(_: str, tensor: Any) -> Any:
            if id(tensor) not in copies and self.adapter.needs_gradient(tensor):
                copies[id(tensor)] = tensor.clone()
                self.tracer.inherit(copies[id(tensor)], tensor)
            return copies.get(id(tensor), tensor)

        return nested.mapped(value, self.adapter.is_tensor, copy)

    def _handle(self, call: Intercepted) -> Any:
        position = len(self.tracer.function_calls)
        result = self.tracer.function_call(call, keeps_inputs=self.tracer.open[-1] in self.keeps)
        if self.grad and len(self.tracer.function_calls) > position:
            self._note_fingerprint_of_gradient(call.made(result), gradient_key("node", position))
        return result

    def _note_fingerprint_of_gradient(self, made: Any, key: str) -> None:
        """Of the first tensor that a function has made."""

        def note(gradient: Any) -> None:
            if gradient is not None:
                self.gradients[key] = Tensor("", [], "", fingerprint(self.adapter.values_of(gradient)))

        with self.tracer.listen(False), suppress(RuntimeError):
            tensor = next(iter(self.tracer.tensors_in(made).values()))
            if self.adapter.needs_gradient(tensor):
                tensor.register_hook(note)

    def _observe(self, path: str, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        def listened(arguments: dict) -> Any:
            self.store.note_whereabouts(self.phase, path)
            with self.tracer.listen(self.traced):
                result = proceed(arguments)
            if self.traced and (layer := self.subject.described[path]).constructor and layer.is_leaf:
                self._note_unseen_work(arguments, result)
            return result

        with self.tracer.listen(False), self.tracer.layer_call(path, arguments) as index:
            try:
                return self.around(index, listened, arguments)
            finally:
                self.store.note_whereabouts(self.phase, self.calls[max(self.calls[index].parent, 0)].path)

    def _note_unseen_work(self, arguments: dict, result: Any) -> None:
        """Some of the framework's layers go straight to a kernel. Then the layer counts as the function."""
        given = {id(x) for x in self.tracer.tensors_in(arguments).values()}
        made = self.tracer.tensors_in(result).items()
        if unseen := {keys: x for keys, x in made if self.tracer.maker(x) < 0 and id(x) not in given}:
            self.tracer.whole_layer(arguments, self.tracer.inputs(arguments), unseen)


class BaselineWatch(Watch):
    """It changes nothing, and keeps every layer's inputs, outputs and gradients."""

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        watched = self.grad and not self.works_in_place(index)
        self.tracer.amend(
            index, inputs={key: self.keep(x, watched) for key, x in self.tensors(arguments).items()}
        )
        if watched:
            arguments = self._watched(self.copied(arguments), "grad_input", index)
        result = proceed(arguments)
        if not index:
            self.tracer.amend(index, outputs=self.results(result))
            return result
        made = self.tracer.tensors_in(result)
        self.tracer.note_outputs(index, made, partial(self.keep, watched=watched))
        self.tracer.amend(index, result=outline(self.adapter, result))
        return self._watched(self.copied(result), "grad_output", index) if watched else result

    def backward(self, returned: Any) -> None:
        self.subject.backward(returned, self.flows)
        for path, layer in self.subject.layers.items():
            for name, weight in self.adapter.weights(layer).items():
                if self.adapter.needs_gradient(weight):
                    self._note(gradient_key("grad_weight", path, name), weight.grad)

    def _watched(self, value: Any, role: str, index: int) -> Any:
        for key, tensor in self.tensors(value).items():
            if self.adapter.needs_gradient(tensor):
                tensor.register_hook(partial(self._note, gradient_key(role, index, key)))
        return value

    def _note(self, key: str, gradient: Any) -> None:
        if gradient is not None and self.adapter.has_values(gradient):
            self.gradients[key] = self.store.keep(
                self.adapter.values_of(gradient), self.adapter.dtype(gradient)
            )
