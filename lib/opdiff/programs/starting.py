"""Start a recording: create its file, and tell the program's processes about it."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..core import defaults, files
from ..core.errors import InputError
from ..core.sizes import parse_size
from ..worker.recording import imports, stream
from .summary import closing_lines

_LEAST_SIZE = 1 << 10  # bytes. A smaller file could not even say that it is full


def create(path: Path, calls: int, size_limit: int) -> dict[str, str]:
    """Returns the environment variables with which a program is recorded into it."""
    if not isinstance(calls, int) or calls < 1:
        raise InputError(f"--calls must be 1 or more, and is {calls!r}")
    if size_limit < _LEAST_SIZE:
        raise InputError(f"a size limit of {size_limit:,} bytes leaves no room for a recording")
    if imports.VARIABLE in os.environ:
        raise InputError("this program is being recorded already")
    files.require_folder(path.parent)
    with files.writing(path):
        if os.path.lexists(path):
            if not path.is_file() or (path.stat().st_size and not stream.is_recording(path)):
                raise InputError(f"{path}: exists, and is no recording; name another file")
            path.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        stream.create(str(path))
    stream.Writer(str(path), size_limit).add_event(json.dumps({"kind": "started", "calls": calls}).encode())
    search_path = [imports.STARTUP, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        imports.VARIABLE: json.dumps([str(path.absolute()), calls, size_limit]),
        "PYTHONPATH": os.pathsep.join(search_path),
    }


@contextmanager
def record(
    path: str | os.PathLike[str],
    calls: int = defaults.RECORDED_CALLS,
    size_limit: int | str = defaults.RECORDING_SIZE,
) -> Iterator[Path]:
    """Record the models that run within this block, and in the processes that it starts."""
    out, limit = Path(path).expanduser().absolute(), parse_size(size_limit)
    variables = create(out, calls, limit)
    watcher = imports.ImportWatcher(str(out), calls, limit)
    try:
        with _environment(variables):
            watcher.start()
            yield out
    finally:
        watcher.stop()
        print(*closing_lines(out, os.fspath(path)), sep="\n", file=sys.stderr)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
