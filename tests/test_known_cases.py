"""Small reproductions whose answers were measured independently, on the real releases."""

import re
from dataclasses import replace

import numpy as np
import opdiff
import pytest
from helpers import KNOWN_RELEASES, NEW, OLD, TORCH, case_file

slow = pytest.mark.releases
ALL = KNOWN_RELEASES["paddle"]


def span(first="2.4.2", last="3.3.1"):
    return ALL[ALL.index(first) : ALL.index(last) + 1]


# The case, the releases, the verdict on each tensor that does not agree (or the status), and who is at fault.
ANSWERS = [
    ("grid_half_pixel", span(last="3.1.1"), {"out": "value"}, None),
    ("grid_half_pixel", span("3.2.0"), {}, None),
    ("grid_float32_tie", ["2.5.0", "3.1.1"], {"out": "value"}, None),
    ("avg_pool_overhang", span(), {}, None),
    ("grid_border_gradient", span(), {"grad.grid": "value"}, ("paddle", "gradient")),
    ("grid_only_gradient", span(last="2.6.2") + span("3.3.0"), "crash", ("paddle", "crash")),
    ("grid_only_gradient", span("3.0.0", "3.2.2"), {}, None),
    ("cross_entropy_ignored_row", ("2.4.2", *span("3.0.0")), {"out": "value"}, None),
    ("cross_entropy_ignored_row", span("2.5.0", "2.6.2"), {}, None),
    ("conv_transpose_nhwc_gradient", span(last="3.2.2"), {"grad.x": "value"}, ("paddle", "gradient")),
    ("conv_transpose_nhwc_gradient", span("3.3.0"), {}, None),
    ("prod_gradient_at_zero", span("2.5.0"), {"grad.x": "nonfinite"}, ("paddle", "gradient")),
    # 2.4.2 has no 0-D tensors.
    ("prod_gradient_at_zero", ["2.4.2"], {"out": "shape", "grad.x": "nonfinite"}, ("paddle", "gradient")),
    ("max_pool_empty_window", span(), {"out": "shape"}, None),
    ("group_norm_large_mean", span("3.0.0"), {"out": "precision"}, ("paddle", "precision")),
    ("group_norm_large_mean", span(last="2.6.2"), "unsupported", None),
    ("long_matmul_rounding", ["3.3.1"], {"out": "rounding"}, None),
    ("long_cumsum_rounding", ["3.1.1", "3.3.1"], {"out": "rounding"}, None),
    ("straight_through_gradient", ["3.1.1", "3.3.1"], {}, None),
    ("median_of_ties", ["3.1.1"], {"grad.x": "value"}, None),
    ("median_of_ties", ["3.3.1"], {}, None),
    ("nearest_resize_gradient", ["3.3.1"], {"out": "value"}, ("torch", "gradient")),
    ("floor_divide_negative", span("2.5.0"), {}, None),
    ("unstack_unused_output", span(), "crash", ("paddle", "crash")),
    ("smooth_l1_convention", span(), {"out": "value"}, None),
]
BY_RELEASE = [
    pytest.param(
        name,
        release,
        verdicts,
        fault,
        id=f"{release}-{name}",
        marks=[] if release in ("2.5.0", "3.3.1") else slow,
    )
    for release in ALL
    for name, releases, verdicts, fault in ANSWERS
    if release in releases
]


def faults(result):
    return [(fault.target, fault.kind) for fault in result.at_fault]


@pytest.mark.parametrize(("name", "release", "verdicts", "fault"), BY_RELEASE)
def test_the_answer(name, release, verdicts, fault):
    result = opdiff.check(case_file(name), [TORCH, f"paddle=={release}"])
    run = result.runs[1]
    found = {tensor: each.verdict for tensor, each in run.tensors.items() if each.verdict != "agree"}
    assert (found if run.outcome.ok else run.outcome.status) == verdicts
    assert [(target.partition("=")[0], kind) for target, kind in faults(result)] == ([fault] if fault else [])
    is_harmless = verdicts in ({}, {"out": "rounding"})
    assert result.exit_code == (3 if verdicts == "unsupported" else 0 if is_harmless else 1)


def test_rules_explain_a_float32_tie_and_a_bare_call_is_unstable():
    case = opdiff.load(case_file("grid_float32_tie"))
    result = opdiff.check(case, [TORCH, OLD])
    assert [run["out"].reshape(-1).tolist() for run in result.runs] == [[10, 20, 40, 60], [10, 30, 40, 60]]
    assert [run.explained_by for run in result.runs] == [{"tie": "half_even"}, {"tie": "half_away"}]
    bare = opdiff.check(replace(case, op=None, attrs={}), [TORCH, OLD])
    assert (bare[OLD].verdict, bare.at_fault) == ("unstable", ())


def test_a_route_is_held_against_eager_even_when_that_is_not_listed():
    result = opdiff.check(case_file("avg_pool_overhang"), [TORCH, f"{NEW}:predictor"])
    np.testing.assert_allclose(result.runs[1]["out"].reshape(-1), [5, 7 / 3, 13 / 3, 5 / 3], rtol=1e-6)
    assert result.runs[1].explained_by == {"divisor": "kernel"}
    assert faults(result) == [(f"{NEW}:predictor", "export")]


def test_static_really_compiles():
    result = opdiff.check(case_file("inplace_add_export"), [NEW, f"{NEW}:static"])
    assert [run["out"].tolist() for run in result.runs] == [[201, 402], [101, 202]]
    assert faults(result) == [(f"{NEW}:static", "export")]


@pytest.mark.parametrize(
    ("name", "input", "grades"),
    [
        ("grid_border_gradient", "grid", ["kink", "wrong"]),
        ("straight_through_gradient", "x", ["wrong", "wrong"]),
        ("nearest_resize_gradient", "x", ["wrong", "ok"]),
    ],
)
def test_gradcheck(name, input, grades):
    assert [run.gradcheck[input] for run in opdiff.check(case_file(name), [TORCH, NEW]).runs] == grades


def test_both_slopes_are_valid_at_a_kink():
    case = opdiff.load(case_file("grid_border_gradient"))
    first_pixel = replace(case, inputs={**case.inputs, "grid": np.float32([[[[-1, 0]]]])})
    result = opdiff.check(first_pixel, [TORCH, NEW])
    assert (result[NEW].tensors["grad.grid"].verdict, result.exit_code) == ("kink", 0)


def test_a_stated_tolerance_makes_no_allowance_for_rounding():
    case = replace(opdiff.load(case_file("long_cumsum_rounding")), rtol=1e-7, atol=0)
    assert opdiff.check(case, [TORCH, NEW])[NEW].verdict == "value"


@slow
def test_two_targets_can_share_a_wrong_answer():
    case, targets = case_file("floor_divide_negative"), ["reference", "paddle==2.4.2", "torch==1.12.1"]
    assert faults(opdiff.check(case, targets)) == []  # until a target follows the reference
    result = opdiff.check(case, [*targets, TORCH])
    assert faults(result) == [("paddle==2.4.2", "reference"), ("torch==1.12.1", "reference")]


def told(result):
    return " ".join([*result.notes, *(each.reason for each in result.at_fault)])


# The case, its targets, the exit code, a verdict that it must have, and words that the reader must get.
NOBODYS = [
    ("embedding_padding_row", [TORCH, NEW], 1, "value", "by design"),
    ("ctc_log_probabilities", [TORCH, NEW], 0, "agree", "log_softmax"),
    ("detach_on_one_side", [TORCH, NEW], 1, "value", "detach only converts"),
    ("weight_copied_into_layer", [TORCH, NEW], 1, "value", "set_value"),
    ("handwritten_norm_at_zero", [TORCH, NEW], 1, "nonfinite", "alone"),
    ("autocast_cached_weight", [TORCH, NEW], 0, "rounding", ""),
    ("pinv_of_rank_one", [TORCH, NEW], 1, "unstable", ""),
    ("group_norm_of_one_value", [TORCH, NEW], 1, "unstable", ""),
    ("logcumsumexp_identity_gradient", [TORCH, NEW], 1, None, ""),
    ("kink_beside_rounding", [TORCH, NEW], 0, "kink", ""),
    ("topk_ties", [TORCH, NEW, f"{TORCH}:onnx"], 0, "equivalent", ""),
    ("svd_against_numpy", ["reference", TORCH, NEW], 0, "equivalent", ""),
    ("export_cancelling_sum", [TORCH, f"{TORCH}:onnx"], None, None, ""),
    ("export_floor_of_rounding", [NEW, f"{NEW}:openvino"], None, None, ""),
    ("weight_assigned_then_exported", [TORCH, f"{TORCH}:static"], 1, "value", "`layer.weight.data = w`"),
    ("newaxis_before_index", [TORCH, NEW], 1, "shape", f"NumPy, which sides with {TORCH}"),
    ("lstm_reassigned_weight", [TORCH, NEW], 1, "value", f"{NEW} does not depend on fresh"),
    ("dict_keys", [TORCH, NEW], 1, "value", ""),
    ("bfloat16_only_error", [TORCH, NEW], 1, None, ""),
    ("tiny_values", [TORCH, NEW], 0, "agree", "atol"),
]


@pytest.mark.parametrize(
    ("name", "targets", "exit_code", "verdict", "words"), NOBODYS, ids=[row[0] for row in NOBODYS]
)
def test_nobody_is_blamed(name, targets, exit_code, verdict, words):
    result = opdiff.check(case_file(name), targets)
    assert all(run.outcome.ok for run in result.runs) and not result.at_fault
    assert exit_code in (None, result.exit_code)
    assert verdict in (None, *(run.verdict for run in result.runs[1:]))
    assert words in told(result)


@pytest.mark.parametrize(
    ("name", "function", "words"),
    [
        ("complex_log_second_order", "paddle.log", "wrong second derivative"),
        ("no_gradient_at_all", "paddle.diag_embed", "`paddle.diag_embed` gives no gradient"),
        ("frozen_norm_in_a_chain", "paddle.nn.functional.layer_norm", "alone on the same inputs"),
    ],
)
def test_a_wrong_gradient_is_pinned_to_its_function(name, function, words):
    [fault] = opdiff.check(case_file(name), [TORCH, NEW]).at_fault
    assert (fault.target, fault.kind, fault.function) == (NEW, "gradient", function)
    assert words in fault.reason


def test_both_sides_can_lose_precision_and_neither_is_what_is_expected():
    result = opdiff.check(case_file("group_norm_both_wrong"), [TORCH, NEW])
    assert faults(result) == [(TORCH, "precision"), (NEW, "precision")]
    for fault in result.at_fault:
        expected = [abs(float(each)) for each in re.findall(r"-?\d+\.\d+", fault.expected)]
        np.testing.assert_allclose(expected, 1, rtol=1e-3)


def test_equal_gradients_put_the_blame_on_the_output():
    [fault] = opdiff.check(case_file("nearest_resize_gradient"), [TORCH, NEW]).at_fault
    assert "output" in fault.reason and "contradicts" in fault.reason


def test_a_route_that_lacks_a_kernel_is_an_error_and_a_converter_speaks_for_itself():
    predictor, onnx = f"{NEW}:predictor", f"{NEW}:onnx"
    result = opdiff.check(case_file("resize_in_predictor"), [NEW, predictor, onnx])
    assert (result[predictor].outcome.status, result.exit_code) == ("error", 1)
    assert "SystemExit" not in result[onnx].outcome.detail
    assert "convention" not in repr(result)


@slow
def test_a_kernel_that_went_missing_is_a_regression():
    releases = [f"paddle=={release}:predictor" for release in ("3.2.2", "3.3.1")]
    result = opdiff.check(case_file("resize_in_predictor"), [NEW, *releases])
    assert [result[each].verdict for each in releases] == ["agree", "error"]


@slow
def test_garbage_is_never_called_random():
    result = opdiff.check(case_file("strided_negative_index"), [TORCH, "paddle==3.2.2"])
    assert result.exit_code == 1 and "draws random" not in repr(result)
    assert set(faults(result)) <= {("paddle==3.2.2", "nondeterministic")}  # its garbage need not vary
