"""Switching TF32 off in a process whose settings belong to the user.

PyTorch has two sets of switches: `allow_tf32`, and since 2.9 `fp32_precision`. Reading an older switch raises
while a newer one contradicts it, so both sets are written, and both are put back.
"""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """Matrix products, convolutions and recurrent layers keep all of float32's digits inside this block."""
    backends = torch.backends
    newer = []
    if hasattr(backends, "fp32_precision"):
        newer = [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    with ExitStack() as undo:
        for switch in newer:
            undo.callback(_put_back, switch, switch.fp32_precision)
            switch.fp32_precision = "ieee"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, backends.cudnn, "allow_tf32", _cudnn_allows_tf32())
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for switch in newer:  # the line above has left cuDNN's to follow the global switch
            switch.fp32_precision = "ieee"
        yield


def _cudnn_allows_tf32() -> bool:
    """The older switch, once the newer ones are off. Reading it then raises exactly if it is on."""
    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return True


def _put_back(switch: Any, precision: str) -> None:
    """A switch that is "none" follows the one above it, and is left so where that gives `precision`."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
