"""The worker's two processes: a supervisor that imports the framework once, and a child that takes calls.

A child is a fork, so a fresh one, after a crash or to confirm a fault, costs no second import.
"""

from __future__ import annotations

import array
import gc
import importlib
import os
import socket
import sys
import tempfile
from functools import partial
from typing import IO, Callable

from . import adapters, crashes, failures, gpu, wire
from .adapters.base import Adapter
from .job import Job


def import_once(name: str, file: str, device: str, is_shared: bool) -> None:
    """Imports the framework before any fork, with the tasks that nearly every child runs."""
    gc.disable()  # an import makes little garbage, so looking for it is wasted time
    adapter = adapters.load(name, file, device)
    adapter.preload()
    if is_shared:
        adapter.preload_routes()
    for task in ("steps", "slopes"):
        importlib.import_module(f"{__package__}.{task}")
    gc.freeze()  # a collection in a child would touch, and so copy, every page that it shares
    gc.enable()


def supervise(name: str, file: str, device: str, control_descriptor: int) -> None:
    """`name` and `file` are the adapter's."""
    load = partial(adapters.load, name, file, device)
    control = socket.socket(fileno=control_descriptor)
    control.set_inheritable(False)
    while True:
        _, ancillary, _, _ = control.recvmsg(1, socket.CMSG_LEN(4))
        if not ancillary:
            return
        channel = socket.socket(fileno=array.array("i", ancillary[0][2])[0])
        with channel, tempfile.TemporaryFile(buffering=0) as report:
            channel.set_inheritable(False)
            child = os.fork()
            if not child:
                control.close()
                _serve_and_exit(load, channel, report)
            ending = crashes.wait_for(child, report)
            channel.shutdown(socket.SHUT_RDWR)  # a process that the call started may still hold it open
        wire.send(control, ending)


def _serve_and_exit(load: Callable[[], Adapter], channel: socket.socket, report: IO[bytes]) -> None:
    try:
        adapter = load()
        settings = adapter.start()
        if adapter.on_gpu:
            gpu.probe(adapter)
        crashes.record_into(report)
        python = "{}.{}".format(*sys.version_info)
        wire.send(channel, [adapter.version, python, settings, adapter.environment()])
        while True:
            for request in wire.receive(channel):
                _reply(channel, adapter, *request)
    except EOFError:
        os._exit(0)
    except BaseException as error:
        print(failures.describe(error), file=sys.stderr, flush=True)  # opdiff quotes the last line
    finally:
        os._exit(1)


def _reply(channel: socket.socket, adapter: Adapter, task: str, job: list, arguments: dict) -> None:
    module, _, name = task.rpartition(".")
    own_id = os.getpid()

    def send(reply: dict) -> None:
        if os.getpid() != own_id:  # the call forked, and a second answer would be taken for the next call's
            os._exit(int(reply["status"] != "ok"))
        reply = gpu.checked(adapter, reply) if adapter.on_gpu else reply
        wire.send(channel, reply)
        if reply.get("spent"):
            os._exit(0)

    try:
        function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        send({"status": "ok", "value": function(adapter, Job(*job), **arguments)})
    except (Exception, SystemExit) as error:
        if os.getpid() != own_id and isinstance(error, SystemExit):
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        is_refusal = isinstance(error, failures.Unsupported)
        status = "unsupported" if is_refusal or failures.is_lacking(error) else "error"
        failure = {"status": status, "detail": failures.describe(error), "raised": not is_refusal}
    else:
        return
    send(failure)  # only now is the traceback gone, and the tensors that it held
