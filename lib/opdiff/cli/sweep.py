from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults
from . import common

_DEFAULT_CASES = (
    f"{defaults.CASES_PER_OPERATOR} per catalogued operator, "
    f"{defaults.CASES_PER_SAMPLED} per one of PyTorch's, and {defaults.CASES_PER_LINE} per config line; "
    f"{defaults.CHAINS} chains"
)
_OPERATORS = (
    "Catalogued operators, or PyTorch's: torch.cross, 'torch.linalg.*'. By default, the catalogue. "
    "Or 'chains': short networks through export routes, of all steps or of those that are named after it."
)
_HISTORY = "For chains: run each group on these releases of its framework, such as 3.2.2,3.3.1, or on 'all'."
_JOBS = "Processes, each with a worker per target. By default, one per core for a large sweep."
_SHRINK = (
    "Write a shrunk case and a script for each group. Of PyTorch's operators and of chains, "
    "by default only for faults."
)


def sweep(
    targets: common.Targets,
    out: Annotated[Path, typer.Option(help="The folder for the results. The same command resumes in it.")],
    ops: Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help=_OPERATORS)] = None,
    configs: Annotated[Path | None, typer.Option(help="A file of PaddleAPITest config lines.")] = None,
    cases: Annotated[
        int | None, typer.Option("--cases", "-n", help=f"How many in all. By default, {_DEFAULT_CASES}.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same cases.")] = 0,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", help=_JOBS)] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    gradcheck: Annotated[bool, typer.Option(help="Take finite differences of what diverges.")] = True,
    shrink: Annotated[bool | None, typer.Option("--shrink/--no-shrink", help=_SHRINK)] = None,
    since: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="An earlier sweep: show only the groups that it lacks."),
    ] = None,
    budget: Annotated[float, typer.Option(help="Seconds to shrink each group for.")] = defaults.SWEEP_BUDGET,
    timeout: common.Timeout = defaults.CALL_TIMEOUT,
    size_limit: Annotated[str, typer.Option(help="Skip config lines that need more than this.")] = "64MiB",
    history: Annotated[str | None, typer.Option(metavar="RELEASES", help=_HISTORY)] = None,
    as_json: common.Json = False,
) -> None:
    """Search for divergences on hard inputs, and group them by cause."""
    from .. import sweeps
    from ..core import sizes

    result = sweeps.sweep(
        targets,
        out,
        ops or (),
        configs=configs,
        cases=cases,
        seed=seed,
        jobs=jobs,
        scheduler=scheduler,
        gradcheck=gradcheck,
        shrink=shrink,
        since=since,
        budget=budget,
        timeout=timeout,
        size_limit=sizes.parse_size(size_limit),
        history=history,
    )
    common.show(result, as_json)
    raise typer.Exit(result.exit_code)
