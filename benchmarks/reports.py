"""The three reports, warm, against release d5eddd4, which is taken from git.

With the argument "cold", they run from an empty cache of environments instead, and again with it full.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from common import CASES, OPDIFF, interleaved, seconds

RELEASE = "d5eddd4"


def report(folder: Path, **variables: str) -> None:
    """A package in the folder comes first, in the notebooks' kernels too."""
    search_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": search_path} | variables
    subprocess.run([*OPDIFF, "report"], cwd=folder, env=variables, check=True, capture_output=True)


def against_the_release(folder: Path) -> None:
    now, released = folder / "now", folder / "released"
    for source, place in (("lib", released), ("notebooks", released / "opdiff/notebooks")):
        archive = subprocess.check_output(["git", "archive", f"{RELEASE}:{source}"], cwd=CASES.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(place)
    now.mkdir()
    report(now)  # builds the environments, if need be
    own, old = interleaved(partial(report, now), partial(report, released))
    largest = max(path.stat().st_size for path in now.glob("reports/*.html"))
    print(f"reports: {own:.1f} s against {old:.1f} s at {RELEASE}, {own / old:.2f} times as long")
    print(f"  the largest has {largest / 1e6:.2f} MB")


def cold_and_warm(folder: Path) -> None:
    cold, warm = (seconds(partial(report, folder, OPDIFF_CACHE=str(folder))) for _ in range(2))
    print(f"reports: {cold:.0f} s cold and {warm:.0f} s warm, {warm / cold:.2f} times as long")


with tempfile.TemporaryDirectory() as name:
    (cold_and_warm if sys.argv[1:] == ["cold"] else against_the_release)(Path(name))
