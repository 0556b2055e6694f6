"""One process's part in a recording. Every hook writes through it, and none may harm the program."""

from __future__ import annotations

import itertools
import json
import mmap
import os
import sys
import uuid
import zlib
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from .. import failures, packing
from ..tracing import fingerprints, sources
from ..tracing.interception import replace
from ..tracing.trace import Tensor
from . import events
from .events import ModelCall, Origin
from .stream import RecordingClosed, Writer

if TYPE_CHECKING:
    from ..adapters.base import Adapter

MOST_MODELS = 1000  # in one process. A program may build a new one for each call

_CHECKED_FROM, _ROW = 1 << 16, 509  # bytes; words, of which a prime number lines up with no axis
_WORKER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARY = os.path.dirname(os.__file__) + os.sep


@dataclass
class WatchedModel:
    key: str
    name: str
    calls: int = 0  # that were recorded
    spare: int = 0  # further calls, since a step of its training makes several
    step_bytes: int = 0  # that the values of its inner steps have taken
    weights: dict = field(default_factory=dict)  # by id, what `keep_tensor` remembers of each


class Recorder:
    def __init__(self, path: str, calls: int, size_limit: int) -> None:
        self.calls = calls  # of each model
        self.writer = Writer(path, size_limit)
        self.undo = ExitStack()  # takes the hooks out again
        self.files: dict[int, tuple[Any, dict]] = {}  # by the id of a layer that was loaded from them
        self._models = itertools.count()
        self._lacking: set[tuple[str, str]] = set()
        os.register_at_fork(after_in_child=self.writer.after_fork)

    @property
    def is_stopped(self) -> bool:
        """The file is full, or the `with` block is over."""
        return self.writer.is_stopped

    def stop(self) -> None:
        self.writer.is_stopped = True
        self.undo.close()

    def hook(self, owner: Any, name: str, wrapper: Any) -> None:
        """Replace an attribute of a class or a module until the recording ends."""
        replace(self.undo, owner, name, wrapper)

    def new_model(self, name: str) -> WatchedModel:
        """One past the limit gets no calls."""
        model = WatchedModel(uuid.uuid4().hex, name)
        if next(self._models) >= MOST_MODELS:
            self.lacks("further models", f"a process is recorded up to its {MOST_MODELS}th")
            model.calls = self.calls
        return model

    def wants(self, model: WatchedModel) -> bool:
        return model.calls < self.calls + model.spare and not self.is_stopped

    def keep(self, array: np.ndarray, dtype: str = "") -> Tensor:
        """As `Store.keep`. A fingerprint would cost the program more than all the rest, so there is none."""
        digest = self.writer.add_data(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        own = array.dtype.name
        return Tensor(f"{digest}.{own}", list(array.shape), dtype or own, fingerprints.unread(array.size))

    def keep_tensor(self, adapter: Adapter, tensor: Any, earlier: dict | None = None) -> Tensor:
        """`earlier` remembers this very tensor between readings, so that it is hashed only if it changes."""
        array, dtype = adapter.glance_at(tensor), adapter.dtype(tensor)
        if earlier is None or array.nbytes < _CHECKED_FROM:
            return self.keep(array, dtype)
        check = array.shape, dtype, _quick_check(array)
        if earlier.get("check") != check:
            earlier.update(kept=self.keep(array, dtype), check=check)
        return earlier["kept"]

    def keep_file(self, path: str) -> str:
        """Returns its digest."""
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return self.writer.add_data(b"")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return self.writer.add_data(content)

    def write(self, kind: str, **fields: Any) -> None:
        """Append an event. Its fields are any values that `packing` takes."""
        self.writer.add_event(json.dumps(packing.packed({"kind": kind, **fields})).encode())

    def begin(
        self, model: WatchedModel, origin: Origin, inputs: dict[str, Tensor], **fields: Any
    ) -> ModelCall:
        """Count a call of the model, and write what is known before it runs."""
        call = ModelCall(model.key, model.calls, model.name, origin, inputs, **fields)
        model.calls += 1
        self.write(events.BEGUN, call=call)
        return call

    def lacks(self, what: str, why: str) -> None:
        if (what, why) not in self._lacking:
            self._lacking.add((what, why))
            with suppress(RecordingClosed):
                self.write(events.LACKS, what=what, why=why)

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Around the recorder's own work. If that fails, the program goes on, and the file says so."""
        try:
            yield
        except RecordingClosed:  # the header says why
            pass
        except Exception as error:
            self.lacks(what, f"the recorder failed with {failures.describe(error)}")


def _quick_check(array: np.ndarray) -> tuple[int, ...]:
    """Sums of its bytes by rows and by columns. They tell a change, at a tenth of the cost of a digest."""
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    whole = len(content) - len(content) % (8 * _ROW)
    rows = content[:whole].view(np.uint64).reshape(-1, _ROW)
    return tuple(zlib.crc32(each.data) for each in (rows.sum(0), rows.sum(1), content[whole:]))


def origin(adapter: Adapter, device: str, settings: dict) -> Origin:
    """Of the call that is being made now."""
    line, own_line = calling_lines(adapter)
    python = sys.version.split()[0]
    return Origin(adapter.name, adapter.version, device, line, own_line, python, os.getpid(), settings)


def calling_lines(adapter: Adapter, frame: Any = None) -> tuple[str, str]:
    """The innermost running line outside the framework, and the innermost one outside all packages."""
    lines: list[str] = []
    frame = frame or sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if sources.is_outside(adapter, file) or file == "<string>":
            is_own = "-packages" not in file and not file.startswith(_LIBRARY)
            if is_own or not lines:
                lines.append(sources.source(file, frame.f_lineno))
            if is_own:
                return lines[0], lines[-1]
        frame = frame.f_back
    return (lines[0], "") if lines else ("", "")


def running_frames() -> list:
    """The running frames, from the innermost."""
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back  # type: ignore[assignment]
    return frames


def hide_own_frames(error: BaseException) -> None:
    """So that the traceback which the program prints is the one that it prints without the recorder."""
    kept, entry = [], error.__traceback__
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(_WORKER):
            kept.append(entry)
        entry = entry.tb_next
    for outer, inner in zip(kept, [*kept[1:], None]):
        outer.tb_next = inner
    error.__traceback__ = kept[0] if kept else None
