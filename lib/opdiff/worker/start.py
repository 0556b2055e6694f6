"""The script that starts a worker. It loads this folder as a package, without the rest of opdiff."""

import fcntl
import importlib
import importlib.util
import os
import resource
import signal
import sys


def die_with_parent(lifeline: int) -> None:
    """The kernel kills this process group when the parent's end of the pipe closes, even mid-kernel."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(adapter: str, file: str, device: str, role: str, control: str, lifeline: str) -> None:
    """`role` says who imports the framework: the "child", the "supervisor", or a process that is "shared".

    A shared process gets a listening socket as its `control`, and its forks are the supervisors.
    """
    die_with_parent(int(lifeline))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = importlib.util.spec_from_file_location("opdiff_worker", os.path.join(folder, "__init__.py"))
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    server = importlib.import_module("opdiff_worker.server")
    if role != "child":
        server.import_once(adapter, file, device, role == "shared")
    own_control = int(control)
    if role == "shared":
        own_control, own_lifeline = importlib.import_module("opdiff_worker.forks").serve(own_control)
        die_with_parent(own_lifeline)
    server.supervise(adapter, file, device, own_control)


if __name__ == "__main__":
    main(*sys.argv[1:])
