import numpy as np

import tiny


def leaky_relu(x, negative_slope=0.01):
    return tiny.Tensor(np.where(x.values > 0, x.values, x.values * negative_slope))
