"""Many diverging cases into few groups: one per operator, divergence and cause.

A cause is a set of traits. The plainest case that no known cause covers is stripped of each trait that its
failure can do without, and the traits that are left cover every case that has them too. This repeats until
all are covered, so a common cause costs one case, and a rare one is still reached.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .causes import Mark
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
    numbers: set[int] = field(default_factory=set)  # several targets may share a case
    by_target: Counter[int] = field(default_factory=Counter)

    @property
    def cases(self) -> int:
        return len(self.numbers)


class Kinship:
    """Which records may share a cause. These are the rules for single operators."""

    def family(self, record: CaseRecord) -> Hashable:
        return record.op, record.divergence

    def covers(self, cause: IsolatedCause, record: CaseRecord) -> bool:
        """Whether a cause accounts for another record of its family."""
        return cause.marks <= record.marks

    def plainest(self, records: Iterable[CaseRecord]) -> list[CaseRecord]:
        """For each family, the first record of those with the fewest traits."""
        plainest: dict[Hashable, CaseRecord] = {}
        for record in records:
            if len(record.marks) < len(plainest.setdefault(self.family(record), record).marks):
                plainest[self.family(record)] = record
        return list(plainest.values())


def group(
    records: Records,
    isolate: Callable[[list[CaseRecord]], Iterable[IsolatedCause]],
    kinship: Kinship | None = None,
) -> list[Cluster]:
    """Puts each record with a cause that covers it, and gives the gravest clusters first.

    `isolate` gives the cause of each record that it is handed, or withdraws the record.
    """
    kin = kinship or Kinship()
    causes: dict[Hashable, list[IsolatedCause]] = defaultdict(list)

    def covering(record: CaseRecord) -> IsolatedCause | None:
        return next((each for each in causes[kin.family(record)] if kin.covers(each, record)), None)

    def replaces(cause: IsolatedCause, older: IsolatedCause) -> bool:
        return cause.marks < older.marks and kin.covers(cause, older.example)

    while uncovered := kin.plainest(record for record in records() if not covering(record)):
        for cause in isolate(uncovered):
            known = causes[kin.family(cause.example)]
            known[:] = [*(each for each in known if not replaces(cause, each)), cause]

    clusters: dict[IsolatedCause, Cluster] = {}
    for record in records():
        cause = covering(record) or IsolatedCause(record.marks, record)
        cluster = clusters.setdefault(cause, Cluster(cause))
        cluster.numbers.add(record.number)
        cluster.by_target[record.target] += 1
    return sorted(clusters.values(), key=_order)


def _order(cluster: Cluster) -> tuple:
    example = cluster.cause.example
    assert example.divergence
    return example.divergence.rank, example.op, -cluster.cases, example.number, example.target
