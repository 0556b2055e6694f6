"""findings.json: gathered from executed notebooks, kept across runs, and compared with an earlier one."""

import os
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

from nbformat import NotebookNode

from ..analysis.diagnosis import strict_json
from ..core.errors import InputError
from ..formats.findings import FILE, FORMAT, MIME_TYPE, Change, Document, FindingEntry, ReportEntry, read
from ..render.report import heading
from .plan import PlannedRun

_COMPARED = ("status", "at_fault", "figure", "summary")


def collect(
    run: PlannedRun, notebook: NotebookNode, error: str, seconds: float
) -> tuple[ReportEntry, list[FindingEntry]]:
    """The entry of one report, and its findings."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    messages = [output.data[MIME_TYPE] for output in outputs if MIME_TYPE in output.get("data", ())]
    report: ReportEntry = {
        "name": run.name,
        "notebook": run.subject,
        "title": next(
            filter(None, (message.get("title") for message in messages)), heading(notebook) or run.name
        ),
        "date": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "parameters": strict_json(run.values),
        "seconds": round(seconds, 1),
        "error": error,
    }
    by_id = {message["finding"]["id"]: message["finding"] for message in messages if "finding" in message}
    return report, [{"notebook": run.subject, "run": run.name} | finding for finding in by_id.values()]


def held(folder: Path) -> Document:
    """What a folder lists so far."""
    if not os.path.lexists(folder / FILE):
        return Document(format=FORMAT, findings=[], reports=[])
    try:
        return read(folder / FILE)
    except InputError as error:
        raise InputError(
            f"{error}. Nothing was written. Restore it, choose another --out, "
            "or delete it to start an index without the earlier reports"
        ) from None


def added(new: Document, folder: Path) -> Document:
    """The new reports, after those others that the folder still holds."""
    old, replaced = held(folder), {report["name"] for report in new["reports"]}
    kept = [
        each
        for each in old["reports"]
        if each["name"] not in replaced and os.path.exists(folder / f"{each['name']}.html")
    ]
    names = {report["name"] for report in kept}
    return {
        "format": FORMAT,
        "findings": [each for each in old["findings"] if each["run"] in names] + new["findings"],
        "reports": kept + new["reports"],
    }


def changes(old: Document, new: Document, runs: Collection[str] | None) -> Iterator[Change]:
    """A finding appears when it is new or becomes reproduced, and vanishes when it goes or stops being so."""
    before, after = (
        {(each["run"], each["id"]): dict(each) for each in side["findings"]} for side in (old, new)
    )
    for name, id in (key for key in before | after if runs is None or key[0] in runs):
        was, now = (side.get((name, id), {"status": "absent"}) for side in (before, after))
        statuses = was["status"], now["status"]
        if statuses[0] != statuses[1]:
            appeared = statuses[0] == "absent" or statuses[1] == "reproduced"
            vanished = statuses[1] == "absent" or statuses == ("reproduced", "not_reproduced")
            detail = "{} → {}".format(*statuses)
            if appeared:
                yield Change(run=name, id=id, change="appeared", detail=detail)
            else:
                yield Change(run=name, id=id, change="vanished" if vanished else "changed", detail=detail)
        elif key := next((key for key in _COMPARED if was.get(key, now[key]) != now[key]), None):
            yield Change(run=name, id=id, change="changed", detail=f"{key}: {was[key]} → {now[key]}")
