"""opdiff.compare against numpy.testing.assert_allclose, on two float32 arrays of 25 million elements;
and on many small arrays, in memory and in archives that numpy.load reads."""

import tempfile
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
import opdiff
from common import interleaved

SIZE = 25_000_000


def baseline(a: np.ndarray, b: np.ndarray) -> None:
    with suppress(AssertionError):
        np.testing.assert_allclose(a, b, rtol=1.3e-6, atol=1e-5)


def load_and_compare(*paths: str) -> None:
    with np.load(paths[0]) as first, np.load(paths[1]) as second:
        for key in first:
            baseline(first[key], second[key])


generator = np.random.default_rng(0)
a = generator.standard_normal(SIZE, "float32")
for label, share in (("none differ", 0), ("1% differ", 0.01)):
    b = np.nextafter(a, np.float32(9))  # rounding noise everywhere, as between two frameworks
    b[generator.choice(SIZE, int(share * SIZE), replace=False)] += 1
    ours, theirs = interleaved(partial(opdiff.compare, a, b), partial(baseline, a, b), rounds=5)
    tracemalloc.start()
    opdiff.compare(a, b)
    extra = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    speed = f"{ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f} times faster"
    print(f"compare, {label}: {speed}; {extra:.1f} MB extra")


def in_a_loop(first: dict, second: dict) -> None:
    for key in first:
        baseline(first[key], second[key])


def shown(*sides: object) -> None:
    repr(opdiff.compare(*sides))


for count in (250, 4000):
    first = {f"k{number}": a[6 * number : 6 * number + 6] for number in range(count)}
    second = {key: np.nextafter(x, np.float32(9)) for key, x in first.items()}
    with tempfile.TemporaryDirectory() as folder:
        paths = f"{folder}/a.npz", f"{folder}/b.npz"
        np.savez(paths[0], **first)
        np.savez(paths[1], **second)
        for where, sides, loop in (
            ("in files", paths, load_and_compare),
            ("in memory", (first, second), in_a_loop),
        ):
            ours, theirs = interleaved(partial(shown, *sides), partial(loop, *sides), rounds=5)
            speed = f"{ours:.3f} s against {theirs:.3f} s, {ours / theirs:.2f} times as long"
            print(f"compare, {count:,} small arrays {where}: {speed}")
