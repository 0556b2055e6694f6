"""Compare two programs for a notebook, which is given each as a recording or as the command that runs it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ..core import defaults, progress
from ..core.errors import InputError, within
from ..core.sizes import parse_size
from ..core.target import Target
from ..execution import scratch
from ..execution.launch import Launch
from ..notebook import Study, parameters
from ..programs import locating, starting
from ..programs.result import ComparedPrograms
from ..worker.recording import imports, stream

_SIDES = ("baseline", "other")


def compared(
    study: Study, baseline: str, other: str, calls: int, examples: Sequence[Sequence[str]]
) -> ComparedPrograms:
    """Without a program, the two `examples` run: each a script with its arguments, on one of the targets.

    A command runs as it would in a shell's current folder, with the Python that it names.
    """
    if bool(baseline) != bool(other):
        missing = _SIDES[bool(baseline)]
        raise InputError(f"parameter {missing}: give a recording or a command for this side too")
    if not baseline and len(study.targets) != 2:
        raise InputError("parameter targets: the example needs two, the baseline's and the other's")
    with scratch.folder() as folder:
        paths = []
        for position, side in enumerate(progress.counted(_SIDES, "programs")):
            out = folder / f"{side}.opdiff"
            with within(f"parameter {side}"):
                if baseline:
                    paths.append(_recording_of((baseline, other)[position], out, calls, study.timeout))
                else:
                    paths.append(
                        _of_example(examples[position], study.targets[position], out, calls, study.timeout)
                    )
        chosen = [each for each in study.targets if each.route == "eager" and each.device == "cpu"]
        located = locating.locate(paths[0], paths[1], targets=chosen, timeout=study.timeout)
    assert isinstance(located, ComparedPrograms)
    located = replace(located, models=[os.path.basename(path) for path in paths])
    study.note(located)
    return located


def _recording_of(given: str, out: Path, calls: int, timeout: float) -> Path:
    path = parameters.locate(given)
    if stream.is_recording(path) or (given.endswith(".opdiff") and " " not in given):
        return path
    try:
        command = shlex.split(given)
    except ValueError as error:
        raise InputError(f"is no command: {error}") from None
    if not command or not shutil.which(command[0]):
        raise InputError(f"{given}: is neither a recording nor a command, such as 'python train.py'")
    return _recorded(command, dict(os.environ), out, calls, timeout)


def _of_example(script: Sequence[str], target: Target, out: Path, calls: int, timeout: float) -> Path:
    python, variables, lease = Launch.of(target.via("eager")).prepare(out.parent)
    with lease or nullcontext():
        return _recorded([str(python), *script], variables, out, calls, timeout)


def _recorded(
    command: Sequence[str], variables: dict[str, str], out: Path, calls: int, timeout: float
) -> Path:
    recording = starting.create(out, calls, parse_size(defaults.RECORDING_SIZE))
    search_path = filter(None, [imports.STARTUP, variables.get("PYTHONPATH")])
    variables = variables | recording | {"PYTHONPATH": os.pathsep.join(search_path)}
    try:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        print(
            f"{shlex.join(command)} was stopped after {timeout:g} s; what it had done by then is compared.",
            file=sys.stderr,
        )
        return out
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{shlex.join(command)} ended with exit code {done.returncode}: {last_line}")
    return out
