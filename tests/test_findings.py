"""Each row of docs/findings.md, on the real releases. The families' folders wait for make test-releases."""

import runpy
from dataclasses import replace

import numpy as np
import opdiff
import pytest
from helpers import ROOT, TORCH
from opdiff.backends.targets import parse_target
from opdiff.core.target import REFERENCE
from opdiff.execution import runner

TABLES = runpy.run_path(ROOT / "docs/tables.py")
EXPORTS = TABLES["export_findings"]()
SHOWN_BY_A_FAULT = {
    "crash": "crash",
    "forward": "gradient",
    "rerun": "nondeterministic",
    "float64": "precision",
    "spelling": "consistency",
}
FINDINGS = [
    pytest.param(
        path, finding, id=path.stem, marks=[] if path.parent == TABLES["CASES"] else pytest.mark.releases
    )
    for path, finding in TABLES["findings"]().items()
]


def test_the_page_follows_the_case_files():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert TABLES["with_findings"](page) == page, "run 'make docs'"


def test_the_support_matrix_follows_its_data():
    page = (ROOT / "docs/support.md").read_text(encoding="utf-8")
    assert TABLES["with_support"](page) == page, "run 'make docs'"


def test_each_export_bug_has_its_script_and_is_counted_under_its_own_project():
    for path, finding in EXPORTS.items():
        assert "opdiff" not in path.with_suffix(".py").read_text(encoding="utf-8").partition("import ")[2]
        counted = EXPORTS[path.with_stem(finding.same_cause_as or path.stem)]
        assert counted.project == finding.project and not counted.same_cause_as


@pytest.mark.releases
@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_each_export_bug_shows_on_its_route_and_is_its_projects(path):
    finding = EXPORTS[path]
    target = parse_target(finding.target)
    result = opdiff.check(path, [target.via("eager"), target])
    assert result.runs[0].outcome.ok
    if finding.fault == "error":
        assert result.runs[1].outcome.status == "error"
    else:
        assert (finding.fault, finding.project) in [(each.kind, each.project) for each in result.at_fault]
    if finding.cured_without:
        cured = replace(result.case, without_passes=(finding.cured_without,))
        assert opdiff.check(cured, [target.via("eager"), target]).verdict == "agree"
    if (newest := parse_target(finding.newest)) != target:
        assert (opdiff.check(path, [newest.via("eager"), newest]).verdict == "agree") == finding.is_fixed


def test_each_case_in_a_family_has_its_row():
    assert set(TABLES["CASES"].glob("*/*.toml")) <= {*TABLES["findings"](), *EXPORTS}


def test_a_shared_cause_is_counted_under_a_row_that_blames_the_same_side():
    found = TABLES["findings"]()
    for finding in (each for each in found.values() if each.same_cause_as):
        counted = found[TABLES["CASES"] / f"{finding.same_cause_as}.toml"]
        assert counted.is_counted and counted.at_fault in (finding.at_fault, "Both")


@pytest.mark.parametrize(("path", "finding"), FINDINGS)
def test_each_finding_has_its_verdict_its_blame_and_its_evidence(path, finding):
    paddle = f"paddle=={finding.release or '3.3.1'}"
    runner.refresh(parse_target(paddle))  # whether a corrupt heap kills a process depends on its past
    result = opdiff.check(path, [TORCH, paddle])
    if finding.evidence != "rerun":  # there the verdict depends on what lay in memory
        assert finding.verdict in [run.verdict for run in result.runs]
    blamed = {"Paddle": {paddle}, "PyTorch": {TORCH}, "Both": {paddle, TORCH}, "–": set()}
    assert {fault.target for fault in result.at_fault} == blamed[finding.at_fault]
    assert finding.fault in ([fault.kind for fault in result.at_fault] or [""])
    if finding.evidence in SHOWN_BY_A_FAULT:
        assert finding.fault == SHOWN_BY_A_FAULT[finding.evidence]
    elif finding.evidence:
        assert finding.at_fault == "Paddle"
        forward = replace(result.case, grad=())
        if finding.own:
            own = opdiff.call(paddle=finding.own, **forward.inputs)
            witness = runner.run(own, parse_target(paddle))
        else:
            witness = runner.run(forward, REFERENCE)
        assert witness.ok, witness.detail
        right, wrong = (run["out"] for run in result.runs)
        assert is_same(witness["out"], right) and not is_same(witness["out"], wrong)


def is_same(a, b):
    if a.shape != b.shape or a.dtype.kind == "i":
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True)
