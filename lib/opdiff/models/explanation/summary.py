"""What is not a place: the error at every layer, the size of rounding, and what was not compared."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core import words
from ...worker.measure import Tolerance, difference_of, limits, relative_error
from ...worker.models.running import draws
from ...worker.models.running.results import OBJECT, TEXT
from ...worker.models.search.gaps import Gap
from ...worker.models.search.pairing import unpaired
from ...worker.models.search.settings import momentum
from ..request.pairs import how_to_leave_out, outermost, output_name
from ..result.located import Located
from ..result.survey import Step, abridged, title
from ..search.layers import LayerSearch
from ..search.measurements import Measurements
from ..verdict.judging import Verdict
from . import reasons, unexplained


def completed(located: Located, verdict: Verdict, search: LayerSearch) -> Located:
    outputs = [
        x for x in verdict.forward if x.role == "outputs" and x.kind != "shape" and x.values[0].dtype != TEXT
    ]
    arrays = [both for each in outputs if (both := verdict.arrays(each))]
    located = replace(located, error=max((relative_error(*both) for both in arrays), default=None))
    notes = [*_on_outputs(located, verdict, arrays)]
    if forward := search.forward:
        sides = zip((forward.baseline, forward.other), forward.paired, strict=True)
        alone = [unpaired(trace, paired) for trace, paired in sides]
        rounding = _rounding(forward)
        located = replace(
            located,
            steps=_steps(forward, search),
            unpaired=list(dict.fromkeys([*alone[0], *alone[1]])),
            unpaired_by_side=alone,
            rounding=rounding and rounding[0],
        )
        notes += [*_on_rounding(located, search), *_on_harmless(forward), *_on_momentum(forward)]
    notes += [*_on_evidence(verdict, search), *_on_what_was_compared(verdict), *_on_what_was_lost(search)]
    return replace(located, notes=notes, not_run=list(_not_run(verdict, search)))


def _steps(measured: Measurements, search: LayerSearch) -> list[Step]:
    worst: dict[int, Gap] = {}
    for gap in measured.gaps:
        if gap.role == "output" and not gap.let_through:
            worst[gap.call] = max(worst.get(gap.call, gap), gap, key=lambda each: each.error)
    steps = []
    for index, gap in worst.items():
        baseline, other = measured.layers(index)
        local, accumulated = (
            x[key].error if (key := measured.key(gap)) in x else None for x in (measured.plain, measured.free)
        )
        errors = (local, gap.error if measured.wide else None, accumulated)
        shown = search.patches.get(measured.other.layer_calls[index].key, ())
        steps.append(
            Step(baseline.path, other.path, other.kind, measured.pairs[index][1], *errors, tuple(shown))
        )
    return steps


def _rounding(measured: Measurements) -> tuple[float, float, str] | None:
    """The largest local error that is no mistake: in the model's dtype, and in float64; and that dtype."""
    told = {measured.key(gap) for gap in (*measured.suspects, *measured.imprecise)}
    pairs = [
        (plain, gap)
        for gap in measured.gaps
        if gap.is_backward == (measured.direction == "backward") and not (gap.let_through or gap.is_mask)
        if measured.key(gap) not in told
        and (plain := measured.plain.get(measured.key(gap)))
        and plain.expected
        # What the user gets may hold what was let through. It is the verdict's to judge.
        if not gap.is_final or plain.error <= limits.PRECISIONS[limits.narrowest([plain.expected.dtype])].step
    ]
    if not pairs:
        return None
    precision = limits.narrowest(plain.expected.dtype for plain, _ in pairs if plain.expected)
    return max(plain.error for plain, _ in pairs), max(gap.error for _, gap in pairs), precision


def _on_outputs(
    located: Located, verdict: Verdict, arrays: list[tuple[np.ndarray, np.ndarray]]
) -> Iterator[str]:
    diverging = [each for each in verdict.forward if each.role == "outputs" and each.diverges]
    if located.error is not None and np.isfinite(located.error):
        gap = max(difference_of(*both, Tolerance(0, 0)).max_abs for both in arrays)
        element = f", and by {words.number(gap, 2)} in the worst element" if np.isfinite(gap) and gap else ""
        why = "" if diverging else ": that is rounding, which has built up"
        if located.error:
            yield f"The outputs differ by {words.number(located.error, 2)} of their size{element}{why}."
        elif not diverging:
            yield (
                "The outputs that were compared are equal." if verdict.alone(0) else "The outputs are equal."
            )
    if diverging and len(verdict.outputs) > 1:
        yield f"These outputs differ: {abridged([unexplained.name_of(each) for each in diverging])}."
    for what, is_blank in (("NaN", is_all_nan), ("empty", lambda x: not x.size)):
        outputs = (each for each in verdict.forward if each.role == "outputs" and not each.diverges)
        if blank := [output_name(x.keys[0]) for x in outputs if is_blank(verdict.runs.array(x.values[0]))]:
            yield shows_nothing(blank, what)


def shows_nothing(outputs: Sequence[str], what: str) -> str:
    return f"This shows little: on both sides all of {abridged(outputs)} is {what}, which shows nothing."


def is_all_nan(array: np.ndarray) -> bool:
    return bool(array.size and limits.precision_of(array.dtype) and np.isnan(array).all())


def _on_rounding(located: Located, search: LayerSearch) -> Iterator[str]:
    for measured in filter(None, (search.forward, search.backward)):
        if (sizes := _rounding(measured)) and (sizes[0] or not located.places):
            has_others = any(place.direction == measured.direction for place in located.places)
            has_others = has_others or bool(_harmless(measured) and measured.direction == "forward")
            exact = (
                f", and {words.number(sizes[1], 2)} in float64"
                if measured.wide and sizes[2] != "float64"
                else ""
            )
            scope = "every other" if has_others else "every"
            yield (
                f"{measured.direction.capitalize()}, {scope} local error is rounding: "
                f"at most {words.number(sizes[0], 2)} in {sizes[2]}{exact}."
            )


def _harmless(measured: Measurements) -> list[str]:
    passed = (
        gap for gap in measured.gaps if gap.let_through and gap.error > limits.PRECISIONS["float64"].step
    )
    return list(dict.fromkeys(title(measured.layers(gap.call)[0].path) for gap in passed))


def _on_harmless(measured: Measurements) -> Iterator[str]:
    if names := _harmless(measured):
        yield f"Different inside, to no effect on these inputs: {abridged(names, 4)}."


def _on_momentum(measured: Measurements) -> Iterator[str]:
    """In eval mode it shows in nothing that this run gives, only after training."""
    layers = {baseline.path: (baseline, other) for baseline, other in map(measured.layers, measured.pairs)}
    pairs = [(a, b) for a, b in layers.values() if len({momentum(a), momentum(b)} - {None}) == 2]
    if pairs:
        baseline, other = pairs[0]
        names = abridged([a.path for a, _ in pairs], 3)
        momenta = reasons.momenta(baseline, other)
        yield f"Training would update the running statistics differently in {names}: {momenta}."


def _on_evidence(verdict: Verdict, search: LayerSearch) -> Iterator[str]:
    """Wherever the verdict or the search had to do with less than float64."""
    runs = verdict.runs
    failures = [
        f"for {who}, {run.failure}"
        for backward in (False, True)
        if runs.has_made(True, backward)
        for who, run in zip(("the baseline", "the other side"), runs.of(True, backward), strict=True)
        if run.failure
    ]
    if search.forward and search.searches[0] and not search.forward.wide:
        baseline, other = search.why_not_wide, search.forward.why_not_wide
        failures.append(f"for the baseline, {baseline}" if baseline else f"on the other side, {other}")
    precision = limits.narrowest([verdict.precision(0), verdict.precision(1)])
    instead = f"rounding is what a nudge of {limits.PRECISIONS[precision].step:g} does to the baseline"
    if failures:
        yield f"float64 did not run ({failures[0]}), so {instead}."
    elif verdict.circumstances.is_inexact_in_float64:
        yield (
            "No layer differs, but float64 leaves a slight gap, as a kernel or a table that keeps float32 "
            f"does. So {instead}."
        )
    if runs.sides[0].manner.shares_draws:
        limit = f" Only those of {draws.SHARED} can be, and only in one layout." if verdict.diverging else ""
        yield f"Random numbers are drawn, so both sides were given the same draws.{limit}"
    if variances := [
        each.keys[0].rpartition(".")[0] for each in verdict.forward if each.kind == "convention"
    ]:
        yield (
            f"The running variance of {abridged(list(map(title, variances)), 3)} differs by convention: "
            "PyTorch adds a batch's unbiased variance, and Paddle the biased one. "
            "After training they part in eval mode."
        )


def _on_what_was_compared(verdict: Verdict) -> Iterator[str]:
    if verdict.failure(False):
        return
    outputs = [each for each in verdict.forward if each.role == "outputs"]
    renamed = [f"{output_name(b)} for {output_name(a)}" for a, b in (each.keys for each in outputs) if a != b]
    if renamed:
        yield f"The other side's outputs are arranged differently; compared were {abridged(renamed, 4)}."
    for each in outputs:
        expected, actual = each.values
        if actual and expected.dtype != actual.dtype and TEXT not in (expected.dtype, actual.dtype):
            yield f"{output_name(each.keys[0])} is {actual.dtype}, where the baseline's is {expected.dtype}."
    extra = [
        *map(output_name, outermost(verdict.alone(1), verdict.outputs.values())),
        *verdict.buffers_alone(1),
    ]
    if extra:
        yield f"Only the other side gives these, so they were not compared: {abridged(extra)}."
    left_out = [*(output_name(key) for key, other in verdict.pairs.outputs.items() if other is None)]
    if left_out := [*left_out, *verdict.pairs.left_out]:
        yield f"Left out by the pairs: {abridged(left_out)}."
    if verdict.has_backward and not verdict.failure(True) and (weights := verdict.weights_alone()):
        names = abridged(weights)
        yield f"No weight of the other side equals these, so their gradients were not compared: {names}."


def _on_what_was_lost(search: LayerSearch) -> Iterator[str]:
    if search.lost:
        yield f"The layers could not be compared ({search.lost}). The verdict does not depend on them."
    if search.lost_backward:
        yield f"The layers' gradients could not be compared ({search.lost_backward})."
    if untraced := next((x.untraced for x in (search.forward, search.backward) if x and x.untraced), ""):
        yield f"The functions that the models call could not be traced ({untraced}), so no line is named."


def _not_run(verdict: Verdict, search: LayerSearch) -> Iterator[str]:
    if not verdict.failure(False):
        outputs = verdict.runs.of()[0].outputs
        missing = outermost(verdict.alone(0), verdict.outputs.keys())
        for key in missing[:1]:
            is_unreadable = key in outputs and outputs[key].dtype == OBJECT
            kind = verdict.runs.store[outputs[key]].tobytes().decode() if is_unreadable else ""
            why = (
                f"the first is a {kind}, which shows no values"
                if kind
                else "the other side has no such output"
            )
            names = abridged([output_name(each) for each in missing])
            yield f"the comparison of the baseline's {names}: {why}. {how_to_leave_out(output_name(key))}"
        if not missing and not verdict.forward:
            yield "the comparison of the outputs: the baseline returns nothing to compare"
        if buffers := verdict.buffers_alone(0):
            yield (
                f"the comparison of the baseline's {abridged(buffers)}: the call changes it, and the "
                f"other side has no such buffer. {how_to_leave_out(buffers[0])}"
            )
    if verdict.request.grad and not verdict.has_backward:
        yield f"the backward pass: {_why_no_backward(verdict)}"
    elif verdict.request.grad and verdict.forward_diverges and not search.backward:
        yield "the backward pass: the forward pass must be mended first"


def _why_no_backward(verdict: Verdict) -> str:
    if not verdict.runs.has_made(False, True):
        return (
            "the forward pass must be mended first"
            if verdict.forward_diverges
            else "no output can have a gradient"
        )
    failure = verdict.runs.of(backward=True)[0].failure
    return f"the baseline's raises: {failure}" if failure else "nothing in the baseline needs a gradient"
