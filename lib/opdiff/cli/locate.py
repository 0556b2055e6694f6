from pathlib import Path
from typing import Annotated

import typer

from ..core import defaults
from ..core.errors import InputError
from . import common, figures

Models = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL [MODEL]",
        help="FILE.py:NAME or package.module:NAME (a model, or its builder), saved files, or recordings.",
        show_default=False,
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", "-t", help="Twice: the baseline's, then the other's. Recordings need none."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", help="NAME=FILE.npy, NAME=0.5, 'NAME=[a.npy, None]', or a .npz file. Repeat it."
    ),
]


def locate(
    models: Models,
    targets: Targets = None,
    inputs: Inputs = None,
    grad: Annotated[bool, typer.Option("--grad", help="Compare the backward pass too.")] = False,
    pairs: Annotated[Path | None, typer.Option(help="A file that says which layers belong together.")] = None,
    copy_weights: Annotated[
        bool, typer.Option("--copy-weights", help="Give the second model the first one's weights.")
    ] = False,
    trace_inputs: Annotated[
        list[str] | None, typer.Option("--trace-input", help="As --input: export at this, and run at that.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write each place's case, and the result, here.")] = None,
    figure: Annotated[Path | None, typer.Option(help="Draw the error by depth, or stages by calls.")] = None,
    as_json: common.Json = False,
    timeout: Annotated[float, typer.Option(help="Seconds that each side may take.")] = defaults.MODEL_TIMEOUT,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
) -> None:
    """Find every place where two models or two recorded programs part, and say what to change."""
    from ..core import sizes
    from ..programs import locating

    if len(models) > 2:
        raise InputError("give one model or two; quote one that has arguments, as in 'port.py:build(1, 2)'")
    figures.require_path(figure)
    located = locating.locate(
        models[0],
        models[1] if len(models) > 1 else None,
        inputs,
        targets or (),
        grad=grad,
        pairs=pairs,
        copy_weights=copy_weights,
        trace_inputs=trace_inputs or None,
        out=out,
        timeout=timeout,
        size_limit=sizes.parse_size(size_limit),
    )
    common.show(located, as_json)
    figures.save(getattr(located, "stage_map", located.depth), figure)
    raise typer.Exit(located.exit_code)
