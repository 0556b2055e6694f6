"""A model that can be run again and again, in any precision, with each layer's call passing through us."""

from __future__ import annotations

import os
import random
import sys
from contextlib import contextmanager
from functools import wraps
from typing import Any, Callable, Iterator

import numpy as np

from . import loading, values
from .kit import Kit, is_plain
from .record import Layer, Store, Value
from .snapshot import Snapshot

# It gets the layer's path, a function that runs the layer, and the arguments of that function.
Observer = Callable[[str, Callable[[dict], Any], dict], Any]
WHEREABOUTS = "whereabouts"


class Subject:
    def __init__(self, kit: Kit, model: Any, inputs: dict, store: Store) -> None:
        self.kit, self.model, self.inputs, self.store = kit, model, inputs, store
        loading.bind(kit, model, inputs)
        kit.place(model)
        self.layers = kit.layers(model)
        parents = {path.rpartition(".")[0] for path in self.layers if path}
        self.described = {path: self._describe(path, path not in parents) for path in self.layers}
        self.snapshot = Snapshot(kit, model)
        self.wide = False  # the runs are in float64
        self.fed: dict = {}  # the inputs of the current run, as tensors

    @property
    def constants(self) -> list[Value]:
        """Every tensor that the model holds."""
        return [
            self.store.keep(self.kit.array(x), "", self.kit.adapter.needs_gradient(x))
            for x in self.snapshot.tensors
        ]

    def widen(self, wide: bool) -> None:
        self.wide = wide

    @contextmanager
    def observed(self, observer: Observer, grad: bool = False) -> Iterator[Callable[[], Any]]:
        """Gives the function that runs the model. Afterwards the model is as it was."""
        kit = self.kit
        with self.snapshot.restored_afterwards(), _seeded():
            for x in self.snapshot.tensors:
                if self.wide and kit.is_float(x):
                    kit.retype(x, "float64")
                kit.clear_gradient(x)
            for path, layer in self.layers.items():
                vars(layer)["forward"] = self._wrapped(path, layer, observer)
            with kit.running(self.model, "float64" if self.wide else "float32", grad):
                self.fed = {name: self._widened(kit.tensor(x)) for name, x in self.inputs.items()}
                for x in self.fed.values():
                    if grad and kit.is_float(x):
                        kit.track(x)
                positional, keywords = loading.bind(kit, self.model, self.fed)
                yield lambda: self.model(*positional, **keywords)

    def note_whereabouts(self, text: str) -> None:
        """If the process dies, opdiff reads here where it was."""
        descriptor = os.open(os.path.join(self.store.folder, WHEREABOUTS), os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(descriptor, text.encode() + b"\n")
        os.close(descriptor)

    def caller(self) -> str:
        """The innermost line of the user's that is running."""
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_filename != __file__.replace("subject.py", "tasks.py"):
            if loading.is_outside(self.kit, frame.f_code.co_filename):
                return loading.source(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return ""

    def _wrapped(self, path: str, layer: Any, observer: Observer) -> Callable[..., Any]:
        forward, has_weights = layer.forward, bool(self.described[path].weights)

        def proceed(arguments: dict) -> Any:
            if self.wide and has_weights:  # the model's code may have asked for float32 by name
                arguments = values.mapped(arguments, self.kit.is_tensor, lambda _, x: self._widened(x))
            keywords = {name: x for name, x in arguments.items() if not name.isdigit()}
            return forward(*(x for name, x in arguments.items() if name.isdigit()), **keywords)

        @wraps(forward)
        def wrapper(*positional: Any, **keywords: Any) -> Any:
            return observer(path, proceed, numbered(positional, keywords))

        return wrapper

    def _widened(self, x: Any) -> Any:
        is_narrow = self.wide and self.kit.is_float(x) and self.kit.dtype(x) != "float64"
        return self.kit.cast(x, "float64") if is_narrow else x

    def _describe(self, path: str, is_leaf: bool) -> Layer:
        kit, layer = self.kit, self.layers[path]
        kind, is_builtin = type(layer), kit.is_builtin(layer)
        origin = next(x for x in kind.__mro__ if getattr(kit.nn, x.__name__, None) is x)
        if is_builtin or (is_leaf and origin is not kit.layer_class):
            settings, defaults = kit.arguments(layer, origin), kit.parameters_of(origin)
        else:
            settings, defaults = kit.attributes(layer), {}
        weights = {
            name: self.store.keep(kit.array(x), kit.dtype(x), bool(kit.adapter.needs_gradient(x)))
            for name, x in kit.weights(layer).items()
        }
        return Layer(
            path,
            kind.__name__,
            f"{kit.name}.nn.{kind.__name__}" if is_builtin else "",
            bool(layer.training),
            settings,
            {name: x for name, x in defaults.items() if is_plain(x)},
            weights,
            is_leaf,
            kit.linear_inputs_first if isinstance(layer, kit.nn.Linear) else None,
        )


def numbered(positional: Any, keywords: Any) -> dict:
    return {**{str(position): x for position, x in enumerate(positional)}, **keywords}


@contextmanager
def _seeded() -> Iterator[None]:
    """Python's and NumPy's own generators, which a model may draw from too."""
    states = random.getstate(), np.random.get_state()
    try:
        random.seed(0)
        np.random.seed(0)
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
