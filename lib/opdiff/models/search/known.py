"""Look a tensor up among those that a model has computed, by its fingerprint."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ...worker.models.search.gaps import Gap
from ...worker.tracing.trace import Tensor, Trace
from .measurements import Measurements


class Known:
    def __init__(self, values: Iterable[Tensor], tolerance: float, in_order: bool = False) -> None:
        self.tolerance, self.in_order = tolerance, in_order
        self._by_size = defaultdict(list)
        for value in values:
            self._by_size[value.fingerprint.size].append(value)

    def find(self, value: Tensor) -> Iterator[Tensor]:
        return (x for x in self._by_size[value.fingerprint.size] if self.same(x, value))

    def same(self, a: Tensor, b: Tensor) -> bool:
        return a.fingerprint.matches(b.fingerprint, self.tolerance, self.in_order)

    def __contains__(self, value: Tensor) -> bool:
        return any(True for _ in self.find(value))


def seen(trace: Trace) -> Iterator[Tensor]:
    yield from (x for node in trace.function_calls for x in (*node.inputs.values(), *node.outputs))
    yield from (x for call in trace.layer_calls for x in (*call.inputs.values(), *call.outputs.values()))


def tolerance(measured: Measurements, gap: Gap) -> float:
    """Far below the mistake, and as far above rounding as that allows."""
    nodes = (*measured.baseline.function_calls, *measured.other.function_calls)
    least = 1e-7 if any(node.outputs[0].dtype == "float32" for node in nodes) else 1e-10
    return min(1e-6, max(least, gap.error * 1e-4)) if measured.wide else 2e-6


def inside(trace: Trace, outer: int) -> Callable[[int], bool]:
    """Whether a call is this one, or was made by it at any depth."""
    within = {outer}
    for index in range(outer + 1, len(trace.layer_calls)):
        if trace.layer_calls[index].parent not in within:
            break
        within.add(index)
    return within.__contains__
