"""A sweep's findings in words and tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from .. import backends
from ..backends.targets import parse_target
from ..core import words
from ..render.blocks import Block, Link
from . import bugs, grammar
from .bugs import Row, Section
from .causes import GroupCause
from .divergences import FAULTS
from .summary import EarlierGroup, Group, Summary

HEADINGS: dict[Section, str] = {
    "crash": "Crashes",
    "nondeterministic": "Results that change from run to run",
    "gradient": "Wrong gradients",
    "documented": "Results that the documentation rules out",
    "consistency": "Results that another spelling of the call contradicts",
    "export": "Results that exporting changes",
    "precision": "Losses of precision",
    "reference": "Results that a NumPy or SciPy formula contradicts",
    "undecided": "Differences where nothing shows who is wrong",
    "translated": "Differences where the converter rewrote the call, and may be the cause",
    "convention": "Documented conventions",
    "rejected": "Calls that only one side rejects",
    "nonfinite": "Differences that need a NaN or an infinity in the input",
    "noise": "Noise: overflow, ill-conditioned inputs and empty axes",
}
_SYMPTOMS = {
    "shape": "has another shape",
    "dtype": "has another dtype",
    "nonfinite": "differs by NaN or infinity",
    "precision": "loses precision",
    "value": "differs",
    "unstable": "differs, but not in float64",
}
_LINES_SHOWN = 200
_OPEN_ROWS = 40  # a longer table without faults is folded
_PRINTED_ROWS = 12  # of a folded table, in a terminal
_CALL_LENGTH = 240  # characters


def headline(summary: Summary) -> str:
    if not summary.cases:
        return "No case was run."
    names = list(summary.versions)
    sides = f"{words.listing(names[1:] or names)} against {names[0]}"
    return f"{words.count(summary.cases, 'case')}, seed {summary.seed}, {sides}: {_result(summary)}."


def tallied(rows: Sequence[Row]) -> list[str]:
    """Counts the faults, differences, errors and rows of noise, in words."""
    nouns = {"rejected": "one-sided error", "noise": "noisy result"}
    counts = Counter(
        "fault" if row.section in FAULTS else nouns.get(row.section, "difference") for row in rows
    )
    order = ("fault", "difference", "one-sided error", "noisy result")
    return [words.count(counts[noun], noun) for noun in order if counts[noun]]


def _result(summary: Summary) -> str:
    if rows := bugs.rows(summary.shown):
        groups = words.count(len(summary.shown), "new group" if summary.since else "group")
        return f"{words.listing(tallied(rows))}, from {groups}"
    if not summary.compared:
        return "nothing could be compared"
    return "nothing is new" if summary.groups else "nothing diverges"


def of_summary(summary: Summary) -> list[Block]:
    rows = bugs.rows(summary.shown)
    tables = [block for section in HEADINGS for block in of_section(summary, section, rows)]
    return [*tables, *of_the_rest(summary), overview(summary)]


def as_text(blocks: Iterable[Block]) -> str:
    """Gives the blocks for a terminal, which cannot fold: a long folded table is left out."""
    where = ["Its rows are in sweep.json, and in `opdiff report sweep`."]
    return "\n\n".join(
        repr(
            replace(each, rows=(), remarks=where) if each.folded and len(each.rows) > _PRINTED_ROWS else each
        )
        for each in blocks
    )


def overview(summary: Summary) -> Block:
    counts = ", ".join(f"{count:,} {status}" for status, count in summary.counts.items() if count)
    remarks = [headline(summary), counts and f"Comparisons: {counts}."]
    if summary.since:
        known = words.count(len(summary.groups) - len(summary.shown), "group")
        remarks.append(f"Not shown: {known} that {summary.since} has too. Gone: {len(summary.vanished):,}.")
    remarks.append(
        summary.converter and f"{summary.converter} wrote the Paddle calls of PyTorch's operators."
    )
    remarks += [f"Not run: {target} is skipped: {reason}." for target, reason in summary.skipped.items()]
    if summary.left_out:
        remarks.append(f"Not run: {words.count(len(summary.left_out), 'operator')}; sweep.json says why.")
    if summary.cases and summary.unreached:
        remarks.append(f"Not run: {summary.unreached:,} operators or config lines, for lack of cases.")
    return Block(remarks=list(filter(None, remarks)))


def of_the_rest(summary: Summary) -> Iterator[Block]:
    if summary.vanished:
        gone = [(each.op, _earlier_cause(each)) for each in summary.vanished]
        title = f"Gone since {summary.since} ({len(gone):,})"
        doubt = ["Each was fixed, or these cases did not reach it."]
        yield Block(title, ("operator", "cause"), gone, doubt, folded=True)
    if lines := summary.skipped_lines:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(line.kind for line in lines).items())
        more = len(lines) - _LINES_SHOWN
        rest = [f"The other {more:,} are listed in sweep.json."] if more > 0 else []
        yield Block(f"Config lines not run: {kinds}", ("line", "kind", "reason"), lines[:_LINES_SHOWN], rest)


def _earlier_cause(group: EarlierGroup) -> str:
    return group.why.plain_words("the baseline") if isinstance(group.why, GroupCause) else group.why.words()


def of_section(
    summary: Summary, section: Section, everything: Sequence[Row], linked: Collection[str] = ()
) -> list[Block]:
    """Gives the tables of one section. `linked` are the anchors of the scripts that are on the same page."""
    rows = [row for row in everything if row.section == section]
    if section == "rejected" or not rows:
        return _rejections(rows, linked)
    blamed = [culprits([row]) for row in rows]
    is_shared = len(set(blamed)) == 1
    block = _table(
        f"{HEADINGS[section]} ({len(rows):,}{f'; at fault: {blamed[0]}' if is_shared and blamed[0] else ''})",
        {
            "operator": [", ".join(map(short, row.ops)) for row in rows],
            "at fault": [] if is_shared else blamed,
            "what, and what it needs": [finding(summary, row) for row in rows],
            "translation": [_translation(row.lead) if section not in FAULTS else "" for row in rows],
            "seen on": [_seen_on(summary, row) for row in rows],
            "cases": [f"{row.count:,}" for row in rows],
            "reproduction": [reproduction(row, linked) for row in rows],
        },
    )
    links = (f"{row.lead.op}: {' and '.join(row.lead.links)}" for row in rows if row.lead.links)
    unchecked = sum(not row.example for row in rows) if section in FAULTS else 0
    doubt = [f"{unchecked:,} of these rest on the screening alone: no script was run."] if unchecked else []
    is_minor = section in ("nonfinite", "noise") or (section not in FAULTS and len(rows) > _OPEN_ROWS)
    return [replace(block, remarks=[*doubt, *dict.fromkeys(links)], folded=is_minor)]


def at_fault(row: Row) -> list[str]:
    """Names the targets at fault, by the full check of a shrunk case or else by the screening."""
    faulty = [group for group in row.groups if group.kind in FAULTS]
    return list(dict.fromkeys(name for group in faulty for name in group.blamed or group.suspects))


def projects(row: Row) -> list[str]:
    """Names the projects that the row's faults were traced to."""
    return list(dict.fromkeys(group.project for group in row.groups if group.project))


def culprits(rows: Sequence[Row]) -> str:
    """Names who is at fault in these rows: the targets, or the project where a route has several makers."""
    names = []
    for row in rows:
        targets = at_fault(row)
        is_exported = any(backends.route_of(parse_target(each)).export for each in targets)
        names += (projects(row) if is_exported else []) or targets
    return words.listing(names) if names else ""


def finding(summary: Summary, row: Row) -> str:
    """Says in one line what a row shows, and what that needs."""
    lead = row.lead
    if lead.kind == "convention":
        return lead.cause
    if lead.verdict == "error":
        return f"{words.listing(lead.suspects or ['one side'])} raises {bugs.message(lead)}"
    other = next(iter(summary.versions)) if len(summary.versions) == 2 else "the baseline"
    first, *others = dict.fromkeys(each.why for each in row.groups)
    needs = replace(first, signal="").plain_words(other)
    if first.rules:
        needs = f"{words.listing(lead.targets)} {needs}"
    symptom = first.signal or lead.verdict
    if lead.verdict in _SYMPTOMS:
        symptom = f"{lead.tensor} {_SYMPTOMS[lead.verdict]}"
    more = f" (and {words.count(len(others), 'related cause')})" if others else ""
    if function := bugs.other_function(lead):
        symptom = f"{symptom}, in {function}"
    return f"{symptom}: {needs}{more}"


def short(op: str) -> str:
    return re.sub(r"^torch\.(?=nn\.|Tensor\.)", "", op.replace("torch.nn.functional.", "F."))


def folder(group: Group) -> str:
    return str(PurePosixPath(group.case).parent) if group.case else ""


def _rejections(rows: Sequence[Row], linked: Collection[str]) -> list[Block]:
    """One table for each side, with a row for each error. What only Paddle rejects holds up a port."""
    by_side: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (bugs.is_rewritten(row.lead), -len(row.ops), -row.count)):
        by_side[row.lead.suspects].append(row)
    blocks = []
    for suspects, own in sorted(by_side.items(), key=lambda entry: not _is_paddle(entry[0])):
        side = words.listing(suspects or ["one side"])
        ops = words.count(len({op for row in own for op in row.ops}), "operator")
        columns: dict[str, Sequence[object]] = {
            "operator": [", ".join(map(short, row.ops)) for row in own],
            "error": [bugs.message(row.lead) for row in own],
            "translation, which may be the cause": [_translation(row.lead) for row in own],
            "cases": [f"{row.count:,}" for row in own],
            "reproduction": [reproduction(row, linked) for row in own],
        }
        block = _table(f"Calls that only {side} rejects ({words.count(len(own), 'error')} in {ops})", columns)
        blocks.append(replace(block, folded=len(own) > _OPEN_ROWS or not _is_paddle(suspects)))
    return blocks


def _is_paddle(targets: Sequence[str]) -> bool:
    return bool(targets) and targets[0].startswith(grammar.FRAMEWORK)


def _table(title: str, columns: Mapping[str, Sequence[object]]) -> Block:
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return Block(title, list(shown), list(zip(*shown.values(), strict=True)), wide_only=["cases"])


def _seen_on(summary: Summary, row: Row) -> str:
    if len(summary.versions) <= 2:
        return ""
    return words.listing(name for each in row.groups for name in each.targets)


def reproduction(row: Row, linked: Collection[str] = ()) -> Link | str:
    """Names the folder of the row's script, as a link if that script is on the same page."""
    if not (example := row.example):
        return ""
    name = folder(example) if example.confirmed else f"{folder(example)} (not confirmed)"
    return Link(name, anchor(example)) if anchor(example) in linked else name


def anchor(group: Group) -> str:
    """Gives the id of the block that shows a group's script."""
    return f"script-{folder(group)}"


def _translation(group: Group) -> str:
    """Quotes both calls, where the converter changed more than the prefix. sweep.json has them whole."""
    if not group.translation or not bugs.is_rewritten(group):
        return ""
    calls = (
        re.sub(r"\s*\n\s*", "; ", source).replace(":; ", ": ")
        for source in (group.translation["torch"], group.translation["paddle"])
    )
    return " → ".join(call if len(call) <= _CALL_LENGTH else f"{call[:_CALL_LENGTH]}…" for call in calls)
