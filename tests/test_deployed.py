"""`locate` with one live model on two routes."""

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, assert_refused, cli, findings_of, strict_json, targets
from opdiff.core.errors import InputError

X = np.random.default_rng(0).normal(size=(1, 2, 10, 10)).astype("float32")
PADDLE_MODELS, TORCH_MODELS = ROOT / "tests/deployed_paddle.py", ROOT / "tests/deployed_torch.py"


def in_paddle(name, route="predictor", **options):
    return opdiff.locate(f"{PADDLE_MODELS}:{name}", inputs=X, targets=[NEW, f"{NEW}:{route}"], **options)


def in_torch(name, route="onnx", **options):
    return opdiff.locate(f"{TORCH_MODELS}:{name}", inputs=X, targets=[TORCH, f"{TORCH}:{route}"], **options)


def line_of(file, text):
    return next(n for n, line in enumerate(file.read_text().splitlines(), 1) if text in line)


def why(place):
    return " ".join(place.hints)


@pytest.fixture(scope="module")
def matting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matting")
    return in_paddle("matting", out=folder), folder


def test_a_wrong_pool_and_two_resizes_that_raise_are_three_places(matting):
    located, folder = matting
    pool, function, layer = located.places
    assert [place.layer for place in located.places] == ["pyramid.coarsen", "pyramid", "enlarge"]
    assert (pool.function, layer.function) == (None, None)
    assert function.function == "paddle.nn.functional.interpolate"
    assert function.source.endswith(f"deployed_paddle.py:{line_of(PADDLE_MODELS, 'F.interpolate')}")
    assert all("ConvertPirAttribute2RuntimeAttribute" in why(place) for place in (function, layer))
    assert {(fault.target, fault.kind) for fault in located.at_fault} == {(f"{NEW}:predictor", "export")}

    # Only the last row and column of windows overhang.
    eager, exported = pool.tensors.values()
    np.testing.assert_allclose(exported[..., :2, :2], eager[..., :2, :2], atol=1e-6)
    assert pool.error == pytest.approx(np.linalg.norm(exported - eager) / np.linalg.norm(eager), rel=1e-4)
    assert opdiff.check(folder / pool.case_file, [NEW, f"{NEW}:predictor"]).verdict == "diverge"


@pytest.mark.releases
def test_the_history_of_a_place_shows_the_release_that_ran_it(matting):
    located, folder = matting
    case = folder / located["enlarge"].case_file
    assert opdiff.run(case, "paddle==3.2.2:predictor").ok
    done = cli("history", case, "--of", "paddle:predictor", "--against", NEW, "--releases", "3.2.2,3.3.1")
    assert [line.split()[:2] for line in done.stdout.splitlines() if line.startswith("3.")] == [
        ["3.2.2", "agree"],
        ["3.3.1", "diverge"],
    ]


def test_a_model_that_agrees_costs_one_export():
    located = in_paddle("sound")
    assert (located.verdict, located.notes[-1]) == ("agree", "It took 1 probe.")


@pytest.mark.releases
@pytest.mark.parametrize("route", ["static", "reload", "predictor-plain", "onnx", "openvino", "pir"])
def test_a_correct_model_is_clean_on_every_route_of_paddle(route):
    assert in_paddle("sound", route).verdict == "agree"


@pytest.mark.releases
@pytest.mark.parametrize("route", ["static", "reload", "onnx", "onnx-dynamo", "openvino"])
def test_rounding_that_tips_a_floor_over_is_no_place(route):
    assert in_torch("steep", route).verdict == "agree"


@pytest.mark.releases
def test_a_tipped_floor_that_float64_shows_to_be_unstable_diverges_and_blames_nobody():
    located = in_torch("steep", "compile")
    assert (located.verdict, [place.layer for place in located.places]) == ("diverge", [""])
    assert ("tie or a jump" in why(located[0]), located.at_fault) == (True, [])


@pytest.mark.releases
def test_a_fusion_is_the_shortest_run_of_layers_with_the_pass_that_makes_it():
    located = in_paddle("fused")
    (place,) = located.places
    assert "the shortest run that shows it is 1 and 2" in why(place)
    assert "without the pass conv_activation_onednn_fuse_pass" in why(place)
    assert [fault.kind for fault in located.at_fault] == ["crash"]


@pytest.mark.releases
def test_a_call_that_goes_wrong_only_when_it_is_cut_out_is_no_place():
    assert [place.layer for place in in_paddle("shifted").places] == ["coarsen"]


@pytest.mark.releases
def test_causes_in_calls_in_own_code_and_in_the_converter_are_all_found():
    located = in_torch("awkward")
    view, branch, lacking = located.places
    assert (view.layer, view.function) == ("", "torch.Tensor.add_")
    assert (branch.layer, branch.function) == ("configured.branching", None)
    assert branch.error == pytest.approx(0.5)  # 3x for 2x
    assert lacking.function == "torch.special.i0"
    assert "aten::i0" in why(lacking)
    assert any("configured cannot be exported alone, so it is left to" in note for note in located.notes)


@pytest.mark.releases
def test_dropout_left_on_is_named_and_blames_nobody():
    located = in_torch("training")
    assert [place.layer for place in located.places] == ["1"]
    assert "training mode" in why(located[0])
    assert not located.at_fault


@pytest.mark.releases
def test_the_gradients_of_a_correct_model_agree():
    assert in_paddle("sound", "static", grad=True).verdict == "agree"


@pytest.mark.releases
def test_a_release_without_the_route_is_incomplete():
    located = opdiff.locate(
        f"{TORCH_MODELS}:steep", inputs=X, targets=["torch==1.12.1", "torch==1.12.1:static"]
    )
    assert (located.verdict, located.exit_code) == ("incomplete", 3)
    assert "torch.export" in located.not_run[0]


@pytest.mark.parametrize(
    ("models", "compared", "options", "words"),
    [
        (["broken"], [TORCH, f"{TORCH}:onnx"], {}, f"deployed_torch.py:{line_of(TORCH_MODELS, 'raise')}"),
        (["steep"], [TORCH, f"{NEW}:predictor"], {}, "one framework"),
        (["steep"], [TORCH, f"{TORCH}:onnx"], {"grad": True}, "no backward pass"),
        (["steep", "awkward"], [TORCH, f"{TORCH}:onnx"], {}, "give one to test a route"),
    ],
)
def test_bad_input_is_named(models, compared, options, words):
    with pytest.raises(InputError, match=words):
        opdiff.locate(*(f"{TORCH_MODELS}:{name}" for name in models), inputs=X, targets=compared, **options)


@pytest.mark.releases
def test_the_command_gives_json_and_the_exit_code(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = [f"{PADDLE_MODELS}:overhanging", *targets(NEW, f"{NEW}:predictor")]
    done = cli("locate", *arguments, "-i", "x=x.npy", "--json", "--out", "out", cwd=tmp_path)
    (place,) = strict_json(done.stdout)["places"]
    assert (done.returncode, place["layer"], place["case"]) == (1, "3", "3/case.toml")
    np.save(tmp_path / "x.npy", X[0, 0])
    assert_refused(cli("locate", *arguments, "-i", "x=x.npy", cwd=tmp_path), "raises on these inputs")


@pytest.mark.releases
def test_the_notebook_finds_the_causes_in_its_example(tmp_path):
    routes = ["-p", "routes", "reload,predictor", "-p", "targets", NEW]
    assert cli("report", "export_model", *routes, "--out", tmp_path).returncode == 0
    findings = findings_of(tmp_path)
    assert findings["paddle-3-3-1-reload"]["status"] == "not_reproduced"
    assert "brightness.average" in findings["Paddle-AvgPool2D"]["place"]
