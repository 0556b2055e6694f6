"""Scores one photo with PyTorch."""

import numpy as np
import torch

photo = np.load("photo.npz")
net = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 16, bias=False), torch.nn.Softplus(beta=0.1))
net[0].weight.data = torch.tensor(photo["kernels"])

batch = (photo["pixels"] / 255).transpose(2, 0, 1)[None].astype("float32")
print("scores", net(torch.tensor(batch)).flatten().tolist())
