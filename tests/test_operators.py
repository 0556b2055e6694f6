"""The catalogue: its hard inputs, and its calls and references on the real frameworks."""

import itertools
import re
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import ROOT
from opdiff import operators
from opdiff.analysis import conditions, explain
from opdiff.analysis.edits import Trait
from opdiff.analysis.edits.wording import label
from opdiff.backends.targets import parse_target
from opdiff.core import dtypes
from opdiff.execution import runner
from opdiff.formats import casefile
from opdiff.operators.generators import Draw
from opdiff.worker.measure import Tolerance, agree

TORCH, PADDLE = parse_target("torch==2.13.0"), parse_target("paddle==3.3.1")
NAMES = sorted(operators.catalogue())


@cache
def hard_cases(name):
    return [operators.hard_case(name, Draw(f"test {name} {turn}")) for turn in range(300)]


def ordinary_cases(name):
    """Forward only, on values with nothing special about them. Paddle interpolates with float32 weights."""
    for turn in range(60):
        draw = Draw(f"ordinary {name} {turn}")
        draw.style, draw.dtype = "plain", np.dtype("float32" if name == "interpolate" else "float64")
        case = operators.hard_case(name, draw)
        if Trait("empty") not in conditions.traits_of(case):
            yield operators.make_case(name, case.inputs, case.attrs)


@pytest.mark.parametrize("name", NAMES)
def test_hard_inputs_cover_every_argument_and_every_kind_of_value(name):
    operator, cases = operators.find(name), hard_cases(name)
    changed = {key for case in cases for key, value in case.attrs.items() if value != operator.attrs[key]}
    assert changed == set(operator.attrs)
    for optional in operator.optional_inputs:
        assert {optional in case.inputs for case in cases} == {True, False}
    assert {each for case in cases for each in case.grad} == set(operator.differentiable)
    assert any(not case.grad for case in cases)
    seen, first = {label(each) for case in cases for each in conditions.traits_of(case)}, operator.inputs[0]
    kinds = ("NaN", "infinity", "extremes", "large values", "zeros", "round numbers")
    assert {f"{kind} in {first}" for kind in kinds} | {"an empty axis", "float64", "16-bit floats"} <= seen
    assert any(1 in case.inputs[first].shape for case in cases)


@pytest.mark.parametrize("name", NAMES)
def test_a_hard_case_depends_on_its_key_alone_and_survives_a_case_file(name):
    for turn in (29, 3, 11):
        case, again = hard_cases(name)[turn], operators.hard_case(name, Draw(f"test {name} {turn}"))
        text = casefile.dumps(case)
        assert casefile.dumps(again) == text
        assert casefile.from_document(tomllib.loads(text), Path()).calls == case.calls


def has_known_fault(case, target):
    """Real divergences on ordinary inputs, which docs/findings.md lists, and a batch of one value."""
    attrs = operators.settings(case)
    if case.op == "interpolate" and target == TORCH:
        return attrs["mode"] == "nearest" and 1.3 in (attrs["scale_factor"] or ())
    faults = {
        "interpolate": attrs.get("data_format")
        and (attrs.get("mode") == "area" or attrs.get("recompute_scale_factor")),
        "cross_entropy": attrs.get("label_smoothing") and (attrs["ignore_index"] >= 0 or attrs["axis"] != -1),
        "ctc_loss": case.op == "ctc_loss" and not case.inputs["label_lengths"].all(),
        "batch_norm": case.op == "batch_norm" and case.inputs["x"].size == case.inputs["running_mean"].size,
        "conv": attrs.get("padding") == "SAME" and attrs.get("dilation") != 1,
    }
    return target == PADDLE and bool(faults.get(case.op))


@pytest.mark.parametrize("target", [TORCH, PADDLE], ids=str)
@pytest.mark.parametrize("name", [name for name in NAMES if operators.find(name).reference])
def test_some_setting_of_the_rules_reproduces_each_framework(name, target):
    """So a call's translation, the reference and the framework are three witnesses that agree."""
    cases = [case for case in ordinary_cases(name) if not has_known_fault(case, target)]
    fitted = 0
    for case, outcome in zip(cases, runner.run_batch(cases, target), strict=True):
        for tensor, settings in explain.fit(case, [outcome])[0].items():
            assert settings, (case.calls[target.framework], case.inputs, outcome[tensor])
            fitted += 1
    assert fitted >= 20 or (name, target) == ("rnnt_loss", TORCH)  # PyTorch leaves it to torchaudio


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_convolutions_are_translated_so_that_the_frameworks_agree(name):
    cases = [
        case for case in ordinary_cases(name) if "torch" in case.calls and not has_known_fault(case, PADDLE)
    ]
    assert len(cases) >= 30
    for case, a, b in zip(
        cases, runner.run_batch(cases, TORCH), runner.run_batch(cases, PADDLE), strict=True
    ):
        assert agree(a["out"], b["out"], Tolerance.of(dtypes.parse("float64"))), case.calls


def parameters_of(functions):
    import inspect

    import paddle

    modules = {"F": paddle.nn.functional, "paddle": paddle}
    found = (getattr(modules[each.split(".")[0]], each.split(".")[1]) for each in functions)
    return [list(inspect.signature(function).parameters) for function in found]


def test_signatures_give_paddles_own_order_of_parameters():
    spelt = [re.findall(r"[\w.]+", each) for name in NAMES for each in operators.find(name).signatures]
    actual = opdiff.inside(PADDLE, parameters_of, functions=[function for function, *_ in spelt])
    for (function, *declared), parameters in zip(spelt, actual.artifacts["value"], strict=True):
        assert [each for each in parameters if each not in ("name", "out")] == declared, function


CONVENTIONS = {
    "running_variance": (
        "batch_norm",
        {"x": [[1.0], [3.0]], "running_mean": [0.0], "running_var": [1.0], "training": True},
    ),
    "mean_over": ("cross_entropy", {"input": [[0.0, 0], [3, 1]], "label": [1, -100]}),
    "soft_axis": (
        "cross_entropy",
        {"input": [[0.0, 1]], "label": [[0.5, 0.5]], "soft_label": True, "reduction": "none"},
    ),
    "class_weight": (
        "cross_entropy",
        {"input": [[0.0, 1]], "label": [[0.5, 0.5]], "soft_label": True, "weight": [1.0, 3]},
    ),
}


@pytest.mark.parametrize(
    "convention",
    [each for name in NAMES for each in operators.find(name).conventions],
    ids=lambda each: each.rule,
)
def test_check_names_a_convention_with_both_links_and_blames_nobody(convention):
    name, arguments = CONVENTIONS[convention.rule]
    for targets in itertools.permutations([TORCH, PADDLE]):
        result = opdiff.check(opdiff.op(name, **arguments), targets)
        assert result.verdict == "diverge" and not result.at_fault
        (note,) = result.notes
        assert convention.summary in note and all(link in note for link in convention.links)


def test_what_the_pages_do_not_say_is_no_convention():
    """Paddle documents the extra axis for soft labels, and adds it to smoothed hard ones too."""
    case = opdiff.op("cross_entropy", input=[[0.0, 1]], label=[1], reduction="none", label_smoothing=0.1)
    result = opdiff.check(case, [TORCH, PADDLE])
    assert result[PADDLE].verdict == "shape" and not result.notes


def test_a_change_between_releases_is_no_convention():
    name, arguments = CONVENTIONS["mean_over"]
    result = opdiff.check(opdiff.op(name, **arguments), ["paddle==2.5.0", PADDLE])
    assert result.verdict == "diverge" and not result.notes


@pytest.mark.parametrize("is_huber, expected", [(True, [0.5, 8]), (False, [0.25, 4])])
def test_smooth_l1_meets_the_pytorch_loss_with_its_formula(is_huber, expected):
    case = opdiff.op(
        "smooth_l1_loss", input=[1.0, 5], label=[0.0, 0], reduction="none", delta=2.0, is_huber=is_huber
    )
    assert opdiff.assert_agree(case, [TORCH, PADDLE])[TORCH]["out"].tolist() == expected


def test_a_wrong_gradient_of_one_output_is_quoted_as_the_plain_derivative():
    (fault,) = opdiff.check(ROOT / "data/cases/grid_border_gradient.toml", [TORCH, PADDLE]).at_fault
    assert "is -7, " in fault.reason and "slopes of 4 and 0" in fault.reason
    (fault,) = opdiff.check(
        opdiff.op("prod", x=[[2.0, 0], [1, 3]], axis=1, grad="x"), [TORCH, PADDLE]
    ).at_fault
    assert "random upstream gradient" in fault.reason


def test_huge_inputs_do_not_make_a_right_gradient_wrong():
    """The function bends within one unit, so a step in proportion to its input would miss that."""
    case = opdiff.call(
        paddle="x.logsumexp() - (2 * x).logsumexp() / 2",
        torch="x.logsumexp(0) - (2 * x).logsumexp(0) / 2",
        x=np.array([1e6, 1e6 + 1, 1e6 - 1]),
        grad="x",
    )
    assert [run.gradcheck for run in opdiff.check(case, [TORCH, PADDLE]).runs] == [{"x": "ok"}] * 2


def test_a_step_that_a_huge_output_swallows_proves_nothing():
    case = opdiff.call("x.sum()", x=np.array([0, 1e30]), grad="x")
    assert [run.gradcheck for run in opdiff.check(case, [TORCH, PADDLE]).runs] == [{"x": "unchecked"}] * 2


def test_a_residue_of_an_exact_zero_blames_nobody():
    case = opdiff.op("layer_norm", x=[[-0.9]], weight=[0.0], normalized_shape=1, grad="weight", seed=0)
    result = opdiff.check(case, [TORCH, PADDLE])
    assert not result.at_fault and all(abs(run["grad.weight"].item()) < 1e-4 for run in result.runs)


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("conv", {"x": np.ones((1, 2, 3)), "weight": np.ones((1, 3, 1))}, "does not fit 2 channels"),
        ("pad", {"x": np.ones((1, 1, 2)), "pad": [2, 0], "mode": "reflect"}, "too short to reflect-pad"),
        ("pad", {"x": np.ones(2), "pad": 1}, "pairs of sizes"),
        ("interpolate", {"x": np.ones((1, 1, 2, 2))}, "either size or scale_factor"),
        (
            "interpolate",
            {"x": np.ones((1, 1, 2, 2)), "size": 3, "mode": "bilinaer"},
            "did you mean 'bilinear'",
        ),
        ("softmax", {"x": [1.0], "axis": 1}, "axis must be a whole number from -1 to 0"),
        ("maximum", {"x": [1, 2], "y": [1, 2, 3]}, "do not broadcast"),
        ("cross_entropy", {"input": [[0.0, 1]], "label": [2]}, "between 0 and 1"),
        ("prod", {"x": [[1.0]], "axis": [1, -1]}, "names an axis twice"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(name, arguments, message):
    with pytest.raises(opdiff.InputError, match=message):
        opdiff.op(name, **arguments)


@pytest.mark.parametrize("name", NAMES)
def test_an_attribute_of_any_wrong_type_is_an_input_error(name):
    case = hard_cases(name)[0]
    for key, value in itertools.product(operators.find(name).attrs, ["text", [[1], "a"], {"a": 1}]):
        with pytest.raises(opdiff.InputError):
            operators.make_case(name, case.inputs, {**case.attrs, key: value})
