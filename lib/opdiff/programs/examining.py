"""Search two recorded calls with `locate`, on one input, and sort its places into stages."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..analysis.facts import Fact
from ..analysis.facts.weights import ConstantWeight, OtherWeightValues, WeightFact
from ..core import dtypes
from ..core.errors import InputError, OwnFailure
from ..models import eager
from ..models.exports import saved as one_file
from ..models.pairing import compare as with_a_file
from ..models.request.given import Request
from ..models.result import hints, of_files
from ..models.result.located import Located, Place
from ..models.result.survey import Stage
from ..worker.measure import limits
from ..worker.models.search.layouts import Layout, align
from . import facts
from .pairing import CallPair, error_between
from .recording import Call
from .replays import NotReplayed, Replays, is_saved

_BY_HINT: dict[Stage, tuple[type, ...]] = {
    "weights": (
        *(WeightFact, of_files.StaleWeights, of_files.TransposedWeight),
        *(facts.NoWeightInCommon, facts.ManyWeightsDiffer),
    ),
    "mode": (
        *(hints.OtherMode, hints.BothDropOut, hints.InnerLayerTrains),
        *(of_files.SavedInTraining, of_files.LeftInTraining),
    ),
    "state": (hints.StateDiffers, hints.OtherMomentum),
    "model": (hints.OtherArgument, hints.OtherLayerKind),
}
NOT_LOADED = (ConstantWeight, OtherWeightValues, of_files.StaleWeights)


class SearchedCall(NamedTuple):
    located: Located  # its places have their stages
    doubt: str = ""  # why places were left out that may only come from running a side on the other's input
    is_made_for_one_layout: bool = False  # the inputs have other layouts, and the two agree on either


def examine(
    pair: CallPair, replays: Replays, grad: bool = False, copies_weights: bool = False
) -> SearchedCall:
    """Raises NotReplayed. With `copies_weights`, the other side gets the baseline's, as after training."""
    # A trace holds the sizes and the values that its code read, so it is surest on its own input.
    sides = sorted((0, 1), key=lambda side: _takes_any_input(pair, side))
    failure = NotReplayed()
    for own in sides[: 1 if pair.has_equal_inputs else 2]:
        try:
            located, _, has_one_layout = _on_input_of(pair, own, replays, grad, copies_weights)
        except NotReplayed as reason:
            failure = failure if failure.args else reason
            continue
        places = _by_stage(located.places, pair)
        sure = [place for place in places if any(_stage_of(cause) for cause in place.causes)]
        doubt = _doubt(pair, own, replays, places) if len(sure) < len(places) else ""
        if not doubt:
            return SearchedCall(replace(located, places=places), "", has_one_layout)
        if pair.has_equal_inputs and not sure:
            raise NotReplayed(doubt)
        doubt = "" if _is_one_model(pair) else doubt
        return SearchedCall(
            replace(located, places=sure, at_fault=(), steps=(), remarks=(), error=None), doubt
        )
    raise failure


def merged(places: Sequence[Place], all_layers: int = 0) -> list[Place]:
    """One `eval()` mends every layer's mode, and one checkpoint every weight that was not loaded."""
    modes = [place for place in places if place.stage == "mode"]
    unloaded = [
        place
        for place in places
        if place.stage == "weights" and any(isinstance(cause, NOT_LOADED) for cause in place.causes)
    ]
    replaced: dict[Place, Place | None] = {}
    for first, *others in filter(None, [modes, unloaded]):
        layers = list(dict.fromkeys(layer for place in (first, *others) for layer in place.layers))
        whole = replace(first, also=tuple(layers[1:]))
        if first.stage == "weights" and len(layers) > 1:
            hint = facts.ManyWeightsDiffer(len(layers), all_layers if all_layers >= len(layers) else 0)
            whole = replace(whole, causes=(hint,), fix=hint.fix())
        replaced |= {first: whole, **dict.fromkeys(others)}
    return [kept for place in places if (kept := replaced.get(place, place))]


def _doubt(pair: CallPair, own: int, replays: Replays, places: Sequence[Place]) -> str:
    """Why a place without a named cause may come from the replay, and not from the programs."""
    stops = [cause for place in places for cause in place.causes if isinstance(cause, hints.Stops)]
    if not pair.has_equal_inputs and (stops or not _takes_any_input(pair, 1 - own)):
        return "each trace holds sizes or values of its own input, so the two cannot be run on one"
    if stops:  # the recorded calls have returned
        return f"its replay fails: {stops[0].detail}"
    for call in pair.calls:
        if not is_saved(call) and not call.about.is_closed and not call.draws:
            try:
                again, recorded = replays.outputs(call), call.outputs()
            except NotReplayed as reason:
                return str(reason)
            errors = [error_between(y, again[key]) for key, y in recorded.items()]
            if any(each is None or each > limits.lost_digits(call.precision) for each in errors):
                return f"in {call.recording.label}, its replay does not give its recorded outputs"
    return ""


def _is_one_model(pair: CallPair) -> bool:
    """Whether both sides ran the same lines, in the same layers, with the same weights."""
    traces = [call.trace for call in pair.calls]
    first, second = (
        [x._replace(weights={}) for x in each.layers.values()] if each else [] for each in traces
    )
    is_same_code = pair.baseline.code == pair.other.code and bool(first) and first == second
    return is_same_code and pair.baseline.weight_files == pair.other.weight_files


def _takes_any_input(pair: CallPair, side: int) -> bool:
    """Whether that side's replay is right on the other side's inputs too."""
    own, others = pair.calls[:: -1 if side else 1]
    if is_saved(own):
        return len(pair.inputs) == len(others.about.inputs) or pair.lacks_no_input
    ends = ((pair.baseline.about.inputs[a], pair.other.about.inputs[b]) for a, b in pair.inputs.items())
    has_its_sizes = all(a.fingerprint.size == b.fingerprint.size for a, b in ends)
    return own.about.is_closed and has_its_sizes and pair.lacks_no_input


def _on_input_of(
    pair: CallPair, own: int, replays: Replays, grad: bool, copies_weights: bool
) -> SearchedCall:
    """A saved model names the inputs, and takes them in its own shapes. A rebuilt one adapts to that."""
    calls = pair.calls
    lead = next((side for side in (own, 1 - own) if is_saved(calls[side])), own)
    recorded = [call.inputs() for call in calls]
    keys = [dict(pair.inputs), {b: a for a, b in pair.inputs.items()}]
    given = dict(recorded[lead])
    if lead != own:
        given |= {key: _fitted(recorded[own][other], given[key]) for key, other in keys[lead].items()}
    given = {
        key: x.astype(dtypes.BFLOAT16) if calls[lead].about.inputs[key].dtype == "bfloat16" else x
        for key, x in given.items()
    }
    layouts = {
        key: layout
        for key, other in keys[lead].items()
        if (layout := _layout(recorded[lead][key], recorded[1 - lead][other]))
    }
    # A rebuilt model takes its inputs as keywords, and a key such as `cache.0.keys` is none.
    # A file takes in order those that do not have its names.
    names = {key: _as_keyword(key) for key in given}
    # Outputs go by the names of a saved model, since it cannot be asked for fewer.
    ends = {(b if is_saved(pair.other) else a): (a, b) for a, b in pair.outputs.items()}

    def search(layouts: Mapping[str, Layout]) -> Located:
        models = [
            replays.model(
                call,
                {
                    names[key]: key if side == lead else keys[lead][key]
                    for key in (given if side == lead else keys[lead])
                },
                {name: both[side] for name, both in ends.items()},
                {} if side == lead else {names[key]: x for key, x in layouts.items()},
                drops=not pair.trains_with_draws,
            )
            for side, call in enumerate(calls)
        ]
        targets = [replays.target(call, is_plain=call.origin.framework == "paddle") for call in calls]
        request = Request(
            models[0],
            models[1],
            {names[key]: x for key, x in given.items()},
            targets,
            timeout=replays.timeout,
        )
        try:
            if not any(map(is_saved, calls)):
                return eager.compare(replace(request, grad=grad, copies_weights=copies_weights))
            if models[0].saved != models[1].saved:
                return with_a_file.compare(request)
            if targets[0] != targets[1]:
                return one_file.compare(replace(request, other=models[0]))
            return Located([model.label for model in models], list(map(str, targets)))
        except with_a_file.NothingInCommon:
            hint = facts.NoWeightInCommon()
            place = Place("", "", causes=(hint,), fix=hint.fix())
            return Located([model.label for model in models], list(map(str, targets)), places=[place])
        except (InputError, OwnFailure) as error:
            raise NotReplayed(replays.without_folder(str(error))) from None

    # A model that is made for the baseline's layout, and was given another, agrees on the baseline's.
    if any(layout.moves for layout in layouts.values()):
        plain = {key: Layout(x.split, range(len(x.split)), x.shape) for key, x in layouts.items()}
        if (unmoved := search(plain)).verdict == "agree":
            return SearchedCall(unmoved, is_made_for_one_layout=True)
    located = search(layouts)
    if located.omissions and not located.places and not located.steps and located.error is None:
        raise NotReplayed(located.not_run[0])
    return SearchedCall(located)


def _as_keyword(key: str) -> str:
    return key if key.isidentifier() else "input_" + re.sub(r"\W", "_", key)


def _layout(source: np.ndarray, target: np.ndarray) -> Layout | None:
    """From one side's input to the other's, if they have other shapes and as many values."""
    return align(source.astype(float), target.astype(float)) if source.shape != target.shape else None


def _fitted(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    layout = _layout(array, like)
    return np.ascontiguousarray(layout.apply(array) if layout else array, like.dtype)


def _stage_of(cause: Fact) -> Stage | None:
    """None for a hint that only describes a difference, and names no cause."""
    inner = cause.hint if isinstance(cause, hints.AtCall) else cause
    return next((stage for stage, kinds in _BY_HINT.items() if isinstance(inner, kinds)), None)


def is_last_bits(place: Place, precision: str) -> bool:
    """Whether it has no cause to name, and an error that the programs' own dtype does not resolve.

    Paddle keeps a batch norm's momentum in float32, which shows in a trained model's running mean.
    """
    rtol = min(limits.PRECISIONS[each].rtol for each in (precision, "float32"))
    has_a_cause = bool(place.function or place.fix or any(map(_stage_of, place.causes)))
    return not has_a_cause and place.error is not None and place.error <= rtol


def _by_stage(places: Sequence[Place], pair: CallPair) -> list[Place]:
    precision = limits.narrowest(call.precision for call in pair.calls)
    shown = [place for place in places if not is_last_bits(place, precision)]
    found = [replace(part, call=pair.index) for place in shown for part in _split(place)]
    if any(place.stage == "weights" for place in found):  # other weights leave other statistics
        found = [x for x in found if not all(isinstance(cause, hints.StateDiffers) for cause in x.causes)]
    return merged(found, _layers_with_weights(pair.baseline))


def _split(place: Place) -> Iterator[Place]:
    """A layer with a wrong weight and a wrong argument is a place in each of those stages."""
    stages = list(dict.fromkeys(filter(None, map(_stage_of, place.causes))))
    if place.direction == "backward":
        yield replace(place, stage="gradient")
    elif len(stages) < 2:
        yield replace(place, stage=stages[0] if stages else "model")
    else:
        for stage in stages:
            causes = tuple(cause for cause in place.causes if _stage_of(cause) == stage)
            yield replace(place, stage=stage, causes=causes, fix=hints.fix_for(causes))


def _layers_with_weights(call: Call) -> int:
    return len({path.rpartition(".")[0] for path in call.weights})
