"""Find the causes in a live model: among its calls, and else in the Python code of its layers.

The calls are played again without the user's code, which makes any run of them a model of its own. What
only a tracer gets wrong, such as a branch on a tensor's value, doesn't show that way. So each layer that
the playback cannot account for is exported as it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.facts import Fact
from ...worker.tracing.trace import NOWHERE
from ..result import notes
from . import parts, probes, search
from .eager_run import EagerRun
from .parts import Alone, Playback
from .probes import PartGap
from .program import Bench
from .search import FailingSpan

# A layer's gap is rounding if it is at most this many times that of its calls without its code.
_AS_MUCH = 10


class LocatedCause(NamedTuple):
    """A cause, with the program in which it shows and with where that is in the model."""

    program: Playback | Alone
    cause: FailingSpan
    call: int  # the innermost call of a layer that holds it
    position: float  # among the function calls, to sort by


def _accounts_for(gap: PartGap, inner: LocatedCause) -> bool:
    """Whether an inner cause may be all that is wrong with a layer. A wrong shape makes later steps fail."""
    return inner.cause.gap.is_like(gap) or (inner.cause.gap.kind == "shape" and gap.failed is not None)


class Descent:
    """One search through a live model. A layer call is known by its `number`, its position in the trace."""

    def __init__(self, bench: Bench, eager: EagerRun, whole: PartGap | None) -> None:
        """`whole` is the model's own gap, unless only its calls can be exported."""
        self.bench, self.eager, self.calls = bench, eager, eager.trace.layer_calls
        self.playback = Playback(bench, eager, self.calls[0])
        self.notes: list[Fact] = []
        self._whole = whole
        self._alone: dict[int, Alone] = {}

    def culprits(self) -> list[LocatedCause]:
        """Every cause, in the order of execution."""
        found = list(self._among_calls())
        if self._whole and self._whole.diverges:
            found += self._in_own_code(0, found)
        return sorted(found, key=lambda culprit: culprit.position)

    def _among_calls(self) -> Iterator[LocatedCause]:
        playback = self.playback
        for cause in search.causes(playback):
            steps = [playback.steps[position] for position in cause.span]
            holders = set.intersection(*(set(self._ancestry(step.call.layer_call)) for step in steps))
            if not cause.gap.diverges or not playback.matters(cause.span, cause.gap):
                self.notes.append(search.excuse(playback, cause))
            elif self._is_real(cause, max(holders)):
                yield LocatedCause(playback, cause, max(holders), steps[-1].position)
            else:
                self.notes.append(notes.DiffersOnlyAlone(playback.describe(cause.span)))

    def _is_real(self, cause: FailingSpan, number: int) -> bool:
        """Whether a cause among the calls shows in the model too.

        Some calls go wrong only as a model's last, and a layer may make other calls while it is traced.
        """
        playback = self.playback
        if playback.probe(playback.with_readers(cause.span)).kind in ("agree", "rounding"):
            return False
        is_layer = len(cause.span) == 1 and playback.steps[cause.span[0]].call.layer is not None
        if is_layer or not self._whole:
            return True
        for holder in self._ancestry(number):
            if own := self._gap(holder):
                return bool(own.failed) or (own.diverges and not cause.gap.failed)
        return True

    def _in_own_code(self, number: int, found: list[LocatedCause]) -> list[LocatedCause]:
        """The causes in the Python code of this call and of those below it, beside those `found`."""
        call, gap = self.calls[number], self._gap(number)
        if gap and not gap.diverges:
            return []
        inner = [culprit for culprit in found if number in self._ancestry(culprit.call)]
        is_explained = bool(gap and any(_accounts_for(gap, culprit) for culprit in inner))
        matches = self._matches_playback(number) if gap and is_explained and not gap.failed else None
        if matches:
            return []
        below: list[LocatedCause] = []
        for child, each in enumerate(self.calls):
            if each.parent == number and not self._is_covered(
                child, trusts_containers=is_explained or not gap
            ):
                below += self._in_own_code(child, found)
        if matches is False and not below:  # no place: a route that reads stray memory never matches itself
            self.notes.append(notes.MayHoldMore(call.path))
        if not gap or is_explained or any(_accounts_for(gap, culprit) for culprit in below):
            return below
        if not inner and self._is_excused(number, gap):
            return below
        program = self._program(number)
        cause = FailingSpan(program.whole, program.settle(program.whole))
        if cause.gap.diverges:
            after_its_calls = call.stop - 0.5
            return [*below, LocatedCause(program, cause, number, after_its_calls)]
        if number:  # the model's own verdict may rest on float64, or on its integers
            self.notes.append(search.excuse(program, cause))
        return below

    def _is_excused(self, number: int, gap: PartGap) -> bool:
        """Whether the layer's calls differ as much without its code, in which the search found no harm."""
        playback = self._playback(number)
        measured = playback.probe(playback.whole, thorough=True)
        if measured.kind == "rounding" and gap.error:
            return gap.error <= _AS_MUCH * (measured.error or 0)
        return playback.is_complete and measured.is_like(gap)

    def _is_covered(self, number: int, trusts_containers: bool) -> bool:
        """Whether the playback accounts for a layer: all its code is the framework's, and was traced."""
        call = self.calls[number]
        if self._program(number).is_traced_elsewhere:  # the playback is exported at the sizes that it runs at
            return False
        is_plain = all(layer.constructor for layer in self.eager.trace.layers_within(call.path))
        is_one_call = [each.layer for each in self.eager.calls_of(call).values()] == [call.path]
        return is_one_call or (is_plain and trusts_containers and self._playback(number).is_complete)

    def _matches_playback(self, number: int) -> bool | None:
        """Whether the routes give the same without the layer's own code. None if that cannot be told."""
        program, playback = self._program(number), self._playback(number)
        if not playback.is_complete or self.eager.grad:
            return None
        measured = playback.case(
            playback.whole, playback.feed(playback.whole), program.outputs(program.whole)
        )
        for outcome in program.outcomes(program.whole):
            if outcome.target.route != "eager":
                if not (again := playback.run_case(measured, outcome.target)).ok:
                    return None
                own, without = ([*each.tensors.values()] for each in (outcome, again))
                if not probes.are_close(own, without, playback.precision):
                    return False
        return True

    def _gap(self, number: int) -> PartGap | None:
        """The gap of a layer that is exported as it is. If it cannot be, a note says why."""
        if not number:
            return self._whole
        call = self.calls[number]
        obstacle = parts.obstacle(call)
        if not obstacle:
            gap = self._program(number).probe((0,), thorough=True)
            if gap.kind != "unknown" and (not gap.failed or self._fails_around(number)):
                return gap
            obstacle = gap.why
        assert obstacle  # a gap that failed or is unknown has one
        self.notes.append(notes.LeftToEnclosing(call.path, self.calls[max(call.parent, 0)].path, obstacle))
        return None

    def _fails_around(self, number: int) -> bool:
        """Whether the nearest enclosing layer that can be exported fails too."""
        around = next(filter(None, map(self._gap, self._ancestry(number)[1:])))
        return around.failed is not None

    def _playback(self, number: int) -> Playback:
        return Playback(self.bench, self.eager, self.calls[number]) if number else self.playback

    def _program(self, number: int) -> Alone:
        if number not in self._alone:
            self._alone[number] = Alone(self.bench, self.eager, number)
        return self._alone[number]

    def _ancestry(self, number: int) -> list[int]:
        """The numbers of that call and of those around it, from the inside out."""
        parent = self.calls[number].parent
        return [number] if parent == NOWHERE else [number, *self._ancestry(parent)]
