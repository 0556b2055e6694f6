"""What the workers left on disk about one direction: both records, and the gaps between them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...worker.models.search.gaps import Gap
from ...worker.models.tasks import trace_name
from ...worker.nested import is_within
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Trace
from ..result.survey import Direction


@dataclass(frozen=True, eq=False)
class Measurements:
    store: Store
    direction: Direction
    baseline: Trace  # in float64, if `wide`
    other: Trace
    narrow: Trace  # the baseline in its own dtypes
    wide: bool
    why_not_wide: str
    pairs: dict[int, tuple[int, str]]  # the baseline's call and how it was found, by the other's
    gaps: list[Gap]
    suspects: list[Gap]
    imprecise: list[Gap]  # right in float64, and far off without it
    plain: dict[tuple, Gap]  # in the models' own dtypes, by `key`
    free: dict[tuple, Gap]  # the same, with nothing replaced
    untraced: str  # why the functions that either side calls could not be seen

    @classmethod
    def read(cls, store: Store, direction: Direction, untraced: str) -> "Measurements | None":
        """`untraced` is the baseline's."""
        if not (left := store.read(direction)):
            return None
        narrow = store.read(trace_name(False, direction == "backward"))
        baseline = store.read(trace_name(True, direction == "backward")) if left["wide"] else narrow
        plain, free = ({tuple(key): gap for key, gap in left.get(part, ())} for part in ("plain", "free"))
        pairs = {index: (counterpart, how) for index, counterpart, how in left["pairs"]}
        lost = {tuple(key) for key in left["imprecise"]}
        keyed = (
            ((*left["trace"].layer_calls[gap.call].key, gap.role, gap.slot), gap) for gap in left["gaps"]
        )
        imprecise = [gap._replace(error=plain[key].error, actual=None) for key, gap in keyed if key in lost]
        as_left = {name: left[name] for name in ("wide", "why_not_wide", "gaps", "suspects")}
        parts: dict[str, Any] = {"pairs": pairs, "imprecise": imprecise, "plain": plain, "free": free}
        parts["untraced"] = untraced or left["untraced"]
        return cls(store, direction, baseline, left["trace"], narrow, **as_left, **parts)

    def key(self, gap: Gap) -> tuple:
        return (*self.other.layer_calls[gap.call].key, gap.role, gap.slot)

    def holder(self, gap: Gap) -> int:
        """The other's innermost paired call whose own work made this tensor."""
        index = self.other.layer_calls[gap.call].parent if gap.role in ("input", "grad_output") else gap.call
        return self.enclosing(index)

    def enclosing(self, index: int) -> int:
        while index > 0 and index not in self.pairs:
            index = self.other.layer_calls[index].parent
        return max(index, 0)

    def layers(self, index: int) -> tuple[Layer, Layer]:
        """Of a paired call: the baseline's, and the other's."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        return self.baseline.layers[counterpart.path], self.other.layers[self.other.layer_calls[index].path]

    def inputs(self, index: int) -> list[Gap]:
        return self._inputs.get(index, [])

    def left_over(self, baseline: Layer, other: Layer) -> list[dict[str, Layer]]:
        """Of two containers, each with what lies in it and in no other pair, by the path from there."""
        found = []
        for trace, outer, paired in zip(
            (self.baseline, self.other), (baseline.path, other.path), self.paired, strict=True
        ):
            covered = tuple(f"{path}." for path in paired if path != outer and is_within(path, outer))
            inner = (x for x in trace.layers if is_within(x, outer) and not f"{x}.".startswith(covered))
            found.append({x.removeprefix(outer).lstrip("."): trace.layers[x] for x in inner})
        return found

    @cached_property
    def paired(self) -> tuple[set[str], set[str]]:
        """The paths of each side's paired layers."""
        both = [self.layers(index) for index in self.pairs]
        return {baseline.path for baseline, _ in both}, {other.path for _, other in both}

    @cached_property
    def _inputs(self) -> dict[int, list[Gap]]:
        found = defaultdict(list)
        for gap in self.gaps:
            if gap.role == "input":
                found[gap.call].append(gap)
        return found
