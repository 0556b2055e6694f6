"""`locate` with one live model on two routes."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from ... import backends
from ...analysis.check import diagnose
from ...analysis.diagnosis import Fault
from ...core import words
from ...core.errors import InputError, OwnFailure, Unavailable
from ...execution import scratch
from ...worker import measure
from ..located import Located, Place, abridged
from ..pairs import how_to_leave_out, outermost, output_name
from ..request import Request
from . import draws, passes, places
from .descent import Culprit, Descent
from .probes import Gap
from .program import Bench
from .recording import Recording, record
from .replays import Alone, Replay

_ONLY_REPLAYED = (
    "A model object cannot leave its process, so its calls were played again and exported. "
    "To test how its Python code is traced too, give it as FILE.py:NAME."
)


def compare(request: Request) -> Located:
    _require_fitting(request)
    bench = Bench.of(request)
    with scratch.folder() as folder, bench.working():
        try:
            return _locate(request, bench, folder)
        except Unavailable as reason:
            return places.located(request, bench, Gap("unknown"), {}, not_run=[str(reason)])


def _require_fitting(request: Request) -> None:
    frameworks = {request.baseline.framework, *(target.framework for target in request.targets)} - {None}
    if len(frameworks) > 1:
        raise InputError(
            f"one model belongs to one framework, not to {words.listing(sorted(map(str, frameworks)))}"
        )
    for target in request.targets if request.grad else ():
        if not backends.route_of(target).gradients:
            raise InputError(f"target '{target}' has no backward pass; leave out --grad")


def _locate(request: Request, bench: Bench, folder: Path) -> Located:
    is_object = not request.baseline.builder
    recording = record(request, folder, in_full=is_object)
    whole, kinds = _whole(bench, recording), {x.path: x.kind for x in recording.transcript.layers}
    if len([outcome for outcome in whole.outcomes if outcome.status == "error"]) == 2:
        raise InputError(f"{request.baseline.label}: it runs on neither target; {places.symptom(whole)}")
    not_run = list(_not_compared(recording))
    if not (_needs_a_search(bench, recording, whole) or is_object):
        return places.located(request, bench, whole, kinds, not_run=not_run)
    if not is_object:
        try:
            recording = record(request, folder, in_full=True)
        except (InputError, OwnFailure) as error:  # it ran before, so it minds being watched
            scratch.require_room(folder)
            lost = f"The layers could not be run alone ({error}). The verdict does not depend on them."
            return places.located(request, bench, whole, kinds, notes=[lost], not_run=not_run)
        whole = _knowing_the_functions(bench, recording, whole)

    found, rest = [], whole
    if whole.diverges and (training := _left_in_training(bench, recording)):
        found, recording = [training], record(request, folder, in_full=True, evaluate=True)
        rest, not_run = _whole(bench, recording), list(_not_compared(recording))
    descent = Descent(bench, recording, None if is_object else rest)
    culprits = descent.culprits() if _needs_a_search(bench, recording, rest) or descent.replay.drawing else []
    firsts = {_key(culprit): culprit for culprit in reversed(culprits)}
    found += places.merged((_key(x), _place(recording, x, firsts[_key(x)] is x)) for x in culprits)
    faults = [fault for culprit in firsts.values() for fault in _faults(bench, culprit)]
    notes = [*([_ONLY_REPLAYED] if is_object else []), *([draws.NOTE] if descent.replay.drawing else [])]
    if is_object and not descent.replay.is_complete:
        not_run.append("some calls, which cannot be played again")
    return places.located(request, bench, whole, kinds, found, faults, [*notes, *descent.notes], not_run)


def _not_compared(recording: Recording) -> Iterator[str]:
    """An exported model returns tensors, and nothing else can be read from it."""
    outputs = recording.transcript.outputs
    tensors = [key for key, access in outputs.items() if access is not None]
    if others := [output_name(key) for key in outermost([x for x in outputs if x not in tensors], tensors)]:
        why = "an export returns only tensors"
        yield f"the comparison of {abridged(others)}: {why}. {how_to_leave_out(others[0])}"
    if changed := recording.transcript.changed:
        why = "the call changes it, and an export's buffers cannot be read"
        yield f"the comparison of {abridged(changed)}: {why}. {how_to_leave_out(changed[0])}"


def _knowing_the_functions(bench: Bench, recording: Recording, whole: Gap) -> Gap:
    """The verdict again, if the model turns out to draw random numbers, or to call tanh or its kin."""
    kinds = [statement.kind for statement in recording.transcript.statements]
    may_be_rounding = (whole.error or 0) <= measure.limits.PLAIN_ERROR or measure.saturates(
        kinds[-1] if kinds else ""
    )
    is_news = any(map(draws.is_drawn, kinds)) or (may_be_rounding and any(map(measure.saturates, kinds)))
    return _whole(bench, recording) if is_news and whole.kind in ("value", "unstable") else whole


def _model(bench: Bench, recording: Recording) -> Alone | Replay:
    return (Alone if recording.transcript.building else Replay)(
        bench, recording, recording.transcript.calls[0]
    )


def _whole(bench: Bench, recording: Recording) -> Gap:
    return places.unless_refused(_model(bench, recording).verdict(), bench)


def _needs_a_search(bench: Bench, recording: Recording, whole: Gap) -> bool:
    program = _model(bench, recording)
    return whole.diverges or program.may_hide_a_cause(program.whole, whole)


def _left_in_training(bench: Bench, recording: Recording) -> Place | None:
    """Such a layer draws random numbers, or uses the batch's statistics, and an export doesn't."""
    calls = [call for call in recording.transcript.calls if recording.held(call.path).is_training]
    by_kind = {recording.held(call.path).kind: call for call in reversed(calls) if not call.obstacle}
    for call in by_kind.values():
        program = (Alone if recording.transcript.building else Replay)(bench, recording, call)
        if program.steps and (gap := program.probe(program.whole)).diverges:
            first, *others = dict.fromkeys(each.path for each in calls)
            hint = f"{recording.held(first).kind} is in training mode; call eval() before you export"
            case = program.case(program.whole, program.feed(program.whole))
            return Place(first, first, error=gap.error, hints=(hint,), also=tuple(others), case=case)
    return None


def _texts(culprit: Culprit) -> list[str]:
    """Of its calls, without the variables that they assign."""
    if isinstance(culprit.program, Alone):
        return []
    statements = (culprit.program.steps[position].statement for position in culprit.cause.span)
    return [
        re.sub(r"^(x\d+|\{layer\}|returned) = ", "", (x.constructor or x.text).split("\n")[0])
        for x in statements
    ]


def _key(culprit: Culprit) -> Hashable:
    program = culprit.program
    sources = (
        [program.recording.held(program.call.path).source]
        if isinstance(program, Alone)
        else [program.steps[position].statement.source for position in culprit.cause.span]
    )
    kinds = [program.steps[position].kind for position in culprit.cause.span]
    return (
        *kinds,
        *sources,
        *(re.sub(r"\b[xw]\d+\b", "x", text) for text in _texts(culprit)),
        culprit.cause.gap.kind,
    )


def _place(recording: Recording, culprit: Culprit, in_full: bool) -> Place:
    program, (span, gap, _) = culprit.program, culprit.cause
    path = recording.transcript.calls[culprit.call].path
    if not in_full:
        return Place(path, path)
    if isinstance(program, Alone):
        function, source = None, recording.held(path).source or None
    else:
        calls = [program.steps[position].statement for position in span]
        functions = [statement for statement in calls if not statement.constructor]
        function, source = (functions[-1].kind, functions[-1].source or None) if functions else (None, None)
    return Place(
        path,
        path,
        "backward" if gap.is_backward else "forward",
        function,
        source,
        gap.error,
        tuple(_hints(culprit)),
        case=replace(
            program.case(span, program.feed(span)), title=f"{program.describe(span)}, exported alone"
        ),
        tensors=places.worst_tensors(gap),
    )


def _hints(culprit: Culprit) -> Iterator[str]:
    program, cause = culprit.program, culprit.cause
    yield places.symptom(cause.gap)
    if isinstance(program, Alone):
        yield "no call or layer inside it does so alone, so look at how its own code is traced"
    elif len(cause.span) > 1:
        run = abridged([program.name(position) for position in cause.span], 10)
        yield cause.refusal or f"each agrees alone; the shortest run that shows it is {run}"
    if len(cause.span) > 1 or _has_weights(culprit):  # one layer may be several operators
        yield from passes.curing(program, cause)
    yield from _texts(culprit)[:6]


def _has_weights(culprit: Culprit) -> bool:
    recording = culprit.program.recording
    return isinstance(culprit.program, Replay) and any(
        recording.held(recording.transcript.calls[x.call].path).weights
        if x.constructor
        else recording.weights & {*x.inputs}
        for x in culprit.program.statements(culprit.cause.span)
    )


def _faults(bench: Bench, culprit: Culprit) -> Iterator[Fault]:
    """By the rules of `check`. A tracer that is misled by the user's own code is not at fault."""
    program, (span, gap, _) = culprit.program, culprit.cause
    yield from places.crashes(gap)
    if isinstance(program, Replay) and not gap.failed and not set(span) & set(program.drawing):
        for fault in diagnose(program.case(span, program.feed(span)), bench.targets, bench.timeout).at_fault:
            if fault.kind != "precision":  # a route's float64 kernel is another kernel, and may well be right
                yield replace(fault, reason=f"{program.describe(span)}: {fault.reason}")
