"""`locate --trace-input`: a model that is exported at one input, and run at another."""

import numpy as np
import opdiff
import pytest
from helpers import ROOT, TORCH, cli, strict_json, targets

FILE = ROOT / "tests/ports/shaped.py"
ROUTES = [TORCH, f"{TORCH}:onnx"]


def draw(*shape):
    return np.random.RandomState(sum(shape)).normal(size=shape).astype("float32")


def locate(layers, shape, traced, **options):
    return opdiff.locate(
        f"{FILE}:build{layers}", None, draw(*shape), ROUTES, trace_inputs=draw(*traced), **options
    )


def assert_at(place, layer):
    """The guilty line of each layer ends in its name."""
    (line,) = (n for n, text in enumerate(FILE.read_text().splitlines(), 1) if text.endswith(f"# {layer}"))
    assert (place.layer, place.source.rpartition("shaped.py:")[2]) == (layer, str(line))


def test_a_size_that_was_baked_in_is_told_from_those_that_the_exporter_follows():
    (place,) = locate("('pool')", (2, 6, 8), (1, 4, 8)).places
    assert_at(place, "pool")
    assert place.error == pytest.approx(6 / 4 - 1, rel=1e-5)
    assert place.hints[1] == "the export keeps the traced x / 4, where these inputs need x / 6"
    assert [x.shape for x in place.case.trace_inputs.values()] == [(1, 4, 8)]


@pytest.mark.releases
def test_layers_of_one_class_are_one_place_only_if_one_line_is_their_cause():
    located = opdiff.locate(f"{FILE}:of_one_class", None, draw(1, 6, 8), ROUTES, trace_inputs=draw(1, 4, 8))
    assert [place.layers for place in located.places] == [("0", "2"), ("1",)]
    for place in located.places:
        assert_at(place, place.layer)
    assert located["1"].hints[1].endswith("it makes 4 calls such as x * 0.5, where these inputs make 6")


@pytest.mark.releases
def test_a_branch_and_two_sizes_are_three_places():
    located = locate("('centre', 'act', 'twice', 'pool')", (4, 6, 8), (1, 4, 8))
    for place, layer in zip(located.places, ("centre", "twice", "pool"), strict=True):
        assert_at(place, layer)
    assert "another branch: it calls x.mean()" in located["centre"].hints[1]
    assert "and likewise at" in located["twice"].hints[1]
    assert not located.at_fault


@pytest.mark.releases
@pytest.mark.parametrize(("layer", "words"), [("steps", "traced length"), ("flat", "x.reshape(4, 8)")])
def test_a_loop_and_a_size_that_makes_the_runtime_fail_are_named(layer, words):
    (place,) = locate(f"({layer!r})", (1, 6, 8), (1, 4, 8)).places
    assert_at(place, layer)
    assert words in place.hints[1]


@pytest.mark.releases
def test_an_export_that_follows_the_size_that_changes_agrees(tmp_path):
    np.save(tmp_path / "a.npy", draw(4, 6, 8))
    np.save(tmp_path / "b.npy", draw(2, 6, 8))
    inputs = "-i", "x=a.npy", "--trace-input", "x=b.npy"
    done = cli(
        "locate", f"{FILE}:build('centre', 'pool')", *inputs, *targets(*ROUTES), "--json", cwd=tmp_path
    )
    assert strict_json(done.stdout)["verdict"] == "agree", done.stderr


@pytest.mark.parametrize(
    ("traced", "compared", "words"),
    [
        ({"x": draw(4, 8)}, ROUTES, "not in a dtype, a rank or a plain value"),
        ({"x": draw(1, 4, 8), "y": draw(1)}, ROUTES, "'y'"),
        ({"x": draw(1, 4, 8)}, [TORCH, TORCH], "a target that exports it"),
        ({"x": draw(1, 4, 7)}, ROUTES, "trace inputs: .* it raises on these inputs"),
    ],
)
def test_trace_inputs_that_cannot_be_used_are_refused(traced, compared, words):
    with pytest.raises(opdiff.InputError, match=words):
        opdiff.locate(f"{FILE}:build", None, {"x": draw(2, 4, 8)}, compared, trace_inputs=traced)
