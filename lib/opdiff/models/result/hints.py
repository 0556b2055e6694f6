"""The hints of a place: what is known about its cause, as fields, with the words for each.

To add a kind of hint, add a class here, and make one where the difference is found: in `explanation/` for two
models, or in `exports/` for one model on two routes. Saving and showing it need nothing more.

Places whose hints are equal are merged into one. So a hint holds only the fields that its words show.
In those words, "it" is the other model's layer. Hints about weights are in `analysis/facts/weights.py`,
since `compare` gives them too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...analysis.facts.weights import WeightFact
from ...core.words import count, listing, number
from ..request.pairs import output_name
from . import fixes
from .fixes import Fix, Side
from .survey import abridged

HowItStops = Literal["raises", "crashes", "hangs"]
Element = Literal["NaN", "+inf", "-inf", "finite"]
SIDE_NAMES: dict[Side, str] = {"baseline": "the baseline", "other": "the other side"}

_MOST_CALLS_NAMED = 10


@dataclass(frozen=True)
class Hint(Fact):
    """One thing that is known about the cause of a place."""

    topic: ClassVar[str] = ""  # what differs, such as "the learning rate", if a headline can say that

    def fix(self) -> Fix | None:
        """What to change, if this kind of hint knows that."""
        return None


@dataclass(frozen=True)
class Reported(Hint):
    """Text that is quoted from elsewhere, such as a framework's error or the source of a call."""

    text: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return self.text


# A side that gives no result


@dataclass(frozen=True)
class Stops(Hint):
    """The code gives no result at all."""

    how: HowItStops
    detail: str  # the error, or the signal


@dataclass(frozen=True)
class LayerStops(Stops):
    is_backward: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        subject = "its backward pass" if self.is_backward else "it"
        return f"{subject} {self.how}: {self.detail}"


@dataclass(frozen=True)
class SideStops(Stops):
    side: str  # a target, or a model on a target
    while_built: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        when = " while it is built" if self.while_built else ""
        return f"{self.side} {self.how}{when}: {self.detail}"


# The layer's class, arguments and mode


@dataclass(frozen=True)
class OtherLayerKind(Hint):
    actual: str
    expected: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it is a {self.actual}, where the baseline has a {self.expected}"

    def fix(self) -> Fix:
        return fixes.ReplaceLayer(self.actual, self.expected)


@dataclass(frozen=True)
class OtherArgument(Hint):
    """An argument of a layer or of a function differs. Each field is source text, such as `eps=1e-05`."""

    actual: str  # empty if only the baseline has the argument
    expected: str  # empty if only the other side has it
    wanted: str = ""  # the other side's argument as it would match the baseline, if that is known

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.actual and self.expected:
            return f"{self.actual}, where the baseline has {self.expected}"
        if self.actual:
            return f"{self.actual}, which is not its default, and which the baseline does not have"
        return f"the baseline has {self.expected}, which is not its default, and which this does not have"

    def fix(self) -> Fix | None:
        return fixes.SetArgument(self.wanted) if self.wanted else None


@dataclass(frozen=True)
class OtherMomentum(Hint):
    """Two batch norms move their running statistics at different rates."""

    actual: float  # the share that a new batch gets
    expected: float
    states_the_rest: bool  # the other side's argument is the share that the old statistics keep, as in Paddle

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"a new batch counts {self.actual:g} ({self._argument(self.actual)}), "
            f"and in the baseline {self.expected:g}"
        )

    def fix(self) -> Fix:
        return fixes.SetArgument(self._argument(self.expected))

    def _argument(self, share: float) -> str:
        return f"momentum={1 - share if self.states_the_rest else share:g}"


@dataclass(frozen=True)
class OtherMode(Hint):
    """One side's layer is in training mode, and the other's is in eval mode."""

    training: Side
    has_dropout: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        effect = ", so dropout is on" if self.has_dropout else ""
        if self.training == "other":
            return f"it is in training mode{effect}, and the baseline is in eval mode; call eval()"
        return f"the baseline is in training mode{effect}, and this is in eval mode"

    def fix(self) -> Fix:
        return fixes.CallEval((self.training,))


@dataclass(frozen=True)
class BothDropOut(Hint):
    """Both layers are in training mode, and their random numbers cannot be shared."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "dropout is on: both sides are in training mode, and draw their own random numbers; call eval()"
        )

    def fix(self) -> Fix:
        return fixes.CallEval(("baseline", "other"))


@dataclass(frozen=True)
class InnerLayerTrains(Hint):
    """A layer without a pair, inside this one, is in training mode."""

    side: Side
    path: str
    has_dropout: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        owner = "the baseline's" if self.side == "baseline" else "its"
        effect = ", so dropout is on" if self.has_dropout else ""
        return f"{owner} {self.path} is in training mode{effect}; call eval()"

    def fix(self) -> Fix:
        return fixes.CallEval((self.side,))


# What the layer is given


@dataclass(frozen=True)
class MovedAxes(Hint):
    """The layer's input has the baseline's values, with the axes in another order."""

    axes: tuple[int, ...]
    # If both layers are told to expect the same order all the same, the argument of each as source text.
    actual: str = ""
    expected: str = ""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        moved = f"its input is the baseline's with the axes in the order {list(self.axes)}"
        if not self.actual:
            return moved
        return f"{moved}, yet {self.actual} expects what the baseline's {self.expected} does"


@dataclass(frozen=True)
class OtherMask(Hint):
    slot: str  # the argument's name or position

    def words(self, voice: Voice = OWN_VOICE) -> str:
        argument = f"argument {self.slot}" if self.slot.isdigit() else self.slot
        return f"its mask ({argument}) differs from the baseline's"


@dataclass(frozen=True)
class InputsInAnotherOrder(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the inputs reach forward in another order than the baseline's: name them as forward does"

    def fix(self) -> Fix:
        return fixes.NameTheInputs()


# The layer's own code. A call is held as its source text, with x, y and so on for its tensors.


@dataclass(frozen=True)
class OtherCall(Hint):
    actual: str
    expected: str
    source: str  # the line of the baseline's call

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it calls {self.actual}, where the baseline calls {self.expected} at {self.source}"


@dataclass(frozen=True)
class SameCall(Hint):
    """Both sides spell the call alike, so the difference is in its operands or in the framework."""

    call: str
    source: str  # the line of the baseline's call

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it calls {self.call}, and so does the baseline at {self.source}"


@dataclass(frozen=True)
class ExtraCall(Hint):
    call: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it calls {self.call}, which matches nothing in the baseline"


@dataclass(frozen=True)
class MissingCall(Hint):
    call: str
    before: str = ""  # the line at which the other side hands the tensor to a layer

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = f" before {self.before}" if self.before else ""
        return f"the baseline calls {self.call} here, and the other side does not{where}"


@dataclass(frozen=True)
class DropoutIgnoresMode(Hint):
    """A dropout function is on, although the layer that calls it is in eval mode."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "dropout is on: this call has training=True; pass training=self.training"

    def fix(self) -> Fix:
        return fixes.SetArgument("training=self.training")


@dataclass(frozen=True)
class OperandDiffers(Hint):
    """The call is right, and one of its operands holds values that the baseline never had."""

    source: str  # the line at which they are first seen
    layer: str  # that runs this line, if it is another

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = f"{self.layer}, at {self.source}" if self.layer else self.source
        return f"one operand already differs, and comes from {where}"


@dataclass(frozen=True)
class OtherPart(Hint):
    """The call is right, and is given the wrong one of the parts that a tensor was split into."""

    split: str
    source: str
    actual: int
    expected: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = f" at {self.source}" if self.source else ""
        given = f"it is given part {self.actual} of {voice.code(self.split)}{where}"
        return f"{given}, where the baseline's call is given part {self.expected}"


@dataclass(frozen=True)
class ShiftedIntegers(Hint):
    """Both sides give one function the same integers, and one side has moved them forward by a position."""

    shifts: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        who, other = ("the baseline", "this side") if self.shifts == "baseline" else ("it", "the baseline")
        return f"{who} shifts the labels or indices by one position, and {other} does not"


@dataclass(frozen=True)
class OnlyMaskedPositions(Hint):
    mask: str  # the name of the model's input
    value: int  # that it has at those positions

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.value == 0 and "mask" in self.mask.lower():
            return f"the outputs differ only at positions that {self.mask} excludes, where it is 0"
        return f"the outputs differ only at positions where {self.mask} is {self.value}"


@dataclass(frozen=True)
class SwappedArguments(Hint):
    first: int
    second: int
    source: str  # the line that calls the layer

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the call at {self.source} has its arguments {self.first} and {self.second} swapped"


@dataclass(frozen=True)
class CallsInAnotherOrder(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "that layer gets the baseline's inputs in another order of calls"


@dataclass(frozen=True)
class UntracedInput(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "its input already differs, and is a weight, a constant, or the work of untraced code"


@dataclass(frozen=True)
class MayLieLater(Hint):
    sources: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"the two are written differently here, so the mistake may also lie at {', '.join(self.sources)}"
        )


@dataclass(frozen=True)
class LaterArgument(Hint):
    """A second mistake, in a later call before the next layer."""

    function: str
    source: str
    argument: OtherArgument

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"also {self.function} at {self.source}: {self.argument.words(voice)}"

    def fix(self) -> Fix | None:
        return fixes.SetArgument(self.argument.wanted, self.source) if self.argument.wanted else None


@dataclass(frozen=True)
class OtherOrder(Hint):
    """The values are the baseline's, and only their order differs."""

    by_operands: bool = False  # both sides make the same call, such as a concatenation

    def words(self, voice: Voice = OWN_VOICE) -> str:
        advice = ": see the order of its operands" if self.by_operands else ""
        return f"the values are the baseline's, in another order{advice}"


@dataclass(frozen=True)
class OtherMoves(Hint):
    """The last calls with which each side reshapes or transposes those values."""

    actual: tuple[str, ...]
    expected: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = (", then ".join(calls) or "nothing" for calls in (self.actual, self.expected))
        return f"it calls {actual}, where the baseline calls {expected}"


@dataclass(frozen=True)
class AtCall(Hint):
    """Another hint, which is about a layer that this one calls."""

    source: str
    hint: Hint

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"at the call on {self.source}, {self.hint.words(voice)}"


@dataclass(frozen=True)
class PassesOtherTensor(Hint):
    """A tensor differs where it meets a layer that this one calls, and no function is known to cause that."""

    kind: str  # the class of that layer
    source: str
    is_backward: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        what = "the gradient that it hands back to" if self.is_backward else "what it passes to"
        return f"{what} the {self.kind} at {self.source} differs"


# The backward pass


@dataclass(frozen=True)
class PassesNoGradientBack(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "no gradient goes back through this call"

    def fix(self) -> Fix:
        return fixes.KeepTheGradient()


@dataclass(frozen=True)
class ChangesTheGradient(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the gradient that it gets is the baseline's, and the one that it hands back is not"


@dataclass(frozen=True)
class NoGradientArrives(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "no gradient comes back here, where the baseline gets one: look for a detach"


@dataclass(frozen=True)
class OutputNeedsNoGradient(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "its output needs no gradient, where the baseline's does"


@dataclass(frozen=True)
class FrozenOnOneSide(Hint):
    weight: str
    frozen: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.frozen == "other":
            return f"its {self.weight} is frozen, and the baseline's is trained"
        return f"its {self.weight} is trained, and the baseline's is frozen"

    def fix(self) -> Fix:
        return fixes.SetTrainable(self.weight, is_trained=self.frozen == "other")


@dataclass(frozen=True)
class FrozenWeight(Hint):
    """The baseline does not train the weight either. Some backward kernels go wrong only then."""

    weight: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} is frozen"


# The tensor that differs


@dataclass(frozen=True)
class LayerTensorDiffers(Hint):
    """No reason is known, so the hint only names the tensor."""

    tensor: Literal["output", "gradient of input", "gradient of weight"]
    weight: str = ""
    kind: str = ""  # the layer's class, if it holds no other layers

    def words(self, voice: Voice = OWN_VOICE) -> str:
        subject = "its output"
        if self.tensor != "output":
            subject = f"the gradient of its {self.weight or 'input'}"
        if self.kind:
            return f"{subject} differs, though no argument or weight of this {self.kind} is known to"
        return f"{subject} differs"


@dataclass(frozen=True)
class LayerTensorShape(Hint):
    role: str  # input, output, buffer or parameter
    actual: tuple[int, ...]
    expected: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = list(self.actual), list(self.expected)
        return f"its {self.role} has the shape {actual}, where the baseline's has {expected}"


@dataclass(frozen=True)
class StateDiffers(Hint):
    role: Literal["buffer", "parameter"]
    name: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.role} {self.name} differs after the call"


@dataclass(frozen=True)
class NotFinite(Hint):
    """The first element that differs by being NaN or infinite."""

    actual: Element
    expected: Element

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"an element is {self.actual}, where the baseline's is {self.expected}"


@dataclass(frozen=True)
class Rearranged(Hint):
    """Two results of different shapes hold the same values."""

    axes: tuple[int, ...] = ()  # empty if a reshape alone turns one into the other

    def words(self, voice: Voice = OWN_VOICE) -> str:
        order = f"with the axes in the order {list(self.axes)}" if self.axes else "reshaped"
        return f"its values are the baseline's, {order}"

    def fix(self) -> Fix:
        return fixes.ReturnInBaselinesLayout()


@dataclass(frozen=True)
class LosesDigits(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the two agree in float64, so one of them loses its precision in the narrower dtype"


# A result of the whole model


@dataclass(frozen=True)
class ResultName(Fact):
    """Which of a model's results is meant."""

    role: Literal["output", "second output", "buffer", "parameter", "gradient"]
    key: str  # an output's key, a tensor's path, or the input or weight whose gradient it is

    def words(self, voice: Voice = OWN_VOICE) -> str:
        match self.role:
            case "output":
                return output_name(self.key)
            case "second output":
                return f"{output_name(self.key)} of a second call"
            case "gradient":
                return f"the gradient of {self.key}"
            case _:
                return f"the {self.role} {self.key}"


@dataclass(frozen=True)
class ResultDiffers(Hint):
    result: ResultName

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.result.words(voice)} differs"


@dataclass(frozen=True)
class ResultElementsDiffer(Hint):
    result: ResultName
    mismatched: int
    size: int
    largest: float | None  # None if a difference is NaN or infinite

    def words(self, voice: Voice = OWN_VOICE) -> str:
        largest = "NaN or infinity" if self.largest is None else number(self.largest, 2)
        elements = f"{self.mismatched:,} of {count(self.size, 'element')}"
        return f"{self.result.words(voice)} differs in {elements}, by up to {largest}"


@dataclass(frozen=True)
class ResultMissing(Hint):
    result: ResultName

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.result.words(voice)} is missing"


@dataclass(frozen=True)
class ResultShape(Hint):
    result: ResultName
    actual: tuple[int, ...]
    expected: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.result.words(voice)} has the shape {list(self.actual)}, "
            f"where the baseline's has {list(self.expected)}"
        )


@dataclass(frozen=True)
class ResultText(Hint):
    """At least one side gives text. The field of a side that gives numbers is None."""

    result: ResultName
    actual: str | None
    expected: str | None

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = ("numbers" if text is None else text for text in (self.actual, self.expected))
        return f"{self.result.words(voice)} is {actual}, where the baseline's is {expected}"


@dataclass(frozen=True)
class MoreResultsDiffer(Hint):
    results: tuple[ResultName, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"so do {abridged([result.words(voice) for result in self.results])}"


@dataclass(frozen=True)
class OnlyTheSecondCall(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the first call agrees, so look at what the model keeps from one call to the next"


@dataclass(frozen=True)
class UnstableResult(Hint):
    """The two agree in float64, and not in their own dtypes."""

    off: tuple[Side, ...]  # those that are far from their own result in float64

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.off:
            return "the two agree in float64, so rounding has tipped a value over a tie or a threshold"
        sides = listing(SIDE_NAMES[side] for side in self.off)
        return (
            f"the two agree in float64, and without it {sides} lost over half of the digits, or sat on a jump"
        )


@dataclass(frozen=True)
class LayersNotCompared(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the layers could not be compared, so the place is not known"


@dataclass(frozen=True)
class NoLayerShowsIt(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the search does not explain it: no layer differs so by itself"


# One model on two routes


@dataclass(frozen=True)
class OtherValues(Hint):
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} gives other values"


@dataclass(frozen=True)
class NotFiniteOnOneSide(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "NaN or infinity on one side only"


@dataclass(frozen=True)
class OtherResultCount(Hint):
    actual: int
    expected: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the number of results is {self.actual}, not {self.expected}"


@dataclass(frozen=True)
class OtherResultType(Hint):
    """A result has another dtype or another shape."""

    actual_dtype: str
    actual_shape: tuple[int, ...]
    expected_dtype: str
    expected_shape: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual = f"{self.actual_dtype}{list(self.actual_shape)}"
        return f"the result is {actual}, not {self.expected_dtype}{list(self.expected_shape)}"


@dataclass(frozen=True)
class OtherAnswerAgain(Hint):
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} gives another answer when it is run again"


@dataclass(frozen=True)
class OtherAnswerEachExport(Hint):
    """The part was exported again, and gave another result on the same inputs."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "its result changes from run to run, so its error is only that of this run"


@dataclass(frozen=True)
class OtherDistribution(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it draws from another distribution"


@dataclass(frozen=True)
class RoundsDifferently(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "the result sits on a tie or a jump, or is ill-conditioned, and the two sides round differently"
        )


@dataclass(frozen=True)
class ExportedInTraining(Hint):
    kind: str  # the layer's class

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.kind} is in training mode; call eval() before you export"

    def fix(self) -> Fix:
        return fixes.CallEval()


@dataclass(frozen=True)
class InItsTracing(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "no call or layer inside it does so alone, so look at how its own code is traced"


@dataclass(frozen=True)
class CallsTogether(Hint):
    """Only a run of calls shows the difference, as when a runtime fuses them."""

    names: tuple[str, ...]  # of the functions and layers

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"each agrees alone; the shortest run that shows it is {abridged(self.names, _MOST_CALLS_NAMED)}"
        )


@dataclass(frozen=True)
class OperatorsTogether(Hint):
    """Only a run of a saved model's operators shows the difference."""

    count: int
    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"only these {self.count} operators together show it, in {abridged(self.layers)}"


@dataclass(frozen=True)
class CannotRunAlone(Hint):
    """The run could not be shortened, because a part of it fails when it is cut out."""

    part: str
    why: Hint

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.part} cannot be run alone: {self.why.words(voice)}"


@dataclass(frozen=True)
class InputsNotComputed(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "neither target computes its inputs"


@dataclass(frozen=True)
class TakesAnObject(Hint):
    """A layer cannot be called from a case, since source text cannot stand for one of its arguments."""

    kind: str  # that argument's class

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it takes a {self.kind}"


@dataclass(frozen=True)
class NeverReturns(Hint):
    """A layer raises in the eager run, and the code around it catches that."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it raises"


@dataclass(frozen=True)
class HasNoTensors(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it takes or returns no tensor"


@dataclass(frozen=True)
class CuredWithoutPass(Hint):
    target: str
    name: str  # of the optimisation pass

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it agrees once {voice.target(self.target)} does without the pass {self.name}"

    def fix(self) -> Fix:
        return fixes.DeletePass(self.target, self.name)


@dataclass(frozen=True)
class NoPartShowsIt(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the search does not explain it: no part of the model shows it by itself"


def fix_for(causes: Iterable[Fact]) -> Fix | None:
    """What to change so that these causes go away, as far as they know it."""
    known: list[Fix | None] = []
    for cause in causes:
        if isinstance(cause, Hint):
            known.append(cause.fix())
        elif isinstance(cause, WeightFact):
            known.append(fixes.for_weight(cause))
    return fixes.combined([fix for fix in known if fix])
