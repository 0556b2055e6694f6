"""Hints about a tensor that differs, which need no knowledge of the code that made it."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...worker import weight_names
from ...worker.measure import limits, relative_error
from ...worker.models.running.results import TEXT
from ...worker.models.search.gaps import Problem
from ...worker.models.search.layouts import align
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Layer, Tensor
from ..result import hints
from ..result.hints import Hint, ResultName

_LONGEST_TEXT = 80  # characters of an output that a hint quotes
_STATISTICS = ("running_mean", "running_var")


def of_problem(problem: Problem, weight: str = "") -> Hint:
    """The hint for what a worker has reported. `weight` is the name of the tensor, if that is a weight."""
    match problem.kind:
        case "raises" | "crashes":
            return hints.LayerStops(problem.kind, problem.detail, problem.is_backward)
        case "shape":
            return hints.LayerTensorShape(
                problem.role, tuple(problem.actual_shape), tuple(problem.expected_shape)
            )
        case "output needs no gradient":
            return hints.OutputNeedsNoGradient()
        case "no gradient arrives":
            return hints.NoGradientArrives()
        case "frozen":
            return hints.FrozenOnOneSide(weight, frozen="other")
        case "trained":
            return hints.FrozenOnOneSide(weight, frozen="baseline")


def role_of_state(layers: dict[str, Layer], path: str) -> Literal["buffer", "parameter"]:
    """What to call a tensor that a model holds. Paddle keeps running statistics among its parameters."""
    owner, _, name = path.rpartition(".")
    is_parameter = owner in layers and name in layers[owner].parameters
    return "parameter" if is_parameter and weight_names.common_name(name) not in _STATISTICS else "buffer"


def is_text(*tensors: Tensor | None) -> bool:
    """Whether any of these results is text, and not numbers."""
    return any(tensor and tensor.dtype == TEXT for tensor in tensors)


def other_text(result: ResultName, store: Store, expected: Tensor, actual: Tensor) -> Hint:
    def text(tensor: Tensor) -> str | None:
        return store[tensor].tobytes().decode()[:_LONGEST_TEXT] if is_text(tensor) else None

    return hints.ResultText(result, text(actual), text(expected))


def rearranged(expected: np.ndarray, actual: np.ndarray, rounding: float) -> Iterator[Hint]:
    """A hint, if two outputs of different shapes hold the same values."""
    layout = align(expected, actual)
    if layout and relative_error(layout.apply(expected), actual) <= rounding:
        yield hints.Rearranged(tuple(layout.axes) if layout.moves else ())


def not_finite(expected: np.ndarray, actual: np.ndarray) -> Iterator[Hint]:
    """A hint, if two arrays of one shape differ in an element that is NaN or infinite on either side."""
    if not all(limits.precision_of(x.dtype) and x.dtype.kind != "c" for x in (expected, actual)):
        return
    differs = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    positions = np.flatnonzero(differs & ~(np.isfinite(expected) & np.isfinite(actual)))
    if positions.size:
        yield hints.NotFinite(_element(actual.flat[positions[0]]), _element(expected.flat[positions[0]]))


def _element(value: float) -> hints.Element:
    if np.isnan(value):
        return "NaN"
    if np.isinf(value):
        return "+inf" if value > 0 else "-inf"
    return "finite"
