import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import opdiff
import psutil
import pytest
from opdiff import backends
from opdiff.backends.targets import parse_target
from opdiff.execution import environments
from opdiff.execution.launch import Launch

ROOT = Path(__file__).parents[1]
TORCH, OLD, NEW = "torch==2.13.0", "paddle==2.5.0", "paddle==3.3.1"
KNOWN_RELEASES = {name: backends.framework(name).wheels.releases for name in backends.installable()}
OPDIFF = [sys.executable, "-m", "opdiff"]
HOSTILE = "<script>alert(1)</script> $x$ `a` \"\"\" ''' \\ 中文\n```\nimport os # @someone"


def case_file(name):
    return ROOT / "data/cases" / f"{name}.toml"


def cli(*arguments, cwd=None, **variables):
    command = [*OPDIFF, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=os.environ | variables, timeout=1800
    )


def targets(*names):
    return [word for name in names for word in ("-t", name)]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def assert_refused(done, *words):
    """Exit code 2 and one line of error, which holds these words."""
    lines = [line for line in done.stderr.splitlines() if not line.startswith(("Running ", "Buil", "  "))]
    assert (done.returncode, len(lines)) == (2, 1), done.stderr
    for word in words:
        assert word in lines[0]


def findings_of(folder):
    return {each["id"]: each for each in strict_json((folder / "findings.json").read_text())["findings"]}


def write_notebook(path, *sources, parameters='targets: list[str] = ["reference"]'):
    cells = [
        nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(
            "from opdiff import *\nfrom opdiff.notebook import start\nstudy = start(globals())",
            metadata={"tags": ["inputs"]},
        ),
        *map(nbformat.v4.new_code_cell, sources),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return answer


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_browser():
    return next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)


def recipe(framework, release, gpu=None):
    return backends.framework(framework).wheels.recipe(release, gpu)


def framework_folders(with_runtimes=False):
    """Where PyTorch and Paddle are installed, and with the runtimes what exports to them."""

    def home(name):
        return __import__(name).__file__

    files = (opdiff.inside(x, home, name=x.partition("=")[0]).artifacts["value"] for x in (TORCH, NEW))
    folders = [Path(file).parents[1] for file in files]
    if with_runtimes:
        exports = [backends.route_of(parse_target(f"torch:{name}")).export for name in ("onnx", "openvino")]
        recipes = [Launch.of_runtime(each.runtime, None).source for each in exports]
        for needed in [*recipes, exports[0].exporter("2.13.0", "{}.{}".format(*sys.version_info))]:
            environment, lease = environments.acquire(needed)
            with lease:
                folders.append(environment.site_packages)
    if any(x.parent.name != "python{}.{}".format(*sys.version_info) for x in folders):
        pytest.skip("the frameworks' environments have another Python than this one")
    return folders


def with_both_frameworks(*arguments, cwd=None, with_runtimes=False):
    """Runs Python with opdiff, PyTorch and Paddle in one process, as a notebook with live models has them."""
    folders = framework_folders(with_runtimes)
    launcher = f"import runpy, sys; sys.path += {[*map(str, folders)]}; del sys.argv[0]; "
    launcher += "runpy.run_path(sys.argv[0], None, '__main__')"
    command = [sys.executable, "-c", launcher, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)
