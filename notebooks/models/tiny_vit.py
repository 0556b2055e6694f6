"""A small vision transformer in PyTorch, and a Paddle port with three mistakes that real ports make.

Each builder imports only its own framework. `corrected` builds the port without its mistakes.
"""

import zlib

import numpy as np

WIDTH, HEADS, DEPTH = 32, 4, 4


def checkpoint(name, shape):
    """Stands in for a trained model's file: the same values for the same name, in PyTorch's layout."""
    values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)
    if len(shape) > 1:
        return (values / np.sqrt(np.prod(shape[1:]))).astype("float32")
    return (values / 10 + name.endswith("weight")).astype("float32")


def original():
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

        def forward(self, x):
            q, k, v = self.qkv(x).reshape(len(x), -1, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
            scores = q @ k.transpose(2, 3) / (WIDTH // HEADS) ** 0.5
            return self.proj((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.attn = nn.LayerNorm(WIDTH, eps=1e-6), Attention()
            self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))

        def forward(self, x):
            x = x + self.attn(self.norm1(x))
            return x + self.mlp(self.norm2(x))

    class ViT(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, WIDTH, 8, 8)
            self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
            self.head = nn.Linear(WIDTH, 10)

        def forward(self, x):
            return self.head(self.blocks(self.patches(x).flatten(2).transpose(1, 2)).mean(1))

    model = ViT()
    model.load_state_dict({k: torch.tensor(checkpoint(k, x.shape)) for k, x in model.state_dict().items()})
    return model.eval()


def ported(fixed=False):
    import paddle
    from paddle import nn

    epsilon = 1e-6 if fixed else 1e-5  # the first mistake: Paddle's default

    class Attention(nn.Layer):
        def __init__(self, size):
            super().__init__()
            self.qkv, self.proj, self.size = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), size

        def forward(self, x):
            q, k, v = self.qkv(x).reshape([0, -1, 3, HEADS, WIDTH // HEADS]).transpose([2, 0, 3, 1, 4])
            scores = paddle.matmul(q, k, transpose_y=True) / self.size**0.5
            mixed = nn.functional.softmax(scores) @ v
            return self.proj(mixed.transpose([0, 2, 1, 3]).reshape(x.shape))

    class Block(nn.Layer):
        def __init__(self, n):
            super().__init__()
            size = WIDTH // HEADS if fixed or n != 3 else WIDTH  # the second: the model's width, not a head's
            self.norm1, self.attn = nn.LayerNorm(WIDTH, epsilon), Attention(size)
            self.norm2 = nn.LayerNorm(WIDTH, epsilon)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))

        def forward(self, x):
            x = x + self.attn(self.norm1(x))
            return x + self.mlp(self.norm2(x))

    class ViT(nn.Layer):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2D(3, WIDTH, 8, 8)
            self.blocks = nn.Sequential(*(Block(n) for n in range(DEPTH)))
            self.head = nn.Linear(WIDTH, 10)

        def forward(self, x):
            return self.head(self.blocks(self.patches(x).flatten(2).transpose([0, 2, 1])).mean(1))

    model = ViT()
    for name, parameter in model.named_parameters():
        is_matrix = parameter.ndim == 2
        values = checkpoint(name, parameter.shape[::-1] if is_matrix else parameter.shape)
        is_forgotten = name == "blocks.2.attn.proj.weight" and not fixed  # the third: square, so it fits
        parameter.set_value(values.T.copy() if is_matrix and not is_forgotten else values)
    model.eval()
    return model


def corrected():
    return ported(fixed=True)
