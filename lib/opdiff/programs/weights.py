"""Which weight of one recorded model stands for which of the other's."""

import difflib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..worker import nested, weight_names
from ..worker.tracing.fingerprints import fingerprint
from ..worker.tracing.trace import Tensor
from .recording import Call

_DIGITS = 5  # of the sums by which two weights are known to hold the same values


class Weight(NamedTuple):
    """A weight, or one of the blocks that a fused one is stacked from."""

    path: str
    shape: tuple[int, ...]
    inputs_first: bool | None = None  # for a Linear's matrix: it is [in, out]
    block: tuple[int, int] = (0, 1)  # which, of how many

    def cut(self, array: np.ndarray) -> np.ndarray:
        """Its part of an array that has the whole weight's shape, such as the gradient."""
        return np.split(array, self.block[1])[self.block[0]] if self.block[1] > 1 else array


class WeightLink(NamedTuple):
    baseline: Weight
    other: Weight
    is_flipped: bool  # one is the other's transpose

    def as_baseline(self, array: np.ndarray) -> np.ndarray:
        """An array of the shape of the other's whole weight, laid out as `baseline.cut` gives its own."""
        part = self.other.cut(array)
        return (part.T if self.is_flipped else part).reshape(self.baseline.shape)


class _Unit(NamedTuple):
    """A layer with weights."""

    path: str
    weights: dict[str, Weight]  # by their common names
    marks: frozenset[Hashable]  # of the values of those that are not constant

    @property
    def sizes(self) -> tuple[int, ...]:
        main = self.weights.get("weight") or next(iter(self.weights.values()))
        return tuple(sorted(size for size in main.shape if size > 1))


def link(baseline: Call, other: Call) -> list[WeightLink]:
    """Layers pair by their values, then by their paths, and then in the order in which they run."""
    left, right = list(_units(baseline)), list(_units(other))
    pairs: list[tuple[_Unit, _Unit]] = []

    def take(found: Sequence[tuple[_Unit, _Unit]]) -> None:
        pairs.extend(found)
        left[:] = [x for x in left if all(x is not a for a, _ in found)]
        right[:] = [x for x in right if all(x is not b for _, b in found)]

    def is_by_path(a: _Unit, b: _Unit) -> bool:
        return a.path == b.path and a.sizes == b.sizes

    has_same_paths = {x.path for x in left} == {x.path for x in right}
    if has_same_paths:  # so that two weights that were swapped in loading stay with their layers
        take(_only_matches(left, right, is_by_path))
    take(_only_matches(left, right, lambda a, b: bool(a.marks & b.marks)))
    in_order = difflib.SequenceMatcher(None, [x.sizes for x in left], [x.sizes for x in right], False)
    blocks = in_order.get_matching_blocks()
    take([(left[a + n], right[b + n]) for a, b, size in blocks for n in range(size)])
    take(_only_matches(left, right, is_by_path))
    return [each for a, b in pairs for each in _links(a, b, baseline, other)]


def _only_matches(
    left: Sequence[_Unit], right: Sequence[_Unit], matches: Callable[[_Unit, _Unit], bool]
) -> list[tuple[_Unit, _Unit]]:
    found = [(a, b) for a in left for b in right if matches(a, b)]
    return [(a, b) for a, b in found if sum(a is x or b is y for x, y in found) == 1]


def _units(call: Call) -> Iterator[_Unit]:
    trace = call.trace
    if not trace:
        return
    running = [each.path for each in trace.layer_calls]
    first_call = {path: position for position, path in reversed(list(enumerate(running)))}

    def when(path: str) -> int:
        """A layer that is not called counts where the layer around it is."""
        return first_call[path] if path in first_call else when(path.rpartition(".")[0])

    for layer in sorted(trace.layers.values(), key=lambda each: when(each.path)):
        own: dict[str, dict[str, tuple[Weight, Tensor]]] = {}
        for name, common in weight_names.common_names(layer.weights).items():
            tensor, path = layer.weights[name], nested.joined(layer.path, name)
            if not tensor.file:
                continue
            if name in weight_names.FUSED:
                shape = (tensor.shape[0] // len(weight_names.PROJECTIONS), *tensor.shape[1:])
                for n, projection in enumerate(weight_names.PROJECTIONS):
                    part = Weight(
                        path, shape, weight_names.FUSED_INPUTS_FIRST, (n, len(weight_names.PROJECTIONS))
                    )
                    own.setdefault(nested.joined(layer.path, projection), {})[weight_names.FUSED[name]] = (
                        part,
                        tensor,
                    )
            else:
                own.setdefault(layer.path, {})[common] = (
                    Weight(path, tuple(tensor.shape), layer.inputs_first),
                    tensor,
                )
        for path, held in own.items():
            marks = (_mark(weight.cut(call.recording[tensor])) for weight, tensor in held.values())
            yield _Unit(
                path, {name: weight for name, (weight, _) in held.items()}, frozenset(filter(None, marks))
            )


def _mark(array: np.ndarray) -> Hashable:
    """It does not change when the values are rearranged. A constant has none."""
    sums = fingerprint(array)
    return (
        None if sums.is_constant else (sums.size, f"{sums.norm:.{_DIGITS}g}", f"{sums.magnitude:.{_DIGITS}g}")
    )


def _links(left: _Unit, right: _Unit, baseline: Call, other: Call) -> Iterator[WeightLink]:
    rest = [weight for name, weight in right.weights.items() if name not in left.weights]
    for name, a in left.weights.items():
        b = right.weights.get(name) or next((x for x in rest if sorted(x.shape) == sorted(a.shape)), None)
        if not b or np.prod(a.shape) != np.prod(b.shape):
            continue
        if b in rest:
            rest.remove(b)
        if len(a.shape) != 2 or a.shape != b.shape[::-1]:
            is_flipped = False
        elif a.shape != b.shape:
            is_flipped = True
        elif a.inputs_first is not None and b.inputs_first is not None:
            is_flipped = a.inputs_first != b.inputs_first
        else:
            x, y = (
                a.cut(baseline.recording[baseline.weights[a.path]]),
                b.cut(other.recording[other.weights[b.path]]),
            )
            is_flipped = np.array_equal(x, y.T) and not np.array_equal(x, y)
        yield WeightLink(a, b, is_flipped)
