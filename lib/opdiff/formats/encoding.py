"""A diagnosis as the plain data of a saved result, and back.

The keys here are the format, whatever the classes become. A key that a later release added is passed over.
"""

from collections.abc import Mapping
from typing import Any

from ..analysis.diagnosis import Diagnosis, Fault, Judgement, Run
from ..core import tensors
from ..core.case import Case
from ..core.errors import InputError
from ..core.outcome import Outcome
from ..core.target import Target
from ..core.vocabulary import VERDICTS
from ..worker.measure import Difference

Entry = Mapping[str, Any]
# The keys whose values are stored as they are.
_CASE = (
    "inputs",
    "calls",
    "op",
    "attrs",
    "rtol",
    "atol",
    "gradcheck",
    "seed",
    "title",
    "source",
    "setups",
    "two_ways",
    "trace_inputs",
)
_TARGET = ("framework", "release", "python", "route", "runtime_release", "device", "typed")
_OUTCOME = ("status", "detail", "version", "device", "route", "runtime_version", "signal", "artifacts")
_RUN = ("gradcheck", "explained_by", "unexplained")
_JUDGEMENT = ("verdict", "note")
_DIFFERENCE = ("size", "mismatched", "nonfinite", "max_abs", "limit", "passing_atol", "passing_rtol")
_FAULT = ("target", "kind", "reason", "function", "expected")


def encode(diagnosis: Diagnosis) -> Entry:
    return {
        "case": _written(diagnosis.case, *_CASE, "grad", "lengths", "without_passes"),
        "runs": [_encode_run(run) for run in diagnosis.runs],
        "at_fault": [_written(fault, *_FAULT, "tensor") for fault in diagnosis.at_fault],
        "notes": diagnosis.notes,
        "explained": diagnosis.explained,
    }


def decode(document: Entry) -> Diagnosis:
    entry = document["case"]
    lengths = {name: tuple(counts) for name, counts in entry["lengths"].items()}
    case = Case(
        **_read(entry, *_CASE),
        grad=tuple(entry["grad"]),
        lengths=lengths,
        without_passes=tuple(entry.get("without_passes", ())),
    )
    faults = (
        Fault(**_read(each, *_FAULT), tensor=each["tensor"] and tensors.parse(each["tensor"]))
        for each in document["at_fault"]
    )
    return Diagnosis(
        case,
        tuple(map(_decode_run, document["runs"])),
        tuple(faults),
        tuple(document["notes"]),
        document.get("explained", False),
    )


def _encode_run(run: Run) -> Entry:
    outcome = (
        _written(run.outcome, *_OUTCOME, "tensors", "no_gradient", "environment", "frames")
        | {"keys": {name: name.keys for name in run.outcome.outputs}}
        | {"target": _written(run.outcome.target, *_TARGET)}
    )
    judgements = {
        name: _written(each, *_JUDGEMENT)
        | {"difference": each.difference and _written(each.difference, *_DIFFERENCE, "worst_index")}
        for name, each in run.tensors.items()
    }
    return _written(run, *_RUN) | {"outcome": outcome, "tensors": judgements}


def _decode_run(entry: Entry) -> Run:
    ran = entry["outcome"]
    # The target is not parsed again: the interpreter that it names may be on another machine.
    target = Target(**_read(ran["target"], *_TARGET))
    keys = ran.get("keys", {})
    arrays = {tensors.parse(name, keys.get(name, ())): array for name, array in ran["tensors"].items()}
    judgements = {
        tensors.parse(name, keys.get(name, ())): _decode_judgement(each)
        for name, each in entry["tensors"].items()
    }
    return Run(
        Outcome(
            target,
            tensors=arrays,
            no_gradient=tuple(ran.get("no_gradient", ())),
            frames=tuple(ran.get("frames", ())),
            **_read(ran, *_OUTCOME, "environment"),
        ),
        judgements,
        **_read(entry, *_RUN),
    )


def _decode_judgement(entry: Entry) -> Judgement:
    if entry["verdict"] not in VERDICTS:
        raise InputError(
            f"has the verdict {entry['verdict']!r} of a later release; upgrade opdiff to open it"
        )
    if difference := entry["difference"]:
        worst = difference["worst_index"]
        difference = Difference(
            **_read(difference, *_DIFFERENCE), worst_index=None if worst is None else tuple(worst)
        )
    return Judgement(difference=difference, **_read(entry, *_JUDGEMENT))


def _written(record: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}


def _read(entry: Entry, *keys: str) -> dict[str, Any]:
    return {key: entry[key] for key in keys if key in entry}
