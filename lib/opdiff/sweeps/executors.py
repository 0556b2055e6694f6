"""Where a sweep's tasks run: in this process, in several, or on a Dask cluster."""

import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from ..core import progress
from ..core.errors import InputError
from ..core.target import Target
from ..execution import gpu_claims, pool
from .tasks import Options

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_ATTEMPTS = 3
_MOST_JOBS, _CASES_PER_JOB, _BYTES_PER_WORKER = 8, 2000, 2**30  # unless the user says how many
_one_at_a_time = threading.Lock()  # a Dask worker's threads share its framework workers


def perform(task: Callable[[Options, Item], Answer], options: Options, item: Item) -> Answer:
    with _one_at_a_time:
        if {target.device for target in options.targets} - {"cpu"} == {"gpu"}:
            gpu_claims.claim_one()
        return task(options, item)


class InProcess:
    """Does each task in this process."""

    def map(
        self, task: Callable[[Options, Item], Answer], options: Options, items: Iterable[Item]
    ) -> Iterator[tuple[Item, Answer | None]]:
        """Yields each item with its answer, as they finish. The answer is None if it killed its process."""
        return ((item, task(options, item)) for item in items)

    def close(self) -> None:
        pass


class _Remote(InProcess):
    executor: Executor
    lost: type[Exception]

    def size(self) -> int:
        raise NotImplementedError

    def submit(self, *call: Any) -> Future:
        return self.executor.submit(*call)

    def map(
        self, task: Callable[[Options, Item], Answer], options: Options, items: Iterable[Item]
    ) -> Iterator[tuple[Item, Answer | None]]:
        fresh, again = ((item, 1) for item in items), deque[tuple[Item, int]]()
        running: dict[Future, tuple[Item, int]] = {}
        while True:
            # Few tasks are out at once, so memory stays flat. A retry goes alone, to take no other down.
            while not again and len(running) < 2 * self.size() and (entry := next(fresh, None)):
                running[self.submit(perform, task, options, entry[0])] = entry
            if again and not running:
                entry = again.popleft()
                running[self.submit(perform, task, options, entry[0])] = entry
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item, attempt = running.pop(future)
                if not isinstance(future.exception(), self.lost):
                    yield item, future.result()
                elif attempt < _ATTEMPTS:
                    again.append((item, attempt + 1))
                else:
                    yield item, None


class _Processes(_Remote):
    lost = BrokenProcessPool

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._start()

    def _start(self) -> None:
        import loky

        context = loky.backend.get_context("loky")  # unlike "spawn", it does not run the user's script again
        self._lifeline, self._held = context.Pipe(duplex=False)
        self.executor = loky.ProcessPoolExecutor(
            self._jobs, context=context, initializer=_die_with_parent, initargs=(self._lifeline,)
        )

    def size(self) -> int:
        return self._jobs

    def submit(self, *call: Any) -> Future:
        try:
            return self.executor.submit(*call)
        except BrokenProcessPool:
            self.close()
            self._start()
            return self.executor.submit(*call)

    def close(self) -> None:
        self._held.close()
        self.executor.shutdown()
        self._lifeline.close()


def _die_with_parent(lifeline: Any) -> None:
    def watch() -> None:
        lifeline.poll(None)  # nothing is ever sent: this returns when the other end closes
        pool.stop_all()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class _Cluster(_Remote):
    """Runs tasks on a Dask cluster, which itself gives a lost worker's tasks to another."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
            from distributed.comm import get_address_host
        except ImportError:
            raise InputError("--scheduler needs Dask: install opdiff[dask]") from None
        try:
            get_address_host(address)  # a Client would take 20 s to give up on a malformed one
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"scheduler {address!r}: no Dask scheduler answers there: {error}") from None
        self.lost, self.executor = KilledWorker, self._client.get_executor(pure=False)
        self._address = address
        for name in ("client", "batched", "core"):  # these tell of a lost scheduler in tracebacks
            logging.getLogger(f"distributed.{name}").setLevel(logging.CRITICAL)
        with self._connected():
            if not self._client.nthreads():
                progress.say(f"Waiting for a Dask worker to join {address}")

    def map(
        self, task: Callable[[Options, Item], Answer], options: Options, items: Iterable[Item]
    ) -> Iterator[tuple[Item, Answer | None]]:
        with self._connected():
            yield from super().map(task, options, items)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        from distributed.comm import CommClosedError

        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
                raise
            raise InputError(
                f"scheduler {self._address!r}: it stopped answering. The cases so far are kept; "
                "repeat the command to resume"
            ) from None

    def size(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def close(self) -> None:
        self._client.close()


def default_jobs(targets: Sequence[Target], cases: int) -> int:
    """Gives a job to each core, as far as there is work to pay for starting them and memory to hold them."""
    if any(target.device != "cpu" for target in targets) or cases < 2 * _CASES_PER_JOB:
        return 1
    import loky  # a machine that only runs `make test-gpu` has neither
    import psutil

    fitting = psutil.virtual_memory().available // (_BYTES_PER_WORKER * len(targets))
    return max(1, min(loky.cpu_count(), _MOST_JOBS, fitting, cases // _CASES_PER_JOB))


@contextmanager
def started(jobs: int, scheduler: str | None) -> Iterator[InProcess]:
    with closing(_executor(jobs, scheduler)) as executor:
        yield executor


def _executor(jobs: int, scheduler: str | None) -> InProcess:
    if scheduler:
        return _Cluster(scheduler)
    return _Processes(jobs) if jobs > 1 else InProcess()
