"""What a recording holds of one call of a model. The order of each record's fields is part of the format."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..packing import packable
from ..tracing.trace import Trace

# The kinds of event. Those of training are in `training.py`.
STARTED = "started"  # how many `calls` of each model are kept
BEGUN = "begun"  # `call`, before it runs, so that a crash inside it leaves its inputs
CALLED = "called"  # `call` again, once it has returned or raised
LACKS = "lacks"  # `what` the recorder could not keep, and `why`
ENDED = "ended"  # the command's exit `code`, which is negative for a signal

# Why the functions inside a model were not traced.
Untraced = Literal["", "runtime", "compiled", "quantised", "unseen", "subclass", "thread", "failed"]


@packable
class Origin(NamedTuple):
    """Where a call was made."""

    framework: str  # or the runtime's module
    version: str
    device: str  # as the framework names it
    source: str  # the line that called the model
    own_source: str  # the innermost line on the way there that is not an installed package's
    python: str
    process: int
    settings: dict  # those that change the numbers, such as TF32, autocast and the number of threads


@packable
class ModelCall(NamedTuple):
    model: str  # the same for all calls of one model in one process
    nth: int  # counts those calls, from 0
    name: str  # the model's class, or its file
    origin: Origin
    inputs: dict  # Tensors, by the names that `forward` or the file has for them
    outputs: dict = {}  # noqa: RUF012  Tensors, by their keys in the result, or by the file's names
    trace: Trace | None = None  # a saved model has none
    files: dict = {}  # noqa: RUF012  the digests of a saved model's files, by name. The model's own is first
    failure: str = ""  # the error that it raised
    untraced: Untraced = ""
    # It used no value that the trace does not hold, such as `x.item()`, so the trace is right for any input.
    is_closed: bool = False
    # `forward` was called directly, and had changed its arguments before the recorder could see them.
    began_late: bool = False
