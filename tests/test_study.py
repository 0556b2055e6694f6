"""What a study concludes from its runs, what ends it, and what its widgets keep."""

import nbformat
import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, TORCH, write_notebook
from nbclient import NotebookClient
from opdiff.analysis.diagnosis import Fault, Run
from opdiff.analysis.facts.reasons import StoredReason
from opdiff.backends.targets import parse_target
from opdiff.core.outcome import Outcome
from opdiff.core.tensors import OUT
from opdiff.formats.findings import MIME_TYPE
from opdiff.notebook import Study
from opdiff.render import report
from opdiff.render.explore import Explorer

CASE = opdiff.call("x", x=[1.0])


def run(name, status="ok", out=(1.0,)):
    """A stand-in, since only the bookkeeping is under test."""
    target = parse_target(name)
    tensors = {OUT: np.float32(out)} if status == "ok" else {}
    return Run(Outcome(target, status, "", tensors, None if status == "skipped" else target.release))


def finding(seen, others, elsewhere=(), **options):
    study = Study({"targets": [NEW]})
    for each in (*seen, *others, *elsewhere):
        study._record.add(each.outcome)
    return study.finding("id", "A claim", seen, [*seen, *others], **options)


@pytest.mark.parametrize(
    ("seen", "others", "expected"),
    [
        ([OLD, NEW], [], (True, "3.3.1", "")),
        ([NEW], [OLD], (True, "3.3.1", "")),
        ([OLD], [NEW], (False, "3.3.1", "")),
        ([OLD], [TORCH], (True, "2.5.0", "3.3.1")),
        (["torch==2.9.0"], [TORCH, NEW], (False, "2.13.0", "")),
        ([TORCH, NEW], [], (True, "2.13.0 and 3.3.1", "")),
        ([], [OLD, NEW], (False, "3.3.1", "")),
        ([f"{OLD}:gpu"], [NEW], (None, "", "")),
        ([f"{OLD}:predictor"], [NEW], (None, "", "")),
    ],
)
def test_whether_it_is_still_a_bug(seen, others, expected):
    found = finding([*map(run, seen)], [*map(run, others)])
    assert (found.live, found.release, found.untried) == expected


def test_a_release_that_was_not_tried_clears_nothing():
    assert finding([run(OLD)], [], elsewhere=[run(NEW)]).live is None
    assert finding([run(OLD)], [run(NEW, "error")]).live is None


def test_a_baseline_is_cleared_only_by_blame():
    new, old = run(NEW), run(OLD)
    fault = Fault(OLD, "gradient", StoredReason(""))
    assert finding([old], [new], result=opdiff.Result(CASE, (new, old))).live is None
    assert finding([old], [new], result=opdiff.Result(CASE, (new, old), (fault,))).live is False
    assert finding([old, new], [], result=opdiff.Result(CASE, (old, new), (fault,))).live is False


def test_a_skipped_gpu_row_leaves_a_gpu_finding_open():
    skipped, ran = run(f"{OLD}:reload:gpu", "skipped"), run(f"{NEW}:reload:gpu")
    assert finding([], [skipped, ran]).status == "not_run"
    assert finding([], [skipped, ran, run(f"{OLD}:reload")]).status == "not_reproduced"


def test_a_rejected_parameter_ends_the_old_study(tmp_path):
    parameters = 'targets: list[str] = ["{}"]'.format
    restart, conclude = "study = start(globals())", "study.finding('id', 'A claim', [], [])"
    cells = [
        *(conclude, parameters("padle"), restart, conclude, "study.finish()"),
        *(parameters("reference"), restart, conclude),
        *(f"{restart}\nop('avg_pool', x=[1.0], kernel_size=0)", conclude),
    ]
    notebook = nbformat.read(write_notebook(tmp_path / "again.ipynb", *cells), 4)
    NotebookClient(notebook, allow_errors=True).execute()
    endings = [cell.outputs[-1] for cell in notebook.cells if cell.source in (conclude, "study.finish()")]
    assert [each.get("ename") for each in endings] == [None, "InputError", "InputError", None, "InputError"]
    assert "did you mean 'paddle'" in endings[1].evalue


def test_exploring_keeps_the_tolerance_and_the_element():
    runs = run(TORCH, out=[0, 0, 0]), run(OLD, out=[0, 5, 1]), run(NEW, out=[7, 0, 0])
    explorer = Explorer(opdiff.Result(CASE, runs), OLD, OUT)
    assert "out[1]" in explorer.reading.value
    before = explorer.image.value
    explorer.index.children[0].value = 2
    assert explorer.image.value != before  # in the same slice, only the mark can have moved
    explorer.atol.value, explorer.target.value = 0.5, NEW
    assert (explorer.atol.value, "out[2]" in explorer.reading.value) == (0.5, True)
    explorer.worst.click()
    assert (explorer.atol.value, "out[0]" in explorer.reading.value) == (0.5, True)


def test_a_gradients_heatmap_gives_the_upstream_gradient():
    result = opdiff.check(opdiff.call("x.prod()", x=[2.0, 1.0, 5.0], grad="x"), [TORCH, NEW])
    flow = result[TORCH]["grad.x"][1] / 10
    assert f"an upstream gradient of {flow:g}" in result.heatmap(tensor="grad.x").description()


FLOODS = {
    "printed": [{"output_type": "stream", "name": "stdout", "text": "<\x1b[31m中\x1b[0m\n" * 10**6}],
    "displayed": [{"output_type": "display_data", "metadata": {}, "data": {"text/plain": "&" * 5000}}] * 1000,
    "a table": [{"output_type": "display_data", "metadata": {}, "data": {"text/html": "<p>row</p>" * 10**6}}],
    "raised": [{"output_type": "error", "ename": "E", "evalue": "x" * 10**7, "traceback": ["x" * 10**7]}],
}


@pytest.mark.parametrize("kind", FLOODS)
def test_a_report_stays_under_3_mb_in_a_flood(kind):
    found = finding([run(NEW)], [])._repr_mimebundle_()
    outputs = [*FLOODS[kind], {"output_type": "display_data", "metadata": {}, "data": found}]
    cell = nbformat.from_dict(nbformat.v4.new_code_cell("flood()") | {"outputs": outputs})
    entry = {"name": "flood", "title": "", "date": "", "parameters": {}, "error": "x" * 10**7}
    html = report.page(nbformat.v4.new_notebook(cells=[cell]), entry, [found[MIME_TYPE]["finding"]])
    assert len(html.encode()) < 3_000_000
    assert ("left out here" in html, html.count("A claim")) == (True, 2)
