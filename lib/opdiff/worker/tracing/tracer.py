"""Write a trace while code runs: which calls it makes, and which tensor feeds which."""

from __future__ import annotations

import inspect
import itertools
import math
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Callable, Iterable, Iterator, Literal

from .. import nested
from ..adapters.base import Adapter
from . import fingerprints
from .interception import Intercepted
from .outlines import outline
from .spelling import numbered
from .trace import NOWHERE, FunctionCall, Layer, LayerCall, Tensor, TensorKeeper, Trace

Reading = Literal["shapes", "fingerprints", "values"]  # how much is noted of a tensor

_PRUNED_EVERY = 16  # calls
_INDICES, _MOST_INDICES = ("int32", "int64"), 1 << 16


class Tracer:
    """Its owner hands it each call of a function, and tells it when a layer's call begins and ends."""

    def __init__(self, adapter: Adapter, store: TensorKeeper, caller: Callable[[], str]) -> None:
        """`caller` gives the line of the user's that is running."""
        self.adapter, self.store, self.caller = adapter, store, caller
        self.layers: dict[str, Layer] = {}
        self.layer_calls: list[LayerCall] = []
        self.function_calls: list[FunctionCall] = []
        self.open = [NOWHERE]  # the positions of the layer calls that are under way, outermost first
        self.listening = False  # only while the user's code runs, and not while opdiff's does
        self.reading: Reading = "fingerprints"
        self._numbers = itertools.count()
        self._counts: Counter = Counter()  # of the calls of each layer
        # By id, with the tensor so that the id stays its own. Old releases' tensors take no weak reference.
        self._seen: dict[int, tuple[Any, Tensor]] = {}

    @property
    def trace(self) -> Trace:
        return Trace(self.adapter.name, self.layers, self.layer_calls, self.function_calls)

    @contextmanager
    def listen(self, listening: bool) -> Iterator[None]:
        before, self.listening = self.listening, listening
        try:
            yield
        finally:
            self.listening = before

    @contextmanager
    def layer_call(self, path: str, arguments: dict) -> Iterator[int]:
        """Around the call of a layer. It gives the position, at which the owner may note the tensors."""
        position, sketch = len(self.layer_calls), outline(self.adapter, arguments)
        call = LayerCall(
            path, self._counts[path], self.open[-1], self.caller(), sketch, len(self.function_calls)
        )
        self.layer_calls.append(call)
        self._counts[path] += 1
        self.open.append(position)
        try:
            yield position
            self.amend(position, stop=len(self.function_calls))
        finally:
            self.open.pop()

    def amend(self, position: int, **fields: Any) -> None:
        self.layer_calls[position] = self.layer_calls[position]._replace(**fields)

    def note_outputs(
        self, position: int, outputs: dict[nested.Keys, Any], read: Callable[[Any], Tensor] | None = None
    ) -> None:
        """Of a layer's call. They are read as `seen` does, unless there is another way to `read` them."""
        by_key = {nested.dotted(keys): (read or self.seen)(x) for keys, x in outputs.items()}
        self.amend(position, outputs=by_key, accesses=list(map(nested.access, outputs)))

    def function_call(self, call: Intercepted, keeps_inputs: bool = False, always: bool = False) -> Any:
        """Run it, note it, and return its result. One that gives no tensor is noted only with `always`.

        With `keeps_inputs`, the values that its inputs have now go into the store.
        """
        if not self.listening:
            return call.run()
        with self.listen(False):
            inputs = self.inputs(numbered(call.args, call.kwargs), keeps_inputs)
            result = call.run()
            self.note_function(call, inputs, result, always)
        return result

    def note_function(self, call: Intercepted, inputs: dict, result: Any, always: bool = False) -> None:
        """A call that has run. Its `inputs` were read before it did."""
        outputs = self.tensors_in(call.made(result))
        if outputs or always:
            settings, defaults = _named(call)
            arguments = numbered(call.args, call.kwargs)
            self._add(call.name, arguments, inputs, outputs, settings=settings, defaults=defaults)

    def whole_layer(
        self, arguments: dict, inputs: dict[str, Tensor], outputs: dict[nested.Keys, Any]
    ) -> None:
        """Note the innermost layer's call as if the layer were a function."""
        layer = self.layers[self.layer_calls[self.open[-1]].path]
        name = f"{layer.constructor}.forward"
        self._add(name, arguments, inputs, outputs, settings=layer.settings, layer=layer.path)

    def tensors_in(self, value: Any) -> dict[nested.Keys, Any]:
        """The framework's own tensors, by the keys that lead to them."""
        is_tensor, has_values = self.adapter.is_tensor, self.adapter.has_values
        return {keys: x for keys, x in nested.walk(value) if is_tensor(x) and has_values(x)}

    def inputs(self, arguments: dict, keeps: bool = False) -> dict[str, Tensor]:
        found = self.tensors_in(arguments).items()
        return {nested.dotted(keys): self.seen(x, keeps) for keys, x in found}

    def seen(self, tensor: Any, keeps: bool = False) -> Tensor:
        """A tensor as it was when first seen. With `keeps`, its file holds the values that it has now."""
        if id(tensor) not in self._seen:
            number = next(self._numbers)
            read = self._read(tensor, "values" if keeps else self.reading)
            self._seen[id(tensor)] = tensor, read._replace(number=number, memory=number)
        elif keeps:
            now = self.kept(tensor)
            if self.reading == "fingerprints":  # by which it is told from others, even if a replay mended it
                return now._replace(fingerprint=self._seen[id(tensor)][1].fingerprint)
            return now
        return self._seen[id(tensor)][1]._replace(needs_gradient=self.adapter.needs_gradient(tensor))

    def kept(self, tensor: Any) -> Tensor:
        """A tensor with the values that it has now. Unlike `seen`, this holds no reference to it."""
        now = self._read(tensor, "values")
        if id(tensor) not in self._seen:
            number = next(self._numbers)
            return now._replace(number=number, memory=number)
        before = self._seen[id(tensor)][1]
        return now._replace(made_by=before.made_by, number=before.number, memory=before.memory)

    def adopt(self, live: dict[str, Any], described: dict[str, Layer]) -> None:
        """Take these layers into the trace, so that a call's input is known to be one of their weights."""
        for path, layer in described.items():
            held, weights = self.adapter.weights(live[path]), dict(layer.weights)
            for name, weight in layer.weights.items():
                if name in held and id(held[name]) not in self._seen:
                    number, dtype = next(self._numbers), self.adapter.dtype(held[name])
                    file = weight.file if dtype == weight.dtype else ""  # it was widened for this run
                    now = weight._replace(file=file, dtype=dtype, number=number, memory=number)
                    self._seen[id(held[name])] = held[name], now
                if name in held:
                    known = self._seen[id(held[name])][1]
                    weights[name] = weight._replace(number=known.number, memory=known.memory)
            self.layers[path] = layer._replace(weights=weights)

    def knows(self, tensor: Any) -> bool:
        return id(tensor) in self._seen

    def maker(self, tensor: Any) -> int:
        return self._seen[id(tensor)][1].made_by if id(tensor) in self._seen else NOWHERE

    def forget(self, tensors: Iterable[Any]) -> None:
        """Their values were replaced, or made out of sight, so what made them before no longer counts."""
        for tensor in tensors:
            self._seen.pop(id(tensor), None)

    def inherit(self, copy: Any, tensor: Any) -> None:
        """A copy that opdiff has made stands for the tensor from now on."""
        if id(tensor) in self._seen:
            self._seen[id(copy)] = copy, self._seen[id(tensor)][1]

    def release(self) -> None:
        """Once the run is over, so that its tensors can be freed."""
        self._seen.clear()

    def _add(
        self, name: str, arguments: dict, inputs: dict, outputs: dict[nested.Keys, Any], **rest: Any
    ) -> None:
        position = len(self.function_calls)
        if position % _PRUNED_EVERY == 0:  # the entry and the argument of getrefcount are two references
            self._seen = {key: x for key, x in self._seen.items() if sys.getrefcount(x[0]) > 2}
        given = {nested.dotted(keys): x for keys, x in self.tensors_in(arguments).items()}
        made = []
        for tensor in outputs.values():
            number = next(self._numbers)
            shared = (inputs[key].memory for key, x in given.items() if self.adapter.shares_memory(x, tensor))
            read = self._read(tensor, self.reading)
            made.append(read._replace(made_by=position, number=number, memory=next(shared, number)))
            self._seen[id(tensor)] = tensor, made[-1]
        sketch, accesses = outline(self.adapter, arguments), list(map(nested.access, outputs))
        call = FunctionCall(name, self.caller(), self.open[-1], sketch, inputs, made, accesses, **rest)
        self.function_calls.append(call._replace(grad_enabled=self.adapter.is_grad_enabled()))

    def _read(self, tensor: Any, reading: Reading) -> Tensor:
        adapter, shape = self.adapter, list(tensor.shape)
        read = Tensor("", shape, adapter.dtype(tensor), fingerprints.unread(math.prod(shape)))
        # Labels and indices take little room, and a hint can say more from their values.
        is_index = reading == "fingerprints" and read.dtype in _INDICES and math.prod(shape) <= _MOST_INDICES
        with suppress(TypeError):  # NumPy lacks its dtype, so its values stay unread
            if reading == "values" or is_index:
                read = self.store.keep(adapter.values_of(tensor), read.dtype)
            elif reading == "fingerprints":
                read = read._replace(fingerprint=fingerprints.fingerprint(adapter.values_of(tensor)))
        order = adapter.memory_order(tensor)
        return read._replace(
            needs_gradient=adapter.needs_gradient(tensor), order=() if order == sorted(order) else order
        )


def _named(call: Intercepted) -> tuple[dict, dict]:
    """The plain arguments by name, and their defaults. A function written in C has only its keywords."""
    given = call.kwargs
    defaults: dict = {}
    with suppress(TypeError, ValueError):
        signature, defaults = _signature(call.function)
        bound = signature.bind(*call.args, **call.kwargs).arguments if signature else {}
        given = {**defaults, **{k: x for k, x in bound.items() if k not in ("args", "kwargs")}, **call.kwargs}
    return {name: x for name, x in given.items() if nested.is_plain(x)}, defaults


@lru_cache(maxsize=4096)
def _signature(function: Callable[..., Any]) -> tuple[inspect.Signature | None, dict]:
    """With its plain defaults. A function written in C has none."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None, {}
    return signature, {
        name: x.default for name, x in signature.parameters.items() if nested.is_plain(x.default)
    }
