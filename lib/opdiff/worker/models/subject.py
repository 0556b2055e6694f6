"""A model that can be run again and again: as it is, in float64, or with its calls passing through us."""

from __future__ import annotations

import random
import sys
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from .. import failures, measure
from ..recorder import FunctionCall
from ..upstream import upstream_like
from . import loading, results, values
from .draws import Draws
from .interception import Handler, functions_through
from .kit import Kit, is_plain
from .record import Layer, Store, Value
from .snapshot import Snapshot

# It gets the layer's path, a function that runs the layer, and the arguments of that function.
Observer = Callable[[str, Callable[[dict], Any], dict], Any]


class Manner(NamedTuple):
    """What a model has turned out to need, in every run."""

    grad_mode: bool = False  # it takes gradients itself
    casts: bool = False  # it asks for float32 by name, so in float64 each layer's inputs are widened again
    shares_draws: bool = False


class Nudge(NamedTuple):
    """Of every weight and every input."""

    size: float
    seed: int


class Subject:
    def __init__(self, kit: Kit, model: Any, inputs: dict, store: Store) -> None:
        """The inputs are `values.packed`."""
        self.kit, self.model, self.inputs, self.store = kit, model, inputs, store
        loading.bind(kit, model, values.unpacked(inputs, partial(loading.as_tensor, kit)))
        kit.place(model)
        self.layers = kit.layers(model)
        parents = {path.rpartition(".")[0] for path in self.layers if path}
        self.described = {path: self._describe(path, path not in parents) for path in self.layers}
        self.snapshot = Snapshot(kit, model)
        self.manner = Manner()
        self.wide = False  # the runs are in float64
        self.fed: dict = {}  # the inputs of the current run, with tensors for the arrays
        self.is_in_the_model = False  # as against making its inputs
        self.draws = Draws(kit)  # of the current run

    def keep(self, tensor: Any) -> Value:
        kit = self.kit
        return self.store.keep(kit.array(tensor), kit.dtype(tensor), bool(kit.adapter.needs_gradient(tensor)))

    def held(self) -> dict[str, Any]:
        """The tensors that its layers hold now, as weights, buffers or attributes, by their paths."""
        found = {}
        for path, layer in self.layers.items():
            plain = {name: x for name, x in vars(layer).items() if self.kit.is_tensor(x)}
            for name, x in {**plain, **self.kit.weights(layer)}.items():
                if self.kit.has_values(x):
                    found[values.joined(path, name)] = x
        return found

    @contextmanager
    def running(
        self,
        grad: bool = False,
        observer: Observer | None = None,
        handler: Handler | None = None,
        nudge: Nudge | None = None,
    ) -> Iterator[Callable[[], Any]]:
        """Gives the function that calls the model. Afterwards the model is as it was.

        The observer is given each call of a layer, and the handler each call of a function.
        """
        kit, generator = self.kit, np.random.RandomState(nudge.seed if nudge else 0)

        def prepared(x: Any) -> Any:
            if nudge and kit.is_float(x):
                kit.rebind(x, measure.nudge(kit.array(x), nudge.size, generator))
            if self.wide and kit.is_float(x):
                kit.retype(x, "float64")
            return x

        def feed() -> tuple[list, dict]:
            """Anew for each call, since a model may change its inputs in place."""
            self.draws.counts.clear()
            kit.seed()
            random.seed(0)
            np.random.seed(0)
            self.fed = values.unpacked(self.inputs, lambda array: prepared(kit.tensor(array)))
            for x in values.leaves(self.fed, kit.is_tensor).values():
                if grad and kit.is_float(x):
                    kit.track(x)
            return loading.bind(kit, self.model, self.fed)

        def call() -> Any:
            arguments = numbered(*feed())
            proceed = partial(self._proceed, "", self.model)
            self.is_in_the_model = True
            try:
                return observer("", proceed, arguments) if observer else proceed(arguments)
            finally:
                self.is_in_the_model = False

        with ExitStack() as undo:
            undo.enter_context(self.snapshot.restored_afterwards())
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            is_fused = not (observer or handler or self.wide or self.manner.shares_draws)
            undo.enter_context(kit.running(self.model, self.wide, grad or self.manner.grad_mode, is_fused))
            for x in self.snapshot.tensors:
                kit.clear_gradient(prepared(x))
            if observer or (self.wide and self.manner.casts):
                for path, layer in list(self.layers.items())[1:]:
                    vars(layer)["forward"] = self._wrapped(path, layer.forward, observer)
            if handler or self.manner.shares_draws:
                through = partial(self._handle, handler or FunctionCall.run)
                undo.enter_context(functions_through(through, kit, self.layers.values()))
            yield call

    def backward(self, returned: Any, keys: list) -> bool:
        """From seeded upstream gradients, one for each of these results. False if none of them needs one."""
        kit, found = self.kit, results.flattened(self.kit, returned)
        live = {n: found[key] for n, key in enumerate(keys) if kit.adapter.needs_gradient(found.get(key))}
        flows = [kit.tensor(upstream_like(0, n, kit.array(y)), kit.dtype(y)) for n, y in live.items()]
        if live:
            failures.hand_over(kit.adapter.backward, list(live.values()), flows)
        return bool(live)

    def caller(self) -> str:
        """The innermost line of the user's that is running."""
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_filename != __file__.replace("subject.py", "tasks.py"):
            if loading.is_outside(self.kit, frame.f_code.co_filename):
                return loading.source(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return ""

    def _handle(self, handler: Handler, call: FunctionCall) -> Any:
        return handler(self.draws.shared(call) if self.manner.shares_draws else call)

    def _wrapped(
        self, path: str, forward: Callable[..., Any], observer: Observer | None
    ) -> Callable[..., Any]:
        proceed = partial(self._proceed, path, forward)

        @wraps(forward)
        def wrapper(*positional: Any, **keywords: Any) -> Any:
            arguments = numbered(positional, keywords)
            return observer(path, proceed, arguments) if observer else proceed(arguments)

        return wrapper

    def _proceed(self, path: str, forward: Callable[..., Any], arguments: dict) -> Any:
        if self.wide and self.manner.casts and self.described[path].weights:
            arguments = values.mapped(arguments, self.kit.is_tensor, lambda _, x: self._widened(x))
        keywords = {name: x for name, x in arguments.items() if not name.isdigit()}
        return failures.hand_over(
            forward, *(x for name, x in arguments.items() if name.isdigit()), **keywords
        )

    def _widened(self, x: Any) -> Any:
        return self.kit.cast(x, "float64") if self.kit.is_float(x) else x

    def _describe(self, path: str, is_leaf: bool) -> Layer:
        kit, layer = self.kit, self.layers[path]
        kind, is_builtin = type(layer), kit.is_builtin(layer)
        origin = next(x for x in kind.__mro__ if getattr(kit.nn, x.__name__, None) is x)
        if is_builtin or (is_leaf and origin is not kit.layer_class):
            settings, defaults = kit.arguments(layer, origin), kit.parameters_of(origin)
        else:
            settings, defaults = kit.attributes(layer), {}
        return Layer(
            path,
            kind.__name__,
            f"{kit.name}.nn.{kind.__name__}" if is_builtin else "",
            bool(layer.training),
            settings,
            {name: x for name, x in defaults.items() if is_plain(x)},
            {name: self.keep(x) for name, x in kit.weights(layer).items()},
            is_leaf,
            kit.linear_inputs_first if isinstance(layer, kit.nn.Linear) else None,
        )


def numbered(positional: Any, keywords: Any) -> dict:
    return {**{str(position): x for position, x in enumerate(positional)}, **keywords}
