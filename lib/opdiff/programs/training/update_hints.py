"""What is known about a difference in the update, as fields, with the words and the fix for each.

Places whose hints are equal are merged, so a hint holds only what its words show. Steps count from 0.
"""

from dataclasses import dataclass
from typing import Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import count, listing, number
from ...models.result.fixes import Fix, Side
from ...models.result.hints import SIDE_NAMES, Hint
from . import dialects, fixes
from .clipping import ClipKind
from .fixes import shown
from .rules import EpsilonAt, Family

DecayKind = Literal["decoupled", "l2", "l1"]

_EPSILON: dict[EpsilonAt, str] = {
    "outside": "outside the root",
    "inside": "inside the root",
    "uncorrected": "added before the bias correction",
    "gradient": "added to the gradient's size",
    "memory": "added to the remembered maximum in every step",
}
_DECAYS: dict[DecayKind, str] = {
    "decoupled": "decoupled, as in AdamW",
    "l2": "added to the gradient",
    "l1": "added to the gradient as L1",
}


@dataclass(frozen=True)
class OtherOptimizer(Hint):
    topic = "the optimizer"
    name: str
    expected: str  # in the baseline's framework
    wanted: str  # the same rule in this side's

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the weights move as under {self.name}, where the baseline's move as under {self.expected}"

    def fix(self) -> Fix:
        return fixes.UseOptimizer(self.wanted)


@dataclass(frozen=True)
class OtherOptimizerArgument(Hint):
    topic = "the optimizer's setting"
    framework: str
    baseline_framework: str
    family: Family
    field: str  # of `Rule`
    value: float | bool
    expected: float | bool
    is_cycled: bool = False  # the baseline's changes from step to step, and this side's does not

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own = dialects.argument(self.framework, self.family, self.field)
        theirs = dialects.argument(self.baseline_framework, self.family, self.field) or own
        if not own:
            return (
                f"the baseline's {theirs} is {shown(self.expected)}, and this optimizer has no such argument"
            )
        if self.is_cycled:
            cycled = "as PyTorch's OneCycleLR and CyclicLR do by default"
            return (
                f"{own} stays at {shown(self.value)}, "
                f"where the baseline changes {theirs} in each step, {cycled}"
            )
        return f"{own} is {shown(self.value)}, where the baseline's {theirs} is {shown(self.expected)}"

    def fix(self) -> Fix:
        own = dialects.argument(self.framework, self.family, self.field)
        if not own:
            theirs = dialects.argument(self.baseline_framework, self.family, self.field)
            return fixes.SetOptimizerArgument(theirs, self.value, "baseline")
        if self.is_cycled:
            return fixes.StopCycling(self.value)
        if (self.framework, self.family, self.field, self.value) == ("paddle", "sgd", "momentum", 0):
            return fixes.UseOptimizer(f"Momentum with momentum={shown(self.expected)}")
        return fixes.SetOptimizerArgument(own, self.expected)


@dataclass(frozen=True)
class EpsilonElsewhere(Hint):
    topic = "the place of epsilon"
    optimizer: str
    argument: str
    place: EpsilonAt
    expected: EpsilonAt
    epsilon: float
    expected_epsilon: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own = f"{self.optimizer}'s {self.argument} of {shown(self.epsilon)} is {_EPSILON[self.place]}"
        return f"{own}, where the baseline's of {shown(self.expected_epsilon)} is {_EPSILON[self.expected]}"

    def fix(self) -> Fix:
        power = {("inside", "outside"): 2.0, ("outside", "inside"): 0.5}.get((self.place, self.expected))
        nearest = self.expected_epsilon**power if power else None
        if nearest is not None and shown(nearest) == shown(self.epsilon):
            nearest = None
        return fixes.MoveEpsilon(self.argument, nearest)


@dataclass(frozen=True)
class RateInMomentum(Hint):
    topic = "the momentum"
    is_here: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        inside, outside = "keeps each step at its own learning rate", "is scaled by the present learning rate"
        own, theirs = (inside, outside) if self.is_here else (outside, inside)
        return f"the momentum {own}, where the baseline's {theirs}, so they part when the rate changes"

    def fix(self) -> Fix:
        return fixes.DropMomentumOrSchedule()


@dataclass(frozen=True)
class OtherGradientFactor(Hint):
    topic = "the optimizer"
    factor: float
    expected: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own = f"the optimizer multiplies the gradients by {shown(self.factor)}"
        return f"{own}, where the baseline's does by {shown(self.expected)} (maximize, or rescale_grad)"


# The learning rate


@dataclass(frozen=True)
class RateShifted(Hint):
    topic = "the learning rate"
    ahead: int  # steps. It is negative for a rate that lags

    def words(self, voice: Voice = OWN_VOICE) -> str:
        steps = "one step" if abs(self.ahead) == 1 else count(abs(self.ahead), "step")
        return f"the learning rate is {steps} {'ahead of' if self.ahead > 0 else 'behind'} the baseline's"

    def fix(self) -> Fix:
        return fixes.ShiftScheduler(self.ahead)


@dataclass(frozen=True)
class RatePaced(Hint):
    topic = "the learning rate"
    every: int
    slower: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        slow, fast = f"once in {self.every} steps", "in every step"
        own, theirs = (slow, fast) if self.slower == "other" else (fast, slow)
        return f"the learning rate's schedule advances {own}, where the baseline's advances {theirs}"

    def fix(self) -> Fix:
        return fixes.StepScheduler(1 if self.slower == "other" else self.every)


@dataclass(frozen=True)
class RateStuck(Hint):
    topic = "the learning rate"
    rate: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the learning rate stays at {shown(self.rate)}, where the baseline's follows a schedule"

    def fix(self) -> Fix:
        return fixes.FollowSchedule()


@dataclass(frozen=True)
class GroupRateMultiplies(Hint):
    topic = "the learning rate"
    stated: float  # for the group
    rate: float  # that results, in the first step
    wanted: float  # the factor that would give the baseline's

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"their own learning_rate of {shown(self.stated)} multiplies the optimizer's, which gives "
            f"{shown(self.rate)}, where the baseline's rate is {shown(self.rate * self.wanted / self.stated)}"
        )

    def fix(self) -> Fix:
        return fixes.SetGroupRate(self.wanted)


@dataclass(frozen=True)
class OtherRate(Hint):
    topic = "the learning rate"
    argument: str
    step: int
    rate: float
    expected: float
    is_proportional: bool  # in every step

    def words(self, voice: Voice = OWN_VOICE) -> str:
        rates = f"is {shown(self.rate)}, where the baseline's is {shown(self.expected)}"
        if self.is_proportional:
            return f"the learning rate {rates}, and it keeps that ratio in every step"
        return f"the learning rate follows another schedule: in step {self.step} it {rates}"

    def fix(self) -> Fix:
        if self.is_proportional:
            return fixes.ScaleRate(self.argument, self.expected / self.rate)
        return fixes.MatchSchedule(self.step, self.expected)


# Decay and clipping


@dataclass(frozen=True)
class OtherDecay(Hint):
    topic = "the weight decay"
    framework: str
    family: Family
    kind: DecayKind
    decay: float
    expected_kind: DecayKind
    expected: float
    is_selective: bool  # the side that does not decay these parameters does decay others

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = f"weight_decay {shown(self.decay)}", f"weight_decay {shown(self.expected)}"
        subject = "these parameters" if self.is_selective else "the parameters"
        if not self.expected:
            return f"{subject} are decayed here ({own}), and not in the baseline"
        if not self.decay:
            return (
                f"{subject} are decayed in the baseline ({theirs}, "
                f"{_DECAYS[self.expected_kind]}), and not here"
            )
        if self.kind == self.expected_kind:
            return f"weight_decay is {shown(self.decay)}, where the baseline's is {shown(self.expected)}"
        return (
            f"{own} is {_DECAYS[self.kind]}, where the baseline's {theirs} is {_DECAYS[self.expected_kind]}"
        )

    def fix(self) -> Fix | None:
        if self.is_selective:
            by_function = self.framework == "paddle" and "decoupled" in (self.kind, self.expected_kind)
            return fixes.SelectDecay(self.expected, by_function)
        if not self.expected or (self.decay and self.kind == self.expected_kind):
            return fixes.SetOptimizerArgument("weight_decay", self.expected)
        if self.family == "adam" and self.expected_kind != "l1":
            name = dialects.class_name(self.framework, "adam", is_decoupled=self.expected_kind == "decoupled")
            return fixes.UseOptimizer(f"{name} with weight_decay={shown(self.expected)}")
        return (
            fixes.SetOptimizerArgument("weight_decay", self.expected) if self.expected_kind == "l2" else None
        )


@dataclass(frozen=True)
class Clipping(Fact):
    """One thing that is done to the gradients before the rule."""

    kind: ClipKind
    limit: float
    lower: float | None = None
    order: float = 2.0
    is_before_unscaling: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        limit, norm = shown(self.limit), "norm" if self.order == 2 else f"norm of order {shown(self.order)}"
        done = {
            "global": f"clips the global {norm} to {limit}",
            "tensor": f"clips each tensor alone to a {norm} of {limit}",
            "value": f"clips each value to between {shown(self.lower or -self.limit)} and {limit}",
            "factor": f"multiplies the gradients by {limit}",
        }[self.kind]
        return f"{done} before the loss scaler has unscaled them" if self.is_before_unscaling else done


@dataclass(frozen=True)
class OtherClipping(Hint):
    topic = "the clipping"
    framework: str
    clips: tuple[Clipping, ...]
    expected: tuple[Clipping, ...]
    has_groups: bool  # this side's parameters are in several groups or optimizers

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = (
            listing(clip.words(voice) for clip in each) if each else "leaves the gradients as they are"
            for each in (self.clips, self.expected)
        )
        return f"it {own}, where the baseline {theirs}"

    def fix(self) -> Fix | None:
        if any(clip.is_before_unscaling for clip in self.clips):
            return fixes.UnscaleFirst()
        match self.expected:
            case []:
                return fixes.RemoveClipping()
            case [clip] if not clip.is_before_unscaling and clip.lower is None:
                is_plain = clip.order == 2 and not (self.has_groups and clip.kind == "global")
                return fixes.ClipAs(self.framework, clip.kind, clip.limit, clip.order, is_plain)
        return None


@dataclass(frozen=True)
class HiddenAtFirst(Hint):
    optimizer: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.optimizer} hides this in the first step, which does not depend on the gradients' size"


@dataclass(frozen=True)
class OtherNorm(Hint):
    """Both sides clip a global norm to the same limit."""

    topic = "the clipping"
    framework: str
    limit: float
    reason: Literal["groups", "members", "added"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = (
            ("the baseline", "this side") if self.framework == "paddle" else ("this side", "the baseline")
        )
        why = {
            "groups": f"{theirs} takes it for each group of parameters apart, as Paddle's grad_clip does",
            "members": "they take it over other parameters",
            "added": f"{own} adds 1e-6 to it, as clip_grad_norm_ does, which matters for so small a norm",
        }[self.reason]
        return f"both sides clip the global norm to {shown(self.limit)}, but {why}"

    def fix(self) -> Fix | None:
        if self.framework != "paddle" and self.reason == "added":
            return None
        return fixes.ClipOverSameParameters(self.framework, self.limit)


# Which steps are taken


@dataclass(frozen=True)
class MovesWithoutGradient(Hint):
    topic = "the clearing of gradients"
    framework: str
    mover: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        zeros, none = (
            "cleared to zeros, so that momentum and decay still move it",
            "None, so that it is passed over",
        )
        own, theirs = (zeros, none) if self.mover == "other" else (none, zeros)
        return (
            "in a step that does not use a parameter, "
            f"its gradient is {own}, where the baseline's is {theirs}"
        )

    def fix(self) -> Fix:
        return fixes.ClearTo(self.framework, to_zeros=self.mover == "baseline")


@dataclass(frozen=True)
class NotInOptimizer(Hint):
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.side == "other":
            return "these parameters get gradients, but no optimizer updates them, as the baseline's does"
        return "these parameters are updated here, and no optimizer of the baseline's updates them"

    def fix(self) -> Fix:
        return fixes.ChangeMembers(adds=self.side == "other")


@dataclass(frozen=True)
class StartsAfresh(Hint):
    topic = "the optimizer's state"
    side: Side
    is_at_start: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        fresh, going = "starts with an empty state", "resumes from a saved state"
        if not self.is_at_start:
            fresh, going = "starts again with an empty state", "keeps its state"
        own, theirs = (fresh, going) if self.side == "other" else (going, fresh)
        return f"the optimizer {own}, where the baseline's {theirs}"

    def fix(self) -> Fix | None:
        return fixes.KeepOptimizerState(self.is_at_start) if self.side == "other" else None


@dataclass(frozen=True)
class ChangedBetweenSteps(Hint):
    side: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"only {SIDE_NAMES[self.side]} changes these weights between its optimizer's steps"


@dataclass(frozen=True)
class StepSkipped(Hint):
    topic = "the loss scale"
    side: Side
    step: int
    scale: float
    expected_scale: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        scales = f"the loss scale is {shown(self.scale)}, and the baseline's {shown(self.expected_scale)}"
        return f"only {SIDE_NAMES[self.side]} skips step {self.step}, since its gradients overflow: {scales}"

    def fix(self) -> Fix:
        return fixes.SetLossScale(self.expected_scale)


@dataclass(frozen=True)
class UnknownUpdate(Hint):
    """The updates differ, and at least one side follows no known rule."""

    name: str  # of the optimizer's class. Empty for an update by hand
    expected: str
    unknown: tuple[Side, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = {"baseline": self.expected, "other": self.name}
        unknown = listing(names[side] or "the update by hand" for side in self.unknown)
        return f"the same gradients give another update, and no rule that opdiff knows reproduces {unknown}"


@dataclass(frozen=True)
class TwoUpdates(Hint):
    """One element's update on each side, where they are furthest apart."""

    update: float
    expected: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"one weight moves by {number(self.update)}, for the baseline's {number(self.expected)}"
