"""The models that locate.py times. Each builder imports only its own framework."""

import zlib

import numpy as np

_PADDLE_NAMES = {"._mean": ".running_mean", "._variance": ".running_var"}


def drawn(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(tuple(shape), dtype="float32")
    if len(shape) > 1:
        return values / np.float32(np.sqrt(np.prod(shape[1:])))
    return values / 10 + np.float32(name.endswith(("weight", "var")))


def torch_loaded(model):
    import torch

    state = {name: torch.from_numpy(drawn(name, x.shape)) for name, x in model.state_dict().items() if x.ndim}
    model.load_state_dict(state, strict=False)
    return model.eval()


def paddle_loaded(model):
    for name, parameter in model.named_parameters():
        for old, new in _PADDLE_NAMES.items():
            name = name.replace(old, new)
        is_linear = parameter.ndim == 2 and not name.startswith("0.")
        values = drawn(name, parameter.shape[::-1]).T.copy() if is_linear else drawn(name, parameter.shape)
        parameter.set_value(values)
    model.eval()
    return model


def torch_resnet(depth):
    from torch import nn

    class Block(nn.Module):
        def __init__(self, inputs, width, stride):
            super().__init__()
            plans = {
                18: [(width, 3, stride), (width, 3, 1)],
                50: [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)],
            }
            self.count, self.outputs, self.relu = len(plans[depth]), inputs, nn.ReLU(inplace=True)
            for n, (outputs, size, step) in enumerate(plans[depth], 1):
                self.add_module(
                    f"conv{n}", nn.Conv2d(self.outputs, outputs, size, step, size // 2, bias=False)
                )
                self.add_module(f"bn{n}", nn.BatchNorm2d(outputs))
                self.outputs = outputs
            shortcut = [nn.Conv2d(inputs, self.outputs, 1, stride, bias=False), nn.BatchNorm2d(self.outputs)]
            self.downsample = nn.Sequential(*shortcut) if stride > 1 or inputs != self.outputs else None

        def forward(self, x):
            y = x
            for n in range(1, self.count + 1):
                y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(self.relu(y) if n > 1 else y))
            return self.relu(y + (self.downsample(x) if self.downsample else x))

    model, channels = nn.Sequential(), 64
    stem = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "relu": nn.ReLU()}
    for name, layer in {**stem, "maxpool": nn.MaxPool2d(3, 2, 1)}.items():
        model.add_module(name, layer)
    for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        model.add_module(f"layer{stage + 1}", blocks := nn.Sequential())
        for n in range(count):
            blocks.append(Block(channels, 64 << stage, 2 if stage and not n else 1))
            channels = blocks[-1].outputs
    head = {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(channels, 1000)}
    for name, layer in head.items():
        model.add_module(name, layer)
    return torch_loaded(model)


def paddle_resnet(depth, mistake=False):
    import paddle

    model = paddle_loaded(getattr(paddle.vision.models, f"resnet{depth}")())
    if mistake:
        model.layer1[1].bn2._epsilon = 1e-3
    return model


def _bert(nn, base, depth, width, attend, epsilon):
    class Block(base):
        def __init__(self, n):
            super().__init__()
            self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
            self.ln1, self.ln2 = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, epsilon(n))
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            heads = (f(x).reshape([len(x), -1, 12, width // 12]) for f in (self.query, self.key, self.value))
            x = self.ln1(x + self.out(attend(*heads).reshape(x.shape)))
            return self.ln2(x + self.mlp(x))

    return nn.Sequential(nn.Embedding(30522, width), nn.LayerNorm(width, 1e-12), *map(Block, range(depth)))


def torch_bert(depth, width):
    from torch import nn

    def attend(*heads):
        q, k, v = (x.transpose(1, 2) for x in heads)
        return ((q @ k.transpose(2, 3) / q.shape[3] ** 0.5).softmax(-1) @ v).transpose(1, 2)

    return torch_loaded(_bert(nn, nn.Module, depth, width, attend, lambda n: 1e-12))


def paddle_bert(depth, width, mistake=False):
    from paddle import nn

    def attend(*heads):
        q, k, v = (x.transpose([0, 2, 1, 3]) for x in heads)
        weights = nn.functional.softmax(q @ k.transpose([0, 1, 3, 2]) / q.shape[3] ** 0.5)
        return (weights @ v).transpose([0, 2, 1, 3])

    return paddle_loaded(
        _bert(nn, nn.Layer, depth, width, attend, lambda n: 1e-5 if mistake and n == 1 else 1e-12)
    )


def torch_loop(calls, slope):
    from torch import nn

    cell = torch_loaded(nn.Linear(8, 8))
    nn.init.orthogonal_(cell.weight)  # so that the values neither grow nor fade
    return nn.Sequential(*[cell] * calls, nn.LeakyReLU(slope))
