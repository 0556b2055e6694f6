"""A pickle as inert data. Its opcodes are read here, so nothing that it names is imported or called."""

import pickletools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from ..core.errors import InputError
from .stored import Stored


@dataclass(eq=False)
class Pickled:
    """A class or function that a pickle names, and what it asks to be done with it."""

    name: str
    args: tuple[Any, ...] | None = None  # None where it is only named
    state: Any = None
    items: list[Any] = field(default_factory=list)  # that it is given as a list is
    entries: dict[Any, Any] = field(default_factory=dict)  # that it is given as a dictionary is
    is_instance: bool = False  # whether the pickle itself says that the name is a class


# What stands in for the call of each name, or with "module.*" for that of any name in a module.
Builders = Mapping[str, Callable[[Pickled], Any]]

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_RENAMED = {
    **{"__builtin__": "builtins", "copy_reg": "copyreg", "commands": "subprocess"},  # as Python 2 had them
    "numpy.core": "numpy._core",
    "pathlib._local": "pathlib",
}


def load(stream: IO[bytes], builders: Builders, persistent: Callable[[Any], Any] | None = None) -> Any:
    """The next pickle of a stream, as plain containers and whatever `builders` make.

    An object of another class becomes its `contents`. A whole model, and the call of any other function,
    become an InputError in their place, so that the rest of a checkpoint can still be picked.
    """
    machine = _Machine(persistent)
    for opcode, argument, _ in pickletools.genops(stream):
        machine.step(opcode.name, argument)
    building = _Building(builders)
    tree = building.build(machine.stack.pop())
    if not building.refusals:
        # Some calls may be there for their side effects alone.
        building.build([each for each in machine.objects if not _is_object(each)])
        if building.refusals:
            raise building.refusals[0]
    return tree


def refusal(name: str) -> InputError:
    return InputError(
        f"holds a pickled {name[:200]}, which is never loaded; only data is, such as a state_dict()"
    )


def contents(call: Pickled) -> Any:
    """The data of an object: its entries or items, or else its arguments and attributes.

    A named tuple becomes a plain one, since a pickle does not hold the names of its fields.
    """
    if call.entries:  # its other attributes only repeat the entries, or say how they behave
        state = call.state if isinstance(call.state, dict) else {}
        return call.entries | {
            k: x for k, x in state.items() if isinstance(x, Stored) and k not in call.entries
        }
    if call.items:
        return call.items
    match call.state:
        case None:
            return call.args or mention(call)
        case dict(attributes):
            pass
        case (None | dict() as own, dict(slots)) if slots.keys().isdisjoint(own or ()):
            attributes = (own or {}) | slots
        case state:
            attributes = {"state": state}
    return dict(enumerate(call.args or ())) | attributes


def mention(call: Pickled) -> Pickled:
    """For what holds no numbers. It is left out of a comparison as text is."""
    return Pickled(call.name)


def _is_object(call: Pickled) -> bool:
    """Whether a call makes an object that its pickle describes, where a function may return anything.

    Enumerations and dictionaries of a library's own are called as functions are, and only the capital letter
    tells them apart. The standard library's classes may start programs, so each needs a builder.
    """
    is_class = call.name.rpartition(".")[2].lstrip("_")[:1].isupper()
    return call.is_instance or (is_class and call.name.partition(".")[0] not in sys.stdlib_module_names)


def _is_model(call: Pickled) -> bool:
    """Only a model's own code knows which of its tensors are its state, and under which names."""
    is_layer = isinstance(call.state, dict) and "_parameters" in call.state
    return is_layer or call.name.startswith("__torch__.")


@dataclass
class _Machine:
    persistent: Callable[[Any], Any] | None
    stack: list[Any] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    memo: dict[int, Any] = field(default_factory=dict)
    objects: list[Pickled] = field(default_factory=list)

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self.marks.append(len(stack))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "LIST" | "FROZENSET":
                stack.append(self._marked())
            case "DICT":
                stack.append(_dictionary(_in_twos(self._marked())))
            case "TUPLE":
                stack.append(tuple(self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._last(int(opcode[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._last(1) if opcode == "APPEND" else self._marked()
                held = stack[-1].items if isinstance(stack[-1], Pickled) else stack[-1]
                held.extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._last(2) if opcode == "SETITEM" else self._marked()
                entries = stack[-1].entries if isinstance(stack[-1], Pickled) else stack[-1]
                entries.update(_dictionary(_in_twos(items)))
            case "GLOBAL":
                stack.append(self._named(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._named(*self._last(2)))
            case "INST":
                raise refusal(argument.replace(" ", "."))
            case "REDUCE" | "NEWOBJ":
                function, args = self._last(2)
                stack.append(self._called(function, args, is_instance=opcode == "NEWOBJ"))
            case "NEWOBJ_EX":
                kind, args, keywords = self._last(3)
                stack.append(self._called(kind, (*args, *keywords.values()), is_instance=True))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "BINPERSID" if self.persistent:
                stack.append(self.persistent(stack.pop()))
            case _:
                raise refusal(self.objects[-1].name if self.objects else f"object (opcode {opcode})")

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        return self._last(len(self.stack) - self.marks.pop())

    def _named(self, module: str, name: str) -> Pickled:
        for old, new in _RENAMED.items():
            if f"{module}.".startswith(f"{old}."):
                module = new + module.removeprefix(old)
        self.objects.append(Pickled(module + "." + name))
        return self.objects[-1]

    def _called(self, function: Pickled, args: tuple[Any, ...], is_instance: bool) -> Pickled:
        if function.name == "copyreg._reconstructor":  # how protocols 0 and 1 make an instance
            function, _, held = args
            args, is_instance = (held if isinstance(held, tuple) else ()), True
        else:
            held = None
        call = Pickled(function.name, tuple(args), is_instance=is_instance)
        call.items += held if isinstance(held, list) else []
        call.entries |= held if isinstance(held, dict) else {}
        self.objects.append(call)
        return call


def _in_twos(items: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2], strict=True)


def _dictionary(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Keys must be flat, since hashing a nested tuple can take for ever."""
    result = {}
    for key, value in items:
        for part in key if isinstance(key, tuple) else [key]:
            if isinstance(part, tuple):
                raise refusal("dictionary with nested keys")
        result[key] = value
    return result


@dataclass
class _Building:
    builders: Builders
    built: dict[int, Any] = field(default_factory=dict)  # by id: what is shared is built once
    refusals: list[InputError] = field(default_factory=list)

    def build(self, value: Any) -> Any:
        if not isinstance(value, dict | list | tuple | Pickled):
            return value
        if id(value) not in self.built:
            if isinstance(value, dict):
                keys = [self._key(key, place) for place, key in enumerate(value)]
                made: Any = _dictionary(zip(keys, map(self.build, value.values()), strict=True))
            elif isinstance(value, Pickled):
                self.built[id(value)] = None  # for its parts that point back at it, as a node at its parent
                made = self._object(value)
            else:
                made = type(value)(map(self.build, value))
            self.built[id(value)] = made
        return self.built[id(value)]

    def _key(self, key: Any, place: int) -> Any:
        """A key that has no plain value, as a parameter in an optimizer has none, is named by its place."""
        built = self.build(key)
        if not isinstance(key, Pickled):
            return built
        match built:
            case InputError():
                raise built
            case Stored(shape=()) if not built.framework:
                return built.read().item()
            case str(value) | (str(value) | int(value),):  # a path, or a member of an enumeration
                return value
        return f"#{place}"

    def _object(self, call: Pickled) -> Any:
        if call.args is None:
            return call
        earlier = len(self.refusals)
        try:
            builder = self.builders.get(call.name) or self.builders.get(f"{call.name.rpartition('.')[0]}.*")
            if not builder and (_is_model(call) or not _is_object(call)):
                raise refusal(call.name)
            args = self.build(call.args)
            if builder and (refused := next((each for each in args if isinstance(each, InputError)), None)):
                return refused
            parts = map(self.build, (call.state, call.items, call.entries))
            made = (builder or contents)(Pickled(call.name, args, *parts))
        except InputError as error:
            self.refusals.append(error)
            return error
        return self.refusals[earlier] if isinstance(made, Stored) and self.refusals[earlier:] else made
