"""A case as a worker's job, and the worker's answer as an outcome."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import backends
from ..backends.context import Context
from ..core import dtypes, tensors
from ..core.outcome import Outcome, exception_in
from ..core.target import Target
from ..worker.job import Job, JobResult
from ..worker.surroundings import Surroundings
from ..worker.upstream import positions
from .process import About, Reply

_MOST_AXES = 32


def surroundings(
    beside: Path | None = None, working_folder: Path | None = None, borrowed: Sequence[str] = ()
) -> Surroundings:
    """Says where the user's code works, and where it finds the user's modules.

    A working folder comes first: it holds copies of modules, which may write beside their own files.
    """
    here, python_path = os.getcwd(), filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    own = [str(folder) for folder in (working_folder, beside, here) if folder]
    home, later = os.path.expanduser("~"), [os.path.abspath(each) for each in python_path]
    return Surroundings(str(working_folder or here), home, own, [*later, *borrowed])


def opening(context: Context) -> str:
    return "\n".join(backends.framework(context.target.framework).opening(context))


def of(context: Context, path: str | None = None) -> Job:
    case, route = context.case, backends.route_of(context.target)
    return Job(
        opening(context),
        "\n".join(route.steps(context)),
        context.arrays,
        [context.expression(name) for name in context.grad],
        case.seed,
        context.wide,
        route.name,
        route.takes_arrays,
        route.readback,
        path,
        setup=context.setup,
        setup_inputs={
            context.variables[name]: case.inputs[name] for name in case.setup_inputs(context.target.framework)
        },
        order=case.output_order,
        surroundings=None
        if case.op or case.is_sample
        else surroundings(case.folder, case.working_folder, context.borrowed),
    )


def outcome(context: Context, about: About, reply: Reply) -> Outcome:
    bare = ending(context.target, about, reply)
    return _answered(context, about, reply, bare) if bare.ok else bare


def ending(target: Target, about: About, reply: Reply) -> Outcome:
    """How a request ended, and where it ran."""
    return Outcome(
        target,
        reply.status,
        reply.detail,
        version=about.version,
        signal=reply.signal,
        environment=about.environment,
        frames=reply.frames,
        exception=exception_in(reply.detail) if reply.raised else None,
    )


def _answered(context: Context, about: About, reply: Reply, bare: Outcome) -> Outcome:
    target = context.target
    answer = JobResult(*reply.value)
    keys, order = answer.keys[: len(answer.outputs)], context.case.output_order
    # An export learns the keys of its outputs only afterwards.
    places = (
        answer.positions
        if backends.route_of(target).gradients or target.route == "eager"
        else positions(keys, [True] * len(keys), order)
    )
    is_single = places == [0] and len(order) < 2
    names = (
        tensors.output(None if is_single else place, each) for place, each in zip(places, keys, strict=True)
    )
    if not (named := dict(zip(names, answer.outputs, strict=True))):
        return replace(bare, status="error", detail="the call returned no tensor")
    if (rank := max(y.ndim for y in answer.outputs)) > _MOST_AXES:
        detail = f"a result has {rank} dimensions; opdiff compares up to {_MOST_AXES}"
        return replace(bare, status="unsupported", detail=detail)
    if not target.device.startswith(answer.device) or answer.route != target.route:
        detail = f"the result came from {answer.route} on the {answer.device}, so it was set aside"
        return replace(bare, status="unsupported", detail=detail)
    gradients = dict(zip(context.grad, answer.gradients, strict=True))
    values = {name: answer.parameters.get(context.expression(name)) for name in context.grad}
    parameters = {name: x for name, x in values.items() if x is not None}
    for name, gradient in gradients.items():
        if gradient is None:
            like = parameters[name] if name in parameters else context.case.inputs[name]
            gradient = np.zeros(like.shape, dtypes.wide(like.dtype) if context.wide else like.dtype)
        named[tensors.gradient(name)] = gradient
    return replace(
        bare,
        tensors=named,
        device=target.device,
        route=answer.route,
        artifacts=about.settings | answer.artifacts,
        no_gradient=tuple(name for name, gradient in gradients.items() if gradient is None),
        parameters=parameters,
    )
