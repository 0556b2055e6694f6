from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults
from ..core.errors import InputError, Unavailable
from . import common


def shrink(
    case: common.CaseFile,
    targets: common.Targets,
    out: Annotated[Path, typer.Option(help="The folder for case.toml, repro.py and issue.md.")],
    budget: Annotated[
        float, typer.Option(min=0, help="Seconds to search for. The best so far is kept.")
    ] = defaults.SHRINK_BUDGET,
    timeout: common.Timeout = defaults.CALL_TIMEOUT,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Find the smallest case that fails in the same way, and write a bug report for it."""
    from .. import api
    from ..core import output, progress, words
    from ..repro import reproduction

    if (out / "case.toml").resolve() == case.resolve():
        raise InputError(f"{case}: the shrunk case would overwrite it; choose another --out")
    output.require_free(out, reproduction.FILES)
    result = api.check(common.read_case(case, size_limit), targets, timeout)
    common.require_a_result(result, case)
    if result.verdict == "incomplete":
        absent = next(run.outcome for run in result.runs if not run.outcome.ok)
        raise Unavailable(f"there is nothing to shrink: {absent.target} is {absent.status}: {absent.detail}")
    if result.verdict == "diverge":
        progress.say(f"Shrinking, for up to {budget:g} s")
    shrunk = api.shrink(result, budget=budget, timeout=timeout)
    written = shrunk.save(out)
    print(shrunk.result, shrunk, f"Wrote {words.listing(written)} to {out}", sep="\n\n")
