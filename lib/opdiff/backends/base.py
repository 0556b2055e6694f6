"""The records that declare a framework, its routes, and the runtimes that finish an export.

A route's steps are source text. A worker runs that text, and a reproduction prints it. Both give it `path`
(a file name without a suffix), the variables of the case's setup, and the inputs: as tensors under their own
names, or as NumPy arrays in `feed`. Steps on tensors leave the call's result in `out`. Steps on arrays leave
a list in `outs`; if they take gradients, they get the upstream ones in `flows`, and leave a list in `grads`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import worker
from .context import Context
from .recipe import Gpu, Recipe

Steps = Callable[[Context], list[str]]


def own_adapter(name: str) -> Path:
    """The file of an adapter that comes with opdiff."""
    return Path(worker.__file__).with_name("adapters") / f"{name}.py"


class Project(NamedTuple):
    """Who takes a bug report."""

    name: str
    tracker: str = ""
    doubt: str = ""  # who else may be the cause


@dataclass(frozen=True)
class Idioms:
    """How a framework's users write small things. In each format, {0} is a tensor or a layer."""

    imports: Mapping[str, str] = field(default_factory=dict)  # that pasted code often leaves out, by name
    layer_class: str = ""
    cast: str = "{0}.astype('{1}')"
    permute: str = "{0}.transpose({1})"
    contiguous: str = "{0}"  # a copy whose axes lie in memory in their own order
    leaf: str = "{0}"  # a copy that needs a gradient
    load_weight: str = ""  # gives the weight {0} the values of the tensor {1}
    load_state: str = ""  # gives the layer {0} the weights of the dictionary {1}
    freeze: str = ""  # makes the weight {0} need no gradient
    frozen: str = "`{0}` needs no gradient"  # the same, in a sentence of a report
    # For chains. Here {0} is a NumPy array, or a list.
    fill: str = ""  # gives `w`, an entry of a layer's state, the values {0}
    parameter: str = ""  # a weight with the values {0}
    constant: str = ""  # a tensor of the indices or the mask {0}


@dataclass(frozen=True)
class Wheels:
    """Where a framework's releases come from."""

    distribution: str
    releases: tuple[str, ...]  # that opdiff knows; the last is the default
    recipe: Callable[[str, Gpu | None], Recipe]
    needs_conda_libraries: bool = False  # in a conda environment, it must load conda's C++ library and CUDA


@dataclass(frozen=True)
class Runtime:
    name: str  # of its route, and of its adapter in worker/adapters/
    module: str
    default_release: str
    takes_numpy_2_from: str
    steps: Callable[[str], list[str]]  # on arrays, given the source of the model's path
    project: Project
    refusal: Callable[[Context], str | None] = lambda context: None
    plain_steps: Callable[[str], list[str]] | None = None  # with its optimisations off, if they can be
    without_optimisers: Callable[[str, Sequence[str]], list[str]] | None = None  # the steps, less those
    witness_release: str | None = None  # that checks another runtime, where the default one has known bugs


@dataclass(frozen=True)
class Export:
    """How a route hands its model to a runtime, in another process."""

    runtime: Runtime
    suffix: Callable[[str], str]  # of the model's file, by the framework's version
    # Packages that the worker borrows, so that its own environment stays as it is. By version and Python.
    exporter: Callable[[str, str], Recipe | None]

    @property
    def opening(self) -> list[str]:
        return ["import numpy as np", f"import {self.runtime.module}"]

    def file(self, version: str) -> str:
        """The source of the model's path."""
        return f'path + "{self.suffix(version)}"'

    def steps(self, version: str) -> list[str]:
        return self.runtime.steps(self.file(version))

    def without(self, optimisers: Sequence[str]) -> "Export":
        """The same with these optimisers of its runtime switched off, if that has any."""
        if not optimisers or not (steps := self.runtime.without_optimisers):
            return self
        return replace(self, runtime=replace(self.runtime, steps=lambda file: steps(file, optimisers)))


@dataclass(frozen=True)
class Route:
    name: str
    steps: Steps
    title: str = ""  # as the framework's own users call it, with code in backticks
    project: Project | None = None  # who is told of what only this route does, if not the framework
    gradients: bool = False
    takes_arrays: bool = False
    takes_lod: bool = False
    export: Export | None = None
    saves: Steps | None = None  # its first steps, if the others need nothing of them but their files
    compiles: bool = False  # that needs a C++ compiler, and its time is not the call's
    readback: str | None = None  # the adapter's method that tells what really ran, from the steps' variables
    variables: Mapping[str, str] = field(default_factory=dict)  # of the worker's environment
    needs_variables: Callable[[str], bool] = lambda release: True  # or else the eager route's worker serves
    refusal: Callable[[Context], str | None] = lambda context: None  # why a release cannot run it


EAGER = Route("eager", Context.call, "eager mode", gradients=True)


@dataclass(frozen=True)
class Framework:
    """All that opdiff knows of a framework from outside. Its functions return source text, for scripts."""

    name: str
    title: str
    module: str
    adapter: Path  # a file whose ADAPTER is a subclass of `worker.adapters.base.Adapter`
    project: Project | None = None  # by default, one with its title and no tracker
    idioms: Idioms = Idioms()
    imports: tuple[str, ...] = ()
    routes: tuple[Route, ...] = (Route("eager", Context.call, "eager mode"),)
    wheels: Wheels | None = None  # None if it is always beside opdiff
    settings: Steps = lambda context: []  # the device, and whatever else is set before a call
    has_gpu: str = "False"  # given the module
    leave_gpu: Steps = lambda context: []  # before a script's next section, if `settings` is not enough
    seed: Steps = lambda context: []
    tensor: Callable[[Context, str, np.dtype, bool], str] = lambda context, array, dtype, grad: array
    to_numpy: Callable[[Context, str, np.dtype], str] = lambda context, tensor, dtype: f"np.asarray({tensor})"
    as_tensor: str = "np.array({0})"  # of a number or a tensor
    needs_gradient: str = "False"

    def opening(self, context: Context) -> list[str]:
        """What runs before the steps. A catalogued operator draws no random numbers."""
        seeds = [] if context.case.op else [f"np.random.seed({context.case.seed})", *self.seed(context)]
        no_tf32 = ["import os", 'os.environ["NVIDIA_TF32_OVERRIDE"] = "0"'] if context.on_gpu else []
        return [*no_tf32, "import numpy as np", *self.imports, *self.settings(context), *seeds]

    @property
    def provided(self) -> set[str]:
        """The names that a call may use without importing them."""
        return {"np", *(line.split()[-1] for line in self.imports)}
