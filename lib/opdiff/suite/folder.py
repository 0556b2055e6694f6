"""Which files of a folder are earlier reports, and so may be replaced."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import nbformat

from ..core import files, output
from ..core.errors import InputError
from ..formats.findings import FILE

INDEX = "index.html"
# Every page has had this policy, and papermill's record of its input marks the notebooks of 0.1.0.
_PAGE = re.compile(rb"""Content-Security-Policy" content="default-src 'none'; img-src data:;""")
_EXECUTED = re.compile(rb'"executed_by": "opdiff report"|"input_path": "[^"]*/opdiff-\w+/\d+-in\.ipynb"')
_FINDINGS = re.compile(rb'"findings"')


def marked(notebook: nbformat.NotebookNode) -> str:
    notebook.metadata["executed_by"] = "opdiff report"
    return nbformat.writes(notebook)


def is_executed(path: Path) -> bool:
    return output.holds(path, _EXECUTED)


def marks(names: Collection[str]) -> output.Marks:
    """Of the files that the reports with these names are written to."""
    notebooks = {f"{name}.ipynb": _EXECUTED for name in names}
    return {FILE: _FINDINGS, INDEX: _PAGE, **notebooks, **{f"{name}.html": _PAGE for name in names}}


def require_free(out: Path, sources: Mapping[str, Path]) -> None:
    """`sources` gives each report's name the notebook that it is made from."""
    read = {os.path.realpath(source) for source in sources.values()}
    for name in marks(sources):
        if os.path.realpath(out / name) in read:
            raise InputError(f"{out / name}: the report would overwrite its own source; choose another --out")
    files.require_folder(out)
    for name in output.users_files(out, marks(sources), marks(sources)):
        raise InputError(
            f"{out / name}: is no report as opdiff wrote it, and would be overwritten; "
            "move it, or choose another --out"
        )
