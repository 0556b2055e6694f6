"""The mechanics of notebooks/sweep.ipynb."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import cast

from ..backends.targets import parse_target
from ..core import words
from ..core.outcome import Outcome
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding
from ..render.blocks import Block
from ..sweeps import Sweep, bugs, coverage, sweep, tasks, views
from ..sweeps.bugs import Row
from ..sweeps.divergences import FAULTS, KINDS, Kind

_NAMED = 8  # operators in a sentence
_scratch: list[tempfile.TemporaryDirectory[str]] = []  # kept until the kernel ends


def run(study: Study) -> Sweep:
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


def findings(found: Sweep) -> list[Finding]:
    """One for each kind of group that these targets could show."""
    rows, kinds = bugs.rows(found.shown), {group.kind for group in found.groups}
    possible = {"reference": bool(found.families), "export": any(":" in target for target in found.versions)}
    return [
        _finding(found, kind, [row for row in rows if row.lead.kind == kind])
        for kind in KINDS
        if kind in kinds or possible.get(kind, True)
    ]


def faults(found: Sweep) -> list[Finding | Block]:
    """Each kind of fault that was found, with its table. The other kinds come last."""
    rows, shown = bugs.rows(found.shown), list[Finding | Block]()
    for finding in sorted(findings(found), key=lambda each: each.status != "reproduced"):
        shown += (
            [finding, *views.of_section(found, cast(Kind, finding.id), rows)] if finding.id in FAULTS else []
        )
    return shown


def differences(found: Sweep) -> list[Finding | Block]:
    """All that is nobody's fault."""
    rows = bugs.rows(found.shown)
    sections = (section for section in views.HEADINGS if section not in FAULTS)
    return [
        *(finding for finding in findings(found) if finding.id not in FAULTS),
        *(block for section in sections for block in views.of_section(found, section, rows)),
    ]


def overview(found: Sweep) -> Block:
    return views.overview(found)


def compared(found: Sweep) -> list[Block]:
    return [*coverage.of_families(found), found.coverage(), *views.of_the_rest(found)]


def _finding(found: Sweep, kind: Kind, rows: list[Row]) -> Finding:
    claim = views.HEADINGS[kind]
    if not found.compared:
        return Finding(kind, claim, "not_run", "Not run: no case ran on two targets.")
    if not rows:
        known = sum(group.kind == kind for group in found.groups) - sum(
            each.kind == kind for each in found.shown
        )
        none = f"None in {words.count(found.compared, 'comparison')}."
        if known:  # it is there, so no report may call it gone
            return Finding(kind, claim, "reproduced", f"Nothing new: {found.since} has it too.", "0 new")
        return Finding(kind, claim, "not_reproduced", none)
    ops = list(dict.fromkeys(views.short(op) for row in rows for op in row.ops))
    named = words.listing(ops) if len(ops) <= _NAMED else words.count(len(ops), "operator")
    examples = [row.example for row in rows if row.example]
    confirmed = (
        f"Scripts run: {len(examples)}, of which {sum(each.confirmed for each in examples)} showed it."
    )
    blamed = tuple(dict.fromkeys(name for row in rows for name in views.at_fault(row)))
    figure, *besides = views.tallied(rows)
    unblamed = "Nobody" if kind == "convention" else "Undecided"
    return Finding(
        kind,
        claim,
        "reproduced",
        f"{words.count(sum(row.count for row in rows), 'case')} in {named}. "
        + (f"That includes {words.listing(besides)}. " if besides else "")
        + (confirmed if examples else "No script was run."),
        f"{figure}, new" if found.since else figure,
        words.listing(blamed) if blamed else unblamed,
        blamed,
        **_liveness(found, rows, blamed),
    )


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
