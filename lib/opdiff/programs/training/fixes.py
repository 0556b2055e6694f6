"""The changes to a training script that `locate` can advise."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Voice
from ...core.words import count
from ...models.result.fixes import Fix, Side
from .clipping import ClipKind

_SHOWN_DIGITS = 6  # which hides what float32 adds to a typed number


def shown(value: float | bool | str) -> str:
    """A setting as its user would type it."""
    if isinstance(value, bool | str):
        return repr(value)
    return f"{value:.{_SHOWN_DIGITS}g}".replace("e-0", "e-")


@dataclass(frozen=True)
class SetOptimizerArgument(Fix):
    argument: str
    value: float | bool
    side: Side = "other"

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        owner = "the optimizer's" if self.side == "other" else "the baseline's"
        return f"set {owner} {self.argument} to {shown(self.value)}"


@dataclass(frozen=True)
class UseOptimizer(Fix):
    name: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"use {self.name}"


@dataclass(frozen=True)
class StopCycling(Fix):
    momentum: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "give the baseline's scheduler cycle_momentum=False, "
            f"and its optimizer a momentum of {shown(self.momentum)}"
        )


@dataclass(frozen=True)
class MoveEpsilon(Fix):
    argument: str
    nearest: float | None  # the value that has the same effect on a vanishing gradient

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        exact = "write the baseline's rule as an optimizer of your own"
        if self.nearest is None:
            return f"make {self.argument} negligible on both sides, or {exact}, since no argument moves it"
        return f"set {self.argument} to {shown(self.nearest)}, which comes near; for an exact match, {exact}"


@dataclass(frozen=True)
class DropMomentumOrSchedule(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "use no momentum or a constant learning rate on both sides, since no argument changes this"


@dataclass(frozen=True)
class ShiftScheduler(Fix):
    ahead: int

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        calls = "call" if abs(self.ahead) == 1 else count(abs(self.ahead), "call")
        if self.ahead > 0:
            return (
                "step the scheduler only after the optimizer: "
                f"drop the {calls} of its step() that comes before"
            )
        return (
            f"add {'one ' if self.ahead == -1 else ''}{calls} "
            "of the scheduler's step() before the first update"
        )


@dataclass(frozen=True)
class StepScheduler(Fix):
    every: int

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "call the scheduler's step() "
            f"{'after every update' if self.every == 1 else f'once in {self.every} updates'}"
        )


@dataclass(frozen=True)
class FollowSchedule(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "give the optimizer the baseline's scheduler, and call its step() where the baseline does"


@dataclass(frozen=True)
class SetGroupRate(Fix):
    factor: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"set the learning_rate of their group or ParamAttr to {shown(self.factor)}, "
            "since Paddle takes it as a factor"
        )


@dataclass(frozen=True)
class ScaleRate(Fix):
    argument: str
    factor: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"multiply {self.argument} by {shown(self.factor)}"


@dataclass(frozen=True)
class MatchSchedule(Fix):
    step: int
    rate: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"check the scheduler's arguments: step {self.step} needs a rate of {shown(self.rate)}"


@dataclass(frozen=True)
class SelectDecay(Fix):
    decay: float
    by_function: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.by_function:
            return (
                f"have AdamW's apply_decay_param_fun return {bool(self.decay)} for these parameters; "
                "it is given each one's .name, such as linear_0.w_0"
            )
        return f"put these parameters in a group with weight_decay={float(shown(self.decay))}"


@dataclass(frozen=True)
class ClipAs(Fix):
    framework: str
    kind: ClipKind
    limit: float
    order: float
    fits_grad_clip: bool  # Paddle's optimizer can do it

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        limit = shown(self.limit)
        if self.kind == "factor":
            return f"multiply the gradients by {limit} before the step, and do nothing else to them"
        if self.framework == "paddle" and self.fits_grad_clip:
            name = {"global": "ClipGradByGlobalNorm", "tensor": "ClipGradByNorm", "value": "ClipGradByValue"}
            return f"clip with the optimizer's grad_clip=paddle.nn.{name[self.kind]}({limit})"
        function = f"{self.framework}.nn.utils.clip_grad_{'value' if self.kind == 'value' else 'norm'}_"
        order = "" if self.order == 2 else f", norm_type=float('{shown(self.order)}')"
        if self.kind == "tensor":
            return f"clip with {function}(parameter, {limit}{order}) for each parameter, before the step"
        return f"clip only with {function}(parameters, {limit}{order}), before the step"


@dataclass(frozen=True)
class ClipOverSameParameters(Fix):
    framework: str
    limit: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        call = f"{self.framework}.nn.utils.clip_grad_norm_(parameters, {shown(self.limit)})"
        return f"clip only with {call} before the step, over the parameters that the baseline clips together"


@dataclass(frozen=True)
class RemoveClipping(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "leave the gradients as backward gives them"


@dataclass(frozen=True)
class UnscaleFirst(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "call the scaler's unscale_(optimizer) before you clip"


@dataclass(frozen=True)
class ClearTo(Fix):
    framework: str
    to_zeros: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.framework == "paddle":
            return f"clear the gradients with clear_grad(set_to_zero={self.to_zeros})"
        return f"clear the gradients with zero_grad(set_to_none={not self.to_zeros})"


@dataclass(frozen=True)
class ChangeMembers(Fix):
    adds: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "give these parameters to the optimizer"
            if self.adds
            else "leave these parameters out of the optimizer"
        )


@dataclass(frozen=True)
class StepAfter(Fix):
    passes: int

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        when = "every backward pass" if self.passes == 1 else f"every {self.passes} backward passes"
        return f"step the optimizer, and clear the gradients, after {when}"


@dataclass(frozen=True)
class KeepOptimizerState(Fix):
    is_at_start: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_at_start:
            return "load the optimizer's state with the weights"
        return "make the optimizer once, before the loop"


@dataclass(frozen=True)
class SetLossScale(Fix):
    scale: float

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"give the loss scaler the baseline's settings, so that its scale is {shown(self.scale)} there"


# Gradients


@dataclass(frozen=True)
class ClearGradients(Fix):
    framework: str
    clears: bool = True

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        call = "optimizer.clear_grad()" if self.framework == "paddle" else "optimizer.zero_grad()"
        return (
            f"call {call} between each step and the next backward()"
            if self.clears
            else f"call {call} only where the baseline clears"
        )


@dataclass(frozen=True)
class ClearAtOtherTime(Fix):
    has_too_many: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.has_too_many:
            return "clear these gradients just before their own backward(), since another loss's adds to them"
        return "clear the gradients only once for each step, and not between the passes that it adds up"


@dataclass(frozen=True)
class CallInEachStep(Fix):
    function: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"call {'loss' if self.function == 'backward' else 'optimizer'}.{self.function}() in each step"


@dataclass(frozen=True)
class SetFrozenFlag(Fix):
    framework: str
    is_trainable: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.framework == "paddle":
            return f"set stop_gradient = {not self.is_trainable} on these parameters"
        return f"set requires_grad = {self.is_trainable} on these parameters"


@dataclass(frozen=True)
class MatchDetaching(Fix):
    is_cut_here: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_cut_here:
            return (
                "remove the detach(), no_grad() or conversion that lies between these parameters and the loss"
            )
        return "detach what these parameters compute where the baseline does"


@dataclass(frozen=True)
class ScaleLoss(Fix):
    factor: float
    function: str = ""  # of the one term among several

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"multiply {f'the term {self.function}' if self.function else 'the loss'} "
            f"by {shown(self.factor)} before backward()"
        )


@dataclass(frozen=True)
class ShareParameter(Fix):
    shares: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.shares:
            return "use one parameter in both layers, and not a copy of its values"
        return "give each of the layers a parameter of its own"


# Losses


@dataclass(frozen=True)
class SetLossArgument(Fix):
    argument: str
    value: float | bool | str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"give the loss {self.argument}={shown(self.value)}"


@dataclass(frozen=True)
class MatchLossWeights(Fix):
    argument: str
    is_wanted: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"give the loss the baseline's {self.argument}"
            if self.is_wanted
            else f"give the loss no {self.argument}"
        )


@dataclass(frozen=True)
class AverageOverKept(Fix):
    over_kept: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        labels = "the labels that are not ignored" if self.over_kept else "all labels"
        return f"use reduction='sum', and divide by the number of {labels}"


@dataclass(frozen=True)
class MatchLabels(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "prepare the labels as the baseline does"


@dataclass(frozen=True)
class ReshapeLabels(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "give the labels the shape of the prediction"


@dataclass(frozen=True)
class UseLoss(Fix):
    function: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"use {self.function}"


@dataclass(frozen=True)
class DropActivation(Fix):
    activation: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"give the loss the model's output, without the {self.activation}"
