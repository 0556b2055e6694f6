"""Correct code, written to look guilty. Nobody may be at fault."""

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH

draw = np.random.default_rng(0)
INPUTS = {
    "x": draw.uniform(-1, 1, 4).astype("float32"),
    "y": draw.uniform(0.5, 1, 4).astype("float32"),
    "m": draw.uniform(-1, 1, (3, 3)).astype("float32"),
    "w": draw.uniform(-1, 1, (3, 2)).astype("float32"),
    "spd": np.float32([[4, 1], [1, 3]]),
    "singular": np.float32([[1, 2, 3], [2, 4, 6], [1, 1, 1]]),
    "hilbert": (1 / (1 + np.add.outer(range(7), range(7)))).astype("float32"),
    "zero": np.zeros(3, "float32"),
    "ties": np.float32([2, 2, 2, 1, 2, 2] * 4),
    "big": (1e4 + draw.uniform(-1, 1, 64)).astype("float32"),
    "rows": draw.uniform(0, 10, (4, 512)).astype("float32"),
    "tenths": (np.arange(1, 40) / 10).astype("float32"),
    "counts": np.arange(1, 60),
    "ids": np.array([0, 2, 2, 1]),
    "short": draw.uniform(-1, 1, (16, 16)).astype(ml_dtypes.bfloat16),
    "image": draw.uniform(-1, 1, (2, 2, 3, 3)).astype("float32"),
}


def case(torch, paddle=None, grad="", **options):
    text = " ".join(filter(None, [torch, paddle, options.get("reference"), options.get("setup")]))
    names = {
        each: INPUTS[each]
        for each in INPUTS
        if each in "".join(c if c.isalnum() else " " for c in text).split()
    }
    paddle = paddle or torch.replace("torch.", "paddle.")
    return opdiff.call(torch=torch, paddle=paddle, inputs=names, grad=grad.split(), **options)


GRADIENTS = {
    "a stopped gradient": case("x * (x * 2)", "z = x * 2\nz.stop_gradient = True\nx * z", "x"),
    "no_grad on one side": case("with torch.no_grad():\n    z = x * 2\nx * z", "x * (x * 2)", "x"),
    "data": case("x * x.data", "x * x", "x"),
    "through NumPy": case("x * x", "x * paddle.to_tensor(x.numpy())", "x"),
    "a Python number": case("x / x.sum().item()", "x / x.sum()", "x"),
    "a copy by the constructor": case("x * torch.tensor(x)", "x * x", "x"),
    "to_tensor of a tensor": case("x * x", "x * paddle.to_tensor(x)", "x"),
    "straight through": case("x + (x.round() - x).detach()", "x.round()", "x"),
    "a hook": case("z = x * 1\nz.register_hook(lambda g: g * 2)\nz * 3", "x * 3", "x"),
    "gradient reversal": case(
        "class R(torch.autograd.Function):\n    forward = staticmethod(lambda c, t: t * 1)\n"
        "    backward = staticmethod(lambda c, g: -g)\nR.apply(x)",
        "x * 1",
        "x",
    ),
    "backward inside": case("(x * x).sum().backward()\nx * 2", "x * 2", "x"),
    "a padding row, positional": case("F.embedding(ids, m, 2)", "F.embedding(ids, m)", "m"),
    "a negative padding row": case("F.embedding(ids, m, padding_idx=-1)", "F.embedding(ids, m)", "m"),
    "gradients by frequency": case(
        "F.embedding(ids, m, scale_grad_by_freq=True)", "F.embedding(ids, m)", "m"
    ),
    "a bag with padding": case(
        "F.embedding_bag(ids[None], m, padding_idx=2, mode='sum')",
        "F.embedding(ids, m).sum(0, keepdim=True)",
        "m",
    ),
    "repeated scatter": case("zero.scatter(0, ids, x)", "paddle.stack([x[0], x[3], x[2]])", "x"),
    "repeated index_copy": case("zero.index_copy(0, ids, x)", "paddle.stack([x[0], x[3], x[2]])", "x"),
    "repeated assignment": case("z = zero.clone()\nz[ids] = x\nz", "paddle.stack([x[0], x[3], x[2]])", "x"),
    "repeated list": case(
        "z = zero.clone()\nz[[0, 2, 2, 1]] = x\nz", "paddle.stack([x[0], x[3], x[2]])", "x"
    ),
    "repeated index_put": case("zero.index_put((ids,), x)", "paddle.stack([x[0], x[3], x[2]])", "x"),
    "repeated in Paddle": case("torch.stack([x[0], x[3], x[2]])", "paddle.scatter(zero, ids, x)", "x"),
    "repeated along an axis": case(
        "torch.stack([x[0], x[3], x[2]])", "paddle.put_along_axis(zero, ids, x, 0)", "x"
    ),
    "the where trap": case(
        "torch.where(x > 0, x.sqrt(), x * 0)", "paddle.where(x > 0, x.abs().sqrt(), x * 0)", "x"
    ),
    "a distance at zero": case("torch.linalg.norm(zero)", "(zero ** 2).sum() ** 0.5", "zero"),
    "softplus by hand": case("F.softplus(x * 200)", "(1 + (x * 200).exp()).log()", "x"),
    "Cholesky": case("torch.linalg.cholesky(spd)", "paddle.linalg.cholesky((spd + spd.T) / 2)", "spd"),
    "eigenvalues": case("torch.linalg.eigvalsh(spd)", "paddle.linalg.eigvalsh((spd + spd.T) / 2)", "spd"),
    "an inverse by Cholesky": case(
        "torch.cholesky_inverse(spd)", "t = paddle.tril(spd)\npaddle.linalg.inv(t @ t.T)", "spd"
    ),
    "a median of ties": case("ties.median()", "ties[0] * 1", "ties"),
    "the k-th of ties": case("ties.kthvalue(9)[0]", "ties.mean() * 0 + 2", "ties"),
    "a cast down and up": case("x.half().float() * y", "x * y", "x"),
    "a cast down in Paddle": case("x * y", "x.astype('bfloat16').astype('float32') * y", "x"),
    "a cast to whole numbers": case("(x * 9).long() * y", "(x * 9) * y", "x"),
    "fake quantisation": case(
        "torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127)", "(x * 10).round() / 10", "x"
    ),
    "Gumbel": case("F.gumbel_softmax(x, hard=True)", grad="x"),
    "dropout": case("F.dropout(x, 0.5)", grad="x"),
    "a bound of clip": case("torch.clamp(x, max=y[0] - 1)", "paddle.clip(x, max=y[0] - 1)", "x y"),
    "a soft label": case(
        "F.cross_entropy(m, m.softmax(1))", "F.cross_entropy(m, F.softmax(m, 1), soft_label=True)", "m"
    ),
    "a transposed weight": case("m @ m", "m @ m.T", "m"),
    "another epsilon": case("F.layer_norm(m, [3], eps=0.1)", "F.layer_norm(m, [3])", "m"),
    "a second derivative cut off": case(
        "torch.autograd.grad((x ** 3).sum(), x, create_graph=True)[0]",
        "paddle.grad((x ** 3).sum(), x)[0]",
        "x",
    ),
}
PRECISION = {
    "variance by hand": case("big.var(unbiased=False)", "(big * big).mean() - big.mean() ** 2"),
    "softmax by hand": case("(x * 200).softmax(0)", "e = (x * 200).exp()\ne / e.sum()"),
    "log of a sigmoid": case("F.logsigmoid(x * 300)", "F.sigmoid(x * 300).log()"),
    "log(1 + x)": case("torch.log1p(y * 1e-9) * 1e9", "(1 + y * 1e-9).log() * 1e9"),
    "a Hilbert inverse": case("torch.linalg.inv(hilbert)"),
    "a singular pinv": case("torch.linalg.pinv(singular)"),
    "a Hilbert determinant": case("torch.linalg.det(hilbert) * 1e24"),
    "a sine far out": case("(big * 1000).sin()", "(big * 500 * 2 / 3 * 3).sin()"),
    "autocast": case(
        "with torch.autocast('cpu', dtype=torch.bfloat16):\n    z = rows @ rows.T\nz.to(rows.dtype)",
        "rows @ rows.T",
        "rows",
    ),
    "a bfloat16 chain": case(
        "(short.float() @ short.float()).to(short.dtype)",
        "a = short.astype('float32')\n(a @ a).astype(short.dtype)",
    ),
    "a cancelling mean": case("(big - big.mean()).sum()"),
}
REFERENCES = {
    "eigenvectors": case("torch.linalg.eigh(m + m.T)[1]", reference="np.linalg.eigh(m + m.T)[1]"),
    "a projection": case("m @ torch.linalg.svd(m)[2].T", reference="m @ np.linalg.svd(m)[2].T"),
    "QR": case("torch.linalg.qr(w)[0]", reference="-np.linalg.qr(w)[0]"),
    "eigenvalues in any order": case(
        "torch.linalg.eigvals(m)", reference="np.linalg.eigvals(m)[::-1].astype('complex64')"
    ),
    "a sort of ties": case("torch.argsort(ties)", reference="23 - np.argsort(ties[::-1], kind='stable')"),
    "the largest of ties": case("torch.argmax(ties)", reference="23 - np.argmax(ties[::-1])"),
    "gathered by ties": case(
        "counts[torch.argsort(ties)] * 3", reference="counts[23 - np.argsort(ties[::-1])] * 3"
    ),
    "an inverse": case("torch.linalg.inv(hilbert)", reference="np.linalg.inv(hilbert)"),
    "a floor": case("torch.floor(tenths / 0.1)", reference="np.floor(tenths * 10)"),
    "a floor of whole numbers": case(
        "torch.floor(counts.float() / 49 * 49)",
        "paddle.floor(counts.astype('float32') / 49 * 49)",
        reference="counts.astype('float32')",
    ),
    "noise": case("x + torch.rand([4])", reference="x + np.random.rand(4).astype(x.dtype)"),
    "an unseeded generator": case("x + np.random.default_rng().normal()", reference="x"),
    "uninitialised memory": case("x + torch.empty([4])", reference="x"),
    "a seed from the clock": case("import time\ntorch.manual_seed(time.time_ns())\nx + torch.rand(4)", "x"),
}
NORM = "net = {}(2)"
EXPORTS = {
    "a cancelling sum": (case("(rows - rows.mean(-1, keepdim=True)).sum(-1) * 100"), f"{TORCH}:onnx"),
    "a floor": (case("torch.floor(tenths / 0.1 * 0.7 / 0.7)"), f"{NEW}:openvino"),
    "a threshold": (case("tenths / 0.3 * 0.3 == tenths"), f"{NEW}:openvino"),
    "tied indices": (case("torch.topk(ties, 3)[1]"), f"{TORCH}:onnx"),
    "gathered by ties": (case("counts[torch.topk(ties, 3)[1]] * 3"), f"{TORCH}:onnx"),
    "noise": (case("x + torch.rand_like(x)", "x"), f"{TORCH}:onnx"),
    "a batch norm in training": (
        case("net(image)", setup=NORM.format("torch.nn.BatchNorm2d")),
        f"{TORCH}:onnx",
    ),
    "one in Paddle": (case("net(image)", setup=NORM.format("paddle.nn.BatchNorm2D")), f"{NEW}:predictor"),
    "a counter": (case("seen.append(1)\nx * len(seen)", setup="seen = []"), f"{NEW}:reload"),
    "a dictionary": (case("{'z': x * 2, 'none': None, 'a': x * 3}"), f"{NEW}:predictor"),
    "a None": (case("x * 2, None, x * 3"), f"{NEW}:predictor"),
    "a baked-in length": (
        case("x.sum() / x.data.size()[0]", "x", trace_inputs={"x": [1.0, 2.0]}),
        f"{TORCH}:onnx",
    ),
}


@pytest.mark.parametrize(
    "innocent",
    [
        pytest.param(each, id=name)
        for kind in (GRADIENTS, PRECISION, REFERENCES)
        for name, each in kind.items()
    ],
)
def test_nobody_is_blamed(innocent):
    result = opdiff.check(innocent, [TORCH, NEW])
    assert [run.outcome.status for run in result.runs] == ["ok", "ok"], repr(result)
    assert result.at_fault == (), repr(result)


@pytest.mark.parametrize("name", EXPORTS)
def test_no_export_is_blamed(name):
    innocent, target = EXPORTS[name]
    result = opdiff.check(innocent, [target.partition(":")[0], target])
    assert [run.outcome.status for run in result.runs] == ["ok", "ok"], repr(result)
    assert result.at_fault == (), repr(result)


def test_a_sum_may_overflow_before_its_terms_cancel():
    case = opdiff.call(torch="x.cumsum(0)[-1]", paddle="x.cumsum(0)[-1]", x=np.float32([3e38, 3e38, -3e38]))
    result = opdiff.check(case, [TORCH, NEW])
    assert (result[NEW].verdict, result.at_fault) == ("unstable", ())


def test_a_result_that_varies_is_not_held_against_a_reference_that_is_not_listed():
    case = opdiff.call(torch="x + 1 + np.random.default_rng().random()", reference="x", x=np.float32([1, 2]))
    result = opdiff.check(case, [TORCH, f"{TORCH}:gpu99"])
    assert result.at_fault == () and "another out each time" in " ".join(result.notes)
