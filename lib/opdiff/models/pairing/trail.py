"""Follow the original's tensors through the file, and find each place where they break off.

A value that equals a recorded tensor is its twin, and is replaced by it, so no error is carried on. Where no
more twins come, values are replaced on trial. The earliest replacement after which twins appear again closes
a break. Values without a twin, such as the inside of a fused attention, are simply computed on the way.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...worker.measure import limits, relative_error
from ...worker.tracing.trace import Tensor
from ..exports.probes import Arrays
from ..exports.program import Span
from .originals import Original, has_same_values
from .pieces import SavedSide, is_fraction
from .twins import RELATED, Twin, Twins

_STEPS_AT_ONCE = 160  # that are run before their twins are looked for. If none is found, four times as many
_STEPS_ON_TRIAL = 48  # after a replaced value, within which a twin must appear
_VALUES_TRIED = 3  # for each recorded tensor
_MOST_REFINEMENTS = 12  # of one break, for a step too many, and as many for one too few
_STEPS_PER_TENSOR = 4  # of the steps that were run, for each recorded tensor that is tried
_MATRICES_AHEAD = 4  # of the original, that are looked for in the file's part of a break
_NO_EFFECT = limits.PRECISIONS["float32"].nudge  # the relative change that is only in the last bits


class Break(NamedTuple):
    """A part of the file, and a part of the original, that make other values of the same ones."""

    value: str  # the last that the file's part makes
    twin: Twin  # what it should be
    span: Span  # the file's steps
    calls: list[int]  # the original's
    values: Arrays  # what those steps read and made
    is_narrowed: bool = True  # false if nothing smaller than all the rest of the model was found


class Trail:
    def __init__(
        self, original: Original, file: SavedSide, ends: Mapping[str, str], tolerance: float
    ) -> None:
        """`ends` has the original's key for each of the file's outputs that is to be reached."""
        self.original, self.file, self.recorded = original, file, Twins(original, tolerance)
        self.ends = {value: original.ends[key] for value, key in ends.items() if key in original.ends}
        self.twins: dict[str, Twin] = {}
        self.dtypes: dict[str, np.dtype] = {}  # of every value that was seen
        self.trials = 0
        self.closed: list[str] = []  # the last value of each break
        found = {value: self.recorded.find(x) for value, x in file.inputs.items()}
        self.twins |= {value: twin for value, twin in found.items() if twin}

    @property
    def known(self) -> dict[str, np.ndarray]:
        """The values that are not computed again."""
        return self.file.inputs | {value: twin.values for value, twin in self.twins.items()}

    @property
    def taken(self) -> set[str]:
        """The files of the recorded tensors that have a twin."""
        return {file for twin in self.twins.values() for file in (twin.tensor.file, *twin.equals)}

    def advance(self) -> dict[str, np.ndarray] | None:
        """Go on as long as twins appear. Gives the values that follow the last ones, or None at the end."""
        while pending := self._pending():
            values = self._run(pending[:_STEPS_AT_ONCE])
            if not (found := self._twins_among(values, pending[_STEPS_AT_ONCE:])):
                return values
            self.twins |= found
        return None

    def next_break(self) -> Break | None:
        """The caller mends the file, or closes the break, before it asks for the next."""
        while (values := self.advance()) is not None:
            pending, reach = self._pending(), _STEPS_AT_ONCE
            tried: set[tuple[str, str]] = set()
            while not (found := self._twins_among(values, pending[reach:])):
                for value, twin in self._candidates(pending[:reach], values, reach // _STEPS_PER_TENSOR):
                    if (value, twin.tensor.file) not in tried and self._revives(value, twin, pending, values):
                        part = self._break(value, twin, values)
                        if not self._overshoots(part):
                            return self._smallest(part)
                    tried.add((value, twin.tensor.file))
                if reach >= len(pending):
                    value = next(y for y in self.ends if y not in self.twins and y in self.file.makers)
                    twin = self.recorded.arranged(self.ends[value], values.get(value))
                    return self._break(value, twin, values)._replace(is_narrowed=False)
                reach *= 4
                values = self._run(pending[:reach])
            self.twins |= found
        return None

    def close(self, found: Break) -> None:
        """Go on from what the value should have been."""
        self.twins[found.value] = found.twin
        self.closed.append(found.value)

    def harmless(self, suspects: Sequence[Break]) -> list[Break]:
        """Those of these closed breaks that may be left in, as another spelling of a mask may.

        Nothing changes then at the outputs, nor at a later break.
        """
        if not suspects:
            return []
        mended = self._with_closed(self.closed)

        def changes_nothing(found: Break) -> bool:
            left_in = self._with_closed([value for value in self.closed if value != found.value])
            return found.value not in self.ends and all(
                value in left_in
                and left_in[value].shape == y.shape
                and relative_error(y, left_in[value]) <= _NO_EFFECT
                for value, y in mended.items()
                if value != found.value
            )

        return list(filter(changes_nothing, suspects)) if mended.keys() >= {*self.ends, *self.closed} else []

    def look_inside(self, span: Span) -> bool:
        """Look for twins that drift has hidden among these steps. Returns whether there were any."""
        found = self._twins_among(self._run(span))
        self.twins |= found
        return bool(found)

    def _with_closed(self, closed: Sequence[str]) -> dict[str, np.ndarray]:
        """What the file itself makes at its outputs and at every break, if only these are closed."""
        wanted, known = (
            {*self.ends, *self.closed},
            self.file.inputs | {x: self.twins[x].values for x in closed},
        )
        with self.file.on_trial():
            made = self.file.run(self.file.needed(wanted, self.file.inputs), known, wanted)
        return {value: y for value, y in made.items() if value in wanted}

    def _pending(self) -> Span:
        return self.file.needed(self.ends, {*self.file.inputs, *self.twins})

    def _run(self, span: Span) -> dict[str, np.ndarray]:
        values = self.file.run(span, self.known)
        self.dtypes |= {value: x.dtype for value, x in values.items()}
        return values

    def _twins_among(self, values: Arrays, later: Span = ()) -> dict[str, Twin]:
        """Within a wide tolerance, a value waits until one of its readers has run, which may be closer."""
        taken = self.taken
        found = {value: twin for value, x in values.items() if (twin := self.recorded.find(x, taken))}
        if self.recorded.is_loose:
            found = self.recorded.closest(found, taken)
        if self.recorded.is_loose and later:
            ran = {self.file.makers[value] for value in values}
            read = {value for position in ran for value in self.file.steps[position].inputs}
            found = {value: twin for value, twin in found.items() if value in read}
        for value in self.ends.keys() & values.keys():
            twin = self.recorded.arranged(self.ends[value], values[value])
            found.pop(value, None)
            tolerance = self.recorded.tolerance if is_fraction(twin.values) else 0.0
            if twin.layout and not twin.layout.moves and twin.error <= tolerance:
                found[value] = twin
        return found

    def _candidates(self, span: Span, values: Arrays, most: int) -> Iterator[tuple[str, Twin]]:
        """The earliest recorded tensors without a twin, each for the values that are most like it."""
        calls = self.original.trace.function_calls
        open_ends = (tensor for value, tensor in self.ends.items() if value not in self.twins)
        made = (y for n in self.original.leading_to(open_ends, self.taken) for y in calls[n].outputs)
        lost: dict[str, Tensor] = {}
        for tensor in made:
            if tensor.file and tensor.file not in self.taken and tensor.fingerprint.size:
                lost.setdefault(tensor.file, tensor)
        failing = [y for n in span if n in self.file.failures for y in self.file.steps[n].outputs]
        for tensor in list(lost.values())[:most]:
            yield from self._likeliest(tensor, values)
            if limits.precision_of(tensor.dtype):
                yield from ((value, self.recorded.arranged(tensor, None)) for value in failing[:1])

    def _likeliest(self, tensor: Tensor, values: Arrays) -> Iterator[tuple[str, Twin]]:
        """The values that are related to it, then the earliest of its size, or else the nearest in size."""
        alike = {
            value: x
            for value, x in values.items()
            if is_fraction(x) == bool(limits.precision_of(tensor.dtype))
        }
        sized = [value for value, x in alike.items() if x.size == tensor.fingerprint.size]
        twins = {value: self.recorded.arranged(tensor, alike[value]) for value in sized[:_STEPS_ON_TRIAL]}
        finite = np.isfinite(self.recorded.store[tensor]).sum()
        fitting = [value for value, twin in twins.items() if np.isfinite(twin.values).sum() == finite]
        fitting.sort(key=lambda value: twins[value].error if twins[value].error < RELATED else math.inf)
        related = [value for value in fitting if twins[value].error < RELATED][:_VALUES_TRIED]
        if not self.recorded.is_loose:  # a trial is then decisive, and the earliest gives the smallest break
            related.sort(key=list(twins).index)
        earliest = [value for value in twins if value in fitting][:_VALUES_TRIED]
        ends = [value for value in fitting if value in self.ends]
        yield from ((value, twins[value]) for value in dict.fromkeys([*related, *earliest, *ends]))
        if not sized and limits.precision_of(tensor.dtype):
            ranked = [value for value, x in alike.items() if x.ndim == len(tensor.shape)]
            ranked.sort(key=lambda value: abs(math.log(max(1, alike[value].size) / tensor.fingerprint.size)))
            yield from (
                (value, self.recorded.arranged(tensor, alike[value])) for value in ranked[:_VALUES_TRIED]
            )

    def _revives(self, value: str, twin: Twin, pending: Span, values: Arrays) -> bool:
        """Whether new twins appear once the value is replaced. Its mere rearrangements are none."""
        if value in self.ends:
            return self.ends[value].file == twin.tensor.file
        changed, readers = {value}, list[int]()
        for position in pending:
            if changed.intersection(self.file.steps[position].inputs) and len(readers) < _STEPS_ON_TRIAL:
                readers.append(position)
                changed.update(self.file.steps[position].outputs)
        changed.remove(value)
        known = {name: x for name, x in values.items() if name not in changed} | self.known
        known[value] = twin.values
        self.trials += 1
        with self.file.on_trial():
            made = self.file.run(self.file.needed(changed, known), known, changed - known.keys())
        taken = self.taken
        for name, each in self._twins_among({y: x for y, x in made.items() if y in changed}).items():
            is_new = each.tensor.file not in taken and not has_same_values(each.tensor, twin.tensor)
            if not twin.layout and list(each.values.shape) != each.tensor.shape:
                continue  # the value's shape was a guess, and a wrong one
            if name in self.ends or (is_new and each.is_telling and self._follows(each.tensor, twin.tensor)):
                return True
        return False

    def _overshoots(self, found: Break) -> bool:
        """Whether the file's part is a layer ahead of the original's, so that the new twins prove nothing.

        Where layers have equal weights, a later one of the file makes twins of an earlier one's tensors.
        Its part then has a matrix too many, of the size of one that the original uses next and again later.
        """
        original, file = self.original, self.file
        if found.value in self.ends:
            return False
        held = _matrices(file.constants_at(found.span, found.values))
        surplus = Counter(
            held[x].size for each in file.operators(found.span) for x in each.inputs if x in held
        )
        surplus -= Counter(x.size for n in found.calls for x in _matrices(original.weights(n)).values())
        if not surplus:
            return False
        later = range(found.twin.tensor.made_by + 1, len(original.trace.function_calls))
        ahead = (x for n in later for x in _matrices(original.weights(n)).values())
        suspects: list[np.ndarray] = []
        for count, matrix in enumerate(ahead):
            if any(np.array_equal(matrix, x) for x in suspects):
                return True
            if count < _MATRICES_AHEAD and matrix.size in surplus:
                suspects.append(matrix)
            elif count >= _MATRICES_AHEAD and not suspects:
                break
        return False

    def _follows(self, later: Tensor, earlier: Tensor) -> bool:
        """Whether the original computes one tensor from the other."""
        return earlier.made_by in self.original.leading_to([later], self.taken)

    def _break(self, value: str, twin: Twin, values: Arrays) -> Break:
        known = self.known
        span = self.file.needed([value], known)
        made = (y for position in span for y in self.file.steps[position].outputs)
        seen = {
            name: x
            for name in (*self.file.reads(span), *made)
            if (x := known.get(name, values.get(name))) is not None
        }
        return Break(value, twin, span, self.original.leading_to([twin.tensor], self.taken), seen)

    def _smallest(self, found: Break) -> Break:
        """An earlier break within this one, if the file has a step too many there, or one too few."""
        if self.recorded.is_loose:
            return found
        calls = [self.original.trace.function_calls[position] for position in found.calls]
        inner = [y for n in found.span[:-1] for y in self.file.steps[n].outputs if y in found.values]
        given = {x.file: x for call in calls for x in call.inputs.values() if x.file in self.taken}
        pairs = [(y, x) for y in inner for x in given.values() if _fit(x, found.values[y])]
        for value, tensor in pairs[:_MOST_REFINEMENTS]:
            twin = self.recorded.arranged(tensor, found.values[value])
            if self._first_twin(found, value, twin):
                return self._break(value, twin, found.values)._replace(
                    calls=_passing_on(self.original, found, tensor)
                )
        read = [value for value in self.file.reads(found.span) if value in self.twins]
        made = [y for call in calls[:-1] for y in call.outputs if y.file]
        pairs = [(x, y) for y in made for x in read if _fit(y, found.values[x])]
        for value, tensor in pairs[:_MOST_REFINEMENTS]:
            twin = self.recorded.arranged(tensor, found.values[value])
            as_it_lies = self.recorded.store[tensor].reshape(twin.values.shape).astype(twin.values.dtype)
            ways = [twin, twin._replace(values=as_it_lies)] if twin.layout and twin.layout.moves else [twin]
            if first := next(filter(None, (self._first_twin(found, value, each) for each in ways)), None):
                shows = self.recorded.arranged(first[1].tensor, found.values.get(first[0]))
                return Break(
                    first[0], shows, (), self.original.leading_to([tensor], self.taken), found.values
                )
        return found

    def _first_twin(self, found: Break, value: str, twin: Twin) -> tuple[str, Twin] | None:
        """The first of the break's values that gets a new twin, once this one is replaced."""
        self.trials += 1
        known, taken = self.known | {value: twin.values}, self.taken
        with self.file.on_trial():
            made = self.file.run(self.file.needed([found.value], known), known)
        for name, each in self._twins_among(made).items():
            is_new = each.tensor.file not in taken and not has_same_values(each.tensor, twin.tensor)
            if is_new and each.is_telling and each.tensor.made_by in found.calls:
                return name, each
        return None


def _matrices(arrays: Arrays) -> dict[str, np.ndarray]:
    """Those with several rows that differ, unlike a reshaped bias or a state of zeros."""
    return {name: x for name, x in arrays.items() if x.squeeze().ndim > 1 and x.size and x.min() != x.max()}


def _fit(tensor: Tensor, value: np.ndarray) -> bool:
    return (
        tensor.fingerprint.size == value.size
        and is_fraction(value)
        and bool(limits.precision_of(tensor.dtype))
    )


def _passing_on(original: Original, found: Break, tensor: Tensor) -> list[int]:
    """The calls that hand a tensor on as it is, as dropout does in eval mode, or else its first reader."""
    calls = original.trace.function_calls
    readers = [n for n, call in enumerate(calls) if tensor.file in (x.file for x in call.inputs.values())]
    idle = [n for n in readers if [y.file for y in calls[n].outputs] == [tensor.file]]
    return idle or [n for n in readers if n in found.calls][:1]
