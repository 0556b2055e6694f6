# ruff: noqa: F821  (paddle exists where the function runs)
"""A worker's death is a result, and no process outlives opdiff."""

import signal
import subprocess
import sys

import opdiff
import psutil
import pytest
from helpers import NEW, OLD, OPDIFF, TORCH, case_file, is_alive, targets, wait_until

FINE = opdiff.call("x + 1", x=[1])


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("import ctypes\nctypes.string_at(0)", "crash"),
        ("import os\nos.abort()", "crash"),
        ("import os\nos.kill(os.getpid(), 9)", "crash"),
        ("import time\ntime.sleep(600)", "timeout"),
        ("import sys\nsys.exit(0)", "error"),
    ],
)
def test_a_death_is_a_row_and_the_next_call_works(call, status):
    opdiff.run(FINE, TORCH)
    result = opdiff.check(opdiff.call(torch="x", paddle=call, x=[1]), [TORCH, NEW], timeout=2)
    assert (result[NEW].outcome.status, result.at_fault, result.exit_code) == (status, (), 1)
    assert opdiff.run(FINE, NEW)["out"].tolist() == [2]


def test_a_fault_that_a_fresh_worker_does_not_repeat_blames_nobody(tmp_path):
    mark = f"pathlib.Path({str(tmp_path / 'first')!r})"
    in_one_process = (
        f"import os, pathlib\nif not {mark}.exists():\n    {mark}.write_text(str(os.getpid()))\n"
        f"x + (x < 0) * ({mark}.read_text() == str(os.getpid()))"
    )
    result = opdiff.check(opdiff.call(torch="x * 1", reference=in_one_process, x=[-1]), ["reference", TORCH])
    assert result.at_fault == ()
    assert "only one of two runs" in repr(result)


def test_printing_does_not_disturb_the_answer():
    assert opdiff.run(opdiff.call("print('x' * 10**6)\nx", x=[7]), NEW)["out"].tolist() == [7]


def test_a_plain_function_runs_inside_a_target():
    def about(x):
        return {"version": paddle.__version__, "twice": (paddle.to_tensor(x) * 2).numpy()}

    value = opdiff.inside(NEW, about, x=FINE.inputs["x"]).artifacts["value"]
    assert (value["version"], value["twice"].tolist()) == ("3.3.1", [2])


@pytest.mark.parametrize("command", ["check", "report"])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left_behind(tmp_path, command, sent):
    started = tmp_path / "started"
    call = f"open({str(started)!r}, 'w').close()\nwhile True: pass\nx"
    (tmp_path / "case.toml").write_text(f'call.reference = """{call}"""\n[inputs]\nx = {{ data = [1] }}')
    options = (
        targets("reference", "reference") if command == "check" else ["-p", "targets", "reference,torch:gpu9"]
    )
    process = subprocess.Popen(
        [*OPDIFF, command, "case.toml", *options],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    try:
        wait_until(started.exists)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sent)
        assert process.wait(30) == (130 if sent == signal.SIGINT else -sent)
    finally:
        process.kill()
    wait_until(lambda: not any(map(is_alive, family)), 30)
    assert len(family) >= 2
    assert "Traceback" not in process.communicate()[1]
    assert not (tmp_path / "reports").exists()


def test_a_crash_names_its_kernel_and_its_environment_and_both_are_saved(tmp_path):
    result = opdiff.check(case_file("unstack_unused_output"), [TORCH, OLD])
    result.save(tmp_path / "saved")
    for each in (result, opdiff.load(tmp_path / "saved")):
        fine, crashed = each[TORCH].outcome, each[OLD].outcome
        assert (crashed.status, fine.frames) == ("crash", ())
        assert "paddle::experimental::unstack_grad" in crashed.frames
        assert crashed.environment["wheel"] == "paddlepaddle-gpu==2.5.0"
        assert (crashed.environment["Python"][:5], crashed.environment["NumPy"][:2]) == ("3.10.", "1.")
        assert fine.environment["wheel"].startswith("torch==2.13.0")


def test_a_crash_in_a_thread_that_cannot_get_the_gil_is_still_a_crash():
    call = """import ctypes
libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()
libc.pthread_create(ctypes.byref(thread), None, libc.strlen, None)
libc.pthread_join(thread, None)"""
    assert opdiff.run(opdiff.call(call, x=[1]), NEW).signal == "SIGSEGV"


def test_a_call_that_forks_leaves_no_answer_for_the_next():
    forking = "import os\nif x.sum() == 1 and (child := os.fork()):\n    os.waitpid(child, 0)\nx * 2"
    answers = [opdiff.run(opdiff.call(reference=forking, x=[each]), "reference") for each in (1, 5)]
    assert [each["out"].tolist() for each in answers] == [[2], [10]]


def test_a_crash_beside_a_living_child_is_no_timeout():
    call = "import ctypes, os, time\nif not os.fork():\n    time.sleep(600)\nctypes.string_at(0)"
    assert opdiff.run(opdiff.call(reference=call, x=[1]), "reference").signal == "SIGSEGV"


def test_a_crash_of_the_calls_own_child_is_not_the_calls():
    call = "import os\nif not (child := os.fork()):\n    os.abort()\nos.waitpid(child, 0)\nx"
    case = opdiff.call(reference=call, x=[1])
    assert opdiff.run(case, "reference").ok
    assert opdiff.run(opdiff.call(reference="import os\nos._exit(3)", x=[1]), "reference").status == "error"


def test_a_fork_of_opdiff_has_workers_of_its_own():
    script = """import os, sys, opdiff
case = opdiff.call(reference="import os\\nos.getppid(), os.path.isdir(os.environ['TMPDIR'])", x=[1])
ask = lambda: [y.item() for y in opdiff.run(case, "reference").outputs.values()]
first = ask()
if not (child := os.fork()):
    sys.exit(ask() == first)
print(os.waitpid(child, 0)[1], ask() == first, first[1])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 True True\n"


def test_a_result_of_too_many_dimensions_is_unsupported():
    assert "40 dimensions" in opdiff.run(opdiff.call("x.reshape([1] * 40)", x=[1]), TORCH).detail
