"""`locate` with one live model on two routes, such as eager against an export."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from ... import backends
from ...analysis import noise
from ...analysis.check import diagnose
from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...core import words
from ...core.errors import InputError, OwnFailure, Unavailable
from ...execution import scratch
from ...traces import slices
from ...worker import measure
from ...worker.tracing.trace import FunctionCall, Layer
from ..request.given import Request
from ..request.pairs import outermost, output_name
from ..result import hints, notes, omissions
from ..result.hints import Hint
from ..result.located import Located, Place
from ..result.omissions import Omission
from ..result.survey import abridged_run, with_faults
from . import baking, draws, eager_run, parts, passes, places
from .descent import Descent, LocatedCause
from .eager_run import EagerRun
from .parts import Alone, Playback
from .probes import PartGap
from .program import Bench

_HAS_TWO_MODES = re.compile(r"Dropout|BatchNorm|RReLU")
_MOST_CALLS_SHOWN = 6  # as source text, in the hints of one place


def compare(request: Request) -> Located:
    _require_fitting(request)
    bench = Bench.of(request)
    with scratch.folder() as folder, bench.working():
        try:
            return _locate(request, bench, folder)
        except Unavailable as reason:
            return places.located(
                request, bench, PartGap("unknown"), {}, omissions=[omissions.NoEagerRun(str(reason))]
            )


def _require_fitting(request: Request) -> None:
    frameworks = {request.baseline.framework, *(target.framework for target in request.targets)} - {None}
    if len(frameworks) > 1:
        raise InputError(
            f"one model belongs to one framework, not to {words.listing(sorted(map(str, frameworks)))}"
        )
    if request.trace_inputs and not request.baseline.builder:
        raise InputError("a model object cannot be exported at other inputs; give it as FILE.py:NAME")
    for target in request.targets:
        if request.grad and not backends.route_of(target).gradients:
            raise InputError(f"target '{target}' has no backward pass; leave out --grad")


def _locate(request: Request, bench: Bench, folder: Path) -> Located:
    """Judge the whole model first. Its calls are traced only if there is something to search for."""
    is_object = not request.baseline.builder
    eager = eager_run.run(request, folder, in_full=is_object)
    whole = _whole(bench, eager)
    kinds = {layer.path: layer.kind for layer in eager.trace.layers.values()}
    if [outcome.status for outcome in whole.outcomes] == ["error", "error"]:
        raise InputError(
            f"{request.baseline.label}: it runs on neither target; {places.symptom(whole).words()}"
        )
    not_run = list(_not_compared(eager))
    if not (_needs_a_search(bench, eager, whole) or is_object):
        return places.located(request, bench, whole, kinds, omissions=not_run)
    if not is_object:
        try:
            eager = eager_run.run(request, folder, in_full=True)
        except (InputError, OwnFailure) as error:  # it ran before, so it minds being watched
            scratch.require_room(folder)
            lost = notes.PartsLost(str(error))
            return places.located(request, bench, whole, kinds, remarks=[lost], omissions=not_run)
        whole = _knowing_the_functions(bench, eager, whole)

    # A layer in training mode would hide every other cause, so the search goes on in eval mode.
    found, rest = [], whole
    if whole.diverges and (training := _left_in_training(bench, eager)):
        found, eager = [training], eager_run.run(request, folder, in_full=True, evaluate=True)
        rest, not_run = _whole(bench, eager), list(_not_compared(eager))
    descent = Descent(bench, eager, None if is_object else rest)
    culprits = descent.culprits() if _needs_a_search(bench, eager, rest) or descent.playback.drawing else []
    kept = {x.call: baking.find(x.program, x.cause.gap) for x in culprits if isinstance(x.program, Alone)}
    groups = places.grouped(culprits, lambda culprit: _key(culprit, kept.get(culprit.call)))
    faults: list[Fault] = []
    for group in groups:
        place, own = _place(eager, group, kept.get(group[0].call)), list(_faults(bench, group[0]))
        found.append(with_faults(place, own))
        faults = [*own, *faults]
    remarks: list[Fact] = []
    if is_object:
        remarks.append(notes.OnlyPlayedBack())
    if descent.playback.drawing:
        remarks.append(notes.BaselinesDraws())
    if is_object and not descent.playback.is_complete:
        not_run.append(omissions.CallsNotPlayed())
    return places.located(request, bench, whole, kinds, found, faults, [*remarks, *descent.notes], not_run)


def _not_compared(eager: EagerRun) -> Iterator[Omission]:
    """The results that an export cannot give, since it returns only tensors and hides its buffers."""
    tensors = list(eager.trace.layer_calls[0].outputs)
    if others := outermost(eager.other_results, tensors):
        yield omissions.NotExported(tuple(map(output_name, others)), "output")
    if eager.trace.state:
        yield omissions.NotExported(tuple(eager.trace.state), "buffer")


def _knowing_the_functions(bench: Bench, eager: EagerRun, whole: PartGap) -> PartGap:
    """The verdict again, if the model turns out to draw random numbers, or to call tanh or its kin."""
    kinds = list(map(eager.kind, eager.trace.function_calls))
    ends_flat = bool(kinds) and measure.saturates(kinds[-1])
    may_be_rounding = ends_flat or (whole.error or 0) <= measure.limits.PLAIN_ERROR
    is_news = any(map(draws.is_drawn, kinds)) or (may_be_rounding and any(map(measure.saturates, kinds)))
    return _whole(bench, eager) if is_news and whole.kind in ("value", "unstable") else whole


def _program(bench: Bench, eager: EagerRun, position: int = 0) -> Alone | Playback:
    """The program for one layer call, by default the model's own.

    A model object cannot leave its process, so only its calls can be exported.
    """
    if eager.trace.building:
        return Alone(bench, eager, position)
    return Playback(bench, eager, eager.trace.layer_calls[position])


def _whole(bench: Bench, eager: EagerRun) -> PartGap:
    """The verdict on the whole model."""
    return places.unless_refused(_program(bench, eager).verdict(), bench)


def _needs_a_search(bench: Bench, eager: EagerRun, whole: PartGap) -> bool:
    program = _program(bench, eager)
    return whole.diverges or program.may_hide_a_cause(program.whole, whole)


def _left_in_training(bench: Bench, eager: EagerRun) -> Place | None:
    """One place for the layers in training mode, if any of them differs on the routes.

    Such a layer draws random numbers, or uses the batch's statistics, and an export doesn't.
    """
    layers = eager.trace.layers
    calls = {n: call for n, call in enumerate(eager.trace.layer_calls) if _is_training(layers[call.path])}
    by_kind = {layers[call.path].kind: n for n, call in reversed(calls.items()) if not parts.obstacle(call)}
    for position in by_kind.values():
        program = _program(bench, eager, position)
        if program.steps and (gap := program.probe(program.whole)).diverges:
            first, *others = dict.fromkeys(each.path for each in calls.values())
            hint = hints.ExportedInTraining(layers[first].kind)
            case = program.case(program.whole, program.feed(program.whole))
            return Place(
                first, first, error=gap.error, causes=(hint,), fix=hint.fix(), also=tuple(others), case=case
            )
    return None


def _is_training(layer: Layer) -> bool:
    """Whether it is in training mode, and of a kind that then computes something else."""
    return layer.training and bool(_HAS_TWO_MODES.search(layer.kind))


def _calls(culprit: LocatedCause) -> list[FunctionCall]:
    """The calls of the cause's steps. A layer that is exported as it is has none."""
    if isinstance(culprit.program, Alone):
        return []
    return [culprit.program.steps[position].call for position in culprit.cause.span]


def _sources(culprit: LocatedCause, names_tensors: bool = True) -> list[str]:
    """The source text of each of the cause's steps: a function's call, or a layer's constructor."""
    eager, texts = culprit.program.eager, []
    for call in _calls(culprit):
        if call.layer is None:
            variables = {key: eager.variable(x) if names_tensors else "x" for key, x in call.inputs.items()}
            texts.append(slices.shown(call, variables.__getitem__))
        else:
            texts.append(slices.constructor(eager.trace.layers[call.layer]))
    return texts


def _key(culprit: LocatedCause, kept: baking.Baked | None) -> Hashable:
    """A key that is equal for the same cause in several layers. `kept` is what its layer has baked in."""
    program, gap = culprit.program, culprit.cause.gap
    if isinstance(program, Alone):
        return program.layer.kind, program.layer.source, gap.kind, kept and kept.key
    calls = _calls(culprit)
    lines = [call.source for call in calls if call.layer is None]
    return *(call.name for call in calls), *lines, *_sources(culprit, names_tensors=False), gap.kind


def _place(eager: EagerRun, group: list[LocatedCause], kept: baking.Baked | None) -> Place:
    """The place of one cause that shows in several layers. Its details are those of the first."""
    culprit = group[0]
    program, (span, gap, _) = culprit.program, culprit.cause
    path, *also = dict.fromkeys(eager.trace.layer_calls[each.call].path for each in group)
    function, source = None, ""
    if isinstance(program, Alone):
        source = eager.trace.layers[path].source
    elif functions := [call for call in _calls(culprit) if call.layer is None]:
        function, source = functions[-1].name, functions[-1].source
    causes = tuple(_hints(culprit))
    if isinstance(program, Alone) and kept:
        causes = places.symptom(gap), kept.hint
        if kept.call and kept.call.source:
            function, source = kept.call.name if kept.call.layer is None else None, kept.call.source
    return Place(
        path,
        path,
        "backward" if gap.is_backward else "forward",
        function,
        source or None,
        gap.error,
        causes,
        fix=hints.fix_for(causes),
        also=tuple(also),
        case=replace(
            program.case(span, program.feed(span)), title=f"{program.describe(span)}, exported alone"
        ),
        tensors=places.worst_tensors(gap),
        operator=abridged_run([_kind(eager, call) for call in _calls(culprit)]),
    )


def _kind(eager: EagerRun, call: FunctionCall) -> str:
    """A layer's class, or a function's name without its module."""
    return call.name.rpartition(".")[2] if call.layer is None else eager.trace.layers[call.layer].kind


def _hints(culprit: LocatedCause) -> Iterator[Hint]:
    program, cause = culprit.program, culprit.cause
    yield places.symptom(cause.gap)
    if _changes_between_runs(culprit):
        yield hints.OtherAnswerEachExport()
    if isinstance(program, Alone):
        yield hints.InItsTracing()
    elif len(cause.span) > 1:
        yield cause.refusal or hints.CallsTogether(tuple(map(program.name, cause.span)))
    if len(cause.span) > 1 or _has_weights(culprit):  # one layer may be several operators
        yield from passes.curing(program, cause)
    yield from map(hints.Reported, _sources(culprit)[:_MOST_CALLS_SHOWN])


def _changes_between_runs(culprit: LocatedCause) -> bool:
    """Whether the route gives another result when the steps are exported again. Random draws are meant to."""
    program, (span, gap, _) = culprit.program, culprit.cause
    if gap.kind != "value" or gap.why or set(span) & set(program.drawing):
        return False
    case, bench = program.case(span, program.feed(span)), program.bench
    return bool(noise.between_exports(case, gap.outcomes[1], bench.timeout))


def _has_weights(culprit: LocatedCause) -> bool:
    if isinstance(culprit.program, Alone):
        return False
    eager, calls = culprit.program.eager, culprit.program.calls(culprit.cause.span)
    read = eager.variables(x for call in calls for x in call.inputs.values())
    layers = (eager.trace.layers[call.layer] for call in calls if call.layer is not None)
    return not eager.weights.isdisjoint(read) or any(layer.weights for layer in layers)


def _faults(bench: Bench, culprit: LocatedCause) -> Iterator[Fault]:
    """The faults by the rules of `check`. A tracer that is misled by the user's own code is not at fault."""
    program, (span, gap, _) = culprit.program, culprit.cause
    crashes, checked = list(places.crashes(gap)), list[Fault]()
    if isinstance(program, Playback) and (crashes or not gap.failed) and not set(span) & set(program.drawing):
        checked += diagnose(program.case(span, program.feed(span)), bench.targets, bench.timeout).at_fault
    projects = {fault.target: fault.project for fault in checked if fault.kind == "crash"}
    yield from (replace(fault, project=projects.get(fault.target)) for fault in crashes)
    for fault in () if gap.failed else checked:
        if fault.kind != "precision":  # a route's float64 kernel is another kernel, and may well be right
            yield replace(fault, part=program.describe(span))
