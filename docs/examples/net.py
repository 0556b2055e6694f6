"""A small PyTorch model. prepare.py exports it to model.onnx."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.fc = nn.Linear(8, 4)

    def forward(self, x):
        features = self.conv(x).relu().mean((2, 3))
        return self.fc(features) / len(x)


def build(dtype="float32"):
    torch.manual_seed(0)
    return Net().to(getattr(torch, dtype)).eval()
