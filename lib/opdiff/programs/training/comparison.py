"""Compare the training in two recordings, and give what is found in the form of `locate`'s result."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from ...analysis.facts import Fact
from ...models.result.fixes import SIDES
from ...models.result.survey import Place, Stage, StageCell
from ...worker.measure import limits
from ...worker.recording import training_events
from ...worker.recording.events import ModelCall
from ...worker.recording.reading import understanding
from ..pairing import CallPair, ModelPair
from ..recording import Call, RecordedModel, Recording
from ..replays import Arrays, NotReplayed, Replays
from ..weights import Weight, WeightLink
from . import compensation, curves, gradients, hints, losses, nans, notes, update_hints, updates
from .findings import ParameterPair, TrainingObservation, TwoRuns
from .run import Key, TrainingRun

_MOST_SEARCHED = 2_000_000  # weights of a model that is run backward without a plain reason
_FEWEST_DRAWN = 16  # elements
_STAGES: tuple[Stage, ...] = ("loss", "gradient", "update")


@dataclass(frozen=True)
class Training:
    """What the comparison of two training runs adds to the result."""

    places: Sequence[Place] = ()
    remarks: Sequence[Fact] = ()
    omissions: Sequence[Fact] = ()
    stages: Sequence[StageCell] = ()
    curves: Mapping[str, Any] = field(default_factory=dict)
    doubted: Mapping[ModelPair, CallPair] = field(default_factory=dict)  # to be run backward in float64
    is_split: bool = False  # one side accumulates parts of the other's batch, to the same effect
    is_alike: bool = False  # the weights have moved alike in every step


@np.errstate(all="ignore")
def compare(
    baseline: Recording,
    other: Recording,
    models: Sequence[ModelPair],
    earlier: Sequence[Place],
    titles: Mapping[RecordedModel, str],
    replays: Replays | None = None,
) -> Training:
    """`earlier` are the places of the other stages. `titles` are the names of the baseline's models.

    Without `replays`, no framework is run, and the recordings alone are compared.
    """
    runs = _run_of(baseline), _run_of(other)
    if not all(run.backwards for run in runs):
        return _one_sided(runs, models, titles)
    same_inputs = {
        (call.baseline.about.model, call.baseline.about.nth): call.has_equal_inputs
        for model in models
        for call in model.calls
    }
    has_other_model = any(place.stage in ("weights", "mode", "model", "gradient") for place in earlier)
    comparison = TwoRuns(*runs, list(_pairs(models, *runs)), same_inputs, has_other_model)
    losses.compare(comparison)
    gradients.compare(comparison)
    if replays:
        gradients.compare_with_replays(comparison, partial(_replayed, comparison, (baseline, other), replays))
    updates.compare(comparison)
    nans.compare(comparison, (_call_of(baseline), _call_of(other)))
    _note_what_is_left(comparison)

    names = {call.about.model: titles[model.baseline] for model in models for call in model.baseline.calls}
    drawn = curves.of(comparison, names)
    is_split = compensation.excuse(comparison, drawn)
    drawn["marks"], places = curves.marks(comparison), _places(comparison, names)
    if not (places or earlier or comparison.omissions) and (rounding := curves.as_rounding(drawn)):
        has_draws = any(call.baseline.draws for model in models for call in model.calls)
        comparison.remarks.append(notes.DriftIsRandom(rounding.steps) if has_draws else rounding)
    cells = list(_cells(comparison, places, next(iter(names.values()), "")))
    doubted = {model: call for model in models if (call := _doubted_call(model, comparison))}
    for model in models if not (places or earlier) else ():
        if model not in doubted and (call := _parted_call(model, comparison, drawn["distance"])):
            doubted[model] = call
    is_alike = not places and compensation.move_alike(drawn, len(drawn["distance"]))
    return Training(
        places, comparison.remarks, comparison.omissions, cells, drawn, doubted, is_split, is_alike
    )


def _one_sided(
    runs: Sequence[TrainingRun], models: Sequence[ModelPair], titles: Mapping[RecordedModel, str]
) -> Training:
    """A side has no backward pass. That is no fault in a program that only predicts."""
    if not any(run.backwards for run in runs):
        return Training()
    position = int(not runs[1].backwards)
    side, moves = SIDES[position], runs[position].moves.values()
    if moves and not any(move.entering for each in moves for move in each):
        hint, source = hints.NeverCalled(side, "backward"), next(iter(moves))[0].update.source
        place = Place(
            "", "", "backward", source=source or None, causes=(hint,), fix=hint.fix(), is_users=True
        )
        name = titles[models[0].baseline] if models else ""
        return Training([replace(place, stage="gradient", call=0, model=name)])
    calls = [[pair.calls[position] for pair in model.calls] for model in models]
    if moves or any(_trainable(each[0]) != _trainable(each[-1]) for each in calls):
        return Training(omissions=[notes.TrainingNotSeen(side)])
    return Training(remarks=[notes.OnlyOneTrains(SIDES[1 - position], has_gradients=False)])


def _trainable(call: Call) -> list[str]:
    return [weight.file for weight in call.weights.values() if weight.needs_gradient]


def _parted_call(model: ModelPair, comparison: TwoRuns, distance: np.ndarray) -> CallPair | None:
    """The first call whose outputs are much further apart than the weights that made them."""
    calls = {call.baseline.about[:2]: call for call in model.calls}
    for position, (first, _) in enumerate(comparison.backward_pairs()):
        call = next((calls[x[:2]] for x in first.outputs if x[:2] in calls), None)
        if not call or not 0 < first.step <= len(distance) or call.baseline.draws or call.other.draws:
            continue
        if comparison.has_same_inputs(first) and not comparison.has_same_outputs(position):
            return (
                call if distance[first.step - 1] < limits.PRECISIONS["float32"].step / limits.JUMP else None
            )
    return None


def _replayed(
    comparison: TwoRuns,
    recordings: Sequence[Recording],
    replays: Replays,
    side: int,
    model: str,
    nth: int,
    sent: Arrays,
) -> Arrays:
    call = next(call for call in recordings[side].calls if call.about[:2] == (model, nth))
    try:
        return replays.gradients(call, sent)
    except NotReplayed as reason:
        comparison.remarks.append(notes.HooksNotChecked(call.about.name, str(reason)))
        return {}


def _doubted_call(model: ModelPair, comparison: TwoRuns) -> CallPair | None:
    """The call that is to be run backward in float64, if the recorded gradients leave a doubt.

    That takes several times as long as a step. In a large model some ReLU always decides otherwise on the two
    sides, so it is searched only for a plain difference.
    """
    owner = _owner(model.baseline, comparison.baseline)
    pairs = (pair for pair in comparison.pairs if pair.baseline.model == owner)
    if not any(all(map(TrainingRun.gets_gradient, comparison.runs, pair.keys)) for pair in pairs):
        return None
    is_large = sum(x.fingerprint.size for x in model.calls[0].baseline.weights.values()) > _MOST_SEARCHED
    if owner not in comparison.gradient_errors:
        if is_large:
            reason = (
                "it is large, and the two sides' gradients could not be set side by side to raise a doubt"
            )
            comparison.remarks.append(notes.BackwardNotSearched(model.baseline.name, reason))
        return None if is_large else model.calls[0]
    errors = comparison.gradient_errors[owner]
    least = gradients.PLAINLY_OTHER if is_large else 0.0
    plain = [nth for nth, error in errors.items() if error > max(least, limits.PLAIN_ERROR)]
    chosen = min(plain or [nth for nth, error in errors.items() if error > least], default=None)
    return next((call for call in model.calls if call.baseline.about[:2] == (owner, chosen)), None)


def _run_of(recording: Recording) -> TrainingRun:
    """Of the first process that trains. Any others train copies of the same model."""
    kinds = training_events.BACKWARD, training_events.STEP
    events = (recording.event(position) for position, kind in recording.others if kind in kinds)

    def records() -> Iterator[Any]:
        process = None
        for event in events:
            process = process or event["process"]
            if event["process"] == process:
                yield event["record"]

    def read(stored: Any, start: int, count: int) -> np.ndarray:
        with recording.reading():
            return recording.file.part(stored, start, count)

    with recording.reading(), understanding():
        return TrainingRun(records(), read)


def _call_of(recording: Recording) -> Callable[[str, int], ModelCall | None]:
    def call_of(model: str, nth: int) -> ModelCall | None:
        calls = (call for call in recording.calls if call.about[:2] == (model, nth))
        return next((call.about._replace(trace=call.trace) for call in calls), None)

    return call_of


def _pairs(models: Sequence[ModelPair], baseline: TrainingRun, other: TrainingRun) -> Iterator[ParameterPair]:
    seen = set()
    for model in models:
        owners = _owner(model.baseline, baseline), _owner(model.other, other)
        for link in model.weights:
            keys = (
                baseline.own_key(Key(owners[0], link.baseline.path)),
                other.own_key(Key(owners[1], link.other.path)),
            )
            mark = keys, link.baseline.block, link.other.block  # a shared parameter has several links
            if keys[0] in baseline.parameters and keys[1] in other.parameters and mark not in seen:
                seen.add(mark)
                yield ParameterPair(*keys, link)
    # Parameters that no model holds pair in the order in which the optimizers have them.
    loose = [[key for key in run.moves if not key.model] for run in (baseline, other)]
    for a, b in zip(*loose, strict=False):
        shapes = baseline.moves[a][0].before.shape, other.moves[b][0].before.shape
        if sorted(n for n in shapes[0] if n > 1) == sorted(n for n in shapes[1] if n > 1):
            is_flipped = shapes[0] != shapes[1] and shapes[0] == shapes[1][::-1]
            yield ParameterPair(
                a, b, WeightLink(Weight(a.path, shapes[0]), Weight(b.path, shapes[1]), is_flipped)
            )


def _owner(model: RecordedModel, run: TrainingRun) -> str:
    """The key of that copy of the model which the run trains."""
    trained = {key.model for key in run.parameters}
    return next((call.about.model for call in model.calls if call.about.model in trained), "")


def _note_what_is_left(comparison: TwoRuns) -> None:
    steps = [run.steps for run in comparison.runs]
    is_cut = any(run.ends_in_nan for run in comparison.runs)
    if all(steps) and steps[0] != steps[1] and not is_cut:
        comparison.remarks.append(notes.UnequalSteps(*steps))
    elif any(steps) and not all(steps) and not is_cut:
        idle, busy = comparison.runs[:: -1 if steps[0] else 1]
        if len(idle.backwards) > busy.passes_in(0) + 1:  # so it was not merely cut short
            hint = hints.NeverCalled(SIDES[bool(steps[0])], "step")
            comparison.findings.append(
                TrainingObservation("update", 0, hint, source=idle.backwards[0].source)
            )
        else:
            comparison.remarks.append(notes.OnlyOneTrains(SIDES[bool(steps[1])], has_gradients=True))
    for position, (side, run) in enumerate(zip(SIDES, comparison.runs, strict=True)):
        paired = {pair.keys[position] for pair in comparison.pairs}
        if left := [key.name for key in run.moves if key not in paired and run.gets_gradient(key)]:
            comparison.omissions.append(notes.ParametersNotPaired(side, tuple(left)))


def _places(comparison: TwoRuns, names: Mapping[str, str]) -> list[Place]:
    by_cause: dict[tuple[Stage, Fact], list[TrainingObservation]] = defaultdict(list)
    for finding in comparison.findings:
        by_cause[finding.stage, finding.hint].append(finding)
    places = [_place(findings, comparison, names) for findings in by_cause.values()]
    return sorted(places, key=lambda place: (get_args(Stage).index(place.stage), place.call))


def _place(findings: Sequence[TrainingObservation], comparison: TwoRuns, names: Mapping[str, str]) -> Place:
    """A cause that bears on a whole model lies at that model, and any other at its layers."""
    first = min(findings, key=lambda each: (each.step, _is_scanty(each), -(each.error or 0)))
    pairs = list(dict.fromkeys(each.pair for each in findings if each.pair))
    model = first.pair.baseline.model if first.pair else next(iter(names), "")
    trained = (
        x for x in comparison.pairs if x.baseline.model == model and comparison.other.is_trained(x.other)
    )
    layers, others = [first.layer], [first.layer]
    causes: list[Fact] = [first.hint, *first.details]
    if pairs and not _is_of_whole_steps(first.hint) and set(pairs) != set(trained):
        layers, others = ([*dict.fromkeys(pair.keys[side].layer for pair in pairs)] for side in (0, 1))
        causes.append(notes.OfParameters(tuple(dict.fromkeys(pair.baseline.name for pair in pairs))))
    name = first.pair.other.name if first.pair else ""
    labels = "as in the baseline", f"here, for {name}"
    return Place(
        layers[0],
        others[0],
        "forward" if first.stage not in ("gradient", "update") else "backward",
        source=first.source or None,
        error=first.error,
        causes=tuple(causes),
        fix=first.hint.fix(),
        also=tuple(layers[1:]),
        tensors=dict(zip(labels, first.tensors, strict=False)),
        stage=first.stage,
        call=first.step,
        model=names.get(model, ""),
        case=first.case,
        is_users=not first.case,
    )


def _is_of_whole_steps(hint: Fact) -> bool:
    """A clip shows only in the parameters with large gradients, though it is set for all."""
    if isinstance(hint, update_hints.OtherClipping):
        return any(clip.kind != "factor" for clip in (*hint.clips, *hint.expected))
    return isinstance(hint, update_hints.OtherNorm)


def _is_scanty(finding: TrainingObservation) -> bool:
    """A larger parameter makes the better picture."""
    return not finding.tensors or finding.tensors[0].size < _FEWEST_DRAWN


def _cells(comparison: TwoRuns, places: Sequence[Place], model: str) -> Iterator[StageCell]:
    steps = max(1, min(run.steps for run in comparison.runs))
    for stage in _STAGES:
        firsts = [place.call or 0 for place in places if place.stage == stage]
        is_compared = stage not in comparison.uncompared and (
            stage != "update" or all(x.steps for x in comparison.runs)
        )
        for step in range(steps):
            if step in firsts:
                yield StageCell(model, step, stage, "differs")
            elif step > min(firsts, default=steps):
                yield StageCell(model, step, stage, "follows")
            else:
                yield StageCell(model, step, stage, "agree" if is_compared else "not compared")
