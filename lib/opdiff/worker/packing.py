"""Values as JSON, and back. JSON alone would lose tuples, slices, records, and keys that are not text."""

from __future__ import annotations

from collections import namedtuple
from typing import Any, TypeVar

Record = TypeVar("Record", bound=type)

_TAG = "$"
_RESERVED = {_TAG, "__array__"}  # the second is how `wire` marks an array
_SCALARS = {str, int, float, bool, type(None)}
_records: dict[str, Any] = {}


def packable(kind: Record) -> Record:
    """A decorator for a NamedTuple of ours, which then comes back as itself."""
    _records[kind.__name__] = kind
    return kind


def packed(value: Any) -> Any:
    """Arrays stay as they are, since `wire` can send them."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list):
        return _each_packed(value)
    if isinstance(value, dict):
        if all(type(key) is str for key in value) and _RESERVED.isdisjoint(value):
            return {key: packed(item) for key, item in value.items()}
        return _tagged("dict", [list(entry) for entry in value.items()])
    if isinstance(value, tuple):
        if _records.get(type(value).__name__) is type(value):
            return _tagged(type(value).__name__, value)
        if hasattr(value, "_fields"):
            return _tagged("namedtuple", [value._fields, list(value)])
        return _tagged("tuple", value)
    if isinstance(value, slice):
        return _tagged("slice", [value.start, value.stop, value.step])
    if isinstance(value, complex):
        return _tagged("complex", [value.real, value.imag])
    return value


def unpacked(value: Any) -> Any:
    """Its containers are new, so the caller may change them."""
    if isinstance(value, list):
        return [unpacked(item) for item in value]
    if isinstance(value, dict):
        return restored({key: unpacked(item) for key, item in value.items()})
    return value


def restored(entry: dict) -> Any:
    """One JSON object whose items are restored already. It serves as the `object_hook` of `json.load`."""
    if _TAG not in entry:
        return entry
    tag, items = entry[_TAG], entry["items"]
    if tag in ("tuple", "dict"):
        return tuple(items) if tag == "tuple" else dict(items)
    if tag == "namedtuple":
        fields, values = items
        return namedtuple("Inputs", fields)(*values)
    if tag in ("slice", "complex"):
        return slice(*items) if tag == "slice" else complex(*items)
    return _records[tag](*items)


def _tagged(tag: str, items: Any) -> dict:
    return {_TAG: tag, "items": _each_packed(items)}


def _each_packed(items: Any) -> list:
    return [item if type(item) in _SCALARS else packed(item) for item in items]
