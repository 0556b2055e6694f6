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
from ...worker.models.deployed_records import LayerCall, Statement
from ..located import title
from . import draws
from .probes import Arrays, Results
from .program import AnyStep, Bench, Program, Span, nudged
from .recording import Recording


class _OfCases(Program[AnyStep]):
    """Each part is an ordinary case."""

    can_widen = True

    def __init__(self, bench: Bench, recording: Recording, steps: Sequence[AnyStep], results: Sequence[str]):
        self.recording = recording
        super().__init__(bench, steps, results, recording.precision)

    @abstractmethod
    def case(self, span: Span, inputs: Arrays) -> Case: ...

    def feed(self, span: Span) -> Arrays:
        return self.recording.arrays(self.inputs(span))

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


class Line(NamedTuple):
    statement: Statement
    position: int  # in the transcript
    inputs: Sequence[str]  # without the constants

    @property
    def outputs(self) -> Sequence[str]:
        return self.statement.outputs

    @property
    def kind(self) -> str:
        return self.statement.kind


class Replay(_OfCases[Line]):
    """The statements of one call. What follows from the weights alone is no step: each part computes it."""

    def __init__(self, bench: Bench, recording: Recording, call: LayerCall) -> None:
        self._makers: dict[str, int] = {}  # of the constants
        statements, lines, weights = recording.transcript.statements, [], recording.weights
        for position, statement in list(enumerate(statements))[call.start : call.stop]:
            inputs = [x for x in statement.inputs if x not in weights and x not in self._makers]
            if inputs or draws.is_drawn(statement.kind):
                lines.append(Line(statement, position, inputs))
            else:
                self._makers |= dict.fromkeys(statement.outputs, position)
        # What cannot be written down may read any value that nothing else does.
        read = {value for line in lines for value in line.inputs}
        loose = [value for line in lines for value in line.outputs if read.isdisjoint(line.outputs)]
        super().__init__(bench, recording, lines, [*call.results.values(), *loose])
        made = {value for line in lines for value in line.outputs}
        self.is_complete = read.union(call.results.values()) <= made.union(call.inputs)

    def statements(self, span: Span) -> list[Statement]:
        statements, chosen = self.recording.transcript.statements, {self.steps[x].position for x in span}
        wanted = [value for position in chosen for value in statements[position].inputs]
        while wanted:
            if (maker := self._makers.get(wanted.pop())) is not None and maker not in chosen:
                chosen.add(maker)
                wanted += statements[maker].inputs
        return [statements[position] for position in sorted(chosen)]

    def case(self, span: Span, inputs: Arrays, outputs: Sequence[str] = ()) -> Case:
        return self.recording.replay_case(self.statements(span), inputs, outputs or self.outputs(span))

    def name(self, position: int) -> str:
        """A layer's path, or a function's name."""
        statement = self.steps[position].statement
        return (
            self.recording.transcript.calls[statement.call].path if statement.constructor else statement.kind
        )

    def describe(self, span: Span) -> str:
        first, last = self.name(span[0]), self.name(span[-1])
        return first if len(span) == 1 else f"{count(len(span), 'call')} from {first} to {last}"


class Whole(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]
    kind: str


class Alone(_OfCases[Whole]):
    """One call of a layer, with its own Python code, as a program of one step."""

    def __init__(self, bench: Bench, recording: Recording, call: LayerCall) -> None:
        self.call, outputs = call, [*call.results.values()]
        super().__init__(
            bench, recording, [Whole(call.inputs, outputs, recording.held(call.path).kind)], outputs
        )

    def case(self, span: Span, inputs: Arrays) -> Case:
        return self.recording.layer_case(self.call, inputs)

    def draws(self, position: int) -> bool:
        """Its case gives the layer the recorded draws."""
        return False

    def kinds(self, span: Span) -> Sequence[str]:
        """Its layers' stand for them until its calls have been written down."""
        statements = self.recording.transcript.statements[self.call.start : self.call.stop]
        return [each.kind for each in statements] or [
            "",
            *(x.kind for x in self.recording.within(self.call.path)),
            "",
        ]

    def describe(self, span: Span) -> str:
        return title(self.call.path)
