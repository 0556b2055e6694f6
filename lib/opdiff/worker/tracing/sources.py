"""Lines of the user's code, as `FILE:LINE`."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from ..adapters.base import Adapter

_WORKER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PLUMBING = (contextlib.__file__, "<frozen", "<string", "<decorator")  # frames between ours and the user's


def is_outside(adapter: Adapter, file: str) -> bool:
    """Whether a file is neither opdiff's nor the framework's, whose ready-made models count as the user's."""
    if file.startswith(os.path.join(adapter.folder, "vision", "models")):
        return True
    return not file.startswith((adapter.folder + os.sep, _WORKER, *_PLUMBING))


def running_line(adapter: Adapter, outermost: Any) -> tuple[str, int] | None:
    """The file and the number of the user's innermost line that is running, inside the frame `outermost`."""
    frame: Any = sys._getframe(1)
    while frame and frame is not outermost:
        if is_outside(adapter, frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def source(file: str, line: int) -> str:
    """The file is named from the current folder, or else from the folder that it was imported from."""
    roots = sorted(filter(None, sys.path), key=len, reverse=True)
    if "-packages" not in file:
        roots.insert(0, os.getcwd())
    short = next((file[len(root) + 1 :] for root in roots if file.startswith(root + os.sep)), file)
    return f"{short}:{line}"
