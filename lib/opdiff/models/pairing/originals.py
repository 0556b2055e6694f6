"""The side that the file is held against. It is recorded once, as a trace with all its values."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import InputError, OwnFailure
from ...formats.saved.trace import trace_of
from ...traces import slices
from ...worker import measure
from ...worker.measure import limits
from ...worker.models.running.results import OBJECT, TEXT
from ...worker.models.running.subject import Manner
from ...worker.nested import joined
from ...worker.packing import packed
from ...worker.tracing.store import Store
from ...worker.tracing.trace import NOWHERE, FunctionCall, Tensor, Trace
from ..exports import saved
from ..exports.probes import Arrays
from ..request.given import InputsRejected, Request
from ..verdict.hosting import ModelSide, has_died
from . import offsets
from .pieces import SavedSide

_SAME_SUMS = 1e-9  # what summing in another order does to a fingerprint


class NotRun(Exception):
    """A side's target is not available, or its run was killed or out of time."""


class Substitute(NamedTuple):
    tensor: Tensor
    values: np.ndarray  # to go on with in its place


class Original(ABC):
    """Calls are named by their positions in the trace. Equal tensors share a `file`, and count as one."""

    trace: Trace  # once `record` has run
    ends: Mapping[str, Tensor]  # the outputs of that run, by their keys

    def __init__(self, label: str, store: Store) -> None:
        self.label, self.store = label, store
        self.version: str | None = None
        self.precision = "float32"
        self.uncompared: Sequence[str] = ()  # outputs that are no numbers
        self.changed: Sequence[str] = ()  # the buffers that a call changes

    @abstractmethod
    def untouched(self) -> dict[str, Tensor]:
        """The outputs, by their keys."""

    @abstractmethod
    def movements(self, key: str, size: float) -> Iterator[np.ndarray]:
        """How far a nudge moves each element of an output, in one draw after another."""

    @abstractmethod
    def record(self, evaluate: bool = False) -> None:
        """With `evaluate`, a live model is put into eval mode for this run and for its substitutions."""

    @abstractmethod
    def weights(self, position: int) -> dict[str, np.ndarray]:
        """Those that a call reads, by the names that the user knows."""

    @abstractmethod
    def errors_with(self, substitutes: Sequence[Substitute], keys: Sequence[str]) -> list[float | None]:
        """The error of these outputs with each substitute alone. None where that could not be run."""

    @abstractmethod
    def text(self, position: int) -> str:
        """A call as source text."""

    def source(self, position: int) -> str:
        call = self.trace.function_calls[position]
        return call.source if call.layer is None else self.trace.layer_calls[call.layer_call].source

    def node(self, position: int) -> str:
        """A call's name in a list of costs."""
        return self.layer(position)

    def layer(self, position: int) -> str:
        return self.trace.layer_calls[self.trace.function_calls[position].layer_call].path

    def layer_around(self, positions: Sequence[int]) -> str:
        """The innermost layer within which all these calls are made."""

        def outwards(position: int) -> Iterator[int]:
            call = self.trace.function_calls[position].layer_call
            while call != NOWHERE:
                yield call
                call = self.trace.layer_calls[call].parent

        common = set.intersection(*(set(outwards(n)) for n in positions))
        return self.trace.layer_calls[max(common)].path

    def kind(self, position: int) -> str:
        """A function's name, or a layer's class."""
        call = self.trace.function_calls[position]
        return call.name if call.layer is None else self.trace.layers[call.layer].kind

    def tensors(self) -> list[Tensor]:
        """Each that has values, once, as it was first made."""
        root, calls = self.trace.layer_calls[0], self.trace.function_calls
        weights = {weight.number for weight in self.trace.weights_within("").values()}
        found = [
            *root.inputs.values(),
            *(x for call in calls for x in (*call.inputs.values(), *call.outputs)),
        ]
        first: dict[str, Tensor] = {}
        for tensor in (*found, *self.ends.values()):
            if tensor.file and tensor.number not in weights:
                first.setdefault(tensor.file, tensor)
        return list(first.values())

    def leading_to(self, tensors: Iterable[Tensor], known: Collection[str]) -> list[int]:
        """The calls that compute these tensors from those whose files are known, in order."""
        found, open_tensors = set(), list(tensors)
        while open_tensors:
            tensor = open_tensors.pop()
            if tensor.file not in known and tensor.made_by != NOWHERE and tensor.made_by not in found:
                found.add(tensor.made_by)
                open_tensors += self.trace.function_calls[tensor.made_by].inputs.values()
        return sorted(found)

    def only_moves(self, position: int) -> bool:
        """Whether a call gives the values that it got, in any order, or nothing but integers."""
        call = self.trace.function_calls[position]
        fractions = [y for y in call.outputs if y.file and limits.precision_of(y.dtype)]
        return all(any(has_same_values(x, y) for x in call.inputs.values()) for y in fractions)


def has_same_values(a: Tensor, b: Tensor) -> bool:
    """In any order."""
    return a.fingerprint.matches(b.fingerprint, _SAME_SUMS)


class LiveOriginal(Original):
    """A model that a worker builds from its code, or that lives in this process."""

    def __init__(self, request: Request, index: int, folder: Path) -> None:
        self.side = ModelSide(request, index, folder)
        super().__init__(self.side.model.label, self.side.store)
        self.layers: Mapping[str, Any] = {}  # as they were built
        self._nudges: dict[tuple[float, int], Mapping[str, Tensor]] = {}
        self._evaluate = False

    def untouched(self) -> dict[str, Tensor]:
        self._ask("run", name="untouched", wide=False, flows=None, twice=False)
        run, inventory = self.store.read("untouched"), self.store.read(f"inventory-{self.side.index}")
        if run.failure:
            raise InputsRejected(f"{self.side}: it raises on these inputs: {run.failure}")
        self.side.manner, self.version, self.layers = Manner(*run.manner), self.side.version, inventory.layers
        self.precision = limits.narrowest(x.dtype for x in inventory.held.values())
        self.changed = [name for name in run.state if name in inventory.declared]
        self.uncompared = [key for key, y in run.outputs.items() if y.dtype in (TEXT, OBJECT)]
        return {key: y for key, y in run.outputs.items() if key not in self.uncompared}

    def movements(self, key: str, size: float) -> Iterator[np.ndarray]:
        stop = 0
        while stop < limits.DRAWS:
            start, stop = stop, 2 * stop or 1
            if (size, start) not in self._nudges:
                self._ask(
                    "nudge", name="nudge", flows=None, twice=False, size=size, seeds=[*range(start, stop)]
                )
                self._nudges[size, start] = self.store.read("nudge").outputs
            if moved := self._nudges[size, start].get(key):
                yield self.store[moved]

    def record(self, evaluate: bool = False) -> None:
        self._evaluate = evaluate
        try:
            self._ask("exports.against_file.record", evaluate=evaluate)
        except (InputError, OwnFailure) as error:  # it ran before, so it minds being watched
            raise NotRun(str(error)) from None
        self.trace = self.store.read("trace")
        self.ends = self.trace.layer_calls[0].outputs

    def weights(self, position: int) -> dict[str, np.ndarray]:
        call = self.trace.function_calls[position]
        if call.layer is not None:
            held = {joined(call.layer, name): x for name, x in self.trace.weights_within(call.layer).items()}
        else:
            held = {self._names[x.number]: x for x in self._sources(call) if x.number in self._names}
        return {name: self.store[x] for name, x in held.items() if x.file and limits.precision_of(x.dtype)}

    def errors_with(self, substitutes: Sequence[Substitute], keys: Sequence[str]) -> list[float | None]:
        pairs = [[each.tensor, self.store.keep(each.values)] for each in substitutes]
        ends = {key: self.ends[key] for key in keys}
        step = "exports.against_file.substituted"
        self._ask(step, pairs=packed(pairs), ends=packed(ends), evaluate=self._evaluate)
        return list(self.store.read("errors"))

    def text(self, position: int) -> str:
        call = self.trace.function_calls[position]
        if call.layer is not None:
            return slices.constructor(self.trace.layers[call.layer])
        return slices.shown(call, lambda key: "x")

    @cached_property
    def _names(self) -> dict[int, str]:
        return {weight.number: name for name, weight in self.trace.weights_within("").items()}

    def _sources(self, call: FunctionCall) -> Iterator[Tensor]:
        """Its inputs, each as it was before it was transposed or reshaped."""
        for tensor in call.inputs.values():
            while tensor.made_by != NOWHERE and self.only_moves(tensor.made_by):
                if not (read := self.trace.function_calls[tensor.made_by].inputs):
                    break
                tensor = next(iter(read.values()))
            yield tensor

    def _ask(self, step: str, **arguments: Any) -> None:
        reply = self.side.ask(step, **arguments)
        if has_died(reply) and step == "run":
            raise InputError(f"{self.side}: it crashes on these inputs: {reply.detail}")
        if reply.status in ("error", "unsupported") and not reply.has_exited:
            raise OwnFailure(f"while it ran {self.side}, in {self.store.folder}: {reply.detail}")
        if reply.status != "ok":
            raise NotRun(reply.detail)


class SavedOriginal(Original):
    """Another file. Its trace has one call for each operator."""

    def __init__(self, side: SavedSide, store: Store) -> None:
        super().__init__(side.label, store)
        self.side, self.precision = side, side.precision
        self.values: dict[str, np.ndarray] = {}  # by the file's names
        self._names = {side.model.name(value): value for value in side.model.outputs}
        self._nudges: dict[tuple[float, int], Arrays] = {}
        self._outputs: Arrays = {}
        self._steps = {each: n for n, step in enumerate(side.steps) for each in step.operators}

    def untouched(self) -> dict[str, Tensor]:
        outcome = self.side.untouched()
        self.version = outcome.version
        if outcome.status in ("error", "unsupported") or outcome.faulted:
            raise InputError(f"{self.label} does not run on {self.side.target}: {outcome.detail}")
        if not outcome.ok:
            raise NotRun(outcome.detail)
        self._outputs = dict(zip(self._names, outcome.outputs.values(), strict=False))
        return {key: self.store.keep(y) for key, y in self._outputs.items()}

    def movements(self, key: str, size: float) -> Iterator[np.ndarray]:
        program = self.side.program
        for seed in range(limits.DRAWS):
            if (size, seed) not in self._nudges:
                moved = program.nudged(program.all, self.side.inputs, 0, size, seed)
                self._nudges[size, seed] = dict(zip(self._names, moved, strict=False))
            y = self._nudges[size, seed].get(key)
            if y is not None and y.shape == self._outputs[key].shape:
                yield measure.gaps_and_scales(self._outputs[key].reshape(-1), y.reshape(-1))[0]

    def record(self, evaluate: bool = False) -> None:
        side = self.side
        made = side.inputs | side.run(side.needed(side.model.outputs, side.inputs), side.inputs)
        for outcome in side.failures.values():
            raise NotRun(outcome.detail)
        kept = {value: self.store.keep(x) for value, x in made.items()}
        self.values = {value: self.store[tensor] for value, tensor in kept.items()}
        self.trace = trace_of(side.model, kept)
        self.ends = self.trace.layer_calls[0].outputs

    def value(self, tensor: Tensor) -> str:
        """The file's name for a tensor of the trace."""
        if tensor.made_by == NOWHERE:
            given = zip(self.side.model.inputs, self.trace.layer_calls[0].inputs.values(), strict=True)
            return next(value for value, x in given if x.number == tensor.number)
        numbers = [y.number for y in self.trace.function_calls[tensor.made_by].outputs]
        return self.side.model.operators[tensor.made_by].outputs[numbers.index(tensor.number)]

    def weights(self, position: int) -> dict[str, np.ndarray]:
        model = self.side.model
        if (step := self._steps.get(model.operators[position])) is None:
            return {}
        constants = self.side.constants((step,), self.values)
        return {self._weight_name(value): x for value, x in constants if limits.precision_of(x.dtype)}

    def errors_with(self, substitutes: Sequence[Substitute], keys: Sequence[str]) -> list[float | None]:
        ends = [self._names[key] for key in keys]
        changes = [(self.value(each.tensor), each.values) for each in substitutes]
        return offsets.errors(self.side, self.values, changes, ends)

    def text(self, position: int) -> str:
        return saved.spelt(self.side.program, self.side.model.operators[position])

    def source(self, position: int) -> str:
        step = self._steps.get(self.side.model.operators[position])
        name = self.side.model.path.name
        return name if step is None else f"{name}, {self.side.program.numbers((step,))}"

    def node(self, position: int) -> str:
        operator = self.side.model.operators[position]
        return operator.name or operator.layer or operator.outputs[0]

    def _weight_name(self, value: str) -> str:
        """A constant is named after the one weight that it is made of, as a reshaped bias is."""
        model = self.side.model
        read = (x for each in self.side.program.cut((), {}, [value]).operators for x in each.inputs)
        sources = [x for x in read if x in model.weights and x not in model.constants] or [value]
        return model.name(sources[0] if len(sources) == 1 else value)
