"""What `locate` says of a place: hints that are true, fixes that work, and facts that survive a file."""

import json
import zipfile

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH
from opdiff.models.result import fixes, hints, omissions
from opdiff.models.result.located import Located, Place, Step
from opdiff.notebook import Study
from opdiff.studies import export_map

FILE = ROOT / "tests/ports/small.py"
X = np.random.RandomState(0).normal(size=(16, 8)).astype("float32")
TARGETS = {"torch": TORCH, "paddle": NEW}
TORCH_TWICE, BOTH = ("torch", "torch"), ("torch", "paddle")


def models(codes, setups, frameworks):
    sides = zip(frameworks, codes, setups, strict=True)
    return [f"{FILE}:net({framework!r}, {code!r}, {setup!r})" for framework, code, setup in sides]


def locate(baseline, other, setup="", frameworks=TORCH_TWICE, **options):
    setups = (setup, setup) if isinstance(setup, str) else setup
    targets = [TARGETS[name] for name in frameworks]
    return opdiff.locate(*models((baseline, other), setups, frameworks), {"x": X}, targets, **options)


def only_place(located):
    assert len(located.places) == 1, located
    return located[0]


def fix_of(located):
    only_place(located)
    return located.to_json()["places"][0]["fix"]


POOL = "self.m(y.reshape([2, 1, 8, 8]))"
FROZEN = "self.fc.bias.requires_grad = False"


@pytest.mark.parametrize(
    ("code", "frameworks", "baseline", "wrong", "fix", "mended"),
    [
        (
            POOL,
            BOTH,
            "self.m = nn.AvgPool2d(3, 2, 1)",
            "self.m = nn.AvgPool2D(3, 2, 1)",
            "Set exclusive=False.",
            "self.m = nn.AvgPool2D(3, 2, 1, exclusive=False)",
        ),
        (
            "self.m(y)",
            BOTH,
            "self.m = nn.LayerNorm(8, eps=0.001)",
            "self.m = nn.LayerNorm(8)",
            "Set epsilon=0.001.",
            "self.m = nn.LayerNorm(8, epsilon=0.001)",
        ),
        (
            "self.m(y)",
            BOTH,
            "self.m = nn.BatchNorm1d(8, momentum=0.2)",
            "self.m = nn.BatchNorm1D(8, momentum=0.5)",
            "Set momentum=0.8.",
            "self.m = nn.BatchNorm1D(8, momentum=0.8)",
        ),
        (
            "self.m(y)",
            TORCH_TWICE,
            "self.m = nn.Hardtanh(-1.0, 1.0)",
            "self.m = nn.Hardtanh(-0.5, 0.5)",
            "Set min_val=-1.0, and set max_val=1.0.",
            "self.m = nn.Hardtanh(min_val=-1.0, max_val=1.0)",
        ),
        (
            "self.m(y)",
            TORCH_TWICE,
            "self.m = nn.Dropout(0.5); self.eval()",
            "self.m = nn.Dropout(0.5)",
            "Call eval() on the other model.",
            "self.m = nn.Dropout(0.5); self.eval()",
        ),
        (
            "y",
            TORCH_TWICE,
            "",
            "self.fc.weight.data = self.fc.weight.data.T.clone()",
            "Transpose weight when you load it.",
            "",
        ),
        ("y", TORCH_TWICE, "", FROZEN, "Unfreeze bias.", ""),
    ],
)
def test_a_fix_says_what_to_change_and_that_change_mends_it(code, frameworks, baseline, wrong, fix, mended):
    located = locate(code, code, (baseline, wrong), frameworks, grad=wrong == FROZEN)
    assert fix_of(located) == fix
    assert fix in repr(located)
    assert locate(code, code, (baseline, mended), frameworks, grad=wrong == FROZEN).verdict == "agree"


def test_there_is_no_fix_where_none_is_known():
    assert fix_of(locate("y / 2", "y / 4")) is None
    # One side takes a word for this argument and the other a flag, so the value cannot be copied.
    setups = "self.m = nn.GELU(approximate=False)", "self.m = nn.GELU(approximate='tanh')"
    assert fix_of(locate("self.m(y)", "self.m(y)", setups, ("paddle", "torch"))) is None


def test_an_attribute_that_may_be_harmless_gives_no_fix():
    located = locate("y * 2", "y * 3", ("self.unused = 1", "self.unused = 2"))
    assert "unused=2, where the baseline has unused=1" in located[0].hints
    assert fix_of(located) is None


def test_an_output_that_neither_side_shows_is_not_called_extra():
    located = locate("y, range(1)", "y, range(2)")
    assert "out.1: it is a range, which cannot be read" in located.not_run[0]
    assert "Only the other side" not in repr(located)


def test_an_output_that_only_the_other_side_hides_is_not_called_missing():
    located = locate("y, y + 1", "y, iter([y + 1])")
    assert "out.1: it is a list_iterator on the other side" in located.not_run[0]
    assert "Only the other side" not in repr(located)


@pytest.mark.parametrize(
    ("baseline", "other", "pairs", "note"),
    [
        ("y, y + 1", "y, y + 1", None, "The outputs are equal."),
        ("y, y + 1", "(y,)", None, "The outputs that were compared are equal."),
        ("(y,)", "y, y + 1", None, "The outputs that were compared are equal."),
        ("y, y + 1", "y, y + 2", {"out.1": ""}, "The outputs that were compared are equal."),
    ],
)
def test_the_outputs_are_called_equal_only_if_all_were_compared(baseline, other, pairs, note):
    assert locate(baseline, other, pairs=pairs).notes[0] == note


def test_an_empty_list_has_no_dtype_to_differ_in():
    located = locate("y, []", "y, [3, 4]")
    assert (located.verdict, "int64" in repr(located)) == ("diverge", False)
    assert "out.1 is int32, where the baseline's is int64." in locate("y, y.long()", "y, y.int()").notes


def test_dropout_is_blamed_on_its_flag_only_where_the_flag_is_the_cause():
    place = only_place(locate("F.dropout(y[None], 0.5)", "F.dropout1d(y[None], 0.5)"))
    assert place.hints[0].startswith(
        "it calls F.dropout1d(x, 0.5), where the baseline calls F.dropout(x, 0.5)"
    )
    assert place.fix is None

    following_the_mode = "F.dropout(y, 0.5, self.training)"
    assert fix_of(locate(following_the_mode, "F.dropout(y, 0.5)")) == "Set training=self.training."
    located = locate(following_the_mode, following_the_mode, ("", "self.train()"))
    assert fix_of(located) == "Call eval() on the other model."


def test_what_lay_in_fresh_memory_is_neither_blamed_nor_trusted():
    code = "y + fw.empty_like(y).exponential_({})"
    place = only_place(locate(code.format(1), code.format(2)))
    assert place.function == "torch.Tensor.exponential_"
    assert "it calls x.exponential_(2), where the baseline calls x.exponential_(1)" in " ".join(place.hints)


def test_fresh_memory_that_holds_the_other_sides_result_does_not_excuse_it():
    # In this mode PyTorch fills fresh memory with NaN, which is what the other side then computes.
    setup = "fw.use_deterministic_algorithms(True)"
    place = only_place(locate("y + fw.empty_like(y).fill_(1.0)", "y + fw.empty_like(y).fill_(np.nan)", setup))
    assert place.function == "torch.Tensor.fill_"


@pytest.mark.parametrize("result", ["z", "z * 2"])
def test_a_write_through_a_view_is_found_and_an_infinity_is_named(result):
    code = "z = y.clone()\nz.view(-1)[0] = {}\n" + result
    place = only_place(locate(code.format("np.inf"), code.format("-np.inf")))
    assert (place.function, place.fix) == ("torch.Tensor.__setitem__", None)
    assert "an element is -inf, where the baseline's is +inf" in place.hints


@pytest.mark.parametrize(("expected", "actual"), [(1, 2), (2, 1)])
def test_a_call_that_changes_nothing_still_counts_as_made(expected, actual):
    place = only_place(locate(f"y * {expected}", f"y * {actual}"))
    assert place.hints[0].startswith(f"it calls x * {actual}, where the baseline calls x * {expected}")


def test_a_call_is_never_set_against_its_own_spelling():
    setups = "self.shift = fw.ones(8)", "self.shift = fw.ones(8) * 2"
    told = " ".join(only_place(locate("y + self.shift", "y + self.shift", setups)).hints)
    assert "it calls x + y, and so does the baseline" in told
    assert "where the baseline calls x + y" not in told


@pytest.mark.parametrize(
    ("setup", "noun"),
    [
        ("self.register_buffer('p', fw.zeros(2))", "buffer"),
        ("self.p = nn.Parameter(fw.zeros(2))", "parameter"),
        ("self.p = nn.Parameter(fw.zeros(2), requires_grad=False)", "parameter"),
    ],
)
def test_a_parameter_is_not_called_a_buffer(setup, noun):
    place = only_place(locate("self.p.data += 1\ny", "self.p.data += 2\ny", setup))
    assert place.hints[0] == f"its {noun} p differs after the call"


def test_a_buffer_that_only_one_side_changes_did_not_differ_before():
    place = only_place(locate("y", "self.b += 1\ny", "self.register_buffer('b', fw.zeros(4))"))
    assert "its buffer b differs after the call" in place.hints
    assert "already differs" not in " ".join(place.hints)


def test_a_transposed_buffer_gets_a_note_within_one_framework():
    setup, kept = "self.register_buffer('b', fw.zeros([8, 8]))", "self.b = y.detach()[:8]{}\ny"
    note = "After the call, b agrees only with its axes in the order [1, 0]."
    located = locate(kept.format(""), kept.format(".T"), setup)
    assert (located.verdict, note in located.notes) == ("agree", True)
    assert note not in locate(kept.format(""), kept.format(""), setup).notes
    assert note not in locate(kept.format(""), kept.format(".T"), setup, BOTH).notes


def test_a_study_keeps_what_did_not_run_apart_from_why():
    baseline, other = models(("{'y': y, 'a: b': y + 1}", "{'y': y}"), ("", ""), TORCH_TWICE)
    study = Study({"targets": [TORCH, TORCH]})
    study.locate(baseline, other, {"x": X})
    assert list(study.not_run) == ["the comparison of the baseline's out.a: b"]


def saved(tmp_path, change, causes=(), fix=None):
    """A result of one place, opened again after `change` has edited its file's document."""
    place = Place("a", "a", causes=causes, fix=fix)
    omitted = [omissions.OutputsAlone(("out.1",))]
    located = Located(
        ["m", "m"], [NEW, f"{NEW}:onnx"], places=[place], steps=[Step("a", "a")], omissions=omitted
    )
    located.save(tmp_path / "before")
    with zipfile.ZipFile(tmp_path / "before") as before, zipfile.ZipFile(tmp_path / "after", "w") as after:
        document = json.loads(before.read("result.json"))
        change(document)
        after.writestr("result.json", json.dumps(document))
    return opdiff.load(tmp_path / "after")


ARGUMENT, FIX = hints.OtherArgument("p=1", "p=2", "p=2"), fixes.SetArgument("p=2")


def test_facts_come_back_from_a_file_as_facts(tmp_path):
    causes = hints.LaterArgument("f", "net.py:3", ARGUMENT), hints.NotFinite("NaN", "finite")
    located = saved(tmp_path, lambda document: None, causes, FIX)
    assert (located[0].causes, located[0].fix) == (causes, FIX)
    assert located.omissions == (omissions.OutputsAlone(("out.1",)),)


def test_a_fact_of_a_later_release_shows_as_its_words(tmp_path):
    def rename(document):
        (place,) = document["places"]
        for entry in (place["causes"][0], place["fix"]["fact"], document["omissions"][0]):
            entry["$fact"] = "YetToCome"

    printed = saved(tmp_path, rename, (ARGUMENT,), FIX).to_json()
    assert printed["places"][0]["hints"] == ["p=1, where the baseline has p=2"]
    assert printed["places"][0]["fix"] == "Set p=2."
    assert "the other side has no such output" in printed["not_run"][0]


def labels_of_map(located):
    return [text.get_text() for text in export_map.draw([located]).axes[0].texts]


@pytest.mark.parametrize("how", ["raises", "crashes", "hangs"])
def test_the_map_shows_how_a_route_stops_also_from_a_file_without_facts(tmp_path, how):
    def without_facts(document):
        del document["remarks"], document["omissions"]
        del document["places"][0]["causes"], document["places"][0]["fix"]

    stop = hints.SideStops(how, "Error: two\nlines", "paddle:onnx")
    for change in (lambda document: None, without_facts):
        located = saved(tmp_path, change, (stop,))
        assert located[0].hints == (f"paddle:onnx {how}: Error: two\nlines",)
        assert how in labels_of_map(located)


def test_the_map_does_not_take_quoted_text_for_a_failure(tmp_path):
    located = saved(tmp_path, lambda document: None, (hints.Reported("f(note='it raises: no')"),))
    assert "differs" in labels_of_map(located)
