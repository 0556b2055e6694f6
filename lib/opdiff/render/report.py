"""An executed notebook as one HTML file that needs no network, and the index of such files."""

import base64
import copy
import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbconvert import HTMLExporter
from nbformat import NotebookNode, from_dict
from PIL import Image
from pygments.formatters import HtmlFormatter

from ..core import words
from ..formats.findings import Document, FindingEntry, ReportEntry
from . import html, sections, standing, style, trimming

SIZE_LIMIT = 3_000_000
_KEY_ANCHOR = "key-picture"
_KEY_HEIGHT, _SMALLEST_SCALE = 300, 0.75  # in pixels, and as a share of its own size
_LEFT_OUT = {"papermill-error-cell-tag", "lab-only"}  # the tags of cells that a report does not show
_SHOWN = [
    "text/html",
    "text/markdown",
    "image/svg+xml",
    "image/png",
    "image/jpeg",
    "text/plain",
]  # no script, no widget


def heading(notebook: NotebookNode) -> str:
    """Gives the notebook's first heading as plain text, or nothing if it has none."""
    sources = (cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    found = next(filter(None, (re.match(r"# (.*)", source) for source in sources)), None)
    return re.sub(r"\\(.)|`", r"\1", found[1]) if found else ""


def page(notebook: NotebookNode, report: ReportEntry, findings: Sequence[FindingEntry]) -> str:
    """Gives the HTML of one report. Its outputs are trimmed only if the file would be too large to send."""
    for attempt in range(1, 12):  # escaping and colours make some text many times longer
        shown = _without_noise(notebook)
        key_picture = _with_each_figure_once(shown)
        trimming.trim([key_picture, *shown.cells], int(SIZE_LIMIT * 0.85 / attempt**2))
        text = _page(shown, key_picture, report, findings)
        if len(text.encode(errors="replace")) < SIZE_LIMIT:
            break
    return text


def index(document: Document) -> str:
    """Gives the HTML of the page that lists a folder's reports and all their findings."""
    ordered = standing.urgent_first(document["findings"])
    groups = itertools.groupby(ordered, lambda finding: standing.of(finding).heading)
    return html.render(
        "index.html",
        title="opdiff reports",
        tally=tally(document),
        reports=document["reports"],
        changes=document.get("changes"),
        groups={heading: list(findings) for heading, findings in groups},
        describe=_describe,
    )


def tally(document: Document) -> str:
    """Counts the reports and their findings, in one line."""
    reports, findings = document["reports"], document["findings"]
    failed = sum(bool(report["error"]) for report in reports)
    statuses = Counter(finding["status"].replace("_", " ") for finding in findings)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    live = sum(finding.get("live") is True and standing.whose(finding) != "nobody" for finding in findings)
    still = f" Still in the newest release that was run: {live}." if live else ""
    failures = f", {failed} failed" if failed else ""
    return f"{words.count(len(reports), 'report')}{failures}. Findings: {counts or 'none'}.{still}"


def _with_each_figure_once(shown: NotebookNode) -> NotebookNode:
    """Takes the key picture out of the notebook, into a cell of its own, and gives that cell.

    A link stands in for it, and for every figure that repeats an earlier one.
    """
    figures = [
        (cell, position)
        for cell in shown.cells
        for position, output in enumerate(cell.get("outputs", ()))
        if "image/png" in output.get("data", ())
    ]
    keys = (cell.outputs[n] for cell, n in figures if "key-picture" in cell.metadata.get("tags", ()))
    key = next(keys, None)
    links = (
        {key.data["image/png"]: f"[↑ The figure is at the top of this page.](#{_KEY_ANCHOR})"} if key else {}
    )
    for number, (cell, position) in enumerate(figures):
        output = cell.outputs[position]
        if link := links.get(output.data["image/png"]):
            cell.outputs[position] = sections.note(link)
        else:
            output.metadata.setdefault("image/png", {})["anchor"] = f"figure-{number}"
            links[output.data["image/png"]] = (
                f"[↑ The figure is the same as an earlier one.](#figure-{number})"
            )
    return from_dict({"cell_type": "code", "source": "", "outputs": [key] if key else []})


def _page(
    shown: NotebookNode, key_picture: NotebookNode, report: ReportEntry, findings: Sequence[FindingEntry]
) -> str:
    shown.cells, shown.nbformat_minor = sections.answers_first(shown.cells), 5  # from which cells have ids
    picture = next((each for each in key_picture.outputs if "image/png" in each.get("data", ())), None)
    exporter = HTMLExporter(
        template_name="basic",
        template_file="cells.html.j2",
        extra_template_paths=[str(Path(__file__).with_name("templates"))],
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        config={"NbConvertBase": {"display_data_priority": _SHOWN}},
    )
    return html.render(
        "report.html",
        title=report["title"],
        report=report,
        given=_describe(report["parameters"]),
        findings=standing.urgent_first(findings),
        key_picture=picture,
        key_height=_shown_height(picture.data["image/png"]) if picture else 0,
        key_anchor=_KEY_ANCHOR,
        # In a notebook each block brings its own style, which the page has once for all.
        body=exporter.from_notebook_node(shown)[0].replace(html.render("style.html"), ""),
        code_style=HtmlFormatter().get_style_defs(".highlight"),
    )


def _shown_height(png: str) -> int:
    """The key picture is made small enough for the first screen, unless its text would then be too small."""
    height = Image.open(io.BytesIO(base64.b64decode(png))).height
    return max(_KEY_HEIGHT, int(height * _SMALLEST_SCALE))


def _describe(parameters: Mapping[str, Any]) -> str:
    return style.shortened(words.settings(parameters), 170)


def _without_noise(notebook: NotebookNode) -> NotebookNode:
    """Gives a copy without the title and a failure, which the page shows itself, or cells of no use there."""
    shown = copy.deepcopy(notebook)
    shown.metadata.pop("widgets", None)
    shown.cells = [cell for cell in shown.cells if _LEFT_OUT.isdisjoint(cell.metadata.get("tags", ()))]
    for cell in shown.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                each for each in cell.outputs if "data" not in each or each.data.keys() & set(_SHOWN)
            ]
    for cell in [cell for cell in shown.cells if cell.cell_type == "markdown"][:1]:
        cell.source = re.sub(r"\A# .*", "", cell.source)
    failed = [n for n, cell in enumerate(shown.cells) if cell.metadata.get("papermill", {}).get("exception")]
    shown.cells = shown.cells[: failed[0] + 1] if failed else shown.cells
    return shown
