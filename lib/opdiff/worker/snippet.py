"""A report's short script, run where its framework is imported already."""

from __future__ import annotations

import io
import os
import runpy
import sys
from contextlib import redirect_stdout

from .adapters.base import Adapter
from .job import Job


def run(adapter: Adapter, job: Job, folder: str, path: list) -> str:
    """What it prints. It gets none of a job's variables, so it has to stand alone."""
    os.chdir(folder)
    sys.path += path
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path("repro.py", None, "__main__")
    return printed.getvalue()
