"""A notebook's parameters: declared by its parameters cell, and passed as text by shells and papermill."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import backends
from ..analysis.history import sort_releases
from ..backends.targets import parse_target
from ..core import dtypes, syntax
from ..core.case import require_tolerance
from ..core.errors import InputError, require_known, within
from ..execution import gpus, runner
from ..formats import arrayfiles, yamltext

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the notebooks inside the package; a checkout keeps them beside lib/.
SHIPPED = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parents[1] / "notebooks"
GPU_CHOICES = ("auto", "require", "never")
_EXACT = {"None": type(None), "bool": bool, "int": int, "float": float, "str": str, "dict": dict}


def declared(source: str) -> dict[str, str]:
    """The type of each parameter, as source text: its annotation, or else the type of its default."""
    types = {}
    with suppress(SyntaxError):
        for node in syntax.parse(source).body:
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                types[node.target.id] = ast.unparse(node.annotation)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                types[node.targets[0].id] = _type_of(node.value)
    return types


def coerce(name: str, value: Any, annotation: str) -> Any:
    """`"[3, 3]"` becomes a list, `"true"` a flag and `"1e-5"` a number, where that is what is declared."""
    with within(f"parameter {name}"):
        for fitted in _fits(value, syntax.expression(annotation)):
            return fitted
        raise InputError(f"expected {annotation}, and got {value!r:.80}")


def validate(values: Mapping[str, Any]) -> None:
    """Check the parameters that mean the same in every notebook."""
    for name, value in values.items():
        with within(f"parameter {name}"):
            _validate(name, value)
        if name in ("rtol", "atol"):
            require_tolerance(name, value)
        if name == "timeout":
            runner.require_timeout(value)


def locate(path: str) -> Path:
    """JupyterLab runs a notebook in its own folder, so a relative path is also looked for in those above."""
    given = Path(path.replace("\\", "/")).expanduser()
    return next(
        (each for each in (given, *(up / given for up in Path.cwd().parents)) if each.exists()), given
    )


def locate_input(entry: str) -> str:
    """`NAME=VALUE`, with the value as `locate` finds it if it names a file."""
    name, equals, value = entry.rpartition("=")
    return f"{name}{equals}{locate(value)}" if "." in value and os.path.isfile(locate(value)) else entry


def _validate(name: str, value: Any) -> None:
    if name == "targets":
        if not value:
            raise InputError("give at least one target")
        for target in value:
            parse_target(target, for_files=True)  # the study knows whether it has any
    elif name == "runtimes":
        require_known("runtime", [each.partition("==")[0] for each in value], backends.runtime_routes())
    elif name == "releases" and value not in ([], ["all"]):
        sort_releases(value)
    elif name == "gpu":
        require_known("choice", [value], GPU_CHOICES)
        if value == "require" and not gpus.visible():
            raise InputError(f"a GPU is required, and {gpus.absence()}")
    elif name == "dtype":
        dtypes.parse(value)
    elif name == "seed" and value is not None and not 0 <= value < 2**31:
        raise InputError(f"expected a whole number from 0 to 2**31 - 1, and got {value}")
    elif name == "case" and value and not locate(value).is_file():
        raise InputError(f"{value}: no such file")
    elif name.endswith("_file") and value:
        arrayfiles.peek(locate(value))


def _type_of(default: ast.expr) -> str:
    if isinstance(default, ast.List):
        return "list"
    is_typed = isinstance(default, ast.Constant) and default.value is not None
    return type(default.value).__name__ if is_typed else "object"  # type: ignore[attr-defined]


def _fits(value: Any, kind: ast.expr) -> Iterator[Any]:
    """Each way to read a value as that type, the most literal first."""
    readings = [value, *_readings(value)]
    if isinstance(kind, ast.BinOp):  # a union. Any text is a str, so that is tried last
        sides = sorted((kind.left, kind.right), key=lambda side: ast.unparse(side) == "str")
        yield from (fitted for side in sides for fitted in _fits(value, side))
    elif ast.unparse(kind).partition("[")[0] == "list":
        item = kind.slice if isinstance(kind, ast.Subscript) else ast.Name("object")
        lists = [each for each in readings if isinstance(each, list | tuple)]
        parts = (
            [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else [value]
        )
        for items in lists or [parts]:
            fitted = [list(_fits(each, item))[:1] for each in items]
            if all(fitted):
                yield [each[0] for each in fitted]
    elif wanted := _EXACT.get(ast.unparse(kind)):
        also = {float: (int,), str: (int, float)}.get(wanted, ())
        yield from (
            each if type(each) is wanted else wanted(each)
            for each in readings
            if type(each) in (wanted, *also)
        )
    else:
        yield readings[:2][-1]


def _readings(value: Any) -> Iterator[Any]:
    for read in (syntax.literal, yamltext.parse) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            yield read(value.strip())
