"""One worker process: start it, hand it requests, and turn its death into a reply."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from .. import worker
from ..core.dtypes import BFLOAT16
from ..core.errors import Unavailable
from ..core.vocabulary import Status
from ..worker import wire
from ..worker.job import Job
from . import frames, index, scratch, setbacks, sharing
from .launch import Launch

_START_UP_SECONDS = 300
_RELEASE_SECONDS = 0.5
_EXPORTS_PER_CHILD = 50  # the frameworks keep something of each
_SMALL_EXPORTS_PER_CHILD = 200  # of opdiff's own cases; an exporter takes seconds to import again


class About(NamedTuple):
    """What a worker reports when it starts."""

    version: str
    python: str
    settings: dict[str, Any]  # of its device
    environment: dict[str, str]


class WorkerRequest(NamedTuple):
    task: str  # a function in worker/, such as "steps.run". It gets the adapter, the job and the arguments
    job: Job
    arguments: dict[str, Any]


class Reply(NamedTuple):
    status: Status
    detail: str = ""
    signal: str | None = None
    value: Any = None  # what the task returned
    raised: bool = False  # the framework did, as against a refusal of opdiff's own
    frames: tuple[str, ...] = ()
    spent: bool = False  # its process can no longer use the GPU, and has ended
    has_exited: bool = False  # the call ended its process, without a signal


class Worker:
    """Starts on first use, and again after it has died or been stopped."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.lock = threading.RLock()
        self._about = About("", "", {}, {})
        self._key: object = None  # of the calls that the child has run
        self._exports: set[str] = set()  # the paths of the models that the child has worked on
        self._resources = ExitStack()
        self._process: subprocess.Popen[bytes] | sharing.Fork | None = None
        self._channel: socket.socket | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def about(self) -> About:
        with self.lock:
            self._connect()
            return self._about

    def ask(self, requests: Sequence[WorkerRequest], timeout: float, key: object = None) -> list[Reply]:
        """One reply per request. A request that kills the worker costs only itself.

        `key` is as in `isolation`.
        """
        replies: list[Reply] = []
        most_exports = _SMALL_EXPORTS_PER_CHILD if key is None else _EXPORTS_PER_CHILD
        with self.lock:
            if self._key not in (None, key) or len(self._exports) > most_exports:
                self.refresh()
            while len(replies) < len(requests):
                channel = self._connect()
                self._key = key
                self._exports.update(filter(None, [requests[0].job.path]))
                try:
                    channel.settimeout(_START_UP_SECONDS)
                    wire.send(channel, requests[len(replies) :])
                    channel.settimeout(timeout)
                    while len(replies) < len(requests) and self._channel:
                        replies.append(Reply(**wire.receive(channel, BFLOAT16)))
                        if replies[-1].spent:
                            self._end_child()
                except TimeoutError:
                    self.stop()
                    replies.append(Reply("timeout", f"no answer within {timeout:g} s"))
                except (EOFError, ConnectionError):
                    replies.append(self._post_mortem())
                except BaseException:
                    self.stop()
                    raise
        return replies

    def refresh(self) -> None:
        """The next request meets a process that has run nothing."""
        with self.lock:
            if self._channel:
                self._end_child()

    def release(self, key: object) -> None:
        """End the process that has run the calls with this key, also if it is still at work on one."""
        if self.lock.acquire(timeout=_RELEASE_SECONDS):
            try:
                if self._key is key:
                    self.refresh()
            finally:
                self.lock.release()
        elif self._key is key:
            self.kill()

    def kill(self) -> None:
        """Safe from any thread: whoever is waiting for a reply sees a crash."""
        if process := self._process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        with self.lock:
            if self._process:
                self._process.wait()
            if self._channel:
                self._channel.close()
            self._process = self._channel = None
            self._resources.close()

    def disown(self) -> None:
        """In a fork of opdiff's process. The worker is the parent's, and must notice the parent's end."""
        for end in (self._channel, *((self._control, self._lifeline) if self._process else ())):
            if end:
                end.close()
        self._process = self._channel = None
        self._resources, self.lock = ExitStack(), threading.RLock()

    def _connect(self) -> socket.socket:
        if self._process and (self._process.poll() is not None or self._died_idle()):
            self.stop()
        if self._channel:
            return self._channel
        # A build that has no code for the card takes seconds to find that out.
        is_untried = self.launch.gpu and not self._about.version
        with setbacks.remembered(self.launch) if is_untried else nullcontext():
            return self._new_child()

    def _new_child(self) -> socket.socket:
        try:
            if not self._process:
                self._start()
            self._key, self._exports = None, set()
            self._channel, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            self._channel.settimeout(_START_UP_SECONDS)
            about = About(*wire.receive(self._channel))
            self.launch.require_release(about.version)
            self._about = about
            self._log.truncate(self._log.seek(0))  # the child writes at this same offset
            return self._channel
        except (EOFError, OSError) as error:
            cause = (self._process and self._last_words()) or str(error) or "it died without a word"
            self.stop()
            raise Unavailable(
                f"{self.launch.adapter} does not start{self.launch.whereabouts}: {cause}"
            ) from None
        except BaseException:
            self.stop()
            raise

    def _died_idle(self) -> bool:
        """A death between two calls must not be laid at the next one's door."""
        if not self._channel:
            return False
        self._channel.setblocking(False)
        with suppress(BlockingIOError):
            self._channel.recv(1, socket.MSG_PEEK)
            return True
        return False

    def _start(self) -> None:
        keep = self._resources
        folder = keep.enter_context(scratch.folder())
        python, variables, lease = self.launch.prepare(folder)
        if lease:
            keep.enter_context(lease)
        self._log = keep.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        keep.enter_context(self._control).settimeout(10)
        lifeline, held = os.pipe()
        self._lifeline = keep.enter_context(open(held, "wb", buffering=0))  # noqa: SIM115
        descriptors = [theirs.fileno(), lifeline]
        with theirs, open(lifeline):
            role = "supervisor" if self.launch.imports_once else "child"
            self._process = self._forked(folder, descriptors) or self._spawn(
                python, variables, folder, role, descriptors
            )

    def _forked(self, folder: Path, descriptors: list[int]) -> sharing.Fork | None:
        """A fork of the process that has imported this build for all who share their imports."""
        if not (self.launch.imports_once and (shared := sharing.folder())):
            return None
        python, variables, lease = self.launch.prepare(shared.resolve())

        def start(*own: int) -> None:
            # A thread reaps it, since it may outlive this worker.
            process = self._spawn(python, variables, shared, "shared", own)
            threading.Thread(target=process.wait, daemon=True).start()

        identity = python, self.launch.adapter, sorted(variables.items())
        with lease or nullcontext():
            handed = [*descriptors, self._log.fileno()]
            return sharing.fork(shared, identity, start, folder, handed, _START_UP_SECONDS)

    def _spawn(
        self, python: Path, variables: dict[str, str], folder: Path, role: str, descriptors: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        script, device = Path(worker.__file__).with_name("start.py"), "gpu" if self.launch.gpu else "cpu"
        return subprocess.Popen(
            [
                python,
                script,
                self.launch.adapter,
                self.launch.adapter_file,
                device,
                role,
                *map(str, descriptors),
            ],
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if role == "shared" else self._log,
            pass_fds=descriptors,
            start_new_session=True,
        )

    def _end_child(self) -> tuple[int, list[str]]:
        """Its exit code, negative for a signal, and the symbols on its stack."""
        assert self._channel
        self._channel.close()
        self._channel = None
        try:
            return wire.receive(self._control)
        except (EOFError, OSError):  # the supervisor has gone too
            self.stop()
            return -signal.SIGKILL, []

    def _post_mortem(self) -> Reply:
        words = self._last_words()
        code, symbols = self._end_child()
        if code >= 0:
            return Reply("error", f"the process exited with code {code}. {words}".strip(), has_exited=True)
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        hint = {"SIGKILL": ", perhaps for lack of memory", "SIGABRT": words and f": {words}"}.get(name, "")
        return Reply("crash", f"killed by {name}{hint}", name, frames=frames.readable(symbols))

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4096))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return index.redact(lines[-1].strip())[:300] if lines else ""
