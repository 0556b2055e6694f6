"""Run the other model, and replace each paired layer's inputs and outputs with the baseline's.

Each tensor is measured before it is replaced. Its error is then local: it cannot spread, and a second mistake
shows in the same run.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np

from ... import failures, nested
from ...measure import relative_error, sizes
from ...tracing.fingerprints import CAP, fingerprint
from ...tracing.outlines import filled, outline
from ...tracing.trace import LayerCall, Tensor, Trace
from ..running import loading, results
from ..running.results import TEXT
from ..running.subject import Subject
from . import matching, patches, rewrites
from .gaps import Gap, GapKey, Problem
from .layouts import Layout, align
from .matching import SAME, Match, match
from .pairing import CallPairing
from .plan import Plan
from .watch import Watch

# Relative errors.
_NEGLIGIBLE = 1e-12  # up to this, replacing the tensor would change nothing
_MISTAKE = 1e-4  # float32's rounding stays below this
_SAME_FINGERPRINT = 1e-6

_FOLDED_CALLS = 3  # how many of the baseline's next layers a port may have folded into one


class DiedHereBefore(Exception):
    """Raised in place of a layer's call in which an earlier process died."""


class Replay(Watch):
    """One run of the other model, held against the baseline's trace. What it finds is in `gaps`."""

    def __init__(self, subject: Subject, baseline: Trace, plan: Plan, grad: bool = False) -> None:
        super().__init__(subject, grad, plan.detailed, plan.flows)
        self.baseline, self.plan = baseline, plan
        self.keeps = set(plan.keeps)
        self.gaps: list[Gap] = []
        self.pairs: dict[
            int, tuple[int, str]
        ] = {}  # by a call's position: the baseline's, and how it was found
        self.patches: dict[int, list[np.ndarray]] = {}
        self._pairing = CallPairing(baseline, subject.described, plan.proposals, plan.refused)
        self._positions = {call.key: index for index, call in enumerate(baseline.layer_calls)}
        self._habits: dict[int, Sequence[int]] = {}  # the latest order of axes, by rank
        self._first_inputs: dict[int, np.ndarray] = {}  # of each call that is under way

    @property
    def let_through(self) -> set[GapKey]:
        """The gaps that were left in, whether the plan names them or they were above a ceiling."""
        return {*self.plan.let_through, *(self.key(gap) for gap in self.gaps if gap.let_through)}

    @property
    def settled(self) -> Plan:
        """The plan that remembers this run's pairs, and lets through just what it did."""
        pairs = {
            self.calls[n].key: (self.baseline.layer_calls[counterpart].key, how)
            for n, (counterpart, how) in self.pairs.items()
        }
        return self.plan._replace(let_through=self.let_through, ceilings=None, known_pairs=pairs)

    def key(self, gap: Gap) -> GapKey:
        call = self.calls[gap.call]
        return GapKey(call.path, call.nth, gap.role, gap.slot)

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        call, arrays = self.calls[index], self._arrays(arguments)
        paired = self._pair(call, arrays)
        if paired:
            self.pairs[index] = paired
            arguments = self.hold(index, "input", arguments, arrays)
        try:
            if crash := self.plan.crashes.get((self.phase, call.path)):
                raise DiedHereBefore(crash)
            result = proceed(arguments)
        except (Exception, SystemExit) as error:
            is_own = failures.is_own(error) and not isinstance(error, DiedHereBefore)
            if is_own or not paired or (index and self.plan.only_measures):
                raise
            return self._stand_in(index, error)
        if not index:
            self._hold_results(self.results(result))
            return result
        self.tracer.amend(index, result=outline(self.adapter, result))
        return self.hold(index, "output", result, self._arrays(result)) if paired else result

    def hold(self, index: int, role: str, group: Any, arrays: dict[str, np.ndarray]) -> Any:
        """Measure a paired call's inputs or outputs, and return them with the baseline's values."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        recorded = dict(counterpart.inputs if role == "input" else counterpart.outputs)
        expected, tensors = {key: self.store[value] for key, value in recorded.items()}, self.tensors(group)
        rewritten = None
        if expected and arrays:
            first = next(iter(expected))
            in_its_form = self._in_the_ports_form(index, role, expected[first], next(iter(arrays.values())))
            if in_its_form is not None:
                expected[first] = in_its_form
                kept_form = self.store.keep(in_its_form, recorded[first].dtype)
                recorded[first] = kept_form._replace(made_by=recorded[first].made_by)
                rewritten = first
        rank = next((x.ndim for x in expected.values()), 0)
        if role == "input" and self.plan.detailed:
            kept = {key: self.keep(x) for key, x in tensors.items() if index in self.plan.keeps}
            self.tracer.amend(index, inputs=kept)
        replaced = {}
        for found in match(expected, arrays, self._habits.get(rank, ()), by_key=not index):
            tensor, array = tensors[found.slot], expected[found.baseline_slot]
            gap = self._gap(index, role, found, recorded[found.baseline_slot], tensor, arrays)
            gap = gap._replace(is_rewritten=found.baseline_slot == rewritten)
            self.gaps.append(gap)
            if found.layout and found.error < _MISTAKE and len(found.layout.axes) == array.ndim > 1:
                self._habits[array.ndim] = found.layout.axes
            if self.plan.patches and role == "output" and found.layout and index not in self.patches:
                actual = found.layout.undo(arrays[found.slot]).reshape(array.shape)
                self.patches[index] = patches.around_the_worst(array, actual)
            is_kept = gap.let_through or (gap.is_mask and not self.plan.masks) or self.plan.only_measures
            if gap.error > _NEGLIGIBLE and not is_kept:
                replaced[found.slot] = self._replace(tensor, array, gap)
        return nested.mapped(group, self.adapter.is_tensor, replaced.get)

    def marked(self, gap: Gap) -> Gap:
        """The gap, with `let_through` set if the plan leaves it in."""
        if self.plan.leaves_in(gap, self.key(gap), self.grad):
            return gap._replace(let_through=True)
        return gap

    def _pair(self, call: LayerCall, inputs: dict[str, np.ndarray]) -> tuple[int, str] | None:
        """The position of the baseline's call that this one stands for, and how that was found."""
        if self.plan.pairs is not None:
            key = self.plan.pairs.get(call.key)
            return (self._positions[key], "") if key in self._positions else None
        first_input = next(iter(inputs.values()), None)
        paired = self._pairing.take(call, None if first_input is None else fingerprint(first_input))
        if paired or call.key not in self.plan.known_pairs:
            return paired
        # A difference that is left in has changed the input, so the call can no longer be known by it.
        key, how = self.plan.known_pairs[call.key]
        return self._pairing.claim(self._positions[key], how) if key in self._positions else None

    def _hold_results(self, actual: dict[str, Tensor]) -> None:
        """Measure the model's outputs and buffers. The user gets them as they are, so none is replaced."""
        expected = self.baseline.layer_calls[0].outputs
        pairs = self.plan.outputs
        if pairs is None:
            pairs = list(results.pair(expected, actual, dict(self.plan.given)).items())
        for baseline, other in pairs:
            if baseline in expected and other in actual:
                self._hold_final(0, "output", (other, baseline), expected[baseline], actual[other])
        if self.plan.buffers:
            self._hold_buffers()

    def _hold_buffers(self) -> None:
        """Each buffer counts for the latest call of the innermost paired layer that holds it."""
        latest = {self.calls[index].path: index for index in self.pairs}
        held = self.subject.held()
        for baseline, other in self.plan.buffers:
            path, _, name = baseline.rpartition(".")
            expected = self.baseline.state.get(baseline) or self.baseline.layers[path].weights.get(name)
            owner = other.rpartition(".")[0]
            while owner not in latest:
                owner = owner.rpartition(".")[0]
            if expected and other in held:
                self._hold_final(latest[owner], "buffer", (other, baseline), expected, self.keep(held[other]))

    def _hold_final(
        self, index: int, role: str, slots: tuple[str, str], expected: Tensor, actual: Tensor
    ) -> None:
        """Measure one output or buffer. Only a buffer may have its axes in another order."""
        expected_values, actual_values = self.store[expected], self.store[actual]
        error, problem = math.inf, None
        layout = align(expected_values, actual_values) if role == "buffer" else None
        if not layout and (expected.shape == actual.shape or expected_values.size == actual_values.size == 1):
            layout = Layout(expected.shape, tuple(range(expected_values.ndim)), actual.shape)
        if layout:
            error = relative_error(layout.apply(expected_values), actual_values)
            if self.subject.wide and expected.dtype == actual.dtype == "float64":
                error = max(
                    error, sizes.error_among_small_values(layout.apply(expected_values), actual_values)
                )
        elif TEXT not in (expected.dtype, actual.dtype):
            problem = Problem("shape", role=role, actual_shape=actual.shape, expected_shape=expected.shape)
        if self.plan.patches and layout and role == "output" and expected.dtype != TEXT:
            patch = patches.around_the_worst(expected_values, actual_values.reshape(expected_values.shape))
            self.patches.setdefault(index, patch)
        gap = Gap(index, self.pairs[index][0], role, *slots, error, expected, actual, layout, problem)
        self.gaps.append(gap._replace(position=len(self.tracer.function_calls)))

    def _gap(
        self,
        index: int,
        role: str,
        found: Match,
        expected: Tensor,
        tensor: Any,
        arrays: dict[str, np.ndarray],
    ) -> Gap:
        """The gap of one of a layer's inputs or outputs, all of whose values are in `arrays`."""
        array, layout, error, problem = arrays[found.slot], found.layout, found.error, None
        if not layout and error > SAME:
            problem = Problem(
                "shape", role=role, actual_shape=list(array.shape), expected_shape=expected.shape
            )
        is_first = found.slot == next(iter(arrays))
        is_mask = role == "input" and error > _NEGLIGIBLE and not is_first and matching.is_mask(array)
        actual = Tensor("", list(array.shape), self.adapter.dtype(tensor), expected.fingerprint)
        if self.plan.detailed and error > self.plan.limit:
            actual = self.keep(tensor)
        slots = (found.slot, found.baseline_slot)
        gap = Gap(
            index, self.pairs[index][0], role, *slots, error, expected, actual, layout, problem, is_mask
        )
        gap = gap._replace(position=len(self.tracer.function_calls))
        if not layout and not problem:  # one side broadcasts what the other repeats
            return gap._replace(let_through=True)
        layer = self.subject.described[self.calls[index].path]
        if error > _MISTAKE and not self.plan.only_measures:
            is_folded = role == "output" and bool(layer.weights) and self._is_variant(gap, array)
            gap = gap._replace(is_variant=is_folded or self._differs_only_in_large_values(gap, array))
        return self.marked(gap)

    def _in_the_ports_form(
        self, index: int, role: str, expected: np.ndarray, actual: np.ndarray
    ) -> np.ndarray | None:
        """The baseline's first input or output in the port's form, or None if that is the same."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        if role == "input":
            layers = self.baseline.layers[counterpart.path], self.subject.described[self.calls[index].path]
            self._first_inputs[index] = actual
            return rewrites.with_folded_scale(expected, actual, *layers)
        given = self._first_inputs.pop(index, None)
        if expected.size == actual.size:
            following = self._following(self.pairs[index][0])
            if not following:
                return None
            return rewrites.with_next_layer_fused(expected, actual, self.store[following])
        if not counterpart.inputs or given is None:
            return None
        baseline_input = self.store[next(iter(counterpart.inputs.values()))]
        return rewrites.with_moved_concatenation(expected, actual, baseline_input, given)

    def _following(self, position: int) -> Tensor | None:
        """The output of the baseline's next layer, if that takes this call's output as it is."""
        calls = self.baseline.layer_calls[position : position + 2]
        if len(calls) < 2 or not all(self.baseline.layers[call.path].is_leaf for call in calls):
            return None
        made, taken = ([x.file for x in each.values()] for each in (calls[0].outputs, calls[1].inputs))
        return next(iter(calls[1].outputs.values()), None) if made == taken else None

    def _is_variant(self, gap: Gap, array: np.ndarray) -> bool:
        """Whether the output looks as if a scale, or the next layers, had been folded into the weights."""
        if not gap.expected or not gap.layout or not gap.expected.fingerprint.norm:
            return False
        mark = fingerprint(array)
        start = gap.baseline_call + 1
        later_calls = self.baseline.layer_calls[start : start + _FOLDED_CALLS]
        later = (x.fingerprint for call in later_calls for x in call.outputs.values())
        scaled = gap.layout.apply(self.store[gap.expected]) * (mark.norm / gap.expected.fingerprint.norm)
        return relative_error(scaled, array) < SAME or any(mark.matches(x, _SAME_FINGERPRINT) for x in later)

    def _differs_only_in_large_values(self, gap: Gap, array: np.ndarray) -> bool:
        """Whether only huge values differ, as in scores that are masked with another constant."""
        if not gap.expected or not gap.layout or array.dtype.kind != "f":
            return False
        sides = gap.layout.apply(self.store[gap.expected]), array
        expected, actual = (np.clip(x, -CAP, CAP) for x in sides)
        return relative_error(expected, actual) <= SAME

    def _replace(self, tensor: Any, array: np.ndarray, gap: Gap) -> Any:
        """A tensor of the framework with the baseline's values, to go on with in place of this one."""
        adapter = self.adapter
        if not gap.layout:
            return adapter.tensor_of(self._as_usual(array, tuple(tensor.shape)), adapter.dtype(tensor))
        array = gap.layout.apply(array)
        if gap.error > self.plan.limit:
            self.tracer.forget([tensor])
        adapter.overwrite(tensor, array)  # in place, so that a shortcut around the layer gets it too
        return tensor

    def _stand_in(self, index: int, error: BaseException) -> Any:
        """Note that a layer has failed, and return the baseline's result so that the run can go on."""
        counterpart = self.pairs[index][0]
        if isinstance(error, DiedHereBefore):
            problem = Problem("crashes", str(error))
        else:
            problem = Problem("raises", loading.describe(self.adapter, error))
        raised_at = loading.raised_at(self.adapter, error)
        self.gaps.append(
            Gap(index, counterpart, "output", "", "", math.inf, problem=problem, raised_at=raised_at)
        )
        call = self.baseline.layer_calls[counterpart]
        if not index:
            return None

        def tensor(key: str) -> Any:
            value = call.outputs.get(key)
            return value and self.adapter.tensor_of(self._as_usual(self.store[value]), value.dtype)

        return filled(call.result, tensor)

    def _as_usual(self, array: np.ndarray, like: Sequence[int] = ()) -> np.ndarray:
        """The array in the other model's habitual order of axes, unless its own order fits `like` better."""
        habitual = array.transpose(self._habits.get(array.ndim, range(array.ndim)))
        return max(habitual, array, key=lambda x: sum(a == b for a, b in zip(x.shape, like)))

    def _arrays(self, group: Any) -> dict[str, np.ndarray]:
        return {key: self.adapter.values_of(x) for key, x in self.tensors(group).items()}
