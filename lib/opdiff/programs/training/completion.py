"""Add what two training runs show to the result of comparing their models' calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ...models.result.survey import Place, Survey
from ...worker.recording.training_events import STEP
from .. import examining, facts
from ..pairing import CallPair, ModelPair
from ..recording import RecordedModel, Recording
from ..replays import NotReplayed, Replays
from . import batches, comparison, dropout, hints, initial, notes

Surveyed = TypeVar("Surveyed", bound=Survey)


def completed(
    result: Surveyed,
    recordings: tuple[Recording, Recording],
    models: Sequence[ModelPair],
    names: Mapping[RecordedModel, str],
    replays: Replays,
) -> Surveyed:
    """`names` are those that the result has for the baseline's models."""
    training = comparison.compare(*recordings, models, result.places, names, replays)
    result = replace(
        result,
        places=[*(x for x in result.places if not _is_harmless(x, training)), *training.places],
        remarks=[*training.remarks, *result.remarks],
        omissions=[*result.omissions, *training.omissions],
        stages=[*result.stages, *training.stages],
        curves=training.curves,
    )
    for model in models if training.curves else ():
        result = _with_initial_weights(result, model, names[model.baseline])
        result = _with_batches(result, model, names[model.baseline])
        result = _with_dropouts(result, model, names[model.baseline])
        if call := training.doubted.get(model):
            result = _with_backward_search(result, call, names[model.baseline], replays)
    return result


def _is_harmless(place: Place, training: comparison.Training) -> bool:
    """Another split of a batch, or labels that only one model takes, if the weights move alike."""
    is_one_sided = any(isinstance(cause, facts.InputOnOneSide) for cause in place.causes)
    return place.stage == "input" and (training.is_split or (is_one_sided and training.is_alike))


def _replaced(result: Surveyed, old: Sequence[Place], new: Sequence[Place]) -> Surveyed:
    """With a new place, it is no longer true that both sides follow the same rules."""
    if not new:
        return result
    remarks = [x for x in result.remarks if not isinstance(x, notes.DriftIsRounding | notes.DriftIsRandom)]
    firsts = {(place.model, place.call, place.stage) for place in new}
    cells = [
        replace(x, status="differs") if (x.model, x.call, x.stage) in firsts else x for x in result.stages
    ]
    places = [*new, *(place for place in result.places if place not in old)]
    return replace(result, places=places, remarks=remarks, stages=cells)


def _with_dropouts(result: Surveyed, model: ModelPair, name: str) -> Surveyed:
    """The search has left the dropouts out of these calls. One call stands for all with its code."""
    calls = {(x.baseline.code, x.other.code): x for x in reversed(model.calls) if x.trains_with_draws}
    found = {x.causes: x for pair in calls.values() for x in dropout.places(pair, name)}
    has_mode = any((place.stage, place.model) == ("mode", name) for place in result.places)
    return _replaced(result, (), [x for x in found.values() if not (has_mode and x.stage == "mode")])


def _with_initial_weights(result: Surveyed, model: ModelPair, name: str) -> Surveyed:
    """Weights that each side has drawn itself are one place, however many layers have them."""
    old = [x for x in result.places if (x.stage, x.model, x.call) == ("weights", name, 0)]
    if not old:
        return result
    weights = initial.compared(model)
    first_call = model.calls[0].baseline
    has_stepped = any(at < first_call.began and kind == STEP for at, kind in first_call.recording.others)
    if (
        has_stepped
        and not any(call.baseline.is_learnt_from for call in model.calls)
        and initial.are_near(model)
    ):
        return _replaced(
            result, old, [replace(old[0], causes=(initial.MovedByTheProgram(),), fix=None, is_users=True)]
        )
    if initial.are_near(model) or not (causes := initial.hints(weights)):
        return result
    layers = list(dict.fromkeys(each.name.rpartition(".")[0] for each in weights))
    if len(layers) == 1 and any(place.fix and not _asks_to_load(place) for place in old):
        return result  # such as a weight that is transposed
    first = next((place for place in old if place.layer == layers[0]), old[0])
    also = tuple(layer for layer in layers if layer != first.layer)
    place = replace(first, causes=tuple(causes), fix=causes[0].fix(), also=also, is_users=True)
    rows = [
        [x.name, x.expected.words(), x.distribution.words(), x.distribution.is_like(x.expected)]
        for x in weights
    ]
    curves = {**result.curves, "initial": [*result.curves.get("initial", ()), *rows]}
    return replace(_replaced(result, old, [place]), curves=curves)


def _asks_to_load(place: Place) -> bool:
    return any(isinstance(cause, (*examining.NOT_LOADED, facts.ManyWeightsDiffer)) for cause in place.causes)


def _with_batches(result: Surveyed, model: ModelPair, name: str) -> Surveyed:
    old = [place for place in result.places if (place.stage, place.model) == ("input", name)]
    if not old or not (hint := batches.hint(model, model.calls[old[0].call or 0])):
        return result
    is_unexplained = all(isinstance(cause, facts.OtherData | facts.InInput) for cause in old[0].causes)
    if hint.how == "unrelated" and not is_unexplained:
        return result
    old = [place for place in old if place.call == old[0].call]
    return _replaced(result, old, [replace(old[0], causes=(hint,), fix=hint.fix())])


def _with_backward_search(result: Surveyed, call: CallPair, name: str, replays: Replays) -> Surveyed:
    """Run both rebuilt models backward in float64, which finds a wrong kernel or argument, with a case."""
    own = [place for place in result.places if place.model == name]
    copies_weights = call.index > 0 or any(place.stage == "weights" for place in own)
    try:
        found = examining.examine(call, replays, grad=True, copies_weights=copies_weights).located
    except NotReplayed as reason:
        return replace(result, remarks=[*result.remarks, notes.BackwardNotSearched(name, str(reason))])
    # The search sees a frozen parameter and a detached tensor too, and adds nothing to what is known of them.
    has_cut = any(
        isinstance(x.causes[0], hints.GetsNoGradient | hints.SharedOnOneSide) for x in own if x.causes
    )
    told = {place.layer for place in own if place.stage in ("model", "mode")}
    new = [
        replace(place, model=name)
        for place in found.places
        if (place.stage == "gradient" and (place.blamed or not (has_cut or place.layer in told)))
        or (place.stage == "model" and not own)
    ]
    new = [place for place in new if place.stage == "model"] or new  # its gradients follow from that
    if not new:
        return result
    symptoms = hints.OtherGradients | hints.GradientsScaled
    vague = [
        x for x in own if x.causes and isinstance(x.causes[0], symptoms) and not x.causes[0].is_at_the_loss
    ]
    faults = [*result.at_fault, *(fault for fault in found.at_fault if fault not in result.at_fault)]
    return replace(_replaced(result, vague, new), at_fault=faults)
