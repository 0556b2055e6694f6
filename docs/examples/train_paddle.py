"""Trains the same layer with Paddle, from the same weights and on the same data. It has two mistakes."""

import numpy as np
import paddle

data = np.load("training.npz")
net = paddle.nn.Linear(6, 3, bias_attr=False)
net.weight.set_value(data["weight"].T.copy())
optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())
for x, y in zip(data["x"], data["y"], strict=True):
    loss = paddle.nn.functional.cross_entropy(net(paddle.to_tensor(x)), paddle.to_tensor(y))
    loss.backward()
    optimizer.step()
