"""A sweep of chains: its rate against a plain loop that exports each chain, and its memory as it grows.

Run it with `speed [CHAINS]` or `memory [TARGET ...]` for one of them.
docs/performance.md has the method and figures.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from common import PADDLE
from opdiff.backends import paddle_wheels, runtimes
from opdiff.backends.targets import parse_target
from opdiff.execution import environments, pool, runner
from opdiff.execution.launch import Launch
from opdiff.operators import chains
from opdiff.sweeps import executors, journal
from opdiff.sweeps.chains import steps, tasks
from opdiff.sweeps.chains.search import ChainScreening
from opdiff.sweeps.tasks import TRIVIAL, Options
from sweep import growth

TARGETS = [PADDLE, f"{PADDLE}:predictor", f"{PADDLE}:onnx"]
OPTIONS = Options(tuple(map(parse_target, TARGETS)), seed=0, gradcheck=False, timeout=60)
CHAINS, IN_THE_LOOP = 2000, 100  # the loop takes so many of each round's chains, right after that round


@dataclass(frozen=True)
class Timed(ChainScreening):
    """Notes, for each round: its chains, its seconds for screening and for causes, and the loop's for one."""

    rounds: list[tuple[int, float, float, float]] = field(default_factory=list)

    def screen_batches(self, task, batches, report):
        start = time.perf_counter()
        keys = list(batches)  # this finds the causes of the round before
        planned = time.perf_counter()
        super().screen_batches(task, iter(keys), report)
        screened = time.perf_counter()
        keys = [key for batch in keys for key in batch]
        self.rounds.append((len(keys), screened - planned, planned - start, self._loop(keys)))

    def _loop(self, keys):
        """A crash or an abort would end the loop, so it gets only chains that were right on both routes."""
        failed = {each.number for each in self.journal.records(keys[-1].number + 1) if each.status != "agree"}
        plans = [key.subject.plans["paddle"] for key in keys if key.number not in failed][:IN_THE_LOOP]
        return plain_loop(tasks.draw(OPTIONS.targets[0], plans, OPTIONS.timeout))


def plain_loop(drawn):
    """Its seconds for each chain."""
    listing = [
        {
            "setup": case.setups.get("paddle", ""),
            "call": case.function("paddle"),
            "x": case.inputs["x"].tolist(),
        }
        for case in map(chains.case_of, filter(None, drawn))
    ]
    about = pool.worker(launch := Launch.of(OPTIONS.targets[0])).about()
    recipes = (
        paddle_wheels.converter(about.version, about.python),
        runtimes.beside(runtimes.ONNX, about.python),
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as leases:
        Path(folder, "chains.json").write_text(json.dumps(listing))
        python, variables, lease = launch.prepare(Path(folder))
        leases.enter_context(lease)
        command = [python, Path(__file__).with_name("chains_baseline.py"), folder]
        for environment, lease in map(environments.acquire, recipes):
            leases.enter_context(lease)
            command.append(environment.site_packages)
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert not done.returncode, done.stderr[-1000:]
        seconds, agreeing = json.loads(Path(folder, "result.json").read_text())
    assert agreeing > 0.9 * len(listing), "the loop failed on many chains, so its time means nothing"
    return seconds / len(listing)


def speed(count=CHAINS):
    for target in OPTIONS.targets:  # workers start here, as the loop imports before its clock starts
        runner.run(TRIVIAL, target)
    stocks = {"paddle": steps.stock("paddle", steps.choose([]))}
    with tempfile.TemporaryDirectory() as folder, journal.opened(Path(folder)) as held:
        run = Timed(OPTIONS, [], int(count), held, executors.InProcess(), stocks)
        run.screen(lambda count: None)
    print("Chains on the predictor and on ONNX Runtime, on one job, against the loop")
    print("  up to   sweep/s   loop/s   this round   so far   so far, with causes")
    done = screening = causes = looping = 0
    for drawn, screened, explained, looped in run.rounds:
        done, screening, causes = done + drawn, screening + screened, causes + explained
        looping += looped * drawn
        ratios = looped * drawn / screened, looping / screening, looping / (screening + causes)
        print(
            f"  {done:5,}   {drawn / screened:7.1f}   {1 / looped:6.1f}   "
            + "   ".join(f"{x:8.2f}" for x in ratios)
        )


def memory(*targets):
    growth("chains", "--jobs", "1", sizes=(1000, 10_000), targets=targets or TARGETS)


if __name__ == "__main__":
    for measure in (speed, memory):
        if sys.argv[1:2] in ([], [measure.__name__]):
            measure(*sys.argv[2:])
