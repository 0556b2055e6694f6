"""`locate` with code against a file, and with two files."""

import json
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, ROOT, TORCH, cli, findings_of, targets
from opdiff.backends import paddle_wheels, route_of, runtimes
from opdiff.backends.targets import parse_target
from opdiff.core.errors import InputError
from opdiff.execution import environments, pool, scripts
from opdiff.execution.launch import Launch
from opdiff.formats.saved import files
from opdiff.formats.saved.protobuf import field
from opdiff.formats.saved.trace import trace_of
from opdiff.models.exports import files as running
from opdiff.worker import failures
from opdiff.worker.tracing.spelling import Named

MODELS = ROOT / "tests/exported_models.py"
ORT = "onnxruntime"
slow = pytest.mark.releases


def run_in(target, script, *recipes):
    """A script in a framework's environment, with the packages of some others behind its own."""
    leases = [environments.acquire(recipe) for recipe in recipes]
    path = [str(MODELS.parent), *(str(environment.site_packages) for environment, _ in leases)]
    ran = scripts.run(f"import sys; sys.path += {path}\n{script}", parse_target(target))
    for _, lease in leases:
        lease.close()
    assert not ran.ending, ran.text


def python_of(target):
    return pool.worker(Launch.of(parse_target(target))).about().python


def exporter(python):
    return route_of(parse_target(f"{TORCH}:onnx-dynamo")).export.exporter("2.13.0", python)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("exported"), python_of(TORCH)
    script = f"import exported_models; exported_models.write({str(folder)!r})"
    run_in(TORCH, script, exporter(python), runtimes.beside(runtimes.ONNX, python))
    return folder


def against(made, model, file, inputs="rows", runtime=ORT):
    x = np.load(made / f"{inputs}.npy") if isinstance(inputs, str) else inputs
    return opdiff.locate(f"{MODELS}:{model}", made / f"{file}.onnx", {"x": x}, [TORCH, runtime])


def two_files(made, first, second, inputs="tokens"):
    return opdiff.locate(made / f"{first}.onnx", made / f"{second}.onnx", made / f"{inputs}.npy", [ORT, ORT])


def true_error(made, first, second):
    """Of two whole files, each simply run."""
    x, target = np.load(made / "tokens.npy"), parse_target(ORT, for_files=True)
    runs = (
        running.run(files.read(made / f"{name}.onnx"), None, {"x": x}, target, 60) for name in (first, second)
    )
    expected, actual = (next(iter(run.outputs.values())) for run in runs)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def line_of(text):
    number = next(n for n, line in enumerate(MODELS.read_text().splitlines(), 1) if text in line)
    return f"{MODELS.name}:{number}"


def summary(located):
    return [(place.layers, place.to_json()["fix"]) for place in located.places]


# Code against a file


@pytest.mark.parametrize(
    ("model", "file", "inputs"),
    [("classifier", "good", "rows"), pytest.param("convolutions", "folded", "images", marks=slow)],
)
def test_a_faithful_file_agrees(made, model, file, inputs):
    located = against(made, model, file, inputs)
    assert located.verdict == "agree" and located.error < 1e-5 and "costs" not in located.to_json()


@pytest.mark.parametrize(
    ("file", "layers", "fix"),
    [
        ("training", ("norm", "drop"), "Call eval() on the model before you export it."),
        ("stale", ("second",), "Export again: second.weight in the file is not the model's."),
        ("branch", ("switch",), "Write the branch with where or cond, and export again."),
        ("fast_gelu", ("act",), "Optimise the file without enable_gelu_approximation."),
    ],
)
def test_how_a_file_was_made_is_one_place_with_its_fix(made, file, layers, fix):
    located = against(made, "classifier", file)
    assert summary(located) == [(layers, fix)]
    if file == "branch":
        assert located[0].source.endswith(line_of("return x * 3"))
        assert line_of("if x.sum() > 0") in located[0].hints[0]


def test_four_causes_are_found_through_folded_batch_norms(made):
    located = against(made, "convolutions", "four", "images")
    assert [place.layer for place in located.places] == ["act", "pool", "a.conv1", "b.bn2"]
    assert "has nothing, where" in located["act"].hints[-1]
    assert "[2, 4, 5, 5]" in located["pool"].hints[0] and "ceil_mode=1" in located["pool"].hints[-1]
    assert "a.conv1.weight" in located["a.conv1"].hints[0]
    assert "folded" in located["b.bn2"].hints[0]


def test_a_constant_that_is_too_long_to_show_is_counted(tmp_path):
    x, bias = np.ones(8, "f4"), np.linspace(0.1, 0.9, 8, dtype="f4")
    file = write_onnx(tmp_path / "m.onnx", [node("Add", "xb", "y")], {"b": bias}, x, 13)
    (call,) = trace_of(files.read(file)).function_calls
    assert Named("<8 values>") in call.arguments.values()


@slow
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("clones", {"layers.1.self_attn": "in_proj_weight", "layers.2.norm1": "epsilon=0.01"}),
        ("clones_reset", {"layers.0.linear1": "linear1.weight", "layers.0.linear2": "linear2.weight"}),
    ],
)
def test_a_layer_is_not_taken_for_another_with_equal_weights(made, file, expected):
    located = against(made, "clones", file, "tokens")
    assert [place.layer for place in located.places] == list(expected)
    assert all(text in located[layer].hints[0] for layer, text in expected.items())


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("one_stale", "weight_hh_l1_reverse"),
        ("three_stale", "bias_ih_l0, weight_hh_l1 and weight_hh_l1_reverse"),
    ],
)
def test_a_weight_is_named_though_the_file_stacks_and_reorders_it(made, file, names):
    (place,) = against(made, "recurrent", file, "tokens").places
    assert list(place.hints) == [f"the file has other values for {names}, by 0.2"]
    assert place.to_json()["fix"].startswith(f"Export again: {names} in the file")


def test_causes_that_cannot_be_told_apart_are_laid_on_no_single_layer(made):
    (place,) = against(made, "sturdy", "transposed_and_more", "tokens").places
    assert place.layer == "" and "cannot tell where from square to act" in place.hints[0]


def test_a_call_that_differs_in_several_outputs_is_one_place(made):
    assert len(against(made, "recurrent", "one_unrelated", "tokens").places) == 1


def test_statistics_that_an_export_in_training_mode_moved_are_no_place(made):
    located = against(made, "with_statistics", "moved")
    assert summary(located) == [(("norm",), "Call eval() on the model before you export it.")]


@slow
def test_a_cause_right_behind_a_stale_weight_is_found_too(made):
    assert [place.layer for place in against(made, "classifier", "adjacent").places] == ["second", "relu"]


def test_another_spelling_of_a_mask_is_no_place(made):
    located = against(made, "attention", "attention", "tokens")
    assert [place.layer for place in located.places] == ["attend.key"]


def test_sizes_that_the_trace_baked_in_are_found_also_where_the_file_raises(made):
    located = against(made, "pooled", "pooled", np.load(made / "tokens.npy"))
    assert [place.layer for place in located.places] == ["average", "flat"]
    assert located[0].source.endswith(line_of("x.sum(1) / int")) and "holds 3" in located[0].hints[0]
    assert "raises" in located[1].hints[0]


@slow
def test_a_model_that_was_left_in_training_mode_is_told_so_and_searched_on(made):
    located = against(made, "forgotten_in_training", "stale")
    assert [place.layers for place in located.places] == [("norm", "drop"), ("second",)]
    assert "before you compare" in located.to_json()["places"][0]["fix"]


@slow
def test_random_numbers_are_taken_from_the_model(made):
    assert against(made, "sampler", "sampler").verdict == "agree"


@slow
def test_the_file_may_be_the_baseline_and_run_on_openvino(made):
    located = opdiff.locate(
        made / "stale.onnx", f"{MODELS}:classifier", made / "rows.npy", ["openvino", TORCH]
    )
    assert [(place.layer, place.other) for place in located.places] == [("/second/", "second")]
    assert list(located.targets) == ["openvino", TORCH]


def test_the_command_gives_json_and_only_reads_the_files(made, tmp_path):
    before = {file: file.read_bytes() for file in made.iterdir()}
    arguments = (
        made / "good.onnx",
        made / "stale.onnx",
        "-i",
        made / "rows.npy",
        *targets(ORT, f"{ORT}:plain"),
    )
    done = cli("locate", *arguments, "--json", "--out", tmp_path, "--figure", tmp_path / "depth.png")
    found = json.loads(done.stdout)
    assert (done.returncode, [place["layer"] for place in found["places"]]) == (1, ["/second/"])
    assert opdiff.load(tmp_path / "result.opdiff").to_json() == found
    assert {file: file.read_bytes() for file in made.iterdir()} == before


# Lower precision


@pytest.mark.parametrize(
    ("narrow", "layer", "keep", "why"),
    [
        ("int8", "/wide/MatMul", ["/wide/MatMul"], "rounds to zero"),
        ("float16", "/small/MatMul", ["/small/MatMul"], "its weight underflows float16"),
        ("qdq", "/relu/Relu", ["/first/MatMul", "/first/Add", "/wide/MatMul"], "rounds to zero"),
    ],
)
def test_the_layer_to_keep_is_the_one_whose_keeping_cures_the_file(made, narrow, layer, keep, why):
    located = two_files(made, "fragile", narrow)
    assert [place.layer for place in located.places] == [layer] and why in located[0].hints[0]
    assert (located.costs[0].layer, list(located.keep)) == (layer, keep)
    assert json.dumps(keep) in located.to_json()["places"][0]["fix"]
    assert located.costs[0].cost == pytest.approx(true_error(made, "fragile", narrow), rel=0.1)
    assert located.error_if_kept == pytest.approx(true_error(made, "fragile", f"{narrow}_kept"), rel=0.5)


@pytest.mark.parametrize("narrow", ["int8_kept", "float16_kept"])
def test_healthy_rounding_is_no_place(made, narrow):
    located = two_files(made, "fragile", narrow)
    assert (located.verdict, list(located.keep)) == ("agree", [])
    assert np.hypot.reduce([each.cost for each in located.costs]) == pytest.approx(located.error, rel=0.5)


@pytest.mark.parametrize(
    ("narrow", "layer", "why"),
    [("transposed", "/square/", "transposed, and agrees"), ("other_function", "/act/", "has Sigmoid()")],
)
def test_a_mistake_in_a_wide_layer_of_a_narrow_file_is_a_place(made, narrow, layer, why):
    located = two_files(made, "sturdy", narrow)
    assert [place.layer for place in located.places] == [layer] and why in located[0].hints[0]
    assert f"The output's error is {true_error(made, 'sturdy', narrow):.2g}, and" in str(located)
    assert "unexplained" not in str(located)


def test_costs_that_leave_most_of_the_error_unexplained_say_so(made):
    located = two_files(made, "sturdy", "hidden")
    assert "That leaves most of it unexplained." in str(located)


def test_code_gets_the_same_costs_as_its_file_and_the_converters_names(made):
    located = against(made, "fragile", "int8", "tokens")
    assert (located.costs[0].layer, list(located.keep)) == ("wide", ["/wide/MatMul"])
    assert located.costs[0].cost == pytest.approx(two_files(made, "int8", "fragile").costs[0].cost, rel=0.01)


@slow
def test_the_notebook_draws_the_costs_of_a_narrow_file(made, tmp_path):
    files = ["-p", "model", made / "fragile.onnx", "-p", "other", made / "int8.onnx"]
    done = cli("report", "export_model", *files, "-p", "inputs", made / "tokens.npy", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    (finding,) = findings_of(tmp_path).values()
    assert (finding["whose"], 'nodes_to_exclude=["/wide/MatMul"]' in finding["fix"]) == ("nobody", True)
    assert "What each layer costs" in (tmp_path / "export_model.html").read_text()


# What a runtime does to one file


def node(kind, inputs, output, *attributes):
    return field(
        1, *(field(1, x) for x in inputs), field(2, output), field(3, output), field(4, kind), *attributes
    )


CODES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "float16": 10}


def write_onnx(path, nodes, weights, x, opset, result=None):
    def port(name, dtype, shape):
        return field(1, name), field(
            2, field(1, field(1, CODES[dtype]), field(2, *(field(1, field(1, n)) for n in shape)))
        )

    stored = (
        field(
            5,
            *(field(1, n) for n in w.shape),
            field(2, CODES[w.dtype.name]),
            field(8, name),
            field(9, w.tobytes()),
        )
        for name, w in weights.items()
    )
    ports = (
        field(11, *port("x", x.dtype.name, x.shape)),
        field(12, *port("y", result or x.dtype.name, x.shape)),
    )
    path.write_bytes(
        field(1, 8) + field(7, field(2, "g"), *nodes, *stored, *ports) + field(8, field(2, opset))
    )
    return path


def test_the_runtime_whose_integer_product_is_not_exact_is_at_fault(tmp_path):
    generator = np.random.default_rng(4)
    x, w = (
        generator.integers(0, 256, (4, 32)).astype("u1"),
        generator.integers(-127, 128, (32, 32)).astype("i1"),
    )
    file = write_onnx(tmp_path / "m.onnx", [node("MatMulInteger", "xw", "y")], {"w": w}, x, 13, "int32")
    located = opdiff.locate(file, inputs={"x": x}, targets=[ORT, "openvino"])
    flags = Path("/proc/cpuinfo").read_text()
    if "vnni" in flags or "avx2" not in flags:  # only AVX2's kernel sums pairs in 16 bits
        assert located.verdict == "agree"
        return
    assert [(fault.target, fault.project) for fault in located.at_fault] == [(ORT, "ONNX Runtime")]
    assert summary(located) == [(("y",), "Quantise again with reduce_range=True.")]


def test_the_optimiser_that_breaks_a_file_is_named_once_it_was_tried(tmp_path):
    nodes, weights, value = [], {}, "x"
    last_axis = field(5, field(1, "axes"), field(8, -1), field(20, 7))
    for layer, end in (("a", "between"), ("b", "y")):
        constants = {"two": 2, "eps": 1e-5, "scale": np.linspace(1, 2, 16), "shift": np.linspace(0, 1, 16)}
        weights |= {f"{layer}{name}": np.array(each, "f2") for name, each in constants.items()}
        nodes += [
            node("ReduceMean", [value], f"{layer}1", last_axis),
            node("Sub", [value, f"{layer}1"], f"{layer}2"),
            node("Pow", [f"{layer}2", f"{layer}two"], f"{layer}3"),
            node("ReduceMean", [f"{layer}3"], f"{layer}4", last_axis),
            node("Add", [f"{layer}4", f"{layer}eps"], f"{layer}5"),
            node("Sqrt", [f"{layer}5"], f"{layer}6"),
            node("Div", [f"{layer}2", f"{layer}6"], f"{layer}7"),
            node("Mul", [f"{layer}7", f"{layer}scale"], f"{layer}8"),
            node("Add", [f"{layer}8", f"{layer}shift"], value := end),
        ]
    x = np.random.default_rng(0).normal(size=(2, 3, 16)).astype("f2")
    file = write_onnx(tmp_path / "m.onnx", nodes, weights, x, 11)
    (place,) = opdiff.locate(file, inputs={"x": x}, targets=[f"{ORT}:plain", f"{ORT}==1.24.4"]).places
    assert 'disabled_optimizers=["SimplifiedLayerNormFusion"]' in place.to_json()["fix"]
    assert "SimplifiedLayerNormFusion" in place.hints[0]


def test_a_long_message_keeps_the_cause_at_its_end():
    told = failures.describe(RuntimeError("Exception from a file: " * 100 + "Unsupported operation Foo"))
    assert told.startswith("RuntimeError: Exception") and told.endswith("operation Foo") and len(told) < 1000


# Paddle's files

PADDLE = """
import numpy as np, paddle
paddle.seed(2)
nn = paddle.nn
def build():
    generator = np.random.default_rng(0)
    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.ReLU(), nn.Conv2D(4, 5, 3), nn.Hardswish(), nn.Conv2D(5, 2, 1))
    for weight in net.parameters():
        weight.set_value(generator.normal(0, 0.3, weight.shape).astype("float32"))
    net.eval()
    return net
def save(folder):
    net = build()
    for name in ("new", "old"):
        spec = [paddle.static.InputSpec([None, 3, 12, 12], "float32", "x")]
        paddle.jit.save(net, f"{folder}/{name}/model", input_spec=spec)
        net[2].weight.set_value(net[2].weight + 0.05 * paddle.randn([5, 4, 3, 3]))
"""


def saved_by_paddle(folder, target, then="", *recipes):
    (folder / "paddle_net.py").write_text(PADDLE)
    script = f"sys.path.append({str(folder)!r}); import paddle_net; paddle_net.save({str(folder)!r})\n{then}"
    run_in(target, script, *recipes)
    return np.random.default_rng(1).normal(size=(2, 3, 12, 12)).astype("float32")


@slow
def test_paddles_code_and_program_against_the_onnx_file_of_an_older_checkpoint(tmp_path):
    convert = (
        f"import paddle2onnx\nfor x in ('{tmp_path}/new/model', '{tmp_path}/old/model'):\n"
        "    paddle2onnx.export(x + '.json', x + '.pdiparams', x + '.onnx', optimize_tool='None')"
    )
    x = saved_by_paddle(tmp_path, NEW, convert, paddle_wheels.converter("3.3.1", python_of(NEW)))
    program, code = tmp_path / "new/model.json", f"{tmp_path}/paddle_net.py:build"

    def layers(first, second, runner=ORT):
        return [place.layer for place in opdiff.locate(first, tmp_path / second, x, [NEW, runner]).places]

    assert layers(program, "new/model.onnx") == layers(code, "new/model.json", NEW) == []
    assert layers(program, "old/model.onnx") == ["/Conv2D_1/"]
    assert layers(code, "old/model.onnx") == layers(code, "old/model.json", f"{NEW}:predictor") == ["2"]


@slow
def test_two_pdmodels_of_which_openvino_runs_one(tmp_path):
    x = saved_by_paddle(tmp_path, OLD)
    located = opdiff.locate(tmp_path / "new", tmp_path / "old", x, [f"{OLD}:predictor", "openvino"])
    assert [place.layer for place in located.places] == ["conv2d_1"]


# Other writers


@slow
def test_the_newer_exporters_file_gives_the_same_places(made, tmp_path):
    script = f"import exported_models; exported_models.write_with_dynamo({str(tmp_path)!r})"
    run_in(TORCH, script, exporter(python_of(TORCH)))
    located = against(tmp_path, "convolutions", "four", np.load(made / "images.npy"))
    assert [place.layer for place in located.places] == ["act", "pool", "a.conv1", "b.bn2"]


@pytest.fixture(scope="module")
def as_ir(made, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ir")
    script = "import openvino\n"
    for name, source, is_narrow in (
        ("four", "four", False),
        ("wide", "fragile", False),
        ("narrow", "fragile", True),
    ):
        model, file = str(made / f"{source}.onnx"), str(folder / f"{name}.xml")
        script += f"openvino.save_model(openvino.Core().read_model({model!r}), {file!r}, {is_narrow})\n"
    run_in(TORCH, script, runtimes.beside(runtimes.OPENVINO, python_of(TORCH)))
    return folder


@slow
def test_openvinos_ir_is_cut_like_any_other_file(made, as_ir):
    located = opdiff.locate(
        f"{MODELS}:convolutions", as_ir / "four.xml", made / "images.npy", [TORCH, "openvino"]
    )
    assert [place.layer for place in located.places] == ["act", "pool", "a.conv1", "b.bn2"]
    same = opdiff.locate(as_ir / "four.xml", made / "four.onnx", made / "images.npy", ["openvino", ORT])
    assert same.verdict == "agree"


def test_weights_that_openvino_compressed_to_float16_have_costs(made, as_ir):
    located = opdiff.locate(
        made / "fragile.onnx", as_ir / "narrow.xml", made / "tokens.npy", [ORT, "openvino"]
    )
    assert located.verdict == "agree"
    # OpenVINO leaves weights that would underflow in float32 by itself.
    assert {each.layer for each in located.costs} >= {"/first/MatMul", "/wide/MatMul", "/head/MatMul"}
    assert "/small/MatMul" not in [each.layer for each in located.costs]


def test_an_ir_without_its_weights_or_cut_off_is_refused(made, as_ir, tmp_path):
    text = (as_ir / "wide.xml").read_text()
    for content, message in ((text, "model.bin is not beside it"), (text[:900], "cut off")):
        (tmp_path / "model.xml").write_text(content)
        with pytest.raises(InputError, match=message):
            opdiff.locate(
                made / "fragile.onnx", tmp_path / "model.xml", made / "tokens.npy", [ORT, "openvino"]
            )


# Bad input


def test_models_with_nothing_in_common_get_one_line(made):
    with pytest.raises(InputError, match=r"^.* have nothing in common.*$"):
        two_files(made, "folded", "unrelated", "images")


def test_inputs_that_fit_one_side_and_an_opset_that_is_too_new_are_refused(made, tmp_path):
    x = np.load(made / "rows.npy")
    with pytest.raises(
        InputError, match=r"good.onnx: its input x is float32\[6, 12\], and got float32\[2, 12\]"
    ):
        against(made, "classifier", "good", x[:2])
    with pytest.raises(InputError, match=r"attention.*raises on these inputs"):
        against(made, "attention", "good", x)
    future = write_onnx(tmp_path / "future.onnx", [node("Relu", "x", "y")], {}, x, 99)
    with pytest.raises(InputError, match=r"future.onnx.*opset 99"):
        opdiff.locate(made / "good.onnx", future, x, [ORT, ORT])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([ORT, ORT], "runs only saved files"),
        ([TORCH, TORCH], "cannot run an ONNX file; onnxruntime and openvino can"),
        ([f"{TORCH}:compile", ORT], "leave the route out"),
        ([TORCH, "openvino:plain"], r"write it as openvino\[==RELEASE\]$"),
    ],
)
def test_a_target_that_cannot_run_its_side_is_refused(made, given, message):
    with pytest.raises(InputError, match=message):
        opdiff.locate(f"{MODELS}:classifier", made / "good.onnx", made / "rows.npy", given)


def test_a_runtime_is_no_target_for_a_case():
    with pytest.raises(InputError, match="use 'torch:onnx'"):
        parse_target(ORT)
