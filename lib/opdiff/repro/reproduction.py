"""Turn a diagnosis into case.toml, repro.py and issue.md, and run the script to confirm it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import backends
from ..analysis import conditions
from ..analysis.conditions import Condition
from ..analysis.diagnosis import Diagnosis, Judgement
from ..core import output, tensors
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..core.tensors import OUT, Name, Tensors
from ..core.vocabulary import ABSENT
from ..execution import pool, runner
from ..formats import casefile
from . import called, issue, report, script, title
from .confirmation import ScriptRun, confirm, quote
from .report import Report
from .script import Section, Shown

_VARIES = " this once, and it changes from run to run"
_PRINTED_WHOLE = 100  # elements; of a larger tensor, only the worst is printed

FILES = ("case.toml", "repro.py", "issue.md")  # a second project at fault gets an issue of its own


@dataclass(frozen=True, repr=False)
class Reproduction:
    """A standalone script for a diagnosis, with what each of its sections printed when it was run."""

    diagnosis: Diagnosis
    script: str
    sides: tuple[ScriptRun, ...]
    conditions: tuple[Condition, ...] = ()  # that the divergence is shown to need
    functions: Mapping[Target, Sequence[str]] = field(default_factory=dict)  # that a title may name

    @property
    def confirmed(self) -> bool:
        differ = len({side.transcript for side in self.sides}) > 1
        crashed = any(side.outcome.faulted for side in self.sides)  # that needs no other side
        return (differ or crashed) and all(side.confirmed for side in self.sides)

    def reports(self) -> list[Report]:
        """Makes a report for each project at fault or, where none is, one that accuses nobody."""
        return report.of(self.diagnosis, self.sides, self.conditions, self.confirmed, self.functions)

    def texts(self) -> dict[str, str]:
        """Gives the text of each file, by its name."""
        first, *others = self.reports()
        case = replace(self.diagnosis.case, title=self.diagnosis.case.title or title.write(first))
        return {
            "case.toml": casefile.dumps(case),
            "repro.py": self.script,
            "issue.md": issue.write(first),
            **{
                f"issue-{each.project.name.lower().replace(' ', '-')}.md": issue.write(each)
                for each in others
            },
        }

    def save(self, folder: Path) -> list[str]:
        output.write_texts(folder, texts := self.texts())
        return list(texts)


def build(diagnosis: Diagnosis, timeout: float = runner.TIMEOUT) -> Reproduction:
    """Writes a script and runs it. If the short form for a single tensor fails, the general one is tried."""
    outcomes = _outcomes(diagnosis, timeout)
    plain = _attempt(diagnosis, outcomes, simple=True, timeout=timeout)
    built = plain if plain.confirmed else _attempt(diagnosis, outcomes, simple=False, timeout=timeout)
    if built.confirmed:
        built = replace(built, conditions=tuple(conditions.needed(diagnosis, outcomes, timeout)))
    else:
        built = plain
    return replace(built, functions=_functions(built, timeout))


def _functions(built: Reproduction, timeout: float) -> dict[Target, Sequence[str]]:
    """Traces the sides whose functions a title needs. A fault or the catalogue may already name one."""
    case, wanted = built.diagnosis.case, []
    for each in built.reports():
        if each.is_between_calls and each.witness:
            wanted += [each.subject, each.witness]
        elif not (case.op or case.chain) and not any(fault.function for fault in each.faults):
            wanted.append(each.subject)
    traceable = {each.target: each for each in wanted if each.target != REFERENCE}
    return {target: called.names(case, outcome, timeout) for target, outcome in traceable.items()}


def alone(case: Case, outcome: Outcome, like: Outcome, timeout: float = runner.TIMEOUT) -> ScriptRun:
    """Writes and runs the code of one target, printing every tensor.

    `like` has outputs of the right shapes.
    """
    names = outcome.tensors or [*(like.tensors or [OUT]), *map(tensors.gradient, case.grad)]
    section = Section(case, outcome, [Shown(name) for name in names], _outputs(outcome, like), simple=True)
    return confirm(script.whole(case, [section]), section, timeout, warm=True)


def _outcomes(diagnosis: Diagnosis, timeout: float) -> list[Outcome]:
    """The targets that ran, and the witnesses of a fault. A crash ends a script, so it comes last."""
    outcomes = [run.outcome for run in diagnosis.runs if run.outcome.status not in ABSENT]
    listed = {str(outcome.target): outcome.target for outcome in outcomes}
    witnesses: list[Target] = [
        listed[fault.target].via("eager") for fault in diagnosis.at_fault if fault.kind == "export"
    ]
    witnesses += [REFERENCE for fault in diagnosis.at_fault if fault.kind == "reference"]
    outcomes += [
        runner.run(diagnosis.case, each, timeout)
        for each in dict.fromkeys(witnesses)
        if each not in listed.values()
    ]

    def place(outcome: Outcome) -> tuple[bool, bool, bool]:
        """An export ends the script too, where its converter is missing."""
        return not outcome.ok, outcome.target.device != "cpu", bool(backends.route_of(outcome.target).export)

    return sorted(outcomes, key=place)


def _attempt(diagnosis: Diagnosis, outcomes: Sequence[Outcome], simple: bool, timeout: float) -> Reproduction:
    case, like = diagnosis.case, outcomes[0]
    if like.status == "crash" and case.grad:  # no target ran, but the forward pass alone may
        like = runner.run(replace(case, grad=()), like.target, timeout)
    shown = _shown(diagnosis, like)
    sections = {
        outcome: Section(case, outcome, shown, _outputs(outcome, like), simple)
        for outcome in outcomes
        if outcome.target.framework in case.frameworks
    }
    source = script.whole(case, list(sections.values()))

    def try_on(outcome: Outcome) -> ScriptRun:
        return confirm(source, sections[outcome], timeout) if outcome in sections else quote(outcome, shown)

    sides = pool.side_by_side(try_on, outcomes)
    seen = "\n".join(
        f"{side.outcome.target} gave{_VARIES if side.varies else ''}:\n{side.transcript.text}"
        for side in sides
    )
    return Reproduction(diagnosis, f"{source}\n{script.comment(seen)}\n", tuple(sides))


def _outputs(outcome: Outcome, like: Outcome) -> Tensors:
    """Gives the outputs whose shapes the upstream gradients take. A run that failed borrows another's."""
    return (outcome if outcome.ok else like).outputs


def _shown(diagnosis: Diagnosis, first: Outcome) -> list[Shown]:
    judged: dict[Name, Judgement | None] = {
        name: judgement
        for run in diagnosis.runs
        for name, judgement in run.tensors.items()
        if judgement.diverges
    }
    judged = {fault.tensor: None for fault in diagnosis.at_fault if fault.tensor} | judged
    lines = []
    for name, judgement in (judged or dict.fromkeys(first.tensors or [OUT])).items():
        if judgement and judgement.verdict in ("shape", "dtype"):
            lines.append(Shown(name, "shape" if judgement.verdict == "shape" else "dtype"))
        size = max(
            (run.outcome.tensors[name].size for run in diagnosis.runs if name in run.outcome.tensors),
            default=0,
        )
        worst = judgement and judgement.difference and judgement.difference.worst_index
        if size <= _PRINTED_WHOLE:
            lines.append(Shown(name))
        elif worst:
            lines.append(Shown(name, worst))
        elif Shown(name, "shape") not in lines:
            lines.append(Shown(name, "shape") if judgement or diagnosis.failed else Shown(name))
    return lines
