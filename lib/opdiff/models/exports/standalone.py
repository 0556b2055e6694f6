"""A script for a place of a saved model. It holds the smallest model's files, and needs no opdiff."""

import base64
import textwrap
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import backends
from ...backends.context import Context
from ...core.case import Case
from ...core.target import Target
from ...execution import jobs, scratch, scripts
from ...execution.scripts import Transcript
from ...formats.saved import files as saved_files
from ...formats.saved import pdiparams
from ...formats.saved.graph import SavedModel
from ...worker.measure import gaps_and_scales
from ..result.survey import Place
from . import loading

LARGEST = 200_000  # bytes of a place's files, beyond which no script quotes them


class Standalone(NamedTuple):
    """A script, and what came of running it."""

    code: str
    transcript: Transcript
    confirmed: bool  # it crashed, or printed the value that the search saw


def run(place: Place, target: Target, version: str | None, timeout: float) -> Standalone:
    """Writes the script that runs the place's model on this target, and runs it."""
    with scratch.folder() as folder:
        for name, content in place.files.items():
            (folder / name).write_bytes(content)
        model = saved_files.read(folder / next(iter(place.files)))
        printing, expected = _printing(place, str(target))
        code = "\n".join([*_unpacking(place), *_running(model, place, target, version, printing)])
    transcript = scripts.run(code, target, timeout)
    confirmed = expected in transcript.printed.splitlines() if expected else transcript.status == "crash"
    return Standalone(code, transcript, confirmed)


def _unpacking(place: Place) -> Iterator[str]:
    yield "import base64, importlib.util, os, zlib\nimport numpy as np\n"
    yield 'os.makedirs("smallest_model", exist_ok=True)'
    for name, content in place.files.items():
        packed = base64.b64encode(zlib.compress(content)).decode()
        yield f'with open(os.path.join("smallest_model", {name!r}), "wb") as file:'
        yield f"    file.write(zlib.decompress(base64.b64decode({packed!r})))"
    yield 'path, feed = "smallest_model/model", dict(np.load("smallest_model/inputs.npz"))\n'


def _running(
    model: SavedModel, place: Place, target: Target, version: str | None, printing: str
) -> Iterator[str]:
    if export := loading.direct_export(model, target):
        steps = export.runtime.steps(f'path + "{model.suffix}"')
        yield _where_installed(export.runtime.module, [*export.opening, *steps, printing])
        return
    context = Context(Case({}, {target.framework: "None"}), target, version or "")
    has_weights = any(Path(name).suffix == pdiparams.SUFFIX for name in place.files)
    how = loading.loading(model, context, has_weights)
    if not how.export:
        yield from [jobs.opening(context), *how.steps, printing]
        return
    yield _where_installed(backends.framework(target.framework).name, [jobs.opening(context), *how.steps])
    steps = how.export.runtime.steps('path + ".onnx"')
    yield _where_installed(how.export.runtime.module, [*how.export.opening, *steps, printing])


def _where_installed(module: str, lines: list[str]) -> str:
    """A converter and a runtime may be in two environments, and the script is then run in each."""
    missing = f'else:\n    print("{module} is not installed here")'
    body = textwrap.indent("\n".join(lines), "    ")
    return f'if importlib.util.find_spec("{module}"):\n{body}\n{missing}'


def _printing(place: Place, target: str) -> tuple[str, str]:
    """Gives the line that prints the worst element, and what that should print. A crash prints nothing."""
    if target not in place.tensors or len({y.shape for y in place.tensors.values()}) > 1:
        return 'print("out =", outs)', ""
    own, (first, second) = place.tensors[target], place.tensors.values()
    index = tuple(map(int, np.unravel_index(gaps_and_scales(first, second)[0].argmax(), own.shape)))
    others = "".join(f"  # {name} gives {y[index]}" for name, y in place.tensors.items() if name != target)
    line = f'    print("out{list(index)} =", y[{index}].item()){others}'
    return (
        f"for y in [y for y in outs if y.shape == {own.shape}]:\n{line}",
        f"out{list(index)} = {own[index].item()}",
    )
