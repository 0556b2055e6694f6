"""A command, or a name of `import opdiff`, loads only the modules that it needs."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import opdiff
import pytest
from helpers import cli

COMMANDS = ("check", "compare", "env", "history", "import", "locate", "new", "report", "shrink", "sweep")
SLOW_PACKAGES = {"matplotlib", "scipy", "nbformat", "papermill", "loky", "ipywidgets", "IPython"}


def loaded_by(*arguments, cwd=None):
    done = cli(*arguments, cwd=cwd, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def parts_of_opdiff(modules):
    return {name.split(".")[1] for name in modules if name.startswith("opdiff.")}


@pytest.mark.parametrize("command", [(), *((each,) for each in COMMANDS)], ids=" ".join)
def test_help_loads_neither_numpy_nor_the_library(command):
    modules = loaded_by(*command, "--help")
    assert parts_of_opdiff(modules) == {"cli", "core"}
    assert not modules & {"numpy", "jinja2", *SLOW_PACKAGES}


def test_compare_loads_nothing_that_runs_a_case(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4.0))
    modules = loaded_by("compare", "a.npy", "a.npy", cwd=tmp_path)
    assert "dumps" in parts_of_opdiff(modules)
    assert not parts_of_opdiff(modules) & {"api", "execution", "importing", "models", "repro", "sweeps"}
    assert not modules & SLOW_PACKAGES


def test_check_loads_no_other_way_in(tmp_path):
    (tmp_path / "case.toml").write_text('call.reference = "x"\ninputs.x.data = [1.0]\n')
    modules = loaded_by("check", "case.toml", "-t", "reference", "-t", "reference", cwd=tmp_path)
    assert "execution" in parts_of_opdiff(modules)
    assert not parts_of_opdiff(modules) & {"dumps", "importing", "models", "studies", "suite", "sweeps"}
    assert not modules & SLOW_PACKAGES


def test_every_name_is_listed_before_it_is_loaded():
    script = "import sys, opdiff; assert {*opdiff.__all__} <= {*dir(opdiff)} and 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(opdiff, "chek")


def test_a_type_checker_sees_each_name_where_it_is_loaded_from():
    nodes = ast.walk(ast.parse(Path(opdiff.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
    homes = {alias.name: node.module for node in imports for alias in node.names}
    assert sorted(homes) == sorted(opdiff.__all__)
    for name, module in homes.items():
        assert getattr(opdiff, name) is getattr(sys.modules[f"opdiff.{module}"], name)
