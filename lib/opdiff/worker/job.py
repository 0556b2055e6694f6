"""What a worker is asked to run, and what it answers."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence


class Job(NamedTuple):
    opening: str  # imports, settings and seeds
    steps: str = ""  # of the route; backends/base.py says what they are given, and what they leave
    inputs: Any = None  # by variable
    grad: Sequence[str] = ()  # the variables of inputs, and the expressions of parameters
    seed: int = 0
    wide: bool = False  # make float64 the default dtype
    route: str = "eager"
    takes_arrays: bool = False
    readback: str | None = None
    path: str | None = None  # where the steps may write
    exporter: str | None = None  # a folder of packages that write ONNX
    setup: str = ""
    setup_inputs: Any = None  # by variable, never widened
    order: Sequence[str] = ()  # of the baseline's outputs
    surroundings: Any = None  # the fields of surroundings.Surroundings


class JobResult(NamedTuple):
    outputs: list  # without any None
    keys: list  # of each output, in what the call returned
    positions: list  # of each output, by upstream.positions
    gradients: list  # None for an input that got none
    device: str
    route: str
    artifacts: dict
    parameters: dict  # the values of those whose gradients were taken
