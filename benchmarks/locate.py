"""opdiff locate against plain scripts that build and run each model once; its time by size; its memory.

The models have the shapes of ResNet-18, MiniLM and ResNet-50, with seeded weights, so nothing is downloaded.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import opdiff
from common import OPDIFF, PADDLE, TORCH, interleaved
from opdiff.core.target import Target
from opdiff.execution import scripts

MODELS = Path(__file__).with_name("locate_models.py")
RANDOM = np.random.default_rng(0)


def arguments(name: str, options: str, mistake: bool = False) -> list[str]:
    models = [f"{MODELS}:torch_{name}({options})", f"{MODELS}:paddle_{name}({options}, {mistake})"]
    return ["locate", *models, "-i", "x=x.npy", "-t", TORCH, "-t", PADDLE]


def against_scripts(title: str, name: str, options: str, x: np.ndarray) -> None:
    np.save("x.npy", x)

    def plain() -> None:
        for target, tensor in ((TORCH, "tensor"), (PADDLE, "to_tensor")):
            framework, release = target.split("==")
            script = (
                f"import runpy, numpy, {framework}\n"
                f"model = runpy.run_path({str(MODELS)!r})['{framework}_{name}']({options})\n"
                f"model({framework}.{tensor}(numpy.load({os.path.abspath('x.npy')!r})))"
            )
            assert not scripts.run(script, Target(framework, release)).ending

    def command(mistake: bool) -> None:
        done = subprocess.run([*OPDIFF, *arguments(name, options, mistake)], capture_output=True)
        assert done.returncode == mistake, done

    theirs, right, wrong = interleaved(plain, lambda: command(False), lambda: command(True))
    print(
        f"{title}: two plain scripts take {theirs:.1f} s; locate takes {right / theirs:.2f} times as long "
        f"on a correct port, and {wrong / theirs:.2f} times with a mistake"
    )


def by_depth() -> None:
    """With warm workers, so that their start does not hide the growth."""
    inputs = {"x": RANDOM.integers(0, 1000, (2, 12))}

    def locate(depth: int) -> None:
        models = f"{MODELS}:torch_bert({depth}, 48)", f"{MODELS}:paddle_bert({depth}, 48, True)"
        assert len(opdiff.locate(*models, inputs, [TORCH, PADDLE]).places) == 1

    locate(2)
    shallow, deep = interleaved(lambda: locate(6), lambda: locate(60))
    print(
        f"depth: 6 layers take {shallow:.1f} s, and 60 take {deep:.1f} s, {deep / shallow:.1f} times as long"
    )


def by_calls() -> None:
    """One layer in a loop, with a mistake behind it."""
    inputs = {"x": RANDOM.normal(size=(16, 8)).astype("float32")}

    def locate(calls: int) -> None:
        models = f"{MODELS}:torch_loop({calls}, 0.9)", f"{MODELS}:torch_loop({calls}, 0.5)"
        assert len(opdiff.locate(*models, inputs, [TORCH, TORCH]).places) == 1

    locate(2)
    few, many = interleaved(lambda: locate(200), lambda: locate(2000))
    print(f"calls: 200 take {few:.1f} s, and 2,000 take {many:.1f} s, {many / few:.1f} times as long")


def memory() -> None:
    """The kernel's count for a process that has ended would take in its workers, so it reads its own."""
    np.save("x.npy", RANDOM.normal(size=(8, 3, 224, 224)).astype("float32"))
    at_exit = "atexit.register(lambda: print(open('/proc/self/status').read()))"
    script = f"import atexit, opdiff.cli; {at_exit}; opdiff.cli.main()"
    command = [sys.executable, "-c", script, *arguments("resnet", "50", True), "--out", "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "diverge: 1 place" in done.stdout, done
    megabytes = int(done.stdout.partition("VmHWM:")[2].split()[0]) / 1000
    print(f"ResNet-50 on 8 images of 224×224: {megabytes:.0f} MB in opdiff's own process")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        against_scripts("ResNet-18", "resnet", "18", RANDOM.normal(size=(2, 3, 64, 64)).astype("float32"))
        against_scripts("MiniLM", "bert", "6, 384", RANDOM.integers(0, 1000, (2, 12)))
        by_depth()
        by_calls()
        memory()
