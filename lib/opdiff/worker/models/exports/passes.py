"""The passes that Paddle Inference runs."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile

from ... import steps
from ...adapters.base import Adapter
from ...job import Job


def listed(adapter: Adapter, job: Job) -> list:
    """On either IR. The job is a predictor's. Only its log tells the passes of PIR, and this process's
    output is not restored."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        variables = steps.begin(adapter, job)
        variables["feed"] = job.inputs
        steps.take_steps(
            adapter, job._replace(steps=job.steps.replace("config.disable_glog_info()", "")), variables
        )
        ctypes.CDLL(None).fflush(None)
        log.seek(0)
        on_pir = re.findall(r"Running PIR pass \[(\w+)\]", log.read())
    # Some are logged under old names, and deleted under new ones. Nothing runs without the shadow ones.
    on_pir = [x for name in on_pir if "shadow" not in name for x in (name, name.replace("mkldnn", "onednn"))]
    on_either = [*variables["config"].pass_builder().all_passes(), *on_pir]
    return list(dict.fromkeys(reversed(on_either)))[::-1]
