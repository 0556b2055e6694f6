"""Models whose export keeps something of the inputs that it was traced on."""

from collections import OrderedDict

import torch
from torch import nn


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean() if x.shape[0] == 1 else x - x.mean((1, 2), keepdim=True)  # centre


class Pool(nn.Module):
    def forward(self, x):
        x = x.reshape(x.shape[0], x.shape[1], 2, -1).flatten(2)  # these sizes are followed
        return x.sum(1) / int(x.shape[1])  # pool


class Twice(nn.Module):
    def forward(self, x):
        n = len(x[0])
        x = x.reshape(x.shape[0], x.shape[1], -1)
        x = x * n  # twice
        return x + n


class Steps(nn.Module):
    def forward(self, x):
        total = x[:, 0]
        for step in range(1, x.shape[1]):
            total = total + x[:, step].tanh()  # steps
        return total


class Flat(nn.Module):
    def forward(self, x):
        return x.reshape(int(x.shape[0]) * int(x.shape[1]), 8)  # flat


class Either(nn.Module):
    def __init__(self, loops):
        super().__init__()
        self.loops = loops

    def forward(self, x):
        if not self.loops:
            return x / int(x.shape[1])  # 0
        for _ in range(x.shape[1]):
            x = x * 0.5  # 1
        return x


def of_one_class():
    return nn.Sequential(Either(False), Either(True), Either(False)).eval()


def build(*names):
    torch.manual_seed(0)
    kinds = {"centre": Centre, "pool": Pool, "twice": Twice, "steps": Steps, "flat": Flat, "act": nn.Tanh}
    middle = {name: kinds[name]() for name in names}
    return nn.Sequential(OrderedDict(first=nn.Linear(8, 8), **middle, last=nn.Linear(8, 3))).eval()
