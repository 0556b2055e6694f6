"""Nothing that the user owns is lost or changed: files, folders and live models."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, assert_refused, case_file, cli, targets, with_both_frameworks
from opdiff.backends.targets import parse_target
from opdiff.core import output
from opdiff.execution import copies
from opdiff.importing import import_script

TWO_WAYS = "x = torch.tensor(values)\nprint(x.tanh() - (2 * (2 * x).sigmoid() - 1))\n"
SLOPED = """
import collections, torch
def build(slope):
    return torch.nn.Sequential(collections.OrderedDict(act=torch.nn.LeakyReLU(slope)))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/logs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    np.save("x.npy", np.float32([0.25, 0.5]))
    Path("logs/run.log").write_text("mine")
    Path("../above.txt").write_text("3")


def contents():
    return {path: path.read_bytes() for path in Path("..").rglob("*") if path.is_file()}


def imported(script, **options):
    Path("script.py").write_text(f"import glob, os, shutil\nimport numpy as np, torch\n{script}")
    before = contents()
    try:
        return import_script(Path("script.py"), [parse_target(TORCH), parse_target(NEW)], **options)
    finally:
        assert contents() == before


@pytest.mark.parametrize(
    "harm",
    [
        "for name in glob.glob('logs/*'):\n    os.remove(name)",
        "shutil.rmtree('logs')",
        "np.save('x.npy', np.zeros(9))",
        "torch.save({}, 'logs/run.log')",
        "open('../above.txt', 'w').close()",
        "np.save(os.path.join(os.path.dirname(__file__), 'x.npy'), np.zeros(9))",
        "open('linked/run.log', 'w').close()",
    ],
)
def test_a_script_reads_the_users_files_and_changes_only_its_copies(harm):
    os.symlink(Path("logs").absolute(), "linked")
    os.symlink(".", "logs/circle")
    found = imported(f"values = np.load('x.npy') * int(open('../above.txt').read())\n{harm}\n{TWO_WAYS}")
    assert [x.tolist() for x in found.case.inputs.values()] == [[0.75, 1.5]]


def test_a_module_beside_the_script_works_on_copies_too():
    Path("helper.py").write_text(
        "import os\nimport numpy as np\nfile = os.path.join(os.path.dirname(__file__), 'x.npy')\n"
        "values = np.load(file)\nnp.save(file, np.zeros(9))\n"
    )
    found = imported(f"from helper import values\n{TWO_WAYS}")
    assert [x.tolist() for x in found.case.inputs.values()] == [np.load("x.npy").tolist()]


def test_a_case_whose_code_writes_files_does_not_run_in_the_users_folder():
    script = (
        "class Logged(torch.nn.Module):\n    def forward(self, y):\n"
        "        torch.save(y, 'x.npy')\n        return y.exp()\n"
        "x = torch.tensor([1.0, 2.0])\nprint(Logged()(x) - torch.e**x)\n"
    )
    found, before = imported(script), contents()
    assert opdiff.check(found.case, found.targets).verdict == "agree"
    assert contents() == before


def test_what_is_past_the_limit_is_not_copied_and_is_named():
    Path("logs/large.bin").write_bytes(bytes(5000))
    os.rename("x.npy", "logs/x.npy")
    found = imported(f"values = np.load('logs/x.npy')\n{TWO_WAYS}", size_limit=4000)
    assert "ran without logs:" in found.notes[-1]
    with pytest.raises(opdiff.InputError, match=r"large\.bin.* 4,000 bytes \(--size-limit\)"):
        imported(f"values = np.fromfile('logs/large.bin', 'f4')\n{TWO_WAYS}", size_limit=4000)


def test_a_folder_of_too_many_files_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "FILE_LIMIT", 3)
    for number in range(3):
        Path(f"logs/{number}").touch()
    made = copies.Copies("open('logs/run.log')", [Path()], tmp_path / "scratch")
    assert [path.name for path in made.folder.rglob("*")] == ["logs", "run.log"]
    assert made.left_out == [Path("logs").absolute()]


def test_a_side_file_of_the_users_stops_an_import_and_its_own_does_not():
    Path("side.py").write_text(f"import numpy as np, torch\nvalues = np.random.rand(300)\n{TWO_WAYS}")
    command = ["import", "side.py", "-t", TORCH, "--out", "side.toml"]
    assert cli(*command).returncode == 0
    (side_file,) = Path().glob("side.*.npy")
    Path("side.py").write_text(Path("side.py").read_text().replace("300", "400"))
    assert (cli(*command).returncode, np.load(side_file).size) == (0, 400)
    np.save(side_file, np.ones(2))
    before = contents()
    assert_refused(cli(*command), side_file.name)
    assert contents() == before


@pytest.mark.parametrize("name", ["case.toml", "repro.py", "issue.md"])
def test_shrink_refuses_before_it_starts(name):
    Path("logs", name).write_text("mine")
    before = contents()
    assert_refused(cli("shrink", case_file("tiny_values"), *targets(TORCH, NEW), "--out", "logs"), name)
    assert contents() == before


def test_locate_goes_round_the_users_files_and_replaces_its_own():
    def locate(slope):
        models = "net.py:build(0.9)", f"net.py:build({slope})"
        return opdiff.locate(*models, {"x": -np.ones(300, "f")}, [TORCH, TORCH], out="out")[0].case_file

    Path("net.py").write_text(SLOPED)
    assert [locate(0.5), locate(0.4)] == ["act/case.toml"] * 2
    assert "0.4" in Path("out/act/case.toml").read_text()
    Path("out/act/case.toml").write_text("# mine")
    assert (locate(0.3), Path("out/act/case.toml").read_text()) == ("act-2/case.toml", "# mine")
    Path("out/result.opdiff").write_text("mine")
    with pytest.raises(opdiff.InputError, match=r"result\.opdiff exists already"):
        locate(0.3)


def test_a_sweep_leaves_the_users_files_in_its_folder_alone():
    def sweep():
        return opdiff.sweep([TORCH, NEW], "logs", ["prod"], cases=40, budget=0)

    Path("logs/sweep.json").write_text("{}")
    with pytest.raises(opdiff.InputError, match=r"sweep\.json exists already"):
        sweep()
    os.remove("logs/sweep.json")
    with closing(sqlite3.connect("logs/sweep.sqlite")) as database:
        database.execute("CREATE TABLE mine (x)")
    with pytest.raises(opdiff.InputError, match="is no sweep's"):
        sweep()
    os.remove("logs/sweep.sqlite")

    Path("logs/prod-1").mkdir()
    Path("logs/prod-1/issue.md").write_text("mine")
    first = Path("logs", sweep().groups[0].case)
    first.with_name("issue.md").write_text("edited")
    first.unlink()
    assert Path("logs", sweep().groups[0].case).exists()
    kept = Path("logs/prod-1/issue.md"), first.with_name("issue.md")
    assert [path.read_text() for path in kept] == ["mine", "edited"]


def test_one_file_of_the_users_keeps_all_from_being_written():
    output.write_texts(Path("out"), {"a": "1", "b": "1"})
    os.symlink("a", "out/c")
    before = contents()
    with pytest.raises(opdiff.InputError, match="out/c exists already"):
        output.write_texts(Path("out"), {"a": "2", "b": "2", "c": "2"})
    assert contents() == before
    os.rename("out", "moved")
    output.write_texts(Path("moved"), {"a": "3"})
    assert Path("moved/a").read_text() == "3"


def test_live_models_come_back_as_they_were():
    done = with_both_frameworks(ROOT / "tests/live_models.py")
    assert done.returncode == 0, done.stderr
    for framework, found in json.loads(done.stdout).items():
        endings = dict.fromkeys(found, "diverge") | {"error": "InputError"}
        endings |= {name: "KeyboardInterrupt" for name in found if name.startswith("interrupt")}
        endings |= {"lazy": "agree"} if framework == "torch" else {}
        assert found == {name: [ending] for name, ending in endings.items()}, framework
