"""`locate` on recordings: two against each other, or one against a CPU's float64."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from ..analysis.diagnosis import Fault
from ..analysis.facts import Fact
from ..backends.targets import parse_target
from ..core import progress
from ..core.errors import InputError
from ..core.target import Target
from ..execution import scratch
from ..models.result.located import Located, Place
from ..models.result.survey import Stage, StageCell
from . import facts
from .audit import Audit
from .pairing import ModelPair, batch_size, looks_made_up, pair_models
from .recording import RecordedModel, Recording
from .replays import Replays
from .result import ComparedPrograms
from .stages import CallComparison
from .training import batches
from .training.completion import completed

Given = str | os.PathLike[str]


def locate(paths: Sequence[Given], targets: Sequence[str | Target], timeout: float) -> ComparedPrograms:
    """`targets` are builds to replay on, in place of the default ones."""
    chosen = [parse_target(each, for_files=True) for each in targets]
    if unfit := [each for each in chosen if each.route != "eager" or each.device != "cpu"]:
        raise InputError(f"target '{unfit[0]}': a recording is replayed on a CPU, so name only a build")
    recordings = [Recording(path) for path in paths]
    with scratch.folder() as folder:
        replays = Replays(folder, timeout, chosen)
        return (
            _audited(recordings[0], replays)
            if len(recordings) == 1
            else _compared(*recordings[:2], replays=replays)
        )


def _compared(baseline: Recording, other: Recording, *, replays: Replays) -> ComparedPrograms:
    pairs, names = pair_models(baseline, other), _names(baseline)
    comparison = CallComparison(replays, is_training=bool(baseline.others or other.others))
    calls = sorted(
        ((models, pair) for models in pairs for pair in models.calls), key=lambda each: each[1].baseline.began
    )
    for models, pair in progress.counted(calls, "calls"):
        comparison.add(pair, names[models.baseline])
    paired = {model for models in pairs for model in (models.baseline, models.other)}
    lonely = [
        facts.NoCounterpart(recording.label, model.name, model.calls[0].origin.source)
        for recording in (baseline, other)
        for model in recording.models
        if model not in paired
    ]
    remarks = [*_endings([baseline, other]), *comparison.remarks]
    remarks += [note for models in pairs for note in _of_pairing(models, names[models.baseline])]
    omissions = [*lonely, *_lacking([baseline, other])]
    omissions += [each for models in pairs for each in _left_over(models, names[models.baseline])]
    searched, faults = list[Located](), list[Fault]()
    for model in comparison.models.values():
        remarks += [*model.remarks, *model.audit.notes]
        omissions += [*model.omissions, *model.audit.omissions]
        searched += model.searched
        faults += [*(fault for each in model.searched for fault in each.at_fault), *model.audit.faults]
    # The error by depth is that of one model: the first with a place.
    drawn = sorted(searched, key=lambda each: not each.places)[:1]
    result = ComparedPrograms(
        [baseline.label, other.label],
        [_target(baseline), _target(other)],
        [baseline.calls[0].origin.version, other.calls[0].origin.version],
        places=comparison.places,
        steps=[step for each in drawn for step in each.steps],
        at_fault=faults,
        remarks=[*dict.fromkeys(remarks)],
        omissions=[*dict.fromkeys(omissions)],
        error=comparison.error,
        rounding=next((each.rounding for each in drawn), None),
        stages=comparison.cells,
        costs=[cost for each in drawn for cost in each.costs],
        keep=[layer for each in drawn for layer in each.keep],
    )
    if comparison.is_training:
        result = completed(result, (baseline, other), pairs, names, replays)
    elif result.verdict == "agree" and (loose := [x for x in result.stages if x.status == "follows"]):
        reason = "it differs, and no earlier difference was found that it could follow from"
        result = replace(result, omissions=[facts.CallNotCompared(loose[0].model, loose[0].call, reason)])
    elif result.places:
        by_name = {names[models.baseline]: models for models in pairs}
        result = replace(result, places=[_with_order(x, by_name[x.model]) for x in result.places])
    elif result.verdict == "agree" and not any(isinstance(x, facts.NarrowSide) for x in result.remarks):
        result = replace(result, remarks=[_all_agree(baseline, other, len(calls)), *result.remarks])
    return _in_order(result)


def _with_order(place: Place, models: ModelPair) -> Place:
    """Data that no change accounts for may be the baseline's own, from another call."""
    if not any(isinstance(cause, facts.OtherData) for cause in place.causes):
        return place
    hint = batches.hint(models, models.calls[place.call or 0])
    if not hint or hint.how in ("augmented", "unrelated"):
        return place
    return replace(place, causes=(hint,), fix=hint.fix())


def _audited(recording: Recording, replays: Replays) -> ComparedPrograms:
    audit, names, cells = Audit(replays), _names(recording), []
    calls = [(model, index, call) for model in recording.models for index, call in enumerate(model.calls)]
    for model, index, call in progress.counted(sorted(calls, key=lambda each: each[2].began), "calls"):
        is_off = audit.add(call, index) if call.has_returned else None
        cells.append(
            StageCell(
                names[model],
                index,
                "model",
                "not compared" if is_off is None else "differs" if is_off else "rounding",
            )
        )
        if not call.has_returned:
            audit.omissions.append(
                facts.CallNotCompared(names[model], index, call.about.failure or "it never returned")
            )
    return ComparedPrograms(
        ["its steps", recording.label],
        ["a CPU in float64", _target(recording)],
        [None, recording.calls[0].origin.version],
        places=list(audit.places.values()),
        steps=list(audit.steps.values()),
        at_fault=audit.faults,
        remarks=[*dict.fromkeys([*_endings([recording]), *audit.notes])],
        omissions=[*dict.fromkeys([*_lacking([recording]), *audit.omissions])],
        rounding=audit.rounding or None,
        stages=cells,
    )


def _in_order(result: ComparedPrograms) -> ComparedPrograms:
    """The places of one call go by their stages."""
    calls = list(dict.fromkeys((place.model, place.call) for place in result.places))
    stages = get_args(Stage)
    ordered = sorted(result.places, key=lambda x: (calls.index((x.model, x.call)), stages.index(x.stage)))
    return replace(result, places=ordered)


def _names(recording: Recording) -> dict[RecordedModel, str]:
    """Models of one name are numbered in the order of their first calls."""
    counts, seen, names = Counter(model.name for model in recording.models), Counter[str](), {}
    for model in recording.models:
        seen[model.name] += 1
        names[model] = model.name if counts[model.name] == 1 else f"{model.name} #{seen[model.name]}"
    return names


def _target(recording: Recording) -> str:
    """What ran its first model, as a target would name it."""
    call = recording.models[0].calls[0]
    route = ":predictor" if "onednn" in call.origin.settings else ""
    return call.origin.framework + route + ("" if call.origin.device == "cpu" else ":gpu")


def _of_pairing(models: ModelPair, name: str) -> Iterator[Fact]:
    sides, first = (models.baseline, models.other), models.calls[0]
    for model, skipped in zip(sides, models.skipped, strict=True):
        if skipped:
            yield facts.WarmUps(name, model.calls[0].recording.label, skipped)
    left, right = (len(model.calls) - skipped for model, skipped in zip(sides, models.skipped, strict=True))
    if first.rows:
        ours, theirs = (
            sum(map(batch_size, model.calls[n:])) for model, n in zip(sides, models.skipped, strict=True)
        )
        yield facts.PairedBySamples(name, (ours, theirs))
    elif left != right:
        yield facts.UnequalCalls(name, (left, right), len(models.calls))
    for call, paired in ((first.baseline, first.outputs.keys()), (first.other, first.outputs.values())):
        if paired and (names := tuple(key or "out" for key in call.about.outputs if key not in paired)):
            yield facts.OutputsOnOneSide(name, call.recording.label, names)


def _left_over(models: ModelPair, name: str) -> Iterator[Fact]:
    """Calls on data that the other program never gave its model, though its recording had room."""
    paired = [{pair.calls[side] for pair in models.calls} for side in (0, 1)]
    sides = models.baseline, models.other
    for own, others, taken, skipped in zip(sides, sides[::-1], paired, models.skipped, strict=True):
        recording, theirs = own.calls[0].recording, others.calls[0].recording
        seen = {x.file for call in taken for x in call.about.inputs.values()}
        rest = [x for x in own.calls[:skipped] if not looks_made_up(x)]
        is_cut = len(others.calls) >= theirs.most_calls or theirs.state or theirs.exit_code
        if not (is_cut or recording.others or theirs.others):
            rest += [call for call in own.calls[skipped:] if call not in taken]
        if rest := [call for call in rest if not seen >= {x.file for x in call.about.inputs.values()}]:
            yield facts.CallsOnOneSide(name, recording.label, len(rest), own.calls.index(rest[0]))


def _endings(recordings: Sequence[Recording]) -> list[Fact]:
    return [facts.EndedBadly(each.label, each.exit_code) for each in recordings if each.exit_code]


def _lacking(recordings: Sequence[Recording]) -> Iterator[Fact]:
    for each in recordings:
        yield from (facts.NotRecorded(each.label, what, why) for what, why in each.lacks)
        if each.state:
            yield facts.RecordingStopped(each.label, each.state.value)


def _all_agree(baseline: Recording, other: Recording, calls: int) -> facts.AllCallsAgree:
    lines = []
    for recording in (baseline, other):
        last = max((model.calls[-1] for model in recording.models), key=lambda call: call.began).origin
        lines.append(
            f"{last.source} (called from {last.own_source})"
            if last.own_source not in ("", last.source)
            else last.source
        )
    is_cut = any(len(model.calls) >= each.most_calls for each in (baseline, other) for model in each.models)
    return facts.AllCallsAgree(calls, tuple(filter(None, lines)), is_cut)
