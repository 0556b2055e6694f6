from typing import Annotated

import typer

from . import common, figures

ArrayFile = Annotated[
    str,
    typer.Argument(
        help="A .npy, .npz, .safetensors, .pt or .pdparams file, or FILE:KEY.", show_default=False
    ),
]
Limit = Annotated[float | None, typer.Option(help="By default, that of torch.testing for the dtype.")]
Weights = Annotated[
    bool,
    typer.Option("--weights", help="Pair two state dicts across PyTorch's and Paddle's names and layouts."),
]
Every = Annotated[bool, typer.Option("--all", help="List every array, however many there are.")]


def compare(
    a: ArrayFile,
    b: ArrayFile,
    as_json: common.Json = False,
    heatmap: common.Heatmap = None,
    rtol: Limit = None,
    atol: Limit = None,
    size_limit: common.SizeLimit = common.SIZE_LIMIT,
    weights: Weights = False,
    every: Every = False,
) -> None:
    """Compare saved arrays or weights, and name the pattern of their mismatch. Needs no framework."""
    from .. import dumps
    from ..core import sizes

    figures.require_path(heatmap)
    comparison = dumps.compare(a, b, rtol, atol, sizes.parse_size(size_limit), weights)
    if every and not as_json:
        print(comparison.table())
    else:
        common.show(comparison, as_json)
    figures.save(comparison.heatmap, heatmap)
    raise typer.Exit(int(comparison.verdict == "diverge"))
