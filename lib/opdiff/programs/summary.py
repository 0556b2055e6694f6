"""What the user is told when a recording has been written. It reads no tensor, and imports no NumPy."""

import json
import os
from collections import Counter
from pathlib import Path

from ..core import words
from ..worker.recording import stream
from ..worker.recording.stream import State

NO_MODEL = (
    "the program ran no model of PyTorch, Paddle, ONNX Runtime or OpenVINO "
    "(the recorder does not see into a compiled function, or into Python with -E, -I or -S)"
)
STOPPED = {
    State.FULL: "the recording reached its size limit, and stops there; raise it with --size-limit",
    State.UNWRITABLE: "the recording could not be written any further, as on a full disk, and stops there",
}
_UNITS = ("bytes", "kB", "MB", "GB", "TB")


def closing_lines(path: Path, label: str) -> list[str]:
    try:
        with path.open("rb") as file:
            state, size = stream.header(file)
            calls, lacking = Counter[str](), []
            for frame in stream.frames(file, size):
                # An event begins with its kind, and most are long traces.
                start = os.pread(file.fileno(), 16, frame.start) if frame.kind == stream.EVENT else b""
                if start in (b'{"kind": "begun"', b'{"kind": "lacks"'):
                    event = json.loads(os.pread(file.fileno(), frame.size, frame.start))
                    calls.update([event["call"]["items"][0]] if "call" in event else [])
                    lacking += [f"not recorded: {event['what']}: {event['why']}"] if "why" in event else []
    except (OSError, stream.Damaged):
        return [f"opdiff: {label} is gone: the program has moved or replaced it"]
    lines = [*dict.fromkeys(lacking), *([STOPPED[state]] if state else [])]
    if calls or state:
        held = f"{words.count(calls.total(), 'call')} of {words.count(len(calls), 'model')}"
        lines.append(f"wrote {label} ({_size(size)}, {held}). It holds the program's weights and data")
    else:
        lines.append(f"{label} holds nothing: {NO_MODEL}" if not lacking else f"{label} holds nothing")
    return [f"opdiff: {line}" for line in lines]


def _size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, len(_UNITS) - 1)
    return f"{size / 1000**power:.3g} {_UNITS[power]}"
