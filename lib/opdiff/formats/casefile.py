"""Cases as TOML files. Nothing in one is executed here: a call stays text until a worker runs it."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import backends, operators
from ..backends.converter import READS, WRITES
from ..backends.idioms import ROUTE_OPTIONS
from ..core import arrays, dtypes, output
from ..core.case import Case
from ..core.errors import InputError, require_known, within
from ..core.files import read_text
from ..execution import converter
from ..formats import arrayfiles, tomltext, two_ways

_OPTIONS = {
    "title": str,
    "source": str,
    "rtol": object,
    "atol": object,
    "gradcheck": bool,
    "seed": int,
}
_ARRAYS = ("inputs", "trace_inputs")
_NOTES = "finding"  # what docs/findings.md says of the case; opdiff itself passes over it
_OF_CALLS = ("setup", "call", "translate", "trust_reference", "route_options")
_KEYS = ("op", "attrs", *_OF_CALLS, "grad", *_ARRAYS, "without_passes", *_OPTIONS, _NOTES)
_CHUNK = 1 << 20  # elements that are drawn at a time, since they are drawn in float64
_INLINE_LIMIT = 200  # elements, where files may lie beside the case
_INPUT_KEYS = {
    "data": ("shape", "dtype", "lengths"),
    "file": ("key", "shape", "dtype", "lengths"),
    "uniform": ("shape", "seed", "dtype", "lengths"),
}
_KINDS = {str: "text", bool: "true or false", int: "a whole number", dict: "a table", list: "a list"}


def read(path: str | os.PathLike[str], size_limit: int = arrays.SIZE_LIMIT) -> Case:
    with within(path):
        document = tomltext.parse(read_text(Path(path)))
        return backends.require_runnable(from_document(document, Path(path).parent, size_limit))


@arrayfiles.opened_once()
def from_document(document: Mapping[str, Any], folder: Path, size_limit: int = arrays.SIZE_LIMIT) -> Case:
    require_known("key", (key for key in document if key != two_ways.KEY), _KEYS)
    if ("op" in document) == ("call" in document):
        raise InputError("give either 'op' or 'call'" + (", not both" if "op" in document else ""))
    for key in ("setup", "trust_reference", "route_options"):
        if key in document and "op" in document:
            raise InputError(f"{key}: only a 'call' takes one")
    if "attrs" in document and "op" not in document:
        raise InputError("attrs: only an 'op' takes attributes; write them into the call")
    if translates := _typed(document, "translate", bool):
        _require_one_side(document)
    options = {key: _typed(document, key, kind) for key, kind in _OPTIONS.items() if key in document}
    grad = document.get("grad", [])
    options["grad"] = tuple(
        dict.fromkeys([grad] if isinstance(grad, str) else _list_of(document, "grad", str))
    )

    # Every size is known before the first array is made.
    specs = {
        (part, name): spec for part in _ARRAYS for name, spec in _typed(document, part, dict, {}).items()
    }
    makers, total = {}, 0
    for (part, name), spec in specs.items():
        with within(f"{part}.{name}"):
            size, makers[part, name] = _plan(spec, folder)
            arrays.require_fits(total := total + size, size_limit)
    options |= {"inputs": {}, "trace_inputs": {}, "lengths": {}}
    for (part, name), spec in specs.items():
        with within(f"{part}.{name}"):
            options[part][name] = makers[part, name]()
            if "lengths" in spec:
                options["lengths"][name] = tuple(_list_of(spec, "lengths", int))
    inputs, options["without_passes"] = (
        options.pop("inputs"),
        tuple(_list_of(document, "without_passes", str)),
    )

    if "op" in document:
        return operators.make_case(
            _typed(document, "op", str), inputs, _typed(document, "attrs", dict, {}), **options
        )
    if not (sources := _by_framework(document, "call")):
        raise InputError("call: give call.paddle, call.torch or both")
    options["trusts_reference"] = _typed(document, "trust_reference", bool, True)
    by_route = _typed(document, "route_options", dict, {})
    with within("route_options"):
        require_known("route", by_route, ROUTE_OPTIONS)
        options["route_options"] = {route: _typed(by_route, route, str) for route in by_route}
    case = Case(inputs, sources, setups=_by_framework(document, "setup"), folder=folder.absolute(), **options)
    if translates and (case := converter.translated(case)).conversion and case.conversion.refusal:
        failure = f"{case.conversion.converter} failed: {case.conversion.refusal}"
        raise InputError(f"translate: {failure}; write call.{WRITES} yourself")
    return two_ways.migrated(case) if _typed(document, two_ways.KEY, bool) else case


def _require_one_side(document: Mapping[str, Any]) -> None:
    if any("." in key for key in _by_framework(document, "call")):
        raise InputError("translate: it takes one call in a framework, and here there are two")
    if READS not in _by_framework(document, "call"):
        raise InputError(f"translate: it makes call.{WRITES} from call.{READS}, which is missing")
    for key in ("setup", "call"):
        if isinstance(document.get(key), dict) and WRITES in document[key]:
            raise InputError(f"translate: it makes {key}.{WRITES}, so remove one or the other")


def _by_framework(document: Mapping[str, Any], key: str) -> dict[str, str]:
    """Reads the calls or the setups, under the keys that `Case` has for them."""
    if not isinstance(given := document.get(key, {}), dict):
        return dict.fromkeys(backends.installable(), _typed(document, key, str))
    sources: dict[str, str] = {}
    for framework, source in given.items():
        if isinstance(source, dict):
            with within(f"{key}.{framework}"):
                sources |= {f"{framework}.{name}": _typed(source, name, str) for name in source}
        else:
            with within(key):
                sources[framework] = _typed(given, framework, str)
    return sources


def to_document(case: Case, describe: Callable[[str, np.ndarray], dict[str, Any]]) -> dict[str, Any]:
    """Gives a case as the tables of its file. `describe` says where each input's values are to be found."""
    document = {key: getattr(case, key) for key in _OPTIONS if getattr(case, key) != getattr(Case, key)}
    if case.op:
        document |= {
            "op": case.op,
            "attrs": {key: value for key, value in case.attrs.items() if value is not None},
        }
    for key, sources in {} if case.op else {"setup": case.setups, "call": case.calls}.items():
        is_shared = sources.keys() == set(backends.installable()) and len(set(sources.values())) == 1
        document[key] = next(iter(sources.values())) if is_shared else dict(sources)
    if not case.trusts_reference:
        document["trust_reference"] = False
    if case.route_options:
        document["route_options"] = dict(case.route_options)
    if case.without_passes:
        document["without_passes"] = list(case.without_passes)
    if case.grad:
        document["grad"] = list(case.grad)
    document["inputs"] = {name: describe(name, array) for name, array in case.inputs.items()}
    if case.trace_inputs:
        document["trace_inputs"] = {
            name: describe(f"{name}.traced", x) for name, x in case.trace_inputs.items()
        }
    for name, lengths in case.lengths.items():
        document["inputs"][name]["lengths"] = list(lengths)
    return document


def dumps(case: Case) -> str:
    """Gives the text of a case file, with its data inline."""
    made = f"# The {WRITES} side was written by {case.conversion.converter}.\n" if case.conversion else ""
    return made + _text(to_document(case, _inline))


def write(case: Case, path: Path, comments: Sequence[str] = ()) -> None:
    """Writes the case into a file that the user named. Each large input goes into STEM.NAME.npy beside it."""
    with output.together(path.parent, [path.name]) as draft_of:
        write_drafts(case, draft_of, path.name, f"{path.stem}.", comments)


def write_drafts(
    case: Case, draft_of: Callable[[str], Path], name: str, prefix: str = "", comments: Sequence[str] = ()
) -> None:
    """Writes the case as part of `output.together`. Large inputs go into files that start with `prefix`."""

    def describe(key: str, array: np.ndarray) -> dict[str, Any]:
        if array.size <= _INLINE_LIMIT:
            return _inline(key, array)
        file = f"{prefix}{key}.npy"
        with draft_of(str(Path(name).with_name(file))).open("wb") as stream:
            np.save(stream, array)
        return {"file": file}

    printable = ("".join(c if c.isprintable() else " " for c in each) for each in comments)
    head = "".join(f"# {each}\n" for each in printable)
    output.write_draft(draft_of(name), head + _text(to_document(case, describe), multiline=True))


def _text(document: dict[str, Any], multiline: bool = False) -> str:
    """Writes a document as TOML, with one line for each key unless code may keep its own lines."""

    def entry(key: str, value: Any) -> str:
        if multiline and isinstance(value, str) and "\n" in value:
            escaped = (_toml(line)[1:-1] for line in value.split("\n"))
            return "\n".join([f'{key} = """', *escaped]) + '"""'
        return _line(key, value)

    tables = {part: document.pop(part) for part in _ARRAYS if part in document}
    by_owner = ("setup", "call", "route_options")
    dotted = {key: document.pop(key) for key in by_owner if isinstance(document.get(key), dict)}
    lines = [entry(key, value) for key, value in document.items()]
    for key, sources in dotted.items():
        for owner, source in sources.items():
            framework, _, name = owner.partition(".")
            lines.append(
                f"{key}.{framework}.{entry(name, source)}" if name else f"{key}.{entry(owner, source)}"
            )
    for part, specs in tables.items():
        lines += ["", f"[{part}]", *(_line(name, spec) for name, spec in specs.items())]
    return "\n".join([*lines, ""])


def _inline(name: str, array: np.ndarray) -> dict[str, Any]:
    shape = {"shape": list(array.shape)} if not array.size else {}
    return {"data": arrays.to_lists(array) if array.size else [], **shape, "dtype": array.dtype.name}


def _line(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: Any) -> str:
    """Spells a value on one line. TOML spells text and truth values as JSON does, but refuses a bare DEL."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_line(*entry) for entry in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if type(value) is int or isinstance(value, float):
        return str(value)
    spelt = repr(value).strip("()") if isinstance(value, complex) else value
    return json.dumps(spelt, ensure_ascii=False).replace("\x7f", "\\u007f")


def _plan(spec: Any, folder: Path) -> tuple[int, Callable[[], np.ndarray]]:
    """The size of an input in bytes, and the function that makes it."""
    if not isinstance(spec, dict):
        raise InputError('expected a table such as { data = [1, 2], dtype = "float32" }')
    require_known(
        "key", spec, dict.fromkeys(key for kind, keys in _INPUT_KEYS.items() for key in (kind, *keys))
    )
    kinds = [kind for kind in _INPUT_KEYS if kind in spec]
    if len(kinds) != 1:
        raise InputError("give exactly one of 'data', 'file' and 'uniform'")
    if stray := [key for key in spec if key not in (*kinds, *_INPUT_KEYS[kinds[0]])]:
        raise InputError(f"{stray[0]!r} does not go with {kinds[0]!r}")
    with within("dtype"):
        dtype = dtypes.parse(spec["dtype"]) if "dtype" in spec else None
    shape = _list_of(spec, "shape", int) if "shape" in spec else None
    with within("shape"):
        arrays.require_rank(len(shape or ()))
    if shape and (min(shape) < 0 or math.prod(filter(None, shape)) >= 2**58):
        raise InputError(f"shape: {shape} is negative or past any size limit")

    if "uniform" in spec:
        if shape is None:
            raise InputError("'uniform' needs a 'shape'")
        return _plan_uniform(spec, shape, dtype or np.dtype("float32"))
    if "data" in spec:
        with within("data"):
            array = arrays.from_data(spec["data"], dtype)
        return array.nbytes, lambda: _shaped(array, shape)
    path, key = folder / _typed(spec, "file", str).replace("\\", "/"), _typed(spec, "key", str)
    if "\0" in spec["file"]:
        raise InputError("file: a path cannot hold a null character")
    stored_shape, stored = arrayfiles.peek(path, key)
    size = max(arrays.byte_size(stored_shape, each) for each in (stored, dtype or stored))
    return size, lambda: _shaped(arrays.cast(arrayfiles.load(path, key, size), dtype or stored), shape)


def _plan_uniform(spec: dict, shape: list[int], dtype: np.dtype) -> tuple[int, Callable[[], np.ndarray]]:
    bounds, seed = _typed(spec, "uniform", list), _typed(spec, "seed", int, 0)
    is_range = len(bounds) == 2 and all(
        type(each) in (int, float) and abs(each) <= sys.float_info.max for each in bounds
    )
    if not is_range or not 0 <= float(bounds[1]) - bounds[0] < math.inf:
        raise InputError(f"uniform: expected [low, high], and got {bounds!r}")
    if seed < 0:
        raise InputError("seed: must not be negative")

    def draw() -> np.ndarray:
        generator, flat = np.random.default_rng(seed), np.empty(math.prod(shape), dtype)
        for part in (flat.real, flat.imag) if dtype.kind == "c" else (flat,):
            for chunk in (part[start : start + _CHUNK] for start in range(0, part.size, _CHUNK)):
                values = generator.uniform(bounds[0], bounds[1], chunk.size)
                chunk[:] = arrays.cast(values if dtypes.is_inexact(dtype) else np.floor(values), chunk.dtype)
        return flat.reshape(shape)

    return arrays.byte_size(shape, dtype), draw


def _shaped(array: np.ndarray, shape: list[int] | None) -> np.ndarray:
    """A flat list may be given a shape; anything else must have it already."""
    if (
        shape is not None
        and list(array.shape) != shape
        and (array.ndim > 1 or array.size != math.prod(shape))
    ):
        raise InputError(f"shape: {shape} does not match the data's {list(array.shape)}")
    return array if shape is None else array.reshape(shape)


def _typed(table: Mapping[str, Any], key: str, kind: type, default: Any = None) -> Any:
    if key in table and kind is not object and type(table[key]) is not kind:
        raise InputError(f"{key}: expected {_KINDS[kind]}, and got {table[key]!r:.60}")
    return table.get(key, default)


def _list_of(table: Mapping[str, Any], key: str, kind: type) -> list[Any]:
    values = _typed(table, key, list, [])
    return [_typed({key: value}, key, kind) for value in values]
