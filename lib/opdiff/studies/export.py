"""The mechanics of notebooks/export_model.ipynb."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import backends
from ..core import words
from ..core.case import Case
from ..core.errors import InputError, require_known, within
from ..core.target import Target
from ..formats.saved import files as saved_files
from ..models import Located
from ..models.exports import loading
from ..models.request import inputs as model_inputs
from ..models.request.given import read_model
from ..models.result.located import abridged, title
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding, blame_for
from ..notebook.parameters import SHIPPED
from ..render.blocks import Block, remark, table

EXAMPLE = SHIPPED / "models/upscaler.py"


def subject(study: Study) -> tuple[str, dict[str, Any]]:
    """The model and its inputs, as `locate` takes them."""
    model, given = study.parameters["model"], study.parameters["inputs"]
    if not model and not given:
        image = np.random.default_rng(0).uniform(0, 1, (1, 3, 22, 22)).astype("float32")
        return f"{EXAMPLE}:build", {"x": image}
    with within("parameter model"):
        model = re.sub(r"^.+?\.py(?=:)|^[^:]+$", _found, model or f"{EXAMPLE}:build")
        read_model(model)
    with within("parameter inputs"):
        return model, model_inputs.read([*map(parameters.locate_input, given)])


def _found(path: re.Match[str]) -> str:
    return str(parameters.locate(path[0]))


def comparisons(study: Study, model: str) -> tuple[Target, list[Target]]:
    """The baseline, and what to hold against it: the other targets, or else its own build on `routes`."""
    first, *others = study.targets
    if others:
        return first, others
    wanted = study.parameters["routes"]
    with within("parameter routes"):
        require_known(
            "route", wanted, {x.name: x for each in backends.frameworks().values() for x in each.routes}
        )
    own = [route.name for route in backends.framework(first.framework).routes]
    targets = list(dict.fromkeys([first, *(first.via(name) for name in wanted if name in own)]))
    if path := read_model(model).saved:
        saved = saved_files.read(path)
        targets = [target for target in targets if loading.is_usual(saved, target)]
    if len(targets) < 2:
        raise InputError("there is nothing to compare: give two targets, or routes that can run this model")
    return targets[0], targets[1:]


def describe(model: str, inputs: Mapping[str, Any]) -> Block:
    def shown(value: Any) -> str:
        return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else f"{value!r:.60}"

    taken = words.listing(f"{name}: {shown(x)}" for name, x in inputs.items())
    if model.startswith(f"{EXAMPLE}:"):
        return Block(
            "The example", remarks=[f"It runs on {taken}."], code=EXAMPLE.read_text(encoding="utf-8")
        )
    return remark(f"The model is {model}. It runs on {taken}.")


def overview(study: Study, results: Mapping[Target, Located]) -> Block:
    for target, located in results.items():
        study.not_run |= dict.fromkeys([str(target)] if located.not_run else (), "; ".join(located.not_run))
    rows = [
        (
            target,
            x.versions[1] or "",
            x.verdict,
            "" if x.error is None else words.number(x.error, 2),
            len(x.places),
        )
        for target, x in results.items()
    ]
    return table(["Target", "Version", "Verdict", "Error of the output", "Places"], rows)


def finding(study: Study, located: Located) -> Finding:
    baseline, target = located.targets
    name, claim = re.sub(r"\W+", "-", target).strip("-"), f"{target} does not give the results of {baseline}"
    if located.verdict == "incomplete":
        return Finding(name, claim, "not_run", f"Not run: {'; '.join(located.not_run)}")
    own = [each for each in study.ran if str(each.target) == target]
    if not located.places:
        live = liveness.of([], own, study.ran)
        size = words.number(located.error or 0, 2)
        gap = f"The outputs differ by {size} of their size." if located.error else "The outputs are equal."
        return Finding(
            name, claim, "not_reproduced", f"No layer differs beyond rounding, on these inputs. {gap}", **live
        )
    where = abridged([title(x.layer) + (f" ({x.function})" if x.function else "") for x in located.places])
    at_fault = tuple(dict.fromkeys(fault.target for fault in located.at_fault))
    blame, live = blame_for(located.at_fault) or "Undecided", liveness.of(own, [], study.ran)
    count = words.count(len(located.places), "place")
    return Finding(name, claim, "reproduced", f"The cause is in {where}.", count, blame, at_fault, **live)


def cases(located: Located) -> list[Case]:
    return [place.case for place in located.places if place.case]


def folder(out: str, target: Target) -> Path | None:
    return Path(out).expanduser() / re.sub(r"[^\w.]+", "-", str(target)) if out else None


def drawable(results: Sequence[Located], most: int = 4) -> list[tuple[Located, int]]:
    """The places at which both sides gave values."""
    return [(x, n) for x in results for n, place in enumerate(x.places) if place.tensors][:most]
