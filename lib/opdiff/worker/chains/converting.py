"""Convert a small saved model in a fork, since Paddle2ONNX aborts on every model that it refuses."""

from __future__ import annotations

import os
import resource
import socket
from contextlib import suppress

from .. import failures, steps, wire
from ..adapters.base import Adapter
from ..job import Job, JobResult

_MOST_BYTES = 2**29  # that the fork may add: a converter that misreads a size would fill the machine


def run(adapter: Adapter, job: Job) -> JobResult:
    """Like `steps.run`, but this process stays warm. After a real crash the job runs here, and crashes."""
    steps.begin(adapter, job)
    with adapter.taking_steps(job):  # this imports the converter, once for all forks
        ours, theirs = socket.socketpair()
    with ours, theirs:
        if not (child := os.fork()):
            try:
                wire.send(theirs, _attempt(adapter, job))
            finally:
                os._exit(0)
        theirs.close()
        answer = error = None
        with suppress(EOFError):
            answer, error = wire.receive(ours)
        os.waitpid(child, 0)
    if answer:
        return JobResult(*answer)
    if not (error := error or failures.errors_printed(str(job.path))):
        return steps.run(adapter, job)
    raise failures.Unsupported(error) if failures.is_refusal(error) else RuntimeError(error)


def _attempt(adapter: Adapter, job: Job) -> tuple:
    """The job's result, or else its error."""
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + _MOST_BYTES
    with suppress(ValueError):  # a lower limit holds already
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    try:
        return steps.run(adapter, job), None
    except failures.Unsupported as error:
        return None, f"Unsupported: {error}"
    except Exception as error:
        return None, str(error)
