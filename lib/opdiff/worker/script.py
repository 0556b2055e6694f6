"""Run a user's script one statement at a time, and describe its variables after each.

Both frameworks are in this one process, as they are when the user runs it.
"""

from __future__ import annotations

import hashlib
import os
import random
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from . import adapters, failures, nested
from .adapters.base import Adapter
from .job import Job
from .steps import begin
from .tracing import spelling
from .tracing.code import tracing_code
from .tracing.store import Store
from .tracing.tracer import Tracer

PROBE = "__probe__"  # the host wraps the parts of a statement in calls of this
PROGRESS = "progress"  # a file that says where a crash happened: the step, and how many probes it had passed
_LITERAL_LIMIT = 2000  # characters
_GROUP_LIMIT = 1000  # items
_DEEPEST = 4  # levels of lists and dictionaries that are looked into


def packages(adapter: Adapter, job: Job) -> list:
    """Its Python, and where another process of that Python finds this framework."""
    return ["{}.{}".format(*sys.version_info), os.path.dirname(adapter.folder)]


class Describer:
    """Values as plain data. Arrays go into files, named by their digests."""

    def __init__(self, adapters: dict, folder: str) -> None:
        self.adapters, self.folder = adapters, folder
        self.seen: dict = {}  # kept alive, so that no identity is used twice

    def __call__(self, value: Any, depth: int = 0) -> dict:
        self.seen[id(value)] = value
        found = {"kind": "other", "identity": id(value), "framework": self._framework(value)}
        with suppress(Exception):  # such as a tensor without memory
            found.update(self._contents(value, found["framework"], depth))  # type: ignore[arg-type]
        return found

    def _framework(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            modules = [value.__name__]
        else:
            owners = value.__mro__ if isinstance(value, type) else [*type(value).__mro__, value]
            modules = [str(getattr(each, "__module__", "")) for each in owners]
        return next((name for name in self.adapters if name in [each.split(".")[0] for each in modules]), "")

    def _contents(self, value: Any, framework: str, depth: int) -> dict:
        adapter = self.adapters.get(framework)
        if adapter and adapter.is_tensor(value):
            needs = adapter.needs_gradient(value)
            grad = value.grad if needs and value.is_leaf else None
            return {
                "kind": "tensor",
                **self._stored(adapter.to_array(value)),
                "needs_gradient": needs and value.is_leaf,
                "grad": "" if grad is None else self._stored(adapter.to_array(grad))["digest"],
            }
        if adapter and adapter.is_layer(value):
            return {
                "kind": "layer",
                "parts": [[key, self(x)] for key, x in adapter.state_dict(value).items()],
            }
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            return {"kind": "array", **self._stored(value)}
        if _is_plain(value):
            text = spelling.literal(value)
            return {"kind": "plain", "framework": "", "literal": text if len(text) < _LITERAL_LIMIT else ""}
        if isinstance(value, (list, tuple, dict)) and len(value) <= _GROUP_LIMIT and depth < _DEEPEST:
            items = nested.parts_of(value) or ()
            parts = [[key if type(key) is int else str(key), self(x, depth + 1)] for key, x in items]
            return {"kind": "group", "framework": "", "parts": parts, "form": type(value).__name__}
        return {}

    def _stored(self, array: np.ndarray) -> dict:
        array, form = np.asarray(array, order="C"), f"{array.dtype}{array.shape}"
        hashed = hashlib.sha1(form.encode())
        hashed.update(array.reshape(-1).view(np.uint8).data)
        if not os.path.exists(file := os.path.join(self.folder, f"{hashed.hexdigest()}.npy")):
            np.save(file, array.view("V2") if array.dtype.names else array)
        return {"digest": hashed.hexdigest(), "form": form}


def _is_plain(value: Any) -> bool:
    """Whether it is only numbers and text, alone or in lists and tuples."""
    scalars = (type(None), bool, int, float, complex, str)
    return all(
        isinstance(x, np.generic) or type(x) in scalars for _, x in nested.walk(value, nested.items_of)
    )


class CrashedEarlier(Exception):
    """Stops a statement at the point where it killed an earlier process."""


class RunningScript:
    def __init__(self, adapters: dict, folder: str, path: str) -> None:
        self.adapters, self.folder, self.describe = adapters, folder, Describer(adapters, folder)
        self.variables = _new_main(path)
        self.variables[PROBE] = self._probe
        self.known: dict = {}
        self.progress = os.open(os.path.join(folder, PROGRESS), os.O_WRONLY | os.O_CREAT)

    def take(self, index: int, source: str, guards: list, binds: list, crash: list | None) -> dict | None:
        """None for a step in a branch that is not taken. `crash` is where and how it ended a process."""
        if not all(self.variables.get(name) is wanted for name, wanted in guards):
            return None
        self.index, self.crash, failure = index, crash, ""
        self.probes: list = []
        file = os.path.join(self.folder, f"step_{index}.py")  # a tracer reads a function's source
        with open(file, "w", encoding="utf-8") as stream:
            stream.write(source)
        before = self._random_state()
        try:
            self._advance()
            exec(compile(source, file, "exec", dont_inherit=True), self.variables)
        except (Exception, SystemExit) as error:
            failure = str(error) if isinstance(error, CrashedEarlier) else failures.describe(error)
            for name in binds:  # or else what follows would take an earlier value for this one
                self.variables.pop(name, None)
        now = {name: self.describe(x) for name, x in list(self.variables.items()) if name[:2] != "__"}
        changed = {
            name: now.get(name) for name in {*now, *self.known} if now.get(name) != self.known.get(name)
        }
        self.known = now
        draws = self._random_state() != before
        return {"probes": self.probes, "changed": changed, "draws": draws, "failure": failure}

    def _probe(self, number: int, value: Any) -> Any:
        self.probes.append([number, self.describe(value)])
        self._advance()
        return value

    def _advance(self) -> None:
        if self.crash and self.crash[0] == len(self.probes):
            raise CrashedEarlier(self.crash[1])
        os.pwrite(self.progress, f"{self.index:9} {len(self.probes):9}".encode(), 0)

    def _random_state(self) -> list:
        """Of each generator. None for one that cannot be read now."""
        own = [np.asarray(each).tobytes() for each in np.random.get_state()]
        states = (adapter.random_state() for adapter in self.adapters.values())
        return [random.getstate(), own, *states]


def run(adapter: Adapter, job: Job, steps: list, borrowed: dict, folder: str, path: str, work: str) -> list:
    """`borrowed` has the folder of packages and the adapter's file of each other framework, by its name."""
    sys.path += [packages for packages, _ in borrowed.values()]
    path = _enter(adapter, job, path, work)
    others = {name: adapters.load(name, file) for name, (_, file) in borrowed.items()}
    for other in others.values():
        other.seed()
    script = RunningScript({adapter.name: adapter, **others}, folder, path)
    return [script.take(index, *step) for index, step in enumerate(steps)]


def trace(adapter: Adapter, job: Job, source: str, folder: str, path: str, work: str) -> None:
    """Run it whole, and leave the document "trace" in the folder."""
    store, variables = Store(folder), _new_main(_enter(adapter, job, path, work))
    handle = partial(Tracer.function_call, keeps_inputs=True)
    with tracing_code(adapter, store, variables, handle) as tracer, tracer.listen(True):
        tracer.reading = "values"
        try:
            exec(compile(source, path, "exec", dont_inherit=True), variables)
        except SystemExit as ending:
            if ending.code:
                raise
    store.write("trace", tracer.trace)


def _enter(adapter: Adapter, job: Job, path: str, work: str) -> str:
    """Make this process the script's. It takes `work` for its own folder, so its path there is returned."""
    begin(adapter, job)
    sys.path[:0] = [work, os.path.dirname(path)]  # the second has the modules that were too large to copy
    path = os.path.join(work, os.path.basename(path))
    sys.argv[:], sys.dont_write_bytecode = [path], True
    random.seed(0)
    os.chdir(work)
    return path


def _new_main(path: str) -> dict:
    """The variables of a new `__main__`."""
    sys.modules["__main__"] = module = ModuleType("__main__")
    module.__file__ = path
    return vars(module)
