"""Screen chains in rounds. The causes that one round finds are what the next draws around."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from ...analysis.edits import Trait
from ...worker.chains.plan import ChainPlan
from ...worker.packing import packed, unpacked
from .. import causes, grouping
from ..causes import Mark
from ..divergences import Divergence, Observation
from ..grouping import Cluster, IsolatedCause
from ..journal import decode_divergence
from ..search import Screening, announce, spans
from ..tasks import CaseKey, CaseRecord
from . import plans, running, tasks
from .steps import Stock
from .tasks import ChainCause, Lessons, Planned

_SHORTEST_ROUND, _LONGEST_ROUND = 100, 1000  # chains
_SMALLEST_BATCH, _LARGEST_BATCH = 50, 200
SETTLED = 3  # failures of a step alone, after which it is not tried again
_COMPARED_STEPS = 2  # a cause of more steps is too rare to meet a chain that is just like it


def steps_of(marks: Iterable[Mark]) -> frozenset[Trait]:
    return frozenset(each for each in marks if isinstance(each, Trait) and each.kind == "step")


class Agreements(grouping.Kinship):
    """What the chains that were right say of a cause, and so which other chains it covers."""

    def __init__(self, records: Iterable[CaseRecord]) -> None:
        self._short: dict[tuple[int, frozenset[Trait]], set[frozenset[Mark]]] = defaultdict(set)
        self.proven: dict[int, set[Trait]] = defaultdict(set)  # by target
        for record in (each for each in records if each.status == "agree"):
            self.proven[record.target] |= causes.by_kind(record.marks)[0]
            if len(steps := steps_of(record.marks)) <= _COMPARED_STEPS:
                self._short[record.target, steps].add(record.marks)

    def is_sufficient(self, cause: IsolatedCause) -> bool:
        """Whether no chain of the same steps and attributes was right. If one was, a shape matters too."""
        alike = self._short.get((cause.example.target, steps_of(cause.marks)), ())
        return not any(cause.marks <= marks for marks in alike)

    def family(self, record: CaseRecord) -> Hashable:
        return record.target, record.divergence

    def covers(self, cause: IsolatedCause, record: CaseRecord) -> bool:
        if not cause.marks <= record.marks:
            return False
        is_same_steps = steps_of(record.marks) == steps_of(cause.marks)
        return is_same_steps or record == cause.example or self.is_sufficient(cause)

    def plainest(self, records: Iterable[CaseRecord]) -> list[CaseRecord]:
        """The first record of each of the shortest chains, since its cause may cover the longer ones."""
        first: dict[Hashable, CaseRecord] = {}
        for record in records:
            first.setdefault((self.family(record), record.op), record)
        least = min((len(steps_of(each.marks)) for each in first.values()), default=0)
        return [each for each in first.values() if len(steps_of(each.marks)) == least]


@dataclass(frozen=True)
class ChainScreening(Screening):
    stocks: Mapping[str, Stock] = field(default_factory=dict)  # by framework

    @property
    def compared(self) -> dict[int, int]:
        return running.baselines(self.options.targets)

    def screen(self, report: Callable[[int], None]) -> None:
        """A round's chains depend on the earlier rounds, and neither on `-n` nor on the jobs."""
        for start, stop in spans(self.cases, _SHORTEST_ROUND, _LONGEST_ROUND):
            done = self.journal.done(start, stop)
            report(len(done))
            if len(done) < stop - start:
                self.screen_batches(tasks.screen, self._round(start, stop, done), report)

    def _round(self, start: int, stop: int, done: set[int]) -> Iterator[list[CaseKey]]:
        known = self._known(start)
        size = min(
            max(start // 4, _SMALLEST_BATCH), _LARGEST_BATCH
        )  # two jobs can share even the first round
        for first in range(start, stop, size):
            if numbers := [each for each in range(first, min(first + size, stop)) if each not in done]:
                yield [CaseKey(each, Planned(self._plans(each, known), known), each) for each in numbers]

    def _plans(self, number: int, known: Mapping[int, Lessons]) -> dict[str, ChainPlan]:
        """Most chains go round what fails on any target. Others heed one, so the rest hide nothing."""
        planned = {}
        for framework, stock in self.stocks.items():
            own = [each for at, each in known.items() if self.options.targets[at].framework == framework]
            turn, is_for_all = divmod(number, 3)
            heeded = own if is_for_all else [own[turn % len(own)]]
            proven = frozenset.intersection(*(each.proven for each in heeded))
            plan = plans.plan(stock, self.options.seed, number, sorted(x.name for x in steps_of(proven)))
            names = {form.name for slot in plan.slots for form in slot.forms}
            failing = {x for each in heeded for x in each.failing if {y.name for y in steps_of(x)} <= names}
            planned[framework] = plan._replace(avoided=tuple(sorted(sorted(map(tuple, x)) for x in failing)))
        return planned

    def _known(self, cases: int) -> dict[int, Lessons]:
        """What the first so many chains show. It is kept, since later rounds may change their groups."""
        name = f"known {cases}"
        if self.journal.recall(name) is None:
            agreements = self.agreements(cases)
            clusters = self.clusters(cases, agreements, announce)
            failing = [
                [each.cause.example.target, causes.encode_marks(each.cause.marks), each.cases >= SETTLED]
                for each in clusters
                if agreements.is_sufficient(each.cause)
            ]
            proven = [[at, causes.encode_marks(agreements.proven[at])] for at in self.compared]
            risky = [
                [cause.example.target, causes.encode_marks(cause.marks)]
                for cause in (each.cause for each in clusters)
                if cause.example.divergence != running.WRONG
            ]
            self.journal.remember(name, {"failing": failing, "proven": proven, "risky": risky})
        held, known = self.journal.recall(name), {}
        for position, proven in held["proven"]:
            own = {_traits(marks): is_settled for at, marks, is_settled in held["failing"] if at == position}
            risks = tuple(_traits(marks) for at, marks in held["risky"] if at == position)
            known[position] = Lessons(tuple(own), frozenset(filter(own.get, own)), _traits(proven), risks)
        return known

    def agreements(self, cases: int) -> Agreements:
        return Agreements(self.journal.records(cases))

    def clusters(self, cases: int, agreements: Agreements, report: Callable[[int], None]) -> list[Cluster]:
        """A cluster for each target and cause, among the first so many chains."""
        diverging = partial(self.journal.diverging, cases)
        return grouping.group(diverging, partial(self._causes, report, defaultdict(list)), agreements)

    def _causes(
        self,
        report: Callable[[int], None],
        checked: dict[Hashable, list[ChainCause]],
        records: list[CaseRecord],
    ) -> Iterator[IsolatedCause]:
        """`checked` holds the causes of the earlier calls, by target and divergence."""
        unknown = [(x, checked[x.target, x.divergence]) for x in records if not self.cause_of(x)]
        if unknown:
            report(len(unknown))
        for (record, _), found in self.executor.map(tasks.isolate, self.options, unknown):
            if isinstance(found, ChainCause):
                self.journal.remember(_name(record), [packed(found.chain), found[1]._asdict(), *found[2:]])
            else:
                self.journal.withdraw(record, (found or Observation("lost")).status)
        for record in records:
            if cause := self.cause_of(record):
                if record.divergence != running.UNSUPPORTED:
                    checked[record.target, record.divergence].append(cause)
                yield IsolatedCause(tasks.traits_of(cause.chain), record)

    def cause_of(self, record: CaseRecord) -> ChainCause | None:
        if not (held := self.journal.recall(_name(record))):
            return None
        divergence: Divergence = decode_divergence(held[1])
        return ChainCause(unpacked(held[0]), divergence, *held[2:])


def _name(record: CaseRecord) -> str:
    return f"cause {record.number} {record.target}"


def _traits(entries: Iterable[Mapping[str, str]]) -> frozenset[Trait]:
    return causes.by_kind(causes.decode_marks(entries))[0]
