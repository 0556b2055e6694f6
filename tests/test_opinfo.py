"""Sweeps of PyTorch's own operators, from OpInfo's samples and Paddle's converter, on the real releases."""

import json

import opdiff
import pytest
from helpers import NEW, TORCH, assert_refused, cli
from opdiff.sweeps import opinfo

FAULTY = ["torch.cross", "torch.kthvalue"]
SOUND = ["torch.linalg.cholesky", "torch.roll", "torch.nn.Linear"]
OPS = [*FAULTY, *SOUND, "torch.fmod", "torch.rand_like"]
CASES = 40 * (len(OPS) - 1)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return opdiff.sweep([TORCH, NEW], tmp_path_factory.mktemp("opinfo"), OPS, cases=CASES, shrink=False)


def groups_of(found, op):
    return [group for group in found.groups if group.op == op]


def test_each_input_alone_needs_a_gradient(found):
    crashes = [group for group in groups_of(found, "torch.cross") if group.kind == "crash"]
    assert crashes and all("no gradient asked of" in each.cause for each in crashes)
    assert {each.suspects for each in crashes} == {(NEW,)}


def test_a_wrong_gradient_is_blamed(found):
    assert ("gradient", (NEW,)) in [(each.kind, each.suspects) for each in groups_of(found, "torch.kthvalue")]


@pytest.mark.parametrize("op", SOUND)
def test_wrappers_and_copied_weights_leave_a_sound_operator_unblamed(found, op):
    assert found.tally[op, NEW]["agree"] >= 10
    assert {group.kind for group in groups_of(found, op)} <= {"undecided"}


def test_a_difference_of_the_converter_shows_its_translation_and_blames_nobody(found):
    """It writes fmod as paddle.mod, which has the divisor's sign."""
    differing = [each for each in groups_of(found, "torch.fmod") if each.verdict == "value"]
    assert differing and {each.kind for each in differing} == {"undecided"}
    assert all(each.translation["rewritten"] and "mod(" in each.translation["paddle"] for each in differing)
    assert found.converter == "paconvert 3.3.1" and "the converter rewrote the call" in repr(found)


def test_a_random_operator_is_left_out_with_its_reason(found):
    assert found.left_out == {"torch.rand_like": "it draws random numbers"}


def test_the_folder_resumes_and_since_shows_only_what_is_new(found, tmp_path):
    earlier = found.to_json()
    gone = earlier["groups"][0] | {"op": "torch.roll"}
    earlier["groups"] = [gone, *(each for each in earlier["groups"] if each["op"] != "torch.cross")]
    (tmp_path / "sweep.json").write_text(json.dumps(earlier))
    again = opdiff.sweep([TORCH, NEW], found.folder, OPS, cases=CASES, shrink=False, since=tmp_path)
    assert again.counts == found.counts and {group.op for group in again.shown} == {"torch.cross"}
    assert [each["op"] for each in again.to_json()["vanished"]] == ["torch.roll"]


def test_a_pattern_takes_no_alias_and_a_name_may_be_one():
    assert {"torch.linalg.det", "torch.linalg.solve"} <= opinfo.choose(["torch.linalg.*"]).keys()
    assert "torch.clip" not in opinfo.choose(["torch.cl*"])
    assert opinfo.choose(["torch.clip"])["torch.clip"].operator == "torch.clamp"


def test_a_misspelt_name_gets_a_suggestion(tmp_path):
    done = cli("sweep", "torch.kthvalu", "-t", TORCH, "-t", NEW, "--out", tmp_path / "out")
    assert_refused(done, "did you mean 'torch.kthvalue'")


@pytest.mark.releases
def test_faults_are_shrunk_and_the_rest_only_on_request(tmp_path):
    def shrunk(**options):
        found = opdiff.sweep([TORCH, NEW], tmp_path, ["torch.cross", "torch.fmod"], budget=1, **options)
        return {(group.kind, bool(group.case)) for group in found.groups}

    assert shrunk() >= {("crash", True), ("undecided", False)}
    assert all(has_case for _, has_case in shrunk(shrink=True))


@pytest.mark.releases
def test_hundreds_of_operators_and_dozens_of_layers_are_compared(tmp_path):
    found = opdiff.sweep([TORCH, NEW], tmp_path, ["torch.*"], cases=5000, shrink=False, gradcheck=False)
    families = [found.families[op] for (op, _), cell in found.tally.items() if cell["agree"]]
    assert families.count("layer") >= 50 and len(families) - families.count("layer") >= 400
