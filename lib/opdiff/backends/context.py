"""What a route's steps are written for, and the lines that all routes share."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from textwrap import dedent

import numpy as np

from ..core import calls, syntax
from ..core.case import Case
from ..core.target import Target

# An input that is called like one of these gets an underscore.
_OWN_NAMES = frozenset(
    """call out outs grads flows feed path leaves live model Model spec read program loaded config predictor
    handle place main exe weighted fetched inputs name self print list float complex zip isinstance hasattr
    dict tuple len next iter find_spec import_module since re os zlib base64 openvino onnxruntime paddle2onnx
    again answers layer held value opset port
    """.split()  # noqa: SIM905
)
LEAVES = """def leaves(value):
    value = list(value.values()) if isinstance(value, dict) else value
    if isinstance(value, (list, tuple)):
        return [y for item in value if item is not None for y in leaves(item)]
    return [value]"""


@lru_cache
def release_numbers(version: str) -> tuple[int, ...]:
    """Gives a version as numbers.

    A development build of Paddle calls itself 0.0.0, and counts as the latest.
    """
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return numbers if any(numbers) else (999,)


def is_before(version: str, *release: int) -> bool:
    return release_numbers(version) < release


@dataclass(frozen=True)
class Context:
    """One run of a case on a target, as a route's steps need to know it. Its case has a single call."""

    case: Case
    target: Target
    version: str
    grad: tuple[str, ...] = ()  # the inputs whose gradients this route is to take
    wide: bool = False  # the default dtype is float64
    # For a shorter script, where the call reads every input and returns one tensor. Running it tells.
    simple: bool = False
    aborts: bool = False  # the run is known to end in SIGABRT
    borrowed: tuple[str, ...] = ()  # folders of the packages that the case's own code imports

    def __post_init__(self) -> None:
        object.__setattr__(self, "case", self.case.for_run(self.target))

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variable that stands for each input, and for each name that the setup defines."""
        setup = self.case.setups.get(self.target.framework)
        given = [*self.case.inputs, *(sorted(_defined_by(setup)) if setup else ())]
        variables = {}
        for name in given:
            variables[name] = name
            while variables[name] in _OWN_NAMES or (variables[name] != name and variables[name] in given):
                variables[name] += "_"
        return variables

    @property
    def fed(self) -> dict[str, str]:
        """The variable of each input that the call takes."""
        return {name: self.variables[name] for name in self.case.arguments(self.target.framework)}

    @property
    def arguments(self) -> str:
        return ", ".join(self.fed.values())

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The inputs and those that a route traces in their place, by variable."""
        arrays = {self.variables[name]: x for name, x in self.case.inputs.items()}
        arrays |= {f"{self.variables[name]}_traced": x for name, x in self.traced.items()}
        return arrays

    @property
    def traced(self) -> dict[str, np.ndarray]:
        return {} if self.target.route == "eager" else dict(self.case.trace_inputs)

    def varying_axes(self, name: str) -> list[int]:
        """Lists the axes of an input whose size is not the one that it is traced at."""
        shape = self.case.inputs[name].shape
        return [
            axis
            for axis, size in enumerate(self.traced.get(name, self.case.inputs[name]).shape)
            if size != shape[axis]
        ]

    def expression(self, name: str) -> str:
        """Spells an input, or a parameter such as `net.0.weight`, as source."""
        first, *rest = name.split(".")
        return self.variables.get(first, first) + "".join(
            f"[{x}]" if x.isdecimal() else f".{x}" for x in rest
        )

    @property
    def setup(self) -> str:
        setup = self.case.setups.get(self.target.framework)
        return self._renamed(dedent(setup).strip()) if setup else ""

    @property
    def layers(self) -> list[str]:
        """The variables of the setup that may hold a layer."""
        made = (node for node in syntax.parse(self.setup).body if isinstance(node, ast.Assign))
        names = (
            name
            for node in made
            if isinstance(node.value, ast.Call | ast.Tuple | ast.Attribute | ast.Subscript)
            for name in calls.assigned(ast.unparse(node.targets[0]) + " = 0")
        )
        return sorted(set(names) - self.arrays.keys())

    def _renamed(self, source: str) -> str:
        return calls.renamed(source, {old: new for old, new in self.variables.items() if old != new})

    @property
    def on_gpu(self) -> bool:
        return self.target.device != "cpu"

    @property
    def definition(self) -> str:
        source = self.case.function(self.target.framework).strip()
        return self._renamed(source) if self.target.framework in self.case.setups else source

    def options(self, **defaults: object) -> str:
        """Spells the keyword arguments that end the call which compiles or exports. The case's own win."""
        given = {**defaults, **self.case.options_of(self.target.route)}
        return "".join(f", {name}={value}" for name, value in given.items())

    def before(self, *release: int) -> bool:
        return is_before(self.version, *release)

    def call(self) -> list[str]:
        """Gives the lines that make the call. A simple call of one expression is written in place."""
        if self.simple and list(self.variables) == list(self.variables.values()):
            match syntax.parse(self.definition).body:
                case [ast.FunctionDef(body=[ast.Return(ast.expr() as expression)])]:
                    return [f"out = {ast.unparse(expression)}"]
        return [self.definition, f"out = call({self.arguments})"]

    def model_class(self, base: str, also_returns: str = "") -> list[str]:
        forward = f"    def forward(self, {self.arguments}):\n        return call({self.arguments})"
        if self.layers:  # its own, so that their parameters are stored in the exported model
            adopted = "".join(f"        self.{name} = {name}\n" for name in self.layers)
            forward = f"    def __init__(self):\n        super().__init__()\n{adopted}{forward}"
        return [self.definition, f"class Model({base}):\n{forward}{also_returns}"]


@lru_cache(maxsize=256)
def _defined_by(setup: str) -> frozenset[str]:
    nodes = list(ast.walk(syntax.parse(dedent(setup))))
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)} - {
        "os",
        "re",
        "zlib",
        "base64",
    }
    return calls.assigned(setup) | imported | {node.name for node in nodes if isinstance(node, ast.ClassDef)}
