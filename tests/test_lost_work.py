"""Reports never cost a file that was there before, and a profile runs what it says."""

import errno
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import opdiff
import pytest
from helpers import write_notebook
from opdiff import suite
from opdiff.suite import execute, plan


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """What a notebook computes plays no part here, so no kernel is started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(execute, "_run", lambda run, *_: execute.Executed(run.notebook, "", 0))
    for name in ("mine", "other"):
        write_notebook(tmp_path / f"{name}.ipynb", parameters="seed: int = 0\nnote: str = ''")


def report(name, out="reports", **parameters):
    return suite.publish(plan.make([name], "default", parameters), Path(out), 1, None, whole=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_nothing_changes(message, *arguments, **parameters):
    before = contents()
    with pytest.raises(opdiff.InputError, match=message):
        report(*arguments, **parameters)
    assert contents() == before


def runs_of(profile):
    Path("profile.yaml").write_text(profile)
    return {run.name: run.values for run in plan.make(["mine"], "profile.yaml", {})}


def test_two_reports_at_once_are_both_listed(monkeypatch):
    both_have_read, index = threading.Barrier(2), suite.pages.index

    def wait_for_the_other(document):
        """Under the lock the other never comes."""
        try:
            both_have_read.wait(timeout=1)
        except threading.BrokenBarrierError:
            both_have_read.abort()
        return index(document)

    monkeypatch.setattr(
        execute, "run_all", lambda runs, workers, finish: [finish(runs[0], execute._run(runs[0]))]
    )
    monkeypatch.setattr(suite.pages, "index", wait_for_the_other)
    with ThreadPoolExecutor() as threads:
        list(threads.map(report, ["mine", "other"]))
    listed = json.loads(Path("reports/findings.json").read_text())["reports"]
    assert sorted(each["name"] for each in listed) == ["mine", "other"]
    assert all(f"{name}.html" in Path("reports/index.html").read_text() for name in ("mine", "other"))


def test_a_report_never_overwrites_its_source():
    assert_nothing_changes("its own source", "mine.ipynb", ".")
    report("mine")
    assert_nothing_changes("its own source", "reports/mine.ipynb")


@pytest.mark.parametrize("name", ["index.html", "mine.html", "mine.ipynb"])
def test_a_report_never_overwrites_somebodys_file(name):
    report("mine")
    shutil.copy("other.ipynb", f"reports/{name}")
    assert_nothing_changes(f"{name}: is no report", "mine")


def test_a_shipped_notebook_is_run_again_beside_its_report():
    report("template", ".")
    assert [each["parameters"] for each in report("template", ".", timeout="7")["reports"]] == [
        {"timeout": 7}
    ]


def test_cut_off_findings_are_refused_and_kept():
    report("mine")
    (listing := Path("reports/findings.json")).write_text(listing.read_text()[:60])
    assert_nothing_changes("findings.json: is cut off", "other")
    listing.unlink()
    assert len(report("mine")["reports"]) == 1


@pytest.mark.parametrize("room", range(4))
def test_a_full_disk_leaves_the_old_report_whole(monkeypatch, room):
    report("mine")
    write, written = Path.write_text, []

    def filling(path, text, **options):
        written.extend([path] if path.parent.name == "reports" else [])
        write(path, text, **options)
        if len(written) > room:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", filling)
    assert_nothing_changes("No space left", "mine", seed="5")


@pytest.mark.parametrize(
    ("profile", "values"),
    [
        ("seed: 010", {"seed": 10}),
        ("seed: 09", {"seed": 9}),
        ("seed: '010'", {"seed": 10}),
        ("note: 1:30", {"note": "1:30"}),
        ("note: 2024-01-01", {"note": "2024-01-01"}),
        ("<<: {seed: 1, note: a}\nseed: 2", {"seed": 2, "note": "a"}),
    ],
)
def test_a_profile_means_what_it_shows(profile, values):
    assert runs_of(profile) == {"mine": values}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("runs:\n  a: {seed: 1}\n  a: {seed: 2}", r"line 3: 'a' is given twice \(first on line 2\)"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("runs: {1: {}, '1': {}}", "the same name"),
        ("runs: [{name: a}, {name: a}]", "the same name"),
        ("seed: 1\nmatrix: {seed: [2, 3]}", "both by itself and in the matrix"),
        ("runs: {a: {notebook: [mine, other]}}", "a: notebook: expected one name"),
        ("seed: &a [*a]", "holds itself"),
        (f"matrix: {{seed: {list(range(40))}, note: {list(range(40))}}}", "over 1,000 runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_profile_that_would_lose_a_run_is_refused(profile, message):
    with pytest.raises(opdiff.InputError, match=message):
        runs_of(profile)


def test_long_names_fit_a_file_and_stay_apart():
    names = runs_of(f"runs:\n  {'池' * 60}:\nnote: [{'化' * 60}a, {'化' * 60}b]")
    assert [len(name.encode()) < 240 for name in names] == [True, True]
