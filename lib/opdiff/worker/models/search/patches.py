"""The part of two tensors that a heatmap shows."""

from __future__ import annotations

from typing import Any

import numpy as np

_SIZE = (16, 24)  # rows and columns


def around_the_worst(expected: np.ndarray, actual: np.ndarray) -> list[np.ndarray]:
    """A small plane of each array, around the element that differs most."""
    if not expected.size or expected.dtype.kind == "c":
        return []
    expected, actual = (np.atleast_2d(np.squeeze(x)) for x in (expected, actual))
    with np.errstate(all="ignore"):
        worst = np.unravel_index(
            np.argmax(np.abs(np.subtract(actual, expected, dtype=np.float32))), expected.shape
        )
    starts = [
        max(0, min(at - size // 2, n - size)) for at, size, n in zip(worst[-2:], _SIZE, expected.shape[-2:])
    ]
    window: Any = (*worst[:-2], *(slice(start, start + size) for start, size in zip(starts, _SIZE)))
    return [np.array(x[window], np.float32) for x in (expected, actual)]
