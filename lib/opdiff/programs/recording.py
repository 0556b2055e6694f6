"""A recording as the comparison sees it: its models, and their calls in the order in which they began."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..formats.typed import conforms
from ..worker import nested
from ..worker.measure import limits
from ..worker.recording import allowed, events, training_events
from ..worker.recording.events import ModelCall, Origin
from ..worker.recording.reading import RecordingFile, understanding
from ..worker.recording.stream import Damaged, State
from ..worker.tracing import spelling
from ..worker.tracing.trace import FunctionCall, Layer, Tensor, Trace
from .summary import NO_MODEL, STOPPED

_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS, signal.SIGILL)


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a model. Its trace is large, so it is read when it is asked for."""

    recording: "Recording"
    position: int  # of its event
    began: int  # the position of the event that it began with
    about: ModelCall  # without the trace
    has_ended: bool = True  # false if the program died in it, or the recording stopped
    weights: Mapping[str, Tensor] = field(default_factory=dict)  # by path, as they were before the call
    state: Mapping[str, Tensor] = field(default_factory=dict)  # the buffers that it changed, afterwards
    code: int = 0  # the same for calls that ran the same functions, with their layers in the same modes
    precision: str = "float32"  # the narrowest that it computed in
    draws: bool = False  # random numbers
    has_parameters: bool = False  # as against buffers alone

    @property
    def trace(self) -> Trace | None:
        with self.recording.reading():
            return self.recording.file.call(self.position).trace

    @property
    def origin(self) -> Origin:
        return self.about.origin

    @property
    def weight_files(self) -> list[str]:
        """They are equal for calls with bit-identical weights."""
        return [x.file for x in self.weights.values()]

    @property
    def is_learnt_from(self) -> bool:
        """As against a call for validation."""
        return (self.about.model, self.about.nth) in self.recording.learnt_from

    @property
    def has_returned(self) -> bool:
        return self.has_ended and not self.about.failure

    def first_draw(self) -> tuple[FunctionCall | None, Layer]:
        """Of a call that draws: the step, unless it lies inside a fused layer, and its layer."""
        trace = self.trace
        assert trace
        if step := next(filter(is_a_draw, trace.function_calls), None):
            return step, trace.layers[trace.layer_calls[step.layer_call].path]
        return None, next(filter(_holds_a_dropout, trace.layers.values()))

    def inputs(self) -> dict[str, np.ndarray]:
        return {key: self.recording[x] for key, x in self.about.inputs.items()}

    def outputs(self) -> dict[str, np.ndarray]:
        return {key: self.recording[y] for key, y in self.about.outputs.items()}


@dataclass(eq=False)
class RecordedModel:
    calls: list[Call]

    @property
    def name(self) -> str:
        return self.calls[0].about.name

    @property
    def has_weights(self) -> bool:
        return any(call.has_parameters or call.about.untraced or not call.has_ended for call in self.calls)


class Recording:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.label = Path(path).absolute(), os.fspath(path)
        self.lacks: list[tuple[str, str]] = []  # what, and why
        self.exit_code: int | None = None  # of a command that has ended
        self.most_calls = 0  # of each model, as `--calls` gave it
        self.others: list[tuple[int, str]] = []  # the position and the kind of each event of training
        self.learnt_from: set[tuple[str, int]] = set()  # the calls that a backward pass has reached
        with self.reading():
            self.file = RecordingFile(str(self.path))
            self.file.verify()
            with understanding():
                self.calls = self._read()
        if not self.calls:
            reasons = [f"{what}: {why}" for what, why in self.lacks] or [STOPPED.get(self.state, NO_MODEL)]
            raise InputError(f"{self.label}: holds no call of a model: {reasons[0]}")
        self.models = _models(self.calls)

    @property
    def state(self) -> State:
        return self.file.state

    @property
    def crash(self) -> str:
        """The signal by which the program died of its own doing. Empty if it did not."""
        return next((each.name for each in _FAULTS if self.exit_code == -each), "")

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        with self.reading():
            return self.file[tensor]

    def event(self, position: int) -> dict[str, Any]:
        with self.reading():
            return self.file.event(position)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except Damaged as damage:
            raise InputError(f"{self.label}: {damage}") from None

    def _read(self) -> list[Call]:
        calls: dict[tuple[str, int], Call] = {}
        for position, event in self.file.events():
            if event["kind"] in (events.BEGUN, events.CALLED):
                about: ModelCall = event["call"]
                self._require_sound(about)
                key = about.model, about.nth
                began = calls[key].began if key in calls else position
                has_ended = event["kind"] == events.CALLED
                of_trace = _summary(about.trace) if about.trace else {}
                narrow = (about.origin.settings.get(name, "") for name in ("autocast", "precision"))
                own = [y.dtype for y in about.outputs.values()]
                own += ["bfloat16"] * (about.untraced == "quantised")  # int8 has as many digits
                of_trace["precision"] = limits.narrowest([of_trace.get("precision", ""), *narrow, *own])
                # A step that a replay may not run keeps its recorded result, which fits no other input.
                if (trace := about.trace) and not all(
                    allowed.may_call(trace, x) for x in trace.function_calls
                ):
                    about = about._replace(is_closed=False)
                call = Call(self, position, began, about._replace(trace=None), has_ended, **of_trace)
                calls[key] = call
            elif event["kind"] == events.LACKS:
                self.lacks.append((str(event["what"]), str(event["why"])))
            elif event["kind"] == events.STARTED:
                self.most_calls = int(event["calls"])
            elif event["kind"] == events.ENDED:
                self.exit_code = int(event["code"])
            else:
                self.others.append((position, event["kind"]))
                if event["kind"] == training_events.BACKWARD:
                    self.learnt_from |= {(each.model, each.nth) for each in event["record"].outputs}
        return list(calls.values())

    def _require_sound(self, about: ModelCall) -> None:
        """Whatever passes here can be read later without a check."""
        texts = about.model, about.name, about.failure, *about.origin[:6], *about.inputs, *about.outputs
        files = [*about.files, *about.files.values()]
        if not conforms([*texts, *files], list[str]) or not isinstance(about.origin.settings, dict):
            raise TypeError
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in about.files):
            raise ValueError
        weights = about.trace.weights_within("") if about.trace else {}
        state = about.trace.state if about.trace else {}
        for tensor in (*about.inputs.values(), *about.outputs.values()):
            self.file.frame_of(tensor)
        for tensor in (x for x in (*weights.values(), *state.values()) if x.file):
            self.file.frame_of(tensor)


def is_a_draw(call: FunctionCall) -> bool:
    """A dropout that is switched off is none. Attention and recurrent layers may hold a dropout."""
    settings = call.settings
    if "dropout" in call.name or "rrelu" in call.name:
        is_on = settings.get("training", settings.get("train", call.arguments.get("2"))) is not False
        return is_on and settings.get("p", call.arguments.get("1")) != 0
    rate = settings.get("dropout_p", settings.get("dropout"))
    return spelling.draws(call.name) or bool(rate and settings.get("training", call.layer is None))


def _holds_a_dropout(layer: Layer) -> bool:
    return bool(layer.constructor and layer.training and layer.settings.get("dropout"))


def _summary(trace: Trace) -> dict[str, Any]:
    calls = trace.function_calls
    weights = {path: x for path, x in trace.weights_within("").items() if x.file}
    made = (y.dtype for call in calls for y in call.outputs)
    modes = [layer.training for layer in trace.layers.values()]
    return {
        "weights": weights,
        "state": trace.state,
        "has_parameters": any(layer.parameters for layer in trace.layers.values()),
        "code": hash((*modes, *(nested.joined(call.source, call.name) for call in calls))),
        "precision": limits.narrowest([*made, *(x.dtype for x in weights.values())]),
        "draws": any(map(_holds_a_dropout, trace.layers.values())) or any(map(is_a_draw, calls)),
    }


def _models(calls: list[Call]) -> list[RecordedModel]:
    """A model that each worker process loads, or that one line loads again and again, is one model."""
    by_key: dict[str, list[Call]] = {}
    for call in calls:
        by_key.setdefault(call.about.model, []).append(call)
    models: list[RecordedModel] = []
    for own in by_key.values():
        if twin := next((each for each in models if _is_a_copy(each.calls[0], own[0])), None):
            twin.calls = sorted([*twin.calls, *own], key=lambda call: call.began)
        else:
            models.append(RecordedModel(own))
    # Beside a real model, a layer without weights only prepares data or computes a loss.
    return [each for each in models if each.has_weights] or models


def _is_a_copy(first: Call, second: Call) -> bool:
    def content(call: Call) -> object:
        return call.about.name, call.about.files, call.weight_files

    is_called_alike = first.origin.process != second.origin.process or (
        first.origin.source == second.origin.source and not first.weights
    )
    return is_called_alike and content(first) == content(second)
