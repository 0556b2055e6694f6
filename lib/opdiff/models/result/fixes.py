"""The changes that `locate` can advise. A hint that knows its cure returns one of these."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice, weights

Side = Literal["baseline", "other"]
SIDES: tuple[Side, Side] = ("baseline", "other")


@dataclass(frozen=True)
class Fix(Fact):
    """A change to the other model, unless it names the baseline. Its words are one sentence."""

    @abstractmethod
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        """The change as an imperative in lower case, so that several can be joined."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        clause = self.clause(voice)
        return f"{clause[:1].upper()}{clause[1:]}."


@dataclass(frozen=True)
class SeveralFixes(Fix):
    parts: tuple[Fix, ...]

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return ", and ".join(part.clause(voice) for part in self.parts)


@dataclass(frozen=True)
class CallEval(Fix):
    sides: tuple[Side, ...] = ()  # empty if there is only one model

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        match self.sides:
            case ():
                return "call eval() on the model before you export it"
            case ("baseline",):
                return "call eval() on the baseline"
            case ("other",):
                return "call eval() on the other model"
            case _:
                return "call eval() on both models"


@dataclass(frozen=True)
class SetArgument(Fix):
    argument: str  # source text, such as `exclusive=False`
    source: str = ""  # the line, if it is not the place's own

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        where = f" at {self.source}" if self.source else ""
        return f"set {voice.code(self.argument)}{where}"


@dataclass(frozen=True)
class ReplaceLayer(Fix):
    actual: str
    expected: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"replace the {self.actual} with a layer that computes the baseline's {self.expected}"


@dataclass(frozen=True)
class TransposeWeight(Fix):
    weight: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"transpose {self.weight} when you load it"


@dataclass(frozen=True)
class SwapWeights(Fix):
    first: str
    second: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"swap {self.first} and {self.second} when you load them"


@dataclass(frozen=True)
class LoadWeight(Fix):
    weight: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"load {self.weight} from this layer of the baseline"


@dataclass(frozen=True)
class AddWeight(Fix):
    weight: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"give the layer the baseline's {self.weight}"


@dataclass(frozen=True)
class RemoveWeight(Fix):
    weight: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"build the layer without its {self.weight}"


@dataclass(frozen=True)
class SetTrainable(Fix):
    weight: str
    is_trained: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return f"{'unfreeze' if self.is_trained else 'freeze'} {self.weight}"


@dataclass(frozen=True)
class KeepTheGradient(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "remove this call, or use one that lets the gradient through"


@dataclass(frozen=True)
class NameTheInputs(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "name the inputs as forward does"


@dataclass(frozen=True)
class ReturnInBaselinesLayout(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "give the result the baseline's shape and order of axes"


@dataclass(frozen=True)
class DeletePass(Fix):
    target: str
    name: str

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        call = f'config.delete_pass("{self.name}")'
        return f"call {voice.code(call)} for {voice.target(self.target)}"


def for_weight(fact: weights.WeightFact) -> Fix | None:
    """The cure for a weight that differs, if the way in which it differs shows one."""
    match fact:
        case weights.NeedsTransposing() | weights.PartNeedsTransposing():
            return TransposeWeight(fact.weight)
        case weights.SwappedWeights():
            return SwapWeights(fact.weight, fact.partner)
        case weights.ConstantWeight() | weights.MisplacedWeight() | weights.OtherWeightValues():
            return LoadWeight(fact.weight)
        case weights.MissingWeight():
            return AddWeight(fact.weight)
        case weights.ExtraWeight():
            return RemoveWeight(fact.weight)
    return None


def combined(fixes: Sequence[Fix]) -> Fix | None:
    """One fix that makes all these changes, or None if there are none."""
    distinct = tuple(dict.fromkeys(fixes))
    if len(distinct) > 1:
        return SeveralFixes(distinct)
    return distinct[0] if distinct else None
