"""Many diverging cases into few groups: one per operator, divergence and cause.

A cause is a set of traits. The plainest case that no known cause covers is stripped of each trait that its
failure can do without, and the traits that are left cover every case that has them too. This repeats until
all are covered, so a common cause costs one case, and a rare one is still reached.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .causes import Mark
from .divergences import Divergence
from .tasks import CaseRecord

Records = Callable[[], Iterator[CaseRecord]]  # they stay on disk, so each pass reads them again


class IsolatedCause(NamedTuple):
    """The marks that one record's divergence was shown to need."""

    marks: frozenset[Mark]
    example: CaseRecord


@dataclass
class Cluster:
    """The cases that one cause covers."""

    cause: IsolatedCause
    cases: int = 0
    by_target: Counter[int] = field(default_factory=Counter)


def group(records: Records, isolate: Callable[[list[CaseRecord]], Iterable[IsolatedCause]]) -> list[Cluster]:
    """Puts each record with a cause that covers it, and gives the gravest clusters first.

    `isolate` gives the cause of each record that it is handed, or withdraws the record.
    """
    causes: dict[tuple[str, Divergence | None], list[IsolatedCause]] = defaultdict(list)

    def covering(record: CaseRecord) -> IsolatedCause | None:
        return next(
            (each for each in causes[record.op, record.divergence] if each.marks <= record.marks), None
        )

    while uncovered := _plainest(record for record in records() if not covering(record)):
        for cause in isolate(uncovered):
            known = causes[cause.example.op, cause.example.divergence]
            known[:] = [*(each for each in known if not cause.marks < each.marks), cause]

    clusters: dict[IsolatedCause, Cluster] = {}
    counted: dict[IsolatedCause, int] = {}  # the last case, which several targets may share
    for record in records():
        cause = covering(record) or IsolatedCause(record.marks, record)
        cluster = clusters.setdefault(cause, Cluster(cause))
        cluster.cases += counted.get(cause) != record.number
        cluster.by_target[record.target] += 1
        counted[cause] = record.number
    return sorted(clusters.values(), key=_order)


def _plainest(records: Iterable[CaseRecord]) -> list[CaseRecord]:
    """For each operator and divergence, the first record of those with the fewest traits."""
    plainest: dict[tuple[str, Divergence | None], CaseRecord] = {}
    for record in records:
        if len(record.marks) < len(plainest.setdefault((record.op, record.divergence), record).marks):
            plainest[record.op, record.divergence] = record
    return list(plainest.values())


def _order(cluster: Cluster) -> tuple:
    example = cluster.cause.example
    assert example.divergence
    return example.divergence.rank, example.op, -cluster.cases, example.number, example.target
