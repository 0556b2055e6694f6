"""Which of a notebook's variables still belong to the run that its cells show.

A cell that fails leaves the variables of its last good run in the kernel, and all that was made from them.
This module follows which cell made each variable, and from which others. It knows nothing of IPython.
"""

import dis
import re
import warnings
from ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_ASSIGNED = re.compile(r"^[ \t]*(?:def (\w+)|(\w+(?:, *\w+)*)(?::[^=\n]+)? +=[^=])", re.M)


class CellNames(NamedTuple):
    """The global names that some code uses."""

    read: frozenset[str]  # before the code itself has assigned them
    assigned: frozenset[str]


@dataclass(eq=False)
class CellRun:
    """One execution of a cell."""

    assigned: set[str]
    number: int = 0  # in its prompt
    cell_id: str | None = None  # only some front ends send one
    inputs: dict[str, "CellRun"] = field(default_factory=dict)  # the run that made each name that it read
    is_repeated: bool = False  # the same cell has run since


class CellFailure(NamedTuple):
    """A cell that raised or was interrupted."""

    number: int
    error: str  # empty for an interrupt


class Staleness(NamedTuple):
    """Why a run's input is not current. Without a failure, a cell that it comes from has run again."""

    name: str
    failure: CellFailure | None


class Variables:
    """The run that made each variable, and the variables that a failed cell did not get to make."""

    def __init__(self) -> None:
        self._makers: dict[str, CellRun] = {}
        self._lost: dict[str, CellFailure] = {}

    def read(self, run: CellRun, names: Iterable[str]) -> None:
        run.inputs |= {name: self._makers[name] for name in sorted(names) if name in self._makers}

    def finished(self, run: CellRun, made: Collection[str]) -> None:
        self._note_repeats(run, after_failure=not run.assigned.isdisjoint(self._lost))
        self._credit(run, made)

    def failed(self, run: CellRun, made: Collection[str], failure: CellFailure) -> None:
        """A lost name keeps its earlier maker, so that what came from its value is known to be stale."""
        self._note_repeats(run, after_failure=True)
        its_own = {
            name for name, maker in self._makers.items() if run.cell_id and maker.cell_id == run.cell_id
        }
        for name in run.assigned | its_own:
            self._makers.setdefault(name, run)
            self._lost[name] = failure
        self._credit(run, made)

    def _credit(self, run: CellRun, names: Collection[str]) -> None:
        for name in names:
            self._makers[name] = run
            self._lost.pop(name, None)

    def _note_repeats(self, run: CellRun, after_failure: bool) -> None:
        """Without ids, a cell is known by the names that it assigns.

        Two cells may assign the same names, so a run from top to bottom, as by papermill, is left alone.
        """
        for earlier in self._makers.values():
            if earlier.cell_id and run.cell_id:
                earlier.is_repeated |= earlier.cell_id == run.cell_id
            elif run.cell_id or after_failure:
                earlier.is_repeated |= earlier.assigned == run.assigned

    def staleness(self, run: CellRun) -> Staleness | None:
        """Gives the gravest reason why what this run read is not current, if there is one."""
        reasons = [
            Staleness(name, failure)
            for name, maker in run.inputs.items()
            for failure in self._flaws(name, maker)
        ]
        return min(reasons, key=lambda each: each.failure is None, default=None)

    def _flaws(self, name: str, maker: CellRun) -> Iterator[CellFailure | None]:
        """Yields each failure behind a value, and None for each cell behind it that has run again."""
        pending, visited = [(name, maker)], set()
        while pending:
            name, maker = pending.pop()
            if name in self._lost and (maker.is_repeated or self._makers[name] is maker):
                yield self._lost[name]
            elif maker.is_repeated:
                yield None
            if maker not in visited:
                visited.add(maker)
                # A cell such as `x = f(x)` has replaced its input on purpose.
                pending += [each for each in maker.inputs.items() if each[0] not in maker.assigned]


def names_in(source: str) -> CellNames:
    """Reads the names from bytecode, which has them in the order of evaluation and knows every scope."""
    try:
        with warnings.catch_warnings(action="ignore"):  # running the cell will give them
            code = compile(source, "<cell>", "exec", PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        spelt = (name for found in _ASSIGNED.findall(source) for name in re.findall(r"\w+", " ".join(found)))
        return CellNames(frozenset(), frozenset(spelt))
    read: set[str] = set()
    assigned: set[str] = set()
    imported: set[str] = set()
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in assigned | imported:
            read.add(step.argval)
        elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
            (imported if before.opname.startswith("IMPORT") else assigned).add(step.argval)
    read |= set(_read_by_functions(code)) - assigned - imported
    return CellNames(frozenset(read), frozenset(assigned))


def _read_by_functions(code: CodeType) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (step.argval for step in dis.get_instructions(inner) if step.opname == "LOAD_GLOBAL")
            yield from _read_by_functions(inner)
