"""Which of the baseline's weights `--copy-weights` has put where."""

from dataclasses import dataclass
from typing import Any, Literal

from ...analysis.facts import OWN_VOICE, Fact, Voice

# What a pair rests on. A `guess` is the order where that says little, or a square matrix's unknown layout.
Evidence = Literal["file", "name", "shape", "order", "input", "guess"]


@dataclass(frozen=True)
class CopiedWeight(Fact):
    weight: str  # the other model's path for it
    sources: tuple[str, ...]  # the baseline's. Several are stacked, in this order
    by: Evidence
    is_transposed: bool
    part: tuple[int, int] | None  # if it is cut out of a stack: its position from 0, and the number of parts
    shape: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        part = f"part {self.part[0] + 1} of {self.part[1]} of " if self.part else ""
        return f"{self.weight} = {part}{' + '.join(self.sources)}{', transposed' * self.is_transposed}"

    def to_json(self) -> dict[str, Any]:
        how = {
            "transposed": self.is_transposed,
            "part": self.part and list(self.part),
            "shape": list(self.shape),
        }
        return {"weight": self.weight, "from": list(self.sources), "paired_by": self.by, **how}


@dataclass(frozen=True)
class WeightMap(Fact):
    copied: tuple[CopiedWeight, ...]
    missing: tuple[str, ...]  # the other model's weights that got nothing
    unused: tuple[str, ...]  # the baseline's that went nowhere

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "\n".join(each.words(voice) for each in self.copied)

    def to_json(self) -> dict[str, Any]:
        return {
            "copied": [each.to_json() for each in self.copied],
            "ambiguous": [each.weight for each in self.copied if each.by == "guess"],
            "missing": list(self.missing),
            "unused": list(self.unused),
        }
