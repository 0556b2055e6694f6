"""The programs that Paddle saves from 3.0 on, as JSON."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from . import pdiparams
from .graph import Cut, Declared, SavedModel, SavedOperator, free_sizes, mapped

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{"ui8": "uint8", "bf16": "bfloat16", "bool": "bool", "c64": "complex64", "c128": "complex128"},
}
_NOT_SHOWN = ("struct_name", "op_callstack", "place")


class Pir(SavedModel):
    suffix = ".json"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._document = json.loads(bytes(mapped(path)))
        if not isinstance(self._document, dict) or "base_code" not in self._document:
            raise InputError("is JSON, but no program that paddle.jit.save wrote")
        self.version = int(self._document["base_code"]["version"])
        self.format = f"PIR version {self.version}"
        self._types: dict[str, dict] = {}
        self._names: dict[str, str] = {}
        self._sources: dict[str, dict] = {}  # the entries of the inputs and parameters
        for entry in self._block["ops"]:
            self._read(entry)
        self.opaque = {value for value, kind in self._types.items() if not kind["#"].endswith("t_dtensor")}
        stored = (value for value in self.weights if _is_persistable(self._sources[value]))
        self._weights = {}
        if expected := {self._names[value]: self.weights[value] for value in stored}:
            self.files.append(pdiparams.beside(path))
            self._weights = pdiparams.read(self.files[-1], expected)

    @property
    def _block(self) -> dict:
        return self._document["program"]["regions"][0]["blocks"][0]

    def _read(self, entry: dict) -> None:
        results = {str(each["%"]): each["TT"] for each in _results(entry)}
        self._types |= results
        dialect, _, name = entry["#"].partition(".")
        attributes = {each["N"]: _plain(each["AT"]) for each in entry.get("A", ()) if isinstance(each, dict)}
        if entry["#"] == "p" or name in ("data", "feed", "parameter"):
            ((value, kind),) = results.items()
            self._sources[value] = entry
            self._names[value] = attributes.get("name") or attributes.get("parameter_name") or entry["A"][3]
            is_input = name in ("data", "feed") and not _is_persistable(entry)
            (self.inputs if is_input else self.weights)[value] = _declared(kind)
        elif name == "fetch":
            self.outputs.append(str(entry["I"][0]["%"]))
        else:
            if name in ("full", "full_int_array"):
                self.constants |= dict.fromkeys(results, attributes.get("value"))
            inputs = tuple(value for value in dict.fromkeys(_operands(entry)) if value in self._types)
            shown = {key: value for key, value in attributes.items() if key not in _NOT_SHOWN}
            kind, layer = f"{_DIALECTS.get(dialect, dialect)}.{name}", attributes.get("struct_name", "")
            self.operators.append(
                SavedOperator(kind, inputs, (*results,), shown, layer, entry, dialect == "0")
            )

    def name(self, value: str) -> str:
        return self._names.get(value, f"value_{value}")

    def paddle_operators(self) -> set[str]:
        def within(entries: list[dict]) -> Iterator[str]:
            for entry in entries:
                yield "parameter" if entry["#"] == "p" else entry["#"].partition(".")[2]
                for block in (block for region in entry.get("regions", ()) for block in region["blocks"]):
                    yield from within(block["ops"])

        return set(within([self._document["program"] | {"#": "p"}]))

    def write(self, cut: Cut, path: Path) -> None:
        read = {*cut.outputs, *(value for operator in cut.operators for value in operator.inputs)}
        weights = [value for value in self.weights if value in read]
        if cut.ballast and not weights:
            weights = [value for value in self.weights if self.name(value) in self._weights][:1]
        unused = max(_numbers(self._block)) + 1
        entries = [
            *(self._sources.get(value) or self._data(value) for value in [*weights, *cut.inputs]),
            *(operator.stored for operator in cut.operators),
            *(self._fetch(value, column, unused + column) for column, value in enumerate(cut.outputs)),
        ]
        region = self._document["program"]["regions"][0] | {"blocks": [self._block | {"ops": entries}]}
        path.write_text(json.dumps(self._document | {"program": {"regions": [region]}}))
        pdiparams.write(
            path,
            {name: self._weights[name] for name in map(self.name, weights) if name in self._weights},
            cut,
        )

    def _data(self, value: str) -> dict:
        kind = self._types[value]
        attributes = [
            _attribute("name", "0.a_str", self.name(value)),
            _attribute("shape", "1.a_intarray", kind["D"][1]),
            _attribute("dtype", "1.a_dtype", _declared(kind).dtype),
            _attribute("place", "1.a_place", [0, 0, ""]),
        ]
        result = {"%": int(value), "TT": kind}
        return {"#": "1.data", "A": attributes, "I": [], "O": [result], "OA": [_flag("stop_gradient")]}

    def _fetch(self, value: str, column: int, number: int) -> dict:
        attributes = [
            _attribute("name", "0.a_str", f"fetch_name_{column}"),
            _attribute("col", "0.a_i32", column),
        ]
        ends = {"I": [{"%": int(value)}], "O": [{"%": number, "TT": self._types[value]}]}
        return {"#": "1.fetch", "A": attributes, **ends, "OA": [_flag("persistable"), _flag("stop_gradient")]}


def _results(entry: dict) -> list[dict]:
    results = entry.get("O", [])
    return [results] if isinstance(results, dict) else results


def _operands(entry: dict) -> Iterator[str]:
    """With those that the branches and the bodies of loops read."""
    yield from (str(each["%"]) for each in entry.get("I", ()))
    for region in entry.get("regions", ()):
        for block in region["blocks"]:
            for inner in block["ops"]:
                yield from _operands(inner)


def _numbers(block: dict) -> Iterator[int]:
    for entry in block["ops"]:
        yield from (each["%"] for each in _results(entry))
        for region in entry.get("regions", ()):
            for inner in region["blocks"]:
                yield from _numbers(inner)


def _is_persistable(entry: dict) -> bool:
    """An RNN's scratch space is a parameter that isn't."""
    if entry["#"] == "p":
        return bool(entry.get("OA", [1])[0])
    return any(each["N"] == "persistable" and any(_plain(each["AT"])) for each in entry.get("OA", ()))


def _declared(kind: dict) -> Declared:
    element, shape = kind["D"][:2]
    return Declared(_DTYPES.get(element["#"].rpartition("t_")[2]), free_sizes(shape))


def _plain(stored: Any) -> Any:
    if isinstance(stored, dict):
        return _plain(stored.get("D", stored.get("VD")))  # VD spells NaN and infinity
    return [_plain(each) for each in stored] if isinstance(stored, list) else stored


def _attribute(name: str, kind: str, value: Any) -> dict:
    return {"AT": {"#": kind, "D": value}, "N": name}


def _flag(name: str) -> dict:
    return _attribute(name, "0.a_array", [{"#": "0.a_bool", "D": True}])
