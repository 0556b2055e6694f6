"""A chain is a short network of steps. This is its data, its source text and its marks.

The text calls two helpers, `filled` and `weight`, which each framework's record in backends/ spells.
"""

from __future__ import annotations

import math
from collections import Counter
from string import Template
from typing import Callable, Iterator, NamedTuple, Tuple

import numpy as np

from ..packing import packable

Mark = Tuple[str, str, str]  # the fields of a trait: its kind, name and value
OTHER_BATCH: Mark = ("other batch", "", "")
_OFFSET = 0.0137  # keeps the evenly spaced inputs away from 0 and other round thresholds
_DECIMALS = 3


@packable
class ValueRange(NamedTuple):
    """The shape and the range of a float32 tensor."""

    shape: tuple
    low: float
    high: float

    def array(self, seed: int) -> np.ndarray:
        """Distinct numbers that fill the range, in a random order."""
        spaced = np.linspace(self.low, self.high, math.prod(self.shape) + 2)[1:-1]
        spaced = spaced + _OFFSET * (self.high - self.low) / len(spaced)
        return (
            np.random.RandomState(seed).permutation(spaced).round(_DECIMALS).reshape(self.shape).astype("f")
        )


@packable
class StepArgument(NamedTuple):
    keyword: str  # empty if the parameter's name is not known
    source: str
    is_optional: bool = False  # it has a default, which is another value
    is_positional: bool = False

    def spelt(self) -> str:
        return f"{self.keyword}={self.source}" if self.keyword and not self.is_positional else self.source


@packable
class ChainStep(NamedTuple):
    """One layer or function. In its sources, `$NAME` stands for a tensor that it reads, or a constant."""

    name: str
    callee: str  # the layer's class or the function; empty if `call` is all that there is
    arguments: tuple  # of the callee
    call: str  # a layer's call, with `$net` in it, or a whole expression; empty for a function
    reads: tuple  # pairs of a name and a position: 0 is the chain's input, and 1 the first step's result
    constants: tuple = ()  # pairs of a name and the source that makes it
    seed: int = 0  # of a layer's weights; 0 if it has none
    pick: str = ""  # such as "[0]", where a later step takes one of several results
    result: ValueRange | None = None  # as it was when the step was drawn

    @property
    def is_layer(self) -> bool:
        return bool(self.callee and self.call)

    @property
    def applied(self) -> str:
        return f"{self.callee}({', '.join(each.spelt() for each in self.arguments)})"

    @property
    def construction(self) -> str:
        return f"filled({self.applied}, {self.seed})" if self.seed else self.applied

    def expression(self, names: dict) -> str:
        return Template(self.call or self.applied).substitute(names) + self.pick

    def options(self) -> Iterator[Mark]:
        """A word or a truth value chooses what a step does, so it is part of the mark. A number is not."""
        for each in (each for each in self.arguments if each.is_optional):
            name = f"{self.name}.{each.keyword}"
            if each.source in ("True", "False"):
                yield "option", name, each.source.lower()
            elif each.source[0] in "'\"":
                yield "option", name, each.source[1:-1]
            else:
                yield "given", name, ""


@packable
class Chain(NamedTuple):
    framework: str
    input: ValueRange
    steps: tuple
    seed: int = 0  # of the input
    traced_batch: int = 0  # the batch size that it is exported at, if not its input's

    @property
    def name(self) -> str:
        return "+".join(step.name for step in self.steps)

    def traced_input(self) -> ValueRange:
        return self.input._replace(shape=(self.traced_batch, *self.input.shape[1:]))

    def ending_at(self, end: int) -> Chain:
        """The chain whose result is the value at this position, without the steps that do not lead to it."""
        needed = {end}
        for position in range(end, 0, -1):
            if position in needed:
                needed.update(at for _, at in self.steps[position - 1].reads)
        kept = sorted(needed | {0})
        steps = (self.steps[position - 1] for position in kept[1:])
        return self._replace(steps=tuple(_redirected(step, kept.index) for step in steps))

    def redirected(self, instead: Callable[[int], int]) -> Chain:
        """The chain that takes another value in place of each one, by their positions."""
        steps = tuple(_redirected(step, instead) for step in self.steps)
        return self._replace(steps=steps).ending_at(instead(len(steps)))

    def step_marks(self) -> list[Mark]:
        """A mark for each step. That of a second step of one name has the value "2"."""
        seen, marks = Counter(), []  # type: ignore[var-annotated]
        for step in self.steps:
            seen[step.name] += 1
            marks.append(("step", step.name, str(seen[step.name]) if seen[step.name] > 1 else ""))
        return marks

    def marks(self) -> frozenset:
        options = (mark for step in self.steps for mark in step.options())
        return frozenset([*self.step_marks(), *options, *([OTHER_BATCH] if self.traced_batch else [])])

    def source(self, suffix: str = "") -> tuple[list[str], list[str]]:
        """The lines of its setup, and those of its call, whose last is the result. Its input is `x`.

        Every variable gets the suffix, so that several chains fit into one model.
        """
        uses = Counter(position for step in self.steps for _, position in step.reads)
        setup, call, values = [], [], [f"x{suffix}"]
        for number, step in enumerate(self.steps, 1):
            ending = f"{number if len(self.steps) > 1 else ''}{suffix}"
            names = {name: values[position] for name, position in step.reads}
            for name, source in (*step.constants, *([("net", "")] if step.is_layer else [])):
                names[name] = f"{name}{ending}"
                source = source or Template(step.construction).substitute(names)
                setup.append(f"{names[name]} = {source}")
            expression = step.expression(names)
            # A whole expression may hold an operator, or name what it reads more than once.
            is_plain = all(each.callee for each in self.steps[number - 1 : number + 1])
            if number < len(self.steps) and (uses[number] > 1 or not is_plain):
                call.append(f"y{ending} = {expression}")
                expression = f"y{ending}"
            values.append(expression)
        return setup, [*call, values[-1]]


def _redirected(step: ChainStep, instead: Callable[[int], int]) -> ChainStep:
    return step._replace(reads=tuple((name, instead(position)) for name, position in step.reads))
