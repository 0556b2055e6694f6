"""Models in lower precision, healthy or with one planted weakness."""

from collections import OrderedDict

import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self, upcast):
        super().__init__()
        self.weight, self.upcast = nn.Parameter(torch.rand(16) + 0.5), upcast

    def forward(self, x):
        h = x.float() if self.upcast else x
        squares = h * h
        return self.weight * (h * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-30)).to(x.dtype)


class Autocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x).to(x.dtype)


def net(dtype="float32", gain=1.0, upcast=True, approximate="none", outlier=False):
    """`gain` scales what `norm` gets. With `outlier`, one channel that `mix` ignores dwarfs the rest."""
    torch.manual_seed(0)
    layers = OrderedDict(up=nn.Linear(16, 16, bias=outlier), norm=nn.Identity() if outlier else Norm(upcast))
    layers |= {
        "mix": nn.Linear(16, 16, bias=False),
        "act": nn.GELU(approximate),
        "head": nn.Linear(16, 4, False),
    }
    model = (Autocast if dtype == "autocast" else nn.Sequential)(layers).eval()
    model.up.weight.data *= gain
    if outlier:
        model.up.bias.data[0], model.mix.weight.data[:, 0] = 250, 0
    if dtype == "int8":
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    return model if dtype == "autocast" else model.to(getattr(torch, dtype))


def edited(how, dtype=None):
    """Two Linears around a ReLU. They are quantised after the edit, unless there is none."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)).eval()
    first, last = model[0], model[2]
    if how == "transposed":
        last.weight.data = last.weight.data.T.contiguous()
    elif how == "scaled":
        last.weight.data *= 1.05
    elif how == "shifted":
        last.bias.data += 0.01
    elif how == "no bias":
        last.bias = None
    elif how == "moved":  # a ReLU lets a positive factor through
        first.weight.data, first.bias.data, last.weight.data = (
            first.weight * 2,
            first.bias * 2,
            last.weight / 2,
        )
    return (
        torch.ao.quantization.quantize_dynamic(model, dtype=getattr(torch, dtype or "qint8"))
        if how
        else model
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 16)
        self.linear.bias.data[0] = 3e4

    def forward(self, x):
        return x + self.linear(self.norm(x))


def residual(dtype):
    """Each block adds 30,000 to one channel, so the third sum passes 65,504."""
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(16), nn.Linear(16, 2))
    return model.to(getattr(torch, dtype)).eval()
