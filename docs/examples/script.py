"""A reproduction as someone might paste it into an issue: the gradient of std for a padded sample."""

import numpy as np
import paddle
import torch

rows = np.random.default_rng(0).normal(size=(8, 16)).astype("float32")
rows[5] = 0

a = torch.tensor(rows, requires_grad=True)
a.std(1).sum().backward()

b = paddle.to_tensor(rows, stop_gradient=False)
b.std(1).sum().backward()

np.testing.assert_allclose(a.grad.numpy(), b.grad.numpy(), atol=1e-6)
