"""What came of running one case on one target."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..worker.gpu import FAULTS
from .errors import InputError, unknown
from .target import Target
from .tensors import Name, Tensors
from .vocabulary import Status

_FAULT_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", *FAULTS)
_RAISED = re.compile(r"(\w+):(?: |$)")


@dataclass(frozen=True, eq=False)
class Outcome:
    target: Target
    status: Status
    detail: str = ""
    tensors: Tensors = field(default_factory=dict)
    # What was really used, read back from the framework.
    version: str | None = None
    device: str | None = None
    route: str | None = None
    runtime_version: str | None = None
    signal: str | None = None
    artifacts: Mapping[str, Any] = field(default_factory=dict)  # what the route left behind
    no_gradient: tuple[str, ...] = ()  # the inputs that no gradient reached; theirs are given as zeros
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)  # whose gradients were taken
    environment: Mapping[str, str] = field(default_factory=dict)  # "Python", "NumPy", "wheel", ...
    frames: tuple[str, ...] = ()  # of a crash: the C++ functions on the stack, innermost first
    exception: str | None = None  # the class of what the call raised

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def outputs(self) -> Tensors:
        return {name: y for name, y in self.tensors.items() if not name.is_gradient}

    @property
    def faulted(self) -> bool:
        """Whether the process died of its own doing. A kill for memory is a crash too, but nobody's fault."""
        return self.signal in _FAULT_SIGNALS

    def __getitem__(self, tensor: str) -> np.ndarray:
        if not self.ok:
            raise InputError(f"{self.target} has no tensors: {self.status}: {self.detail}")
        if tensor not in self.tensors:
            raise unknown(f"tensor of {self.target}", tensor, self.tensors)
        return self.tensors[Name(tensor)]


def exception_in(message: str) -> str | None:
    """Reads the class from a framework's error message, which Python spells as "ValueError: …"."""
    found = _RAISED.match(message)
    return found[1] if found else None
