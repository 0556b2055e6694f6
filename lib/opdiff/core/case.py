"""What to run: inputs, the call in each framework, and what to compare."""

import ast
import keyword
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..worker.chains.chain import Chain
from . import calls, dtypes, syntax
from .conversion import Conversion
from .errors import InputError, require_known, within
from .target import REFERENCE, Target


@dataclass(frozen=True, eq=False)
class Case:
    """Inputs, and the source text that each framework runs on them.

    `calls` and `setups` are keyed by framework. To compare two calls in one framework, give each a name:

        Case(inputs, {"torch.fused": "net(x)", "torch.plain": "x @ w"}, setups={"torch.fused": "net = …"})

    Each named call may have a setup of its own, or both share the framework's. A run is then a target that
    names a call, such as `torch#fused`. `runs_on` makes those from plain targets, and `for_run` gives the
    ordinary case of one run, so that most code never meets a named call.
    """

    inputs: Mapping[str, np.ndarray]
    calls: Mapping[str, str]  # source text, by FRAMEWORK or by FRAMEWORK.NAME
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
    without_passes: tuple[str, ...] = ()  # of Paddle Inference, or the optimisers of ONNX Runtime
    # Keyword arguments for the function that compiles or exports, as source text, by route.
    route_options: Mapping[str, str] = field(default_factory=dict)
    trusts_reference: bool = True  # False where `call.reference` is one more way, and not the truth
    folder: Path | None = None  # of its file, where its code may find modules
    working_folder: Path | None = None  # where its code runs, if not in the current folder
    conversion: Conversion | None = None  # how one framework's side was made from another's
    is_sample: bool = False  # of OpInfo, in a sweep: it changes no state and draws no random numbers
    chain: Chain | None = None  # the short network that the call and the setup spell, in a sweep
    # Analysis sets these two.
    output_order: tuple[str, ...] = ()  # the baseline's, which pairs dictionaries: see upstream.positions
    part_of: "Case | None" = None  # the case that this one is one function or one call of

    def __post_init__(self) -> None:
        if self.conversion and self.conversion.call not in ("", *self.calls.values()):
            object.__setattr__(self, "conversion", None)  # the call has been replaced since
        for name in self.inputs:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise InputError(f"inputs: {name!r} cannot name an input, since a call sees it as a variable")
        self._require_named_calls_in_pairs()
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
        for route in self.route_options:
            with within(f"route_options.{route}"):
                self.options_of(route)
        for key in ("rtol", "atol"):
            require_tolerance(key, getattr(self, key))
        if type(self.seed) is not int or not 0 <= self.seed < 2**31:
            raise InputError(f"seed: expected a whole number from 0 to 2**31 - 1, and got {self.seed!r}")

    def _require_named_calls_in_pairs(self) -> None:
        for key in (key for key in self.calls if "." in key):
            framework, _, name = key.partition(".")
            if not (name.isidentifier() and name.isascii()):
                raise InputError(f"call.{framework}: {name!r} cannot name a call; use letters, digits and _")
            if framework == REFERENCE.framework:
                raise InputError("call.reference: there is one reference, and it takes no name")
            if len(self.call_names(framework)) != 2 or framework in self.calls:
                raise InputError(f"call.{framework}: give one call, or two with a name each")
        for key in (key for key in self.setups if "." in key):
            with within("setup"):
                require_known("call", [key], self.calls)
            if framework_of(key) in self.setups:
                raise InputError(f"setup.{framework_of(key)}: give one for both calls, or one for each")

    @property
    def frameworks(self) -> list[str]:
        """The frameworks that have a call."""
        return list(dict.fromkeys(map(framework_of, self.calls)))

    def call_names(self, framework: str) -> list[str]:
        """The names of the framework's two calls, the baseline's first. Empty if it has one call, or none."""
        keys = (key.partition(".") for key in self.calls)
        return [name for owner, _, name in keys if owner == framework and name]

    def runs_on(self, targets: Sequence[Target]) -> list[Target]:
        """Gives the runs that a check makes: a target that names no call runs both of its framework's.

        The first of the two is then the baseline. It takes the place of a `reference` that has no call.
        """
        unnamed = [each for each in targets if not each.call and self.call_names(each.framework)]
        if not unnamed:
            return list(targets)
        runs: list[Target] = []
        for target in targets:
            if target in unnamed:
                runs += map(target.calling, self.call_names(target.framework))
            elif target != REFERENCE or REFERENCE.framework in self.calls:
                runs.append(target)
        return list(dict.fromkeys(runs))

    def for_run(self, target: Target) -> "Case":
        """Gives the case with nothing but the call that this target names, under its framework's own key."""
        if not target.call:
            return self
        framework, key = target.framework, call_key(target)
        if not (names := self.call_names(framework)):
            if self.part_of:  # it was taken out of that call
                return self
            raise InputError(
                f"target {str(target)!r}: it names a call, and {framework} has no named calls here"
            )
        with within(f"target {str(target)!r}"):
            require_known("call", [target.call], names)
        setup = self.setups.get(key, self.setups.get(framework))
        setups = {framework: setup} if setup else {}
        layers = calls.assigned(setup or "")
        for name in self.grad:
            if name not in self.inputs and name.partition(".")[0] not in layers:
                raise InputError(f"grad: {name!r} must be a parameter in the setup of both calls")
        return replace(self, calls={framework: self.calls[key]}, setups=setups, part_of=self.part_of or self)

    def options_of(self, route: str) -> dict[str, str]:
        """Gives the source text of each of a route's options, by its keyword."""
        given = self.route_options.get(route, "")
        with suppress(SyntaxError, ValueError):
            match syntax.expression(f"options({given})"):
                case ast.Call(ast.Name(), [], keywords) if all(each.arg for each in keywords):
                    return {str(each.arg): ast.unparse(each.value) for each in keywords}
        raise InputError(f'expected keyword arguments, such as "dynamic=True", and got {given!r}')

    def function(self, framework: str, name: str = "call") -> str:
        """The source of the function that a worker runs and a reproduction prints."""
        return calls.as_function(self.calls[framework], self.arguments(framework), name)

    def setup_inputs(self, framework: str) -> list[str]:
        """Lists the inputs that the framework's setup reads."""
        setup = self.setups.get(framework)
        return [name for name in self.inputs if name in calls.globals_of(setup)] if setup else []

    def arguments(self, framework: str) -> tuple[str, ...]:
        """Lists the inputs of the call, and so of an exported model: all but those only the setup reads."""
        read = self.setup_inputs(framework)
        return tuple(x for x in self.inputs if x not in read or x in calls.mentioned(self.calls[framework]))

    @property
    def states_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def widened(self) -> "Case":
        """Gives the case with the same values in double precision."""
        return replace(self, inputs={name: dtypes.widen(array) for name, array in self.inputs.items()})

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in self.inputs.items())
        return f"Case({self.title or self.op or next(iter(self.calls.values()), '')!r}, {inputs})"


def framework_of(key: str) -> str:
    """Gives the framework of a key of `Case.calls` or `Case.setups`."""
    return key.partition(".")[0]


def call_key(target: Target) -> str:
    """Gives the key in `Case.calls` of what a target runs."""
    return f"{target.framework}.{target.call}" if target.call else target.framework


def require_tolerance(key: str, value: object) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value < math.inf):  # type: ignore[operator]
        raise InputError(f"{key}: expected a finite number that is not negative, and got {value!r}")
