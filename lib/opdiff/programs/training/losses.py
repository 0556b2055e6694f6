"""The stage `loss`: do equal outputs give the same loss?

The two runs' outputs drift apart, so their losses are never held against each other after the first step.
Each way in which the baseline's formula differs is tried on the other side's own outputs instead.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...analysis.facts.base import rounded
from ...models.result.fixes import SIDES
from ...models.result.hints import Hint
from ...models.result.survey import Stage
from ...worker.measure import limits
from . import hints, labels, notes, terms
from .clipping import shortest
from .findings import TrainingObservation, TwoRuns
from .run import Backward, TrainingRun
from .terms import CROSS_ENTROPY, Formula, Term

_DIGITS = 6


class Measured(NamedTuple):
    """A number that says how one pass's losses differ. It counts only if it is the same in every pass."""

    value: float
    slack: float  # by how much it may be off
    backward: Backward  # the other side's
    source: str = ""
    is_direct: bool = False  # the sides had equal outputs
    is_constant: bool = True


class Loss:
    """One side's loss in one backward pass."""

    def __init__(self, run: TrainingRun, backward: Backward) -> None:
        self.backward, self.framework = backward, run.framework
        self.terms = sorted(
            terms.terms_of(run, backward), key=lambda x: x.formula.family if x.formula else x.function
        )
        self.outputs = [run.values(each.value) for each in backward.outputs]

    @property
    def has_more(self) -> bool:
        """Whether the loss is more than the sum of its terms."""
        if self.backward.loss is None:
            return False
        slack = limits.PRECISIONS[
            limits.narrowest([self.backward.precision, *(x.precision for x in self.terms)])
        ].step
        shares = [term.share for term in self.terms]
        return abs(self.backward.loss - sum(shares)) > slack * sum(map(abs, shares))

    @property
    def is_known(self) -> bool:
        return bool(self.terms) and not self.has_more and all(x.formula or not x.function for x in self.terms)


def compare(comparison: TwoRuns) -> None:
    _Losses(comparison).compare()


class _Losses:
    def __init__(self, comparison: TwoRuns) -> None:
        self.comparison = comparison
        self.factors: dict[tuple[int, int, str], list[Measured]] = defaultdict(list)  # by a term's position
        self.by_hand: dict[str, list[Measured]] = defaultdict(list)
        self.unexplained: TrainingObservation | None = None
        # The terms whose labels were equal though the outputs were not, so that they come with the data.
        self.given_labels: set[int] = set()
        self.passes = self.covered_passes = 0

    def compare(self) -> None:
        comparison, before = self.comparison, len(self.comparison.findings)
        for position, (first, second) in enumerate(comparison.backward_pairs()):
            if math.isfinite(first.loss or 0) and math.isfinite(second.loss or 0):
                self._compare_pass(position, Loss(comparison.baseline, first), Loss(comparison.other, second))
        self._report_factors()
        self._report_by_hand()
        if len(comparison.findings) > before:
            return
        if self.unexplained:
            comparison.findings.append(self.unexplained)
        elif self.covered_passes:
            if self.covered_passes < self.passes:
                comparison.remarks.append(notes.LossComparedInPart(self.covered_passes, self.passes))
        elif self.passes:
            comparison.omissions.append(notes.LossNotCompared())
            comparison.uncompared.add("loss")

    def _found(self, backward: Backward, hint: Hint, source: str = "", stage: Stage = "loss") -> None:
        self.comparison.findings.append(
            TrainingObservation(stage, backward.step, hint, source=source or backward.source)
        )

    def _compare_pass(self, position: int, expected: Loss, loss: Loss) -> None:
        self.passes += 1
        has_same_inputs = self.comparison.has_same_inputs(expected.backward)
        is_direct = has_same_inputs and self.comparison.has_same_outputs(position)
        differs = self._compare_directly(expected, loss) if is_direct else None
        is_known = False
        if differs is None and not position:
            differs = False if _are_equal(expected.backward, loss.backward) else None
        if expected.terms and len(expected.terms) == len(loss.terms):
            is_known = expected.is_known and loss.is_known
            pairs = list(zip(expected.terms, loss.terms, strict=True))
            found = [
                (hint, b.source)
                for a, b in pairs
                for hint in _differences(a, b, expected, loss, has_same_inputs, is_direct)
            ]
            for place, (a, b) in enumerate(pairs if has_same_inputs and not is_direct else ()):
                are_same = labels.are_same_classes(a, b)
                if are_same:
                    self.given_labels.add(place)
                elif are_same is False and place in self.given_labels and not found:
                    found.append((hints.OtherLabels(), b.source))
            factors = [_factor(*pair) for pair in pairs]
            is_alike = not found and all(each is not None and math.isclose(each, 1) for each in factors)
            # What only one side adds by hand may make up for its other terms, as a smoothing by hand does.
            if expected.has_more == loss.has_more or differs or (is_alike and differs is None):
                for hint, source in found:
                    self._found(loss.backward, hint, source)
                self._note_factors(pairs, factors, loss.backward, is_direct)
                if expected.has_more != loss.has_more:
                    self._found(loss.backward, hints.ExtraTerm(SIDES[loss.has_more]))
        elif has_same_inputs and not (expected.terms and loss.terms):
            is_known = self._compare_by_hand(expected, loss)
        self.covered_passes += is_known or differs is not None

    def _note_factors(
        self,
        pairs: Sequence[tuple[Term, Term]],
        factors: Sequence[float | None],
        backward: Backward,
        is_direct: bool,
    ) -> None:
        for place, ((expected, term), factor) in enumerate(zip(pairs, factors, strict=True)):
            if factor is not None:
                slack = abs(factor) * max(expected.slack, term.slack)
                measured = Measured(factor, slack, backward, term.source, is_direct)
                self.factors[place, len(pairs), term.function].append(measured)

    def _compare_directly(self, expected: Loss, loss: Loss) -> bool | None:
        """Whether the losses differ. The outputs' drift is allowed for, through their gradients."""
        first, second = expected.backward, loss.backward
        if first.loss is None or second.loss is None:
            return None
        precision = limits.narrowest(x.value.dtype for x in (*first.outputs, *second.outputs))
        kept = limits.PRECISIONS[precision]
        # After the first step, a penalty on the weights has drifted with them.
        allowed = (limits.lost_digits(precision) if second.step else limits.JUMP * kept.step) * abs(
            first.loss
        )
        for output, a, b in zip(second.outputs, expected.outputs, loss.outputs, strict=True):
            gradient = self.comparison.other.values(output.gradient).ravel() / second.scale
            allowed += limits.REACH * float(np.abs(gradient) @ np.abs(a.ravel() - b.ravel()))
            allowed += limits.SUM_ULPS * kept.eps * float(np.abs(a).max(initial=0))
        if abs(first.loss - second.loss) > allowed and not self.unexplained:
            details = (hints.TwoLosses(second.loss, first.loss),)
            error = abs(first.loss - second.loss) / max(abs(first.loss), abs(second.loss))
            self.unexplained = TrainingObservation(
                "loss", second.step, hints.OtherLoss(), None, second.source, error, (), details
            )
        return abs(first.loss - second.loss) > allowed

    def _report_factors(self) -> None:
        """A factor that a run works out from its own values drifts, so it must be constant, or plain."""
        factors = {key: _settled(series, 1.0) for key, series in self.factors.items()}
        found = {key: each for key, each in factors.items() if each}
        is_common = len(found) == len(factors) and len({each.value for each in found.values()}) == 1
        for (_, terms_in_all, function), each in found.items():
            if is_common and each.is_constant:
                self._found(each.backward, hints.GradientsScaled(each.value, True), stage="gradient")
            else:
                self._found(
                    each.backward,
                    hints.LossScaled(each.value, function if terms_in_all > 1 else "", each.is_constant),
                    each.source,
                )

    # One side calls no loss function of its framework

    def _compare_by_hand(self, expected: Loss, loss: Loss) -> bool:
        """Whether the known side's formula gives the loss of the side that computes its own by hand."""
        known, unknown = (expected, loss) if expected.terms else (loss, expected)
        if len(known.terms) != 1 or not known.is_known or not unknown.backward.loss:
            return False
        term = known.terms[0]
        link = terms.link(term, known.outputs) if term.formula else None
        if not term.formula or not term.coefficient or not link or link[0] != "none":
            return False
        ways = list(terms.arrangements(term, unknown.outputs[link[1]])) if unknown.outputs[link[1] :] else []
        if not ways[link[2] :]:
            return False
        x, weight = ways[link[2]], term.coefficient / term.divisors[term.reduction]
        total, actual = term.formula.total(x), unknown.backward.loss / weight
        allowed = limits.REACH * term.allowance(total)
        if total:
            ratio = actual / total if known is expected else total / actual
            self.by_hand["factor"].append(Measured(ratio, abs(ratio * allowed / total), loss.backward))
        if term.formula.family == CROSS_ENTROPY:
            ends = [_with_setting(term.formula, "label_smoothing", each).total(x) for each in (0.0, 1.0)]
            if span := ends[1] - ends[0]:
                name = "smoothing" if known is expected else "baseline's smoothing"
                self.by_hand[name].append(
                    Measured((actual - ends[0]) / span, allowed / abs(span), loss.backward)
                )
                self.stated_smoothing = rounded(term.formula.settings["label_smoothing"], _DIGITS)
        return abs(total - actual) <= allowed

    def _report_by_hand(self) -> None:
        if factor := _settled(self.by_hand.pop("factor", []), 1.0):
            self._found(factor.backward, hints.LossScaled(factor.value))
            return
        for name, series in self.by_hand.items():
            if fitted := _settled(series, self.stated_smoothing):
                values = fitted.value, self.stated_smoothing
                hint = hints.OtherLossArgument("label_smoothing", *values, is_by_hand=True)
                self._found(
                    fitted.backward,
                    hint
                    if name == "smoothing"
                    else hints.OtherLossArgument("label_smoothing", *values[::-1]),
                )


def _are_equal(first: Backward, second: Backward) -> bool:
    """Such first losses vouch for each other, even if their outputs cannot be set side by side."""
    slack = limits.PRECISIONS[limits.narrowest([first.precision, second.precision])].eps * limits.SUM_ULPS
    return bool(first.loss and second.loss and math.isclose(first.loss, second.loss, rel_tol=slack))


def _settled(series: Sequence[Measured], usual: float) -> Measured | None:
    """The first of them, with its shortest value, if they all show one number that is not the usual one."""
    if not series:
        return None
    best = min(series, key=lambda each: each.slack)
    is_constant = len(series) > 1 and all(abs(x.value - best.value) <= x.slack + best.slack for x in series)
    if not is_constant:
        best = series[0]
    least = limits.JUMP * best.slack if is_constant else max(limits.PLAIN_ERROR, limits.JUMP * best.slack)
    if abs(best.value - usual) <= least or not (is_constant or best.is_direct):
        return None
    value = shortest(best.value, best.slack / abs(best.value)) if abs(best.value) > best.slack else 0.0
    if value and math.isclose(1 / best.value, round(1 / best.value), rel_tol=best.slack / abs(value)):
        value = 1 / round(1 / best.value)
    return series[0]._replace(value=value, is_constant=is_constant or len(series) == 1)


def _factor(expected: Term, term: Term) -> float | None:
    """By how much more this term counts. None if another difference leaves that open."""
    if not expected.coefficient or not term.coefficient:
        return None
    if expected.formula and term.formula:
        if _weighs_alike(expected, term):
            return 1.0
        return None if _has_other_reduction(expected, term) else term.coefficient / expected.coefficient
    is_alike = (expected.function, expected.stated.get("reduction")) == (
        term.function,
        term.stated.get("reduction"),
    )
    return term.coefficient / expected.coefficient if is_alike else None


def _weighs_alike(expected: Term, term: Term) -> bool:
    """Whether each element counts as much on both sides, or their mean does, however that is spelt."""
    assert expected.coefficient and term.coefficient
    weights = [x.coefficient / x.divisors[x.reduction] for x in (expected, term) if x.coefficient]
    of_means = [weight * x.divisors["mean"] for weight, x in zip(weights, (expected, term), strict=True)]
    return any(math.isclose(*each, rel_tol=max(expected.slack, term.slack)) for each in (weights, of_means))


def _has_other_reduction(expected: Term, term: Term) -> bool:
    return any(x.divisors[expected.reduction] != x.divisors[term.reduction] for x in (expected, term))


def _differences(
    expected: Term, term: Term, theirs: Loss, own: Loss, has_same_inputs: bool, is_direct: bool
) -> Iterator[Hint]:
    if not expected.formula or not term.formula:
        reductions = [x.stated.get("reduction") for x in (term, expected)]
        if (
            expected.function == term.function
            and set(reductions) == {"sum", "mean"}
            and expected.coefficient == term.coefficient
        ):
            yield hints.OtherLossArgument("reduction", str(reductions[0]), str(reductions[1]))
        return
    if expected.formula.family != term.formula.family:
        yield hints.OtherLossFunction(term.function, expected.formula.family)
        return
    links = [terms.link(expected, theirs.outputs), terms.link(term, own.outputs)]
    if links[0] and links[1] and (links[0][0] == "none") != (links[1][0] == "none"):
        side = links[0][0] == "none"
        yield hints.ActivationBeforeLoss(SIDES[side], links[1][0] if side else links[0][0], term.function)
    for formula, hint in _changes(expected, term, own.framework):
        if abs(formula.total(term.x) - term.total) > term.allowance(term.total):
            yield hint
    batch = len(own.outputs[0]) if own.outputs and own.outputs[0].ndim else 1
    if hint_of_labels := labels.hint(expected, term, batch, has_same_inputs, is_direct):
        yield hint_of_labels
    if isinstance(hint_of_labels, hints.LabelsBroadcast):
        return
    if _has_other_reduction(expected, term) and not _weighs_alike(expected, term):
        yield hints.OtherReduction(term.reduction, expected.reduction)


def _changes(expected: Term, term: Term, framework: str) -> Iterator[tuple[Formula, Hint]]:
    """This side's formula with one thing at a time as the baseline has it."""
    theirs, own = expected.formula, term.formula
    assert theirs and own
    for name, value in own.settings.items():
        if (wanted := theirs.settings[name]) == value:
            continue
        argument = "beta" if name == "delta" and "beta" in term.stated else name
        shown = [each if isinstance(each, bool) else rounded(each, _DIGITS) for each in (value, wanted)]
        hint: Hint = hints.OtherLossArgument(argument, shown[0], shown[1])
        if name == "is_huber":
            hint = hints.OtherThreshold(framework, value, own.settings["delta"])
        yield _with_setting(own, name, wanted), hint
    for name in sorted({*own.weights, *theirs.weights}):
        has, wanted = own.weights.get(name), theirs.weights.get(name)
        are_of_classes = own.family in (CROSS_ENTROPY, "nll_loss")
        if has is not None and wanted is not None:
            # A weight for each element may come with the data, or from the run's own outputs.
            if (
                has.shape != wanted.shape
                or not (are_of_classes or name == "pos_weight")
                or np.allclose(has, wanted)
            ):
                continue
        elif (
            wanted is not None
            and wanted.shape != term.x.shape[term.x.ndim - wanted.ndim :]
            and wanted.size > 1
        ):
            continue
        weights = {key: x for key, x in {**own.weights, name: wanted}.items() if x is not None}
        hint = hints.OtherLossWeights(name, are_of_classes, has is not None, wanted is not None)
        yield replace(own, weights=weights), hint
    if (
        own.weights
        and theirs.weights
        and own.class_weight != theirs.class_weight
        and own.settings == theirs.settings
    ):
        yield (
            replace(own, class_weight=theirs.class_weight),
            hints.WeightsWholeSample(SIDES[own.class_weight == "per_sample"]),
        )


def _with_setting(formula: Formula, name: str, value: object) -> Formula:
    return replace(formula, settings={**formula.settings, name: value})
