"""Whether a process can still compute on its GPU. After some CUDA errors, every later call in it fails."""

from __future__ import annotations

import numpy as np

from . import failures
from .adapters.base import Adapter
from .job import Job

# A kernel's counterparts of SIGSEGV, SIGBUS and SIGILL, as CUDA words them. A failed assertion is an error.
FAULTS = (
    "illegal memory access",
    "misaligned address",
    "illegal instruction",
    "hardware stack error",
    "invalid program counter",
)


def require_sum(adapter: Adapter) -> None:
    """Paddle 2.x only warns on a card that it has no code for, and its kernels then write nothing."""
    x = adapter.to_tensor(np.array([1, 2, 3], "float32"))
    total = x + x
    if not adapter.is_on_gpu(total):
        raise RuntimeError("it computes on the CPU")
    if (found := adapter.to_array(total).tolist()) != [2, 4, 6]:
        raise RuntimeError(
            f"on the GPU it gives {found} for twice [1, 2, 3], so it has no code for this card"
        )


def probe(adapter: Adapter) -> None:
    adapter.reset(Job(""))
    adapter.settle()
    require_sum(adapter)


def checked(adapter: Adapter, reply: dict) -> dict:
    """Kernels run behind Python's back, so a call that has returned may yet turn out to have failed."""
    try:
        probe(adapter)
        return reply
    except Exception as error:
        found = failures.describe(error)
    said = reply.get("detail") or found
    if fault := next((each for each in FAULTS if each in f"{said} {found}"), None):
        return {"status": "crash", "detail": f"stopped by CUDA: {fault}", "signal": fault, "spent": True}
    return {"status": "error", "detail": said, "raised": True, "spent": True}
