"""The data that a sweep returns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, get_args

from ..analysis.diagnosis import Fault
from ..analysis.facts import StoredText
from ..core.tensors import Name
from ..core.vocabulary import EXIT_CODES, Overall, Status, Verdict
from .causes import GroupCause
from .divergences import Kind, Tally
from .subjects import SkippedLine

STATUSES: tuple[Tally, ...] = get_args(Tally)
_GROUP_KEYS = (
    *("op", "verdict", "kind", "tensor", "cause", "count", "targets", "case", "at_fault", "confirmed"),
    *("links", "translation", "new", "suspects", "project"),
)


class ExampleTranslation(TypedDict):
    """The two calls of a group's example, where a converter wrote one from the other."""

    converter: str
    torch: str
    paddle: str
    rewritten: bool


@dataclass(frozen=True)
class EarlierGroup:
    """A group of an earlier sweep. A file that holds no fields for its cause has only the words."""

    op: str
    verdict: Verdict | Status
    kind: Kind
    tensor: str
    why: GroupCause | StoredText

    def to_json(self) -> dict[str, Any]:
        symptom = {key: getattr(self, key) for key in ("op", "verdict", "kind", "tensor")}
        return symptom | {"cause": self.why.words()}


@dataclass(frozen=True)
class Group:
    """The cases that diverge in one way, for one cause."""

    op: str
    verdict: Verdict | Status
    kind: Kind
    tensor: Name
    why: GroupCause
    count: int
    targets: Mapping[str, int]  # how many of the cases each target shows
    case: str | None = None  # the shrunk case, relative to the sweep's folder
    faults: tuple[Fault, ...] = ()  # in that case, confirmed in fresh workers
    confirmed: bool = False  # repro.py was run, and showed the divergence
    links: tuple[str, ...] = ()  # to the two pages that document a convention
    translation: ExampleTranslation | None = None
    new: bool | None = None  # since an earlier sweep, if one was named
    suspects: tuple[str, ...] = ()  # the targets that failed, or that the screening found at fault
    project: str | None = None  # that is at fault
    # Only a chain has these.
    cured_without: str | None = None  # an optimisation pass
    chain: str = ""  # the source of its steps
    input_shape: tuple[int, ...] = ()  # of its example
    history: tuple[Mapping[str, Any], ...] = ()  # runs of `releases`, each with their `verdict`

    @property
    def cause(self) -> str:
        return self.why.words()

    @property
    def at_fault(self) -> list[dict[str, str | None]]:
        return [fault.to_json() for fault in self.faults]

    @property
    def blamed(self) -> list[str]:
        """The targets that have a fault of the group's own kind."""
        return list(dict.fromkeys(fault.target for fault in self.faults if fault.kind == self.kind))

    def to_json(self) -> dict[str, Any]:
        entry = {key: getattr(self, key) for key in _GROUP_KEYS} | {"cause_fields": self.why.to_json()}
        of_chain = {"pass": self.cured_without, "chain": self.chain, "history": self.history}
        return entry | of_chain if self.chain else entry


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    folder: Path
    seed: int
    cases: int
    versions: Mapping[str, str | None]  # of the targets that ran; the first is the baseline
    skipped: Mapping[str, str]  # the targets that could not run, and why
    tally: Mapping[tuple[str, str], Counter[Tally]]  # the statuses, by operator and target
    groups: tuple[Group, ...]
    skipped_lines: tuple[SkippedLine, ...] = ()
    unreached: int = 0  # operators or config lines that got no case, since there were too few
    families: Mapping[str, str] = field(default_factory=dict)  # of PyTorch's operators that were chosen
    left_out: Mapping[str, str] = field(default_factory=dict)  # those of them that got no case, and why
    converter: str = ""  # that wrote their Paddle calls
    since: str = ""  # the folder of an earlier sweep
    vanished: tuple[EarlierGroup, ...] = ()  # its groups that this one lacks

    @property
    def shown(self) -> list[Group]:
        """The groups, without those that an earlier sweep has too."""
        return [group for group in self.groups if group.new is not False]

    @property
    def counts(self) -> dict[Tally, int]:
        """How many comparisons had each status. A case counts once for each target after the baseline."""
        is_avoiding = any(cell["avoided"] for cell in self.tally.values())  # only chains are
        statuses = [each for each in STATUSES if is_avoiding or each != "avoided"]
        return {status: sum(cell[status] for cell in self.tally.values()) for status in statuses}

    @property
    def compared(self) -> int:
        return self.counts["agree"] + self.counts["diverge"]

    @property
    def verdict(self) -> Overall:
        if self.groups:
            return "diverge"
        is_incomplete = self.skipped or self.counts["lost"] or not self.compared
        return "incomplete" if is_incomplete else "agree"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "verdict": self.verdict,
            "seed": self.seed,
            "cases": self.cases,
            "counts": self.counts,
            "versions": dict(self.versions),
            "skipped_targets": dict(self.skipped),
            "groups": [group.to_json() for group in self.groups],
            "operators": [{"op": op, "target": target} | cell for (op, target), cell in self.tally.items()],
            "skipped_lines": [each._asdict() for each in self.skipped_lines],
            "unreached": self.unreached,
            "families": dict(self.families),
            "left_out": dict(self.left_out),
            "converter": self.converter,
            "since": self.since,
            "vanished": [group.to_json() for group in self.vanished],
        }
