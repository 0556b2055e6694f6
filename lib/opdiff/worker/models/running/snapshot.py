"""Everything that a run can change in a model, noted so that it can be put back.

A model is run as it is, since a copy would not do: `copy.deepcopy` leaves closures pointing at the original
layers, and some models cannot be copied at all.
"""

from __future__ import annotations

import argparse
import functools
import inspect
import random
import sys
import sysconfig
import types
from collections import deque
from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from ... import nested
from ...adapters.base import Adapter

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type, types.ModuleType)


class _Part(NamedTuple):
    """One mutable thing, such as a list or a tensor."""

    has_changed: Callable[[], bool]
    put_back: Callable[[], None]


class Snapshot:
    """Of all that a model reaches through attributes, containers, closures and the globals of its code."""

    def __init__(self, adapter: Adapter, model: Any, with_values: bool = True) -> None:
        """Without values it only notes which memory each tensor has, which costs no copy."""
        self.adapter, self._with_values = adapter, with_values
        self.tensors: list = []
        self._first_values: dict[int, np.ndarray] = {}
        self._parts: list[_Part] = []
        self._pointers: list[Callable[[], None]] = []  # each gives a tensor its own memory and gradient again
        pending, seen = list(adapter.layers(model).values()), {}  # a scripted layer hides its children
        while pending:
            value = pending.pop()
            if not isinstance(value, _PLAIN) and id(value) not in seen:
                seen[id(value)] = value  # kept alive, so that no identity is used twice
                pending += self._note(value)

    def has_changed(self) -> bool:
        return any(part.has_changed() for part in self._parts)

    def has_other_values(self, tensor: Any) -> bool:
        """Than it had at first, in whichever precision. True for a tensor that the model did not hold."""
        if id(tensor) not in self._first_values:
            return True
        first, now = self._first_values[id(tensor)], self.adapter.values_of(tensor)
        return not np.array_equal(first, now) and not np.array_equal(first, now, equal_nan=True)

    def restore(self) -> None:
        """An interrupt waits until the model is whole."""
        interrupt = None
        while True:
            try:
                for point_back in self._pointers:
                    point_back()
                for part in self._parts:
                    if part.has_changed():
                        part.put_back()
                break
            except KeyboardInterrupt as caught:
                interrupt = caught
        if interrupt:
            raise interrupt

    @contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.restore()

    def _note(self, value: Any) -> list:
        """Returns what it holds."""
        if self.adapter.is_tensor(value):
            return self._note_tensor(value)
        if isinstance(value, np.ndarray):
            return self._note_array(value)
        if generator := _generator_state(self.adapter, value):
            read, write = generator
            state = read()
            self._pointers.append(lambda: write(state))
            return []
        if isinstance(value, (dict, list, set, deque, bytearray)):
            return self._note_container(value)
        if isinstance(value, (tuple, frozenset)):
            return list(value)
        if isinstance(value, types.CellType):
            return self._note_attributes(value, ["cell_contents"])
        if isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.FunctionType):
            return self._reached_by(value)
        return self._note_object(value)

    def _note_tensor(self, tensor: Any) -> list:
        self._pointers.append(self.adapter.remember(tensor))
        if not self.adapter.has_values(tensor):
            return []
        self.tensors.append(tensor)
        if self._with_values:
            first = self._first_values[id(tensor)] = np.array(self.adapter.values_of(tensor))
            put_back = functools.partial(self.adapter.write_into, tensor, first)
            self._parts.append(_Part(functools.partial(self.has_other_values, tensor), put_back))
        return []

    def _note_array(self, array: np.ndarray) -> list:
        if self._with_values and array.flags.writeable and not array.dtype.hasobject:
            first = np.array(array)
            put_back = functools.partial(np.copyto, array, first)
            self._parts.append(_Part(lambda: array.tobytes() != first.tobytes(), put_back))
        return []

    def _note_container(self, container: Any) -> list:
        def contents() -> list:
            if isinstance(container, dict):
                return [each for entry in container.items() for each in entry]
            return list(container)

        def put_back() -> None:
            container.clear()
            if isinstance(container, dict):
                for key, item in zip(first[::2], first[1::2]):
                    container[key] = item
            elif isinstance(container, set):
                container.update(first)
            else:
                container.extend(first)

        first = contents()
        self._parts.append(_Part(lambda: not _are_identical(contents(), first), put_back))
        return first

    def _note_attributes(self, holder: Any, names: list) -> list:
        """Those that lie in no `__dict__`: slots, a closure's variable, and the class of a lazy layer."""
        absent = object()

        def contents() -> list:
            found = []
            for name in names:
                try:
                    found.append(object.__getattribute__(holder, name))
                except (AttributeError, ValueError):
                    found.append(absent)
            return found

        def put_back() -> None:
            for name, was, now in zip(names, first, contents()):
                if was is absent and now is not absent:
                    object.__delattr__(holder, name)
                elif was is not now:
                    object.__setattr__(holder, name, was)

        first = contents()
        self._parts.append(_Part(lambda: not _are_identical(contents(), first), put_back))
        return first

    def _note_object(self, value: Any) -> list:
        kind, is_layer = type(value), self.adapter.is_layer(value)
        if not is_layer and not self._is_users(kind):  # such as a logger, a lock or a traced program
            return []
        held = self._note_attributes(value, ["__class__", *nested.slots(kind)])
        methods = [x for base in kind.__mro__ if self._is_users(base) for x in vars(base).values()]
        weights = []
        if is_layer:  # a scripted one keeps them outside Python
            buffers = (getattr(value, name, None) for name in self.adapter.buffer_names(value))
            weights = [*self.adapter.weights(value).values(), *buffers]
        return [*held, getattr(value, "__dict__", None), *filter(inspect.isfunction, methods), *weights]

    def _reached_by(self, function: Any) -> list:
        """Of its globals, only what computes. Any other global is the program's, and not the model's."""
        reached = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if function.__code__.co_filename.startswith(self.adapter.folder) or _is_standard(function.__module__):
            return reached
        for value in map(function.__globals__.get, _names(function.__code__)):
            is_code = inspect.isroutine(value) and getattr(value, "__module__", None) == function.__module__
            is_code = is_code or inspect.ismethod(value)
            computes = self.adapter.is_layer(value) or self.adapter.is_tensor(value)
            if is_code or computes or _generator_state(self.adapter, value):
                reached.append(value)
        return reached

    def _is_users(self, kind: type) -> bool:
        if kind in (types.SimpleNamespace, argparse.Namespace):
            return True
        package = str(kind.__module__).partition(".")[0]
        return package != self.adapter.name and not _is_standard(package)


def _generator_state(adapter: Adapter, value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to read and to write the state of a generator of random numbers. None for anything else."""
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, functools.partial(setattr, value.bit_generator, "state")
    if issubclass(type(value), (np.random.RandomState, *adapter.generator_classes)):
        return value.get_state, value.set_state
    if type(value) is random.Random:
        return value.getstate, value.setstate
    return None


def _are_identical(now: list, first: list) -> bool:
    return len(now) == len(first) and all(a is b for a, b in zip(now, first))


def _names(code: types.CodeType) -> list:
    """The globals that it may read, in its inner functions too."""
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


@functools.lru_cache(maxsize=None)
def _is_standard(module: str | None) -> bool:
    """Whether it belongs to Python's own library."""
    spec = getattr(sys.modules.get(module or ""), "__spec__", None)
    origin = getattr(spec, "origin", None) or ""
    in_library = origin.startswith(sysconfig.get_path("stdlib")) and "-packages" not in origin
    return in_library or origin in ("built-in", "frozen")
