"""Find the causes in a live model: among its calls, and else in the Python code of its layers.

The calls are played again without the user's code, which makes any run of them a model of its own. What
only a tracer gets wrong, such as a branch on a tensor's value, doesn't show that way. So each layer that
the playback cannot account for is exported as it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...worker.tracing.trace import NOWHERE
from ..result.located import title
from . import parts, probes, search
from .eager_run import EagerRun
from .parts import Alone, Playback
from .probes import PartGap
from .program import Bench
from .search import FailingSpan


class LocatedCause(NamedTuple):
    program: Playback | Alone
    cause: FailingSpan
    call: int  # the innermost call of a layer that holds it
    position: float  # among the function calls


class Descent:
    def __init__(self, bench: Bench, eager: EagerRun, whole: PartGap | None) -> None:
        """`whole` is the model's own gap, unless only its calls can be exported."""
        self.bench, self.eager, self.calls = bench, eager, eager.trace.layer_calls
        self.playback = Playback(bench, eager, self.calls[0])
        self.notes: list[str] = []
        self._whole = whole
        self._alone: dict[int, Alone] = {}

    def culprits(self) -> list[LocatedCause]:
        found = list(self._among_calls())
        if self._whole and self._whole.diverges:
            found += self._in_own_code(0, found)
        return sorted(found, key=lambda culprit: culprit.position)

    def _among_calls(self) -> Iterator[LocatedCause]:
        playback = self.playback
        for cause in search.causes(playback):
            lines = [playback.steps[position] for position in cause.span]
            holders = set.intersection(*(set(self._ancestry(line.call.layer_call)) for line in lines))
            if not cause.gap.diverges or not playback.matters(cause.span, cause.gap):
                self.notes.append(search.excuse(playback, cause))
            elif self._is_real(cause, max(holders)):
                yield LocatedCause(playback, cause, max(holders), lines[-1].position)
            else:
                alone = playback.describe(cause.span)
                self.notes.append(f"{alone} differs when it is exported alone, but not in this model.")

    def _is_real(self, cause: FailingSpan, number: int) -> bool:
        """Some calls go wrong only as a model's last, and a layer may make others while it is traced."""
        playback = self.playback
        if playback.probe(playback.with_readers(cause.span)).kind in ("agree", "rounding"):
            return False
        is_layer = len(cause.span) == 1 and playback.steps[cause.span[0]].call.layer is not None
        for holder in self._ancestry(number) if self._whole and not is_layer else ():
            if own := self._gap(holder):
                return bool(own.failed) or (own.diverges and not cause.gap.failed)
        return True

    def _in_own_code(self, number: int, found: list[LocatedCause]) -> list[LocatedCause]:
        call, gap = self.calls[number], self._gap(number)
        if gap and not gap.diverges:
            return []
        inner = [culprit for culprit in found if number in self._ancestry(culprit.call)]
        is_explained = bool(gap and any(culprit.cause.gap.is_like(gap) for culprit in inner))
        matches = self._matches_playback(number) if gap and is_explained and not gap.failed else None
        if matches:
            return []
        below = [
            culprit
            for child, each in enumerate(self.calls)
            if each.parent == number and not self._is_covered(child, is_explained or not gap)
            for culprit in self._in_own_code(child, found)
        ]
        if matches is False and not below:  # no place: a route that reads stray memory never matches itself
            self.notes.append(
                f"The places may not explain all of {title(call.path)}; fix them, and run again."
            )
        if not gap or is_explained or any(culprit.cause.gap.is_like(gap) for culprit in below):
            return below
        if not inner and self._is_excused(number, gap):
            return below
        program = self._program(number)
        cause = FailingSpan(program.whole, program.settle(program.whole))
        if cause.gap.diverges:
            return [*below, LocatedCause(program, cause, number, call.stop - 0.5)]
        if number:  # the model's own verdict may rest on float64, or on its integers
            self.notes.append(search.excuse(program, cause))
        return below

    def _is_excused(self, number: int, gap: PartGap) -> bool:
        """Its calls differ as much without its code, and the search among them found no harm in that."""
        playback = self._playback(number)
        measured = playback.probe(playback.whole, thorough=True)
        if measured.kind == "rounding" and gap.error:
            return gap.error <= 10 * (measured.error or 0)
        return playback.is_complete and measured.is_like(gap)

    def _is_covered(self, number: int, trusts_containers: bool) -> bool:
        """By the playback: it has no code but the framework's, and all of its calls were written down."""
        call = self.calls[number]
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
        """None if the layer cannot be exported alone."""
        if not number:
            return self._whole
        call = self.calls[number]
        obstacle = parts.obstacle(call)
        if not obstacle:
            gap = self._program(number).probe((0,), thorough=True)
            around = next(filter(None, map(self._gap, self._ancestry(number)[1:]))) if gap.failed else gap
            if gap.kind != "unknown" and (around.failed or not gap.failed):
                return gap
            obstacle = gap.detail
        enclosing = title(self.calls[max(call.parent, 0)].path)
        self.notes.append(f"{call.path} cannot be exported alone, so it is left to {enclosing}: {obstacle}")
        return None

    def _playback(self, number: int) -> Playback:
        return Playback(self.bench, self.eager, self.calls[number]) if number else self.playback

    def _program(self, number: int) -> Alone:
        if number not in self._alone:
            self._alone[number] = Alone(self.bench, self.eager, number)
        return self._alone[number]

    def _ancestry(self, number: int) -> list[int]:
        """That call, and those around it, from the inside out."""
        parent = self.calls[number].parent
        return [number] if parent == NOWHERE else [number, *self._ancestry(parent)]
