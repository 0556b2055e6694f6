"""A `Survey` as the plain data of a saved result, and back. A key of a later release is passed over."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ...analysis.diagnosis import Diagnosis
from ...formats import encoding, storage
from .survey import Place, Step, Survey

KIND = "located"


def write(survey: Survey, draft: Path) -> None:
    document = vars(survey) | {
        "kind": KIND,
        "places": [_encode_place(place) for place in survey.places],
        "steps": [vars(step) for step in survey.steps],
        "at_fault": [encoding.encode_fault(fault) for fault in survey.at_fault],
    }
    storage.write(document, draft)


def decode(document: Mapping[str, Any]) -> Survey:
    parts = {
        "places": [_decode_place(entry) for entry in document["places"]],
        "steps": [_record(Step, entry) for entry in document["steps"]],
        "at_fault": [encoding.decode_fault(entry) for entry in document["at_fault"]],
    }
    survey = _record(Survey, {**document, **parts})
    if set(map(len, (survey.models, survey.targets, survey.versions, survey.unpaired_by_side))) != {2}:
        raise ValueError("a survey has two sides")
    return survey


def _encode_place(place: Place) -> dict[str, Any]:
    return vars(place) | {
        "case": place.case and encoding.encode(Diagnosis(place.case, (), (), ())),
        "files": {name: np.frombuffer(content, np.uint8) for name, content in place.files.items()},
    }


def _decode_place(entry: Mapping[str, Any]) -> Place:
    files = {os.path.basename(name): content.tobytes() for name, content in entry["files"].items()}
    return _record(
        Place, {**entry, "case": entry["case"] and encoding.decode(entry["case"]).case, "files": files}
    )


def _record(kind: Any, entry: Mapping[str, Any]) -> Any:
    values = {each.name: entry[each.name] for each in fields(kind) if each.name in entry}
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})
