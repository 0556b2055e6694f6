"""The optimisers that ONNX Runtime runs."""

from __future__ import annotations

import os
import re
import tempfile

from ...adapters.base import Adapter
from ...job import Job

# The bytes of a model with one Identity. IR version 3 and opset 7 are read by every release.
_PORT = b"\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01"
_GRAPH = b"\x0a\x10\x0a\x01x\x12\x01y\x22\x08Identity\x12\x01g\x5a\x0f\x0a\x01x%b\x62\x0f\x0a\x01y%b" % (
    _PORT,
    _PORT,
)
_MODEL = b"\x08\x03\x3a%c%b\x42\x02\x10\x07" % (len(_GRAPH), _GRAPH)


def listed(adapter: Adapter, job: Job) -> list:
    """In their order. Only the log of a session tells them, and this process's output is not restored."""
    runtime = adapter.package
    options = runtime.SessionOptions()
    options.log_severity_level = 0
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        runtime.InferenceSession(_MODEL, options, providers=["CPUExecutionProvider"])
        log.seek(0)
        return list(dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", log.read())))
