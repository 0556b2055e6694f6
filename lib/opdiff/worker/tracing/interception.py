"""Hand each function of the framework that some code calls to a handler.

Only the outermost function counts, so `x.std()` is one call, however the framework computes it. Layers are
no functions: what they call is seen.
"""

from __future__ import annotations

import inspect
import operator
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Callable, Iterator, NamedTuple

from ..adapters.base import Adapter
from ..failures import hand_over
from .spelling import ARITHMETIC, COMPARISONS, is_assignment

_OPERATORS = {
    *(f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("neg", "abs", "getitem", "setitem", *COMPARISONS)),
}


class Intercepted(NamedTuple):
    """A call that has not run yet."""

    name: str  # such as "torch.nn.functional.gelu" or "paddle.Tensor.__mul__"
    function: Callable[..., Any]
    args: tuple
    kwargs: dict

    def run(self) -> Any:
        return hand_over(self.function, *self.args, **self.kwargs)

    def made(self, result: Any) -> Any:
        """What it has computed, given what it returned: `x[0] = 1` returns nothing, and makes `x`."""
        return self.args[0] if result is None and is_assignment(self.name) else result


class _Wrappers:
    """The wrappers of one framework's functions. Making them takes far longer than a small model's call."""

    def __init__(self, adapter: Adapter) -> None:
        self._called_unwrapped = adapter.called_unwrapped
        self.handler: Callable[[Intercepted], Any] | None = None  # while they are in place
        self._busy: set[int] = set()  # the threads that are inside a function
        self._made: dict[str, tuple[list, dict]] = {}  # by namespace: all that it held, and its wrappers

    def of(self, prefix: str, owner: Any) -> dict[str, Any]:
        """By name. They are made again if the program has changed the namespace."""
        held = [value for each in _holders(owner) for value in vars(each).values()]
        before, wrappers = self._made.get(prefix, ([], {}))
        if len(held) != len(before) or not all(map(operator.is_, held, before)):
            wrappers = {name: self._wrap(f"{prefix}.{name}", x) for name, x in _functions(owner)}
            self._made[prefix] = held, wrappers
        return wrappers

    def _wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        busy = self._busy

        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            thread, handler = threading.get_ident(), self.handler
            if thread in busy or not handler:
                return hand_over(function, *args, **kwargs)
            busy.add(thread)
            try:
                return handler(Intercepted(name, function, args, kwargs))
            finally:
                busy.discard(thread)

        if name in self._called_unwrapped and hasattr(function, "__wrapped__"):
            vars(wrapper)["__wrapped__"] = self._wrap(name, function.__wrapped__)
        return wrapper


_wrappers: dict[str, _Wrappers] = {}  # by framework


@contextmanager
def intercepting(adapter: Adapter, handler: Callable[[Intercepted], Any]) -> Iterator[dict]:
    """The handler returns the call's result. A name that was imported from the framework before is missed.

    Gives the wrapper of each module's function, by the function's id.
    """
    own = _wrappers.setdefault(adapter.name, _Wrappers(adapter))
    own = _Wrappers(adapter) if own.handler else own
    with ExitStack() as undo:
        own.handler = handler
        undo.callback(setattr, own, "handler", None)
        by_id: dict = {}
        for prefix in adapter.namespaces:
            if (owner := resolve(prefix)) is not None:
                wrappers = own.of(prefix, owner)
                if not inspect.isclass(owner):
                    by_id.update((id(each.__wrapped__), each) for each in wrappers.values())
                replace_all(undo, owner, wrappers)
        # The framework's own layers have imported some functions by name.
        for module in [x for name, x in sys.modules.copy().items() if name.startswith(adapter.layer_modules)]:
            replace_all(
                undo, module, {name: by_id[id(x)] for name, x in vars(module).items() if id(x) in by_id}
            )
        yield by_id


def resolve(dotted: str) -> Any:
    """What a dotted name stands for in a package that is imported already. None if there is no such thing."""
    first, *rest = dotted.split(".")
    owner: Any = sys.modules[first]
    for name in rest:
        owner = getattr(owner, name, None)
    return owner


def _holders(owner: Any) -> Any:
    """A module, or a class after its bases."""
    return owner.__mro__[-2::-1] if inspect.isclass(owner) else [owner]


def _functions(owner: Any) -> list:
    """From dictionaries, so that nothing is imported lazily. Static and class methods are left alone."""
    held: dict = {}
    for each in _holders(owner):
        held.update(vars(each))
    return [
        (name, value)
        for name, value in held.items()
        if (name in _OPERATORS or not name.startswith("_"))
        and callable(value)
        and inspect.isroutine(value)
        and not isinstance(value, (staticmethod, classmethod))
    ]


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until the stack is undone."""
    replace_all(undo, owner, {name: value})


def replace_all(undo: ExitStack, owner: Any, values: dict[str, Any]) -> None:
    own = vars(owner)
    before = {name: own[name] for name in values if name in own}

    def put_back() -> None:
        for name in values:
            if name in before:
                setattr(owner, name, before[name])
            elif name in vars(owner):
                delattr(owner, name)

    undo.callback(put_back)
    for name, value in values.items():
        setattr(owner, name, value)
