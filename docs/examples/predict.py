"""Scores the same photo with Paddle and the same weights. It has two mistakes."""

import numpy as np
import paddle

photo = np.load("photo.npz")
net = paddle.nn.Sequential(paddle.nn.Conv2D(3, 2, 16, bias_attr=False), paddle.nn.Softplus())
net[0].weight.set_value(photo["kernels"])

batch = (photo["pixels"][..., ::-1] / 255).transpose(2, 0, 1)[None].astype("float32")
print("scores", net(paddle.to_tensor(batch)).flatten().tolist())
