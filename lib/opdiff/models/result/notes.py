"""The notes of a result: what a reader should know that is no place, as fields, with the words for each.

A note never changes the verdict. What makes a result incomplete is in `omissions.py`.
"""

from dataclasses import dataclass
from typing import Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import count, listing, number
from ...worker.models.running import draws
from ..request.pairs import output_name
from .fixes import Side
from .hints import SIDE_NAMES, Hint, OtherMomentum
from .survey import Direction, abridged, title

# How many names a note lists, where the rest of its sentence is long.
_FEW, _SOME = 3, 4


# How far the outputs differ. An output is held as its name, such as `out.logits`.


@dataclass(frozen=True)
class OutputsEqual(Fact):
    is_all: bool  # every output of both sides was compared

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "The outputs are equal." if self.is_all else "The outputs that were compared are equal."


@dataclass(frozen=True)
class OutputError(Fact):
    error: float  # relative
    largest: float | None  # the difference in the worst element, if that is finite and not zero
    is_rounding: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        sentence = f"The outputs differ by {number(self.error, 2)} of their size"
        if self.largest is not None:
            sentence += f", and by {number(self.largest, 2)} in the worst element"
        if self.is_rounding:
            sentence += ": that is rounding, which has built up"
        return f"{sentence}."


@dataclass(frozen=True)
class DivergingOutputs(Fact):
    outputs: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"These outputs differ: {abridged(self.outputs)}."


@dataclass(frozen=True)
class BlankOutputs(Fact):
    """These outputs agree, but hold nothing that could differ."""

    outputs: tuple[str, ...]
    content: Literal["NaN", "empty"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged(self.outputs)
        return f"This shows little: on both sides all of {names} is {self.content}, which shows nothing."


# Differences that are no places


@dataclass(frozen=True)
class LocalRounding(Fact):
    """The largest local error, in one direction, that is no mistake."""

    direction: Direction
    error: float
    dtype: str
    in_float64: float | None  # None if the search made no separate run in float64
    has_others: bool  # some layers have larger errors, which are places or have a note of their own

    def words(self, voice: Voice = OWN_VOICE) -> str:
        scope = "every other" if self.has_others else "every"
        sizes = f"{number(self.error, 2)} in {self.dtype}"
        if self.in_float64 is not None:
            sizes += f", and {number(self.in_float64, 2)} in float64"
        return f"{self.direction.capitalize()}, {scope} local error is rounding: at most {sizes}."


@dataclass(frozen=True)
class HarmlessInside(Fact):
    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged([title(layer) for layer in self.layers], _SOME)
        return f"Different inside, to no effect on these inputs: {names}."


@dataclass(frozen=True)
class MomentaDiffer(Fact):
    layers: tuple[str, ...]
    first: OtherMomentum

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged([title(layer) for layer in self.layers], _FEW)
        return (
            f"Training would update the running statistics differently in {names}: {self.first.words(voice)}."
        )


@dataclass(frozen=True)
class VarianceConvention(Fact):
    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged([title(layer) for layer in self.layers], _FEW)
        return (
            f"The running variance of {names} differs by convention: PyTorch adds a batch's unbiased "
            "variance, and Paddle the biased one. After training they part in eval mode."
        )


@dataclass(frozen=True)
class BufferAxesMoved(Fact):
    """Two models of one framework have no convention that would explain another order of axes."""

    buffer: str
    axes: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"After the call, {self.buffer} agrees only with its axes in the order {list(self.axes)}."


# What the verdict rests on


def _nudge(step: float) -> str:
    return f"rounding is what a nudge of {step:g} does to the baseline"


@dataclass(frozen=True)
class Float64Failed(Fact):
    side: Side
    failure: Hint
    step: float  # the relative size of the nudge that stands in for float64

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = f"for {SIDE_NAMES[self.side]}, {self.failure.words(voice)}"
        return f"float64 did not run ({why}), so {_nudge(self.step)}."


@dataclass(frozen=True)
class Float64Inexact(Fact):
    step: float  # the relative size of the nudge that stands in for float64

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "No layer differs, but float64 leaves a slight gap, as a kernel or a table that keeps float32 "
            f"does. So {_nudge(self.step)}."
        )


@dataclass(frozen=True)
class SharedDraws(Fact):
    diverges: bool  # then a draw that could not be shared may be the reason

    def words(self, voice: Voice = OWN_VOICE) -> str:
        limit = (
            f" Only those of {listing(draws.SHARED)} can be, and only in one layout." if self.diverges else ""
        )
        return f"Random numbers are drawn, so both sides were given the same draws.{limit}"


@dataclass(frozen=True)
class GivenAsTensors(Fact):
    inputs: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The baseline takes {listing(self.inputs)} only as a tensor, so both sides got one."


# What was compared with what


@dataclass(frozen=True)
class OutputsPairedAcross(Fact):
    """These outputs were compared although their keys differ."""

    expected: tuple[str, ...]  # the baseline's keys
    actual: tuple[str, ...]  # the other side's, in the same order

    def words(self, voice: Voice = OWN_VOICE) -> str:
        pairs = [
            f"{output_name(actual)} for {output_name(expected)}"
            for expected, actual in zip(self.expected, self.actual, strict=False)
        ]
        return f"The other side's outputs are arranged differently; compared were {abridged(pairs, _SOME)}."


@dataclass(frozen=True)
class OutputDtype(Fact):
    output: str
    actual: str
    expected: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.output} is {self.actual}, where the baseline's is {self.expected}."


@dataclass(frozen=True)
class ExtraResults(Fact):
    names: tuple[str, ...]  # of outputs, and of buffers that the call changes

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Only the other side gives these, so they were not compared: {abridged(self.names)}."


@dataclass(frozen=True)
class LeftOutByPairs(Fact):
    names: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Left out by the pairs: {abridged(self.names)}."


@dataclass(frozen=True)
class UnpairedWeights(Fact):
    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged(self.weights)
        return f"No weight of the other side equals these, so their gradients were not compared: {names}."


# What the search had to do without


@dataclass(frozen=True)
class LayersLost(Fact):
    direction: Direction
    side: str  # the model on its target
    detail: str  # its error

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = f"{self.side}: {self.detail}"
        if self.direction == "backward":
            return f"The layers' gradients could not be compared ({why})."
        return f"The layers could not be compared ({why}). The verdict does not depend on them."


@dataclass(frozen=True)
class FunctionsLost(Fact):
    failure: Hint

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = self.failure.words(voice)
        return f"The functions that the models call could not be traced ({why}), so no line is named."


# One model on two routes. A part is held as its label, such as `operator 3 (conv2d)`.


@dataclass(frozen=True)
class RouteError(Fact):
    """The two routes differ, by no more than rounding explains."""

    error: float
    by_nudge: bool  # a nudge is the only evidence of that

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = "a nudge of the inputs moves those elements as far" if self.by_nudge else "that is rounding"
        return f"The results differ by {number(self.error, 2)} of their size; {why}."


@dataclass(frozen=True)
class OwnDtypesOnly(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "float64 was not run on both targets, so this rests on their own dtypes."


@dataclass(frozen=True)
class ProbeCount(Fact):
    probes: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"It took {count(self.probes, 'probe')}."


@dataclass(frozen=True)
class BaselinesDraws(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "Random numbers are drawn, so both sides were given the baseline's draws."


@dataclass(frozen=True)
class OnlyPlayedBack(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "A model object cannot leave its process, so its calls were played again and exported. "
            "To test how its Python code is traced too, give it as FILE.py:NAME."
        )


@dataclass(frozen=True)
class PartsLost(Fact):
    detail: str  # the error of the run that was to record the model's calls

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The layers could not be run alone ({self.detail}). The verdict does not depend on them."


@dataclass(frozen=True)
class FailureDidNotRecur(Fact):
    part: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The failure of {self.part} did not come again."


@dataclass(frozen=True)
class PartHasNoEffect(Fact):
    part: str
    error: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The difference of {number(self.error, 2)} in {self.part} has no effect on these inputs."


@dataclass(frozen=True)
class PartOnlyRounds(Fact):
    part: str
    error: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The difference of {number(self.error, 2)} in {self.part} comes from rounding."


@dataclass(frozen=True)
class DiffersOnlyAlone(Fact):
    part: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.part} differs when it is exported alone, but not in this model."


@dataclass(frozen=True)
class MayHoldMore(Fact):
    layer: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The places may not explain all of {title(self.layer)}; fix them, and run again."


@dataclass(frozen=True)
class LeftToEnclosing(Fact):
    layer: str
    enclosing: str
    why: Hint

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.layer} cannot be exported alone, so it is left to {title(self.enclosing)}: "
            f"{self.why.words(voice)}"
        )
