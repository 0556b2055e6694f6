"""Large and odd inputs, and exit codes that never pass a failure off as a verdict."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import opdiff
import pytest
from helpers import OPDIFF, targets
from opdiff import api, cli
from opdiff.backends.targets import parse_target
from opdiff.models.request import given
from opdiff.models.request import inputs as model_inputs
from opdiff.notebook.parameters import coerce
from opdiff.sweeps import executors, tasks

TWICE = targets("reference", "reference")


@pytest.fixture
def case(tmp_path):
    (tmp_path / "case.toml").write_text('call.reference = "x"\n[inputs]\nx = { data = [1.0] }')
    return tmp_path / "case.toml"


def test_an_archive_is_opened_once_however_many_arrays_it_has(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "many.npz", **{f"k{n}": [n] for n in range(30)})
    inputs = "".join(f'k{n} = {{ file = "many.npz", key = "k{n}" }}\n' for n in range(30))
    (tmp_path / "case.toml").write_text(f'call.reference = "k0"\n[inputs]\n{inputs}')
    opened, start = [], zipfile.ZipFile.__init__
    monkeypatch.setattr(zipfile.ZipFile, "__init__", lambda *a: opened.append(start(*a)))
    for arrays in (opdiff.load(tmp_path / "case.toml").inputs, model_inputs.read([str(path)])):
        assert [x.item() for x in arrays.values()] == list(range(30))
    assert len(opened) == 2


def test_text_in_an_archive_of_inputs_is_left_out_by_name(tmp_path, capsys):
    np.savez(path := tmp_path / "inputs.npz", x=np.ones(2), prompt="a cat")
    assert list(model_inputs.read([str(path)])) == ["x"]
    assert "prompt" in capsys.readouterr().err
    with pytest.raises(opdiff.InputError, match="prompt: expected numbers"):
        model_inputs.read([f"prompt={path}"])


def test_the_arrays_of_an_archive_count_together_before_any_is_read(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "inputs.npz", x=np.ones(100), y=np.ones(100))
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(opdiff.InputError, match="1,600 bytes is past the size limit"):
        model_inputs.read([str(path)], size_limit=1000)


def test_an_array_of_rank_40_is_refused(tmp_path):
    np.save(path := tmp_path / "deep.npy", x := np.ones([1] * 38 + [2, 2]))
    for read in (
        lambda: opdiff.compare(path, path),
        lambda: opdiff.compare(x, 2 * x),
        lambda: model_inputs.read([str(path)]),
    ):
        with pytest.raises(opdiff.InputError, match="40 dimensions"):
            read()


@pytest.mark.parametrize("text", ["+".join("1" * 50_000), "-" * 50_000 + "1"], ids=["long", "deep"])
def test_a_very_long_expression_in_an_option_is_refused(text):
    with pytest.raises(opdiff.InputError, match="must be literals"):
        given.read_model(f"models:build({text})")
    with pytest.raises(opdiff.InputError, match="expected int"):
        coerce("seed", text, "int")


@pytest.mark.parametrize(
    ("options", "failure", "code"),
    [
        (["--bisect-run"], None, 0),
        (["--bisect-run", "--timeot", "5"], None, 128),
        (["--bisect-rn"], None, 128),
        (["--bisect-run", "--timeout", "soon"], None, 128),
        (["--bisect-run"], KeyError("ours"), 128),
        (["--bisect-run"], opdiff.core.errors.Unavailable("no build"), 125),
        (["--timeot", "5"], None, 2),
        ([], BrokenPipeError(32, "to a worker"), 4),
    ],
)
def test_only_a_divergence_marks_a_commit_bad(case, monkeypatch, capfd, options, failure, code):
    def fail(*arguments):
        raise failure

    if failure:
        monkeypatch.setattr(api, "check", fail)
    monkeypatch.setattr(sys, "argv", ["opdiff", "check", str(case), *TWICE, *options])
    monkeypatch.setattr(cli.signal, "signal", lambda *arguments: None)
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, getattr(sys, name))  # to be put back
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert (ended.value.code, len(capfd.readouterr().err.splitlines())) == (code, min(code, 1))


def test_a_closed_pipe_is_no_verdict_and_costs_no_file(case):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*OPDIFF, "check", case, *TWICE, "--save", saved := case.with_name("saved")]
    with open(writer, "wb") as closed:
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr, opdiff.load(saved).verdict) == (141, "", "agree")


def test_a_dask_scheduler_that_goes_away_is_one_line():
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = tasks.Options((parse_target("reference"),), 0, False, 60)
    with (
        distributed.LocalCluster(
            0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
        ) as cluster,
        executors.started(1, cluster.scheduler_address) as executor,
    ):

        def items():
            yield options.targets[0]
            cluster.close()

        with pytest.raises(opdiff.InputError, match="stopped answering"):
            list(executor.map(tasks.probe, options, items()))
