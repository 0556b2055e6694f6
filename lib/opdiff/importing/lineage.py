"""Which calls of a script's trace each value comes from.

A set of calls is a whole number here, with one bit for each position, since every call has such a set.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..backends import idioms
from ..core import arrays
from ..traces.inputs import array_of
from ..worker import nested
from ..worker.scripts.record import Failure, Held, ScriptCall, ScriptTrace
from ..worker.tracing.spelling import Named, Slot
from ..worker.tracing.store import Store
from ..worker.tracing.trace import NOWHERE

Calls = int


def positions(calls: Calls) -> Iterator[int]:
    """Yields them in their order."""
    return (position for position, bit in enumerate(reversed(f"{calls:b}")) if bit == "1")


def has(calls: Calls, position: int) -> bool:
    return position != NOWHERE and bool(calls >> position & 1)


class Use(NamedTuple):
    """A value as it was just before a call."""

    held: Held
    at: int


def dotted(call: ScriptCall) -> str:
    """Gives the whole name of what a call calls, as far as it is a library's."""
    if not isinstance(call.subject, Named):
        return call.name
    return call.subject.source if call.form == "call" else f"{call.subject.source}.{call.name}"


def slots(outline: Any) -> list[str]:
    return [each.key for each in nested.find(outline, lambda x: isinstance(x, Slot)).values()]


def operands(call: ScriptCall) -> list[Held]:
    """Gives the data that a call is handed, with the owner of a method."""
    return [call.inputs[key] for key in slots([call.subject, call.arguments]) if call.inputs[key].is_data]


def texts(call: ScriptCall) -> list[str]:
    return [each for each in call.arguments.values() if isinstance(each, str) and each]


class Lineage:
    def __init__(self, trace: ScriptTrace, store: Store, size_limit: int) -> None:
        self.trace, self.store, self.size_limit = trace, store, size_limit
        self.calls: list[ScriptCall] = trace.calls
        self.writers_of_files: dict[int, list[int]] = {}  # by the position of a call that reads them
        self._ancestors: list[Calls] = []  # with itself
        self._changers: dict[int, list[int]] = defaultdict(list)  # by memory
        self._users: dict[int, Calls] = defaultdict(int)  # by identity
        self._saves: list[int] = []
        self._frameworks = {backends.framework(name).module: name for name in backends.installable()}
        self.differentiating = self.where(_differentiates)
        self.clearing = self.where(self._clears_a_gradient)
        for position, call in enumerate(self.calls):
            self._add(position, call)
        # A script that computes nothing is about the way in which it changes dtypes.
        self.computing = self.where(_computes) or self.where(_casts)
        self.drawing = self.where(lambda call: idioms.DRAWS.fullmatch(call.name))

    def where(self, test: Callable[[ScriptCall], object]) -> Calls:
        return int("".join("1" if test(call) else "0" for call in reversed(self.calls)) or "0", 2)

    def before(self, position: int) -> Calls:
        """Gives a call, and all that it depends on."""
        return 0 if position == NOWHERE else self._ancestors[position]

    def behind(self, uses: Iterable[Use]) -> Calls:
        """Gives all the calls that these values depend on."""
        found = 0
        for position in (position for use in uses for position in self.writers(use)):
            found |= self.before(position)
        return found

    def writers(self, use: Use) -> list[int]:
        """Lists the call that made a value, and those that have changed it since.

        A weight's values come into a case as an input. So a change of it counts only if training made it,
        or if it is a statistic that the script looks at, after a run of its layer.
        """
        held, changes = use.held, self.changes(use)
        if not held.is_weight or held.made_by == NOWHERE:
            return [held.made_by, *changes]
        is_looked_at = use.at == len(self.calls) or held not in self.calls[use.at].reached
        kept = [each for each in changes if self.trains(each)]
        if is_looked_at and held.tensor and not held.tensor.needs_gradient:  # a run may leave it as it was
            earlier = positions(self._users[held.identity] & (1 << use.at) - 1)
            kept += [each for each in earlier if self._runs(each, held)]
        owner = self.calls[held.made_by].outputs[0]
        of_owner = self.changes(Use(owner, use.at)) if owner.kind == "layer" else []
        return [held.made_by, *sorted({*kept, *of_owner})]

    def changes(self, use: Use) -> list[int]:
        return [each for each in self._changers[use.held.memory] if use.held.made_by < each < use.at]

    def trains(self, position: int) -> bool:
        return bool(self.before(position) & self.differentiating)

    def implied(self, position: int) -> list[int]:
        """Lists the calls that one depends on through files and gradients, which it is not handed."""
        return [*self.writers_of_files.get(position, ()), *self._gradient_writers(position)]

    def uses(self, position: int) -> list[Use]:
        call = self.calls[position]
        return [Use(each, position) for each in (*call.inputs.values(), *call.reached)]

    def framework(self, call: ScriptCall) -> str:
        """Gives the framework that works in a call, if one does."""
        root = call.subject.source.partition(".")[0] if isinstance(call.subject, Named) else ""
        held = (each.framework for each in (*call.outputs, *call.inputs.values(), *call.reached))
        return self._frameworks.get(root) or next(filter(None, held), "")

    def failure(self, use: Use) -> Failure | None:
        return self.calls[use.held.made_by].failure if use.held.kind == "failed" else None

    def array(self, held: Held) -> np.ndarray:
        assert held.tensor
        arrays.require_fits(held.tensor.fingerprint.size, self.size_limit)
        return array_of(self.store, held.tensor)

    def _add(self, position: int, call: ScriptCall) -> None:
        if saved := self._files_read(call):
            self.writers_of_files[position] = saved
        ancestors = 1 << position | self.behind(self.uses(position))
        for each in self.implied(position):
            # `x.grad.zero_()` reads what earlier passes left, but nothing of that gets through it.
            is_wiping = has(self.clearing, each) and self.calls[each].name == "zero_"
            ancestors |= 1 << each if is_wiping else self._ancestors[each]
        self._ancestors.append(ancestors)
        for held in (*call.inputs.values(), *call.reached):
            self._users[held.identity] |= 1 << position
        is_a_save = bool(idioms.WRITES.fullmatch(call.name))
        buffers = [x.memory for x in call.inputs.values() if is_a_save and self._is_a_buffer(x)]
        for memory in (*call.changed, *buffers):
            self._changers[memory].append(position)
        if is_a_save and texts(call):
            self._saves.append(position)

    def _is_a_buffer(self, held: Held) -> bool:
        return held.made_by != NOWHERE and self.calls[held.made_by].name == "BytesIO"

    def _files_read(self, call: ScriptCall) -> list[int]:
        """Finds the latest save of each file that a call names. Paddle's saves leave out the suffix."""
        found = []
        for text in () if idioms.PRINTS.fullmatch(call.name) else texts(call):
            names = {text, os.path.splitext(text)[0]}
            saves = [x for x in self._saves if names.intersection(texts(self.calls[x]))]
            if saves and dotted(self.calls[saves[-1]]) != dotted(call):  # which would write it anew
                found.append(saves[-1])
        return found

    def _gradient_writers(self, position: int) -> list[int]:
        call = self.calls[position]
        if not idioms.READS_GRADIENTS.fullmatch(call.name) or _differentiates(call) or call.form == "set":
            return []
        earlier, found = (1 << position) - 1, set()
        for held in (each for each in (*call.inputs.values(), *call.reached) if each.kind == "tensor"):
            users = self._users[held.identity]
            clearings = [x for x in positions(self.clearing & earlier) if self._ancestors[x] & users][-1:]
            passes = (
                x for x in positions(self.differentiating & earlier) if self.calls[x].name == "backward"
            )
            found |= {x for x in passes if self._ancestors[x] & users and [x] > clearings}
            found.update(clearings)
        return sorted(found)

    def _clears_a_gradient(self, call: ScriptCall) -> bool:
        subject = call.inputs.get("subject")
        if call.name == "zero_" and subject and subject.made_by != NOWHERE:
            return self.calls[subject.made_by].name in ("grad", "data")
        return bool(idioms.CLEARS_GRADIENTS.fullmatch(call.name)) or (call.form, call.name) == ("set", "grad")

    def _runs(self, position: int, weight: Held) -> bool:
        call = self.calls[position]
        is_reached = any(each.identity == weight.identity for each in call.reached)
        is_called = call.form == "call" and "subject" in call.inputs
        return is_reached and (is_called or any(each.is_data for each in call.outputs))


def converts(call: ScriptCall) -> bool:
    """Whether a call only gives data another form."""
    return call.name in idioms.CONVERTS or bool(idioms.MAKES.fullmatch(call.name))


def _casts(call: ScriptCall) -> bool:
    made = [each for each in call.outputs if each.kind == "tensor"]
    return converts(call) and len({x.tensor.dtype for x in (*operands(call), *made) if x.tensor}) > 1


def _differentiates(call: ScriptCall) -> bool:
    return call.name in idioms.DIFFERENTIATES and call.form in ("call", "method")


def _computes(call: ScriptCall) -> bool:
    """Whether a call computes data, as against making, drawing, reading or converting it."""
    if converts(call) or idioms.DRAWS.fullmatch(call.name) or idioms.READS.fullmatch(call.name):
        return bool(call.failure)
    if call.name in idioms.MARKS or any(each.kind == "layer" for each in call.outputs):
        return False
    changes_data = any(x.is_data and x.memory in call.changed for x in (*call.inputs.values(), *call.reached))
    gives_data = any(each.is_data for each in call.outputs)
    return gives_data or changes_data or _differentiates(call) or bool(call.failure)
