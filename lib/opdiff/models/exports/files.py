"""Run a saved model, or a cut of it, on a target."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ... import backends
from ...backends.base import Export
from ...backends.context import Context
from ...core.case import Case
from ...core.errors import Unavailable
from ...core.outcome import Outcome
from ...core.target import Target
from ...execution import jobs, pool, runner, scratch
from ...execution.launch import Launch
from ...execution.process import WorkerRequest
from ...formats.saved import pdiparams
from ...formats.saved.graph import Cut, SavedModel
from ...worker.job import Job
from . import loading
from .probes import Arrays


def run(
    model: SavedModel,
    cut: Cut | None,
    inputs: Arrays,
    target: Target,
    timeout: float,
    without_passes: Sequence[str] = (),
    then: str = "",
) -> Outcome:
    """Run a cut of the model, or without one the user's own files. `inputs` are by the model's own keys.

    `then` is source text that follows the steps of a runtime which reads the file as it is.
    """
    feed = {model.name(value): x for value, x in inputs.items()}
    with scratch.folder() as folder:
        job = Job("", "", feed, route=target.route, takes_arrays=True, path=os.path.join(folder, "model"))
        file = Path(folder, f"model{model.suffix}")
        try:
            if target.device != "cpu" and backends.route_of(target).export:
                raise Unavailable(f"opdiff runs {target.route} on CPUs only")
            if export := loading.direct_export(model, target):
                _put(model, cut, file)
                # Weights that have names of their own are found only beside the real file.
                is_linked = cut or all(each.suffix == pdiparams.SUFFIX for each in model.files[1:])
                path = repr(str(file if is_linked else model.path.absolute()))
                steps = [*export.without(without_passes).runtime.steps(path), then]
                return _in_runtime(job, steps, target, export, timeout)
            return _in_framework(model, cut, job, target, timeout, tuple(without_passes))
        except Unavailable as reason:
            return Outcome(target, "skipped", str(reason))


def _put(model: SavedModel, cut: Cut | None, file: Path) -> None:
    """Write the cut to `file`, or link the user's files there, so that nothing is written beside them."""
    if cut:
        return model.write(cut._replace(is_temporary=True), file)
    file.symlink_to(model.path.absolute())
    for weights in (each for each in model.files if each.suffix == pdiparams.SUFFIX):
        file.with_suffix(pdiparams.SUFFIX).symlink_to(weights.absolute())


def _in_framework(
    model: SavedModel, cut: Cut | None, job: Job, target: Target, timeout: float, passes: tuple[str, ...]
) -> Outcome:
    """Run the model in the framework's worker, or convert it there and run the result in a runtime."""
    worker, file = pool.worker(Launch.of(target)), Path(f"{job.path}{model.suffix}")
    about = worker.about()
    context = Context(Case({}, {target.framework: "None"}, without_passes=passes), target, about.version)
    _put(model, cut and cut._replace(ballast=loading.needs_ballast(about.version)), file)
    how = loading.loading(model, context, file.with_suffix(pdiparams.SUFFIX).exists())
    job = job._replace(opening=jobs.opening(context), steps="\n".join(how.steps), readback=how.readback)
    if not how.export:
        (reply,) = worker.ask([WorkerRequest("steps.run", job, {})], timeout, key=object())
        return jobs.outcome(context, about, reply)
    with runner.exporter(how.export, about) as packages:
        (reply,) = worker.ask(
            [WorkerRequest("steps.run", job._replace(exporter=packages), {})], timeout, object()
        )
    converted = file.with_suffix(".onnx")
    if reply.status == "ok" and not (converted.exists() and converted.stat().st_size):
        reply = reply._replace(status="error", detail="the converter wrote no model, and gave no reason")
    if reply.status != "ok":
        scratch.require_room(file.parent)
        return jobs.outcome(context, about, reply)
    steps = how.export.without(passes).runtime.steps(repr(str(converted)))
    return replace(_in_runtime(job, steps, target, how.export, timeout), version=about.version)


def _in_runtime(job: Job, steps: Sequence[str], target: Target, export: Export, timeout: float) -> Outcome:
    """Run a file that ONNX Runtime or OpenVINO reads as it is."""
    worker = runner.runtime_worker(target, export)
    about = worker.about()
    # A job with a path leaves its variables in a module, which would keep each loaded model alive.
    job = job._replace(
        opening="\n".join(export.opening), steps="\n".join(steps), readback="inferred", path=None
    )
    (reply,) = worker.ask([WorkerRequest("steps.run", job, {})], timeout)
    outcome = jobs.outcome(Context(Case({}, {}), target, about.version), about, reply)
    return replace(outcome, runtime_version=about.version)
