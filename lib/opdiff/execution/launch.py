"""Turn a target into the interpreter and the variables that run it."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from .. import backends
from ..backends import runtimes
from ..backends.base import Runtime, own_adapter
from ..backends.context import release_numbers
from ..backends.recipe import Recipe
from ..core.errors import Unavailable
from ..core.target import Target
from . import environments, gpus

_ALWAYS = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONUTF8": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
_ON_GPU = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "FLAGS_allocator_strategy": "auto_growth",  # Paddle's other strategies take 92% of the card at once
}


@dataclass(frozen=True)
class Launch:
    """All that is global to a worker process. Targets with equal launches share one."""

    adapter: str
    source: Recipe | Path  # a cached environment, or somebody else's interpreter
    gpu: str = ""  # its UUID
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, target: Target) -> "Launch":
        gpu = None if target.gpu_index is None else gpus.require(target.gpu_index)
        source = target.interpreter or _beside_opdiff(target) or recipe_for(target, gpu)
        route, release = backends.route_of(target), None if isinstance(source, Path) else source.release
        is_default = (
            release and not route.needs_variables(release) and not route.variables.keys() & os.environ
        )
        variables = () if is_default else tuple(route.variables.items())
        return cls(target.framework, source, gpu.uuid if gpu else "", variables)

    @classmethod
    def of_runtime(cls, runtime: Runtime, release: str | None) -> "Launch":
        return cls(runtime.name, runtimes.recipe(runtime, release))

    @property
    def adapter_file(self) -> Path:
        framework = backends.frameworks().get(self.adapter)
        return framework.adapter if framework else own_adapter(self.adapter)

    @property
    def imports_once(self) -> bool:
        """Before the worker forks. CUDA and the runtimes' threads don't survive a fork."""
        return not self.gpu and self.adapter in backends.frameworks()

    @property
    def whereabouts(self) -> str:
        cards = (gpu for gpu in gpus.visible() if gpu.uuid == self.gpu) if self.gpu else ()
        return "".join(f" on the {gpu.name} with driver {gpu.driver}" for gpu in cards)

    def require_release(self, version: str) -> None:
        """That the one which has started is the one that was asked for."""
        if isinstance(self.source, Path) or not (wanted := self.source.release):
            return
        if (*release_numbers(version), 0, 0)[:3] != (*release_numbers(wanted), 0, 0)[:3]:
            name = self.source.name
            raise Unavailable(
                f"the environment of {name} holds version {version}; "
                f"run 'opdiff env remove {name}', and it is built again"
            )

    def prepare(self, scratch: Path) -> tuple[Path, dict[str, str], IO[str] | None]:
        """The interpreter, its variables, and the lease that keeps its environment from being removed."""
        # OpenMP's idle threads spin by default, and take the cores from the other workers.
        variables = {"OMP_WAIT_POLICY": "PASSIVE"} | dict(os.environ) | _ALWAYS
        variables |= _ON_GPU if self.gpu else {}
        variables |= {"CUDA_VISIBLE_DEVICES": self.gpu, "TMPDIR": str(scratch)}
        variables.update(self.variables)
        search_path = variables.pop("PYTHONPATH", "")
        if isinstance(self.source, Path):
            # The user's build is never written to, and is found as it is from the user's folder.
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
            if search_path:
                variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
            if (wheels := backends.framework(self.adapter).wheels) and wheels.needs_conda_libraries:
                _add_libraries(variables, environments.Environment(self.source.parents[1]))
            return self.source, variables, None
        environment, lease = environments.acquire(self.source)
        _add_libraries(variables, environment)
        # The user's code needs the caches under the user's home, and none of the packages there.
        if self.adapter not in backends.frameworks() or not os.access(os.path.expanduser("~"), os.W_OK):
            variables["HOME"] = str(scratch)
        return environment.python, variables | {"PYTHONNOUSERSITE": "1"}, lease


def _add_libraries(variables: dict[str, str], environment: environments.Environment) -> None:
    libraries = [*map(str, environment.library_path), variables.get("LD_LIBRARY_PATH", "")]
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))


def recipe_for(target: Target, gpu: gpus.Gpu | None) -> Recipe:
    wheels = backends.framework(target.framework).wheels
    assert wheels
    return wheels.recipe(target.release or wheels.releases[-1], gpu)


def _beside_opdiff(target: Target) -> Path | None:
    framework = backends.framework(target.framework)
    is_here = not framework.wheels or (not target.release and _installed(framework.module))
    return Path(sys.executable) if is_here else None


@cache
def _installed(module: str) -> bool:
    spec = find_spec(module)
    return bool(spec and spec.origin)  # a bare folder of that name has no origin
