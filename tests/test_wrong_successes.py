"""Ways in which a difference could pass for agreement."""

import os

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, case_file, cli, targets

X = np.float32([1, 2, 3])
BOTH = [TORCH, NEW]


def test_dictionaries_pair_by_key_at_any_depth():
    torch = "{'a': x * 2, 'b': [x, {'c': x * 3, 'd': x * 4}], 'e': None}"
    paddle = "{'e': None, 'b': [x, {'d': x * 4, 'c': x * 3}], 'a': x * 2}"
    result = opdiff.check(opdiff.call(torch=torch, paddle=paddle, x=X, grad="x"), BOTH)
    assert result.exit_code == 0
    assert [result[NEW][f"out.{at}"][0] for at in range(4)] == [2, 1, 3, 4]
    swapped = paddle.replace("'d': x * 4, 'c': x * 3", "'d': x * 3, 'c': x * 4")
    result = opdiff.check(opdiff.call(torch=torch, paddle=swapped, x=X), BOTH)
    assert [name for name, each in result[NEW].tensors.items() if each.diverges] == ["out.2", "out.3"]


@pytest.mark.parametrize("paddle", ["{'b': x}", "{'a': x, 'b': x}", "{'a': None, 'b': x}"])
def test_another_key_is_another_output(paddle):
    assert opdiff.check(opdiff.call(torch="{'a': x}", paddle=paddle, x=X), BOTH).exit_code == 1


def test_gradients_are_compared_behind_a_forward_only_baseline():
    case = opdiff.call(reference="x * x", torch="x * x", paddle="x * x.detach()", x=X, grad="x")
    result = opdiff.check(case, ["reference", *BOTH])
    assert (result[NEW].tensors["grad.x"].verdict, result.exit_code, result.at_fault) == ("value", 1, ())


def times(k):
    return lambda x: x * k


def test_closures_of_one_function_keep_their_own_values():
    double, triple = times(2), times(3)
    case = opdiff.call(torch=lambda x: double(x) + triple(x), paddle=lambda x: double(x) + double(x), x=X)
    assert [run["out"][0] for run in opdiff.check(case, BOTH).runs] == [5, 4]


def test_a_constant_may_share_its_name_with_an_input_or_with_f():
    y, F = 10, 100

    def shifted(a, b, *, by=1000):
        return a + b * y + F + by

    assert opdiff.run(opdiff.call(shifted, x=X, y=X), TORCH)["out"][0] == 1111


def test_what_cannot_travel_is_refused_by_name():
    with open(os.devnull) as log, pytest.raises(opdiff.InputError, match="log"):
        opdiff.call(lambda x: log.read() and x, x=X)


@pytest.mark.parametrize(
    ("leak", "victim"),
    [
        (
            {"paddle": "paddle.set_flags({'FLAGS_check_nan_inf': True})\nx"},
            {"torch": "(-x).sqrt()", "paddle": "(-x).sqrt()"},
        ),
        (
            {"torch": "import functools\nF.gelu = functools.partial(F.gelu, approximate='tanh')\nx"},
            {"torch": "F.gelu(x)", "paddle": "F.gelu(x, approximate=True)"},
        ),
        (
            {"torch": "torch.set_default_dtype(torch.float64)\nx"},
            {"torch": "torch.ones(3)", "paddle": "x / x"},
        ),
        (
            {"torch": "import os\nos.chdir('/')\nx"},
            {"torch": "import os\nx * len(os.getcwd())", "paddle": "x"},
        ),
        ({"torch": "np.pi = 3\nx"}, {"torch": "x * np.pi", "paddle": "x * 3"}),
    ],
    ids=["flag", "patch", "default dtype", "folder", "NumPy"],
)
def test_a_call_cannot_affect_a_later_one(leak, victim):
    before = opdiff.check(opdiff.call(**victim, x=X), BOTH)
    assert opdiff.check(opdiff.call(**{"torch": "x", "paddle": "x", **leak}, x=X), BOTH).exit_code == 0
    after = opdiff.check(opdiff.call(**victim, x=X), BOTH)
    assert after.exit_code == before.exit_code
    for a, b in zip(before.runs, after.runs, strict=True):
        np.testing.assert_array_equal(a["out"], b["out"], strict=True)


@pytest.mark.parametrize(
    ("x", "words"), [(X * np.nan, "NaN"), (X[:0], "empty"), (X * 1e-30, "atol")], ids=["NaN", "empty", "tiny"]
)
def test_agreement_on_nothing_says_so(x, words):
    result = opdiff.check(opdiff.call("x * 2", x=x), BOTH)
    assert result.exit_code == 0 and words in " ".join(result.notes)
    assert not opdiff.check(opdiff.call("x * 2", x=X), BOTH).notes


@pytest.mark.parametrize(
    "line", ['paddle.abs(Tensor([2],"float32"), nope=3, )', None], ids=["rejected", "rnnt"]
)
def test_a_sweep_that_compared_nothing_is_incomplete(tmp_path, line):
    (tmp_path / "configs.txt").write_text(line or "")
    what = ["--configs", tmp_path / "configs.txt"] if line else ["rnnt_loss"]
    done = cli("sweep", *what, *targets(*BOTH), "--out", tmp_path / "out")
    assert done.returncode == 3, done.stdout + done.stderr
    assert "othing diverges" not in done.stdout


def test_a_convention_is_only_offered_where_both_sides_ran():
    raised = opdiff.check(opdiff.call(torch="x", paddle="x.reshape([7])", x=X), BOTH)
    assert raised.exit_code == 1 and "by design" not in repr(raised)
    assert "by design" in repr(opdiff.check(case_file("smooth_l1_convention"), BOTH))
    documented = repr(opdiff.check(case_file("batch_norm_running_variance"), BOTH))
    assert "documented convention" in documented and "by design" not in documented


@pytest.mark.releases
def test_slow_finite_differences_probe_less():
    slow = "import time\ntime.sleep(0.05)\nF.layer_norm(x, [64], w)"
    x, w = np.random.default_rng(0).uniform(1, 2, (2, 64)).astype("float32")
    result = opdiff.check(opdiff.call(slow, x=x[None], w=w, grad="x"), BOTH, timeout=6)
    assert [run.gradcheck["x"] for run in result.runs] == ["ok", "wrong"]


def test_bfloat16_rounding_survives_a_product_and_a_bias():
    draw = np.random.default_rng(0)
    x, w, b = (draw.normal(size=shape).astype("bfloat16") for shape in ((8, 64), (64, 8), 8))
    fused = opdiff.call(
        torch="torch.addmm(b, x, w)",
        paddle=(
            "((x.astype('float32') @ w.astype('float32')).astype(x.dtype).astype('float32') + "
            "b.astype('float32')).astype(x.dtype)"
        ),
        x=x,
        w=w,
        b=b,
    )
    assert opdiff.check(fused, BOTH)[NEW].verdict in ("agree", "rounding")
