"""Tensors inside nested arguments, and their fingerprints."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import math
from collections import deque, namedtuple
from typing import Any, Callable, NamedTuple

import numpy as np

from ..measure.sizes import dot
from ..wire import BFLOAT16_BITS

SEQUENCES = (list, tuple, deque)
_CHUNK = 1 << 16
_PATTERN = np.random.RandomState(0).uniform(-1, 1, _CHUNK)
_HUGE = 1e30
CAP = 100.0
_SCALED = 1e-6  # what scaling in float32 does to the sums


class Fingerprint(NamedTuple):
    """Only `order` changes when the elements are rearranged."""

    size: int
    total: float
    magnitude: float
    norm: float
    order: float
    capped: float  # the magnitude with each value cut down to `CAP`, so that no large one drowns it

    def matches(self, other: Fingerprint, tolerance: float, in_order: bool = False) -> bool:
        return (
            self.size == other.size
            and abs(self.norm - other.norm) <= tolerance * self.norm
            and abs(self.magnitude - other.magnitude) <= tolerance * self.magnitude
            and abs(self.capped - other.capped) <= tolerance * self.capped
            and abs(self.total - other.total) <= tolerance * self.magnitude
            and (not in_order or abs(self.order - other.order) <= tolerance * self.magnitude)
        )

    def factor_to(self, other: Fingerprint) -> float | None:
        """The positive factor that turns these values into the other's, if there is one."""
        if self.size != other.size or not self.norm or not other.norm:
            return None
        factor, slack = other.norm / self.norm, _SCALED * other.magnitude
        sums = (self.magnitude, other.magnitude), (self.total, other.total)
        return factor if all(abs(factor * ours - theirs) <= slack for ours, theirs in sums) else None

    @property
    def is_constant(self) -> bool:
        return math.isclose(abs(self.total), self.norm * math.sqrt(self.size), rel_tol=1e-9)


@np.errstate(all="ignore")
def fingerprint(array: np.ndarray) -> Fingerprint:
    flat = _real(array).reshape(-1)
    total = magnitude = squares = order = capped = 0.0
    for number, start in enumerate(range(0, flat.size, _CHUNK)):
        part = flat[start : start + _CHUNK].astype(np.float64, copy=False)
        if not (sizes := np.abs(part)).max() < _HUGE:
            part = np.where(np.abs(part) < _HUGE, part, np.where(np.isnan(part), 0.37, np.sign(part) * 0.73))
            sizes = np.abs(part)
        total, magnitude = total + float(part.sum()), magnitude + float(sizes.sum())
        capped += float(np.minimum(sizes, CAP, out=sizes).sum())
        squares += dot(part, part)
        order += dot(part, _PATTERN[: part.size]) * math.cos(number)
    return Fingerprint(flat.size, total, magnitude, math.sqrt(squares), order, capped)


def is_mask(array: np.ndarray) -> bool:
    """Frameworks spell masks in many ways: true to keep, true to drop, 0 and 1, 0 and a large negative."""
    return not array.size or bool(((array == array.min()) | (array == array.max())).all())


def mapped(
    value: Any, is_leaf: Callable[[Any], bool], change: Callable[[str, Any], Any], key: str = ""
) -> Any:
    """`value` with each leaf changed, however it is nested. A container is copied only if it must be."""
    if is_leaf(value):
        return change(key, value)
    items = _items(value)
    news = [mapped(item, is_leaf, change, f"{key}.{name}".lstrip(".")) for name, item in items]
    if all(new is item for new, (_, item) in zip(news, items)):
        return value
    if isinstance(value, (list, tuple)):
        return type(value)(*news) if hasattr(value, "_fields") else type(value)(news)
    rebuilt = copy.copy(value)
    for (name, _), new in zip(items, news):
        if isinstance(value, dict):
            rebuilt[name] = new
        else:
            object.__setattr__(rebuilt, name, new)
    return rebuilt


def leaves(value: Any, is_leaf: Callable[[Any], bool]) -> dict[str, Any]:
    """By the keys that lead to them, joined with dots."""
    found: dict[str, Any] = {}
    mapped(value, is_leaf, lambda key, leaf: found.setdefault(key, leaf))
    return found


def outline(value: Any, is_leaf: Callable[[Any], bool], key: str = "") -> Any:
    """`value` as plain data: ["tensor", key], ["plain", value], ["object", type], or a container of them."""
    if is_leaf(value):
        return ["tensor", key]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    if isinstance(value, slice):
        return [
            "slice",
            [[name, outline(getattr(value, name), is_leaf)] for name in ("start", "stop", "step")],
        ]
    if not isinstance(value, (list, tuple, dict)) and not _items(value):
        is_spelt = value is Ellipsis or type(value).__name__ in ("dtype", "DataType", "VarType")
        return ["source", str(value)] if is_spelt else ["object", type(value).__name__]
    kind = "list" if isinstance(value, list) else "tuple" if isinstance(value, tuple) else "dict"
    return [
        kind,
        [[str(name), outline(x, is_leaf, f"{key}.{name}".lstrip("."))] for name, x in _items(value)],
    ]


def filled(sketch: Any, tensor: Callable[[str], Any]) -> Any:
    """The value of an outline, with `tensor(key)` for each tensor and None for any other object."""
    kind, content = sketch
    if kind in ("tensor", "plain", "object", "source"):
        return tensor(content) if kind == "tensor" else content if kind == "plain" else None
    items = {name: filled(item, tensor) for name, item in content}
    if kind == "slice":
        return slice(*items.values())
    return items if kind == "dict" else list(items.values()) if kind == "list" else tuple(items.values())


def packed(value: Any) -> Any:
    """A model's inputs as JSON with arrays in it. JSON alone would lose tuples, and keys that are numbers."""
    if isinstance(value, dict):
        return {"dict": [[key, packed(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(packed, value)), "fields": getattr(value, "_fields", None)}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    return list(map(packed, value)) if isinstance(value, list) else value


def unpacked(value: Any, tensor: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(value, np.ndarray):
        return tensor(value.view(BFLOAT16_BITS) if value.dtype.kind == "V" else value)
    if isinstance(value, list):
        return [unpacked(item, tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: unpacked(item, tensor) for key, item in value["dict"]}
    if "complex" in value:
        return complex(*value["complex"])
    items = unpacked(value["tuple"], tensor)
    return namedtuple("Inputs", value["fields"])(*items) if value["fields"] else tuple(items)


def joined(path: str, name: str) -> str:
    return ".".join(filter(None, [path, name]))


def is_within(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(outer + ".")


def slots(kind: type) -> list[str]:
    """The attributes that its instances keep outside their `__dict__`."""
    members = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for each in members for name, x in each.items() if inspect.ismemberdescriptor(x)]


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, (list, tuple, dict)):
        return list(value.items() if isinstance(value, dict) else enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    return []


def _real(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
