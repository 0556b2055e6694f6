import ast
import re

import mistune
import numpy as np
import opdiff
import pytest
from helpers import HOSTILE, NEW, OLD, TORCH, assert_refused, case_file, cli, targets
from hypothesis import given, settings
from hypothesis import strategies as st
from opdiff.analysis import shrink
from opdiff.backends.targets import parse_target
from opdiff.execution import scripts
from opdiff.studies import warp


def failure(result):
    verdicts = {(name, each.verdict) for name, each in result.runs[1].tensors.items() if each.diverges}
    return result.runs[1].outcome.status, verdicts, {(fault.target, fault.kind) for fault in result.at_fault}


def smallest(case, names=(TORCH, NEW), budget=60):
    return shrink.shrink(opdiff.check(case, names), budget).diagnosis.case


def test_a_half_pixel_warp_ends_at_one_point(tmp_path):
    x = warp.image([1, 3, 64, 112], 0).astype("float32")
    case = opdiff.op(
        "grid_sample", x=x, grid=warp.grid_for(x, 0.5, True, 0), mode="nearest", padding_mode="border"
    )
    shrunk = opdiff.shrink(case, [TORCH, OLD], budget=300)
    shrunk.save(tmp_path)
    again = opdiff.check(tmp_path / "case.toml", [TORCH, OLD])
    assert (again.case.inputs["grid"].shape, again.case.inputs["x"].size) == ((1, 1, 1, 2), 2)
    assert (again[OLD].verdict, again[OLD].explained_by, shrunk.confirmed) == (
        "value",
        {"tie": "half_away"},
        True,
    )
    assert "padding_mode" not in again.case.attrs
    assert "Undecided" in (tmp_path / "issue.md").read_text()


def test_tied_axes_shrink_in_step():
    generator = np.random.default_rng(0)
    inputs = {
        name: generator.uniform(1, 2, shape).astype("float32")
        for name, shape in {"a": (6, 9), "b": (9, 7), "c": (7,), "idle": (5,)}.items()
    }
    case = smallest(opdiff.call(paddle="a @ b + c", torch="a @ b - c", **inputs))
    assert {name: x.tolist() for name, x in case.inputs.items()} == {"a": [[1]], "b": [[2]], "c": [3]}


def test_integers_that_count_along_an_axis_shrink_with_it():
    logits = np.random.default_rng(0).normal(size=(4, 3, 6)).astype("float32")
    labels = np.array([[1, 2, 3], [5, 5, 5], [2, 4, 1]], "int32")
    case = smallest(
        opdiff.op(
            "ctc_loss", log_probs=logits, labels=labels, input_lengths=[4, 4, 4], label_lengths=[3, 3, 3]
        )
    )
    assert case.inputs["log_probs"].shape[:2] == (1, 1)


@settings(max_examples=8)
@given(st.sampled_from(["x.prod()", "x.std()", "x.abs().pow(0.5)"]), st.integers(2, 40), st.integers(0, 99))
def test_a_shrunk_case_fails_in_the_same_way(call, size, seed):
    generator = np.random.default_rng(seed)
    x = np.zeros(size) if "std" in call else generator.uniform(1, 2, size) * (generator.permutation(size) > 0)
    before = opdiff.check(opdiff.call(call, x=x.astype("float32"), grad="x"), [TORCH, NEW])
    after = opdiff.check(shrink.shrink(before, 60).diagnosis.case, [TORCH, NEW])
    assert failure(after) == failure(before)
    assert after.case.inputs["x"].size <= 2


def test_with_no_time_the_case_itself_is_kept():
    result = opdiff.check(case_file("smooth_l1_convention"), [TORCH, NEW])
    shrunk = shrink.shrink(result, budget=0)
    assert (shrunk.diagnosis.case, shrunk.finished) == (result.case, False)


def test_a_crash_is_shrunk_and_its_script_crashes(tmp_path):
    assert (
        cli("shrink", case_file("unstack_unused_output"), *targets(TORCH, NEW), "--out", tmp_path).returncode
        == 0
    )
    assert scripts.run((tmp_path / "repro.py").read_text(), parse_target(NEW)).ending == "killed by SIGSEGV"
    assert re.findall("^## (.*)", (tmp_path / "issue.md").read_text(), re.M)[:4] == [
        *("Environment", "Code to reproduce", "Expected and actual", "Which side is wrong, and why")
    ]


@pytest.mark.parametrize(
    ("paddle", "torch", "x"),
    [
        ("{'a': x, 'b': [x * 2, 3]}", "{'a': x, 'b': [x * 3, 3]}", np.float32([1, 5])),
        ("x * x", "x * x.conj()", np.complex64([1 + 2j])),
        ("x.cumsum(0) * (1 + (x.size > 2500))", "x.cumsum(0)", np.linspace(1, 2, 3000, dtype="float32")),
    ],
)
def test_scripts_are_confirmed_for_other_kinds_of_call(paddle, torch, x):
    assert opdiff.shrink(
        opdiff.call(paddle=paddle, torch=torch, x=x, grad="x"), [TORCH, NEW], budget=0
    ).confirmed


def test_a_script_that_shows_something_else_is_not_confirmed(tmp_path):
    only_in_a_worker = "x + ('opdiff_worker' in __import__('sys').modules)"
    shrunk = opdiff.shrink(opdiff.call(paddle=only_in_a_worker, torch="x", x=[1.0]), [TORCH, NEW], budget=0)
    shrunk.save(tmp_path)
    assert not shrunk.confirmed
    assert "Not confirmed" in (tmp_path / "issue.md").read_text()


def test_users_text_stays_text(tmp_path):
    calls = {"paddle": "'''\n```\n'''\nout * print", "torch": "out + print"}
    case = opdiff.call(
        **calls, inputs={"out": [1.0], "print": [3.0]}, title=HOSTILE, source=f"coding: rot13 {HOSTILE}"
    )
    shrunk = opdiff.shrink(case, [TORCH, NEW], budget=0)
    shrunk.save(tmp_path)
    tree = ast.parse((tmp_path / "repro.py").read_bytes())
    imported = {
        each.name.partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for each in node.names
    }
    assert (shrunk.confirmed, imported) == (True, {"numpy", "paddle", "torch"})
    page = mistune.html((tmp_path / "issue.md").read_text())
    assert ("<script" in page, "@someone" in page, page.count("<h1>"), page.count("<pre>")) == (
        False,
        False,
        1,
        4,
    )
    assert opdiff.load(tmp_path / "case.toml").title == HOSTILE


def test_refusals_lose_nothing(tmp_path):
    (tmp_path / "case.toml").write_text(text := 'call.reference = "x"\n[inputs]\nx = { data = [1] }')
    both = targets("reference", "reference")
    assert_refused(cli("shrink", "case.toml", *both, "--out", ".", cwd=tmp_path), "overwrite")
    assert_refused(cli("shrink", "case.toml", *both, "--out", "case.toml/bug", cwd=tmp_path), "not a folder")
    assert_refused(cli("shrink", "case.toml", *both, "--out", "bug", cwd=tmp_path), "nothing to shrink")
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_only_the_special_value_that_matters_is_left():
    """The size is written into the call, so it cannot shrink."""
    calls = {"torch": "x.reshape(16).sum()", "paddle": "x.reshape([16]).nansum()"}
    x = smallest(opdiff.call(**calls, x=np.full(16, np.nan, "float32"))).inputs["x"]
    ordinary = x[~np.isnan(x)]
    assert (len(ordinary), len(set(ordinary)), ordinary.all()) == (15, 15, True)


def test_no_input_is_left_all_zeros():
    needed = smallest(opdiff.call("x.prod()", x=np.float32([0]), grad="x")).inputs["x"]
    assert sorted(needed) == [0, 1]
    zeros = np.zeros(3, "float32")
    idle = smallest(opdiff.call(torch="x * w", paddle="x * w + 1", x=zeros, w=zeros)).inputs
    assert 0 != idle["x"].item() != idle["w"].item() != 0


def test_a_soft_label_stays_a_probability():
    calls = {"torch": "x * label", "paddle": "x * label + 1"}
    case = smallest(opdiff.call(**calls, x=np.float32([3.21]), label=np.float32([0.123456])))
    assert 0 < case.inputs["label"].item() < 1


@pytest.mark.parametrize("recorded", ["answer", "torch.tensor([2.0, 4.5])"])
def test_a_recorded_answer_is_not_shrunk(recorded):
    case = opdiff.call(torch=recorded, paddle="x * 2", x=[1.0, 2.0], answer=[2.0, 4.5])
    with pytest.raises(opdiff.InputError, match="shares no input"):
        opdiff.shrink(case, [TORCH, NEW])


def test_inputs_of_which_each_side_has_its_own_stay_as_they_are():
    weight = np.float32([[0.3, 1.7], [2.9, 0.1]])
    calls = {"torch": "x @ w.T", "paddle": "(x @ transposed).clip(max=5)"}
    case = opdiff.call(**calls, x=np.full((4, 2), 7.5, "float32"), w=weight, transposed=weight.T)
    inputs = opdiff.shrink(case, [TORCH, NEW], budget=2).case.inputs
    assert np.array_equal(inputs["w"], weight) and np.array_equal(inputs["transposed"], weight.T)
    assert inputs["x"].shape == (1, 2)
