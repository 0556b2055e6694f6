"""What a recording holds of training. The order of each record's fields is part of the format.

A parameter is known by its key: that of its model, and its dotted path there. One that no recorded model
holds has an empty model, and a number for its path.
"""

from __future__ import annotations

from typing import NamedTuple

from ..packing import packable
from ..tracing.trace import Tensor

# The kinds of event. Each has a `record`, and the `process` that wrote it.
BACKWARD = "backward"
STEP = "step"


@packable
class LossCall(NamedTuple):
    """A call of one of the framework's loss functions, whose result a backward pass went through."""

    function: str
    source: str
    settings: dict  # its plain arguments by name, with the defaults
    tensors: dict  # its other arguments by name, in the order of its signature
    result: Tensor
    upstream: Tensor | None = None  # the gradient that reached the result


@packable
class OutputGradient(NamedTuple):
    """An output of a recorded call of a model, and the gradient that reached it."""

    model: str
    nth: int
    key: str
    value: Tensor
    gradient: Tensor | None = None


@packable
class BackwardPass(NamedTuple):
    framework: str
    source: str
    loss: Tensor | None  # what it started from, if that is one number
    scale: float  # by which a loss scaler had multiplied that
    calls: list  # LossCalls
    outputs: list  # OutputGradients
    gradients: dict  # Tensors by key, when it had ended. A parameter without a gradient is left out
    carried: dict  # those that were there before it began, unless they were zeros
    weights: dict  # of the parameters with a gradient that no optimizer has updated so far
    frozen: list  # the keys of the parameters that need no gradient
    unreached: list  # the keys of those that need one, and have none
    clips: list  # the ClipCalls since the pass before, which an update by hand has used
    shared: list  # for each parameter that has several keys, the list of them. Its own is the first


@packable
class ClipCall(NamedTuple):
    """A call of `clip_grad_norm_` or `clip_grad_value_`, since the last backward pass."""

    function: str
    limit: float
    order: float
    members: list  # keys


@packable
class ParameterStep(NamedTuple):
    key: tuple
    group: int
    settings: int  # a position in the step's list of them
    before: Tensor
    after: Tensor
    entering: Tensor | None  # the gradient that the optimizer was given
    state: dict | None  # Tensors and numbers by name, before the step. None if it is what the last step left


@packable
class OptimizerStep(NamedTuple):
    framework: str
    source: str
    optimizer: int  # counts the optimizers of a process
    name: str  # of its class
    kind: str  # the framework's own class that it is, or that it derives from
    settings: list  # what it declares, under the framework's own names. Parameters share equal ones
    parameters: list  # ParameterSteps
    clips: list  # ClipCalls
    is_skipped: bool  # by a loss scaler
    pending_scale: float  # the loss scale that was still in the entering gradients
