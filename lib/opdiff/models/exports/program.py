"""A model as steps in a row, any of which can be run on two targets as a model of their own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from ...backends import route_of
from ...core import progress
from ...core.case import Case
from ...core.outcome import Outcome
from ...core.target import Target
from ...execution import pool
from ...worker import measure
from ...worker.measure import limits
from ..request.given import Request
from ..result import hints
from . import draws, probes
from .probes import Arrays, Kind, PartEvidence, PartGap, Results

Span = tuple[int, ...]  # positions of steps, in order
_QUANTISES = re.compile(r"(?i)quant|integer|qlinear|int8|round|floor|ceil")
_FOURIER = re.compile(r"(?i)(fft[2n]?|dft|stft)(_[cr]2[cr])?$")


class ProgramStep(Protocol):
    """One operator or call. Its inputs and outputs are the names of tensors."""

    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def outputs(self) -> Sequence[str]: ...
    @property
    def kind(self) -> str: ...  # steps of one kind tend to break alike


class Probe(NamedTuple):
    """One part of a model that was run on both targets."""

    part: str
    kind: Kind
    error: float | None


@dataclass(frozen=True)
class Bench:
    """What all the probes of one search share."""

    targets: tuple[Target, Target]
    timeout: float
    probes: list[Probe]

    @classmethod
    def of(cls, request: Request) -> "Bench":
        return cls((request.targets[0], request.targets[1]), request.timeout, [])

    @property
    def has_a_runtime(self) -> bool:
        """Whether either target runs in ONNX Runtime, OpenVINO or Paddle Inference."""
        return any(route.export or route.readback == "predictor" for route in map(route_of, self.targets))

    def working(self) -> AbstractContextManager[None]:
        return progress.heartbeat(lambda: f"running probe {len(self.probes) + 1}")

    def note(self, part: str, gap: PartGap) -> None:
        self.probes.append(Probe(part, gap.kind, gap.error))


def simplest_case(target: Target) -> Case:
    return Case({"x": np.ones(1, "float32")}, {target.framework: "x * 2"})


def nudged(arrays: Arrays, size: float, seed: int) -> dict[str, np.ndarray]:
    generator = np.random.RandomState(seed)
    return {name: measure.nudge(x, size, generator) for name, x in arrays.items()}


def _saturation(kinds: Sequence[str]) -> Literal["never", "inside", "last"]:
    """Where a run of these functions has one that flattens out, such as tanh.

    A Fourier transform counts as one inside, since it too is exact only against its largest result.
    """
    if any(map(_FOURIER.search, kinds)):
        return "inside"
    if kinds and measure.saturates(kinds[-1]):
        return "last"
    return "inside" if any(map(measure.saturates, kinds)) else "never"


AnyStep = TypeVar("AnyStep", bound=ProgramStep)


class Program(ABC, Generic[AnyStep]):
    """A subclass says how to run some of the steps. This class judges such runs, and remembers them."""

    can_widen = False  # whether it overrides `in_float64`

    def __init__(self, bench: Bench, steps: Sequence[AnyStep], results: Collection[str], precision: str):
        self.bench, self.steps, self.results, self.precision = bench, steps, results, precision
        self.all: Span = tuple(range(len(steps)))
        # What a step draws counts as an input of the others, so both targets get the baseline's numbers.
        self.drawing: Span = tuple(position for position in self.all if self.draws(position))
        self.whole: Span = tuple(position for position in self.all if position not in self.drawing)
        self._gaps: dict[Span, PartGap] = {}
        self._latest: tuple[Span, tuple[Outcome, Outcome]] | None = None  # only one probe's tensors are kept

    @abstractmethod
    def feed(self, span: Span) -> Arrays | None:
        """The inputs that the model really gives those steps, or None if they cannot be computed."""

    @abstractmethod
    def run(self, span: Span, target: Target, inputs: Arrays, without_passes: Sequence[str] = ()) -> Outcome:
        """Run those steps on a target. The results are those that `outputs` names, in that order."""

    @abstractmethod
    def describe(self, span: Span) -> str: ...

    def draws(self, position: int) -> bool:
        return draws.is_drawn(self.steps[position].kind)

    def kinds(self, span: Span) -> Sequence[str]:
        """The names of the functions or operators that those steps run, in order."""
        return [self.steps[position].kind for position in span]

    def in_float64(self, span: Span, inputs: Arrays) -> Sequence[Results] | None:
        """Each target's results, if both can run those steps so."""
        return None

    def nudged(self, span: Span, inputs: Arrays, side: int, size: float, seed: int) -> Results:
        """A target's results from nudged inputs. Token ids cannot be nudged, but their embeddings can."""
        tail, fed = self._from_first_fraction(span, inputs)
        if not tail or not (moved := self.run(tail, self.bench.targets[side], nudged(fed, size, seed))).ok:
            return []
        if tail == span:
            return [*moved.tensors.values()]
        later = dict(zip(self.outputs(tail), moved.outputs.values(), strict=False))
        earlier = zip(self.outputs(span), self.outcomes(span)[side].outputs.values(), strict=False)
        return [later.get(value, y) for value, y in earlier]

    def inputs(self, span: Span) -> list[str]:
        """The tensors that those steps read and do not make."""
        made = {value for position in span for value in self.steps[position].outputs}
        read = (value for position in span for value in self.steps[position].inputs)
        return [value for value in dict.fromkeys(read) if value not in made]

    def outputs(self, span: Span) -> list[str]:
        """The tensors that those steps make, and that the rest of the model reads or returns."""
        rest = sorted({*self.all} - {*span})
        wanted = {*self.results, *(value for position in rest for value in self.steps[position].inputs)}
        return [value for position in span for value in self.steps[position].outputs if value in wanted]

    def leading_to_last(self, span: Span) -> Span:
        """The span without the steps of other branches that happen to run in between."""
        kept, wanted = [], set(self.steps[span[-1]].outputs)
        for position in reversed(span):
            if position == span[-1] or wanted.intersection(self.steps[position].outputs):
                kept.append(position)
                wanted.update(self.steps[position].inputs)
        return tuple(reversed(kept))

    def with_readers(self, span: Span) -> Span:
        """The span together with the steps that read its outputs."""
        outputs = set(self.outputs(span))
        return tuple(x for x in self.whole if x in span or outputs.intersection(self.steps[x].inputs))

    def outcomes(self, span: Span) -> tuple[Outcome, Outcome]:
        if not self._latest or self._latest[0] != span:
            inputs = self.feed(span) or {}
            first, second = pool.side_by_side(lambda each: self.run(span, each, inputs), self.bench.targets)
            self._latest = span, (first, second)
        return self._latest[1]

    def verdict(self) -> PartGap:
        """Judge the model as it is: in float64 too, where that runs, and with exact integers."""
        if self.drawing:
            as_it_is = self.probe(self.all)
            if as_it_is.kind in ("failure", "shape", "unknown"):
                return as_it_is
            if unlike := next((gap for x in self.drawing if (gap := self.settle((x,))).diverges), None):
                return unlike
        # In a runtime, float64 costs a second export and seldom runs. It is tried only where there is doubt.
        gap = self._judge(
            self.whole, thorough=True, is_final=True, tries_float64=not self.bench.has_a_runtime
        )
        is_slight = not gap.diverges and (gap.error or 0) <= limits.PRECISIONS[self.precision].step
        if self.can_widen and self.bench.has_a_runtime and gap.error and not is_slight:
            gap = self._judge(self.whole, thorough=True, is_final=True, tries_float64=True)
        self._gaps[self.whole] = gap.lightened()
        return gap

    def may_hide_a_cause(self, span: Span, gap: PartGap) -> bool:
        """Whether a nudge excuses the gap only by tipping values over jumps, where a cause could hide."""
        quantises = any(_QUANTISES.search(kind) for kind in self.kinds(span))
        return gap.by_nudge and (quantises or (gap.error or 0) > limits.lost_digits(self.precision))

    def probe(self, span: Span, thorough: bool = False) -> PartGap:
        """The gap of those steps, without its tensors. Each span is run only once."""
        if span not in self._gaps:
            self._gaps[span] = self._judge(span, thorough).lightened()
        return self._gaps[span]

    def settle(self, span: Span) -> PartGap:
        """The strict verdict on a run that cannot be shortened, with its tensors."""
        gap = self._judge(span, thorough=True)
        if span and set(span) <= set(self.drawing) and gap.error:
            pairs = zip(*(outcome.outputs.values() for outcome in gap.outcomes), strict=True)
            if all(draws.have_one_distribution(*pair) for pair in pairs):
                return PartGap("agree", gap.outcomes)
            return PartGap("value", gap.outcomes, gap.error, hints.OtherDistribution())
        # One step on the same inputs that a nudge moves so far has met an exact tie.
        is_a_tie = gap.by_nudge and len(self.kinds(span)) == 1 and (gap.error or 0) > limits.PLAIN_ERROR
        return PartGap("unstable", gap.outcomes, gap.error) if is_a_tie else gap

    def matters(self, span: Span, gap: PartGap) -> bool:
        """Whether the model's results change if the rest of it gets the other target's outputs of these."""
        if gap.kind not in ("value", "unstable") or gap.why:
            return True
        if len(gap.outcomes[0].tensors) > len(self.outputs(span)):  # it has gradients, which cannot be fed on
            return True
        baseline, other = (
            dict(zip(self.outputs(span), x.outputs.values(), strict=False)) for x in gap.outcomes
        )
        changed = {
            value for value in baseline if not np.array_equal(baseline[value], other[value], equal_nan=True)
        }
        if changed.intersection(self.results) or set(span) <= set(self.drawing):
            return True
        readers = []
        for position in self.whole:
            if position not in span and changed.intersection(self.steps[position].inputs):
                readers.append(position)
                changed.update(self.steps[position].outputs)
        rest = tuple(readers)
        if not changed.intersection(self.results) or (inputs := self.feed(rest)) is None:
            return bool(changed.intersection(self.results))
        made = (
            {x: side[x].reshape(inputs[x].shape) for x in inputs if x in side} for side in (baseline, other)
        )
        first, second = (self.run(rest, self.bench.targets[0], {**inputs, **each}) for each in made)
        return probes.judge((first, second), PartEvidence(self.precision), thorough=False).kind != "agree"

    def is_cured(self, span: Span, gap: PartGap, side: int, without_passes: Sequence[str]) -> bool:
        """Whether the targets agree once one of them does without those passes."""
        inputs, outcomes = self.feed(span) or {}, list(gap.outcomes)
        outcomes[side] = self.run(span, self.bench.targets[side], inputs, without_passes)
        # A predictor that lacks passes may spoil a second run, so that counts only if it did before.
        if "second_run" not in gap.outcomes[side].artifacts:
            outcomes[side] = replace(outcomes[side], artifacts={})
        gap = probes.judge((outcomes[0], outcomes[1]), self._evidence(span, inputs), thorough=False)
        return gap.kind in ("agree", "rounding")

    def _judge(
        self, span: Span, thorough: bool, is_final: bool = False, tries_float64: bool = False
    ) -> PartGap:
        if not self.outputs(span):
            return PartGap("agree")
        if (inputs := self.feed(span)) is None:
            return PartGap("unknown", why=hints.InputsNotComputed())
        evidence = self._evidence(span, inputs)
        if is_final:
            evidence = evidence._replace(rounds_to_integers=False)
        if tries_float64:
            evidence = evidence._replace(in_float64=partial(self.in_float64, span, inputs))
        gap = probes.judge(self.outcomes(span), evidence, thorough)
        if span not in self._gaps:
            self.bench.note(self.describe(span), gap)
        return gap

    def _evidence(self, span: Span, inputs: Arrays) -> PartEvidence:
        fractions = [x for x in inputs.values() if measure.can_nudge(x)]
        return PartEvidence(
            self.precision,
            partial(self.nudged, span, inputs),
            saturates=_saturation(self.kinds(span)),
            rounds_to_integers=bool(fractions),
            terms=max(map(measure.typical_size, fractions), default=1.0),
        )

    def _from_first_fraction(self, span: Span, inputs: Arrays) -> tuple[Span, Arrays]:
        """The steps from the first that is given fractions, and their inputs."""
        skipped = 0
        while skipped < len(span) and not any(map(measure.can_nudge, inputs.values())):
            skipped = 2 * skipped or 1
            fed = self.feed(span[skipped:]) if skipped < len(span) else None
            inputs = fed or {}
        return span[skipped:], inputs
