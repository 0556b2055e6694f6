"""The trace of a script.

It is written in the terms of `tracing/`, with the same tensors, outlines and store. But its calls are those
that the script's own lines make, into any library. Whatever runs inside one, such as a compiler, is left
alone.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Sequence

from ..packing import packable
from ..tracing.trace import Tensor

HOOKS = "__script__"  # the variable through which a rewritten script reaches its tracer
# Files in the folder of a run: the script's two forms, and where it had got to if it crashed.
WRITTEN, REWRITTEN, PROGRESS = "script.py", "rewritten.py", "progress"
CALL_LIMIT = 20_000
STORED_LIMIT = 8 << 30  # bytes of all the tensors that pass through a script's own lines

# A "number" is a float or a list that came out of a tensor. "code" is a function or a class of the script's.
# "failed" stands for the result of a call that failed.
Kind = Literal["tensor", "array", "number", "layer", "object", "code", "failed"]
Form = Literal["call", "method", "get", "set", "operator", "define", "show", "import"]


@packable
class Held(NamedTuple):
    """A value that source text cannot spell, as it was at one call."""

    kind: Kind
    identity: int
    memory: int  # the same for all that change together: a tensor and its views, or a layer and its parts
    made_by: int  # the position of the call that gave it, or NOWHERE
    access: str = ""  # the source text that picks it out of that call's result
    framework: str = ""
    tensor: Tensor | None = None  # its values, if they were read
    is_leaf: bool = False  # it needs a gradient, and was computed from nothing that does
    is_weight: bool = False

    @property
    def is_data(self) -> bool:
        return self.kind in ("tensor", "array", "number")


@packable
class Failure(NamedTuple):
    exception: str | None  # the class of what was raised. None if the process died
    message: str
    line: int  # the script's innermost
    is_misspelt: bool = False  # a name that no library here has, and that is close to one that it has

    @property
    def is_a_crash(self) -> bool:
        return self.exception is None


@packable
class ScriptCall(NamedTuple):
    form: Form
    name: str  # of the function, method, attribute or operator. For a definition, its number
    line: int
    subject: Any  # the outline of the function, or of the owner of the method or the attribute
    arguments: dict  # their outline, with the positional ones under "0", "1", …
    inputs: dict  # Held, by the keys of the outlines' slots
    variables: dict  # the outlines of the variables that the script's code within reach may read
    reached: Sequence[Held] = ()  # what its inputs hold, such as a layer's weights
    contexts: Sequence[Held] = ()  # of the `with` blocks that it ran in
    is_a_statement: bool = False  # the script made no use of its result
    outputs: Sequence[Held] = ()
    changed: Sequence[int] = ()  # memories
    answer: bool | None = None  # its result, if that is one truth value
    gives_text: bool = False
    draws: bool = False  # random numbers
    failure: Failure | None = None


@packable
class ScriptTrace(NamedTuple):
    calls: list
    length: int  # how many are the script's own. The rest read the gradients that it leaves
    names: dict  # the first variable that held each value, by its identity
    mistakes: list  # the Failures that arose outside any call, whether or not the script caught them
    denials: list  # the lines of the asserts that failed on a truth value, a shape or the like
    ending: Failure | None  # what stopped it early
    modules: list  # that it has imported
