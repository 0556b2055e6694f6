"""Sweeps of chains: their text and their edits, and what they find on the real releases."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, cli, targets
from opdiff.analysis import conditions
from opdiff.analysis.edits import Trait
from opdiff.backends.targets import parse_target
from opdiff.core.errors import InputError
from opdiff.execution import runner
from opdiff.operators import chains
from opdiff.sweeps import journal
from opdiff.sweeps.chains import plans, running
from opdiff.sweeps.tasks import Options
from opdiff.worker.chains.chain import Chain, ChainStep, StepArgument, ValueRange

PREDICTOR, ONNX = f"{NEW}:predictor", f"{NEW}:onnx"
IMAGE = ValueRange((3, 4, 5, 5), -4, 4)
FEW = ["chains", *(f"torch.nn.{name}" for name in ("Conv2d", "ReLU", "LeakyReLU", "CELU", "GELU"))]


def layer(name, reads, *required, seed=0, **options):
    arguments = [StepArgument("", repr(each)) for each in required]
    arguments += [StepArgument(keyword, repr(value), True) for keyword, value in options.items()]
    callee = f"paddle.nn.{name}"
    return ChainStep(name, callee, tuple(arguments), "$net($x)", (("x", reads),), (), seed, "", IMAGE)


def chain_of(*steps, **fields):
    return Chain("paddle", IMAGE, steps, **fields)


SUM = ChainStep(
    "add",
    "paddle.add",
    (StepArgument("", "$x"), StepArgument("", "$y")),
    "",
    (("x", 3), ("y", 1)),
    result=IMAGE,
)
RESIDUAL = chain_of(
    layer("Tanh", 0),
    layer("Hardtanh", 1, min=-0.3, max=0.5),
    layer("LeakyReLU", 2, negative_slope=0.25),
    SUM,
    traced_batch=2,
)


def test_a_chain_with_a_branch_computes_what_its_steps_say():
    case = chains.case_of(RESIDUAL)
    branch = np.tanh(case.inputs["x"])
    clipped = np.clip(branch, -0.3, 0.5)
    expected = np.maximum(clipped, clipped / 4) + branch
    np.testing.assert_allclose(runner.run(case, parse_target(NEW))["out"], expected, atol=1e-6)
    assert case.trace_inputs["x"].shape == (2, 4, 5, 5)


@pytest.mark.parametrize(
    ("needed", "name"),
    [
        ({Trait("step", "Hardtanh"), Trait("given", "Hardtanh.max")}, "Hardtanh"),
        ({Trait("step", "Tanh"), Trait("step", "LeakyReLU")}, "Tanh+LeakyReLU"),
        ({Trait("step", "add"), Trait("other batch")}, "add"),
    ],
)
def test_stripping_leaves_just_the_steps_and_attributes_that_a_failure_needs(needed, name):
    left = conditions.essential(chains.case_of(RESIDUAL), lambda case: needed <= conditions.traits_of(case))
    assert (left.chain.name, conditions.traits_of(left)) == (name, needed)
    assert runner.run(left, parse_target(NEW)).ok


def test_each_sort_of_chain_counts_its_own_turns():
    seen = Counter()
    for number in range(1500):
        sort, turn = plans._place(number)
        assert turn == seen[sort]
        seen[sort] += 1


def test_a_failure_in_a_shared_model_is_laid_at_its_own_chain():
    conv = layer("Conv2D", 0, 4, 4, 3, seed=1)
    pack = [
        chain_of(conv, layer("ReLU", 1)),
        chain_of(conv, layer("LeakyReLU", 1)),
        chain_of(layer("CELU", 0)),
        chain_of(layer("GELU", 0, approximate=True)),
        chain_of(layer("Tanh", 0), traced_batch=2),
    ]
    options = Options(tuple(map(parse_target, [NEW, PREDICTOR, ONNX])), 0, False, 60)
    seen = {
        (at, position): each.divergence.verdict if each.divergence else each.status
        for at, position, each in running.observed(options, pack, 0, [1, 2])
    }
    assert [seen[at, 1] for at in range(5)] == ["agree", "crash", "agree", "agree", "agree"]
    assert [seen[at, 2] for at in range(5)] == ["agree", "value", "unsupported", "value", "agree"]


def test_a_converter_that_aborts_on_what_it_does_not_support_is_not_blamed():
    result = opdiff.check(opdiff.call(paddle="F.celu(x)", x=np.ones(2, "float32")), [NEW, ONNX])
    assert (result.runs[1].outcome.status, result.at_fault) == ("unsupported", ())


@pytest.mark.releases
@pytest.mark.parametrize(
    ("call", "x", "route", "projects"),
    [
        # The file holds log(sigmoid(x)), which leaves float32 on any runtime once x is far enough below 0.
        ("F.log_sigmoid(x)", [-20.0], "onnx", [None]),
        ("F.log_sigmoid(x)", [-120.0], "onnx", ["Paddle2ONNX"]),
        # The file has a stride of 0, on which ONNX Runtime 1.24.4 divides by zero.
        ("F.adaptive_avg_pool1d(x, 5)", [[[1.0, 2.0, 3.0]]], "onnx", [None]),
        # The file counts the padding, as OpenVINO does. Only ONNX Runtime 1.24.4 leaves some of it out.
        (
            "F.avg_pool2d(x, 2, padding='SAME', exclusive=False)",
            np.ones((1, 1, 3, 3)),
            "openvino",
            ["Paddle2ONNX"],
        ),
    ],
)
def test_a_runtime_is_not_blamed_for_a_bad_file(call, x, route, projects):
    result = opdiff.check(opdiff.call(paddle=call, x=np.array(x, "float32")), [NEW, f"{NEW}:{route}"])
    assert [fault.project for fault in result.at_fault] == projects


def test_each_route_gets_its_own_builds_eager_result():
    listed = running.with_baselines([parse_target(each) for each in (ONNX, "torch", NEW, "torch:eager")])
    assert list(map(str, listed)) == [NEW, ONNX, "torch", "torch:eager"]
    assert running.baselines(listed) == {1: 0, 3: 2}


@pytest.mark.parametrize(
    ("names", "ops", "options", "message"),
    [
        ([TORCH, NEW], ["chains"], {}, "give a route of it too"),
        ([NEW, ONNX], ["chains", "conv"], {}, "name steps as PyTorch does"),
        ([NEW, ONNX], ["chains", "torch.nn.MSELoss"], {}, "none of these can be a step"),
        ([NEW, ONNX], ["chains"], {"history": "newest"}, "history: 'newest' is not a release"),
        ([NEW, ONNX], ["chains"], {"configs": "lines.txt"}, "leave out --configs"),
        ([NEW, TORCH], ["prod"], {"history": "all"}, "only a sweep of chains"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, names, ops, options, message):
    with pytest.raises(InputError, match=message):
        opdiff.sweep(names, tmp_path / "out", ops, **options)
    assert not (tmp_path / "out").exists()


def test_a_small_sweep_finds_the_fusion_crash_with_its_pass(tmp_path):
    found = opdiff.sweep([PREDICTOR], tmp_path, FEW, cases=20, shrink=False)
    (crash,) = (each for each in found.groups if each.project)
    assert (crash.op, crash.kind, crash.project) == ("Conv2D+LeakyReLU", "crash", "Paddle")
    assert crash.cured_without == "conv_activation_onednn_fuse_pass"
    cells = {step: found.matrix.cells[step, PREDICTOR].words() for step in ("ReLU", "LeakyReLU")}
    assert found.matrix.cells["Conv2D", PREDICTOR].words().startswith("crashes: in Conv2D+LeakyReLU")
    assert cells == {"ReLU": "right", "LeakyReLU": "crashes: in Conv2D+LeakyReLU"}
    assert "| `LeakyReLU` | crashes: in Conv2D+LeakyReLU |" in (tmp_path / "support.md").read_text()
    assert found.heatmap().axes


@pytest.mark.releases
def test_a_group_ends_with_a_report_for_its_project_and_its_history(tmp_path):
    done = cli("sweep", *FEW, *targets(NEW, ONNX), "-n", 40, "--history", "3.2.2,3.3.1", "--out", tmp_path)
    assert done.returncode == 1, done.stderr
    document = json.loads((tmp_path / "sweep.json").read_text())
    groups = {each["op"]: each for each in document["groups"]}
    assert sorted(each["op"] for each in document["groups"]) == ["GELU", "LeakyReLU"]
    assert groups["GELU"]["cause"] == "GELU.approximate = true"
    assert all(each["confirmed"] and each["project"] == "Paddle2ONNX" for each in groups.values())
    assert groups["LeakyReLU"]["history"][0] == {"releases": ["3.2.2"], "verdict": "agree"}
    issue = (tmp_path / groups["GELU"]["case"]).with_name("issue.md").read_text()
    assert "For the maintainers of Paddle2ONNX" in issue and "`approximate=True`" in issue
    assert next(each for each in document["matrix"] if each["step"] == "CELU")["standing"] == "unsupported"


@pytest.mark.releases
def test_jobs_and_resuming_change_nothing(tmp_path):
    def records(folder):
        with closing(sqlite3.connect(folder / journal.FILE)) as database:
            return database.execute("SELECT * FROM records").fetchall()

    whole = opdiff.sweep([NEW, PREDICTOR], tmp_path / "whole", FEW, cases=220, jobs=1, shrink=False)
    opdiff.sweep([NEW, PREDICTOR], tmp_path / "parts", FEW, cases=130, jobs=2, shrink=False)
    parts = opdiff.sweep([NEW, PREDICTOR], tmp_path / "parts", FEW, cases=220, jobs=2, shrink=False)
    assert whole.groups and parts.to_json() == whole.to_json()
    assert records(tmp_path / "parts") == records(tmp_path / "whole")


@pytest.mark.releases
def test_a_build_against_itself_finds_nothing(tmp_path):
    found = opdiff.sweep([TORCH, f"{TORCH}:eager"], tmp_path, ["chains"])
    assert (found.verdict, found.groups) == ("agree", ()) and found.counts["agree"] > 550


@pytest.mark.releases
@pytest.mark.parametrize("seed", [0, 7])
def test_600_chains_find_the_fusion_crash_and_the_converters_bugs(tmp_path, seed):
    found = opdiff.sweep([NEW, PREDICTOR, ONNX], tmp_path, ["chains"], seed=seed, shrink=False)
    assert ("Conv2D+LeakyReLU", "crash", "Paddle") in {(x.op, x.kind, x.project) for x in found.groups}
    assert len({each.op for each in found.groups if each.project == "Paddle2ONNX"}) >= 4
