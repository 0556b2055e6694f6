"""Find every independent cause in a program, each as the shortest run of steps that shows it.

Each probe starts from the inputs that the model really gives those steps, the same on both targets. So a
cause cannot echo in later steps, and the search simply goes on behind it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...analysis.facts import Fact
from ...analysis.facts.base import rounded
from ..result import notes
from ..result.hints import CannotRunAlone
from .probes import PartGap
from .program import Program, Span


class FailingSpan(NamedTuple):
    """A run of steps that differs or fails, and that could not be made shorter."""

    span: Span
    gap: PartGap
    refusal: CannotRunAlone | None = None  # set if it may be longer than it has to be


def causes(program: Program) -> Iterator[FailingSpan]:
    """Every cause, in no particular order. One that is only rounding has a gap that doesn't diverge."""
    for position in program.drawing:
        if (gap := program.settle((position,))).diverges:
            yield FailingSpan((position,), gap)
    pending, guilty = [program.whole], set[str]()
    while pending:
        span = pending.pop()
        if not span or not (gap := program.probe(span, thorough=True)).diverges:
            if len(span) > 1 and program.may_hide_a_cause(span, gap):
                pending += [span[len(span) // 2 :], span[: len(span) // 2]]
            elif len(span) == 1 and gap.by_nudge and (tie := program.settle(span)).diverges:
                yield FailingSpan(span, tie)
            continue
        if (lone := _lone_step(program, span, guilty)) is not None:
            cause = FailingSpan((lone,), program.settle((lone,)))
            pending += [span[span.index(lone) + 1 :], span[: span.index(lone)]]
        else:
            cause = _first_cause(program, span)
            pending.append(span[span.index(cause.span[-1]) + 1 :])
        if len(cause.span) == 1 and cause.gap.diverges:
            guilty.add(program.steps[cause.span[0]].kind)
        yield cause


def excuse(program: Program, cause: FailingSpan) -> Fact:
    """The note for a suspected cause that turned out to be none."""
    part = program.describe(cause.span)
    if cause.gap.error is None:
        return notes.FailureDidNotRecur(part)
    if cause.gap.diverges:
        return notes.PartHasNoEffect(part, rounded(cause.gap.error, 2))
    return notes.PartOnlyRounds(part, rounded(cause.gap.error, 2))


def _lone_step(program: Program, span: Span, guilty: set[str]) -> int | None:
    """A step that diverges by itself, as most causes do.

    The next one of a kind that was `guilty` before is tried first, and then the span is halved.
    """
    enclosing = program.probe(span)

    def shows(part: Span) -> bool:
        gap = program.probe(part)
        return gap.diverges and bool(enclosing.failed or not gap.failed)

    alike = next((position for position in span if program.steps[position].kind in guilty), None)
    if alike is not None and shows((alike,)):
        return alike
    while half := len(span) // 2:
        span = span[:half] if shows(span[:half]) else span[half:]
    return span[0] if shows(span) else None


def _first_cause(program: Program, span: Span) -> FailingSpan:
    """The first run of steps that diverges only together, as in a fusion, which halving may cut through.

    These probes all begin at the start of the span, which costs more.
    """
    enclosing, refusals = program.probe(span), []

    def shows(part: Span, like: PartGap | None) -> bool | None:
        """None if the part cannot be run alone: it fails, where more of the model doesn't."""
        gap = program.probe(part)
        if gap.why and (gap.kind == "unknown" or (gap.failed and not (like or enclosing).failed)):
            refusals.append(CannotRunAlone(program.describe(part), gap.why))
            return None
        return gap.is_like(like) if like else gap.diverges

    head = span[: fewest(range(1, len(span) + 1), lambda count: shows(span[:count], None))]
    found = program.probe(head)
    run = head[
        -fewest(range(1, len(head) + 1), lambda count: shows(head[-count:], found), is_likely_few=True) :
    ]
    # A small error may cross the limit only some steps after its cause.
    short = run[: fewest(range(1, len(run) + 1), lambda count: shows(run[:count], found), is_likely_few=True)]
    if (connected := program.leading_to_last(short)) != short and shows(connected, found):
        short = connected
    gap = program.settle(short)
    return FailingSpan(short, gap, refusals[-1] if refusals and len(short) > 1 else None)


def fewest(counts: Sequence[int], holds: Callable[[int], bool | None], is_likely_few: bool = False) -> int:
    """The first count that holds, given that the last does. One that cannot be tried is passed over."""
    left, reach = list(counts), 0
    while len(left) > 1:
        middle = (len(left) - 1) // 2
        if is_likely_few:  # short runs are cheap to try, so the reach doubles from the start
            middle = min(middle, reach)
        match holds(left[middle]):
            case None:
                del left[middle]
            case True:
                del left[middle + 1 :]
            case False:
                del left[: middle + 1]
                reach = 2 * reach + (left[0] > 2)
    return left[0]
