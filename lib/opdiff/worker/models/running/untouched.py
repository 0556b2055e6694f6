"""Call a model as its user does, and keep all that comes of it. The verdict rests on these runs alone."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from ... import failures, measure, nested
from ...packing import packable
from ...tracing.interception import Intercepted
from ...tracing.trace import Tensor
from . import loading, results
from .subject import Manner, Nudge, Subject

Keep = Callable[[Any], Any]  # turns a tensor, or another result, into what a run holds of it


@packable
class Inventory(NamedTuple):
    """What a model holds before it is called."""

    layers: dict  # by path
    held: dict  # its weights, buffers and other Tensors, by their paths
    declared: list  # the paths of the weights and the buffers
    quantised: dict  # the dtype of each layer that keeps its weights packed or as integers, by its path


@packable
class UntouchedRun(NamedTuple):
    """What came of a call in which nothing was hooked or replaced. The first four hold Tensors."""

    outputs: dict  # by their keys
    state: dict  # as a Trace's
    gradients: dict  # under "input.KEY" and "weight.PATH"
    again: dict | None  # the outputs of a second call, if one was made
    has_drawn: bool  # random numbers
    manner: list
    failure: str = ""  # what it raised
    lengths: dict = {}  # noqa: RUF012  of the lists among its outputs, as Tensors, by their keys


def inventory(subject: Subject) -> Inventory:
    """Of the model before any call."""
    weights = {
        nested.joined(x.path, name): y for x in subject.described.values() for name, y in x.weights.items()
    }
    held = {name: weights.get(name) or subject.keep(x) for name, x in subject.held().items()}
    empty = [
        nested.joined(path, name)
        for path, x in subject.layers.items()
        for name in subject.adapter.buffer_names(x)
    ]
    return Inventory(subject.described, held, [*weights, *empty], _quantised(subject))


def _quantised(subject: Subject) -> dict:
    found = {}
    for path, layer in subject.layers.items():
        weights = subject.described[path].weights.values()
        # A FloatFunctional lives beside the quantised layers, and computes in floats.
        if ".quantized." in type(layer).__module__ and "Float" not in type(layer).__name__:
            is_half = str(getattr(getattr(layer, "_packed_params", None), "dtype", "")).endswith("float16")
            found[path] = "float16" if is_half else "int8"
        elif any(x.dtype == "int8" and len(x.shape) > 1 for x in weights):
            found[path] = "int8"
    return {path: x for path, x in found.items() if not path or path.rpartition(".")[0] not in found}


def run(subject: Subject, flows: list | None, twice: bool | None) -> UntouchedRun:
    """With `flows`, the keys of the outputs to go backwards from, it has the gradients too.

    `twice` asks for the outputs of a second call. By default that is made if the first changed the model.
    A model that raises is tried once more, in the manner that it may need.
    """

    def keep(result: Any) -> Tensor:
        return results.kept(subject.store, result, subject.keep)

    usual, failure = subject.manner, ""
    for manner in dict.fromkeys([usual, *([_other_manner(subject)] if flows is None else [])]):
        subject.manner = manner
        try:
            return _run(subject, keep, flows, twice)._replace(manner=list(manner))
        except (Exception, SystemExit) as error:
            if failures.is_own(error):
                raise
            failure = failure or loading.describe(subject.adapter, error)
    subject.manner = usual
    return UntouchedRun({}, {}, {}, None, False, list(usual), failure)


def _other_manner(subject: Subject) -> Manner:
    return subject.manner._replace(casts=True) if subject.wide else subject.manner._replace(grad_mode=True)


def nudged(subject: Subject, flows: list | None, twice: bool, size: float, seeds: list) -> UntouchedRun:
    """How far each element moves, at most, when the weights and the inputs are nudged."""

    def keep(result: Any) -> np.ndarray:
        is_numbers = subject.adapter.is_tensor(result) or isinstance(result, np.ndarray)
        return np.array(subject.adapter.values_of(result) if is_numbers else ())

    centre, reaches = _run(subject, keep, flows, twice)[:4], [{}, {}, {}, {}]  # type: ignore[var-annotated]
    for seed in seeds:
        try:
            moved = _run(subject, keep, flows, twice, Nudge(size, seed))[:4]
        except (Exception, SystemExit) as error:
            if failures.is_own(error):
                raise
            continue  # such as a check that probabilities add up to 1. This draw then excuses nothing
        for before, after, reach in zip(centre, moved, reaches):
            for key, y in (after or {}).items():
                if before and key in before and before[key].shape == y.shape:
                    gaps = measure.gaps_and_scales(before[key], y)[0].astype(
                        y.real.dtype if y.dtype.kind in "fc" else float
                    )
                    reach[key] = np.maximum(reach.get(key, gaps), gaps)
    outputs, state, gradients, again = (
        {k: subject.store.keep(x) for k, x in each.items()} for each in reaches
    )
    return UntouchedRun(outputs, state, gradients, again, False, list(subject.manner))


def functions(subject: Subject) -> tuple[list, list]:
    """The names of the functions that it calls, and the dtypes of their results."""
    names: set[str] = set()
    dtypes: set[str] = set()

    def note(call: Intercepted) -> Any:
        result = call.run()
        if subject.is_in_the_model:
            names.add(call.name)
            dtypes.update(map(subject.adapter.dtype, nested.find(result, subject.adapter.is_tensor).values()))
        return result

    with subject.running(handler=note) as call:
        call()
    return sorted(names), sorted(dtypes)


def _run(
    subject: Subject, keep: Keep, flows: list | None, twice: bool | None, nudge: Nudge | None = None
) -> UntouchedRun:
    adapter = subject.adapter

    def outputs_of(returned: Any) -> dict:
        return {key: keep(result) for key, result in results.flattened(adapter, returned).items()}

    with subject.running(grad=flows is not None, nudge=nudge) as call:
        adapter.seed()
        unused = adapter.random_state()
        returned = call()
        has_drawn = adapter.random_state() != unused
        if flows is not None:
            gradients = _gradients(subject, keep) if subject.backward(returned, flows) else {}
            return UntouchedRun({}, {}, gradients, None, has_drawn, [])
        outputs = outputs_of(returned)
        lengths = {key: keep(np.array(n)) for key, n in results.lengths(adapter, returned).items()}
        state = {name: keep(x) for name, x in subject.held().items() if _is_state(subject, x, nudge)}
        again = None
        if subject.snapshot.has_changed() if twice is None else twice:
            try:
                again = outputs_of(call())
            except (Exception, SystemExit) as error:
                if failures.is_own(error):
                    raise
                again = outputs_of(f"it raises {type(error).__name__}")
        return UntouchedRun(outputs, state, {}, again, has_drawn, [], lengths=lengths)


def _is_state(subject: Subject, tensor: Any, nudge: Nudge | None) -> bool:
    """The call has changed it. A nudge changes every weight, and then those that are trained don't count."""
    if nudge and subject.adapter.needs_gradient(tensor) and tensor.is_leaf:
        return False
    return subject.snapshot.has_other_values(tensor)


def _gradients(subject: Subject, keep: Keep) -> dict:
    """Of each input and weight that needs one. One that gets none has zeros."""
    adapter = subject.adapter
    inputs = {
        nested.joined("input", key): x for key, x in nested.find(subject.fed, adapter.is_tensor).items()
    }
    weights = {nested.joined("weight", name): x for name, x in subject.held().items()}
    found = {}
    for name, x in {**inputs, **weights}.items():
        if adapter.needs_gradient(x) and x.is_leaf:
            is_given = x.grad is not None and adapter.has_values(x.grad)
            found[name] = keep(x.grad if is_given else np.zeros_like(adapter.values_of(x)))
    return found
