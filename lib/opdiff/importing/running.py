"""Have a worker run the script. A call that kills it fails, and the script runs again without that call."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .. import backends
from ..core.errors import InputError, Unavailable
from ..core.target import Target
from ..execution import companions, pool, runner, scratch
from ..execution.copies import Copies
from ..execution.launch import Launch
from ..execution.process import About
from ..worker.scripts.record import PROGRESS, REWRITTEN, WRITTEN, ScriptTrace
from ..worker.scripts.tracer import ScriptPlan
from ..worker.tracing.store import Store
from . import rewriting, trees
from .rewriting import RewrittenScript

_CRASH_LIMIT = 4


class TracedScript(NamedTuple):
    trace: ScriptTrace
    store: Store
    left_out: list[Path]  # the files that it names, but got no copy of


def about(build: Target) -> About:
    try:
        return pool.worker(Launch.of(build)).about()
    except Unavailable as reason:
        raise Unavailable(f"{build}: {reason}") from None


def in_one_process(builds: Sequence[Target]) -> list[Target]:
    """Gives builds that have the same Python. One beside opdiff may have another than the cached ones."""
    for attempt in (builds, [*map(_cached, builds)]):
        pythons = [about(each).python for each in attempt]
        if len(set(pythons)) == 1:
            return list(attempt)
    have = " and ".join(f"{target} has Python {each}" for target, each in zip(builds, pythons, strict=True))
    raise InputError(f"it needs both frameworks in one process, but {have}; the case will run on any release")


def _cached(target: Target) -> Target:
    wheels = backends.framework(target.framework).wheels
    is_chosen = target.release or target.python or not wheels
    return target if is_chosen or not wheels else replace(target, release=wheels.releases[-1], typed="")


def run(
    program: RewrittenScript,
    path: Path,
    builds: Sequence[Target],
    folder: Path,
    timeout: float,
    size_limit: int,
) -> TracedScript:
    """Runs it in a process of the last build. Its tensors stay in the folder."""
    *guests, owner = builds
    text, lines = ast.unparse(program.written), {}
    for name, tree in ((WRITTEN, program.written), (REWRITTEN, program.rewritten)):
        source, lines[str(folder / name)] = rewriting.text_and_lines(tree)
        (folder / name).write_text(source, "utf-8")
    others = {each.framework: str(backends.framework(each.framework).adapter) for each in guests}
    borrowed = [_packages(each, timeout) for each in guests]
    borrowed += [x for each in builds for x in companions.folders(text, each.framework, about(each))]
    crashes: list[tuple[int, str]] = []
    plan = ScriptPlan(
        lines, [*map(rewriting.reads, program.definitions)], program.whole, program.modules, crashes
    )
    while True:
        with scratch.folder() as root:  # anew after a crash, since the script may have changed its files
            copies = Copies(text, [path.absolute().parent, Path.cwd()], root, size_limit)
            places = {"folder": str(folder), "path": str(path.absolute()), "work": str(copies.folder)}
            reply = runner.ask(
                owner, "script.run", timeout, plan=list(plan), others=others, borrowed=borrowed, **places
            )
        if reply.status == "ok":
            store = Store(str(folder))
            return TracedScript(store.read("script"), store, copies.left_out)
        scratch.require_room(folder)
        if not (folder / PROGRESS).exists():
            raise Unavailable(f"the script could not be started on {owner}: {reply.detail}")
        attempt, line = map(int, (folder / PROGRESS).read_text().split() or (0, 1))
        if reply.status == "timeout":
            raise trees.refusal(line, f"still running after {timeout:g} s; raise --timeout")
        if not reply.signal or attempt in dict(crashes) or len(crashes) == _CRASH_LIMIT:
            raise trees.refusal(line, f"the script ends here: {reply.detail}")
        crashes.append((attempt, reply.detail))


def _packages(build: Target, timeout: float) -> str:
    reply = runner.ask(build, "script.packages", timeout)
    if reply.status != "ok":
        raise Unavailable(f"{build}: {reply.detail}")
    return reply.value
