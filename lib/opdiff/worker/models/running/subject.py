"""A model that can be run again and again: as it is, in float64, or with its calls passing through us."""

from __future__ import annotations

import random
import sys
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from ... import failures, measure, nested
from ...adapters.base import Adapter
from ...packing import unpacked
from ...tracing import sources
from ...tracing.interception import Intercepted
from ...tracing.layers import RECORDED_LINE, describe
from ...tracing.spelling import numbered, unnumbered
from ...tracing.store import Store
from ...tracing.trace import Tensor
from ...upstream import upstream_like
from ...wire import BFLOAT16_BITS
from . import loading, results
from .aliases import Handler, functions_through
from .draws import Draws
from .snapshot import Snapshot

# It gets the layer's path, a function that runs the layer, and the arguments of that function.
Observer = Callable[[str, Callable[[dict], Any], dict], Any]


class Manner(NamedTuple):
    """What a model has turned out to need, in every run."""

    grad_mode: bool = False  # it takes gradients itself
    casts: bool = False  # it asks for float32 by name, so in float64 each layer's inputs are widened again
    shares_draws: bool = False
    has_copies: bool = False  # it takes the weights of the store's document `copied_name`
    is_unrounded: bool = False  # in float64, it takes those of the document `unrounded_name`
    feeds: str = ""  # the short dtype in which it must get the floats among its inputs
    is_narrow: bool = False  # it has fewer digits than the baseline, so its rounding is larger


def copied_name(side: int) -> str:
    """Of the document with the baseline's weights for this side: Tensors, by the paths that take them."""
    return f"copied-{side}"


def unrounded_name(side: int) -> str:
    """Of the document with the values that this side's short weights were rounded from, in the same form."""
    return f"unrounded-{side}"


class Nudge(NamedTuple):
    """Of every weight and every input."""

    size: float
    seed: int


class Subject:
    def __init__(
        self, adapter: Adapter, model: Any, inputs: dict, store: Store, building: Sequence[str] = ()
    ) -> None:
        """The inputs are `packed`. `building` is as in a trace, and empty for a live model."""
        self.adapter, self.model, self.inputs, self.store = adapter, model, inputs, store
        # No source text builds a model that was rebuilt from a recording.
        self.building = () if RECORDED_LINE in vars(model) else building
        loading.bind(adapter, model, self._with_tensors(partial(loading.as_tensor, adapter)))
        adapter.place(model)
        self.layers = adapter.layers(model)
        self.described = describe(adapter, self.layers, self.keep)
        self.snapshot = Snapshot(adapter, model)
        self.manner = Manner()
        self.unrounded: dict[int, Tensor] = {}  # by the identity of a short weight
        self._has_copies = False
        self.wide = False  # the runs are in float64
        self.fed: dict = {}  # the inputs of the current run, with tensors for the arrays
        self._calling: Any = None  # the frame that calls the model, while it does
        self.draws = Draws(adapter)  # of the current run

    @property
    def is_in_the_model(self) -> bool:
        """As against making its inputs."""
        return self._calling is not None

    def adopt(self, manner: Manner) -> None:
        """Run in this manner from now on. A live model's owner puts its own weights back afterwards."""
        self.manner, self.wide = manner, False
        if manner.has_copies and not self._has_copies:
            held, self._has_copies = self.held(), True
            for path, tensor in self.store.read(copied_name(self.store.side)).items():
                self.adapter.rebind(held[path], self.store[tensor])
            self.described = describe(self.adapter, self.layers, self.keep)
            self.snapshot = Snapshot(self.adapter, self.model)
        if manner.is_unrounded and not self.unrounded:
            self._unround(self.store.read(unrounded_name(self.store.side)))

    def _unround(self, sources: dict[str, Tensor]) -> None:
        """The layers are described with those values too, so that their rounding is taken for no mistake."""
        held = self.held()
        self.unrounded = {id(held[path]): source for path, source in sources.items() if path in held}
        for path, layer in self.described.items():
            for name, own in layer.weights.items():
                if source := sources.get(nested.joined(path, name)):
                    layer.weights[name] = own._replace(file=source.file, fingerprint=source.fingerprint)

    def widen(self, tensor: Any, dtype: str) -> None:
        """Give this very tensor more digits, and if it is a weight that was rounded, those that it had."""
        self.adapter.retype(tensor, dtype)
        if source := self.unrounded.get(id(tensor)):
            self.adapter.rebind(tensor, self.store[source])

    def keep(self, tensor: Any) -> Tensor:
        kept = self.store.keep(self.adapter.values_of(tensor), self.adapter.dtype(tensor))
        return kept._replace(needs_gradient=self.adapter.needs_gradient(tensor))

    def held(self) -> dict[str, Any]:
        """The tensors that its layers hold now, as weights, buffers or attributes, by their paths."""
        found = {}
        for path, layer in self.layers.items():
            plain = {name: x for name, x in vars(layer).items() if self.adapter.is_tensor(x)}
            for name, x in {**plain, **self.adapter.weights(layer)}.items():
                if self.adapter.has_values(x):
                    found[nested.joined(path, name)] = x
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
        adapter, generator = self.adapter, np.random.RandomState(nudge.seed if nudge else 0)

        def prepared(x: Any) -> Any:
            if nudge and adapter.is_float(x):
                adapter.rebind(x, measure.nudge(adapter.values_of(x), nudge.size, generator))
            if self.wide and adapter.is_float(x):
                self.widen(x, "float64")
            return x

        def given(array: np.ndarray) -> Any:
            x = prepared(adapter.tensor_of(array))
            is_cast = self.manner.feeds and not self.wide and adapter.is_float(x)
            return adapter.cast(x, self.manner.feeds) if is_cast else x

        def feed() -> tuple[list, dict]:
            """Anew for each call, since a model may change its inputs in place."""
            self.draws.counts.clear()
            adapter.seed()
            random.seed(0)
            np.random.seed(0)
            self.fed = self._with_tensors(given)
            for x in nested.find(self.fed, adapter.is_tensor).values():
                if grad and adapter.is_float(x):
                    adapter.track(x)
            return loading.bind(adapter, self.model, self.fed)

        def call() -> Any:
            arguments = numbered(*feed())
            proceed = partial(self._proceed, "", self.model)
            self._calling = sys._getframe()
            try:
                return observer("", proceed, arguments) if observer else proceed(arguments)
            finally:
                self._calling = None

        with ExitStack() as undo:
            undo.enter_context(self.snapshot.restored_afterwards())
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            is_fused = not (observer or handler or self.wide or self.manner.shares_draws)
            undo.enter_context(
                adapter.running(self.model, self.wide, grad or self.manner.grad_mode, is_fused)
            )
            for x in self.snapshot.tensors:
                adapter.clear_gradient(prepared(x))
            if observer or (self.wide and self.manner.casts):
                for path, layer in list(self.layers.items())[1:]:
                    vars(layer)["forward"] = self._wrapped(path, layer.forward, observer)
            if handler or self.manner.shares_draws:
                through = partial(self._handle, handler or Intercepted.run)
                undo.enter_context(functions_through(through, adapter, self.layers.values()))
            yield call

    def backward(self, returned: Any, keys: list) -> bool:
        """From seeded upstream gradients, one for each of these results. False if none of them needs one."""
        adapter, found = self.adapter, results.flattened(self.adapter, returned)
        live = {n: found[key] for n, key in enumerate(keys) if adapter.needs_gradient(found.get(key))}
        flows = [
            adapter.tensor_of(upstream_like(0, n, adapter.values_of(y)), adapter.dtype(y))
            for n, y in live.items()
        ]
        if live:
            failures.hand_over(adapter.backward, list(live.values()), flows)
        return bool(live)

    def caller(self) -> str:
        """The innermost line of the user's that is running."""
        if recorded_line := vars(self.model).get(RECORDED_LINE):
            return recorded_line()
        line = sources.running_line(self.adapter, self._calling)
        return sources.source(*line) if line else ""

    def _with_tensors(self, tensor_of: Callable[[np.ndarray], Any]) -> dict:
        """New inputs, with a tensor for each array."""

        def tensor(_: str, array: np.ndarray) -> Any:
            return tensor_of(array.view(BFLOAT16_BITS) if array.dtype.kind == "V" else array)

        return nested.mapped(unpacked(self.inputs), lambda each: isinstance(each, np.ndarray), tensor)

    def _handle(self, handler: Handler, call: Intercepted) -> Any:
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
            arguments = nested.mapped(arguments, self.adapter.is_tensor, lambda _, x: self._widened(x))
        positional, keywords = unnumbered(arguments)
        return failures.hand_over(forward, *positional, **keywords)

    def _widened(self, x: Any) -> Any:
        return self.adapter.cast(x, "float64") if self.adapter.is_float(x) else x
