"""The pieces of work that a sweep hands out. Each is a plain function of plain data, and runs anywhere."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, cast

import numpy as np

from .. import backends
from ..analysis import conditions
from ..core.case import Case
from ..core.errors import Unavailable
from ..core.outcome import Outcome
from ..core.target import Target
from ..execution import pool, runner
from ..worker.chains.chain import Chain
from . import divergences, grammar
from .causes import Mark
from .divergences import Divergence, Tally
from .opinfo import Drawn
from .subjects import SweepSubject

TRIVIAL = Case({"x": np.ones(1, "float32")}, dict.fromkeys(backends.frameworks(), "x + x"))
_PER_TRIP = 100  # cases; after a crash, the rest of a trip is sent again


class Options(NamedTuple):
    targets: tuple[Target, ...]
    seed: int
    gradcheck: bool
    timeout: float


class CaseSource(Protocol):
    """What one case is drawn from."""

    @property
    def op(self) -> str: ...

    @property
    def size(self) -> int: ...


class CaseKey(NamedTuple):
    """All that is needed to draw one case."""

    number: int
    subject: CaseSource
    turn: int  # how many cases of this subject come before it

    def case(self, options: Options) -> Case:
        subject = cast(SweepSubject | Drawn, self.subject)  # a chain has none until its worker draws it
        case = subject.case(options.seed, self.turn)
        return case if options.gradcheck else replace(case, gradcheck=False)


class CaseRecord(NamedTuple):
    """One case on one target, against its baseline. Targets are given by position."""

    number: int
    op: str
    target: int
    baseline: int
    status: Tally
    divergence: Divergence | None = None
    marks: frozenset[Mark] = frozenset()
    chain: Chain | None = None  # of a chain that diverges

    def pair(self, options: Options) -> tuple[Target, Target]:
        return options.targets[self.baseline], options.targets[self.target]


def probe(options: Options, target: Target) -> Outcome:
    """Builds the target's environment if need be. The outcome has its version, or says why it is skipped."""
    return runner.run(TRIVIAL, target, max(options.timeout, runner.TIMEOUT))


def screen(options: Options, keys: Sequence[CaseKey]) -> list[CaseRecord]:
    cases = [key.case(options) for key in keys]

    def run_all(target: Target) -> list[Outcome]:
        trips = (cases[start : start + _PER_TRIP] for start in range(0, len(cases), _PER_TRIP))
        outcomes = [outcome for trip in trips for outcome in runner.run_batch(trip, target, options.timeout)]
        if skipped := next((each for each in outcomes if each.status == "skipped"), None):
            raise Unavailable(f"{target} can no longer run: {skipped.detail}")
        return outcomes

    for target in options.targets:  # no batch depends on what its worker ran before, or keeps its memory
        runner.refresh(target)
    rows = zip(keys, cases, *pool.side_by_side(run_all, options.targets), strict=True)
    return [record for key, case, *outcomes in rows for record in _records(options, key, case, outcomes)]


def _records(options: Options, key: CaseKey, case: Case, outcomes: Sequence[Outcome]) -> list[CaseRecord]:
    outcomes = [divergences.alone(case, outcome, options.timeout) for outcome in outcomes]
    if isinstance(key.subject, SweepSubject) and key.subject.has_form:
        outcomes = list(map(_within_the_form, outcomes))
    records = []
    for position, outcome in enumerate(outcomes[1:], 1):
        # Where the baseline lacks the call, the next target that has it takes its place.
        baseline = next((each for each in range(position) if not divergences.is_absent(outcomes[each])), 0)
        status, divergence, rules = divergences.observe(case, outcomes[baseline], outcome, options.timeout)
        holder = next((each for each in range(position) if _gradients(outcomes[each])), baseline)
        if status == "agree" and _gradients(outcome) - _gradients(outcomes[baseline]) and holder != baseline:
            baseline = holder  # the first is forward-only
            status, divergence, rules = divergences.observe(case, outcomes[holder], outcome, options.timeout)
        marks: frozenset[Mark] = rules
        if divergence and not rules and divergence.verdict != "error":  # an error names its own cause
            marks = conditions.traits_of(case)
        records.append(CaseRecord(key.number, key.subject.op, position, baseline, status, divergence, marks))
    return records


def _within_the_form(outcome: Outcome) -> Outcome:
    """Counts PyTorch's refusal of what opdiff wrote for a Paddle line as unsupported, and no finding."""
    is_refused = outcome.status == "error" and outcome.target.framework != grammar.FRAMEWORK
    return replace(outcome, status="unsupported") if is_refused else outcome


def _gradients(outcome: Outcome) -> set[str]:
    return {name.input for name in outcome.tensors if name.is_gradient}


class Isolated(NamedTuple):
    repeats: bool  # the divergence shows again in workers that have run nothing else
    marks: frozenset[Mark]  # that it needs


def isolate(options: Options, item: tuple[CaseKey, CaseRecord]) -> Isolated:
    """Finds which of a record's marks its divergence needs."""
    key, record = item
    assert record.divergence
    _refresh(options, record)
    if not shows(options, record, key.case(options)):
        return Isolated(False, record.marks)
    if record.divergence.by_rules or not record.marks:
        return Isolated(True, record.marks)
    return Isolated(True, record.marks & stripped(options, key, record).needs)


def stripped(options: Options, key: CaseKey, record: CaseRecord) -> conditions.Stripped:
    case = key.case(options)
    if record.divergence and record.divergence.verdict == "timeout":  # each trial would take as long again
        present = (each for each in conditions.traits_of(case) if each.kind != "omitted")
        return conditions.Stripped(case, frozenset(present))
    return conditions.stripped(case, conditions.remembering(partial(shows, options, record)))


def shows(options: Options, record: CaseRecord, case: Case) -> bool | None:
    """Judges whether a case has a record's divergence, on the same two targets."""
    assert record.divergence
    if record.divergence.verdict == "crash":  # a trial that survives may have done harm on that side
        for side, target in zip(("baseline", "target"), record.pair(options), strict=True):
            if record.divergence.side in (side, "both"):
                runner.refresh(target)
    baseline, other = (runner.run(case, target, options.timeout) for target in record.pair(options))
    status, divergence, rules = divergences.observe(case, baseline, other, options.timeout)
    if not divergence:
        return False if status == "agree" else None
    if record.divergence.is_unexplained:
        # A trait that only spoils the evidence, as an infinity does, is no cause of the difference.
        is_alike = divergence.symptom == record.divergence.symptom
    else:
        is_alike = divergence == record.divergence and (not rules or rules == record.marks)
    return True if is_alike else None


def _refresh(options: Options, record: CaseRecord) -> None:
    for target in record.pair(options):
        runner.refresh(target)
