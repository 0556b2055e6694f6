from typing import Annotated

import typer

from ..core.errors import InputError
from . import common

app = typer.Typer(help="The cached environments, one per release.", no_args_is_help=True)
Names = Annotated[
    list[str] | None, typer.Argument(metavar="TARGET…", help="Such as paddle==2.5.0.", show_default=False)
]


@app.command("list")
def list_(as_json: common.Json = False) -> None:
    """Show what is cached, its size, and what this machine can run."""
    from . import cache

    cache.show(as_json)


@app.command()
def build(targets: Names = None) -> None:
    """Build the environments that targets need, and see that they start."""
    from . import cache

    if not targets:
        raise InputError("name at least one target, such as paddle==2.5.0")
    raise typer.Exit(0 if cache.build(targets) else 3)


@app.command()
def remove(
    targets: Names = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Remove every environment that is not in use.")
    ] = False,
) -> None:
    """Remove environments from opdiff's cache, by the names that 'env list' shows."""
    from . import cache

    if bool(targets) == everything:
        raise InputError("name the environments to remove, or give --all")
    cache.remove(targets or ())
