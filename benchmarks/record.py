"""What recording a program costs: in all, after the last recorded call, and in memory as the calls grow.

The models have the shapes of ResNet-18 and MiniLM, with seeded weights, so nothing is downloaded.
Run with a model's name and a number of calls, this file is the program.
"""

import json
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

CALLS, LATER = 10, 100


def minilm():
    from torch import nn

    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(30522, 384), nn.TransformerEncoder(layer, 6))


def program(name: str, calls: int) -> None:
    """Prints its peak megabytes, and the time of a later call over that of one without the hook."""
    import torch

    torch.manual_seed(0)
    if name == "ResNet-18":
        net = runpy.run_path(str(Path(__file__).with_name("locate_models.py")))["torch_resnet"](18).eval()
        batches = (torch.randn(1, 3, 224, 224) for _ in range(calls))
    else:
        net, batches = minilm().eval(), (torch.randint(30522, (1, 64)) for _ in range(calls))
    torch.set_grad_enabled(False)
    for x in batches:
        net(x)
    peak, hooked = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, torch.nn.Module.__call__
    ratios = []
    for _ in range(LATER if "--later" in sys.argv else 0):
        times = []
        for torch.nn.Module.__call__ in (hooked, hooked.__wrapped__):
            started = time.perf_counter()
            net(x)
            times.append(time.perf_counter() - started)
        ratios.append(times[0] / times[1])
    print(json.dumps([peak, median(ratios or [1])]))


def ran(name: str, calls: int, is_recorded: bool, *flags: str) -> list[float]:
    from common import OPDIFF, TORCH
    from opdiff.backends.targets import parse_target
    from opdiff.execution.launch import Launch

    python, variables, _lease = Launch.of(parse_target(TORCH)).prepare(Path.cwd())
    recording = [*OPDIFF, "record", "--out", "a.opdiff", "--calls", str(calls), "--"] if is_recorded else []
    command = [*recording, python, __file__, name, str(calls), *flags]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def main() -> None:
    from common import interleaved

    for name in ("ResNet-18", "MiniLM"):
        plain, recorded = interleaved(
            *(lambda x=x, name=name: ran(name, CALLS, x) for x in (False, True)), rounds=5
        )
        size = Path("a.opdiff").stat().st_size / 1e6
        print(f"{name}, {CALLS} calls: {recorded / plain:.2f} times the plain {plain:.1f} s; {size:.0f} MB")
        few, later = ran(name, CALLS, True, "--later")
        print(f"{name}, after the last recorded call: {later:.3f} times the time without the hook")
        many, _ = ran(name, 10 * CALLS, True)
        print(f"{name}, memory: {few:.0f} MB, and {many / few:.2f} times that for ten times the calls")


if __name__ == "__main__" and sys.argv[1:]:
    program(sys.argv[1], int(sys.argv[2]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
