"""How a weight of one model differs from the baseline's. The words are those of a hint about its layer."""

from dataclasses import dataclass
from typing import ClassVar

from ...core.words import number
from .base import OWN_VOICE, Fact, Voice

_UNRELATED = 0.9  # a relative error from which two weights have nothing in common


@dataclass(frozen=True)
class WeightFact(Fact):
    weight: str  # its name in the model that has it

    is_certain: ClassVar[bool] = True  # false if a correct port may differ in this way too


@dataclass(frozen=True)
class ExtraWeight(WeightFact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it has a {self.weight}, and the baseline has none"


@dataclass(frozen=True)
class MissingWeight(WeightFact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it has no {self.weight}, and the baseline has one"


@dataclass(frozen=True)
class NeedsTransposing(WeightFact):
    """The layout that each side's layer wants is known, and this matrix is in the wrong one."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} needs transposing"


@dataclass(frozen=True)
class IsTransposed(WeightFact):
    """The matrix is the baseline's transposed, and nothing says which way round its layer wants it."""

    is_certain: ClassVar[bool] = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} is the baseline's transposed: does this layer want it that way?"


@dataclass(frozen=True)
class SwappedWeights(WeightFact):
    partner: str  # the weight of the same model that holds this one's values

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} and {self.partner} are swapped"


@dataclass(frozen=True)
class OtherWeightShape(WeightFact):
    actual: tuple[int, ...]
    expected: tuple[int, ...]  # the baseline's, in the layout that this side wants

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"its {self.weight} has the shape {list(self.actual)}, "
            f"where the baseline's has {list(self.expected)}"
        )


@dataclass(frozen=True)
class ConstantWeight(WeightFact):
    """Every element has one value, as in a layer that has only been built."""

    value: float

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} is {self.value:g} throughout, unlike the baseline's: was it loaded?"


@dataclass(frozen=True)
class ReorderedWeight(WeightFact):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"its {self.weight} has the baseline's values in another order: "
            "was it reshaped instead of transposed?"
        )


@dataclass(frozen=True)
class MisplacedWeight(WeightFact):
    source: str  # the baseline's weight whose values it has

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} has the values of the baseline's {self.source}"


@dataclass(frozen=True)
class OtherWeightValues(WeightFact):
    """Nothing explains the difference."""

    error: float  # relative

    def words(self, voice: Voice = OWN_VOICE) -> str:
        question = ": was it loaded?" if self.error > _UNRELATED else ""
        return f"its {self.weight} differs from the baseline's by {number(self.error, 2)}{question}"


@dataclass(frozen=True)
class UnmatchedWeight(WeightFact):
    """The weight has no pair, and no weight or part of one in the baseline's layer has its values."""

    is_certain: ClassVar[bool] = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the values of its {self.weight} are nowhere in the baseline's layer"


@dataclass(frozen=True)
class WeightPart(Fact):
    """A whole weight, or one of the equal parts that a fused one is cut into."""

    weight: str
    position: int = 0
    count: int = 1

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.count == 1:
            return self.weight
        return f"{self.weight} (part {self.position + 1} of {self.count})"


@dataclass(frozen=True)
class PartNeedsTransposing(WeightFact):
    part: WeightPart
    source: WeightPart  # of the baseline

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.part.words()} is the baseline's {self.source.words()}, and needs transposing"


@dataclass(frozen=True)
class OtherProjection(WeightFact):
    """An attention's query, key or value has the third of a fused matrix that is meant for another."""

    source: WeightPart

    is_certain: ClassVar[bool] = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its {self.weight} is the baseline's {self.source.words()}: are query, key and value swapped?"
