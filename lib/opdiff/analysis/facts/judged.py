"""Why one tensor got its verdict. Each fact's words are a clause, without a capital or a full stop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ...core.vocabulary import Status
from ...core.words import listing
from ...operators import behaviours
from ...worker.measure.limits import NUDGE_FACTOR
from .base import OWN_VOICE, Fact, Voice


def clauses(*parts: str) -> str:
    return "; ".join(filter(None, parts))


# One side lacks the tensor, or holds another kind of it.


@dataclass(frozen=True)
class DidNotRun(Fact):
    target: str
    status: Status

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)}: {self.status}"


@dataclass(frozen=True)
class ForwardOnly(Fact):
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} is forward-only: it has no gradients"


@dataclass(frozen=True)
class MissingOutput(Fact):
    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} has no such output"


@dataclass(frozen=True)
class OnlyOneHas(Fact):
    """One of two files holds an array, and the other does not."""

    holder: Literal["first", "second"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"only the {self.holder} has this array"


@dataclass(frozen=True)
class OtherOutputCount(Fact):
    actual: int
    expected: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.actual} outputs {voice.either('for', 'against')} {self.expected}"


@dataclass(frozen=True)
class OtherShape(Fact):
    actual: tuple[int, ...]
    expected: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = voice.code(str(list(self.actual))), voice.code(str(list(self.expected)))
        return f"{actual} {voice.either('for', 'against')} {expected}"


@dataclass(frozen=True)
class OtherDtype(Fact):
    actual: str
    expected: str
    values_agree: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        dtypes = f"{self.actual} {voice.either('for', 'against')} {self.expected}"
        return clauses(dtypes, "the values agree" if self.values_agree else "")


@dataclass(frozen=True)
class NoGradient(Fact):
    """No gradient reached the input on these targets: one of the two that are compared, or both."""

    targets: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if len(self.targets) == 1:
            return f"{voice.target(self.targets[0])} gives no gradient"
        return "neither gives a gradient"


@dataclass(frozen=True)
class UnlikeOutputs(Fact):
    """Two gradients cannot be compared, since they are the gradients of different things."""

    differ_in: Literal["shape", "basis"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.differ_in == "shape":
            return "the outputs differ in shape, and so do their upstream gradients"
        return "the outputs are in different bases"


# The difference has a known cause.


@dataclass(frozen=True, order=True)
class PartedRule(Fact):
    """A rule of the catalogue to which the two sides give different values."""

    rule: str
    actual: str
    expected: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.rule} = {self.actual} for {self.expected}"

    def behaviours(self, other: str) -> str:
        """Says what each value does. `other` is how to call the side that has the expected one."""
        actual, expected = behaviours.of(self.rule, self.actual), behaviours.of(self.rule, self.expected)
        return f"{actual}, where {other} {expected}"


@dataclass(frozen=True)
class RulesDiffer(Fact):
    """No one setting of the rules fits both sides. `parted` is empty if no single rule accounts for that."""

    parted: tuple[PartedRule, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return clauses(*(each.words(voice) for each in self.parted)) or "different rules fit"


@dataclass(frozen=True)
class FreeAnswer(Fact):
    """Both tensors are right, since the function's definition leaves this choice open."""

    choice: Literal["tied_indices", "tied_gradient", "order", "basis"]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.choice == "tied_indices":
            return "the indices point at equal elements"
        if self.choice == "order":
            return "the same elements, in an order that the call leaves open"
        if self.choice == "tied_gradient":
            return "the gradient goes to other elements of the same value"
        return "the same decomposition, up to sign, phase, order or basis"


@dataclass(frozen=True)
class OnAKink(Fact):
    probed: int  # of the elements that differ
    mismatched: int
    rounded: int  # probed elements that are on no kink, and differ by rounding alone

    def words(self, voice: Voice = OWN_VOICE) -> str:
        said = "no derivative there, and both lie between the one-sided slopes"
        if self.probed < self.mismatched:
            said += f" ({self.probed:,} of {self.mismatched:,} probed)"
        return clauses(said, f"{self.rounded:,} more agree in float64" if self.rounded else "")


# What a rerun in float64 showed.


@dataclass(frozen=True)
class NoFloat64(Fact):
    """A target's float64 rerun has no tensor that can stand for the exact result."""

    target: str
    obstacle: Literal["failed", "setup", "outputs", "dtype", "shape"]
    status: Status = "ok"
    detail: str = ""  # the message of the failure, or the dtype that the call returned

    def words(self, voice: Voice = OWN_VOICE) -> str:
        obstacles = {
            "failed": f"{self.status}: {self.detail:.160}",
            "setup": "it reaches the call through the setup",
            "outputs": "the call returns other outputs",
            "dtype": f"the call still returns {self.detail}",
            "shape": "the result has another shape",
        }
        return f"float64 could not be tried on {voice.target(self.target)}: {obstacles[self.obstacle]}"


@dataclass(frozen=True)
class DifferInFloat64(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "they differ in float64 too"


@dataclass(frozen=True)
class IntegersJump(Fact):
    """Two tensors of whole numbers differ, and are equal when the inputs are float64."""

    is_shown: bool = True  # a nudge tips those very elements

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.is_shown:
            return "they agree in float64, but no nudge moves those elements"
        return "they agree in float64: a jump, or ill-conditioned"


@dataclass(frozen=True)
class NotRepeatable(Fact):
    """Reruns are no evidence about a tensor that changes by itself."""

    target: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} does not repeat its own result"


@dataclass(frozen=True)
class PastStatedTolerance(Fact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "within rounding of the float64 result, but past the stated tolerance"


@dataclass(frozen=True)
class LastDigits(Fact):
    """The difference counts as rounding, although there is no float64 result to show it."""

    by_nudge: bool
    untried: NoFloat64 | None

    def words(self, voice: Voice = OWN_VOICE) -> str:
        said = "they differ only in their last digits"
        if self.by_nudge:
            said = "a nudge of the last digits moves those elements as far"
        return clauses(said, self.untried.words(voice) if self.untried else "")


@dataclass(frozen=True)
class ComputesIn(Fact):
    target: str
    dtype: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} computes in {self.dtype}"


@dataclass(frozen=True)
class WithinRounding(Fact):
    narrowed: tuple[ComputesIn, ...] = ()  # the sides that were allowed a narrower dtype's rounding

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return clauses("both are within rounding of the float64 result", *_said(self.narrowed, voice))


@dataclass(frozen=True)
class OffBy(Fact):
    """How far one side is from its float64 result."""

    target: str
    gap: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{voice.target(self.target)} {off_by(self.gap)}"


def off_by(gap: float) -> str:
    return f"is off by {gap:.3g}" if math.isfinite(gap) else "is off by NaN or infinity"


@dataclass(frozen=True)
class PrecisionExcuse(Fact):
    """Why a distance from the float64 result shows no loss of precision."""

    ground: Literal[
        "no_exact", "half_survive", "zero", "nonfinite", "overflow", "nudge", "unconfirmed", "extreme_inputs"
    ]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return {
            "no_exact": "there is no more exact result",
            "half_survive": "half of the digits survive",
            "zero": "the exact result is 0, and has no digits to lose",
            "nonfinite": "the float64 result is not finite either",
            "overflow": (
                "its terms add up past the dtype's range unless they cancel first, "
                "which no order of adding promises"
            ),
            "nudge": f"that is within {NUDGE_FACTOR} times what the last bits of the inputs do",
            "unconfirmed": "finite differences do not confirm the float64 gradient",
            "extreme_inputs": "the inputs are near the end of the dtype's range",
        }[self.ground]


@dataclass(frozen=True)
class AgreeInFloat64(Fact):
    """The sides differ only in the narrower dtype. Without an excuse, those that are off lose precision."""

    dtype: str
    off: tuple[OffBy, ...]
    excuses: tuple[PrecisionExcuse, ...] = ()

    def words(self, voice: Voice = OWN_VOICE) -> str:
        said = f"they agree in float64; in {self.dtype}, {' and '.join(_said(self.off, voice))}"
        return f"{said}, but {listing(_said(self.excuses, voice))}" if self.excuses else said


def _said(facts: Iterable[Fact], voice: Voice) -> list[str]:
    return [fact.words(voice) for fact in facts]
