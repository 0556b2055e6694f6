"""A live kernel: what a failed cell does to the others, the line of progress, and an interrupt."""

import re

import nbformat
import pytest
from helpers import ROOT
from kernels import Kernel
from opdiff.notebook.freshness import names_in

PARAMETERS = 'targets: list[str] = ["reference"]\nscale: float = {}'
INPUTS = "import time\nfrom opdiff.notebook import counted, start\nstudy = start(globals())\nx = 1 / scale"
CELLS = {
    "parameters": PARAMETERS.format(1),
    "inputs": INPUTS,
    "experiment": "result = [x + 1]",
    "derived": "def twice():\n    return 2 * result[0]\nrows = [twice() for _ in 'a']",
    "shown": "rows",
    "unrelated": "result2 = x\nresult2",
}


@pytest.fixture(scope="module")
def started():
    with Kernel() as kernel:
        yield kernel


@pytest.fixture(params=[True, False], ids=["with cell ids", "without"])
def kernel(started, request):
    started.sends_ids = request.param
    for name, source in CELLS.items():
        assert not started.run(source, name).error
    assert [name for name in CELLS if started.cells[name].status] == []
    return started


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("result = [x + y]", "NameError"),
        ("result = [x +", "SyntaxError"),
        ("%%time\nresult = y", "NameError"),
    ],
)
def test_a_failed_cell_marks_and_then_refuses_all_that_comes_from_it(kernel, broken, cause):
    number = kernel.run(broken, "experiment").number
    assert re.match(
        rf"Stale: .*'rows' .* cell \[{number}\], which failed \({cause}", kernel.cells["shown"].status
    )
    assert kernel.cells["unrelated"].status == ""
    refused = kernel.run("rows", "shown")
    assert (refused.text, len(refused.error), f"cell [{number}]" in refused.error[0]) == ("", 1, True)
    assert kernel.run(CELLS["unrelated"], "unrelated").text == "1.0"

    kernel.run("result = [x + 2]", "experiment")
    skipping = kernel.run("rows", "shown")
    assert (skipping.text, skipping.status.startswith("Stale")) == ("[4.0]", True)
    kernel.run(CELLS["derived"], "derived")
    mended = kernel.run("rows", "shown")
    assert (mended.text, mended.status) == ("[6.0]", "")


@pytest.mark.parametrize("value", ["0", "'large'", "oops", "1 +"])
def test_a_bad_parameter_ends_the_study(kernel, value):
    kernel.run(PARAMETERS.format(value), "parameters")
    assert kernel.cells["shown"].status.startswith("Stale") or not kernel.sends_ids
    assert kernel.run(INPUTS, "inputs").error
    for source in ("rows", "study.finish()"):
        assert kernel.run(source).error[0].startswith("InputError: not run")


def test_a_mistake_in_a_cell_of_ones_own_costs_nothing(kernel):
    assert kernel.run("half = rows[0] / 2\nrows.nothing", "own").error
    assert kernel.run("half").text == "2.0"
    assert [name for name in CELLS if kernel.cells[name].status] == []


@pytest.mark.parametrize("kernel", [True], indirect=True)
def test_a_slow_cell_shows_its_progress_and_an_interrupt_gives_one_line(kernel):
    source = "y = 1\nresult = [time.sleep(0.05) for _ in counted(range(9000), 'naps')]"
    cell = kernel.run(source, "experiment", interrupt_at=r"\d+ s · \d+ of 9,000 naps · step 2 of 2: result")
    assert (cell.status, cell.text, len(cell.error)) == ("", "", 1)
    assert cell.error[0].startswith("Interrupted")
    assert "which was interrupted" in kernel.run("rows").error[0]


@pytest.mark.parametrize(
    ("source", "read", "assigned"),
    [
        ("a = b\nc = a", "b", "a c"),
        ("a = f(a)", "a f", "a"),
        ("import np\nfrom m import g\nfor a in b:\n    g(np, a)", "b", "a"),
        ("[a for a in b if c]", "b c", ""),
        ("def f(a):\n    return lambda: a + b + c\nc = 1", "b", "c f"),
        ("a, b = f(\n    key=1\nc: int = 2", "", "a b c"),
    ],
)
def test_the_names_that_a_cell_uses(source, read, assigned):
    assert names_in(source) == (set(read.split()), set(assigned.split()))


def test_a_run_from_top_to_bottom_may_use_a_name_twice(kernel):
    for name, source in {"first": "y = x", "its output": "y", "second": "y = -x"}.items():
        kernel.run(source, name)
    assert kernel.cells["its output"].status == ""


def run_all(kernel, path, old="", new=""):
    """Runs each cell, also after a failure, as Shift-Enter does."""
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    return [kernel.run(cell.source.replace(old, new) if old else cell.source, cell.id) for cell in cells]


@pytest.mark.releases
@pytest.mark.parametrize(
    "path",
    [each for each in sorted(ROOT.glob("notebooks/*.ipynb")) if each.stem != "sweep"],
    ids=lambda x: x.stem,
)
def test_a_shipped_notebook_shows_nothing_of_a_run_whose_parameters_have_since_failed(path, tmp_path):
    with Kernel(cwd=tmp_path) as kernel:
        first = run_all(kernel, path, 'gpu: str = "auto"', 'gpu: str = "never"')
        assert [(cell.error, cell.status) for cell in first if cell.error or cell.status] == []
        slow = [
            cell for cell in first if cell.seconds > 3 and cell is not first[1]
        ]  # that one imports opdiff
        assert all(re.search(r"\d of \d", " ".join(cell.statuses)) for cell in slow)
        kernel.run("timeout = nothing", "a slip")
        assert all(cell.status.startswith("Stale") for cell in first[2:] if cell.outputs)
        again = run_all(kernel, path, "timeout: float = ", "timeout: float = -")
        assert "timeout" in again[1].error[0]
        assert [cell.text for cell in again[2:] if cell.outputs] == []
