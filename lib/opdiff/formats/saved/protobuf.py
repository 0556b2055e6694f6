"""Protocol Buffers' wire format, without a schema.

Cutting a model only drops and adds whole fields. The rest is copied byte for byte, so a cut model keeps
all that its writer put there, however new, and no weight is ever decoded.
"""

import struct
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

Bytes = bytes | memoryview
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """Raises ValueError if the bytes are cut off, or are no message."""

    def __init__(self, raw: Bytes = b"") -> None:
        self.raw = memoryview(raw)
        self._fields = list(_fields(self.raw))

    def values(self, number: int) -> list[Any]:
        return [value for each, value, _ in self._fields if each == number]

    def messages(self, number: int) -> list["Message"]:
        return [Message(value) for value in self.values(number)]

    def message(self, *path: int) -> "Message":
        """An absent one is empty."""
        found = (self.messages(path[0]) or [Message()])[-1]
        return found.message(*path[1:]) if path[1:] else found

    def texts(self, number: int) -> list[str]:
        return [str(value, "utf-8", "replace") for value in self.values(number)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def integers(self, number: int) -> list[int]:
        packed = ([value] if isinstance(value, int) else _varints(value) for value in self.values(number))
        return [each - (each >> 63 << 64) for values in packed for each in values]

    def integer(self, number: int, default: int = 0) -> int:
        return (self.integers(number) or [default])[-1]

    def floats(self, number: int, code: str = "f") -> list[float]:
        return [each for value in self.values(number) for (each,) in struct.iter_unpack(f"<{code}", value)]

    def without(self, numbers: Container[int]) -> bytes:
        return b"".join(whole for number, _, whole in self._fields if number not in numbers)

    def edited(self, edits: Mapping[int, Callable[[memoryview], str | Bytes]]) -> bytes:
        """The message with new contents for some of its texts and inner messages, each where it stood."""
        return b"".join(
            field(number, edits[number](value)) if number in edits and not isinstance(value, int) else whole
            for number, value, whole in self._fields
        )


def field(number: int, *value: int | str | Bytes) -> bytes:
    """Several values are the parts of one message."""
    if value and isinstance(value[0], int):
        return _varint(number << 3 | _VARINT) + _varint(value[0] % 2**64)
    parts: list[Any] = [each.encode() if isinstance(each, str) else each for each in value]
    return b"".join([_varint(number << 3 | _DELIMITED), _varint(sum(map(len, parts))), *parts])


def _fields(raw: memoryview) -> Iterator[tuple[int, int | memoryview, memoryview]]:
    """Each one's number, its value, and all of its bytes."""
    end = 0
    while (start := end) < len(raw):
        key, end = _read_varint(raw, start)
        value: int | memoryview
        if key < 8 or key & 7 not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ValueError("not a field")
        if key & 7 == _VARINT:
            value, end = _read_varint(raw, end)
        else:
            size, end = _read_varint(raw, end) if key & 7 == _DELIMITED else (_FIXED_SIZES[key & 7], end)
            value, end = raw[end : end + size], end + size
        if end > len(raw):
            raise ValueError("a field is cut off")
        yield key >> 3, value, raw[start:end]


def _read_varint(raw: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(raw[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise ValueError("a number is cut off")


def _varints(raw: memoryview) -> Iterator[int]:
    end = 0
    while end < len(raw):
        value, end = _read_varint(raw, end)
        yield value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
