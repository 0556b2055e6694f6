"""Tensors inside nested arguments, their fingerprints, and how far apart two arrays are."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import math
from typing import Any, Callable, NamedTuple

import numpy as np

_CHUNK = 1 << 16
_PATTERN = np.random.RandomState(0).uniform(-1, 1, _CHUNK)
_MASKED = -9e3  # attention masks add anything from -1e4 down to minus infinity
_HUGE = 1e30


class Fingerprint(NamedTuple):
    """Only `order` changes when the elements are rearranged."""

    size: int
    total: float
    magnitude: float
    norm: float
    order: float

    def matches(self, other: Fingerprint, tolerance: float, in_order: bool = False) -> bool:
        return (
            self.size == other.size
            and abs(self.norm - other.norm) <= tolerance * self.norm
            and abs(self.magnitude - other.magnitude) <= tolerance * self.magnitude
            and abs(self.total - other.total) <= tolerance * self.magnitude
            and (not in_order or abs(self.order - other.order) <= tolerance * self.magnitude)
        )

    @property
    def is_constant(self) -> bool:
        return math.isclose(abs(self.total), self.norm * math.sqrt(self.size), rel_tol=1e-9)


@np.errstate(all="ignore")
def fingerprint(array: np.ndarray) -> Fingerprint:
    flat = _real(array).reshape(-1)
    total = magnitude = squares = order = 0.0
    for number, start in enumerate(range(0, flat.size, _CHUNK)):
        part = flat[start : start + _CHUNK].astype(np.float64, copy=False)
        sizes = float(np.abs(part).sum())
        if not sizes < _HUGE:
            part = np.where(np.abs(part) < _HUGE, part, np.where(np.isnan(part), 0.37, np.sign(part) * 0.73))
            sizes = float(np.abs(part).sum())
        total, magnitude = total + float(part.sum()), magnitude + sizes
        squares += _dot(part, part)
        order += _dot(part, _PATTERN[: part.size]) * math.cos(number)
    return Fingerprint(flat.size, total, magnitude, math.sqrt(squares), order)


@np.errstate(all="ignore")
def distance(baseline: np.ndarray, other: np.ndarray, floor: float = 0.0) -> float:
    """‖other − baseline‖ / ‖baseline‖. `floor` is the least size that an element is taken to have."""
    baseline, other = _real(baseline).reshape(-1), _real(other).reshape(-1)
    gaps = sizes = 0.0
    for start in range(0, baseline.size, _CHUNK):
        due, got = (x[start : start + _CHUNK].astype(np.float64, copy=False) for x in (baseline, other))
        size = _dot(due, due)
        if not size < _MASKED**2:  # what both sides mask out would drown the rest
            masked = (due <= _MASKED) & (got <= _MASKED)
            if not ((due > _MASKED) & (due < _MASKED / 10)).any():
                due, got = np.where(masked, 0, due), np.where(masked, 0, got)
            same = ~(np.abs(due) < _HUGE) & ((due == got) | (np.isnan(due) & np.isnan(got)))
            due, got = np.where(same, 0, due), np.where(same, 0, got)
            size = _dot(due, due)
        gap = got - due
        gaps, sizes = gaps + _dot(gap, gap), sizes + size
    if not gaps:
        return 0.0
    error = math.sqrt(gaps / (max(sizes, floor**2 * baseline.size) or gaps))
    return error if math.isfinite(error) else math.inf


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


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i", a, b))  # not BLAS, whose threads would fight the framework's
