"""The smallest case that fails in the same way."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..core import defaults
from ..core.case import Case
from ..core.errors import InputError
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..core.vocabulary import FaultKind, Status, Verdict
from ..execution import runner
from ..worker.measure import Tolerance, agree
from . import conditions, sides, simpler
from .check import diagnose
from .diagnosis import Diagnosis

BUDGET = defaults.SHRINK_BUDGET
_MESSAGE_LENGTH = 80  # characters at the start of an error that must stay the same
_LEAST_TIMEOUT = 2  # seconds that a candidate gets, however little of the budget is left


class Ending(NamedTuple):
    """How a run ended, without what changes as its case shrinks."""

    status: Status
    signal: str | None
    message: str  # of an error, without its numbers


class Symptom(NamedTuple):
    """What shrinking must keep."""

    endings: tuple[Ending, ...]  # of each target
    verdicts: frozenset[tuple[int, Name, Verdict]]  # a target's position, a tensor and its diverging verdict
    faults: frozenset[tuple[str, FaultKind, str | None]]
    rules: frozenset[str]  # on which a diverging target and the baseline differ


class Smallest(NamedTuple):
    diagnosis: Diagnosis
    attempts: int
    finished: bool  # or else the budget ran out


def symptom(diagnosis: Diagnosis) -> Symptom:
    return Symptom(
        tuple(_ending(run.outcome) for run in diagnosis.runs),
        frozenset(
            (position, name, judgement.verdict)
            for position, run in enumerate(diagnosis.runs)
            for name, judgement in run.tensors.items()
            if judgement.diverges
        ),
        frozenset(
            (fault.target, fault.kind, None if fault.kind == "crash" else fault.function)
            for fault in diagnosis.at_fault
        ),
        frozenset(
            rule for run in diagnosis.runs if run.diverges for rule in run.rules_unlike(diagnosis.baseline)
        ),
    )


def shrink(
    diagnosis: Diagnosis,
    budget: float = BUDGET,
    timeout: float = runner.TIMEOUT,
    admits: Callable[[Case], bool] = lambda case: True,
    is_hasty: bool = False,
) -> Smallest:
    """Searches for the smallest case with the same symptom. `admits` may ask more of it than that.

    If it `is_hasty`, `admits` alone judges the candidates, and only the result gets a full check.
    """
    if diagnosis.predates_named_calls:
        diagnosis = diagnose(diagnosis.case, [run.outcome.target for run in diagnosis.runs], timeout)
    if diagnosis.verdict != "diverge":
        raise InputError("nothing diverges on these targets, so there is nothing to shrink")
    search = _Descent(diagnosis, budget, timeout, is_hasty)
    if finished := search.descend(admits):
        search.tried.clear()  # the way back may lead to a case that was passed on the way down
        search.take_first(simpler.more_telling(search.best), admits)
    # A worker that has crashed or been corrupted may show what a fresh one does not.
    for case in reversed(search.accepted):
        for target in search.targets:
            runner.refresh(target)
        if symptom(confirmed := diagnose(case, search.targets, timeout)) == search.wanted:
            return Smallest(confirmed, search.attempts, finished)
    return Smallest(diagnosis, search.attempts, finished)


def _ending(outcome: Outcome) -> Ending:
    """Says how a run ended. An error stays the same error while the numbers in its message change."""
    message = re.sub(r"[\W\d]+", " ", outcome.detail)[:_MESSAGE_LENGTH] if outcome.status == "error" else ""
    return Ending(outcome.status, outcome.signal, message)


class _Descent:
    def __init__(self, diagnosis: Diagnosis, budget: float, timeout: float, is_hasty: bool) -> None:
        self.is_hasty = is_hasty
        self.best, self.wanted = diagnosis.case, symptom(diagnosis)
        self.targets = [run.outcome.target for run in diagnosis.runs]
        self.held = {name: diagnosis.case.inputs[name] for name in sides.counterparts(diagnosis)}
        self.baseline = diagnosis.runs.index(diagnosis.baseline)
        self.deadline, self.timeout = time.monotonic() + budget, timeout
        self.accepted: deque[Case] = deque(maxlen=3)
        self.tried: set[bytes] = set()
        self.attempts, self.is_late = 0, budget <= 0

    def descend(self, admits: Callable[[Case], bool]) -> bool:
        """Applies each kind of edit until none helps any more. Returns False if time ran out first."""
        while True:
            before = self.best
            for edits in simpler.PASSES:
                while self.take_first(simpler.candidates(self.best, edits), admits):
                    pass
            if self.is_late or self.best is before:
                return not self.is_late

    def take_first(self, candidates: Iterable[Case], admits: Callable[[Case], bool]) -> bool:
        """Makes the first candidate that fails alike the best, and says whether there was one."""
        for candidate in candidates:
            self.is_late = time.monotonic() > self.deadline
            if self.is_late:
                break
            if self._keeps_held_inputs(candidate) and self._fails_alike(candidate) and admits(candidate):
                self.best = candidate
                self.accepted.append(candidate)
                return True
        return False

    def _keeps_held_inputs(self, case: Case) -> bool:
        return all(
            case.inputs[name].shape == x.shape and case.inputs[name].tobytes() == x.tobytes()
            for name, x in self.held.items()
        )

    def _fails_alike(self, case: Case) -> bool:
        if (digest := conditions.digest(case)) in self.tried:
            return False
        self.tried.add(digest)
        self.attempts += 1
        hangs = any(ending.status == "timeout" for ending in self.wanted.endings)
        time_left = max(self.deadline - time.monotonic(), _LEAST_TIMEOUT)
        timeout = self.timeout if hangs else min(self.timeout, time_left)
        return self.is_hasty or (
            self._looks_alike(case, timeout)
            and symptom(diagnose(case, self.targets, timeout, confirm=False)) == self.wanted
        )

    def _looks_alike(self, case: Case, timeout: float) -> bool:
        """One plain run per target rules out most candidates, before any finite difference is taken."""
        outcomes = []
        for target, ending in zip(self.targets, self.wanted.endings, strict=True):
            outcomes.append(runner.run(case, target, timeout))
            if _ending(outcomes[-1]) != ending:
                return False
        for position, name, _ in self.wanted.verdicts:
            a, b = outcomes[self.baseline].tensors.get(name), outcomes[position].tensors.get(name)
            if a is None or b is None or a.dtype != b.dtype:
                continue
            if agree(a, b, Tolerance.of(a.dtype, case.rtol, case.atol)):
                return False
        return True
