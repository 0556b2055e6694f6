"""Whether two eager models agree: all that their untouched runs give, held against the one measure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ...worker import measure
from ...worker.measure import Tolerance, limits
from ...worker.models.running import results
from ...worker.models.running.results import OBJECT, TEXT
from ...worker.models.running.untouched import Inventory
from ...worker.models.search.layouts import Layout, align
from ...worker.nested import is_within, joined
from ...worker.tracing.trace import Tensor
from ..request.given import Request
from ..request.inputs import arrays_in
from ..request.pairs import Pairs
from . import conventions, counterparts
from .runs import Role, Runs

_NO_DIGIT = 1.0  # an error of this many times a value's size


@dataclass(frozen=True, eq=False)
class Compared:
    """One result of the baseline's, and the other side's."""

    role: Role
    keys: tuple[str, str]
    values: tuple[Tensor, Tensor | None]  # None is a gradient that the other side does not give
    layout: Layout | None = None
    # `convention` is a running variance that is unbiased on one side. `frozen` is a weight on one side alone.
    kind: Literal["agree", "rounding", "convention", "unstable", "value", "shape", "frozen"] = "agree"
    answer: measure.Answer = measure.Answer("agree")  # noqa: RUF009 - it is immutable

    @property
    def diverges(self) -> bool:
        return self.kind in ("unstable", "value", "shape", "frozen")


@dataclass(frozen=True)
class Circumstances:
    """What the functions that the models call say about their rounding."""

    precisions: tuple[str, str] = ("float64", "float64")  # the narrowest that each side asks for
    saturates: bool = False  # they call tanh, erf or their kin
    keeps_float32: bool = False  # in float64 too, since the code asks for it by name
    is_inexact_in_float64: bool = False  # a kernel or table has float32's digits, and no layer differs
    healthy: float = 0.0  # the relative error that the other side's lower precision explains
    is_narrow_in_float64: bool = False  # so that run cannot tell its rounding from a mistake
    needs_no_search: bool = False  # every layer has been measured, and only quantised ones differ


@dataclass(eq=False)
class Verdict:
    request: Request
    runs: Runs
    inventories: tuple[Inventory, Inventory]
    pairs: Pairs
    circumstances: Circumstances = field(default_factory=Circumstances)

    @cached_property
    def outputs(self) -> dict[str, str]:
        """The other's key, by the baseline's."""
        baseline, other = self.runs.of()
        return results.pair(baseline.outputs, other.outputs, self.pairs.outputs)

    @cached_property
    def buffers(self) -> dict[str, str]:
        changed = tuple(run.state for run in self.runs.of())
        paired = counterparts.of_buffers(self.inventories, changed, self.pairs.layers)
        return {baseline: other for baseline, other in paired.items() if not self._is_left_out(baseline)}

    @cached_property
    def forward(self) -> list[Compared]:
        """The outputs and the buffers. If those agree, also the outputs of a second call."""
        if self.failure(False):
            return []
        found = [*self._all("outputs", self.outputs), *self._all("state", self.buffers)]
        baseline, other = self.runs.of()
        if not any(each.diverges for each in found) and (
            baseline.again is not None or other.again is not None
        ):
            found += self._all("again", self._outputs_again())
        return found

    @cached_property
    def flows(self) -> tuple[list[str], list[str]]:
        """Each side's outputs that the backward pass starts from."""
        outputs = [each for each in self.forward if each.role == "outputs" and each.kind != "shape"]
        keys = [each.keys for each in outputs if limits.precision_of(each.values[0].dtype)]
        return [baseline for baseline, _ in keys], [other for _, other in keys]

    @cached_property
    def weights(self) -> dict[str, counterparts.Counterpart]:
        gradients = tuple(
            {key.removeprefix("weight."): value for key, value in run.gradients.items()}
            for run in self.runs.of(backward=True)
        )
        paired = counterparts.of_weights(self.runs.store, self.inventories, gradients)
        return {baseline: other for baseline, other in paired.items() if not self._is_left_out(baseline)}

    @cached_property
    def backward(self) -> list[Compared]:
        """The gradients of the inputs, and of the weights that both sides have."""
        expected, actual = self.runs.of(backward=True)
        found = [
            self._judged(Compared("gradients", (key, key), (value, actual.gradients.get(key))))
            for key, value in expected.gradients.items()
            if key.startswith("input.")
        ]
        for path, (other, layout) in self.weights.items():
            keys = joined("weight", path), joined("weight", other)
            weights = self.inventories[0].held[path], self.inventories[1].held[other]
            if weights[0].needs_gradient != weights[1].needs_gradient:
                found.append(Compared("gradients", keys, weights, kind="frozen"))
            elif expected_tensor := expected.gradients.get(keys[0]):
                found.append(
                    self._judged(
                        Compared("gradients", keys, (expected_tensor, actual.gradients.get(keys[1])), layout)
                    )
                )
        return found

    def failure(self, backward: bool) -> str:
        """What the other side raised, or how it crashed."""
        return self.runs.of(backward=backward)[1].failure if self.runs.has_made(False, backward) else ""

    @property
    def has_backward(self) -> bool:
        return self.runs.has_made(False, True) and bool(self.runs.of(backward=True)[0].gradients)

    @property
    def forward_diverges(self) -> bool:
        return bool(self.failure(False)) or any(each.diverges for each in self.forward)

    @property
    def diverging(self) -> list[Compared]:
        """Gradients are judged only behind a forward pass that agrees. Otherwise they differ anyway."""
        is_judged = self.has_backward and not self.forward_diverges and not self.failure(True)
        return [each for each in (self.backward if is_judged else self.forward) if each.diverges]

    @property
    def directions_that_diverge(self) -> tuple[bool, bool]:
        """Whether there is something for a search to explain, forward and backward."""
        in_first_call = [each for each in self.diverging if each.role != "again"]
        forward = bool(self.failure(False)) or any(each.role != "gradients" for each in in_first_call)
        forward = forward and not self.circumstances.needs_no_search
        return forward, self.has_backward and bool(in_first_call or self.failure(True))

    def alone(self, side: int) -> list[str]:
        """The keys of its outputs that were not compared, and that the user has not left out."""
        compared = self.outputs.values() if side else self.outputs.keys()
        outputs = self.runs.of()[side].outputs
        return [x for x in outputs if x not in compared and not results.is_left_out(x, self.pairs.outputs)]

    def buffers_alone(self, side: int) -> list[str]:
        """Those that its call has changed, and that were not compared."""
        compared = {each.keys[side] for each in self.forward if each.role == "state"}
        declared = set(self.inventories[side].declared)
        changed = (path for path in self.runs.of()[side].state if path in declared and path not in compared)
        return [path for path in changed if not self._is_left_out(path)]

    def weights_alone(self) -> list[str]:
        """The baseline's trained weights whose gradients were not compared."""
        declared = self.inventories[0].declared
        trained = (
            x
            for x in declared
            if x in self.inventories[0].held and self.inventories[0].held[x].needs_gradient
        )
        return [path for path in trained if path not in self.weights]

    def arrays(self, compared: Compared, wide: bool = False) -> tuple[np.ndarray, np.ndarray] | None:
        """Both in the baseline's layout. None if float64 gave no such result."""
        expected_tensor, actual_tensor = (
            self.runs.value(n, compared.role, key, wide) for n, key in enumerate(compared.keys)
        )
        if not expected_tensor or expected_tensor.shape != compared.values[0].shape:
            return None
        expected = self.runs.array(expected_tensor)
        if not compared.values[1]:
            return expected, np.zeros_like(expected)
        if not actual_tensor or actual_tensor.shape != compared.values[1].shape:
            return None
        return expected, _like(self.runs.array(actual_tensor), compared)

    def under(self, circumstances: Circumstances) -> "Verdict":
        """The same runs, judged again."""
        return replace(self, circumstances=circumstances)

    def precision(self, side: int, dtype: str = "") -> str:
        """The narrowest that the side computes in, for a result of this dtype."""
        return limits.narrowest([self._own_precisions[side], dtype, self.circumstances.precisions[side]])

    @cached_property
    def _own_precisions(self) -> list[str]:
        """Of each side's weights and of the inputs. With neither, it computes in the default dtype."""
        inputs = [x.dtype for x in arrays_in(self.request.inputs)]
        weights = (
            [x.dtype for layer in each.layers.values() for x in layer.weights.values()]
            for each in self.inventories
        )
        return [limits.narrowest([*own, *inputs]) for own in weights]

    @cached_property
    def _size_of_inputs(self) -> float:
        """Token ids have none, and their embeddings are taken to be of size 1."""
        floats = [x for x in arrays_in(self.request.inputs) if limits.precision_of(x.dtype)]
        return max(map(measure.typical_size, floats), default=1.0)

    def _is_left_out(self, path: str) -> bool:
        return any(is_within(path, outer) for outer in self.pairs.left_out)

    def _outputs_again(self) -> dict[str, str]:
        expected, actual = (run.outputs if run.again is None else run.again for run in self.runs.of())
        if all(key in expected and other in actual for key, other in self.outputs.items()):
            return self.outputs
        return dict(
            zip(list(expected)[:1], actual, strict=False)
        )  # a side has raised, or returns other things

    def _all(self, role: Role, pairs: Mapping[str, str]) -> Iterator[Compared]:
        for keys in pairs.items():
            expected, actual = (self.runs.value(n, role, key) for n, key in enumerate(keys))
            if not expected or not actual or OBJECT in (expected.dtype, actual.dtype):
                continue
            compared = Compared(role, keys, (expected, actual))
            if role == "state":  # its owner alone reads it, so its axes may be in any order
                if layout := align(self.runs.store[expected], self.runs.store[actual]):
                    yield self._judged(replace(compared, layout=layout))
            elif (expected.dtype == TEXT) != (actual.dtype == TEXT) or not _have_one_shape(expected, actual):
                yield replace(compared, kind="value" if TEXT in (expected.dtype, actual.dtype) else "shape")
            else:
                yield self._judged(compared)

    def _judged(self, compared: Compared) -> Compared:
        arrays = self.arrays(compared)
        assert arrays
        dtypes = [value.dtype for value in compared.values if value]
        precisions = self.precision(0, dtypes[0]), self.precision(1, dtypes[-1])
        is_exact = not all(map(limits.precision_of, dtypes))
        # A float64 result may hold more digits than the model computes with, as after a large offset.
        is_wide = set(map(limits.precision_of, dtypes)) == {"float64"}
        tolerance = Tolerance.of("float64" if is_wide else limits.narrowest(precisions), atol=0.0)
        if is_exact:
            tolerance = Tolerance(0, 0)
        is_a_differing_buffer = compared.role == "state" and not measure.agree(*arrays, tolerance)
        if is_a_differing_buffer and self._differs_by_convention(compared, arrays):
            return replace(compared, kind="convention")

        def in_float64() -> tuple[np.ndarray, np.ndarray] | None:
            return None if self.circumstances.is_inexact_in_float64 else self.arrays(compared, wide=True)

        def nudged(side: int, size: float) -> Iterator[np.ndarray]:
            for moved in self.runs.movements(side, compared.role, compared.keys[side], size):
                yield _like(moved, compared) if side else moved

        tails = 0.0
        if self.circumstances.saturates and not is_exact:
            tails = measure.saturation_error(arrays[0], limits.narrowest(precisions))
        may_jump, is_all_float64 = compared.role == "gradients", not self.circumstances.keeps_float32
        reruns = measure.Reruns(
            precisions,
            in_float64,
            nudged,
            0.0,
            tails,
            self._size_of_inputs,
            may_jump,
            is_all_float64,
            stays_in_float64=self.circumstances.is_inexact_in_float64,
        )
        answer = measure.judge(*arrays, tolerance, reruns)
        if self.circumstances.healthy and not is_exact:
            answer = self._in_lower_precision(compared, arrays, answer)
        return replace(compared, kind=answer.kind, answer=answer)

    def _in_lower_precision(
        self, compared: Compared, arrays: tuple[np.ndarray, np.ndarray], answer: measure.Answer
    ) -> measure.Answer:
        """The answer for a narrow model, whose rounding builds up and would drown a small mistake."""
        wide = None if self.circumstances.is_narrow_in_float64 else self.arrays(compared, wide=True)
        if wide and measure.relative_error(*wide) > limits.SINE_TABLES:
            return measure.Answer("value", "float64")
        is_healthy = measure.relative_error(*arrays) <= self.circumstances.healthy and not _is_gross(*arrays)
        if is_healthy and (answer.kind == "unstable" or (answer.kind == "value" and not wide)):
            return measure.Answer("rounding", "size")
        return answer

    def _differs_by_convention(self, compared: Compared, arrays: tuple[np.ndarray, np.ndarray]) -> bool:
        (our_path, _, our_name), (their_path, _, their_name) = (key.rpartition(".") for key in compared.keys)
        layers = self.inventories[0].layers[our_path], self.inventories[1].layers[their_path]
        if not conventions.is_running_variance(layers, (our_name, their_name)):
            return False
        before = self.runs.store[self.inventories[0].held[compared.keys[0]]]
        after = {our_name: arrays[0], their_name: arrays[1]}
        return conventions.differ_by_bias(before, after, layers[0], self.precision(0))


def _is_gross(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Whether an element has no correct digit, held against its own size and the typical one."""
    tolerance = Tolerance(_NO_DIGIT, _NO_DIGIT * measure.typical_size(expected))
    return not measure.agree(expected, actual, tolerance)


def _have_one_shape(a: Tensor, b: Tensor) -> bool:
    """Old releases give a number the shape [1], and an empty list has none to speak of."""
    return a.shape == b.shape or (
        a.fingerprint.size == b.fingerprint.size <= 1 and min(len(a.shape), len(b.shape)) <= 1
    )


def _like(array: np.ndarray, compared: Compared) -> np.ndarray:
    """One of the other side's, in the baseline's layout."""
    return (compared.layout.undo(array) if compared.layout else array).reshape(compared.values[0].shape)
