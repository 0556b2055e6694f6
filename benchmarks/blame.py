"""What blame by rebuilding costs, against the release before it, which is taken from git.

Each figure is the processor time of opdiff and its workers, since a busy machine changes that least.
An argument is the number of rounds.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from statistics import median

from common import CASES, PADDLE, TORCH

RELEASE, ROUNDS = "d5eddd4", int(sys.argv[1]) if sys.argv[1:] else 3
OPENING = f"""
import os, sys, time
from pathlib import Path
import numpy as np, opdiff

def spent():
    "Of this process and of all below it, with those that have ended."
    stats = {{}}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
        except OSError:
            pass
    family = [os.getpid()]
    for parent in family:
        family += [pid for pid, fields in stats.items() if int(fields[1]) == parent]
    return sum(int(ticks) for pid in family for ticks in stats[pid][11:15]) / os.sysconf("SC_CLK_TCK")

targets = [{TORCH!r}, {PADDLE!r}]
x = np.random.default_rng(0).uniform(-1, 1, (16, 64)).astype("float32")
agreeing = opdiff.call("F.gelu(x * 2).sum(1)", x=x, grad="x")
opdiff.check(agreeing, targets)
started = spent()
"""
WORKS = {
    "100 checks that agree": "assert not any(opdiff.check(agreeing, targets).exit_code for _ in range(100))",
    "a sweep of 2,000 cases": "opdiff.sweep(targets, sys.argv[1], cases=2000, jobs=1, shrink=False)",
    "a check that blames an export": (
        f"assert opdiff.check({str(CASES / 'inplace_add_export.toml')!r}, "
        f"[{PADDLE!r}, {PADDLE + ':static'!r}]).at_fault"
    ),
}


def processor_seconds(work: str, library: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", f"{OPENING}{work}\nprint(spent() - started)", f"{folder}/out"]
        printed = subprocess.check_output(command, cwd=folder, env={**os.environ, "PYTHONPATH": str(library)})
    return float(printed.split()[-1])


with tempfile.TemporaryDirectory() as released:
    archive = subprocess.check_output(["git", "archive", f"{RELEASE}:lib"], cwd=CASES.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(released)
    libraries = (CASES.parents[1] / "lib", Path(released))
    for name, work in WORKS.items():
        rounds = [[processor_seconds(work, each) for each in libraries] for _ in range(ROUNDS)]
        now, before = map(median, zip(*rounds, strict=True))
        print(f"{name}: {now:.1f} s against {before:.1f} s ({now / before:.2f} times)", flush=True)
