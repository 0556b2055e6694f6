"""Any fact as plain data, and back. The name of a fact's class and of its fields are the format."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ..analysis.facts import Fact
from ..core import tensors
from ..core.tensors import Name
from .typed import conforms

_CLASS, _TENSOR = "$fact", "$tensor"
SomeFact = TypeVar("SomeFact", bound=Fact)


class _UnknownFact(Exception):
    """Another release wrote a fact that this one has no class for, or with other fields."""


def encode(fact: Fact) -> dict[str, Any]:
    values = {each.name: _encode_value(getattr(fact, each.name)) for each in fields(fact)}
    return {_CLASS: type(fact).__name__, **values}


def decode(entry: Mapping[str, Any] | None) -> Fact | None:
    """Gives None if there is no entry, or if this release does not know its fact."""
    try:
        return None if entry is None else _decode_fact(entry)
    except _UnknownFact:
        return None


def require_typed(fact: SomeFact) -> SomeFact:
    """Raises TypeError for a fact from a damaged file, which would fail later, when it is put into words."""
    if not conforms(fact, type(fact)):
        raise TypeError(f"a field of {type(fact).__name__} has another type")
    return fact


def _encode_value(value: object) -> object:
    if isinstance(value, Fact):
        return encode(value)
    if isinstance(value, Name):
        return {_TENSOR: value, "keys": value.keys}
    if isinstance(value, tuple):
        return [_encode_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_decode_value, value))
    if not isinstance(value, Mapping):
        return value
    return tensors.parse(value[_TENSOR], value["keys"]) if _TENSOR in value else _decode_fact(value)


def _decode_fact(entry: Mapping[str, Any]) -> Fact:
    kind = next((each for each in _classes(Fact.__subclasses__()) if each.__name__ == entry[_CLASS]), None)
    if not kind or any(each.name not in entry and each.default is MISSING for each in fields(kind)):
        raise _UnknownFact
    values = {each.name: _decode_value(entry[each.name]) for each in fields(kind) if each.name in entry}
    hints = get_type_hints(kind)
    for name, value in values.items():
        if get_origin(hints[name]) is Literal and value not in get_args(hints[name]):
            raise _UnknownFact
        if hints[name] is Name and not isinstance(value, Name):
            raise TypeError(f"{name} is no tensor's name")
    return require_typed(kind(**values))


def _classes(kinds: list[type[Fact]]) -> Iterator[type[Fact]]:
    for kind in kinds:
        yield kind
        yield from _classes(kind.__subclasses__())
