"""All that a model returns, under dotted keys, and which of it stands for which of the baseline's."""

from __future__ import annotations

import enum
import inspect
import numbers
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from ... import nested
from ...adapters.base import Adapter
from ...tracing.store import Store
from ...tracing.trace import Tensor

# The dtypes of results that are no numbers. Their arrays hold the bytes of a text, and of a class's name.
TEXT, OBJECT = "text", "object"

_DEEPEST_LIST = 30  # NumPy takes no more axes
_SAME = 1e-4  # only to tell one output from another


class Text(NamedTuple):
    """Strings, and whatever else is either equal or not."""

    text: str


class Unreadable(NamedTuple):
    kind: str  # its class


def flattened(adapter: Adapter, returned: Any) -> dict[str, Any]:
    """Each is a tensor, an array, a Text or an Unreadable. A list of numbers is one array."""
    found = {}
    for keys, value in _leaves(adapter, returned):
        whole = _whole(adapter, value)
        key = nested.dotted(keys)
        if key in found:  # as for the keys 1 and '1', or for 'a.b' beside 'b' in 'a'
            key = nested.access(keys)
        found[key] = Unreadable(type(value).__name__) if whole is None else whole
    return found


def lengths(adapter: Adapter, returned: Any) -> dict[str, int]:
    """The length of each list in it, by its key. A tuple has fixed parts, so its length is no result."""
    found = {}
    for keys, value in _leaves(adapter, returned, stops_at=list):
        if isinstance(value, list):
            key = nested.dotted(keys)
            found[key] = len(value)
            is_whole = _whole(adapter, value) is not None
            inner = {} if is_whole else lengths(adapter, tuple(value))
            found.update({nested.joined(key, name): length for name, length in inner.items()})
    return found


def tensors_in(adapter: Adapter, returned: Any) -> dict[nested.Keys, Any]:
    """Only its tensors, by the keys that lead to them."""
    leaves = _leaves(adapter, returned)
    return {keys: x for keys, x in leaves if adapter.is_tensor(x) and adapter.has_values(x)}


def kept(store: Store, result: Any, keep_tensor: Callable[[Any], Tensor]) -> Tensor:
    """One of `flattened`. Text is stored as its bytes, so that it can be compared as integers are."""
    if isinstance(result, (Text, Unreadable)):
        content = np.frombuffer(result[0].encode("utf-8", "backslashreplace"), np.uint8)
        return store.keep(content, TEXT if isinstance(result, Text) else OBJECT)
    return store.keep(result) if isinstance(result, np.ndarray) else keep_tensor(result)


def pair(expected: dict[str, Tensor], actual: dict[str, Tensor], given: dict) -> dict[str, str]:
    """The other's key for each of the baseline's that has one.

    `given` is the user's own choice, where None leaves out all under that key. Equal keys pair first. The
    rest pair by their values and then in order, since one side may return a tuple for a dictionary.
    """
    chosen = {key: other for key, other in given.items() if other is not None and key in expected}
    in_baseline = [key for key in expected if key not in chosen and not is_left_out(key, given)]
    in_baseline = [key for key in in_baseline if expected[key].dtype != OBJECT]
    in_other = [key for key in actual if key not in chosen.values() and actual[key].dtype != OBJECT]
    in_other = [key for key in in_other if not is_left_out(key, given)]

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
        return is_alike(a, b) and (len(in_baseline) == len(in_other) or not chosen)

    for key in set(in_baseline).intersection(in_other):
        chosen[key] = key
    in_baseline, in_other = (
        [key for key in side if chosen.get(key) != key] for side in (in_baseline, in_other)
    )
    for fits in (has_its_values, has_its_shape, is_all_that_is_left):
        for key in list(in_baseline):
            other = next((each for each in in_other if fits(key, each)), None)
            if other is not None:
                chosen[key] = other
                in_baseline.remove(key)
                in_other.remove(other)
    return {key: chosen[key] for key in expected if key in chosen}


def is_left_out(key: str, given: dict) -> bool:
    return any(other is None and nested.is_within(key, outer) for outer, other in given.items())


def _leaves(adapter: Adapter, returned: Any, stops_at: Any = ()) -> Iterator[tuple[nested.Keys, Any]]:
    def parts(value: Any) -> nested.Parts:
        if value is None:
            return []
        if isinstance(value, stops_at):
            return None
        return _parts(adapter, value) if _whole(adapter, value) is None else None

    return nested.walk(returned, parts)


def _whole(adapter: Adapter, value: Any) -> Any:
    """None for something that has parts."""
    if adapter.is_tensor(value):
        return value if adapter.has_values(value) else Unreadable("tensor without plain values")
    if isinstance(value, enum.Enum):
        return Text(repr(value.name))
    if isinstance(value, np.ma.MaskedArray):
        return None
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        return array if array.dtype.kind in "biufc" else _whole(adapter, array.tolist())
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
        if len(set(map(len, cells))) > 1 or len(shape) > _DEEPEST_LIST:
            return None
        shape.append(len(cells[0]))
        cells = [item for cell in cells for item in cell]
    if cells and all(isinstance(cell, str) for cell in cells):
        return Text(repr(np.array(cells, object).reshape(shape).tolist()))
    if not all(isinstance(cell, (numbers.Number, np.bool_)) for cell in cells):
        return None
    array = np.array(cells).reshape(shape)
    if array.dtype.kind == "f" and any(isinstance(cell, int) and float(cell) != cell for cell in cells):
        return None  # one dtype would lose an integer's last digits
    return array if array.dtype.kind in "biufc" else Text(repr(value))  # such as a very large integer


def _parts(adapter: Adapter, value: Any) -> nested.Parts:
    """What a container or an object holds, by key or attribute. None for one that shows nothing."""
    if isinstance(value, Mapping):
        items = {id(item) for item in value.values()}
        attributes = getattr(value, "__dict__", {}).items()
        others = [
            (nested.AttributeKey(name), x)
            for name, x in attributes
            if _is_array(adapter, x) and id(x) not in items
        ]
        return [*value.items(), *others]
    if isinstance(value, np.ma.MaskedArray):
        return [
            (nested.AttributeKey("data"), value.filled(0)),
            (nested.AttributeKey("mask"), np.ma.getmaskarray(value)),
        ]
    if isinstance(value, np.ndarray):
        return list(enumerate(np.atleast_1d(value))) if value.dtype.hasobject else []
    if isinstance(value, (list, tuple, deque)):
        return list(enumerate(value))
    if _is_code(adapter, value):
        return None
    held = {name: getattr(value, name, None) for name in nested.slots(type(value))}
    held.update(getattr(value, "__dict__", {}))
    if not held:
        return None
    # An object's private settings, and where it lives, are no results.
    shown = {
        name: x for name, x in held.items() if not _is_code(adapter, x) and name not in ("device", "place")
    }
    return [
        (nested.AttributeKey(name), x)
        for name, x in shown.items()
        if not name.startswith("_") or _holds_arrays(adapter, x)
    ]


def _is_code(adapter: Adapter, value: Any) -> bool:
    return (
        adapter.is_layer(value)
        or inspect.isroutine(value)
        or inspect.isclass(value)
        or inspect.ismodule(value)
    )


def _holds_arrays(adapter: Adapter, value: Any) -> bool:
    return bool(nested.find(value, partial(_is_array, adapter)))


def _is_array(adapter: Adapter, value: Any) -> bool:
    return adapter.is_tensor(value) or isinstance(value, np.ndarray)
