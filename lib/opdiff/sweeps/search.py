"""Screen the cases that a journal doesn't hold yet, then group all that it holds."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .. import operators
from ..analysis.edits import keywords
from ..core import progress, words
from ..formats import casefile
from . import causes, grouping, tasks
from .executors import InProcess
from .grouping import Cluster, IsolatedCause
from .journal import Journal
from .opinfo import Sampled
from .subjects import SweepSubject
from .tasks import CaseKey, CaseRecord, Options

_BATCH_CASES = 500
_BATCH_BYTES = 2**24


@dataclass(frozen=True)
class Screening:
    """One sweep at work: what it draws cases from, where it runs them, and its journal."""

    options: Options
    subjects: Sequence[SweepSubject | Sampled]
    cases: int
    journal: Journal
    executor: InProcess

    def key(self, number: int) -> CaseKey:
        """Gives the key of a case. Subjects take turns, so a sweep that is cut short has seen them all."""
        turn, position = divmod(number, len(self.subjects))
        return CaseKey(number, self.subjects[position].at(self.options.seed, turn), turn)

    def screen(self, report: Callable[[int], None]) -> None:
        """Runs the cases that the journal lacks. `report` is told how many more are on disk."""
        self.screen_batches(tasks.screen, self._batches(report), report)

    @property
    def compared(self) -> dict[int, int]:
        """The position of each compared target's baseline, by its own."""
        return dict.fromkeys(range(1, len(self.options.targets)), 0)

    def screen_batches(
        self,
        task: Callable[[Options, Sequence[CaseKey]], list[CaseRecord]],
        batches: Iterator[list[CaseKey]],
        report: Callable[[int], None],
    ) -> None:
        for batch, records in self.executor.map(task, self.options, batches):
            if records is None and len(batch) > 1:  # halve it until the case that kills a worker is alone
                self.screen_batches(task, iter([batch[::2], batch[1::2]]), report)
                continue
            number, op = batch[0].number, batch[0].subject.op
            self.journal.add(
                records or [CaseRecord(number, op, *pair, "lost") for pair in self.compared.items()]
            )
            report(len(batch))

    def _batches(self, report: Callable[[int], None]) -> Iterator[list[CaseKey]]:
        """Cuts the cases into batches. Their bounds depend only on the cases and on the routes."""
        is_eager = all(target.route == "eager" for target in self.options.targets)
        shortest = _BATCH_CASES if is_eager else _BATCH_CASES // 10
        for start, stop in spans(self.cases, shortest, 4 * shortest):
            done = self.journal.done(start, stop)
            report(len(done))
            batch: list[CaseKey] = []
            size = 0
            for key in (self.key(number) for number in range(start, stop) if number not in done):
                if batch and size + key.subject.size > _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
                batch.append(key)
                size += key.subject.size
            if batch:
                yield batch

    def group(self, report: Callable[[int], None]) -> list[Cluster]:
        """Groups the diverging cases by cause. `report` is told how many causes each round looks for."""
        return grouping.group(lambda: self.journal.diverging(self.cases), partial(self._isolate, report))

    def _isolate(self, report: Callable[[int], None], records: list[CaseRecord]) -> Iterator[IsolatedCause]:
        def name(record: CaseRecord) -> str:
            return f"cause {record.number} {record.target}"

        unknown = [
            (self.key(each.number), each) for each in records if self.journal.recall(name(each)) is None
        ]
        if unknown:
            report(len(unknown))
            keywords.convert_ahead(key.case(self.options) for key, each in unknown if each.marks)
        for (_, record), found in self.executor.map(tasks.isolate, self.options, unknown):
            if found and found.repeats:
                self.journal.remember(name(record), causes.encode_marks(found.marks))
            else:
                self.journal.withdraw(record, "inconclusive" if found else "lost")
        for record in records:
            if (needed := self.journal.recall(name(record))) is not None:
                yield IsolatedCause(causes.decode_marks(needed), record)


def announce(count: int) -> None:
    """Says how many causes are being looked for."""
    progress.say(f"Finding the cause of {words.count(count, 'divergence')}")


def spans(cases: int, shortest: int, longest: int) -> Iterator[tuple[int, int]]:
    """Yields ranges of cases: short at first, to share a small sweep out, then longer to save workers."""
    start = 0
    while start < cases:
        stop = start + min(max(start // 2, shortest), longest)
        yield start, min(stop, cases)
        start = stop


def fingerprint(subjects: Sequence[SweepSubject]) -> str:
    """Gives a hash that changes when a release of opdiff or NumPy draws other cases from one seed."""
    names = sorted({subject.op for subject in subjects} & operators.catalogue().keys()) or ["prod"]
    cases = (SweepSubject(name).case(0, turn) for name in names for turn in range(3))
    return digest(f"{casefile.dumps(case)}{case.calls}" for case in cases)


def digest(texts: Iterator[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:12]
