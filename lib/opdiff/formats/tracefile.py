"""A trace with the values of its tensors, as one file. It is read without any framework."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core import output
from ..core.errors import InputError
from ..worker import nested, packing
from ..worker.tracing.trace import Tensor, Trace, Values
from . import storage

KIND = "trace"


@dataclass(frozen=True, eq=False)
class _Loaded:
    trace: Any
    arrays: Mapping[str, np.ndarray]  # by the name of a tensor's file

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        return self.arrays[tensor.file].reshape(tensor.shape)


def save(trace: Trace, values: Values, path: str | os.PathLike[str]) -> None:
    tensors = nested.find(trace, lambda each: isinstance(each, Tensor)).values()
    kept = {tensor.file: tensor for tensor in tensors if tensor.file}
    document = {"trace": packing.packed(trace), "arrays": {file: values[x] for file, x in kept.items()}}
    with output.named_file(Path(path)) as draft:
        storage.write({"kind": KIND, **document}, draft)


def load(path: str | os.PathLike[str]) -> tuple[Trace, Values]:
    loaded = storage.load(
        path, {KIND: lambda saved: _Loaded(packing.unpacked(saved["trace"]), saved["arrays"])}
    )
    if not isinstance(loaded, _Loaded) or not isinstance(loaded.trace, Trace):
        raise InputError(f"{path}: holds no trace")
    return loaded.trace, loaded
