"""`locate` with a model and a saved file, or with two files."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...backends import file_runners
from ...core import progress
from ...core.errors import InputError, within
from ...core.outcome import Outcome
from ...execution import pool, scratch
from ...worker.measure import limits
from ...worker.tracing.store import Store
from ...worker.tracing.trace import Tensor
from ..exports import places, saved
from ..exports.probes import PartGap
from ..request.given import Request
from ..result import hints, notes, of_files, omissions
from ..result.costs import errors_left, healthy_error
from ..result.located import Located, Place, Step
from ..result.narrowing import HealthyRounding, RoundingAddsUp
from . import narrow, outputs, weights
from .originals import LiveOriginal, NotRun, Original, SavedOriginal, has_same_values
from .outputs import Outputs
from .pieces import SavedSide
from .reasons import Reasons, acting_as_in_training
from .trail import Trail

_NEAR = 0.1  # the error of outputs that no two unrelated models have
_NARROWEST_FIRST = ("int8", "bfloat16", "float16", "float32", "float64")


class NothingInCommon(InputError):
    """The two share neither a weight nor an inner tensor."""


@dataclass
class Findings:
    """What the search adds to the verdict."""

    places: list[tuple[int, Place]] = field(default_factory=list)  # each with the position of its call
    faults: list[Fault] = field(default_factory=list)
    remarks: list[Fact] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    narrowing: narrow.Narrowing | None = None
    has_other_causes: bool = False  # than lower precision, in a narrow file
    only_draws: bool = False  # with the original's random numbers, the file gives its outputs


def compare(request: Request) -> Located:
    if request.grad:
        raise InputError("a saved model has no backward pass; leave out --grad")
    with ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        stack.enter_context(progress.heartbeat(lambda: "pairing the two models by their values"))
        models = request.baseline, request.other
        files = {
            n: SavedSide(model, request.targets[n], request.inputs, request.timeout)
            for n, model in enumerate(models)
            if model.saved
        }
        # The file that is run in pieces is the other side, unless that is live code or the wider of two.
        is_swapped = 1 not in files or (0 in files and _is_narrower(files[0].precision, files[1].precision))
        file, index = files[0 if is_swapped else 1], int(is_swapped)
        if index in files:
            original: Original = SavedOriginal(files[index], Store(str(folder)))
        else:
            _require_a_framework(request, index)
            original = live = LiveOriginal(request, index, folder)
            stack.callback(live.side.close)
        located = _locate(request, original, file, is_swapped)
    return _swapped(located) if is_swapped else located


def _is_narrower(precision: str, other: str) -> bool:
    return precision in _NARROWEST_FIRST[: min(3, _NARROWEST_FIRST.index(other))]


def _require_a_framework(request: Request, index: int) -> None:
    target, model = request.targets[index], (request.baseline, request.other)[index]
    if target.framework in file_runners.RECORDS:
        raise InputError(f"target '{target}' runs only saved files, and {model.label} is code")
    if target.route != "eager":
        raise InputError(f"target '{target}': code is run eagerly against a file, so leave the route out")


def _locate(request: Request, original: Original, file: SavedSide, is_swapped: bool) -> Located:
    """The result, as if the original were the baseline."""
    targets = [str(target) for target in request.targets][:: -1 if is_swapped else 1]
    result = Located([original.label, file.label], targets)
    try:
        expected, outcome = _untouched(original, file)
    except NotRun as reason:
        return replace(result, omissions=[omissions.SideNotRun(targets[0], str(reason))])
    result = replace(result, versions=[original.version, outcome.version])
    if not outcome.ok and (outcome.status in ("skipped", "timeout") or outcome.signal == "SIGKILL"):
        return replace(result, omissions=[omissions.SideNotRun(targets[1], outcome.detail)])
    if outcome.ok:
        whole = outputs.judge(original, expected, file, outcome.outputs.values(), request.pairs, is_swapped)
    else:
        with within(file.model.path):
            saved.require_loadable(file.program, outcome)
        symptom = places.symptom(PartGap("failure", (outcome,), why=hints.Reported(outcome.detail)))
        whole = Outputs(
            dict(zip(file.model.outputs, expected, strict=False)), differences=(symptom,), has_run=False
        )

    found = Findings()
    if whole.differences or _is_narrower(file.precision, original.precision):
        try:
            found = _search(original, file, whole)
        except NotRun as reason:
            found.remarks.append(of_files.SearchStopped(str(reason)))
    if whole.differences and not found.only_draws and not found.narrowing:
        _add_the_optimisers(request, file, outcome, found)
    if outcome.faulted and not found.faults:
        found.faults += places.crashes(PartGap("failure", (outcome,)))
    return _result(result, whole, found, file)


def _untouched(original: Original, file: SavedSide) -> tuple[dict[str, Tensor], Outcome]:
    """The file runs meanwhile, unless the model lives in this process, whose settings are global."""
    if isinstance(original, LiveOriginal) and not original.side.model.builder:
        return original.untouched(), file.untouched()
    runs: list[Callable[[], object]] = [original.untouched, file.untouched]
    expected, outcome = pool.side_by_side(lambda run: run(), runs)
    assert isinstance(expected, dict) and isinstance(outcome, Outcome)
    return expected, outcome


def _search(original: Original, file: SavedSide, whole: Outputs) -> Findings:
    found = Findings()
    training = list(_left_in_training(original)) if whole.differences else []
    original.record(evaluate=bool(training))
    found.places += [(-1, place) for place in training]
    trail = Trail(original, file, whole.ends, healthy_error(outputs.precision_of(original, file)))
    _require_something_in_common(trail, whole)
    explained = _follow(trail, whole, found)
    if _is_narrower(file.precision, original.precision):
        keys = [key for key in whole.ends.values() if limits.precision_of(original.ends[key].dtype)]
        found.narrowing = narrow.assess(trail, keys, explained, bool(whole.differences))
        found.has_other_causes = bool(found.places)
        found.places += found.narrowing.places
        found.faults += found.narrowing.faults
    found.only_draws = notes.BaselinesDraws() in found.remarks and not (found.places or file.failures)
    found.remarks.append(of_files.PairedByValues(len(trail.taken), trail.trials))
    found.steps = _steps(trail, found)
    return found


def _follow(trail: Trail, whole: Outputs, found: Findings) -> set[str]:
    """Add the places of all breaks, but for those of lower precision. Gives the last value of each."""
    original, file = trail.original, trail.file
    is_narrow, precision = (
        _is_narrower(file.precision, original.precision),
        outputs.precision_of(original, file),
    )
    causes: list[tuple[Reasons, list[tuple[int, Place]]]] = []
    while part := trail.next_break():
        reasons = Reasons(original, file, part)
        if reasons.is_a_draw():
            found.remarks.append(notes.BaselinesDraws())
        elif whole.has_run and (failed := [file.failures[n] for n in part.span if n in file.failures]):
            found.remarks.append(of_files.SearchStopped(failed[0].detail))  # it fails only as a piece
        elif not whole.differences or (
            is_narrow and not reasons.is_explained and narrow.may_round(trail, part)
        ):
            pass  # its cost is measured with those of the other layers
        elif not part.is_narrowed and not reasons.is_explained:
            causes.append((reasons, [(len(original.trace.function_calls), _the_rest(reasons))]))
        elif not reasons.only_rounds(precision):
            causes.append((reasons, reasons.places()))
            found.remarks += [] if part.is_narrowed else [of_files.MoreMayHide()]
            # With the right weights, the same steps may show a second cause.
            mended = reasons.mended
            if file.model.takes_weights_as_inputs and mended and mended.keys().isdisjoint(file.mended):
                file.mended |= mended
                continue
        trail.close(part)
    harmless = {part.value for part in trail.harmless([x.found for x, _ in causes if not x.is_explained])}
    told: list[list[int]] = []
    for reasons, own in causes:
        if reasons.found.value in harmless and not reasons.is_explained:
            found.remarks.append(of_files.SpeltOtherwise(tuple(place.layer for _, place in own)))
        elif reasons.is_explained or not reasons.calls or reasons.calls not in told:
            found.places += own
            # A call with several outputs breaks at each of them, and is one place.
            told += [reasons.calls] if reasons.found.value in trail.closed and not reasons.stale else []
    return {reasons.found.value for reasons, _ in causes if reasons.found.value in trail.closed}


def _the_rest(reasons: Reasons) -> Place:
    """The place of a break that no replacement closes. It begins at the first call without a twin."""
    causes = [of_files.NeverPairedAgain(), *reasons.failure(), reasons.computed_as(from_start=True)]
    return reasons.place(reasons.calls[0] if reasons.calls else None, causes, *reasons.operators[:1])


def _left_in_training(original: Original) -> Iterator[Place]:
    """The live model's layers that draw random numbers or use the batch's statistics, unlike a file."""
    layers = original.layers.values() if isinstance(original, LiveOriginal) else ()
    active = acting_as_in_training(layers)
    if active:
        hint = of_files.LeftInTraining(active[0].kind)
        first, *others = (layer.path for layer in active)
        yield Place(first, "", causes=(hint,), fix=hint.fix(), also=tuple(others))


def _require_something_in_common(trail: Trail, whole: Outputs) -> None:
    """Raise InputError if the outputs are unrelated, and the two share neither a tensor nor a weight."""
    original, file = trail.original, trail.file
    if (whole.error is not None and whole.error < _NEAR) or trail.advance() is None:
        return
    given = original.trace.layer_calls[0].inputs.values()
    twins = [twin.tensor for twin in trail.twins.values() if twin.is_telling]
    if file.failures or any(not any(has_same_values(x, y) for x in given) for y in twins):
        return
    values = file.inputs | file.run(file.program.all, file.inputs)
    matrices = {key: x for key, x in file.constants(file.program.all, values) if x.ndim > 1 and x.size > 1}
    has_weights = False
    for position in range(len(original.trace.function_calls) if matrices else 0):
        for weight in (x for x in original.weights(position).values() if x.ndim > 1):
            has_weights = True
            if weights.has_a_relative(weight, matrices):
                return
    if has_weights:
        raise NothingInCommon(
            f"{original.label} and {file.label} have nothing in common: no weight and no inner tensor; "
            "if they are one model, one of them lacks its checkpoint"
        )


def _add_the_optimisers(request: Request, file: SavedSide, outcome: Outcome, found: Findings) -> None:
    """Pieces are hardly fused. What only ONNX Runtime's optimisers do is found as for one saved model."""
    plain = file_runners.without_optimisers(file.target)
    if not plain or (not outcome.ok and file.failures):
        return
    model = (
        request.baseline if request.baseline.label == file.label and request.baseline.saved else request.other
    )
    inputs = {file.model.name(value): x for value, x in file.inputs.items()}
    try:
        alone = saved.compare(Request(model, model, inputs, [plain, file.target], timeout=request.timeout))
    except InputError as error:
        if not found.places:
            found.remarks.append(of_files.SearchStopped(str(error)))
        return
    found.places += [(sys.maxsize, place) for place in alone.places]
    found.faults += alone.at_fault


def _steps(trail: Trail, found: Findings) -> list[Step]:
    """One for each layer of the original that has a twin or a place, with its worst error."""
    original, steps = trail.original, list[tuple[int, Step]]()
    costs = {each.layer: each.local for each in found.narrowing.costs} if found.narrowing else {}
    for value, twin in trail.twins.items():
        if (call := twin.tensor.made_by) >= 0 and value in trail.file.makers and twin.is_telling:
            layer, other = original.layer(call), trail.file.steps[trail.file.makers[value]].main.layer
            step = Step(
                layer, other, original.kind(call), "values", None if value in trail.closed else twin.error
            )
            if costs:  # the error of a twin then holds the drift of the layers before it
                step = replace(step, layer=original.node(call), local=costs.get(original.node(call)))
            steps.append((call, step))
    for call, place in found.places:
        steps += [(call, Step(layer, place.other, "", "values", place.error)) for layer in place.layers]
    worst: dict[str, Step] = {}
    for _, step in sorted(steps, key=lambda each: each[0]):
        first = worst.setdefault(step.layer, step)
        if (step.local or 0) > (first.local or 0):
            worst[step.layer] = replace(first, local=step.local)
    return list(worst.values())


def _result(result: Located, whole: Outputs, found: Findings, file: SavedSide) -> Located:
    remarks, narrowing = [*whole.remarks, *found.remarks], found.narrowing
    merged = _merged([place for _, place in sorted(found.places, key=lambda each: each[0])])
    diverges = bool(whole.differences) and not found.only_draws
    if diverges and not merged:
        merged = [_at_the_model(result, whole, narrowing, file)]
    if not diverges and whole.error and not found.only_draws:
        remarks.insert(0, notes.RouteError(whole.error, by_nudge=False))
    if narrowing:
        result = replace(
            result, costs=narrowing.costs, keep=narrowing.keep, error_if_kept=narrowing.error_if_kept
        )
        if narrowing.keep and narrowing.error_if_kept is None:
            remarks.insert(0, of_files.ErrorToExpect(narrowing.expected_error))
        if diverges and whole.error and math.isfinite(whole.error + _all_costs(narrowing)):
            is_open = not found.has_other_causes and _falls_short(narrowing, whole)
            remarks.insert(0, of_files.ErrorAndCosts(whole.error, _all_costs(narrowing), is_open))
        remarks += [*narrowing.remarks, HealthyRounding(file.precision, healthy_error(file.precision))]
    inner = [step for step in found.steps if step.layer]
    own = next((step.local for step in found.steps if not step.layer), None)
    return replace(
        result,
        places=merged if diverges else [],
        steps=[*inner, Step("", "", local=own, accumulated=whole.error)],
        at_fault=list({(each.target, each.kind): each for each in reversed(found.faults)}.values()),
        remarks=[*dict.fromkeys(remarks), notes.OwnDtypesOnly()],
        omissions=whole.omissions,
        error=whole.error,
        rounding=healthy_error(file.precision),
    )


def _all_costs(narrowing: narrow.Narrowing) -> float:
    return errors_left(narrowing.costs)[0]


def _falls_short(narrowing: narrow.Narrowing, whole: Outputs) -> bool:
    """Whether the costs of all narrow layers leave most of the output's error unexplained."""
    return whole.error is not None and _all_costs(narrowing) < whole.error / 2 < math.inf


def _at_the_model(
    result: Located, whole: Outputs, narrowing: narrow.Narrowing | None, file: SavedSide
) -> Place:
    """The place of a difference that no part explains by itself."""
    place = Place("", "", error=whole.error, tensors=dict(zip(result.models, whole.tensors, strict=False)))
    if not narrowing or not narrowing.keep or _falls_short(narrowing, whole):
        return replace(place, causes=(*whole.differences, hints.NoPartShowsIt()))
    return replace(place, causes=(RoundingAddsUp(file.precision),), fix=narrow.cure(file, narrowing.keep))


def _merged(found: list[Place]) -> list[Place]:
    """Places with the same causes at the same line become one, as a layer that is called twice does."""

    def key(place: Place) -> tuple[object, ...]:
        is_of_the_layer = place.function is None or any(
            isinstance(x, of_files.SavedInTraining) for x in place.causes
        )
        return place.causes, place.fix, None if is_of_the_layer else (place.function, place.source)

    merged = []
    for first, *others in places.grouped(found, key):
        layers = dict.fromkeys(layer for place in (first, *others) for layer in place.layers)
        merged.append(replace(first, also=tuple(layers)[1:]))
    return merged


def _swapped(located: Located) -> Located:
    """The result with the file as the baseline. Its hints name each side, so they stay true."""

    def place(each: Place) -> Place:
        tensors = dict(reversed([*each.tensors.items()]))
        if located.costs:  # the layers to keep have the wide model's names
            return replace(each, tensors=tensors)
        return replace(each, layer=each.other or each.layer, other=each.layer, tensors=tensors)

    steps = [
        each if located.costs else replace(each, layer=each.other, other=each.layer) for each in located.steps
    ]
    return replace(
        located,
        models=located.models[::-1],
        targets=located.targets[::-1],
        versions=located.versions[::-1],
        places=list(map(place, located.places)),
        steps=steps,
        remarks=[each for each in located.remarks if not isinstance(each, HealthyRounding)],
    )
