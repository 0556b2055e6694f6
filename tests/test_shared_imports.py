"""Workers that are forks of one shared import are as separate, and as mortal, as any others."""

import opdiff
import psutil
import pytest
from helpers import is_alive, wait_until
from opdiff.backends.targets import parse_target
from opdiff.execution import pool, runner, sharing
from opdiff.execution.launch import Launch

REFERENCE = parse_target("reference")


@pytest.fixture
def shared(tmp_path_factory, monkeypatch):
    pool.stop_all()
    with sharing.offered(folder := tmp_path_factory.mktemp("s")) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield folder
    pool.stop_all()


def whereabouts():
    import os
    import tempfile

    return [os.getppid(), tempfile.gettempdir()]


def ask():
    supervisor, scratch = opdiff.inside(REFERENCE, whereabouts).artifacts["value"]
    return psutil.Process(supervisor), scratch


def test_a_worker_that_dies_or_hangs_is_forked_again(shared):
    first, scratch = ask()
    importer = first.parent()
    assert "shared" in importer.cmdline()
    endings = {"import ctypes\nctypes.string_at(0)": "crash", "import time\ntime.sleep(600)": "timeout"}
    for call, status in endings.items():
        assert runner.run(opdiff.call(reference=call, x=[1]), REFERENCE, timeout=1).status == status
    second, other_scratch = ask()
    assert (is_alive(first), second.parent(), other_scratch == scratch) == (False, importer, False)


def test_the_import_ends_with_the_command_that_offered_it(tmp_path_factory, monkeypatch):
    pool.stop_all()
    with sharing.offered(tmp_path_factory.mktemp("s")) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        importer = ask()[0].parent()
    wait_until(lambda: not is_alive(importer), 30)
    pool.stop_all()


def test_a_build_that_does_not_import_still_says_why(shared, tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('a broken build')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    outcome = opdiff.run(opdiff.call(reference="x", x=[1]), REFERENCE)
    assert (outcome.status, "a broken build" in outcome.detail) == ("skipped", True)


@pytest.mark.parametrize(
    ("release", "own_worker"),
    [("2.5.0", []), ("2.6.2", ["pir"]), ("3.0.0", ["legacy"]), ("3.3.1", ["legacy"])],
)
def test_only_an_executor_that_is_not_the_default_needs_its_own_import(release, own_worker):
    eager = parse_target(f"paddle=={release}")
    assert [
        each for each in ("legacy", "pir") if Launch.of(eager.via(each)) != Launch.of(eager)
    ] == own_worker
