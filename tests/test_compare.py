# ruff: noqa: F821  (paddle and torch exist where the function runs)
import inspect
import math
import warnings

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, assert_refused, cli, strict_json
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from opdiff.core import arrays
from opdiff.dumps import assert_close
from opdiff.worker.measure import CHUNK

IMAGE = np.random.default_rng(0).uniform(1, 2, (4, 3, 12, 12)).astype("float32")
NOISE = np.random.default_rng(1).uniform(1, 2, IMAGE.shape).astype("float32")
VALUES = st.sampled_from([0, 1, 1 + 1e-6, 1.0001, 1e-5, 2e-5, -3, 1e30, math.inf, -math.inf, math.nan])


def changed(where):
    other = IMAGE.copy()
    other[where] += NOISE[where]
    return other


def kinds(a, b):
    return [pattern.kind for pattern in opdiff.compare(a, b).patterns]


def summary(a, b, **tolerance):
    return opdiff.compare(a, b, **tolerance).to_json()["tensors"]["out"]


@given(hnp.arrays("float32", (2, 9), elements=VALUES.map(np.float32)))
def test_the_count_is_that_of_a_plain_loop(pair):
    def close(x, y):
        if not (math.isfinite(x) and math.isfinite(y)):
            return x == y or (math.isnan(x) and math.isnan(y))
        return abs(x - y) <= 1e-5 + 1.3e-6 * min(abs(x), abs(y))

    expected = sum(not close(x, y) for x, y in zip(*pair.tolist(), strict=True))
    assert summary(*pair)["mismatched"] == summary(*pair[::-1])["mismatched"] == expected


def test_the_worst_element_is_found_across_chunks():
    a = np.zeros((3, CHUNK), "float32")
    b = a.copy()
    b[0, 5], b[2, 77] = 1, -2
    found = summary(a, b)
    assert (found["mismatched"], found["max_abs"], found["worst_index"]) == (2, 2, [2, 77])


def test_large_integers_are_compared_exactly():
    assert summary(np.array([2**62]), np.array([2**62 + 1]))["max_abs"] == 1


@pytest.mark.parametrize("name", ["atol", "rtol"])
def test_the_smallest_passing_tolerance(name):
    other = changed(np.s_[0, 0, :3])
    least = opdiff.compare(IMAGE, other).passing[name]
    assert opdiff.compare(IMAGE, other, **{name: least}).verdict == "agree"
    assert opdiff.compare(IMAGE, other, **{name: 0.98 * least}).verdict == "diverge"


def framed():
    other = IMAGE + NOISE
    other[..., 1:-1, 1:-1] = IMAGE[..., 1:-1, 1:-1]
    return other


PATTERNS = {
    "edges": framed(),
    "channel": changed(np.s_[:, 1]),
    "sample": changed(np.s_[2]),
    "factor": IMAGE * np.float32(2.5),
    "offset": IMAGE + np.float32(100),
    "shift": np.roll(IMAGE, (2, -1), (2, 3)),
    "swapped_axes": IMAGE.swapaxes(2, 3),
    "reversed": IMAGE[:, ::-1],
}


@pytest.mark.parametrize("kind", PATTERNS)
def test_a_pattern_is_named(kind):
    assert kinds(IMAGE, PATTERNS[kind]) == [kind]


@pytest.mark.parametrize("kind", PATTERNS)
def test_one_stray_element_spoils_a_pattern(kind):
    other = PATTERNS[kind].copy()
    other[1, 2, 6, 5] += 0.5
    assert kinds(IMAGE, other) == []


def test_more_patterns():
    assert kinds(IMAGE, IMAGE.transpose(0, 2, 3, 1)) == ["swapped_axes"]
    assert kinds(IMAGE, np.pad(IMAGE, [(0, 0)] * 3 + [(1, 0)])[..., :-1]) == ["shift"]
    assert kinds(IMAGE, IMAGE * np.float32([1, 3, 1])[:, None, None]) == ["factor", "channel"]
    assert kinds(np.arange(20), np.arange(20) * 3) == ["factor"]
    assert kinds(IMAGE, IMAGE + NOISE * np.float32(1.2e-5)) == []


@pytest.mark.parametrize("target", [TORCH, NEW])
def test_real_tensors_are_accepted(target):
    """The conversion runs where the framework is, on its own tensors."""

    def convert(source):
        namespace = {
            "np": np,
            "dtypes": type("dtypes", (), {"BFLOAT16": "float32"}),
        }
        exec(source, namespace)
        if "torch" in globals():
            tensors = [
                torch.ones(2, requires_grad=True) * 2,
                torch.tensor(3.0),
                torch.tensor([1.5]).bfloat16(),
            ]
        else:
            tensors = [
                paddle.to_tensor([1.0, 1.0], stop_gradient=False) * 2,
                paddle.to_tensor(3.0),
                paddle.to_tensor([1.5]).astype("bfloat16"),
            ]
        return [namespace["_from_tensor"](tensor) for tensor in tensors]

    source = "from typing import Any\n" + inspect.getsource(arrays._from_tensor)
    outcome = opdiff.inside(target, convert, source=source)
    assert [each.tolist() for each in outcome.artifacts["value"]] == [[2, 2], 3, [1.5]], outcome.detail


def test_the_command(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE.astype(">f4"))
    np.save(tmp_path / "same.npy", np.asfortranarray(IMAGE))
    np.savez(tmp_path / "b.npz", logits=np.where(IMAGE > 1.999, np.nan, IMAGE), other=IMAGE * 2)
    assert cli("compare", "a.npy", "same.npy", cwd=tmp_path).returncode == 0

    done = cli("compare", "a.npy", "b.npz:logits", "--json", cwd=tmp_path)
    found = strict_json(done.stdout)["tensors"]["out"]
    assert (done.returncode, found["verdict"], found["max_abs"]) == (1, "nonfinite", "nan")

    done = cli("compare", "a.npy", "b.npz:other", "--heatmap", "map.png", cwd=tmp_path)
    assert "times 2" in done.stdout
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert_refused(cli("compare", "a.npy", "b.npz:logit", cwd=tmp_path), "b.npz", "did you mean 'logits'")
    assert_refused(cli("compare", "a.npy", "b.npz", cwd=tmp_path), "FILE.npz:KEY")


def test_archives_are_compared_key_by_key():
    found = opdiff.compare(
        {"a": IMAGE, "b": IMAGE, "c": IMAGE}, {"a": IMAGE, "b": IMAGE.astype(float)}
    ).to_json()
    assert {key: each["verdict"] for key, each in found["tensors"].items()} == {
        "a": "agree",
        "b": "dtype",
        "c": "shape",
    }


def test_lists_of_one_shape_are_one_array():
    assert list(opdiff.compare([IMAGE[0], IMAGE[1]], IMAGE[:2]).pairs) == ["out"]
    assert list(opdiff.compare([IMAGE, IMAGE], [IMAGE, IMAGE[0]]).pairs) == ["out.0", "out.1"]
    assert opdiff.compare({"y": [IMAGE, IMAGE]}, {"y.0": IMAGE, "y.1": IMAGE}).verdict == "agree"


def activations(mistakes=(), depth=60):
    """The error grows by a tenth at each layer, from 2e-7 to 6e-5, and by 1e-2 at a mistake."""
    a, b, error = {}, {}, 2e-7
    for layer in range(depth):
        error = 1.1 * error + (1e-2 if layer in mistakes else 0)
        a[f"layer{layer}"], b[f"layer{layer}"] = 50 * IMAGE, 50 * (IMAGE + np.float32(error) * NOISE)
    return a, b


def test_many_arrays_lead_with_the_first_that_parts():
    comparison = opdiff.compare(*activations([41]))
    assert comparison.pairs["layer35"].judgement.diverges  # by drift alone
    assert comparison.first == comparison.to_json()["first"] == "layer41"
    lines = repr(comparison).splitlines()
    assert "First to part: layer41" in lines[0]
    assert len(lines) < 15 < 60 < len(repr(comparison.table()).splitlines())
    assert comparison.passing == comparison.pairs["layer41"].passing


def test_drift_alone_singles_nothing_out():
    comparison = opdiff.compare(*activations())
    assert (comparison.verdict, comparison.first) == ("diverge", None)
    assert "No array parts" in repr(comparison)


def test_what_is_not_drift_does_not_hide_the_first_to_part():
    a, b = activations([41])
    a["layer3"], b["layer3"] = IMAGE * 1e-9, NOISE * 1e-9  # zero, but for noise
    b["layer4"] = b["layer4"].transpose(0, 2, 3, 1)
    del b["layer5"]
    comparison = opdiff.compare(a, b)
    assert comparison.first == "layer41"
    assert "layer5 " in repr(comparison)
    b["layer20"][0] = np.nan
    assert opdiff.compare(a, b).first == "layer20"


def test_a_diverging_result_warns_when_used_as_a_truth_value():
    with pytest.warns(UserWarning, match="truth value") as caught:
        assert opdiff.compare(IMAGE, IMAGE + 1)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert opdiff.compare(IMAGE, IMAGE)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [([math.nan], [math.nan], "is NaN."), ([], [], "is empty."), ([1e-9, 0], [-1e-9, 0], "is below atol.")],
)
def test_agreement_that_shows_little(a, b, words):
    comparison = opdiff.compare(a, b)
    assert comparison.verdict == "agree"
    assert words in comparison.to_json()["notes"][0]
    assert words in repr(comparison)


def test_agreement_that_shows_something():
    late = np.append(np.zeros(2 * CHUNK), 1)
    for same in (late, [0, 0], [math.inf], {"a": [0.0], "b": [1.0]}):
        assert opdiff.compare(same, same).notes == []
    assert opdiff.compare([1e-9], [1e-9], atol=0).notes == []
    assert opdiff.compare([math.nan], [0.0]).notes == []


def test_complex_nans_are_matched_part_by_part():
    nan = math.nan
    found = summary([complex(nan, 1)], [complex(5, nan)])
    assert (found["verdict"], found["max_abs"]) == ("nonfinite", "nan")
    assert summary([complex(nan, 1)], [complex(nan, 2)])["max_abs"] == 1
    assert summary([complex(nan, 1)], [complex(nan, 1 + 1e-12)])["verdict"] == "agree"


def test_assert_close_passes():
    assert_close(
        {"y": [IMAGE, (np.float32(0.1), None)], "n": np.int32([1, 2])},
        {"n": [1, 2], "y": [IMAGE, [0.1, None]]},
    )
    assert_close(IMAGE, IMAGE + 0.01, atol=0.1)
    assert_close(IMAGE, IMAGE.astype(float), check_dtype=False)
    with pytest.warns(UserWarning, match="shows little"):
        assert_close(math.nan, math.nan)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ({"y": [IMAGE, IMAGE]}, {"y": [IMAGE, IMAGE * 2]}, r"y\.1: Pattern: a constant factor"),
        ({"a": IMAGE}, {"b": IMAGE}, "only the second"),
        ([IMAGE, IMAGE], [IMAGE, None], "only the first"),
        (IMAGE, IMAGE.astype(float), "float64 for float32"),
        (np.int64(1), 1.5, "1 of 1 differ"),
    ],
)
def test_assert_close_fails(a, b, words):
    with pytest.raises(AssertionError, match=words):
        assert_close(a, b)


@pytest.mark.parametrize("value", [{}, None, {"x": IMAGE, "label": "cat"}, [object()]])
def test_assert_close_refuses_what_it_cannot_compare(value):
    with pytest.raises(opdiff.InputError):
        assert_close(value, value)
