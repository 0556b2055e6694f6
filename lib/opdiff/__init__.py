"""Find out where, why and since when a deep-learning operator gives different numbers.

Each name is imported when it is first used, so that a command or a test loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .core.errors import InputError, Unavailable

__all__ = [
    "Case",
    "InputError",
    "Located",
    "Result",
    "Unavailable",
    "assert_agree",
    "assert_close",
    "call",
    "check",
    "compare",
    "history",
    "inside",
    "load",
    "locate",
    "op",
    "record",
    "run",
    "shrink",
    "sweep",
]

if TYPE_CHECKING:
    from .api import assert_agree, call, check, history, inside, load, op, run, shrink
    from .core.case import Case
    from .dumps import assert_close, compare
    from .models import Located
    from .programs.locating import locate
    from .programs.starting import record
    from .result import Result
    from .sweeps import sweep
else:  # a type checker that saw `__getattr__` would accept any misspelt name
    _OFFERED = {
        ".api": ("assert_agree", "call", "check", "history", "inside", "load", "op", "run", "shrink"),
        ".core.case": ("Case",),
        ".dumps": ("assert_close", "compare"),
        ".models": ("Located",),
        ".programs.locating": ("locate",),
        ".programs.starting": ("record",),
        ".result": ("Result",),
        ".sweeps": ("sweep",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _OFFERED.items():
            if name in names:
                globals()[name] = getattr(import_module(module, __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
