"""What a worker is asked to draw: a slot for each step of a chain, with the samples that may fill it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from ..packing import packable


@packable
class SampleTensor(NamedTuple):
    """A tensor of a sample."""

    name: str
    shape: tuple
    low: float | None = None  # of its domain
    high: float | None = None
    literal: str = ""  # the source of its values, if they are indices or a mask


@packable
class StepForm(NamedTuple):
    """One sample of a layer or a function in one framework. Its first fields are those of a step."""

    name: str
    callee: str
    arguments: tuple
    call: str
    operands: tuple  # the first is the one that takes the previous step's result
    rearranges: Literal["", "axes", "shape"] = ""  # what its last argument gives anew
    suggested: Any = None  # by parameter, the sources of values that other samples give it


@packable
class StepSlot(NamedTuple):
    """The place of one step. If no form fits the tensor that arrives there, the chain does without it."""

    forms: tuple
    variety: float  # the chance of each attribute to leave its default
    reads: tuple = ()  # the slots whose results it takes, from 1, or 0 for the input; by default, the last
    role: Literal["", "bias", "scale", "matrix", "swap", "same shape"] = ""
    is_wanted: bool = False  # it is drawn even if that makes a chain which is known to fail


@packable
class ChainPlan(NamedTuple):
    key: str  # every choice follows from it
    slots: tuple
    rank: int = 0  # of the input; 0 leaves it to the first step's sample
    avoided: tuple = ()  # the sets of marks that are known to fail
