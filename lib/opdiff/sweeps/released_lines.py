"""Which config lines opdiff 0.1.0 ran. Its journals number their cases by them, so never change this."""

import math
import re

from .grammar import ConfigCall

SIGNED_IMAGINARY = re.compile(r"(?<![eE])[-+]\s*[\d.][\d.eE+-]*j\b")  # which it could not read
_SIZED = (
    *("arange", "broadcast_to", "expand", "eye", "full", "linspace", "logspace", "ones", "zeros"),
    *("affine_grid", "scatter_nd", "tril_indices", "triu_indices"),
    *("interpolate", "upsample", "adaptive_avg_pool2d", "adaptive_avg_pool3d"),
)
_REPEATED = ("one_hot", "repeat", "repeat_interleave", "tile")


def needed(call: ConfigCall) -> int:
    inputs = sum(_count(tensor.shape) * tensor.dtype.itemsize for tensor in call.tensors)
    name = call.function.rpartition(".")[2]
    if name not in (*_SIZED, *_REPEATED):
        return inputs
    arguments = [*call.positional, *call.keywords.values()]
    side = max(map(_count, arguments), default=1)
    factors = [_count(value) for value in arguments if isinstance(value, list | tuple)]
    factor = max(factors, default=side**2 if name.endswith(("eye", "indices")) else side)
    return max(inputs, factor * (inputs if name in _REPEATED else 4))


def _count(value: object) -> int:
    if isinstance(value, list | tuple):
        return math.prod(map(_count, value))
    return max(1, int(abs(value))) if isinstance(value, int | float) and abs(value) < math.inf else 1
