"""Small programs, each recorded into a file of its own: python recorded_programs.py FOLDER NAME...

A name is a function here, followed by its words, as in "sort paddle bgr". One process runs them all, so that
the frameworks are imported once.
"""

import os
import sys
import tempfile
from contextlib import nullcontext, suppress

import numpy as np
import opdiff
import paddle
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


def drawn(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def photo(seed, words):
    pixels = np.random.default_rng(seed).integers(0, 256, (20, 24, 3)).astype(float)
    pixels = pixels[..., ::-1] if "bgr" in words else pixels
    pixels = (pixels / (1 if "unscaled" in words else 255) - [0.5, 0.4, 0.3]) / [0.2, 0.25, 0.3]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "float32")


def torch_sorter(words=()):
    nn = torch.nn
    gain = 0.3 if "slope" in words else 0.2
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.PReLU(1, 0.2), nn.ELU(gain)),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(0.4), nn.Linear(16, 5, bias=False)),
    )
    net[0].weight.data = torch.tensor(drawn(1, 4, 3, 3, 3))
    if "unloaded" not in words:
        net[7].weight.data = torch.tensor(drawn(2, 5, 16))
    net[6].train("training" in words)
    net[1].train("learning" in words)
    return net


def paddle_sorter(words=()):
    nn = paddle.nn
    net = nn.Sequential(
        nn.Conv2D(3, 4, 3, bias_attr=False),
        nn.BatchNorm2D(4, momentum=0.5 if "momentum" in words else 0.9),
        *(nn.PReLU(1, 0.2), nn.ELU(0.3 if "slope" in words else 0.2), nn.AdaptiveAvgPool2D(2), nn.Flatten()),
        *(nn.Dropout(0.4), nn.Linear(16, 5, bias_attr=False)),
    )
    net[0].weight.set_value(drawn(1, 4, 3, 3, 3))
    if "unloaded" not in words:
        net[7].weight.set_value(drawn(2, 5, 16).T.copy())
    net.eval()
    net[6].training, net[1].training = "training" in words, "learning" in words
    return net


def runner(side, words, folder):
    """A function from an array to the scores, in that framework or runtime."""
    if side == "paddle":
        net = paddle_sorter(words)
        if "loaded" in words:
            paddle.jit.save(net, f"{folder}/net", input_spec=[paddle.static.InputSpec([1, 3, 20, 24])])
            net = paddle.jit.load(f"{folder}/net")
            net.eval()
        net = paddle.jit.to_static(net) if "compiled" in words else net
        return lambda x: net(paddle.to_tensor(x)).numpy()
    if side == "predictor":
        spec = [paddle.static.InputSpec([None, 3, 20, 24], name="x")]
        paddle.jit.save(paddle_sorter(words), f"{folder}/net", input_spec=spec)
        config = paddle.inference.Config(f"{folder}/net.json", f"{folder}/net.pdiparams")
        predictor = paddle.inference.create_predictor(config)
        return lambda x: predictor.run([paddle.to_tensor(x)])[0].numpy()
    net = torch_sorter(words)
    if side == "torch":
        net = torch.jit.trace(net, torch.zeros(1, 3, 20, 24)) if "scripted" in words else net
        net = torch.compile(net, backend="eager") if "compiled" in words else net
        net = torch.ao.quantization.quantize_dynamic(net) if "int8" in words else net
        net = torch.export.export(net, (torch.zeros(1, 3, 20, 24),)).module() if "exported" in words else net
        call = net.forward if "directly" in words else net
        return lambda x: call(torch.tensor(x)).float().detach().numpy()
    torch.onnx.export(net, torch.zeros(1, 3, 20, 24), path := f"{folder}/net.onnx", dynamo=False)
    if side == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    if "later" not in words:
        return lambda x: compiled(x)[0]
    request = compiled.create_infer_request()
    return lambda x: (request.start_async([x]), request.wait())


def sort(side, *words):
    """Three photos, one call each."""
    with tempfile.TemporaryDirectory() as folder:
        run = runner(side, words, folder)
    photos = [photo(seed, words) for seed in range(2 if "fewer" in words else 3)]
    if "warm" in words:
        run(np.zeros_like(photos[0]))
    if "shuffled" in words:
        photos = [photos[n] for n in (1, 0, 2)]
    if "again" in words:
        photos[:0] = [photos[0]] * 2
    if "late" in words:
        photos[2] = photo(2, ["bgr"])
    if "grey" in words:
        photos[1] = photos[1][:, :1]
    is_narrow = torch.autocast("cpu", torch.bfloat16) if "autocast" in words else nullcontext()
    with is_narrow, suppress(RuntimeError):
        for x in [np.concatenate(photos)] if "batched" in words else photos:
            run(x)


def relay(*words):
    """The second model reads what the first one gives, after some work in NumPy."""
    first, second = torch_sorter(words), torch.nn.Linear(5, 2)
    second.load_state_dict({"weight": torch.tensor(drawn(3, 2, 5)), "bias": torch.tensor(drawn(4, 2))})
    if "bias" in words:
        second.bias.data.zero_()
    scores = first(torch.tensor(photo(0, words))).detach().numpy()
    second(
        torch.tensor(
            scores * (255 if "scaled" in words else 1) if "plainly" in words else np.tanh(scores / 9)
        )
    )
    if "extra" in words:
        torch.nn.Conv1d(2, 2, 3)(torch.ones(1, 2, 9))


class Reader(torch.nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embed, self.words = torch.nn.Embedding(500, 8), words
        self.mix = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.memory = torch.nn.GRU(8, 8, batch_first=True)

    def forward(self, ids, mask=None):
        hidden = self.embed(ids) * (3.0 if "scale" in self.words else 8**0.5)
        hidden = self.mix(hidden, src_key_padding_mask=None if mask is None else mask == 0)
        if "noisy" in self.words:
            hidden = hidden + torch.randn_like(hidden)
        return {"states": self.memory(hidden)[0], "count": 3}


def read(*words):
    torch.manual_seed(0)
    net, ids = Reader(words).eval(), [[101, 17, 340, 88, 251, 9, 102]]
    torch.manual_seed("reseeded" in words)
    ids = torch.tensor([row + [0] * 3 for row in ids] if "padded" in words else ids)
    with torch.no_grad():
        net(ids, mask=(ids > 0).long()) if "masked" in words else net(ids)


def stream(*words):
    """The state of each call goes into the next."""
    torch.manual_seed(0)
    net, state = torch.nn.LSTM(4, 6, batch_first=True), (torch.zeros(1, 1, 6),) * 2
    for part in torch.tensor(drawn(0, 1, 12, 4)).split(4, 1):
        _, state = net(part, state[::-1] if "swapped" in words else state)


class Writer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.memory = torch.nn.Embedding(500, 4), torch.nn.GRU(4, 500, batch_first=True)

    def forward(self, ids, cache=None):
        return self.memory(self.embed(ids), cache and cache["state"])


def write(*words):
    """Each call is given all the tokens so far, or only the last one and a cache."""
    torch.manual_seed(0)
    net, ids, cache = Writer(), torch.tensor([[101, 17, 340]]), None
    for step in range(3):
        scores, state = net(ids[:, -1:] if step and "cached" in words else ids, cache)
        cache = {"state": state} if "cached" in words and "forgets" not in words else None
        ids = torch.cat([ids, scores[:, -1:].argmax(-1)], 1)


class Packer(torch.nn.Module):
    def __init__(self, words):
        super().__init__()
        self.memory, self.words = torch.nn.GRU(4, 5, batch_first=True, bidirectional=True), words

    def forward(self, x):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, [4, 2], batch_first=True)
        return self.memory(packed)[1].sum(0) * (2 if "doubled" in self.words else 1)


def pack(*words):
    torch.manual_seed(0)
    Packer(words)(torch.tensor(drawn(0, 2, 4, 4)))


def learn(*words):
    """Four steps of training. Validation comes after each, or not at all."""
    net = torch_sorter(["learning"]).train()
    net[6].p = 0.0
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for step in range(4):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net(torch.tensor(photo(step, ()))), torch.zeros(1, 5)).backward()
        optimizer.step()
        if "validates" in words:
            net.eval()(torch.tensor(photo(9, ())))
            net.train("forgets" not in words)


def kernel(*words):
    """Stands for a device whose kernels are not the CPU's. The recorder sees them under their usual names."""
    functions, linear, elu = torch.nn.functional, torch.nn.functional.linear, torch.nn.functional.elu

    def ten_bits(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    if "tf32" in words:
        functions.linear = lambda x, w, b: linear(ten_bits(x.detach()), ten_bits(w.detach()), b)
    if "wrong" in words:
        functions.elu = lambda x, *rest: elu(x, *rest).clamp(max=6)
    if "unordered" in words:
        functions.linear = lambda x, w, b: linear(x.flip(1), w.flip(1), b)
    try:
        sort("torch")
    finally:
        functions.linear, functions.elu = linear, elu


if __name__ == "__main__":
    for name in sys.argv[2:]:
        program, *words = name.split()
        with opdiff.record(os.path.join(sys.argv[1], name.replace(" ", "-") + ".opdiff")):
            globals()[program](*words)
