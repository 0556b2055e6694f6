"""`opdiff record` only watches, and its file can be trusted as far as it says."""

import json
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import opdiff
import psutil
import pytest
from helpers import OPDIFF, assert_refused, cli, framework_folders, is_alive, wait_until
from opdiff.programs.recording import Recording
from opdiff.worker import packing
from opdiff.worker.recording import stream
from opdiff.worker.tracing.spelling import Named

WATCHED = """
import multiprocessing, os, random, sys, threading, weakref
import numpy as np, torch
from torch.nn.functional import gelu

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act = torch.nn.Linear(4, 4), gelu

    def forward(self, x):
        assert self.act is torch.nn.functional.gelu
        return torch.nn.functional.dropout(self.act(self.first(x))) + torch.rand(4)

def is_freed():
    model = torch.nn.Sequential(torch.nn.PReLU())
    weight = weakref.ref(model[0].weight)
    model(torch.ones(1))
    del model
    return weight() is None

def in_child():
    torch.nn.Conv1d(1, 1, 2)(torch.ones(1, 1, 3))

torch.set_num_threads(1), torch.manual_seed(0), random.seed(0), np.random.seed(0)
net = Net()
for _ in range(4):
    print(net(torch.ones(2, 4)).sum().item())
thread = threading.Thread(target=lambda: print(torch.nn.Linear(3, 1)(torch.ones(3)).item()))
thread.start(), thread.join()
child = multiprocessing.get_context("fork").Process(target=in_child)
child.start(), child.join()
print(torch.jit.script(net.first)(torch.ones(4)).tolist(), torch.fx.symbolic_trace(net.first).code)
print(is_freed())
print(torch.rand(1).item(), random.random(), np.random.rand(), sys.path, sorted(os.listdir("/proc/self/fd")))
torch.nn.Sequential(torch.nn.Bilinear(2, 2, 1))(torch.ones(2))
"""


@pytest.fixture(scope="module")
def with_torch():
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(framework_folders()[0])]))
    return {"PYTHONPATH": path, "SECRET_TOKEN": "hunter2-hunter2"}


def record(folder, source, *options, **variables):
    (folder / "program.py").write_text(source)
    command = "record", "--out", "a.opdiff", *options, "--", sys.executable, "program.py"
    return cli(*command, cwd=folder, **variables)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, with_torch):
    folder = tmp_path_factory.mktemp("watched")
    return folder / "a.opdiff", record(folder, WATCHED, "--calls", "3", **with_torch)


def test_the_program_does_what_it_does_alone(watched, with_torch):
    path, done = watched
    alone = subprocess.run(
        [sys.executable, "program.py"],
        cwd=path.parent,
        env=os.environ | with_torch,
        capture_output=True,
        text=True,
    )
    own, _, said = done.stderr.rpartition("opdiff: ")
    assert "TypeError" in alone.stderr
    assert (done.stdout, own, done.returncode) == (alone.stdout, alone.stderr, 1)
    assert "a.opdiff" in said and " kB" in said and "weights and data" in said
    assert sorted(each.name for each in path.parent.iterdir()) == ["a.opdiff", "program.py"]


def test_it_holds_the_first_calls_of_each_model_in_every_thread_and_process(watched):
    recording = Recording(watched[0])
    counts = [(model.name, len(model.calls)) for model in recording.models]
    assert counts == [
        ("Net", 3),
        ("Linear", 1),
        ("Conv1d", 1),
        ("RecursiveScriptModule", 1),
        ("Sequential", 1),
        ("Sequential", 1),
    ]
    first = recording.calls[0]
    printed = float(watched[1].stdout.split()[0])
    assert first.outputs()[""].sum() == pytest.approx(printed) and (first.inputs()["x"] == 1).all()
    assert [each.name.rpartition(".")[2] for each in first.trace.function_calls][:3] == [
        "linear",
        "gelu",
        "dropout",
    ]
    assert (first.origin.source, first.origin.device) == ("program.py:28", "cpu")
    assert first.origin.version.startswith("2.13.0") and first.trace.layers["first"].training
    assert "TypeError" in recording.calls[-1].about.failure and recording.exit_code == 1


def test_it_is_private_and_stores_equal_tensors_once(watched):
    content = watched[0].read_bytes()
    assert stat.S_IMODE(watched[0].stat().st_mode) == 0o600
    assert b"hunter2" not in content and b"SECRET" not in content
    recording = Recording(watched[0])
    assert content.count(recording[recording.calls[0].weights["first.weight"]].tobytes()) == 1


def test_a_cut_or_damaged_file_gets_one_line(watched, tmp_path):
    whole, path = watched[0].read_bytes(), tmp_path / "b.opdiff"
    generator = np.random.default_rng(0)
    for length in [0, 5, 20, 40, len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(opdiff.InputError, match=r"b.opdiff: is (cut off|empty)"):
            opdiff.locate(path)
    for position in generator.integers(len(stream.MAGIC) + 13, len(whole), 50):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        with pytest.raises(opdiff.InputError, match=r"b.opdiff: is damaged"):
            opdiff.locate(path, watched[0])
    path.write_bytes(stream.MAGIC + b"\2" + whole[len(stream.MAGIC) + 1 :])
    assert_refused(cli("locate", path), "format 2", "upgrade")
    path.write_bytes(whole + b"E" + bytes(7))  # as after a kill in the middle of a frame
    assert len(Recording(path).calls) == 8


def rewritten(source, path, change):
    """A recording that no recorder wrote, with sound digests."""
    file = Recording(source).file
    stream.create(str(path))
    writer = stream.Writer(str(path), 1 << 30)
    with open(source, "rb") as opened:
        for position, frame in enumerate(stream.frames(opened, file.size)):
            if frame.kind == stream.DATA:
                writer.add_data(os.pread(opened.fileno(), frame.size, frame.start))
            else:
                event = file.event(position)
                if event["kind"] == "called" and event["call"].name == "Net":
                    event["call"] = change(event["call"])
                writer.add_event(json.dumps(packing.packed(event)).encode())
    return path


def test_a_replay_runs_nothing_but_listed_functions(watched, tmp_path):
    written = tmp_path / "written"

    def with_other_calls(call):
        linear, gelu, *rest = call.trace.function_calls
        saving = gelu._replace(name="torch.save", arguments={**gelu.arguments, "1": str(written)})
        text = Named(f"open({str(written)!r}, 'w')")
        calls = [linear._replace(arguments={**linear.arguments, "2": text}), saving, *rest]
        layers = {path: x._replace(constructor=text.source) for path, x in call.trace.layers.items()}
        return call._replace(trace=call.trace._replace(function_calls=calls, layers=layers))

    path = rewritten(watched[0], tmp_path / "b.opdiff", with_other_calls)
    assert "open(" not in repr(Recording(path).calls[0].trace)
    assert any("torch.save in Net" in reason for reason in opdiff.locate(path).not_run)
    assert not written.exists()
    assert [Recording(each).calls[0].about.is_closed for each in (watched[0], path)] == [True, False]
    for change in ({"files": {"../model.onnx": "0" * 40}}, {"inputs": {"x": 3}}, {"origin": None}):
        path.unlink()
        with pytest.raises(opdiff.InputError, match="no recorder writes"):
            opdiff.locate(rewritten(watched[0], path, lambda call, change=change: call._replace(**change)))


def test_the_size_limit_a_failure_of_the_recorder_and_a_crash_leave_what_came_before(tmp_path, with_torch):
    source = """
import os, signal, torch
class Odd(torch.nn.Linear):
    def named_modules(self, *args, **kwargs):
        raise ValueError("not today")
class Dies(torch.nn.Linear):
    def forward(self, x):
        if os.environ["END"] == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().forward(torch.ones(9000, 2))
print(Odd(2, 1)(torch.ones(2)).shape, torch.nn.Linear(2, 1)(torch.ones(2)).shape, flush=True)
print(Dies(2, 1)(torch.ones(2)).shape)
"""
    done = record(tmp_path, source, "--size-limit", "50kB", END="well", **with_torch)
    assert done.returncode == 0 and done.stdout.count("torch.Size") == 3
    assert "size limit" in done.stderr and "not today" in done.stderr
    assert (tmp_path / "a.opdiff").stat().st_size <= 50_000
    located = opdiff.locate(tmp_path / "a.opdiff", tmp_path / "a.opdiff")
    assert located.verdict == "incomplete"
    assert all(words in " ".join(located.not_run) for words in ("size limit", "not today", "call 0 of Dies"))

    assert record(tmp_path, source, END="crash", **with_torch).returncode == -signal.SIGSEGV
    last = (recording := Recording(tmp_path / "a.opdiff")).calls[-1]
    assert (last.about.name, last.has_returned, recording.crash) == ("Dies", False, "SIGSEGV")
    assert last.inputs()["x"].tolist() == [1, 1]


def test_the_exit_code_the_input_and_the_programs_own_sitecustomize_pass_through(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("WORD = 'own'")
    source = (
        "import sys, sitecustomize; print(sitecustomize.WORD, input(), sys.argv[1:], 'numpy' in sys.modules)"
    )
    command = [
        "record",
        "--out",
        "a.opdiff",
        "--",
        sys.executable,
        "-c",
        f"{source}; exit(77)",
        "--help",
        "--",
    ]
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")]))
    }
    done = subprocess.run(
        [*OPDIFF, *command], input="typed", cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (77, "own typed ['--help', '--'] False\n")
    assert len(done.stderr.splitlines()) == 1 and "ran no model" in done.stderr
    assert_refused(cli("locate", "a.opdiff", cwd=tmp_path), "a.opdiff", "ran no model")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(tmp_path, send):
    source = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
print("ready", flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGTERM]) == signal.SIGINT:
    print("interrupted", flush=True)
sys.exit(9)
"""
    command = [*OPDIFF, "record", "--out", "a.opdiff", "--", sys.executable, "-c", source]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        assert run.stdout.readline() == "ready\n"
        send(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "interrupted\n"
        run.terminate()
        assert (run.stdout.read(), run.wait()) == ("", 9)


def test_killing_opdiff_kills_the_program(tmp_path):
    command = [*OPDIFF, "record", "--out", "a.opdiff", "--", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        children = psutil.Process(run.pid).children()
        run.kill()
    wait_until(lambda: not any(map(is_alive, children)))


def test_bad_commands_lose_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    stream.create(str(tmp_path / "a.opdiff"))
    assert_refused(cli("record", "--out", "notes.txt", "--", "true", cwd=tmp_path), "is no recording")
    assert_refused(cli("record", "--out", "a.opdiff", "--", "infer.py", cwd=tmp_path), "python infer.py")
    assert_refused(cli("record", "--out", "a.opdiff", cwd=tmp_path), "give the command")
    assert_refused(cli("record", "--out", "a.opdiff", "--calls", "0", "true", cwd=tmp_path), "--calls")
    assert (tmp_path / "notes.txt").read_text() == "mine" and stream.is_recording(tmp_path / "a.opdiff")
