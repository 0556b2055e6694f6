"""Watches the cells of a live notebook, so that none shows an earlier run as the current one.

A cell that would read a variable which a failed cell was to make is refused. Output that is on the screen
already gets a warning. A slow cell shows its progress, and an interrupt gives one line.
"""

import ast
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from textwrap import shorten
from types import TracebackType
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from ..core import progress, syntax
from ..core.errors import InputError
from .freshness import CellFailure, CellRun, Staleness, Variables, names_in
from .status import StatusLine

_LONGEST_ERROR = 300  # characters
_MOST_WATCHED = 500  # outputs; older ones have long been replaced
_TIMED = re.compile(r"^([ \t]*)%%?time\b *", re.M)  # this magic runs its code in the notebook's namespace
_INTERRUPTED = "Interrupted. Cells that need this one's results will not run until it has finished."


@dataclass
class _Running:
    """The cell that is being executed."""

    run: CellRun
    info: ExecutionInfo | None  # None for the cell in which the watch begins
    values: dict[str, Any]  # the namespace before it began
    refusal: Staleness | None = None
    starts_a_study: bool = False
    endings: ExitStack = field(default_factory=ExitStack)


class Watcher(ast.NodeTransformer):
    """There is one for each kernel, from the first `start` on."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell, self._variables = shell, Variables()
        self._lines: dict[CellRun, StatusLine] = {}  # of the runs whose output may be on the screen
        self._running: _Running | None = None
        *earlier, current = shell.history_manager.input_hist_raw if shell.history_manager else [""]
        for source in earlier:
            assigned = names_in(self._python(source)).assigned
            self._variables.finished(CellRun(set(assigned)), assigned)
        self._begin(current, None)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        shell.ast_transformers.append(self)
        shell.set_custom_exc((KeyboardInterrupt,), _show_interrupt)

    def study_starts(self, parameters: Iterable[str]) -> None:
        """The running cell reads these, and nothing that it makes counts unless it gets to its end."""
        if running := self._running:
            self._variables.read(running.run, parameters)
            running.starts_a_study = True
            if (stale := self._variables.staleness(running.run)) and stale.failure:
                running.refusal = stale
                raise InputError(_refusal(stale))

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        """IPython offers no other way to keep a cell from running, and to choose the error."""
        if not (self._running and self._running.refusal):
            return cell
        error = f"__import__('opdiff').InputError({_refusal(self._running.refusal)!r})"
        return syntax.parse(f"raise {error}")

    def _before(self, info: ExecutionInfo) -> None:
        if not self._running:  # or else a magic such as %%capture is running part of the cell
            self._begin(info.raw_cell or "", info)

    def _begin(self, source: str, info: ExecutionInfo | None) -> None:
        names = names_in(python := self._python(source))
        run = CellRun(set(names.assigned))
        self._variables.read(run, names.read)
        stale = self._variables.staleness(run)
        refusal = stale if stale and stale.failure else None
        self._running = _Running(run, info, dict(self._shell.user_ns), refusal)
        if hasattr(self._shell, "kernel") and not refusal:  # a terminal cannot update a line
            self._lines[run] = line = StatusLine()
            self._running.endings.enter_context(line.showing_progress(python, self._shell.user_ns))

    def _after(self, result: ExecutionResult | None) -> None:
        if not (running := self._running) or (result and running.info not in (None, result.info)):
            return
        self._running, run = None, running.run
        running.endings.close()
        if result and result.info:
            run.cell_id, run.number = result.info.cell_id, result.execution_count or 0
        before, now = running.values, self._shell.user_ns
        changed = {name for name in now if name not in before or now[name] is not before[name]}
        # A name may change without an assignment, as by `exec`. Parameters do, when `start` converts them.
        changed -= run.inputs.keys() - run.assigned
        changed = {name for name in changed if name in run.assigned or not name.startswith("_")}  # IPython's
        error = (result.error_before_exec or result.error_in_exec) if result else KeyboardInterrupt()
        if error is None:
            self._variables.finished(run, run.assigned | changed)
        else:
            failure = (running.refusal and running.refusal.failure) or _failure(run, error)
            kept = set() if running.starts_a_study else run.assigned & changed
            self._variables.failed(run, kept, failure)
            self._lines.pop(run, None)
        self._warn_of_stale_outputs(run)

    def _warn_of_stale_outputs(self, latest: CellRun) -> None:
        replaced = [run for run in self._lines if run is not latest and run.cell_id == latest.cell_id]
        for run in [*(replaced if latest.cell_id else ()), *list(self._lines)[:-_MOST_WATCHED]]:
            self._lines.pop(run, None)
        for run, line in self._lines.items():
            stale = self._variables.staleness(run)
            line.warn(_warning(stale) if stale else "")

    def _python(self, source: str) -> str:
        try:
            return self._shell.transform_cell(_TIMED.sub(r"\1", source))
        except (SyntaxError, ValueError):
            return source


def study_starts(parameters: Iterable[str] = ()) -> None:
    """Says that the running cell starts a study from these variables. The first call begins the watch."""
    shell = get_ipython()
    if not shell or os.environ.get(progress.RELAY):  # a report runs each cell once, and stops at a failure
        return
    watcher = next((each for each in shell.ast_transformers if isinstance(each, Watcher)), None)
    (watcher or Watcher(shell)).study_starts(parameters)


def _failure(run: CellRun, error: BaseException) -> CellFailure:
    if isinstance(error, KeyboardInterrupt):
        return CellFailure(run.number, "")
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return CellFailure(run.number, shorten(message, _LONGEST_ERROR, placeholder="…"))


def _cause(failure: CellFailure) -> str:
    return f"cell [{failure.number}], which " + (
        f"failed ({failure.error})" if failure.error else "was interrupted"
    )


def _refusal(stale: Staleness) -> str:
    assert stale.failure
    return (
        f"not run: '{stale.name}' depends on {_cause(stale.failure)}. Run that cell again, and those after it"
    )


def _warning(stale: Staleness) -> str:
    if stale.failure:
        return f"Stale: this is from an earlier run. '{stale.name}' depends on {_cause(stale.failure)}."
    return (
        f"Stale: this is from an earlier run. '{stale.name}' depends on a cell that has run again since. "
        "Run the cells from there to here."
    )


def _show_interrupt(
    shell: InteractiveShell, kind: type, error: BaseException, traceback: TracebackType, tb_offset: Any = None
) -> None:
    error._render_traceback_ = lambda: [_INTERRUPTED]  # type: ignore[attr-defined]
    shell.showtraceback((kind, error, traceback))
