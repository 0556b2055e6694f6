"""How each route runs a model that is already saved. As elsewhere, the steps are source text on arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ... import backends
from ...backends import file_runners, paddle
from ...backends.base import Export
from ...backends.context import Context, is_before
from ...backends.runtimes import OPENVINO
from ...core.errors import InputError
from ...core.outcome import Outcome
from ...core.target import Target
from ...core.words import listing
from ...formats.saved.graph import SavedModel
from ...formats.saved.onnx import Onnx
from ...formats.saved.openvino import OpenVinoIr
from ...formats.saved.pdmodel import Pdmodel
from ...formats.saved.pir import Pir

# The version of PIR that Paddle writes, by the first release that has a later one.
_PIR_BEFORE = {(3, 0): 0, (3, 1): 1, (3, 2): 2, (3, 3): 3, (3, 3, 2): 4}
_IN_DYNAMIC_MODE = """loaded = paddle.jit.load(path)
loaded.eval()
out = loaded(*[paddle.to_tensor(x) for x in feed.values()])
outs = [y.numpy() for y in (out if isinstance(out, (list, tuple)) else [out])]"""
_IN_EXECUTOR = """paddle.enable_static()
exe = paddle.static.Executor({place})
main, _, fetched = paddle.static.load_inference_model(path, exe)
outs = exe.run(main, feed=feed, fetch_list=fetched)"""


class Loading(NamedTuple):
    """The source text that runs a saved model. It finds the model's path, without its suffix, in `path`."""

    steps: list[str]  # in the framework's worker
    readback: str | None = None
    export: Export | None = None  # if the steps only convert it, for this route's runtime


def require_fitting(model: SavedModel, target: Target) -> None:
    """Raise InputError if no release of this target could run a model of that format."""
    if isinstance(model, Onnx) and not backends.route_of(target).export:
        raise InputError(f"target '{target}' cannot run an ONNX file; {listing(file_runners.RECORDS)} can")
    if isinstance(model, OpenVinoIr) and not direct_export(model, target):
        raise InputError(f"target '{target}' cannot run OpenVINO's IR; openvino can")
    if target.framework != paddle.FRAMEWORK.name and not direct_export(model, target):
        raise InputError(f"target '{target}' cannot run a model that Paddle saved; try paddle:predictor")


def is_usual(model: SavedModel, target: Target) -> bool:
    """Whether that route takes this format in today's releases."""
    route = backends.route_of(target)
    return (
        bool(route.export)
        or isinstance(model, Pir)
        or (isinstance(model, Pdmodel) and route.name in paddle.ONEDNN)
    )


def require_readable(model: SavedModel, outcomes: Sequence[Outcome]) -> None:
    """Raise InputError if a target's release is too old or too new for the model's format.

    A release often runs a later version of PIR. It is refused only where it doesn't, or no target knows it.
    """
    for outcome in (each for each in outcomes if each.version and not each.ok):
        route = backends.route_of(outcome.target)
        is_on_pir = not route.export and route.name not in (*paddle.ONEDNN, "legacy")
        if isinstance(model, Pdmodel) and is_on_pir and not is_before(outcome.version or "", 3):
            raise InputError(f"{outcome.target} reads no .pdmodel; try {outcome.target.via('legacy')}")
    if not isinstance(model, Pir):
        return
    older = [each for each in outcomes if each.version and _newest_pir(each.version) < model.version]
    refused = older if len(older) == len(outcomes) else [each for each in older if not each.ok]
    for outcome in refused:
        newest = _newest_pir(outcome.version or "")
        known = f"knows versions up to {newest}" if newest else "reads only .pdmodel"
        raise InputError(
            f"is too new for {outcome.target}: it is {model.format}, and Paddle {outcome.version} {known}"
        )


def _newest_pir(version: str) -> float:
    return next((newest for after, newest in _PIR_BEFORE.items() if is_before(version, *after)), math.inf)


def direct_export(model: SavedModel, target: Target) -> Export | None:
    """The route's export, if its runtime reads this file as it is, so that nothing has to be converted."""
    export = backends.route_of(target).export
    is_read = isinstance(model, Onnx) or (
        isinstance(model, Pdmodel | OpenVinoIr) and export and export.runtime is OPENVINO
    )
    return export if is_read else None


def needs_ballast(version: str | None) -> bool:
    """Whether a cut needs an unused weight, since this release's predictor loads no model without one."""
    return version == "3.0.0"


def loading(model: SavedModel, context: Context, has_weights: bool) -> Loading:
    route = backends.route_of(context.target)
    if route.name in paddle.ONEDNN:
        files = f'path + "{model.suffix}"', 'path + ".pdiparams"' if has_weights else '""'
        return Loading(paddle.predictor_steps(context, *files, paddle.ONEDNN[route.name]), route.readback)
    if route.export:
        return Loading(paddle.conversion_steps(context), None, route.export)
    if route.takes_arrays:
        place = "paddle.CUDAPlace(0)" if context.on_gpu else "paddle.CPUPlace()"
        return Loading([_IN_EXECUTOR.format(place=place)], route.readback)
    return Loading([_IN_DYNAMIC_MODE])
