"""From groups to a report's rows, on stand-in groups."""

from collections import Counter
from pathlib import Path

import pytest
from opdiff.analysis.diagnosis import Fault
from opdiff.analysis.edits import Trait
from opdiff.analysis.facts.judged import PartedRule
from opdiff.analysis.facts.reasons import StoredReason
from opdiff.core import tensors
from opdiff.core.errors import InputError
from opdiff.sweeps import bugs, changes, coverage, views
from opdiff.sweeps.causes import GroupCause
from opdiff.sweeps.summary import Group, Summary

REWRITTEN = {"rewritten": True, "torch": "a", "paddle": "b"}
ZEROS, NAN, FLOAT64 = Trait("zeros", "x"), Trait("NaN", "x"), Trait("float64")


def needs(*traits, **fields):
    return GroupCause(frozenset(traits), **fields)


def group(op, cause, kind="undecided", verdict="value", tensor="out", **more):
    return Group(
        op, verdict, kind, tensors.parse(tensor), cause, 1, {"paddle": 1}, suspects=("paddle",), **more
    )


def test_a_function_and_its_layers_share_a_row_whichever_input_shows_the_bug():
    rows = bugs.rows(
        [
            group("torch.nn.functional.lp_pool1d", needs(ZEROS), "gradient", "nonfinite", "grad.x"),
            group(
                "torch.nn.LPPool2d",
                needs(FLOAT64, Trait("zeros", "input")),
                "gradient",
                "value",
                "grad.input",
            ),
            group(
                "torch.nn.functional.lp_pool1d",
                needs(Trait("given", "ceil_mode")),
                "gradient",
                tensor="grad.x",
            ),
        ]
    )
    assert sorted(len(row.groups) for row in rows) == [1, 2]


def test_a_fault_in_a_function_that_the_call_only_uses_is_named():
    def named(op, function):
        fault = Fault("paddle", "gradient", StoredReason(""), function=function)
        return bugs.other_function(group(op, needs(), "gradient", faults=(fault,)))

    assert named("torch.cholesky_inverse", "paddle.diag_embed") == "paddle.diag_embed"
    assert named("torch.nn.NLLLoss", "paddle.nn.functional.nll_loss") == ""
    assert named("paddle.lerp", "paddle.lerp") == ""


def test_operators_that_raise_one_error_share_a_row():
    cause = needs(error="ValueError: no 0-D tensors", raised_by="target")
    (row,) = bugs.rows(group(op, cause, verdict="error") for op in ("torch.sort", "torch.flip"))
    assert (row.section, row.ops) == ("rejected", ["torch.sort", "torch.flip"])


def test_faults_lead_and_noise_has_a_section_of_its_own():
    rows = bugs.rows(
        [
            group("torch.a", needs(Trait("extremes", "x"))),
            group("torch.b", needs(NAN)),
            group("torch.c", needs(), translation=REWRITTEN),
            group("torch.d", needs()),
            group(
                "torch.e", needs(Trait("empty"), signal="SIGSEGV"), "crash", "crash", translation=REWRITTEN
            ),
        ]
    )
    assert rows[0].section == "crash"
    assert {row.lead.op[-1]: row.section for row in rows[1:]} == {
        "a": "noise",
        "b": "nonfinite",
        "c": "translated",
        "d": "undecided",
    }


def test_each_operator_counts_once_in_its_family_under_its_gravest_finding():
    groups = (group("torch.a", needs(signal="SIGSEGV"), "crash", "crash"), group("torch.a", needs(ZEROS)))
    tally = {(op, "paddle"): Counter(agree=1) for op in ("torch.a", "torch.b")}
    families = {"torch.a": "linalg", "torch.b": "linalg", "torch.c": "fft"}
    summary = Summary(Path(), 0, 2, {}, {}, tally, groups, families=families)
    assert coverage.by_family(summary) == {"linalg": {"fault": 1, "agrees": 1}, "fft": {"not compared": 1}}


@pytest.mark.parametrize(
    "later, is_new",
    [
        (group("torch.a", needs(FLOAT64, ZEROS)), False),
        (group("torch.a", needs(NAN)), True),
        (group("torch.a", needs(ZEROS), tensor="grad.x"), True),
        (group("torch.b", needs(ZEROS)), True),
    ],
)
def test_a_known_cause_with_more_traits_is_not_new(later, is_new):
    assert changes.Earlier([group("torch.a", needs(ZEROS)).to_json()]).lacks(later) == is_new
    in_words = {
        "op": "torch.a",
        "verdict": "value",
        "kind": "undecided",
        "tensor": "out",
        "cause": "zeros in x",
    }
    assert changes.Earlier([in_words]).lacks(later) == is_new


def test_a_known_cause_with_fewer_traits_is_not_new_unless_it_has_none():
    earlier = changes.Earlier([group("torch.a", needs(FLOAT64, ZEROS)).to_json()])
    assert [earlier.lacks(group("torch.a", each)) for each in (needs(ZEROS), needs())] == [False, True]


@pytest.mark.parametrize(
    ("stored", "later", "is_new"),
    [
        ("float64, zeros in x", needs(ZEROS), False),
        ("float64, zeros in x", needs(), True),
        ("float64, zeros in y", needs(ZEROS), True),
        ("SIGSEGV, backward, zeros in x", needs(ZEROS, signal="SIGSEGV"), False),
        ("SIGFPE, zeros in x", needs(ZEROS, signal="SIGSEGV"), True),
        ("edge = a for b, tie = c for d", GroupCause(rules=frozenset([PartedRule("tie", "c", "d")])), False),
        ("ordinary inputs", needs(Trait("omitted", "bias")), False),
        ("ordinary inputs", needs(ZEROS), True),
        ("the target raises ValueError: no, zeros in x", needs(ZEROS), True),
        ("the target raises ValueError: no, x", needs(error="ValueError: no, x", raised_by="target"), False),
    ],
)
def test_a_cause_that_was_stored_as_words_is_matched_as_its_fields_would_be(stored, later, is_new):
    entry = {"op": "torch.a", "verdict": "value", "kind": "undecided", "tensor": "out", "cause": stored}
    assert changes.Earlier([entry]).lacks(group("torch.a", later)) == is_new


def test_an_error_is_never_taken_for_the_traits_or_rules_that_it_mentions():
    error = needs(error="ValueError: mode = a for b, extremes in x", raised_by="target")
    tie = GroupCause(rules=frozenset([PartedRule("tie", "half_away", "half_even")]))
    rows = bugs.rows(
        [group("torch.a", error, verdict="error"), group("torch.b", needs()), group("torch.c", tie)]
    )
    summary = Summary(Path(), 0, 3, {"torch": "", "paddle": ""}, {}, {}, ())
    assert [views.finding(summary, row) for row in rows] == [
        "paddle raises ValueError: mode = a for b, extremes in x",
        "out differs: ordinary inputs",
        "out differs: paddle rounds an exact half away from zero, where torch rounds an exact half to even",
    ]


def test_a_group_has_gone_only_if_its_operator_was_compared():
    earlier = changes.Earlier(group(op, needs(ZEROS)).to_json() for op in ("torch.a", "torch.b"))
    tally = {("torch.a", "paddle"): Counter(agree=3), ("torch.b", "paddle"): Counter(unsupported=3)}
    assert [each.op for each in earlier.vanished([], tally)] == ["torch.a"]


@pytest.mark.parametrize("text", ['{"groups": [{"op"', "[]", '{"groups": [{}]}'])
def test_a_damaged_earlier_sweep_is_bad_input(tmp_path, text):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(InputError, match="cut off"):
        changes.read(tmp_path)
