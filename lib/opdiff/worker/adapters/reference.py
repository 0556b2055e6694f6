"""A case's own NumPy reference. It runs in opdiff's own environment."""

import ml_dtypes
import numpy as np

from ..job import Job
from ..wire import BFLOAT16_BITS
from .base import Adapter


class Reference(Adapter):
    def reset(self, job: Job) -> None:
        np.seterr(all="ignore")

    def to_tensor(self, array: np.ndarray, needs_gradient: bool = False) -> np.ndarray:
        return array.view(ml_dtypes.bfloat16) if array.dtype == BFLOAT16_BITS else array


ADAPTER = Reference
