"""The steps that copying weights needs of a model: the order in which it uses them, and its checkpoint."""

from __future__ import annotations

import os
from typing import Any, Callable, NamedTuple

from .. import failures, nested
from ..packing import packable
from ..tracing.interception import Intercepted
from .running import loading
from .running.subject import Subject


@packable
class WeightUses(NamedTuple):
    """A model's weights, and how one call used them. A weight is known by its path."""

    layers: dict  # by path
    turns: dict  # for each weight that the call used, how many others were used before it
    inputs: dict  # for each such weight, a number that is equal where they met the very same tensor
    owners: dict  # for each weight, the first path of that very tensor, which differs if weights are tied
    saved: list  # the weights that a checkpoint holds
    failure: str  # what the call raised. Then the later weights have no turn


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

    def note(paths: list[str], arguments: Any) -> None:
        tensors = nested.find(arguments, adapter.is_tensor).values()
        for path in paths:
            if path not in turns:
                turns[path], met[path] = len(turns), next((x for x in tensors if id(x) not in owners), None)

    def observe(path: str, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        if path and subject.described[path].is_leaf:
            note([nested.joined(path, name) for name in subject.described[path].weights], arguments)
        return proceed(arguments)

    def handle(call: Intercepted) -> Any:
        arguments, result = (call.args, call.kwargs), call.run()
        if subject.is_in_the_model and nested.find(result, adapter.is_tensor):
            given = nested.find(arguments, adapter.is_tensor).values()
            note([owners[id(x)] for x in given if id(x) in owners], arguments)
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
