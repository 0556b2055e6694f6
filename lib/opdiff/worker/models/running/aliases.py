"""Have every call that a model makes of the framework's functions pass through a handler."""

from __future__ import annotations

import inspect
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, Callable, Collection, Iterator

from ...adapters.base import Adapter
from ...tracing.interception import Intercepted, intercepting

Handler = Callable[[Intercepted], Any]  # it returns the call's result


@contextmanager
def functions_through(handler: Handler, adapter: Adapter, layers: Collection) -> Iterator[None]:
    """Also where the model holds a function itself: `from … import gelu`, or `self.act = F.gelu`."""
    names = _names(adapter)

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handler(Intercepted(names[id(function)][0], function, args, kwargs))

    aliases = [(assign, x) for assign, x in _variables(adapter, layers, names) if id(x) in names]
    with ExitStack() as undo:
        wrappers = undo.enter_context(intercepting(adapter, handler))
        for assign, function in aliases:
            undo.callback(assign, function)
            # The very wrapper that the module has, so that `self.act is F.relu` stays true.
            assign(wrappers.get(id(function)) or partial(call, function))
        yield


@lru_cache(maxsize=4)
def _names(adapter: Adapter) -> dict[int, tuple[str, Any]]:
    """By id, the name of each public function, with the function so that the id stays its own."""
    names: dict[int, tuple[str, Any]] = {}
    prefixes = [(x, adapter.name) for x in (*adapter.inner_modules, adapter.package)]
    for module, prefix in [*prefixes, (adapter.nn.functional, f"{adapter.name}.nn.functional")]:
        for name, x in vars(module).items():
            is_public = inspect.isroutine(x) and not name.startswith("_")
            if is_public and (id(x) not in names or getattr(x, "__name__", "") == name):
                names[id(x)] = f"{prefix}.{name}", x
    return names


def _variables(
    adapter: Adapter, layers: Collection, wanted: Collection[int]
) -> Iterator[tuple[Callable[[Any], None], Any]]:
    """What the layers' own code can see, each with the way to assign to it."""
    own = (inspect.getattr_static(type(x), "forward", None) for x in layers if not adapter.is_builtin(x))
    forwards = {inspect.unwrap(x) for x in own if callable(x)}
    scopes: dict = {
        id(x): x for x in (*map(vars, layers), *(getattr(f, "__globals__", {}) for f in forwards))
    }
    for scope in scopes.values():
        if str(scope.get("__name__", "")).partition(".")[0] != adapter.name:
            yield from ((partial(scope.__setitem__, name), x) for name, x in scope.items() if id(x) in wanted)
    for module in adapter.inner_modules:
        yield from (
            (partial(setattr, module, name), x) for name, x in vars(module).items() if id(x) in wanted
        )
    for cell in (cell for f in forwards for cell in getattr(f, "__closure__", None) or ()):
        with suppress(ValueError):  # it is empty
            yield partial(setattr, cell, "cell_contents"), cell.cell_contents
