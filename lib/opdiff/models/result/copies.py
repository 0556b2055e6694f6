"""The notes on what `--copy-weights` has done. "It" is the other model."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import count
from .hints import Hint
from .survey import abridged

_HOW_TO_PAIR = "A pairs file can say which layers belong together."


@dataclass(frozen=True)
class WeightsCopied(Fact):
    total: int
    transposed: int
    fused: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        counts = {"transposed": self.transposed, "split or joined": self.fused}
        how = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
        start = f"The other model ran with {count(self.total, 'weight')} copied from the baseline"
        return f"{start} ({how})." if how else f"{start}."


@dataclass(frozen=True)
class WeightsMissing(Fact):
    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = "the baseline has no such weight, or more than one that could be meant"
        return f"Not copied, since {why}: {abridged(self.weights)}. {_HOW_TO_PAIR}"


@dataclass(frozen=True)
class TiedWeightsClash(Fact):
    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Not copied, since it ties what differs in the baseline: {abridged(self.weights)}."


@dataclass(frozen=True)
class WeightsUnused(Fact):
    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Of the baseline's weights, these went nowhere: {abridged(self.weights)}."


@dataclass(frozen=True)
class WeightsGuessed(Fact):
    weights: tuple[str, ...]
    do_agree: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        end = "The models agree with this choice." if self.do_agree else _HOW_TO_PAIR
        how = "copied in the order and layout in which they stand"
        return f"Ambiguous, and {how}: {abridged(self.weights)}. {end}"


@dataclass(frozen=True)
class UnusedWeightsGuessed(Fact):
    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        why = "copied by shape alone, which nothing confirms, since the call does not use them"
        return f"Ambiguous, and {why}: {abridged(self.weights)}. {_HOW_TO_PAIR}"


@dataclass(frozen=True)
class MayBeTheGuess(Hint):
    """The place's layer holds weights whose pairs were guessed."""

    weights: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"this may be no mistake of the port's, since the copy of {abridged(self.weights)} is a guess"


@dataclass(frozen=True)
class PairsUnconfirmed(Fact):
    total: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The copy of {count(self.total, 'weight')} rests on the order of the layers, or of a fused "
            "matrix's blocks. If a place has such a weight, check the mapping first."
        )


@dataclass(frozen=True)
class OrderLost(Fact):
    is_baseline: bool
    detail: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        side = "The baseline" if self.is_baseline else "The other model"
        return f"{side} raised ({self.detail}), so its later weights count in the order of definition."
