"""The data that a check returns."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.case import Case
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..core.vocabulary import (
    ABSENT,
    DIVERGING,
    EXIT_CODES,
    FAILED,
    VERDICTS,
    FaultKind,
    Grade,
    Overall,
    Status,
    Verdict,
)
from ..worker.measure import Difference
from .facts import OWN_VOICE, Fact, Voice
from .facts.judged import clauses
from .facts.reasons import Reason


@dataclass(frozen=True)
class Judgement:
    """The verdict on one tensor of one target, against the baseline's, with the fact behind it."""

    verdict: Verdict
    difference: Difference | None = None
    why: Fact | None = None
    against: str | None = None  # the target that stood in for a baseline without this tensor

    @property
    def note(self) -> str:
        return clauses(
            f"against {self.against}" if self.against else "", self.why.words() if self.why else ""
        )

    @property
    def diverges(self) -> bool:
        return self.verdict in DIVERGING

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        return self.difference.worst_index if self.difference else None

    def to_json(self) -> dict[str, Any]:
        keys = ("mismatched", "size", "max_abs", "worst_index", "limit")
        return {
            "verdict": self.verdict,
            **{key: getattr(self.difference, key, None) for key in keys},
            "note": self.note,
        }


@dataclass(frozen=True)
class Fault:
    """Something that one target does wrong, with the evidence for it."""

    target: str
    kind: FaultKind
    why: Reason
    tensor: Name | None = None
    function: str | None = None  # of the framework
    part: str | None = None  # of a model, where the fault was found by cutting one up
    project: str | None = None  # the name of the one whose step goes wrong; None if that could not be told
    cured_without: str | None = None  # an optimisation pass, where one was looked for and found
    witness: str | None = None  # the other runtime whose result, from the same file, told the project

    @property
    def reason(self) -> str:
        return self.words()

    @property
    def expected(self) -> str | None:
        """Says what the right result is and how that was verified, or is None if it was not."""
        return self.why.expectation()

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.part}: {self.why.words(voice)}" if self.part else self.why.words(voice)

    def to_json(self) -> dict[str, str | None]:
        keys = ("target", "kind", "reason", "tensor", "function", "expected", "project")
        return {key: getattr(self, key) for key in keys} | (
            {"pass": self.cured_without} if self.cured_without else {}
        )


@dataclass(frozen=True, eq=False)
class Run:
    """One target's outcome, with the judgement of each of its tensors."""

    outcome: Outcome
    tensors: Mapping[Name, Judgement] = field(default_factory=dict)  # empty for the baseline
    gradcheck: Mapping[str, Grade] = field(default_factory=dict)
    explained_by: Mapping[str, str] = field(default_factory=dict)
    unexplained: bool = False  # the operator has a reference, and no setting of its rules fits

    def __getitem__(self, tensor: str) -> np.ndarray:
        return self.outcome[tensor]

    def rules_unlike(self, other: "Run") -> dict[str, str]:
        """Gives this run's value of each rule to which the other run gives another."""
        others = other.explained_by
        return {rule: value for rule, value in self.explained_by.items() if others.get(rule, value) != value}

    @property
    def name(self) -> str:
        return str(self.outcome.target)

    @property
    def diverges(self) -> bool:
        return any(judgement.diverges for judgement in self.tensors.values())

    @property
    def verdict(self) -> Verdict | Status:
        """The gravest of its tensors' verdicts, or its status if it did not run well."""
        if not self.outcome.ok:
            return self.outcome.status
        verdicts = [judgement.verdict for judgement in self.tensors.values()]
        return min(verdicts, key=VERDICTS.index, default="uncompared")

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "target": self.name,
            "version": outcome.version,
            "route": outcome.route or outcome.target.route,
            "runtime_version": outcome.runtime_version,
            "device": outcome.device or outcome.target.device,
            "status": outcome.status,
            "detail": outcome.detail,
            "gradcheck": dict(self.gradcheck),
            "explained_by": dict(self.explained_by),
            "no_gradient": list(outcome.no_gradient),
            "exporter": outcome.artifacts.get("exporter"),
            "unexplained": self.unexplained,
            "tensors": {
                name: judgement.to_json() | ({"key": name.label} if name.label else {})
                for name, judgement in self.tensors.items()
            },
        }


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """All that a check found: a run for each target, the faults, and the remarks."""

    case: Case
    runs: tuple[Run, ...]
    at_fault: tuple[Fault, ...] = ()
    remarks: tuple[Fact, ...] = ()
    explained: bool = False  # a remark gives a cause that is nobody's fault

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(remark.words() for remark in self.remarks)

    @property
    def baseline(self) -> Run:
        return self.runs[baseline_position([run.outcome for run in self.runs])]

    @property
    def verdict(self) -> Overall:
        statuses = {run.outcome.status for run in self.runs}
        one_failed = statuses & {"crash", "timeout"} or {"error", "ok"} <= statuses
        if self.at_fault or one_failed or any(run.diverges for run in self.runs):
            return "diverge"
        return "agree" if statuses == {"ok"} else "incomplete"

    @property
    def rejected(self) -> bool:
        """Whether the call raises on every target."""
        return all(run.outcome.status == "error" for run in self.runs)

    @property
    def diverging_verdicts(self) -> set[Verdict]:
        return {each.verdict for run in self.runs for each in run.tensors.values() if each.diverges}

    @property
    def is_blameless(self) -> bool:
        """Whether tensors diverge for a cause that is known and is nobody's fault."""
        if self.at_fault or not self.diverging_verdicts:
            return False
        return self.explained or self.diverging_verdicts == {"unstable"}

    @property
    def predates_named_calls(self) -> bool:
        """Whether its runs hold the difference of the case's two calls, as opdiff once saved that."""
        targets = (run.outcome.target for run in self.runs if run.outcome.status not in ABSENT)
        return any(not each.call and self.case.call_names(each.framework) for each in targets)

    @property
    def exit_code(self) -> int:
        return 2 if self.rejected else EXIT_CODES[self.verdict]

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.outcome.status in FAILED]

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "format": 1,
            "verdict": self.verdict,
            "baseline": self.baseline.name,
            "at_fault": [fault.to_json() for fault in self.at_fault],
            "runs": [run.to_json() for run in self.runs],
            "notes": self.notes,
        }
        if self.case.conversion:
            document["translation"] = vars(self.case.conversion)
        return strict_json(document)


def alike_faults(faults: Iterable[Fault]) -> list[list[Fault]]:
    """Groups the faults that differ in nothing but their target, and its name for the function."""
    groups: dict[str, list[Fault]] = {}
    for fault in faults:
        # The fields may hold NaN, which equals nothing, so their reprs are the key.
        groups.setdefault(repr(replace(fault, target="", function=None)), []).append(fault)
    return list(groups.values())


def baseline_position(outcomes: list[Outcome]) -> int:
    """The baseline is the first target, unless that could not run here or lacks the call."""
    return next((position for position, outcome in enumerate(outcomes) if outcome.status not in ABSENT), 0)


def strict_json(value: Any) -> Any:
    """Gives the plain data that JSON would hold. That has no NaN or infinity, so they become text."""
    return json.loads(json.dumps(value), parse_constant=lambda constant: str(float(constant)))
