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
from ...traces import slices
from ...worker import measure
from ...worker.tracing.trace import Layer
from ..request.given import Request
from ..request.pairs import how_to_leave_out, outermost, output_name
from ..result.located import Located, Place, abridged
from . import draws, eager_run, parts, passes, places
from .descent import Descent, LocatedCause
from .eager_run import EagerRun
from .parts import Alone, Playback
from .probes import PartGap
from .program import Bench

_HAS_TWO_MODES = re.compile(r"Dropout|BatchNorm|RReLU")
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
            return places.located(request, bench, PartGap("unknown"), {}, not_run=[str(reason)])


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
    eager = eager_run.run(request, folder, in_full=is_object)
    whole, kinds = _whole(bench, eager), {x.path: x.kind for x in eager.trace.layers.values()}
    if len([outcome for outcome in whole.outcomes if outcome.status == "error"]) == 2:
        raise InputError(f"{request.baseline.label}: it runs on neither target; {places.symptom(whole)}")
    not_run = list(_not_compared(eager))
    if not (_needs_a_search(bench, eager, whole) or is_object):
        return places.located(request, bench, whole, kinds, not_run=not_run)
    if not is_object:
        try:
            eager = eager_run.run(request, folder, in_full=True)
        except (InputError, OwnFailure) as error:  # it ran before, so it minds being watched
            scratch.require_room(folder)
            lost = f"The layers could not be run alone ({error}). The verdict does not depend on them."
            return places.located(request, bench, whole, kinds, notes=[lost], not_run=not_run)
        whole = _knowing_the_functions(bench, eager, whole)

    found, rest = [], whole
    if whole.diverges and (training := _left_in_training(bench, eager)):
        found, eager = [training], eager_run.run(request, folder, in_full=True, evaluate=True)
        rest, not_run = _whole(bench, eager), list(_not_compared(eager))
    descent = Descent(bench, eager, None if is_object else rest)
    culprits = descent.culprits() if _needs_a_search(bench, eager, rest) or descent.playback.drawing else []
    firsts = {_key(culprit): culprit for culprit in reversed(culprits)}
    found += places.merged((_key(x), _place(eager, x, firsts[_key(x)] is x)) for x in culprits)
    faults = [fault for culprit in firsts.values() for fault in _faults(bench, culprit)]
    notes = [*([_ONLY_REPLAYED] if is_object else []), *([draws.NOTE] if descent.playback.drawing else [])]
    if is_object and not descent.playback.is_complete:
        not_run.append("some calls, which cannot be played again")
    return places.located(request, bench, whole, kinds, found, faults, [*notes, *descent.notes], not_run)


def _not_compared(eager: EagerRun) -> Iterator[str]:
    """An exported model returns tensors, and nothing else can be read from it."""
    tensors = list(eager.trace.layer_calls[0].outputs)
    if others := [output_name(key) for key in outermost(eager.other_results, tensors)]:
        why = "an export returns only tensors"
        yield f"the comparison of {abridged(others)}: {why}. {how_to_leave_out(others[0])}"
    if changed := list(eager.trace.state):
        why = "the call changes it, and an export's buffers cannot be read"
        yield f"the comparison of {abridged(changed)}: {why}. {how_to_leave_out(changed[0])}"


def _knowing_the_functions(bench: Bench, eager: EagerRun, whole: PartGap) -> PartGap:
    """The verdict again, if the model turns out to draw random numbers, or to call tanh or its kin."""
    kinds = list(map(eager.kind, eager.trace.function_calls))
    may_be_rounding = (whole.error or 0) <= measure.limits.PLAIN_ERROR or measure.saturates(
        kinds[-1] if kinds else ""
    )
    is_news = any(map(draws.is_drawn, kinds)) or (may_be_rounding and any(map(measure.saturates, kinds)))
    return _whole(bench, eager) if is_news and whole.kind in ("value", "unstable") else whole


def _program(bench: Bench, eager: EagerRun, position: int = 0) -> Alone | Playback:
    """One call of a layer, by default the model's own. Only its calls can leave a live model's process."""
    if eager.trace.building:
        return Alone(bench, eager, position)
    return Playback(bench, eager, eager.trace.layer_calls[position])


def _whole(bench: Bench, eager: EagerRun) -> PartGap:
    return places.unless_refused(_program(bench, eager).verdict(), bench)


def _needs_a_search(bench: Bench, eager: EagerRun, whole: PartGap) -> bool:
    program = _program(bench, eager)
    return whole.diverges or program.may_hide_a_cause(program.whole, whole)


def _left_in_training(bench: Bench, eager: EagerRun) -> Place | None:
    """Such a layer draws random numbers, or uses the batch's statistics, and an export doesn't."""
    layers = eager.trace.layers
    calls = {n: call for n, call in enumerate(eager.trace.layer_calls) if _is_training(layers[call.path])}
    by_kind = {layers[call.path].kind: n for n, call in reversed(calls.items()) if not parts.obstacle(call)}
    for position in by_kind.values():
        program = _program(bench, eager, position)
        if program.steps and (gap := program.probe(program.whole)).diverges:
            first, *others = dict.fromkeys(each.path for each in calls.values())
            hint = f"{eager.trace.layers[first].kind} is in training mode; call eval() before you export"
            case = program.case(program.whole, program.feed(program.whole))
            return Place(first, first, error=gap.error, hints=(hint,), also=tuple(others), case=case)
    return None


def _is_training(layer: Layer) -> bool:
    """Whether it is in training mode, and of a kind that then computes something else."""
    return layer.training and bool(_HAS_TWO_MODES.search(layer.kind))


def _texts(culprit: LocatedCause, names_tensors: bool = True) -> list[str]:
    """Each of its functions' calls, or the constructor of each of its layers."""
    if isinstance(culprit.program, Alone):
        return []
    eager, texts = culprit.program.eager, []
    for call in (culprit.program.steps[position].call for position in culprit.cause.span):
        if call.layer is None:
            variables = {key: eager.variable(x) if names_tensors else "x" for key, x in call.inputs.items()}
            texts.append(slices.shown(call, variables.__getitem__))
        else:
            texts.append(slices.constructor(eager.trace.layers[call.layer]))
    return texts


def _key(culprit: LocatedCause) -> Hashable:
    """Equal for the same cause in several layers."""
    program, (span, gap, _) = culprit.program, culprit.cause
    if isinstance(program, Alone):
        return program.layer.kind, program.layer.source, gap.kind
    calls = [program.steps[position].call for position in span]
    sources = [call.source for call in calls if call.layer is None]
    return *(call.name for call in calls), *sources, *_texts(culprit, names_tensors=False), gap.kind


def _place(eager: EagerRun, culprit: LocatedCause, in_full: bool) -> Place:
    program, (span, gap, _) = culprit.program, culprit.cause
    path = eager.trace.layer_calls[culprit.call].path
    if not in_full:
        return Place(path, path)
    if isinstance(program, Alone):
        function, source = None, eager.trace.layers[path].source or None
    else:
        calls = [program.steps[position].call for position in span]
        last = next((call for call in reversed(calls) if call.layer is None), None)
        function, source = (last.name, last.source or None) if last else (None, None)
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


def _hints(culprit: LocatedCause) -> Iterator[str]:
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


def _has_weights(culprit: LocatedCause) -> bool:
    if isinstance(culprit.program, Alone):
        return False
    eager, calls = culprit.program.eager, culprit.program.calls(culprit.cause.span)
    read = eager.variables(x for call in calls for x in call.inputs.values())
    layers = (eager.trace.layers[call.layer] for call in calls if call.layer is not None)
    return not eager.weights.isdisjoint(read) or any(layer.weights for layer in layers)


def _faults(bench: Bench, culprit: LocatedCause) -> Iterator[Fault]:
    """By the rules of `check`. A tracer that is misled by the user's own code is not at fault."""
    program, (span, gap, _) = culprit.program, culprit.cause
    yield from places.crashes(gap)
    if isinstance(program, Playback) and not gap.failed and not set(span) & set(program.drawing):
        for fault in diagnose(program.case(span, program.feed(span)), bench.targets, bench.timeout).at_fault:
            if fault.kind != "precision":  # a route's float64 kernel is another kernel, and may well be right
                yield replace(fault, part=program.describe(span))
