"""Run a standalone script in a new process of a target's environment, as a maintainer would."""

import json
import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .. import backends
from ..backends import file_runners
from ..core.errors import Unavailable
from ..core.target import Target
from ..core.vocabulary import Status
from ..worker import failures
from ..worker.gpu import FAULTS
from . import index, jobs, pool, runner, scratch
from .copies import Copies
from .launch import Launch

_START_UP_SECONDS = 60
_WRITTEN = re.compile(r"repro\.py$|\w+_model\.")  # by a script
_RAISED = "the script raised "
# These folders come last on the path, so that the build's own packages win. An exception is reported by its
# class, since its message may quote others, and a framework may print the traceback in its own way.
_LAUNCHER = f"""
import ctypes, json, runpy, sys
ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL: a script that hangs must not outlive opdiff
sys.path += sys.argv[2:]
try:
    runpy.run_path(sys.argv[1], None, '__main__')
except Exception as error:
    print('\\n{_RAISED}' + json.dumps([type(error).__name__, str(error)]), file=sys.stderr)
    raise
"""


class Transcript(NamedTuple):
    printed: str
    ending: str = ""  # empty if it ended well
    status: Status = "ok"
    signal: str | None = None
    exception: str | None = None  # its class, without the module

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.printed.strip(), self.ending and f"[{self.ending}]"]))


def run(
    script: str,
    target: Target,
    timeout: float = runner.TIMEOUT,
    beside: Path | None = None,
    warm: bool = False,
) -> Transcript:
    """For a runtime's route the script runs twice: where the model is exported, then where it is loaded.

    It finds the modules that the case did, `beside` its file among them. `warm` saves the import of the
    framework: on a CPU the script runs in a fork of its worker that has run nothing else.
    """
    route, around = backends.route_of(target), jobs.surroundings(beside)
    path = [*around.own_modules, *around.python_path]
    if route.export and target.framework in file_runners.RECORDS:  # nothing is exported for these
        with scratch.folder() as folder:
            (folder / "repro.py").write_text(script, encoding="utf-8")
            return _python(
                Launch.of_runtime(route.export.runtime, target.runtime_release), [], folder, timeout
            )
    with scratch.folder() as root:
        folder = Copies(script, [Path(around.folder)], root).folder
        for entry in folder.iterdir():
            if _WRITTEN.match(entry.name) and entry.is_file():  # an earlier export must not pass for its own
                entry.unlink()
        (folder / "repro.py").write_text(script, encoding="utf-8")
        try:
            launch = Launch.of(eager := target.via("eager"))
            is_forked = warm and launch.imports_once and not route.compiles
            first_stage = partial(_in_fork, eager) if is_forked else partial(_python, launch)
            if not route.export:
                return first_stage(path, folder, timeout + runner.COMPILING_SECONDS * route.compiles)
            with runner.exporter(route.export, pool.worker(launch).about()) as exporter:
                exported = first_stage([*path, *filter(None, [exporter])], folder, timeout)
            runtime = Launch.of_runtime(route.export.runtime, target.runtime_release)
            return exported if exported.ending else _python(runtime, [], folder, timeout)
        except Unavailable as reason:
            return Transcript("", f"not run: {reason}", "skipped")


def _in_fork(target: Target, path: Sequence[str], folder: Path, timeout: float) -> Transcript:
    with scratch.folder() as own:
        (file := own / "printed").touch()
        reply = runner.ask(target, "snippet.run", timeout, folder=str(folder), path=path, printed=str(file))
        printed = file.read_text("utf-8", "replace")
    if reply.status == "ok":
        return _raised(printed, *reply.value) if reply.value else Transcript(printed)
    endings = {
        "crash": f"killed by {reply.signal}",
        "timeout": "timed out",
        "skipped": f"not run: {reply.detail}",
    }
    return Transcript(printed, endings.get(reply.status, reply.detail), reply.status, reply.signal)


def _python(launch: Launch, path: Sequence[str], folder: Path, timeout: float) -> Transcript:
    python, variables, lease = launch.prepare(folder)
    variables.pop("NVIDIA_TF32_OVERRIDE", None)  # a maintainer won't have set it, so the script must
    with lease or nullcontext():
        try:
            done = subprocess.run(
                [python, "-u", "-c", _LAUNCHER, "repro.py", *path],
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout + min(10 * timeout, _START_UP_SECONDS),
            )
        except subprocess.TimeoutExpired as expired:
            return Transcript((expired.stdout or b"").decode(errors="replace"), "timed out", "timeout")
    if launch.gpu and done.returncode and (fault := next((x for x in FAULTS if x in done.stderr), None)):
        return Transcript(done.stdout, f"stopped by CUDA: {fault}", "crash", fault)
    if not done.returncode:
        return Transcript(done.stdout)
    if done.returncode < 0:
        name = signal.Signals(-done.returncode).name
        return Transcript(done.stdout, f"killed by {name}", "crash", name)
    if not (raised := re.search(rf"^{_RAISED}(\[.*\])$", done.stderr, re.M)):
        return Transcript(done.stdout, f"exit code {done.returncode}", "error")
    return _raised(done.stdout, *json.loads(raised[1]))


def _raised(printed: str, exception: str, message: str) -> Transcript:
    ending = failures.in_one_line(exception, index.redact(message))
    return Transcript(printed, ending, "error", exception=exception)
