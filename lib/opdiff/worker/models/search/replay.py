"""Run the other model with each paired layer's inputs and outputs held against the record, and replaced.

An error is then local: it cannot spread, and a second mistake shows in the same run.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np

from ... import failures, nested
from ...measure import relative_error, sizes
from ...tracing.fingerprints import CAP, fingerprint
from ...tracing.outlines import filled, outline
from ...tracing.trace import Tensor, Trace
from ..running import loading, results
from ..running.results import TEXT
from ..running.subject import Subject
from . import matching, patches, rewrites
from .gaps import Gap
from .layouts import Layout, align
from .matching import SAME, Match, match
from .pairing import Pairing
from .plan import Plan
from .watch import Watch

_NEGLIGIBLE = 1e-12
_MISTAKE = 1e-4


class DiedHereBefore(Exception):
    """An earlier process died here."""


class Replay(Watch):
    def __init__(self, subject: Subject, baseline: Trace, plan: Plan, grad: bool = False) -> None:
        super().__init__(subject, grad, plan.detailed, plan.flows)
        self.baseline, self.plan = baseline, plan
        self.keeps = set(plan.keeps)
        self.gaps: list[Gap] = []
        self.pairs: dict[int, tuple[int, str]] = {}  # the baseline's call, and how it was found
        self.patches: dict[int, list] = {}
        self._pairing = Pairing(baseline, subject.described, plan.counterparts, plan.refused)
        self._positions = {call.key: index for index, call in enumerate(baseline.layer_calls)}
        self._habits: dict[int, Sequence[int]] = {}  # the latest order of axes, by rank
        self._input_shapes: dict[int, tuple] = {}  # of each call's first input

    @property
    def let_through(self) -> set[tuple]:
        """The keys of all the gaps that were, whether by name or for being over a ceiling."""
        return {*self.plan.let_through, *(self.key(gap) for gap in self.gaps if gap.let_through)}

    @property
    def settled(self) -> Plan:
        """The plan that remembers this run's pairs, and lets through just what it did."""
        pairs = {
            self.calls[n].key: (self.baseline.layer_calls[counterpart].key, how)
            for n, (counterpart, how) in self.pairs.items()
        }
        return self.plan._replace(let_through=self.let_through, ceilings=None, known_pairs=pairs)

    def key(self, gap: Gap) -> tuple:
        """The same in every run."""
        return (*self.calls[gap.call].key, gap.role, gap.slot)

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        call, arrays = self.calls[index], self._arrays(arguments)
        if self.plan.pairs is None:
            paired = self._pairing.take(call, [fingerprint(x) for x in list(arrays.values())[:1]])
            known, how = self.plan.known_pairs.get(call.key, ((), ""))
            if not paired and known in self._positions:  # what is left in has changed its input
                paired = self._pairing.claim(self._positions[known], how)
        else:
            position = self._positions.get(self.plan.pairs.get(call.key, ()))
            paired = None if position is None else (position, "")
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
        """Measure these tensors, and give them the baseline's values."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        recorded = dict(counterpart.inputs if role == "input" else counterpart.outputs)
        expected, tensors = {key: self.store[value] for key, value in recorded.items()}, self.tensors(group)
        rewritten = set()
        if expected and arrays:
            first = next(iter(expected))
            in_its_form = self._in_the_ports_form(index, role, expected[first], next(iter(arrays.values())))
            if in_its_form is not None:
                expected[first] = in_its_form
                kept_form = self.store.keep(in_its_form, recorded[first].dtype)
                recorded[first] = kept_form._replace(made_by=recorded[first].made_by)
                rewritten.add(first)
        rank = next((x.ndim for x in expected.values()), 0)
        if role == "input" and self.plan.detailed:
            kept = {key: self.keep(x) for key, x in tensors.items() if index in self.plan.keeps}
            self.tracer.amend(index, inputs=kept)
        replaced = {}
        for found in match(expected, arrays, self._habits.get(rank, ()), by_key=not index):
            tensor, array = tensors[found.slot], expected[found.baseline_slot]
            gap = self._gap(index, role, found, recorded[found.baseline_slot], tensor, arrays)
            gap = gap._replace(is_rewritten=found.baseline_slot in rewritten)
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

    def passes(self, gap: Gap) -> Gap:
        """The gap, marked if it is to be left in."""
        if self.plan.leaves_in(gap, self.key(gap), self.grad):
            return gap._replace(let_through=True)
        return gap

    def _hold_results(self, actual_tensor: dict[str, Tensor]) -> None:
        """What the user gets is measured as it is: its axes may not move, and nothing replaces it."""
        expected_tensor = self.baseline.layer_calls[0].outputs
        pairs = self.plan.outputs
        if pairs is None:
            pairs = list(results.pair(expected_tensor, actual_tensor, self.plan.given).items())
        for baseline, other in pairs:
            if baseline in expected_tensor and other in actual_tensor:
                self._hold_final(
                    0, "output", (other, baseline), expected_tensor[baseline], actual_tensor[other]
                )
        latest = {self.calls[index].path: index for index in self.pairs}
        held = self.subject.held() if self.plan.buffers else {}
        for baseline, other in self.plan.buffers:
            path, _, name = baseline.rpartition(".")
            expected = self.baseline.state.get(baseline) or self.baseline.layers[path].weights.get(name)
            owner = other.rpartition(".")[0]
            while owner not in latest:
                owner = owner.rpartition(".")[0]
            if expected and other in held:
                self._hold_final(latest[owner], "buffer", (other, baseline), expected, self.keep(held[other]))

    def _hold_final(
        self, index: int, role: str, slots: tuple[str, str], expected_tensor: Tensor, actual_tensor: Tensor
    ) -> None:
        expected, actual = self.store[expected_tensor], self.store[actual_tensor]
        error, problem = math.inf, ""
        layout = align(expected, actual) if role == "buffer" else None
        if not layout and (expected_tensor.shape == actual_tensor.shape or expected.size == actual.size == 1):
            layout = Layout(expected_tensor.shape, tuple(range(expected.ndim)), actual_tensor.shape)
        if layout:
            error = relative_error(layout.apply(expected), actual)
            if self.subject.wide and expected_tensor.dtype == actual_tensor.dtype == "float64":
                error = max(error, sizes.error_among_small_values(layout.apply(expected), actual))
        elif TEXT not in (expected_tensor.dtype, actual_tensor.dtype):
            shapes = actual_tensor.shape, expected_tensor.shape
            problem = f"its {role} has the shape {shapes[0]}, where the baseline's has {shapes[1]}"
        if self.plan.patches and layout and role == "output" and expected_tensor.dtype != TEXT:
            self.patches.setdefault(index, patches.around_the_worst(expected, actual.reshape(expected.shape)))
        gap = Gap(
            index, self.pairs[index][0], role, *slots, error, expected_tensor, actual_tensor, layout, problem
        )
        self.gaps.append(gap._replace(position=len(self.tracer.function_calls)))

    def _gap(self, index: int, role: str, found: Match, expected: Tensor, tensor: Any, arrays: dict) -> Gap:
        array, layout, error, problem = arrays[found.slot], found.layout, found.error, ""
        if not layout and error > SAME:
            problem = (
                f"its {role} has the shape {list(array.shape)}, where the baseline's has {expected.shape}"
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
        return self.passes(gap)

    def _in_the_ports_form(self, index: int, role: str, expected: np.ndarray, actual: np.ndarray) -> Any:
        """The baseline's first input or output, if the port has rewritten it. Otherwise None."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        if role == "input":
            layers = self.baseline.layers[counterpart.path], self.subject.described[self.calls[index].path]
            self._input_shapes[index] = actual.shape
            return rewrites.with_folded_scale(expected, actual, *layers)
        if expected.size == actual.size:
            following = self._following(self.pairs[index][0])
            return following and rewrites.with_next_layer_fused(expected, actual, self.store[following])
        if not counterpart.inputs:
            return None
        shapes = next(iter(counterpart.inputs.values())).shape, self._input_shapes.get(index, ())
        return rewrites.with_moved_concatenation(expected, actual, *shapes)

    def _following(self, position: int) -> Tensor | None:
        """The output of the baseline's next layer, if that takes this call's output as it is."""
        calls = self.baseline.layer_calls[position : position + 2]
        if len(calls) < 2 or not all(self.baseline.layers[call.path].is_leaf for call in calls):
            return None
        made, taken = ([x.file for x in each.values()] for each in (calls[0].outputs, calls[1].inputs))
        return next(iter(calls[1].outputs.values()), None) if made == taken else None

    def _is_variant(self, gap: Gap, array: np.ndarray) -> bool:
        """As when a scale, or the next layer, has been folded into the weights."""
        if not gap.expected or not gap.layout or not gap.expected.fingerprint.norm:
            return False
        mark = fingerprint(array)
        later = (
            x
            for call in self.baseline.layer_calls[gap.baseline_call + 1 : gap.baseline_call + 4]
            for x in call.outputs.values()
        )
        scaled = gap.layout.apply(self.store[gap.expected]) * (mark.norm / gap.expected.fingerprint.norm)
        return relative_error(scaled, array) < 1e-5 or any(mark.matches(x.fingerprint, 1e-6) for x in later)

    def _differs_only_in_large_values(self, gap: Gap, array: np.ndarray) -> bool:
        """As scores do that are masked with another constant."""
        if not gap.expected or not gap.layout or array.dtype.kind != "f":
            return False
        sides = gap.layout.apply(self.store[gap.expected]), array
        expected, actual = (np.clip(x, -CAP, CAP) for x in sides)
        return relative_error(expected, actual) <= SAME

    def _replace(self, tensor: Any, array: np.ndarray, gap: Gap) -> Any:
        adapter = self.adapter
        if not gap.layout:
            return adapter.tensor_of(self._as_usual(array, tuple(tensor.shape)), adapter.dtype(tensor))
        array = gap.layout.apply(array)
        if gap.error > self.plan.limit:
            self.tracer.forget([tensor])
        adapter.overwrite(tensor, array)  # in place, so that a shortcut around the layer gets it too
        return tensor

    def _stand_in(self, index: int, error: BaseException) -> Any:
        """The baseline's result for a layer that raised, so that the layers after it are still compared."""
        counterpart = self.pairs[index][0]
        if isinstance(error, DiedHereBefore):
            problem = f"it crashes: {error}"
        else:
            problem = f"it raises: {loading.describe(self.adapter, error)}"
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

    def _as_usual(self, array: np.ndarray, like: tuple = ()) -> np.ndarray:
        """In the other model's habitual layout, unless the baseline's own is more like this shape."""
        habitual = array.transpose(self._habits.get(array.ndim, range(array.ndim)))
        return max(habitual, array, key=lambda x: sum(a == b for a, b in zip(x.shape, like)))

    def _arrays(self, group: Any) -> dict[str, np.ndarray]:
        return {key: self.adapter.values_of(x) for key, x in self.tensors(group).items()}
