"""`locate` on two live models, of which the other has lower precision."""

import numpy as np
import opdiff
import pytest
from helpers import ROOT, TORCH

FILE = ROOT / "tests/ports/narrowed.py"
X = np.random.RandomState(0).normal(size=(8, 16)).astype("float32")
SLOW = pytest.mark.releases


def locate(dtype, both="", other="", **options):
    models = f"{FILE}:net('float32', {both})", f"{FILE}:net({dtype!r}, {both or other})"
    return opdiff.locate(*models, X, [TORCH, TORCH], **options)


def line_of(text):
    lines = FILE.read_text().splitlines()
    return f"narrowed.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize(
    ("dtype", "eps"),
    [
        ("bfloat16", 2**-7),
        pytest.param("float16", 2**-10, marks=SLOW),
        pytest.param("autocast", 2**-7, marks=SLOW),
    ],
)
def test_healthy_rounding_is_no_place_and_each_layer_has_its_cost(dtype, eps, tmp_path):
    located = locate(dtype, out=tmp_path)
    assert (located.verdict, located.keep) == ("agree", []), located
    costs = {each.layer: each for each in located.costs}
    assert costs.keys() >= {"up", "norm", "mix", "act", "head"}
    # One rounding is off by about a fifth of eps, and a layer makes a few.
    assert all(eps / 20 < each.local < eps for each in costs.values())
    if dtype != "autocast":  # nothing follows the last layer
        assert costs["head"].cost == pytest.approx(costs["head"].local)
    assert located.error / 2 < np.hypot.reduce([each.cost for each in located.costs]) < 2 * located.error
    assert opdiff.load(tmp_path / "result.opdiff").to_json() == located.to_json()


def test_a_square_that_overflows_is_the_only_place_and_keeping_its_layer_cures_it():
    located = locate("float16", "gain=1000, upcast=False")
    (place,) = located.places
    assert (place.layer, place.function, place.error) == ("norm", "torch.Tensor.__mul__", pytest.approx(1))
    assert place.source.endswith(line_of("squares = h * h")) and "overflows float16" in place.hints[0]
    assert (located.keep, place.to_json()["fix"]) == (["norm"], "Compute it in float32.")
    assert located.error_if_kept < 2e-3 < 0.9 < located.error


@SLOW
@pytest.mark.parametrize(
    ("settings", "layer", "words", "keep"),
    [
        ("gain=1000", None, "", []),
        ("gain=1e5", "up", "its output overflows float16", ["norm", "up"]),
        ("gain=1e-6", "up", "its weight underflows float16", ["norm", "up"]),
        ("gain=1e-4, upcast=False", "norm", "its result underflows float16", ["norm"]),
    ],
)
def test_a_layer_that_is_only_handed_what_does_not_fit_is_kept_and_is_no_place(settings, layer, words, keep):
    located = locate("float16", settings)
    assert [place.layer for place in located.places] == [layer] * bool(layer)
    assert sorted(located.keep) == keep
    if layer:
        assert words in located[0].hints[0] and located.error_if_kept < 1e-2


def test_an_outlier_channel_breaks_the_int8_layer_that_reads_it():
    located = locate("int8", "outlier=True")
    assert ([place.layer for place in located.places], located.keep) == (["mix"], ["mix"])
    assert located.costs[0].layer == "mix" and len(located.costs) == 3
    assert located.error_if_kept < located.error / 10


def locate_edited(*arguments):
    return opdiff.locate(f"{FILE}:edited('')", f"{FILE}:edited{arguments}", X, [TORCH, TORCH])


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("transposed", "its weight needs transposing"),
        pytest.param("scaled", "its weight differs from the baseline's by 0.05", marks=SLOW),
        pytest.param("shifted", "its bias differs", marks=SLOW),
        pytest.param("no bias", "it has no bias", marks=SLOW),
    ],
)
def test_a_wrong_weight_in_int8_is_not_taken_for_rounding(how, words):
    located = locate_edited(how)
    (place,) = located.places
    assert place.layer == "2" and words in place.hints[0] and "float32" not in place.fix.words()
    assert (located.keep, located.error_if_kept) == ([], None)
    assert not any("that is rounding" in note for note in located.notes)


@SLOW
@pytest.mark.parametrize(("how", "dtype"), [("moved", "qint8"), ("not at all", "float16")])
def test_quantised_weights_that_compute_the_same_are_no_place(how, dtype):
    located = locate_edited(how, dtype)
    assert located.verdict == "agree", located
    assert any("by more than their rounding" in note for note in located.notes) == (how == "moved")


@SLOW
def test_healthy_int8_agrees():
    located = locate("int8")
    assert (located.verdict, sorted(each.layer for each in located.costs)) == ("agree", ["head", "mix", "up"])


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("int8", marks=SLOW)])
def test_a_mistake_that_is_far_smaller_than_the_rounding_is_still_found(dtype):
    (place,) = locate(dtype, other="approximate='tanh'").places
    assert (place.layer, place.fix.words()) == ("act", "Set approximate='none'.")


@SLOW
def test_gradients_in_bfloat16_are_healthy_too():
    assert locate("bfloat16", grad=True).verdict == "agree"


@SLOW
def test_a_narrow_baseline_is_told_to_come_second():
    located = opdiff.locate(f"{FILE}:net('bfloat16')", f"{FILE}:net", X, [TORCH, TORCH])
    assert located.verdict == "agree" and "Give the wider model first" in located.notes[-1], located


@SLOW
def test_a_residual_sum_overflows_in_one_block_and_must_stay_wide_up_to_the_last_norm():
    located = opdiff.locate(f"{FILE}:residual('float32')", f"{FILE}:residual('float16')", X, [TORCH, TORCH])
    assert [(place.layers, place.function) for place in located.places] == [(("2",), "torch.Tensor.__add__")]
    assert (sorted(located.keep), located.error_if_kept < 1e-2) == (["2", "3", "4"], True)
