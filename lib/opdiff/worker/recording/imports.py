"""Install the hooks of each framework as soon as the program has imported it.

Until then nothing heavy is imported: a program may set NumPy's threads up first, or never use a framework.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .stream import RecordingClosed, Writer

if TYPE_CHECKING:
    from .recorder import Recorder

VARIABLE = "OPDIFF_RECORD"  # holds the settings as JSON, for a recorded program and its children
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

# For each framework's module: its adapter, and the functions here that install its hooks.
_HOOKS = {
    "torch": ("torch", ("layers.install",)),
    "paddle": ("paddle", ("layers.install", "runtimes.install_paddle")),
    "onnxruntime": ("onnx", ("runtimes.install_onnxruntime",)),
    "openvino": ("openvino", ("runtimes.install_openvino",)),
}


class ImportWatcher:
    """A finder that finds nothing itself. It only has a framework's own loader tell it when it is done."""

    def __init__(self, path: str, calls: int, size_limit: int) -> None:
        self.settings = path, calls, size_limit
        self._recorder: Recorder | None = None
        self._hooked: set[str] = set()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in _HOOKS:
            if sys.modules.get(name):
                self._hook(name)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self._recorder:
            self._recorder.stop()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS or name in self._hooked:
            return None
        finders = (each for each in sys.meta_path if not isinstance(each, ImportWatcher))
        specs = (each.find_spec(name, path, target) for each in finders if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.origin and hasattr(spec.loader, "exec_module"):
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_and_hook(module: Any) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                if self in sys.meta_path:
                    self._hook(name)

            loader.exec_module = execute_and_hook
        return spec

    def _hook(self, name: str) -> None:
        self._hooked.add(name)
        adapter_name, installers = _HOOKS[name]
        try:
            if not self._recorder:
                self._recorder = importlib.import_module(".recorder", __package__).Recorder(*self.settings)
            adapter = importlib.import_module(f"..adapters.{adapter_name}", __package__).ADAPTER()
            for installer in installers:
                module, _, function = installer.partition(".")
                getattr(importlib.import_module(f".{module}", __package__), function)(self._recorder, adapter)
        except Exception as error:  # such as a missing NumPy, so the recorder cannot say it
            why = f"the recorder could not start: {type(error).__name__}: {error}"
            event = {"kind": "lacks", "what": f"the models of {name}", "why": why}
            with suppress(RecordingClosed):
                Writer(self.settings[0], self.settings[2]).add_event(json.dumps(event).encode())


def start_from_environment() -> None:
    if settings := os.environ.get(VARIABLE):
        ImportWatcher(*json.loads(settings)).start()
