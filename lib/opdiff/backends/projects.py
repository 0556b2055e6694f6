"""The projects that take bug reports, and what their own users call things."""

from .. import backends
from ..core.target import Target
from . import runtimes
from .base import Project


def of(target: Target) -> Project:
    """Whom to tell of something that only this target does."""
    framework = backends.framework(target.framework)
    return backends.route_of(target).project or framework.project or Project(framework.title)


def named(name: str | None) -> Project | None:
    """The project that a fault names. It was shown to be the one, so no doubt goes with it."""
    frameworks = backends.frameworks().values()
    known = [
        *(each.project or Project(each.title) for each in frameworks),
        *(route.project for each in frameworks for route in each.routes if route.project),
        *(runtime.project for runtime in runtimes.READ_ONNX),
    ]
    return next((each._replace(doubt="") for each in known if each.name == name), None)


def converter(framework: str) -> Project:
    """Who writes a framework's ONNX files, whichever runtime then reads them."""
    return of(Target(framework, route=runtimes.ONNX.name))


def mode(target: Target) -> str:
    """Its route, with code in backticks."""
    return backends.route_of(target).title or target.route


def frozen(framework: str, name: str) -> str:
    return backends.framework(framework).idioms.frozen.format(name)
