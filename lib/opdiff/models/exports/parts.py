"""A live model as programs: its calls played again, and each of its layers as it is."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.case import Case
from ...core.outcome import Outcome
from ...core.target import Target
from ...core.words import count
from ...execution import runner
from ...traces import slices
from ...worker.tracing.trace import NOWHERE, FunctionCall, LayerCall
from ..result import hints
from ..result.hints import Hint
from ..result.survey import title
from . import draws
from .eager_run import EagerRun
from .probes import Arrays, Results
from .program import AnyStep, Bench, Program, Span, nudged


class _OfCases(Program[AnyStep]):
    """A program whose parts are ordinary cases."""

    can_widen = True

    def __init__(self, bench: Bench, eager: EagerRun, steps: Sequence[AnyStep], results: Sequence[str]):
        self.eager = eager
        super().__init__(bench, steps, results, eager.precision)

    @abstractmethod
    def case(self, span: Span, inputs: Arrays) -> Case: ...

    def feed(self, span: Span) -> Arrays:
        return self.eager.arrays(self.inputs(span))

    def run(self, span: Span, target: Target, inputs: Arrays, without_passes: Sequence[str] = ()) -> Outcome:
        return self.run_case(replace(self.case(span, inputs), without_passes=tuple(without_passes)), target)

    def in_float64(self, span: Span, inputs: Arrays) -> Sequence[Results] | None:
        case, results = self.case(span, inputs), []
        for target in reversed(self.bench.targets):  # the route first, since that is the one to fail
            if not (outcome := runner.run(case, target, self.bench.timeout, wide=True)).ok:
                return None
            results.append([*outcome.tensors.values()])
        return results[::-1]

    def nudged(self, span: Span, inputs: Arrays, side: int, size: float, seed: int) -> Results:
        """A case holds the weights as inputs too, so they are nudged with the rest."""
        case = self.case(span, inputs)
        moved = self.run_case(replace(case, inputs=nudged(case.inputs, size, seed)), self.bench.targets[side])
        return [*moved.tensors.values()]

    def run_case(self, case: Case, target: Target) -> Outcome:
        return runner.run(case, target, self.bench.timeout)


class Played(NamedTuple):
    """One call of the trace as a step."""

    call: FunctionCall
    position: int  # in the trace
    kind: str
    inputs: Sequence[str]  # without the constants
    outputs: Sequence[str]


class Playback(_OfCases[Played]):
    """The calls that one layer's call makes, without its own code.

    What follows from the weights alone is no step: each part computes it.
    """

    def __init__(self, bench: Bench, eager: EagerRun, call: LayerCall) -> None:
        self._makers: dict[str, int] = {}  # the position of the call that makes each constant
        steps = []
        for position, each in eager.calls_of(call).items():
            outputs, kind = eager.variables(each.outputs), eager.kind(each)
            read = eager.variables(each.inputs.values())
            inputs = [x for x in read if x not in eager.weights and x not in self._makers]
            if inputs or draws.is_drawn(kind):
                steps.append(Played(each, position, kind, inputs, outputs))
            else:
                self._makers |= dict.fromkeys(outputs, position)
        # What cannot be written down may read any value that nothing else does.
        used, results = {x for step in steps for x in step.inputs}, eager.variables(call.outputs.values())
        loose = [x for step in steps for x in step.outputs if used.isdisjoint(step.outputs)]
        super().__init__(bench, eager, steps, [*results, *loose])
        made = {x for step in steps for x in step.outputs}
        self.is_complete = used.union(results) <= made.union(eager.variables(call.inputs.values()))

    def calls(self, span: Span) -> list[FunctionCall]:
        """The calls of those steps, and those that make the constants which they read."""
        calls, chosen = self.eager.trace.function_calls, {self.steps[x].position for x in span}
        wanted = [tensor for position in chosen for tensor in calls[position].inputs.values()]
        while wanted:
            maker = self._makers.get(self.eager.variable(wanted.pop()))
            if maker is not None and maker not in chosen:
                chosen.add(maker)
                wanted += calls[maker].inputs.values()
        return [calls[position] for position in sorted(chosen)]

    def case(self, span: Span, inputs: Arrays, outputs: Sequence[str] = ()) -> Case:
        return self.eager.replay_case(self.calls(span), inputs, outputs or self.outputs(span))

    def name(self, position: int) -> str:
        """A layer's path, or a function's name."""
        call = self.steps[position].call
        return call.name if call.layer is None else call.layer

    def describe(self, span: Span) -> str:
        first, last = self.name(span[0]), self.name(span[-1])
        return first if len(span) == 1 else f"{count(len(span), 'call')} from {first} to {last}"


class Whole(NamedTuple):
    """The only step of a layer that is exported as it is."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    kind: str


class Alone(_OfCases[Whole]):
    """One call of a layer, with its own Python code, as a program of one step."""

    def __init__(self, bench: Bench, eager: EagerRun, position: int) -> None:
        self.position, self.call = position, eager.trace.layer_calls[position]
        self.layer = eager.trace.layers[self.call.path]
        outputs = list(map(eager.variable, self.call.outputs.values()))
        step = Whole(eager.variables(self.call.inputs.values()), outputs, self.layer.kind)
        super().__init__(bench, eager, [step], outputs)

    def case(self, span: Span, inputs: Arrays) -> Case:
        return self.eager.layer_case(self.position, inputs)

    @property
    def is_traced_elsewhere(self) -> bool:
        """Whether it is exported at other inputs than it runs on."""
        twin = self.eager.traced_call(self.position)
        return bool(twin and any(x.file != twin.inputs[key].file for key, x in self.call.inputs.items()))

    def draws(self, position: int) -> bool:
        """No step counts as drawing, since the case gives the layer the draws of the eager run."""
        return False

    def kinds(self, span: Span) -> Sequence[str]:
        """Until its calls have been traced, the classes of its layers stand for them."""
        if calls := self.eager.calls_of(self.call):
            return list(map(self.eager.kind, calls.values()))
        return ["", *(layer.kind for layer in self.eager.trace.layers_within(self.call.path)), ""]

    def describe(self, span: Span) -> str:
        return title(self.call.path)


def obstacle(call: LayerCall) -> Hint | None:
    """Why a layer's call cannot be made alone, or None if it can."""
    if kind := slices.obstacle(call.arguments):
        return hints.TakesAnObject(kind)
    if call.stop == NOWHERE:
        return hints.NeverReturns()
    return None if call.inputs and call.outputs else hints.HasNoTensors()
