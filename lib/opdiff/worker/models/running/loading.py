"""Build the user's model, give it its inputs, and say where in the user's code something went wrong."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from typing import Any, NamedTuple

import numpy as np

from ... import failures
from ...adapters.base import Adapter
from ...tracing.sources import is_outside, source


class Builder(NamedTuple):
    """Where a model comes from: a file or a module, and a name in it."""

    name: str
    file: str = ""  # absolute
    module: str = ""
    arguments: str = ""  # literals, as they would stand between the brackets


class BadModel(Exception):
    """The user's model cannot be built, or does not take the inputs. The message is one line."""


def build(adapter: Adapter, builder: Builder) -> tuple[Any, list[str]]:
    """The model, and source text that builds it again: statements, and then its expression."""
    try:
        found, building = _import(builder)
        for part in builder.name.split("."):
            if not hasattr(found, part):
                raise BadModel(_no_such_name(adapter, found, part))
            found = getattr(found, part)
        if callable(found) and not adapter.is_layer(found):
            found = eval(f"build({builder.arguments})", {"build": found})
            building[-1] += f"({builder.arguments})"
        elif builder.arguments:
            raise BadModel(f"{builder.name} is not a function, so it takes no arguments")
    except BadModel:
        raise
    except (Exception, SystemExit) as error:
        raise BadModel(describe(adapter, error)) from None
    if not adapter.is_layer(found):
        expected = f"{adapter.name}.nn.{adapter.layer_class.__name__}"
        raise BadModel(f"expected a {expected}, and got a {type(found).__name__}")
    return found, building


def as_tensor(adapter: Adapter, array: np.ndarray) -> Any:
    try:
        return adapter.tensor_of(array)
    except Exception as error:
        raise BadModel(
            f"{adapter.name} takes no input of {array.dtype}: {failures.describe(error)}"
        ) from None


def bind(adapter: Adapter, model: Any, inputs: dict) -> tuple[list, dict]:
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


def describe(adapter: Adapter, error: BaseException) -> str:
    where = raised_at(adapter, error)
    return f"{where}: {failures.describe(error)}" if where else failures.describe(error)


def raised_at(adapter: Adapter, error: BaseException) -> str:
    """The last line of the user's own that the error passed through; else of an installed package."""
    if isinstance(error, SyntaxError) and error.filename:
        return source(error.filename, error.lineno or 1)
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    outside = [frame for frame in frames if is_outside(adapter, frame[0])]
    library = os.path.dirname(os.__file__)
    own = [frame for frame in outside if "-packages" not in frame[0] and not frame[0].startswith(library)]
    return source(*(own or outside)[-1]) if outside else ""


def _import(builder: Builder) -> tuple[Any, list[str]]:
    """The module, and source text that finds the builder's name in it."""
    if builder.module:
        finding = f"importlib.import_module({builder.module!r}).{builder.name}"
        return importlib.import_module(builder.module), ["import importlib", finding]
    folder, stem = os.path.split(os.path.splitext(builder.file)[0])
    folders, name = [folder], stem
    while os.path.exists(os.path.join(folder, "__init__.py")):  # so that its relative imports work
        folder, package = os.path.split(folder)
        folders, name = [folders[0], folder], f"{package}.{name}"
    sys.path[:] = [folders[0], *sys.path, *folders[1:]]
    if name in sys.modules or "." in stem:  # no import can reach the file
        first, dot, rest = builder.name.partition(".")
        name, library = f"{name}_model", "runpy"
        finding = f"runpy.run_path({builder.file!r})[{first!r}]{dot}{rest}"
    else:
        library, finding = "importlib", f"importlib.import_module({name!r}).{builder.name}"
    spec = importlib.util.spec_from_file_location(name, builder.file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, [f"import {library}, sys", f"sys.path[:0] = {folders!r}", finding]


def _no_such_name(adapter: Adapter, holder: Any, name: str) -> str:
    own = [
        key
        for key, value in vars(holder).items()
        if adapter.is_layer(value)
        or (callable(value) and getattr(value, "__module__", "") == holder.__name__)
    ]
    return f"there is no {name!r} in it" + (f" (it has {', '.join(own[:12])})" if own else "")
