"""The notes of a whole check: what is nobody's fault, and what else a reader should know.

The words of a note are whole sentences. Those of an excuse are a clause, which a note quotes.
"""

from dataclasses import dataclass
from typing import Literal

from ...core.tensors import Name
from ...core.vocabulary import FaultKind
from ...core.words import listing
from .base import OWN_VOICE, Fact, Voice


def _blameless(voice: Voice) -> str:
    return voice.either("and that is nobody's fault", "and that is no bug")


# Causes of a divergence that blame nobody.


@dataclass(frozen=True)
class DocumentedConvention(Fact):
    summary: str  # the catalogue's
    links: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"A documented convention. {self.summary}: see {' and '.join(self.links)}"


@dataclass(frozen=True)
class DrawsRandomNumbers(Fact):
    in_one_framework: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.in_one_framework:
            return "Random numbers are drawn, and the two calls need not get the same. Pass them as inputs."
        return "The call draws random numbers, and each framework has its own generator. Pass them as inputs."


@dataclass(frozen=True)
class ByDesignIn(Fact):
    """An excuse: this function's gradient is not meant to be its derivative. The text is the catalogue's."""

    function: str
    documented: str
    link: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"in {self.function} that is by design, since {self.documented} ({self.link})"


@dataclass(frozen=True)
class CutsTheGradient(Fact):
    """An excuse: this function gives no gradient, and a run has shown it to be of a kind that need not."""

    function: str
    since: Literal["converts", "draws"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        does = "only converts a tensor" if self.since == "converts" else "draws random numbers"
        return f"{self.function} {does}, and so need give no gradient"


@dataclass(frozen=True)
class GradientExcused(Fact):
    target: str
    gradient: Name
    excuses: tuple[ByDesignIn | CutsTheGradient, ...]  # none if every function passes alone

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = "; ".join(each.words(voice) for each in self.excuses) or (
            "each function that it calls passes alone, so the cause lies in how they are put together"
        )
        return (
            f"On {voice.target(self.target)}, {voice.tensor(self.gradient)} is not the derivative, "
            f"{_blameless(voice)}: {why}."
        )


@dataclass(frozen=True)
class PrecisionLostInComposition(Fact):
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{voice.target(self.target)} loses precision, {_blameless(voice)}: each function that it calls "
            "keeps its own, so the cause lies in how they are put together."
        )


@dataclass(frozen=True)
class VariesByItself(Fact):
    """A tensor changes from run to run, and no one function of the framework is shown to do that."""

    target: str
    tensor: Name

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{voice.target(self.target)} gives another {voice.tensor(self.tensor)} each time, "
            f"{_blameless(voice)}: the call uses uninitialised memory, an unseeded generator, "
            "or something that is not defined."
        )


@dataclass(frozen=True)
class SecondRunExcused(Fact):
    target: str
    tensor: Name
    cause: Literal["state", "gpu"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        symptom = (
            f"On {voice.target(self.target)}, its second run on the same inputs gives another "
            f"{voice.tensor(self.tensor)}"
        )
        if self.cause == "state":
            return f"{symptom}, since the call draws random numbers or changes its own state."
        return f"{symptom}. A GPU may add in any order, so nobody is blamed."


@dataclass(frozen=True)
class GpuNoise(Fact):
    target: str
    tensor: Name
    change: float
    runs: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"On {voice.target(self.target)}, {voice.tensor(self.tensor)} changes by up to {self.change:.2g} "
            f"over {self.runs} runs, which can explain the difference. "
            "A GPU may add in any order, so nobody is blamed."
        )


@dataclass(frozen=True)
class RunsInAnotherSpelling(Fact):
    target: str
    spelling: str  # the catalogue's name for the other form of the call

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} runs the same computation {self.spelling}."


@dataclass(frozen=True)
class UndefinedInput(Fact):
    """A function is given what its documentation rules out or leaves open. The text is the table's."""

    target: str
    function: str
    place: str
    documented: str
    link: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        place = voice.either(f", in {self.place}", "") if self.place else ""
        return (
            f"On {voice.target(self.target)}, the documentation promises no one result for "
            f"`{self.function}`{place}: {self.documented} ({self.link})."
        )


@dataclass(frozen=True)
class ReferenceDoubted(Fact):
    """The case's reference is no evidence against a target that leaves it. That excuses nobody either."""

    tensor: Name
    since: Literal["alone", "nonfinite", "converter", "ordinary"]
    target: str = ""  # that leaves it, for the last two

    def words(self, voice: Voice = OWN_VOICE) -> str:
        tensor, formula = voice.tensor(self.tensor), voice.either("call.reference", "the NumPy formula")
        if self.since == "alone":
            return f"Neither framework gives the {tensor} of {formula}, so doubt the formula."
        if self.since == "nonfinite":
            return f"Where {tensor} differs, {formula} has itself made a NaN or an infinity, so doubt it."
        target = voice.target(self.target)
        if self.since == "converter":
            return (
                f"{target} is not {formula}, but the two calls do not mean the same: Paddle gives "
                f"PyTorch's {tensor} when its own converter writes the call."
            )
        return (
            f"{target} and {formula} differ in {tensor} on ordinary inputs too, so the formula may be "
            "another definition, or an approximation. A second framework that follows it would tell."
        )


@dataclass(frozen=True)
class NotRebuilt(Fact):
    """A symptom could not be shown with the framework's own functions alone. That excuses nobody either."""

    target: str
    kind: FaultKind
    lines: tuple[str, ...] = ()  # the user's: where a crash happens, or what a straight line leaves out

    def words(self, voice: Voice = OWN_VOICE) -> str:
        symptoms = {
            "crash": "crashes",
            "export": "is not its eager result",
            "reference": "is not the reference",
        }
        lines = f" Look at {listing(self.lines)}." if self.lines else ""
        return (
            f"{voice.target(self.target)} {symptoms[self.kind]}, but that could not be shown with the "
            f"framework's own functions alone, so it proves no bug there.{lines}"
        )


WitnessExcuse = Literal[
    "jump", "closer", "narrowed", "basis", "ties", "random", "own_code", "training", "baked_in", "translated"
]


@dataclass(frozen=True)
class WitnessExcused(Fact):
    """A target differs from its build's eager result or from the case's reference, and may do so."""

    target: str
    witness: Literal["eager", "reference"]
    excuse: WitnessExcuse
    lines: tuple[str, ...] = ()  # of the user's code, which the rebuilt call leaves out

    def words(self, voice: Voice = OWN_VOICE) -> str:
        witness = "its eager result"
        if self.witness == "reference":
            witness = voice.either("the case's reference", "the NumPy formula")
        lines = f". They leave out {listing(self.lines)}" if self.lines else ""
        excuses = {
            "jump": (
                "the result sits on a jump or is ill-conditioned, and moves as far with the last bits of "
                "its numbers"
            ),
            "basis": "it may follow from the signs or the basis that a decomposition is free to choose",
            "closer": "it is as close to the exact result as eager is, or closer",
            "narrowed": "the call casts to fewer digits, and gives that result without the cast",
            "ties": "it may follow from which of some equal elements a selection picks",
            "random": "the call draws random numbers",
            "own_code": (
                "the cause is how your code is traced, since the same functions agree when they are called "
                f"one after another{lines}"
            ),
            "training": "the call is in training mode, and an export is for inference; call eval() first",
            "baked_in": (
                "it agrees when traced on the inputs that it runs on, so tracing baked in a size or a value"
            ),
            "translated": "the converter rewrote its call",
        }
        return f"{voice.target(self.target)} is not {witness}, {_blameless(voice)}: {excuses[self.excuse]}."


# What else a reader should know.


@dataclass(frozen=True)
class FaultNotRepeated(Fact):
    target: str
    kind: FaultKind

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)}: a {self.kind} fault showed in only one of two runs."


@dataclass(frozen=True)
class ReferenceFailed(Fact):
    detail: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.either('call.reference', 'The NumPy formula')} gave no result: {self.detail}"


@dataclass(frozen=True)
class CallTranslated(Fact):
    """A converter wrote the Paddle call from the PyTorch one, or refused to."""

    converter: str
    call: str  # empty if it is too long to quote
    rewritten: bool
    may_be_the_cause: bool
    refusal: str = ""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.refusal:
            return f"{self.converter}, the converter for this release of Paddle, failed: {self.refusal}."
        shown = f": {self.call}" if self.call else ""
        if not self.rewritten:
            return f"{self.converter} translated the call, and changed no more than the prefix{shown}"
        doubt = ", so the translation may be the cause" if self.may_be_the_cause else ""
        return f"{self.converter} rewrote the call{doubt}{shown}"


@dataclass(frozen=True)
class WrongEverywhere(Fact):
    gradient: Name

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{voice.tensor(self.gradient)} fails finite differences on every "
            f"{voice.either('target', 'side')}. Correct code can do that too (detach, ties), so "
            f"{voice.either('nobody is blamed for it', 'it proves no bug')}."
        )


@dataclass(frozen=True)
class GradcheckObstacle(Fact):
    """An excuse: why a gradient could not be held against finite differences."""

    kind: Literal[
        "switched_off", "by_design", "absent", "setup", "route", "immovable", "shape", "failed", "unsettled"
    ]
    detail: str = ""  # the catalogue's reason for "by_design", or the message of a run that "failed"

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return {
            "switched_off": "gradcheck is switched off",
            "by_design": self.detail,
            "absent": "there is no gradient to check",
            "setup": "it reaches the call through the setup",
            "route": "the route's output is not the eager one",
            "immovable": "it has no element that a small step can move",
            "shape": "the gradient does not have its input's shape",
            "failed": self.detail,
            "unsettled": "the step sizes disagree",
        }[self.kind]


@dataclass(frozen=True)
class GradientUnchecked(Fact):
    gradient: Name
    obstacle: GradcheckObstacle
    targets: tuple[str, ...] = ()  # empty if it holds for all that have the gradient

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = f" on {listing(map(voice.target, self.targets))}" if self.targets else ""
        return f"{voice.tensor(self.gradient)} is unchecked{where}: {self.obstacle.words(voice)}."


@dataclass(frozen=True)
class NarrowedByTheCall(Fact):
    target: str
    dtype: str
    function: str
    place: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        target = voice.target(self.target)
        return f"As the call asks, {target} computes in {self.dtype}: {self.function}, in {self.place}."


@dataclass(frozen=True)
class IgnoresInput(Fact):
    target: str
    input: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The output of {voice.target(self.target)} does not depend on {self.input}."


@dataclass(frozen=True)
class NumpySidesWith(Fact):
    targets: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        targets = listing(map(voice.target, self.targets))
        return f"The same {voice.either('text', 'expression')} runs in NumPy, which sides with {targets}."


@dataclass(frozen=True)
class ShowsLittle(Fact):
    """Everything agrees, but only values of these kinds were compared."""

    has_nan: bool
    has_tiny: bool  # values below atol
    has_empty: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        kinds = {"NaN": self.has_nan, "below atol": self.has_tiny, "empty": self.has_empty}
        compared = " or ".join(kind for kind, is_present in kinds.items() if is_present)
        advice = " Use larger values or a smaller atol." if self.has_tiny else ""
        return f"This shows little: everything compared is {compared}.{advice}"
