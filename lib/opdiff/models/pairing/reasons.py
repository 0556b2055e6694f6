"""Turn a break into places: which of the original's calls it is about, why, and what to change."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...analysis.facts.base import rounded
from ...formats.saved.graph import SavedOperator
from ...worker import measure, nested
from ...worker.measure import limits
from ...worker.tracing.trace import NOWHERE, Layer
from ..exports import draws, places, saved
from ..exports.probes import PartGap
from ..exports.program import nudged
from ..result import hints, of_files
from ..result.costs import healthy_error
from ..result.hints import Hint
from ..result.located import Place
from . import outputs, weights
from .originals import LiveOriginal, Original, SavedOriginal
from .pieces import SavedSide, is_fraction
from .trail import Break
from .twins import EXACT
from .weights import BATCH_NORM, StaleWeight

HAS_TWO_MODES = re.compile(r"(?i)dropout|batch_?norm")
_BRANCHES = re.compile(r"If|pd_op\.if|conditional_block")
_CALLS_AFTER_A_BRANCH = 4  # at most, between a condition and a break that it is held to explain
_STATISTICS = slice(3, 5)  # the running mean and variance, among the inputs of ONNX's batch norm
_CURED = 0.1  # the share of a break's error that a cure may leave
_MOST_SHOWN = 6  # calls or operators of one break


@dataclass
class Reasons:
    """What can be found out about one break."""

    original: Original
    file: SavedSide
    found: Break

    @cached_property
    def calls(self) -> list[int]:
        """The original's calls that compute something, or all if none does."""
        return [n for n in self.found.calls if not self.original.only_moves(n)] or self.found.calls

    @cached_property
    def operators(self) -> list[SavedOperator]:
        """The file's, without those that work out sizes."""
        values, operators = self.found.values, self.file.operators(self.found.span)
        made = ([values[y] for y in each.outputs if y in values] for each in operators)
        computing = [
            each for each, ys in zip(operators, made, strict=True) if not ys or any(map(is_fraction, ys))
        ]
        return computing or operators

    @cached_property
    def constants(self) -> dict[str, np.ndarray]:
        return self.file.constants_at(self.found.span, self.found.values)

    @cached_property
    def stale(self) -> list[StaleWeight]:
        is_quantised = "int8" in (self.file.precision, self.original.precision)
        found = weights.stale(self.original, self.calls, self.constants, self._is_folded, is_quantised)
        # In training mode a batch norm's result does not depend on these, and the export itself moves them.
        norms = (each for each in self.in_training if BATCH_NORM.search(each.kind))
        statistics = {value for each in norms for value in each.inputs[_STATISTICS]}
        return [each for each in found if each.constant not in statistics]

    @cached_property
    def transposed(self) -> str | None:
        """The file's square constant whose transpose makes the two agree here, which is tried."""
        file, found = self.file, self.found
        healthy = healthy_error(outputs.precision_of(self.original, file))
        if not file.model.takes_weights_as_inputs or not found.twin.layout or not found.twin.error > healthy:
            return None
        fed = {x: found.values[x] for x in file.reads(found.span) if x in found.values}
        others = tuple(n for n in range(len(file.steps)) if n not in found.span)
        shared = {x for operator in file.operators(others) for x in operator.inputs}
        expected, limit = found.twin.values, min(healthy, found.twin.error * _CURED)
        for name, x in self.constants.items():
            if x.ndim == 2 and x.shape[0] == x.shape[1] > 1 and name not in shared:
                with file.on_trial():
                    file.mended[name] = np.ascontiguousarray(x.T)
                    made = file.run(found.span, fed).values()
                # Within a wide tolerance, the break may have been closed a step too late.
                if any(
                    y.shape == expected.shape and measure.relative_error(expected, y) <= limit for y in made
                ):
                    return name
        return None

    @cached_property
    def in_training(self) -> list[SavedOperator]:
        """The file's operators in training mode. Another file may be in that mode too."""
        original = self.original
        if isinstance(original, SavedOriginal) and any(
            _trains(original.side.model.operators[n]) for n in self.found.calls
        ):
            return []
        return [each for each in self.file.operators(self.found.span) if _trains(each)]

    @property
    def mended(self) -> dict[str, np.ndarray]:
        """What the file's constants should be here. It is empty unless that is certain for all of them."""
        if self.stale:
            certain = {each.constant: each.mended for each in self.stale if each.mended is not None}
            return certain if all(each.mended is not None for each in self.stale) else {}
        if self.in_training or not self.transposed:
            return {}
        return {self.transposed: np.ascontiguousarray(self.constants[self.transposed].T)}

    @property
    def is_explained(self) -> bool:
        """Whether it has a cause that holds in any precision."""
        return bool(self.in_training or self.stale or self.transposed)

    def is_a_draw(self) -> bool:
        """Whether both sides draw random numbers here, from one distribution."""
        actual = self.found.values.get(self.found.value)
        return (
            actual is not None
            and any(draws.is_drawn(self.original.kind(n)) for n in self.calls[-1:])
            and any(draws.is_drawn(each.kind) for each in self.operators)
            and draws.have_one_distribution(self.found.twin.values, actual)
        )

    def only_rounds(self, precision: str) -> bool:
        """Whether a nudge of what the file's part reads moves its result as far."""
        file, found = self.file, self.found
        if not found.span or self.in_training or not found.twin.error <= limits.PLAIN_ERROR:
            return False
        actual, fed = found.values[found.value], {x: found.values[x] for x in file.reads(found.span)}

        def movements(size: float) -> Iterator[np.ndarray]:
            for seed in range(limits.DRAWS if any(map(measure.can_nudge, fed.values())) else 0):
                moved = file.run(found.span, nudged(fed, size, seed), [found.value]).get(found.value)
                if moved is not None and moved.shape == actual.shape:
                    yield measure.gaps_and_scales(actual.reshape(-1), moved.reshape(-1))[0]

        return outputs.only_rounds(found.twin.values, actual, precision, file, movements)

    def places(self) -> list[tuple[int, Place]]:
        """Each with the position of its call. A break may hold several, as with two stale weights."""
        known = [*self._of_training(), *self._of_weights()]
        if known:
            return known
        if not self.calls:
            return [(-1, self.place(None, [self.computed_as()]))]
        call, causes = self.calls[-1], list[Hint]()
        if self.transposed:
            return [self._of_transpose(self.transposed)]
        if (
            self._is_folded
            and (is_right := weights.is_folded_rightly(self.original, self.calls, self.constants)) is not None
        ):
            call, causes = (self.calls[-2], []) if is_right else (call, [of_files.FoldedOtherwise()])
        causes += [
            *self.failure(),
            *self._other_shape(),
            *self._gelu(call),
            *self._branch(call),
            *self._size(call),
        ]
        if not causes and call == self.calls[-1] and (vague := self._of_several_layers()):
            return [(call, vague)]
        return [(call, self.place(call, [*causes, self.computed_as()]))]

    def place(self, call: int | None, causes: Sequence[Hint], operator: SavedOperator | None = None) -> Place:
        found, original = self.found, self.original
        operator = operator or next(iter(self.operators[-1:]), None)
        actual = found.values.get(found.value)
        sides = {original.label: found.twin.values, self.file.label: actual} if actual is not None else {}
        place = Place(
            "",
            operator.layer if operator else "",
            error=found.twin.error if found.twin.layout else None,
            causes=tuple(causes),
            fix=hints.fix_for(causes),
            tensors={label: np.array(x) for label, x in sides.items()},
        )
        if call is None:
            return place
        function = original.trace.function_calls[call]
        name = function.name if function.layer is None else None
        return replace(place, layer=original.layer(call), function=name, source=original.source(call) or None)

    @property
    def _is_folded(self) -> bool:
        has_norm = any(BATCH_NORM.search(self.original.kind(n)) for n in self.calls)
        return has_norm and not any(BATCH_NORM.search(each.kind) for each in self.operators)

    def computed_as(self, from_start: bool = False) -> Hint:
        shown = slice(_MOST_SHOWN) if from_start else slice(-_MOST_SHOWN, None)
        actual = [saved.spelt(self.file.program, each) for each in self.operators[shown]]
        expected = map(self.original.text, self.calls[shown])
        return of_files.ComputedAs((*actual,), (*expected,), self.file.model.path.name, self.original.label)

    def _of_training(self) -> Iterator[tuple[int, Place]]:
        """One place for each layer of a kind that the file has in training mode here."""
        if not self.in_training:
            return
        calls, end = self.original.trace.function_calls, self.found.twin.tensor.file
        near = [
            n
            for n, call in enumerate(calls)
            if n in self.found.calls or end in (y.file for y in call.outputs)
        ]
        for operator in self.in_training:
            is_norm = bool(BATCH_NORM.search(operator.kind))
            kinds = {n: self.original.kind(n) for n in near if HAS_TWO_MODES.search(self.original.kind(n))}
            alike = [n for n, kind in kinds.items() if bool(BATCH_NORM.search(kind)) == is_norm]
            for call in alike or self.calls[-1:]:
                yield call, self.place(call, [of_files.SavedInTraining()], operator)

    def _of_weights(self) -> Iterator[tuple[int, Place]]:
        for call in dict.fromkeys(each.call for each in self.stale):
            own = [each for each in self.stale if each.call == call]
            hint = of_files.StaleWeights(tuple(x.name for x in own), rounded(max(x.error for x in own), 2))
            readers = (
                each for each in self.file.operators(self.found.span) if own[0].constant in each.inputs
            )
            yield call, self.place(call, [hint], next(readers, None))

    def _of_several_layers(self) -> Place | None:
        """If the cause may lie in any of several layers, the place is the one that holds them all.

        Calls that only prepare something, such as a mask, before the first that reads a twin, do not count.
        """
        original, trace = self.original, self.original.trace
        given = {x.number for x in trace.layer_calls[0].inputs.values()}

        def reads_a_twin(position: int) -> bool:
            read = (x for x in trace.function_calls[position].inputs.values() if limits.precision_of(x.dtype))
            return any(x.number in given or x.made_by not in (NOWHERE, *self.found.calls) for x in read)

        start = next(filter(reads_a_twin, self.found.calls), self.calls[0])
        calls = [n for n in self.calls if n >= start]
        if len({original.layer(n) for n in calls}) < 2:
            return None
        hint = of_files.SomewhereBetween(original.layer(calls[0]), original.layer(calls[-1]))
        return replace(self.place(None, [hint, self.computed_as()]), layer=original.layer_around(calls))

    def _of_transpose(self, constant: str) -> tuple[int, Place]:
        held = ((n, name, x) for n in self.calls for name, x in self.original.weights(n).items())
        matrix = self.constants[constant]
        alike = ((n, name) for n, name, x in held if x.size == matrix.size and weights.holds(matrix, x, True))
        call, weight = next(alike, (self.calls[-1], None))
        hint = of_files.TransposedWeight(self.file.model.name(constant), weight)
        readers = (each for each in self.operators if constant in each.inputs)
        return call, self.place(call, [hint], next(readers, None))

    def failure(self) -> Iterator[Hint]:
        for position in self.found.span:
            if outcome := self.file.failures.get(position):
                yield places.symptom(PartGap("failure", (outcome,), why=hints.Reported(outcome.detail)))

    def _other_shape(self) -> Iterator[Hint]:
        actual, expected = self.found.values.get(self.found.value), self.found.twin.values
        if actual is not None and actual.size != expected.size:
            yield of_files.OtherShapeInFile(actual.shape, expected.shape)

    def _gelu(self, call: int) -> Iterator[Hint]:
        inputs = list(self.original.trace.function_calls[call].inputs.values())
        actual, layout = self.found.values.get(self.found.value), self.found.twin.layout
        if "gelu" not in self.original.kind(call).lower() or not inputs or actual is None or not layout:
            return
        x = self.original.store[inputs[0]].astype(float)
        by_tanh = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        if x.size == actual.size and measure.relative_error(layout.apply(by_tanh), actual) <= EXACT / 10:
            yield of_files.ApproximateGelu(any(each.kind == "FastGelu" for each in self.operators))

    def _branch(self, call: int) -> Iterator[Hint]:
        """A single truth value that no call reads was read by Python, for an `if` or a `while`."""
        calls = self.original.trace.function_calls
        if not isinstance(self.original, LiveOriginal) or any(
            _BRANCHES.fullmatch(x.kind) for x in self.file.steps
        ):
            return
        read = {x.number for each in calls for x in each.inputs.values()}
        callers = {calls[call].layer_call}
        if calls[call].layer is not None:
            callers = {self.original.trace.layer_calls[calls[call].layer_call].parent}
        for earlier in reversed(calls[max(0, self.calls[0] - _CALLS_AFTER_A_BRANCH) : call]):
            flags = (y for y in earlier.outputs if y.dtype == "bool" and y.fingerprint.size == 1)
            if earlier.layer_call in callers and any(y.number not in read for y in flags):
                yield of_files.BranchNotSaved(earlier.source)
                return

    def _size(self, call: int) -> Iterator[Hint]:
        """The call is given the size of one of the file's dynamic axes, and the file holds another number."""
        declared = ((self.file.model.inputs[value].shape or (), x) for value, x in self.file.inputs.items())
        sizes = {n for shape, x in declared for free, n in zip(shape, x.shape, strict=False) if free is None}
        arguments = self.original.trace.function_calls[call].arguments
        given = {x for x in nested.find(arguments, lambda x: type(x) is int).values() if x in sizes}
        held = {float(x) for each in self.constants.values() if each.size == 1 for x in each.reshape(-1)}
        if len(given) == len(held) == 1 and given != held and (number := held.pop()).is_integer():
            yield of_files.SizeSavedAsNumber(given.pop(), int(number))


def _trains(operator: SavedOperator) -> bool:
    attributes = operator.attributes
    if BATCH_NORM.search(operator.kind):
        return attributes.get("training_mode") == 1
    return bool(HAS_TWO_MODES.search(operator.kind)) and (
        operator.draws or attributes.get("is_test") is False
    )


def acting_as_in_training(layers: Iterable[Layer]) -> list[Layer]:
    """Those that now draw random numbers, or use the batch's statistics."""
    return [x for x in layers if x.training and HAS_TWO_MODES.search(x.kind) and x.settings.get("p") != 0]
