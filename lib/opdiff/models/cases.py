"""A layer, or a few function calls, as an ordinary case with its real weights and inputs."""

import keyword
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from .. import backends
from ..core import dtypes
from ..core.calls import literal
from ..core.case import Case
from ..worker.measure import relative_error
from ..worker.models.layouts import align
from ..worker.models.loading import Builder
from ..worker.models.record import Call, Record, Spelling, Store, Value
from ..worker.models.settings import weight_name
from ..worker.models.values import is_within
from . import spelling
from .spelling import Unspellable


@dataclass
class Draft:
    """A case that is being written. Equal arrays share one input."""

    store: Store
    narrow: bool = False  # the arrays are of a float64 rerun, and go back to float32
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    setups: dict[str, str] = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)

    def variable(
        self, value: Value, name: str, is_weight: bool = False, spelt: Spelling | None = None
    ) -> str:
        """With a spelling, an input whose axes are only in another order serves too."""
        array = np.array(self.store[value])
        array = (
            array.astype("float32") if self.narrow and not is_weight and array.dtype == "float64" else array
        )
        array = array.astype(dtypes.BFLOAT16) if value.dtype == "bfloat16" else array
        name = re.sub(r"\W", "_", name).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else "x"
        for known, held in self.inputs.items():
            if held.dtype == array.dtype and (not is_weight or held.ndim > 1 or known.startswith(name)):
                if np.array_equal(held, array):
                    return known
                if is_weight and array.ndim == 2 and np.array_equal(held.T, array):
                    return f"{known}.t()"
                layout = align(held, array) if spelt else None
                if spelt and layout and relative_error(layout.apply(held), array) < 1e-7:
                    return spelling.applied(known, layout, list(held.shape), spelt)
        taken = {*self.inputs, *backends.provided_names(), "net", "path", "out", "call"}
        name = next(x for x in (name, *(f"{name}{n}" for n in range(2, len(taken) + 2))) if x not in taken)
        self.inputs[name] = array
        return name

    def case(self, title: str, grad: tuple[str, ...] = ()) -> Case:
        setups = {framework: setup for framework, setup in self.setups.items() if setup}
        return Case(self.inputs, self.calls, tuple(dict.fromkeys(grad)), title=title, setups=setups)


def add_layer(
    draft: Draft,
    record: Record,
    call: Call,
    variable: spelling.Variable,
    builder: Builder | None = None,
    finish: Callable[[str], str] = str,
) -> None:
    """Raises Unspellable for a layer of the user's own without a builder, or for an odd argument."""
    framework = record.spelling.framework
    draft.calls[framework] = finish(f"net({', '.join(spelling.arguments(call.arguments, variable))})")
    lines = _taken_from(builder, call.path) if builder else _constructed(draft, record, call.path)
    draft.setups[framework] = "\n".join(lines)


def weights_within(record: Record, path: str) -> Mapping[str, Value]:
    """By their paths from that layer."""
    inner = (layer for layer in record.layers.values() if is_within(layer.path, path))
    return {f"{x.path[len(path) :]}.{name}".lstrip("."): y for x in inner for name, y in x.weights.items()}


def _constructed(draft: Draft, record: Record, path: str) -> list[str]:
    layer = record.layers[path]
    if not layer.constructor or any(re.search(r"(^|\.)\d", name) for name in weights_within(record, path)):
        raise Unspellable(layer.kind)
    stated = {k: x for k, x in layer.settings.items() if k not in layer.defaults or layer.defaults[k] != x}
    stated.pop("inplace", None)
    lines = [f"net = {layer.constructor}({', '.join(f'{name}={literal(x)}' for name, x in stated.items())})"]
    for name, value in weights_within(record, path).items():
        variable = draft.variable(value, weight_name(name), is_weight=True)
        lines.append(record.spelling.load.format(f"net.{name}", variable))
        if not value.tracked and not weight_name(name).startswith("running_"):
            lines.append(record.spelling.freeze.format(f"net.{name}"))
    return [*lines, "net.train()" if layer.training else "net.eval()"]


def _taken_from(builder: Builder, path: str) -> list[str]:
    if builder.module:
        lines = [f"from {builder.module} import {builder.name.partition('.')[0]} as net"]
    else:
        lines = [
            "import runpy, sys",
            f"sys.path.insert(0, {os.path.dirname(builder.file)!r})",
            f"net = runpy.run_path({builder.file!r})[{builder.name.partition('.')[0]!r}]",
        ]
    lines += [f"net = net.{rest}" for rest in builder.name.split(".", 1)[1:]]
    lines.append(
        f"net = net({builder.arguments}) if isinstance(net, type) or not hasattr(net, 'forward') else net"
    )
    parts = (f".{part}" if part.isidentifier() else f".__getattr__({part!r})" for part in path.split("."))
    return [*lines, f"net = net{''.join(parts)}"] if path else lines
