"""`locate` on recordings of real runs. recorded_programs.py has the programs."""

import re
from dataclasses import replace
from pathlib import Path

import opdiff
import pytest
from helpers import assert_refused, cli, findings_of, strict_json, with_both_frameworks
from opdiff.models import Place
from opdiff.models.result import hints
from opdiff.programs import examining
from opdiff.programs.recording import Recording

PROGRAMS = Path(__file__).with_name("recorded_programs.py")
SORT, EVERYTHING = "sort torch", "sort paddle bgr unscaled unloaded training slope"

# Each place: its stage, its layer, and words that it must have.
BGR, UNSCALED = ("input", "", "reversed before they were normalised"), ("input", "", "255 times too large")
UNLOADED, TRAINING = ("weights", "7", "weight"), ("mode", "6", "dropout is on")
SLOPE = ("model", "3", "alpha=0.3")
QUICK = [
    (SORT, "sort paddle", []),
    (SORT, EVERYTHING, [BGR, UNSCALED, UNLOADED, TRAINING, SLOPE]),
    (SORT, "sort predictor bgr unloaded", [BGR, UNLOADED]),
    (SORT, "sort onnxruntime warm", []),
    (SORT, "sort torch batched", []),
    (SORT, "sort torch batched late", [BGR]),
    ("stream", "stream swapped", [("input", "", "are they swapped?")]),
    (SORT, "sort torch directly", []),
    (
        SORT,
        "sort torch grey",
        [("input", "", "the first 1 of the baseline's 3"), ("model", "", "raises: RuntimeError")],
    ),
    ("relay", "relay slope bias", [SLOPE, ("weights", "", "bias is 0 throughout")]),
    ("read", "read padded masked", []),
    ("read", "read scale", [("model", "", "x * 3.0")]),
    (SORT, "kernel tf32", [("model", "7", "TF32")]),
]
SLOW = [
    *((SORT, f"sort paddle {word}", [place]) for word, place in [("bgr", BGR), ("unscaled", UNSCALED)]),
    *((SORT, f"sort paddle {word}", [place]) for word, place in [("unloaded", UNLOADED), ("slope", SLOPE)]),
    (SORT, "sort paddle training", [TRAINING]),
    ("sort paddle", "sort torch unloaded", [UNLOADED]),
    (SORT, "sort predictor", []),
    (SORT, "sort openvino", []),
    ("sort onnxruntime", "sort openvino later", []),
    ("sort onnxruntime", "sort openvino bgr slope", [BGR, ("model", "/3/", "Elu")]),
    ("sort onnxruntime", "sort torch training", [("mode", "6", "eval")]),
    (SORT, "sort onnxruntime unscaled slope", [UNSCALED, ("model", "3", "")]),
    (SORT, "sort torch autocast", []),
    (SORT, "sort torch autocast bgr slope", [BGR, SLOPE]),
    (SORT, "sort torch scripted", []),
    (SORT, "sort torch scripted unloaded", [UNLOADED]),
    (SORT, "sort torch scripted slope", [("model", "", "differ on equal inputs")]),
    (SORT, "sort torch directly bgr slope", [BGR, SLOPE]),
    ("sort torch training", "sort paddle training", [("mode", "6", "both sides are in training mode")]),
    ("sort torch learning", "sort paddle learning", []),
    ("sort torch learning", "sort paddle learning momentum", [("state", "1", "momentum")]),
    ("pack", "pack doubled", [("model", "", "x * 2")]),
    ("write", "write cached", []),
    ("write cached", "write cached forgets", [("input", "", "not given the baseline's cache")]),
    (SORT, "sort paddle loaded", []),
    (SORT, "sort paddle loaded unloaded", [UNLOADED]),
    (SORT, "sort torch int8", []),
    (SORT, "sort torch int8 bgr", [BGR]),
    ("relay plainly", "relay plainly slope scaled", [SLOPE, ("input", "", "255 times too large")]),
    (SORT, "sort torch exported unloaded", [UNLOADED]),
    (SORT, "sort torch again", []),
    (SORT, "sort torch shuffled", [("input", "", "another order")]),
    ("learn", "learn validates", []),
    ("relay", "relay bgr", [BGR]),
    ("read", "read padded", [("input", "", "padded on the right")]),
    ("read padded masked", "read padded", [("input", "", "not given the baseline's mask")]),
    ("read noisy", "read noisy reseeded", [("model", "", "draws random numbers")]),
    (SORT, "kernel wrong", [("model", "3", "further than rounding")]),
    # A program that has called a compiler is not traced any more, so these come last.
    (SORT, "sort torch compiled", []),
    (SORT, "sort paddle compiled", []),
]
OTHERS = [
    "learn",
    "learn validates forgets",
    "sort torch fewer",
    "relay extra",
    "kernel unordered",
    "read",
    "kernel wrong",
]


def recorded(folder, names):
    names = sorted(dict.fromkeys(names), key=lambda name: "compiled" in name)
    done = with_both_frameworks(PROGRAMS, folder, *names, with_runtimes=True)
    assert done.returncode == 0, done.stderr
    return lambda name: folder / f"{name.replace(' ', '-')}.opdiff"


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("quick"), [*(x for row in QUICK for x in row[:2]), *OTHERS])


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("slow"), [x for row in SLOW for x in row[:2]])


def assert_places(located, expected):
    assert [(x.stage, x.layer) for x in located.places] == [x[:2] for x in expected], located
    for place, (_, _, words) in zip(located.places, expected, strict=True):
        assert words in "; ".join(place.hints), located
    assert located.verdict == ("diverge" if expected else "agree"), located
    assert not located.at_fault


@pytest.mark.parametrize(("baseline", "other", "expected"), QUICK, ids=[row[1] for row in QUICK])
def test_each_mistake_is_one_place(quick, baseline, other, expected):
    assert_places(opdiff.locate(quick(baseline), quick(other)), expected)


@pytest.mark.releases
@pytest.mark.parametrize(("baseline", "other", "expected"), SLOW, ids=[f"{x[0]}, {x[1]}" for x in SLOW])
def test_each_mistake_is_one_place_in_more_programs(slow, baseline, other, expected):
    assert_places(opdiff.locate(slow(baseline), slow(other)), expected)


def test_a_step_of_training_in_eval_mode_is_told_to_train(quick):
    place = opdiff.locate(quick("learn"), quick("learn validates forgets"))[0]
    assert (place.stage, place.call) == ("mode", 1) and "train() on the model" in place.fix.words()


def test_the_last_bits_of_a_replay_are_no_place():
    unexplained = Place("", "", error=1e-7, causes=(hints.NoLayerShowsIt(),))
    assert examining.is_last_bits(unexplained, "float32")
    assert not examining.is_last_bits(replace(unexplained, error=1e-5), "bfloat16")
    assert not examining.is_last_bits(
        replace(unexplained, causes=(hints.OtherArgument("a", "b"),)), "float32"
    )


def test_an_exporter_leaves_no_calls_behind(quick):
    for name, calls in [("sort predictor bgr unloaded", 3), ("sort onnxruntime warm", 4)]:
        (model,) = Recording(quick(name)).models
        assert [call.about.untraced for call in model.calls] == ["runtime"] * calls


def test_agreement_gives_the_line_after_which_a_difference_must_lie(quick):
    located = opdiff.locate(quick(SORT), quick("sort torch directly"))
    number = int(re.search(r"lies after the last one, at \S*recorded_programs.py:(\d+)", located.notes[0])[1])
    assert "call(torch.tensor(x))" in PROGRAMS.read_text().splitlines()[number - 1]


def test_a_call_or_a_model_that_only_one_program_has_is_not_passed_over(quick):
    located = opdiff.locate(quick(SORT), quick("sort torch fewer"))
    assert located.verdict == "incomplete" and "1 call of Sequential" in located.not_run[0]
    located = opdiff.locate(quick("relay"), quick("relay extra"))
    assert located.verdict == "incomplete" and "Conv1d" in located.not_run[0]


def test_two_runs_show_where_their_variation_begins(quick):
    located = opdiff.locate(quick(SORT), quick("kernel unordered"))
    assert located.verdict == "agree"
    assert any(
        "variation begins in call 0 of Sequential, in 7: torch.nn.functional.linear" in x
        for x in located.notes
    )


@pytest.mark.parametrize("name", [EVERYTHING, "read", "sort onnxruntime warm"])
def test_the_audit_of_a_sound_run_names_nothing(quick, name):
    assert opdiff.locate(quick(name)).verdict == "agree"


def test_the_audit_names_the_step_that_is_off(quick):
    (place,) = opdiff.locate(quick("kernel tf32")).places
    assert (place.layer, place.function) == ("7", "torch.nn.functional.linear")
    assert 1e-5 < place.error < 2**-10 and "set_float32_matmul_precision" in place.fix.words()
    (place,) = opdiff.locate(quick("kernel wrong")).places
    assert (place.layer, place.fix, place.call) == ("3", None, 0)
    assert opdiff.run(place.case, "torch")["out"].max() > 6 == [*place.tensors.values()][1].max()


def test_the_command_writes_json_cases_a_figure_and_a_result_that_opens(quick, tmp_path):
    files = "--out", tmp_path / "places", "--figure", tmp_path / "stages.png"
    done = cli("locate", quick(SORT), quick(EVERYTHING), "--json", *files)
    places = strict_json(done.stdout)["places"]
    assert done.returncode == 1 and {place["call"] for place in places} == {0}
    assert all(place["fix"] for place in places) and (tmp_path / "stages.png").stat().st_size
    assert opdiff.check(tmp_path / "places" / places[-1]["case"], ["torch", "paddle"]).verdict == "diverge"
    loaded = opdiff.load(tmp_path / "places/result.opdiff")
    assert loaded.to_json() == strict_json(done.stdout)
    assert loaded[0].causes[0].order == (2, 1, 0)
    assert [len(axes.images) for axes in loaded.heatmap(0).axes[:3]] == [1, 1, 1]


def test_recordings_take_no_inputs_and_no_other_model(quick):
    assert_refused(cli("locate", quick(SORT), quick(SORT), "-i", "x=1"), "leave out inputs")
    with pytest.raises(opdiff.InputError, match="compared only with another"):
        opdiff.locate(quick(SORT), "net.py:build")
    with pytest.raises(opdiff.InputError, match="is a recording"):
        opdiff.load(quick(SORT))


@pytest.mark.releases
@pytest.mark.parametrize(("mistakes", "stages"), [("bgr,training", ["input", "mode"]), ("[]", [])])
def test_the_notebook_follows_its_parameters(tmp_path, mistakes, stages):
    assert cli("report", "two_programs", "-p", "mistakes", mistakes, "--out", tmp_path).returncode == 0
    found = [key.partition("-")[0] for key, x in findings_of(tmp_path).items() if x["status"] == "reproduced"]
    assert found == stages
