"""One side of a comparison: a model where it lives, in a target's worker or in this process."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ... import backends
from ...core.errors import InputError, Unavailable
from ...core.target import Target
from ...execution import gpus, pool, runner, scratch
from ...execution.process import Reply
from ...worker import adapters, failures, gpu
from ...worker.adapters.base import Adapter
from ...worker.models import tasks
from ...worker.models.running.snapshot import Snapshot
from ...worker.models.running.subject import Manner
from ...worker.packing import packed
from ...worker.tracing.store import Store
from ..request.given import Model, Request

Result = TypeVar("Result")


class ModelSide:
    """It takes the steps of `worker.models.tasks`. A worker builds the model once, unless it crashes."""

    def __init__(self, request: Request, index: int, folder: Path) -> None:
        self.model, self.target = (request.baseline, request.other)[index], request.targets[index]
        require_host(self.model, self.target)
        self.index, self.store, self.manner = index, Store(str(folder), index), Manner()
        self.version: str | None = None
        self._inputs, self._timeout, self._spent = packed(dict(request.inputs)), request.timeout, 0.0
        self._session = runner.Session(self.target, beside=request.targets[:index])

    def __str__(self) -> str:
        return f"{self.model.label} on {self.target}"

    def ask(self, step: str, **arguments: Any) -> Reply:
        """A model that cannot be built, or does not take the inputs, is an InputError.

        A failure of the step itself is an `error`, whose value says so.
        """
        arguments |= {"step": step, "inputs": self._inputs, "manner": self.manner}
        reply = self._in_worker(arguments) if self.model.builder else self._here(arguments)
        if reply.status != "ok":
            return reply
        if "bad" in reply.value:
            raise InputError(f"{self}: {reply.value['bad']}")
        if "full" in reply.value:
            raise scratch.full(reply.value["full"])
        if "failed" in reply.value:
            return Reply("error", reply.value["failed"], value=reply.value)
        self.version = reply.value["version"]
        return reply

    def close(self) -> None:
        self._session.close()

    def _in_worker(self, arguments: dict[str, Any]) -> Reply:
        late = Reply("timeout", f"no answer within {self._timeout:g} s")
        if self._spent >= self._timeout:
            return late
        self._session.start()  # which does not count towards the time
        started = time.monotonic()
        reply = self._session.ask(
            "models.tasks.in_worker",
            self._timeout - self._spent,
            builder=self.model.builder,
            folder=self.store.folder,
            side=self.index,
            **arguments,
        )
        self._spent += time.monotonic() - started
        return late if reply.status == "timeout" else reply

    def _here(self, arguments: dict[str, Any]) -> Reply:
        try:
            with borrowed(self.model, self.target) as adapter:
                return Reply(
                    "ok", value=tasks.on_model(adapter, self.model.live, store=self.store, **arguments)
                )
        except Unavailable as reason:
            return Reply("skipped", str(reason))


def on_each(task: Callable[[ModelSide], Result], sides: Sequence[ModelSide]) -> list[Result]:
    """At the same time, unless a model is live: a framework's settings are global to this process."""
    if all(side.model.builder for side in sides):
        return pool.side_by_side(task, sides)
    return [task(side) for side in sides]


def has_died(reply: Reply) -> bool:
    """By its own doing. The kernel's kill for lack of memory is not."""
    return (reply.status == "crash" and reply.signal != "SIGKILL") or reply.has_exited


def require_host(model: Model, target: Target) -> None:
    if model.framework and (target.framework != model.framework or target.release or target.python):
        raise InputError(
            f"a live {model.label} runs here, so its target is '{model.framework}', not '{target}'; "
            "for another build, give FILE.py:NAME"
        )
    if target.framework == "reference":
        raise InputError("the target 'reference' cannot run a model")


@contextmanager
def borrowed(model: Model, target: Target) -> Iterator[Adapter]:
    """A live model may be moved to the target's device within this. Afterwards it is where it was."""
    if target.gpu_index is not None:
        gpus.require(target.gpu_index)
    adapter = adapters.load(
        target.framework, str(backends.framework(target.framework).adapter), target.device
    )
    with adapter.on_device():
        try:
            if target.gpu_index is not None:
                gpu.require_sum(adapter)
        except (RuntimeError, OSError, AssertionError) as error:
            raise Unavailable(f"{target} cannot run: {failures.describe(error)}") from None
        with Snapshot(adapter, model.live, with_values=False).restored_afterwards():
            yield adapter
