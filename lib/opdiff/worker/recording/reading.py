"""Open a recording. Its tensors and traces stay on disk until they are asked for."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from contextlib import contextmanager
from typing import IO, Any, Iterator

import numpy as np

from .. import packing
from ..tracing.trace import Tensor
from . import allowed, stream, training_events  # noqa: F401  its records are decoded by name
from .events import ModelCall
from .stream import Damaged, Frame

_FILE = re.compile(r"(?P<digest>[0-9a-f]{40})\.(?P<dtype>bool|(u?int|float|complex)\d+)")
_BLOCK = 1 << 22  # bytes that are read at a time


class RecordingFile:
    """It serves as the `Values` of the traces in it. Whatever is wrong with the file raises Damaged."""

    def __init__(self, path: str) -> None:
        self.path = path
        with self._opened() as file:
            self.state, self.size = stream.header(file)
            self._frames = list(stream.frames(file, self.size))
        self._data = {each.digest: each for each in self._frames if each.kind == stream.DATA}

    def verify(self) -> None:
        """Read every byte, and hold it against its digest."""
        for frame in self._frames:
            digest = hashlib.sha1()
            for block in self._blocks(frame):
                digest.update(block)
            if digest.hexdigest() != frame.digest:
                raise Damaged(f"is damaged at byte {frame.start:,}; copy it again")

    def events(self) -> Iterator[tuple[int, dict]]:
        """Each with its position, in the order in which they were written. An event's `kind` is in it."""
        for position, frame in enumerate(self._frames):
            if frame.kind == stream.EVENT:
                yield position, self.event(position)

    def event(self, position: int) -> dict:
        with understanding():
            event = json.loads(b"".join(self._blocks(self._frames[position])), object_hook=packing.restored)
            return {**event, "kind": str(event["kind"])}

    def call(self, position: int) -> ModelCall:
        """The call in that event, with a trace that holds nothing that could be code."""
        call = self.event(position)["call"]
        with understanding():
            return call._replace(trace=call.trace and allowed.cleaned(call.trace))

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        """Its values. Those of a bfloat16 come as float32."""
        frame, dtype = self.frame_of(tensor)
        with self._opened() as file:
            file.seek(frame.start)
            return np.fromfile(file, dtype, frame.size // dtype.itemsize).reshape(tensor.shape)

    def part(self, tensor: Tensor, start: int, count: int) -> np.ndarray:
        """So many of its elements, from that one on, in a row that cannot be written to."""
        frame, dtype = self.frame_of(tensor)
        with self._opened() as file:
            file.seek(frame.start + start * dtype.itemsize)
            return np.frombuffer(file.read(count * dtype.itemsize), dtype)

    def frame_of(self, tensor: Tensor) -> tuple[Frame, np.dtype]:
        with understanding():
            name: Any = _FILE.fullmatch(tensor.file)
            frame, dtype = self._data[name["digest"]], np.dtype(name["dtype"])
            if frame.size != math.prod(tensor.shape) * dtype.itemsize or min([0, *tensor.shape]) < 0:
                raise ValueError
        return frame, dtype

    def copy_file(self, digest: str, file: IO[bytes]) -> None:
        with understanding():
            frame = self._data[digest]
        for block in self._blocks(frame):
            file.write(block)

    def _blocks(self, frame: Frame) -> Iterator[bytes]:
        with self._opened() as file:
            for start in range(0, frame.size, _BLOCK):
                yield os.pread(file.fileno(), min(_BLOCK, frame.size - start), frame.start + start)

    def _opened(self) -> IO[bytes]:
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise Damaged(f"cannot be read: {error.strerror}") from None


@contextmanager
def understanding() -> Iterator[None]:
    """Around code that takes an event to be what the recorder writes."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Damaged("is damaged: it holds an event that no recorder writes") from None
