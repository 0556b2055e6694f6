"""What the untouched runs show and the search has not explained. It is a place at the model itself."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...core import words
from ...worker.measure import Tolerance, difference_of, limits, relative_error
from ...worker.models.running.results import TEXT
from ...worker.models.search.layouts import align
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Tensor
from ..request.pairs import output_name
from ..result.survey import Direction, Place, abridged
from ..search.layers import LayerSearch
from ..verdict.judging import Compared, Verdict

_LONGEST_TEXT = 80


def places(verdict: Verdict, search: LayerSearch, found: Sequence[Place]) -> list[Place]:
    """Once the forward pass differs, so do the gradients, and that needs no place of its own."""
    direction: Direction = "forward" if verdict.forward_diverges else "backward"
    failure = verdict.failure(direction == "backward")
    if any(place.direction == direction for place in found) or not (failure or verdict.diverging):
        return []
    if failure:
        has_crashed = (1, direction == "backward") in verdict.runs.crashes
        subject = "it" if direction == "forward" else "its backward pass"
        hints = [
            f"{subject} {'crashes' if has_crashed else 'raises'}: {failure}",
            _why_no_layer(search, direction),
        ]
        return [Place("", "", direction, hints=tuple(hints))]

    first, *others = verdict.diverging
    hints = list(_how_it_differs(verdict, first))
    if others:
        hints.append(f"so do {abridged([name_of(each) for each in others])}")
    if first.role == "again":
        hints.append("the first call agrees, so look at what the model keeps from one call to the next")
    elif first.kind != "frozen":
        hints.append(_why_no_layer(search, direction))
    arrays = verdict.arrays(first) if first.kind in ("value", "unstable") and _is_numbers(first) else None
    names = [str(target) for target in verdict.request.targets]
    sides = names if names[0] != names[1] else ["baseline", "other"]
    tensors = dict(zip(sides, map(np.array, arrays), strict=True)) if arrays else {}
    return [
        Place(
            "", "", direction, error=arrays and relative_error(*arrays), hints=tuple(hints), tensors=tensors
        )
    ]


def name_of(compared: Compared) -> str:
    key = compared.keys[0]
    if compared.role == "gradients":
        return f"the gradient of {key.partition('.')[2]}"
    if compared.role == "state":
        return f"the buffer {key}"
    return output_name(key) + (" of a second call" if compared.role == "again" else "")


def _how_it_differs(verdict: Verdict, compared: Compared) -> Iterator[str]:
    name, (expected, actual), store = name_of(compared), compared.values, verdict.runs.store
    if compared.kind == "frozen":
        states = ("frozen", "trained") if expected.needs_gradient else ("trained", "frozen")
        yield f"its {compared.keys[1].partition('.')[2]} is {states[0]}, and the baseline's is {states[1]}"
    elif not actual:
        yield f"{name} is missing"
    elif not _is_numbers(compared):
        yield other_text(name, store, expected, actual)
    elif compared.kind == "shape":
        yield f"{name} has the shape {actual.shape}, where the baseline's has {expected.shape}"
        yield from rearranged(
            store[expected], store[actual], limits.PRECISIONS[verdict.precision(0, expected.dtype)].step
        )
    elif arrays := verdict.arrays(compared):
        precision = limits.narrowest([verdict.precision(side, expected.dtype) for side in (0, 1)])
        tolerance = Tolerance.of(
            precision if limits.precision_of(expected.dtype) else expected.dtype, atol=0.0
        )
        difference = difference_of(*arrays, tolerance)
        size = words.number(difference.max_abs, 2) if math.isfinite(difference.max_abs) else "NaN or infinity"
        elements = words.count(difference.size, "element")
        yield f"{name} differs in {difference.mismatched:,} of {elements}, by up to {size}"
        if compared.kind == "unstable":
            yield _how_unstable(verdict, compared)


def other_text(name: str, store: Store, expected: Tensor, actual: Tensor) -> str:
    baseline, other = (
        store[x].tobytes().decode()[:_LONGEST_TEXT] if x.dtype == TEXT else "numbers"
        for x in (expected, actual)
    )
    return f"{name} is {other}, where the baseline's is {baseline}"


def rearranged(expected: np.ndarray, actual: np.ndarray, rounding: float) -> Iterator[str]:
    """A hint, if two outputs of different shapes hold the same values."""
    layout = align(expected, actual)
    if layout and relative_error(layout.apply(expected), actual) <= rounding:
        order = f"with the axes in the order {list(layout.axes)}" if layout.moves else "reshaped"
        yield f"its values are the baseline's, {order}"


def _how_unstable(verdict: Verdict, compared: Compared) -> str:
    if not compared.answer.off:
        return "the two agree in float64, so rounding has tipped a value over a tie or a threshold"
    off = words.listing(("the baseline", "the other side")[side] for side in compared.answer.off)
    return f"the two agree in float64, and without it {off} lost over half of the digits, or sat on a jump"


def _why_no_layer(search: LayerSearch, direction: Direction) -> str:
    if search.lost or (direction == "backward" and not search.backward):
        return "the layers could not be compared, so the place is not known"
    return "the search does not explain it: no layer differs so by itself"


def _is_numbers(compared: Compared) -> bool:
    return all(value.dtype != TEXT for value in compared.values if value)
