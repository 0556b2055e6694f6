"""Trace code that is no model, such as a case's call or a script. Its layers are met as it calls them."""

from __future__ import annotations

import inspect
import sys
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Callable, Iterator, Sequence

from .. import nested
from ..adapters.base import Adapter
from ..failures import hand_over
from . import layers, sources
from .interception import Intercepted, intercepting, replace
from .spelling import numbered
from .store import Store
from .tracer import Tracer

# What a whole program needs beside the functions that are always intercepted.
_OTHER_OPERATORS = ("eq", "ne", "and", "or", "xor", "invert", "lshift", "rshift", "float", "array")
VIEWS = ("T", "mT", "H", "mH", "real", "imag")


@contextmanager
def tracing_code(
    adapter: Adapter,
    store: Store,
    variables: dict,
    handle: Callable[[Tracer, Intercepted], Any],
    name_line: Callable[[str, int], str] = sources.source,
    named: Sequence[str] | None = None,
    enter_layer: Callable[[], None] = lambda: None,
) -> Iterator[Tracer]:
    """While the tracer listens, `handle` is given each call of a function.

    A layer's path begins with the name that it has among the `variables`, or else with its class.
    With the dotted names that the code has `named`, it also sees those outside the framework's main modules,
    the other operators, and attributes such as `x.T`.
    """
    outermost = sys._getframe(2)  # that of the `with` statement
    paths: dict[int, tuple[Any, str]] = {}  # by id, with the layer so that the id stays its own

    def caller() -> str:
        line = sources.running_line(adapter, outermost)
        return name_line(*line) if line else ""

    def keeps() -> bool:
        """Such code may give a tensor other values out of sight, as `weight.data = …` does."""
        return tracer.reading == "values"

    def meet(model: Any) -> None:
        name = next((name for name, x in variables.items() if x is model), type(model).__name__)
        if name in tracer.layers:
            name = f"{name}_{len(tracer.layers)}"
        inside = {nested.joined(name, path): x for path, x in adapter.layers(model).items()}
        tracer.layers.update(layers.describe(adapter, inside, lambda x: tracer.seen(x, keeps())))
        paths.update({id(x): (x, path) for path, x in inside.items() if id(x) not in paths})

    def call_layer(proceed: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not tracer.listening:
            return hand_over(proceed, layer, *args, **kwargs)
        arguments = numbered(args, kwargs)
        with tracer.listen(False):
            if id(layer) not in paths:
                meet(layer)
            with tracer.layer_call(paths[id(layer)][1], arguments) as position:
                tracer.amend(position, inputs=tracer.inputs(arguments, keeps()))
                enter_layer()
                with tracer.listen(True):
                    result = hand_over(proceed, layer, *args, **kwargs)
                tracer.note_outputs(position, tracer.tensors_in(result))
        return result

    def call_function(call: Intercepted) -> Any:
        return handle(tracer, call) if tracer.listening else call.run()

    tracer = Tracer(adapter, store, caller)
    with ExitStack() as undo:
        undo.enter_context(intercepting(adapter, call_function))
        if named is not None:
            intercept_the_rest(undo, adapter, named, call_function)
        if adapter.layer_class:
            original = adapter.layer_class.__call__
            wrapper = wraps(original)(lambda *args, **kwargs: call_layer(original, *args, **kwargs))
            replace(undo, adapter.layer_class, "__call__", wrapper)
        yield tracer
    tracer.release()


def intercept_the_rest(
    undo: ExitStack,
    adapter: Adapter,
    named: Sequence[str],
    handle: Callable[[Intercepted], Any],
    operators: Sequence[str] = (),
    views: Sequence[str] = VIEWS,
) -> None:
    """What `intercepting` leaves out: these dotted names, the other operators, and views such as `x.T`."""

    def handed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = Intercepted(name, function, args, kwargs)
            # One that takes the user's function, as checkpointing does, is seen through.
            return call.run() if any(map(callable, [*args, *kwargs.values()])) else handle(call)

        return wrapper

    def view(name: str, held: Any) -> property:
        def get(tensor: Any) -> Any:
            return handle(Intercepted("getattr", lambda x, _: held.__get__(x), (tensor, name), {}))

        return property(get, held.__set__)

    tensor = adapter.tensor_class
    for name in (f"__{each}__" for each in (*_OTHER_OPERATORS, *operators)):
        if inspect.isroutine(function := getattr(tensor, name, None)):
            replace(undo, tensor, name, handed(f"{adapter.name}.Tensor.{name}", function))
    for name in views:
        if inspect.isdatadescriptor(held := inspect.getattr_static(tensor, name, None)):
            replace(undo, tensor, name, view(name, held))
    for dotted in sorted(set(named)):
        path, _, name = dotted.rpartition(".")
        owner: Any = adapter.package
        for part in path.split(".")[1:]:
            owner = getattr(owner, part, None)
        function = getattr(owner, name, None)
        is_intercepted = path in adapter.namespaces and not name.startswith("_")
        if not is_intercepted and inspect.ismodule(owner) and inspect.isroutine(function):
            replace(undo, owner, name, handed(dotted, function))
