"""Tell circles, squares and bars apart, as a whole program: python sort_shapes.py torch|paddle [MISTAKE ...]

The Paddle program is a port of the PyTorch one. Its mistakes are bgr, unscaled, unloaded, training and slope.
"""

import sys

import numpy as np

framework, *mistakes = sys.argv[1:]
random = np.random.default_rng(0)
KERNELS = random.normal(0, 0.3, (6, 3, 5, 5)).astype("float32")
HEAD = random.normal(0, 0.3, (3, 24)).astype("float32")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def photo(number):
    """An orange shape under a blue sky."""
    row, column = np.mgrid[-24:24, -24:24] - random.integers(-6, 7, (2, 1, 1))
    shapes = np.hypot(row, column) < 13, np.maximum(abs(row), abs(column)) < 11, abs(row) < 5
    sky = np.stack([70 + row, 140 + row, 215 + 0 * row], -1)
    pixels = np.where(shapes[number % 3][..., None], (240, 120, 20), sky)
    return (pixels + random.integers(-8, 9, pixels.shape)).astype("uint8")


def prepared(pixels):
    if "bgr" in mistakes:
        pixels = pixels[..., ::-1]
    scaled = pixels if "unscaled" in mistakes else pixels / 255
    return np.ascontiguousarray(((scaled - MEAN) / STD).transpose(2, 0, 1)[None], "float32")


def in_torch():
    import torch
    from torch import nn

    net = nn.Sequential()
    net.add_module("stem", nn.Conv2d(3, 6, 5, bias=False))
    net.add_module("activation", nn.LeakyReLU(0.2))
    net.add_module("pool", nn.AdaptiveAvgPool2d(2))
    net.add_module("flatten", nn.Flatten())
    net.add_module("dropout", nn.Dropout(0.25))
    net.add_module("head", nn.Linear(24, 3, bias=False))
    net.load_state_dict({"stem.weight": torch.tensor(KERNELS), "head.weight": torch.tensor(HEAD)})
    net.eval()
    return lambda x: net(torch.tensor(x)).detach().numpy()


def in_paddle():
    import paddle
    from paddle import nn

    paddle.seed(0)
    net = nn.Sequential(
        ("stem", nn.Conv2D(3, 6, 5, bias_attr=False)),
        ("activation", nn.LeakyReLU() if "slope" in mistakes else nn.LeakyReLU(0.2)),
        ("pool", nn.AdaptiveAvgPool2D(2)),
        ("flatten", nn.Flatten()),
        ("dropout", nn.Dropout(0.25)),
        ("head", nn.Linear(24, 3, bias_attr=False)),
    )
    net.set_state_dict(
        {"stem.weight": KERNELS, "fc.weight" if "unloaded" in mistakes else "head.weight": HEAD.T}
    )
    if "training" not in mistakes:
        net.eval()
    return lambda x: net(paddle.to_tensor(x)).numpy()


scores_of = in_torch() if framework == "torch" else in_paddle()
for number in range(6):
    print(f"photo {number}: scores", scores_of(prepared(photo(number)))[0].round(3))
