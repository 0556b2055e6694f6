"""The sweep's rate against a bare loop on the same cases; its memory as it grows; and all of `torch.*`.

Run it with `speed`, `memory` or `opinfo` for one of them. docs/performance.md has the method and figures.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from common import OPDIFF
from opdiff import backends, operators
from opdiff.backends.targets import parse_target
from opdiff.core import calls, dtypes
from opdiff.core.defaults import CASES_PER_SAMPLED
from opdiff.execution import environments
from opdiff.execution.launch import Launch, recipe_for
from opdiff.sweeps import executors, journal
from opdiff.sweeps.opinfo import choose, plan
from opdiff.sweeps.search import Screening
from opdiff.sweeps.subjects import SweepSubject
from opdiff.sweeps.tasks import Options

TORCH, PADDLE = parse_target("torch==2.13.0"), parse_target("paddle==3.3.1")
OPTIONS = Options((TORCH, PADDLE), seed=0, gradcheck=False, timeout=60)
TURNS, ROUNDS = 300, 3


def screen(executor, subjects, turns=TURNS, gradcheck=False):
    """The seconds that drawing, running, judging and recording took, and the operators that crashed."""
    with tempfile.TemporaryDirectory() as folder, journal.opened(Path(folder)) as held:
        search = Screening(
            OPTIONS._replace(gradcheck=gradcheck), subjects, turns * len(subjects), held, executor
        )
        start = time.perf_counter()
        search.screen(lambda count: None)
        seconds = time.perf_counter() - start
        return seconds, {
            each.op for each in held.diverging(search.cases) if each.divergence.verdict == "crash"
        }


def draw(subjects):
    calls.as_function.cache_clear()
    start = time.perf_counter()
    cases = [subject.case(OPTIONS.seed, turn) for turn in range(TURNS) for subject in subjects]
    return time.perf_counter() - start, cases


def bare_loop(cases):
    listing = [
        {
            "calls": {
                name: "\n".join([*backends.framework(name).imports, case.function(name)])
                for name in case.calls
            },
            "inputs": list(case.inputs),
            "grad": case.grad,
            "bfloat16": [name for name, x in case.inputs.items() if x.dtype == dtypes.BFLOAT16],
        }
        for case in cases
    ]
    arrays = {
        f"{number} {name}": x.astype("float32") if x.dtype == dtypes.BFLOAT16 else x
        for number, case in enumerate(cases)
        for name, x in case.inputs.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.json").write_text(json.dumps(listing))
        np.savez(Path(folder, "inputs.npz"), **arrays)
        python, variables, lease = Launch.of(PADDLE).prepare(Path(folder))
        torch, torch_lease = environments.acquire(recipe_for(TORCH, None))
        with lease, torch_lease:
            command = [python, Path(__file__).with_name("sweep_baseline.py"), folder, torch.site_packages]
            printed = subprocess.run(
                command, env=variables, capture_output=True, text=True, check=True
            ).stdout
    seconds, agreeing = printed.split()[-2:]
    assert int(agreeing) > len(cases) / 2, "the bare loop failed on most cases, so its time means nothing"
    return float(seconds)


def speed():
    everything = [SweepSubject(name) for name in sorted(operators.catalogue()) if name != "rnnt_loss"]
    times = defaultdict(list)
    jobs = executors.default_jobs(OPTIONS.targets, TURNS * len(everything))
    with executors.started(1, None) as one, executors.started(jobs, None) as default:
        for executor in (
            one,
            default,
        ):  # workers start here, as the bare loop imports before its clock starts
            screen(executor, everything, 80)
        whole, crashing = screen(one, everything)
        subjects = [each for each in everything if each.op not in crashing]  # a crash would end the bare loop
        for _ in range(ROUNDS):
            drawing, cases = draw(subjects)
            loop = bare_loop(cases)
            times["bare loop, drawing its cases"].append(drawing + loop)
            times["bare loop, cases drawn and compiled before"].append(loop)
            for name, executor, gradcheck in (
                ("sweep, 1 job", one, False),
                (f"sweep, the default {jobs} jobs", default, False),
                ("the same, with finite differences", default, True),
            ):
                calls.as_function.cache_clear()
                times[name].append(screen(executor, subjects, gradcheck=gradcheck)[0])
    print(f"{len(cases):,} cases of {len(subjects)} operators, median of {ROUNDS} interleaved rounds")
    loops = [seconds for name, seconds in times.items() if name.startswith("bare")]
    for name, seconds in times.items():
        ratios = " and ".join(f"{median(np.divide(loop, seconds)):.2f}" for loop in loops)
        print(f"  {name:44}{len(cases) / median(seconds):6,.0f} cases/s   {ratios} times the two loops")
    print(f"  with {len(crashing)} more that crash, 1 job: {TURNS * len(everything) / whole:,.0f} cases/s")


def watched(*arguments, targets=(TORCH, PADDLE)):
    """Its JSON, its seconds until screening ends and in all, and its peak MB alone and with workers."""
    own = whole = screening = 0
    with tempfile.TemporaryDirectory() as folder:
        options = [*(word for each in targets for word in ("-t", str(each))), "--no-shrink", "--out", folder]
        with Path(folder, "log").open("w+") as log:
            start = time.perf_counter()
            process = psutil.Popen(
                [*OPDIFF, "sweep", *arguments, *options], stdout=subprocess.DEVNULL, stderr=log
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                    own, whole = max(own, sizes[0]), max(whole, sum(sizes))
                if "Finding the cause" not in Path(log.name).read_text():
                    screening = time.perf_counter() - start
                time.sleep(0.5)
        found = json.loads(Path(folder, "sweep.json").read_text())
    return found, screening, time.perf_counter() - start, own / 1e6, whole / 1e6


def growth(*arguments, sizes, **options):
    runs = [watched(*arguments, "-n", str(cases), **options) for cases in sizes]
    assert [found["cases"] for found, *_ in runs] == list(sizes)
    for name, before, after in zip(("opdiff", "with its workers"), *(run[-2:] for run in runs), strict=True):
        print(
            f"Peak RSS, {name}: {before:,.0f} MB at {sizes[0]:,} cases, {after:,.0f} MB at {sizes[1]:,}"
            f" ({after / before:.2f} times)"
        )
    return runs[-1]


def memory():
    growth("--no-gradcheck", sizes=(10_000, 100_000))


def opinfo():
    """The first call fills the caches of samples and translations."""
    count = len(plan(choose(["torch.*"]), PADDLE.release).subjects)
    found, screening, whole, *_ = growth("torch.*", sizes=(10 * count, CASES_PER_SAMPLED * count))
    differing = {group["op"] for group in found["groups"] if group["verdict"] not in ("error", "crash")}
    compared = differing | {each["op"] for each in found["operators"] if each.get("agree")}
    layers = sum(found["families"][op] == "layer" for op in compared)
    print(f"torch.*: {found['cases']:,} cases screened in {screening:.0f} s, and grouped by {whole:.0f} s")
    print(f"  {len(compared) - layers} operators and {layers} layers gave results on both sides, of {count}")


if __name__ == "__main__":
    for measure in (speed, memory, opinfo):
        if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
            measure()
