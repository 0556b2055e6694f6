"""How many of a file's distinct config lines get compared with PyTorch: `configs.py FILE [SAMPLE]`.

It runs one case of each line, or of each in a seeded sample of that size.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import opdiff
from common import PADDLE, TORCH
from opdiff.sweeps.run import SIZE_LIMIT
from opdiff.sweeps.subjects import SweepSubject, read_configs

lines = list(dict.fromkeys(filter(None, map(str.strip, Path(sys.argv[1]).read_text().splitlines()))))
chosen = random.Random(0).sample(lines, int(sys.argv[2])) if sys.argv[2:] else lines
with tempfile.TemporaryDirectory() as folder:
    (path := Path(folder, "lines.txt")).write_text("\n".join(chosen))
    cases = sum(isinstance(each, SweepSubject) for each in read_configs(path, SIZE_LIMIT, False))
    found = opdiff.sweep([TORCH, PADDLE], folder, configs=path, cases=cases, gradcheck=False, shrink=False)

raised = sum(group.count for group in found.groups if group.verdict in ("error", "crash", "timeout"))
print(f"{len(chosen):,} of {len(lines):,} distinct lines")
print(f"  not run: {dict(Counter(each.kind for each in found.skipped_lines))}; run: {found.counts}")
print(f"  results on both sides: {(found.compared - raised) / len(chosen):.1%}")
