import numpy as np

import tiny

from . import functional


class Module:
    def __init__(self):
        self.training = True

    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    def train(self, training=True):
        self.training = training
        for child in vars(self).values():
            if isinstance(child, Module):
                child.train(training)
        return self

    def eval(self):
        return self.train(False)


class Linear(Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = tiny.tensor(np.zeros((in_features, out_features), "float32"))
        self.bias = tiny.tensor(np.zeros(out_features, "float32"))

    def forward(self, x):
        return x @ self.weight + self.bias


class LeakyReLU(Module):
    def __init__(self, negative_slope=0.01):
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x):
        return functional.leaky_relu(x, self.negative_slope)
