"""issue.md, read as the maintainer of a framework would."""

import re
from dataclasses import replace

import mistune
import numpy as np
import opdiff
import pytest
from helpers import HOSTILE, NEW, OLD, TORCH, case_file
from opdiff.repro import markdown, reproduction

OUR_WORDS = r"baseline|target|\brules?\b|unexplained|verdict|gradcheck|\bcase\b|grad\.\w|==|half_away"


def written(case, names=(TORCH, NEW)):
    return reproduction.build(opdiff.check(case_file(case) if isinstance(case, str) else case, names))


def sentences(issue):
    return re.sub(r"```.*?```|wheel `.*?`|<https.*?>|Context: .*?\n", "", issue, flags=re.S)


@pytest.fixture(scope="module")
def lone_weight():
    return written("batch_norm_lone_weight")


def test_a_fault_is_told_to_its_project_in_its_words(lone_weight):
    issue = lone_weight.texts()["issue.md"]
    assert issue.startswith("# `F.batch_norm`: `weight.grad` is None when `bias=None`\n")
    assert "For the maintainers of Paddle (<https://github.com/PaddlePaddle/Paddle/issues>)" in issue
    assert re.search(r"^- Paddle 3.3.1: Python `3\S+`, NumPy `\S+`, wheel `paddlepaddle==3.3.1`", issue, re.M)
    assert not re.search(OUR_WORDS, sentences(issue))
    assert "differs by" not in issue and "]` is None" not in issue


def test_nobody_is_accused_by_a_script_that_shows_nothing(lone_weight):
    failed = replace(lone_weight, sides=tuple(side._replace(confirmed=False) for side in lone_weight.sides))
    issue = failed.texts()["issue.md"]
    assert lone_weight.diagnosis.at_fault and "Not confirmed" in issue
    assert not re.search(r"fault|wrong|Expected|maintainers|is None when", sentences(issue))


def test_each_fault_goes_to_the_project_that_it_names(lone_weight):
    (fault,) = lone_weight.diagnosis.at_fault
    faults = tuple(replace(fault, project=name) for name in ("ONNX Runtime", "Paddle2ONNX"))
    texts = replace(lone_weight, diagnosis=replace(lone_weight.diagnosis, at_fault=faults)).texts()
    assert "maintainers of Paddle2ONNX (<https://github.com/PaddlePaddle/Paddle2ONNX" in texts["issue.md"]
    assert "The fault is in Paddle2ONNX, and shows in Paddle 3.3.1" in texts["issue.md"]
    assert "maintainers of ONNX Runtime" in texts["issue-onnx-runtime.md"]
    assert "Paddle2ONNX" not in texts["issue-onnx-runtime.md"] and "ONNX Runtime" not in texts["issue.md"]


def test_a_crash_names_its_kernel_and_its_environment():
    issue = written("grid_only_gradient").texts()["issue.md"]
    assert issue.startswith("# `F.grid_sample`: segmentation fault in backward when `x.stop_gradient=True`\n")
    assert "GridSampleGradKernel" in issue and "- Paddle 3.3.1: Python" in issue


def test_a_question_about_an_old_release_says_what_was_not_tried():
    issue = written("grid_half_pixel", [TORCH, OLD]).texts()["issue.md"]
    title = "`F.grid_sample`: rounds an exact half away from zero when `mode='nearest'`, unlike PyTorch"
    assert issue.startswith(f"# {title}\n")
    assert re.search(r"Paddle \S+ was not tried", issue) and "maintainers" not in issue
    assert not re.search(OUR_WORDS, sentences(issue))


@pytest.mark.releases
def test_a_newer_release_that_is_right_is_named():
    issue = written("conv_transpose_nhwc_gradient", [TORCH, OLD, NEW]).texts()["issue.md"]
    assert "Seen in Paddle 2.5.0." in issue and "it does not show in Paddle 3.3.1" in issue
    assert "3.3.1 was not tried" not in issue


@pytest.mark.releases
def test_each_project_at_fault_gets_a_report_of_its_own():
    texts = written("group_norm_both_wrong").texts()
    assert "maintainers of Paddle" in texts["issue.md"]
    assert "maintainers of PyTorch" in texts["issue-pytorch.md"]
    assert "The fault is in PyTorch" not in texts["issue.md"]
    assert "Also wrong, in PyTorch" in texts["issue.md"] and "For comparison" not in texts["issue.md"]


def test_only_what_the_difference_needs_is_named():
    call = "{}(x, {}=0, keepdim=True)"
    calls = {"torch": call.format("torch.sum", "dim"), "paddle": call.format("paddle.nansum", "axis")}
    built = written(opdiff.call(**calls, x=np.float64([np.nan, 0, -2])))
    assert built.texts()["issue.md"].startswith(
        "# `paddle.nansum`: result differs from PyTorch when `x` contains NaN\n"
    )


def test_the_sign_is_not_named_where_the_size_matters():
    issue = written(opdiff.call("v.erfinv()", v=np.float32([-3]))).texts()["issue.md"]
    title = "`Tensor.erfinv`: result is -inf when `v` has values outside [-1, 1], unlike PyTorch"
    assert issue.replace("\\", "").startswith(f"# {title}\n") and "negative" not in issue


def test_a_title_names_only_what_was_called():
    case = opdiff.call(
        torch="torch.nn.SmoothL1Loss(beta=2.0)(x, F.one_hot(ids, 2).float())",
        paddle="wanted = layers.functional.one_hot(ids, 2) if len(x) else paddle.sin(x)\nloss(x, wanted)",
        setup={"paddle": "import paddle.nn as layers\nloss = layers.SmoothL1Loss(delta=2.0)"},
        x=np.float32([[3, 4]]),
        ids=np.int64([1]),
    )
    assert written(case).texts()["issue.md"].startswith("# `F.one_hot` and `paddle.nn.SmoothL1Loss`: ")


@pytest.mark.releases
def test_a_title_names_the_function_that_raises_and_none_that_would_follow():
    call = "y = {0}.abs(x)\nz = {0}.clip(y, 2.0, 1.0)\n{0}.sin(z)"
    case = opdiff.call(torch=call.format("torch"), paddle=call.format("paddle"), x=np.float32([0.5]))
    assert written(case).texts()["issue.md"].startswith("# `paddle.clip`: raises `ValueError`")


def test_two_calls_of_one_layer_are_named_by_the_arguments_that_differ():
    setups = {f"torch.{name}": f"net = torch.nn.LayerNorm(2, eps={eps})" for name, eps in ("a1", "b2")}
    case = opdiff.call(torch={"a": "net(x)", "b": "net(x)"}, setup=setups, x=np.float32([0.2, 0.7]))
    issue = written(case, [TORCH, TORCH]).texts()["issue.md"]
    assert issue.startswith("# `torch.nn.LayerNorm` with `eps=2`: result differs from the call with `eps=1`")


def test_a_script_that_raises_as_the_worker_did_is_confirmed_whatever_its_message_quotes():
    case = opdiff.call("paddle.linalg.matrix_rank(m).astype('float64') / 3", m=np.eye(2, dtype="float32"))
    built = written(case, [NEW, f"{NEW}:static"])
    assert built.confirmed and "does not match the type of data" in built.diagnosis.failed[0].outcome.detail
    assert re.search(r"\[ValueError: .*does not match the type of data", built.texts()["issue.md"])


@pytest.mark.releases
def test_an_export_is_held_against_eager_mode():
    issue = written("inplace_add_export", [NEW, f"{NEW}:static"]).texts()["issue.md"]
    called = "`Tensor.__add__` and `Tensor.add_`"  # nothing shows that either can be left out
    assert issue.startswith(f"# {called}: result with `paddle.jit.to_static` differs from eager mode\n")
    assert not re.search(OUR_WORDS, sentences(issue))


@pytest.mark.parametrize("sentence", [HOSTILE, "`` <b>x</b> `", "\\`<b>`", "`a``<b>`", "https://a.b/<b>"])
def test_code_and_links_let_no_markup_through(sentence):
    page = mistune.html(markdown.prose(f"{sentence} {markdown.code(sentence)}"))
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "code", "a"}
