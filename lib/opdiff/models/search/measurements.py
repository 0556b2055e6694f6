"""What the workers measured in one direction, forward or backward: both traces, and the gaps between them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ...worker.models.search.gaps import Gap, GapKey, Problem
from ...worker.models.tasks import SearchReport, trace_name
from ...worker.nested import is_within
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Trace
from ..result.survey import Direction


@dataclass(frozen=True, eq=False)
class Measurements:
    """A layer call is known here by its position in the other model's trace. The model's own call is 0."""

    store: Store
    direction: Direction
    baseline: Trace  # in float64, if `wide`
    other: Trace
    narrow: Trace  # the baseline in its own dtypes
    wide: bool  # whether the search ran in float64
    why_not_wide: Problem | None  # what kept the other model from that
    pairs: dict[int, tuple[int, str]]  # by a call's position: the baseline's, and how it was found
    gaps: list[Gap]  # of every paired tensor, in the order of execution
    suspects: list[Gap]  # those that matter
    imprecise: list[Gap]  # those that vanish in float64, and are large without it
    local: dict[GapKey, Gap]  # each gap in the models' own dtypes
    accumulated: dict[GapKey, Gap]  # the same from a run in which nothing was replaced
    untraced: Problem | None  # what kept the functions that either side calls from being seen

    @classmethod
    def read(
        cls, store: Store, direction: Direction, baseline_untraced: Problem | None
    ) -> "Measurements | None":
        """Returns None if the layers were not compared in that direction."""
        report: SearchReport | None = store.read(direction)
        if not report:
            return None
        is_backward = direction == "backward"
        narrow = store.read(trace_name(False, is_backward))
        imprecise, imprecise_keys = [], set(report.imprecise)
        for gap in report.gaps:
            if (key := _key(report.trace, gap)) in imprecise_keys:
                imprecise.append(gap._replace(error=report.local[key].error, actual=None))
        return cls(
            store,
            direction,
            baseline=store.read(trace_name(True, is_backward)) if report.wide else narrow,
            other=report.trace,
            narrow=narrow,
            wide=report.wide,
            why_not_wide=report.why_not_wide,
            pairs=report.pairs,
            gaps=report.gaps,
            suspects=report.suspects,
            imprecise=imprecise,
            local=report.local,
            accumulated=report.accumulated,
            untraced=baseline_untraced or report.untraced,
        )

    def key(self, gap: Gap) -> GapKey:
        return _key(self.other, gap)

    def holder(self, gap: Gap) -> int:
        """The innermost paired call whose own work made this tensor."""
        index = self.other.layer_calls[gap.call].parent if gap.comes_from_outside else gap.call
        return self.enclosing(index)

    def enclosing(self, index: int) -> int:
        """This call if it is paired, and else the innermost paired call around it."""
        while index > 0 and index not in self.pairs:
            index = self.other.layer_calls[index].parent
        return max(index, 0)

    def layers(self, index: int) -> tuple[Layer, Layer]:
        """The baseline's layer and the other's, for a paired call."""
        counterpart = self.baseline.layer_calls[self.pairs[index][0]]
        return self.baseline.layers[counterpart.path], self.other.layers[self.other.layer_calls[index].path]

    def inputs(self, index: int) -> list[Gap]:
        """The gaps of a paired call's inputs."""
        return self._inputs.get(index, [])

    def first_input(self, index: int) -> Gap | None:
        return next(iter(self.inputs(index)), None)

    def left_over(self, baseline: Layer, other: Layer) -> tuple[dict[str, Layer], dict[str, Layer]]:
        """For each of two paired containers, the layers in it that no inner pair covers.

        They are given by their paths from the container, which is itself among them under the empty path.
        """
        in_baseline, in_other = self.paired
        return _uncovered(self.baseline, baseline.path, in_baseline), _uncovered(
            self.other, other.path, in_other
        )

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


def _key(trace: Trace, gap: Gap) -> GapKey:
    call = trace.layer_calls[gap.call]
    return GapKey(call.path, call.nth, gap.role, gap.slot)


def _uncovered(trace: Trace, outer: str, paired: set[str]) -> dict[str, Layer]:
    covered = tuple(f"{path}." for path in paired if path != outer and is_within(path, outer))
    return {
        path.removeprefix(outer).lstrip("."): layer
        for path, layer in trace.layers.items()
        if is_within(path, outer) and not f"{path}.".startswith(covered)
    }
