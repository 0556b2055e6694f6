"""Models in PyTorch, and their ports to Paddle, none of which has the other's weights yet."""

import numpy as np


def _scattered(model):
    """Every weight gets values of its own, so that a pair that is wrong cannot go unseen."""
    import torch

    torch.manual_seed(0)
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            x.copy_(torch.rand_like(x) + 0.5 if "running_var" in name else torch.randn_like(x) * 0.4)
    return model.eval()


def _evaluated(model):
    model.eval()
    return model


def original():
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.position = nn.Parameter(torch.zeros(1, 5, 8))
            self.stem = nn.Sequential(nn.Conv1d(5, 5, 1), nn.BatchNorm1d(5), nn.PReLU(5))
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
            self.lstm = nn.LSTM(8, 4, num_layers=2, bidirectional=True, batch_first=True)
            self.gru = nn.GRU(8, 8, batch_first=True)
            self.mlp = nn.Sequential(*(x for _ in range(3) for x in (nn.Linear(8, 8), nn.Tanh())))
            self.norm = nn.LayerNorm([5, 8])

        def forward(self, x):
            x = self.stem(x) + self.position
            x = x + self.attention(x, x.flip(1), x.flip(1))[0]
            return self.norm(self.mlp(self.gru(self.lstm(x)[0])[0]))

    return _scattered(Net())


def ported(epsilon=1e-5):
    """It has other names, defines its layers in another order, and numbers its Linears 0, 1 and 2."""
    import paddle
    from paddle import nn

    class Port(nn.Layer):
        def __init__(self):
            super().__init__()
            self.ln = nn.LayerNorm([5, 8], epsilon)
            self.mlp = nn.LayerList(nn.Linear(8, 8) for _ in range(3))
            self.second, self.first = nn.GRU(8, 8), nn.LSTM(8, 4, 2, "bidirect")
            self.mha = nn.MultiHeadAttention(8, 2)
            self.act, self.bn, self.conv = nn.PReLU(5), nn.BatchNorm1D(5), nn.Conv1D(5, 5, 1)
            self.table = self.create_parameter([5, 8])

        def forward(self, x):
            x = self.act(self.bn(self.conv(x))) + self.table
            x = x + self.mha(x, x.flip([1]), x.flip([1]))
            x = self.second(self.first(x)[0])[0]
            for layer in self.mlp:
                x = paddle.tanh(layer(x))
            return self.ln(x)

    return _evaluated(Port())


def branches(*names, extra=0, fused=False):
    """Three Linears on one input, called in the order of `names`, and combined in that of the alphabet."""
    import torch
    from torch import nn

    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.Linear(8, 24) if fused else nn.ModuleDict({x: nn.Linear(8, 8) for x in names})
            self.down = nn.Linear(8, 4)
            self.tail = nn.Sequential(*(nn.Linear(4, 4) for _ in range(1 + extra)))

        def forward(self, x):
            if fused:
                q, k, v = self.parts(x).chunk(3, -1)
            else:
                made = {name: self.parts[name](x) for name in names}
                k, q, v = (made[name] for name in sorted(names))
            return self.tail(self.down(q * torch.sigmoid(k) + v))

    torch.manual_seed(hash(tuple(map(ord, "".join(names)))) % 1000 + extra)
    return Branches().eval()


def towers(left, right, idle, backwards=False):
    """Two stacks of the same shapes on different inputs, and a layer that is never called."""
    import torch
    from torch import nn

    class Towers(nn.ModuleDict):
        def forward(self, x):
            given = {left: x, right: x.abs()}
            made = {name: self[name](given[name]) for name in list(given)[:: -1 if backwards else 1]}
            return made[left] - made[right]

    torch.manual_seed(backwards)
    stacks = {name: nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 4)) for name in (left, right)}
    return Towers({**stacks, idle: nn.Linear(3, 3)}).eval()


def normed(framework):
    if framework == "paddle":
        from paddle import nn

        return _evaluated(nn.Sequential(nn.utils.weight_norm(nn.Conv1D(5, 5, 3))))
    from torch import nn

    return _scattered(nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 5, 3))))


def by_hand(framework):
    """In PyTorch, layers of the user's own that keep their matrices as [in, out]. In Paddle, its Linears."""
    sizes = [(8, 6), (6, 6)]
    if framework == "paddle":
        from paddle import nn

        return _evaluated(nn.Sequential(*(nn.Linear(*each) for each in sizes)))
    import torch
    from torch import nn

    class Dense(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.weight, self.bias = (
                nn.Parameter(torch.zeros(inputs, outputs)),
                nn.Parameter(torch.zeros(outputs)),
            )

        def forward(self, x):
            return x @ self.weight + self.bias

    return _scattered(nn.Sequential(*(Dense(*each) for each in sizes)))


X = np.random.RandomState(0).normal(size=(2, 5, 8)).astype("float32")
