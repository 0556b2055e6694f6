"""How long commands take to start, against a Python that only imports NumPy."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import OPDIFF, interleaved

ROUNDS = 15

with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "a.npy"), np.arange(4.0))
    commands = {
        'python -c "import numpy"': [sys.executable, "-c", "import numpy"],
        "opdiff --help": [*OPDIFF, "--help"],
        "opdiff compare, of 4 numbers": [*OPDIFF, "compare", "a.npy", "a.npy"],
    }
    run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    times = interleaved(*(partial(run, command) for command in commands.values()), rounds=ROUNDS)
    for name, seconds in zip(commands, times, strict=True):
        print(f"{name}: {seconds * 1000:.0f} ms ({seconds / times[0]:.1f} times)")
