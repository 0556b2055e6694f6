"""The steps that a comparison with a saved file asks of a live model, beside its untouched run."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import failures
from ...measure import relative_error
from ...packing import unpacked
from ...tracing.interception import Intercepted
from ...tracing.trace import Tensor
from ..running import results
from ..running.subject import Subject
from . import eager_run


def record(subject: Subject, evaluate: bool) -> dict:
    """Leaves the document "trace", with all of its values."""
    return eager_run.trace(subject, in_full=True, evaluate=evaluate)


def substituted(subject: Subject, pairs: list, ends: dict, evaluate: bool) -> dict:
    """Leaves the document "errors": the worst output's, when each tensor alone is replaced by its pair."""
    outputs = unpacked(ends)
    errors = [_error_with(subject, old, new, outputs, evaluate) for old, new in unpacked(pairs)]
    subject.store.write("errors", errors)
    return {}


def _error_with(subject: Subject, old: Tensor, new: Tensor, ends: dict, evaluate: bool) -> float | None:
    """The tensor is known by its values. None if no function returns them, or if the model then raises."""
    adapter, store, is_replaced = subject.adapter, subject.store, False

    def handler(call: Intercepted) -> Any:
        nonlocal is_replaced
        result = call.run()
        for y in () if is_replaced else results.tensors_in(adapter, call.made(result)).values():
            if list(y.shape) == old.shape and np.array_equal(adapter.values_of(y), store[old]):
                adapter.overwrite(y, np.array(store[new]))
                is_replaced = True
        return result

    try:
        with subject.running(handler=handler) as call:
            if evaluate:
                subject.model.eval()
            returned = results.flattened(adapter, call())
            pairs = [(store[y], np.array(adapter.values_of(returned[key]))) for key, y in ends.items()]
    except Exception as error:
        if failures.is_own(error):
            raise
        return None
    if not is_replaced:
        return None
    return max(relative_error(a, b) if a.shape == b.shape else float("inf") for a, b in pairs)
