"""Build the user's model, give it its inputs, and say where in the user's code something went wrong."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .. import failures
from .kit import Kit

_WORKER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Builder(NamedTuple):
    """Where a model comes from: a file or a module, and a name in it."""

    name: str
    file: str = ""  # absolute
    module: str = ""
    arguments: str = ""  # literals, as they would stand between the brackets


class BadModel(Exception):
    """The user's model cannot be built, or does not take the inputs. The message is one line."""


def build(kit: Kit, builder: Builder) -> Any:
    try:
        found: Any = _import(builder)
        for part in builder.name.split("."):
            if not hasattr(found, part):
                raise BadModel(_no_such_name(kit, found, part))
            found = getattr(found, part)
        if callable(found) and not kit.is_layer(found):
            found = eval(f"build({builder.arguments})", {"build": found})
        elif builder.arguments:
            raise BadModel(f"{builder.name} is not a function, so it takes no arguments")
    except BadModel:
        raise
    except (Exception, SystemExit) as error:
        raise BadModel(describe(kit, error)) from None
    if not kit.is_layer(found):
        raise BadModel(f"expected a {kit.base_class}, and got a {type(found).__name__}")
    return found


def as_tensor(kit: Kit, array: np.ndarray) -> Any:
    try:
        return kit.tensor(array)
    except Exception as error:
        raise BadModel(f"{kit.name} takes no input of {array.dtype}: {failures.describe(error)}") from None


def bind(kit: Kit, model: Any, inputs: dict) -> tuple[list, dict]:
    """By keyword where `forward` has those names, and else in order."""
    try:
        signature = inspect.signature(model.forward)
    except (TypeError, ValueError):
        return list(inputs.values()), {}
    parameters = signature.parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    keywords = {name: x for name, x in inputs.items() if name in names}
    rest = {name: x for name, x in inputs.items() if name not in names}
    kinds = {each.kind for each in parameters}
    free = [name for name in names if name not in keywords]
    positional: list = []
    if not keywords and (len(rest) <= len(free) or inspect.Parameter.VAR_KEYWORD not in kinds):
        positional = list(rest.values())
    elif inspect.Parameter.VAR_POSITIONAL in kinds and rest:
        positional, keywords = list(inputs.values()), {}
    else:
        keywords.update(zip([*free, *list(rest)[len(free) :]], rest.values()))
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        code = getattr(inspect.unwrap(model.forward), "__code__", None)
        where = f"{source(code.co_filename, code.co_firstlineno)}: " if code else ""
        taken = ", ".join(signature.parameters)
        raise BadModel(
            f"{where}the inputs ({', '.join(inputs)}) do not fit forward({taken}): {error}"
        ) from None
    return positional, keywords


def describe(kit: Kit, error: BaseException) -> str:
    where = raised_at(kit, error)
    return f"{where}: {failures.describe(error)}" if where else failures.describe(error)


def raised_at(kit: Kit, error: BaseException) -> str:
    """The last line of the user's own that the error passed through; else of an installed package."""
    if isinstance(error, SyntaxError) and error.filename:
        return source(error.filename, error.lineno or 1)
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    outside = [frame for frame in frames if is_outside(kit, frame[0])]
    library = os.path.dirname(os.__file__)
    own = [frame for frame in outside if "-packages" not in frame[0] and not frame[0].startswith(library)]
    return source(*(own or outside)[-1]) if outside else ""


def is_outside(kit: Kit, file: str) -> bool:
    """Neither opdiff's nor the framework's, whose ready-made models count as the user's."""
    is_ready_made = file.startswith(os.path.join(kit.folder, "vision", "models"))
    return is_ready_made or not file.startswith(
        (kit.folder + os.sep, _WORKER, "<frozen", "<string", "<decorator")
    )


def source(file: str, line: int) -> str:
    return f"{_shortened(file)}:{line}"


def _shortened(file: str) -> str:
    """Relative to the current folder, or else to the folder that it was imported from."""
    roots = sorted(filter(None, sys.path), key=len, reverse=True)
    roots = roots if "-packages" in file else [os.getcwd(), *roots]
    return next((file[len(root) + 1 :] for root in roots if file.startswith(root + os.sep)), file)


def _import(builder: Builder) -> ModuleType:
    if builder.module:
        return importlib.import_module(builder.module)
    folder, name = os.path.split(os.path.splitext(builder.file)[0])
    sys.path.insert(0, folder)
    package = ""
    while os.path.exists(os.path.join(folder, "__init__.py")):  # so that its relative imports work
        folder, parent = os.path.split(folder)
        package = f"{parent}.{package}"
    if package:
        sys.path.append(folder)
    name = package + name if package + name not in sys.modules else f"{package}{name}_model"
    spec = importlib.util.spec_from_file_location(name, builder.file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _no_such_name(kit: Kit, holder: Any, name: str) -> str:
    own = [
        key
        for key, value in vars(holder).items()
        if kit.is_layer(value) or (callable(value) and getattr(value, "__module__", "") == holder.__name__)
    ]
    return f"there is no {name!r} in it" + (f" (it has {', '.join(own[:12])})" if own else "")
