"""The same findings in one process, in several, on a Dask cluster, and after a kill."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress

import opdiff
import psutil
import pytest
from helpers import NEW, OPDIFF, TORCH, is_alive, targets, wait_until
from opdiff.backends.targets import parse_target
from opdiff.sweeps import executors, journal, search, tasks
from opdiff.sweeps.subjects import SweepSubject

TARGETS, OPS, CASES = [TORCH, NEW], ["clip", "prod", "softmax"], 3000


def sweep(folder, **options):
    opdiff.sweep(TARGETS, folder, OPS, cases=CASES, gradcheck=False, shrink=False, **options)
    return results(folder)


def results(folder):
    with closing(sqlite3.connect(folder / journal.FILE)) as database:
        return json.loads((folder / "sweep.json").read_text()), database.execute(
            "SELECT * FROM records"
        ).fetchall()


def recorded(folder):
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{folder / journal.FILE}?mode=ro", uri=True)) as database,
    ):
        return database.execute("SELECT COUNT(*) FROM records").fetchone()[0]
    return 0


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    summary, records = sweep(tmp_path_factory.mktemp("one job"))
    assert summary["groups"] and len(records) == CASES
    return summary, records


def test_several_jobs_killed_and_resumed_give_the_same_results(tmp_path, expected):
    arguments = [*OPS, *targets(*TARGETS), "-n", str(CASES), "--no-gradcheck", "--no-shrink"]
    command = [*OPDIFF, "sweep", *arguments, "--jobs", "2", "--out", str(tmp_path)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
        try:
            wait_until(lambda: recorded(tmp_path) or first.poll() is not None)
            family = psutil.Process(first.pid).children(recursive=True)
        finally:
            first.kill()
    wait_until(lambda: not any(map(is_alive, family)))
    with journal.opened(tmp_path) as held:
        assert 0 < len(held.done(0, CASES)) < CASES
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert results(tmp_path) == expected


def test_a_script_without_a_main_guard_runs_once_on_several_jobs(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from opdiff.sweeps import executors, tasks\n"
        "print('started')\n"
        "with executors.started(2, None) as executor:\n"
        "    print(sorted(executor.map(lambda _, n: n * n, tasks.Options((), 0, False, 1), range(3))))"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", "[(0, 0), (1, 1), (2, 4)]"]


def test_only_a_large_sweep_on_cpus_takes_several_jobs_by_default():
    cpus, gpu = [parse_target(each) for each in TARGETS], parse_target("torch:gpu")
    assert executors.default_jobs(cpus, 300) == executors.default_jobs([*cpus, gpu], 10**6) == 1
    assert 1 <= executors.default_jobs(cpus, 10**6) <= os.cpu_count()


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(tmp_path, expected):
    distributed = pytest.importorskip("distributed")
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, scheduler_kwargs=scheduler, **quiet
    ) as cluster:
        killed = []

        def kill_a_busy_worker():
            wait_until(lambda: recorded(tmp_path))
            busiest = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing))
            killed.append(len(busiest.processing))
            os.kill(
                next(n.pid for n in cluster.workers.values() if n.worker_address == busiest.address),
                signal.SIGKILL,
            )

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        assert sweep(tmp_path, scheduler=cluster.scheduler_address) == expected
        assert killed[0] > 0


def exit_on_three(options, number):
    return os._exit(1) if number == 3 else number * number


def test_a_task_that_kills_its_process_costs_only_itself():
    with executors.started(2, None) as executor:
        answers = dict(executor.map(exit_on_three, tasks.Options((), 0, False, 1), range(6)))
    assert answers == {0: 0, 1: 1, 2: 4, 3: None, 4: 16, 5: 25}


def test_a_batch_that_is_lost_is_narrowed_to_its_one_case(tmp_path):
    class LosesCaseFive(executors.InProcess):
        def map(self, task, options, batches):
            for batch in batches:
                yield batch, None if any(each.number == 5 for each in batch) else task(options, batch)

    options = tasks.Options(tuple(map(parse_target, TARGETS)), 0, False, 60)
    with journal.opened(tmp_path) as held:
        search.Screening(options, [SweepSubject("clip")], 12, held, LosesCaseFive()).screen(
            lambda count: None
        )
        assert held.tally(12).total() == 12
        assert (
            held.tally(12)["clip", 1, "lost"]
            == held.tally(6)["clip", 1, "lost"]
            == 1 + held.tally(5)["clip", 1, "lost"]
        )


def test_processes_on_one_machine_each_claim_their_own_gpu(tmp_path):
    """A stand-in nvidia-smi lists two GPUs. This tests who gets which, and runs nothing on them."""
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'GPU-a, A, 8.0, 550.1'; echo 'GPU-b, B, 8.0, 550.1'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    code = (
        "from opdiff.sweeps import executors, tasks; from opdiff.backends.targets import parse_target\n"
        "from opdiff.execution.launch import Launch\n"
        "options = tasks.Options((parse_target('torch:gpu'),), 0, False, 1)\n"
        "gpu = executors.perform(lambda options, _: Launch.of(options.targets[0]).gpu, options, 0)\n"
        "print(gpu, flush=True); input()"
    )
    started = []

    def claim():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes))
        return started[-1].stdout.readline().strip()

    try:
        assert [claim(), claim(), claim()] == ["GPU-a", "GPU-b", "GPU-a"]
        started[1].kill()
        started[1].wait()
        assert claim() == "GPU-b"
    finally:
        for process in started:
            process.kill()
            process.communicate()
