"""One recording's training, arranged for comparing: its backward passes, and each parameter's updates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ...worker.measure import CHUNK, limits
from ...worker.recording.training_events import BackwardPass, ClipCall, LossCall, OptimizerStep, ParameterStep
from ...worker.tracing.trace import Tensor
from . import dialects

_GLANCED = 64  # elements, which mostly settle whether a gradient is all zeros
_FRAMEWORKS_CLIPS = ("ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue")


class Key(NamedTuple):
    """A parameter. One that no recorded model holds has an empty model, and a number for its path."""

    model: str
    path: str

    @property
    def name(self) -> str:
        return self.path if self.model else f"parameter {self.path} outside the models"

    @property
    def layer(self) -> str:
        return self.path.rpartition(".")[0]


class StoredTensor(NamedTuple):
    """A tensor of the recording. Two are equal if their values are."""

    file: str
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, tensor: Tensor) -> "StoredTensor":
        return cls(tensor.file, tuple(tensor.shape), tensor.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def precision(self) -> str:
        return limits.precision_of(self.dtype) or "float32"


Reader = Callable[[StoredTensor, int, int], np.ndarray]  # of a tensor: so many elements, from that one on


class LossInput(NamedTuple):
    """An output of a model's call that the loss was computed from."""

    model: str
    nth: int
    key: str
    value: StoredTensor
    gradient: StoredTensor


class CalledClip(NamedTuple):
    """A call of the framework's function that clips."""

    kind: Literal["global", "value"]
    limit: float
    order: float
    members: frozenset[Key]


@dataclass(eq=False)
class Backward:
    step: int  # the number of the update that comes next
    source: str
    loss: float | None  # without the loss scale
    precision: str
    scale: float
    calls: Sequence[LossCall]
    outputs: Sequence[LossInput]
    gradients: Mapping[Key, StoredTensor]
    carried: Mapping[Key, StoredTensor]  # the gradients that were there before it
    used: frozenset[Key]  # those of the carried gradients that an update had used already
    reached: frozenset[Key]  # whose gradient it has added to
    frozen: frozenset[Key]
    shared: Sequence[Sequence[Key]]


@dataclass(eq=False)
class Update:
    """One step of one optimizer, or one change of the weights by hand."""

    step: int
    source: str
    backward: Backward | None  # the latest
    optimizer: int = -1
    name: str = ""
    kind: str = ""
    clip_calls: Sequence[CalledClip] = ()
    is_skipped: bool = False
    pending_scale: float = 1.0
    moves: dict[Key, "Move"] = field(default_factory=dict)

    @property
    def scale(self) -> float:
        return self.backward.scale if self.backward else 1.0

    @property
    def is_by_hand(self) -> bool:
        """Then the gradients that it used were not seen, and are taken to be those that `backward` left."""
        return self.optimizer < 0

    @property
    def has_unknown_clip(self) -> bool:
        stated = (move.settings.get("grad_clip") for move in self.moves.values())
        return any(isinstance(clip, dict) and clip.get("kind") not in _FRAMEWORKS_CLIPS for clip in stated)

    def gradient(self, key: Key) -> StoredTensor | None:
        """As `backward` left it."""
        return self.backward.gradients.get(key) if self.backward else None


@dataclass(eq=False, slots=True)
class Move:
    """What one update did to one parameter."""

    update: Update
    before: StoredTensor
    after: StoredTensor
    entering: StoredTensor | None  # the gradient that the optimizer was given
    passes: int  # the backward passes that added to that gradient
    group: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    state: Mapping[str, StoredTensor] | None = None  # the optimizer's. None if it is what the last step left
    steps_taken: int | None = None  # as that state says

    @property
    def is_fresh(self) -> bool:
        """Whether the optimizer starts here with no memory."""
        return self.state is not None and (not self.state or self.steps_taken == 0)


class TrainingRun:
    """It ends with the first backward pass whose loss is not finite, since nothing after that says more."""

    def __init__(self, records: Iterable[BackwardPass | OptimizerStep], read: Reader) -> None:
        self._read, self.framework = read, ""
        self.backwards: list[Backward] = []
        self.moves: dict[Key, list[Move]] = {}
        self.parameters: set[Key] = set()
        self.steps, self.ends_in_nan = 0, False
        self._passes: Counter[Key] = Counter()
        self._used: set[Key] = set()  # whose gradient an update has used, and nothing has cleared since
        self._by_hand: dict[Key, StoredTensor] = {}
        self._pending: list[Backward] = []  # since the last update
        self._with_gradient: set[Key] = set()
        self._holds_any: dict[StoredTensor, bool] = {}
        self._peaks: dict[StoredTensor, float] = {}
        self._own_keys: dict[Key, Key] = {}
        for record in records:
            self.framework = record.framework
            if isinstance(record, BackwardPass):
                self._add_backward(record)
            elif not self._add_step(record):
                self.ends_in_nan = True
                break

    def part(self, stored: StoredTensor, start: int, size: int) -> np.ndarray:
        """Some of its elements, in a row. Those of 16 bits come as float32."""
        values = self._read(stored, start, max(0, min(size, stored.size - start)))
        return values.astype(np.float32) if values.dtype == np.float16 else values

    def values(self, stored: StoredTensor | Tensor) -> np.ndarray:
        stored = stored if isinstance(stored, StoredTensor) else StoredTensor.of(stored)
        return self.part(stored, 0, stored.size).reshape(stored.shape)

    def holds_any(self, stored: StoredTensor | None) -> bool:
        """Whether it is there, and is not all zeros."""
        if stored and stored not in self._holds_any:
            first = self.part(stored, 0, _GLANCED).any()
            parts = (self.part(stored, start, CHUNK) for start in range(0, stored.size, CHUNK))
            self._holds_any[stored] = bool(first) or any(part.any() for part in parts)
        return bool(stored and self._holds_any[stored])

    def is_finite(self, stored: StoredTensor) -> bool:
        return all(
            np.isfinite(self.part(stored, start, CHUNK)).all() for start in range(0, stored.size, CHUNK)
        )

    def peak(self, stored: StoredTensor) -> float:
        if stored not in self._peaks:
            self._peaks[stored] = float(np.abs(self.values(stored)).max(initial=0))
        return self._peaks[stored]

    def differ(self, first: StoredTensor, second: StoredTensor) -> bool:
        return first != second and not np.array_equal(self.values(first), self.values(second), equal_nan=True)

    def own_key(self, key: Key) -> Key:
        """A parameter that several layers share goes by the first of its keys."""
        return self._own_keys.get(key, key)

    def passes_in(self, step: int) -> int:
        return sum(backward.step == step for backward in self.backwards)

    def gets_gradient(self, key: Key) -> bool:
        return key in self._with_gradient

    def is_trained(self, key: Key) -> bool:
        return key in self.moves and self.gets_gradient(key)

    def _add_backward(self, record: BackwardPass) -> None:
        weights = _by_key(record.weights)
        self._add_update_by_hand(weights, list(map(_clipped, record.clips)))
        gradients, carried = _by_key(record.gradients), _by_key(record.carried)
        reached = [key for key, x in gradients.items() if x != carried.get(key) and self.holds_any(x)]
        loss = float(self.values(record.loss).item()) / record.scale if record.loss else None
        backward = Backward(
            self.steps,
            record.source,
            None if record.scale != 1 and math.isinf(loss or 0) else loss,  # the scale may have overflowed it
            StoredTensor.of(record.loss).precision if record.loss else "float32",
            record.scale,
            record.calls,
            [
                LossInput(x.model, x.nth, x.key, StoredTensor.of(x.value), StoredTensor.of(x.gradient))
                for x in record.outputs
            ],
            gradients,
            carried,
            frozenset(key for key in carried if key in self._used),
            frozenset(reached),
            frozenset(Key(*key) for key in record.frozen),
            [[Key(*key) for key in keys] for keys in record.shared],
        )
        for key in gradients.keys() - carried.keys():  # it was cleared
            self._passes[key] = 0
            self._used.discard(key)
        self._passes.update(reached)
        self._with_gradient.update(reached)
        self._own_keys.update({key: keys[0] for keys in backward.shared for key in keys})
        self.parameters.update(gradients, backward.frozen, (Key(*key) for key in record.unreached))
        self.backwards.append(backward)
        self._pending.append(backward)
        self._by_hand = weights

    def _add_update_by_hand(self, weights: Mapping[Key, StoredTensor], clips: Sequence[CalledClip]) -> None:
        known = {key: before for key, before in self._by_hand.items() if key in weights}
        if any(weights[key] != before for key, before in known.items()):
            backward = self.backwards[-1]
            update = Update(0, backward.source, backward, clip_calls=clips)
            for key, before in known.items():
                if weights[key] != before or key in self.moves:
                    state: Mapping[str, StoredTensor] | None = None if key in self.moves else {}
                    gradient = backward.gradients[key]
                    update.moves[key] = Move(
                        update, before, weights[key], gradient, self._passes[key], state=state
                    )
            self._add_update(update)

    def _add_step(self, record: OptimizerStep) -> bool:
        """False if the run has gone to NaN."""
        backward = self.backwards[-1] if self.backwards else None
        if backward and not record.is_skipped and not math.isfinite(backward.loss or 0):
            return False
        about = record.optimizer, record.name, record.kind, list(map(_clipped, record.clips))
        update = Update(0, record.source, backward, *about, record.is_skipped, record.pending_scale)
        for step in record.parameters:
            update.moves[Key(*step.key)] = self._move(update, step, record.settings[step.settings])
            self._by_hand.pop(Key(*step.key), None)
        self._add_update(update)
        return True

    def _move(self, update: Update, step: ParameterStep, settings: Mapping[str, Any]) -> Move:
        entering = StoredTensor.of(step.entering) if step.entering else None
        weights = StoredTensor.of(step.before), StoredTensor.of(step.after)
        move = Move(update, *weights, entering, self._passes[Key(*step.key)], step.group, settings)
        if step.state is not None:
            move.state = {name: StoredTensor.of(x) for name, x in step.state.items() if isinstance(x, Tensor)}
            numbers = {name: self.values(x).item() for name, x in move.state.items() if x.size == 1}
            move.steps_taken = dialects.steps_taken({**step.state, **numbers}, settings)
        return move

    def _add_update(self, update: Update) -> None:
        """Its step is the number of updates that its parameters have had, so several optimizers share one."""
        update.step = max((len(self.moves.get(key, ())) for key in update.moves), default=0)
        for key, move in update.moves.items():
            self.moves.setdefault(key, []).append(move)
            self.parameters.add(key)
            self._used.add(key)
            self._passes[key] = 0
        for backward in self._pending:
            backward.step = update.step
        self._pending, self.steps = [], max(self.steps, update.step + 1)


def _by_key(tensors: Mapping[tuple[str, str], Tensor]) -> dict[Key, StoredTensor]:
    return {Key(*key): StoredTensor.of(tensor) for key, tensor in tensors.items()}


def _clipped(call: ClipCall) -> CalledClip:
    members = frozenset(Key(*key) for key in call.members)
    return CalledClip("value" if "value" in call.function else "global", call.limit, call.order, members)
