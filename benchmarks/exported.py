"""opdiff locate on a model and its file, against a plain script that runs both, and against Polygraphy.

It downloads MiniLM from Hugging Face, and writes an ONNX file of 2.4 GB into the temporary folder.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
from common import OPDIFF, TORCH, interleaved
from opdiff.backends import runtimes
from opdiff.backends.recipe import Recipe
from opdiff.backends.targets import parse_target
from opdiff.execution import environments
from opdiff.execution.launch import Launch
from opdiff.formats.saved.protobuf import field

MINILM = Path(__file__).parents[1] / "tests/ports/minilm.py"
PYTHON = "{}.{}".format(*sys.version_info)
ROUNDS = int(os.environ.get("ROUNDS", 3))
LAYERS, WIDTH = 36, 4096  # of the large file

OPENING = f"""import sys, numpy as np, onnxruntime
sys.path.append({str(MINILM.parent)!r})
feed = dict(np.load("inputs.npz"))
def run(file):
    return onnxruntime.InferenceSession(file).run(None, feed)[0]
"""
CODE_AND_FILE = """import minilm, torch
with torch.no_grad():
    y = minilm.{builder}()(**{{name: torch.from_numpy(x) for name, x in feed.items()}})[0].numpy()
print(abs(y - run({file!r})).max())"""
POLYGRAPHY = """from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
models = [ModifyOutputs(OnnxFromPath(file), outputs=constants.MARK_ALL) for file in {files!r}]
runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model))) for model in models]
Comparator.compare_accuracy(Comparator.run(runners, data_loader=[feed]))"""


def python_with_libraries(leases: ExitStack) -> str:
    """A launcher of PyTorch's environment that finds transformers, ONNX Runtime and Polygraphy too."""
    recipes = [
        Launch.of(parse_target(TORCH)).source,
        Recipe("transformers", ("transformers==4.57.6",), 0.3, (PYTHON,)),
        runtimes.beside(runtimes.ONNX, PYTHON),
        Recipe("polygraphy", ("polygraphy==0.53.6", "onnx"), 0.2, (PYTHON,)),
    ]
    built = []
    for recipe in recipes:
        environment, lease = environments.acquire(recipe)
        leases.enter_context(lease)
        built.append(environment)
    path = os.pathsep.join(str(each.site_packages) for each in built[1:])
    Path("python").write_text(f'#!/bin/sh\nPYTHONPATH="{path}" exec "{built[0].python}" "$@"\n')
    Path("python").chmod(0o755)
    return os.path.abspath("python")


def script(python: str, text: str) -> str:
    return subprocess.run([python, "-c", OPENING + text], capture_output=True, text=True, check=True).stdout


def command(*models_and_targets: str) -> list[str]:
    first, second, *targets = models_and_targets
    return [
        *OPDIFF,
        "locate",
        first,
        second,
        "-i",
        "inputs.npz",
        "--json",
        *(f"-t{each}" for each in targets),
    ]


def compare(title: str, ours: list[str], python: str, **theirs: str) -> None:
    found = {}
    works = [lambda: found.update(json.loads(subprocess.run(ours, capture_output=True).stdout))]
    works += [lambda text=text: script(python, text) for text in theirs.values()]
    own, *others = interleaved(*works, rounds=ROUNDS)
    ratios = (
        f"{own / each:.2f} times {name} ({each:.1f} s)" for name, each in zip(theirs, others, strict=True)
    )
    counts = f"{len(found['places'])} places, {len(found.get('costs', ()))} costs"
    print(f"{title}: {own:.1f} s, {', '.join(ratios)}; {found['verdict']}, {counts}", flush=True)


def peak_memory(arguments: list[str]) -> tuple[float, dict]:
    """The most bytes that opdiff and its workers hold together, without files that are only mapped."""
    with tempfile.TemporaryFile() as output:
        process, peak = psutil.Popen(arguments, stdout=output, stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peak = max(peak, sum(each.rss - each.shared for each in sizes))
            time.sleep(0.05)
        output.seek(0)
        return peak, json.load(output)


def write_large_files() -> int:
    """A chain of MatMul and Tanh. The second file takes its last weight from further on in the data."""
    generator, size = np.random.default_rng(0), 4 * WIDTH**2
    with open("weights.bin", "wb") as file:
        for _ in range(LAYERS):
            weight = (generator.random((WIDTH, WIDTH), "float32") - 0.5) * np.float32(4 / WIDTH**0.5)
            weight.tofile(file)
        (weight * (1 + generator.random((WIDTH, WIDTH), "float32") / 10)).tofile(file)
    shape = field(2, field(1, field(1, 1), field(2, *(field(1, field(1, n)) for n in (8, WIDTH)))))
    for name, last in (("large", LAYERS - 1), ("stale", LAYERS)):
        graph = [field(2, name), field(11, field(1, "x0"), shape), field(12, field(1, f"x{LAYERS}"), shape)]
        for n, position in enumerate([*range(LAYERS - 1), last]):
            where = {"location": "weights.bin", "offset": str(position * size), "length": str(size)}
            outside = (field(13, field(1, key), field(2, value)) for key, value in where.items())
            graph.append(
                field(
                    5,
                    field(1, WIDTH),
                    field(1, WIDTH),
                    field(2, 1),
                    field(8, f"w{n}"),
                    *outside,
                    field(14, 1),
                )
            )
            for kind, reads, writes in (
                ("MatMul", [f"x{n}", f"w{n}"], f"y{n}"),
                ("Tanh", [f"y{n}"], f"x{n + 1}"),
            ):
                ends = [*(field(1, each) for each in reads), field(2, writes)]
                graph.append(field(1, *ends, field(3, f"/{n}/{kind}"), field(4, kind)))
        Path(f"{name}.onnx").write_bytes(field(1, 8) + field(7, *graph) + field(8, field(2, 17)))
    np.savez("inputs.npz", x0=generator.standard_normal((8, WIDTH), "float32"))
    return LAYERS * size


def measure_minilm(python: str) -> None:
    np.savez("inputs.npz", **runpy.run_path(str(MINILM))["inputs"]())
    wide, narrow = script(python, "import minilm; print(*minilm.download(), sep='\\n')").splitlines()[-2:]
    for title, builder, file in (
        ("MiniLM against its file", "build", wide),
        ("the same with three causes", "changed", wide),
        ("MiniLM against its int8 file", "build", narrow),
    ):
        ours = command(f"{MINILM}:{builder}", file, f"torch@{python}", "onnxruntime")
        compare(title, ours, python, plain=CODE_AND_FILE.format(builder=builder, file=file))
    ours, plain = (
        command(wide, narrow, "onnxruntime", "onnxruntime"),
        f"print(abs(run({wide!r}) - run({narrow!r})).max())",
    )
    compare(
        "its file against its int8 file",
        ours,
        python,
        plain=plain,
        Polygraphy=POLYGRAPHY.format(files=[wide, narrow]),
    )


def measure_memory() -> None:
    size = write_large_files()
    peak, found = peak_memory(command("large.onnx", "stale.onnx", "onnxruntime", "onnxruntime"))
    assert [place["layer"] for place in found["places"]] == [f"/{LAYERS - 1}/"]
    sizes = f"a peak of {peak / 1e9:.1f} GB, {peak / size:.2f} times one file"
    print(f"two ONNX files of {size / 1e9:.1f} GB: {sizes}")


with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    os.chdir(folder)
    if "memory" not in sys.argv:
        measure_minilm(python_with_libraries(stack))
    if "speed" not in sys.argv:
        measure_memory()
