"""A small net in PyTorch, and its port to `tiny`."""

import numpy as np

WEIGHT = np.random.RandomState(0).normal(size=(3, 4)).astype("float32")


def original():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.act = torch.nn.Linear(4, 3), torch.nn.LeakyReLU(0.2)
            self.fc.weight.data, self.fc.bias.data = torch.tensor(WEIGHT), torch.ones(3)

        def forward(self, x):
            return torch.tanh(self.act(self.fc(x)) * 0.5)

    return Net().eval()


def ported(slope=0.2, scale=0.5):
    import tiny

    class Net(tiny.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.act = tiny.nn.Linear(4, 3), tiny.nn.LeakyReLU(slope)
            self.fc.weight, self.fc.bias = tiny.tensor(WEIGHT.T), tiny.tensor(np.ones(3, "float32"))

        def forward(self, x):
            return tiny.tanh(self.act(self.fc(x)) * scale)

    return Net().eval()
