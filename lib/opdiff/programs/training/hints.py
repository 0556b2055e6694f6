"""What is known about a difference in the loss or the gradients, as fields, with words and fixes."""

from dataclasses import dataclass
from typing import Literal

from ...analysis.facts import OWN_VOICE, Voice
from ...core.words import count, number
from ...models.result.fixes import Fix, Side
from ...models.result.hints import SIDE_NAMES, Hint
from . import fixes
from .fixes import shown
from .terms import Activation, Reduction

_REDUCTIONS: dict[Reduction, str] = {
    "sum": "a sum",
    "mean": "a mean",
    "all": "a mean that counts the ignored labels too",
    "batchmean": "a sum over the size of the batch",
}
_LOSS_DIGITS = 6


def _sides(side: Side, one: str, rest: str) -> tuple[str, str]:
    """What holds here and in the baseline, if `one` holds for that side."""
    return (one, rest) if side == "other" else (rest, one)


# The loss


@dataclass(frozen=True)
class OtherLossArgument(Hint):
    argument: str
    value: float | bool | str
    expected: float | bool | str
    is_by_hand: bool = False  # this side calls none of the framework's loss functions

    def words(self, voice: Voice = OWN_VOICE) -> str:
        subject = (
            f"the loss is computed as if {self.argument} were" if self.is_by_hand else f"{self.argument} is"
        )
        return f"{subject} {shown(self.value)}, where the baseline's is {shown(self.expected)}"

    def fix(self) -> Fix:
        return fixes.SetLossArgument(self.argument, self.expected)


@dataclass(frozen=True)
class OtherThreshold(Hint):
    """Huber's loss is the smooth L1 loss times its threshold."""

    framework: str
    is_huber: bool
    threshold: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = _sides("other" if self.is_huber else "baseline", "Huber's loss", "the smooth L1 loss")
        return (
            f"it computes {own}, where the baseline computes {theirs}; "
            f"they differ by the threshold, {shown(self.threshold)}"
        )

    def fix(self) -> Fix:
        if self.framework == "paddle":
            return fixes.SetLossArgument("is_huber", not self.is_huber)
        return fixes.UseLoss("smooth_l1_loss" if self.is_huber else "huber_loss")


@dataclass(frozen=True)
class OtherLossWeights(Hint):
    argument: str
    are_of_classes: bool
    has_some: bool
    expects_some: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        what = f"class weights ({self.argument})" if self.are_of_classes else self.argument
        if self.has_some and self.expects_some:
            return f"the loss has other {what} than the baseline's"
        own, theirs = ("has", "does not") if self.has_some else ("has no", "does")
        return f"the loss {own} {what}, where the baseline's {theirs}"

    def fix(self) -> Fix:
        return fixes.MatchLossWeights(self.argument, self.expects_some)


@dataclass(frozen=True)
class WeightsWholeSample(Hint):
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = _sides(self.side, "each sample's whole loss", "each class's term")
        return (
            f"with smoothed or soft labels, a class weight scales {own}, where the baseline's scales {theirs}"
        )


@dataclass(frozen=True)
class OtherReduction(Hint):
    topic = "the loss's reduction"
    reduction: Reduction
    expected: Reduction

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"the loss's reduction is {_REDUCTIONS[self.reduction]}, "
            f"where the baseline's is {_REDUCTIONS[self.expected]}"
        )

    def fix(self) -> Fix:
        if self.expected == "all" or (self.reduction, self.expected) == ("all", "mean"):
            return fixes.AverageOverKept(self.expected == "mean")
        return fixes.SetLossArgument("reduction", self.expected)


@dataclass(frozen=True)
class LabelsShifted(Hint):
    later: int  # positions. The labels here are those that the baseline has so many positions later

    def words(self, voice: Voice = OWN_VOICE) -> str:
        distance = f"{count(abs(self.later), 'position')} {'later' if self.later > 0 else 'earlier'}"
        return f"the labels are shifted: each prediction is held against the baseline's label of {distance}"

    def fix(self) -> Fix:
        return fixes.MatchLabels()


@dataclass(frozen=True)
class OtherLabels(Hint):
    offset: int = 0  # that is added to every class, if that is all

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.offset:
            return (
                f"every label is the baseline's {'plus' if self.offset > 0 else 'minus'} {abs(self.offset)}"
            )
        return "the same inputs have other labels"

    def fix(self) -> Fix:
        return fixes.MatchLabels()


@dataclass(frozen=True)
class LabelsBroadcast(Hint):
    side: Side
    prediction: tuple[int, ...]
    label: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        shapes = f"a prediction of shape {list(self.prediction)} against labels of shape {list(self.label)}"
        return f"{SIDE_NAMES[self.side]} broadcasts {shapes}, so each is held against all"

    def fix(self) -> Fix | None:
        return fixes.ReshapeLabels() if self.side == "other" else None


@dataclass(frozen=True)
class OtherLossFunction(Hint):
    function: str
    expected: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the loss is {self.function}, where the baseline's is {self.expected}"

    def fix(self) -> Fix:
        return fixes.UseLoss(self.expected)


@dataclass(frozen=True)
class ActivationBeforeLoss(Hint):
    side: Side
    activation: Activation
    function: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"only {SIDE_NAMES[self.side]} applies a {self.activation} to the output before {self.function}"
        )

    def fix(self) -> Fix | None:
        return fixes.DropActivation(self.activation) if self.side == "other" else None


@dataclass(frozen=True)
class LossScaled(Hint):
    factor: float
    function: str = ""  # of the one term among several
    is_constant: bool = True

    def words(self, voice: Voice = OWN_VOICE) -> str:
        subject = f"the term {self.function}" if self.function else "the loss"
        scaled = f"{subject} is {shown(self.factor)} times what the baseline makes of the same outputs"
        return scaled if self.is_constant else f"{scaled}, and that factor changes from step to step"

    def fix(self) -> Fix | None:
        return fixes.ScaleLoss(1 / self.factor, self.function) if self.is_constant else None


@dataclass(frozen=True)
class ExtraTerm(Hint):
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"only {SIDE_NAMES[self.side]} adds something, such as a penalty, to what its loss functions give"
        )


@dataclass(frozen=True)
class OtherLoss(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the same outputs give another loss, by no rule that opdiff knows"


@dataclass(frozen=True)
class TwoLosses(Hint):
    loss: float
    expected: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"it is {number(self.loss, _LOSS_DIGITS)}, "
            f"for the baseline's {number(self.expected, _LOSS_DIGITS)}"
        )


# Gradients


@dataclass(frozen=True)
class NotCleared(Hint):
    topic = "the clearing of gradients"
    framework: str
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.side == "other":
            return "the gradients are not cleared between steps, so each step adds to those of the last"
        return "the gradients are cleared between steps, where the baseline's add up"

    def fix(self) -> Fix:
        return fixes.ClearGradients(self.framework, self.side == "other")


@dataclass(frozen=True)
class NeverCalled(Hint):
    side: Side
    function: Literal["backward", "step"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        done = "steps its optimizer" if self.function == "backward" else "computes gradients"
        left = "runs a backward pass" if self.function == "backward" else "updates a weight"
        return f"{SIDE_NAMES[self.side]} {done}, but never {left}"

    def fix(self) -> Fix | None:
        return fixes.CallInEachStep(self.function) if self.side == "other" else None


@dataclass(frozen=True)
class ClearedTooLate(Hint):
    topic = "the clearing of gradients"
    framework: str
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{SIDE_NAMES[self.side]} clears the gradients after backward, before the optimizer has used them"
        )

    def fix(self) -> Fix | None:
        return fixes.ClearGradients(self.framework) if self.side == "other" else None


@dataclass(frozen=True)
class OtherAccumulation(Hint):
    topic = "the gradient accumulation"
    passes: int
    expected: int
    is_as_often: bool = False  # both sides run as many passes, and clear the gradients at other times

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own = f"{self.passes} backward {'pass' if self.passes == 1 else 'passes'}"
        return f"an update uses the gradients of {own}, where the baseline's uses those of {self.expected}"

    def fix(self) -> Fix:
        if self.is_as_often:
            return fixes.ClearAtOtherTime(self.passes > self.expected)
        return fixes.StepAfter(self.expected)


@dataclass(frozen=True)
class GetsNoGradient(Hint):
    framework: str
    side: Side
    is_frozen: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        without = "are frozen" if self.is_frozen else "get no gradient"
        own, theirs = _sides(self.side, without, "get gradients")
        return f"these parameters {own}, where the baseline's {theirs}"

    def fix(self) -> Fix:
        if self.is_frozen:
            return fixes.SetFrozenFlag(self.framework, self.side == "other")
        return fixes.MatchDetaching(self.side == "other")


@dataclass(frozen=True)
class SharedOnOneSide(Hint):
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = _sides(self.side, "share one parameter, whose gradients add up", "have one each")
        return f"these layers {own}, where the baseline's {theirs}"

    def fix(self) -> Fix:
        return fixes.ShareParameter(self.side == "baseline")


@dataclass(frozen=True)
class GradientsScaled(Hint):
    topic = "the scale of the gradients"
    factor: float
    is_at_the_loss: bool  # the loss functions agree, and `backward` starts from a multiple of their result

    def words(self, voice: Voice = OWN_VOICE) -> str:
        scaled = f"the gradients are {shown(self.factor)} times the baseline's"
        return f"{scaled}: the loss is scaled otherwise before backward" if self.is_at_the_loss else scaled

    def fix(self) -> Fix | None:
        return fixes.ScaleLoss(1 / self.factor) if self.is_at_the_loss else None


@dataclass(frozen=True)
class OtherGradients(Hint):
    is_at_the_loss: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_at_the_loss:
            return "the same outputs give the same loss, but it sends another gradient back to them"
        return "the same loss leaves other gradients here, as a hook or a backward of your own would"


# A run that goes to NaN


@dataclass(frozen=True)
class MakesNaN(Hint):
    side: Side
    step: int
    maker: Literal["input", "weight", "function", "model", "loss", "backward", "update"]
    name: str = ""  # of the function, the input or the parameter
    layer: str = ""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        made = {
            "input": f"the input {self.name} holds one",
            "weight": f"{self.name} holds one from the start",
            "function": f"{self.name} in {self.layer or 'the model'} makes one from finite values",
            "model": "the model makes one, in a step whose values the recording did not keep",
            "loss": f"{self.name or 'the loss'} makes one from finite outputs",
            "backward": f"backward makes one from a finite loss, first in the gradient of {self.name}",
            "update": f"the optimizer makes one in {self.name}, from finite gradients",
        }[self.maker]
        whose = "the baseline's loss" if self.side == "baseline" else "the loss"
        return f"{whose} becomes NaN or infinite, and the first such value is in step {self.step}: {made}"
