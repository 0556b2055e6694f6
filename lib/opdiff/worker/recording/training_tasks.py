"""The task that runs a recorded call backward again, on its own weights and its own random draws."""

from __future__ import annotations

from .. import nested, steps
from ..adapters.base import Adapter
from ..job import Job
from .reading import RecordingFile
from .rebuilt import RebuiltModel


def gradients(adapter: Adapter, job: Job, path: str, position: int, sent: dict) -> dict:
    """Those of its parameters, by path. `sent` has the gradient of each output, by its key."""
    steps.begin(adapter, job)
    rebuilt = RebuiltModel(adapter, RecordingFile(path), position, {}, {key: key for key in sent}, {})
    rebuilt.keeps_draws = True
    model = rebuilt.layers[""]
    with adapter.running(model, wide=False, grad=True, is_fused=False):
        outputs = model()
        flows = [adapter.tensor_of(sent[key], adapter.dtype(y)) for key, y in outputs.items()]
        adapter.backward(list(outputs.values()), flows)
    held = (
        (nested.joined(owner, name), weight)
        for owner, layer in rebuilt.layers.items()
        for name, weight in adapter.weights(layer).items()
    )
    return {
        key: adapter.values_of(x.grad) for key, x in held if adapter.needs_gradient(x) and x.grad is not None
    }
