"""ONNX files. The numbers are the fields of onnx.proto."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtypes, syntax
from ...core.errors import InputError
from .graph import SHOWN_ELEMENTS, Cut, Declared, SavedModel, SavedOperator, mapped
from .protobuf import Bytes, Message, field

_IR_VERSION, _GRAPH, _OPSETS = 1, 7, 8  # of a model
_NODES, _WEIGHTS, _INPUTS, _OUTPUTS, _TYPES, _SPARSE_WEIGHTS = 1, 5, 11, 12, 13, 15  # of a graph
_READS, _WRITES, _NODE_NAME, _OP_TYPE, _ATTRIBUTES, _METADATA = 1, 2, 3, 4, 5, 9  # of a node
_SHAPE, _DTYPE, _TENSOR_NAME, _RAW, _EXTERNAL = 1, 2, 8, 9, 13  # of a tensor
_DTYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128"], 9)),
    16: "bfloat16",
}
_CODES = {name: code for code, name in _DTYPES.items()}
_MAKES_NO_TENSOR = re.compile(r"Sequence(Construct|Empty|Insert|Erase|Map)|SplitToSequence|Optional|ZipMap")


class Onnx(SavedModel):
    suffix = ".onnx"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._model = Message(mapped(path))
        graph, opsets = self._model.message(_GRAPH), self._model.messages(_OPSETS)
        opset = max(each.integer(2) for each in [each for each in opsets if not each.text(1)] or opsets)
        self.format = f"ONNX IR version {self._model.integer(_IR_VERSION)}, opset {opset}"
        self._weights = {each.text(_TENSOR_NAME): each for each in graph.messages(_WEIGHTS)}
        self._sparse = {each.message(1).text(_TENSOR_NAME): each for each in graph.messages(_SPARSE_WEIGHTS)}
        self.weights = dict.fromkeys(self._sparse, Declared(None, None))
        for name, tensor in self._weights.items():
            self.weights[name] = Declared(_DTYPES.get(tensor.integer(_DTYPE)), (*tensor.integers(_SHAPE),))
            self._external(tensor)
            self._note_constant(name, tensor)
        self._inputs = {each.text(1): each for each in graph.messages(_INPUTS)}
        self._types = {each.text(1): each for part in (_TYPES, _OUTPUTS) for each in graph.messages(part)}
        self.inputs = {
            name: _declared(each) for name, each in self._inputs.items() if name not in self.weights
        }
        self.outputs = [each.text(1) for each in graph.messages(_OUTPUTS)]
        known = {*self.inputs, *self.weights}
        for node in graph.messages(_NODES):
            kind, outputs = node.text(_OP_TYPE), tuple(filter(None, node.texts(_WRITES)))
            inputs = tuple(value for value in dict.fromkeys(_read(node)) if value in known)
            if early := [value for value in node.texts(_READS) if value and value not in known]:
                raise InputError(f"its {kind} reads {early[0]!r}, which nothing before it writes")
            known.update(outputs)
            if _MAKES_NO_TENSOR.fullmatch(kind) or (kind in ("Loop", "If") and self.opaque & {*inputs}):
                self.opaque.update(outputs)
            if kind == "Constant":
                self._note_constant(outputs[0], node.message(_ATTRIBUTES, 5))
            attributes = dict(map(_attribute, node.messages(_ATTRIBUTES)))
            self.operators.append(SavedOperator(kind, inputs, outputs, attributes, _layer(node), node))

    def _note_constant(self, name: str, tensor: Message) -> None:
        dtype, shape = _DTYPES.get(tensor.integer(_DTYPE)), tensor.integers(_SHAPE)
        if dtype and len(shape) < 2 and math.prod(shape) <= SHOWN_ELEMENTS and not tensor.values(_EXTERNAL):
            raw = np.frombuffer(b"".join(tensor.values(_RAW)), dtypes.BY_NAME[dtype]).tolist()
            values = raw or tensor.floats(4) or tensor.integers(7)
            self.constants[name] = values if shape or not values else values[0]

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

    def write(self, cut: Cut, path: Path) -> None:
        read = {*cut.outputs, *(value for operator in cut.operators for value in operator.inputs)}
        weights = [name for name in self._weights if name in read]
        inputs = [self._inputs[x].raw if x in self._inputs else _port(x, cut.inputs[x]) for x in cut.inputs]
        inputs += [self._inputs[name].raw for name in weights if name in self._inputs]
        outputs = [
            self._types[y].raw if y in self._types else _port(y, cut.examples.get(y)) for y in cut.outputs
        ]
        graph = [
            field(2, "cut"),
            *(field(_NODES, operator.stored.raw) for operator in cut.operators),
            *(field(_WEIGHTS, each) for each in self._relocated(weights, path)),
            *(field(_SPARSE_WEIGHTS, each.raw) for name, each in self._sparse.items() if name in read),
            *(field(_INPUTS, each) for each in inputs),
            *(field(_OUTPUTS, each) for each in outputs),
        ]
        with path.open("wb") as file:
            file.writelines([self._model.without([_GRAPH]), field(_GRAPH, *graph)])

    def _relocated(self, weights: list[str], path: Path) -> Iterator[Bytes]:
        """Weights that were in another file go to one beside the cut, since a model must stay under 2 GB."""
        data = path.with_name(f"{path.name}.data")
        data.unlink(missing_ok=True)
        for tensor in map(self._weights.__getitem__, weights):
            if (raw := self._external(tensor)) is None:
                yield tensor.raw
                continue
            with data.open("ab") as file:
                file.write(bytes(-file.tell() % 64))
                entries = {"location": data.name, "offset": file.tell(), "length": file.write(raw)}
            moved = (field(_EXTERNAL, field(1, key), field(2, str(value))) for key, value in entries.items())
            yield b"".join([tensor.without([_EXTERNAL]), *moved])


def _read(node: Message) -> Iterator[str]:
    """With what the branches and the bodies of loops read."""
    yield from node.texts(_READS)
    for attribute in node.messages(_ATTRIBUTES):
        for graph in attribute.messages(6) + attribute.messages(11):
            yield from (each.text(1) for each in graph.messages(_OUTPUTS))
            for inner in graph.messages(_NODES):
                yield from _read(inner)


def _declared(port: Message) -> Declared:
    tensor = port.message(2, 1)
    sizes = (each.integer(1, -1) for each in tensor.message(2).messages(1))
    shape = tuple(None if size < 0 else size for size in sizes) if tensor.values(2) else None
    return Declared(_DTYPES.get(tensor.integer(1)), shape)


def _port(name: str, example: np.ndarray | None) -> bytes:
    if example is None:
        return field(1, name)
    shape = field(2, *(field(1, field(1, size)) for size in example.shape))
    return field(1, name) + field(2, field(1, field(1, _CODES[example.dtype.name]), shape))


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
