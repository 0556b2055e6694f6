"""A saved model as a program, whose parts are cut out of its file."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.outcome import Outcome
from ...core.target import Target
from ...core.words import count
from ...formats.saved.graph import SHOWN_ELEMENTS, Cut, SavedModel, SavedOperator
from ...formats.saved.trace import trace_of
from ...worker import measure
from ...worker.measure import limits
from . import draws, files
from .probes import Arrays, Results
from .program import Bench, Program, Span, nudged

_MOST_NUDGED = 1 << 25  # elements of all weights. Each draw holds a copy of them


class Stage(NamedTuple):
    """The operators between two places where the model can be cut. Nearly always, that is one."""

    operators: tuple[SavedOperator, ...]
    inputs: tuple[str, ...]  # without the constants
    outputs: tuple[str, ...]

    @property
    def main(self) -> SavedOperator:
        """The operator that names the stage: its last one that does more than pack or unpack tensors."""
        return next((each for each in reversed(self.operators) if not each.is_glue), self.operators[-1])

    @property
    def kind(self) -> str:
        return self.main.kind


def _draws(operator: SavedOperator) -> bool:
    return operator.draws or draws.is_drawn(operator.kind)


class SavedProgram(Program[Stage]):
    """A saved model's operators as steps.

    What follows from the weights alone is no step. Each cut computes it anew, so that a runtime can fold it.
    """

    def __init__(self, bench: Bench, model: SavedModel, inputs: Arrays) -> None:
        self.model, self._values = model, dict(inputs)
        self.calls = dict(zip(model.operators, trace_of(model).function_calls, strict=True))
        self._makers: dict[str, SavedOperator] = {}  # the operator that makes each constant
        types = [each.dtype for each in (*model.inputs.values(), *model.weights.values())]
        types += model.casts_to
        super().__init__(bench, list(self._stages()), model.outputs, limits.narrowest(filter(None, types)))

    def _stages(self) -> Iterator[Stage]:
        model, pending = self.model, list[SavedOperator]()
        last_read = {value: operator for operator in model.operators for value in operator.inputs}
        passing: set[str] = set()  # the values that are no tensors, and are yet to be read
        for operator in model.operators:
            inputs = [x for x in operator.inputs if x not in model.weights and x not in self._makers]
            made = model.opaque.intersection(operator.outputs)
            if not inputs and not made and not _draws(operator):
                self._makers |= dict.fromkeys(operator.outputs, operator)
                continue
            pending.append(operator)
            passing = {value for value in passing | made if last_read.get(value, operator) is not operator}
            if not passing:
                written = [value for each in pending for value in each.outputs]
                read = (x for each in pending for x in each.inputs if x not in written)
                fed = (x for x in dict.fromkeys(read) if x not in model.weights and x not in self._makers)
                tensors = [x for x in written if x not in model.opaque]
                # A side output that nothing reads may hold no memory, as a dropout's mask in inference.
                used = [x for x in tensors if x in last_read or x in model.outputs]
                yield Stage(tuple(pending), tuple(fed), tuple(used or tensors))
                pending = []

    def draws(self, position: int) -> bool:
        return any(map(_draws, self.steps[position].operators))

    def outputs(self, span: Span) -> list[str]:
        return self.model.outputs if span == self.all else super().outputs(span)

    def inputs(self, span: Span) -> list[str]:
        return list(self.model.inputs) if span == self.all else super().inputs(span)

    def feed(self, span: Span) -> Arrays | None:
        inputs = self.inputs(span)
        return {value: self._values[value] for value in inputs} if self._compute(inputs) else None

    def run(self, span: Span, target: Target, inputs: Arrays, without_passes: Sequence[str] = ()) -> Outcome:
        cut = self.model.stand_in(inputs) if span == self.all else self.cut(span, inputs)
        outcome = files.run(self.model, cut, inputs, target, self.bench.timeout, without_passes)
        if target == self.bench.targets[0] and all(x is self._values[value] for value, x in inputs.items()):
            self._remember(self.outputs(span), outcome)
        return outcome

    def nudged(self, span: Span, inputs: Arrays, side: int, size: float, seed: int) -> Results:
        """After the first draw, a whole model's weights move too, as a live model's do.

        A nudge of a large picture averages out in the first convolution. Rounding does not, since a plain
        region rounds alike in every pixel.
        """
        declared = self.model.weights.values()
        is_float = self.precision == "float32" and not any(x.dtype in ("int8", "uint8") for x in declared)
        is_small = sum(math.prod(n or 1 for n in each.shape or ()) for each in declared) <= _MOST_NUDGED
        if seed and span == self.all and is_float and is_small and not self.drawing:
            generator = np.random.RandomState(seed)
            fed = nudged({**inputs, **self._weights}, size, seed)
            cut = self.cut(span, fed)._replace(change=lambda x: measure.nudge(x, size, generator))
            if (moved := files.run(self.model, cut, fed, self.bench.targets[side], self.bench.timeout)).ok:
                return [*moved.tensors.values()]
        return super().nudged(span, inputs, side, size, seed)

    @cached_property
    def _weights(self) -> dict[str, np.ndarray]:
        """The float32 weights that the steps read, if the format lets a run be fed them."""
        if not self.model.takes_weights_as_inputs:
            return {}
        read = (value for step in self.steps for operator in step.operators for value in operator.inputs)
        wanted = [x for x in dict.fromkeys(read) if x in self.model.weights or x in self._makers]
        # A runtime takes no model without inputs, so one step runs beside them.
        inputs, outputs = self.feed(self.all[:1]) or {}, [*self.steps[0].outputs[:1], *wanted]
        cut = self.cut(self.all[:1], inputs, outputs)
        outcome = files.run(self.model, cut, inputs, self.bench.targets[0], self.bench.timeout)
        found = zip(wanted, [*outcome.outputs.values()][1:], strict=False)
        return {value: x for value, x in found if x.dtype == "float32" and x.size > SHOWN_ELEMENTS}

    def describe(self, span: Span) -> str:
        if span in (self.all, self.whole):
            return f"all {count(len(span), 'operator')}"
        kinds = dict.fromkeys(self.steps[position].kind for position in (span[0], span[-1]))
        return f"{self.numbers(span)} ({' … '.join(kinds)})"

    def numbers(self, span: Span) -> str:
        """The steps' positions for a reader, who counts from 1 and leaves the constants out."""
        return f"operator {span[0] + 1}" if len(span) == 1 else f"operators {span[0] + 1} to {span[-1] + 1}"

    def cut(self, span: Span, inputs: Arrays, outputs: Sequence[str] = ()) -> Cut:
        """Those steps as a model of their own, with the operators that make the constants which they read."""
        outputs = outputs or self.outputs(span)
        chosen = {operator for position in span for operator in self.steps[position].operators}
        wanted = [*outputs, *(value for operator in chosen for value in operator.inputs)]
        while wanted:
            value = wanted.pop()
            if value not in inputs and (maker := self._makers.get(value)) and maker not in chosen:
                chosen.add(maker)
                wanted += maker.inputs
        return Cut([each for each in self.model.operators if each in chosen], inputs, outputs, self._values)

    def _compute(self, values: Sequence[str]) -> bool:
        """Compute these tensors from known ones, on the baseline if it can. Returns whether it worked."""
        missing = [value for value in values if value not in self._values]
        wanted, needed = set(missing), []
        for position in reversed(self.all):
            if wanted.intersection(self.steps[position].outputs):
                needed.append(position)
                wanted.update(value for value in self.steps[position].inputs if value not in self._values)
        if not (span := tuple(reversed(needed))):
            return not missing
        inputs = {value: self._values[value] for value in Program.inputs(self, span)}
        for target in self.bench.targets:
            cut = self.cut(span, inputs, missing)
            if self._remember(missing, files.run(self.model, cut, inputs, target, self.bench.timeout)):
                return True
        # Each target may fail at an operator of its own.
        half = span[: len(span) // 2]
        between = [value for value in Program.outputs(self, half) if value in wanted]
        return bool(half) and self._compute(between) and self._compute(values)

    def _remember(self, values: Sequence[str], outcome: Outcome) -> bool:
        """Keep a run's outputs as the values of those tensors. Returns whether it gave them all."""
        if is_whole := outcome.ok and len(values) == len(outcome.outputs):
            self._values = dict(zip(values, outcome.outputs.values(), strict=True)) | self._values
        return is_whole
