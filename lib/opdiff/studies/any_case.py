"""What the template notebook says about any case."""

from collections.abc import Sequence
from dataclasses import replace

from .. import operators
from ..analysis import patterns, wording
from ..analysis.diagnosis import Judgement, Run
from ..core import words
from ..core.case import Case
from ..core.errors import InputError
from ..core.tensors import Name
from ..core.vocabulary import VERDICTS
from ..execution import converter
from ..notebook import Study, remark, table
from ..notebook.finding import Finding
from ..render.blocks import Block
from ..render.style import Picture
from ..result import Result
from ..worker.measure import Tolerance

_HEATMAPS = 6  # at most, to keep the report small


def prepared(study: Study, case: Case) -> Case:
    if len(study.targets) < 2:
        raise InputError("parameter targets: give at least two: a baseline, and one to compare with it")
    study.title = case.title
    chosen = {
        key: study.parameters[key]
        for key in ("seed", "rtol", "atol")
        if study.parameters.get(key) is not None
    }
    case = converter.fitted(replace(case, **chosen), study.targets)
    targets = case.runs_on(study.targets)
    first = study.run(case, targets[0])
    if first.status == "error" and all(study.run(case, target).status == "error" for target in targets):
        raise InputError(f"the call raises on every target; on {first.target}, {first.detail}")
    return case


def describe(case: Case) -> Block:
    rows = [
        [name, x.dtype, list(x.shape), "compared" if name in case.grad else ""]
        for name, x in case.inputs.items()
    ]
    code = "\n".join(f"# {framework}\n{call.strip()}" for framework, call in case.calls.items())
    remarks = [f"Source: {case.source}"] if case.source else []
    return Block(case.title, ["Input", "dtype", "Shape", "Gradient"], rows, remarks, code)


def heatmaps(result: Result) -> list[Picture | Block]:
    """The gravest tensors first."""
    graver_first = [name for _, name, _ in _judged(result) if name in result.tensors]
    names = list(dict.fromkeys([*graver_first, *result.tensors]))
    shown: list[Picture | Block] = [result.heatmap(tensor=name) for name in names[:_HEATMAPS]]
    if len(names) > _HEATMAPS:
        shown.append(remark(f"{words.count(len(names) - _HEATMAPS, 'more tensor')} not drawn."))
    return shown or [remark("No target returned a tensor.")]


def gradient_table(result: Result) -> Block:
    meanings = {
        "ok": "it matches the slopes",
        "kink": "there is no derivative here, and it lies between the slopes",
        "wrong": "it lies outside the slopes",
        "unchecked": "see the notes under the first table",
    }
    rows = [
        [run.name, name, grade, meanings.get(grade, "")]
        for run in result.runs
        for name, grade in run.gradcheck.items()
    ]
    why = "no target returned a gradient" if result.case.grad else "the case asks for no gradient"
    return table(["Target", "Input", "Check", ""], rows) if rows else remark(f"Not run: {why}.")


def explanation(result: Result) -> Block:
    case, lines = result.case, []
    for run in (run for run in result.runs if run.explained_by or run.unexplained):
        lines.append(f"{run.name}: {wording.rules(run)}.")
    for run, name, judgement in _judged(result):
        if judgement.diverges and name in run.outcome.tensors and name in result.baseline.outcome.tensors:
            a, b = result.baseline[name], run[name]
            found = patterns.find(
                a, b, Tolerance.of(a.dtype, case.rtol, case.atol), operators.axes(case, name)
            )
            lines += [f"{name} of {run.name}, against the baseline: {pattern.text}." for pattern in found]
    return Block(remarks=[*lines, *wording.conclusions(result)] or ["There is no divergence to explain."])


def finding(study: Study, id: str, claim: str, result: Result, seen: Sequence[Run]) -> Finding:
    """The finding that these runs diverge, in the words of the check itself."""
    denial = f"{words.listing(run.name for run in result.runs if run.outcome.ok)} agree"
    found = study.finding(id, claim, seen, tried(result), result=result, denial=denial)
    if not seen:
        found.summary = f"{found.summary} {summary(result)}".strip()
        return found
    found.figure, found.summary = key_figure(result), summary(result)
    found.blame = found.blame if found.at_fault else unblamed(result)
    if functions := [fault.function for fault in result.at_fault if fault.function]:
        found.place = f"In {words.listing(functions)}"
    return found


def claim(result: Result) -> str:
    """Says what a check found, or would have found if its targets had diverged."""
    if result.at_fault and result.verdict == "diverge":
        crashed = result.blamed("crash")
        names = [run.name for run in crashed] or [fault.target for fault in result.at_fault]
        verbs = ("crashes", "crash") if crashed else ("is wrong", "are wrong")
        return f"{words.listing(names)} {verbs[len(set(names)) > 1]}"
    return f"{words.listing(run.name for run in result.runs)} diverge"


def suspects(result: Result) -> list[Run]:
    blamed = {fault.target for fault in result.at_fault}
    chosen = [run for run in result.runs if run.diverges or run.name in blamed or run in result.failed]
    return chosen if result.verdict == "diverge" else []


def unblamed(result: Result) -> str:
    """Gives the `blame` of a finding in which nobody is at fault."""
    verdicts = {run.verdict for run in suspects(result)}
    if result.explained or verdicts == {"unstable"}:
        return "Nobody"
    return "Undecided" if result.failed else "Undecided: may be a convention"


def tried(result: Result) -> list[Run]:
    """Gives the runs that a finding rests on. Agreement shows only if every target that was typed ran."""
    absent = [run for run in result.runs if not run.outcome.ok and run.outcome.target.typed]
    return absent or list(result.runs)


def summary(result: Result) -> str:
    failures = [
        f"{run.name}: {run.outcome.status}: {run.outcome.detail.rstrip('.')}." for run in result.failed
    ]
    worst = [
        f"In {name}, {run.name} gets the verdict {each.verdict}: {wording.judgement(each)}."
        for run, name, each in _judged(result)[:1]
        if each.diverges or not result.at_fault
    ]
    # The reason for a crash or a loss of precision has just been given.
    untold = [fault for fault in result.at_fault[:1] if fault.kind not in ("crash", "precision")]
    reasons = [f"{fault.target}: {fault.reason}." for fault in untold]
    return " ".join([*(failures or worst), *reasons])


def key_figure(result: Result) -> str:
    for run in result.failed[:1]:
        return run.outcome.signal or run.outcome.status
    for judgement in [each for _, _, each in _judged(result) if each.diverges][:1]:
        difference = judgement.difference
        return (
            f"{difference.mismatched:,} of {difference.size:,} differ"
            if difference and difference.mismatched
            else wording.note(judgement)
        )
    return ""


def history_of(result: Result) -> dict[str, str]:
    """The route of the last Paddle target, against the baseline or, for a route, each release's own eager."""
    route = next((run.outcome.target.route for run in reversed(result.on("paddle"))), "eager")
    if route == "eager" and not result.case.call_names("paddle"):
        return {"against": result.baseline.name}
    return {"of": "paddle" if route == "eager" else f"paddle:{route}", "against": "eager"}


def _judged(result: Result) -> list[tuple[Run, Name, Judgement]]:
    judged = [
        (run, name, each)
        for run in result.runs
        for name, each in run.tensors.items()
        if each.verdict != "uncompared"
    ]
    return sorted(judged, key=lambda entry: VERDICTS.index(entry[2].verdict))
