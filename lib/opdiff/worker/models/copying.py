"""The steps that copying weights needs of a model: the order in which it uses them, and its checkpoint."""

from __future__ import annotations

import os
import weakref
from typing import Any, Callable, Iterable, NamedTuple

from .. import failures, nested
from ..packing import packable
from ..tracing.fingerprints import fingerprint
from ..tracing.interception import Intercepted
from .running import loading
from .running.subject import Subject


@packable
class WeightUses(NamedTuple):
    """A model's weights, and how one call used them. A weight is known by its path."""

    layers: dict  # by path
    turns: dict  # for each weight that the call used, how many others were used before it
    inputs: dict  # for each such weight, a number that is equal where they met the very same tensor
    upstream: dict  # for each such weight, the turns that its input depends on, as the bits of a number
    feeds: dict  # the Fingerprint of its input, if that depends on no weight
    owners: dict  # for each weight, the first path of that very tensor, which differs if weights are tied
    saved: list  # the weights that a checkpoint holds
    failure: str  # what the call raised. Then the later weights have no turn


class _Lineage:
    """The turns of the weights that each tensor was computed from, as the bits of a number."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Callable[[], Any], int]] = {}

    def has(self, tensor: Any) -> bool:
        return id(tensor) in self._known and self._known[id(tensor)][0]() is tensor

    def of(self, tensors: Iterable[Any]) -> int:
        bits = 0
        for tensor in filter(self.has, tensors):
            bits |= self._known[id(tensor)][1]
        return bits

    def add(self, tensor: Any, bits: int) -> None:
        bits |= self.of([tensor])
        try:
            self._known[id(tensor)] = weakref.ref(tensor), bits
        except TypeError:  # the tensors of old releases have no weak references
            self._known[id(tensor)] = (lambda: tensor), bits


def uses_name(side: int) -> str:
    return f"uses-{side}"


def weight_uses(subject: Subject) -> dict:
    """Store its WeightUses. A layer may go straight to a kernel, and a function may take a layer's weight."""
    adapter = subject.adapter
    weights = {
        nested.joined(path, name): x
        for path, layer in subject.layers.items()
        for name, x in adapter.weights(layer).items()
    }
    owners = {id(x): path for path, x in reversed(list(weights.items()))}
    turns: dict[str, int] = {}
    met: dict[str, Any] = {}  # the tensors themselves, so that no identity is used twice

    upstream: dict[str, int] = {}
    feeds: dict[str, Any] = {}
    lineage = _Lineage()
    is_reading = False  # then the calls of functions are ours, and not the model's

    def tensors_in(value: Any) -> list:
        return list(nested.find(value, adapter.is_tensor).values())

    def note(paths: list[str], arguments: Any) -> int:
        """Note a use of these weights, and give the lineage of what comes of it."""
        nonlocal is_reading
        tensors = [x for x in tensors_in(arguments) if id(x) not in owners]
        bits = before = lineage.of(tensors)
        for path in paths:
            if path not in turns:
                turns[path], met[path], upstream[path] = len(turns), next(iter(tensors), None), before
                is_reading = True
                if tensors and not before and adapter.has_values(tensors[0]):
                    feeds[path] = fingerprint(adapter.values_of(tensors[0]))
                is_reading = False
            bits |= 1 << turns[path]
        return bits

    def observe(path: str, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        layer = subject.described[path]
        is_leaf = bool(path) and layer.is_leaf
        bits = note([nested.joined(path, name) for name in layer.weights if is_leaf], arguments)
        result = proceed(arguments)
        for y in tensors_in(result):
            if is_leaf or not lineage.has(y):
                lineage.add(y, bits)
        return result

    def handle(call: Intercepted) -> Any:
        arguments, result = (call.args, call.kwargs), call.run()
        made = tensors_in(call.args[0] if call.name.endswith("__setitem__") else result)
        if subject.is_in_the_model and made and not is_reading:
            bits = note([owners[id(x)] for x in tensors_in(arguments) if id(x) in owners], arguments)
            for y in made:
                lineage.add(y, bits)
        return result

    failure = ""
    try:
        with subject.running(observer=observe, handler=handle) as call:
            call()
    except (Exception, SystemExit) as error:
        if failures.is_own(error):
            raise
        failure = loading.describe(adapter, error)
    in_checkpoint = {id(x) for x in adapter.state_dict(subject.model).values()}
    uses = WeightUses(
        subject.described,
        turns,
        {path: id(x) for path, x in met.items() if x is not None},
        upstream,
        feeds,
        {path: owners[id(x)] for path, x in weights.items()},
        [path for path, x in weights.items() if id(x) in in_checkpoint],
        failure,
    )
    subject.store.write(uses_name(subject.store.side), uses)
    return {}


def checkpoint(subject: Subject) -> dict:
    """Save the model's weights in its framework's format. The answer has the file's name in the store."""
    name = f"weights{subject.adapter.checkpoint_suffix}"
    subject.adapter.save_weights(subject.model, os.path.join(subject.store.folder, name))
    return {"file": name}


STEPS = (weight_uses, checkpoint)
