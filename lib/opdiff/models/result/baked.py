"""The hints and fixes for an export that has kept something of the inputs that it was traced on."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Voice
from ...core.words import count, listing
from .fixes import Fix
from .hints import Hint
from .survey import abridged

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class KeepTheNumberFree(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        conversions = listing([voice.code(each) for each in ("int()", "len()", "item()")])
        return f"pass the size or the tensor on as it is, since {conversions} turn it into a constant"


@dataclass(frozen=True)
class AvoidTheBranch(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "compute it without a Python branch or loop on the input, or export once for each case"


@dataclass(frozen=True)
class ExportAtTheseSizes(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return "export it at inputs like those that it will run on"


@dataclass(frozen=True)
class NumberBaked(Hint):
    """The calls, played with the number that was traced, end as the export does."""

    running: str  # the call on the real inputs, as source text
    traced: str
    also: tuple[str, ...] = ()  # further lines that have kept one

    def words(self, voice: Voice = OWN_VOICE) -> str:
        also = f", and likewise at {abridged(self.also)}" if self.also else ""
        kept, due = voice.code(self.traced), voice.code(self.running)
        return f"the export keeps the traced {kept}, where these inputs need {due}{also}"

    def fix(self) -> Fix:
        return KeepTheNumberFree()


@dataclass(frozen=True)
class BranchBaked(Hint):
    """The code makes other calls on the two inputs. A call is empty on a side that makes none there."""

    running: str
    traced: str
    running_source: str
    traced_source: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = (
            f" at {self.traced_source}" if self.running and self.traced_source != self.running_source else ""
        )
        kept = f"calls {voice.code(self.traced)}{where}" if self.traced else "has no such call"
        due = f"call {voice.code(self.running)}" if self.running else "do not"
        return f"the trace took another branch: it {kept}, where these inputs {due}"

    def fix(self) -> Fix:
        return AvoidTheBranch()


@dataclass(frozen=True)
class LoopBaked(Hint):
    """One line calls one function on both inputs, but not equally often."""

    call: str  # one of those calls, as source text
    running: int
    traced: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        kept = f"{count(self.traced, 'call')} such as {voice.code(self.call)}"
        due = f"these inputs make {self.running}"
        return f"the export keeps a loop's traced length: it makes {kept}, where {due}"

    def fix(self) -> Fix:
        return AvoidTheBranch()


@dataclass(frozen=True)
class OnlyAtTracedInputs(Hint):
    """The layer is right if it is exported at its own inputs, and no one line was shown to be the cause."""

    running: Shapes
    traced: Shapes
    suspects: tuple[str, ...] = ()  # the lines whose plain arguments differ

    def words(self, voice: Voice = OWN_VOICE) -> str:
        running, traced = (", ".join(str(list(x)) for x in shapes) for shapes in (self.running, self.traced))
        at = f"{traced}, and not at {running}" if running != traced else "other values, and not at its own"
        lines = (
            f"; the numbers that depend on the input are at {abridged(self.suspects)}"
            if self.suspects
            else ""
        )
        return f"it goes wrong only if it is exported at {at}{lines}"

    def fix(self) -> Fix:
        return ExportAtTheseSizes()
