"""The remarks and omissions of a training comparison."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import count, number
from ...models.result.fixes import Side
from ...models.result.hints import SIDE_NAMES
from ...models.result.omissions import Omission
from ...models.result.survey import abridged


@dataclass(frozen=True)
class UnequalSteps(Fact):
    baseline: int
    other: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        lengths = (
            f"The baseline has {count(self.baseline, 'training step')}, and the other side {self.other:,}"
        )
        return f"{lengths}, so they are compared up to the end of the shorter."


@dataclass(frozen=True)
class OnlyOneTrains(Fact):
    side: Side
    has_gradients: bool  # the side that does not train still runs backward passes

    def words(self, voice: Voice = OWN_VOICE) -> str:
        stages = "the stage update is" if self.has_gradients else "the stages loss, gradient and update are"
        return f"Only {SIDE_NAMES[self.side]} trains, so {stages} not compared."


@dataclass(frozen=True)
class OnlyOneSkips(Fact):
    side: Side
    step: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"Only {SIDE_NAMES[self.side]} skips step {self.step}, "
            "where its gradients overflow at the same loss scale."
        )


@dataclass(frozen=True)
class BothGoToNaN(Fact):
    cause: Fact

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"On both sides {self.cause.words(voice)}."


@dataclass(frozen=True)
class DriftIsRounding(Fact):
    steps: int
    first: float  # the weights' relative distance after the first step
    last: float
    growth: float  # it grows as the number of steps to this power
    jump: int | None = None  # the step in which it grows far more than in any before
    furthest: str = ""  # the parameter that is furthest apart then

    def words(self, voice: Voice = OWN_VOICE) -> str:
        rules = f"Both sides follow the same rules in all {count(self.steps, 'step')}"
        if not self.last:
            return f"{rules}, and their weights stay equal."
        distance = f"the weights are {number(self.first, 2)} apart after the first step"
        if self.steps > 1:
            pace = f"which grows about as the number of steps to the power {self.growth:.1f}"
            distance += f", and {number(self.last, 2)} after the last, {pace}"
        drift = f"{rules}, so their drift is rounding: {distance}."
        if self.jump is None:
            return drift
        why = (
            "as when a ReLU or a maximum decides otherwise, "
            "or an optimizer magnifies a gradient that is only noise"
        )
        return f"{drift} It jumps in step {self.jump}, most in {self.furthest}, {why}."


@dataclass(frozen=True)
class DriftIsRandom(Fact):
    steps: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        rules = f"Both sides follow the same rules in all {count(self.steps, 'step')}"
        return f"{rules}. Their weights part because each draws its own random numbers, as for dropout."


@dataclass(frozen=True)
class OfParameters(Fact):
    """Which parameters a place bears on."""

    names: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"this concerns {abridged(self.names)}"


@dataclass(frozen=True)
class BackwardNotSearched(Fact):
    model: str
    reason: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The backward kernels of {self.model} were not checked in float64: {self.reason}."


@dataclass(frozen=True)
class HooksNotChecked(Fact):
    model: str
    reason: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The gradients of {self.model} were not held against its own derivative: {self.reason}."


@dataclass(frozen=True)
class LossComparedInPart(Fact):
    compared: int
    passes: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        share = f"in {self.compared:,} of {self.passes:,} backward passes"
        return (
            "A part of the loss follows no formula that opdiff knows, "
            f"so it was compared only while the outputs were equal: {share}."
        )


@dataclass(frozen=True)
class OtherSpelling(Fact):
    differences: tuple[Fact, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        said = "; ".join(each.words(voice) for each in self.differences)
        return f"The two sides get the same update in other ways, so this is no place: {said}."


# Omissions


@dataclass(frozen=True)
class LossNotCompared(Omission):
    def what(self) -> str:
        return "the stage loss"

    def why(self) -> str:
        return "it follows no formula that opdiff knows, and the sides never compute it from equal outputs"


@dataclass(frozen=True)
class TrainingNotSeen(Omission):
    side: Side

    def what(self) -> str:
        return "the stages loss, gradient and update"

    def why(self) -> str:
        return f"{SIDE_NAMES[self.side]} changes its weights, but by no backward pass that the recorder sees"


@dataclass(frozen=True)
class RuleNotKnown(Omission):
    side: Side
    name: str  # of the optimizer's class. Empty for an update by hand
    parameters: tuple[str, ...]

    def what(self) -> str:
        return f"the rule of {self.name or 'the update by hand'} in {SIDE_NAMES[self.side]}"

    def why(self) -> str:
        limit = "so only a plain difference would have shown, and only while the runs were still close"
        return f"no rule that opdiff knows reproduces its update of {abridged(self.parameters, 3)}, {limit}"


@dataclass(frozen=True)
class ClippingNotKnown(Omission):
    side: Side
    step: int

    def what(self) -> str:
        return f"the clipping in {SIDE_NAMES[self.side]}"

    def why(self) -> str:
        return f"before step {self.step} it changes its gradients in a way that is no clipping and no factor"


@dataclass(frozen=True)
class ParametersNotPaired(Omission):
    side: Side
    parameters: tuple[str, ...]

    def what(self) -> str:
        return f"the training of {abridged(self.parameters)} in {SIDE_NAMES[self.side]}"

    def why(self) -> str:
        return "no parameter of the other model stands for it"
