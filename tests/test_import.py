"""Scripts in the style of bug reports, run on the real frameworks."""

import ast

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, assert_refused, cli, findings_of
from opdiff.backends.targets import parse_target
from opdiff.importing import import_script, source

SCRIPTS = ROOT / "tests/scripts"
slow = pytest.mark.releases  # a script with both frameworks imports PyTorch anew
BOTH = "import numpy as np, paddle, torch\n"


def imported(folder, script):
    """The case as it is read back, and its targets."""
    if "\n" in script:
        (folder / "script.py").write_text(script)
    path = folder / "script.py" if "\n" in script else SCRIPTS / f"{script}.py"
    found = import_script(path, [parse_target(TORCH), parse_target(NEW)])
    found.save(folder / "case.toml")
    return opdiff.load(folder / "case.toml"), found.targets


def test_a_backward_pass_becomes_a_gradient_that_is_checked(tmp_path):
    case, targets = imported(tmp_path, "gradient")
    assert case.calls == {"torch": "torch.prod(data, dim=1)", "paddle": "paddle.prod(data, axis=1)"}
    assert (case.grad, case.inputs["data"].tolist(), targets) == (("data",), [[2, 0, 5]], [TORCH, NEW])
    assert [(each.target, each.kind) for each in opdiff.check(case, targets).at_fault] == [(NEW, "gradient")]


def test_layers_go_into_the_setup_and_share_their_weights(tmp_path):
    case, targets = imported(tmp_path, "layers")
    assert list(case.inputs) == ["x", "model_fc_weight", "model_fc_bias"]
    assert "print" not in case.setups["torch"] and "torch" not in case.setups["paddle"]
    x, weight, bias = case.inputs.values()
    for target in targets:  # a new batch norm in eval mode only divides by sqrt(1 + eps)
        np.testing.assert_allclose(opdiff.run(case, target)["out"], 2 * (x @ weight.T + bias), 1e-4)


def test_a_saved_model_becomes_a_route(tmp_path):
    case, targets = imported(tmp_path, "reloaded")
    assert (targets, case.calls) == ([NEW, f"{NEW}:reload"], {"paddle": "pool(x)"})
    assert opdiff.run(case, NEW)["out"].ravel().tolist() == [5, 7, 13, 15]


def test_numpy_code_becomes_the_reference(tmp_path):
    case, targets = imported(tmp_path, "formula")
    values = case.inputs["values"]
    np.testing.assert_allclose(
        [opdiff.run(case, each)["out"] for each in targets], [values.std(1), values.std(1, ddof=1)]
    )


def test_two_spellings_become_two_calls_and_neither_is_blamed(tmp_path):
    case, targets = imported(tmp_path, "two_ways")
    assert case.calls == {"torch.first": "torch.fmod(x, 3)", "torch.second": "x - 3 * torch.floor(x / 3)"}
    result = opdiff.check(case, targets)
    assert (result.verdict, result.at_fault) == ("diverge", ())
    assert [result[each]["out"].tolist() for each in targets] == [[-2, 2], [1, 2]]


def test_a_gpu_becomes_a_target(tmp_path):
    script = "x = torch.tensor([1.0, 4.0])\nprint(x.sqrt() - x.cuda().sqrt().cpu())\n"
    case, targets = imported(tmp_path, script)
    assert (targets, opdiff.run(case, TORCH)["out"].tolist()) == ([TORCH, f"{TORCH}:gpu"], [1, 2])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import torch\nx = (1,\n", "line 2: syntax error"),
        ("import numpy\n", "neither PyTorch nor Paddle"),
        ("import torch\nx = np.load('absent.npy')\nprint(torch.tensor(x))\n", "line 2: .*absent.npy"),
        ("import torch\nprint(torch.__version__)\n", "line 2: .*no framework has computed"),
        ("x = torch.ones(2)\nprint(x.exp())\nprint((x * gain).exp())\n", "line 3: .*NameError: name 'gain'"),
        ("x = torch.ones(2)\nprint(x.tanh() - torch.tahn(x))\n", "line 2: .*no attribute 'tahn'"),
        (
            "def f(x):\n    return x + shift\nprint(torch.ones(2).exp(), torch.vmap(f)(torch.ones(2)))\n",
            "line 2: .*shift",
        ),
        (
            "x = torch.ones(2)\ntry:\n    print(x.exp() - y)\nexcept Exception:\n    print(x.exp())\n",
            "line 3: .*'y'",
        ),
        ("import absent\nx = torch.ones(2)\nprint(x.exp(), absent.exp(x))\n", "line 1: .*'absent'"),
        (  # what the script finds cannot be seen in the values
            "x = torch.rand(2, 3)\na, b = x.t().exp(), x.t().contiguous().exp()\n"
            "torch.testing.assert_close(a, b, check_stride=True)\n",
            "line 3: it fails on equal values",
        ),
        (
            "x = torch.ones(2)\ndef f(x):\n    return print(x.exp()) or x\nf(x)\ntorch.jit.trace(f, x)\n",
            "line 5: no result of what it compiles",
        ),
        (
            "x = torch.rand(50)\na = F.dropout(x)\nb = x * 2\nprint(a - b)\n",
            "line 2: it draws random numbers",
        ),
        ("a = torch.rand(9)\nb = torch.rand(9)\nprint((a != b).sum())\n", "line 2: .*other random numbers"),
        ("import os, torch\nos._exit(3)\n", "line 2: .*(exit|ended)"),
        pytest.param(
            BOTH + "a = torch.randn(3)\nb = paddle.randn([3])\nprint(a.erf(), b.erf())\n",
            "line 3: .*other random numbers than line 2",
            marks=slow,
        ),
    ],
)
def test_what_cannot_be_separated_is_refused_by_line(tmp_path, script, message):
    with pytest.raises(opdiff.InputError, match=message):
        imported(tmp_path, script)
    assert not (tmp_path / "case.toml").exists()


@pytest.mark.parametrize(
    "pasted",
    [
        "Here it is:\n```python\nx = torch.ones(1)\n```\nIt prints:\n```text\ntensor([1.])\n```",
        "Python 3.11\n\n>>> x = torch.ones(1)\ntensor([1.])",
        "\n\nIn [7]: x = torch.ones(1).cuda()\nOut[7]: oops",
        "!pip install torch\n\nx\xa0= torch.ones(1, device='cuda')",
        "\n\n    x = torch.ones(1).to(device)",
    ],
)
def test_pasted_text_is_read_with_its_line_numbers(pasted):
    *added, last = source.read(pasted).body
    assert ([*map(ast.unparse, added)], ast.unparse(last), last.lineno) == (
        ["import torch"],
        "x = torch.ones(1)",
        3,
    )


def test_the_command_overwrites_nothing_unasked(tmp_path):
    (tmp_path / "a.py").write_text("import torch")
    (tmp_path / "a.toml").write_text("mine")
    assert_refused(cli("import", "a.py", cwd=tmp_path), "a.toml exists")
    assert_refused(cli("import", "a.py", "--out", "a.py", cwd=tmp_path), ".toml")
    assert [(tmp_path / name).read_text() for name in ("a.py", "a.toml")] == ["import torch", "mine"]


def test_a_report_on_one_result_says_what_to_do(tmp_path):
    (tmp_path / "a.py").write_text("print(torch.ones(2).exp())")
    done = cli("report", "a.py", cwd=tmp_path)
    assert (done.returncode, "opdiff history" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@slow
def test_the_command_says_that_it_runs_the_script(tmp_path):
    done = cli("import", SCRIPTS / "warp.py", "--out", tmp_path / "new/warp.toml")
    assert (done.returncode, "with your rights" in done.stderr, "bit for bit" in done.stdout) == (
        0,
        True,
        True,
    )
    result = opdiff.check(tmp_path / "new/warp.toml", [TORCH, "paddle==2.5.0"])
    assert [run["out"].ravel().tolist() for run in result.runs] == [[0, 2, 2, 4], [1, 2, 3, 4]]


@slow
def test_a_script_that_crashes_gives_a_case_that_does(tmp_path):
    result = opdiff.check(*imported(tmp_path, "crash"))
    assert (result.case.grad, [each.kind for each in result.at_fault]) == (("flow",), ["crash"])


@slow
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (  # NumPy code after the call belongs to its side
            "x = np.arange(8.0).reshape(1, 2, 2, 2)\na = torch.tensor(x).sum(1).numpy()\n"
            "b = paddle.to_tensor(x.transpose(0, 2, 3, 1)).sum(3, keepdim=True).numpy()[..., 0]\n"
            "print(abs(a - b).max())",
            [[4, 6, 8, 10]] * 2,
        ),
        (  # Paddle's result becomes a PyTorch tensor only to be compared
            "t, p = torch.tensor([1.0, 2]), paddle.to_tensor([1.0, 2])\n"
            "a, b = t * 2, torch.from_numpy((p * 3).numpy()).float()\nprint((a - b).abs().max())",
            [[2, 4], [3, 6]],
        ),
        (  # a write through a view
            "t, p = torch.tensor([[1.0, 2]]), paddle.to_tensor([[1.0, 2]])\n"
            "row = t[0]\nrow.mul_(3)\np[0] = p[0] * 2\n"
            "assert (t.numpy() == p.numpy()).all()",
            [[3, 6], [2, 4]],
        ),
        (  # the running variance is unbiased in PyTorch: 0.9 + 0.1 * 2, against 0.9 + 0.1 * 1
            "x = np.array([[0], [2]], 'float32')\na, b = torch.nn.BatchNorm1d(1), paddle.nn.BatchNorm1D(1)\n"
            "a(torch.tensor(x))\nb(paddle.to_tensor(x))\nprint(a.running_var.numpy() - b._variance.numpy())",
            [[1.1], [1.0]],
        ),
        (  # a second derivative of x³
            "x = torch.tensor([2.0], requires_grad=True)\n"
            "g, = torch.autograd.grad(x * x * x, x, create_graph=True)\n"
            "print(torch.autograd.grad(g, x)[0])\nx = paddle.to_tensor([2.0], stop_gradient=False)\n"
            "g, = paddle.grad(x * x * x, x, create_graph=True)\nprint(paddle.grad(g, x)[0])",
            [[12], [12]],
        ),
    ],
)
def test_each_side_gives_what_the_script_computes(tmp_path, script, expected):
    case, targets = imported(tmp_path, BOTH + script)
    assert len(case.inputs) == 1
    np.testing.assert_allclose([opdiff.run(case, each)["out"].ravel() for each in targets], expected, 1e-5)


@slow
def test_a_report_is_made_from_a_script_on_its_own_targets(tmp_path):
    done = cli("report", SCRIPTS / "formula.py", "--out", tmp_path, "-p", "budget", "0")
    assert done.returncode == 0, done.stderr
    assert [each["status"] for each in findings_of(tmp_path).values()] == ["reproduced"]
    assert (tmp_path / "formula.html").exists() and (tmp_path / "formula.imported/formula.toml").exists()
