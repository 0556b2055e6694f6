"""Run a case or a script under the tracer, in a target's worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..core import arrays, files
from ..core.case import Case
from ..core.errors import InputError, Unavailable, within
from ..core.target import Target
from ..execution import runner, scratch
from ..execution.copies import Copies
from ..worker.tracing.store import Store
from ..worker.tracing.trace import Trace
from ..worker.whole_call import WholeCall


class TracedCase(NamedTuple):
    trace: Trace
    store: Store
    kept: int  # how many of its function calls have their tensors in the store
    setup_draws: bool  # random numbers
    call_draws: bool
    keeps_state: bool  # a second call after the same setup gives another result


@contextmanager
def of_case(case: Case, target: Target, timeout: float, **options: Any) -> Iterator[TracedCase | None]:
    """Eagerly. None if the call fails. The options are those of `worker.functions.trace`."""
    with scratch.folder() as folder:
        reply = runner.examine(case, target, "functions.trace", timeout, folder=str(folder), **options)
        if reply.status != "ok":
            scratch.require_room(folder)
            yield None
            return
        store = Store(str(folder))
        yield TracedCase(store.read("trace"), store, **reply.value)


@contextmanager
def of_whole_case(
    case: Case, target: Target, timeout: float, last_step: int = 0
) -> Iterator[tuple[WholeCall, Store] | None]:
    """Eagerly, with all that it takes to write the call again, or its steps up to one. None if it fails."""
    with scratch.folder() as folder:
        runner.examine(case, target, "whole_call.trace", timeout, folder=str(folder), last_step=last_step)
        store = Store(str(folder))
        if not (whole := store.read("whole")):
            scratch.require_room(folder)
        yield (whole, store) if whole else None


def last_step(case: Case, target: Target, timeout: float) -> tuple[int, str]:
    """The step and the user's line that an eager run had reached when it crashed. Nothing if it does not."""
    with scratch.folder() as folder:
        reply = runner.examine(case, target, "whole_call.trace", timeout, folder=str(folder), follows=True)
        step, line = Store(str(folder)).whereabouts()
    return (int(step or 0), line) if reply.status == "crash" else (0, "")


@contextmanager
def of_script(
    path: Path, target: Target, timeout: float, size_limit: int = arrays.SIZE_LIMIT
) -> Iterator[tuple[Trace, Store]]:
    """What a script calls of the target's framework, with all its tensors. It runs on copies of its files."""
    with within(path), scratch.folder() as folder, scratch.folder() as root:
        source = files.read_text(path)
        copies = Copies(source, [path.absolute().parent, Path.cwd()], root, size_limit)
        places = {"path": str(path.absolute()), "work": str(copies.folder), "folder": str(folder)}
        reply = runner.ask(target, "script.trace", timeout, source=source, **places)
        if reply.status == "skipped":
            raise Unavailable(reply.detail)
        if reply.status != "ok":
            scratch.require_room(folder)
            raise InputError(f"it does not run on {target}: {reply.detail}")
        store = Store(str(folder))
        yield store.read("trace"), store
