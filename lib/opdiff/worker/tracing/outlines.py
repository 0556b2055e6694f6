"""An outline is a nested value as plain data: its tensors and other objects are replaced by stand-ins."""

from __future__ import annotations

import re
from typing import Any, Callable

import numpy as np

from .. import nested
from ..adapters.base import Adapter
from .spelling import Named, Opaque, Slot, literal

_LARGEST_ARRAY = 10_000  # elements of a NumPy array that is still written out


def outline(adapter: Adapter, value: Any, keys: nested.Keys = ()) -> Any:
    """Its containers are Python's own, whatever their classes were."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return value
    if adapter.is_tensor(value):
        return Slot(nested.dotted(keys)) if adapter.has_values(value) else Opaque("tensor without values")
    if not isinstance(value, (list, tuple, dict, slice)):
        return _stand_in(adapter, value)
    if isinstance(value, dict) and not nested.is_plain(list(value)):
        return Opaque(type(value).__name__)
    items = {key: outline(adapter, item, (*keys, key)) for key, item in nested.parts_of(value) or ()}
    if isinstance(value, dict):
        return items
    if isinstance(value, slice):
        return slice(*items.values())
    return list(items.values()) if isinstance(value, list) else tuple(items.values())


def filled(sketch: Any, tensor: Callable[[str], Any]) -> Any:
    """The value of an outline, with `tensor(key)` for each tensor, and None for any other object."""

    def value(_: str, stand_in: Any) -> Any:
        return tensor(stand_in.key) if isinstance(stand_in, Slot) else None

    return nested.mapped(sketch, lambda each: isinstance(each, (Slot, Named, Opaque)), value)


def _stand_in(adapter: Adapter, value: Any) -> Any:
    kind = type(value)
    if value is ...:
        return Named("...")
    if isinstance(value, (np.generic, np.ndarray)) and value.dtype.kind in "biufcU":
        if not value.ndim:
            return value.item()
        if value.size <= _LARGEST_ARRAY:
            return Named(f"np.array({literal(value.tolist())}, '{value.dtype}')")
    if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
        return Named(f"np.dtype('{np.dtype(value)}')")
    if str(kind.__module__).partition(".")[0] == adapter.name and not adapter.is_layer(value):
        if kind.__name__ == "device":
            return str(value)
        if re.fullmatch(rf"{adapter.name}\.\w+", str(value)):  # a dtype, a memory format or the like
            return Named(str(value))
    return Opaque(kind.__name__)
