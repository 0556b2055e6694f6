import os
import re
import subprocess
import sys
import zipfile
from collections import Counter

from helpers import ROOT, findings_of


def test_the_wheel_runs_the_shipped_notebooks_in_an_empty_folder(tmp_path):
    """With no framework among the targets, every finding must also say that it was not run."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    script = "from opdiff import cli; from opdiff.suite import plan; print(plan.SHIPPED); cli.main()"
    command = [sys.executable, "-c", script, "report", "-p", "targets", "reference"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path / "empty", env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site/opdiff/notebooks"))
    assert [finding["status"] for finding in findings_of(tmp_path / "empty/reports").values()] == [
        "not_run"
    ] * 16


def test_one_name_is_one_class():
    """A fact is saved under the name of its class, and a reader should not have to ask which one is meant."""
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "lib").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", source))
    assert [name for name, count in names.items() if count > 1] == []
