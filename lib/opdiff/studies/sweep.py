"""The mechanics of notebooks/sweep.ipynb."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..backends.targets import parse_target
from ..core import words
from ..core.outcome import Outcome
from ..core.vocabulary import Whose
from ..models.result.survey import abridged
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding
from ..render.blocks import Block, remark
from ..sweeps import Sweep, bugs, coverage, sweep, tasks, views
from ..sweeps.bugs import Row, Section
from ..sweeps.divergences import FAULTS, Kind

_NAMED = 8  # operators that the table of what did not run names
_SPELT_OUT = 3  # rows, up to which a finding quotes them
_PLACES = 4  # operators that a finding names
_OPEN_ROWS = 40  # a longer table of minor rows is folded
_scratch: list[tempfile.TemporaryDirectory[str]] = []  # kept until the kernel ends


def run(study: Study) -> Sweep:
    """Runs the sweep that the parameters ask for, and notes in the study what it left out."""
    given = study.parameters
    if not given["folder"]:
        _scratch.append(tempfile.TemporaryDirectory(prefix="opdiff-"))
    found = sweep(
        study.targets,
        Path(given["folder"] or _scratch[-1].name).expanduser(),
        given["ops"],
        configs=parameters.locate(given["configs"]) if given["configs"] else None,
        scheduler=given["scheduler"] or None,
        since=parameters.locate(given["since"]) if given.get("since") else None,
        **{name: given[name] for name in ("cases", "seed", "jobs", "shrink", "budget", "timeout")},
    )
    if not given["scheduler"]:  # for the table of what ran; a cluster's targets may not run here
        for target in study.targets:
            study.run(tasks.TRIVIAL, target)
    study.not_run |= _left_out(found)
    return found


def _left_out(found: Sweep) -> dict[str, str]:
    idle = {
        f"{op} on {target}": f"none of its {words.count(cell.total(), 'case')} could be compared"
        for (op, target), cell in found.tally.items()
        if not cell["agree"] + cell["diverge"]
    }
    together = {f"{len(idle):,} pairs of operator and target": "none of their cases could be compared"}
    left_out = idle if len(idle) <= _NAMED else together
    for count, noun, why in (
        (
            found.counts["unsupported"],
            "unsupported comparison",
            "a side lacks the function, kernel or argument",
        ),
        (found.counts["lost"], "lost comparison", "the job that took it on died"),
        (len(found.skipped_lines), "config line", "see the table of them above"),
        (len(found.left_out), "PyTorch operator", "see the table of them above"),
        (found.unreached, "operator", "there were too few cases"),
    ):
        if count:
            left_out[words.count(count, noun)] = why
    return left_out


def headline(found: Sweep) -> str:
    """The result in one line, for the report's title."""
    if not found.compared:
        return "The sweep could compare nothing"
    rows, new = bugs.rows(found.shown), "new " if found.since else ""
    faulty = [row for row in rows if row.section in FAULTS]
    if faulty:
        return f"The sweep found {words.count(len(faulty), f'{new}fault')}, in {views.culprits(faulty)}"
    if rows:
        return f"The sweep found {new}differences, and nobody at fault"
    return f"The sweep found no {new}difference in {words.count(found.compared, 'comparison')}"


def faults(found: Sweep) -> list[Finding | Block]:
    """A finding for each kind of fault that was found, with its table below it."""
    return _sections(found, FAULTS) or [remark("No fault was found.")]


def differences(found: Sweep) -> list[Finding | Block]:
    """The same for all that is nobody's fault, or not shown to be."""
    others = [section for section in views.HEADINGS if section not in FAULTS]
    return _sections(found, others) or [remark("No such difference was found.")]


def overview(found: Sweep) -> Block:
    """What was run, and how much of it could be compared."""
    block = views.overview(found)
    return replace(block, remarks=[found.headline(), *block.remarks[1:]])


def compared(found: Sweep) -> list[Finding | Block]:
    """A finding for each kind that these targets could show and did not, above the tables of what ran."""
    seen = {group.kind for group in found.groups}
    absent = [_absent(found, kind) for kind in found.kinds_sought() if kind not in seen]
    everything = found.coverage()
    everything = replace(everything, folded=len(everything.rows) > _OPEN_ROWS)
    return [*absent, everything, *coverage.of_families(found), *views.of_the_rest(found)]


def _sections(found: Sweep, sections: Sequence[Section]) -> list[Finding | Block]:
    rows, linked = bugs.rows(found.shown), {block.anchor for block in found.reproductions()}
    known = {row.section for row in bugs.rows(found.groups)}
    shown: list[Finding | Block] = []
    for section in sections:
        if own := [row for row in rows if row.section == section]:
            tables = found.section(section, linked)
            shown.append(_finding(found, section, own))
            shown += (replace(each, folded=each.folded and len(each.rows) > _OPEN_ROWS) for each in tables)
        elif section in known:  # it is there, so no report may call it gone
            summary = f"Nothing new: {found.since} has it too."
            claim, whose = views.HEADINGS[section], _whose(section)
            shown.append(Finding(section, claim, "reproduced", summary, "0 new", whose=whose))
    return shown


def _absent(found: Sweep, kind: Kind) -> Finding:
    claim = views.HEADINGS[kind]
    if not found.compared:
        return Finding(kind, claim, "not_run", "Not run: no case ran on two targets.")
    none = f"None in {words.count(found.compared, 'comparison')}."
    denial = "No unexplained differences" if kind == "undecided" else f"No {claim[0].lower()}{claim[1:]}"
    return Finding(kind, claim, "not_reproduced", none, denial=denial)


def _whose(section: Section) -> Whose:
    if section in FAULTS:
        return "framework"
    return "nobody" if section in ("convention", "noise") else "undecided"


def _finding(found: Sweep, section: Section, rows: list[Row]) -> Finding:
    """Its figure counts the rows of the table below it."""
    examples = [row.example for row in rows if row.example]
    confirmed = sum(each.confirmed for each in examples)
    scripts = f"Scripts run: {len(examples)}, of which {confirmed} showed it."
    blamed = tuple(dict.fromkeys(name for row in rows for name in views.at_fault(row)))
    projects = list(dict.fromkeys(name for row in rows for name in views.projects(row)))
    (figure,), whose = views.tallied(rows), _whose(section)
    said = [f"{words.count(sum(row.count for row in rows), 'case')}."]
    if section == "rejected":  # each side has a table of its own
        sides = Counter(words.listing(row.lead.suspects or ["one side"]) for row in rows)
        said.append(f"Errors: {words.listing(f'{count} of {side}' for side, count in sides.items())}.")
    return Finding(
        section,
        views.HEADINGS[section],
        "reproduced",
        " ".join([*said, scripts if examples else "No script was run."]),
        f"{figure}, new" if found.since else figure,
        views.culprits(rows) or whose.capitalize(),
        blamed,
        whose=whose,
        project=words.listing(projects) if projects else "",
        place=_place(found, rows),
        fix=_next_step(rows, projects, has_scripts=bool(confirmed)),
        **_liveness(found, rows, blamed),
    )


def _place(found: Sweep, rows: Sequence[Row]) -> str:
    """Says what each row needs if there are few, and else names their operators."""
    if len(rows) > _SPELT_OUT:
        return (
            f"In {abridged(list(dict.fromkeys(views.short(op) for row in rows for op in row.ops)), _PLACES)}"
        )
    return ". ".join(
        f"In {abridged(list(map(views.short, row.ops)), _PLACES)}: {views.finding(found, row)}"
        for row in rows
    )


def _next_step(rows: Sequence[Row], projects: Sequence[str], has_scripts: bool) -> str:
    section = rows[0].section
    if section == "convention":
        return "In a port, allow for each row of the table."
    if section not in FAULTS:
        return ""
    if not has_scripts:
        return "Sweep again with shrink set, to confirm each row and get its script."
    whom = " or ".join(projects) or "those at fault"
    passes = [group.cured_without for row in rows for group in row.groups if group.cured_without]
    step = "Avoid such calls" if len(rows) <= _SPELT_OUT else "Avoid the calls in the table below"
    if passes:
        step += f", or switch off {'the pass that it names' if len(set(passes)) > 1 else passes[0]}"
    return f"{step}. Send the {'script' if len(rows) == 1 else 'scripts'} to {whom}."


def _liveness(found: Sweep, rows: list[Row], blamed: tuple[str, ...]) -> liveness.Liveness:
    """A target is clear if it ran each of these operators, and agreed with a sound baseline."""
    ran = {name: Outcome(parse_target(name), "ok", version=each) for name, each in found.versions.items()}
    groups, baseline = [group for row in rows for group in row.groups], next(iter(ran))
    differing = {name for group in groups for name in group.targets}
    sound = [group for group in groups if baseline not in (group.blamed or group.suspects)]
    seen = {*blamed, *(name for group in sound for name in group.targets)}
    clear = [
        name
        for name in ran.keys() - differing - seen
        if all(found.tally.get((group.op, name), Counter())["agree"] for group in groups)
    ]
    return liveness.of(
        [ran[name] for name in ran if name in seen], [ran[name] for name in clear], [*ran.values()]
    )
