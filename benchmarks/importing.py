"""How long `opdiff import` takes beyond the start of its workers, against the script run by Python alone."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import OPDIFF, PADDLE, TORCH, interleaved
from opdiff import backends
from opdiff.backends.targets import parse_target
from opdiff.execution import environments
from opdiff.execution.launch import recipe_for

LIMIT = 3
SCRIPTS = {
    "two frameworks, with gradients": (Path(__file__).parents[1] / "tests/scripts/gradient.py").read_text(),
    "a loop of 12 comparisons": """
import torch
for size in range(20, 260, 20):
    x = torch.randn(size, size)
    print(size, (x.logsumexp(1) - x.exp().sum(1).log()).abs().max())
""",
    "a model of 5 million weights": """
import torch
net = torch.nn.Sequential(*(torch.nn.Conv2d(256, 256, 3, padding=1) for _ in range(8))).eval()
x = torch.randn(2, 256, 32, 32)
with torch.no_grad():
    print(torch.allclose(net(x), net(x.contiguous(memory_format=torch.channels_last)), atol=1e-5))
""",
    "a model that is exported": """
import torch
net, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()), torch.randn(8, 64)
print(torch.allclose(net(x), torch.export.export(net, (x,)).module()(x)))
""",
}
START = "import opdiff, sys\nfor each in sys.argv[1:]:\n    opdiff.run(opdiff.call('x', x=[1.0]), each)"


def environment(build: str) -> environments.Environment:
    found, lease = environments.acquire(recipe_for(parse_target(build), None))
    lease.close()
    return found


for name, text in SCRIPTS.items():
    builds = [x for x in (TORCH, PADDLE) if backends.framework(parse_target(x).framework).module in text]
    *guests, owner = map(environment, builds)
    # As in an import, the last build's process finds the other framework after its own packages.
    folders = [str(each.site_packages) for each in guests]
    alone = f"import runpy, sys; sys.path += {folders!r}; runpy.run_path('script.py', run_name='__main__')"
    commands = (
        [owner.python, "-c", alone],
        [sys.executable, "-c", START, *builds],
        [*OPDIFF, "import", "script.py", "--out", "case.toml", *(x for each in builds for x in ("-t", each))],
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(text)
        variables = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE"}  # as a worker has it
        run = partial(subprocess.run, cwd=folder, env=variables, check=True, capture_output=True)
        script, start, whole = interleaved(*(partial(run, each) for each in commands))
    print(
        f"{name}: the script {script:.1f} s, the workers' start {start:.1f} s, the import {whole:.1f} s: "
        f"{(whole - start) / script:.1f} times the script, where the limit is {LIMIT}"
    )
