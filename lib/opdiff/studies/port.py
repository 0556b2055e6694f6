"""What a notebook needs to report one result of `opdiff.locate`, as that on ported models does."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import words
from ..core.errors import InputError
from ..models import Located
from ..models.result import advice, figures, notes
from ..models.result.survey import abridged, title
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding, blame_for
from ..render.blocks import Block, remark, table
from ..render.style import Picture
from . import causes

_NOTES_IN_A_SUMMARY = 2  # the first ones say how far the outputs differ, and how large rounding is


def subjects(baseline: str, other: str, inputs: Sequence[str]) -> tuple[str, str | None, Any]:
    """The two models and their inputs, from the notebook's parameters. With no model, the example's."""
    files = [*map(parameters.locate_input, inputs)]
    if baseline:
        return _found(baseline), _found(other) if other else None, files
    if other:
        raise InputError("parameter other: give the model to hold it against, as 'baseline'")
    example = parameters.SHIPPED / "models/tiny_vit.py"
    image = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("float32")
    return f"{example}:original", f"{example}:ported", files or {"x": image}


def finding(study: Study, located: Located, sides: str = "The two models", id: str = "port") -> Finding:
    """The verdict on the whole comparison. `sides` is what its headline calls the two."""
    claim, denial = f"{sides} compute different things", f"{sides} agree"
    if located.places:
        names = abridged([title(place.layer) for place in located.places], causes.MOST_DRAWN)
        count = words.count(len(located.places), "place")
        at_fault = tuple(dict.fromkeys(fault.target for fault in located.at_fault))
        blame, summary = blame_for(located.at_fault) or "No framework", f"They part at {count}: {names}."
        # A mistake in a port is in no release.
        live = liveness.of([x for x in study.ran if str(x.target) in at_fault], [], study.ran)
        return Finding(id, claim, "reproduced", summary, count, blame, at_fault, **live)
    if located.omissions:
        return Finding(id, claim, "not_run", f"Not run: {'; '.join(located.not_run)}.")
    first, rest = located.remarks[:_NOTES_IN_A_SUMMARY], located.remarks[_NOTES_IN_A_SUMMARY:]
    said = [*first, *(each for each in rest if isinstance(each, notes.LocalRounding))]  # the backward pass's
    return Finding(id, claim, "not_reproduced", " ".join(each.words() for each in said), denial=denial)


def findings(
    study: Study, located: Located, sides: str = "The two models", yours: str = "Your port", id: str = "port"
) -> list[causes.Shown]:
    """A finding for each cause with its evidence below it, or else the one that says that there is none.

    `yours` is who is at fault for a mistake in the user's own code.
    """
    return causes.findings(study, [located], yours) or [finding(study, located, sides, id)]


def headline(located: Located, sides: str = "The two models") -> str:
    """The result in one line, for the report's title."""
    if located.places:
        return f"{sides} part at {causes.counted([located])}"
    return f"{sides} could not be fully compared" if located.omissions else f"{sides} agree"


def key_picture(located: Located) -> Picture | None:
    """The error by depth or, if no layer could be compared since a side stopped, which side that was."""
    stop = figures.of_stop(located) if len(located.steps) < 2 else None
    return stop or (located.depth() if located.steps else None)


def places(located: Located) -> Iterator[Any]:
    """What to display for each place, without a finding: its hints and its fix, its heatmap and its case."""
    if not located.places:
        yield remark("There is no place to show.")
    for position, place in enumerate(located.places):
        yield Block(f"{title(place.layer)}, {place.direction}", remarks=[advice.what_to_change(place)])
        yield from causes.evidence([causes.Sighting(located, position)], position < causes.MOST_DRAWN)
        if place.case:
            yield causes.code_of(place.case)


def layers(located: Located) -> Block:
    """A folded table of every paired call, with its errors."""
    columns = ["Layer", "Other side", "Paired by", "Local error", "In float64", "Accumulated"]
    rows = []
    for step in located.steps:
        errors = ("" if x is None else words.number(x, 2) for x in (step.local, step.exact, step.accumulated))
        rows.append([title(step.layer), title(step.other), step.paired_by, *errors])
    return table(columns, rows, f"All {words.count(len(rows), 'paired call')}", folded=True)


def _found(model: str) -> str:
    """The model's name, with its file looked up as a notebook's files are."""
    file, marker, name = model.partition(".py:")
    return f"{parameters.locate(file + '.py')}:{name}" if marker else model
