"""Real bugs inside longer calls. Each keeps its blame, pinned to its function."""

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, case_file

draw = np.random.default_rng(1)
X, W = draw.uniform(-1, 1, (3, 4)).astype("float32"), draw.uniform(0.5, 1, 4).astype("float32")
IMAGE = draw.uniform(-1, 1, (2, 4, 2, 2)).astype("float32")
LAYER_NORM = "net = {0}.nn.LayerNorm(4)\nnet.weight.{1}\nnet.weight.{2}"


def wrapped(name, tail):
    """A listed finding as a plain call, with other functions before and after its own."""
    case = opdiff.load(case_file(name))
    floats = [
        each for each, x in case.inputs.items() if x.dtype.kind == "f" and x.ndim > (name.startswith("batch"))
    ]
    head = "".join(f"{each} = -(-{each} * 2) / 2\n" for each in floats)
    calls = {framework: f"{head}y = {call}\n{tail}" for framework, call in case.calls.items()}
    return opdiff.call(**calls, inputs=case.inputs, grad=case.grad)


LISTED = {
    "group_norm_plain_gradient": (NEW, "gradient", "paddle.nn.functional.group_norm"),
    "layer_norm_frozen_weight": (NEW, "gradient", "paddle.nn.functional.layer_norm"),
    "batch_norm_lone_bias": (NEW, "gradient", "paddle.nn.functional.batch_norm"),
    "batch_norm_lone_weight": (NEW, "gradient", "paddle.nn.functional.batch_norm"),
    "batch_norm_batch_statistics_in_inference": (NEW, "gradient", "paddle.nn.functional.batch_norm"),
    "binary_cross_entropy_at_zero": (
        NEW,
        "gradient",
        "paddle.nn.functional.binary_cross_entropy_with_logits",
    ),
    "grid_border_gradient": (NEW, "gradient", "paddle.nn.functional.grid_sample"),
    "prod_gradient_at_zero": (NEW, "gradient", "paddle.Tensor.prod"),
    "linear_resize_to_one_gradient": (NEW, "gradient", "paddle.nn.functional.interpolate"),
    "cross_entropy_logit_floor": (NEW, "gradient", "paddle.nn.functional.cross_entropy"),
    "ctc_probability_floor": (NEW, "gradient", "paddle.nn.functional.ctc_loss"),
    "no_gradient_at_all": (NEW, "gradient", "paddle.diag_embed"),
    "nearest_resize_gradient": (TORCH, "gradient", "torch.nn.functional.interpolate"),
    "ctc_masked_class_gradient": (TORCH, "gradient", "torch.nn.functional.ctc_loss"),
    "cross_entropy_nan_in_ignored_row": (TORCH, "gradient", "torch.nn.functional.cross_entropy"),
    "group_norm_large_mean": (NEW, "precision", "paddle.nn.functional.group_norm"),
    "group_norm_both_wrong": (TORCH, "precision", "torch.nn.functional.group_norm"),
}
OWN = {
    "a method": (opdiff.call("(x * 2).std(1).exp()", x=X * [[1], [0], [1]], grad="x"), "paddle.Tensor.std"),
    "beside a detach": (
        opdiff.call("F.layer_norm(x, [4], w.detach()).sin()", x=X, w=W, grad="x"),
        "paddle.nn.functional.layer_norm",
    ),
    "in a loop": (
        opdiff.call("for _ in range(3):\n    x = x + F.layer_norm(x, [4], w).tanh()\nx", x=X, w=W, grad="x"),
        "paddle.nn.functional.layer_norm",
    ),
    "in a dictionary": (
        opdiff.call(
            torch="{'a': x * 2, 'b': x.prod(1)}",
            paddle="{'b': x.prod(1), 'a': x * 2}",
            x=X * [1, 0, 1, 1],
            grad="x",
        ),
        "paddle.Tensor.prod",
    ),
    "in a layer": (
        opdiff.call(
            "net(x) * 2",
            setup={
                "torch": LAYER_NORM.format("torch", "data = w", "requires_grad = False"),
                "paddle": LAYER_NORM.format("paddle", "set_value(w)", "stop_gradient = True"),
            },
            x=X,
            w=W,
            grad="x",
        ),
        "paddle.nn.functional.layer_norm",
    ),
    "a parameter's gradient": (
        opdiff.call(
            torch="torch.diag_embed(net.bias) * x",
            paddle="paddle.diag_embed(net.bias) * x",
            setup={name: f"net = {name}.nn.LayerNorm(4)" for name in ("torch", "paddle")},
            x=W,
            grad="net.bias",
        ),
        "paddle.diag_embed",
    ),
    "a second derivative": (
        opdiff.call(
            torch=(
                "torch.autograd.grad(torch.log(z * 2) + z, z, torch.ones_like(z), create_graph=True)[0] * 3"
            ),
            paddle="paddle.grad(paddle.log(z * 2) + z, z, paddle.ones_like(z), create_graph=True)[0] * 3",
            z=np.array([1 + 2j, 0.5 - 1j]),
            grad="z",
        ),
        "paddle.log",
    ),
}


def faults(result):
    return [(fault.target, fault.kind, fault.function) for fault in result.at_fault]


@pytest.mark.parametrize("name", LISTED)
def test_a_listed_bug_keeps_its_blame(name):
    result = opdiff.check(wrapped(name, "(y * 3 + 1).reshape([-1])"), [TORCH, NEW])
    assert LISTED[name] in faults(result), repr(result)
    assert len(result.at_fault) == (2 if name == "group_norm_both_wrong" else 1)


@pytest.mark.parametrize("name", OWN)
def test_a_bug_in_other_surroundings_keeps_its_blame(name):
    case, function = OWN[name]
    result = opdiff.check(case, [TORCH, NEW])
    assert faults(result) == [(NEW, "gradient", function)], repr(result)


@pytest.mark.parametrize(
    ("call", "route"),
    [
        ("F.avg_pool2d(x.tanh() * 2, 3, 3, ceil_mode=True, exclusive=False).exp()", "predictor"),
        ("x.sin(), x + 1", "reload"),
    ],
)
def test_an_export_keeps_its_blame(call, route):
    result = opdiff.check(
        opdiff.call(paddle=call, x=draw.uniform(-1, 1, (1, 1, 4, 4)).astype("float32")),
        [NEW, f"{NEW}:{route}"],
    )
    assert [(fault.target, fault.kind) for fault in result.at_fault] == [(f"{NEW}:{route}", "export")]


@pytest.mark.releases
def test_a_compiler_that_loses_a_gradient_is_not_excused_as_ill_conditioned():
    rise, run = np.random.default_rng(5).uniform(-2, 2, (2, 64, 3)).astype("float32")
    case = opdiff.call(torch="torch.atan2(rise, run).amax(1)", rise=rise, run=run, grad="rise")
    result = opdiff.check(case, [TORCH, f"{TORCH}:compile"])
    assert [(each.target, each.kind, each.project) for each in result.at_fault] == [
        (f"{TORCH}:compile", "export", "PyTorch")
    ]


def test_a_maximum_that_shares_its_gradient_with_an_element_that_it_leaves_out():
    """The result is x itself, so the slope is 1. PyTorch gives half of it to the excluded zero."""
    call = "torch.zeros(1).scatter_reduce(0, torch.tensor([0]), x, 'amax', include_self=False)"
    result = opdiff.check(opdiff.call(torch=call, paddle="x * 1", x=np.float32([0]), grad="x"), [TORCH, NEW])
    assert faults(result) == [(TORCH, "gradient", "torch.Tensor.scatter_reduce")]
