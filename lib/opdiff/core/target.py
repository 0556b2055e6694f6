"""Where a case runs: a build of a framework, a route and a device."""

import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True)
class Target:
    framework: str
    release: str | None = None
    python: str | None = None
    route: str = "eager"
    runtime_release: str | None = None
    device: str = "cpu"
    typed: str = field(default="", compare=False)
    call: str = ""  # which of a case's two named calls it runs; empty where the case has one

    def __str__(self) -> str:
        if self.typed:
            return self.typed
        text = self.framework
        if self.release:
            text += f"=={self.release}"
        elif self.python:
            text += f"@{self.python}"
        if self.route != "eager":
            text += f":{self.route}"
        if self.runtime_release:
            text += f"=={self.runtime_release}"
        if self.device != "cpu":
            text += f":{self.device}"
        return f"{text}#{self.call}" if self.call else text

    def calling(self, name: str) -> "Target":
        """The same build, route and device, running the case's call of this name."""
        typed = f"{self.typed}#{name}" if self.typed and not self.call else ""
        return replace(self, call=name, typed=typed)

    def via(self, route: str) -> "Target":
        """The same build and device on another route."""
        return replace(self, route=route, runtime_release=None, typed="")

    def on(self, device: str) -> "Target":
        return replace(self, device=device, typed="")

    @property
    def gpu_index(self) -> int | None:
        return None if self.device == "cpu" else int(self.device[3:] or 0)

    @property
    def interpreter(self) -> Path | None:
        """The user's own Python. Links are kept: following one would leave its virtual environment."""
        if self.python is None:
            return None
        path = os.path.expanduser(self.python)
        return Path(shutil.which(path) or path).absolute()


REFERENCE = Target("reference")
