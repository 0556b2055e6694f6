"""Read the operators and attributes of Paddle programs, in memory and as saved, on either IR."""

from __future__ import annotations

import json
from typing import Any

import paddle

# The package that holds Paddle's core was renamed in 2.6.
base = paddle.base if hasattr(paddle, "base") else paddle.fluid
# The field of a saved attribute that holds its value is the one that is neither of these.
_NOT_THE_VALUE = ("name", "type")


def is_pir(program: Any) -> bool:
    return not hasattr(program, "desc")


def in_memory(program: Any) -> list:
    if is_pir(program):
        return [_entry(op.name(), op.attrs()) for op in program.global_block().ops]
    block = program.desc.block(0)
    operators = [block.op(position) for position in range(block.op_size())]
    return [_entry(op.type(), {name: op.attr(name) for name in _attribute_names(op)}) for op in operators]


def on_disk(path: str) -> list:
    with open(path, "rb") as file:
        saved = file.read()
    if path.endswith(".json"):
        operators = json.loads(saved)["program"]["regions"][0]["blocks"][0]["ops"]
        return [_entry(_pir_name(op["#"]), _pir_attributes(op)) for op in operators]
    program = base.proto.framework_pb2.ProgramDesc.FromString(saved)
    return [_entry(op.type, {attr.name: _field(attr) for attr in op.attrs}) for op in program.blocks[0].ops]


def _attribute_names(op: Any) -> list:
    """attr_names() hides the attributes that Paddle counts as extra, though the kernels read them."""
    extra = base.core.get_op_extra_attrs(op.type()) if hasattr(base.core, "get_op_extra_attrs") else {}
    return [*op.attr_names(), *(name for name in extra if op.has_attr(name))]


def _field(attribute: Any) -> Any:
    values = [value for field, value in attribute.ListFields() if field.name not in _NOT_THE_VALUE]
    if not values:
        return []
    return values[0] if isinstance(values[0], (bool, int, float, str)) else list(values[0])


def _pir_name(saved: str) -> str:
    dialect, _, name = saved.rpartition(".")
    return {"0": "builtin.", "1": "pd_op."}.get(dialect, dialect) + name


def _pir_attributes(op: dict) -> dict:
    def value(entry: Any) -> Any:
        if isinstance(entry, dict):
            return value(entry.get("D"))
        return [value(item) for item in entry] if isinstance(entry, list) else entry

    entries = [*op.get("A", ()), *op.get("OA", ())]
    return {entry["N"]: value(entry["AT"]) for entry in entries if isinstance(entry, dict)}


def _entry(name: str, attributes: dict) -> dict:
    # op_callstack is the Python stack that built the operator: long, and full of local paths.
    plain = {key: _plain(value) for key, value in attributes.items() if key != "op_callstack"}
    return {"op": name, "attrs": plain}


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value if value is None or type(value) in (bool, int, float, str) else str(value)
