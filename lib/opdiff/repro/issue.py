"""A bug report in Markdown, in the shape of the upstream templates, for a reader who never saw opdiff."""

import platform
import re
from collections.abc import Iterator, Sequence

from ..analysis.diagnosis import Judgement, Run, alike_faults
from ..analysis.facts import Voice
from ..analysis.facts.remarks import CallTranslated
from ..backends import route_of, runtimes
from ..core import words
from ..core.case import call_key
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import Name
from ..operators import behaviours
from . import clauses, releases, title
from .confirmation import ScriptRun
from .markdown import code, fenced, prose, text
from .report import Report, tensor

_INLINE_LIMIT = 20_000  # characters of code; GitHub takes 65,536 in all
_FRAMES = 15
_UNDECIDED = {
    "crash": "the process was killed from outside, or did not crash again.",
    "timeout": "it may only be slow.",
    "error": "the error is a bug only if the documentation allows this call. Is it intended?",
    "ok": "nothing here proves that either result is wrong. Is the difference intended?",
}


def write(report: Report) -> str:
    heading, sides = title.write(report), [*report.subjects, *report.others]
    blocks = [
        f"# {prose(heading)}",
        *_opening(report),
        *_origin(report, heading),
        "## Environment",
        _bullets([*(_environment(report, side.outcome) for side in sides), f"OS: {_system()}"]),
        "## Code to reproduce",
        *_code(report.subjects),
        *(_findings(report) if report.confirmed else _unconfirmed(report)),
    ]
    quoted = [side.code for side in report.subjects]
    if other_code := _code([side for side in report.others if side.code not in quoted]):
        names = words.listing(report.name(side.outcome) for side in report.others if side.code)
        lead = "For comparison:" if report.is_between_calls else "The same in"
        blocks += [f"## {lead} {prose(names)}", *other_code]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _opening(report: Report) -> Iterator[str]:
    project, seen = report.project, words.listing(report.name(side.outcome) for side in report.subjects)
    if not report.confirmed:
        yield (
            "**Not confirmed:** the script below did not show what an earlier run of the same call showed. "
            "Find out why before you file this."
        )
    elif report.faults:
        tracker = project.tracker and f" ({project.tracker})"
        yield prose(f"For the maintainers of {project.name}{tracker}. Seen in {seen}. {project.doubt}")
    elif report.diagnosis.is_blameless:
        yield "This is not a bug report: the difference is explained below."
    else:
        yield prose(f"This is a question about {seen}: nothing here proves a bug.")
    yield from releases.remarks(report) if report.confirmed else ()


def _origin(report: Report, heading: str) -> Iterator[str]:
    case = report.diagnosis.case
    if case.title and case.title != heading:
        yield f"Context: {text(case.title)}"
    if case.source:
        is_link = re.fullmatch(r"https?://[\w./#?=&%+~:-]+", case.source, re.ASCII)
        yield f"See also: {f'<{case.source}>' if is_link else text(case.source)}"


def _environment(report: Report, outcome: Outcome) -> str:
    facts = [f"{key} {code(value)}" for key, value in outcome.environment.items()]
    if outcome.runtime_version and (export := route_of(outcome.target).export):
        facts.append(f"runtime {code(f'{export.runtime.module} {outcome.runtime_version}')}")
    facts += [f"exporter {code(exporter)}"] if (exporter := outcome.artifacts.get("exporter")) else []
    device = outcome.artifacts.get("gpu") or outcome.target.device.upper()
    return f"{_capital(report.name(outcome))}: {', '.join([*facts, f'on {device}'])}"


def _system() -> str:
    return " ".join(filter(None, [platform.system(), platform.machine(), *platform.libc_ver()]))


def _code(sides: Sequence[ScriptRun]) -> list[str]:
    return [
        fenced(source, "python")
        if len(source) < _INLINE_LIMIT
        else "The data is too long to quote: see the attached `repro.py`."
        for source in dict.fromkeys(side.code for side in sides if side.code)
    ]


def _unconfirmed(report: Report) -> Iterator[str]:
    yield "## What the script printed"
    for side in report.sides:
        yield from _printed(report, "In", side)
    yield "## What the earlier run showed"
    failed = (f"{report.name(run.outcome)}: {code(run.outcome.detail)}" for run in report.diagnosis.failed)
    yield _bullets([*failed, *_differences(report)]) or "The same results on each side."


def _findings(report: Report) -> Iterator[str]:
    yield "It was run, and printed what is shown below."
    yield "## Expected and actual"
    expected = (fault.why.expectation(report.voice) for fault in report.faults)
    yield from dict.fromkeys(prose(f"Expected: {each}.") for each in expected if each)
    for side in report.subjects:
        yield from _printed(report, "Actual, in" if report.faults else "In", side)
        if frames := side.outcome.frames[:_FRAMES]:
            yield from ("Its C++ stack, innermost frame first:", fenced("\n".join(frames)))
        if side.varies:
            yield "These values change with each export, so another run may print others."
    for side in report.others:
        lead = "Also wrong, in" if str(side.outcome.target) in report.accused else "For comparison, in"
        yield from _printed(report, lead if report.faults else "In", side)
    yield _bullets(list(_differences(report)))
    if needed := clauses.needs(report):
        yield f"It goes away without {'this' if len(needed) == 1 else 'any one of these'}:"
        yield _bullets([clauses.said(each) for each in needed])
    yield "## Which side is wrong, and why"
    yield from dict.fromkeys(prose(_capital(each)) for each in _reasons(report) if each)


def _printed(report: Report, lead: str, side: ScriptRun) -> list[str]:
    printed = side.transcript.text[: _INLINE_LIMIT // 4] or "(nothing)"
    return [prose(f"{lead} {report.name(side.outcome)}:"), fenced(printed)]


def _differences(report: Report) -> Iterator[str]:
    baseline = report.diagnosis.baseline
    for run in report.diagnosis.runs:
        for name, judgement in run.tensors.items():
            if judgement.diverges:
                holder = next(
                    (each for each in report.diagnosis.runs if name in each.outcome.tensors), baseline
                )
                other = baseline if holder is run else holder
                if _says_nothing(report, name, run, other):
                    continue
                sides = f"{report.name(run.outcome)} against {report.name(other.outcome)}"
                printed = f" (printed as `{name}`)" if name.label else ""
                yield f"{code(tensor(name))}{printed}, {sides}: {_extent(judgement, report.voice)}"


def _says_nothing(report: Report, name: Name, *pair: Run) -> bool:
    """Whether the distance between two sides tells nothing: one has no gradient, or both are wrong."""
    lacks_it = any(name.input in run.outcome.no_gradient for run in pair)
    return report.confirmed and (lacks_it or all(run.name in report.accused for run in pair))


def _extent(judgement: Judgement, voice: Voice) -> str:
    difference = judgement.difference
    if judgement.verdict in ("shape", "dtype") or not difference:
        return f"{judgement.verdict} {judgement.why.words(voice)}" if judgement.why else judgement.verdict
    verb = "differs" if difference.mismatched == 1 else "differ"
    count = (
        f"{difference.mismatched:,} of {difference.size:,} elements {verb}" if difference.size > 1 else verb
    )
    if difference.nonfinite:
        return f"{count}, with NaN or infinity on one side"
    place = f" at `{list(difference.worst_index)}`" if difference.worst_index and difference.size > 1 else ""
    tolerance = f"the tolerance{place} is {words.number(difference.limit)}"
    by = "by up to" if difference.mismatched > 1 else "by"
    return f"{count} {by} {words.number(difference.max_abs)}; {tolerance}"


def _reasons(report: Report) -> Iterator[str]:
    diagnosis = report.diagnosis
    for alike in alike_faults(report.faults):
        names = words.listing(report.names[fault.target] for fault in alike)
        # A side is named after its framework and its route, and the fault may lie in a step between them.
        is_named = alike[0].project and (alike[0].witness or not names.startswith(f"{alike[0].project} "))
        where = f"{alike[0].project}, and shows in {names}" if is_named else names
        yield f"The fault is in {where}. {_capital(alike[0].words(report.voice))}."
        if witness := alike[0].witness:
            if any(each.project.name == alike[0].project for each in runtimes.READ_ONNX):
                yield f"The exported file is not the cause: {witness} gives the eager result from it."
            else:
                yield f"The runtime is not the cause: {witness} gives the same wrong result from the file."
        if alike[0].cured_without:
            yield f"It goes away when the pass {code(alike[0].cured_without)} is switched off."
    told = {fault.target for fault in report.faults}
    if also := dict.fromkeys(
        report.names[each.target] for each in diagnosis.at_fault if each.target not in told
    ):
        yield f"Do not take the result of {words.listing(also)} as right: that is wrong too."
    if not report.faults and not report.diagnosis.is_blameless:
        yield f"Undecided: {_doubt(report)}"
    elif not report.faults and not diagnosis.explained:
        yield "They agree in float64, and neither is shown to lose more precision than it has to."
    is_told = diagnosis.explained and not report.faults  # by the note on the convention
    if not is_told and all(fault.kind != "documented" for fault in report.faults):
        yield from _behaviours(report)
    yield " ".join(_gradients(report, run) for run in diagnosis.runs if not report.faults).strip()
    # The report tells of a translation in its own terms, below.
    yield from (
        each.words(report.voice) for each in diagnosis.remarks if not isinstance(each, CallTranslated)
    )
    made = diagnosis.case.conversion
    if made and not report.faults:  # a fault's evidence does not rest on the other framework's call
        yield f"{made.converter} made the Paddle call from the PyTorch one. " + (
            "It rewrote the call, so the translation may be the cause."
            if made.rewritten
            else "It changed only the prefix, which says that the two are meant to be compatible."
        )


def _doubt(report: Report) -> str:
    subject, witness = report.subject, report.witness
    if (
        subject.status == "error"
        and witness
        and witness.ok
        and call_key(witness.target) == call_key(subject.target)
    ):
        return f"{report.name(witness)} runs the same call. Is the error intended?"
    return _UNDECIDED[subject.status]


def _behaviours(report: Report) -> Iterator[str]:
    other = report.run(report.witness) or report.diagnosis.baseline
    for run in filter(None, (report.run(side.outcome) for side in report.subjects)):
        if own := run.rules_unlike(other):
            yield (
                f"{report.name(run.outcome)} {behaviours.of_all(own)}, where {report.name(other.outcome)} "
                f"{behaviours.of_all(other.rules_unlike(run))}. "
                "Written out in NumPy, each description gives that side's result."
            )


def _gradients(report: Report, run: Run) -> str:
    """Says what finite differences show of the gradients that differ."""
    grades = {"ok": "matches", "kink": "lies between the one-sided", "wrong": "does not match"}
    said = [
        f"{code(tensor(name))} {grades[grade]} finite differences"
        for name in report.differences
        if (grade := run.gradcheck.get(name.input)) in grades and grade
    ]
    return (
        f"In {report.name(run.outcome)}, {words.listing(said)}."
        if said and run.outcome.target != REFERENCE
        else ""
    )


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def _capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
