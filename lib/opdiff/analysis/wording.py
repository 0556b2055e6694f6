"""The words for judgements, runs and whole diagnoses, which the terminal and HTML share.

They are put together from the words of the facts in `facts/`.
"""

from collections.abc import Iterable, Sequence

from .. import backends
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.words import listing, number, settings
from ..operators import behaviours
from .diagnosis import Diagnosis, Fault, Judgement, Run, alike_faults
from .facts.judged import RulesDiffer, clauses

UNDECIDED = (
    "Undecided: nothing here proves that either side is wrong. They may differ by design, "
    "so compare what their documentation promises."
)
_SAVED_AS_A_DIFFERENCE = (
    "This result was saved as the first call minus the second, against zeros, and its verdicts may be wrong. "
    "Check its `case` again to compare the two calls themselves."
)
_KINDS = {
    "documented": "against its documentation",
    "consistency": "contradicts itself",
    "export": "inconsistent with eager",
    "reference": "not what the case's NumPy formula gives",
}


def kinds(names: Iterable[str]) -> str:
    """Names kinds of fault, for the brackets after a target that is at fault."""
    return listing(_KINDS.get(name, name) for name in names)


def note(judgement: Judgement) -> str:
    """The judgement's note, with what each value of a rule does in place of its name."""
    why, against = judgement.why, judgement.against
    if not (isinstance(why, RulesDiffer) and why.parted):
        return judgement.note
    behaving = (each.behaviours(against or "the baseline") for each in why.parted)
    return clauses(f"against {against}" if against else "", *behaving)


def extent(judgement: Judgement) -> str:
    """Says how many elements differ, by how much, where, and against what limit."""
    difference = judgement.difference
    if not difference:
        return ""
    if not difference.mismatched:
        return f"within tolerance (up to {number(difference.max_abs)})" if difference.max_abs else "identical"
    size = (
        f"{difference.nonfinite:,} by NaN or infinity"
        if difference.nonfinite
        else f"by up to {number(difference.max_abs)}"
    )
    place = f"worst at {list(difference.worst_index)}, " if difference.worst_index else ""
    worst = f"{place}limit {number(difference.limit)}"
    return f"{difference.mismatched:,} of {difference.size:,} differ, {size}; {worst}"


def judgement(judgement: Judgement) -> str:
    return clauses(extent(judgement), note(judgement))


def rules(run: Run) -> str:
    """Says what a run does where implementations differ, with the names that the JSON has for that."""
    known = run.explained_by and f"{behaviours.of_all(run.explained_by)} ({settings(run.explained_by)})"
    unexplained = "unexplained: no known variant of the formula gives this" if run.unexplained else ""
    return clauses(known or "", unexplained)


def explanation(run: Run) -> str:
    grades = ", ".join(f"{name} {grade}" for name, grade in run.gradcheck.items())
    return clauses(rules(run), grades and f"gradcheck: {grades}")


def build(outcome: Outcome) -> str:
    """Says which release, route and device really ran."""
    runtime = f" {outcome.runtime_version}" if outcome.runtime_version else ""
    framework = backends.framework(outcome.target.framework)
    name = framework.title if outcome.target == REFERENCE else framework.name
    route = f"{outcome.route or outcome.target.route}{runtime}"
    if exporter := outcome.artifacts.get("exporter"):
        route += f", exported by {exporter}"
    device = outcome.artifacts.get("gpu") or outcome.device or outcome.target.device
    return f"{name} {outcome.version}, {route}, {device}" if outcome.version else "not run"


def blame(faults: Sequence[Fault]) -> list[str]:
    """Gives a line for each fault. Targets that have the same fault share a line."""
    lines = []
    for alike in alike_faults(faults):
        fault, targets = alike[0], [each.target for each in alike]
        part = f"{fault.part}: " if fault.part else ""
        lines.append(f"At fault: {listing(targets)} ({kinds([fault.kind])}): {part}{fault.why.after_kind()}.")
    return lines


def conclusions(diagnosis: Diagnosis) -> list[str]:
    lines = blame(diagnosis.at_fault)
    if not lines and diagnosis.verdict == "diverge":
        lines.append(unblamed(diagnosis))
    if diagnosis.baseline is not diagnosis.runs[0]:
        lines.append(
            f"{diagnosis.baseline.name} is the baseline, since {diagnosis.runs[0].name} did not run."
        )
    if diagnosis.predates_named_calls:
        lines.append(_SAVED_AS_A_DIFFERENCE)
    return [*lines, *diagnosis.notes]


def unblamed(diagnosis: Diagnosis) -> str:
    """Says what can be said of a divergence in which nobody is shown to be at fault."""
    if not diagnosis.diverging_verdicts:
        statuses = {run.outcome.status for run in diagnosis.failed}
        return undecided(next(each for each in ("crash", "timeout", "error") if each in statuses))
    if not diagnosis.is_blameless:
        return UNDECIDED
    return "Nobody is at fault." if diagnosis.explained else undecided("unstable")


def undecided(verdict: str) -> str:
    """Says why nobody is blamed, given a tensor's verdict or the status of a run that failed."""
    return {
        "crash": "Undecided: no function of the framework is shown to crash.",
        "timeout": "Undecided: it may only be slow. A longer --timeout would tell.",
        "error": (
            "Undecided: one side raises an error where another returns a result. That is a bug only if "
            "its documentation allows this call."
        ),
        "unstable": "Nobody is at fault: they agree in float64, and no kernel is shown to lose precision.",
    }.get(verdict, UNDECIDED)
