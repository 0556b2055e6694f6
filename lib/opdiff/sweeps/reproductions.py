"""Shrink each group's example, and write its reproduction."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

from ..analysis import conditions
from ..analysis import shrink as shrinking
from ..analysis.check import diagnose
from ..analysis.diagnosis import Diagnosis
from ..core import output, progress
from ..core.case import Case
from ..formats import encoding
from ..repro import reproduction
from . import causes, divergences, journal
from .grouping import IsolatedCause
from .search import Screening
from .tasks import CaseKey, Options, shows, stripped


class Written(TypedDict, total=False):
    """The fields of a group that its reproduction fills in, as the journal holds them."""

    case: str
    at_fault: list[encoding.Entry]
    confirmed: bool


class Example(NamedTuple):
    """The case that stands for a group."""

    key: CaseKey | None  # None for a chain, which its record holds
    cause: IsolatedCause
    budget: float
    cured_without: str | None = None  # a pass

    @property
    def name(self) -> str:
        return f"reproduction {self.cause.example.number} {self.cause.example.target}"


Reproducer = Callable[[Options, Example], tuple[dict[str, str], Written]]


def write_all(
    run: Screening, reproducer: Reproducer, tasks: Sequence[Example], wanted: Sequence[bool]
) -> list[Written]:
    """Writes the reproductions, the gravest first. An example that is not `wanted` keeps any that it has."""
    folders = _folders(run.journal, chosen := list(itertools.compress(tasks, wanted)))
    pending = [
        task
        for task in chosen
        if not (
            run.journal.recall(task.name) and (run.journal.folder / folders[task.name] / "case.toml").exists()
        )
    ]
    advance = progress.counter("Shrank", len(pending), "groups")
    for task, answer in run.executor.map(reproducer, run.options, pending):
        if answer:
            texts, fields = answer
            if _is_in_the_way(run.journal, folders[task.name], texts):  # what is left of an edited one
                folders = _folders(run.journal, chosen, anew=task.name)
            named = {f"{folders[task.name]}/{name}": text for name, text in texts.items()}
            output.write_texts(run.journal.folder, named)
            run.journal.remember(task.name, {"case": f"{folders[task.name]}/case.toml", **fields})
        advance(1)
    return [run.journal.recall(task.name) or Written() for task in tasks]


def _is_in_the_way(held: journal.Journal, folder: str, names: Iterable[str]) -> bool:
    return bool(output.users_files(held.folder, [f"{folder}/{name}" for name in names]))


def _folders(held: journal.Journal, tasks: Sequence[Example], anew: str = "") -> dict[str, str]:
    """A folder's name is given once, so a sweep that grows never writes over an earlier report.

    The task that is named by `anew` gets another.
    """
    folders: dict[str, str] = held.recall("folders") or {}
    taken = {*folders.values(), *os.listdir(held.folder)}
    for task in (each for each in tasks if each.name not in folders or each.name == anew):
        names: Iterator[str] = (f"{task.cause.example.op}-{number}" for number in itertools.count(1))
        folders[task.name] = next(name for name in names if name not in taken)
        taken.add(folders[task.name])
    held.remember("folders", folders)
    return folders


def reproduce(options: Options, task: Example) -> tuple[dict[str, str], Written]:
    """Shrinks one example. Its files come back as text, since a Dask worker may share no disk."""
    needed, record = task.cause
    assert record.divergence
    assert task.key
    fails_alike = partial(shows, options, record)
    required, _ = causes.by_kind(needed)

    def keeps_cause(case: Case) -> bool:
        """Plainer values can turn one bug into another with the same verdict."""
        return bool(fails_alike(case)) and conditions.needs_all(case, required, fails_alike)

    case = stripped(options, task.key, record).case
    if record.divergence.kind != "reference":
        case = divergences.without_witness(case)
    whole = diagnose(case, record.pair(options), options.timeout)
    diverges = whole.verdict == "diverge"
    smallest = (
        shrinking.shrink(whole, task.budget, options.timeout, keeps_cause).diagnosis if diverges else whole
    )
    return written(smallest, whole, options.timeout)


def written(smallest: Diagnosis, whole: Diagnosis, timeout: float) -> tuple[dict[str, str], Written]:
    """The files of the shrunk case, or of the whole one if only its script shows the divergence."""
    built = reproduction.build(smallest, timeout)
    if not built.confirmed and smallest is not whole:  # a tiny case may do too little harm to crash a script
        larger = reproduction.build(whole, timeout)
        built = larger if larger.confirmed else built
    faults = [encoding.encode_fault(fault) for fault in built.diagnosis.at_fault]
    return built.texts(), {"at_fault": faults, "confirmed": whole.verdict == "diverge" and built.confirmed}
