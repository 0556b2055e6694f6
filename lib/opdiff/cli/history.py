from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults
from . import common, figures


def history(
    case: common.CaseFile,
    of: Annotated[
        str, typer.Option(help="The framework whose releases are run, with a route if need be.")
    ] = "paddle",
    against: Annotated[
        str, typer.Option(help="The baseline target, or 'eager' for each release's own.")
    ] = "torch",
    releases: Annotated[str | None, typer.Option(help="Such as 3.1.1,3.2.0. By default, all.")] = None,
    bisect: Annotated[
        bool, typer.Option("--bisect", help="Run fewer releases, assuming a single change.")
    ] = False,
    as_json: common.Json = False,
    timeline: Annotated[
        Path | None, typer.Option(help="Draw the timeline into this .png, .svg or .pdf.")
    ] = None,
    timeout: common.Timeout = defaults.CALL_TIMEOUT,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Run one case on every release, and group the releases by behaviour."""
    from .. import api

    figures.require_path(timeline)
    found = api.history(common.read_case(case, size_limit), of, against, releases, bisect, timeout)
    if all(diagnosis.rejected for diagnosis in found.diagnoses.values()):
        common.require_a_result(found.groups[0].diagnosis, case)
    common.show(found, as_json)
    figures.save(found.timeline, timeline)
