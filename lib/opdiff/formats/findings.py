"""findings.json, as docs/notebooks.md describes it."""

import json
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from ..core import files
from ..core.errors import InputError, within
from ..core.vocabulary import Basis, FindingStatus, Whose
from .typed import conforms

FILE, FORMAT = "findings.json", 1
MIME_TYPE = "application/vnd.opdiff+json"  # how a report gets data out of the executed notebook
# What the index needs, and every release has written. A file for --since alone may hold less.
_OF_A_FINDING = {"claim", "summary", "figure", "blame", "at_fault"}
_OF_A_REPORT = {"notebook", "title", "date", "parameters", "seconds", "error"}


class FindingEntry(TypedDict):
    notebook: str
    run: str
    id: str
    claim: str
    status: FindingStatus
    summary: str
    figure: str
    blame: str
    at_fault: list[str]
    # The first release did not write these.
    live: NotRequired[bool | None]
    release: NotRequired[str]
    untried: NotRequired[str]
    basis: NotRequired[Basis]
    # Nor did the second write these.
    denial: NotRequired[str]
    whose: NotRequired[Whose]
    project: NotRequired[str]
    place: NotRequired[str]
    fix: NotRequired[str]


class ReportEntry(TypedDict):
    name: str
    notebook: str
    title: str
    date: str
    parameters: dict[str, Any]
    seconds: float
    error: str


class Change(TypedDict):
    run: str
    id: str
    change: Literal["appeared", "vanished", "changed"]
    detail: str


class Document(TypedDict):
    format: int
    findings: list[FindingEntry]
    reports: list[ReportEntry]
    changes: NotRequired[list[Change]]


def read(path: Path) -> Document:
    """From a folder of reports, or the file itself."""
    file = path / FILE if path.is_dir() else path
    with within(file):
        text = files.read_text(file)
        try:
            document = json.loads(text, parse_constant=int)  # which refuses NaN, as writing it again would
            if document["format"] > FORMAT:
                raise InputError(f"has format {document['format']}, newer than this opdiff's; upgrade opdiff")
            for finding in document["findings"]:
                finding.update(
                    run=finding.get("run", finding["notebook"]), id=finding["id"], status=finding["status"]
                )
            listed = {report["name"] for report in document.setdefault("reports", [])}
            shown = [each for each in document["findings"] if each["run"] in listed]
            is_whole = all(each.keys() >= _OF_A_FINDING for each in shown) and all(
                each.keys() >= _OF_A_REPORT for each in document["reports"]
            )
            if not is_whole or not conforms(document, Document):
                raise TypeError
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError("is cut off, or is not the findings of 'opdiff report'") from None
    return document
