"""The programs that Paddle saved up to 2.6. The numbers are the fields of its framework.proto."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import pdiparams
from .graph import Cut, SavedModel, SavedOperator, mapped
from .protobuf import Bytes, Message, field

_BLOCKS, _VERSION = 1, 4  # of a program
_VARIABLES, _OPERATORS = 3, 4  # of a block
_INPUTS, _OUTPUTS, _TYPE, _ATTRIBUTES = 1, 2, 3, 4  # of an operator
_NAME, _KIND, _PERSISTABLE = 1, 2, 3  # of a variable
_TENSOR, _FEED_LIST, _FETCH_LIST = 7, 9, 10  # kinds of variable
_NOT_SHOWN = ("op_", "with_quant_attr")


class Pdmodel(SavedModel):
    """A program may write one variable several times. Each time makes a value: `NAME#POSITION`."""

    suffix = ".pdmodel"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._program = Message(mapped(path))
        self._block, *self._inner_blocks = self._program.messages(_BLOCKS)
        version = self._program.message(_VERSION).integer(1)
        self.format = f"a program of Paddle {version // 10**6}.{version // 1000 % 1000}.{version % 1000}"
        self._variables = {each.text(_NAME): each for each in self._block.messages(_VARIABLES)}
        tensors = {
            name: pdiparams.declared(each.message(_KIND, 3, 1))
            for name, each in self._variables.items()
            if each.message(_KIND).integer(1) == _TENSOR
        }
        self.weights = {
            name: tensors[name] for name in tensors if self._variables[name].integer(_PERSISTABLE)
        }
        latest = {name: name for name in self.weights}
        fed, fetched = {}, {}
        for position, stored in enumerate(self._block.messages(_OPERATORS)):
            kind, attributes = stored.text(_TYPE), dict(map(_attribute, stored.messages(_ATTRIBUTES)))
            written = [name for name in _arguments(stored, _OUTPUTS) if name not in self.weights]
            # A branch that isn't taken leaves its outputs as they were, and a list is written to in place.
            kept = [name for name in written if name not in tensors or "sub_block" in attributes]
            inputs = tuple(latest[name] for name in dict.fromkeys([*_read(stored), *kept]) if name in latest)
            outputs = {name: f"{name}#{position}" for name in written}
            latest |= outputs
            self.opaque |= {value for name, value in outputs.items() if name not in tensors}
            if kind == "feed":
                fed[attributes["col"]] = written[0], outputs[written[0]]
            elif kind == "fetch":
                fetched[attributes["col"]] = inputs[0]
            else:
                shown = {key: attributes[key] for key in sorted(attributes) if not key.startswith(_NOT_SHOWN)}
                layer = attributes.get("op_namescope", "").strip("/") or _layer(stored, self.weights, written)
                self.operators.append(SavedOperator(kind, inputs, (*outputs.values(),), shown, layer, stored))
        self.inputs = {value: tensors[name] for _, (name, value) in sorted(fed.items())}
        self.outputs = [value for _, value in sorted(fetched.items())]
        self._weights = {}
        if self.weights:
            self.files.append(pdiparams.beside(path))
            self._weights = pdiparams.read(self.files[-1], self.weights)

    def name(self, value: str) -> str:
        return value if value in self.weights else value.rpartition("#")[0]

    def paddle_operators(self) -> set[str]:
        blocks = self._block, *self._inner_blocks
        return {each.text(_TYPE) for block in blocks for each in block.messages(_OPERATORS)}

    def write(self, cut: Cut, path: Path) -> None:
        fed, fetched = [*map(self.name, cut.inputs)], [*map(self.name, cut.outputs)]
        stored = [operator.stored for operator in cut.operators]
        has_branches = any("sub_block" in operator.attributes for operator in cut.operators)
        inner_blocks = self._inner_blocks if has_branches else []
        used = {*fed, *fetched}
        for each in [*stored, *(inner for block in inner_blocks for inner in block.messages(_OPERATORS))]:
            used |= {*_read(each), *_arguments(each, _OUTPUTS)}
        variables: list[Bytes] = [_list("feed", _FEED_LIST), _list("fetch", _FETCH_LIST)]
        variables += [each.raw for name, each in self._variables.items() if name in used]
        operators = [
            *(_transfer("feed", "feed", name, column) for column, name in enumerate(fed)),
            *(each.raw for each in stored),
            *(_transfer("fetch", name, "fetch", column) for column, name in enumerate(fetched)),
        ]
        block = [
            self._block.without((_VARIABLES, _OPERATORS)),
            *(field(_VARIABLES, each) for each in variables),
            *(field(_OPERATORS, each) for each in operators),
        ]
        blocks = [field(_BLOCKS, *block), *(field(_BLOCKS, each.raw) for each in inner_blocks)]
        path.write_bytes(b"".join([*blocks, self._program.without([_BLOCKS])]))
        pdiparams.write(path, {name: raw for name, raw in self._weights.items() if name in used}, cut)


def _arguments(operator: Message, side: int) -> list[str]:
    return [name for slot in operator.messages(side) for name in slot.texts(2)]


def _read(operator: Message) -> Iterator[str]:
    """An attribute may be a variable too."""
    yield from _arguments(operator, _INPUTS)
    for attribute in operator.messages(_ATTRIBUTES):
        yield from attribute.texts(17) + attribute.texts(18)


def _layer(operator: Message, weights: dict, written: list[str]) -> str:
    """These files hold no paths. Paddle's own name for a layer is how its weights or its result begin."""
    names = [name for name in _arguments(operator, _INPUTS) if name in weights] or written or [""]
    return names[0].partition(".")[0]


def _attribute(stored: Message) -> tuple[str, Any]:
    flags = [bool(each) for each in stored.integers(10) + stored.integers(11)]
    values: list[Any] = [
        *flags,
        *(each for number in (3, 6, 12, 13, 14, 15) for each in stored.integers(number)),
        *(float(f"{each:.7g}") for number in (4, 7) for each in stored.floats(number)),
        *(each for number in (16, 19) for each in stored.floats(number, "d")),
        *(each for number in (5, 8, 17, 18) for each in stored.texts(number)),
    ]
    is_single = any(stored.values(number) for number in (3, 4, 5, 10, 12, 13, 17, 19))
    return stored.text(1), values[0] if is_single else values


def _list(name: str, kind: int) -> bytes:
    return field(_NAME, name) + field(_KIND, field(1, kind)) + field(_PERSISTABLE, 1)


def _transfer(kind: str, source: str, destination: str, column: int) -> bytes:
    return (
        field(_INPUTS, field(1, "X"), field(2, source))
        + field(_OUTPUTS, field(1, "Out"), field(2, destination))
        + field(_TYPE, kind)
        + field(_ATTRIBUTES, field(1, "col"), field(2, 0), field(3, column))
    )
