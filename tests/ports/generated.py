"""Pairs of small models, drawn from a seed.

The port rewrites the baseline in ways that keep its meaning, and about half of the ports have one planted
change. What a pair returns, its scale, its masks and its dtype vary too.
"""

import collections
import importlib
import random
import types
import zlib

import numpy as np

BATCH, LENGTH, WIDTH, HEADS = 3, 5, 8, 2
# For each kind of block: the rewrites that keep its meaning, and the changes that don't.
BLOCKS = {
    "mlp": (["functional", "split", "scaled"], ["activation", "bias", "transposed", "no_shortcut"]),
    "norm": (["by_hand"], ["epsilon", "no_gain"]),
    "attention": (["mask", "folded", "fused", "softmax_layer"], ["scale", "axis", "no_mask"]),
    "dense": (["concat_inside"], ["activation", "bias"]),
    "position": (["expanded"], ["shifted", "doubled"]),
    "gate": (["quotient"], ["slope"]),
}
RETURNS = [
    "tensor",
    "tuple",
    "dict",
    "object",
    "labels",
    "score",
    "numpy",
    "masked",
    "beside_large",
    "buffer",
]
Plan = collections.namedtuple(
    "Plan", "frameworks dtype blocks rewrites renamed returns scales masked planted"
)


def plan(seed):
    draw = random.Random(seed)
    blocks = draw.choices(list(BLOCKS), k=draw.randint(1, 4))
    frameworks = draw.choice(
        [("torch", "torch"), ("torch", "paddle"), ("torch", "paddle"), ("paddle", "torch")]
    )
    dtype = draw.choice(
        ["float32"] * 4 + ["float64", "bfloat16" if "paddle" not in frameworks else "float32"]
    )
    where = draw.randrange(len(blocks) + 1)
    change = draw.choice(BLOCKS[blocks[where]][1]) if where < len(blocks) else "result"
    return Plan(
        frameworks,
        dtype,
        blocks,
        [{each for each in BLOCKS[kind][0] if draw.random() < 0.5} for kind in blocks],
        draw.random() < 0.5,
        draw.choice(RETURNS),
        (draw.choice([1e-2, 1, 1, 3]), draw.choice([1e-12, 1e-6, 1, 1, 1e4, 1e9])),
        draw.choice([-1e4, -1e9, -np.inf, -3e38]),
        (where, change) if draw.random() < 0.5 else None,
    )


def inputs(seed):
    x = np.random.RandomState(seed).normal(size=(BATCH, LENGTH, WIDTH)) * plan(seed).scales[0]
    keep = np.arange(LENGTH) < np.array([[LENGTH], [2], [4]])
    if plan(seed).dtype == "bfloat16":
        import ml_dtypes

        return {"x": x.astype(ml_dtypes.bfloat16), "keep": keep}
    return {"x": x.astype(plan(seed).dtype), "keep": keep}


def build(seed, side, dtype=None):
    """Side 0 is the baseline."""
    drawn = plan(seed)
    fw = importlib.import_module(drawn.frameworks[side])
    nn, F, is_torch = fw.nn, fw.nn.functional, fw.__name__ == "torch"
    Base, List = (nn.Module, nn.ModuleList) if is_torch else (nn.Layer, nn.LayerList)
    cat = fw.cat if is_torch else fw.concat
    if not is_torch:
        fw.set_default_dtype(dtype or drawn.dtype)

    def values(name, *shape):
        array = np.random.RandomState(zlib.crc32(f"{seed} {name}".encode())).normal(size=shape)
        return np.round(array * shape[-1] ** -0.5 * 64) / 64  # exact in every dtype, also when halved

    def load(parameter, array):
        if is_torch:
            parameter.data = fw.tensor(array)
        else:
            parameter.set_value(np.ascontiguousarray(array, dtype or drawn.dtype))

    def linear(weight, bias):
        layer = nn.Linear(*weight.shape[::-1])
        load(layer.weight, weight if is_torch else weight.T)
        load(layer.bias, bias)
        return layer

    def swapped(x, *axes):
        return x.permute(axes) if is_torch else x.transpose(axes)

    class Block(Base):
        def __init__(self, number):
            super().__init__()
            self.number, self.how = number, set(drawn.rewrites[number] if side else ())
            if side and drawn.planted and drawn.planted[0] == number:
                self.how.add(drawn.planted[1])
            self.make()

        def make(self):
            pass

        def weights(self, name, outputs=WIDTH, width=WIDTH):
            return values(f"{self.number} {name}", outputs, width), values(f"{self.number} {name} b", outputs)

    class Mlp(Block):
        def make(self):
            (up, shift), (down, last) = self.weights("up"), self.weights("down")
            if "scaled" in self.how:  # ReLU and its kin pass a positive factor on
                up, shift, down = up * 4, shift * 4, down / 4
            parts = (
                zip(np.split(up, 2), np.split(shift, 2), strict=True)
                if "split" in self.how
                else [(up, shift)]
            )
            self.up = List([linear(*each) for each in parts])
            self.slope = 0.2 if "activation" in self.how else 0.125
            self.act = None if "functional" in self.how else nn.LeakyReLU(self.slope)
            self.down = linear(down.T if "transposed" in self.how else down, last * ("bias" not in self.how))

        def forward(self, x, keep):
            y = cat([part(x) for part in self.up], -1)
            y = self.down(F.leaky_relu(y, self.slope) if self.act is None else self.act(y))
            return y if "no_shortcut" in self.how else x + y

    class Norm(Block):
        def make(self):
            gain, shift = self.weights("norm", WIDTH, 1)
            self.epsilon = 1e-3 if "epsilon" in self.how else 1e-5
            self.norm = nn.LayerNorm(WIDTH, self.epsilon)
            load(self.norm.weight, np.ones(WIDTH) if "no_gain" in self.how else 1 + gain[:, 0] / 4)
            load(self.norm.bias, shift)

        def forward(self, x, keep):
            if "by_hand" not in self.how:
                return self.norm(x)
            centred = x - x.mean(-1, keepdim=True)
            spread = fw.sqrt((centred * centred).mean(-1, keepdim=True) + self.epsilon)
            return centred / spread * self.norm.weight + self.norm.bias

    class Attention(Block):
        def make(self):
            parts = [self.weights(name) for name in "qkv"]
            if "folded" in self.how:
                parts[0] = parts[0][0] / 2, parts[0][1] / 2
            if "fused" in self.how:
                parts = [[np.concatenate(each) for each in zip(*parts, strict=True)]]
            self.inward, self.out = List([linear(*each) for each in parts]), linear(*self.weights("out"))
            self.axis = -2 if "axis" in self.how else -1
            self.softmax = nn.Softmax(self.axis) if not side or "softmax_layer" in self.how else None

        def forward(self, x, keep):
            heads = cat([part(x) for part in self.inward], -1).reshape([BATCH, LENGTH, 3, HEADS, -1])
            q, k, v = (swapped(heads[:, :, n], 0, 2, 1, 3) for n in range(3))
            scores = q @ swapped(k, 0, 1, 3, 2) * (1 if "folded" in self.how else 0.5)
            scores, keep = scores * (0.9 if "scale" in self.how else 1), keep[:, None, None]
            if "mask" in self.how and "no_mask" not in self.how:
                scores = scores + fw.where(keep, fw.zeros_like(scores), fw.full_like(scores, -3e4))
            elif "no_mask" not in self.how:
                scores = fw.where(keep, scores, fw.full_like(scores, -1e9))
            weights = F.softmax(scores, self.axis) if self.softmax is None else self.softmax(scores)
            return x + self.out(swapped(weights @ v, 0, 2, 1, 3).reshape([BATCH, LENGTH, WIDTH]))

    class Grower(Base):
        def __init__(self, weight, bias, how):
            super().__init__()
            self.fc, self.how = linear(weight, bias * ("bias" not in how)), how

        def forward(self, x):
            y = self.fc(x if "concat_inside" in self.how else cat(x, -1))
            y = F.sigmoid(y) if "activation" in self.how else fw.tanh(y)
            return cat([x, y], -1) if "concat_inside" in self.how else y

    class Dense(Block):
        def make(self):
            habits = self.how & {"concat_inside"}
            parts = [self.weights(f"grow {n}", 4, WIDTH + 4 * n) for n in range(3)]
            self.growers = List([Grower(*x, self.how if n == 1 else habits) for n, x in enumerate(parts)])
            self.squeeze = linear(*self.weights("squeeze", WIDTH, WIDTH + 12))

        def forward(self, x, keep):
            features = [x]
            for grower in self.growers:
                features = (
                    [grower(features[0])] if "concat_inside" in self.how else [*features, grower(features)]
                )
            return self.squeeze(cat(features, -1))

    class Position(Block):
        def make(self):
            self.table = nn.Embedding(LENGTH + 1, WIDTH)
            load(self.table.weight, values(f"{self.number} table", LENGTH + 1, WIDTH))

        def forward(self, x, keep):
            places = fw.arange(LENGTH)[None] + int("shifted" in self.how)
            rows = self.table(places.expand([BATCH, LENGTH]) if "expanded" in self.how else places)
            return x + (2 * rows if "doubled" in self.how else rows)

    class Gate(Block):
        def forward(self, x, keep):
            y = x * (1.75 if "slope" in self.how else 1.5)
            return x / (1 + fw.exp(-y)) if "quotient" in self.how else x * F.sigmoid(y)

    kinds = {kind.__name__.lower(): kind for kind in (Mlp, Norm, Attention, Dense, Position, Gate)}
    name = "stack" if side and drawn.renamed else "blocks"
    is_wrong = bool(side and drawn.planted and drawn.planted[1] == "result")

    class Net(Base):
        def __init__(self):
            super().__init__()
            setattr(self, name, List([kinds[kind](number) for number, kind in enumerate(drawn.blocks)]))
            self.register_buffer("seen", fw.zeros([WIDTH]))

        def forward(self, x, keep):
            for block in getattr(self, name):
                x = block(x, keep)
            y = x * drawn.scales[1]
            second = y * 1.5 if is_wrong else y  # it goes wherever a careless comparison would not look
            if drawn.returns == "buffer":
                self.seen = second.detach()[0, 0]
            if drawn.returns == "masked":  # one in eight is left
                return fw.where(fw.arange(WIDTH) == 2, second, fw.full_like(y, drawn.masked))
            if drawn.returns == "beside_large":
                return cat([second[..., :2], fw.full_like(y, 1e9 * drawn.scales[1])], -1)
            if drawn.returns == "labels":
                return y, (y.argmin(-1) if is_wrong else y.argmax(-1)).tolist()
            if drawn.returns == "score":
                return y, second.abs().max().item()
            if drawn.returns == "numpy":
                return y, np.array(second.tolist())
            if drawn.returns == "object":
                return types.SimpleNamespace(first=y, rest=types.SimpleNamespace(second=second))
            shaped = {"tensor": second, "tuple": (y, [second]), "dict": {"first": y, "second": second}}
            return shaped.get(drawn.returns, y)

    net = Net().to(getattr(fw, dtype or drawn.dtype)) if is_torch else Net()
    net.eval()
    return net


def plainly(seed, side, dtype, x, keep):
    """Build one side in that dtype, call it, and give all its numbers. This is the oracle, without opdiff."""
    fw = importlib.import_module(plan(seed).frameworks[side])
    net = build(seed, side, dtype)
    if fw.__name__ == "torch":
        returned = net(fw.tensor(x).to(getattr(fw, dtype)), fw.tensor(keep))
    else:
        returned = net(fw.to_tensor(x, dtype), fw.to_tensor(keep))

    def numbers(value):
        value = vars(value) if isinstance(value, types.SimpleNamespace) else value
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, (dict, list, tuple)):
            return [
                x for item in (value.values() if isinstance(value, dict) else value) for x in numbers(item)
            ]
        return [value]

    return np.array(numbers([returned, net.seen]), float)
