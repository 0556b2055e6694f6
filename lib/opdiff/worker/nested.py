"""Walk values that lie inside lists, tuples, dictionaries and dataclasses.

This is the one walker for values that a user's code makes. `formats/nested.py` walks untrusted files.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
from typing import Any, Callable, Iterator, List, Optional, Tuple

Keys = Tuple[Any, ...]  # that lead from the outside to one value
Parts = Optional[List[Tuple[Any, Any]]]  # what a container holds, by key. None for what is no container
Test = Callable[[Any], bool]

_PLAIN = {bool, int, float, str, type(None)}


class AttributeKey(str):
    """A key that names an attribute, as against an item."""


def parts_of(value: Any) -> Parts:
    if type(value) in _PLAIN:
        return None
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, slice):  # its ends may be tensors
        return [(AttributeKey(name), getattr(value, name)) for name in ("start", "stop", "step")]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        return [(AttributeKey(name), getattr(value, name, None)) for name in names]
    return None


def items_of(value: Any) -> Parts:
    """As `parts_of`, for a walk that enters only lists and tuples."""
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else None


def walk(
    value: Any, parts: Callable[[Any], Parts] = parts_of, keys: Keys = (), around: tuple = ()
) -> Iterator[tuple[Keys, Any]]:
    """Each value that has no parts, in order. A container that holds itself is entered once."""
    inner = parts(value)
    if inner is None:
        yield keys, value
    elif id(value) not in around:
        for key, item in inner:
            yield from walk(item, parts, (*keys, key), (*around, id(value)))


def find(value: Any, is_wanted: Test) -> dict[str, Any]:
    """The wanted values, by their dotted keys."""
    leaves = walk(value, lambda each: None if is_wanted(each) else parts_of(each))
    return {dotted(keys): leaf for keys, leaf in leaves if is_wanted(leaf)}


def mapped(value: Any, is_wanted: Test, change: Callable[[str, Any], Any], keys: Keys = ()) -> Any:
    """`value` with `change(dotted key, item)` for each wanted item. What holds none is not copied."""
    if is_wanted(value):
        return change(dotted(keys), value)
    old = parts_of(value) or []
    new = [mapped(item, is_wanted, change, (*keys, key)) for key, item in old]
    if all(now is before for now, (_, before) in zip(new, old)):
        return value
    if isinstance(value, (list, tuple)):
        return type(value)(*new) if hasattr(value, "_fields") else type(value)(new)
    if isinstance(value, slice):
        return slice(*new)
    rebuilt = copy.copy(value)
    for (key, _), item in zip(old, new):
        if isinstance(key, AttributeKey):
            object.__setattr__(rebuilt, key, item)
        else:
            rebuilt[key] = item
    return rebuilt


def returned(value: Any) -> Iterator[tuple[Keys, Any]]:
    """What a case's call returned. A key is text in a dictionary, and a position anywhere else."""

    def parts(each: Any) -> Parts:
        if isinstance(each, dict):
            return [(str(key), item) for key, item in each.items()]
        return items_of(each)

    return walk(value, parts)


def is_plain(value: Any) -> bool:
    """Whether it is a number, a flag, a word or None, or a list or a tuple of only those."""
    return type(value) in _PLAIN or all(type(leaf) in _PLAIN for _, leaf in walk(value, items_of))


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def access(keys: Keys) -> str:
    """The source text that follows these keys, such as `[0].logits`."""
    return "".join(f".{key}" if isinstance(key, AttributeKey) else f"[{key!r}]" for key in keys)


def joined(path: str, name: str) -> str:
    return ".".join(filter(None, [path, name]))


def is_within(path: str, outer: str) -> bool:
    """Whether a dotted path is `outer`, or lies below it. Everything lies below the empty path."""
    return not outer or path == outer or path.startswith(outer + ".")


def slots(kind: type) -> list[str]:
    """The attributes that its instances keep outside their `__dict__`."""
    members = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for each in members for name, x in each.items() if inspect.ismemberdescriptor(x)]
