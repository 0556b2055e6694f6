"""From the results of `locate` to a report's findings: one for each cause, with its evidence below it."""

import math
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import api
from ..analysis import wording
from ..backends import projects, route_of
from ..backends.targets import parse_target
from ..core import progress, words
from ..core.case import Case
from ..core.errors import InputError
from ..core.target import Target
from ..core.vocabulary import Whose
from ..models import Located, Place
from ..models.exports import standalone
from ..models.result import advice, hints
from ..models.result.survey import Stage, abridged
from ..notebook import Study, liveness
from ..notebook.finding import Finding
from ..render.blocks import Block, remark, table
from ..render.style import Picture

Shown = Finding | Block | Picture

MOST_DRAWN = 8  # causes that get a heatmap
_SHRINKING = 10  # seconds, for the script of one bug
_MOST_LAYERS_NAMED = 3
_BY_STAGE: dict[Stage, str] = {
    "input": "{} is given other data",
    "weights": "{} has other weights",
    "mode": "{} is in another mode",
    "loss": "The loss differs",
    "gradient": "{} gets another gradient",
    "update": "{} is updated differently",
    "state": "{} is left in another state",
}


class Sighting(NamedTuple):
    """One place of one result."""

    located: Located
    position: int

    @property
    def place(self) -> Place:
        return self.located.places[self.position]

    @property
    def target(self) -> str:
        return self.located.targets[1]

    @property
    def stopping(self) -> str:
        """The target that gives no result here, if either does not."""
        return self.located.targets[advice.side_that_stops(self.located, self.place)]

    @property
    def stops_on_one_target(self) -> bool:
        """Whether one and the same model runs on one target and stops on the other, for no known mistake."""
        is_one_model = len(set(self.located.models)) == 1
        return is_one_model and bool(advice.stops(self.place)) and advice.whose(self.place) == "undecided"


def grouped(results: Sequence[Located]) -> list[list[Sighting]]:
    """Groups the places by their cause.

    A bug is one cause wherever it shows, so it is known by its project and its operator. Any other place is
    merged only with the same place of another result.
    """
    groups: dict[Hashable, list[Sighting]] = {}
    for located in results:
        taken: list[Hashable] = []
        for position, place in enumerate(located.places):
            seen = Sighting(located, position)
            key: Hashable = (place.project, _operator(seen), place.direction, advice.stops(place))
            if not place.project:
                taken.append(key := (key, place.layer, place.source, place.stage, advice.whose(place)))
                key = key, taken.count(key)
            groups.setdefault(key, []).append(seen)
    return list(groups.values())


def counted(results: Sequence[Located]) -> str:
    """Counts the places, and their causes too where those are fewer."""
    places, groups = sum(len(located.places) for located in results), len(grouped(results))
    return words.count(places, "place") + (
        f", from {words.count(groups, 'cause')}" if groups < places else ""
    )


def findings(study: Study, results: Sequence[Located], yours: str) -> list[Shown]:
    """Gives a finding for each cause, followed by its evidence. `yours` names the user's side in a blame."""
    sound = [_parsed(located.targets[1]) for located in results if located.verdict == "agree"]
    shown: list[Shown] = []
    ids: list[str] = []
    for number, group in enumerate(progress.counted(grouped(results), "causes")):
        script = _script(study, group[0])
        finding = _finding(study, group, yours, names_targets=len(results) > 1)
        otherwise = advice.way_round([_parsed(each.target) for each in group], sound) if sound else None
        has_script = bool(script and script.code)
        finding.fix = advice.what_to_change(group[0].place, otherwise, _whom_to_tell(group[0]), has_script)
        ids.append(finding.id)
        if (repeats := ids.count(finding.id)) > 1:
            finding.id += f"--{repeats}"
        shown += [finding, *evidence(group, is_drawn=number < MOST_DRAWN)]
        if last := script or (group[0].place.case and code_of(group[0].place.case)):
            shown.append(last)
    return shown


def evidence(group: Sequence[Sighting], is_drawn: bool = True) -> Iterator[Block | Picture]:
    """Gives what was measured at each place of a cause, and a heatmap of the first."""
    columns = {
        "Layer": [
            ", ".join(map(each.located.label, each.place.layers)) * each.place.is_in_model for each in group
        ],
        "Target": [each.target for each in group],
        "Line": [each.place.source or "" for each in group],
        "Error": [_errors(each) for each in group],
        "Why": ["; ".join(each.place.hints) for each in group],
    }
    used = {name: cells for name, cells in columns.items() if any(cells)}
    yield table(list(used), zip(*used.values(), strict=True))
    if group[0].place.tensors:
        drawn = group[0].located.heatmap(group[0].position) if is_drawn else None
        yield drawn or remark(f"Only the first {MOST_DRAWN} causes are drawn.")


def code_of(case: Case) -> Block:
    """Gives a folded block with each side's code for a place's case."""
    sides = (
        "\n".join(filter(None, [f"# {name}", case.setups.get(name), call]))
        for name, call in case.calls.items()
    )
    return Block("Its case", code="\n\n".join(sides), folded=True)


def slug(text: str) -> str:
    """Makes the id of a finding."""
    return re.sub(r"\W+", "-", text).strip("-")


def _finding(study: Study, group: Sequence[Sighting], yours: str, names_targets: bool) -> Finding:
    place, whose = group[0].place, advice.whose(group[0].place)
    named = (
        [place.project, _operator(group[0])]
        if place.project
        else [place.stage, group[0].located.label(place.layer)]
    )
    backward = place.direction == "backward" and "backward"
    if topic := _topic(place):
        named, backward = [place.stage, topic.removeprefix("the "), place.layer], False
    blamed = tuple(dict.fromkeys(name for each in group for name in each.place.blamed))
    # A mistake of the user's is in no release, and nor is a failure that may be one.
    concerned = blamed or [each.stopping for each in group if each.stops_on_one_target]
    return Finding(
        slug(" ".join(filter(None, [*named, backward or ""]))),
        _claim(group[0], whose),
        "reproduced",
        _summary(place),
        _figure(group),
        _blame(group, whose, yours),
        blamed,
        whose=whose,
        project=place.project or "",
        place=_where(group, names_targets),
        **liveness.of([each for each in study.ran if str(each.target) in concerned], [], study.ran),
    )


def _how_it_stops(seen: Sighting) -> str:
    """Names the side too, unless a project is named as the one at fault."""
    if not (how := advice.stops(seen.place)) or seen.place.project:
        return how or ""
    if len(set(seen.located.targets)) > 1:
        return f"{how} on {seen.stopping}"
    return f"{how} in {seen.located.models[advice.side_that_stops(seen.located, seen.place)]}"


def _claim(seen: Sighting, whose: Whose) -> str:
    """A bug is named as its project would name it, and any other place as the user's model does."""
    place, how = seen.place, _how_it_stops(seen)
    subject = _capitalised(seen.located.label(place.layer)) if place.layer else "The model"
    if whose == "framework" or (how and whose != "user"):
        subject = _operator(seen) or subject
    lead = f"{place.project}: " if place.project else ""
    if how:
        return f"{lead}{subject} {how}"
    if topic := _topic(place):
        return (
            f"{_capitalised(topic)} differs{f' in {place.layer}' if place.layer and not place.also else ''}"
        )
    if place.stage in _BY_STAGE and not place.blamed:
        return _BY_STAGE[place.stage].format(subject)
    return f"{lead}{subject} gives another {'gradient' if place.direction == 'backward' else 'result'}"


def _topic(place: Place) -> str:
    return next((cause.topic for cause in place.causes if isinstance(cause, hints.Hint)), "")


def _summary(place: Place) -> str:
    """Gives the hints, without one that only repeats the headline, and without a run of quoted calls."""
    quoted = sum(isinstance(cause, hints.Reported) for cause in place.causes)
    left_out = (hints.OtherValues, *([hints.Reported] if quoted > 1 else []))
    said = [cause.words() for cause in place.causes if not isinstance(cause, left_out)] or place.hints
    return f"{_capitalised('; '.join(said)).rstrip('.')}." if said else ""


def _operator(seen: Sighting) -> str:
    """Names what goes wrong as its makers would: a function, a run of them, or a layer's class."""
    place = seen.place
    kinds = (step.kind for step in seen.located.steps if step.layer == place.layer and place.layer)
    return place.operator or place.function or next(kinds, "")


def _where(group: Sequence[Sighting], names_targets: bool) -> str:
    place = group[0].place
    layers = list(
        dict.fromkeys(
            each.located.label(layer) if layer else "the model itself"
            for each in group
            for layer in each.place.layers
        )
    )
    is_of_training = place.stage in ("loss", "gradient", "update")
    if is_of_training and not place.layer:
        layers = [f"the {place.stage}"]
    parts = [
        "Before the model" if place.stage == "input" else f"In {abridged(layers, _MOST_LAYERS_NAMED)}",
        f"at {os.path.basename(place.source)}" if place.source else "",
        f"from {'step' if is_of_training else 'call'} {place.call} on" if place.call is not None else "",
        f"on {words.listing(each.target for each in group)}" if names_targets and not place.blamed else "",
    ]
    return ", ".join(filter(None, parts))


def _blame(group: Sequence[Sighting], whose: Whose, yours: str) -> str:
    if group[0].stops_on_one_target and (maker := _whom_to_tell(group[0])):
        return f"{maker}: a bug or a limit of {words.listing(each.stopping for each in group)}"
    if whose != "framework":
        return {"user": yours, "nobody": "Nobody"}.get(whose, "Undecided")
    project = group[0].place.project
    targets = words.listing(name for each in group for name in each.place.blamed)
    return f"{project}, on {targets}" if project and project.lower() != targets else project or targets


def _whom_to_tell(seen: Sighting) -> str:
    """Names the project at fault, or that of a route which cannot run what the baseline runs.

    Where a converter and a runtime both take part, an error does not tell which of them it is.
    """
    if seen.place.blamed:
        return seen.place.project or f"the makers of {words.listing(seen.place.blamed)}"
    if seen.stops_on_one_target and not route_of(target := _parsed(seen.stopping)).export:
        return projects.of(target).name
    return ""


def _parsed(target: str) -> Target:
    return parse_target(target, for_files=True)


def _figure(group: Sequence[Sighting]) -> str:
    """Gives the largest error of all the layers that have this cause."""
    if any(advice.varies(each.place) for each in group):
        return "changes from run to run"
    errors = [error for each in group for error in _measured(each).values()]
    if not errors:
        return "does not run" if advice.stops(group[0].place) else ""
    if not all(map(math.isfinite, errors)):
        return "NaN or infinity"
    spelt = {words.number(error, 2) for error in errors}
    return f"error {'up to ' if len(spelt) > 1 else ''}{words.number(max(errors), 2)}"


def _measured(seen: Sighting) -> dict[str, float]:
    """Gives the error of each of a place's layers that was measured. The place's own is its first layer's."""
    place = seen.place
    is_local = place.direction == "forward" and place.stage in (None, "model")
    steps = (step for step in reversed(seen.located.steps) if is_local and step.layer in place.also)
    errors = {place.layer: place.error} | {step.layer: step.local for step in steps}
    return {layer: errors[layer] or 0.0 for layer in place.layers if errors.get(layer) is not None}


def _errors(seen: Sighting) -> str:
    """Spells those errors, and says whose they are if the place has several layers."""
    if advice.varies(seen.place):
        return "varies"
    spelt = {layer: words.number(error, 2) for layer, error in _measured(seen).items()}
    if not seen.place.also or not seen.place.is_in_model:
        return "".join(spelt.values())
    return ", ".join(f"{error} in {seen.located.label(layer)}" for layer, error in spelt.items())


def _capitalised(text: str) -> str:
    """Only a plain word gets a capital, since a name such as `epsilon=1e-05` would become another."""
    return re.sub(r"^(it|its|layer|the|no|each|only|one|an?)(?= )", lambda word: word[0].capitalize(), text)


def _script(study: Study, seen: Sighting) -> Block | None:
    """Gives a script that was run, for a framework's bug or for a target that stops where the other runs."""
    place = seen.place
    if place.blamed and place.files and not place.case:
        return _script_of_files(study, seen)
    if not place.case or not (place.blamed or seen.stops_on_one_target):
        return None
    result = study.check(place.case, seen.located.targets)
    if result.verdict != "diverge":
        return remark("There is no script, since its case did not show it when it was checked again.")
    try:
        smallest = api.shrink(result, budget=_SHRINKING, timeout=study.timeout)
    except InputError as reason:
        return remark(f"There is no script: {reason}.")
    block = smallest._table(as_run=True)
    # The numbers in a blame are those of the smaller case, and not the place's.
    blame = " ".join(wording.blame(smallest.result.at_fault))
    remarks = [
        *block.remarks,
        *([f"What follows is about the script's own inputs. {blame}"] if blame else []),
    ]
    return replace(block, title="To reproduce", remarks=remarks)


def _script_of_files(study: Study, seen: Sighting) -> Block:
    """Gives the script that runs a place of a saved model on the target at fault."""
    place, located = seen.place, seen.located
    if (size := sum(map(len, place.files.values()))) > standalone.LARGEST:
        return remark(
            f"Its smallest model takes {size:,} bytes, too many for a script. Set `out` to keep it."
        )
    name = place.blamed[-1]
    version = dict(zip(located.targets, located.versions, strict=True)).get(name)
    script = standalone.run(place, _parsed(name), version, study.timeout)
    ran = (
        "The script was run, and shows it."
        if script.confirmed
        else "Not confirmed: the script did not show it."
    )
    return Block("To reproduce", remarks=[ran], code=script.code, printed=[(name, script.transcript.text)])
