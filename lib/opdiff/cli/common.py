"""The options and the output that commands share."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol

import typer

from ..core.errors import InputError

if TYPE_CHECKING:
    from ..analysis.diagnosis import Diagnosis
    from ..core.case import Case

CaseFile = Annotated[Path, typer.Argument(metavar="CASE", help="A case file (.toml).", show_default=False)]
Targets = Annotated[
    list[str],
    typer.Option(
        "--target", "-t", help="Such as torch or paddle==3.3.1:static. Repeat it; the first is the baseline."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Timeout = Annotated[float, typer.Option(help="Seconds that one call may take, start-up not counted.")]
SizeLimit = Annotated[str, typer.Option(help="Refuse inputs that together are larger than this.")]
Heatmap = Annotated[Path | None, typer.Option(help="Draw the worst slice into this .png, .svg or .pdf.")]
SIZE_LIMIT = "1GiB"


class Printable(Protocol):
    """A result that prints as a table, and can give the same as JSON."""

    def to_json(self) -> object: ...


def read_case(path: Path, size_limit: str) -> "Case":
    from ..core import sizes
    from ..formats import casefile
    from ..formats.saved import files as saved

    if path.suffix != ".toml" and saved.is_saved(path):
        command = f"opdiff locate {shlex.quote(str(path))} -i INPUTS.npz -t TARGET -t TARGET"
        raise InputError(f"{path}: is a saved model, not a case; run: {command}")
    return casefile.read(path, sizes.parse_size(size_limit))


def require_a_result(diagnosis: "Diagnosis", case: Path) -> None:
    """A call that raises on every target is a mistake in the case file, and no finding."""
    if diagnosis.rejected:
        first = diagnosis.runs[0].outcome
        raise InputError(f"{case}: call: it raises on every target; on {first.target}, {first.detail}")


def show(result: Printable, as_json: bool) -> None:
    print(json.dumps(result.to_json(), indent=2, allow_nan=False) if as_json else result)
