"""Find the causes in a live model: among its calls, and else in the Python code of its layers.

The calls are played again without the user's code, which makes any run of them a model of its own. What
only a tracer gets wrong, such as a branch on a tensor's value, doesn't show that way. So each layer that
the replay cannot account for is exported as it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..located import title
from . import probes, search
from .probes import Gap
from .program import Bench
from .recording import Recording
from .replays import Alone, Replay
from .search import Cause


class Culprit(NamedTuple):
    program: Replay | Alone
    cause: Cause
    call: int  # the innermost call of a layer that holds it
    position: float  # among the statements


class Descent:
    def __init__(self, bench: Bench, recording: Recording, whole: Gap | None) -> None:
        """`whole` is the model's own gap, unless only its calls can be exported."""
        self.bench, self.recording, self.calls = bench, recording, recording.transcript.calls
        self.replay = Replay(bench, recording, self.calls[0])
        self.notes: list[str] = []
        self._whole = whole
        self._alone: dict[int, Alone] = {}

    def culprits(self) -> list[Culprit]:
        found = list(self._among_calls())
        if self._whole and self._whole.diverges:
            found += self._in_own_code(0, found)
        return sorted(found, key=lambda culprit: culprit.position)

    def _among_calls(self) -> Iterator[Culprit]:
        replay = self.replay
        for cause in search.causes(replay):
            lines = [replay.steps[position] for position in cause.span]
            holders = set.intersection(*(set(self._ancestry(line.statement.call)) for line in lines))
            if not cause.gap.diverges or not replay.matters(cause.span, cause.gap):
                self.notes.append(search.excuse(replay, cause))
            elif self._is_real(cause, max(holders)):
                yield Culprit(replay, cause, max(holders), lines[-1].position)
            else:
                alone = replay.describe(cause.span)
                self.notes.append(f"{alone} differs when it is exported alone, but not in this model.")

    def _is_real(self, cause: Cause, number: int) -> bool:
        """Some calls go wrong only as a model's last, and a layer may make others while it is traced."""
        replay = self.replay
        if replay.probe(replay.with_readers(cause.span)).kind in ("agree", "rounding"):
            return False
        is_layer = len(cause.span) == 1 and replay.steps[cause.span[0]].statement.constructor
        for holder in self._ancestry(number) if self._whole and not is_layer else ():
            if own := self._gap(holder):
                return bool(own.failed) or (own.diverges and not cause.gap.failed)
        return True

    def _in_own_code(self, number: int, found: list[Culprit]) -> list[Culprit]:
        call, gap = self.calls[number], self._gap(number)
        if gap and not gap.diverges:
            return []
        inner = [culprit for culprit in found if number in self._ancestry(culprit.call)]
        is_explained = bool(gap and any(culprit.cause.gap.is_like(gap) for culprit in inner))
        matches = self._matches_replay(number) if gap and is_explained and not gap.failed else None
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
        cause = Cause(program.whole, program.settle(program.whole))
        if cause.gap.diverges:
            return [*below, Culprit(program, cause, number, call.stop - 0.5)]
        if number:  # the model's own verdict may rest on float64, or on its integers
            self.notes.append(search.excuse(program, cause))
        return below

    def _is_excused(self, number: int, gap: Gap) -> bool:
        """Its calls differ as much without its code, and the search among them found no harm in that."""
        replay = self._replay(number)
        replayed = replay.probe(replay.whole, thorough=True)
        if replayed.kind == "rounding" and gap.error:
            return gap.error <= 10 * (replayed.error or 0)
        return replay.is_complete and replayed.is_like(gap)

    def _is_covered(self, number: int, trusts_containers: bool) -> bool:
        """By the replay: it has no code but the framework's, and all of its calls were written down."""
        call = self.calls[number]
        is_plain = all(layer.is_builtin for layer in self.recording.within(call.path))
        statements = self.recording.transcript.statements[call.start : call.stop]
        is_twin = len(statements) == 1 and statements[0].call == number and statements[0].constructor
        return bool(is_twin) or (is_plain and trusts_containers and self._replay(number).is_complete)

    def _matches_replay(self, number: int) -> bool | None:
        """Whether the routes give the same without the layer's own code. None if that cannot be told."""
        program, replay = self._program(number), self._replay(number)
        if not replay.is_complete or self.recording.grad:
            return None
        replayed = replay.case(replay.whole, replay.feed(replay.whole), program.outputs(program.whole))
        for outcome in program.outcomes(program.whole):
            if outcome.target.route != "eager":
                if not (again := replay.run_case(replayed, outcome.target)).ok:
                    return None
                own, without = ([*each.tensors.values()] for each in (outcome, again))
                if not probes.are_close(own, without, replay.precision):
                    return False
        return True

    def _gap(self, number: int) -> Gap | None:
        """None if the layer cannot be exported alone."""
        if not number:
            return self._whole
        call = self.calls[number]
        obstacle = call.obstacle
        if not obstacle:
            gap = self._program(number).probe((0,), thorough=True)
            around = next(filter(None, map(self._gap, self._ancestry(number)[1:]))) if gap.failed else gap
            if gap.kind != "unknown" and (around.failed or not gap.failed):
                return gap
            obstacle = gap.detail
        enclosing = title(self.calls[call.parent or 0].path)
        self.notes.append(f"{call.path} cannot be exported alone, so it is left to {enclosing}: {obstacle}")
        return None

    def _replay(self, number: int) -> Replay:
        return Replay(self.bench, self.recording, self.calls[number]) if number else self.replay

    def _program(self, number: int) -> Alone:
        if number not in self._alone:
            self._alone[number] = Alone(self.bench, self.recording, self.calls[number])
        return self._alone[number]

    def _ancestry(self, number: int) -> list[int]:
        """That call, and those around it, from the inside out."""
        parent = self.calls[number].parent
        return [number] if parent is None else [number, *self._ancestry(parent)]
