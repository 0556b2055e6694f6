"""A `Survey` as the plain data of a saved result, and back.

Each fact is saved twice: as fields, and as its words. The words stand in wherever the fields are missing, as
in a file of an earlier release, or cannot be read, as in one of a later release.
Unknown keys are passed over.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from ...analysis.diagnosis import Diagnosis
from ...analysis.facts import Fact, StoredText
from ...formats import encoding, factfields, storage
from .costs import Cost
from .survey import Place, StageCell, Step, Survey

KIND = "located"

Entry = Mapping[str, Any]
Saved = TypeVar("Saved", Survey, Place, Step, Cost, StageCell)

# The map of layers shows how a route stops. A file without facts holds that only in a place's first hint.
_FAILURE_IN_OLD_FILES = re.compile(r"(?P<side>.+?) (?P<how>raises|crashes|hangs): (?P<detail>.*)", re.DOTALL)


def write(survey: Survey, draft: Path) -> None:
    document = vars(survey) | {
        "kind": KIND,
        "places": [_encode_place(place) for place in survey.places],
        "steps": [vars(step) for step in survey.steps],
        "stages": [vars(cell) for cell in survey.stages],
        "costs": [vars(cost) for cost in survey.costs],
        "weights": survey.weights and factfields.encode(survey.weights),
        "files": {},
        "at_fault": [encoding.encode_fault(fault) for fault in survey.at_fault],
        "notes": survey.notes,
        "remarks": [factfields.encode(remark) for remark in survey.remarks],
        "not_run": survey.not_run,
        "omissions": [factfields.encode(omission) for omission in survey.omissions],
    }
    storage.write(document, draft)


def decode(document: Entry) -> Survey:
    # A fact can be decoded only once its class is defined. That takes a tenth of a second for all of them,
    # which `opdiff.load` should not spend on other kinds of result.
    from . import baked, copies, hints, narrowing, notes, of_files, omissions, onnx_files  # noqa: F401

    parts = {
        "places": [_decode_place(entry) for entry in document["places"]],
        "steps": [_built(Step, entry) for entry in document["steps"]],
        "stages": [_built(StageCell, entry) for entry in document.get("stages", ())],
        "costs": [_built(Cost, entry) for entry in document.get("costs", ())],
        "weights": factfields.decode(document.get("weights")),
        "files": {},
        "at_fault": [encoding.decode_fault(entry) for entry in document["at_fault"]],
        "remarks": _facts(document.get("remarks"), document["notes"]),
        "omissions": _facts(document.get("omissions"), document["not_run"]),
    }
    survey = _built(Survey, {**document, **parts})
    if set(map(len, (survey.models, survey.targets, survey.versions, survey.unpaired_by_side))) != {2}:
        raise ValueError("a survey has two sides")
    return survey


def _encode_place(place: Place) -> dict[str, Any]:
    return vars(place) | {
        "hints": place.hints,
        "causes": [factfields.encode(cause) for cause in place.causes],
        "fix": {"fact": factfields.encode(place.fix), "words": place.fix.words()} if place.fix else None,
        "case": encoding.encode(Diagnosis(place.case, (), (), ())) if place.case else None,
        "files": {name: np.frombuffer(content, np.uint8) for name, content in place.files.items()},
    }


def _decode_place(entry: Entry) -> Place:
    causes = _facts(entry.get("causes"), entry["hints"])
    if "causes" not in entry and causes:
        causes[0] = _old_failure(entry["hints"][0]) or causes[0]
    fix = entry.get("fix")
    parts = {
        "causes": causes,
        "fix": _fact(fix["fact"], fix["words"]) if fix else None,
        "case": encoding.decode(entry["case"]).case if entry["case"] else None,
        "files": {os.path.basename(name): content.tobytes() for name, content in entry["files"].items()},
    }
    return _built(Place, {**entry, **parts})


def _old_failure(hint: str) -> Fact | None:
    from .hints import HowItStops, SideStops

    old = _FAILURE_IN_OLD_FILES.fullmatch(hint)
    return SideStops(cast(HowItStops, old["how"]), old["detail"], old["side"]) if old else None


def _facts(entries: Sequence[Entry] | None, sentences: Sequence[str]) -> list[Fact]:
    if entries is None:
        return [_fact(None, sentence) for sentence in sentences]
    return [_fact(entry, sentence) for entry, sentence in zip(entries, sentences, strict=True)]


def _fact(entry: Entry | None, sentence: str) -> Fact:
    return factfields.decode(entry) or factfields.require_typed(StoredText(sentence))


def _built(kind: type[Saved], entry: Entry) -> Saved:
    """An instance from those keys of an entry that are its fields. JSON has made lists of its tuples."""
    values: dict[str, Any] = {}
    for field in fields(kind):
        if field.name in entry:
            value = entry[field.name]
            values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)
