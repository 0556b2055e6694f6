"""Models, and the files that a script might have made of them. It runs inside PyTorch's environment."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn


def named(**layers):
    return nn.Sequential(OrderedDict(layers)).eval()


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(3))


class Switch(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x * 3
        return x / 3


def classifier():
    torch.manual_seed(1)
    model = named(
        switch=Switch(),
        first=nn.Linear(12, 24),
        act=nn.GELU(),
        norm=nn.BatchNorm1d(24),
        drop=nn.Dropout(0.3),
        second=nn.Linear(24, 24),
        relu=nn.ReLU(),
        head=nn.Linear(24, 3),
    )
    return model


def forgotten_in_training():
    return classifier().train()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += x
        return y.relu_()


def convolutions(seed=1):
    torch.manual_seed(seed)
    model = named(
        stem=nn.Conv2d(3, 4, 3),
        act=nn.ReLU(),
        mix=nn.Conv2d(4, 4, 1),
        pool=nn.MaxPool2d(3, 2),
        a=Residual(),
        b=Residual(),
    ).append(nn.AdaptiveAvgPool2d(1))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.3, 1)
    return model.eval()


def with_four_mistakes():
    model = convolutions()
    model.act, model.pool.ceil_mode = nn.Identity(), True
    model.a.conv1.weight.data += 0.02 * draw(4, 4, 3, 3)
    model.b.bn2.running_var *= 1.3
    return model.eval()


class Attends(nn.Module):
    """Its mask may be spelt with -inf or with a large number, which gives the same."""

    def __init__(self, masked=-torch.inf):
        super().__init__()
        self.masked, self.query, self.key = masked, nn.Linear(12, 12), nn.Linear(12, 12)

    def forward(self, x):
        mask = torch.full((5, 5), self.masked).triu(1)
        scores = self.query(x) @ self.key(x).transpose(1, 2) + mask
        return (scores * 0.5).softmax(-1).square() @ x


def attention(masked=-torch.inf):
    torch.manual_seed(1)
    return named(attend=Attends(masked), norm=nn.LayerNorm(12), head=nn.Linear(12, 3))


class Average(nn.Module):
    def forward(self, x):
        return x.sum(1) / int(x.shape[1])


class Flat(nn.Module):
    def forward(self, x):
        return x.reshape(int(x.shape[0]), 3, 4).tanh()


def pooled():
    torch.manual_seed(1)
    return named(
        first=nn.Linear(12, 12), average=Average(), act=nn.Sigmoid(), flat=Flat(), head=nn.Linear(4, 2)
    )


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def sampler():
    torch.manual_seed(1)
    return named(first=nn.Linear(12, 40), noise=Noisy(), head=nn.Linear(40, 3))


def fragile():
    """The input of `wide` has one huge channel, and the weights of `small` are below float16's range."""
    torch.manual_seed(1)
    plain = {name: nn.Linear(24, 24, bias=False) for name in ("wide", "small", "head")}
    model = named(
        first=nn.Linear(12, 24),
        relu=nn.ReLU(),
        wide=plain["wide"],
        tanh=nn.Softplus(),
        small=plain["small"],
        norm=nn.LayerNorm(24, eps=1e-20),
        head=plain["head"],
    )
    model.first.bias.data[5], model.wide.weight.data[:, 5] = 300, 0
    model.wide.weight.data *= 4e3
    model.small.weight.data *= 1e-6
    return model


class Scales(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


def sturdy():
    torch.manual_seed(1)
    return named(first=nn.Linear(12, 24), square=nn.Linear(24, 24), act=nn.Tanh(), head=nn.Linear(24, 8))


def clones():
    """Its layers start with equal weights."""
    torch.manual_seed(1)
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(12, 2, 20, batch_first=True), 3).eval()


def recurrent():
    torch.manual_seed(1)
    return nn.LSTM(12, 6, 2, batch_first=True, bidirectional=True).eval()


def with_statistics():
    torch.manual_seed(1)
    model = named(first=nn.Linear(12, 24), norm=nn.BatchNorm1d(24), head=nn.Linear(24, 3))
    model.norm.running_mean.normal_(0, 0.3)
    model.norm.running_var.uniform_(0.5, 2)
    return model


def export(model, x, file, **options):
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False, opset_version=17, **options)


def write_mistakes(folder):
    import onnxruntime

    rows = draw(6, 12) + 1
    np.save(folder / "rows.npy", rows.numpy())
    export(classifier(), rows, folder / "good.onnx")
    export(classifier(), -rows, folder / "branch.onnx")
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    export(classifier().train(), rows, folder / "training.onnx", **training)
    model = classifier()
    model.second.weight.data += 0.02 * draw(24, 24)
    export(model, rows, folder / "stale.onnx")
    model.relu = nn.LeakyReLU(0.1)
    export(model, rows, folder / "adjacent.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    options.optimized_model_filepath = str(folder / "fast_gelu.onnx")
    onnxruntime.InferenceSession(folder / "good.onnx", options)
    export(sampler(), rows, folder / "sampler.onnx")

    images = draw(2, 3, 12, 12)
    np.save(folder / "images.npy", images.numpy())
    export(convolutions(), images, folder / "folded.onnx")
    export(convolutions(seed=2), images, folder / "unrelated.onnx")
    export(with_four_mistakes(), images, folder / "four.onnx")

    tokens = draw(2, 5, 12)
    np.save(folder / "tokens.npy", tokens.numpy())
    model = attention(-1e4)
    model.attend.key.weight.data += 0.05 * draw(12, 12)
    export(model, tokens, folder / "attention.onnx")
    export(pooled(), draw(1, 3, 12), folder / "pooled.onnx", dynamic_axes={"x": {0: "n", 1: "t"}})


def write_weights(folder):
    tokens = draw(2, 5, 12)
    model = clones()
    model.layers[1].self_attn.in_proj_weight.data += 0.02 * draw(36, 12)
    model.layers[2].norm1.eps = 1e-2
    export(model, tokens, folder / "clones.onnx")
    model = clones()
    for name in ("linear1", "linear2"):
        getattr(model.layers[0], name).reset_parameters()
    export(model, tokens, folder / "clones_reset.onnx")

    model = sturdy()
    model.square.weight.data, model.act = model.square.weight.data.T.contiguous(), nn.Sigmoid()
    export(model, tokens, folder / "transposed_and_more.onnx")

    model = recurrent()
    model.weight_hh_l1_reverse.data *= 1.2
    export(model, tokens, folder / "one_stale.onnx")
    model.weight_hh_l1.data *= 1.1
    model.bias_ih_l0.data += 0.02 * draw(24)
    export(model, tokens, folder / "three_stale.onnx")
    model = recurrent()
    model.weight_ih_l0.data = draw(24, 12)
    export(model, tokens, folder / "one_unrelated.onnx")

    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    export(with_statistics().train(), draw(6, 12) + 1, folder / "moved.onnx", **training)


def write_narrow(folder):
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    tokens, wide = draw(2, 5, 12), folder / "fragile.onnx"
    export(fragile(), tokens, wide)
    for name, kept in {"int8": [], "int8_kept": ["/wide/MatMul"]}.items():
        quantization.quantize_dynamic(wide, folder / f"{name}.onnx", nodes_to_exclude=kept, reduce_range=True)
    for name, kept in {"float16": [], "float16_kept": ["/small/MatMul"]}.items():
        narrow = convert_float_to_float16(onnx.load(wide), keep_io_types=True, node_block_list=kept)
        onnx.save(narrow, folder / f"{name}.onnx")

    # Mistakes in the layers that stay in float32.
    for name in ("transposed", "other_function"):
        model = sturdy()
        if name == "transposed":
            model.square.weight.data = model.square.weight.data.T.contiguous()
        else:
            model.act = nn.Sigmoid()
        export(model, tokens, file := folder / f"{name}.onnx")
        quantization.quantize_dynamic(file, file, nodes_to_quantize=["/first/MatMul"], reduce_range=True)
    export(sturdy(), tokens, folder / "sturdy.onnx")
    # Each of its two mistakes is within int8's healthy error, and together they are not.
    model = sturdy()
    model.act = nn.Sequential(nn.Tanh(), Scales(1.07))
    export(model.append(Scales(1.07)), tokens, file := folder / "hidden.onnx")
    quantization.quantize_dynamic(file, file, nodes_to_quantize=["/first/MatMul"], reduce_range=True)

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self):
            self.batches = [{"x": tokens.numpy()}]

        def get_next(self):
            return self.batches.pop() if self.batches else None

    for name, kept in {"qdq": [], "qdq_kept": ["/first/MatMul", "/first/Add", "/wide/MatMul"]}.items():
        file = folder / f"{name}.onnx"
        quantization.quantize_static(wide, file, Calibration(), nodes_to_exclude=kept, reduce_range=True)


def write_with_dynamo(folder):
    torch.onnx.export(with_four_mistakes(), (draw(2, 3, 12, 12),), Path(folder, "four.onnx"), dynamo=True)


def write(folder):
    write_mistakes(Path(folder))
    write_weights(Path(folder))
    write_narrow(Path(folder))
