"""Python runs this first in a recorded program, since `opdiff record` puts its folder on PYTHONPATH.

It loads the worker's folder as a package, without the rest of opdiff, and then makes way for the program's
own `sitecustomize`.
"""

import importlib
import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "opdiff_recorder"


def _start_recording() -> None:
    worker = os.path.dirname(os.path.dirname(_FOLDER))
    spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(worker, "__init__.py"))
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.recording.imports").start_from_environment()


def _run_the_programs_own() -> None:
    if "sitecustomize" in sys.modules:
        this = sys.modules.pop("sitecustomize")
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
        else:
            sys.modules["sitecustomize"] = this


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    if sys.version_info >= (3, 8):  # noqa: UP036  a program may start any Python
        _start_recording()
    _run_the_programs_own()
