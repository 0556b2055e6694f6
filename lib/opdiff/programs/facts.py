"""What recordings can show, beside the hints of `locate`. "It" is the other program's model."""

from dataclasses import dataclass
from typing import Literal

from ..analysis.facts import OWN_VOICE, Fact, Voice
from ..core.words import count, listing, number
from ..models.result.fixes import Fix, Side
from ..models.result.hints import Hint
from ..models.result.omissions import Omission
from ..models.result.survey import abridged
from ..worker.recording.stream import State
from .inputs import facts as of_inputs  # noqa: F401  so that all are defined when a result is loaded
from .summary import STOPPED

_UNTRACED = {
    "runtime": "the recording lacks its saved file",
    "compiled": "its functions were not traced, since the program compiles or scripts its code",
    "quantised": "it is quantised, so its functions were not traced",
    "unseen": "it calls operators directly, as an exported module does, so its functions were not traced",
    "subclass": "it uses a tensor subclass or a function mode, so its functions were not traced",
    "thread": "another thread's model was being traced at the time",
    "failed": "the recorder failed inside it",
}


def why_untraced(kind: str) -> str:
    return _UNTRACED.get(kind, "its functions were not traced")


# Inputs


@dataclass(frozen=True)
class InInput(Hint):
    """Names the input that the next hints are about, where a model has several."""

    name: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the input {self.name} differs"


@dataclass(frozen=True)
class Spread(Fact):
    dtype: str
    shape: tuple[int, ...]
    least: float
    most: float
    mean: float
    values: tuple[float, ...] = ()  # if there are only a few

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.values:
            return f"{self.dtype}{list(self.shape)} with [{', '.join(number(x, 8) for x in self.values)}]"
        values = f"from {number(self.least)} to {number(self.most)} with a mean of {number(self.mean)}"
        return f"{self.dtype}{list(self.shape)}" + (f" {values}" if all(self.shape) else "")


@dataclass(frozen=True)
class OtherData(Hint):
    actual: Spread
    expected: Spread

    def words(self, voice: Voice = OWN_VOICE) -> str:
        sides = f"it is {self.actual.words()}, and the baseline's is {self.expected.words()}"
        return f"it is given other data, and no known change accounts for that: {sides}"


@dataclass(frozen=True)
class PassInOrder(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "pass the inputs in the baseline's order"


@dataclass(frozen=True)
class MisplacedInput(Hint):
    source: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it has the values of the baseline's {self.source}: are they swapped?"

    def fix(self) -> Fix:
        return PassInOrder()


@dataclass(frozen=True)
class PassTheInput(Fix):
    name: str
    side: Side

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"give {'the baseline' if self.side == 'baseline' else 'the model'} its {self.name} too"


@dataclass(frozen=True)
class InputOnOneSide(Hint):
    name: str
    lacking: Side

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.lacking == "other":
            return f"it is not given the baseline's {self.name}"
        return f"it is given {self.name}, and the baseline is not"

    def fix(self) -> Fix:
        return PassTheInput(self.name, self.lacking)


# Weights, modes and results


@dataclass(frozen=True)
class LoadTheCheckpoint(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "load the baseline's weights, and check that the loader reports no missing key"


@dataclass(frozen=True)
class ManyWeightsDiffer(Hint):
    layers: int
    all_layers: int  # that have weights. 0 if that is not known

    def words(self, voice: Voice = OWN_VOICE) -> str:
        share = f"{self.layers} of its {self.all_layers}" if self.all_layers else str(self.layers)
        return f"{share} layers have weights that are unlike the baseline's: were they loaded?"

    def fix(self) -> Fix:
        return LoadTheCheckpoint()


@dataclass(frozen=True)
class NoWeightInCommon(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the two have no weight and no inner tensor in common: was the checkpoint loaded?"

    def fix(self) -> Fix:
        return LoadTheCheckpoint()


@dataclass(frozen=True)
class SetMode(Fix):
    """In a step of training, where the baseline's mode is the one that was meant."""

    training: bool
    layers: tuple[str, ...] = ()  # empty for the whole model

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        which = (
            f"the layer{'s' * (len(self.layers) > 1)} {abridged(self.layers)}" if self.layers else "the model"
        )
        return (
            f"call {'train' if self.training else 'eval'}() on {which} before this step, as the baseline does"
        )


@dataclass(frozen=True)
class OutputsDiffer(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "its outputs differ on equal inputs"


@dataclass(frozen=True)
class NotLookedInto(Hint):
    reason: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the layer is not known, since {self.reason}"


@dataclass(frozen=True)
class ReplaysAgree(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "the two models agree when they are run again here, and no recorded step accounts for it"


# Run-to-run variation


@dataclass(frozen=True)
class SeedTheGenerator(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "seed the framework's generator before this call, or draw the numbers once and give them to both"
        )


@dataclass(frozen=True)
class DrawsOtherNumbers(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it draws random numbers, and the two runs drew different ones"

    def fix(self) -> Fix:
        return SeedTheGenerator()


@dataclass(frozen=True)
class VariationBegins(Hint):
    """It serves as a note too, where the variation stays within rounding."""

    model: str
    call: int
    layer: str
    function: str
    source: str
    error: float
    kind: Literal["step", "draw", "operand"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = f"call {self.call} of {self.model}" + (f", in {self.layer}" if self.layer else "")
        function = f"{self.function} at {self.source}" if self.source else self.function
        how = {
            "step": "gives other results from bit-identical inputs",
            "draw": "draws other random numbers",
            "operand": "is given other values by code that was not traced",
        }[self.kind]
        error = number(self.error, 2)
        return f"Run-to-run variation begins in {where}: {function} {how}, with an error of {error}."


# The audit


@dataclass(frozen=True)
class KeepAllDigits(Fix):
    framework: str
    is_convolution: bool
    rounded_to: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.framework == "paddle":
            return f"run it with {voice.code('NVIDIA_TF32_OVERRIDE=0')} in the environment"
        if self.is_convolution and self.rounded_to == "TF32":
            return f"set {voice.code('torch.backends.cudnn.allow_tf32 = False')}"
        if self.is_convolution:
            return f"set {voice.code('torch.backends.mkldnn.conv.fp32_precision = ' + repr('ieee'))}"
        return f"call {voice.code('torch.set_float32_matmul_precision(' + repr('highest') + ')')}"


@dataclass(frozen=True)
class StepIsOff(Hint):
    recording: str
    device: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"in {self.recording}, on {self.device}, its result is further than rounding from that of a CPU "
            "in float64 on the same inputs"
        )


@dataclass(frozen=True)
class OperandsRounded(Hint):
    rounded_to: str
    framework: str
    is_convolution: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"rounding its operands to {self.rounded_to} gives that result"

    def fix(self) -> Fix:
        return KeepAllDigits(self.framework, self.is_convolution, self.rounded_to)


@dataclass(frozen=True)
class OnACpuHere(Hint):
    version: str
    is_the_same: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_the_same:
            return f"a CPU gives that result too in float32, with {self.version}"
        return f"a CPU does not give that result in float32, with {self.version}"


@dataclass(frozen=True)
class FileRunsOtherwise(Hint):
    recording: str
    device: str
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"in {self.recording}, on {self.device}, its outputs are further than rounding from those of "
            f"{voice.target(self.target)} on a CPU here"
        )


# Notes


@dataclass(frozen=True)
class AllCallsAgree(Fact):
    calls: int
    lines: tuple[str, ...]  # of each side's last call
    has_later_calls: bool  # that may not have been recorded

    def words(self, voice: Voice = OWN_VOICE) -> str:
        which = "The one model call agrees" if self.calls == 1 else f"All {self.calls} model calls agree"
        later = ", or in calls beyond those that were recorded" if self.has_later_calls else ""
        where = f", at {listing(self.lines)}" if self.lines else ""
        return f"{which}. Any difference between the programs lies after the last one{where}{later}."


@dataclass(frozen=True)
class HarmlessInput(Fact):
    model: str
    name: str
    changes: tuple[Hint, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        how = "; ".join(change.words(voice) for change in self.changes)
        which = f"input {self.name}" if self.name else "input"
        return f"The {which} of {self.model} differs, and that is not why any output does: {how}."


@dataclass(frozen=True)
class InputFollows(Fact):
    model: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.model} is given other data after an earlier call's outputs have differed, "
            "which may be the reason. Record again once that is mended."
        )


@dataclass(frozen=True)
class InTheReplay(Fact):
    """A note of the search. Its figures are those of the rebuilt models, and not of the recorded calls."""

    model: str
    note: Fact

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"In the replay of {self.model}: {self.note.words(voice)}"


@dataclass(frozen=True)
class PairedBySamples(Fact):
    model: str
    samples: tuple[int, int]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The two give {self.model} batches of other sizes, so its calls were paired by their samples. "
            f"The baseline has {self.samples[0]} of those, and the other side has {self.samples[1]}."
        )


@dataclass(frozen=True)
class Replayed(Fact):
    model: str
    targets: tuple[str, ...]  # with their versions

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.model} was rebuilt, and run again on one input on a CPU, with {listing(self.targets)}."


@dataclass(frozen=True)
class WarmUps(Fact):
    model: str
    recording: str
    calls: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.recording} begins with {count(self.calls, 'call')} of {self.model} "
            "that the other program does not make, as a warm-up does. The calls after that were paired."
        )


@dataclass(frozen=True)
class UnequalCalls(Fact):
    model: str
    counts: tuple[int, int]
    compared: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The baseline has {count(self.counts[0], 'call')} of {self.model}, and the other side has "
            f"{self.counts[1]}. They were compared as far as both go, in {count(self.compared, 'call')}."
        )


@dataclass(frozen=True)
class OutputsOnOneSide(Fact):
    model: str
    recording: str
    names: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        names = abridged(self.names)
        return f"Only in {self.recording} does {self.model} return {names}, so that was not compared."


@dataclass(frozen=True)
class LastPositions(Fact):
    model: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"One side has {self.model} give only the last positions of a sequence, as with a cache. "
            "Those were compared."
        )


@dataclass(frozen=True)
class NarrowSide(Fact):
    model: str
    precision: str
    error: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.model} computes in {self.precision} on one side or both, and its error of "
            f"{number(self.error, 2)} is what rounding to that gives."
        )


@dataclass(frozen=True)
class OtherDraws(Fact):
    model: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.model} draws other random numbers on each side, so it was compared on shared ones."


@dataclass(frozen=True)
class Audited(Fact):
    steps: int
    calls: int
    worst: float  # the largest relative error that is rounding
    draws: int  # steps, which cannot be repeated

    def words(self, voice: Voice = OWN_VOICE) -> str:
        draws = (
            f" Not repeated, since they draw random numbers: {count(self.draws, 'step')}."
            if self.draws
            else ""
        )
        return (
            f"{count(self.steps, 'step')} of {count(self.calls, 'call')} ran again on a CPU in float64. "
            f"The largest error that is only rounding is {number(self.worst, 2)}.{draws}"
        )


@dataclass(frozen=True)
class StepsNotKept(Fact):
    model: str
    calls: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"In {count(self.calls, 'later call')} of {self.model}, the values of the steps "
            "were not all kept, for their size. The same functions were audited in an earlier call."
        )


@dataclass(frozen=True)
class RunAsAWhole(Fact):
    model: str
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"A runtime shows no steps and has no float64, so {self.model} was run again as a whole, "
            f"on {voice.target(self.target)}."
        )


@dataclass(frozen=True)
class EndedBadly(Fact):
    recording: str
    code: int  # negative for a signal

    def words(self, voice: Voice = OWN_VOICE) -> str:
        how = f"was killed by signal {-self.code}" if self.code < 0 else f"ended with exit code {self.code}"
        return f"The program of {self.recording} {how}."


# Omissions


@dataclass(frozen=True)
class NotRecorded(Omission):
    recording: str
    part: str
    reason: str  # as the recorder wrote it

    def what(self) -> str:
        return f"{self.part} in {self.recording}"

    def why(self) -> str:
        return self.reason


@dataclass(frozen=True)
class RecordingStopped(Omission):
    recording: str
    state: int

    def what(self) -> str:
        return f"the rest of {self.recording}"

    def why(self) -> str:
        return STOPPED[State(self.state)]


@dataclass(frozen=True)
class NoCounterpart(Omission):
    recording: str
    model: str
    source: str

    def what(self) -> str:
        return f"{self.model}, which {self.recording} calls" + (f" at {self.source}" if self.source else "")

    def why(self) -> str:
        return "the other program runs no model like it"


@dataclass(frozen=True)
class CallsOnOneSide(Omission):
    model: str
    recording: str
    calls: int
    first: int

    def what(self) -> str:
        return f"{count(self.calls, 'call')} of {self.model} in {self.recording}, from call {self.first}"

    def why(self) -> str:
        return "the other program never gives its model that data, which may be why the two differ"


@dataclass(frozen=True)
class CallNotCompared(Omission):
    model: str
    call: int
    reason: str

    def what(self) -> str:
        return f"call {self.call} of {self.model}"

    def why(self) -> str:
        return self.reason


@dataclass(frozen=True)
class LayersNotSearched(Omission):
    model: str
    reason: str

    def what(self) -> str:
        return f"the layers of {self.model}"

    def why(self) -> str:
        return self.reason


@dataclass(frozen=True)
class StepsNotAudited(Omission):
    model: str
    functions: tuple[str, ...]
    reason: str

    def what(self) -> str:
        return f"{abridged(self.functions)} in {self.model}"

    def why(self) -> str:
        return self.reason
