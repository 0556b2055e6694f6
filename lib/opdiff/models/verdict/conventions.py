"""Buffers that Paddle and PyTorch leave different by their documented conventions."""

import numpy as np

from ...worker import weight_names
from ...worker.measure import Tolerance, agree, limits
from ...worker.models.search import settings
from ...worker.tracing.trace import Layer

_VARIANCES = weight_names.names_of("running_var")  # PyTorch's, and Paddle's
_MOST_UPDATES = 4  # of one batch norm in one call of the model


def is_running_variance(layers: tuple[Layer, Layer], names: tuple[str, str]) -> bool:
    """Whether these are the running variances of one batch norm from each framework, with equal momenta."""
    baseline, other = map(settings.momentum, layers)
    return set(names) == set(_VARIANCES) and bool(baseline) and baseline == other


def differ_by_bias(before: np.ndarray, after: dict[str, np.ndarray], layer: Layer, precision: str) -> bool:
    """PyTorch adds a batch's unbiased variance to the running one, and Paddle the biased variance.

    So what the call has added must be n / (n − 1) times as much, in every channel. `after` is by name.
    """
    unbiased, biased = (after[name].astype(float) for name in _VARIANCES)
    for updates in range(1, _MOST_UPDATES + 1):
        kept = before.astype(float) * (1 - (settings.momentum(layer) or 0)) ** updates
        factor = np.clip((unbiased - kept).sum() / (np.abs(biased - kept).sum() or 1), 1, 2)
        if agree(unbiased, kept + factor * (biased - kept), Tolerance(limits.PRECISIONS[precision].step, 0)):
            return True
    return False
