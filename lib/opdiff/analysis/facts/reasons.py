"""Why a target is at fault, and what it should have given."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from ...core.tensors import Name
from ...core.vocabulary import Verdict
from ...worker.measure.limits import NUDGE_FACTOR
from .base import OWN_VOICE, Fact, Voice
from .judged import off_by


@dataclass(frozen=True)
class Reason(Fact):
    """The evidence for one fault. Its words can stand alone, and have no full stop."""

    @abstractmethod
    def expectation(self, voice: Voice = OWN_VOICE) -> str | None:
        """Says what the right result is and how that was verified, or gives None if it was not."""

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        """The words for a line that has just named the kind of fault, and need not say it again."""
        return self.words(voice)


@dataclass(frozen=True)
class StoredReason(Reason):
    """The sentences of a fault from a file that holds no fields for it. They are shown as they are."""

    text: str
    expected: str | None = None

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return self.text

    def expectation(self, voice: Voice = OWN_VOICE) -> str | None:
        return self.expected


# The parts that reasons are made of.


@dataclass(frozen=True)
class Quoted(Fact):
    """A tensor as a sentence shows it: all its values, one element, or only its shape."""

    tensor: Name
    shape: tuple[int, ...]
    values: str = ""  # as Python prints them, since JSON has no complex numbers
    index: tuple[int, ...] = ()  # of the one element that `values` holds

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.values:
            return f"{voice.tensor(self.tensor)} of shape {list(self.shape)}"
        return voice.tensor(self.tensor, f"{list(self.index) or ''} = {self.values}")


@dataclass(frozen=True)
class Mismatch(Fact):
    """How far a tensor is from a witness's. `note` speaks where no two elements could be compared."""

    tensor: Name
    verdict: Verdict
    mismatched: int = 0
    size: int = 0
    max_abs: float = 0
    note: Fact | None = None

    def words(self, voice: Voice = OWN_VOICE) -> str:
        subject = voice.tensor(self.tensor)
        if not self.mismatched:
            return f"{subject} differs in {self.verdict} ({self.note.words(voice) if self.note else ''})"
        by = f", by up to {self.max_abs:.3g}" if math.isfinite(self.max_abs) else ""
        return f"{subject} differs in {self.mismatched:,} of {self.size:,} elements{by}"


@dataclass(frozen=True)
class Contradiction(Fact):
    """What a gradient claims at one probe, against the slopes of the same build's float64 forward pass."""

    gradient: Name
    index: tuple[int, ...] | None  # None for a probe along a random direction
    component: Literal["", "real", "imag"]
    is_plain_derivative: bool  # the numbers have been divided by the one upstream gradient
    claimed: float | None  # None if no gradient reached the input
    left: float
    right: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        slopes = f"one-sided slopes of {self.left:.4g} and {self.right:.4g}"
        if self.left == self.right:
            slopes = f"a slope of {self.left:.4g}"
        if self.claimed is None:  # in a framework's own terms, None has no elements
            claim = f"{voice.either(self._place(voice), voice.tensor(self.gradient))} is None"
        else:
            claim = f"{self._place(voice)} is {self.claimed:.4g}"
        return f"{self._upstream(voice)}, {claim}, where its own float64 forward pass has {slopes}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        slope = f"between {self.left:.4g} and {self.right:.4g}"
        if self.left == self.right:
            slope = f"{self.left:.4g}"
        return (
            f"{self._place(voice)} is {slope}, {self._upstream(voice)}, "
            "by finite differences of the float64 forward pass"
        )

    def _place(self, voice: Voice) -> str:
        if self.index is None:
            return f"the slope of {voice.tensor(self.gradient)} along a random direction"
        component = f".{self.component}" if self.component else ""
        return voice.tensor(self.gradient, f"{list(self.index) or ''}{component}")

    def _upstream(self, voice: Voice) -> str:
        if self.is_plain_derivative:
            return "per unit of upstream gradient"
        return voice.either(
            "under the case's random upstream gradient", "for the upstream gradient in the code"
        )


@dataclass(frozen=True)
class GradientCulprit(Fact):
    """The function whose gradient fails the check when it is called alone."""

    function: str
    place: str  # in the user's code; empty for a catalogued operator, which is the whole call
    input: str
    gives_none: bool
    is_second_order: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        """Empty where there is nothing to add to the fault's own `function`."""
        if not self.place:
            return f"`{self.function}` gives no gradient for {self.input}" if self.gives_none else ""
        what = "second derivative" if self.is_second_order else "gradient"
        verb = "gives no" if self.gives_none else "gives a wrong"
        return f"`{self.function}` {verb} {what}, {_also_alone(self.place, voice)}"


def _also_alone(place: str, voice: Voice) -> str:
    return f"{voice.either(f'in {place} and', 'also when it is called')} alone on the same inputs"


def _passes(voice: Voice) -> str:
    return voice.either("passes the same check", "matches its own finite differences")


# One reason for each kind of evidence.


@dataclass(frozen=True)
class Crashed(Reason):
    detail: str  # the outcome's

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the process was {self.detail}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return "a result, or an exception"


@dataclass(frozen=True)
class Unrepeatable(Reason):
    function: str
    tensor: Name
    results: tuple[Quoted, ...] = ()  # of two runs, if they are small enough to show

    def words(self, voice: Voice = OWN_VOICE) -> str:
        shown = ", then ".join(each.words(voice) for each in self.results) or voice.tensor(self.tensor)
        return f"`{self.function}` gives different results for the same inputs and seed: {shown}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return "the same result each time"


@dataclass(frozen=True)
class WrongGradient(Reason):
    """The gradient of the whole call fails a check that the witness passes."""

    culprit: GradientCulprit
    contradiction: Contradiction
    witness: str
    is_the_outputs: bool  # the gradient equals the witness's and the output does not
    nearby: Literal["wrong", "right", "unchecked"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        witness, steps = voice.target(self.witness), [self.culprit.words(voice)]
        if self.is_the_outputs:
            steps.append(f"its output contradicts its gradient, which is the same as on {witness}")
        steps.append(self.contradiction.words(voice))
        nearby = {
            "wrong": "It is wrong at nearby inputs too",
            "right": "It is right at nearby inputs",
            "unchecked": "Nearby inputs were not checked",
        }
        return f"{': '.join(filter(None, steps))}; {witness} {_passes(voice)}. {nearby[self.nearby]}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return self.contradiction.expectation(voice)


@dataclass(frozen=True)
class WrongGradientAlone(Reason):
    """The whole call cannot be checked, but one of its functions fails alone, and passes on the witness."""

    culprit: GradientCulprit
    source: str  # of the call of that function alone
    short_name: str
    contradiction: Contradiction
    witness: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        steps = [self.culprit.words(voice), f"as `{self.source}`, {self.contradiction.words(voice)}"]
        vouches = f"{self.short_name} {_passes(voice)} on {voice.target(self.witness)}"
        return f"{': '.join(filter(None, steps))}; {vouches}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return f"For the function alone, as `{self.source}`: {self.contradiction.expectation(voice)}"


@dataclass(frozen=True)
class AgainstDocumentation(Reason):
    """The function follows a rule that its documentation excludes. The texts are the catalogue's."""

    function: str
    behaviour: str
    documented: str
    link: str
    authority: str  # such as "by its documentation"
    expected: Quoted | None  # None if the reference itself may have overflowed

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"`{self.function}` {self.behaviour}, but {self.documented}: {self.link}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str | None:
        return f"{self.expected.words(voice)}, {self.authority}" if self.expected else None


@dataclass(frozen=True)
class ContradictsItself(Reason):
    function: str
    spelling: str  # the catalogue's name for the other form of the call
    actual: Quoted
    expected: Quoted

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"`{self.function}` contradicts itself: it {self._gives(voice)}"

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        return f"`{self.function}` {self._gives(voice)}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.expected.words(voice)}, as the same function gives {self.spelling}"

    def _gives(self, voice: Voice) -> str:
        return f"gives {self.actual.words(voice)}, but {self.spelling} it gives {self.expected.words(voice)}"


@dataclass(frozen=True)
class UnlikeEager(Reason):
    eager: str  # the same build's eager target
    mismatch: Mismatch
    expected: Quoted | None  # None if eager mode has no such tensor

    def words(self, voice: Voice = OWN_VOICE) -> str:
        eager = voice.either(f"eager {self.eager}", voice.target(self.eager))
        return f"it is inconsistent with {eager}: {self.after_kind(voice)}"

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        return self.mismatch.words(voice)

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        witness = voice.either("the same build run eagerly", "eager mode")
        return _as_given_by(witness, self.expected, self.mismatch.tensor, voice)


@dataclass(frozen=True)
class UnlikeReference(Reason):
    mismatch: Mismatch
    expected: Quoted | None  # None if the reference has no such tensor

    def words(self, voice: Voice = OWN_VOICE) -> str:
        reference = voice.either("the case's own reference", "the NumPy formula")
        return f"it is not {reference}: {self.after_kind(voice)}"

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        return self.mismatch.words(voice)

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        witness = voice.either("the reference", "the NumPy formula")
        return _as_given_by(witness, self.expected, self.mismatch.tensor, voice)


def _as_given_by(witness: str, expected: Quoted | None, tensor: Name, voice: Voice) -> str:
    value = expected.words(voice) if expected else f"no {voice.tensor(tensor)}"
    return f"{value}, as {witness} gives"


@dataclass(frozen=True)
class SecondRunDiffers(Reason):
    """A predictor gives another result when it is run again, and eager mode does not."""

    second: Quoted

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it is inconsistent with eager, which repeats itself: {self._symptom(voice)}"

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        return f"eager repeats itself, but {self._symptom(voice)}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return "the same result each time"

    def _symptom(self, voice: Voice) -> str:
        tensor = voice.tensor(self.second.tensor)
        return f"its second run on the same inputs gives another {tensor} ({self.second.words(voice)})"


@dataclass(frozen=True)
class LosesPrecision(Reason):
    # The function that loses it, and its place in the user's code. Both are empty for a catalogued operator.
    function: str
    place: str
    dtype: str
    gap: float
    expected: Quoted

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.place:
            return f"In {self._measured(voice)}"
        culprit = f"`{self.function}` loses precision, {_also_alone(self.place, voice)}"
        return f"{culprit}. In {self._measured(voice)}"

    def after_kind(self, voice: Voice = OWN_VOICE) -> str:
        return self.words(voice) if self.place else f"in {self._measured(voice)}"

    def expectation(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.expected.words(voice)}, as the same call gives in float64"

    def _measured(self, voice: Voice) -> str:
        distance = f"{off_by(self.gap)} against"
        if not math.isfinite(self.gap):
            distance = voice.either(distance, "is NaN or infinite, unlike")
        reach = voice.either("the last bits of the inputs account for", "rounding the inputs can explain")
        return (
            f"{self.dtype}, {voice.tensor(self.expected.tensor)} {distance} its own float64 result, "
            f"which is over {NUDGE_FACTOR} times what {reach}"
        )
