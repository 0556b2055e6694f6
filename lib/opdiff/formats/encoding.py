"""A diagnosis as the plain data of a saved result, and back.

The keys here are the format, whatever the classes become. A key that a later release added is passed over.
A fact is saved twice, as its words and as its fields. Where a file has no fields that this release knows,
the words stand for the fact.
"""

from collections.abc import Mapping
from typing import Any

from ..analysis.diagnosis import Diagnosis, Fault, Judgement, Run
from ..analysis.facts import Fact, StoredText
from ..analysis.facts.reasons import Reason, StoredReason
from ..core import tensors
from ..core.case import Case
from ..core.errors import InputError
from ..core.outcome import Outcome, exception_in
from ..core.target import Target
from ..core.vocabulary import VERDICTS
from ..worker.measure import Difference
from . import factfields, two_ways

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
    "trace_inputs",
    "route_options",
    "trusts_reference",
)
_TARGET = ("framework", "release", "python", "route", "runtime_release", "device", "typed", "call")
_OUTCOME = ("status", "detail", "version", "device", "route", "runtime_version", "signal", "artifacts")
_RUN = ("gradcheck", "explained_by", "unexplained")
_DIFFERENCE = ("size", "mismatched", "nonfinite", "max_abs", "limit", "passing_atol", "passing_rtol")


def encode(diagnosis: Diagnosis) -> Entry:
    return {
        "case": encode_case(diagnosis.case),
        "runs": [_encode_run(run) for run in diagnosis.runs],
        "at_fault": [encode_fault(fault) for fault in diagnosis.at_fault],
        "notes": diagnosis.notes,
        "remarks": [factfields.encode(remark) for remark in diagnosis.remarks],
        "explained": diagnosis.explained,
    }


def decode(document: Entry) -> Diagnosis:
    notes = document["notes"]
    remarks = zip(document.get("remarks", [None] * len(notes)), notes, strict=True)
    return Diagnosis(
        decode_case(document["case"]),
        tuple(map(_decode_run, document["runs"])),
        tuple(map(decode_fault, document["at_fault"])),
        tuple(factfields.decode(entry) or _stored(note) for entry, note in remarks),
        document.get("explained", False),
    )


def encode_case(case: Case) -> Entry:
    return _written(case, *_CASE, "grad", "lengths", "without_passes")


def decode_case(entry: Entry) -> Case:
    case = Case(
        **_read(entry, *_CASE),
        grad=tuple(entry["grad"]),
        lengths={name: tuple(counts) for name, counts in entry["lengths"].items()},
        without_passes=tuple(entry.get("without_passes", ())),
    )
    return two_ways.migrated(case) if entry.get(two_ways.KEY) else case


def encode_fault(fault: Fault) -> Entry:
    return {**fault.to_json(), "why": factfields.encode(fault.why), "part": fault.part} | (
        {"witness": fault.witness} if fault.witness else {}
    )


def decode_fault(entry: Entry) -> Fault:
    why, part = factfields.decode(entry.get("why")), entry.get("part")
    if not isinstance(why, Reason):
        why, part = StoredReason(entry["reason"], entry.get("expected")), None  # those words name the part
        factfields.require_typed(why)
    tensor = tensors.parse(entry["tensor"]) if entry["tensor"] else None
    where = entry.get("function"), part, entry.get("project"), entry.get("pass"), entry.get("witness")
    return Fault(entry["target"], entry["kind"], why, tensor, *where)


def _stored(text: str) -> Fact:
    return factfields.require_typed(StoredText(text))


def _encode_run(run: Run) -> Entry:
    outcome = (
        _written(run.outcome, *_OUTCOME, "tensors", "no_gradient", "environment", "frames", "exception")
        | {"keys": {name: name.keys for name in run.outcome.outputs}}
        | {"target": _written(run.outcome.target, *_TARGET)}
    )
    judgements = {name: _encode_judgement(each) for name, each in run.tensors.items()}
    return _written(run, *_RUN) | {"outcome": outcome, "tensors": judgements}


def _encode_judgement(judgement: Judgement) -> Entry:
    difference, why = judgement.difference, judgement.why
    return _written(judgement, "verdict", "note", "against") | {
        "difference": _written(difference, *_DIFFERENCE, "worst_index") if difference else None,
        "why": factfields.encode(why) if why else None,
    }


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
            exception=ran["exception"] if "exception" in ran else exception_in(ran["detail"]),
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
    why, against = factfields.decode(entry.get("why")), entry.get("against")
    if not why and entry.get("note"):
        why, against = _stored(entry["note"]), None  # those words name the target
    return Judgement(entry["verdict"], difference, why, against)


def _written(record: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}


def _read(entry: Entry, *keys: str) -> dict[str, Any]:
    return {key: entry[key] for key in keys if key in entry}
