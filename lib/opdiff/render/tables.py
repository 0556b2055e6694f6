"""The table of each kind of result."""

from collections.abc import Iterator
from dataclasses import replace

from ..analysis import wording
from ..analysis.diagnosis import Diagnosis, Judgement, Run
from ..analysis.facts.judged import RulesDiffer
from ..analysis.history import BISECT_CAVEAT, ReleaseGroup, Timeline
from ..core.tensors import Name
from ..repro.reproduction import Reproduction
from ..worker.upstream import upstream
from .blocks import Block

_LONGEST_SCRIPT = 20_000  # characters


def of_diagnosis(diagnosis: Diagnosis) -> Block:
    """Gives a row for each target and tensor, with the conclusions below."""
    rows = [row for run in diagnosis.runs for row in _rows(run, diagnosis)]
    columns = ["Target", "Ran as", "Tensor", "Verdict", "Difference", "Explanation"]
    used = [position for position in range(len(columns)) if any(row[position] for row in rows)]
    kept = [[row[position] for position in used] for row in [columns, *rows]]
    made = diagnosis.case.conversion
    code = made.source if made and "\n" in made.source else ""  # a note quotes a call of one line
    stacks = [(run.name, run.outcome.frames) for run in diagnosis.runs if run.outcome.frames]
    remarks = wording.conclusions(diagnosis)
    block = Block(diagnosis.case.title, kept[0], kept[1:], remarks, code, stacks=stacks, wide_only=["Ran as"])
    if diagnosis.at_fault or diagnosis.failed:
        return block
    return replace(block, alarm="idle" if diagnosis.is_blameless else "warn")


def _rows(run: Run, diagnosis: Diagnosis) -> Iterator[list[str]]:
    lead = [run.name, wording.build(run.outcome)]
    if not run.outcome.ok:
        yield [*lead, "", run.outcome.status, run.outcome.detail, ""]
    elif run is diagnosis.baseline:
        yield [*lead, "", "baseline", "", wording.explanation(run)]
    else:
        rules = _variant(run, diagnosis)
        for name, judgement in run.tensors.items():
            grade = run.gradcheck.get(name.input)
            why = "; ".join(filter(None, [rules, grade and f"gradcheck: {grade}"]))
            yield [
                *lead,
                f"{name} ({name.label})" if name.label else name,
                judgement.verdict,
                wording.judgement(_without_variants(judgement)),
                why,
            ]
            lead, rules = ["", ""], ""


def _variant(run: Run, diagnosis: Diagnosis) -> str:
    exported = any(fault.target == run.name and fault.kind == "export" for fault in diagnosis.at_fault)
    if exported and not run.diverges:
        return "; ".join(
            filter(None, ["like the baseline, but unlike its own eager result", wording.rules(run)])
        )
    is_alike = (
        run.explained_by and run.explained_by == diagnosis.baseline.explained_by and not run.unexplained
    )
    return "as the baseline" if is_alike else wording.rules(run)


def _without_variants(judgement: Judgement) -> Judgement:
    """Drops a note that only says which variant each side follows, since the last column says that."""
    if isinstance(judgement.why, RulesDiffer) and judgement.why.parted and not judgement.against:
        return replace(judgement, why=None)
    return judgement


def upstream_note(diagnosis: Diagnosis, name: Name) -> str:
    """A gradient is the derivative times the upstream gradient, so its picture says what that was."""
    holder = next((run for run in diagnosis.runs if name in run.outcome.tensors), None)
    if not holder or not name.is_gradient:
        return ""
    outputs = list(holder.outcome.outputs.values())
    if len(outputs) != 1 or outputs[0].size != 1 or outputs[0].dtype.kind == "c":
        return f"under a random upstream gradient (seed {diagnosis.case.seed})"
    flow = upstream(diagnosis.case.seed, 0, ()).item()
    return "the upstream gradient is 1" if flow == 1 else f"the derivative × an upstream gradient of {flow:g}"


def of_timeline(timeline: Timeline) -> Block:
    """Gives a row for each run of releases that behave alike."""
    rows = [[", ".join(_marked(group)), group.verdict, _behaviour(group)] for group in timeline.groups]
    title = ": ".join(filter(None, [timeline.case.title, f"{timeline.of} against {timeline.against}"]))
    remarks = [f"{BISECT_CAVEAT} Releases in brackets were not run."] if timeline.bisected else []
    return Block(title, ["Releases", "Verdict", "Behaviour"], rows, remarks)


def _marked(group: ReleaseGroup) -> list[str]:
    return [f"({release})" if release in group.assumed else release for release in group.releases]


def _behaviour(group: ReleaseGroup) -> str:
    run = group.run
    if not run.outcome.ok:
        return f"{run.outcome.status}: {run.outcome.detail}"
    parts = [
        f"{name}: {judgement.verdict}, {wording.judgement(judgement)}"
        for name, judgement in run.tensors.items()
        if judgement.verdict != "agree"
    ]
    faults = (
        f"{fault.target} at fault ({wording.kinds([fault.kind])})" for fault in group.diagnosis.at_fault
    )
    untold = wording.rules(run) if run.explained_by else ""
    return "; ".join(filter(None, [*parts, untold, *faults]))


def of_reproduction(reproduction: Reproduction, remarks: list[str], as_run: bool = False) -> Block:
    """Gives the script, with what each target printed when it was run.

    With `as_run` it is that very script, which skips a framework that is not installed, and so can be copied.
    Otherwise it is each target's lines alone, which are easier to read.
    """
    printed = [(str(side.outcome.target), side.transcript.text) for side in reproduction.sides]
    ran = (
        "The script was run, and shows the divergence."
        if reproduction.confirmed
        else "Not confirmed: the script did not show the same divergence."
    )
    notes = [
        f"What {side.outcome.target} prints changes from run to run."
        for side in reproduction.sides
        if side.varies
    ]
    code = "\n\n".join(dict.fromkeys(side.code for side in reproduction.sides if side.code))
    code = reproduction.script if as_run else code
    if len(code) >= _LONGEST_SCRIPT:
        code, notes = "", [*notes, "It is too long to quote. `opdiff shrink --out` writes it as repro.py."]
    return Block(remarks=[*remarks, ran, *notes], code=code, printed=printed)
