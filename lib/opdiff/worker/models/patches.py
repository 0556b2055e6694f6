"""The part of two tensors that a heatmap shows."""

from __future__ import annotations

from typing import Any

import numpy as np

_SIZE = (16, 24)


def around_the_worst(due: np.ndarray, got: np.ndarray) -> list[np.ndarray]:
    """A small plane of each, around the element that differs most."""
    if not due.size or due.dtype.kind == "c":
        return []
    due, got = (np.atleast_2d(np.squeeze(x)) for x in (due, got))
    with np.errstate(all="ignore"):
        worst = np.unravel_index(np.argmax(np.abs(np.subtract(got, due, dtype=np.float32))), due.shape)
    starts = [max(0, min(at - size // 2, n - size)) for at, size, n in zip(worst[-2:], _SIZE, due.shape[-2:])]
    window: Any = (*worst[:-2], *(slice(start, start + size) for start, size in zip(starts, _SIZE)))
    return [np.array(x[window], np.float32) for x in (due, got)]
