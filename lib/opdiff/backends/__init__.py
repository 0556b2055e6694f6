"""All that opdiff knows of a framework by name.

Each module here that has a FRAMEWORK record adds one, and so does each entry point in "opdiff.frameworks".
"""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from ..core.case import Case, framework_of
from ..core.errors import InputError, require_known, within
from ..core.target import REFERENCE, Target
from . import file_runners
from .base import Framework, Route


@cache
def frameworks() -> Mapping[str, Framework]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    own = [module.FRAMEWORK for module in modules if hasattr(module, "FRAMEWORK")]
    outside = [point.load() for point in entry_points(group="opdiff.frameworks")]
    return {each.name: each for each in (*own, *outside)}


def framework(name: str) -> Framework:
    if name in file_runners.RECORDS:
        return file_runners.RECORDS[name]
    require_known("framework", [name], frameworks())
    return frameworks()[name]


def installable() -> list[str]:
    """The frameworks that one call for all is meant for, and that run models: all but the reference."""
    return [name for name in frameworks() if name != REFERENCE.framework]


@cache
def route_of(target: Target) -> Route:
    routes = {route.name: route for route in framework(target.framework).routes}
    require_known(f"{target.framework} route", [target.route], routes)
    return routes[target.route]


def runtime_routes() -> list[str]:
    return list({route.name: None for each in frameworks().values() for route in each.routes if route.export})


@cache
def provided_names() -> frozenset[str]:
    return frozenset(name for each in frameworks().values() for name in each.provided)


def require_runnable(case: Case) -> Case:
    if taken := sorted(provided_names() & case.inputs.keys()):
        raise InputError(f"inputs: {taken[0]!r} cannot name an input, since a call sees it as a variable")
    with within("call"):
        require_known("framework", case.frameworks, frameworks())
    with within("setup"):
        require_known("framework", map(framework_of, case.setups), frameworks())
    return case
