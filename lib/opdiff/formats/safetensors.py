""".safetensors files: the length of a JSON header, the header, and raw little-endian data."""

import json
import os
import re
from typing import IO, Any

import numpy as np

from ..core.errors import InputError
from .stored import Stored, dtype_named, unsupported

_LONGEST_HEADER = 100_000_000  # as in the format's own library
_DTYPES = {
    **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_FRAMEWORKS = {"pt": "torch", "pd": "paddle", "paddle": "paddle"}


def begins(start: bytes) -> bool:
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= _LONGEST_HEADER


def read(file: IO[bytes]) -> dict[str, Stored | InputError]:
    """The format keeps no order, so the names are sorted, with layer 2 before layer 10."""
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    start, length = file.tell(), os.fstat(file.fileno()).st_size
    framework = _FRAMEWORKS.get((header.pop("__metadata__", None) or {}).get("format", ""), "")

    def stored(entry: dict[str, Any]) -> Stored | InputError:
        if entry["dtype"] not in _DTYPES:
            return unsupported(entry["dtype"])
        shape, dtype = entry["shape"], dtype_named(_DTYPES[entry["dtype"]])
        first, last = entry["data_offsets"]

        def read() -> np.ndarray:
            file.seek(start + first)
            return np.frombuffer(file.read(last - first), dtype).reshape(shape)

        array = Stored(shape, dtype, read, framework)
        if first < 0 or last - first != array.size:
            return InputError("the file is damaged: this array's shape and offsets disagree")
        if start + last > length:
            return InputError(f"the file is cut off: it holds {length:,} of at least {start + last:,} bytes")
        return array

    return {name: stored(header[name]) for name in sorted(header, key=_natural)}


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
