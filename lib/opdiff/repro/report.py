"""Whom a bug report is for, and what its reader calls each thing in it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from .. import backends
from ..analysis.conditions import Condition
from ..analysis.diagnosis import Diagnosis, Fault, Judgement, Run
from ..analysis.facts import Voice
from ..backends import projects
from ..backends.projects import Project
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..core.tensors import OUT, Name
from ..core.vocabulary import FAILED
from .confirmation import ScriptRun
from .markdown import code


@dataclass(frozen=True)
class MaintainersVoice(Voice):
    """Calls targets and tensors what the maintainers of a framework call them, with code in backticks."""

    names: Mapping[str, str]  # by target

    def target(self, name: str) -> str:
        return self.names.get(name, name)  # a remark may be about a witness that is not in the script

    def tensor(self, name: Name, suffix: str = "") -> str:
        return code(tensor(name) + suffix)

    def code(self, source: str) -> str:
        return code(source)

    def either(self, own: str, upstream: str) -> str:
        return upstream


@dataclass(frozen=True)
class Report:
    """One bug report: a diagnosis, seen from the sides of the script that one project answers for."""

    diagnosis: Diagnosis
    sides: Sequence[ScriptRun]
    conditions: Sequence[Condition]
    confirmed: bool
    subjects: Sequence[ScriptRun]  # that it is about
    faults: Sequence[Fault]  # theirs; none unless the script was confirmed
    functions: Mapping[Target, Sequence[str]]  # that each side was seen to call, where no fault names one

    def called(self, outcome: Outcome) -> Sequence[str]:
        return self.functions.get(outcome.target, ())

    @property
    def subject(self) -> Outcome:
        return self.subjects[-1].outcome

    @property
    def case(self) -> Case:
        """The case as the subject ran it, with a single call."""
        return self.diagnosis.case.for_run(self.subject.target)

    @property
    def is_between_calls(self) -> bool:
        """Whether the subject is held against the other of two calls in its framework."""
        own, other = self.subject.target, self.witness
        return bool(other and other.target.framework == own.framework and other.target.call != own.call)

    @property
    def others(self) -> list[ScriptRun]:
        return [side for side in self.sides if all(side is not each for each in self.subjects)]

    @property
    def accused(self) -> set[str]:
        """Every target at fault, whichever report is about it."""
        return {fault.target for fault in self.diagnosis.at_fault}

    @property
    def project(self) -> Project:
        """Whom the report is for."""
        own = (fault for fault in self.faults if fault.target == str(self.subject.target))
        return _project(self.subject, next(own, None))

    @property
    def witness(self) -> Outcome | None:
        """The outcome that the subject is held against."""
        outcomes, own = [side.outcome for side in self.others], self.subject.target
        wanted = {"export": own.via("eager"), "reference": REFERENCE}
        named = [wanted[fault.kind] for fault in self.faults if fault.kind in wanted]
        unlike = [
            run.outcome for run in self.diagnosis.runs if run.diverges or run is self.diagnosis.baseline
        ]
        return min(
            outcomes,
            key=lambda each: (each.target not in named, not each.ok, each not in unlike),
            default=None,
        )

    def run(self, outcome: Outcome | None) -> Run | None:
        return next((run for run in self.diagnosis.runs if run.outcome is outcome), None)

    @property
    def differences(self) -> dict[Name, Judgement]:
        """The diverging tensors, from the subject's row or, if that is the first, from the others'."""
        runs = sorted(self.diagnosis.runs, key=lambda run: run.outcome is self.subject)
        found = {name: each for run in runs for name, each in run.tensors.items() if each.diverges}
        return dict(sorted(found.items(), key=lambda entry: entry[0].is_gradient))

    @property
    def rules(self) -> dict[str, str]:
        """The subject's value of each rule to which its witness gives another."""
        own = self.run(self.subject)
        return own.rules_unlike(self.run(self.witness) or self.diagnosis.baseline) if own else {}

    @cached_property
    def names(self) -> dict[str, str]:
        """The reader's name for each target: "Paddle 3.3.1", with the mode and device if those differ."""
        outcomes = [*(run.outcome for run in self.diagnosis.runs), *(side.outcome for side in self.sides)]
        names = {str(each.target): _name(each, outcomes) for each in outcomes}
        looks = {str(each.target): _looks(each) for each in outcomes}
        shared, seen = Counter(looks.values()), Counter[tuple]()
        for target, look in looks.items():
            seen[look] += 1
            if shared[look] > 1:
                names[target] += f", build {seen[look]}"
        return names

    def name(self, outcome: Outcome) -> str:
        return self.names[str(outcome.target)]

    @property
    def voice(self) -> Voice:
        return MaintainersVoice(self.names)


def of(
    diagnosis: Diagnosis,
    sides: Sequence[ScriptRun],
    conditions: Sequence[Condition],
    confirmed: bool,
    functions: Mapping[Target, Sequence[str]],
) -> list[Report]:
    """Makes one report for each project at fault, beginning with that of the last target."""
    blamed: dict[str, list[Fault]] = {}
    for side in sides if confirmed else ():
        for fault in _faults(diagnosis, side):
            blamed.setdefault(_project(side.outcome, fault).name, []).append(fault)
    reports = []
    for faults in reversed(blamed.values()):
        subjects = [side for side in sides if str(side.outcome.target) in {each.target for each in faults}]
        reports.append(Report(diagnosis, sides, conditions, confirmed, subjects, faults, functions))
    return reports or [
        Report(diagnosis, sides, conditions, confirmed, _odd_ones(diagnosis, sides), (), functions)
    ]


def tensor(name: Name) -> str:
    """Spells a tensor as the reader's code would."""
    if name.is_gradient:
        return f"{name.input}.grad"
    if name.label:
        return f"out[{name.label!r}]"
    return "out" if name == OUT else f"out[{name.position}]"


def release(outcome: Outcome) -> str:
    version = _version(outcome)
    title = backends.framework(outcome.target.framework).title
    return f"{title} {'develop' if version == '0.0.0' else version}".strip()


def _version(outcome: Outcome) -> str:
    return re.sub(r"\+(cpu|cu\d+)$", "", outcome.version or outcome.target.release or "")


def _looks(outcome: Outcome) -> tuple[str | None, ...]:
    """All that a reader is told of a run. Two interpreters with one release look the same."""
    target = outcome.target
    return (
        target.framework,
        _version(outcome),
        target.route,
        target.runtime_release,
        target.device,
        target.call,
    )


def _faults(diagnosis: Diagnosis, side: ScriptRun) -> list[Fault]:
    return [fault for fault in diagnosis.at_fault if fault.target == str(side.outcome.target)]


def _project(outcome: Outcome, fault: Fault | None) -> Project:
    """Where a fault names no project, one that is not the export's lies in the framework, on any route."""
    if fault and (named := projects.named(fault.project)):
        return named
    is_the_routes = not fault or fault.kind in ("export", "crash")
    return projects.of(outcome.target if is_the_routes else outcome.target.via("eager"))


def _odd_ones(diagnosis: Diagnosis, sides: Sequence[ScriptRun]) -> list[ScriptRun]:
    """Picks the sides that fail, or else those that differ from the first."""
    differing = [run.outcome for run in diagnosis.runs if run.diverges and run.outcome.target != REFERENCE]
    return (
        [side for side in sides if side.outcome.status in FAILED]
        or [side for side in sides if side.outcome in differing]
        or [side for side in sides if side.outcome.target != REFERENCE][-1:]
        or [sides[-1]]
    )


def _name(outcome: Outcome, everyone: Sequence[Outcome]) -> str:
    target = outcome.target
    if target == REFERENCE:
        return "the NumPy formula"
    kin = [each.target for each in everyone if each.target.framework == target.framework]
    mode = projects.mode(target) if any(each.route != "eager" for each in kin) else ""
    pinned = f" {target.runtime_release}" if target.runtime_release else ""
    on_gpu = any(each.target.device != "cpu" for each in everyone)
    call = f"call {code(target.call)}" if target.call else ""
    details = ", ".join(filter(None, [call, mode + pinned, target.device.upper() if on_gpu else ""]))
    return f"{release(outcome)} ({details})" if details else release(outcome)
