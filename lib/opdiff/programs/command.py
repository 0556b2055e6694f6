"""Run a command under the recorder, so that it gets and gives all that it would without opdiff."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..worker.recording import stream
from . import starting

_PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_SET_PARENT_DEATH_SIGNAL = 1  # of prctl
_GROUP_DELAY = 0.02  # seconds within which a signal to a group has reached all of it


def run(command: Sequence[str], out: Path, calls: int, size_limit: int) -> int:
    """Returns the command's exit code, or the negative number of the signal that killed it."""
    if not command:
        raise InputError("give the command after --, as in: opdiff record --out a.opdiff -- python infer.py")
    if not shutil.which(command[0]):
        hint = f"; did you mean: python {command[0]}" if command[0].endswith(".py") else ""
        raise InputError(f"{command[0]}: no such command{hint}")
    variables = starting.create(out, calls, size_limit)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    libc = ctypes.CDLL(None)

    def prepare_child() -> None:
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # the one signal that cannot be passed on
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    witness = _GroupWitness()
    try:
        child = subprocess.Popen(
            command, env=os.environ | variables, close_fds=False, preexec_fn=prepare_child
        )
        while child.poll() is None:
            number = signal.sigwait({*_PASSED_ON, signal.SIGCHLD})
            if number != signal.SIGCHLD and not witness.has_got(number):
                child.send_signal(number)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None
    finally:
        witness.close()
        while signal.sigtimedwait(_PASSED_ON, 0):  # they were meant for the command, which has had them
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with suppress(stream.RecordingClosed):
        ending = {"kind": "ended", "code": child.returncode}
        stream.Writer(str(out), size_limit).add_event(json.dumps(ending).encode())
    return child.returncode


class _GroupWitness:
    """A process that only sits in our group. A signal that it gets too, such as Ctrl-C, went to the whole
    group, and so to the command, which must not get it twice.
    """

    def __init__(self) -> None:
        questions, self._asking = os.pipe()
        self._answers, answering = os.pipe()
        self._process = os.fork()
        if not self._process:
            os.close(self._asking)
            while number := os.read(questions, 1):
                os.write(answering, b"y" if signal.sigtimedwait([number[0]], _GROUP_DELAY) else b"n")
            os._exit(0)
        os.close(questions)
        os.close(answering)

    def has_got(self, number: int) -> bool:
        with suppress(BrokenPipeError):
            os.write(self._asking, bytes([number]))
        return os.read(self._answers, 1) == b"y"

    def close(self) -> None:
        os.close(self._asking)
        os.close(self._answers)
        os.waitpid(self._process, 0)
