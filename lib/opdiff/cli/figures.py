"""Save a figure that a command was asked for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import files, progress
from ..core.errors import InputError, require_known, within

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")


def require_path(path: Path | None) -> None:
    if path:
        with within(path):
            require_known("picture format", [path.suffix.lower()], _FORMATS)
        files.require_folder(path.parent)


def save(draw: Callable[[], "Figure"], path: Path | None) -> None:
    from ..core import output

    if not path:
        return
    try:
        figure = draw()
    except InputError as nothing_to_draw:  # the verdict still decides the exit code
        progress.say(f"{path} was not written: {nothing_to_draw}")
        return
    with output.named_file(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
    progress.say(f"Wrote {path}")
