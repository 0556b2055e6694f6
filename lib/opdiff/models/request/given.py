"""What the user asked for: the models, their inputs and their targets, each checked."""

import ast
import inspect
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import backends
from ...core import syntax
from ...core.errors import InputError, within
from ...core.target import Target
from ...worker.models.running.loading import Builder

_SPEC = re.compile(r"(?P<where>.+?):(?P<name>[^\W\d][\w.]*)(?:\((?P<arguments>.*)\))?", re.DOTALL)
_MODULE = re.compile(r"[^\W\d]\w*(\.\w+)*")


class InputsRejected(InputError):
    """The baseline raises on its inputs, or does not take them."""


@dataclass(frozen=True, eq=False)
class Model:
    """Exactly one of `builder`, `saved` and `live` is set."""

    label: str
    builder: Builder | None = None
    saved: Path | None = None  # a file or a folder
    live: Any = None  # a Module or a Layer of this process

    @property
    def framework(self) -> str | None:
        """Of a live model."""
        return _framework_of(self.live)


@dataclass(frozen=True, eq=False)
class Request:
    baseline: Model
    other: Model  # the very same object, if only one model was given
    inputs: Mapping[str, Any]  # as `inputs.read` gives them
    targets: Sequence[Target]  # two; the first is the baseline's
    grad: bool = False
    pairs: Mapping[str, str] = field(default_factory=dict)  # the other's path, or "", by the baseline's
    timeout: float = 600.0
    trace_inputs: Mapping[str, Any] = field(default_factory=dict)  # an export's, in place of some inputs
    copies_weights: bool = False  # the other model gets the baseline's first
    keeps_checkpoint: bool = False  # of those copies


def read_model(given: Any) -> Model:
    if _framework_of(given):
        return Model(type(given).__name__, live=given)
    if inspect.isfunction(given) or inspect.isclass(given):
        return _from_function(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"expected a model or text such as 'port.py:build', and got a {type(given).__name__}"
        )
    text = os.fspath(given).strip()
    with within(text):
        if os.path.exists(text) and not text.endswith(".py"):
            return Model(text, saved=Path(text))
        if not (match := _SPEC.fullmatch(text)):
            is_named = ":" in text or text.endswith(".py")
            raise InputError("name the model as FILE.py:NAME" if is_named else "no such file")
        where, name, arguments = match["where"], match["name"], match["arguments"] or ""
        _require_literals(arguments)
        if not where.endswith(".py") and _MODULE.fullmatch(where):
            return Model(text, Builder(name, module=where, arguments=arguments))
        if not (file := Path(where).expanduser()).is_file():
            raise InputError(f"{where} is not a file")
        label = f"{file.name}{text[len(where) :]}" if file.is_absolute() else text
        return Model(label, Builder(name, file=os.path.abspath(file), arguments=arguments))


def _require_literals(arguments: str) -> None:
    try:
        call: Any = syntax.expression(f"build({arguments})")
        if not isinstance(call.func, ast.Name):
            raise ValueError
        for node in (*call.args, *(keyword.value for keyword in call.keywords)):
            syntax.literal(node)
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError):
        raise InputError('the arguments must be literals, such as ("large", depth=2)') from None


def _from_function(function: Any) -> Model:
    """A worker can import what a file defines at its top. Anything else is built here."""
    scope = vars(sys.modules.get(function.__module__, sys))
    file = scope.get("__file__")
    if file and function.__module__ != "__main__" and function is scope.get(function.__name__, ""):
        return Model(function.__name__, Builder(function.__name__, file=os.path.abspath(file)))
    try:
        model = function()
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise InputError(f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error}") from error
    if not _framework_of(model):
        raise InputError(f"{function.__name__} must return a model, and returned a {type(model).__name__}")
    return Model(function.__name__, live=model)


def _framework_of(value: Any) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    names = (name for name in backends.installable() if backends.framework(name).module in packages)
    return next(names, None) if hasattr(value, "forward") else None
