"""Look a tensor up among those that a model has computed, by its fingerprint."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ...worker.models.search.gaps import Gap
from ...worker.tracing.trace import Tensor, Trace
from .measurements import Measurements

# The relative tolerances within which two fingerprints stand for the same tensor.
_WITHOUT_FLOAT64 = 2e-6
_LOOSEST = 1e-6  # in float64
_TIGHTEST = 1e-10
_TIGHTEST_WITH_FLOAT32 = 1e-7  # where a function gives float32 even in the run in float64
_SHARE_OF_THE_MISTAKE = 1e-4


class Known:
    """A set of tensors. It contains every tensor that has the values of one of them, within a tolerance."""

    def __init__(self, values: Iterable[Tensor], tolerance: float, in_order: bool = False) -> None:
        """Unless `in_order`, the same values in another order count too."""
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
    """Every tensor that went into or came out of a function or a layer."""
    for function_call in trace.function_calls:
        yield from function_call.inputs.values()
        yield from function_call.outputs
    for layer_call in trace.layer_calls:
        yield from layer_call.inputs.values()
        yield from layer_call.outputs.values()


def tolerance(measured: Measurements, gap: Gap) -> float:
    """The tolerance for following this gap back: far below its size, and well above rounding."""
    if not measured.wide:
        return _WITHOUT_FLOAT64
    calls = (*measured.baseline.function_calls, *measured.other.function_calls)
    has_float32 = any(call.outputs[0].dtype == "float32" for call in calls)
    tightest = _TIGHTEST_WITH_FLOAT32 if has_float32 else _TIGHTEST
    return min(_LOOSEST, max(tightest, gap.error * _SHARE_OF_THE_MISTAKE))


def inside(trace: Trace, outer: int) -> Callable[[int], bool]:
    """A test of whether a layer call is `outer`, or was made by it at any depth. Both are positions."""
    within = {outer}
    for index in range(outer + 1, len(trace.layer_calls)):
        if trace.layer_calls[index].parent not in within:
            break
        within.add(index)
    return within.__contains__
