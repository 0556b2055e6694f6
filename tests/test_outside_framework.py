"""A framework is one record and one adapter: `tests/outside/` adds one without a change to the package."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, TORCH, cli, strict_json, targets

OUTSIDE = ROOT / "tests/outside"
HALVES = [0.5, 1.5, 2.5]
TO_EVEN, AWAY_FROM_ZERO = [0.0, 2.0, 2.0], [1.0, 2.0, 3.0]


@pytest.fixture
def variables(tmp_path):
    """As if a distribution with the entry point were installed."""
    record = tmp_path / "site/tiny-0.1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny\nVersion: 0.1\n")
    (record / "entry_points.txt").write_text("[opdiff.frameworks]\ntiny = tiny_record:FRAMEWORK\n")
    folders = [str(record.parent), str(OUTSIDE), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture
def opdiff(tmp_path, variables):
    return lambda *arguments: cli(*arguments, cwd=tmp_path, **variables)


def test_it_is_checked_blamed_and_reproduced(tmp_path, opdiff, variables):
    (tmp_path / "case.toml").write_text(
        f'inputs.x.data = {HALVES}\n[call]\ntiny = "tiny.cumsum(x)"\nreference = "np.cumsum(x)"\n'
    )
    checked = strict_json(opdiff("check", "case.toml", *targets("reference", "tiny"), "--json").stdout)
    assert [(x["target"], x["function"]) for x in checked["at_fault"]] == [("tiny", "tiny.cumsum")]

    done = opdiff("shrink", "case.toml", *targets("reference", "tiny"), "--out", "report")
    assert "https://example.org/tiny/issues" in done.stdout + (tmp_path / "report/issue.md").read_text()
    command = [sys.executable, "report/repro.py"]
    printed = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    sections = [each for each in printed.stdout.split("--- ") if each]
    assert [each.split(",")[0] for each in sections] == ["reference", "tiny"], printed.stderr
    assert sections[0].split("\n")[1:] != sections[1].split("\n")[1:]


def test_its_models_are_located(tmp_path, opdiff):
    np.save(tmp_path / "x.npy", np.random.RandomState(1).normal(size=(6, 4)).astype("float32"))

    def locate(arguments):
        models = (f"{OUTSIDE}/tiny_port.py:{name}" for name in ("original", f"ported({arguments})"))
        done = opdiff(
            "locate", *models, "-i", "x=x.npy", *targets(TORCH, "tiny"), "--json", "--out", "places"
        )
        return strict_json(done.stdout)

    assert locate("")["verdict"] == "agree"
    layer, own_code = locate("slope=0.1, scale=0.25")["places"]
    assert (layer["layer"], layer["hints"]) == (
        "act",
        ["negative_slope=0.1, where the baseline has negative_slope=0.2"],
    )
    assert (own_code["layer"], own_code["function"]) == ("", "tiny.Tensor.__mul__")
    line = (OUTSIDE / "tiny_port.py").read_text().splitlines()[int(own_code["source"].rpartition(":")[2]) - 1]
    assert "* scale" in line
    for place in (layer, own_code):
        done = opdiff("check", f"places/{place['case']}", *targets(TORCH, "tiny"), "--json")
        (_, run) = strict_json(done.stdout)["runs"]
        assert run["tensors"]["out"]["verdict"] == "value"


def test_its_scripts_are_imported(tmp_path, opdiff):
    (tmp_path / "script.py").write_text(
        f"import numpy as np, tiny, torch\nvalues = np.array({HALVES}, 'float32')\n"
        "a = torch.round(torch.tensor(values))\nb = tiny.round(tiny.tensor(values))\n"
        "print(np.allclose(a.numpy(), b.numpy()))\n"
    )
    done = opdiff("import", "script.py", "--out", "case.toml", "-t", TORCH)
    assert done.returncode == 0, done.stderr
    _, run = strict_json(opdiff("check", "case.toml", *targets(TORCH, "tiny"), "--json").stdout)["runs"]
    differing = sum(a != b for a, b in zip(TO_EVEN, AWAY_FROM_ZERO, strict=True))
    assert (run["target"], run["tensors"]["out"]["mismatched"]) == ("tiny", differing)
