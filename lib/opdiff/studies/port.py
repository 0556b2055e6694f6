"""What the notebook on ported models needs beside `opdiff.locate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import words
from ..core.case import Case
from ..core.errors import InputError
from ..models import Located
from ..models.result.survey import title
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding, blame_for
from ..render.blocks import Block, remark, table

_MOST_SHOWN = 8  # places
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


def finding(study: Study, located: Located) -> Finding:
    """The report's finding on the two models."""
    claim = "The two models compute different things"
    if located.places:
        names = words.listing(title(place.layer) for place in located.places[:_MOST_SHOWN])
        count = words.count(len(located.places), "place")
        at_fault = tuple(dict.fromkeys(fault.target for fault in located.at_fault))
        blame, summary = blame_for(located.at_fault) or "No framework", f"They part at {count}: {names}."
        # A mistake in a port is in no release.
        live = liveness.of([x for x in study.ran if str(x.target) in at_fault], [], study.ran)
        return Finding("port", claim, "reproduced", summary, count, blame, at_fault, **live)
    if located.omissions:
        return Finding("port", claim, "not_run", f"Not run: {'; '.join(located.not_run)}.")
    return Finding("port", claim, "not_reproduced", " ".join(located.notes[:_NOTES_IN_A_SUMMARY]))


def places(located: Located) -> Iterator[Any]:
    """What to display for each place: its hints and its fix, its heatmap, and the code of its case."""
    if not located.places:
        yield remark("There is no place to show.")
    for position, place in enumerate(located.places[:_MOST_SHOWN]):
        where = [f"{place.function} at {place.source}"] if place.function else []
        heading = f"{title(place.layer)}, {place.direction}"
        fix = [place.fix.words()] if place.fix else []
        yield Block(heading, remarks=[*where, *place.hints, *fix])
        if place.tensors:
            yield located.heatmap(position)
        if place.case:
            yield _code(place.case)
    if len(located.places) > _MOST_SHOWN:
        yield remark(f"The table above lists the other {len(located.places) - _MOST_SHOWN}.")


def layers(located: Located) -> Block:
    """A folded table of every paired call, with its errors."""
    columns = ["Layer", "Other side", "Paired by", "Local error", "In float64", "Accumulated"]
    rows = []
    for step in located.steps:
        errors = ("" if x is None else words.number(x, 2) for x in (step.local, step.exact, step.accumulated))
        rows.append([title(step.layer), title(step.other), step.paired_by, *errors])
    return table(columns, rows, f"All {words.count(len(rows), 'paired call')}", folded=True)


def _code(case: Case) -> Block:
    sides = (
        "\n".join(filter(None, [f"# {name}", case.setups.get(name), call]))
        for name, call in case.calls.items()
    )
    return Block("Its case", code="\n\n".join(sides), folded=True)


def _found(model: str) -> str:
    """The model's name, with its file looked up as a notebook's files are."""
    file, marker, name = model.partition(".py:")
    return f"{parameters.locate(file + '.py')}:{name}" if marker else model
