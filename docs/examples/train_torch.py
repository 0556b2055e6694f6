"""Trains one layer for six steps with PyTorch."""

import numpy as np
import torch

data = np.load("training.npz")
net = torch.nn.Linear(6, 3, bias=False)
net.weight.data = torch.tensor(data["weight"])
optimizer = torch.optim.Adam(net.parameters(), 0.1, betas=(0.9, 0.98))
for x, y in zip(data["x"], data["y"], strict=True):
    loss = torch.nn.functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
