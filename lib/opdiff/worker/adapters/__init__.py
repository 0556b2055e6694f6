"""What is particular to each framework and runtime, seen from inside its own process."""

from __future__ import annotations

import importlib.util
import sys

from .base import Adapter


def load(name: str, file: str, device: str = "cpu") -> Adapter:
    """The `ADAPTER` class of a file, made for a device.

    The file becomes a module of this package wherever it lies. So one that comes from outside opdiff can
    write `from .base import Adapter` too, in an environment that has no opdiff.
    """
    module = f"{__name__}.{name}"
    if module not in sys.modules:
        spec = importlib.util.spec_from_file_location(module, file)
        assert spec and spec.loader
        loaded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        sys.modules[module] = loaded
    return sys.modules[module].ADAPTER(device)
