"""The verdict of `locate` follows what untouched runs give. Each pair is short, so its answer is plain."""

import resource
import subprocess

import numpy as np
import opdiff
import pytest
from helpers import NEW, OPDIFF, ROOT, TORCH, cli, strict_json, targets

FILE = ROOT / "tests/ports/small.py"
X = np.random.RandomState(0).normal(size=(16, 8)).astype("float32")
TARGETS = {"torch": TORCH, "paddle": NEW}
BOTH = ("torch", "paddle")


def model(framework, code, setup="", takes="x"):
    return f"{FILE}:net({framework!r}, {code!r}, {setup!r}, {takes!r})"


def locate(ours, theirs, setup="", frameworks=("torch", "torch"), takes="x", inputs=None, **options):
    setups = (setup, setup) if isinstance(setup, str) else setup
    models = [model(*each, takes) for each in zip(frameworks, (ours, theirs), setups, strict=True)]
    return opdiff.locate(*models, {"x": X, **(inputs or {})}, [TARGETS[x] for x in frameworks], **options)


def why(located):
    return " ".join(hint for place in located.places for hint in place.hints)


def notes(located):
    return " ".join(located.notes)


MASKED = "fw.where(x > -1, fw.full_like(y, -1e9), {})"
DECADES = "fw.logspace(-10, 0, 32) * fw.tensor([1, {}] + [1] * 30) + 0 * y[0, 0]"
MASKED_ARRAY = "np.ma.array(y.detach().numpy(), mask=x.numpy() > {})"
WITH_AN_ATTRIBUTE = "out = type('Result', (dict,), {{}})(y=y)\nout.extra = {} * y.exp()\nout"


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("-(y**2 + 1).sum(-1) * 2e4", "-(y**2 + 1).sum(-1) * 4e4", "40000"),
        ("cat([y.sigmoid(), y[:, :1] * 0 + 1e9], -1)", "cat([y.tanh(), y[:, :1] * 0 + 1e9], -1)", "tanh"),
        (MASKED.format("y"), MASKED.format("y * 1.001"), ""),
        ("cat([y[:, :1] * 1e-9, y], -1)", "cat([y[:, :1] * 2e-9, y], -1)", ""),
        ("y * 1e-20", "y * 1.001e-20", "1.001e-20"),
        ("y, y.argmax(-1).tolist()", "y, y.argmin(-1).tolist()", "out.1"),
        ("y, y.sum().item()", "y, y.sum().item() + 1", "out.1"),
        ("y, len(y) + 10**8", "y, len(y) + 10**8 + 1", "out.1"),
        ("y, bool(y.sum() > 0)", "y, bool(y.sum() < 0)", "out.1"),
        ("y, y.detach().numpy()", "y, -y.detach().numpy()", "out.1"),
        (
            "{'y': y, 'names': ['cat', 'dog']}",
            "{'y': y, 'names': ['dog', 'cat']}",
            "out.names is ['dog', 'cat']",
        ),
        ("types.SimpleNamespace(y=y, z=y.exp())", "types.SimpleNamespace(y=y, z=y.expm1())", "expm1"),
        ("fw.distributions.Normal(y, 1.0)", "fw.distributions.Normal(y, 2.0)", ""),
        ("y, y.exp()", "y.exp(), y", ""),
        ("y[:8]", "y[:8].t()", "another order"),
        ("y", "y.t()", "with the axes in the order [1, 0]"),
        ("y.sum(-1)", "y.sum(-1, keepdim=True)", "[16, 1]"),
        ("y.clamp(min=0).sqrt()", "y.sqrt()", ""),
        ("y.double() + 5e6", "2 * y.double() + 5e6", ""),
        ("y, 2000001.0", "y, 2000002.0", "out.1"),
        ("y + 1e6", "2 * y + 1e6", ""),
        (DECADES.format(1), DECADES.format(2), ""),
        ("[y[0]]", "[y[0], y[1], y[2]]", "out.length"),
        ("{'y': y, 'found': []}", "{'y': y, 'found': [{'score': y[0, 0]}]}", "out.found.length"),
        ("{'a.b': y, 'a': {'b': y}}", "{'a.b': 2 * y, 'a': {'b': y}}", ""),
        ("{1: y, '1': y}", "{1: 2 * y, '1': y}", ""),
        ("y, [0.5, 2**55 + 1]", "y, [0.5, 2**55 + 2]", "out.1.1"),
        (MASKED_ARRAY.format(0), MASKED_ARRAY.format(1), "out.data"),
        (WITH_AN_ATTRIBUTE.format(1), WITH_AN_ATTRIBUTE.format(2), "out.extra"),
        ("y.float() @ fw.eye(8, dtype=fw.float32)", "y.float() @ fw.eye(8, dtype=fw.float32) * 1.001", ""),
    ],
)
def test_outputs_that_differ_diverge(ours, theirs, words):
    located = locate(ours, theirs)
    assert (located.verdict, [place.layer for place in located.places]) == ("diverge", [""]), located
    assert words in f"{why(located)} {located[0].function}", located


@pytest.mark.parametrize(
    ("ours", "theirs", "frameworks"),
    [
        ("F.gelu(y * 10)", "F.gelu(y * 10)", BOTH),  # its tail has no correct digit
        ("F.softmax(y * 30, -1)", "F.softmax(y * 30, -1)", BOTH),
        ("F.softmax(y - 1e9 * (x > 1), -1)", "F.softmax(y - 1e9 * (x > 1).astype(y.dtype), -1)", BOTH),
        ("F.softplus(y * 20)", "F.softplus(y * 20)", BOTH),
        (
            *["F.interpolate(y[None, None], size=(211, 300), mode='bilinear')"] * 2,
            BOTH,
        ),  # float32 coordinates
        ("F.layer_norm(y, [8]).mean(-1)", "F.layer_norm(y, [8]).mean(-1)", BOTH),  # nothing but noise
        ("y * 1e-20", "y / 1e20", BOTH),
        ("y * 3e7", "y * 1e7 * 3", BOTH),
        ("y.double() + 5e6", "y.astype('float64') + 5e6", BOTH),
        ("(y * 0.1).exp().double()", "(y * 0.1).exp().astype('float64')", BOTH),
        ("(y * 0.1).exp().sum().item()", "(y * 0.1).exp().sum().item()", BOTH),
        ("y + 1e6", "y + 1e6", BOTH),
        ("F.dropout2d(y.reshape([8, 4, 2, 2]), 0.3)", "F.dropout2d(y.reshape([8, 4, 2, 2]), 0.3)", BOTH),
        ("F.alpha_dropout(y, 0.3, True)", "F.alpha_dropout(y, 0.3, True)", BOTH),
        ("y.argmax(-1).tolist(), y.sum().item()", "y.argmax(-1), y.sum()", BOTH),
        ("{'a': y, 'b': y.exp()}", "{'b': y.exp(), 'a': y}", BOTH),
        ("{'a': y, 'b': None, 'c': y.exp()}", "y, y.exp()", BOTH),
        ("F.softmax(y - 1e9 * (x < 9), -1)", "F.softmax(y * 3 / 3 - 1e9 * (x < 9), -1)", ("torch", "torch")),
        ("y.float().softmax(-1) - 0.125", "y.softmax(-1) - 0.125", ("torch", "torch")),
        ("y + fw.finfo(y.dtype).eps", "y + 2.0**-23", ("torch", "torch")),
        ("fw.autograd.grad(y.exp().sum(), y)[0]", "y.exp()", ("torch", "torch")),
    ],
)
def test_rounding_and_other_spellings_agree(ours, theirs, frameworks):
    located = locate(ours, theirs, frameworks=frameworks)
    assert located.verdict == "agree", located


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y.var(-1, correction=0)", "((y + 3e3) ** 2).mean(-1) - (y + 3e3).mean(-1) ** 2"),
        ("(y * 3e6).floor() % 2", "(y * 1e6 * 3).floor() % 2"),
        ("(y * 3e6).long()", "(y * 1e6 * 3).long()"),
    ],
)
def test_agreement_in_float64_alone_excuses_nothing(ours, theirs):
    located = locate(ours, theirs)
    assert (located.verdict, "agree in float64" in why(located)) == ("diverge", True), located


def test_an_output_that_cannot_be_compared_is_named_and_may_be_left_out():
    located = locate("y, y.softmax(-1)", "y, None")
    assert (located.verdict, located.exit_code, '"out.1" = ""' in located.not_run[0]) == (
        "incomplete",
        3,
        True,
    )
    assert locate("y, y.softmax(-1)", "y, None", pairs={"out.1": ""}).verdict == "agree"
    assert locate("y, y.softmax(-1)", "y, y.exp()", pairs={"out.1": ""}).verdict == "agree"
    assert locate("y, y.exp()", "y.exp(), y", pairs={"out.0": "out.1", "out.1": "out.0"}).verdict == "agree"
    assert "is a list_iterator" in locate("y, iter([1])", "y, iter([1])").not_run[0]
    assert locate("None", "None").verdict == "incomplete"
    extra = locate("y", "y, y.exp()")
    assert (extra.verdict, "not compared: out.1" in notes(extra)) == ("agree", True)


def test_a_dropout_of_whole_channels_is_told_from_one_of_elements():
    assert (
        locate(*(f"F.{each}(y.reshape([8, 4, 2, 2]))" for each in ("dropout2d", "dropout"))).verdict
        == "diverge"
    )


@pytest.mark.parametrize(
    "code",
    [
        "[y] * (3 if fw.onnx.is_in_onnx_export() else 1)",
        "(2 if fw.onnx.is_in_onnx_export() else 1) * y.double() + 5e6",
    ],
)
def test_an_export_that_returns_something_else_diverges(code):
    located = opdiff.locate(model("torch", code), inputs={"x": X}, targets=[TORCH, f"{TORCH}:onnx"])
    assert located.verdict == "diverge", located


def test_nan_on_both_sides_is_said_to_show_nothing():
    located = locate("y * np.nan", "y * np.nan * 2")
    assert (located.verdict, "NaN, which shows nothing" in notes(located)) == ("agree", True)


def test_hooks_count_as_they_do_in_a_plain_call():
    doubling = "self.register_forward_hook(lambda layer, given, y: 2 * y)"
    assert locate("y", "y", ("", doubling)).verdict == "diverge"
    assert locate("2 * y", "y", ("", doubling)).verdict == "agree"


def test_what_the_search_cannot_see_is_a_place_at_the_model():
    located = locate("y", "y if 'forward' in vars(self.fc) else 2 * y")
    assert [(place.layer, place.error) for place in located.places] == [("", pytest.approx(1))]
    assert "the search does not explain it" in why(located)


def test_a_model_that_cannot_be_watched_keeps_its_verdict():
    shy = "assert 'forward' not in vars(self.fc)\n"
    for theirs, verdict in (("y", "agree"), ("2 * y", "diverge")):
        located = locate(f"{shy}y", theirs)
        assert (located.verdict, "The layers could not be compared" in notes(located)) == (verdict, True)


def test_without_a_trace_no_line_is_named():
    located = locate("assert 'built-in' in repr(fw.exp)\ny.exp()", "y.tanh()")
    assert (located[0].source, "could not be traced" in notes(located)) == (None, True)


CACHE = "self.register_buffer('cache', fw.zeros([8]))"


def test_a_buffer_that_is_left_different_is_a_place():
    kept = "self.cache = y.detach().mean(0) * {}\ny"
    located = locate(kept.format(1), kept.format(-1), CACHE, BOTH)
    assert (located.verdict, "its buffer cache differs" in why(located)) == ("diverge", True)
    assert locate(kept.format(1), "y", CACHE).verdict == "diverge"
    assert locate(kept.format(1), kept.format(-1), CACHE, pairs={"cache": ""}).verdict == "agree"
    assert "cache" in locate(kept.format(1), "y", (CACHE, "")).not_run[0]


def test_state_outside_the_buffers_shows_in_a_second_call():
    located = locate("y", "self.calls += 1\ny * self.calls", "self.calls = 0")
    assert (located.verdict, "out of a second call differs" in why(located)) == ("diverge", True)
    assert locate("y", "self.latest = y\ny", frameworks=BOTH).verdict == "agree"


def test_a_batch_norm_in_training_has_its_convention_noted_and_its_momentum_found():
    def with_momentum(momentum, **options):
        setups = "self.bn = nn.BatchNorm1d(8, momentum=0.1)", f"self.norm = nn.BatchNorm1D(8, {momentum})"
        return locate("self.bn(y)", "self.norm(y)", setups, BOTH, **options)

    located = with_momentum(0.9, grad=True)
    assert (located.verdict, "running variance of bn differs by convention" in notes(located)) == (
        "agree",
        True,
    )
    located = with_momentum(0.1)
    assert ([place.layer for place in located.places], "momentum=0.1" in why(located)) == (["bn"], True)


def test_a_gradient_that_differs_behind_equal_outputs_is_a_place():
    located = locate("y + y.tanh()", "y + y.tanh().detach()", grad=True)
    assert [(place.layer, place.direction) for place in located.places] == [("", "backward")]
    assert locate("y + y.tanh()", "y + y.tanh().detach()").verdict == "agree"


def test_a_difference_that_nothing_reads_is_no_place():
    setups = [f"self.unused, self.act = nn.LeakyReLU({x}), nn.LeakyReLU({x})" for x in (0.1, 0.2)]
    assert locate("self.unused(y)\ny", "self.unused(y)\ny", setups).verdict == "agree"
    code = "self.act(y + self.unused(y).relu())"
    assert [place.layer for place in locate(code, code, setups).places] == ["act"]


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ("y + fw.randn_like(y)", "y + fw.randn(y.shape)", "agree"),
        ("y + 2 * fw.randn_like(y)", "y + fw.normal(0.0, 2.0, y.shape)", "agree"),
        ("y + fw.rand_like(y) * 2 - 1", "y + fw.uniform(y.shape)", "agree"),
        ("F.dropout(y, 0.25, True)", "F.dropout(y, 0.25)", "agree"),
        ("fw.multinomial(y.softmax(-1), 1)", "fw.multinomial(F.softmax(y), 1)", "agree"),
        ("y + fw.randn_like(y)", "y + fw.rand(y.shape)", "diverge"),
        ("y + fw.randn_like(y)", "y + fw.normal(0.0, 1.1, y.shape)", "diverge"),
        ("F.dropout(y, 0.25, True)", "F.dropout(y, 0.3)", "diverge"),
        ("F.dropout(y, 0.25, True)", "F.dropout(y, 0.25, mode='downscale_in_infer')", "diverge"),
    ],
)
def test_both_sides_get_one_draw_and_keep_their_own_distributions(ours, theirs, verdict):
    located = locate(ours, theirs, frameworks=BOTH, grad="multinomial" not in ours)
    assert (located.verdict, "given the same draws" in notes(located)) == (verdict, True), located


TAKES = "x, scale, flag, nothing, mode, sizes, extra"
CHECKED = (
    "assert (scale, flag, nothing, mode, sizes) == (0.5, True, None, 'sum up', (2, [4, 16]))\n"
    "assert (type(scale), type(flag), type(sizes[0]), extra[3]) == (float, bool, int, 'three')\n"
    "(y * scale + extra['rows'][0]).reshape([sizes[0], *sizes[1]])"
)


def test_inputs_are_given_as_they_are():
    inputs = {"scale": 0.5, "flag": True, "nothing": None, "mode": "sum up", "sizes": (2, [4, 16])}
    inputs["extra"] = {"rows": [X], 3: "three"}
    assert locate(CHECKED, CHECKED, "", BOTH, TAKES, inputs, grad=True).verdict == "agree"
    detached = CHECKED.replace("[0]).", "[0].detach()).")
    assert locate(CHECKED, detached, "", BOTH, TAKES, inputs, grad=True)[0].direction == "backward"


def test_the_command_line_takes_the_same_inputs(tmp_path):
    np.save(tmp_path / "x.npy", X)
    typed = ["x=x.npy", "scale=0.5", "flag=true", "nothing=None", "mode=sum up", "sizes=(2, [4, 16])"]
    typed = [word for each in (*typed, "extra={rows: [x.npy], 3: 'three'}") for word in ("-i", each)]
    models = [model(framework, CHECKED, takes=TAKES) for framework in BOTH]
    done = cli("locate", *models, *typed, *targets(TORCH, NEW), "--json", cwd=tmp_path)
    assert (done.returncode, strict_json(done.stdout)["verdict"]) == (0, "agree"), done.stderr


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["x=[1, 2"], "cannot be read"),
        (["x=[absent.npy]"], "absent.npy"),
        ({"x": object()}, "got a object"),
        (["x=a word"], "x is the text 'a word'"),
    ],
)
def test_an_input_that_cannot_be_taken_is_named(given, words):
    with pytest.raises(opdiff.InputError, match=words):
        opdiff.locate(model("torch", "y"), inputs=given, targets=[TORCH, TORCH])


def test_a_list_becomes_a_tensor_only_for_a_model_that_needs_one():
    located = locate("y * gain.exp()", "y * gain.exp()", takes="x, gain", inputs={"gain": [0.5] * 8})
    assert (located.verdict, "takes gain only as a tensor" in notes(located)) == ("agree", True)


@pytest.mark.parametrize("compared", [(TORCH, TORCH), (TORCH, f"{TORCH}:reload")])
def test_a_full_disk_is_opdiffs_failure_and_not_the_models(tmp_path, compared):
    def with_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    np.save(tmp_path / "x.npy", X)
    command = [*OPDIFF, "locate", model("torch", "y.repeat(1000, 1)"), "-i", "x=x.npy", *targets(*compared)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=with_small_files)
    assert (done.returncode, len(done.stderr.splitlines())) == (4, 1), done.stderr
    assert "temporary folder" in done.stderr and "TMPDIR" in done.stderr


def exported(framework, route, code, setup="", takes="x", inputs=None, **options):
    """`traced` stands in for a bug in an export."""
    traced = "fw.jit.is_tracing()" if framework == "torch" else "not fw.in_dynamic_mode()"
    compared = [TARGETS[framework], f"{TARGETS[framework]}:{route}"]
    given = model(framework, f"traced = {traced}\n{code}", setup, takes)
    return opdiff.locate(given, inputs={"x": X, **(inputs or {})}, targets=compared, **options)


slow = pytest.mark.releases
WRONG = "(y * (1.5 if traced else 1.0))"


@pytest.mark.parametrize(
    ("framework", "route", "code", "verdict"),
    [
        ("paddle", "predictor", MASKED.format(WRONG), "diverge"),
        ("torch", "onnx", f"cat([{WRONG}[:, :1] * 1e-9, y], -1)", "diverge"),
        ("torch", "onnx", "y + fw.randn_like(y)", "agree"),
        ("torch", "onnx", f"{WRONG} + fw.randn_like(y)", "diverge"),
        ("torch", "onnx", "y, y.sum().item()", "incomplete"),
        pytest.param("torch", "onnx", f"{WRONG} * 1e-12", "diverge", marks=slow),
        pytest.param("torch", "onnx", f"types.SimpleNamespace(a=y, b={WRONG})", "diverge", marks=slow),
        pytest.param("torch", "onnx", "(y * 1e6).long() + int(traced)", "diverge", marks=slow),
        pytest.param("paddle", "static", "y * (1 + 5e-6 * traced)", "diverge", marks=slow),
        pytest.param("torch", "onnx", "(y * 5 - 12).sigmoid()", "agree", marks=slow),
        pytest.param("torch", "openvino", "F.gelu(y * 10)", "agree", marks=slow),
        pytest.param("torch", "openvino", "(y - 25).sigmoid()", "agree", marks=slow),
        pytest.param("torch", "onnx-dynamo", "y + fw.rand_like(y)", "agree", marks=slow),
        pytest.param("paddle", "predictor", "y + fw.randn(y.shape)", "agree", marks=slow),
        pytest.param("paddle", "onnx", "y + fw.rand(y.shape)", "agree", marks=slow),
    ],
)
def test_an_export_is_judged_by_the_same_rules(framework, route, code, verdict):
    located = exported(framework, route, code)
    assert located.verdict == verdict, located


@slow
def test_an_export_takes_plain_inputs_and_leaves_out_what_the_pairs_say():
    code, inputs = "y * scale + extra['rows'][0], 'text'", {"scale": 0.5, "extra": {"rows": [X]}}
    located = exported("torch", "onnx", code, takes="x, scale, extra", inputs=inputs, pairs={"out.1": ""})
    assert located.verdict == "agree", located
    assert "cache" in exported("torch", "onnx", "self.cache = y.detach().mean(0)\ny", CACHE).not_run[0]
