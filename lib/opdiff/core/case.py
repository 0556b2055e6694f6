"""What to run: inputs, the call in each framework, and what to compare."""

import keyword
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import calls, dtypes
from .conversion import Conversion
from .errors import InputError, require_known, within


@dataclass(frozen=True, eq=False)
class Case:
    inputs: Mapping[str, np.ndarray]
    calls: Mapping[str, str]  # source text, by framework
    grad: tuple[str, ...] = ()
    op: str | None = None  # the catalogued operator that wrote the calls
    attrs: Mapping[str, Any] = field(default_factory=dict)
    lengths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of LoD inputs
    rtol: float | None = None
    atol: float | None = None
    gradcheck: bool = True
    seed: int = 0  # of the upstream gradient and the frameworks' generators
    title: str = ""
    source: str = ""
    setups: Mapping[str, str] = field(default_factory=dict)  # statements that run first, outside any tracing
    trace_inputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # what a route exports on instead
    without_passes: tuple[str, ...] = ()  # of Paddle Inference
    folder: Path | None = None  # of its file, where its code may find modules
    working_folder: Path | None = None  # where its code runs, if not in the current folder
    conversion: Conversion | None = None  # how one framework's side was made from another's
    is_sample: bool = False  # of OpInfo, in a sweep: it changes no state and draws no random numbers
    two_ways: bool = False  # the call subtracts one from the other, and a reference of zeros blames neither
    # Analysis sets these two.
    output_order: tuple[
        str, ...
    ] = ()  # the baseline's, by which dictionaries are paired: see upstream.positions
    part_of: "Case | None" = None  # the case that this one is a function of

    def __post_init__(self) -> None:
        if self.conversion and self.conversion.call not in ("", *self.calls.values()):
            object.__setattr__(self, "conversion", None)  # the call has been replaced since
        for name in self.inputs:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise InputError(f"inputs: {name!r} cannot name an input, since a call sees it as a variable")
        for framework, setup in self.setups.items():
            with within("setup" if len(set(self.setups.values())) == 1 else f"setup.{framework}"):
                if not isinstance(setup, str):
                    raise InputError(f"expected statements as text, and got a {type(setup).__name__}")
                calls.require_statements(setup)
        for framework in self.calls:
            with within("call" if len(set(self.calls.values())) == 1 else f"call.{framework}"):
                calls.as_function(self.calls[framework], tuple(self.inputs), "call")
        with within("grad"):
            layers = {name for setup in self.setups.values() for name in calls.assigned(setup)}
            for name in self.grad:
                layer, _, path = name.partition(".")
                if layer in layers and re.fullmatch(r"\w+(\.\w+)*", path):
                    continue
                if name in layers - self.inputs.keys():
                    raise InputError(f"{name!r} is no input; name a layer's parameter, as in '{name}.weight'")
                require_known("input", [name], self.inputs)
                if not dtypes.is_inexact(dtype := self.inputs[name].dtype):
                    raise InputError(f"{name!r} is {dtype}, and an integer or boolean input has no gradient")
        for name, x in self.trace_inputs.items():
            with within(f"trace_inputs.{name}"):
                require_known("input", [name], self.inputs)
                if (x.dtype, x.ndim) != ((given := self.inputs[name]).dtype, given.ndim):
                    raise InputError(f"expected the input's dtype and rank, {given.dtype} and {given.ndim}")
        for name, lengths in self.lengths.items():
            with within(f"inputs.{name}.lengths"):
                require_known("input", [name], self.inputs)
                rows = len(self.inputs[name]) if self.inputs[name].ndim else 0
                if sum(lengths) != rows or min(lengths, default=0) < 0:
                    raise InputError(f"{list(lengths)} must be counts that add up to the input's {rows} rows")
        for key in ("rtol", "atol"):
            require_tolerance(key, getattr(self, key))
        if type(self.seed) is not int or not 0 <= self.seed < 2**31:
            raise InputError(f"seed: expected a whole number from 0 to 2**31 - 1, and got {self.seed!r}")

    def function(self, framework: str, name: str = "call") -> str:
        """The source of the function that a worker runs and a reproduction prints."""
        return calls.as_function(self.calls[framework], self.arguments(framework), name)

    def setup_inputs(self, framework: str) -> list[str]:
        setup = self.setups.get(framework)
        return [name for name in self.inputs if name in calls.globals_of(setup)] if setup else []

    def arguments(self, framework: str) -> tuple[str, ...]:
        """The inputs of the call, and so of an exported model: all but those that only the setup reads."""
        read = self.setup_inputs(framework)
        return tuple(x for x in self.inputs if x not in read or x in calls.mentioned(self.calls[framework]))

    @property
    def states_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def widened(self) -> "Case":
        """The same values in double precision."""
        return replace(self, inputs={name: dtypes.widen(array) for name, array in self.inputs.items()})

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in self.inputs.items())
        return f"Case({self.title or self.op or next(iter(self.calls.values()), '')!r}, {inputs})"


def require_tolerance(key: str, value: object) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value < math.inf):  # type: ignore[operator]
        raise InputError(f"{key}: expected a finite number that is not negative, and got {value!r}")
