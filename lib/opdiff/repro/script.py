"""The source of a standalone reproduction: one flat section per target, in NumPy and that framework alone."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent
from typing import Literal, NamedTuple

import numpy as np

from .. import backends
from ..backends.context import LEAVES, Context, release_numbers
from ..core import arrays, calls, dtypes
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.tensors import Name, Tensors
from ..worker.upstream import upstream

_SPELT_OUT = 2000  # elements; larger arrays are packed
_ALWAYS_SPELT_OUT = 8  # elements; a larger array is written as np.full or np.arange where it can be
_COUNTED = 256  # elements, up to which np.arange is exact in every float dtype
_SINCE = """import re
from importlib import import_module

def since(module, *release):
    numbers = tuple(map(int, re.findall(r"\\d+", import_module(module).__version__)[:3]))
    return numbers >= release or not any(numbers)  # a development build is 0.0.0"""


class Shown(NamedTuple):
    """One line that the script prints."""

    tensor: Name
    aspect: Literal["", "shape", "dtype"] | tuple[int, ...] = ""  # the whole tensor, or an element's index

    @property
    def suffix(self) -> str:
        return str(list(self.aspect)) if isinstance(self.aspect, tuple) else self.aspect and f".{self.aspect}"

    @property
    def label(self) -> str:
        return f"{self.tensor}{self.suffix} ="


def heading(outcome: Outcome) -> str:
    """What a section prints first. It names no release, since the reader's is the one that runs."""
    target = outcome.target
    return "--- " + ", ".join(filter(None, [target.framework, target.route, target.device[:3], target.call]))


def comment(text: str) -> str:
    return "\n".join(
        "# " + "".join(c if c.isprintable() else " " for c in line) for line in text.splitlines()
    )


class Section:
    """The code that makes one target's call: the worker's own steps, between its data and some prints."""

    def __init__(
        self,
        case: Case,
        outcome: Outcome,
        shown: Sequence[Shown],
        outputs: Tensors,
        simple: bool,
    ) -> None:
        """`simple` asks for a shorter script, as `Context.simple` does."""
        target = outcome.target
        self.case, self.outcome, self.outputs = case.for_run(target), outcome, outputs
        self.framework, self.route = backends.framework(target.framework), backends.route_of(target)
        shown = [line for line in shown if line.tensor in outcome.tensors or not outcome.ok]
        wants_gradient = not outcome.ok or any(line.tensor.is_gradient for line in shown)
        grad = case.grad if wants_gradient and self.route.gradients else ()
        self.shown = [line for line in shown if grad or not line.tensor.is_gradient]
        simple, aborts = simple and len(outputs) < 2, outcome.signal == "SIGABRT"
        self.context = Context(case, target, outcome.version or "", grad, simple=simple, aborts=aborts)
        self.announcement = f'print("{heading(outcome)}", flush=True)'

    @property
    def plain(self) -> str:
        """The section's code alone, for a reader who has its framework and its runtime."""
        lines = (line for code in self.stages().values() for line in code.splitlines())
        return "\n".join(line for line in lines if line.strip() != self.announcement)

    def stages(self) -> dict[str, str]:
        """Gives the code by the module that it needs: the framework's, and for an export the runtime's."""
        context, export = self.context, self.route.export
        opening = [
            line
            for line in self.framework.opening(context)
            if "F." in context.definition + context.setup or not line.endswith(" as F")
        ]
        stem = "_".join(filter(None, [self.framework.name, context.target.call, "model"]))
        path = [] if self.route.name == "eager" else [f'path = "./{stem}"']
        steps = [
            *path,
            *self._tensors(),
            *filter(None, [context.setup]),
            *(self._feed() if self.route.takes_arrays else ()),
            *self.route.steps(context),
        ]
        if not export:
            ending = self._prints() if self.route.takes_arrays else [*self._backward(), *self._prints()]
            return {self.framework.module: _code([*opening, self.announcement, *steps, *ending])}
        running = export.without(context.case.without_passes).steps(context.version)
        run = _code([self.announcement, *self._feed(), *running, *self._prints()])
        loading = [*path, f"if os.path.exists({export.file(context.version)}):", indent(run, "    ")]
        return {
            self.framework.module: _code([*opening, *steps]),
            export.runtime.module: "\n".join(["import os", *export.opening, *loading]),
        }

    def _tensor(self, x: np.ndarray, needs_gradient: bool = False) -> str:
        return self.framework.tensor(self.context, array(x), x.dtype, needs_gradient)

    def _tensors(self) -> list[str]:
        """Gives the lines that make the input tensors. A route that takes arrays needs only the setup's."""
        context = self.context
        read = [context.variables[name] for name in self.case.setup_inputs(self.framework.name)]
        wanted = [context.expression(name) for name in context.grad]
        return [
            f"{name} = {self._tensor(x, name in wanted)}"
            for name, x in context.arrays.items()
            if name in read or not self.route.takes_arrays
        ]

    def _feed(self) -> list[str]:
        feed = {each: array(self.context.arrays[each]) for each in self.context.fed.values()}
        flows = {position: array(flow) for position, flow in self._flows().items()}
        return [_assignment("feed", feed), *([_assignment("flows", flows)] if self.context.grad else [])]

    def _flows(self) -> dict[int, np.ndarray]:
        """The upstream gradient of each output that takes one."""
        return {
            position: upstream(self.case.seed, name.position, y.shape, y.dtype.kind == "c").astype(y.dtype)
            for position, (name, y) in enumerate(self.outputs.items())
            if self.context.grad and dtypes.is_inexact(y.dtype)
        }

    def _backward(self) -> Iterator[str]:
        flows = {position: self._tensor(flow) for position, flow in self._flows().items()}
        if self.context.simple:
            yield from (f"out.backward({flow})" for flow in flows.values())
            return
        yield f"{LEAVES}\nouts = [{self.framework.as_tensor.format('y')} for y in leaves(out)]"
        if flows:
            yield _assignment("flows", flows)
            yield f"live = [i for i in flows if {self.framework.needs_gradient.format('outs[i]')}]\nif live:"
            backward = f"{self.framework.module}.autograd.backward"
            yield f"    {backward}([outs[i] for i in live], [flows[i] for i in live])"

    def _prints(self) -> Iterator[str]:
        are_arrays = self.route.takes_arrays or self.route.export
        positions = {name: position for position, name in enumerate(self.outputs)}
        for line in self.shown:
            name, held = line.tensor, self.outcome.tensors.get(line.tensor)
            if not name.is_gradient:
                value = "out" if self.context.simple and not are_arrays else f"outs[{positions.get(name, 0)}]"
            elif are_arrays:
                value = f"grads[{self.context.grad.index(name.input)}]"
            else:
                value = f"{self.context.expression(name.input)}.grad"
            if line.aspect in ("shape", "dtype"):
                printed = f"list({value}.shape)" if line.aspect == "shape" else f"{value}.dtype"
            else:
                dtype = np.dtype(float) if held is None else held.dtype
                printed = (
                    value if are_arrays else self.framework.to_numpy(self.context, value, dtype)
                ) + line.suffix
            if name.is_gradient and held is not None and not held.any():  # the output may ignore that input
                printed = f"None if {value} is None else {printed}"
            yield f"print({line.label!r}, {printed})"


def whole(case: Case, sections: Sequence[Section]) -> str:
    """Joins the sections, for a reader who may lack any of the frameworks and has one release of each."""
    # The title stays off the first two lines, where a comment can choose the file's encoding.
    about = "A reproduction, written by opdiff.\nEach section runs where its framework is installed.\n"
    blocks = [comment(about + "\n".join(filter(None, [case.title, case.source])))]
    blocks[0] += "\nfrom importlib.util import find_spec"
    ran_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    needs_gpu = {}
    for section in sections:
        for module, code in section.stages().items():
            if section.context.on_gpu:
                is_followed = any(
                    each.framework is section.framework
                    for each in sections[sections.index(section) + 1 :]
                    if not each.context.on_gpu
                )
                code = "\n".join(
                    [code, *(section.framework.leave_gpu(section.context) if is_followed else ())]
                )
                needs_gpu[code] = section.framework.has_gpu.format(f'__import__("{module}")')
            ran_on[module, code] |= {section.context.version} if module == section.framework.module else set()
    for (module, code), versions in ran_on.items():
        everyone = {version for (other, _), each in ran_on.items() if other == module for version in each}
        condition, lack = f'find_spec("{module}")', "is not installed here"
        if code in needs_gpu:  # or it would end the script before the sections that can run
            condition, lack = f"{condition} and {needs_gpu[code]}", f"{lack}, or has no GPU"
        if versions != everyone:
            blocks.insert(1, _SINCE)
            code = f"if {_is_among(module, versions, everyone)}:\n{indent(code, '    ')}"
        absent = f'else:\n    print("--- {module} {lack}")'
        blocks.append(f"if {condition}:\n{indent(code, '    ')}\n{absent}")
    return "\n\n".join(dict.fromkeys(blocks)) + "\n"


def _is_among(module: str, versions: set[str], everyone: set[str]) -> str:
    """The condition that the reader's release is one of these. Each stands for those up to the next."""
    ordered = sorted(everyone, key=release_numbers)
    since = [f'since("{module}", {", ".join(map(str, release_numbers(each)))})' for each in ordered]
    lower, upper = ["", *since[1:]], [*(f"not {bound}" for bound in since[1:]), ""]
    spans = (bounds for version, *bounds in zip(ordered, lower, upper, strict=True) if version in versions)
    return " or ".join(" and ".join(filter(None, bounds)) for bounds in spans)


def _code(lines: Sequence[str]) -> str:
    code = "\n".join(lines)
    return f"import base64, zlib\n{code}" if "zlib.decompress" in code else code


def _assignment(variable: str, entries: Mapping[str, str] | Mapping[int, str]) -> str:
    return f"{variable} = {{{', '.join(f'{key!r}: {source}' for key, source in entries.items())}}}"


def array(x: np.ndarray) -> str:
    """Spells an array as source. NumPy has no bfloat16, and float32 holds each of its values."""
    x = x.astype(np.float32) if x.dtype == dtypes.BFLOAT16 else x
    if not x.size:
        return f"np.zeros({list(x.shape)}, '{x.dtype}')"
    if x.size > _ALWAYS_SPELT_OUT and x.tobytes() == x.flat[:1].tobytes() * x.size:
        return f"np.full({list(x.shape)}, {calls.literal(arrays.to_lists(x.flat[:1])[0])}, '{x.dtype}')"
    may_count = _ALWAYS_SPELT_OUT < x.size <= _COUNTED and x.dtype.kind in "fi"
    if may_count and np.array_equal(x.reshape(-1), np.arange(x.size)):
        return f"np.arange({x.size}, dtype='{x.dtype}').reshape({list(x.shape)})"
    if may_count and np.array_equal(x.reshape(-1), np.arange(x.size) + 1):
        return f"np.arange(1, {x.size + 1}, dtype='{x.dtype}').reshape({list(x.shape)})"
    if x.size <= _SPELT_OUT:
        return f"np.array({calls.literal(arrays.to_lists(x))}, '{x.dtype}')"
    packed = base64.b64encode(zlib.compress(x.tobytes(), 1)).decode()
    return (
        f"np.frombuffer(zlib.decompress(base64.b64decode('{packed}')), '{x.dtype}').reshape({x.shape}).copy()"
    )
