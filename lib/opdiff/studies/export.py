"""The mechanics of notebooks/export_model.ipynb."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import backends
from ..backends.targets import parse_target
from ..core import words
from ..core.case import Case
from ..core.errors import InputError, require_known, within
from ..core.target import Target
from ..formats.saved import files as saved_files
from ..models import Located, Place
from ..models.exports import loading
from ..models.request import inputs as model_inputs
from ..models.request.given import read_model
from ..models.result import advice
from ..models.result.survey import abridged, title
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding, blame_for
from ..notebook.parameters import SHIPPED
from ..render.blocks import Block, remark, table
from . import causes, export_map

EXAMPLE = SHIPPED / "models/upscaler.py"
_MOST_DRAWN = 4
_USUAL_TARGETS = {".onnx": "onnxruntime", ".xml": "openvino"}


def subject(study: Study) -> tuple[str, dict[str, Any]]:
    """The model and its inputs, as `locate` takes them."""
    model, given = study.parameters["model"], study.parameters["inputs"]
    if not model and not given:
        image = np.random.default_rng(0).uniform(0, 1, (1, 3, 22, 22)).astype("float32")
        return f"{EXAMPLE}:build", {"x": image}
    with within("parameter model"):
        model = _model(model or f"{EXAMPLE}:build")
    with within("parameter inputs"):
        return model, model_inputs.read([*map(parameters.locate_input, given)])


def other_side(study: Study) -> str | None:
    """The saved file that the model is held against, if it is not to be exported afresh."""
    if not (other := study.parameters.get("other")):
        return None
    with within("parameter other"):
        if not study.parameters["model"]:
            raise InputError("give the model that it was made of too, as `model`")
        if not read_model(other := _model(other)).saved:
            raise InputError("expected a saved model; for two models as code, use the notebook port_model")
    return other


def _model(text: str) -> str:
    """With its file as it is found from the notebook's folder."""
    found = re.sub(r"^.+?\.py(?=:)|^[^:]+$", _found, text)
    read_model(found)
    return found


def _found(path: re.Match[str]) -> str:
    return str(parameters.locate(path[0]))


def comparisons(study: Study, model: str) -> tuple[Target, list[Target]]:
    """The baseline, and what to hold against it: the other targets, or else its own build on `routes`."""
    first, *others = study.targets
    if other := other_side(study):
        if len(study.parameters["targets"]) > 1:
            return first, others or [first]
        return _running(model, first), [_running(other, first)]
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


def _running(model: str, target: Target) -> Target:
    """The target, unless it cannot run a saved model of that format. Then it is the usual one that can."""
    if not (path := read_model(model).saved):
        return target
    saved = saved_files.read(path)
    with suppress(InputError):
        loading.require_fitting(saved, target)
        return target
    return parse_target(_USUAL_TARGETS.get(saved.suffix, "paddle:predictor"), for_files=True)


def describe(model: str, inputs: Mapping[str, Any]) -> Block:
    """What the report runs: the model, its inputs, and for the example its code."""

    def shown(value: Any) -> str:
        return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else f"{value!r:.60}"

    taken = words.listing(f"{name}: {shown(x)}" for name, x in inputs.items())
    if model.startswith(f"{EXAMPLE}:"):
        return Block(
            "The example", remarks=[f"It runs on {taken}."], code=EXAMPLE.read_text(encoding="utf-8")
        )
    return remark(f"The model is {model}. It runs on {taken}.")


def overview(study: Study, results: Mapping[Target, Located]) -> Block:
    """One row for each route. A route that was not fully compared is noted in the study too."""
    rows = []
    for target, located in results.items():
        if located.omissions:
            study.not_run[str(target)] = "; ".join(located.not_run)
        error = export_map.output_error(located)
        rows.append((target, located.versions[1] or "", located.verdict, error, len(located.places)))
    return table(["Target", "Version", "Verdict", "Error of the output", "Places"], rows)


def finding(study: Study, located: Located) -> Finding:
    """The report's finding on one route."""
    target = located.targets[1]
    name, (baseline, other) = causes.slug(target), _sides(located)
    claim, denial = (f"{other} {verb} the results of {baseline}" for verb in ("does not give", "gives"))
    if located.verdict == "incomplete":
        return Finding(name, claim, "not_run", f"Not run: {'; '.join(located.not_run)}")
    own = [each for each in study.ran if str(each.target) == target]
    if not located.places:
        live = liveness.of([], own, study.ran)
        summary = "No layer differs beyond rounding, on these inputs."
        if located.error:
            summary += f" The outputs differ by {words.number(located.error, 2)} of their size."
        elif located.error == 0:
            summary += " The outputs are equal."
        return Finding(name, claim, "not_reproduced", summary, denial=denial, **live)
    summary = f"The cause is in {abridged([_where(place) for place in located.places])}."
    if located.keep:
        summary += f" Keep {abridged(located.keep)} in float32."
    at_fault = tuple(dict.fromkeys(fault.target for fault in located.at_fault))
    blame, live = blame_for(located.at_fault) or "Undecided", liveness.of(own, [], study.ran)
    count = words.count(len(located.places), "place")
    return Finding(name, claim, "reproduced", summary, count, blame, at_fault, **live)


def findings(study: Study, results: Mapping[Target, Located]) -> list[causes.Shown]:
    """A finding for each cause, on however many routes it shows, with its evidence below it."""
    shown = causes.findings(study, list(results.values()), "Your model")
    return shown or [remark("No route has a place.")]


def without_places(study: Study, results: Mapping[Target, Located]) -> list[Finding]:
    """A finding for each route that agrees, or that could not be fully compared."""
    return [finding(study, located) for located in results.values() if not located.places]


def headline(results: Mapping[Target, Located]) -> str:
    """The result in one line, for the report's title."""
    everything = list(results.values())
    baseline, other = _sides(everything[0])
    diverging = [located for located in everything if located.places]
    unsure = sum(located.verdict == "incomplete" for located in everything)
    is_one = len(everything) == 1
    if diverging:
        stopping = sum(map(advice.stops_the_route, diverging))
        differing, clauses = len(diverging) - stopping, []
        if stopping:
            clauses.append(
                f"{other if is_one else f'{stopping} of {len(everything)} routes'} cannot run the model"
            )
        if differing:
            subject = other if is_one else f"{differing} of {len(everything)} routes"
            verb = "does" if differing == 1 else "do"
            clauses.append(f"{differing if stopping else subject} {verb} not give the results of {baseline}")
        return f"{', and '.join(clauses)}: {words.count(len(causes.grouped(diverging)), 'cause')}"
    if unsure:
        subject = other if is_one else f"{unsure} of {len(everything)} routes"
        return f"{subject} could not be fully compared with {baseline}"
    return f"{other if is_one else 'Every route'} gives the results of {baseline}"


def details(results: Mapping[Target, Located]) -> list[Block]:
    """Each route's whole result, with its notes, folded."""
    return [located._table().fold() for located in results.values()]


def _sides(located: Located) -> list[str]:
    """Names the baseline and the other side: by their files if those differ, and else by their targets."""
    is_one_model = len(set(located.models)) == 1
    return list(located.targets) if is_one_model else [Path(each).name for each in located.models]


def _where(place: Place) -> str:
    return f"{title(place.layer)} ({place.function})" if place.function else title(place.layer)


def cases(located: Located) -> list[Case]:
    return [place.case for place in located.places if place.case]


def folder(out: str, target: Target) -> Path | None:
    """Where one route's cases go, under the `out` parameter."""
    return Path(out).expanduser() / re.sub(r"[^\w.]+", "-", str(target)) if out else None


def drawable(results: Sequence[Located], most: int = _MOST_DRAWN) -> list[tuple[Located, int]]:
    """The first few places at which both sides gave values, each as its result and its position there."""
    found = []
    for located in results:
        found += [(located, position) for position, place in enumerate(located.places) if place.tensors]
    return found[:most]
