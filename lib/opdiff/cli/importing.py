from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults, files
from ..core.errors import InputError
from . import common


def import_script(
    script: Annotated[
        Path, typer.Argument(metavar="SCRIPT", help="A reproduction in Python.", show_default=False)
    ],
    out: Annotated[
        Path | None, typer.Option(help="The case file to write. By default SCRIPT.toml, if there is none.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", "-t", help="The build that runs it, such as paddle==2.6.2. One a framework."
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="Seconds that the script may take.")
    ] = defaults.SCRIPT_TIMEOUT,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Turn a script into case files, one for each comparison that it makes.

    It runs the script's code with your rights. Read a stranger's script first.
    """
    from .. import importing
    from ..backends.targets import parse_target
    from ..core import sizes
    from ..execution import runner

    runner.require_timeout(timeout)
    builds, limit = [*map(parse_target, targets or [])], sizes.parse_size(size_limit)
    if not script.is_file():
        raise InputError(f"{script}: no such file")
    if not out:
        out = script.with_suffix(".toml")
        if out.exists():
            raise InputError(f"{out} exists already, and was left as it is; name the case file with --out")
    if out.suffix != ".toml" or out.is_dir() or out.resolve() == script.resolve():
        raise InputError(f"--out: expected the name of a .toml file to write, and got {out}")
    files.require_folder(out.parent)
    imported = importing.import_script(script, builds, timeout, limit)
    reports = [
        "\n".join([*each.notes, f"Wrote {file}. Next: {each.command(file)}"])
        for file, each in imported.save(out).items()
    ]
    print(*reports, sep="\n\n")
