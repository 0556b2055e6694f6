"""Read the weights that PyTorch's quantised layers keep packed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

_HALF = np.finfo(np.float16)


def unpacked(layer: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """See `Adapter.unpacked_weights`."""
    if not type(layer).__module__.startswith("torch."):
        return {}
    try:
        return {
            name: _with_step(x, name) for name, x in _packed(layer).items() if x is not None and x.numel()
        }
    except (RuntimeError, NotImplementedError):  # such as four bits to a weight
        return {}


def _packed(layer: Any) -> dict[str, Any]:
    if hasattr(layer, "get_weight"):  # a recurrent layer or cell
        return {**layer.get_weight(), **layer.get_bias()}
    getters = {name: getattr(layer, name, None) for name in ("weight", "bias")}
    return {name: getter() for name, getter in getters.items() if callable(getter)}


def _with_step(tensor: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not tensor.is_quantized:
        values = tensor.detach().float().clone().cpu().numpy()
        if name.startswith("bias"):  # it is kept as it was
            return values, np.zeros(())
        # A matrix that is not in integers is in float16, and is clamped to that range.
        sizes = np.abs(values)
        return values, np.where(sizes < _HALF.max, np.maximum(sizes, _HALF.tiny) * _HALF.eps, np.inf)
    values = tensor.dequantize().cpu().numpy()
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return values, np.array(tensor.q_scale())
    shape = [-1 if axis == tensor.q_per_channel_axis() else 1 for axis in range(values.ndim)]
    return values, np.array(tensor.q_per_channel_scales().tolist()).reshape(shape)
