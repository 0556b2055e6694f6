"""A replay that goes on backwards: each gradient is held against the record, and replaced, in its turn."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from .. import failures
from ..measure import relative_error
from . import loading
from .layouts import Layout, align
from .plan import Plan
from .record import Gap, Record, Value, gradient_key
from .replay import Replay
from .settings import weight_name
from .subject import Subject

# A gradient that is zero by the mathematics is pure noise, so it is measured against its neighbours'.
_FLOOR = 1e-2


class BackwardReplay(Replay):
    def __init__(self, subject: Subject, baseline: Record, plan: Plan) -> None:
        super().__init__(subject, baseline, plan, grad=True)
        self._awaited: dict[tuple, Gap] = {}  # the hooks that have not fired yet, in forward order
        self._latest = 0  # the call that the backward pass has reached
        self._scales: dict[int, float] = {0: 1.0}  # the size of the gradient that arrives at each call

    def hold(self, index: int, role: str, nested: Any, arrays: dict[str, np.ndarray]) -> Any:
        if self.works_in_place(index):
            return super().hold(index, role, nested, arrays)
        start = len(self.gaps)
        if role == "input":  # mended before it is copied, for the sake of a shortcut around the layer
            nested = self.copied(super().hold(index, role, nested, arrays))
        else:  # mended afterwards, since the layer may have saved its result for the way back
            nested = super().hold(index, role, self.copied(nested), arrays)
        tensors, seen = self.tensors(nested), set()
        for gap in self.gaps[start:]:
            tensor = tensors[gap.slot]
            is_same = gap.layout and not gap.let_through and not gap.is_mask and id(tensor) not in seen
            if is_same and gap.due and gap.due.tracked and self.kit.adapter.needs_gradient(tensor):
                seen.add(id(tensor))
                twin = gap._replace(
                    role=f"grad_{role}", got=gap.got and gap.got._replace(node=self.tracer.maker(tensor))
                )
                self._awaited[self.key(twin)] = twin
                tensor.register_hook(partial(self._arrives, twin))
        return nested

    def backward(self, returned: Any) -> None:
        crashes = [x for key, x in self.plan.crashes.items() if key.startswith(f"{self.phase}-backward ")]
        if crashes:
            path = next(key for key in self.plan.crashes if key.startswith(f"{self.phase}-backward "))
            self._latest = next((n for n in self.pairs if self.calls[n].path == path.partition(" ")[2]), 0)
            return self._fail(self._latest, f"its backward pass crashes: {crashes[0]}")
        if any(gap.has_failed and not gap.call for gap in self.gaps):
            return None
        try:
            if not self.subject.backward(returned, self.flows):
                return self._fail(0, "its output needs no gradient, where the baseline's does")
        except Exception as error:
            if failures.is_own(error):
                raise
            return self._fail(self._latest, f"its backward pass raises: {loading.describe(self.kit, error)}")
        starved = [gap for gap in self._awaited.values() if (due := self._due(gap)) and due.fingerprint.norm]
        for gap in starved[-1:]:  # the others lie before it, and are its echoes
            problem = "no gradient comes back here, where the baseline gets one: look for a detach"
            self.gaps.append(
                self.passes(gap._replace(error=1.0, problem=problem, due=self._due(gap), layout=None))
            )
        skipped = {gap.call for gap in starved if gap.role == "grad_output"}
        skipped |= {gap.call for gap in self.gaps if gap.let_through and not gap.is_backward}
        for index in {self.calls[index].path: index for index in reversed(list(self.pairs))}.values():
            if index not in skipped:
                self._weights(index)
        return None

    def _due(self, gap: Gap) -> Value | None:
        return self.baseline.gradients.get(gradient_key(gap.role, gap.mate, gap.mate_slot))

    def _arrives(self, gap: Gap, gradient: Any) -> Any:
        if gradient is None or not gap.layout or not self.kit.has_values(gradient):
            return None
        self._awaited.pop(self.key(gap), None)
        self._latest = gap.call if gap.role == "grad_output" else self._paired(self.calls[gap.call].parent)
        self.store.note_whereabouts(f"{self.phase}-backward {self.calls[self._latest].path}")
        got, due = self.kit.array(gradient), self._due(gap)
        array = gap.layout.apply(self.store[due]) if due else np.zeros_like(got)
        if gap.role == "grad_output" and due:
            self._scales[gap.call] = _typical(due)
        floor = _FLOOR**2 * self._scales.get(gap.call, 0.0)
        gap = self._measured(gap._replace(due=due, error=relative_error(array, got, floor)), got)
        return None if gap.let_through else self.kit.tensor(array, self.kit.dtype(gradient))

    def _weights(self, index: int) -> None:
        mate, path = self.pairs[index][0], self.calls[index].path
        ours = self.baseline.layers[self.baseline.calls[mate].path]
        names = {weight_name(name): name for name in ours.weights}
        dues = {
            x: self.baseline.gradients.get(gradient_key("grad_weight", ours.path, x)) for x in ours.weights
        }
        floor = _FLOOR * max([self._scales.get(index, 0.0), *(_typical(x) for x in dues.values() if x)])
        for name, weight in self.kit.weights(self.subject.layers[path]).items():
            if not (value := self.subject.described[path].weights.get(name)):  # the run has made it
                continue
            alike = [
                x for x, each in ours.weights.items() if each.fingerprint.matches(value.fingerprint, 1e-6)
            ]
            twin = names.get(weight_name(name)) or next(iter(alike), "")
            if twin not in alike:
                continue
            gap = Gap(index, mate, "grad_weight", name, twin, 1.0, dues[twin])
            if value.tracked != ours.weights[twin].tracked:
                sides = ("trained", "frozen") if value.tracked else ("frozen", "trained")
                self.gaps.append(
                    gap._replace(problem=f"its {name} is {sides[0]}, and the baseline's is {sides[1]}")
                )
            elif due := dues[twin]:
                got = np.zeros(value.shape) if weight.grad is None else self.kit.array(weight.grad)
                is_flipped = ours.inputs_first != self.subject.described[path].inputs_first
                layout = align(
                    self.store[ours.weights[twin]], self.store[value], (1, 0) if is_flipped else ()
                )
                assert isinstance(layout, Layout)
                error = relative_error(layout.apply(self.store[due]), got, floor)
                self._measured(gap._replace(error=error, layout=layout), got)

    def _measured(self, gap: Gap, got: np.ndarray) -> Gap:
        if self.plan.detailed and gap.error > self.plan.limit:
            gap = gap._replace(got=self.store.keep(got, node=gap.got.node if gap.got else -1))
        self.gaps.append(self.passes(gap))
        return self.gaps[-1]

    def _fail(self, index: int, problem: str) -> None:
        self.gaps.append(Gap(index, self.pairs[index][0], "grad_input", "", "", math.inf, problem=problem))

    def _paired(self, index: int) -> int:
        while index > 0 and index not in self.pairs:
            index = self.calls[index].parent
        return max(index, 0)


def _typical(value: Value) -> float:
    return value.fingerprint.norm / math.sqrt(value.fingerprint.size or 1)
