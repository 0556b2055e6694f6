"""The steps that measure a model in lower precision: each layer's own error, its cost, and the cure."""

from __future__ import annotations

import math
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from .. import failures, nested
from ..measure import limits, relative_error
from ..packing import packable, unpacked
from ..tracing.interception import Intercepted
from ..tracing.trace import Layer, Trace
from .running import results
from .running.subject import Subject
from .search import pairing
from .search.plan import Plan
from .search.replay import Replay

REPORT, DIFFERENCES = "narrow-report", "narrow-differences"  # documents in the store
UNPACKED = "narrow-unpacked"  # another
SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126}


@packable
class Spill(NamedTuple):
    """A function whose result does not fit its short dtype."""

    is_overflow: bool
    function: str
    source: str
    largest: float  # of the values that are lost


@packable
class NarrowReport(NamedTuple):
    """One replay in which every paired layer got the baseline's inputs."""

    calls: list  # the narrow model's LayerCalls
    pairs: dict  # as a Replay's
    gaps: list  # each with the narrow model's values
    spills: dict  # the first Spill in each layer call's own code, by the call's position


def spill_of(expected: np.ndarray, actual: np.ndarray, dtype: str) -> Spill | None:
    """How values that should be `expected` have left a short dtype's range, if they have.

    Only a whole row counts as an underflow, since a small value beside a large one is lost in any case.
    """
    if not limits.is_short(dtype) or not expected.size or expected.shape != actual.shape:
        return None
    expected, actual = (np.atleast_1d(x).astype(np.float64) for x in (expected, actual))
    if (lost := np.isinf(actual) & np.isfinite(expected)).any():
        return Spill(True, "", "", float(np.abs(expected[lost]).max()))
    rows = np.abs(expected).max(-1) < SMALLEST_NORMAL[dtype]
    if rows.any() and relative_error(expected[rows], actual[rows]) > limits.PRECISIONS[dtype].step:
        return Spill(False, "", "", float(np.abs(expected[rows]).max()))
    return None


class _SpillWatch(Replay):
    """A replay that calls a function again in float32, if its result may have left a short dtype's range."""

    def __init__(self, subject: Subject, baseline: Trace, plan: Plan) -> None:
        super().__init__(subject, baseline, plan)
        self.spills: dict[int, Spill] = {}

    def _handle(self, call: Intercepted) -> Any:
        if not self.tracer.listening:
            return call.run()
        with self.tracer.listen(False):
            result = call.run()
            is_new = not any(result is x for x in call.args)  # a call in place cannot be repeated
            is_first = self.tracer.open[-1] not in self.spills
            if is_new and is_first and (spill := self._spill(call, result)):
                source = self.subject.caller()
                self.spills[self.tracer.open[-1]] = spill._replace(function=call.name, source=source)
        return result

    def _spill(self, call: Intercepted, result: Any) -> Spill | None:
        adapter = self.adapter
        if not adapter.is_tensor(result) or not adapter.has_values(result):
            return None
        if not limits.is_short(dtype := adapter.dtype(result)) or 0 in result.shape:
            return None
        actual = adapter.values_of(result)
        is_tiny = np.abs(np.atleast_1d(actual)).max(-1) < SMALLEST_NORMAL[dtype]
        if not np.isinf(actual).any() and not is_tiny.any():
            return None
        with suppress(Exception):  # then the function is not named, and the layer still is
            args, kwargs = _as_dtype(self.subject, (call.args, call.kwargs), "float32")
            wide = call.function(*args, **kwargs)
            is_a_cast = adapter.dtype(wide) == dtype and _is_float(self.subject, args[0])
            return spill_of(adapter.values_of(args[0] if is_a_cast else wide), actual, dtype)
        return None


def narrow_replay(subject: Subject, trace: str, given: dict[str, str], outputs: list) -> dict:
    """Store a NarrowReport. `trace` names the baseline's, and `outputs` are the pairs of outputs."""
    baseline = subject.store.read(trace)
    proposals = pairing.propose(baseline.layers, subject.described, given)
    refused = [path for path, other in given.items() if not other]
    replay = _SpillWatch(subject, baseline, Plan(proposals, refused, outputs=outputs, detailed=True))
    replay.run()
    subject.store.write(REPORT, NarrowReport(replay.calls, replay.pairs, replay.gaps, replay.spills))
    return {}


def unpack(subject: Subject, paths: list[str]) -> dict:
    """Store the document UNPACKED: each of these quantised layers' weights and steps, by name."""
    store, found = subject.store, {}
    for path in paths:
        weights = subject.adapter.unpacked_weights(subject.layers[path])
        found[path] = {name: [store.keep(x) for x in both] for name, both in weights.items()}
    store.write(UNPACKED, found)
    return {}


def costs(subject: Subject, outputs: list[str], seconds: float) -> dict:
    """For each group of the document DIFFERENCES, the error of these outputs if it alone is put in.

    A difference is a call's key, a role, a slot, and that tensor on each side. It stops after `seconds`.
    """
    store, found, started = subject.store, [], time.monotonic()
    expected = _outputs(subject, outputs, partial(_adding, subject, {}, Counter()))
    for group in store.read(DIFFERENCES):
        if time.monotonic() - started > seconds:
            break
        changes: dict[tuple, dict] = {}
        for key, role, slot, baseline, narrow in group:
            changes.setdefault((*key, role), {})[slot] = store[baseline], store[narrow]
        try:
            actual = _outputs(subject, outputs, partial(_adding, subject, changes, Counter()))
        except (Exception, SystemExit) as error:
            if failures.is_own(error):
                raise
            found.append(math.inf)  # the baseline cannot even go on from there
            continue
        for slot, change in changes.get(("", 0, "output"), {}).items():
            if slot in actual:
                actual[slot] = _changed(actual[slot], *change)
        found.append(_worst_error(expected, actual))
    return {"costs": found}


def cure(subject: Subject, keep: list[str], stand_ins: dict, expected: dict) -> dict:
    """The error of the outputs with these layers in float32, or None if they could not be run so.

    A quantised layer cannot be widened, so `stand_ins` has the Layer that runs in its place.
    """
    adapter, narrow = subject.adapter, []
    built = {path: _built(subject, layer) for path, layer in unpacked(stand_ins).items()}
    outermost = [path for path in keep if not any(x != path and nested.is_within(path, x) for x in keep)]
    inside = [x for path, x in subject.held().items() if any(nested.is_within(path, y) for y in outermost)]
    short = limits.narrowest(x.dtype for layer in subject.described.values() for x in layer.weights.values())

    def back(_: str, y: Any) -> Any:
        """What fits the short dtype goes on in it. The rest is for the next layer that is kept."""
        if limits.is_short(adapter.dtype(y)):  # as under autocast
            narrow.append(y)
        rounded = adapter.cast(y, short)
        return y if spill_of(adapter.values_of(y), adapter.values_of(rounded), short) else rounded

    def observe(path: str, proceed: Callable[[dict], Any], arguments: dict) -> Any:
        if path in built:
            return failures.hand_over(built[path], *arguments.values())
        if path not in outermost:
            return proceed(arguments)
        result = proceed(_as_dtype(subject, arguments, "float32"))
        return nested.mapped(result, partial(_is_float, subject), back)

    wanted = {key: subject.store[tensor] for key, tensor in unpacked(expected).items()}
    actual = _outputs(subject, list(wanted), observe, [x for x in inside if adapter.is_float(x)])
    return {"error": None if narrow else _worst_error(wanted, actual)}


def _built(subject: Subject, described: Layer) -> Any:
    adapter = subject.adapter
    with adapter.running(subject.model, False, False, True):  # which puts the generator back
        layer = getattr(adapter.nn, described.kind)(**described.stated)
    adapter.place(layer)
    for name, x in adapter.weights(layer).items():
        adapter.rebind(x, subject.store[described.weights[name]])
    layer.eval()
    return layer


def _outputs(subject: Subject, keys: list[str], observer: Any, widened: Any = ()) -> dict[str, np.ndarray]:
    with subject.running(observer=observer) as call:
        for weight in widened:
            subject.widen(weight, "float32")
        returned = results.flattened(subject.adapter, call()).items()
        return {key: np.array(subject.adapter.values_of(y)) for key, y in returned if key in keys}


def _worst_error(expected: dict[str, np.ndarray], actual: dict[str, np.ndarray]) -> float:
    if any(key not in actual or actual[key].size != y.size for key, y in expected.items()):
        return math.inf
    return max((relative_error(y, actual[key]) for key, y in expected.items()), default=0.0)


def _adding(
    subject: Subject, changes: dict, counts: Counter, path: str, proceed: Callable, arguments: dict
) -> Any:
    """Make one call of the baseline's, with the narrow model's errors added to its inputs and outputs."""
    adapter, nth = subject.adapter, counts[path]
    counts[path] += 1

    def with_errors(role: str, group: Any) -> Any:
        by_slot = changes.get((path, nth, role), {})

        def changed(slot: str, x: Any) -> Any:
            if slot not in by_slot:
                return x
            return adapter.tensor_of(_changed(adapter.values_of(x), *by_slot[slot]), adapter.dtype(x))

        return nested.mapped(group, adapter.is_tensor, changed) if by_slot else group

    result = proceed(with_errors("input", arguments))
    return with_errors("output", result) if path else result


@np.errstate(all="ignore")
def _changed(now: np.ndarray, baseline: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    """The error is added, so that a layer which is called twice keeps the effect of its first call."""
    if now.size != baseline.size:
        return now
    baseline, narrow = baseline.reshape(now.shape), narrow.reshape(now.shape).astype(now.dtype)
    return narrow if now.dtype.kind != "f" else np.where(now == baseline, narrow, now - baseline + narrow)


def _is_float(subject: Subject, value: Any) -> bool:
    return subject.adapter.is_tensor(value) and subject.adapter.is_float(value)


def _as_dtype(subject: Subject, value: Any, dtype: str) -> Any:
    return nested.mapped(value, partial(_is_float, subject), lambda _, x: subject.adapter.cast(x, dtype))


STEPS = (narrow_replay, unpack, costs, cure)
