"""The folder that holds the values of a trace's tensors. Workers write it, and opdiff reads it."""

from __future__ import annotations

import json
import os
import uuid
import zlib
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, Iterator

import numpy as np

from .. import packing
from .fingerprints import fingerprint
from .trace import Tensor

_MAPPED_FROM = 1 << 16  # elements. A larger array takes no memory until it is read


class Store:
    def __init__(self, folder: str, side: int = 0) -> None:
        """Two models that are compared share a folder, and `side` tells them apart."""
        self.folder, self.side = folder, side
        self.failure = ""  # why a write failed
        self._files: dict[tuple, str] = {}

    def keep(self, array: np.ndarray, dtype: str = "") -> Tensor:
        """`dtype` is the tensor's, where NumPy has no such type."""
        mark, content = fingerprint(array), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        own = _name_of(array.dtype)
        key = (array.shape, own, mark, zlib.crc32(content))  # a large value can drown a fingerprint
        if key not in self._files:
            with self._creating(name := f"{uuid.uuid4().hex}.{own}") as file:
                file.write(content)
            self._files[key] = name
        return Tensor(self._files[key], list(array.shape), dtype or own, mark)

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        """Its values. Those of a bfloat16 come as float32."""
        path, dtype = os.path.join(self.folder, tensor.file), tensor.file.rpartition(".")[2]
        is_large = tensor.fingerprint.size > _MAPPED_FROM
        flat = np.memmap(path, dtype, "r") if is_large else np.fromfile(path, dtype)
        return np.asarray(flat).reshape(tensor.shape)

    def write(self, name: str, document: Any) -> None:
        """A document is a trace, or any other value that `packing` takes."""
        with self._creating(name + ".json") as file:
            file.write(json.dumps(packing.packed(document)).encode())

    def read(self, name: str) -> Any:
        """None if there is no such document."""
        path = os.path.join(self.folder, name + ".json")
        if not os.path.exists(path):
            return None
        with open(path, encoding="utf-8") as file:
            return json.load(file, object_hook=packing.restored)

    def note_whereabouts(self, phase: str, path: str = "") -> None:
        """If this side's process dies, opdiff reads here in which phase and in which layer it was."""
        with self._noting_failure():
            descriptor = os.open(self._whereabouts, os.O_WRONLY | os.O_CREAT, 0o600)
            os.write(descriptor, json.dumps([phase, path]).encode() + b"\n")
            os.close(descriptor)

    def whereabouts(self) -> tuple[str, str]:
        """The phase and the layer that the latest process had reached. Empty if it was still building."""
        if not os.path.exists(self._whereabouts):
            return "", ""
        with open(self._whereabouts, encoding="utf-8") as file:
            phase, path = json.loads(file.readline() or '["", ""]')
        return phase, path

    @property
    def _whereabouts(self) -> str:
        return os.path.join(self.folder, f"whereabouts-{self.side}")

    @contextmanager
    def _creating(self, name: str) -> Iterator[IO[bytes]]:
        with self._noting_failure(), open(os.path.join(self.folder, name), "wb") as file:
            yield file

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """The user's code, or the framework, may catch the error or turn it into another."""
        try:
            yield
        except OSError as error:
            self.failure = error.strerror or str(error)
            raise


@lru_cache(maxsize=None)  # NumPy works it out anew each time, which is slow
def _name_of(dtype: np.dtype) -> str:
    return dtype.name
