"""Find every independent cause in a program, each as the shortest run of steps that shows it.

Each probe starts from the inputs that the model really gives those steps, the same on both targets. So a
cause cannot echo in later steps, and the search simply goes on behind it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...core.words import number
from .probes import PartGap
from .program import Program, Span


class FailingSpan(NamedTuple):
    span: Span
    gap: PartGap
    refusal: str = ""  # why a part of it could not be run alone


def causes(program: Program) -> Iterator[FailingSpan]:
    """In no particular order. One that turns out to be rounding has a gap that doesn't diverge."""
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


def excuse(program: Program, cause: FailingSpan) -> str:
    """For one that turned out to be none."""
    if cause.gap.error is None:
        return f"The failure of {program.describe(cause.span)} did not come again."
    size = number(cause.gap.error, 2)
    if cause.gap.diverges:
        return f"The difference of {size} in {program.describe(cause.span)} has no effect on these inputs."
    return f"The difference of {size} in {program.describe(cause.span)} comes from rounding."


def _lone_step(program: Program, span: Span, guilty: set[str]) -> int | None:
    """One that diverges by itself, as most causes do: the next of a guilty kind, or else found by halving."""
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
    """Halving may cut through a fusion. These probes all begin at the start, which costs more."""
    enclosing, refusals = program.probe(span), []

    def shows(part: Span, like: PartGap | None) -> bool | None:
        """None if the part cannot be run alone: it fails, where more of the model doesn't."""
        gap = program.probe(part)
        if gap.kind == "unknown" or (gap.failed and not (like or enclosing).failed):
            refusals.append(f"{program.describe(part)} cannot be run alone: {gap.detail}")
            return None
        return gap.is_like(like) if like else gap.diverges

    head = span[: fewest(range(1, len(span) + 1), lambda count: shows(span[:count], None))]
    found = program.probe(head)
    run = head[-fewest(range(1, len(head) + 1), lambda count: shows(head[-count:], found), True) :]
    # A small error may cross the limit only some steps after its cause.
    short = run[: fewest(range(1, len(run) + 1), lambda count: shows(run[:count], found), True)]
    if (connected := program.leading_to_last(short)) != short and shows(connected, found):
        short = connected
    gap = program.settle(short)
    return FailingSpan(short, gap, refusals[-1] if refusals and len(short) > 1 else "")


def fewest(counts: Sequence[int], holds: Callable[[int], bool | None], is_likely_few: bool = False) -> int:
    """The first count that holds, given that the last does. One that cannot be tried is passed over."""
    left, reach = list(counts), 0
    while len(left) > 1:
        middle = (len(left) - 1) // 2
        middle = min(middle, reach) if is_likely_few else middle
        match holds(left[middle]):
            case None:
                del left[middle]
            case True:
                del left[middle + 1 :]
            case False:
                del left[: middle + 1]
                reach = 2 * reach + (left[0] > 2)
    return left[0]
