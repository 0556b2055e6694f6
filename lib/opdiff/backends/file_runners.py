"""The runtimes as targets of their own. They run saved models, and no code.

`onnxruntime[==RELEASE][:plain]` and `openvino[==RELEASE]` are read as a framework whose only routes hand a
file to that runtime, so all that runs a saved model on `paddle:onnx` works for them too.
"""

from collections.abc import Callable
from dataclasses import replace

from ..core.target import Target
from .base import Export, Framework, Route, Runtime, own_adapter
from .runtimes import ONNX, OPENVINO

PLAIN = "plain"  # the route on which graph optimisations are off


def _route(name: str, runtime: Runtime, steps: Callable[[str], list[str]]) -> Route:
    loads = runtime if steps is runtime.steps else replace(runtime, steps=steps, without_optimisers=None)
    export = Export(loads, lambda version: ".onnx", lambda version, python: None)
    return Route(name, lambda context: [], runtime.project.name, runtime.project, export=export)


def _record(runtime: Runtime) -> Framework:
    routes = [_route("eager", runtime, runtime.steps)]
    if runtime.plain_steps:
        routes.append(_route(PLAIN, runtime, runtime.plain_steps))
    adapter, title = own_adapter(runtime.name), runtime.project.name
    return Framework(runtime.module, title, runtime.module, adapter, runtime.project, routes=tuple(routes))


RECORDS = {runtime.module: _record(runtime) for runtime in (ONNX, OPENVINO)}


def target(name: str, release: str | None = None, is_plain: bool = False) -> Target:
    typed = name + (f"=={release}" if release else "") + (f":{PLAIN}" if is_plain else "")
    return Target(name, route=PLAIN if is_plain else "eager", runtime_release=release, typed=typed)


def without_optimisers(given: Target) -> Target | None:
    """The same runtime with its graph optimisations off. None if that is no other target."""
    record = RECORDS.get(given.framework)
    if not record or given.route == PLAIN or all(route.name != PLAIN for route in record.routes):
        return None
    return target(given.framework, given.runtime_release, is_plain=True)
