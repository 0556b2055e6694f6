"""TF32's switches, which a build for CPUs has too."""

import json

import opdiff
import pytest
from helpers import TORCH

SETTINGS = [
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
]


def switches_around_a_run(setting):
    import json
    import sys

    import torch
    from torch import backends

    def read():
        older = ["backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]
        parts = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")
        newer = [f"backends.{part}.fp32_precision" for part in parts]
        values = []
        for switch in [*older, "torch.get_float32_matmul_precision()", *newer]:
            try:
                values.append(eval(switch, {"torch": torch, "backends": backends}))
            except RuntimeError:
                values.append("raises")
        return values

    adapter = next(x for name, x in sys.modules.items() if name.endswith("adapters.torch")).ADAPTER
    exec(setting)
    before = read()
    with adapter.on_device(type("OnGpu", (), {"on_gpu": True})):
        during = read()
    return json.dumps([before, during, read()])


@pytest.mark.parametrize("setting", SETTINGS)
def test_tf32_is_off_for_a_run_and_the_users_switches_are_put_back(setting):
    outcome = opdiff.inside(TORCH, switches_around_a_run, setting=setting)
    assert outcome.ok, outcome.detail
    before, during, after = json.loads(outcome.artifacts["value"])
    assert during == [False, False, "highest", "ieee", "ieee", "ieee", "ieee"]
    assert after == before
