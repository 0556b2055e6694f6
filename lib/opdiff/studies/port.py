"""What the notebook on ported models needs beside `opdiff.locate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import words
from ..core.errors import InputError
from ..models import Located, Place
from ..models.result.survey import title
from ..notebook import Study, liveness, parameters
from ..notebook.finding import Finding, blame_for
from ..render.blocks import Block, remark, table

_MOST_SHOWN = 8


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
    claim = "The two models compute different things"
    if located.places:
        names = words.listing(title(place.layer) for place in located.places[:_MOST_SHOWN])
        count = words.count(len(located.places), "place")
        at_fault = tuple(dict.fromkeys(fault.target for fault in located.at_fault))
        blame, summary = blame_for(located.at_fault) or "No framework", f"They part at {count}: {names}."
        # A mistake in a port is in no release.
        live = liveness.of([x for x in study.ran if str(x.target) in at_fault], [], study.ran)
        return Finding("port", claim, "reproduced", summary, count, blame, at_fault, **live)
    if located.not_run:
        return Finding("port", claim, "not_run", f"Not run: {'; '.join(located.not_run)}.")
    return Finding("port", claim, "not_reproduced", " ".join(located.notes[:2]))


def places(located: Located) -> Iterator[Any]:
    """For each place: why, its heatmap, and the code of its case."""
    if not located.places:
        yield remark("There is no place to show.")
    for place in located.places[:_MOST_SHOWN]:
        where = [f"{place.function} at {place.source}"] if place.function else []
        heading = f"{title(place.layer)}, {place.direction}"
        yield Block(heading, remarks=[*where, *place.hints])
        if place.tensors:
            yield located.heatmap(located.places.index(place))
        if place.case:
            yield _code(place)
    if len(located.places) > _MOST_SHOWN:
        yield remark(f"The table above lists the other {len(located.places) - _MOST_SHOWN}.")


def layers(located: Located) -> Block:
    columns = ["Layer", "Other side", "Paired by", "Local error", "In float64", "Accumulated"]
    rows = [
        [
            title(x.layer),
            title(x.other),
            x.paired_by,
            *("" if e is None else words.number(e, 2) for e in (x.local, x.exact, x.accumulated)),
        ]
        for x in located.steps
    ]
    return table(columns, rows, f"All {words.count(len(rows), 'paired call')}", folded=True)


def _code(place: Place) -> Block:
    case = place.case
    assert case
    sides = (
        "\n".join(filter(None, [f"# {name}", case.setups.get(name), call]))
        for name, call in case.calls.items()
    )
    return Block("Its case", code="\n\n".join(sides), folded=True)


def _found(model: str) -> str:
    file, marker, name = model.partition(".py:")
    return f"{parameters.locate(file + '.py')}:{name}" if marker else model
