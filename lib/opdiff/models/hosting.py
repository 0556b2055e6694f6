"""Run a step of `worker.models.tasks` where its model lives: in a target's worker, or in this process."""

import importlib
from pathlib import Path
from typing import Any

from ..core.errors import InputError, Unavailable
from ..core.target import Target
from ..execution import gpus, runner
from ..execution.process import Reply
from ..worker import failures, gpu
from ..worker.models import tasks
from ..worker.models.kit import kit_for
from ..worker.models.snapshot import Snapshot
from ..worker.models.subject import WHEREABOUTS
from .request import Model, Request


def ask(model: Model, target: Target, request: Request, folder: str, step: str, **arguments: Any) -> Reply:
    """A model that cannot be built, or does not take the inputs, is an InputError."""
    Path(folder, WHEREABOUTS).unlink(missing_ok=True)
    arguments |= {"step": step, "inputs": dict(request.inputs), "folder": folder}
    if model.builder:
        where = {"builder": model.builder, "device": target.device[:3]}  # a worker sees one GPU
        reply = runner.ask(target, "models.tasks.in_worker", request.timeout, **where, **arguments)
    else:
        try:
            reply = Reply("ok", value=_here(model, target, arguments))
        except Unavailable as reason:
            reply = Reply("skipped", str(reason))
    if reply.status == "ok" and "bad" in reply.value:
        raise InputError(f"{model.label} on {target}: {reply.value['bad']}")
    return reply


def whereabouts(folder: str) -> str:
    """The phase and the layer that the latest process had reached. Empty if it was still building."""
    file = Path(folder, WHEREABOUTS)
    return file.read_text(encoding="utf-8").partition("\n")[0] if file.exists() else ""


def require_host(model: Model, target: Target) -> None:
    if model.framework and (target.framework != model.framework or target.release or target.python):
        raise InputError(
            f"a live {model.label} runs here, so its target is '{model.framework}', not '{target}'; "
            "for another build, give FILE.py:NAME"
        )
    if target.framework == "reference":
        raise InputError("the target 'reference' cannot run a model")


def _here(model: Model, target: Target, arguments: dict[str, Any]) -> dict[str, Any]:
    if target.gpu_index is not None:
        gpus.require(target.gpu_index)
    adapter = importlib.import_module(f"..worker.{model.framework}_adapter", __package__).ADAPTER
    kit = kit_for(adapter, target.device)
    with kit.on_device():
        try:
            if target.gpu_index is not None:
                gpu.require_sum(adapter, kit.tensor)
        except (RuntimeError, OSError, AssertionError) as error:
            raise Unavailable(f"{target} cannot run: {failures.describe(error)}") from None
        with Snapshot(kit, model.live, with_values=False).restored_afterwards():  # it may change devices
            return tasks.on_model(kit, model.live, **arguments)
