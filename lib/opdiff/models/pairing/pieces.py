"""A saved model on one target, any part of which can be run from values that the caller chooses."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.errors import within
from ...core.outcome import Outcome
from ...core.target import Target
from ...formats.saved import files as saved_files
from ...formats.saved.graph import SavedOperator
from ...formats.saved.onnx import Onnx
from ...worker.measure import limits
from ..exports import files, loading, saved
from ..exports.cuts import SavedProgram
from ..exports.probes import Arrays
from ..exports.program import Bench, Program, Span
from ..request.given import Model

QUANTISES = re.compile(r"(?i)quanti[sz]e|integer|qlinear|^q(gemm|attention|embed)|nbits")
_WEIGHTS_AT_ONCE = 1 << 24  # elements in one cut, so that the memory does not grow with the model


class SavedSide:
    """Its steps are those of a `SavedProgram`, and its values have the file's own names."""

    def __init__(self, given: Model, target: Target, inputs: Mapping[str, Any], timeout: float) -> None:
        assert given.saved
        self.label, self.target, self.timeout = given.label, target, timeout
        self.model = model = saved_files.read(given.saved)
        loading.require_fitting(model, target)
        with within(model.path):
            if isinstance(model, Onnx):
                model.require_plain_ports()
            self.inputs = saved.bound(model, inputs, may_narrow=True)
        self.program = SavedProgram(Bench((target, target), timeout, []), model, self.inputs)
        self.steps = self.program.steps
        self.makers = {value: n for n, step in enumerate(self.steps) for value in step.outputs}
        self.failures: dict[int, Outcome] = {}  # of the steps that failed when they were last run
        self.mended: dict[str, np.ndarray] = {}  # constants that are fed in place of the file's own

    @cached_property
    def precision(self) -> str:
        """The narrowest type that it holds or computes in. Any quantisation counts as int8."""
        return "int8" if self.quantises(self.model.operators) else limits.narrowest([self.program.precision])

    def quantises(self, operators: Sequence[SavedOperator]) -> bool:
        """Whether any of them is made for quantised numbers, or reads a matrix of 8-bit weights."""
        held = (self.model.weights.get(value) for each in operators for value in each.inputs)
        has_bytes = any(x and x.dtype in ("int8", "uint8") and len(x.shape or ()) > 1 for x in held)
        return has_bytes or any(QUANTISES.search(each.kind) for each in operators)

    def untouched(self, inputs: Arrays | None = None) -> Outcome:
        return self.program.run(self.program.all, self.target, self.inputs if inputs is None else inputs)

    def needed(self, wanted: Iterable[str], known: Collection[str]) -> Span:
        """The steps that compute these values from the known ones, in order."""
        found, open_values = set(), [value for value in wanted if value not in known]
        while open_values:
            position = self.makers.get(open_values.pop())
            if position is not None and position not in found:
                found.add(position)
                open_values += (value for value in self.steps[position].inputs if value not in known)
        return tuple(sorted(found))

    def reads(self, span: Span) -> list[str]:
        """The values that those steps read and do not make."""
        return Program.inputs(self.program, span)

    def operators(self, span: Span) -> list[SavedOperator]:
        return [operator for position in span for operator in self.steps[position].operators]

    def run(self, span: Span, known: Arrays, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """The wanted values that those steps make, by default all that are not known.

        Later steps read a known value, and not what its step makes. What follows a failing step is missing.
        """
        made: dict[str, np.ndarray] = {}
        unknown = {value for n in span for value in self.steps[n].outputs if value not in known}
        for part in self._parts(span, known):
            later = {value for n in span if n > part[-1] for value in self.steps[n].inputs}
            self._run_into(made, part, known, unknown if wanted is None else {*wanted, *(later & unknown)})
        return made

    def compute(self, wanted: Sequence[str], known: Arrays) -> dict[str, np.ndarray] | None:
        """These values, from the known ones. None if a step fails on the way."""
        values = {**self.run(self.needed(wanted, known), known, wanted), **known}
        return {value: values[value] for value in wanted} if values.keys() >= {*wanted} else None

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """A step that fails within this was given values that are not its own, so that is not noted.

        What is mended within it is forgotten too.
        """
        before = dict(self.failures), dict(self.mended)
        yield
        self.failures, self.mended = before

    def constants(self, span: Span, known: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        """The weights and constants of those steps, as the file computes them. `known` feeds the steps."""
        for part in self._parts(span, ()):
            read = (value for operator in self.operators(part) for value in operator.inputs)
            varying = {*self.makers, *self.inputs, *self.model.opaque}
            wanted = [value for value in dict.fromkeys(read) if value not in varying]
            yield from ((value, self.mended[value]) for value in wanted if value in self.mended)
            if wanted := [value for value in wanted if value not in self.mended]:
                # A runtime takes no model without inputs, so one step runs beside them.
                made = self._cut_run(part[:1], known, [*self.steps[part[0]].outputs[:1], *wanted])
                yield from ((value, made[value]) for value in wanted if value in made)

    def constants_at(self, span: Span, values: Arrays) -> dict[str, np.ndarray]:
        """The constants of those of the steps that can run on these values."""
        runnable = (n for n in span if n not in self.failures and values.keys() >= {*self.steps[n].inputs})
        return dict(self.constants(tuple(runnable), values))

    def _parts(self, span: Span, known: Collection[str]) -> Iterator[Span]:
        """A part also ends at a step with a known output, which later steps must get in place of its own."""
        part, size = list[int](), 0
        for position in span:
            part.append(position)
            read = (self.model.weights.get(x) for each in self.steps[position].operators for x in each.inputs)
            size += sum(math.prod(n or 1 for n in weight.shape or ()) for weight in read if weight)
            if size > _WEIGHTS_AT_ONCE or any(value in known for value in self.steps[position].outputs):
                yield tuple(part)
                part, size = [], 0
        if part:
            yield tuple(part)

    def _run_into(self, made: dict[str, np.ndarray], span: Span, known: Arrays, wanted: set[str]) -> None:
        """A span that fails is halved, until the step that fails stands alone."""
        at_hand, runnable = {*known, *made}, []
        for position in span:
            if at_hand.issuperset(self.steps[position].inputs):
                runnable.append(position)
                at_hand.update(self.steps[position].outputs)
        span = tuple(runnable)
        if not (outputs := [y for n in span for y in self.steps[n].outputs if y in wanted]):
            return
        if results := self._cut_run(span, {**made, **known}, outputs):
            made.update(results)
        elif half := len(span) // 2:
            between = {value for value in self.reads(span[half:]) if value not in known}
            self._run_into(made, span[:half], known, wanted | between)
            self._run_into(made, span[half:], known, wanted)

    def _cut_run(self, span: Span, known: Arrays, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        fed = {value: known[value] for value in self.reads(span)}
        read = {value for operator in self.operators(span) for value in operator.inputs}
        fed |= {value: x for value, x in self.mended.items() if value in read}
        outcome = files.run(self.model, self.program.cut(span, fed, outputs), fed, self.target, self.timeout)
        if outcome.ok and len(outcome.outputs) == len(outputs):
            self.failures = {n: each for n, each in self.failures.items() if n not in span}
            return dict(zip(outputs, outcome.outputs.values(), strict=True))
        if len(span) == 1:
            self.failures[span[0]] = outcome
        return {}


def is_fraction(array: np.ndarray) -> bool:
    return dtypes.is_inexact(array.dtype)
