"""A report's short script, run where its framework is imported already."""

from __future__ import annotations

import os
import runpy
import sys
from contextlib import redirect_stdout

from .adapters.base import Adapter
from .job import Job


def run(adapter: Adapter, job: Job, folder: str, path: list, printed: str) -> list | None:
    """Gives the class and message of what it raises. It has none of a job's variables, so it stands alone.

    What it prints goes to the file `printed`, line by line, since it may crash.
    """
    os.chdir(folder)
    sys.path += path
    with open(printed, "w", buffering=1, encoding="utf-8") as file, redirect_stdout(file):
        try:
            runpy.run_path("repro.py", None, "__main__")
        except Exception as error:
            return [type(error).__name__, str(error)]
    return None
