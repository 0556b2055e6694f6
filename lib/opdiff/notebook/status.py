"""The line at the top of a cell's output: its progress while it runs, and later a warning if it is stale."""

import contextvars
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from html import escape
from textwrap import shorten
from types import FrameType
from typing import Any

from IPython.display import DisplayHandle

from ..core import progress, syntax

_QUIET_SECONDS = 1.5  # a cell that ends sooner shows no progress
_TICK_SECONDS = 0.5
_LONGEST_STATEMENT = 70  # characters
_PROGRESS = '<div class="opdiff-progress" style="opacity: .75; font-size: 12.5px">{}</div>'
# What stands under the warning fades, and its widgets take no clicks.
_WARNING = """<div class="opdiff-stale" role="alert"
 style="background: #fdf0c8; color: #6b4e00; padding: 6px 12px; font-weight: 600">{}</div>
<style>.jp-OutputArea-child:has(.opdiff-stale) ~ * {{ opacity: .35; pointer-events: none; }}</style>"""


class StatusLine:
    """It starts empty, so that it has a place above whatever the cell shows."""

    def __init__(self) -> None:
        self._handle, self._text = DisplayHandle(), ""
        self._handle.display({"text/plain": "", "text/html": ""}, raw=True)

    def warn(self, text: str) -> None:
        """An empty text takes the warning away."""
        self._show(text, _WARNING)

    @contextmanager
    def showing_progress(self, source: str, namespace: dict[str, Any]) -> Iterator[None]:
        """Shows which statement of this source is running, and the counts of the work inside it."""
        started, done, thread = time.monotonic(), threading.Event(), threading.get_ident()
        statements = _statements(source)

        def tick() -> None:
            step = ""
            while not done.wait(_TICK_SECONDS):
                if (seconds := time.monotonic() - started) >= _QUIET_SECONDS:
                    step = _step(statements, sys._current_frames().get(thread), namespace) or step
                    parts = [f"Running for {seconds:.0f} s", *under_way(), step]
                    self._show(" · ".join(filter(None, parts)), _PROGRESS)

        with progress.watching() as under_way:
            # The context tells the kernel which cell a message belongs to.
            ticker = threading.Thread(target=contextvars.copy_context().run, args=[tick], daemon=True)
            ticker.start()
            try:
                yield
            finally:
                done.set()
                ticker.join()
                self._show("", _PROGRESS)

    def _show(self, text: str, markup: str) -> None:
        if text != self._text:
            self._text = text
            self._handle.update(
                {"text/plain": text, "text/html": text and markup.format(escape(text))}, raw=True
            )


def _statements(source: str) -> list[tuple[int, str]]:
    """The last line of each top-level statement, and its text."""
    with suppress(SyntaxError, ValueError, RecursionError):
        lines = source.split("\n")
        return [
            (each.end_lineno or each.lineno, " ".join(lines[each.lineno - 1 : each.end_lineno]))
            for each in syntax.parse(source).body
        ]
    return []


def _step(statements: list[tuple[int, str]], frame: FrameType | None, namespace: dict[str, Any]) -> str:
    line = 0
    while frame:
        if frame.f_globals is namespace and frame.f_code.co_name == "<module>":
            line = frame.f_lineno or 0
        frame = frame.f_back
    for number, (last_line, text) in enumerate(statements, 1):
        if 0 < line <= last_line:
            return f"step {number} of {len(statements)}: {shorten(text, _LONGEST_STATEMENT, placeholder='…')}"
    return ""
