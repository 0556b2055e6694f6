"""Read a target: FRAMEWORK[==RELEASE | @PYTHON][:ROUTE[==RELEASE]][:DEVICE][#CALL]."""

import os
import re
from collections.abc import Sequence

from packaging.version import Version

from .. import backends
from ..core import words
from ..core.errors import InputError, unknown, within
from ..core.target import REFERENCE, Target
from . import file_runners

_DEVICE = re.compile(r"cpu|gpu\d*")
_CALL = re.compile(r"(.+)#([A-Za-z_]\w*)\s*")
_FILE_RUNNER = re.compile(rf"\s*({'|'.join(file_runners.RECORDS)})\b\s*(.*?)\s*", re.DOTALL)


def parse_target(text: str | Target, for_files: bool = False) -> Target:
    """With `for_files`, a runtime may be a target by itself."""
    if isinstance(text, Target):
        return text
    with within(f"target {text!r}"):
        if not isinstance(text, str):
            raise InputError("expected text such as 'paddle==3.3.1:static'")
        if runner := _FILE_RUNNER.fullmatch(text):
            return _file_runner(runner[1], runner[2], for_files)
        if named := _CALL.fullmatch(text):
            return _parse(named[1]).calling(named[2])
        return _parse(text)


def parse_compared(targets: Sequence[str | Target], for_files: bool = False) -> list[Target]:
    parsed = [] if isinstance(targets, str) else [parse_target(target, for_files) for target in targets]
    if len(parsed) < 2:
        raise InputError("give at least two targets: a baseline, and one to compare with it")
    return parsed


def parse_release(text: str) -> str:
    try:
        return str(Version(text))
    except ValueError:
        raise InputError(f"{text!r} is not a release number such as 3.3.1") from None


def _file_runner(name: str, rest: str, for_files: bool) -> Target:
    record = file_runners.RECORDS[name]
    if not for_files:
        route = record.adapter.stem
        raise InputError(f"it runs only saved models, in 'locate'; to export a call, use 'torch:{route}'")
    is_plain = rest.endswith(f":{file_runners.PLAIN}") and len(record.routes) > 1
    release = rest.rpartition(":")[0] if is_plain else rest
    if release and (not release.startswith("==") or ":" in release):
        raise InputError(f"write it as {name}[==RELEASE]{'[:plain]' if len(record.routes) > 1 else ''}")
    return file_runners.target(name, parse_release(release[2:]) if release else None, is_plain)


def _parse(text: str) -> Target:
    framework, rest = re.split(r"(?=[=@:<>~])|$", text.strip(), maxsplit=1)
    framework = framework.strip()
    record = backends.framework(framework)
    routes = [route.name for route in record.routes]
    if framework == REFERENCE.framework and rest:
        raise InputError(f"{framework!r} takes no release, route or device")

    # Suffixes are read from the right, since a path may hold a colon.
    build, *suffixes = rest.split(":")
    device = suffixes.pop() if suffixes and _DEVICE.fullmatch(suffixes[-1]) else "cpu"
    route, pinned, runtime = "eager", "", ""
    if suffixes and suffixes[-1].partition("==")[0] in routes:
        route, pinned, runtime = suffixes.pop().partition("==")
    if pinned and route not in backends.runtime_routes():
        raise InputError(f"only the routes {words.listing(backends.runtime_routes())} take a release")

    python = ":".join([build[1:], *suffixes]) if build.startswith("@") else None
    is_path = python and (os.path.lexists(os.path.expanduser(python)) or os.sep in "".join(suffixes[-1:]))
    if suffixes and not is_path:
        stray = suffixes[-1].partition("==")[0]
        if stray in routes or _DEVICE.fullmatch(stray):
            raise InputError("give one route, then one device, as in 'paddle:static:gpu'")
        raise unknown(f"{framework} route or device", stray, [*routes, "cpu", "gpu"])
    if python is None and build and not build.startswith("=="):
        raise InputError(f"write a release as '{framework}==RELEASE'")

    if build.startswith("==") and not record.wheels:
        raise InputError(
            f"opdiff cannot install {record.title}, so name its interpreter: '{framework}@PYTHON'"
        )

    release = parse_release(build[2:]) if build.startswith("==") else None
    runtime_release = parse_release(runtime) if pinned else None
    target = Target(framework, release, python, route, runtime_release, device, text)
    if target.interpreter and not (target.interpreter.is_file() and os.access(target.interpreter, os.X_OK)):
        raise InputError(f"{python!r} is not a Python interpreter; give one such as venv/bin/python")
    return target
