"""The projects that take bug reports, and what their own users call things."""

from .. import backends
from ..core.target import Target
from .base import Project


def of(target: Target) -> Project:
    """Whom to tell of something that only this target does."""
    framework = backends.framework(target.framework)
    return backends.route_of(target).project or framework.project or Project(framework.title)


def mode(target: Target) -> str:
    """Its route, with code in backticks."""
    return backends.route_of(target).title or target.route


def frozen(framework: str, name: str) -> str:
    return backends.framework(framework).idioms.frozen.format(name)
