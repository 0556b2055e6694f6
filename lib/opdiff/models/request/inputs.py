"""A model's inputs: tensors, numbers, flags, None and text, alone or in lists and dictionaries."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...core import arrays, syntax
from ...core.errors import InputError, require_known, within
from ...formats import arrayfiles
from ...worker import nested

_PLAIN = (bool, int, float, complex, str, type(None))
_WORDS = {"true": True, "false": False, "null": None, "none": None, "inf": np.inf, "nan": np.nan}
_ARRAY_FILE = re.compile(r"(?i).*\.np[yz]\w?")  # with room for a slip of the finger
_DEEPEST = 32


@arrayfiles.opened_once()
def read(given: Any, size_limit: int = arrays.SIZE_LIMIT) -> dict[str, Any]:
    """From a mapping, or from a list whose entries may be `NAME=VALUE` as on the command line.

    In what is returned each tensor is an array. The path of a .npy file stands for its array, anywhere.
    """
    if isinstance(given, Mapping):
        entries = [(str(name), value) for name, value in given.items()]
    elif isinstance(given, list | tuple):
        entries = [_entry(each) for each in given]
    else:
        entries = [] if given is None else [_entry(given)]
    inputs: dict[str, Any] = {}
    for name, value in entries:
        with within(f"input {name}".strip()):
            named = _archive(name, value, size_limit) or {name: _loaded(value, size_limit)}
        for key, item in named.items():
            key = key or (f"x{len(inputs)}" if inputs else "x")
            if key in inputs:
                raise InputError(f"the input {key!r} is given twice")
            inputs[key] = item
    if not inputs:
        raise InputError("give the model's inputs, such as -i x=x.npy or -i inputs.npz")
    arrays.require_fits(sum(x.nbytes for x in arrays_in(inputs)), size_limit)
    return inputs


def read_traced(given: Any, inputs: Mapping[str, Any], size_limit: int) -> dict[str, Any]:
    """The inputs to export at. Each stands for one of `inputs`, with other sizes or values."""

    def outline(value: Any) -> dict[str, object]:
        leaves = nested.walk(value)
        return {
            nested.dotted(keys): (x.dtype, x.ndim) if isinstance(x, np.ndarray) else x for keys, x in leaves
        }

    with within("trace inputs"):
        traced = read(given, size_limit)
        if len(traced) == len(inputs) == 1:
            traced = dict(zip(inputs, traced.values(), strict=True))
        require_known("input", traced, inputs)
        for name, value in traced.items():
            if outline(value) != outline(inputs[name]):
                raise InputError(
                    f"{name} may differ from the input only in sizes and values of tensors, "
                    "and not in a dtype, a rank or a plain value"
                )
    return traced


def arrays_in(inputs: Mapping[str, Any]) -> list[np.ndarray]:
    return list(nested.find(dict(inputs), lambda x: isinstance(x, np.ndarray)).values())


def as_tensors(inputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The inputs that change if lists of numbers are read as tensors; then if numbers are too."""
    changed: dict[str, Any] = {}
    for kinds in ((list, tuple), (int, float, complex)):
        more = {name: _tensor(value) for name, value in inputs.items() if type(value) in kinds}
        if more := {name: array for name, array in more.items() if array is not None}:
            yield (changed := changed | more)


def _tensor(value: Any) -> np.ndarray | None:
    cells = nested.find(value, lambda x: not isinstance(x, list | tuple)).values()
    try:
        return arrays.from_data(value) if all(isinstance(x, int | float | complex) for x in cells) else None
    except InputError:
        return None


def _entry(entry: Any) -> tuple[str, Any]:
    if not isinstance(entry, str) or os.path.isfile(entry):
        return "", entry
    name, equals, text = entry.partition("=")
    if not equals or not re.fullmatch(r"[^\[({'\"]*", name):
        name, text = "", entry
    with within(f"input {name.strip()}".strip()):
        return name.strip(), text if os.path.isfile(text) and "." in text else _typed(text.strip())


def _typed(text: str) -> Any:
    """A value as Python or JSON spells it. Any other word is text, such as a file's name."""
    is_nested = text.startswith(("[", "(", "{"))
    try:
        return _value(syntax.expression(text), text)
    except (SyntaxError, ValueError, TypeError):
        if is_nested:
            raise InputError(
                f"{text!r:.80} cannot be read; write it as in Python, such as [1, 'a b', 'data/x.npy']"
            ) from None
        return text


def _value(node: ast.expr, text: str) -> Any:
    match node:
        case ast.List(items):
            return [_value(item, text) for item in items]
        case ast.Tuple(items) if text.startswith(("[", "(", "{")):  # "a, b" is a sentence
            return tuple(_value(item, text) for item in items)
        case ast.Dict(keys, items) if all(keys):
            return {
                _value(key, text): _value(item, text) for key, item in zip(keys, items, strict=True) if key
            }
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return -np.inf
        case ast.Attribute() | ast.BinOp(op=ast.Div()):  # such as data/x.npy
            return ast.get_source_segment(text, node)
        case ast.Tuple() | ast.Set():
            raise ValueError
    return syntax.literal(node)


def _is_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return bool(_ARRAY_FILE.fullmatch(value)) or ("." in value and os.path.isfile(value))


def _archive(name: str, value: Any, size_limit: int) -> dict[str, np.ndarray] | None:
    """A .npz file without a name holds several inputs. With one, it holds that input."""
    keys = arrayfiles.names(value) if _is_file(value) else []
    if keys and not name:
        return arrayfiles.load_all(value, size_limit)
    return {name: arrayfiles.load(value, name, size_limit)} if name in keys else None


def _loaded(value: Any, size_limit: int, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise InputError("it is nested too deeply, or holds itself")
    if _is_file(value):
        is_several = len(arrayfiles.names(value)) > 1
        return (
            arrayfiles.load_all(value, size_limit) if is_several else arrayfiles.load(value, None, size_limit)
        )
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return arrays.to_array(value).copy()
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        if stray := [key for key in value if not isinstance(key, _PLAIN) or isinstance(key, complex)]:
            raise InputError(f"expected text or a number as a key, and got {stray[0]!r:.60}")
        return {key: _loaded(item, size_limit, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_loaded(item, size_limit, depth + 1) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return items if isinstance(value, list) else tuple(items)
    raise InputError(
        "expected a tensor, a number, a flag, None, text, or a list or a dictionary of those, "
        f"and got a {type(value).__name__}"
    )
