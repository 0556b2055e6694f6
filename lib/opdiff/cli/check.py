from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults, files
from ..core.errors import InputError
from . import common, figures


def check(
    case: common.CaseFile,
    targets: common.Targets,
    as_json: common.Json = False,
    heatmap: common.Heatmap = None,
    save: Annotated[Path | None, typer.Option(help="Save the result here, for opdiff.load.")] = None,
    bisect_run: Annotated[
        bool,
        typer.Option("--bisect-run", help="Exit with 0, 1, 125 (skip) or 128 (stop), for git bisect run."),
    ] = False,
    timeout: common.Timeout = defaults.CALL_TIMEOUT,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Run one case on several targets, and say where they differ, why, and who is wrong."""
    from .. import api

    figures.require_path(heatmap)
    if save:
        files.require_folder(save.parent)
        if save.resolve() == case.resolve():
            raise InputError(f"{case}: the result would overwrite it; choose another --save")
    result = api.check(common.read_case(case, size_limit), targets, timeout)
    if as_json or not result.rejected:
        common.show(result, as_json)
    common.require_a_result(result, case)
    if save:
        result.save(save)
    figures.save(result.heatmap, heatmap)
    raise typer.Exit(result.exit_code)  # `main` turns it into git's, as it does for errors
