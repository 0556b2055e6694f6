"""Take one parameter through its recorded steps again, under its own rule and under others.

Every step starts from the weight and the gradient that this side really had, so nothing drifts. The work
goes through all steps for one chunk of elements at a time, which keeps memory flat however long the run is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...worker.measure import CHUNK, limits, updates
from . import dialects
from .clipping import GradientEdit
from .rules import Memory, Rule
from .run import Move, StoredTensor, TrainingRun


class Treatment(NamedTuple):
    """What one step does with one parameter."""

    rule: Rule
    gradient: StoredTensor | None  # None stands for zeros
    edit: GradientEdit
    is_idle: bool  # the parameter is passed over


Plan = Sequence[Treatment]


class Parting(NamedTuple):
    """The first step at which another plan would have moved the weights by more than rounding."""

    step: int
    error: float  # the largest difference between the two updates, over the largest update
    would: np.ndarray  # the update under that plan, and under this side's own, of one chunk
    did: np.ndarray


class Taken(NamedTuple):
    """One step of one chunk."""

    weight: np.ndarray
    observed: np.ndarray  # what the recording says was added to it
    changes: list[np.ndarray]  # what each plan adds
    rounding: np.ndarray  # what storing each weight may cost
    slack: np.ndarray | float  # what computing the first plan's change may cost

    @property
    def is_reproduced(self) -> bool:
        return not np.any(np.abs(self.changes[0] - self.observed) > self.rounding + self.slack)


@dataclass
class TrialResult:
    misfit: int | None = None  # the first step that the side's own plan does not reproduce
    partings: dict[int, Parting] = field(default_factory=dict)  # by the position of each other plan


def trial(run: TrainingRun, moves: Sequence[Move], own: Plan, others: Sequence[Plan] = ()) -> TrialResult:
    """Check every element of every step against the side's own plan, and hold the others against that."""
    outcome = TrialResult()
    for start in range(0, moves[0].before.size if moves else 0, CHUNK):
        # A difference that is below rounding in each step may still add up.
        sums: list[np.ndarray | float] = [0.0] * len(others)
        slack_so_far: np.ndarray | float = 0.0
        for step, taken in enumerate(steps(run, moves[: outcome.misfit], [own, *others], start, CHUNK)):
            if not taken.is_reproduced:
                outcome.misfit = step
                break
            if others:
                slack_so_far = slack_so_far + taken.slack
            for position, change in enumerate(taken.changes[1:]):
                if position in outcome.partings and outcome.partings[position].step < step - 1:
                    continue
                gap = change - taken.changes[0]
                sums[position] = sums[position] + gap
                is_past = np.abs(gap) > taken.rounding + taken.slack
                if is_past.any() or np.any(np.abs(sums[position]) > taken.rounding + slack_so_far):
                    error = peak(gap) / max(peak(change), peak(taken.changes[0]), np.finfo(float).tiny)
                    parting = Parting(step, error, change, taken.changes[0])
                    outcome.partings[position] = _first(outcome.partings.get(position, parting), parting)
    return outcome


def _first(*partings: Parting) -> Parting:
    """An adaptive rule's first step all but hides the gradient's size, so then the second counts."""
    early, late = sorted(partings, key=lambda each: (each.step, -each.error))
    is_hidden = early.error < limits.lost_digits("float32") and late.error > limits.PLAIN_ERROR
    return late if is_hidden and (early.step, late.step) == (0, 1) else early


def steps(
    run: TrainingRun, moves: Sequence[Move], plans: Sequence[Plan], start: int, size: int
) -> Iterator[Taken]:
    """Each step of those elements. The rounding is that of the first plan."""
    memories = [Memory() for _ in plans]
    for step, move in enumerate(moves):
        weight, after = run.part(move.before, start, size), run.part(move.after, start, size)
        first = plans[0][step]
        gradient = run.part(first.gradient, start, size) if first.gradient else np.zeros_like(weight)
        if move.state is not None:
            memories = [_restored(run, move, plan[step].rule, start, size) for plan in plans]
        changes = []
        for memory, plan in zip(memories, plans, strict=True):
            rule, _, edit, is_idle = plan[step]
            changes.append(
                np.zeros_like(weight) if is_idle else memory.change(rule, weight, edit.applied(gradient))
            )
        precision = move.after.precision
        rounding = updates.weight_rounding(precision, np.maximum(np.abs(weight), np.abs(after)))
        slack = 0.0 if first.is_idle else _slack(first, memories[0], weight, changes[0], precision)
        yield Taken(weight, after - weight, changes, rounding, slack)


def peak(values: np.ndarray) -> float:
    return float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))


def _slack(
    treatment: Treatment, memory: Memory, weight: np.ndarray, change: np.ndarray, precision: str
) -> np.ndarray | float:
    rule, edit = treatment.rule, treatment.edit
    relative = updates.update_slack(precision, rule.corrected_by) + edit.slack
    # An update in which a new gradient cancels the momentum keeps the rounding of the steps before it.
    memory.largest = max(peak(change), memory.largest * rule.momentum)
    if rule.centered:  # a difference of squares loses the digits that the two share
        assert memory.divisor is not None
        cancelled = peak(memory.slots["second"] / memory.divisor**2)
        relative += limits.SUM_ULPS * limits.PRECISIONS[precision].eps * cancelled
    slack = relative * memory.largest
    if memory.divisor is None or not (rule.l2 or rule.l1):
        return slack
    # Where the decay cancels the gradient, an adaptive rule divides what rounding has left by itself.
    lost = limits.SUM_ULPS * limits.PRECISIONS[precision].eps + edit.slack
    term = np.abs(weight) * rule.l2 + rule.l1
    gain = memory.averaged("lost", rule.momentum, term / memory.divisor, 1)
    return slack + gain * (abs(rule.rate) * lost)


def _restored(run: TrainingRun, move: Move, rule: Rule, start: int, size: int) -> Memory:
    """The memory that the recording has for this step, which is empty for a new optimizer."""
    assert move.state is not None
    memory = Memory(move.steps_taken or 0)
    if move.steps_taken != 0:
        for name, stored in move.state.items():
            if (slot := dialects.slot_of(name, rule.family)) and stored.size == move.before.size:
                memory.slots[slot] = np.array(run.part(stored, start, size))
    return memory
