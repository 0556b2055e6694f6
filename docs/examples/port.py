"""A PyTorch model, and a port to Paddle that has three mistakes. Each function imports its own framework."""

import numpy as np

weights = np.load("weights.npz")  # in PyTorch's layout


def original():
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.pool = nn.Conv2d(3, 8, 3, bias=False), nn.AvgPool2d(3, 2, 1)
            self.fc = nn.Linear(8, 8, bias=False)

        def forward(self, x):
            x = nn.functional.leaky_relu(self.pool(self.conv(x)), 0.1)
            return self.fc(x.mean((2, 3)))

    net = Net()
    net.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
    return net.eval()


def ported():
    from paddle import nn

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(3, 8, 3, bias_attr=False), nn.AvgPool2D(3, 2, 1))
            self.head = nn.Linear(8, 8, bias_attr=False)

        def forward(self, x):
            x = nn.functional.leaky_relu(self.stem(x))
            return self.head(x.mean((2, 3)))

    net = Net()
    net.stem[0].weight.set_value(weights["conv.weight"])
    net.head.weight.set_value(weights["fc.weight"])
    net.eval()
    return net
