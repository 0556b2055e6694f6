"""The exporters and runtimes that some code uses by itself, which a framework's worker then borrows."""

import re
from contextlib import suppress
from functools import cache
from typing import IO

from ..backends import paddle_wheels, runtimes
from ..backends.recipe import Recipe
from ..backends.torch import dynamo_exporter
from ..core import progress
from ..core.errors import Unavailable
from . import environments
from .process import About

_USED = re.compile(r"(?m)\b(?:import [\w., ]*?|from )(onnx\w*|openvino|paddle2onnx)\b|\.(onnx)\.export\(")


def folders(code: str, framework: str, about: About) -> tuple[str, ...]:
    """Gives their folders of packages. If one cannot be installed, the code fails where it imports that."""
    if "onnx" not in code and "openvino" not in code:
        return ()
    used = {name for found in _USED.finditer(code) for name in found.groups()}
    used |= set(re.findall(r"\b(onnxruntime|openvino)\b", code)) if used else set()
    recipes = [
        runtimes.beside(runtime, about.python)
        for runtime in (runtimes.ONNX, runtimes.OPENVINO)
        if runtime.module in used
    ]
    if used & {"onnx", "onnxscript"}:
        recipes.append(dynamo_exporter(about.version, about.python))
    if framework == "paddle" and used & {"onnx", "paddle2onnx"}:
        recipes.append(paddle_wheels.converter(about.version, about.python))
    found = []
    for recipe in recipes:
        with suppress(Unavailable):
            found.append(_leased(recipe)[0])
    return tuple(found)


@cache
def _leased(recipe: Recipe) -> tuple[str, IO[str]]:
    """The lease stays open, since a warm worker may import from the folder at any time."""
    try:
        environment, lease = environments.acquire(recipe)
    except Unavailable as reason:
        progress.say(f"Going on without {recipe.name}: {reason}")
        raise
    return str(environment.site_packages), lease
