"""What `opdiff env` does with the cached environments."""

import json
import shutil
from collections.abc import Sequence
from typing import Literal, NamedTuple

from .. import backends
from ..backends.recipe import folder_stem
from ..backends.targets import parse_target
from ..core.errors import InputError, Unavailable
from ..core.target import Target
from ..execution import environments, gpus, launch, pool, runner
from ..execution.environments import Environment
from ..execution.launch import Launch
from ..render.blocks import Block


class Listed(NamedTuple):
    """One row of `opdiff env list`."""

    name: str
    state: Literal["ready", "half-built", "not built", "cannot run"]
    bytes: int = 0
    detail: str = ""


def show(as_json: bool) -> None:
    root, cached = environments.root(), environments.cached()
    free = shutil.disk_usage(next(each for each in (root, *root.parents) if each.exists())).free
    entries = [Listed(each.name, "ready" if each.ready else "half-built", each.size) for each in cached]
    devices = ["cpu", "gpu"] if gpus.visible() else ["cpu"]
    for name, framework in backends.frameworks().items():
        releases = framework.wheels.releases if framework.wheels else ()
        targets = (Target(name, release, device=device) for release in releases for device in devices)
        entries += filter(None, (_unbuilt(target, cached, free) for target in targets))
    entries.sort(key=lambda entry: entry.name)
    found = [gpu.name for gpu in gpus.visible()]
    if as_json:
        machine = {"format": 1, "cache": str(root), "free": free, "gpus": found}
        print(json.dumps(machine | {"environments": [each._asdict() for each in entries]}, indent=2))
        return
    rows = [[each.name, each.state, _gigabytes(each.bytes), each.detail] for each in entries]
    total = _gigabytes(sum(each.size for each in cached)) or "nothing"
    remarks = [
        f"The cache, {root}, holds {total}; {_gigabytes(free)} is free.",
        f"GPUs: {', '.join(found)}." if found else f"GPU targets are skipped: {gpus.absence()}.",
    ]
    print(Block("", ["Environment", "State", "Size", ""], rows, remarks))


def build(targets: Sequence[str]) -> bool:
    """Build and start each target, and say whether all of them are ready."""
    failures = 0
    for target in [parse_target(text) for text in targets]:
        try:
            with runner.stopping_afterwards(target):
                about = pool.worker(Launch.of(target)).about()
            if export := backends.route_of(target).export:
                with runner.exporter(export, about):
                    runner.runtime_worker(target, export).about()
            print(f"{target}: ready, version {about.version}")
        except Unavailable as reason:
            failures += 1
            print(f"{target}: skipped: {reason}")
    return not failures


def remove(names: Sequence[str]) -> None:
    """Remove the environments of these names, or all if none is named."""
    cached = environments.cached()
    chosen = [each for name in names for each in _named(name, cached)] if names else cached
    refusals = []
    for environment in dict.fromkeys(chosen):
        name, size = environment.name, environment.size
        try:
            environments.remove(environment)
            print(f"Removed {name} ({size / 1e9:.1f} GB)")
        except InputError as refusal:
            refusals.append(str(refusal))
    if refusals:
        raise InputError("; ".join(refusals))


def _named(name: str, cached: list[Environment]) -> list[Environment]:
    if found := [each for each in cached if name in (each.name, each.prefix.name)]:
        return found
    target = parse_target(name)
    if target.python or not (wheels := backends.framework(target.framework).wheels):
        raise InputError(f"{name} is not in opdiff's cache, and opdiff never removes anything else")
    wanted = wheels.recipe(target.release or wheels.releases[-1], None).name
    wanted += "" if target.device == "cpu" else ":gpu"
    stem = folder_stem(wanted)
    if found := [each for each in cached if each.prefix.name.rpartition("-")[0] == stem]:
        return found
    raise InputError(f"{wanted} is not in the cache; see 'opdiff env list'")


def _unbuilt(target: Target, cached: list[Environment], free: int) -> Listed | None:
    try:
        recipe = launch.recipe_for(target, None if target.gpu_index is None else gpus.require(0))
        if Environment.of(recipe) in cached:
            return None
        environments.require_room(recipe, free)
    except Unavailable as reason:
        return Listed(str(target), "cannot run", detail=str(reason))
    return Listed(str(target), "not built", detail=f"up to about {recipe.gigabytes:g} GB")


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size else ""
