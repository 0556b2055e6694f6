"""A framework of a few functions on NumPy, without gradients. Its `round` takes halves away from zero,
and its `cumsum` leaves out each element itself.
"""

import numpy as np

__version__ = "0.1"


class Tensor:
    def __init__(self, values):
        self.values = np.asarray(values)

    shape = property(lambda self: self.values.shape)
    dtype = property(lambda self: self.values.dtype)

    def numpy(self):
        return self.values

    def clone(self):
        return Tensor(self.values.copy())

    def astype(self, dtype):
        return Tensor(self.values.astype(dtype))

    def t(self):
        return Tensor(self.values.T)

    def __add__(self, other):
        return Tensor(self.values + getattr(other, "values", other))

    def __mul__(self, other):
        return Tensor(self.values * getattr(other, "values", other))

    def __matmul__(self, other):
        return Tensor(self.values @ other.values)

    def __repr__(self):
        return f"Tensor({self.values})"


def tensor(values):
    return Tensor(np.array(values))


def tanh(x):
    return Tensor(np.tanh(x.values))


def cumsum(x):
    return Tensor(np.cumsum(x.values) - x.values)


def round(x):
    return Tensor(np.sign(x.values) * np.floor(np.abs(x.values) + 0.5))


from . import nn as nn  # noqa: E402
