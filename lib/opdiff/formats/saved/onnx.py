"""ONNX files. The numbers are the fields of onnx.proto."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtypes, syntax
from ...core.errors import InputError
from . import onnx_types
from .graph import SHOWN_ELEMENTS, Cut, Declared, SavedModel, SavedOperator, mapped
from .onnx_types import CARRIED, CODES, DTYPES, FLOAT32
from .protobuf import Bytes, Message, field

_IR_VERSION, _GRAPH, _OPSETS, _FUNCTIONS = 1, 7, 8, 25  # of a model
_NODES, _WEIGHTS, _INPUTS, _OUTPUTS, _TYPES, _SPARSE_WEIGHTS = 1, 5, 11, 12, 13, 15  # of a graph
_FUNCTION_NODES = 7
_READS, _WRITES, _NODE_NAME, _OP_TYPE, _ATTRIBUTES, _DOMAIN, _METADATA = 1, 2, 3, 4, 5, 7, 9  # of a node
_TENSOR, _BODY, _TENSORS, _BODIES = 5, 6, 10, 11  # of an attribute
_SHAPE, _DTYPE, _TENSOR_NAME, _RAW, _EXTERNAL, _LOCATION = 1, 2, 8, 9, 13, 14  # of a tensor
_ALIGNMENT = 64  # bytes, of each tensor in a file of weights
_LARGE = 1 << 16  # bytes of a tensor
_STANDARD_DOMAINS = ("", "ai.onnx")


class Onnx(SavedModel):
    suffix, takes_weights_as_inputs = ".onnx", True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._model = Message(mapped(path))
        graph, opsets = self._model.message(_GRAPH), self._model.messages(_OPSETS)
        standard = [each for each in opsets if each.text(1) in _STANDARD_DOMAINS]
        self.opset = max(each.integer(2) for each in standard or opsets)
        self.format = f"ONNX IR version {self._model.integer(_IR_VERSION)}, opset {self.opset}"
        self._weights = {each.text(_TENSOR_NAME): each for each in graph.messages(_WEIGHTS)}
        self._sparse = {each.message(1).text(_TENSOR_NAME): each for each in graph.messages(_SPARSE_WEIGHTS)}
        self._inputs = {each.text(1): each for each in graph.messages(_INPUTS)}
        self._ports = {each.text(1): each for part in (_TYPES, _OUTPUTS) for each in graph.messages(part)}
        stated = {name: onnx_types.stated(each) for name, each in (self._ports | self._inputs).items()}
        self._types = {name: code for name, code in stated.items() if code}  # of the elements, where known
        self.weights = dict.fromkeys(self._sparse, Declared(None, None))
        for name, tensor in self._weights.items():
            self._types[name] = tensor.integer(_DTYPE)
            self.weights[name] = Declared(DTYPES.get(self._types[name]), (*tensor.integers(_SHAPE),))
            self._external(tensor)
            self._note_constant(name, tensor)
        self.inputs = {
            name: _declared(each) for name, each in self._inputs.items() if name not in self.weights
        }
        self.outputs = [each.text(1) for each in graph.messages(_OUTPUTS)]
        for function in self._model.messages(_FUNCTIONS):
            for node in function.messages(_FUNCTION_NODES):
                self._note_files(node)
        for node, inputs in _in_order(graph.messages(_NODES), [*self.inputs, *self.weights]):
            self._add(node, inputs)
        self._note_what_is_no_array()

    def _add(self, node: Message, inputs: tuple[str, ...]) -> None:
        kind, outputs = node.text(_OP_TYPE), tuple(filter(None, node.texts(_WRITES)))
        self._note_files(node)
        if kind == "Constant":
            self._note_constant(outputs[0], node.message(_ATTRIBUTES, _TENSOR))
        stored = {each.text(1): each for each in node.messages(_ATTRIBUTES)}
        named = node.texts(_READS)
        read = [self._types.get(value, 0) for value in (*named, *(x for x in inputs if x not in named))]
        is_standard = node.text(_DOMAIN) in _STANDARD_DOMAINS
        made = onnx_types.of_outputs(kind, is_standard, stored, read, len(node.texts(_WRITES)))
        for value, code in zip(node.texts(_WRITES), made, strict=True):
            if value and code:
                self._types.setdefault(value, code)
        if kind == "Cast" and made[0] in DTYPES:
            self.casts_to.add(DTYPES[made[0]])
        is_training = "".join(named[2:3]) if kind == "Dropout" else ""
        draws = bool(is_training and self.constants.get(is_training, True))
        attributes = dict(map(_attribute, stored.values()))
        self.operators.append(
            SavedOperator(
                kind,
                inputs,
                outputs,
                attributes,
                _layer(node),
                node,
                draws=draws,
                name=node.text(_NODE_NAME),
                operands=tuple(named),
            )
        )

    def _note_what_is_no_array(self) -> None:
        """No cut may pass through such a value, unless it is a constant, which each cut computes anew."""
        self.casts_to.update("bfloat16" for x in self.inputs if self._types.get(x) == onnx_types.BFLOAT16)
        varying = set(self.inputs)
        for operator in self.operators:
            if not varying.isdisjoint(operator.inputs):
                varying.update(operator.outputs)
        read = {value for operator in self.operators for value in operator.inputs}
        for value in varying.intersection(read).difference(self.inputs):
            if not onnx_types.can_pass_a_cut(self._types.get(value, 0)):
                self.opaque.add(value)

    def require_plain_ports(self) -> None:
        """Raise InputError if no array could stand for one of its inputs or outputs."""
        for role, values in (("input", self.inputs), ("output", self.outputs)):
            for value in values:
                if held := onnx_types.refused(self._types.get(value, 0), role == "input"):
                    raise InputError(f"its {role} {value} holds {held}, which opdiff cannot hand over")

    def _note_constant(self, name: str, tensor: Message) -> None:
        dtype, shape = DTYPES.get(tensor.integer(_DTYPE)), tensor.integers(_SHAPE)
        if dtype and len(shape) < 2 and math.prod(shape) <= SHOWN_ELEMENTS and not tensor.values(_EXTERNAL):
            raw = np.frombuffer(b"".join(tensor.values(_RAW)), dtypes.BY_NAME[dtype]).tolist()
            packed = tensor.integers(5)  # the short types, with a short float as its bits
            if dtype.endswith("float16"):
                packed = np.array(packed, np.uint16).view(dtypes.BY_NAME[dtype]).tolist()
            values = raw or tensor.floats(4) or tensor.integers(7) or tensor.floats(10, "d") or packed
            self.constants[name] = values if shape or not values else values[0]

    def _note_files(self, node: Message) -> None:
        for tensor in _tensors_in(node):
            self._external(tensor)

    def _external(self, tensor: Message) -> memoryview | None:
        """Its bytes, if they are in another file."""
        entries = {each.text(1): each.text(2) for each in tensor.messages(_EXTERNAL)}
        if not entries:
            return None
        location = Path(entries["location"])
        if location.is_absolute() or ".." in location.parts:
            raise InputError(f"it keeps weights outside its folder, in {location}")
        if (file := self.path.parent / location) not in self.files:
            self.files.append(file)
        raw, start = mapped(file), int(entries.get("offset", 0))
        end = start + int(entries["length"]) if "length" in entries else len(raw)
        if end > len(raw):
            raise InputError(f"{location} is cut off: it has {len(raw):,} bytes, and needs {end:,}")
        return raw[start:end]

    def stand_in(self, inputs: Mapping[str, np.ndarray]) -> Cut | None:
        is_carried = any(self._types.get(value) in CARRIED for value in (*self.inputs, *self.outputs))
        return Cut(self.operators, inputs, self.outputs) if is_carried else None

    def with_offset(self, operators: Sequence[SavedOperator], value: str, offset: str) -> list[SavedOperator]:
        """The operators, with a new input of this name added to one of the values that they make."""
        position = next(n for n, each in enumerate(operators) if value in each.outputs)
        maker, before = operators[position], f"{offset}/before"
        writes = {_WRITES: lambda name: before if str(name, "utf-8", "replace") == value else name}
        outputs = tuple(before if each == value else each for each in maker.outputs)
        renamed = replace(maker, outputs=outputs, stored=Message(maker.stored.edited(writes)))
        fields = field(_READS, before), field(_READS, offset), field(_WRITES, value), field(_OP_TYPE, "Add")
        added = SavedOperator("Add", (before, offset), (value,), {}, maker.layer, Message(b"".join(fields)))
        return [*operators[:position], renamed, added, *operators[position + 1 :]]

    def write(self, cut: Cut, path: Path) -> None:
        """A port of bfloat16 or float8 becomes one of float32, which holds each of their numbers exactly."""
        data = path.with_name(f"{path.name}.data")
        data.unlink(missing_ok=True)
        relocated = partial(self._relocated, data, cut.is_temporary)
        read = {*cut.outputs, *(value for operator in cut.operators for value in operator.inputs)}
        weights = [name for name in self._weights if name in read and name not in cut.inputs]
        carried = [x for x in dict.fromkeys([*cut.inputs, *cut.outputs]) if self._types.get(x) in CARRIED]
        inside = {value: f"{value}/as stored" for value in carried}
        nodes = [
            *(_cast(x, inside[x], self._types[x]) for x in carried if x in cut.inputs),
            *(_edited(operator.stored.raw, inside, relocated) for operator in cut.operators),
            *(_cast(inside[y], y, FLOAT32) for y in carried if y not in cut.inputs),
        ]
        inputs = [self._port(x, self._inputs, cut.inputs[x]) for x in cut.inputs]
        inputs += [self._inputs[name].raw for name in weights if name in self._inputs]
        graph = [
            field(2, "cut"),
            *(field(_NODES, each) for each in nodes),
            *(field(_WEIGHTS, relocated(self._weights[name].raw)) for name in weights),
            *(field(_SPARSE_WEIGHTS, each.raw) for name, each in self._sparse.items() if name in read),
            *(field(_INPUTS, each) for each in inputs),
            *(field(_OUTPUTS, self._port(y, self._ports, cut.examples.get(y))) for y in cut.outputs),
        ]

        def function(raw: memoryview) -> bytes:
            return Message(raw).edited({_FUNCTION_NODES: lambda node: _edited(node, {}, relocated)})

        # OpenVINO knows the format by its first fields, so the graph must stay before the opsets.
        path.write_bytes(self._model.edited({_GRAPH: lambda _: b"".join(graph), _FUNCTIONS: function}))

    def _port(self, name: str, stated: Mapping[str, Message], example: np.ndarray | None) -> Bytes:
        is_carried = self._types.get(name) in CARRIED
        if name in stated:
            shape = stated[name].message(2, 1).without([1])
            return _typed(name, FLOAT32, shape) if is_carried else stated[name].raw
        if example is None:
            return field(1, name)
        shape = field(2, *(field(1, field(1, size)) for size in example.shape))
        return _typed(name, CODES[example.dtype.name], shape)

    def _relocated(self, data: Path, moves_all: bool, stored: memoryview) -> Bytes:
        """A tensor from another file goes to one beside the cut, since a model must stay under 2 GB.

        With `moves_all`, so does any large one. It is then copied once, and not for each message around it.
        """
        tensor = Message(stored)
        if (raw := self._external(tensor)) is None:
            if not moves_all or len(stored) < _LARGE or len(tensor.values(_RAW)) != 1:
                return stored
            (raw,) = tensor.values(_RAW)
        with data.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            entries = {"location": data.name, "offset": file.tell(), "length": file.write(raw)}
        moved = (field(_EXTERNAL, field(1, key), field(2, str(value))) for key, value in entries.items())
        return b"".join([tensor.without([_EXTERNAL, _RAW, _LOCATION]), *moved, field(_LOCATION, 1)])


def _in_order(nodes: Sequence[Message], given: Sequence[str]) -> Iterator[tuple[Message, tuple[str, ...]]]:
    """Each node with the values that it reads, after those that write them. A sorted graph stays so."""
    writers = {value: n for n, node in enumerate(nodes) for value in node.texts(_WRITES) if value}
    known = {*given, *writers}
    reads, waiting, readers = [], [], defaultdict(list)
    for n, node in enumerate(nodes):
        for value in node.texts(_READS):
            if value and value not in known:
                raise InputError(f"its {node.text(_OP_TYPE)} reads {value!r}, which nothing writes")
        reads.append(tuple(value for value in dict.fromkeys(_read(node)) if value in known))
        waiting.append({writers[value] for value in reads[n] if value in writers})
        for writer in waiting[n]:
            readers[writer].append(n)
    ready = [n for n, awaited in enumerate(waiting) if not awaited]
    while ready:
        n = heapq.heappop(ready)
        yield nodes[n], reads[n]
        for reader in readers[n]:
            waiting[reader].remove(n)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    for node in (node for node, awaited in zip(nodes, waiting, strict=True) if awaited):
        raise InputError(f"its operators form a circle, so its {node.text(_OP_TYPE)} can never run")


def _bodies(node: Message) -> list[Message]:
    """The graphs of its branches, or of its loop."""
    attributes = node.messages(_ATTRIBUTES)
    return [graph for each in attributes for graph in each.messages(_BODY) + each.messages(_BODIES)]


def _read(node: Message) -> Iterator[str]:
    """With what the branches and the bodies of loops read from outside."""
    yield from node.texts(_READS)
    for graph in _bodies(node):
        inner = graph.messages(_NODES)
        own = {value for each in inner for value in each.texts(_WRITES)}
        own.update(each.text(1) for each in graph.messages(_INPUTS))
        own.update(each.text(_TENSOR_NAME) for each in graph.messages(_WEIGHTS))
        read = [each.text(1) for each in graph.messages(_OUTPUTS)]
        read += (value for each in inner for value in _read(each))
        yield from (value for value in read if value not in own)


def _tensors_in(node: Message) -> Iterator[Message]:
    for attribute in node.messages(_ATTRIBUTES):
        yield from attribute.messages(_TENSOR) + attribute.messages(_TENSORS)
    for graph in _bodies(node):
        yield from graph.messages(_WEIGHTS)
        for inner in graph.messages(_NODES):
            yield from _tensors_in(inner)


def _edited(node: memoryview, names: Mapping[str, str], tensor: Callable[[memoryview], Bytes]) -> bytes:
    """A node with some values renamed and each tensor replaced, also inside its branches."""

    def name(raw: memoryview) -> str | Bytes:
        return names.get(str(raw, "utf-8", "replace"), raw)

    def port(raw: memoryview) -> bytes:
        return Message(raw).edited({1: name})

    def graph(raw: memoryview) -> bytes:
        inner = partial(_edited, names=names, tensor=tensor)
        return Message(raw).edited({_NODES: inner, _WEIGHTS: tensor, _INPUTS: port, _OUTPUTS: port})

    def attribute(raw: memoryview) -> bytes:
        return Message(raw).edited({_TENSOR: tensor, _TENSORS: tensor, _BODY: graph, _BODIES: graph})

    return Message(node).edited({_READS: name, _WRITES: name, _ATTRIBUTES: attribute})


def _cast(source: str, result: str, code: int) -> bytes:
    settings = {"to": code} | ({"saturate": 0} if code in onnx_types.FLOAT8 else {})
    attributes = (field(_ATTRIBUTES, field(1, key), field(3, x), field(20, 2)) for key, x in settings.items())
    return b"".join([field(_READS, source), field(_WRITES, result), field(_OP_TYPE, "Cast"), *attributes])


def _typed(name: str, code: int, shape: bytes) -> bytes:
    return field(1, name) + field(2, field(1, field(1, code), shape))


def _declared(port: Message) -> Declared:
    tensor = port.message(2, 1)
    sizes = (each.integer(1, -1) for each in tensor.message(2).messages(1))
    shape = tuple(None if size < 0 else size for size in sizes) if tensor.values(2) else None
    code = tensor.integer(1)
    return Declared(DTYPES.get(FLOAT32 if code in CARRIED else code), shape)


def _attribute(stored: Message) -> tuple[str, Any]:
    floats = [float(f"{each:.7g}") for each in stored.floats(2) + stored.floats(7)]
    by_type = {1: [*floats, 0.0][0], 2: stored.integer(3), 3: stored.text(4)}
    by_type |= {6: floats, 7: stored.integers(8), 8: stored.texts(9)}
    return stored.text(1), by_type.get(stored.integer(20), "…")


def _layer(node: Message) -> str:
    """PyTorch's exporters leave the path in the metadata, or before the last slash of the name."""
    for entry in node.messages(_METADATA):
        if entry.text(1) == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, IndexError, TypeError):
                return str(syntax.literal(entry.text(2))[-2])
    name = node.text(_NODE_NAME)
    return name[: name.rfind("/") + 1] or name
