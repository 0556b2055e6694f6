"""All that a model returns, under dotted keys, and which of it stands for which of the baseline's."""

from __future__ import annotations

import enum
import inspect
import numbers
from collections.abc import Mapping
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from . import values
from .kit import Kit
from .record import OBJECT, TEXT, Store, Value

_SAME = 1e-4  # only to tell one output from another


class Text(NamedTuple):
    """Strings, and whatever else is either equal or not."""

    text: str


class Unreadable(NamedTuple):
    kind: str  # its class


def flattened(kit: Kit, returned: Any) -> dict[str, Any]:
    """Each is a tensor, an array, a Text or an Unreadable. A list of numbers is one array."""
    return dict(_walk(kit, returned, "", ()))


def kept(store: Store, result: Any, keep_tensor: Callable[[Any], Value]) -> Value:
    """One of `flattened`. Text is stored as its bytes, so that it can be compared as integers are."""
    if isinstance(result, (Text, Unreadable)):
        content = np.frombuffer(result[0].encode("utf-8", "backslashreplace"), np.uint8)
        return store.keep(content, TEXT if isinstance(result, Text) else OBJECT)
    return store.keep(result) if isinstance(result, np.ndarray) else keep_tensor(result)


def pair(expected: dict[str, Value], actual: dict[str, Value], given: dict) -> dict[str, str]:
    """The other's key for each of the baseline's that has one.

    `given` is the user's own choice, where None leaves out all under that key. Equal keys pair first. The
    rest pair by their values and then in order, since one side may return a tuple for a dictionary.
    """
    chosen = {key: other for key, other in given.items() if other is not None and key in expected}
    ours = [key for key in expected if key not in chosen and not is_left_out(key, given)]
    ours = [key for key in ours if expected[key].dtype != OBJECT]
    theirs = [key for key in actual if key not in chosen.values() and actual[key].dtype != OBJECT]
    theirs = [key for key in theirs if not is_left_out(key, given)]

    def is_alike(a: str, b: str) -> bool:
        return (expected[a].dtype == TEXT) == (actual[b].dtype == TEXT)

    def has_its_shape(a: str, b: str) -> bool:
        return is_alike(a, b) and (expected[a].shape == actual[b].shape or expected[a].dtype == TEXT)

    def has_its_values(a: str, b: str) -> bool:
        is_named = not all(part.isdigit() for part in f"{a}.{b}".split(".") if part)
        return (
            is_named
            and has_its_shape(a, b)
            and expected[a].fingerprint.matches(actual[b].fingerprint, _SAME, True)
        )

    def is_all_that_is_left(a: str, b: str) -> bool:
        return is_alike(a, b) and (len(ours) == len(theirs) or not chosen)

    for key in set(ours).intersection(theirs):
        chosen[key] = key
    ours, theirs = ([key for key in side if chosen.get(key) != key] for side in (ours, theirs))
    for fits in (has_its_values, has_its_shape, is_all_that_is_left):
        for key in list(ours):
            other = next((each for each in theirs if fits(key, each)), None)
            if other is not None:
                chosen[key] = other
                ours.remove(key)
                theirs.remove(other)
    return {key: chosen[key] for key in expected if key in chosen}


def is_left_out(key: str, given: dict) -> bool:
    return any(other is None and values.is_within(key, outer) for outer, other in given.items())


def _walk(kit: Kit, value: Any, key: str, around: tuple) -> Iterator[tuple[str, Any]]:
    if value is None or id(value) in around:
        return
    if (whole := _whole(kit, value)) is not None:
        yield key, whole
        return
    inner = parts(kit, value)
    if inner is None:
        yield key, Unreadable(type(value).__name__)
    for name, part in inner or ():
        yield from _walk(kit, part, f"{key}.{name}" if key else str(name), (*around, id(value)))


def _whole(kit: Kit, value: Any) -> Any:
    """None for something that has parts."""
    if kit.is_tensor(value):
        return value if kit.has_values(value) else Unreadable("tensor without plain values")
    if isinstance(value, enum.Enum):
        return Text(repr(value.name))
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        return array if array.dtype.kind in "biufc" else _whole(kit, array.tolist())
    if isinstance(value, (str, bytes)):
        return Text(repr(value))
    if isinstance(value, (set, frozenset)) and all(isinstance(x, (str, numbers.Number)) for x in value):
        return Text(repr(sorted(value, key=repr)))
    if type(value).__name__ in ("dtype", "DataType", "VarType"):
        return Text(str(value).rpartition(".")[2])
    if isinstance(value, (numbers.Number, list)):
        return _as_array(value)
    return None


def _as_array(value: Any) -> Any:
    """Of a number, or of rectangular lists of numbers or of strings. None for anything else."""
    cells = [value]
    shape: list[int] = []
    while cells and all(isinstance(cell, (list, tuple)) for cell in cells):
        if len(set(map(len, cells))) > 1 or len(shape) > 30:
            return None
        shape.append(len(cells[0]))
        cells = [item for cell in cells for item in cell]
    if cells and all(isinstance(cell, str) for cell in cells):
        return Text(repr(np.array(cells, object).reshape(shape).tolist()))
    if not all(isinstance(cell, (numbers.Number, np.bool_)) for cell in cells):
        return None
    array = np.array(cells).reshape(shape)
    return array if array.dtype.kind in "biufc" else Text(repr(value))  # such as a very large integer


def parts(kit: Kit, value: Any) -> list[tuple[Any, Any]] | None:
    """What a container or an object holds, by key or attribute. None for one that shows nothing."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, np.ndarray):
        return list(enumerate(np.atleast_1d(value))) if value.dtype.hasobject else []
    if isinstance(value, values.SEQUENCES):
        return list(enumerate(value))
    if _is_code(kit, value):
        return None
    held = {name: getattr(value, name, None) for name in values.slots(type(value))}
    held.update(getattr(value, "__dict__", {}))
    if not held:
        return None
    # An object's private settings, and where it lives, are no results.
    shown = {name: x for name, x in held.items() if not _is_code(kit, x) and name not in ("device", "place")}
    return [(name, x) for name, x in shown.items() if not name.startswith("_") or _holds_arrays(kit, x)]


def _is_code(kit: Kit, value: Any) -> bool:
    return (
        kit.is_layer(value) or inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    )


def _holds_arrays(kit: Kit, value: Any) -> bool:
    return bool(values.leaves(value, lambda x: kit.is_tensor(x) or isinstance(x, np.ndarray)))
