"""Two eager models. Each mistake was planted in tests/ports, so its place is known."""

import runpy
import sys
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, ROOT, TORCH

PORTS = ROOT / "tests/ports"


def inputs_of(name):
    sys.path.insert(0, str(PORTS))
    try:
        return runpy.run_path(PORTS / f"{name}.py")["inputs"]()
    finally:
        sys.path.remove(str(PORTS))


def locate(name, *bugs, both="", target=NEW, **options):
    arguments = ", ".join([*map(repr, bugs), both]).strip(", ")
    file = PORTS / f"{name}.py"
    models = f"{file}:original({both})", f"{file}:ported({arguments})"
    return opdiff.locate(*models, inputs_of(name), [TORCH, target], **options)


def line_of(name, text):
    lines = (PORTS / f"{name}.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if text in line)
    return f"{name}.py:{number}"


def assert_places(located, *expected):
    """Each is a layer, then words that its hints or its source must hold."""
    assert [place.layer for place in located.places] == [layer for layer, *_ in expected], located
    for place, (_, *words) in zip(located.places, expected, strict=True):
        told = " ".join([*place.hints, place.function or "", place.source or ""])
        assert [word for word in words if word not in told] == [], told
        assert place.case


@pytest.mark.parametrize("name", ["stock", "rewritten", "stacked", "decoder"])
def test_a_correct_port_is_clean_in_both_directions_however_it_is_written(name):
    located = locate(name, grad=True)
    assert (located.verdict, located.exit_code) == ("agree", 0), located
    assert 0 < located.rounding < (2e-5 if name == "decoder" else 2e-6)  # its sines have large angles
    assert "Backward, every local error is rounding" in repr(located)


def test_layers_pair_by_weights_contents_and_order_and_the_rest_is_listed():
    located = locate("rewritten")
    pairs = {(step.layer, step.other, step.paired_by) for step in located.steps}
    assert {
        ("blocks.1.conv2", "b.second", "weights"),
        ("blocks.1", "b", "contents"),
        ("pool", "shrink", "order"),
    } <= pairs
    assert {"stem.1", "stem.2", "a.first"} <= set(located.unpaired)


def test_mistakes_in_the_frameworks_own_layers_are_all_found_in_one_run():
    located = locate("stock", "transpose", "dropout", "activation", "time_major")
    assert_places(
        located,
        ("encoder.layers.0.self_attn", "k_proj.weight", "needs transposing"),
        ("encoder.layers.0.dropout1", "dropout is on"),
        ("encoder.layers.1", "relu", "gelu"),
        ("lstm", "time_major=True", "batch_first=False"),
    )
    assert located["lstm"].other == "rnn"
    assert not located.at_fault


def test_mistakes_in_layers_of_the_users_own_beside_a_split_matrix():
    assert_places(
        locate("decoder", "eps", "mish", "causal"),
        ("blocks.0.norm", "epsilon=1e-05", "eps=1e-06"),
        ("blocks.0.act", "Mish", "SiLU"),
        ("blocks.1", "is_causal=True", line_of("decoder", "weights = F.softmax")),
    )


def test_a_wrong_mask_is_laid_at_the_line_that_made_it():
    assert_places(locate("stock", "mask"), ("", line_of("stock", "mask = -1e9")))


def test_mistakes_between_layers_come_with_their_lines():
    assert_places(
        locate("rewritten", "slope", "gate", "unloaded", "no_relu", "flatten"),
        ("", "negative_slope=0.01", line_of("rewritten", "F.leaky_relu")),
        ("blocks.0", "1.702", line_of("rewritten", "1.702")),
        ("blocks.1.bn1", "_variance", "was it loaded"),
        ("blocks.1", "the baseline calls F.relu"),
        ("", "in another order", line_of("rewritten", "features.flatten")),
    )


@pytest.mark.parametrize(("bug", "text"), [("axis", "weights = softmax("), ("heads", "heads.reshape")])
def test_a_mistake_straight_after_a_harmless_habit_is_the_only_place(bug, text):
    assert_places(locate("stacked", bug, grad=True), ("1", line_of("stacked", text)))


def test_one_mistake_in_many_layers_is_one_row_and_its_case_shows_it(tmp_path):
    located = locate("stacked", "eps", both="depth=3", out=tmp_path)
    assert_places(located, ("0.norm", "epsilon=1e-05", "eps=1e-06"))
    assert located[0].layers == ("0.norm", "1.norm", "2.norm")
    variance = inputs_of("stacked")["x"].var(-1)
    assert located[0].error == pytest.approx(np.mean(9e-6 / 2 / variance), rel=0.2)
    result = opdiff.check(tmp_path / located[0].case_file, [TORCH, NEW])
    assert (result.verdict, result.at_fault) == ("diverge", ())


@pytest.mark.parametrize(
    ("bug", "layer", "words"),
    [("raises", "blocks.0", line_of("rewritten", "[5, -1]")), ("crashes", "blocks.0", "SIGABRT")],
)
def test_a_side_that_fails_part_way_costs_one_row(bug, layer, words):
    located = locate("rewritten", bug, "stride")
    assert_places(located, (layer, words), ("pool", "[2, 7, 7, 8]", "stride=1"))
    assert not located.at_fault


def test_backwards_it_finds_a_detach_and_a_frozen_weight():
    assert_places(locate("rewritten", "detach", grad=True), ("blocks.1", line_of("rewritten", "detach()")))
    assert_places(locate("stock", "frozen", grad=True), ("head", "bias is frozen"))


def test_paddles_layer_norm_with_a_frozen_weight_is_at_fault_backwards_only():
    located = locate("stacked", both="frozen=True", grad=True)
    assert [(place.direction, sorted(place.layers)) for place in located.places] == [
        ("backward", ["0.norm", "1.norm"])
    ]
    assert [(fault.target, fault.kind) for fault in located.at_fault] == [(NEW, "gradient")]


@pytest.mark.releases
def test_one_model_runs_on_two_releases():
    located = opdiff.locate(f"{PORTS}/stacked.py:ported", inputs=inputs_of("stacked"), targets=[OLD, NEW])
    assert (located.verdict, located.versions, located.unpaired) == ("agree", ["2.5.0", "3.3.1"], [])


def test_a_file_overrides_the_pairing(tmp_path):
    (tmp_path / "pairs.toml").write_text('"blocks.1.bn1" = ""\nblocks.0.conv2 = "a.second"\n')
    located = locate("rewritten", "unloaded", pairs=tmp_path / "pairs.toml")
    assert [place.layer for place in located.places] == ["blocks.1"]
    assert "blocks.1.bn1" in located.unpaired
    assert [step.paired_by for step in located.steps if step.layer == "blocks.0.conv2"] == ["file"]
    with pytest.raises(opdiff.InputError, match=r"did you mean 'a\.second'"):
        locate("rewritten", pairs={"blocks.0.conv2": "a.secnod"})


def test_without_float64_it_says_so_and_still_finds_the_mistake(tmp_path):
    (tmp_path / "narrow.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, slope):\n"
        "        super().__init__()\n"
        "        self.act = torch.nn.LeakyReLU(slope)\n"
        "    def forward(self, x):\n"
        "        return self.act(x.float() @ torch.eye(2))\n"
    )
    models = (f"{tmp_path}/narrow.py:Net({slope})" for slope in (0.1, 0.2))
    located = opdiff.locate(*models, [[[-3.0, 0.0]]], [TORCH, TORCH])
    assert [(place.layer, place.error) for place in located.places] == [("act", pytest.approx(1))]
    assert "float64 did not run" in repr(located)


def test_a_place_between_two_models_of_one_framework_keeps_both_in_its_case(tmp_path):
    setups = (f"self.act = nn.LeakyReLU({slope})" for slope in (0.1, 0.3))
    models = (f"{PORTS}/small.py:net('torch', 'self.act(y)', {setup!r})" for setup in setups)
    x = np.linspace(-3, 3, 16, dtype="float32").reshape(2, 8)
    (place,) = opdiff.locate(*models, {"x": x}, [TORCH, TORCH], out=tmp_path).places
    assert list(place.case.calls) == ["torch.baseline", "torch.other"]
    assert "0.1" in place.case.setups["torch.baseline"] and "0.3" in place.case.setups["torch.other"]
    result = opdiff.check(tmp_path / place.case_file, [TORCH, TORCH])
    assert (result.verdict, result.at_fault) == ("diverge", ())
    baseline, other = (run.outcome.tensors["out"] for run in result.runs)
    np.testing.assert_allclose(other, np.where(baseline < 0, 3 * baseline, baseline), rtol=1e-6)


def test_a_result_is_saved_loaded_drawn_and_walked_through(tmp_path):
    located = locate("stacked", "swap")
    located.save(tmp_path / "port.opdiff")
    loaded = opdiff.load(tmp_path / "port.opdiff")
    assert (loaded.to_json(), repr(loaded)) == (located.to_json(), repr(located))
    assert loaded["1.k"].case.setups == located["1.k"].case.setups
    assert all(figure._repr_png_() for figure in (loaded.depth(), loaded.heatmap("1.v")))
    walk = loaded.explore()
    assert "1.v.weight" in walk.reading.value
    first = bytes(walk.image.value)
    walk.depth.value = 0
    assert "0.norm" in walk.reading.value
    assert bytes(walk.image.value) not in (first, b"")


@pytest.mark.releases
@pytest.mark.parametrize("target", [OLD, "paddle==2.6.2", "paddle==3.0.0"])
def test_older_releases_give_the_same_places(target):
    located = locate("stacked", "eps", "axis", target=target)
    assert_places(located, ("0.norm", "epsilon"), ("1", "softmax"))
    assert Path(located[1].source).name == line_of("stacked", "weights = softmax(")
