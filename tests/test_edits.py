"""The one list of edits, and the searches over it that need no framework."""

import numpy as np
import opdiff
import pytest
from opdiff.analysis import conditions, edits
from opdiff.analysis.edits import Trait, wording
from opdiff.analysis.facts import StoredText
from opdiff.sweeps import released_causes

# As 5a02fa7 and d5eddd4 spell them in `sweep.json`, where `--since` looks for them.
RELEASED = {
    "mode = nearest": Trait("option", "mode", "nearest"),
    "keepdim = true": Trait("option", "keepdim", "true"),
    "stride given": Trait("given", "stride"),
    "channels last": Trait("channels last"),
    "backward": Trait("backward"),
    "no gradient asked of x": Trait("frozen", "x"),
    "NaN in x": Trait("NaN", "x"),
    "infinity in x": Trait("infinity", "x"),
    "extremes in x": Trait("extremes", "x"),
    "large values in x": Trait("large values", "x"),
    "zeros in label_lengths": Trait("zeros", "label_lengths"),
    "round numbers in grid": Trait("round numbers", "grid"),
    "negatives in x": Trait("negatives", "x"),
    "an empty axis": Trait("empty"),
    "0-D tensors": Trait("0-D"),
    "float64": Trait("float64"),
    "16-bit floats": Trait("16-bit floats"),
    "integers": Trait("integers"),
    "complex numbers": Trait("complex numbers"),
    "booleans": Trait("booleans"),
}


def undone(case, purpose="report"):
    return {edit.undoes: edit.applied_to(case) for edit in edits.of(case, purpose)}


@pytest.mark.parametrize("stored", RELEASED)
def test_a_trait_keeps_the_label_that_released_sweeps_hold(stored):
    assert wording.label(RELEASED[stored]) == stored
    assert released_causes.migrated(StoredText(stored)).traits == {RELEASED[stored]}


@pytest.mark.parametrize(
    ("values", "dtype", "said"),
    [
        ([1, np.nan], "float32", ["contains NaN"]),
        ([1, -np.inf], "float32", ["contains -inf"]),
        ([np.inf, -np.inf], "float32", ["contains infinities"]),
        ([1, 0], "float32", ["contains 0"]),
        ([1, 9000], "float32", ["has large values"]),
        ([1, 3e38], "float32", ["has extreme values"]),
        ([1, 1e-9], "float32", ["has tiny values"]),
        ([1, -2], "float32", ["has negative values"]),
        ([2, 2], "float32", ["has equal elements"]),
        ([2, 2], "int32", ["has equal elements", "is int32"]),
        ([1, 2], "bfloat16", ["is bfloat16"]),
        ([1, 2], "complex64", ["is complex64"]),
        ([True], "bool", ["is bool"]),
        ([], "float32", ["is empty"]),
        (2, "float32", ["is 0-D"]),
        ([1, 2], "float32", []),
    ],
)
def test_an_edit_undoes_its_trait_and_brings_no_other(values, dtype, said):
    def traits(case):
        return {trait: each for trait, each in undone(case).items() if trait.kind != "beyond one"}

    plainer = traits(opdiff.call("x", x=np.array(values, dtype)))
    assert [(trait.name, wording.predicate(trait)) for trait in plainer] == [("x", each) for each in said]
    for trait, case in plainer.items():
        assert set(traits(case)) == set(plainer) - {trait}


@pytest.mark.parametrize(
    ("values", "is_bad", "said"),
    [
        ([-3], lambda x: abs(x) > 1, ["has values outside [-1, 1]"]),
        ([100], lambda x: abs(x) > 1, ["has values outside [-1, 1]"]),
        ([-np.inf], lambda x: abs(x) > 1, ["has values outside [-1, 1]"]),
        ([-3], lambda x: x < 0, ["has negative values"]),
        ([-100], lambda x: x < 0, ["has negative values"]),
        ([-1e-9], lambda x: x < 0, ["has negative values"]),
        ([-100], lambda x: abs(x) > 64, ["has large values"]),
        ([-100], lambda x: x < -64, ["has large values", "has negative values"]),
        ([-np.inf], np.isinf, ["contains -inf"]),
        ([-2.5], lambda x: x % 1 == 0.5, []),
        ([3], lambda x: x > 0.9, []),
        ([3], lambda x: x > 2, []),
    ],
)
def test_a_value_is_named_only_for_what_makes_it_fail(values, is_bad, said):
    case = opdiff.call("x", x=np.float32(values))

    def fails(trial):
        return bool(is_bad(trial.inputs["x"]).any())

    shown = (conditions.shown_to_be_needed(case, edit, fails) for edit in edits.of(case, "report"))
    assert [wording.predicate(each.trait) for each in shown if each] == said


def test_a_trial_that_does_not_run_shows_no_need():
    case = opdiff.call("x", x=np.float32([0]))
    (edit,) = edits.of(case, "report")
    assert conditions.shown_to_be_needed(case, edit, lambda trial: None) is None


@pytest.mark.parametrize("is_bad", [lambda x: x < 0, lambda x: abs(x) > 1])
def test_a_sweep_blames_no_infinity_for_its_sign_or_size(is_bad):
    case = opdiff.call("x", x=np.float32([-np.inf]))
    assert not conditions.stripped(case, lambda trial: bool(is_bad(trial.inputs["x"]).any())).needs


@pytest.mark.parametrize(
    ("given", "is_bad", "needs"),
    [
        ([], lambda has: not {"weight", "bias"} & has, ["bias omitted", "weight omitted"]),
        ([], lambda has: "weight" not in has, ["weight omitted"]),
        (["weight"], lambda has: "bias" not in has, ["bias omitted"]),
        (["weight"], lambda has: True, []),
        (["weight"], lambda has: "bias" not in has and "weight" in has, ["bias omitted", "weight given"]),
    ],
)
def test_a_sweep_says_which_inputs_must_be_missing(given, is_bad, needs):
    optional = dict.fromkeys(given, np.float32([0.3, 0.7]))
    case = opdiff.op("group_norm", x=np.full((1, 2, 3), 0.3, "float32"), num_groups=1, **optional)
    found = conditions.stripped(case, lambda trial: is_bad(set(trial.inputs))).needs
    assert sorted(map(wording.label, found)) == needs


@pytest.mark.parametrize(
    ("given", "is_bad", "needs"),
    [
        ({"size": [2, 7]}, lambda attrs: True, []),
        ({"scale_factor": 1.5}, lambda attrs: attrs.get("size", [4, 7]) == [4, 7], []),
        ({"scale_factor": 1.5}, lambda attrs: "scale_factor" in attrs, ["scale_factor given"]),
    ],
)
def test_an_argument_that_cannot_be_left_out_is_tried_in_its_other_form(given, is_bad, needs):
    case = opdiff.op("interpolate", x=np.full((1, 1, 3, 5), 0.3, "float32"), **given)
    found = conditions.stripped(case, lambda trial: is_bad(trial.attrs)).needs
    assert list(map(wording.label, found)) == needs


def test_a_sweep_groups_by_fewer_traits_and_without_their_details():
    case = opdiff.call("x.sum(keepdim=True)", x=np.array([-0.3, -0.3, np.inf], "float16"))
    assert conditions.traits_of(case) == {Trait("infinity", "x"), Trait("16-bit floats")}
    assert set(undone(case)) == {
        Trait("infinity", "x", "inf"),
        Trait("16-bit floats", "x", "float16"),
        Trait("negatives", "x"),
        Trait("beyond one", "x"),
        Trait("equal elements", "x"),
        Trait("option", "keepdim", "true"),
    }


def test_a_keyword_goes_from_each_call_under_its_own_name():
    case = opdiff.call(torch="x.sum(dim=0)", paddle="x.sum(axis=0, name='n')", x=[1.0])
    found = [(edit.keeps_calls_alike, edit.applied_to(case).calls) for edit in edits.of(case, "report")]
    assert sorted(found, key=lambda each: each[0]) == [
        (False, {"torch": "x.sum(dim=0)", "paddle": "x.sum(axis=0)"}),
        (True, {"torch": "x.sum()", "paddle": "x.sum(name='n')"}),
    ]


def test_an_omitted_input_is_given_with_its_gradient():
    x, weight = np.arange(1, 7, dtype="float32").reshape(2, 3), np.arange(7, 10, dtype="float32")
    given = undone(opdiff.op("layer_norm", x=x, weight=weight, normalized_shape=[3], grad="x"))[
        Trait("omitted")
    ]
    assert (given.inputs["bias"].shape, given.grad) == ((3,), ("x", "bias"))


def test_a_cause_is_needed_only_if_no_trait_of_it_can_go():
    case = opdiff.call("x", x=np.array([0, np.nan], "float32"))
    zeros, nan = Trait("zeros", "x"), Trait("NaN", "x")

    def fails(each):
        return np.isnan(each.inputs["x"]).any()

    assert conditions.needs_all(case, frozenset({nan}), fails)
    assert not conditions.needs_all(case, frozenset({nan, zeros}), fails)
    assert not conditions.needs_all(case, frozenset({nan, Trait("backward")}), fails)
