"""A process that has imported a framework, and forks a supervisor for each opdiff process that asks."""

from __future__ import annotations

import array
import os
import select
import signal
import socket
import tempfile

from . import wire

_IDLE_SECONDS = 5  # without a fork, after which its memory is given back. The next notebook starts sooner
_DESCRIPTORS = 3  # a control socket, a lifeline and a log


def serve(listening: int) -> tuple[int, int]:
    """Returns only in a fork, with the descriptors of its control socket and its lifeline."""
    listener = socket.socket(fileno=listening)
    forks: dict[socket.socket, int] = {}
    while True:
        ready, _, _ = select.select([listener, *forks], [], [], None if forks else _IDLE_SECONDS)
        if not ready:
            os._exit(0)
        for connection in ready:
            if connection is not listener:  # its owner has done with the fork
                os.kill(forks[connection], signal.SIGKILL)
                os.waitpid(forks.pop(connection), 0)
                connection.close()
        if listener not in ready:
            continue
        connection, _ = listener.accept()
        try:
            descriptors, folder = _request(connection)
        except (EOFError, OSError):  # its sender has gone
            connection.close()
            continue
        child = os.fork()
        if not child:
            for inherited in (listener, *forks):
                inherited.close()
            return _settle(connection, folder, *descriptors)
        forks[connection] = child
        for descriptor in descriptors:
            os.close(descriptor)


def _request(connection: socket.socket) -> tuple[list[int], str]:
    descriptors = array.array("i")
    _, ancillary, _, _ = connection.recvmsg(1, socket.CMSG_LEN(_DESCRIPTORS * descriptors.itemsize))
    for _, _, data in ancillary:
        descriptors.frombytes(data)
    return list(descriptors), wire.receive(connection)


def _settle(connection: socket.socket, folder: str, control: int, lifeline: int, log: int) -> tuple[int, int]:
    """Becomes what a worker is that was started for its owner alone."""
    os.setsid()
    os.dup2(log, 2)
    os.close(log)
    os.chdir(folder)
    os.environ["TMPDIR"], tempfile.tempdir = folder, None
    with connection:
        wire.send(connection, os.getpid())
    return control, lifeline
