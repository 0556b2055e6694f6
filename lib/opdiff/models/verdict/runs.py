"""The untouched runs of two models. Each is made once, when the verdict first needs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...core import dtypes
from ...core.errors import OwnFailure
from ...execution.process import Reply
from ...worker.measure import limits
from ...worker.models.running.subject import Manner, unrounded_name
from ...worker.models.running.untouched import Inventory, UntouchedRun
from ...worker.nested import joined
from ...worker.tracing.trace import Tensor
from . import hosting, unrounding
from .hosting import ModelSide

Role = Literal["outputs", "again", "state", "gradients"]  # the field of an UntouchedRun that holds a result
LENGTH = "length"  # the last part of the key under which a list's length is an output


@dataclass
class Unfinished(Exception):
    """A run that the verdict needs was skipped, killed or out of time."""

    side: ModelSide
    reply: Reply


class Runs:
    def __init__(self, sides: Sequence[ModelSide]) -> None:
        self.sides, self.store = sides, sides[0].store
        # Each side's outputs that the backward pass starts from.
        self.flows: Sequence[Sequence[str]] = ((), ())
        self.crashes: dict[tuple[int, bool], Reply] = {}  # in its own dtypes, by side and whether backward
        self._made: dict[tuple[bool, bool], list[UntouchedRun]] = {}
        self._nudges: dict[tuple, UntouchedRun] = {}
        if any(run.has_drawn for run in self.of()):
            for side in sides:
                side.manner = side.manner._replace(shares_draws=True)
            self._made.clear()
        self.inventories: list[Inventory | None] = [self.store.read(f"inventory-{n}") for n in (0, 1)]
        self.unrounded = [unrounding.Unrounded({}, True)] * 2  # of each side
        if (first := self.inventories[0]) and (second := self.inventories[1]):
            self._suit_short_weights(0, first, second)
            self._suit_short_weights(1, second, first)

    def _suit_short_weights(self, index: int, own: Inventory, other: Inventory) -> None:
        """A side whose weights alone are short may need short inputs, and in float64 the wider weights."""
        side, dtype = self.sides[index], precision_of_weights(own)
        if not limits.is_short(dtype) or limits.is_short(precision_of_weights(other)):
            return
        self.unrounded[index] = unrounding.of(self.store, own, other)
        self.store.write(unrounded_name(index), self.unrounded[index].sources)
        side.manner = side.manner._replace(is_unrounded=True)
        if self.of()[index].failure and (index, False) not in self.crashes:
            usual, before = side.manner, dict(self._made)
            side.manner = usual._replace(feeds=dtype)
            self._made.clear()
            if self.of()[index].failure:
                side.manner, self._made = usual, before

    def of(self, wide: bool = False, backward: bool = False) -> list[UntouchedRun]:
        """Each side's. One that raised or crashed has a failure."""
        if (wide, backward) not in self._made:
            runs = hosting.on_each(lambda x: self._run(x, wide, backward), self.sides)
            self._made[wide, backward] = _with_unequal_lengths(*runs)
        return self._made[wide, backward]

    def has_made(self, wide: bool, backward: bool) -> bool:
        return (wide, backward) in self._made

    def value(self, side: int, role: Role, key: str, wide: bool = False) -> Tensor | None:
        """A model that a call leaves as it was gives the same again, and keeps the buffers that it had."""
        run, inventory = self.of(wide, role == "gradients")[side], self.inventories[side]
        if run.failure or not inventory:
            return None
        if role == "again" and run.again is None:
            return run.outputs.get(key)
        return getattr(run, role).get(key) or (inventory.held.get(key) if role == "state" else None)

    def array(self, value: Tensor) -> np.ndarray:
        array = self.store[value]
        return array.astype(dtypes.BFLOAT16) if value.dtype == "bfloat16" else array

    def movements(self, side: int, role: Role, key: str, size: float) -> Iterator[np.ndarray]:
        """How far a nudge of the weights and the inputs moves each element, in ever larger sets of draws."""
        backward, stop = role == "gradients", 0
        while stop < limits.DRAWS:
            start, stop = stop, 2 * stop or 1
            if (asked := (side, backward, size, start)) not in self._nudges:
                name = f"nudge-{len(self._nudges)}"
                seeds = list(range(start, stop))
                flows, twice = self._flows(side, backward), self.of()[side].again is not None
                reply = self.sides[side].ask(
                    "nudge", name=name, flows=flows, twice=twice, size=size, seeds=seeds
                )
                require_done(self.sides[side], reply)
                self._nudges[asked] = self.store.read(name)
            moved = self._nudges[asked]
            if value := (getattr(moved, role) or (moved.outputs if role == "again" else {})).get(key):
                yield self.store[value]

    def _flows(self, side: int, backward: bool) -> Sequence[str] | None:
        return self.flows[side] if backward else None

    def _run(self, side: ModelSide, wide: bool, backward: bool) -> UntouchedRun:
        name = f"run-{side.index}-{wide}-{backward}"
        twice = self.of()[side.index].again is not None if wide else None
        reply = side.ask("run", name=name, wide=wide, flows=self._flows(side.index, backward), twice=twice)
        if hosting.has_died(reply) or (wide and reply.status == "crash"):  # float64 may just not fit
            self.crashes |= {} if wide else {(side.index, backward): reply}
            return UntouchedRun({}, {}, {}, None, False, list(side.manner), reply.detail)
        require_done(side, reply)
        run: UntouchedRun = self.store.read(name)
        side.manner = Manner(*run.manner)
        return run


def require_done(side: ModelSide, reply: Reply) -> dict[str, Any]:
    """The answer to a step that the verdict cannot do without."""
    if reply.status in ("error", "unsupported") and not reply.has_exited:
        raise OwnFailure(f"while it ran {side}, in {side.store.folder}: {reply.detail}")
    if reply.status != "ok":
        raise Unfinished(side, reply)
    return reply.value


def precision_of_weights(inventory: Inventory) -> str:
    return limits.narrowest(x.dtype for layer in inventory.layers.values() for x in layer.weights.values())


def _with_unequal_lengths(baseline: UntouchedRun, other: UntouchedRun) -> list[UntouchedRun]:
    """Where both return a list and one is longer, as with more detections, its length becomes an output."""
    keys = [
        key
        for key, length in baseline.lengths.items()
        if key in other.lengths
        and other.lengths[key].fingerprint != length.fingerprint
        and not (key in baseline.outputs and key in other.outputs)  # two lists of numbers have their shapes
    ]
    runs = []
    for run in (baseline, other):
        lengths = {joined(key, LENGTH): run.lengths[key] for key in keys}
        rest = {
            key: x for key, x in run.outputs.items() if key not in keys
        }  # an empty list has only its length
        runs.append(run._replace(outputs=lengths | rest))
    return runs
