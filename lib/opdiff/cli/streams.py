"""A stdout and a stderr that never raise, so that a command still writes its files when nobody is reading."""

import io
import os
import sys
from typing import Any, TextIO


class Forgiving(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


def install() -> Forgiving:
    """Replace both streams. The file under stdout is returned, since it records a write that failed."""
    output, sys.stdout = _wrapped(sys.stdout)
    _, sys.stderr = _wrapped(sys.stderr)
    return output


def _wrapped(stream: TextIO | None) -> tuple[Forgiving, TextIO]:
    raw = Forgiving(stream.fileno(), "w", closefd=False) if stream else Forgiving(os.devnull, "w")
    encoding = stream.encoding if stream else None
    return raw, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
