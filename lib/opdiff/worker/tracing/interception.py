"""Hand each function of the framework that some code calls to a handler.

Only the outermost function counts, so `x.std()` is one call, however the framework computes it. Layers are
no functions: what they call is seen.
"""

from __future__ import annotations

import inspect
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


@contextmanager
def intercepting(adapter: Adapter, handler: Callable[[Intercepted], Any]) -> Iterator[dict]:
    """The handler returns the call's result. A name that was imported from the framework before is missed.

    Gives the wrapper of each module's function, by the function's id.
    """
    busy: set[int] = set()  # the threads that are inside a function

    def wrap(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            thread = threading.get_ident()
            if thread in busy:
                return hand_over(function, *args, **kwargs)
            busy.add(thread)
            try:
                return handler(Intercepted(name, function, args, kwargs))
            finally:
                busy.discard(thread)

        return wrapper

    with ExitStack() as undo:
        wrappers: dict = {}
        for prefix in adapter.namespaces:
            owner = resolve(prefix)
            for name, function in _functions(owner):
                wrapper = wrap(f"{prefix}.{name}", function)
                if not inspect.isclass(owner):
                    wrappers[id(function)] = wrapper
                replace(undo, owner, name, wrapper)
        # The framework's own layers have imported some functions by name.
        for module in [x for name, x in sys.modules.copy().items() if name.startswith(adapter.layer_modules)]:
            for name, value in list(vars(module).items()):
                if id(value) in wrappers:
                    replace(undo, module, name, wrappers[id(value)])
        yield wrappers


def resolve(dotted: str) -> Any:
    """What a dotted name stands for in a package that is imported already. None if there is no such thing."""
    first, *rest = dotted.split(".")
    owner: Any = sys.modules[first]
    for name in rest:
        owner = getattr(owner, name, None)
    return owner


def _functions(owner: Any) -> list:
    """From dictionaries, so that nothing is imported lazily. Static and class methods are left alone."""
    held: dict = {}
    for each in reversed(owner.__mro__[:-1]) if inspect.isclass(owner) else filter(None, [owner]):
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
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)
