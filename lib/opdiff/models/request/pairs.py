"""The user's own pairs: of layers, of outputs, and what to leave out."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...core import files
from ...core.errors import InputError, unknown, within
from ...worker.nested import dotted, is_within, joined, walk

OUT = "out"  # the name of what a model returns, as in `check`


class Names(NamedTuple):
    """Of one model."""

    layers: Collection[str]
    outputs: Collection[str]  # their keys
    tensors: Collection[str] = ()  # its weights and buffers


class Pairs(NamedTuple):
    layers: dict[str, str]  # the other's path, by the baseline's. An empty one leaves it unpaired
    outputs: dict[str, str | None]  # the same of keys. None leaves out all that lies under it
    left_out: list[str]  # weights and buffers


def read(given: Mapping[str, str] | str | os.PathLike[str] | None) -> dict[str, str]:
    """A mapping, or a file of one in TOML, YAML or JSON."""
    with within(given if isinstance(given, str | os.PathLike) else "pairs"):
        table = _parsed(Path(given)) if isinstance(given, str | os.PathLike) else given or {}
        if not isinstance(table, Mapping):
            raise InputError('expected lines such as "layers.0.attn" = "encoder.0.attention"')
        return dict(_flattened(table))


def sorted_out(given: Mapping[str, str], expected: Names, actual: Names) -> Pairs:
    """A name is a layer's if it can be, then a buffer's, then an output's, with or without its `out.`."""
    pairs = Pairs({}, {}, [])
    for name, other in given.items():
        key = _output_key(name, expected.outputs)
        if name in expected.layers:
            if other and other not in actual.layers:
                raise unknown("layer of the model, in pairs,", other, actual.layers)
            pairs.layers[name] = other
        elif not other and (name in expected.tensors or name in actual.tensors):
            pairs.left_out.append(name)
        elif key is not None and not other:
            pairs.outputs[key] = None
        elif key is not None:
            if (partner := _output_key(other, actual.outputs)) is None and actual.outputs:
                raise unknown("output of the model, in pairs,", other, map(output_name, actual.outputs))
            inner = (each.removeprefix(key).lstrip(".") for each in expected.outputs if is_within(each, key))
            pairs.outputs.update({joined(key, rest): joined(partner or "", rest) for rest in inner})
        else:
            raise unknown(
                "layer of the baseline, in pairs,",
                name,
                [*expected.layers, *map(output_name, expected.outputs)],
            )
    return pairs


def output_name(key: str) -> str:
    return joined(OUT, key)


def how_to_leave_out(name: str) -> str:
    return f'To leave it out, put {json.dumps(name, ensure_ascii=False)} = "" into a pairs file'


def outermost(keys: Sequence[str], others: Collection[str]) -> list[str]:
    """The shortest keys that lead to these and to none of the others, such as a cache for all its tensors."""

    def shortest(key: str) -> str:
        parts = key.split(".")
        outer = (".".join(parts[:count]) for count in range(1, len(parts)))
        return next((each for each in outer if not any(is_within(other, each) for other in others)), key)

    return list(dict.fromkeys(map(shortest, keys)))


def _output_key(name: str, keys: Collection[str]) -> str | None:
    spellings = [name.removeprefix(OUT).lstrip(".")] if is_within(name, OUT) else []
    return next((each for each in (*spellings, name) if any(is_within(key, each) for key in keys)), None)


def _parsed(path: Path) -> Any:
    from ...formats import tomltext, yamltext

    readers: dict[str, Any] = {".json": json.loads, ".yaml": yamltext.parse, ".yml": yamltext.parse}
    text = files.read_text(path)
    try:
        return readers.get(path.suffix.lower(), tomltext.parse)(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot be parsed: {' '.join(str(error).split())}") from None


def _flattened(table: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `a.b` as a table in a table."""
    for keys, value in walk(table, lambda each: list(each.items()) if isinstance(each, Mapping) else None):
        if not isinstance(value, str):
            raise InputError(f"{dotted(keys)}: expected the path of a layer as text, and got {value!r:.60}")
        yield dotted(keys), value
