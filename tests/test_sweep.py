"""Sweeps on the real releases: what they find, how they group it, and what they refuse."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, ROOT, TORCH, cli
from opdiff.analysis import conditions
from opdiff.analysis.edits import Trait
from opdiff.backends.targets import parse_target
from opdiff.execution import gpus, scripts
from opdiff.sweeps import causes, grouping, journal, tasks
from opdiff.sweeps.divergences import Divergence
from opdiff.sweeps.subjects import SweepSubject
from opdiff.sweeps.tasks import CaseKey, CaseRecord, Options


def groups_of(found, op, kind, verdict, cause):
    return [g for g in found.groups if (g.op, g.kind, g.verdict) == (op, kind, verdict) and cause in g.cause]


PER_OPERATOR = 100
# An operator that comes later may crash, or change a count, without breaking a test here.
FIRST_OPERATORS = list(json.loads((ROOT / "tests/fixtures/5a02fa7/hashes.json").read_text())["fingerprints"])


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    """With no hint of where to look."""
    cases = PER_OPERATOR * len(FIRST_OPERATORS)
    return opdiff.sweep(
        [TORCH, NEW], tmp_path_factory.mktemp("catalogue"), FIRST_OPERATORS, cases=cases, shrink=False
    )


@pytest.mark.parametrize(
    "op, kind, verdict, cause",
    [
        ("avg_pool", "undecided", "shape", "last_window = keep for drop"),
        ("max_pool", "undecided", "shape", "last_window = keep for drop"),
        ("grid_sample", "gradient", "value", "padding_mode = border"),
        ("grid_sample", "crash", "crash", "no gradient asked of x"),
        ("prod", "gradient", "nonfinite", "zeros in x"),
        ("batch_norm", "convention", "value", "running variance"),
    ],
)
def test_the_catalogue_finds_each_known_divergence_as_one_row(catalogue, op, kind, verdict, cause):
    assert len(groups_of(catalogue, op, kind, verdict, cause)) == 1


def test_the_gravest_come_first_and_every_case_counts_once(catalogue):
    kinds = list(dict.fromkeys(group.kind for group in catalogue.groups))
    assert kinds == ["crash", "gradient", "documented", "consistency", "precision", "undecided", "convention"]
    assert all(len(group.links) == 2 * (group.kind == "convention") for group in catalogue.groups)
    assert sum(catalogue.counts.values()) == catalogue.cases == PER_OPERATOR * len(FIRST_OPERATORS)
    assert sum(group.count for group in catalogue.groups) == catalogue.counts["diverge"]
    assert catalogue.counts["agree"] > 0.6 * catalogue.cases


def test_the_heatmap_has_a_cell_for_each_operator_and_target(catalogue):
    cells = {
        name.get_text(): [text.get_text() for text in panel.texts[2 * row : 2 * row + 2]]
        for panel in catalogue.heatmap().axes
        for row, name in enumerate(panel.get_yticklabels())
    }
    assert len(cells) == len(catalogue.tally)
    assert (cells["grid_sample"][1], cells["prod"]) == (
        "crash",
        ["", "wrong gradient"],
    )  # the baseline's comes first
    assert cells["maximum"] == ["", f"0 of {catalogue.tally['maximum', NEW]['agree']}"]
    assert cells["rnnt_loss"] == ["", "not compared"]


def test_only_the_old_release_rounds_half_pixels_away(tmp_path):
    found = opdiff.sweep([TORCH, OLD, NEW], tmp_path, ["grid_sample"], cases=150, shrink=False)
    (rounding,) = groups_of(found, "grid_sample", "undecided", "value", "tie = half_away for half_even")
    assert list(rounding.targets) == [OLD]
    (crash,) = groups_of(found, "grid_sample", "crash", "crash", "no gradient asked of x")
    assert list(crash.targets) == [OLD, NEW] and crash.count < sum(crash.targets.values())


def test_the_command_writes_a_shrunk_case_and_a_script_that_shows_it(tmp_path):
    done = cli("sweep", "prod", "-t", TORCH, "-t", NEW, "-n", 80, "--out", tmp_path / "a b", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["format"], document["cases"]) == (1, 1, 80)
    assert "Screened 80 of 80 cases" in done.stderr
    group = document["groups"][0]
    assert (group["op"], group["verdict"], group["case"]) == ("prod", "nonfinite", "prod-1/case.toml")
    assert group["confirmed"] and group["at_fault"][0]["target"] == NEW
    assert opdiff.load(tmp_path / "a b" / group["case"]).inputs["x"].ravel().tolist() == [0]
    script = (tmp_path / "a b/prod-1/repro.py").read_text()
    assert "nan" in scripts.run(script, parse_target(NEW), 60).printed

    # Done work is not done again, and a report that its owner has edited stays.
    (tmp_path / "a b/prod-1/issue.md").write_text("mine")
    again = opdiff.sweep([TORCH, NEW], tmp_path / "a b", ["prod"], cases=80)
    assert json.loads(json.dumps(again.to_json())) == document
    assert (tmp_path / "a b/prod-1/issue.md").read_text() == "mine"


def test_a_target_against_itself_finds_nothing(tmp_path):
    found = opdiff.sweep([NEW, NEW], tmp_path, FIRST_OPERATORS, cases=30 * len(FIRST_OPERATORS))
    assert (found.groups, found.exit_code) == ((), 0) and found.counts["agree"] > 700
    # Only its crashes are set aside: all else really was compared.
    undecided = {op for (op, _), cell in found.tally.items() if cell["inconclusive"]}
    assert "grid_sample" in undecided
    assert undecided <= {"grid_sample", "affine_grid", "ctc_loss", "max_pool", "floor_divide", "remainder"}


def test_a_crashing_case_costs_only_itself():
    options = Options((parse_target(TORCH), parse_target(NEW)), 0, False, 60)
    keys = [CaseKey(turn, SweepSubject("grid_sample"), turn) for turn in range(60)]
    records = tasks.screen(options, keys)
    crashed = {record.number for record in records if record.divergence and record.divergence.kind == "crash"}
    assert crashed and [record.number for record in records] == list(range(60))
    survivors = tasks.screen(options, [key for key in keys if key.number not in crashed])
    assert survivors == [record for record in records if record.number not in crashed]


def test_a_common_cause_is_one_row_and_hides_no_rare_one():
    """Stand-in records: the failures need NaN, or else a stride and a padding."""
    divergence, noise = Divergence("value", "undecided"), [{"bias"}, {"bias", "stride"}, {"padding"}]
    held = [{"NaN", *noise[number % 3]} for number in range(1000)] + [{"stride", "padding", "bias"}]
    records = [
        CaseRecord(n, "op", 1, 0, "diverge", divergence, frozenset(each)) for n, each in enumerate(held)
    ]
    asked = []

    def isolate(examples):
        asked.extend(examples)
        return [
            grouping.IsolatedCause(each.marks & {"NaN"} or each.marks - {"bias"}, each) for each in examples
        ]

    clusters = grouping.group(lambda: iter(records), isolate)
    assert [(each.cause.marks, each.cases) for each in clusters] == [
        ({"NaN"}, 1000),
        ({"stride", "padding"}, 1),
    ]
    assert len(asked) == 2


def test_a_case_loses_each_trait_that_its_failure_can_do_without():
    x = np.array([np.nan, 0, 1e4, 0.3, np.inf, 0.5]).reshape(1, 1, 3, 2)
    case = opdiff.op("avg_pool", x=x, kernel_size=1, stride=2, ceil_mode=True, data_format="NHWC", grad="x")
    plain = conditions.essential(
        case, lambda each: np.isnan(each.inputs["x"]).any() and "stride" in each.attrs
    )
    assert len(conditions.traits_of(case)) == 10 and conditions.traits_of(plain) == {
        Trait("NaN", "x"),
        Trait("given", "stride"),
    }
    assert plain.inputs["x"].shape == (1, 2, 1, 3)


@pytest.fixture
def folder(tmp_path):
    opdiff.sweep([TORCH, NEW], tmp_path, ["smooth_l1_loss"], cases=10, shrink=False)
    return tmp_path


@pytest.mark.parametrize(
    "change, named",
    [
        ({"seed": 1}, "seed"),
        ({"targets": [NEW, TORCH]}, "targets"),
        ({"ops": ["prod"]}, "operators"),
        ({"gradcheck": False}, "gradcheck"),
    ],
)
def test_another_sweep_in_the_same_folder_is_refused(folder, change, named):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(opdiff.InputError, match=f"other {named}"):
        opdiff.sweep(
            **{"targets": [TORCH, NEW], "out": folder, "ops": ["smooth_l1_loss"], "cases": 10, **change}
        )
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_sweep_can_grow(folder, tmp_path_factory):
    grown, fresh = (
        opdiff.sweep([TORCH, NEW], each, ["smooth_l1_loss"], cases=30, shrink=False).to_json()
        for each in (folder, tmp_path_factory.mktemp("fresh"))
    )
    assert grown == fresh and sum(grown["counts"].values()) == 30


def test_a_folder_that_is_busy_newer_or_damaged_is_refused(folder):
    def refused(message):
        with pytest.raises(opdiff.InputError, match=message):
            opdiff.sweep([TORCH, NEW], folder, ["smooth_l1_loss"])

    with journal.opened(folder):
        refused("another sweep is running")
    with closing(sqlite3.connect(folder / journal.FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    refused("has format 2")
    (folder / journal.FILE).write_text("not a database" * 20)
    refused("cannot be used")


@pytest.mark.skipif(bool(gpus.visible()), reason="needs a machine without a GPU")
def test_a_skipped_baseline_gives_way_and_is_reported(tmp_path):
    found = opdiff.sweep([f"{TORCH}:gpu", TORCH, NEW], tmp_path, ["smooth_l1_loss"], cases=10)
    assert found.exit_code == 3 and list(found.versions) == [TORCH, NEW] and found.counts["agree"]
    assert "no NVIDIA GPU" in repr(found)
    alone = opdiff.sweep([TORCH, f"{NEW}:gpu"], tmp_path / "alone")
    assert (alone.cases, alone.exit_code) == (0, 3)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["avg_pol", "-t", NEW], "did you mean 'avg_pool'"),
        ([], "at least two targets"),
        (["-t", NEW, "-n", "0"], "cases: expected a whole number"),
        (["-t", NEW, "--seed", "-1"], "seed: expected a whole number"),
        (["-t", NEW, "--scheduler", "nonsense://"], "unknown address scheme"),
        (["-t", NEW, "--jobs", "2", "--scheduler", "ADDRESS"], "either jobs or a scheduler"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    done = cli("sweep", "-t", TORCH, *arguments, "--out", tmp_path / "out")
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_the_notebook_reports_a_sweep_and_keeps_text_as_text(tmp_path):
    (tmp_path / "lines.txt").write_text('paddle.prod(Tensor([3],"float32"), )\npaddle.abs(b"<script>")')
    parameters = [
        "-p",
        "targets",
        f"{TORCH},{NEW}",
        "-p",
        "configs",
        tmp_path / "lines.txt",
        "-p",
        "cases",
        30,
    ]
    done = cli("report", "sweep", *parameters, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    statuses = {
        each["id"]: each["status"]
        for each in json.loads((tmp_path / "findings.json").read_text())["findings"]
    }
    assert (statuses["gradient"], statuses["crash"]) == ("reproduced", "not_reproduced")
    page = (tmp_path / "sweep.html").read_text()
    assert "data:image/png" in page and "zeros in x" in page and "paddle.prod(x)" in page
    assert "1 config line" in page and "Everything ran" not in page
    assert "&lt;script&gt;" in page and "'<script>" not in page


def isolated(case):
    """The cause that a sweep gives to one case, in words."""
    options = tasks.Options((parse_target(TORCH), parse_target(NEW)), 0, True, 60)
    key = tasks.CaseKey(0, SimpleNamespace(op=case.op, case=lambda seed, turn: case), 0)
    (record,) = tasks.screen(options, [key])
    return causes.of(case.op, record.divergence, tasks.isolate(options, (key, record)).marks).words()


def test_an_infinity_that_only_spoils_the_evidence_is_no_cause():
    x = np.float32([np.inf, 0.3, 0.7, 0.2, 0.4, 0.6]).reshape(1, 2, 1, 3)
    case = opdiff.op("interpolate", x=x, scale_factor=1, data_format="NHWC", recompute_scale_factor=True)
    assert isolated(case) == "channels last, recompute_scale_factor = true, scale_factor given"


def test_a_gradient_that_is_wrong_only_without_a_weight_says_so():
    inputs = {"x": np.float32([[[0.3, 0.7, 1.9]]]), "num_groups": 1, "grad": "x"}
    assert isolated(opdiff.op("group_norm", **inputs)) == "weight omitted"
    assert isolated(opdiff.op("group_norm", **inputs, bias=np.float32([0.3]))) == "weight omitted"
