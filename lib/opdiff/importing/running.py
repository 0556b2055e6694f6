"""Have a worker run the steps. A step that kills it fails, and the rest are run without it."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import backends
from ..core.errors import InputError, Unavailable
from ..core.target import Target
from ..execution import runner, scratch
from ..execution.copies import Copies
from ..worker.script import PROBE, PROGRESS
from . import trees
from .steps import ScriptStep

_CRASH_LIMIT = 4


def in_one_process(builds: Sequence[Target], timeout: float) -> tuple[list[Target], dict[str, str]]:
    """The builds that can share one, the last as its owner, and the folders of the others."""

    def packages(target: Target) -> list[str]:
        reply = runner.ask(target, "script.packages", timeout)
        if reply.status != "ok":
            raise Unavailable(f"{target}: {reply.detail}")
        return reply.value

    # A build beside opdiff may have another Python than the cached ones.
    for attempt in (builds, [*map(_cached, builds)]):
        pythons, folders = zip(*map(packages, attempt), strict=True)
        if len(set(pythons)) == 1:
            return list(attempt), dict(zip((each.framework for each in attempt), folders[:-1], strict=False))
    have = " and ".join(f"{target} has Python {each}" for target, each in zip(builds, pythons, strict=True))
    raise InputError(f"it needs both frameworks in one process, but {have}; the case will run on any release")


def _cached(target: Target) -> Target:
    wheels = backends.framework(target.framework).wheels
    is_chosen = target.release or target.python or not wheels
    return target if is_chosen or not wheels else replace(target, release=wheels.releases[-1], typed="")


def run(
    steps: Sequence[ScriptStep],
    path: Path,
    owner: Target,
    borrowed: dict[str, str],
    folder: Path,
    timeout: float,
    size_limit: int,
) -> tuple[list[Any], list[Path]]:
    """What worker/script.py says of each step; and the files that it names, but got no copy of."""
    sources = [*map(_probed, steps)]
    crashes: dict[int, list[object]] = {}
    while True:
        sent = [
            [source, step.guards, sorted(step.variables[1]), crashes.get(index)]
            for index, (step, source) in enumerate(zip(steps, sources, strict=True))
        ]
        with scratch.folder() as root:  # anew after a crash, since the script may have changed its files
            copies = Copies("".join(sources), [path.absolute().parent, Path.cwd()], root, size_limit)
            places = {"folder": str(folder), "path": str(path.absolute()), "work": str(copies.folder)}
            others = {name: [each, str(backends.framework(name).adapter)] for name, each in borrowed.items()}
            reply = runner.ask(owner, "script.run", timeout, steps=sent, borrowed=others, **places)
        if reply.status == "ok":
            return reply.value, copies.left_out
        if not (folder / PROGRESS).exists() or not (written := (folder / PROGRESS).read_text()):
            raise Unavailable(f"the script could not be started on {owner}: {reply.detail}")
        index, probes = map(int, written.split())
        if reply.status == "timeout":
            raise trees.refusal(steps[index].line, f"still running after {timeout:g} s; raise --timeout")
        if reply.status != "crash" or index in crashes or len(crashes) == _CRASH_LIMIT:
            raise trees.refusal(steps[index].line, f"the script ends here: {reply.detail}")
        crashes[index] = [probes, f"crash: {reply.detail}"]


def _probed(step: ScriptStep) -> str:
    numbers = {node: number for number, node in enumerate(step.parts)}

    def wrapped(node: Any) -> ast.expr | None:
        if node not in numbers:
            return None
        return ast.Call(
            ast.Name(PROBE), [ast.Constant(numbers[node]), trees.with_children(node, wrapped)], []
        )

    statement = trees.rebuilt(step.statement, wrapped)
    if step.contexts:
        statement = ast.With([ast.withitem(each) for each in step.contexts], [statement], lineno=0)
    return ast.unparse(statement) + "\n"
