"""Know each live value of a script: which call made it, what it holds, and how source text names it."""

from __future__ import annotations

import builtins
import inspect
import itertools
import os
import sys
import zlib
from contextlib import suppress
from types import ModuleType
from typing import Any, Iterator, Sequence

import numpy as np

from .. import nested
from ..adapters.base import Adapter
from ..tracing.outlines import outline
from ..tracing.spelling import Named, Opaque, Slot
from ..tracing.store import Store
from ..tracing.trace import NOWHERE, Tensor
from .record import Held, Kind

_SCALARS = (type(None), bool, int, float, complex, str)
_DEEPEST = 40  # levels of containers. One that holds itself ends here


class Failed:
    """The result of a call that failed. It takes any use, so that the script goes on to its other side."""

    def __getattr__(self, name: str) -> Failed:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __bool__(self) -> bool:
        return False

    def __format__(self, specification: str) -> str:
        return ""


class Keeper:
    def __init__(self, adapters: dict[str, Adapter], store: Store, modules: Sequence[str]) -> None:
        """`modules` are those that the script imports names from."""
        self.adapters, self.store, self.modules = adapters, store, modules
        self.false_leaves: set[int] = (
            set()
        )  # Paddle's gradients, and a loaded model's results, look like leaves
        self.stored = 0  # bytes
        self._identities = itertools.count()
        # These are by id, and keep the value alive so that the id stays its own.
        self._known: dict[int, tuple[Any, Held]] = {}
        self._paths: dict[int, tuple[Any, str]] = {}
        self._contents: dict[int, list] = {}  # what an object was made from
        self._scopes: dict[int, tuple[dict, Sequence[str]]] = {}  # where code was defined, and what it reads
        self._read: dict[int, tuple[tuple, Tensor]] = {}

    def find(self, value: Any) -> Held | None:
        entry = self._known.get(id(value))
        return entry[1] if entry else None

    def known(self, value: Any) -> Held:
        return self._known[id(value)][1]

    def framework(self, value: Any) -> str:
        packages = {str(each.__module__).partition(".")[0] for each in type(value).__mro__}
        return next((name for name, adapter in self.adapters.items() if adapter.name in packages), "")

    def kind(self, value: Any) -> Kind:
        if isinstance(value, Failed):
            return "failed"
        if isinstance(value, (np.ndarray, np.number)) and value.dtype.kind in "biufc":
            return "array"
        adapter = self.adapters.get(self.framework(value))
        if adapter and adapter.is_tensor(value) and not _is_symbolic(value):
            return "tensor"
        return "layer" if adapter and adapter.is_layer(value) else "object"

    def keep(
        self, value: Any, made_by: int, access: str = "", memory: int | None = None, **fields: Any
    ) -> Held:
        """Note what has made a value. One that is known already keeps its identity and its memory."""
        held = self.find(value)
        if held is None:
            identity, kind = next(self._identities), fields.pop("kind", None) or self.kind(value)
            own = identity if memory is None else memory
            held = Held(kind, identity, own, made_by, access, self.framework(value), **fields)
        self._known[id(value)] = value, held._replace(made_by=made_by, access=access)
        return self._known[id(value)][1]

    def keep_code(self, code: Any, made_by: int, scope: dict, reads: Sequence[str]) -> Held:
        self._scopes[id(code)] = scope, reads
        return self.keep(code, made_by, kind="code")

    def keep_parts(self, layer: Any) -> None:
        """Know a layer's weights and inner layers by where they lie in it."""
        held = self._known[id(layer)][1]
        for access, part in self._parts(layer):
            known, is_weight = self.find(part), self.kind(part) == "tensor"
            if known is None or known.made_by == NOWHERE:
                memory = None if is_weight else held.memory
                self.keep(part, held.made_by, held.access + access, memory, is_weight=is_weight)

    def holds(self, owner: Any, contents: Sequence[Any]) -> None:
        self._contents.setdefault(id(owner), []).extend(contents)

    def name(self, value: Any, path: str) -> None:
        """Note the dotted name by which the script has reached something of a library's."""
        if type(value) not in _SCALARS and not is_container(value) and self.kind(value) == "object":
            self._paths.setdefault(id(value), (value, path))

    def outline(self, value: Any, key: str, live: dict[str, Any]) -> Any:
        """As `outlines.outline`, with a slot for every value that is held. Those go into `live`."""
        if self.find(value) is None:
            if type(value) in _SCALARS:
                return value
            if is_container(value):
                return self._outline_of_parts(value, key, live)
            if self.kind(value) == "object":
                return self._stand_in(value)
            self.keep(value, NOWHERE)
        live[key] = value
        return Slot(key)

    def variables(self, code: Any) -> dict[str, Any]:
        """The values that the names in a function or a class of the script's have now."""
        scope, reads = self._scopes[id(code)]
        found = {**vars(sys.modules["__main__"]), **scope}
        for function in filter(inspect.isfunction, vars(code).values() if inspect.isclass(code) else [code]):
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                with suppress(ValueError):  # it has no value yet
                    found[name] = cell.cell_contents
        return {name: found[name] for name in reads if name in found}

    def reach(self, values: Sequence[Any], live: dict[str, Any]) -> tuple[list, dict]:
        """Gives all that these values hold, and the outlines of the variables that their code reads."""
        seen, pending, variables = {id(each): each for each in values}, list(values), {}
        for value in pending:  # it grows on the way
            inner = [*self._contents.get(id(value), ()), type(value)]
            if id(value) in self._scopes:
                for name, each in self.variables(value).items():
                    variables[name] = self.outline(each, f"variables.{name}", live)
                inner += live.values()
            elif self.kind(value) == "layer":
                self.keep_parts(value)
                inner += [part for _, part in self._parts(value)]
            for each in inner:
                if id(each) not in seen and self.find(each):
                    seen[id(each)] = each
                    pending.append(each)
        return pending[len(values) :], variables

    def now(self, value: Any) -> Held:
        """Gives a known value with the elements that it has now."""
        held = self._known[id(value)][1]
        if not held.is_data:
            return held
        try:
            tensor = self._tensor(value, held)
        except (TypeError, ValueError, RuntimeError):  # it has no memory, or NumPy lacks its dtype
            return held
        is_leaf = tensor.needs_gradient and bool(getattr(value, "is_leaf", False))
        is_leaf = is_leaf and held.identity not in self.false_leaves
        return held._replace(tensor=tensor, is_leaf=is_leaf)

    def leaves(self) -> list:
        """Lists the tensors that need a gradient of their own, other than weights."""
        tensors = [x for x, held in self._known.values() if held.kind == "tensor" and not held.is_weight]
        marked = (x for x in tensors if self.adapters[self.framework(x)].needs_gradient(x))
        return [each for each in marked if self.now(each).is_leaf]

    def shares_memory(self, first: Any, second: Any) -> bool:
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
            return np.may_share_memory(first, second)
        name = self.framework(first)
        is_alike = name == self.framework(second) and self.kind(first) == self.kind(second) == "tensor"
        return is_alike and self.adapters[name].shares_memory(first, second)

    def _tensor(self, value: Any, held: Held) -> Tensor:
        adapter = self.adapters[held.framework] if held.kind == "tensor" else None
        if adapter and not adapter.has_values(value):
            raise ValueError("it has no values")
        array = adapter.values_of(value) if adapter else np.asarray(value)
        if array.dtype.kind not in "biufc":
            raise TypeError("it holds no numbers")
        dtype = adapter.dtype(value) if adapter else ""
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        mark = array.shape, array.dtype, dtype, zlib.crc32(content)
        if self._read.get(held.identity, [None])[0] != mark:
            self._read[held.identity] = mark, self.store.keep(array, dtype)
            self.stored += array.nbytes
        tensor = self._read[held.identity][1]
        if not adapter:
            return tensor
        order = adapter.memory_order(value)
        needs_gradient = bool(adapter.needs_gradient(value))
        return tensor._replace(needs_gradient=needs_gradient, order=() if order == sorted(order) else order)

    def _parts(self, model: Any) -> Iterator[tuple[str, Any]]:
        adapter = self.adapters[self.framework(model)]
        for path, layer in adapter.layers(model).items():
            if path:
                yield _access(path), layer
            plain = {name: x for name, x in vars(layer).items() if adapter.is_tensor(x)}
            for name, weight in {**adapter.weights(layer), **plain}.items():
                yield _access(nested.joined(path, name)), weight

    def _outline_of_parts(self, value: Any, key: str, live: dict[str, Any]) -> Any:
        if key.count(".") > _DEEPEST or (isinstance(value, dict) and not nested.is_plain(list(value))):
            return Opaque(type(value).__name__)
        items = {name: self.outline(x, f"{key}.{name}", live) for name, x in nested.parts_of(value) or ()}
        if isinstance(value, dict):
            return items
        if isinstance(value, slice):
            return slice(*items.values())
        return list(items.values()) if isinstance(value, list) else tuple(items.values())

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return Named(repr(value))
        if isinstance(value, ModuleType):
            return Named(value.__name__)
        if id(value) in self._paths:
            return Named(self._paths[id(value)][1])
        for adapter in self.adapters.values():
            if not isinstance(sketch := outline(adapter, value), (Opaque, Slot)):
                return sketch
        for module in map(sys.modules.get, ["builtins", *self.modules]):
            for name, each in vars(module).items() if module else ():
                if each is value:
                    self.name(value, name if module is builtins else f"{module.__name__}.{name}")  # type: ignore[union-attr]
                    return Named(self._paths[id(value)][1])
        return Opaque(type(value).__name__)


def is_container(value: Any) -> bool:
    return isinstance(value, (list, tuple, dict, slice))


def _access(path: str) -> str:
    return "".join(f"[{part}]" if part.isdecimal() else f".{part}" for part in path.split("."))


def _is_symbolic(tensor: Any) -> bool:
    """Whether it is a variable of a static program, which Paddle counts among its tensors."""
    return type(tensor).__name__ in ("Value", "Variable")
