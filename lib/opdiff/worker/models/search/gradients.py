"""A replay that goes on backwards: each gradient is held against the record, and replaced, in its turn."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ... import failures
from ...measure import relative_error
from ...tracing.trace import NOWHERE, Layer, Tensor, Trace, gradient_key
from ...weight_names import common_name
from ..running import loading
from ..running.subject import Subject
from .gaps import Gap, GapKey, Problem
from .layouts import align
from .plan import Plan
from .replay import Replay

# A gradient that is zero by the mathematics is pure noise, so it is measured against its neighbours'.
_FLOOR = 1e-2
_SAME_WEIGHT = 1e-6  # between the fingerprints of two weights that were copied from one another


class BackwardReplay(Replay):
    """A replay with a hook on each paired tensor, which measures and replaces its gradient."""

    def __init__(self, subject: Subject, baseline: Trace, plan: Plan) -> None:
        super().__init__(subject, baseline, plan, grad=True)
        self._awaited: dict[GapKey, Gap] = {}  # the hooks that have not fired yet, in forward order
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
            is_replaced = gap.layout and not gap.let_through and not gap.is_mask
            if not is_replaced or id(tensor) in seen:
                continue
            if gap.expected and gap.expected.needs_gradient and self.adapter.needs_gradient(tensor):
                seen.add(id(tensor))
                actual = gap.actual and gap.actual._replace(made_by=self.tracer.maker(tensor))
                awaited = gap._replace(role=f"grad_{role}", actual=actual)
                self._awaited[self.key(awaited)] = awaited
                tensor.register_hook(partial(self._arrives, awaited))
        return group

    def backward(self, returned: Any) -> None:
        if not self._run_backward(returned):
            return
        starved = []
        for gap in self._awaited.values():
            expected = self._expected_gradient(gap)
            if expected and expected.fingerprint.norm:
                starved.append(gap._replace(expected=expected))
        if starved:  # the others lie before the last, and get no gradient only because it gets none
            last = starved[-1]._replace(error=1.0, problem=Problem("no gradient arrives"), layout=None)
            self.gaps.append(self.marked(last))
        skipped = {gap.call for gap in starved if gap.role == "grad_output"}
        skipped |= {gap.call for gap in self.gaps if gap.let_through and not gap.is_backward}
        first_calls = {self.calls[index].path: index for index in reversed(list(self.pairs))}
        for index in first_calls.values():
            if index not in skipped:
                self._hold_weights(index)

    def _run_backward(self, returned: Any) -> bool:
        """Run the backward pass, and say whether it finished. If it does not, a gap says why."""
        for (phase, path), crash in self.plan.crashes.items():
            if phase == f"{self.phase}-backward":
                self._latest = next((n for n in self.pairs if self.calls[n].path == path), 0)
                self._fail(self._latest, Problem("crashes", crash, is_backward=True))
                return False
        if any(gap.has_failed and not gap.call for gap in self.gaps):
            return False
        try:
            has_run = self.subject.backward(returned, self.flows)
        except Exception as error:
            if failures.is_own(error):
                raise
            self._fail(
                self._latest, Problem("raises", loading.describe(self.adapter, error), is_backward=True)
            )
            return False
        if not has_run:
            self._fail(0, Problem("output needs no gradient"))
        return has_run

    def _expected_gradient(self, gap: Gap) -> Tensor | None:
        return self.baseline.gradients.get(gradient_key(gap.role, gap.baseline_call, gap.baseline_slot))

    def _arrives(self, gap: Gap, gradient: Any) -> Any:
        """The hook on a paired tensor. It returns the baseline's gradient, or None to keep this one."""
        if gradient is None or not gap.layout or not self.adapter.has_values(gradient):
            return None
        self._awaited.pop(self.key(gap), None)
        self._latest = (
            gap.call if gap.role == "grad_output" else self._enclosing_pair(self.calls[gap.call].parent)
        )
        self.store.note_whereabouts(f"{self.phase}-backward", self.calls[self._latest].path)
        actual, expected = self.adapter.values_of(gradient), self._expected_gradient(gap)
        array = gap.layout.apply(self.store[expected]) if expected else np.zeros_like(actual)
        if gap.role == "grad_output" and expected:
            self._scales[gap.call] = _typical(expected)
        floor = _FLOOR**2 * self._scales.get(gap.call, 0.0)
        gap = self._add(gap._replace(expected=expected, error=relative_error(array, actual, floor)), actual)
        return None if gap.let_through else self.adapter.tensor_of(array, self.adapter.dtype(gradient))

    def _hold_weights(self, index: int) -> None:
        """Measure the gradient of each of a layer's weights that has the values of one of the baseline's."""
        counterpart, path = self.pairs[index][0], self.calls[index].path
        baseline = self.baseline.layers[self.baseline.layer_calls[counterpart].path]
        other = self.subject.described[path]
        gradients = {
            name: self.baseline.gradients.get(gradient_key("grad_weight", baseline.path, name))
            for name in baseline.weights
        }
        sizes = [_typical(gradient) for gradient in gradients.values() if gradient]
        floor = _FLOOR * max([self._scales.get(index, 0.0), *sizes])
        for name, live in self.adapter.weights(self.subject.layers[path]).items():
            weight = other.weights.get(name)  # None if this run has made it
            source = _equal_weight(baseline, name, weight) if weight else None
            if not weight or source is None:
                continue
            gap = Gap(index, counterpart, "grad_weight", name, source, 1.0, gradients[source])
            if weight.needs_gradient != baseline.weights[source].needs_gradient:
                self.gaps.append(
                    gap._replace(problem=Problem("trained" if weight.needs_gradient else "frozen"))
                )
            elif gap.expected:
                actual = np.zeros(weight.shape) if live.grad is None else self.adapter.values_of(live.grad)
                likely_axes = (1, 0) if baseline.inputs_first != other.inputs_first else ()
                layout = align(self.store[baseline.weights[source]], self.store[weight], likely_axes)
                assert layout
                error = relative_error(layout.apply(self.store[gap.expected]), actual, floor)
                self._add(gap._replace(error=error, layout=layout), actual)

    def _add(self, gap: Gap, actual: np.ndarray) -> Gap:
        """Note a gradient's gap, with its values if the plan asks for them."""
        if self.plan.detailed and gap.error > self.plan.limit:
            maker = gap.actual.made_by if gap.actual else NOWHERE
            gap = gap._replace(actual=self.store.keep(actual)._replace(made_by=maker))
        self.gaps.append(self.marked(gap))
        return self.gaps[-1]

    def _fail(self, index: int, problem: Problem) -> None:
        self.gaps.append(Gap(index, self.pairs[index][0], "grad_input", "", "", math.inf, problem=problem))

    def _enclosing_pair(self, index: int) -> int:
        while index > 0 and index not in self.pairs:
            index = self.calls[index].parent
        return max(index, 0)


def _equal_weight(baseline: Layer, name: str, weight: Tensor) -> str | None:
    """The name of the baseline's weight that stands for this one, provided that it has the same values."""
    alike = [
        each
        for each, x in baseline.weights.items()
        if x.fingerprint.matches(weight.fingerprint, _SAME_WEIGHT)
    ]
    namesake = {common_name(each): each for each in baseline.weights}.get(common_name(name))
    if namesake:
        return namesake if namesake in alike else None
    return alike[0] if alike else None


def _typical(value: Tensor) -> float:
    """The root mean square of its elements."""
    return value.fingerprint.norm / math.sqrt(value.fingerprint.size or 1)
