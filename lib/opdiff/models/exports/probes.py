"""Judge the results of one part of a model on two targets, by the one measure of rounding."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from ...core.outcome import Outcome
from ...worker import measure
from ...worker.measure import Tolerance, limits
from ..result import hints
from ..result.hints import Hint

Arrays = Mapping[str, np.ndarray]
Results = Sequence[np.ndarray]
# `agree` needs no evidence. `rounding` is what a nudge or float64 has excused.
Kind = Literal["agree", "rounding", "unknown", "unstable", "value", "shape", "failure"]
_GRAVEST_FIRST: Sequence[Kind] = ("value", "unstable", "rounding", "agree")
_SEVERAL = 5  # steps of rounding
_COMPARED_CHARACTERS = 120  # of two errors' messages
_NUMBER_OR_PATH = re.compile(r"\S*[\d/]\S*")
_FLUSHED = float(np.finfo("float32").tiny)  # some runtimes take anything smaller for zero


class PartEvidence(NamedTuple):
    """What a program can find out about one of its parts."""

    precision: str  # the narrowest that it computes in
    # A side's results when its inputs are nudged so far, with that seed. Empty if they cannot be.
    nudged: Callable[[int, float, int], Results] = lambda side, size, seed: ()
    in_float64: Callable[[], Sequence[Results] | None] = lambda: None  # each side's
    saturates: Literal["never", "inside", "last"] = "never"  # where it calls tanh, erf or their kin
    rounds_to_integers: bool = False  # integers made from fractions may tip over, as in a quantiser
    terms: float = 0.0  # the size of its inputs
    outputs: float = math.inf  # how many of its results are outputs. The rest are gradients


@dataclass(frozen=True, eq=False)
class PartGap:
    """What came of running one part of a model on both targets."""

    kind: Kind
    outcomes: tuple[Outcome, ...] = ()  # the baseline's, then the other's
    error: float | None = None  # ‖other − baseline‖ / ‖baseline‖, of the worst output
    why: Hint | None = None  # if there is more to say than that the values differ
    by_nudge: bool = False  # a nudge of the baseline is all that excuses it
    lacks_float64: bool = False  # it was judged without a run in float64

    @property
    def diverges(self) -> bool:
        return self.kind in ("unstable", "value", "shape", "failure")

    @property
    def failed(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if not outcome.ok), None)

    @property
    def is_backward(self) -> bool:
        """Whether the outputs agree, so that what differs is a gradient."""
        if self.failed or len(self.outcomes[0].tensors) == len(self.outcomes[0].outputs):
            return False
        expected, actual = ([*outcome.outputs.values()] for outcome in self.outcomes)
        return are_close(expected, actual, "float32")

    def is_like(self, other: "PartGap") -> bool:
        """Whether both only change the result, or both fail with one message, numbers and paths apart."""
        return self.diverges and other.diverges and self._failure == other._failure

    @property
    def _failure(self) -> tuple[str, ...]:
        if not (failed := self.failed):
            return ()
        return (
            str(failed.target),
            failed.status,
            _NUMBER_OR_PATH.sub("", failed.detail)[:_COMPARED_CHARACTERS],
        )

    def lightened(self) -> "PartGap":
        """The gap without its tensors, so that many can be kept."""
        return replace(
            self, outcomes=tuple(replace(each, tensors={}, artifacts={}) for each in self.outcomes)
        )


def judge(outcomes: tuple[Outcome, Outcome], evidence: PartEvidence, thorough: bool) -> PartGap:
    """Compare two outcomes. Unless `thorough`, no run is spent on excusing an error that is plainly large."""
    baseline, other = outcomes
    if not (baseline.ok and other.ok):
        failed = other if baseline.ok else baseline
        is_judged = baseline.ok != other.ok and failed.status != "skipped"
        return PartGap("failure" if is_judged else "unknown", outcomes, why=hints.Reported(failed.detail))
    evidence = evidence._replace(
        nudged=cache(evidence.nudged), in_float64=cache(evidence.in_float64), outputs=len(baseline.outputs)
    )
    gap = _weighed([*baseline.tensors.values()], [*other.tensors.values()], evidence, thorough)
    if gap.diverges:
        return replace(gap, outcomes=outcomes)
    without_float64 = evidence._replace(in_float64=lambda: None)
    for outcome in outcomes:
        if again := outcome.artifacts.get("second_run"):
            second = _weighed([*outcome.tensors.values()], again, without_float64, thorough)
            if second.diverges:
                return replace(second, outcomes=outcomes, why=hints.OtherAnswerAgain(str(outcome.target)))
    return replace(gap, outcomes=outcomes)


def are_close(expected: Results, actual: Results, precision: str) -> bool:
    """Whether no result, taken as a whole, is further off than several steps of rounding."""
    if _unlike(expected, actual):
        return False
    return all(
        measure.relative_error(a, b) <= _SEVERAL * _step(a, precision)
        for a, b in zip(expected, actual, strict=True)
    )


def _step(result: np.ndarray, precision: str) -> float:
    is_float = limits.precision_of(result.dtype)
    return limits.PRECISIONS[limits.narrowest([precision, result.dtype])].step if is_float else 0.0


def _weighed(expected: Results, actual: Results, evidence: PartEvidence, thorough: bool) -> PartGap:
    """The gap between two lists of results. Its kind is the gravest that any of them has."""
    if unlike := _unlike(expected, actual):
        return PartGap("shape", why=unlike)
    error = max(map(measure.relative_error, expected, actual), default=0.0)
    if error > limits.PLAIN_ERROR and not thorough:
        evidence = PartEvidence(evidence.precision, saturates=evidence.saturates)
    answers = [_answer(position, (expected, actual), evidence) for position in range(len(expected))]
    kinds = {"agree" if answer.by == "size" else answer.kind for answer in answers}
    kind: Kind = next((each for each in _GRAVEST_FIRST if each in kinds), "agree")
    by = {answer.by for answer in answers}
    by_nudge, lacks_float64 = kind == "rounding" and "nudge" in by, bool(by & {"size", "nudge"})
    return PartGap(kind, error=error, by_nudge=by_nudge, lacks_float64=lacks_float64)


def _answer(position: int, results: tuple[Results, Results], evidence: PartEvidence) -> measure.Answer:
    """The measure's answer for the result at this position."""
    expected, actual = results[0][position], results[1][position]
    if evidence.rounds_to_integers and not limits.precision_of(expected.dtype):
        expected, actual = expected.astype(float), actual.astype(float)
    precision = limits.narrowest([evidence.precision, expected.dtype])

    def in_float64() -> tuple[np.ndarray, np.ndarray] | None:
        exact = evidence.in_float64()
        if not exact or any(_sizes(wide) != _sizes(own) for wide, own in zip(exact, results, strict=True)):
            return None
        return exact[0][position], exact[1][position]

    def nudged(side: int, size: float) -> Iterator[np.ndarray]:
        for moved in map(partial(evidence.nudged, side, size), range(limits.DRAWS)):
            if _unlike(results[side], moved):
                return
            yield measure.gaps_and_scales(results[side][position].reshape(-1), moved[position].reshape(-1))[0]

    if not limits.precision_of(expected.dtype):
        return measure.judge(
            expected, actual, Tolerance(0, 0), measure.Reruns((precision, precision), in_float64)
        )
    tails = _FLUSHED
    if evidence.saturates != "never":
        tails += measure.saturation_error(np.ones(1) if evidence.saturates == "last" else expected, precision)
    reruns = measure.Reruns(
        (precision, precision), in_float64, nudged, 0.0, tails, evidence.terms, position >= evidence.outputs
    )
    is_wide = limits.precision_of(expected.dtype) == "float64"
    return measure.judge(
        expected, actual, Tolerance.of("float64" if is_wide else precision, atol=0.0), reruns
    )


def _sizes(results: Results) -> list[int]:
    return [y.size for y in results]


def _unlike(expected: Results, actual: Results) -> Hint | None:
    """A hint, if the results differ in their number, a dtype or a shape."""
    if len(expected) != len(actual):
        return hints.OtherResultCount(len(actual), len(expected))
    for a, b in zip(expected, actual, strict=True):
        # Old releases, and some runtimes, give a number the shape [1].
        if a.dtype != b.dtype or (a.shape or (1,)) != (b.shape or (1,)):
            return hints.OtherResultType(str(b.dtype), b.shape, str(a.dtype), a.shape)
    return None
