"""Run a user's script. All its frameworks are in this one process, as they are when the user runs it."""

from __future__ import annotations

import os
import random
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

from . import adapters
from .adapters.base import Adapter
from .job import Job
from .scripts import testing
from .scripts.keeper import Keeper
from .scripts.record import HOOKS, PROGRESS, REWRITTEN, WRITTEN
from .scripts.tracer import ScriptPlan, ScriptTracer, TooLong
from .scripts.twins import CodeTwins
from .steps import begin
from .tracing.code import tracing_code
from .tracing.store import Store
from .tracing.tracer import Tracer


def packages(adapter: Adapter, job: Job) -> str:
    """Where another process of the same Python finds this framework."""
    return os.path.dirname(adapter.folder)


def run(
    adapter: Adapter, job: Job, plan: list, others: dict, borrowed: list, folder: str, path: str, work: str
) -> None:
    """Traces the script's own lines, and leaves the document "script" in the folder that holds its text.

    `others` has the adapter's file of each other framework, and `borrowed` the folders of further packages.
    """
    sys.path += borrowed
    variables = _new_main(_enter(adapter, job, path, work))
    frameworks = {name: adapters.load(name, file) for name, file in others.items()}
    for other in frameworks.values():
        other.seed()
    files = [Path(folder, name) for name in (WRITTEN, REWRITTEN)]
    twins = CodeTwins(*(compile(x.read_text("utf-8"), str(x), "exec", dont_inherit=True) for x in files))
    store, progress = Store(folder), os.open(Path(folder, PROGRESS), os.O_WRONLY | os.O_CREAT)
    keeper = Keeper({adapter.name: adapter, **frameworks}, store, ScriptPlan(*plan).modules)
    variables[HOOKS] = tracer = ScriptTracer(keeper, twins, ScriptPlan(*plan), progress)
    testing.prepare()
    ending = None
    try:
        exec(twins.module, variables)
        testing.run_tests(tracer, variables)
    except SystemExit:
        testing.run_tests(tracer, variables)
    except (Exception, TooLong) as error:
        ending = error
    store.write("script", tracer.trace(ending))


def trace(adapter: Adapter, job: Job, source: str, folder: str, path: str, work: str) -> None:
    """Trace the functions of one framework, wherever they are called, into the document "trace"."""
    store, variables = Store(folder), _new_main(_enter(adapter, job, path, work))
    handle = partial(Tracer.function_call, keeps_inputs=True)
    with tracing_code(adapter, store, variables, handle) as tracer, tracer.listen(True):
        tracer.reading = "values"
        try:
            exec(compile(source, path, "exec", dont_inherit=True), variables)
        except SystemExit as ending:
            if ending.code:
                raise
    store.write("trace", tracer.trace)


def _enter(adapter: Adapter, job: Job, path: str, work: str) -> str:
    """Make this process the script's. It takes `work` for its own folder, so its path there is returned."""
    begin(adapter, job)
    sys.path[:0] = [work, os.path.dirname(path)]  # the second has the modules that were too large to copy
    path = os.path.join(work, os.path.basename(path))
    sys.argv[:], sys.dont_write_bytecode = [path], True
    random.seed(0)
    os.chdir(work)
    return path


def _new_main(path: str) -> dict:
    """The variables of a new `__main__`."""
    sys.modules["__main__"] = module = ModuleType("__main__")
    module.__file__ = path
    return vars(module)
