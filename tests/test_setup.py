"""Layers with weights on every route, and the ways of running that deployed models need."""

import os

import numpy as np
import opdiff
import pytest
from helpers import KNOWN_RELEASES, NEW, OLD, TORCH, assert_refused, case_file, cli, targets
from opdiff import backends
from opdiff.backends.targets import parse_target
from opdiff.execution import runner
from opdiff.formats import casefile
from opdiff.repro import reproduction
from opdiff.worker.upstream import upstream

X, W = np.float32([[1, -2, 3]]), np.float32([[1, 2], [3, 4], [5, 6]])
SETUP = {  # `model` is a name that the routes' own steps use too
    "paddle": "model = paddle.nn.Linear(3, 2, bias_attr=False)\nmodel.weight.set_value(w)",
    "torch": "model = torch.nn.Linear(3, 2, bias=False)\nmodel.weight.data = w.T.clone()",
}
LINEAR = opdiff.call("model(x)", setup=SETUP, x=X, w=W, grad=["x", "model.weight"])
BUILDS = [TORCH, *(f"paddle=={release}" for release in KNOWN_RELEASES["paddle"][1:])]
QUICK = (f"{OLD}:reload", f"{OLD}:predictor-onednn", f"{TORCH}:static", f"{TORCH}:onnx", NEW)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(target, marks=[] if target.startswith(QUICK) else pytest.mark.releases)
        for build in BUILDS
        for route in backends.framework(build.partition("=")[0]).routes
        if not (target := f"{build}:{route.name}").startswith("paddle==2.5") or route.name != "pir"
        if route.name != "cinn"  # for GPUs
    ],
)
def test_a_layer_with_weights_runs_and_so_does_its_script(target):
    outcome, flow = opdiff.run(LINEAR, target), upstream(0, 0, (1, 2))
    if target.startswith("paddle==2.6") and target.endswith(":pir"):
        assert (outcome.status, "before Paddle 3.0" in outcome.detail) == ("unsupported", True)
        return
    assert outcome["out"].tolist() == (X @ W).tolist()
    if "grad.x" in outcome.tensors:
        np.testing.assert_allclose(outcome["grad.x"], flow @ W.T)
        by_weight = outcome["grad.model.weight"]
        np.testing.assert_allclose(by_weight.T if target.startswith("torch") else by_weight, X.T @ flow)
    if target.endswith(("predictor", "pir", "onnx", "compile")):
        side = reproduction.alone(LINEAR, outcome, outcome)
        assert side.confirmed, side.transcript


def test_a_setup_survives_a_case_file_and_a_saved_result(tmp_path):
    case = opdiff.call("x", setup=SETUP, x=np.ones((300, 3), "float32"), w=W, trace_inputs={"x": X})
    casefile.write(case, tmp_path / "case.toml")
    again = opdiff.load(tmp_path / "case.toml")
    opdiff.check(again, [TORCH, NEW]).save(tmp_path / "saved")
    for each in (again, opdiff.load(tmp_path / "saved").case):
        assert (each.setups, each.trace_inputs["x"].tolist(), each.inputs["x"].shape) == (
            SETUP,
            X.tolist(),
            (300, 3),
        )


@pytest.mark.parametrize("build", [TORCH, OLD, NEW])
def test_the_float64_rerun_keeps_the_weights_that_the_setup_drew(build):
    case = opdiff.call("net(x)", setup=f"net = {build.partition('=')[0]}.nn.Linear(3, 2)", x=X)
    narrow, wide = (runner.run(case, parse_target(build), wide=each)["out"] for each in (False, True))
    assert wide.dtype == np.float64
    np.testing.assert_allclose(narrow, wide, rtol=1e-5)


def test_a_layer_built_inside_a_traced_call_points_to_setup():
    outcome = opdiff.run(opdiff.call(paddle="paddle.nn.Linear(3, 2)(x)", x=X), f"{NEW}:predictor")
    assert (outcome.status, "'setup'" in outcome.detail) == ("unsupported", True)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('setup = "net = "', ["setup", "syntax error"]),
        ('setup.padle = "net = 1"', ["setup", "did you mean 'paddle'"]),
        ('setup = "net = 1"\ngrad = ["net"]', ["grad", "net.weight"]),
        ('grad = ["net.weight"]', ["grad", "unknown input"]),
        ("trace_inputs.x = { data = [[1.0]] }", ["trace_inputs.x", "rank"]),
    ],
)
def test_mistakes(tmp_path, lines, words):
    (tmp_path / "case.toml").write_text(f'call = "x"\ninputs.x = {{ data = [1.0] }}\n{lines}')
    assert_refused(cli("check", tmp_path / "case.toml", *targets(TORCH, NEW)), *words)


@pytest.mark.parametrize("target", [f"{NEW}:predictor", f"{NEW}:static", f"{TORCH}:static", f"{TORCH}:onnx"])
def test_a_model_exported_at_one_size_runs_at_another(target):
    case = opdiff.call("x * 2", x=[1.0, 2.0, 3.0], trace_inputs={"x": [5.0, 6.0]})
    assert opdiff.run(case, target)["out"].tolist() == [2, 4, 6]


def test_a_baked_in_length_shows_with_nobody_at_fault():
    case = opdiff.call(torch="x.sum() / x.data.size()[0]", x=[1.0, 2.0, 3.0], trace_inputs={"x": [5.0, 6.0]})
    result = opdiff.check(case, [TORCH, f"{TORCH}:onnx", f"{TORCH}:onnx-dynamo"])
    assert ([run["out"].item() for run in result.runs], result.at_fault) == ([2, 3, 2], ())
    assert [run["exporter"] for run in result.to_json()["runs"]] == [None, "TorchScript", "torch.export"]


def test_a_predictor_is_run_twice():
    result = opdiff.check(opdiff.call(paddle="x + paddle.rand([3])", x=X), [NEW, f"{NEW}:predictor"])
    assert "second run" in " ".join(result.notes) and not result.at_fault


@pytest.mark.releases
def test_a_first_compilation_is_no_time_out():
    assert opdiff.check(case_file("compile_index_add"), [TORCH, f"{TORCH}:compile"], timeout=2).exit_code == 0


def test_without_a_compiler_compile_is_skipped(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    outcome = opdiff.run(LINEAR, f"{TORCH}:compile")
    assert (outcome.status, "C++ compiler" in outcome.detail) == ("skipped", True)


def test_a_call_finds_the_users_modules_files_and_home(tmp_path):
    for folder, module in (("cases", "beside"), ("library", "on_the_path")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{module}.py").write_text("FACTOR = 2")
    (tmp_path / "three.txt").write_text("3")
    call = f"import beside, on_the_path, os\nassert os.environ['HOME'] == {os.environ['HOME']!r}\n"
    call += "x * beside.FACTOR * on_the_path.FACTOR * int(open('three.txt').read())"
    (tmp_path / "cases/case.toml").write_text(
        casefile.dumps(opdiff.call(paddle=call, torch="x * 12", x=[1.0]))
    )
    path = os.pathsep.join(["library", os.environ.get("PYTHONPATH", "")])
    assert (
        cli("check", "cases/case.toml", *targets(TORCH, NEW), cwd=tmp_path, PYTHONPATH=path).returncode == 0
    )


def test_an_edited_module_is_imported_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for factor in (2, 30):
        (tmp_path / "mine.py").write_text(f"FACTOR = {factor}")
        assert opdiff.run(opdiff.call("import mine\nx * mine.FACTOR", x=[1]), NEW)["out"].tolist() == [factor]
