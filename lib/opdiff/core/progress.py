"""How long work is going: lines on stderr, or one line in place under a notebook's cell."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

# A notebook that runs headless appends its progress to this file, and the command relays it.
RELAY = "OPDIFF_PROGRESS_FILE"
_COUNTER_SECONDS = 2  # between two lines of a counter

# While a display is watching, this holds a description of each piece of work under way, the outermost first.
_under_way: list[Callable[[], str]] | None = None


@dataclass(eq=False)
class Count:
    """How many of a known number of things are done."""

    total: int
    noun: str  # in the plural
    done: int = 0

    def __call__(self) -> str:
        return f"{self.done:,} of {self.total:,} {self.noun}"


def say(message: str) -> None:
    if relay := os.environ.get(RELAY):
        with open(relay, "a", encoding="utf-8") as file:
            file.write(message + "\n")
    else:
        sys.stderr.write(message + "\n")
        sys.stderr.flush()


@contextmanager
def watching() -> Iterator[Callable[[], list[str]]]:
    """Gives a function that describes the work under way. Heartbeats and counters are silent meanwhile."""
    global _under_way
    own: list[Callable[[], str]] = []
    _under_way = own
    try:
        yield lambda: [describe().strip() for describe in list(own)]
    finally:
        _under_way = None


@contextmanager
def _shown(describe: Callable[[], str]) -> Iterator[None]:
    under_way = [] if _under_way is None else _under_way
    under_way.append(describe)
    try:
        yield
    finally:
        under_way.remove(describe)


@contextmanager
def counting(total: int, noun: str) -> Iterator[Count]:
    """A count that only a watching display shows. Those of other threads are details, and are left out."""
    count = Count(total, noun)
    if total > 1 and threading.current_thread() is threading.main_thread():
        with _shown(count):
            yield count
    else:
        yield count


def counted(items: Collection[Item], noun: str) -> Iterator[Item]:
    """Yields the items of a slow loop, so that a notebook's cell shows "3 of 12 settings" meanwhile."""
    with counting(len(items), noun) as count:
        for item in items:
            yield item
            count.done += 1


@contextmanager
def heartbeat(describe: Callable[[], str], seconds: float = 10) -> Iterator[None]:
    """Say how a long step is going until it ends."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(seconds):
            say(describe())

    if _under_way is None:
        threading.Thread(target=beat, daemon=True).start()
    try:
        with _shown(describe):
            yield
    finally:
        done.set()


def counter(verb: str, total: int, noun: str) -> Callable[[int], None]:
    """Gives a function to call with the number of things that have been done since its last call."""
    count, said, under_way = Count(total, noun), time.monotonic(), _under_way

    def describe() -> str:
        return f"{verb} {count()}"

    def advance(more: int) -> None:
        nonlocal said
        count.done += more
        is_due = more and (count.done == total or time.monotonic() > said + _COUNTER_SECONDS)
        if under_way is None and is_due:
            say(describe())
            said = time.monotonic()
        elif under_way and count.done >= total and describe in under_way:
            under_way.remove(describe)

    if under_way is not None and total:
        under_way.append(describe)
    return advance
