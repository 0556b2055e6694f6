"""Run notebooks headless, side by side, into one folder of reports."""

import gc
import json
from collections.abc import Sequence
from pathlib import Path

from ..core import files, output
from ..formats.findings import FILE, FORMAT, Document, FindingEntry, ReportEntry
from ..render import report as pages
from . import execute, findings, folder
from .plan import PlannedRun


def publish(
    runs: Sequence[PlannedRun], out: Path, workers: int, earlier: Document | None, whole: bool
) -> Document:
    """Nothing in `out` changes until every notebook has run. Reports that were not run again stay listed.

    With `whole`, a report that `earlier` has and `out` lacks counts as vanished.
    """
    gc.freeze()  # or each collection, while the pages are made, would go through all that was imported
    sources = {run.name: run.source for run in runs}
    findings.held(out)
    folder.require_free(out, sources)
    new = Document(format=FORMAT, findings=[], reports=[])
    texts: dict[str, str] = {}
    for report, found, own_texts in execute.run_all(runs, workers, _written):
        new["reports"].append(report)
        new["findings"] += found
        texts |= own_texts
    with files.locked(out):  # another command may be adding its own reports
        document = findings.added(new, out)
        if earlier:
            compared = None if whole else {run.name for run in runs}
            document["changes"] = list(findings.changes(earlier, document, compared))
        listing = json.dumps(document, indent=2, allow_nan=False) + "\n"
        texts = {FILE: listing, folder.INDEX: pages.index(document), **texts}
        output.write_texts(out, texts, folder.marks(sources))
    return document


def _written(
    run: PlannedRun, executed: execute.Executed
) -> tuple[ReportEntry, list[FindingEntry], dict[str, str]]:
    """One notebook's entry, its findings, and the texts of its files."""
    report, found = findings.collect(run, *executed)
    texts = {
        f"{run.name}.ipynb": folder.marked(executed.notebook),
        f"{run.name}.html": pages.page(executed.notebook, report, found),
    }
    return report, found, texts
