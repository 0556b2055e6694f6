"""Hold one side's clipping against the other's, each on the same gradients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ...models.result.hints import Hint
from . import update_hints as hints
from .clipping import Clip, GradientEdit
from .findings import ParameterPair
from .fitting import Fitter
from .run import Key, Update


class Transfer:
    """What the clips of one side would do to the gradients of the other."""

    def __init__(self, giver: Fitter, taker: Fitter, pairs: Sequence[tuple[Key, Key]]) -> None:
        self.giver, self.taker, self.pairs = giver, taker, pairs
        # A parameter that only one side trains is a place of its own, and must not fake another here.
        self.partners: dict[Key, list[Key]] = defaultdict(list)
        for given, taken in pairs:
            if giver.run.is_trained(given) == taker.run.is_trained(taken):
                self.partners[given].append(taken)
        self.comparable = {key for keys in self.partners.values() for key in keys}
        self._edits: dict[tuple[Update, Update], Mapping[Key, GradientEdit] | None] = {}

    def clips(self, given: Update, taken: Update) -> list[Clip] | None:
        """The giver's clips, over the taker's parameters. None if either side's are not known."""
        clips, own = self.giver.clipped(given).clips, self.taker.clipped(taken).clips
        if clips is None or own is None or given.is_skipped or taken.is_skipped:
            return None
        apart = {key for clip in own for key in clip.members} - self.comparable
        moved = [
            frozenset(key for each in clip.members for key in self.partners.get(each, ())) for clip in clips
        ]
        return [replace(clip, members=keys | apart) for clip, keys in zip(clips, moved, strict=True)]

    def edit(self, given: Update, taken: Update, key: Key) -> GradientEdit | None:
        """For the taker's parameter. None if that is what its own clips do, or if it is not known."""
        own = self.taker.clipped(taken)
        if (given, taken) not in self._edits:
            clips = self.clips(given, taken)
            self._edits[given, taken] = None if clips is None else own.gradients.edits(clips)
        edits = self._edits[given, taken]
        return None if not edits or key not in edits or edits[key].is_like(own.edits[key]) else edits[key]

    @cached_property
    def ever_differs(self) -> bool:
        return any(
            self.edit(a.update, b.update, taken)
            for given, taken in self.pairs
            for a, b in zip(
                self.giver.run.moves.get(given, ()), self.taker.run.moves.get(taken, ()), strict=False
            )
        )


class ClipComparison:
    def __init__(self, baseline: Fitter, other: Fitter, pairs: Sequence[ParameterPair]) -> None:
        self.baseline, self.other = baseline, other
        self._forth = Transfer(baseline, other, [(pair.baseline, pair.other) for pair in pairs])
        self._back = Transfer(other, baseline, [(pair.other, pair.baseline) for pair in pairs])

    def edit(self, expected: Update, update: Update, key: Key) -> GradientEdit | None:
        """What the baseline would have done to this gradient, if that is not what the other side did."""
        edit = self._forth.edit(expected, update, key)
        if edit and not self.baseline.clipped(expected).clips:
            # A clip by hand leaves no trace below its limit. So the baseline may have this side's after all.
            return edit if self._back.ever_differs else None
        return edit

    def hint(self, expected: Update, update: Update, key: Key) -> Hint:
        framework = self.other.run.framework
        theirs = [clip for clip in self._forth.clips(expected, update) or () if key in clip.members]
        own = [clip for clip in self.other.clipped(update).clips or () if key in clip.members]
        described = [tuple(map(_described, each)) for each in (own, theirs)]
        if described[0] != described[1] or len(own) != 1:
            groups = {(move.update.optimizer, move.group) for move, *_ in self.other.run.moves.values()}
            return hints.OtherClipping(framework, described[0], described[1], len(groups) > 1)
        present = self.other.clipped(update).gradients.stored.keys()
        if own[0].members & present == theirs[0].members & present:
            return hints.OtherNorm(framework, own[0].limit, "added")
        by_groups = any(
            sum(clip.is_in_step for clip in fitter.clipped(each).clips or ()) > 1
            for fitter, each in ((self.baseline, expected), (self.other, update))
        )
        return hints.OtherNorm(framework, own[0].limit, "groups" if by_groups else "members")


def _described(clip: Clip) -> hints.Clipping:
    return hints.Clipping(clip.kind, clip.limit, clip.lower, clip.order, clip.scale != 1)
