"""Hand each function of the framework that some code calls to a handler.

Only the outermost function counts, so `x.std()` is one call, however the framework computes it. Layers are
no functions: what they call is seen.
"""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Callable, Iterator, NamedTuple

from .adapter import Adapter
from .failures import hand_over

_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
_OPERATORS = {
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("neg", "abs", "getitem", "setitem", "lt", "le", "gt", "ge")),
}


class FunctionCall(NamedTuple):
    name: str  # such as "torch.nn.functional.gelu" or "paddle.Tensor.__mul__"
    function: Callable[..., Any]
    args: tuple
    kwargs: dict
    file: str  # of the nearest frame outside the framework
    line: int

    def run(self) -> Any:
        return hand_over(self.function, *self.args, **self.kwargs)


@contextmanager
def intercepting(adapter: Adapter, handler: Callable[[FunctionCall], Any]) -> Iterator[None]:
    """The handler returns the call's result. A name that was imported from the framework before is missed."""
    package = sys.modules.get(next(iter(adapter.namespaces), ""))
    ours = (
        os.path.dirname(__file__),
        os.path.join(os.path.dirname(package.__file__ or ""), "") if package else "",
    )
    busy = False

    def wrap(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            if busy:
                return hand_over(function, *args, **kwargs)
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith(ours):
                frame = frame.f_back
            busy = True
            try:
                return handler(
                    FunctionCall(name, function, args, kwargs, frame.f_code.co_filename, frame.f_lineno)
                )
            finally:
                busy = False

        return wrapper

    with ExitStack() as undo:
        wrappers: dict = {}
        for prefix in adapter.namespaces:
            owner = _resolve(prefix)
            for name, function in _functions(owner):
                wrapper = wrap(f"{prefix}.{name}", function)
                if not inspect.isclass(owner):
                    wrappers[id(function)] = wrapper
                _replace(undo, owner, name, wrapper)
        # The framework's own layers have imported some functions by name.
        for module in [each for name, each in sys.modules.items() if name.startswith(adapter.layer_modules)]:
            for name, value in list(vars(module).items()):
                if id(value) in wrappers:
                    _replace(undo, module, name, wrappers[id(value)])
        yield


def _resolve(dotted: str) -> Any:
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


def _replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)
