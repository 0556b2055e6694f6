"""A case that holds two named calls in one framework, and the stored cases that subtracted them."""

from textwrap import dedent

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH
from opdiff.backends.targets import parse_target
from opdiff.core.case import Case
from opdiff.formats import casefile
from opdiff.importing import import_script

STORED = ROOT / "tests/fixtures/d5eddd4/imported"
X = {"x": np.float32([-5, 5])}
REMAINDERS = Case(X, {"torch.truncated": "torch.fmod(x, 3)", "torch.floored": "torch.remainder(x, 3)"})
INPUTS = '[inputs]\nx = { data = [-5.0, 5.0], dtype = "float32" }\n'


def loaded(folder, text):
    (folder / "case.toml").write_text(f"{dedent(text)}\n{INPUTS}")
    return opdiff.load(folder / "case.toml")


def imported(folder, script):
    (folder / "script.py").write_text(dedent(script))
    found = import_script(folder / "script.py", [parse_target(TORCH)])
    found.save(folder / "case.toml")
    return opdiff.check(folder / "case.toml", found.targets)


@pytest.mark.parametrize(
    "targets", [[TORCH, TORCH], ["reference", TORCH], [f"{TORCH}#truncated", f"{TORCH}#floored"]]
)
def test_two_calls_are_compared_and_neither_is_blamed(targets):
    result = opdiff.check(REMAINDERS, targets)
    assert {run.name: run["out"].tolist() for run in result.runs} == {
        f"{TORCH}#truncated": [-2, 2],
        f"{TORCH}#floored": [1, 2],
    }
    assert (result.runs[1].verdict, result.at_fault, result.exit_code) == ("value", (), 1)


def test_a_result_of_two_calls_is_saved_and_drawn(tmp_path):
    result = opdiff.check(REMAINDERS, [TORCH, TORCH])
    result.save(tmp_path / "saved")
    again = opdiff.load(tmp_path / "saved")
    assert (again.to_json(), again.case.calls) == (result.to_json(), REMAINDERS.calls)
    assert again.runs[1].outcome.target.call == "floored" and "minus" not in repr(again)
    assert again.heatmap()._repr_png_().startswith(b"\x89PNG")


def test_each_call_has_its_own_setup_and_its_own_gradient(tmp_path):
    case = loaded(
        tmp_path,
        """
        grad = ["x"]
        setup.torch.steep = "net = torch.nn.LeakyReLU(0.5)"
        setup.torch.flat = "net = torch.nn.LeakyReLU(0.25)"
        call.torch.steep = "net(x)"
        call.torch.flat = "net(x)"
        """,
    )
    steep, flat = opdiff.check(case, [TORCH, TORCH]).runs
    assert (steep["out"].tolist(), flat["out"].tolist()) == ([-2.5, 5], [-1.25, 5])
    assert (flat["grad.x"] / steep["grad.x"]).tolist() == [0.5, 1]
    assert (steep.gradcheck, flat.gradcheck) == ({"x": "ok"}, {"x": "ok"})
    (tmp_path / "again.toml").write_text(casefile.dumps(case))
    again = opdiff.load(tmp_path / "again.toml")
    assert (again.calls, again.setups) == (case.calls, case.setups)


def test_a_real_fault_in_one_of_the_calls_is_still_found():
    calls = {"paddle.builtin": "x.prod()", "paddle.spelt": "x[0] * x[1] * x[2]"}
    result = opdiff.check(Case({"x": np.float32([2, 0, 5])}, calls, grad=("x",)), [NEW, NEW])
    assert [(each.target, each.kind) for each in result.at_fault] == [(f"{NEW}#builtin", "gradient")]


def test_a_route_is_held_against_its_own_call_in_eager_mode():
    result = opdiff.check(REMAINDERS, [f"{TORCH}#truncated", f"{TORCH}:static#floored"])
    assert (result.runs[1]["out"].tolist(), result.at_fault) == ([1, 2], ())


@pytest.mark.releases
def test_two_calls_shrink_into_a_script_and_a_question_that_hold_both(tmp_path):
    shrunk = opdiff.shrink(REMAINDERS, [TORCH, TORCH], budget=3)
    shrunk.save(tmp_path)
    issue = (tmp_path / "issue.md").read_text()
    assert shrunk.confirmed and opdiff.load(tmp_path / "case.toml").calls == REMAINDERS.calls
    assert issue.startswith("# `torch.remainder(x, 3)`: result differs from `torch.fmod(x, 3)`")
    assert "out = torch.fmod(x, 3)" in issue and "out = torch.remainder(x, 3)" in issue
    assert "This is a question" in issue and "NumPy formula" not in issue
    assert "torch.fmod(x, 3)" in shrunk.script and "torch.remainder(x, 3)" in shrunk.script


def test_history_holds_a_releases_second_call_against_its_first():
    release = TORCH.partition("==")[2]
    [group] = opdiff.history(REMAINDERS, of="torch", against="reference", releases=[release]).groups
    assert [run["out"].tolist() for run in group.diagnosis.runs] == [[-2, 2], [1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('call.torch.a = "x"', "call.torch: give one call, or two"),
        ('call.torch = { a = "x", b = "x", c = "x" }', "call.torch: give one call, or two"),
        ('call.torch = { a = "x", "b c" = "x" }', "'b c' cannot name a call"),
        ('call.torch = { a = "x", b = 1 }', "call.torch: b: expected text"),
        ('call.reference = { a = "x", b = "x" }', "there is one reference"),
        ('call.torch = { a = "x", b = "x" }\nsetup.torch.c = "n = 1"', "unknown call 'torch.c'"),
        ('call.torch = { a = "x", b = "x" }\ntranslate = true', "translate: it takes one call"),
        ('call.torhc = { a = "x", b = "x" }', "did you mean 'torch'"),
    ],
)
def test_named_calls_that_make_no_pair_are_refused(tmp_path, text, message):
    with pytest.raises(opdiff.InputError, match=message):
        loaded(tmp_path, text)


def test_a_target_names_only_a_call_that_the_case_has():
    with pytest.raises(opdiff.InputError, match="did you mean 'floored'"):
        opdiff.run(REMAINDERS, f"{TORCH}#flored")
    with pytest.raises(opdiff.InputError, match="no named calls"):
        opdiff.run(opdiff.call("x", **X), f"{TORCH}#first")
    assert f"name one, as in {TORCH}#truncated" in opdiff.run(REMAINDERS, TORCH).detail


def test_two_orders_of_one_sum_differ_by_rounding(tmp_path):
    result = imported(
        tmp_path,
        """
        m = torch.rand(8, 2000) - 0.5
        whole = (m * 1000).sum(dim=1)
        running = (m * 1000).cumsum(dim=1)[:, -1]
        assert torch.equal(whole, running)
        """,
    )
    assert result.exit_code == 0 and not np.array_equal(*(run["out"] for run in result.runs))


def test_two_imported_backward_passes_share_an_input_and_become_its_gradient(tmp_path):
    result = imported(
        tmp_path,
        """
        a = torch.tensor([1.0, 3.0], requires_grad=True)
        b = torch.tensor([1.0, 3.0], requires_grad=True)
        (a * a).sum().backward()
        (b * b.detach()).sum().backward()
        torch.testing.assert_close(a.grad, b.grad)
        """,
    )
    [name] = result.case.inputs
    first, second = (run[f"grad.{name}"] for run in result.runs)
    assert ((first / second).tolist(), result.at_fault) == ([2, 2], ())


@pytest.mark.parametrize("second", ["(b * b).mean().backward()", "(b * b).backward(torch.full([2], 0.5))"])
def test_an_imported_backward_pass_keeps_a_scale_that_the_other_lacks(tmp_path, second):
    result = imported(
        tmp_path,
        f"""
        a = torch.tensor([1.0, 3.0], requires_grad=True)
        b = torch.tensor([1.0, 3.0], requires_grad=True)
        (a * a).sum().backward()
        {second}
        torch.testing.assert_close(a.grad, b.grad)
        """,
    )
    assert [run["out"].tolist() for run in result.runs] == [[2, 6], [1, 3]]


def test_a_stored_difference_becomes_its_two_calls():
    calls = {"torch.first": "torch.fmod(x, 3)", "torch.second": "x - 3 * torch.floor(x / 3)"}
    assert opdiff.load(STORED / "two_ways.toml").calls == calls
    assert opdiff.load(STORED / "two_ways.opdiff").case.calls == calls


def test_a_saved_difference_says_what_it_is_and_shrinks_under_a_true_title(tmp_path):
    saved = opdiff.load(STORED / "two_ways.opdiff")
    assert "saved as the first call minus the second" in repr(saved)
    opdiff.shrink(saved, budget=0).save(tmp_path)
    title = "# `x - 3 * torch.floor(x / 3)`: result differs from `torch.fmod(x, 3)`"
    assert (tmp_path / "issue.md").read_text().startswith(title)


@pytest.mark.parametrize(
    ("call", "first", "second"),
    [
        ("x.exp() - x.sin()", "x.exp()", "x.sin()"),
        (
            "a = x.exp()\nb = x.log()\n"
            "torch.where((a == b) | (a != a) & (b != b), torch.zeros_like(a), a - b)",
            "x.exp()",
            "x.log()",
        ),
        (
            "a = x.exp()\nb = x.sin()\n(a - b, x - a)",
            "a = x.exp()\n(a, x)",
            "a = x.exp()\nb = x.sin()\n(b, a)",
        ),
        ("a = x.add_(1)\nb = x * 2\na - b", "x.add_(1)", "a = x.add_(1)\nx * 2"),
        ("net = make()\na = net(x)\nb = x * 2\na - b", "net = make()\nnet(x)", "x * 2"),
        (
            "with torch.no_grad():\n    a = x.exp()\nb = x.sin()\na - b",
            "with torch.no_grad():\n    a = x.exp()\na",
            "x.sin()",
        ),
        ("(x - x).abs()", "(x - x).abs()", "torch.zeros_like((x - x).abs())"),
    ],
)
def test_each_migrated_call_keeps_what_it_needs(tmp_path, call, first, second):
    case = loaded(tmp_path, f'two_ways = true\ncall.torch = """{call}"""\ncall.reference = "np.zeros(2)"')
    assert case.calls == {"torch.first": first, "torch.second": second}


def test_a_gradient_is_transposed_only_between_two_frameworks():
    setup = "net = torch.nn.Linear(3, 3, bias=False)\nnet.weight.data = {}.contiguous()"
    x, w = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3)).astype("float32")
    calls = {"torch.plain": "net(x)", "torch.turned": "net(x)"}
    setups = {"torch.plain": setup.format("w"), "torch.turned": setup.format("w.T")}
    result = opdiff.check(Case({"x": x, "w": w}, calls, ("net.weight",), setups=setups), [TORCH, TORCH])
    assert result.runs[1].tensors["grad.net.weight"].verdict == "agree"  # it depends on x alone


def test_a_gradient_that_is_unchecked_in_one_call_names_that_call():
    calls = {"torch.plain": "x * 2", "torch.infinite": "x / 0"}
    result = opdiff.check(Case({"x": np.float32([1, 2])}, calls, ("x",)), [TORCH, TORCH])
    assert any(note.startswith(f"grad.x is unchecked on {TORCH}#infinite:") for note in result.notes)
