"""The table of weights' names and layouts, and the diagnosis that `compare` and `locate` share."""

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import ROOT, TORCH
from opdiff.analysis.facts import weights as facts
from opdiff.analysis.weights import WeightPair, diagnose
from opdiff.sweeps.opinfo import layers
from opdiff.worker import weight_names

SQUARE = np.arange(1, 10, dtype="float32").reshape(3, 3)
WIDE = np.arange(1, 7, dtype="float32").reshape(2, 3)
ROW = np.array([3, 5, 4], "float32")


def diagnosed(expected, actual, is_flipped, **more):
    return diagnose({"w": WeightPair("w", expected, actual, is_flipped, **more)}, np.array_equal).get("w")


@pytest.mark.parametrize(
    ("expected", "actual", "is_flipped", "fact"),
    [
        (SQUARE, SQUARE.T, True, None),
        (WIDE, WIDE.T, None, None),
        (ROW, ROW[None], False, None),  # a Bilinear's bias
        (WIDE, WIDE.ravel(), None, None),  # a LayerNorm's weight
        (SQUARE, SQUARE, True, facts.NeedsTransposing("w")),
        (SQUARE, SQUARE.T, False, facts.NeedsTransposing("w")),
        (WIDE, WIDE, True, facts.NeedsTransposing("w")),
        (ROW[None], ROW[None], True, facts.NeedsTransposing("w")),
        (SQUARE, SQUARE.T, None, facts.IsTransposed("w")),
        (WIDE, WIDE.reshape(3, 2), True, facts.ReorderedWeight("w")),
        (WIDE, SQUARE, True, facts.OtherWeightShape("w", (3, 3), (3, 2))),
        (WIDE, -WIDE, True, facts.OtherWeightShape("w", (2, 3), (3, 2))),
        (ROW, np.ones(3, "float32"), False, facts.ConstantWeight("w", 1)),
        (ROW, ROW * 2, False, facts.OtherWeightValues("w", 1)),
        (ROW[:0], ROW, False, facts.OtherWeightShape("w", (3,), (0,))),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, "int64"])
def test_one_weight(expected, actual, is_flipped, fact, dtype):
    assert diagnosed(expected.astype(dtype), actual.astype(dtype), is_flipped) == fact


def test_values_with_the_same_bounds_are_not_taken_for_reordered():
    found = diagnosed(ROW, np.array([5, 3, 3], "float32"), False)
    assert isinstance(found, facts.OtherWeightValues)


def test_nan_explains_nothing():
    assert isinstance(diagnosed(ROW, np.full(3, np.nan, "float32"), False), facts.OtherWeightValues)


def test_weights_that_hold_each_others_values():
    ones, zeros = np.ones(3), np.zeros(3)
    pairs = {
        "scale": WeightPair("weight", ones, zeros, False),
        "bias": WeightPair("bias", zeros, ones, False),
        "a": WeightPair("first", SQUARE, (SQUARE + 9).T, True),
        "b": WeightPair("second", SQUARE + 9, -SQUARE, True),
    }
    found = diagnose(pairs, np.array_equal)
    assert isinstance(found.pop("b"), facts.OtherWeightValues)
    assert found == {
        "scale": facts.SwappedWeights("scale", "bias"),
        "bias": facts.SwappedWeights("bias", "scale"),
        "a": facts.MisplacedWeight("a", "second"),
    }
    assert diagnosed(ROW, -ROW, False, found_elsewhere="fc.bias") == facts.MisplacedWeight("w", "fc.bias")


def test_compare_says_what_locate_would():
    first = {"fc.weight": WIDE, "fc.bias": ROW[:2], "bn.running_var": ROW, "ln.weight": ROW, "ln.bias": -ROW}
    second = {
        "fc.weight": WIDE.reshape(3, 2),
        "fc.bias": ROW[:2] + 0.5,
        "bn._variance": np.ones(3, "float32"),
        "ln.gamma": ROW,
        "ln.beta": -ROW,
    }
    rows = opdiff.compare(first, second, weights=True).to_json()["tensors"]
    assert {name: (row["verdict"], row["note"]) for name, row in rows.items()} == {
        "fc.weight": (
            "value",
            "the second has the same values in another order: was it reshaped instead of transposed?",
        ),
        "fc.bias": ("value", ""),
        "bn.running_var": ("value", "the second is 1 throughout: was it loaded?"),
        "ln.weight": ("agree", ""),
        "ln.bias": ("agree", ""),
    }


def test_two_weights_of_one_layer_never_get_one_name():
    names = ["a.scale", "a.gamma", "b.weight", "b.scale", "c.scale", "c._mean"]
    common = ["a.scale", "a.gamma", "b.weight", "b.scale", "c.weight", "c.running_mean"]
    assert list(weight_names.common_names(names).values()) == common


@pytest.mark.parametrize(
    ("layer", "lines"),
    [
        ("Linear", ["net.weight.set_value(w.T)", "net.bias.set_value(b)"]),
        ("Bilinear", ["net.weight.set_value(w)", "net.bias.set_value(b[None])"]),
        ("BatchNorm2D", ["net.weight.set_value(w)", "net.bias.set_value(b)"]),
        ("InstanceNorm1D", ["net.weight = net.scale", "net.weight.set_value(w)", "net.bias.set_value(b)"]),
        ("PReLU", ["net.weight = net._weight", "net.weight.set_value(w)", "net.bias.set_value(b)"]),
    ],
)
def test_a_swept_layer_is_loaded_by_the_table(layer, lines):
    setups = {"torch": "net = None", "paddle": f"net = paddle.nn.{layer}(3)"}
    assert layers.with_weights(setups, {"weight": "w", "bias": "b"})["paddle"].splitlines()[1:] == lines


def test_locate_names_weights_that_are_in_the_wrong_place():
    file = ROOT / "tests/ports/misloaded.py"
    x = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
    located = opdiff.locate(f"{file}:original", f"{file}:ported", {"x": x}, [TORCH, TORCH])
    assert list(located["0"].hints) == ["its weight and bias are swapped"]
    assert list(located["2"].hints) == ["its bias has the values of the baseline's 1.bias"]
    swapped = (
        "its q_proj.weight is the baseline's qkv.weight (part 2 of 3): are query, key and value swapped?"
    )
    assert swapped in located["3"].hints
