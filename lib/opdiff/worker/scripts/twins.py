"""Each function of a script in two forms: as it was written, and rewritten to call the tracer.

The script's variables hold the first, since compilers and exporters read a function's source and bytecode.
The tracer runs the second when the script's own lines call the function.
"""

from __future__ import annotations

from collections import defaultdict
from types import CodeType, FunctionType
from typing import Any, Callable

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class CodeTwins:
    def __init__(self, written: CodeType, rewritten: CodeType) -> None:
        self._rewritten: dict[int, tuple[CodeType, CodeType]] = {}  # by the id of the first of each pair
        self.module = self._paired(written, rewritten)

    def of(self, function: Any) -> Callable[..., Any] | None:
        """Gives the rewritten form of a function of the script's, with the same variables."""
        if not isinstance(function, FunctionType) or id(function.__code__) not in self._rewritten:
            return None
        code = self._rewritten[id(function.__code__)][1]
        twin = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _paired(self, written: CodeType, rewritten: CodeType) -> CodeType:
        """Gives the rewritten code, changed so that it defines its functions and classes as written."""
        originals, constants = _inner(written), list(rewritten.co_consts)
        for name, found in _inner(rewritten).items():
            if len(found) != len(originals[name]):  # Python has merged two equal lambdas
                continue
            for (_, original), (position, code) in zip(originals[name], found):
                twin = self._paired(original, code)
                self._rewritten[id(original)] = original, twin
                constants[position] = twin if name in _COMPREHENSIONS else original
        return rewritten.replace(co_consts=tuple(constants))


def _inner(code: CodeType) -> dict[str, list[tuple[int, CodeType]]]:
    found = defaultdict(list)
    for position, constant in enumerate(code.co_consts):
        if isinstance(constant, CodeType):
            found[constant.co_name].append((position, constant))
    return found
