"""`locate` with only the saved files."""

import json
import shutil
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, ROOT, assert_refused, cli, targets
from opdiff.backends.targets import parse_target
from opdiff.core.errors import InputError
from opdiff.execution import scripts
from opdiff.formats.saved import files
from opdiff.formats.saved.protobuf import Message, field

X = np.random.default_rng(0).normal(size=(1, 2, 10, 10)).astype("float32")
PLAIN, ONEDNN = f"{NEW}:predictor-plain", f"{NEW}:predictor"
RUNTIMES = ["paddle:onnx", "paddle:openvino"]


def save(folder, target, *names):
    file = ROOT / "tests/deployed_paddle.py"
    script = f"import sys; sys.path.append({str(file.parent)!r}); import {file.stem}\n"
    ran = scripts.run(f"{script}{file.stem}.save({str(folder)!r}, {names})", parse_target(target))
    assert not ran.ending, ran.text
    return folder


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return save(tmp_path_factory.mktemp("new"), NEW, "matting", "sound", "fused", "overhanging")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return save(tmp_path_factory.mktemp("old"), OLD, "overhanging")


def onnx_file(path, nodes, opset=19, external=False):
    """Of `x`, a weight `w` of ten elements, and `y`. A node is its type, inputs, output and attributes."""

    def node(kind, inputs, output, *attributes):
        ends = [*(field(1, name) for name in inputs), field(2, output)]
        return field(1, *ends, field(3, f"/block/{output}/{kind}"), field(4, kind), *attributes)

    raw = np.linspace(1, 2, 10, dtype="float32").tobytes()
    data = [field(9, raw)]
    if external:
        path.with_name("weights.bin").write_bytes(bytes(8) + raw)
        entries = {"location": "weights.bin", "offset": "8", "length": "40"}.items()
        data = [*(field(13, field(1, key), field(2, value)) for key, value in entries), field(14, 1)]
    shape = field(2, *(field(1, field(1, size)) for size in X.shape))
    graph = [
        *(node(*each) for each in nodes),
        field(5, field(1, 10), field(2, 1), field(8, "w"), *data),
        field(11, field(1, "x"), field(2, field(1, field(1, 1), shape))),
        field(12, field(1, "y")),
    ]
    path.write_bytes(field(1, 9) + field(7, field(2, "test"), *graph) + field(8, field(2, opset)))
    return path


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_three_causes_are_found_each_with_a_smallest_model_that_shows_it(new, tmp_path):
    before = contents(new)
    located = opdiff.locate(new / "matting", inputs={"x": X}, targets=[PLAIN, ONEDNN], out=tmp_path)
    assert [(place.layer, place.function) for place in located.places] == [
        ("/Pyramid/AvgPool2D/", "pd_op.pool2d"),
        ("/Pyramid/", "pd_op.bilinear_interp"),
        ("/Upsample/", "pd_op.bilinear_interp"),
    ]
    assert "[4, 4]" in located[0].hints[-1] and "ceil_mode=True" in located[0].hints[-1]
    assert "ConvertPirAttribute2RuntimeAttribute" in located[2].hints[0]
    assert contents(new) == before

    smallest = tmp_path / located.to_json()["places"][0]["case"]
    assert [each.kind for each in files.read(smallest).operators] == ["pd_op.full_int_array", "pd_op.pool2d"]
    again = opdiff.locate(smallest, inputs=smallest.with_name("inputs.npz"), targets=[PLAIN, ONEDNN])
    assert again[0].error == pytest.approx(located[0].error)
    with pytest.raises(InputError, match="is the model itself"):
        again.write(tmp_path)
    assert opdiff.load(tmp_path / "result.opdiff").to_json() == located.to_json()


def test_a_fusion_is_the_shortest_run_of_operators_with_the_pass_that_makes_it(new):
    located = opdiff.locate(new / "fused/model.pdiparams", inputs=X, targets=[PLAIN, ONEDNN])
    (place,) = located.places
    assert place.function == "pd_op.conv2d + pd_op.add + pd_op.leaky_relu"
    assert "without the pass conv_activation_onednn_fuse_pass" in " ".join(place.hints)
    assert 'config.delete_pass("conv_activation_onednn_fuse_pass")' in place.to_json()["fix"]
    assert [(fault.target, fault.kind) for fault in located.at_fault] == [(ONEDNN, "crash")]


@pytest.mark.releases
@pytest.mark.parametrize("route", ["eager", "pir", "predictor", "onnx", "openvino"])
def test_a_correct_model_is_clean_on_every_route(new, route):
    located = opdiff.locate(new / "sound/model.json", inputs=X, targets=[PLAIN, f"{NEW}:{route}"])
    assert (located.verdict, located.notes[-1]) == ("agree", "It took 1 probe.")


def test_a_pdmodel_is_cut_for_two_releases(old):
    located = opdiff.locate(old / "overhanging", inputs=X, targets=[f"{OLD}:predictor", ONEDNN])
    assert [place.function for place in located.places] == ["pool2d"]
    assert list(located.versions) == ["2.5.0", "3.3.1"]


@pytest.mark.parametrize("external", [False, pytest.param(True, marks=pytest.mark.releases)])
def test_an_operator_that_one_runtime_lacks_is_found_in_an_onnx_file(tmp_path, external):
    nodes = [("Mul", "xw", "a"), ("Tanh", "a", "b"), ("Det", "b", "c"), ("Neg", "c", "y")]
    file = onnx_file(tmp_path / "model.onnx", nodes, external=external)
    (place,) = opdiff.locate(file, inputs=X, targets=RUNTIMES).places
    assert (place.layer, place.function) == ("/block/c/", "Det")
    assert place.hints[0].startswith("paddle:openvino raises")


@pytest.mark.parametrize(("last", "verdict"), [("Neg", "agree"), ("Det", "diverge")])
def test_both_runtimes_get_the_baselines_draw(tmp_path, last, verdict):
    nodes = [("RandomNormalLike", "x", "n"), ("Add", "xn", "a"), (last, "a", "y")]
    located = opdiff.locate(onnx_file(tmp_path / "model.onnx", nodes), inputs=X, targets=RUNTIMES)
    assert (located.verdict, [place.function for place in located.places]) == (
        verdict,
        ["Det"] * (last == "Det"),
    )
    assert "given the baseline's draws" in " ".join(located.notes)


def test_a_saturating_integer_product_is_found_though_a_nudge_moves_the_output_further(tmp_path):
    """On AVX2 without VNNI, ONNX Runtime adds two products of 8-bit numbers in 16 bits."""
    generator, nodes, weights, value = np.random.default_rng(1), [], [], "x"
    x = generator.normal(size=(32, 128)).astype("float32")
    x[0, :2] = x.max()
    for n in range(3):
        matrix = generator.integers(-50, 51, (128, 128)).astype("int8")
        matrix[:2, 0] = 70 if n == 0 else 0
        weights.append(
            field(5, field(1, 128), field(1, 128), field(2, 3), field(8, f"w{n}"), field(9, matrix.tobytes()))
        )
        to_float = field(5, field(1, "to"), field(3, 1), field(20, 2))
        for kind, reads, writes, *attributes in (
            ("DynamicQuantizeLinear", [value], [f"q{n}", f"s{n}", f"z{n}"]),
            ("MatMulInteger", [f"q{n}", f"w{n}", f"z{n}"], [f"i{n}"]),
            ("Cast", [f"i{n}"], [f"f{n}"], to_float),
            ("Mul", [f"f{n}", f"s{n}"], [value := f"y{n}"]),
        ):
            ends = [*(field(1, name) for name in reads), *(field(2, name) for name in writes)]
            nodes.append(field(1, *ends, field(3, f"/fc{n}/{kind}"), field(4, kind), *attributes))
    port = field(2, field(1, field(1, 1), field(2, *(field(1, field(1, size)) for size in x.shape))))
    graph = [*nodes, *weights, field(11, field(1, "x"), port), field(12, field(1, value), port)]
    file = tmp_path / "model.onnx"
    file.write_bytes(field(1, 8) + field(7, field(2, "test"), *graph) + field(8, field(2, 13)))
    located = opdiff.locate(file, inputs=x, targets=RUNTIMES)
    flags = Path("/proc/cpuinfo").read_text()
    if "avx2" not in flags or "vnni" in flags:
        assert located.verdict == "agree", located
        pytest.skip("the product saturates only on a CPU with AVX2 and without VNNI")
    assert [(place.layer, place.function) for place in located.places] == [("/fc0/", "MatMulInteger")]


def test_an_onnx_file_that_is_too_new_is_refused(tmp_path):
    file = onnx_file(tmp_path / "model.onnx", [("Mul", "xw", "y")], opset=99)
    with pytest.raises(InputError, match=r"paddle:onnx cannot read ONNX IR version 9, opset 99"):
        opdiff.locate(file, inputs=X, targets=RUNTIMES)


def test_a_program_that_is_too_new_is_refused(new, tmp_path):
    with pytest.raises(InputError, match=r"too new for paddle==2\.5\.0:predictor.*reads only \.pdmodel"):
        opdiff.locate(new / "sound", inputs=X, targets=[f"{OLD}:predictor", PLAIN])
    file = shutil.copytree(new / "sound", tmp_path / "copy") / "model.json"
    document = json.loads(file.read_text())
    document["base_code"]["version"] = 99
    file.write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"too new.*PIR version 99"):
        opdiff.locate(file, inputs=X, targets=[PLAIN, ONEDNN])


def test_a_file_that_is_cut_off_anywhere_is_refused(new, old, tmp_path):
    shutil.copytree(new / "fused", tmp_path / "pir")
    shutil.copytree(old / "overhanging", tmp_path / "legacy")
    (tmp_path / "onnx").mkdir()
    onnx_file(tmp_path / "onnx/model.onnx", [("Mul", "xw", "y")], external=True)
    for file in [each for each in tmp_path.glob("*/*") if each.suffix != ".info"]:
        whole = file.read_bytes()
        for length in np.linspace(0, len(whole.rstrip(b"\n")) - 1, 25).astype(int):
            file.write_bytes(whole[:length])
            with pytest.raises(InputError, match="cut off"):
                files.read(file.parent)
        file.write_bytes(whole)
        assert files.read(file.parent).operators


def test_weights_that_are_missing_or_of_another_model_are_refused(new, tmp_path):
    shutil.copy(new / "matting/model.json", tmp_path)
    with pytest.raises(InputError, match=r"model\.pdiparams is not beside it"):
        files.read(tmp_path)
    for other in ("fused", "overhanging"):  # with fewer weights, and with as many
        shutil.copy(new / other / "model.pdiparams", tmp_path)
        with pytest.raises(InputError, match="belongs to another model"):
            files.read(tmp_path)


@pytest.mark.parametrize(
    ("inputs", "compared", "words"),
    [
        (X.astype("float64"), [PLAIN, ONEDNN], r"x is float32\[\?, 2, 10, 10\], and got float64"),
        (X[..., :3], [PLAIN, ONEDNN], r"and got float32\[1, 2, 10, 3\]"),
        ({"x": X, "y": X}, [PLAIN, ONEDNN], "it takes x: "),
        (X, ["torch", ONEDNN], "'torch' cannot run a model that Paddle saved"),
    ],
)
def test_inputs_and_targets_that_do_not_fit_are_refused(new, inputs, compared, words):
    with pytest.raises(InputError, match=words):
        opdiff.locate(new / "sound", inputs=inputs, targets=compared)


def test_check_points_to_locate(new):
    assert_refused(cli("check", new / "sound/model.pdiparams", *targets(PLAIN, ONEDNN)), "opdiff locate")


def test_fields_are_read_as_the_protobuf_manual_encodes_them():
    message = Message(bytes.fromhex("089601120774657374696e673206038e029ea70538feffffffffffffffff01"))
    assert (message.integer(1), message.text(2)) == (150, "testing")
    assert (message.integers(6), message.integer(7)) == ([3, 270, 86942], -2)
    assert message.without([2, 6]) == field(1, 150) + field(7, -2)
