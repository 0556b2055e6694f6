"""Each route gives the mathematical answer, says what it was, and can be written as a script."""

import numpy as np
import opdiff
import pytest
from helpers import KNOWN_RELEASES, NEW, OLD, TORCH, case_file
from opdiff import backends
from opdiff.core.target import Target
from opdiff.execution import scripts
from opdiff.formats import casefile
from opdiff.repro import reproduction
from opdiff.worker.upstream import upstream

CASE = opdiff.call("F.relu(x) * y", x=[[-1.0, 2.0]], y=[[3.0, 4.0]], grad="x")
DIFFERENTIABLE = ("eager", "static", "legacy", "pir", "compile")
LACKING = {
    *(f"paddle=={each}:pir" for each in ("2.4.2", "2.5.0", "2.5.1", "2.5.2")),
    *(f"torch==1.12.1:{route}" for route in ("static", "reload", "compile", "onnx-dynamo")),
    "torch==2.1.0:onnx-dynamo",
    *(f"paddle=={each}:cinn" for each in KNOWN_RELEASES["paddle"]),
}
TARGETS = [
    pytest.param(
        f"{build}:{route}",
        route,
        marks=[] if build in (TORCH, OLD, NEW) and route != "compile" else pytest.mark.releases,
    )
    for framework, releases in KNOWN_RELEASES.items()
    for build in (f"{framework}=={release}" for release in releases)
    for route in (each.name for each in backends.framework(framework).routes)
]


@pytest.mark.parametrize(("target", "route"), TARGETS)
def test_a_route(target, route):
    outcome = opdiff.run(CASE, target)
    if target == "torch==1.12.1:openvino-frontend":  # it needs Python 3.10, for which OpenVINO has no wheel
        assert outcome.status == "skipped" and "could not be installed" in outcome.detail
        return
    if target in LACKING:
        assert outcome.status == "unsupported"
        return
    assert outcome.ok, outcome.detail
    assert (outcome["out"].tolist(), outcome.route, outcome.device) == ([[0, 8]], route, "cpu")
    assert outcome.version.partition("+")[0] in target
    assert bool(outcome.runtime_version) == (route.startswith(("onnx", "openvino")))
    assert ("grad.x" in outcome.tensors) == (route in DIFFERENTIABLE)
    if route in DIFFERENTIABLE:
        np.testing.assert_array_equal(outcome["grad.x"], upstream(CASE.seed, 0, (1, 2)) * [0, 4])
    if target.startswith((NEW, TORCH)):
        side = reproduction.alone(CASE, outcome, outcome)
        assert side.confirmed, side.transcript


@pytest.mark.parametrize("build", [TORCH, NEW])
def test_a_route_takes_the_options_of_the_case(tmp_path, build):
    text = 'call = "x * 2"\nroute_options.onnx = "opset_version=13"\n[inputs]\nx = { data = [1.5] }\n'
    (tmp_path / "case.toml").write_text(text)
    (tmp_path / "again.toml").write_text(casefile.dumps(opdiff.load(tmp_path / "case.toml")))
    outcome = opdiff.run(opdiff.load(tmp_path / "again.toml"), f"{build}:onnx")
    assert (outcome["out"].tolist(), outcome.artifacts["model"][:13]) == ([3], "ONNX opset 13")


@pytest.mark.parametrize("options", ['onnx = "13"', 'onnx = "a=1); b(c=2"', "onnx = 13", 'eager = "a=1"'])
def test_options_that_no_route_takes_are_refused(tmp_path, options):
    (tmp_path / "case.toml").write_text(f'call = "1"\nroute_options.{options}\n')
    with pytest.raises(opdiff.InputError, match="route_options"):
        opdiff.load(tmp_path / "case.toml")


def test_a_forward_only_route_says_so():
    result = opdiff.check(CASE, [NEW, f"{NEW}:reload"])
    gradient = result.runs[1].tensors["grad.x"]
    assert (result.exit_code, gradient.verdict) == (0, "uncompared")
    assert "no gradients" in gradient.note


@pytest.mark.parametrize("build", [OLD, NEW])
@pytest.mark.parametrize("route", ["reload", "predictor", "legacy", "openvino"])
def test_an_input_that_nothing_reads_and_one_named_like_a_steps_variable(build, route):
    case = opdiff.call("model * 2, path * 3", unread=[1.0], model=[3.0], path=[2.0])
    assert [y.tolist() for y in opdiff.run(case, f"{build}:{route}").tensors.values()] == [[6], [6]]


def test_an_unknown_route_is_an_error():
    with pytest.raises(opdiff.InputError, match="unknown torch route 'script'"):
        opdiff.run(CASE, Target("torch", route="script"))


@pytest.mark.releases
def test_a_script_seeds_numpy_as_the_worker_did():
    call = "x + float(np.random.permutation(1000)[0])"
    assert opdiff.shrink(
        opdiff.call(paddle=call, torch="x", x=[1.0], seed=7), [TORCH, NEW], budget=0
    ).confirmed


@pytest.mark.releases
def test_a_script_for_two_releases_runs_the_section_of_each():
    builds = [f"{OLD}:predictor", f"{NEW}:predictor"]
    shrunk = opdiff.shrink(case_file("avg_pool_overhang"), builds, budget=0)
    printed = [scripts.run(shrunk.script, Target("paddle", each)).printed for each in ("2.5.0", "3.3.1")]
    assert shrunk.confirmed
    assert [(each.count("--- paddle, predictor"), "2.333" in each) for each in printed] == [
        (1, False),
        (1, True),
    ]
