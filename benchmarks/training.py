"""What recording a training run costs, and how long two recordings take to compare, in how much memory.

The model has the shape of ResNet-18, with seeded weights, so nothing is downloaded. Its recordings take 4 GB.
Run with a framework's name, this file is the program that trains.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

BATCH, SIZE, STEPS = 8, 224, 20


def train(framework: str, model: str, steps: int) -> None:
    """Prints each step's seconds of CPU time, which other work on the machine hardly changes."""
    m, draw = __import__(framework), np.random.default_rng(0)
    if model == "resnet":
        net = runpy.run_path(str(Path(__file__).with_name("locate_models.py")))[f"{framework}_resnet"](18)
        shape, classes = (BATCH, 3, SIZE, SIZE), 1000
    else:
        net = m.nn.Sequential(m.nn.Linear(256, 512), m.nn.Tanh(), m.nn.Linear(512, 10))
        for x in net.parameters():
            values = draw.normal(0, 0.05, x.shape if framework == "torch" else x.shape[::-1]).astype(
                "float32"
            )
            x.data.copy_(m.tensor(values)) if framework == "torch" else x.set_value(values.T.copy())
        shape, classes = (64, 256), 10
    net.train()
    if framework == "torch":
        tensor, optimizer = m.tensor, m.optim.SGD(net.parameters(), 0.01, momentum=0.9, weight_decay=1e-4)
    else:
        tensor, optimizer = m.to_tensor, m.optimizer.Momentum(0.01, 0.9, net.parameters(), weight_decay=1e-4)
    times = []
    for _ in range(steps):
        x, y = tensor(draw.standard_normal(shape, "float32")), tensor(draw.integers(0, classes, shape[0]))
        started = time.process_time()
        loss = m.nn.functional.cross_entropy(net(x), y)
        optimizer.zero_grad() if framework == "torch" else optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        times.append(time.process_time() - started)
    print(json.dumps(times))


def ran(target: str, model: str, steps: int, recorded: int = 0) -> tuple[float, list[float]]:
    """The seconds of the whole program, and of each step. It is recorded into TARGET.opdiff, if at all."""
    from common import OPDIFF
    from opdiff.backends.targets import parse_target
    from opdiff.execution.launch import Launch

    parsed = parse_target(target)
    python, variables, _lease = Launch.of(parsed).prepare(Path.cwd())
    command = [python, __file__, parsed.framework, model, str(steps)]
    if recorded:
        command = [
            *OPDIFF,
            "record",
            "--out",
            f"{parsed.framework}.opdiff",
            "--calls",
            str(recorded),
            "--",
            *command,
        ]
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, json.loads(done.stdout)


def compared(prefix: str = "") -> tuple[float, float]:
    """Seconds, and the peak megabytes of the largest process: opdiff's own, or a worker."""
    from common import OPDIFF

    started = time.perf_counter()
    process = subprocess.Popen(
        [*OPDIFF, "locate", f"{prefix}torch.opdiff", f"{prefix}paddle.opdiff"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == 0, "the correct port does not agree"
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    from common import PADDLE, TORCH

    both = 0.0
    for target in (TORCH, PADDLE):
        whole, plain = ran(target, "resnet", STEPS)
        _, recorded = ran(target, "resnet", STEPS, recorded=STEPS)
        os.rename(f"{target.partition('=')[0]}.opdiff", f"resnet-{target.partition('=')[0]}.opdiff")
        both += whole
        # What the idle hooks cost is lost in the noise of so long a step, so it is measured on a short one.
        small = [ran(target, "small", 25 * STEPS, recorded=each)[1] for each in (0, STEPS)]
        without, later = (median(each[STEPS:]) for each in small)
        print(
            f"{target}: a step of ResNet-18 takes {median(plain):.2f} s, and a recorded one "
            f"{sum(recorded) / sum(plain):.2f} times as long. A step of 137,000 parameters takes "
            f"{1000 * without:.2f} ms, a recorded one {1000 * median(small[1][:STEPS]):.1f} ms, "
            f"and a later one {1000 * later:.2f} ms",
            flush=True,
        )
    seconds, megabytes = compared("resnet-")
    print(
        f"ResNet-18, {STEPS} steps: both programs take {both:.0f} s, and comparing them "
        f"{seconds / both:.2f} times as long, in {megabytes:.0f} MB"
    )
    for steps in (STEPS, 10 * STEPS):
        for target in (TORCH, PADDLE):
            ran(target, "small", steps, recorded=steps)
        print("137,000 parameters, {} steps: compared in {:.1f} s and {:.0f} MB".format(steps, *compared()))


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            main()
