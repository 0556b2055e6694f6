"""Find the step and the layer that made a run's first value that is not finite."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...models.result.fixes import SIDES, Side
from ...models.result.survey import Stage
from ...worker.recording.events import ModelCall
from ...worker.tracing.trace import Tensor
from . import notes
from .findings import TrainingObservation, TwoRuns
from .hints import MakesNaN
from .run import Backward, StoredTensor, TrainingRun

CallOf = Callable[[str, int], ModelCall | None]  # by a model's key, and the number of its call


class Cause(NamedTuple):
    stage: Stage
    hint: MakesNaN
    source: str


def compare(comparison: TwoRuns, calls: tuple[CallOf, CallOf]) -> None:
    shared = min(len(run.backwards) for run in comparison.runs)
    causes = [_cause(*each, shared) for each in zip(comparison.runs, SIDES, calls, strict=True)]
    if causes[0] and causes[1] and causes[0].hint.step == causes[1].hint.step:
        comparison.remarks.append(notes.BothGoToNaN(causes[1].hint))
        return
    for stage, hint, source in filter(None, causes):
        comparison.findings.append(
            TrainingObservation(stage, hint.step, hint, source=source, layer=hint.layer)
        )


def _cause(run: TrainingRun, side: Side, call_of: CallOf, passes: int) -> Cause | None:
    """A pass whose update a loss scaler skips may well overflow."""
    skipped = {move.update.step for moves in run.moves.values() for move in moves if move.update.is_skipped}
    broken = (x for x in run.backwards[:passes] if not math.isfinite(x.loss or 0) and x.step not in skipped)
    backward = next(broken, None)
    if not backward:
        return None
    return (
        _in_last_update(run, side)
        or _in_models(run, side, backward, call_of)
        or _in_loss(run, side, backward)
    )


def _in_last_update(run: TrainingRun, side: Side) -> Cause | None:
    """Gradients flow from the last layer to the first, so the last spoilt one is nearest to the cause."""
    spoilt = {key: moves[-1] for key, moves in run.moves.items() if not run.is_finite(moves[-1].after)}
    for key, move in reversed(spoilt.items()):
        gradient, backward = move.update.gradient(key), move.update.backward
        if backward and gradient and not run.is_finite(gradient):
            if all(run.is_finite(each.gradient) for each in backward.outputs):
                hint = MakesNaN(side, move.update.step, "backward", key.path, key.path.rpartition(".")[0])
            else:
                hint = MakesNaN(side, move.update.step, "backward", "the model's output")
            return Cause("gradient", hint, backward.source)
    for key, move in spoilt.items():
        hint = MakesNaN(side, move.update.step, "update", key.path, key.path.rpartition(".")[0])
        return Cause("update", hint, move.update.source)
    return None


def _in_models(run: TrainingRun, side: Side, backward: Backward, call_of: CallOf) -> Cause | None:
    def is_spoilt(tensor: Tensor) -> bool:
        return bool(tensor.file) and not run.is_finite(StoredTensor.of(tensor))

    output = next((each for each in backward.outputs if not run.is_finite(each.value)), None)
    call = call_of(output.model, output.nth) if output else None
    if not call:
        return (
            None
            if backward.outputs
            else Cause("model", MakesNaN(side, backward.step, "model"), backward.source)
        )
    if name := next((name for name, x in call.inputs.items() if is_spoilt(x)), None):
        return Cause("input", MakesNaN(side, backward.step, "input", name), call.origin.source)
    trace, first = call.trace, None
    for function in trace.function_calls if trace else ():
        # An infinite mask is meant, so an infinity counts only if what follows from it stays spoilt.
        made = [y for y in function.outputs if y.file]
        if not any(map(is_spoilt, made)):
            first = None if made and any(map(is_spoilt, function.inputs.values())) else first
        else:
            first = first or function
            if any(np.isnan(run.values(y)).any() for y in made):
                break
    if not trace or not first:
        return Cause("model", MakesNaN(side, backward.step, "model"), call.origin.source)
    layer = trace.layer_calls[first.layer_call].path
    if weight := next((name for name, x in trace.layers[layer].weights.items() if is_spoilt(x)), None):
        return Cause(
            "weights", MakesNaN(side, backward.step, "weight", f"{layer}.{weight}", layer), first.source
        )
    return Cause("model", MakesNaN(side, backward.step, "function", first.name, layer), first.source)


def _in_loss(run: TrainingRun, side: Side, backward: Backward) -> Cause:
    call = next((each for each in backward.calls if not run.is_finite(StoredTensor.of(each.result))), None)
    hint = MakesNaN(side, backward.step, "loss", call.function if call else "")
    return Cause("loss", hint, call.source if call else backward.source)
