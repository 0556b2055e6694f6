"""The warm workers of this process."""

import atexit
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, as_completed
from typing import TypeVar

from ..core import progress
from .launch import Launch
from .process import Worker

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_WARM_LIMIT = 10  # each holds a few hundred megabytes
_workers: dict[tuple[Launch, int], Worker] = {}  # the most recently used comes last
_lock = threading.Lock()


def worker(launch: Launch, seat: int = 0) -> Worker:
    """Another seat is another process of the same build."""
    with _lock:
        chosen = _workers.pop((launch, seat), None) or Worker(launch)
        _workers[launch, seat] = chosen
        others = [each for each in _workers.values() if each.running and each is not chosen]
    for spare in others[: max(0, len(others) + 1 - _WARM_LIMIT)]:
        if spare.lock.acquire(blocking=False):
            spare.stop()
            spare.lock.release()
    return chosen


@atexit.register
def stop_all() -> None:
    for each in list(_workers.values()):
        each.kill()
    for each in list(_workers.values()):
        if each.lock.acquire(timeout=1):  # its holder may be in a long build
            each.stop()
            each.lock.release()


def _disown_all() -> None:
    global _lock
    _lock = threading.Lock()  # a thread that the fork lacks may have held it
    for each in _workers.values():
        each.disown()


os.register_at_fork(after_in_child=_disown_all)


def side_by_side(
    task: Callable[[Item], Answer], items: Iterable[Item], jobs: int = 4, noun: str = "runs"
) -> list[Answer]:
    """Like map. Unlike an executor's threads, these don't hold up the exit after Ctrl-C.

    `noun` names the items in a notebook's line of progress.
    """
    work = [(item, Future[Answer]()) for item in items]
    pending = iter(work)

    def take_turns() -> None:
        for item, future in pending:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task(item))
                except BaseException as error:
                    future.set_exception(error)

    for _ in range(min(jobs, len(work))):
        threading.Thread(target=take_turns, daemon=True).start()
    try:
        with progress.counting(len(work), noun) as count:
            for future in as_completed(future for _, future in work):
                future.result()  # a failure does not wait for the items before it
                count.done += 1
        return [future.result() for _, future in work]
    except BaseException as error:
        for _, future in work:
            future.cancel()
        if isinstance(error, KeyboardInterrupt):
            stop_all()
        raise
