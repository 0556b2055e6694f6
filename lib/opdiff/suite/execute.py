"""Execute notebooks with papermill, in kernels of this very Python."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import nbformat
import papermill
import psutil
from nbformat import NotebookNode
from traitlets.config import Config

from ..core import progress
from ..core.errors import InputError
from ..execution import pool, scratch, sharing
from ..execution.index import redact
from .plan import PlannedRun

Finished = TypeVar("Finished")
# Imports and figures make many objects and little garbage. Python's default is 700.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Executed(NamedTuple):
    notebook: NotebookNode
    error: str
    seconds: float


def run_all(
    runs: Sequence[PlannedRun], workers: int, finish: Callable[[PlannedRun, Executed], Finished]
) -> list[Finished]:
    """Each notebook goes to `finish` as soon as it has run, while the others go on.

    Raises InputError, and stops the others, if a notebook rejects its inputs.
    """
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # the report tells what went wrong
    with (
        scratch.folder() as folder,
        scratch.for_sockets(folder) as sockets,
        sharing.offered(sockets) as variables,
        _kernel_for(folder, variables),
        _relaying(folder / "progress"),
    ):

        def run(number: int) -> Finished:
            executed = _run(runs[number], folder / str(number), sockets / f"{number}-socket")
            return finish(runs[number], executed)

        try:
            return pool.side_by_side(run, range(len(runs)), workers)
        finally:
            _kill_kernels()


def _run(run: PlannedRun, stem: Path, socket: Path) -> Executed:
    progress.say(f"Running {run.name}")
    started, source, output, error = time.monotonic(), f"{stem}-in.ipynb", f"{stem}.ipynb", ""
    notebook = nbformat.from_dict(
        run.notebook | {"metadata": {"language_info": {"name": "python"}, **run.notebook.metadata}}
    )
    nbformat.write(notebook, source)
    # Sockets in a private folder: kernels that start together cannot race for a port.
    sockets = Config({"KernelManager": {"transport": "ipc", "ip": str(socket)}})
    try:
        options: dict[str, object] = {
            "progress_bar": False,
            "request_save_on_cell_execute": False,
            "start_timeout": 300,
        }
        options["skip_cells_with_tag"] = "lab-only"  # widgets, which no report shows
        papermill.execute_notebook(
            source, output, dict(run.values), kernel_name="python3", config=sockets, **options
        )
    except papermill.PapermillExecutionError as failure:
        error = redact(f"{failure.ename}: {failure.evalue}")
        cells = nbformat.read(output, 4).cells
        in_inputs = any(
            "inputs" in cell.metadata.get("tags", ()) and cell.metadata.papermill.exception for cell in cells
        )
        if failure.ename == InputError.__name__ and in_inputs and not run.in_batch:
            raise InputError(f"{run.name}: {failure.evalue}") from None
    except Exception as failure:  # such as a kernel that died
        error = f"{type(failure).__name__}: {failure}"
    seconds = time.monotonic() - started
    if not _stopping.is_set():
        progress.say(f"{run.name}: failed: {error}" if error else f"{run.name}: done in {seconds:.0f} s")
    return Executed(nbformat.read(output, 4) if os.path.exists(output) else notebook, error, seconds)


_stopping = threading.Event()


def _kill_kernels() -> None:
    """Their workers follow them."""
    _stopping.set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "ipykernel_launcher" in child.cmdline():
                child.kill()


@contextmanager
def _kernel_for(folder: Path, variables: dict[str, str]) -> Iterator[None]:
    """Put this Python ahead of any other kernel called python3."""
    _stopping.clear()
    kernel = folder / "kernels/python3"
    kernel.mkdir(parents=True)
    command = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
        "--log-level=CRITICAL",
        # While a kernel shuts down, tornado may log a traceback about its closed sockets.
        "--IPKernelApp.exec_lines=__import__('logging').getLogger('tornado').setLevel('CRITICAL')",
        f"--IPKernelApp.exec_lines=__import__('gc').set_threshold({_OBJECTS_BETWEEN_COLLECTIONS})",
    ]
    variables = variables | {progress.RELAY: str(folder / "progress"), "TMPDIR": str(folder)}
    spec = {"argv": command, "display_name": "Python 3", "language": "python", "env": variables}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    before = os.environ.get("JUPYTER_PATH", "")
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [str(folder), before]))
    try:
        yield
    finally:
        os.environ["JUPYTER_PATH"] = before


@contextmanager
def _relaying(path: Path) -> Iterator[None]:
    """Pass on what the kernels say, such as how an environment's build is going."""
    path.touch()
    done = threading.Event()

    def relay() -> None:
        with path.open(encoding="utf-8", errors="replace") as file:
            while not done.wait(0.2):
                sys.stderr.write(file.read())

    threading.Thread(target=relay, daemon=True).start()
    try:
        yield
    finally:
        done.set()
