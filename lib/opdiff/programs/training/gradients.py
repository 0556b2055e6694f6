"""The stage `gradient`: does an equal loss leave the same gradients?

This looks at what the programs do with gradients. Whether each layer's backward kernel is right is found by
the search of the rebuilt models, which runs them in float64.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ...models.result.fixes import SIDES
from ...models.result.hints import Hint
from ...worker.measure import limits
from . import hints, terms
from .clipping import shortest
from .findings import ParameterPair, TrainingObservation, TwoRuns
from .run import Backward, Key, Move, TrainingRun

# In float32, a ReLU that flips or a batch norm's cancellation moves a right gradient by up to a few percent.
PLAINLY_OTHER = 10 * limits.PLAIN_ERROR
_FEWEST_FOR_A_FACTOR = 16  # elements

Arrays = Mapping[str, np.ndarray]
# From a model, the number of its call and its outputs' gradients to its parameters'. Empty if it fails.
SideReplay = Callable[[str, int, Arrays], Arrays]
Replay = Callable[[int, str, int, Arrays], Arrays]  # the same, after the side's position


def compare(comparison: TwoRuns) -> None:
    passes = list(comparison.backward_pairs())
    before = len(comparison.findings)
    for pair in comparison.pairs:
        _compare_reach(comparison, pair, passes)
        _compare_clearing(comparison, pair)
    _compare_sharing(comparison, *passes[0])
    has_cause = any(not each.step for each in comparison.findings[before:]) or comparison.has_other_model
    for position, (first, second) in enumerate(passes):
        if comparison.has_same_inputs(first) and comparison.has_same_outputs(position):
            factor = _compare_sent(comparison, first, second)
            if factor and not has_cause:
                _compare_values(comparison, first, second, factor)


def _found(comparison: TwoRuns, pair: ParameterPair | None, backward: Backward, hint: Hint) -> None:
    comparison.findings.append(TrainingObservation("gradient", backward.step, hint, pair, backward.source))


def _compare_reach(
    comparison: TwoRuns, pair: ParameterPair, passes: Sequence[tuple[Backward, Backward]]
) -> None:
    """A parameter that only one side trains. Zeros are no sign of that, since noise may stand for them."""
    runs, keys = comparison.runs, pair.keys
    for lacking, having in ((1, 0), (0, 1)):
        is_never_reached = not any(keys[lacking] in each[lacking].gradients for each in passes)
        for each in passes if keys[lacking].model else ():  # a loose parameter is unknown to the first pass
            is_frozen = keys[lacking] in each[lacking].frozen
            if (is_frozen or is_never_reached) and keys[having] in each[having].reached:
                if not is_frozen and _is_noise(runs[having], each[having], keys[having]):
                    continue
                if runs[having].moves and keys[having] not in runs[having].moves:  # no optimizer uses them
                    return
                hint = hints.GetsNoGradient(runs[1].framework, SIDES[lacking], is_frozen)
                _found(comparison, pair, each[1], hint)
                return


def _is_noise(run: TrainingRun, backward: Backward, key: Key, part: np.ndarray | None = None) -> bool:
    """As the gradient of a bias before a batch norm is. `part` is one block of a fused gradient, unscaled."""
    stored = backward.gradients[key]
    peak = run.peak(stored) if part is None else float(np.abs(part).max()) * backward.scale
    return peak <= limits.PRECISIONS[stored.precision].step * max(map(run.peak, backward.gradients.values()))


def _compare_clearing(comparison: TwoRuns, pair: ParameterPair) -> None:
    framework, runs, keys = comparison.other.framework, comparison.runs, pair.keys
    seen: set[type] = set()
    for moves in zip(*(run.moves.get(key, ()) for run, key in zip(runs, keys, strict=True)), strict=False):
        first, second = (move.update.backward for move in moves)
        if not first or not second or any(move.update.is_skipped for move in moves):
            continue
        is_stale = keys[0] in first.used, keys[1] in second.used
        is_lost = [_is_cleared_too_late(*each) for each in zip(runs, keys, moves, strict=True)]
        hint: Hint | None = None
        if is_lost[0] != is_lost[1]:
            hint = hints.ClearedTooLate(framework, SIDES[is_lost[1]])
        elif is_stale[0] != is_stale[1] and all(move.entering for move in moves):
            hint = hints.NotCleared(framework, SIDES[is_stale[1]])
        elif moves[0].passes and moves[1].passes and moves[0].passes != moves[1].passes:
            is_as_often = runs[0].passes_in(first.step) == runs[1].passes_in(second.step)
            hint = hints.OtherAccumulation(moves[1].passes, moves[0].passes, is_as_often)
        if hint and type(hint) not in seen:
            seen.add(type(hint))
            _found(comparison, pair, second, hint)


def _is_cleared_too_late(run: TrainingRun, key: Key, move: Move) -> bool:
    backward = move.update.backward
    return bool(backward and key in backward.reached and not run.holds_any(move.entering))


def _compare_sharing(comparison: TwoRuns, first: Backward, second: Backward) -> None:
    """A shared parameter has a pair for each whole parameter that stands for it on the other side."""
    for side, backward in enumerate((first, second)):
        for own_key, *_ in backward.shared:
            pairs = [x for x in comparison.pairs if x.keys[side] == own_key and _is_whole(x)]
            if own_key in backward.reached and len({pair.keys[1 - side] for pair in pairs}) > 1:
                for pair in pairs:
                    _found(comparison, pair, second, hints.SharedOnOneSide(SIDES[side]))


def _is_whole(pair: ParameterPair) -> bool:
    return pair.link.baseline.block == pair.link.other.block


def _precision(*passes: Backward) -> str:
    return limits.narrowest(output.value.dtype for each in passes for output in each.outputs)


def _compare_sent(comparison: TwoRuns, first: Backward, second: Backward) -> float | None:
    """The factor between the gradients that the two losses send to equal outputs. None if there is none."""
    sent = [
        np.concatenate([run.values(each.gradient).ravel() for each in backward.outputs]) / backward.scale
        for run, backward in zip(comparison.runs, (first, second), strict=True)
    ]
    factor, rest = _fitted(*sent)
    rounding = limits.lost_digits(_precision(first, second))
    has_other_loss = any(each.stage == "loss" or not each.pair for each in comparison.findings)
    # After the first step the runs have drifted, which can turn the sign of an absolute error's gradient.
    if not (second.step or has_other_loss) and max(rest, abs(factor - 1)) > max(PLAINLY_OTHER, rounding):
        calls = terms.terms_of(comparison.other, second)
        case = terms.case_of(calls[0]) if len(calls) == len(first.calls) == 1 else None
        source, hint = calls[0].source if case else second.source, hints.OtherGradients(is_at_the_loss=True)
        comparison.findings.append(
            TrainingObservation("gradient", second.step, hint, source=source, case=case)
        )
    return factor if rest <= rounding else None


def _compare_values(comparison: TwoRuns, first: Backward, second: Backward, factor: float) -> None:
    """Equal outputs were sent gradients that differ only by that factor, so the parameters' should too."""
    baseline, other = comparison.runs
    rounding = limits.lost_digits(_precision(first, second))
    calls = {output.model: output.nth for output in reversed(first.outputs)}
    for pair in comparison.pairs:
        is_reached = pair.baseline in first.reached and pair.other in second.reached
        if not is_reached or pair.baseline in first.carried or pair.other in second.carried:
            continue
        expected = pair.link.baseline.cut(baseline.values(first.gradients[pair.baseline])) / first.scale
        actual = pair.link.as_baseline(other.values(second.gradients[pair.other])) / second.scale
        ratio, left = _fitted(expected.ravel(), actual.ravel())
        error = math.hypot(ratio / factor - 1, left * ratio / factor)
        errors = comparison.gradient_errors.setdefault(pair.baseline.model, {})
        if error <= rounding or _is_noise(baseline, first, pair.baseline, expected):
            continue
        if (nth := calls.get(pair.baseline.model)) is not None:
            errors[nth] = max(errors.get(nth, 0.0), error)
        # Once the runs have drifted, a difference only raises a doubt, which the replays settle.
        if not second.step and (hint := _hint(ratio / factor, left, expected.size, rounding)):
            tensors = expected * factor, actual
            comparison.findings.append(
                TrainingObservation("gradient", second.step, hint, pair, second.source, error, tensors)
            )


def compare_with_replays(comparison: TwoRuns, replay: Replay) -> None:
    """Hold each side's gradients against its own rebuilt model, in which no hook of the program's is.

    That is done in the first pass of a model whose sides had other draws, data or losses, and else in
    the first pass in which its gradients differ plainly for no known reason.
    """
    done = {
        each.pair.baseline.model for each in comparison.findings if each.pair and each.stage == "gradient"
    }
    done &= comparison.gradient_errors.keys()
    for passes in comparison.backward_pairs():
        for model, nth, *_ in passes[0].outputs:
            errors = comparison.gradient_errors.get(model)
            pairs = [pair for pair in comparison.pairs if pair.baseline.model == model]
            if model in done or not pairs or (errors is not None and errors.get(nth, 0) <= PLAINLY_OTHER):
                continue
            done.add(model)
            fits = [
                _fits(comparison.runs[n], passes[n], pairs[0].keys[n].model, partial(replay, n))
                for n in (0, 1)
            ]
            for pair in pairs:
                if pair.baseline in fits[0] and pair.other in fits[1]:
                    hint = _of_fits(
                        fits[0][pair.baseline], fits[1][pair.other], has_same_loss=errors is not None
                    )
                    if hint:
                        _found(comparison, pair, passes[1], hint)


def _fits(
    run: TrainingRun, backward: Backward, model: str, replay: SideReplay
) -> dict[Key, tuple[float, float]]:
    """Of each replayed gradient to the recorded one, as `_fitted` gives them."""
    outputs = [output for output in backward.outputs if output.model == model]
    if len({output.nth for output in outputs}) != 1:
        return {}
    # A model that returns its loss returns what that was computed from too, which must not count twice.
    outputs = [output for output in outputs if output.value.size == 1] or outputs
    sent = {output.key: np.array(run.values(output.gradient)) for output in outputs}
    replayed = {Key(model, path): x for path, x in replay(model, outputs[0].nth, sent).items()}
    return {
        key: _fitted(x.ravel(), run.values(backward.gradients[key]).ravel())
        for key, x in replayed.items()
        if key in backward.reached - backward.carried.keys() and x.size >= _FEWEST_FOR_A_FACTOR
    }


def _of_fits(expected: tuple[float, float], actual: tuple[float, float], has_same_loss: bool) -> Hint | None:
    """A penalty on the weights, or a mask that cannot be replayed, spoils a fit too."""
    lefts = sorted([expected[1], actual[1]])
    if lefts[1] < limits.PLAIN_ERROR and abs(actual[0] / expected[0] - 1) > PLAINLY_OTHER:
        return hints.GradientsScaled(
            shortest(actual[0] / expected[0], limits.SAME_GRADIENT), is_at_the_loss=False
        )
    is_one_sided = lefts[0] < limits.SAME_GRADIENT and lefts[1] > limits.PLAIN_ERROR
    return hints.OtherGradients(is_at_the_loss=False) if has_same_loss and is_one_sided else None


def _hint(ratio: float, left: float, size: int, rounding: float) -> Hint | None:
    plain = max(PLAINLY_OTHER, rounding)
    least = max(limits.PLAIN_ERROR, limits.JUMP * left) if size > 1 else plain
    if abs(ratio - 1) > least and left < limits.PLAIN_ERROR:
        return hints.GradientsScaled(shortest(ratio, max(left, rounding)), is_at_the_loss=False)
    return hints.OtherGradients(is_at_the_loss=False) if left > plain else None


def _fitted(expected: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """The factor that brings the first nearest to the second, and the share of the second that is left."""
    expected, actual = expected.astype(float), actual.astype(float)
    factor = float(expected @ actual / (expected @ expected)) if expected.any() else 0.0
    return factor, float(np.linalg.norm(actual - factor * expected) / np.linalg.norm(actual))
