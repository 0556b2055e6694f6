"""OpenVINO's IR: layers and edges in an .xml file, and their weights in a .bin beside it."""

import copy
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, fromstring

import numpy as np

from ...core import dtypes
from ...core.errors import InputError
from .graph import SHOWN_ELEMENTS, Cut, Declared, SavedModel, SavedOperator, mapped

WEIGHTS_SUFFIX = ".bin"
_DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{"bf16": "bfloat16", "boolean": "bool"},
}
_ELEMENT_TYPES = {dtype: name for name, dtype in _DTYPES.items()}
_PACKED = {"i4": "int8", "u4": "uint8", "nf4": "uint8"}  # several to a byte
_UNSPECIFIED = "UNSPECIFIED"  # a port must state a precision, which OpenVINO then works out anew
_OF_A_MODULE = "__module."  # how the PyTorch frontend begins a layer's name


class OpenVinoIr(SavedModel):
    """A value is an output port of a layer: `LAYER:PORT`, by their ids."""

    suffix, takes_weights_as_inputs = ".xml", True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._net = fromstring(bytes(mapped(path)))
        except ParseError as error:
            raise InputError(f"is cut off or damaged: {error}") from None
        if self._net.tag != "net":
            raise InputError("is XML, but no model that OpenVINO wrote")
        self.format = f"OpenVINO IR version {self._net.get('version')}"
        self._bytes = self._read_weights()
        self._sources = {  # the value that each input port reads
            (
                edge.attrib["to-layer"],
                edge.attrib["to-port"],
            ): f"{edge.get('from-layer')}:{edge.get('from-port')}"
            for edge in self._net.iterfind("edges/edge")
        }
        self._makers: dict[str, Element] = {}
        self._names: dict[str, str] = {}
        for layer in self._net.iterfind("layers/layer"):
            self._read(layer)

    def _read_weights(self) -> memoryview:
        ends = [int(data.attrib["offset"]) + int(data.attrib["size"]) for data in _stored(self._net)]
        if not ends:
            return memoryview(b"")
        self.files.append(file := self.path.with_suffix(WEIGHTS_SUFFIX))
        if not file.exists():
            raise InputError(f"it has weights, and {file.name} is not beside it")
        if len(raw := mapped(file)) < max(ends):
            raise InputError(f"{file.name} is cut off: it has {len(raw):,} bytes, and needs {max(ends):,}")
        return raw

    def _read(self, layer: Element) -> None:
        kind, name, number = layer.attrib["type"], layer.get("name", ""), layer.attrib["id"]
        data = dict(found.attrib) if (found := layer.find("data")) is not None else {}
        operands = tuple(self._sources[number, port.attrib["id"]] for port in layer.iterfind("input/port"))
        if early := [value for value in operands if value not in self._makers]:
            raise InputError(f"its {kind} {name!r} reads the port {early[0]}, which nothing before it writes")
        ports = {f"{number}:{port.get('id')}": port for port in layer.iterfind("output/port")}
        self._makers |= dict.fromkeys(ports, layer)
        if kind == "Result":
            self.outputs += operands
            return
        for value, port in ports.items():
            names = [each for each in port.get("names", "").split(",") if each]
            if names or kind in ("Parameter", "Const"):
                self._names[value] = name if name in names or not names else min(names, key=str.isdigit)
        if kind == "Parameter":
            self.inputs |= dict.fromkeys(ports, _declared(data))
        elif kind == "Const":
            self.weights |= dict.fromkeys(ports, _declared(data))
            self._note_constant(next(iter(ports)), data)
        else:
            if kind == "Convert" and data.get("destination_type") in _DTYPES:
                self.casts_to.add(_DTYPES[data["destination_type"]])
            inputs, attributes = tuple(dict.fromkeys(operands)), {key: _plain(x) for key, x in data.items()}
            self.operators.append(
                SavedOperator(
                    kind, inputs, (*ports,), attributes, _path(name), layer, name=name, operands=operands
                )
            )

    def _note_constant(self, value: str, data: dict[str, str]) -> None:
        dtype, shape = _DTYPES.get(data["element_type"]), self.weights[value].shape or ()
        elements = math.prod(size or 0 for size in shape)  # an empty constant takes a byte all the same
        if dtype and len(shape) < 2 and elements <= SHOWN_ELEMENTS:
            values = np.frombuffer(self._of(data), dtypes.BY_NAME[dtype], elements).tolist()
            self.constants[value] = values if shape else values[0]

    def _of(self, data: dict[str, str]) -> memoryview:
        return self._bytes[int(data["offset"]) : int(data["offset"]) + int(data["size"])]

    def name(self, value: str) -> str:
        return self._names.get(value) or f"value_{value.replace(':', '_')}"

    def write(self, cut: Cut, path: Path) -> None:
        read = {*cut.outputs, *(value for operator in cut.operators for value in operator.inputs)}
        held = [self._makers[value] for value in self.weights if value in read and value not in cut.inputs]
        net = Element("net", self._net.attrib)
        layers, edges = SubElement(net, "layers"), SubElement(net, "edges")
        unused = 1 + max(int(layer.attrib["id"]) for layer in self._net.iterfind("layers/layer"))
        fed = {value: f"{unused + n}:0" for n, value in enumerate(cut.inputs)}
        layers.extend(_parameter(fed[value], self.name(value), x) for value, x in cut.inputs.items())
        layers.extend(copy.deepcopy(layer) for layer in (*held, *(each.stored for each in cut.operators)))

        def connect(value: str, layer: str, port: str) -> None:
            source, _, own = fed.get(value, value).partition(":")
            SubElement(
                edges, "edge", {"from-layer": source, "from-port": own, "to-layer": layer, "to-port": port}
            )

        for operator in cut.operators:
            for value, port in zip(operator.operands, operator.stored.iterfind("input/port"), strict=True):
                connect(value, operator.stored.attrib["id"], port.attrib["id"])
        for number, value in enumerate(cut.outputs, unused + len(fed)):
            result = SubElement(
                layers, "layer", id=str(number), name=f"result_{number}", type="Result", version="opset1"
            )
            SubElement(SubElement(result, "input"), "port", id="0", precision=_UNSPECIFIED)
            connect(value, str(number), "0")
        with path.with_suffix(WEIGHTS_SUFFIX).open("wb") as file:
            for data in _stored(net):
                raw = self._of(data.attrib)
                file.write(bytes(-file.tell() % 8))
                data.set("offset", str(file.tell()))
                file.write(raw)
        ElementTree(net).write(path, "utf-8", xml_declaration=True)


def _stored(net: Element) -> Iterator[Element]:
    """The `data` of each constant, also inside branches and loops."""
    return net.iterfind(".//layer[@type='Const']/data")


def _declared(data: dict[str, str]) -> Declared:
    sizes = [size.strip() for size in data.get("shape", "").split(",") if size.strip()]
    shape = None if sizes == ["..."] else tuple(int(size) if size.isdigit() else None for size in sizes)
    return Declared((_DTYPES | _PACKED).get(data.get("element_type", "")), shape)


def _parameter(value: str, name: str, example: np.ndarray) -> Element:
    layer = Element("layer", id=value.partition(":")[0], name=name, type="Parameter", version="opset1")
    shape = ",".join(map(str, example.shape))
    SubElement(layer, "data", shape=shape, element_type=_ELEMENT_TYPES[example.dtype.name])
    port = SubElement(SubElement(layer, "output"), "port", id="0", names=name.replace(",", "\\,"))
    port.set("precision", _UNSPECIFIED)
    for size in example.shape:
        SubElement(port, "dim").text = str(size)
    return layer


def _plain(text: str) -> Any:
    """An attribute as a number, a flag or a list of numbers, where it is one."""
    if text in ("true", "false"):
        return text == "true"
    try:
        numbers = [
            int(x) if x.strip().lstrip("-").isdigit() else float(f"{float(x):.7g}") for x in text.split(",")
        ]
    except ValueError:
        return text
    return numbers if "," in text else numbers[0]


def _path(name: str) -> str:
    """The PyTorch frontend begins a name with the module's path. That of ONNX keeps the node's name."""
    if name.startswith(_OF_A_MODULE):
        return name.removeprefix(_OF_A_MODULE).partition("/")[0]
    return name[: name.rfind("/") + 1] or name
