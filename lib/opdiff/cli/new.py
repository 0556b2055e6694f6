import os
import re
from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import InputError
from . import common


def new(
    name: Annotated[
        str, typer.Argument(help="Such as pad_reflect. It goes into notebooks/ if there is such a folder.")
    ],
    case: Annotated[Path | None, typer.Option(help="The case file that it investigates.")] = None,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Start a notebook for a new issue, from the template. It never overwrites one."""
    import nbformat

    from ..core import output
    from ..repro import markdown
    from ..suite import plan

    stem = name.removesuffix(".ipynb")
    if not Path(stem).name.strip(". ") or stem.endswith("/"):
        raise InputError(f"{name!r} cannot name a notebook")
    path = Path("notebooks" if os.sep not in name and Path("notebooks").is_dir() else "", f"{stem}.ipynb")
    title = (common.read_case(case, size_limit).title if case else "") or path.stem
    notebook = plan.read_notebook(plan.SHIPPED / "template.ipynb")
    opening, declarations = (
        notebook.cells[0],
        next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())),
    )
    opening.source = re.sub(r"\A# .*", lambda _: f"# {markdown.text(title)}", opening.source)
    if case:
        declarations.source = declarations.source.replace('case: str = ""', f"case: str = {str(case)!r}")
    declarations.source = declarations.source.replace(f'"{common.SIZE_LIMIT}"', repr(size_limit))
    if os.path.lexists(path):
        raise InputError(f"{path} exists already, and was left as it is; choose another name")
    with output.named_file(path) as draft:
        nbformat.write(notebook, draft)
    print(f"Wrote {path}. Open it in JupyterLab, or run it with 'opdiff report'.")
