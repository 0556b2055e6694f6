"""What did not run or was not compared, and why. Any of these makes a result without places incomplete."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ..request.pairs import how_to_leave_out
from .fixes import Side
from .survey import abridged


@dataclass(frozen=True)
class Omission(Fact):
    """Its words come in two halves, which a notebook shows as two columns."""

    @abstractmethod
    def what(self) -> str: ...

    @abstractmethod
    def why(self) -> str: ...

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.what()}: {self.why()}"


@dataclass(frozen=True)
class SideNotRun(Omission):
    side: str  # a target, or a model on a target
    detail: str  # as its worker, or the attempt to start one, reported it
    status: str = ""  # such as timeout

    def what(self) -> str:
        return self.side

    def why(self) -> str:
        return f"{self.status}: {self.detail}" if self.status else self.detail


@dataclass(frozen=True)
class NoEagerRun(Omission):
    """A live model cannot be exported, because the baseline's build is not available."""

    detail: str

    def what(self) -> str:
        return "the eager run of the model"

    def why(self) -> str:
        return self.detail


@dataclass(frozen=True)
class LayersAfterCrash(Omission):
    def what(self) -> str:
        return "the comparison of the layers"

    def why(self) -> str:
        return "the crash came first"


@dataclass(frozen=True)
class NothingReturned(Omission):
    def what(self) -> str:
        return "the comparison of the outputs"

    def why(self) -> str:
        return "the baseline returns nothing to compare"


@dataclass(frozen=True)
class Uncompared(Omission):
    """Results of the baseline's that were not compared. The reason is that of the first."""

    names: tuple[str, ...]

    @abstractmethod
    def obstacle(self) -> str: ...

    def what(self) -> str:
        return f"the comparison of the baseline's {abridged(self.names)}"

    def why(self) -> str:
        return ". ".join([self.obstacle(), *map(how_to_leave_out, self.names[:1])])


@dataclass(frozen=True)
class OutputsAlone(Uncompared):
    def obstacle(self) -> str:
        return "the other side has no such output"


@dataclass(frozen=True)
class OutputsUnreadable(Uncompared):
    side: Side  # whose output it is that holds no values to compare
    kind: str  # that output's class

    def obstacle(self) -> str:
        subject = "it" if len(self.names) == 1 else "the first"
        where = " on the other side" if self.side == "other" else ""
        return f"{subject} is a {self.kind}{where}, which cannot be read"


@dataclass(frozen=True)
class BuffersAlone(Uncompared):
    def obstacle(self) -> str:
        return "the call changes it, and the other side has no such buffer"


@dataclass(frozen=True)
class NotExported(Uncompared):
    role: Literal["output", "buffer"]

    def what(self) -> str:
        return f"the comparison of {abridged(self.names)}"

    def obstacle(self) -> str:
        if self.role == "output":
            return "an export returns only tensors"
        return "the call changes it, and an export's buffers cannot be read"


@dataclass(frozen=True)
class CallsNotPlayed(Omission):
    def what(self) -> str:
        return "some calls"

    def why(self) -> str:
        return "they cannot be played again"


@dataclass(frozen=True)
class NoBackwardPass(Omission):
    def what(self) -> str:
        return "the backward pass"


@dataclass(frozen=True)
class ForwardFirst(NoBackwardPass):
    def why(self) -> str:
        return "the forward pass must be mended first"


@dataclass(frozen=True)
class NoDifferentiableOutput(NoBackwardPass):
    def why(self) -> str:
        return "no output can have a gradient"


@dataclass(frozen=True)
class NothingNeedsGradient(NoBackwardPass):
    def why(self) -> str:
        return "nothing in the baseline needs a gradient"


@dataclass(frozen=True)
class BaselineBackwardRaises(NoBackwardPass):
    detail: str  # its error

    def why(self) -> str:
        return f"the baseline's raises: {self.detail}"
