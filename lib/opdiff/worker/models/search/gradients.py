"""A replay that goes on backwards: each gradient is held against the record, and replaced, in its turn."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ... import failures
from ...measure import relative_error
from ...tracing.trace import NOWHERE, Tensor, Trace, gradient_key
from ..running import loading
from ..running.subject import Subject
from .gaps import Gap
from .layouts import Layout, align
from .plan import Plan
from .replay import Replay
from .settings import weight_name

# A gradient that is zero by the mathematics is pure noise, so it is measured against its neighbours'.
_FLOOR = 1e-2


class BackwardReplay(Replay):
    def __init__(self, subject: Subject, baseline: Trace, plan: Plan) -> None:
        super().__init__(subject, baseline, plan, grad=True)
        self._awaited: dict[tuple, Gap] = {}  # the hooks that have not fired yet, in forward order
        self._latest = 0  # the call that the backward pass has reached
        self._scales: dict[int, float] = {0: 1.0}  # the size of the gradient that arrives at each call

    def hold(self, index: int, role: str, group: Any, arrays: dict[str, np.ndarray]) -> Any:
        if self.works_in_place(index):
            return super().hold(index, role, group, arrays)
        start = len(self.gaps)
        if role == "input":  # mended before it is copied, for the sake of a shortcut around the layer
            group = self.copied(super().hold(index, role, group, arrays))
        else:  # mended afterwards, since the layer may have saved its result for the way back
            group = super().hold(index, role, self.copied(group), arrays)
        tensors, seen = self.tensors(group), set()
        for gap in self.gaps[start:]:
            tensor = tensors[gap.slot]
            is_same = gap.layout and not gap.let_through and not gap.is_mask and id(tensor) not in seen
            if (
                is_same
                and gap.expected
                and gap.expected.needs_gradient
                and self.adapter.needs_gradient(tensor)
            ):
                seen.add(id(tensor))
                twin = gap._replace(
                    role=f"grad_{role}",
                    actual=gap.actual and gap.actual._replace(made_by=self.tracer.maker(tensor)),
                )
                self._awaited[self.key(twin)] = twin
                tensor.register_hook(partial(self._arrives, twin))
        return group

    def backward(self, returned: Any) -> None:
        for (phase, path), crash in self.plan.crashes.items():
            if phase == f"{self.phase}-backward":
                self._latest = next((n for n in self.pairs if self.calls[n].path == path), 0)
                return self._fail(self._latest, f"its backward pass crashes: {crash}")
        if any(gap.has_failed and not gap.call for gap in self.gaps):
            return None
        try:
            if not self.subject.backward(returned, self.flows):
                return self._fail(0, "its output needs no gradient, where the baseline's does")
        except Exception as error:
            if failures.is_own(error):
                raise
            return self._fail(
                self._latest, f"its backward pass raises: {loading.describe(self.adapter, error)}"
            )
        starved = [
            gap
            for gap in self._awaited.values()
            if (expected := self._due(gap)) and expected.fingerprint.norm
        ]
        for gap in starved[-1:]:  # the others lie before it, and are its echoes
            problem = "no gradient comes back here, where the baseline gets one: look for a detach"
            self.gaps.append(
                self.passes(gap._replace(error=1.0, problem=problem, expected=self._due(gap), layout=None))
            )
        skipped = {gap.call for gap in starved if gap.role == "grad_output"}
        skipped |= {gap.call for gap in self.gaps if gap.let_through and not gap.is_backward}
        for index in {self.calls[index].path: index for index in reversed(list(self.pairs))}.values():
            if index not in skipped:
                self._weights(index)
        return None

    def _due(self, gap: Gap) -> Tensor | None:
        return self.baseline.gradients.get(gradient_key(gap.role, gap.baseline_call, gap.baseline_slot))

    def _arrives(self, gap: Gap, gradient: Any) -> Any:
        if gradient is None or not gap.layout or not self.adapter.has_values(gradient):
            return None
        self._awaited.pop(self.key(gap), None)
        self._latest = gap.call if gap.role == "grad_output" else self._paired(self.calls[gap.call].parent)
        self.store.note_whereabouts(f"{self.phase}-backward", self.calls[self._latest].path)
        actual, expected = self.adapter.values_of(gradient), self._due(gap)
        array = gap.layout.apply(self.store[expected]) if expected else np.zeros_like(actual)
        if gap.role == "grad_output" and expected:
            self._scales[gap.call] = _typical(expected)
        floor = _FLOOR**2 * self._scales.get(gap.call, 0.0)
        gap = self._measured(
            gap._replace(expected=expected, error=relative_error(array, actual, floor)), actual
        )
        return None if gap.let_through else self.adapter.tensor_of(array, self.adapter.dtype(gradient))

    def _weights(self, index: int) -> None:
        counterpart, path = self.pairs[index][0], self.calls[index].path
        baseline = self.baseline.layers[self.baseline.layer_calls[counterpart].path]
        names = {weight_name(name): name for name in baseline.weights}
        expected_gradients = {
            x: self.baseline.gradients.get(gradient_key("grad_weight", baseline.path, x))
            for x in baseline.weights
        }
        floor = _FLOOR * max(
            [self._scales.get(index, 0.0), *(_typical(x) for x in expected_gradients.values() if x)]
        )
        for name, weight in self.adapter.weights(self.subject.layers[path]).items():
            if not (value := self.subject.described[path].weights.get(name)):  # the run has made it
                continue
            alike = [
                x for x, each in baseline.weights.items() if each.fingerprint.matches(value.fingerprint, 1e-6)
            ]
            twin = names.get(weight_name(name)) or next(iter(alike), "")
            if twin not in alike:
                continue
            gap = Gap(index, counterpart, "grad_weight", name, twin, 1.0, expected_gradients[twin])
            if value.needs_gradient != baseline.weights[twin].needs_gradient:
                sides = ("trained", "frozen") if value.needs_gradient else ("frozen", "trained")
                self.gaps.append(
                    gap._replace(problem=f"its {name} is {sides[0]}, and the baseline's is {sides[1]}")
                )
            elif expected := expected_gradients[twin]:
                actual = np.zeros(value.shape) if weight.grad is None else self.adapter.values_of(weight.grad)
                is_flipped = baseline.inputs_first != self.subject.described[path].inputs_first
                layout = align(
                    self.store[baseline.weights[twin]], self.store[value], (1, 0) if is_flipped else ()
                )
                assert isinstance(layout, Layout)
                error = relative_error(layout.apply(self.store[expected]), actual, floor)
                self._measured(gap._replace(error=error, layout=layout), actual)

    def _measured(self, gap: Gap, actual: np.ndarray) -> Gap:
        if self.plan.detailed and gap.error > self.plan.limit:
            gap = gap._replace(
                actual=self.store.keep(actual)._replace(made_by=gap.actual.made_by if gap.actual else NOWHERE)
            )
        self.gaps.append(self.passes(gap))
        return self.gaps[-1]

    def _fail(self, index: int, problem: str) -> None:
        self.gaps.append(Gap(index, self.pairs[index][0], "grad_input", "", "", math.inf, problem=problem))

    def _paired(self, index: int) -> int:
        while index > 0 and index not in self.pairs:
            index = self.calls[index].parent
        return max(index, 0)


def _typical(value: Tensor) -> float:
    return value.fingerprint.norm / math.sqrt(value.fingerprint.size or 1)
