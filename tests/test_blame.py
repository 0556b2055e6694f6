"""A fault is shown by rebuilding it, an excuse needs evidence, and the project is the one that errs."""

from dataclasses import replace

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, case_file
from opdiff.analysis import rebuilding
from opdiff.analysis.evidence import Evidence
from opdiff.analysis.facts import judged, remarks
from opdiff.backends.targets import parse_target
from opdiff.worker.measure import reach

slow = pytest.mark.releases
draw = np.random.default_rng(2)
X = draw.uniform(-1, 1, (3, 4)).astype("float32")
ROW = draw.uniform(-1, 1, 50).astype("float32")
IMAGE = draw.uniform(-1, 1, (2, 2, 4, 4)).astype("float32")
ONNX = f"{TORCH}:onnx"


def remark(result, kind):
    assert result.at_fault == (), repr(result)
    return next(each for each in result.remarks if isinstance(each, kind))


def blamed(result):
    return [(each.target, each.kind, each.project) for each in result.at_fault]


# Rebuilding


def rebuilt(case, target=TORCH):
    evidence = Evidence(case, [parse_target(target)], 60)
    return rebuilding.of_run(evidence, evidence.baseline).programs[0]


def test_a_rebuilt_call_has_no_branch_and_keeps_its_aliasing():
    call = (
        "z = x * 2\nfor row in range(2):\n    if row:\n        z[row].add_(z.T[0, 0])\n(z == z) & (z > 0), z"
    )
    program = rebuilt(opdiff.call(torch=call, x=X))
    expected = X * 2 + np.float32([[0], [X[0, 0] * 2], [0]])
    mask, z = opdiff.run(program.case, TORCH).outputs.values()
    np.testing.assert_array_equal(z, expected)
    np.testing.assert_array_equal(mask, expected > 0)
    assert program.is_closed and list(program.case.inputs) == ["x"]
    assert "for " not in program.case.calls["torch"] and "if " not in program.case.calls["torch"]


def test_random_numbers_and_the_users_own_arithmetic_are_recorded_inputs():
    call = "x * torch.rand(4) + torch.from_numpy(np.sort(x.numpy()))"
    case = opdiff.call(torch=call, x=X)
    program = rebuilt(case)
    np.testing.assert_array_equal(opdiff.run(program.case, TORCH)["out"], opdiff.run(case, TORCH)["out"])
    assert not program.is_closed and "torch.rand" not in program.functions


def test_a_layer_that_calls_its_kernel_directly_is_built_anew():
    case = opdiff.call(torch="net(x)[0] * 2", setup={"torch": "net = torch.nn.GRU(4, 2)"}, x=X)
    program = rebuilt(case)
    assert program.functions == ("torch.nn.GRU.forward", "torch.Tensor.__mul__") and program.is_closed


def test_a_crash_in_the_users_own_code_is_described_with_its_line():
    case = opdiff.call(torch="import ctypes\nz = x.sin()\nctypes.string_at(0)\nz", paddle="x.sin()", x=X)
    result = opdiff.check(case, [TORCH, NEW])
    assert remark(result, remarks.NotRebuilt).lines == ("`ctypes.string_at(0)`",)
    assert result.exit_code == 1 and "Nobody is at fault" not in repr(result)


def test_a_crash_that_takes_two_functions_is_shown_in_the_rebuilt_call():
    call = "parts = {}\nparts[1] * 2 if len(parts) > 1 else x"
    case = opdiff.call(
        torch=call.format("x.unbind(0)"), paddle=call.format("paddle.unstack(x)"), x=X, grad="x"
    )
    assert blamed(opdiff.check(case, [TORCH, NEW])) == [(NEW, "crash", "Paddle")]


def test_a_crash_on_empty_tensors_is_shown_too():
    calls = {each: f"{each}.stack([x, y])" for each in ("torch", "paddle")}
    case = opdiff.call(**calls, x=np.float32([]), y=np.float32([]), grad="x")
    assert [each.function for each in opdiff.check(case, [TORCH, NEW]).at_fault] == ["paddle.stack"]


def test_a_branch_on_tracing_is_how_the_code_is_traced():
    case = opdiff.call(torch="z = x.sin()\nif torch.jit.is_tracing():\n    z = z + 1\nz", x=X)
    found = remark(opdiff.check(case, [TORCH, ONNX]), remarks.WitnessExcused)
    assert (found.excuse, found.lines) == ("own_code", ("`if torch.jit.is_tracing():`",))


def test_an_export_is_held_against_eager_in_eval_mode():
    setup = {"torch": "net = torch.nn.InstanceNorm2d(2, track_running_stats=True)"}
    result = opdiff.check(opdiff.call(torch="net(x)", setup=setup, x=IMAGE), [TORCH, ONNX])
    assert remark(result, remarks.WitnessExcused).excuse == "training"


@slow
@pytest.mark.parametrize(
    "call",
    [
        "with torch.autocast('cpu', dtype=torch.bfloat16):\n    z = F.gelu(x @ x.T) * 3 + 1\nz.float()",
        "(x + 13).half().exp().float()",
    ],
)
def test_a_compiler_may_keep_more_digits_than_eager(call):
    result = opdiff.check(opdiff.call(torch=call, x=X), [TORCH, f"{TORCH}:compile"])
    assert remark(result, remarks.WitnessExcused).excuse == "closer"
    assert remark(result, remarks.NarrowedByTheCall).target == TORCH


def test_a_function_that_only_converts_may_give_no_gradient():
    call = "torch.asarray(x, copy=True, requires_grad=False) * 2"
    result = opdiff.check(opdiff.call(torch=call, paddle="x * 2", x=X, grad="x"), [TORCH, NEW])
    excuses = remark(result, remarks.GradientExcused).excuses
    assert excuses == (remarks.CutsTheGradient("torch.asarray", "converts"),)


@pytest.mark.parametrize(
    ("call", "reference", "inputs", "function"),
    [
        ("{}.linalg.pinv(x)", "np.linalg.pinv(x)", {"x": np.array([[1 + 2j]])}, "pinv"),
        ("{}.bucketize(x, b)", "np.searchsorted(b, x)", {"x": ROW, "b": X.reshape(-1)}, "bucketize"),
    ],
)
def test_an_input_that_the_documentation_rules_out_blames_nobody(call, reference, inputs, function):
    calls = {each: call.format(each) for each in ("torch", "paddle")}
    result = opdiff.check(opdiff.call(**calls, reference=reference, inputs=inputs), [TORCH, NEW])
    assert remark(result, remarks.UndefinedInput).function.endswith(function)


def test_a_reference_that_two_frameworks_leave_is_doubted():
    result = opdiff.check(
        opdiff.call(torch="x.var()", paddle="x.var()", reference="x.var()", x=X), [TORCH, NEW]
    )
    assert remark(result, remarks.ReferenceDoubted).since == "alone"


def test_a_formula_that_makes_its_own_nan_is_doubted():
    case = opdiff.call(torch="torch.xlogy(x, x)", reference="x * np.log(x)", x=np.float32([0, 0.5, 2]))
    assert remark(opdiff.check(case, ["reference", TORCH]), remarks.ReferenceDoubted).since == "nonfinite"


@pytest.mark.parametrize(
    ("torch", "others"),
    [
        ("torch.median(x)", "{}.median(x)"),
        ("torch.median(x, 1)[0]", "{}.median(x, 1)"),
        ("torch.split(x.flatten(), 2)[0]", "{}.split(x.flatten(), 2)[0]"),
    ],
)
def test_two_definitions_that_the_converter_knows_blame_nobody(torch, others):
    case = opdiff.call(torch=torch, paddle=others.format("paddle"), reference=others.format("np"), x=X)
    result = opdiff.check(case, [TORCH, NEW])
    assert remark(result, remarks.ReferenceDoubted) == remarks.ReferenceDoubted("out", "converter", TORCH)
    assert not result.is_blameless


def test_a_formula_by_hand_that_overflows_is_not_the_frameworks_fault():
    calls = {"torch": "F.softplus(x)", "paddle": "(1 + x.exp()).log()", "reference": "np.logaddexp(0, x)"}
    result = opdiff.check(opdiff.call(**calls, x=np.float32([1, 1000])), [TORCH, NEW])
    assert remark(result, remarks.ReferenceDoubted).since == "converter"


def test_a_setting_that_the_reference_lacks_is_not_the_frameworks_fault():
    calls = {"torch": "F.hardsigmoid(x)", "paddle": "F.hardsigmoid(x, slope=0.2)"}
    result = opdiff.check(opdiff.call(**calls, reference="np.clip(x / 6 + 0.5, 0, 1)", x=X), [TORCH, NEW])
    assert remark(result, remarks.ReferenceDoubted).since == "converter"


@pytest.mark.parametrize(
    ("target", "call", "reference"),
    [
        (TORCH, "x.std()", "np.std(x)"),
        (TORCH, "torch.lgamma(x)", "(x - 0.5) * np.log(x) - x + 0.9189385332"),
        (NEW, "paddle.linalg.matrix_exp(x)", "np.eye(3) + x + x @ x / 2 + x @ x @ x / 6"),
    ],
)
def test_another_definition_or_an_approximation_is_no_evidence(target, call, reference):
    case = opdiff.call(**{target.partition("=")[0]: call}, reference=reference, x=X[:, :3] + 2)
    assert remark(opdiff.check(case, ["reference", target]), remarks.ReferenceDoubted).since == "ordinary"


def test_a_call_may_ask_for_fewer_digits_than_its_reference():
    call = "t.astype('bfloat16').astype('float32').sin()"
    case = opdiff.call(paddle=call, reference="np.sin(t)", t=np.float32([257, 1001, 3003]))
    assert remark(opdiff.check(case, ["reference", NEW]), remarks.WitnessExcused).excuse == "narrowed"


def test_a_formula_that_underflows_in_half_precision_is_not_the_frameworks_fault():
    reference = "(v.astype('f8') / (abs(v.astype('f8')) + 1e-8)).astype('f2')"
    case = opdiff.call(
        torch="v / (v.square().sqrt() + 1e-8)", reference=reference, v=np.float16([1e-4, 0.5, 0])
    )
    assert (
        remark(opdiff.check(case, ["reference", TORCH]), remarks.PrecisionLostInComposition).target == TORCH
    )


def test_a_reference_may_break_an_exact_tie_another_way():
    case = opdiff.call(torch="(x + 0.5).round()", reference="np.floor(x + 1)", x=np.float32([0, 1, 2, -1, 0]))
    assert remark(opdiff.check(case, ["reference", TORCH]), remarks.WitnessExcused).excuse == "jump"


def test_reading_a_sparse_result_is_no_crash():
    case = opdiff.call(torch="F.relu(x).to_sparse()", paddle="F.relu(x).to_sparse_coo(2)", x=X)
    result = opdiff.check(case, [TORCH, NEW])
    np.testing.assert_array_equal(result[NEW]["out"], np.maximum(X, 0))
    assert result.exit_code == 0


def test_a_namesake_still_shows_a_bug_on_special_values():
    calls = {"torch": "torch.hypot(x, x)", "paddle": "paddle.hypot(x, x)", "reference": "np.hypot(x, x)"}
    case = opdiff.call(**calls, x=np.array([1e200]))
    assert blamed(opdiff.check(case, [TORCH, NEW])) == [(NEW, "reference", "Paddle")]
    assert blamed(opdiff.check(case, ["reference", NEW])) == [(NEW, "reference", "Paddle")]
    assert blamed(opdiff.check(replace(case, trusts_reference=False), [TORCH, NEW])) == []


def test_a_function_that_draws_may_give_a_gradient_of_zeros():
    case = opdiff.call(torch="torch.normal(x, 1.0) + x", paddle="paddle.randn([4]) + 2 * x", x=X, grad="x")
    excuses = remark(opdiff.check(case, [TORCH, NEW]), remarks.GradientExcused).excuses
    assert excuses == (remarks.CutsTheGradient("torch.normal", "draws"),)


def test_the_users_own_arithmetic_is_not_held_against_a_reference():
    call = "torch.from_numpy(np.abs(x.numpy())) + 1"
    result = opdiff.check(opdiff.call(torch=call, reference="x + 1", x=X), ["reference", TORCH])
    assert remark(result, remarks.NotRebuilt).kind == "reference"


def test_an_order_that_is_left_open_is_equivalent():
    result = opdiff.check(opdiff.call(torch="torch.topk(x, 5, sorted=False)[0]", x=ROW), [TORCH, ONNX])
    assert (result[ONNX].verdict, result.exit_code) == ("equivalent", 0)


def test_openvino_gives_bfloat16_as_bfloat16():
    case = opdiff.call(torch="x.to(torch.bfloat16)", x=np.float32([1, -2.5, 3]))
    out = opdiff.run(case, f"{TORCH}:openvino")["out"]
    assert (out.dtype.name, out.astype(float).tolist()) == ("bfloat16", [1, -2.5, 3])


# Excuses


def test_a_nudge_excuses_only_the_elements_that_it_moves():
    centre, places, gaps = np.zeros(3), np.arange(3), np.ones(3)
    rounds = [[np.array([1.0, 0, 0])], [np.array([0, 0, 0.02])], [np.array([0, 0.005, 0])], [np.ones(3)]]
    assert reach.beyond_reach(centre, places, gaps, "", rounds).tolist() == [1]


def test_a_jump_in_one_element_excuses_no_fault_in_another():
    call = "pooled = F.avg_pool2d(x, 3, 3, ceil_mode=True, exclusive=False)\n"
    call += "paddle.concat([pooled.flatten(), paddle.floor(edge * 10)])"
    case = opdiff.call(paddle=call, x=IMAGE, edge=np.float32([0.1, 0.5]))
    assert blamed(opdiff.check(case, [NEW, f"{NEW}:predictor"])) == [(f"{NEW}:predictor", "export", "Paddle")]


def test_a_result_that_changes_by_itself_is_never_rounding():
    """Each nudged run differs by far more than the gap, although the nudge is not what moves it."""
    call = "(x * 0 + np.random.default_rng().uniform(1, 9) * 1e33).float()"
    result = opdiff.check(opdiff.call(torch=call, paddle="x * 1", x=X), [TORCH, NEW])
    judgement = result[NEW].tensors["out"]
    assert (judgement.verdict, judgement.why, result.at_fault) == ("value", judged.NotRepeatable(TORCH), ())


def test_uninitialised_memory_always_shows_as_such():
    result = opdiff.check(
        opdiff.call(torch="x + torch.empty(4)", reference="x - 7", x=X), ["reference", TORCH]
    )
    assert remark(result, remarks.VariesByItself).target == TORCH


# Projects


@pytest.mark.parametrize("route", ["onnx", "openvino"])
def test_a_runtime_is_not_named_for_running_a_wrong_file(route):
    result = opdiff.check(opdiff.call(paddle="F.gelu(x * 3, approximate=True)", x=X), [NEW, f"{NEW}:{route}"])
    assert blamed(result) == [(f"{NEW}:{route}", "export", "Paddle2ONNX")]
    assert result.to_json()["at_fault"][0]["project"] == "Paddle2ONNX"


def test_a_runtime_that_alone_differs_is_named():
    """OpenVINO computes 64-bit integers in 32 bits."""
    result = opdiff.check(opdiff.call(torch="x * 3", x=np.array([2**30, 5])), [TORCH, f"{TORCH}:openvino"])
    assert blamed(result) == [(f"{TORCH}:openvino", "export", "OpenVINO")]


def test_a_converter_is_not_named_for_converting_a_wrong_program():
    result = opdiff.check(case_file("inplace_add_export"), [NEW, f"{NEW}:onnx"])
    assert blamed(result) == [(f"{NEW}:onnx", "export", "Paddle")]


def test_a_catalogued_operator_is_known_inside_a_plain_call():
    """A row that is all masked sums no exponential at all, so its logarithm is -inf."""
    inputs = {"x": np.float32([[1, 2], [3, 4]]), "mask": np.float32([[0, -np.inf], [-np.inf, -np.inf]])}
    case = opdiff.call(
        paddle="paddle.logsumexp(x + mask, 1) * 2", torch="torch.logsumexp(x + mask, 1) * 2", **inputs
    )
    result = opdiff.check(case, [TORCH, NEW])
    assert result[TORCH]["out"].tolist() == [2, -np.inf]
    assert [(each.target, each.function) for each in result.at_fault] == [(NEW, "paddle.logsumexp")]
