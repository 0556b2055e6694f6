"""Run the other model with each paired layer's inputs and outputs held against the record, and replaced.

An error is then local: it cannot spread, and a second mistake shows in the same run.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Collection, NamedTuple, Sequence

import numpy as np

from . import loading, values
from .layouts import Layout
from .matching import Match, match
from .pairing import Pairing
from .record import Gap, Record, Value
from .recording import Watch
from .subject import Subject

_NEGLIGIBLE = 1e-12
_MISTAKE = 1e-4
_PATCH = (16, 24)


class Crashed(Exception):
    """An earlier process died here."""


class Plan(NamedTuple):
    """How to run."""

    mates: dict  # from `pairing.propose`
    refused: Sequence[str] = ()  # the baseline's layers that the user wants unpaired
    crashes: dict = {}  # noqa: RUF012 - how each earlier process died, by its whereabouts
    let_through: Collection[tuple] = ()  # the gaps, by `Replay.key`, that are measured but not replaced
    masks: bool = False  # replace masks too
    pairs: dict | None = None  # of calls' keys. With these the model is left to itself, and only measured
    detailed: bool = False  # trace its functions, and keep what differs by more than `limit`
    limit: float = 0.0
    keeps: Collection[int] = ()  # with `detailed`, the calls whose functions' inputs are kept
    patches: bool = False


class Replay(Watch):
    def __init__(self, subject: Subject, baseline: Record, plan: Plan, grad: bool = False) -> None:
        super().__init__(subject, grad, plan.detailed)
        self.baseline, self.plan = baseline, plan
        self.tracer.keeps = set(plan.keeps)
        self.gaps: list[Gap] = []
        self.pairs: dict[int, tuple[int, str]] = {}  # the baseline's call, and how it was found
        self.patches: dict[int, list] = {}
        self._pairing = Pairing(baseline, subject.described, plan.mates, plan.refused)
        self._positions = {call.key: index for index, call in enumerate(baseline.calls)}
        self._habits: dict[int, Sequence[int]] = {}  # the latest order of axes, by rank
        self._passed: set[tuple[str, float]] = set()

    def key(self, gap: Gap) -> tuple:
        """The same in every run."""
        return (*self.calls[gap.call].key, gap.role, gap.slot)

    def around(self, index: int, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        call, arrays = self.calls[index], self._arrays(arguments)
        if self.plan.pairs is None:
            paired = self._pairing.take(call, [values.fingerprint(x) for x in list(arrays.values())[:1]])
        else:
            position = self._positions.get(self.plan.pairs.get(call.key, ()))
            paired = None if position is None else (position, "")
        if paired:
            self.pairs[index] = paired
            arguments = self.hold(index, "input", arguments, arrays)
        try:
            if crash := self.plan.crashes.get(f"{self.phase} {call.path}"):
                raise Crashed(crash)
            result = proceed(arguments)
        except (Exception, SystemExit) as error:
            if not paired or (index and self.plan.pairs is not None):
                raise
            return self._stand_in(index, error)
        self.calls[index] = self.calls[index]._replace(result=values.outline(result, self.kit.is_tensor))
        return self.hold(index, "output", result, self._arrays(result)) if paired else result

    def hold(self, index: int, role: str, nested: Any, arrays: dict[str, np.ndarray]) -> Any:
        """Measure these tensors, and give them the baseline's values."""
        mate = self.baseline.calls[self.pairs[index][0]]
        recorded = mate.inputs if role == "input" else mate.outputs
        due, tensors = {key: self.store[value] for key, value in recorded.items()}, self.tensors(nested)
        rank = next((x.ndim for x in due.values()), 0)
        if role == "input" and self.plan.detailed:
            kept = {key: self.keep(x) for key, x in tensors.items() if index in self.plan.keeps}
            self.calls[index] = self.calls[index]._replace(inputs=kept)
        replaced = {}
        for found in match(due, arrays, self._habits.get(rank, ()), by_key=not index):
            tensor, array = tensors[found.slot], due[found.mate_slot]
            gap = self._gap(index, role, found, recorded[found.mate_slot], tensor, arrays)
            self.gaps.append(gap)
            if found.layout and found.error < _MISTAKE and len(found.layout.axes) == array.ndim > 1:
                self._habits[array.ndim] = found.layout.axes
            if self.plan.patches and role == "output" and found.layout and index not in self.patches:
                self.patches[index] = _patches(
                    array, found.layout.undo(arrays[found.slot]).reshape(array.shape)
                )
            is_kept = gap.let_through or (gap.is_mask and not self.plan.masks) or self.plan.pairs is not None
            if gap.error > _NEGLIGIBLE and not is_kept:
                replaced[found.slot] = self._replace(tensor, array, gap)
        return values.mapped(nested, self.kit.is_tensor, replaced.get)

    def passes(self, gap: Gap) -> Gap:
        """What was let through once is also let through where the very same tensor turns up again."""
        is_final = not gap.call and gap.role in ("output", "grad_input")
        mark = (gap.due.file if gap.due else "", float(f"{gap.error:.9g}"))
        if is_final or (self.key(gap) not in self.plan.let_through and mark not in self._passed):
            return gap
        self._passed.add(mark)
        return gap._replace(let_through=True)

    def _gap(self, index: int, role: str, found: Match, due: Value, tensor: Any, arrays: dict) -> Gap:
        array, layout, error, problem = arrays[found.slot], found.layout, found.error, ""
        if not layout:
            problem = f"its {role} has the shape {list(array.shape)}, where the baseline's has {due.shape}"
        elif not index and role == "output" and layout.moves and list(array.shape) == due.shape:
            layout = Layout(due.shape, tuple(range(array.ndim)), due.shape)
            error = values.distance(self.store[due], array)  # its user cannot know that the axes have moved
        is_first = found.slot == next(iter(arrays))
        is_mask = role == "input" and error > _NEGLIGIBLE and not is_first and values.is_mask(array)
        got = Value("", list(array.shape), self.kit.dtype(tensor), due.fingerprint)
        if self.plan.detailed and error > self.plan.limit:
            got = self.keep(tensor)
        slots = (found.slot, found.mate_slot)
        gap = Gap(index, self.pairs[index][0], role, *slots, error, due, got, layout, problem, is_mask)
        gap = gap._replace(position=len(self.tracer.nodes))
        layer = self.subject.described[self.calls[index].path]
        if role == "output" and layer.weights and error > _MISTAKE and self.plan.pairs is None:
            gap = gap._replace(is_variant=self._is_variant(gap, array))
        return self.passes(gap)

    def _is_variant(self, gap: Gap, array: np.ndarray) -> bool:
        """As when a scale, or the next layer, has been folded into the weights."""
        if not gap.due or not gap.layout or not gap.due.fingerprint.norm:
            return False
        mark = values.fingerprint(array)
        later = (
            x for call in self.baseline.calls[gap.mate + 1 : gap.mate + 4] for x in call.outputs.values()
        )
        scaled = gap.layout.apply(self.store[gap.due]) * (mark.norm / gap.due.fingerprint.norm)
        return values.distance(scaled, array) < 1e-5 or any(mark.matches(x.fingerprint, 1e-6) for x in later)

    def _replace(self, tensor: Any, array: np.ndarray, gap: Gap) -> Any:
        kit = self.kit
        if not gap.layout:
            return kit.tensor(self._as_usual(array, tuple(tensor.shape)), kit.dtype(tensor))
        array = gap.layout.apply(array)
        if gap.error > self.plan.limit:
            self.tracer.forget(tensor)
        kit.overwrite(tensor, array)  # in place, so that a shortcut around the layer gets it too
        return tensor

    def _stand_in(self, index: int, error: BaseException) -> Any:
        """The baseline's result for a layer that raised, so that the layers after it are still compared."""
        mate = self.pairs[index][0]
        problem = (
            f"it crashes: {error}"
            if isinstance(error, Crashed)
            else f"it raises: {loading.describe(self.kit, error)}"
        )
        self.gaps.append(
            Gap(
                index,
                mate,
                "output",
                "",
                "",
                math.inf,
                problem=problem,
                raised_at=loading.raised_at(self.kit, error),
            )
        )
        call = self.baseline.calls[mate]

        def tensor(key: str) -> Any:
            value = call.outputs.get(key)
            return value and self.kit.tensor(self._as_usual(self.store[value]), value.dtype)

        return values.filled(call.result, tensor)

    def _as_usual(self, array: np.ndarray, like: tuple = ()) -> np.ndarray:
        """In the other model's habitual layout, unless the baseline's own is more like this shape."""
        habitual = array.transpose(self._habits.get(array.ndim, range(array.ndim)))
        return max(habitual, array, key=lambda x: sum(a == b for a, b in zip(x.shape, like)))

    def _arrays(self, nested: Any) -> dict[str, np.ndarray]:
        return {key: self.kit.array(x) for key, x in self.tensors(nested).items()}


def _patches(due: np.ndarray, got: np.ndarray) -> list:
    """A small plane of each, around the element that differs most."""
    if not due.size or due.dtype.kind == "c":
        return []
    due, got = (np.atleast_2d(np.squeeze(x)) for x in (due, got))
    with np.errstate(all="ignore"):
        worst = np.unravel_index(np.argmax(np.abs(np.subtract(got, due, dtype=np.float32))), due.shape)
    starts = [
        max(0, min(at - size // 2, n - size)) for at, size, n in zip(worst[-2:], _PATCH, due.shape[-2:])
    ]
    window: Any = (*worst[:-2], *(slice(start, start + size) for start, size in zip(starts, _PATCH)))
    return [np.array(x[window], np.float32) for x in (due, got)]
