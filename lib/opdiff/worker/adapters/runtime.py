"""What ONNX Runtime and OpenVINO have in common."""

from typing import Any

import numpy as np

from .base import Adapter


class RuntimeAdapter(Adapter):
    def from_feed(self, array: Any) -> np.ndarray:
        """A map holds plain numbers. Each text becomes a row of its bytes, so that it can be compared."""
        array = np.asarray(array)
        if array.dtype.kind not in "OU":
            return array
        encoded = np.array([str(text).encode() for text in array.flat], "S")
        return encoded.view(np.uint8).reshape(*array.shape, encoded.itemsize)
