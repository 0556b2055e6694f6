"""What users wrote and stored with a released commit still works. Each fixture was made by that commit."""

import ast
import importlib
import inspect
import json
import platform
import re
import shutil
import subprocess
import sys
import tomllib

import nbformat
import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, cli, findings_of, targets
from opdiff import backends
from opdiff.sweeps import search
from opdiff.sweeps.subjects import SweepSubject

FIRST, SECOND = ROOT / "tests/fixtures/5a02fa7", ROOT / "tests/fixtures/d5eddd4"
HASHES = json.loads((FIRST / "hashes.json").read_text())
NOTEBOOKS = sorted(SECOND.glob("notebooks/*.ipynb"))
INVESTIGATIONS = ("grid_sample_border", "poolop_export", "warpctc_grad")
SWEPT = ["torch.prod", "torch.logcum*", "torch.nn.functional.avg_pool1d"]
LOCATED = json.loads((SECOND / "located/printed.json").read_text())
IMPORTED = json.loads((SECOND / "imported/printed.json").read_text())


def holds(new, old):
    """A later release may add keys, and changes none."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["routes", "crash", "outputs"])
def test_a_saved_result_opens_whole_and_can_be_saved_again(tmp_path, name):
    printed_then = json.loads((FIRST / "results.json").read_text())[name]
    opdiff.load(FIRST / f"{name}.opdiff").save(tmp_path / "again")
    for path in (FIRST / f"{name}.opdiff", tmp_path / "again"):
        result = opdiff.load(path)
        assert holds(result.to_json(), printed_then)
        assert result.heatmap()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", LOCATED)
def test_a_saved_locate_result_opens_whole_and_can_be_saved_again(tmp_path, name):
    folder = SECOND / "located" / name
    tensors_then = json.loads((SECOND / "located/tensors.json").read_text())[name]
    opdiff.load(folder / "result.opdiff").save(tmp_path / "again")
    for path in (folder / "result.opdiff", tmp_path / "again"):
        located = opdiff.load(path)
        assert holds(located.to_json(), LOCATED[name])
        for position, printed in enumerate(LOCATED[name]["places"]):
            place = located[position]
            assert list(place.hints) == printed["hints"]
            assert all(hint in repr(located) for hint in printed["hints"])
            np.testing.assert_array_equal(list(place.tensors.values()), tensors_then[position])
            assert_is_the_case_of(folder / printed["case"], place.case)
            assert located.heatmap(position)._repr_png_().startswith(b"\x89PNG")
        assert all(fault["reason"] in repr(located) for fault in LOCATED[name]["at_fault"])
        assert located.depth()._repr_png_().startswith(b"\x89PNG")


def assert_is_the_case_of(file, case):
    """The file is read as plain TOML, so that nothing that is expected comes from opdiff."""
    written = tomllib.loads(file.read_text())
    calls = written["call"]
    if isinstance(calls, str):
        calls = {"torch": calls, "paddle": calls}
    assert (case.calls, case.setups) == (calls, written.get("setup", {}))
    assert (list(case.grad), list(case.inputs)) == (written.get("grad", []), list(written["inputs"]))
    for name, entry in written["inputs"].items():
        np.testing.assert_array_equal(case.inputs[name], np.array(entry["data"], entry["dtype"]), strict=True)
    assert opdiff.load(file).calls == calls


def test_a_pairs_file_pairs_the_same_layers():
    then = LOCATED["ported"]
    arguments = [*then["models"], "-i", "x=x.npy", *targets(*then["targets"]), "--pairs", "pairs.toml"]
    done = cli("locate", *arguments, "--grad", "--json", cwd=SECOND / "located", PYTHONDONTWRITEBYTECODE="1")
    assert done.returncode == 1, done.stderr
    now = json.loads(done.stdout)
    assert now["unpaired"] == then["unpaired"]
    for key, fields in (("layers", ("layer", "other", "paired_by")), ("places", ("layer", "other", "pass"))):
        assert holds(now[key], [{field: each[field] for field in fields} for each in then[key]])


@pytest.mark.parametrize("name", IMPORTED)
def test_a_case_of_two_ways_runs_with_the_targets_that_import_printed(name):
    file, then = SECOND / f"imported/{name}.toml", IMPORTED[name]
    (command,) = re.findall(r"^# opdiff (check .*)", file.read_text(), re.MULTILINE)
    done = cli(*command.split(), "--json", cwd=file.parent)
    assert done.returncode == {"agree": 0, "diverge": 1}[then["verdict"]], done.stderr
    now = json.loads(done.stdout)
    assert (now["verdict"], now["at_fault"]) == (then["verdict"], [])
    assert [run["status"] for run in now["runs"]] == ["ok", "ok"]
    if then["verdict"] == "diverge":
        out = then["runs"][1]["tensors"]["out"]
        kept = {key: out[key] for key in ("verdict", "mismatched", "size", "max_abs", "worst_index")}
        assert holds(now["runs"][1]["tensors"]["out"], kept)


@pytest.mark.parametrize("name", IMPORTED)
def test_a_saved_result_of_two_ways_opens_whole_and_can_be_saved_again(tmp_path, name):
    opdiff.load(SECOND / f"imported/{name}.opdiff").save(tmp_path / "again")
    for path in (SECOND / f"imported/{name}.opdiff", tmp_path / "again"):
        result = opdiff.load(path)
        assert holds(result.to_json(), IMPORTED[name])
        assert result.heatmap()._repr_png_().startswith(b"\x89PNG")


def test_a_killed_sweep_of_pytorchs_operators_resumes(tmp_path):
    """It was finished at 45 cases, extended to 90, and killed while it looked for the new causes."""
    folder = shutil.copytree(SECOND / "sweep", tmp_path / "sweep")
    reproductions = {path: path.read_bytes() for path in folder.glob("torch.*/*")}
    resumed = opdiff.sweep([TORCH, NEW], folder, SWEPT, cases=120, shrink=False)
    expected = json.loads((SECOND / "sweep_resumed.json").read_text())
    # A cause keeps only the conditions that it needs, and prod's fault at zeros needs no dtype.
    assert expected["groups"][5]["cause"] == "dtype given, zeros in x"
    expected["groups"][5]["cause"] = "zeros in x"
    assert holds(resumed.to_json(), expected)
    assert {path: path.read_bytes() for path in reproductions} == reproductions


def test_what_an_earlier_sweep_found_is_not_new(tmp_path):
    found = opdiff.sweep([TORCH, NEW], tmp_path, SWEPT, cases=45, since=SECOND / "sweep").to_json()
    assert ([group["new"] for group in found["groups"]], found["vanished"]) == ([False] * 4, [])


def test_a_half_finished_sweep_resumes(tmp_path):
    folder = shutil.copytree(FIRST / "sweep", tmp_path / "sweep")
    before = json.loads((folder / "sweep.json").read_text())
    arguments = {"targets": [TORCH, NEW], "ops": ["grid_sample", "prod"]}
    assert holds(opdiff.sweep(out=folder, cases=20, **arguments).to_json(), before)
    resumed, fresh = (
        opdiff.sweep(out=out, cases=40, shrink=False, **arguments).to_json()
        for out in (folder, tmp_path / "new")
    )
    assert resumed["groups"][0]["confirmed"]  # its script, which the fresh folder was not asked for
    for group in (*resumed["groups"], *fresh["groups"]):
        del group["case"], group["at_fault"], group["confirmed"]
    assert resumed == fresh


def test_each_operator_draws_the_cases_that_journals_hold():
    names = HASHES["fingerprints"]
    assert {name: search.fingerprint([SweepSubject(name)]) for name in names} == names


def test_no_environment_is_built_again(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    for name, folder in HASHES["environments"].items():
        framework, release = name.split("==")
        assert backends.framework(framework).wheels.recipe(release, None).folder == folder


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_every_documented_name(tmp_path, release):
    shutil.copytree(SECOND / "located", tmp_path, dirs_exist_ok=True)
    done = subprocess.run(
        [sys.executable, release / "documented_names.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_new_notebook_runs_into_its_folder_of_reports(tmp_path):
    out = shutil.copytree(FIRST / "reports", tmp_path / "reports")
    shutil.copy(FIRST / "notebooks/mine.ipynb", tmp_path / "other.ipynb")
    shutil.copy(FIRST / "case.toml", tmp_path)
    options = ["-p", "targets", f"{TORCH},{NEW}", "-p", "gpu", "never", "--since", out]
    assert cli("report", "other", *options, cwd=tmp_path).returncode == 0
    document = json.loads((out / "findings.json").read_text())
    assert [(each["run"], each["status"], each["at_fault"]) for each in document["findings"]] == [
        ("mine", "not_run", []),
        ("other", "reproduced", [NEW]),
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_what_a_copied_notebook_takes_from_opdiff_is_still_there(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    nodes, names = list(ast.walk(ast.parse(code))), {"opdiff": opdiff}
    exec("\n".join(ast.unparse(node) for node in nodes if isinstance(node, ast.ImportFrom)), names)
    names["study"] = importlib.import_module("opdiff.notebook").Study({"targets": [NEW]})
    used = {(getattr(node.value, "id", ""), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    assert [each for each in used if each[0] in names and not hasattr(names[each[0]], each[1])] == []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        dotted = ast.unparse(call.func)
        is_from_opdiff = re.fullmatch(r"\w+(\.\w+)?", dotted) and dotted.partition(".")[0] in names
        is_unpacked = any(isinstance(each, ast.Starred) for each in call.args)
        keywords = {each.arg: each.value for each in call.keywords}
        if is_from_opdiff and not is_unpacked and None not in keywords:
            inspect.signature(eval(dotted, names)).bind(*call.args, **keywords)


@pytest.mark.releases
def test_the_copied_investigations_run(tmp_path):
    copies = [path for path in NOTEBOOKS if path.stem in INVESTIGATIONS]
    done = cli("report", *copies, "--out", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    assert sum(each["status"] == "reproduced" for each in findings_of(tmp_path).values()) == 13


@pytest.mark.releases
@pytest.mark.parametrize("name", ["mine", "port_model", "export_model"])
def test_a_copied_notebook_finds_what_its_example_holds(tmp_path, name):
    done = cli("report", SECOND / f"notebooks/{name}.ipynb", "--out", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    assert "reproduced" in [each["status"] for each in findings_of(tmp_path).values()]


def test_recordings_of_format_1_open_whole():
    """The second run reverses its channels, and has another slope and twice the learning rate."""
    folder = ROOT / "tests/fixtures/recordings_1"
    located = opdiff.locate(folder / "baseline.opdiff", folder / "other.opdiff")
    assert [place.stage for place in located.places] == ["input", "model", "update"], located
    assert not located.not_run
