"""What one eager run of a model leaves behind. Each tensor is a variable, and lies in VARIABLE.npy."""

from __future__ import annotations

from typing import NamedTuple, Sequence


class Held(NamedTuple):
    """A layer of the model."""

    path: str
    kind: str
    access: str  # the text that picks it out of the model, such as ".body[0]"
    weights: dict  # its own: the variable of each, by the text that picks it out
    trainable: Sequence[str]  # the names of those that need a gradient
    is_builtin: bool
    is_training: bool  # and of a kind that then computes something else
    source: str  # of its `forward`, if that is the user's


class Statement(NamedTuple):
    """A call of a function, or of one of the framework's own layers."""

    kind: str
    text: str  # `{layer}` stands for the layer
    inputs: Sequence[str]
    outputs: Sequence[str]
    call: int  # the innermost one that it is part of
    source: str = ""  # of a function's call
    constructor: str = ""  # of the layer


class LayerCall(NamedTuple):
    path: str
    parent: int | None
    arguments: str
    inputs: Sequence[str]
    results: dict  # the variable of each tensor, by the text that picks it out
    start: int  # its statements, with those of its children
    stop: int
    obstacle: str = ""  # why it cannot be called alone


class Transcript(NamedTuple):
    layers: Sequence[Held]
    calls: Sequence[LayerCall]  # the first is the model's own
    statements: Sequence[Statement]
    dtypes: dict  # by variable
    building: Sequence[str]  # source text: statements, then the model. Empty for a notebook's own object
    base_class: str  # of the framework's layers
    load: str  # source text that gives the weight {0} the values of {1}
    outputs: (
        dict  # the text that picks out each of the model's results, by its key. None where it is no tensor
    )
    changed: Sequence[str]  # the buffers that the call has changed
