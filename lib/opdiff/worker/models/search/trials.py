"""Tell a mistake from another way to compute the same thing.

A port may fold a scale into a weight, move a concatenation, or spell a mask differently. A tensor then
differs and nothing is wrong. So each difference is left in, and all that follows from it is left in too. It
matters only if it reaches an output, a gradient or a buffer, or changes another difference that does.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Callable, FrozenSet, Iterator

from .gaps import Gap, GapKey
from .plan import Plan
from .replay import Replay

_MOST_TRIALS = 48
_TRIED_ALONE = 8  # differences of one kind, at most. More than that are taken to have one cause
_FADED = 1e-3  # of a difference: less than this share of it at an output is no effect
_CHANGED = 2  # the factor by which an error must grow or shrink to count as changed
_NOISE_MARGIN = 100  # two errors are the same if they differ by less than this many times the noise

GapGroup = FrozenSet[GapKey]  # differences that are left in together


class Trials:
    """Replays a model with one group of differences after another left in, to find those that matter."""

    def __init__(
        self,
        run: Callable[[Plan], Replay],
        stands_out: Callable[[Replay, Gap], bool],
        noise: float,
        backward: bool,
    ) -> None:
        """`noise` is the error by which two runs may differ with nothing changed."""
        self.run, self.stands_out, self.noise, self.backward = run, stands_out, noise, backward
        self._cleared: set[GapKey] = set()  # the jobs whose differences have proved harmless

    def suspects(self, replay: Replay) -> dict[GapKey, Gap]:
        """The differences that were replaced in this replay, and that rounding does not explain."""
        counted = (gap for gap in replay.gaps if self._counts(replay, gap))
        return {replay.key(gap): gap for gap in counted if self.stands_out(replay, gap)}

    def settle(self, replay: Replay) -> Replay:
        """The replay in which only the differences that matter are replaced."""
        replay = self._with_own_shapes(replay)
        tried: set[GapGroup] = set()
        halves: list[GapGroup] = []
        for _ in range(_MOST_TRIALS):
            suspects = self.suspects(replay)
            offered = (*(half.intersection(suspects) for half in reversed(halves)), *self._groups(replay))
            group = next((group for group in offered if group and group not in tried), None)
            if not group:
                break
            tried.add(group)
            trial = self._leaving_in(replay, group)
            if not self._does_harm(replay, trial, group):
                replay, tried = trial, {group}  # what was harmful may only have run into this group
                self._cleared.update(map(_job, group))
            elif len(group) > _TRIED_ALONE and suspects.keys() - group - self.suspects(trial).keys():
                # It has cured others, so the group holds harmless differences beside a mistake.
                ordered = [key for key in suspects if key in group]
                halves += [frozenset(ordered[: len(group) // 2]), frozenset(ordered[len(group) // 2 :])]
        return self._with_masks(replay)

    def _with_own_shapes(self, replay: Replay) -> Replay:
        """A replacement of another shape may derail all that follows, so the model is tried without any."""
        before = self.suspects(replay)
        if self.backward or all(gap.layout or not gap.can_be_left_in for gap in before.values()):
            return replay
        trial = self.run(replay.plan._replace(keeps_shapes=True))
        after = self.suspects(trial)
        return trial if len(after) < len(before) and all(gap.layout for gap in after.values()) else replay

    def _with_masks(self, replay: Replay) -> Replay:
        """A mask that differs is a mistake only if the baseline's mask cures what the layer gets wrong."""
        before = self.suspects(replay)
        if self.backward or replay.plan.masks or not before or not any(gap.is_mask for gap in replay.gaps):
            return replay
        trial = self.run(replay.settled._replace(masks=True))
        after = {key for key, gap in self.suspects(trial).items() if not gap.is_mask}
        return trial if after < before.keys() else replay

    def _groups(self, replay: Replay) -> Iterator[GapGroup]:
        """The groups of suspects that are worth leaving in together, from the widest to the narrowest."""
        suspects = {key: gap for key, gap in self.suspects(replay).items() if gap.can_be_left_in}
        by_job, by_class = defaultdict(list), defaultdict(list)
        by_kind_of_block, by_parent = defaultdict(list), defaultdict(list)
        for key, gap in suspects.items():
            parent = max(replay.calls[gap.call].parent, 0)
            by_job[_job(key)].append(key)
            by_kind_of_block[_pattern(replay.calls[parent].path)].append(key)
            by_parent[parent].append(key)
            by_class[replay.subject.described[key.path].kind, gap.role].append(key)
        reshaped = [key for key, gap in suspects.items() if not gap.layout]
        alone = [[key] for group in by_job.values() if len(group) <= _TRIED_ALONE for key in group]
        siblings = [group for group in by_parent.values() if len(group) > 1]
        many = [group for group in by_class.values() if len(group) > _TRIED_ALONE]
        groups = (reshaped, suspects, *many, *by_job.values(), *by_kind_of_block.values(), *alone, *siblings)
        return (frozenset(group) for group in groups if group)

    def _leaving_in(self, replay: Replay, group: GapGroup) -> Replay:
        """Replay with the group left in, and all that follows from it. Other suspects are still replaced."""
        suspects = self.suspects(replay)
        ceilings = {replay.key(gap): _CHANGED * gap.error + self.noise for gap in replay.gaps}
        ceilings.update(dict.fromkeys(suspects, math.inf))
        # A call that raised has hidden the tensors inside and after it, so nothing is known of those.
        unknown = math.inf if any(gap.has_failed for gap in replay.gaps) else None
        let_through = {*replay.let_through, *group}
        return self.run(replay.settled._replace(let_through=let_through, ceilings=ceilings, ceiling=unknown))

    def _does_harm(self, replay: Replay, trial: Replay, group: GapGroup) -> bool:
        """Whether a tensor behind the group is worse in the trial, which left the group in, than before."""
        before, suspects = {replay.key(gap): gap for gap in replay.gaps}, self.suspects(replay)
        slack = max(self.noise, min(replay.plan.limit, _FADED * min(before[key].error for key in group)))
        fed = {gap.call for gap in trial.gaps if gap.let_through and gap.comes_from_outside}
        # A harmless difference may run straight into a mistake, and then it does change that mistake's size.
        # It is still cleared if it is a multiple of the baseline's tensor, or was harmless in another block.
        looks_harmless = all(before[key].is_variant or _job(key) in self._cleared for key in group)
        is_behind_the_group = False
        for gap in trial.gaps:
            key = trial.key(gap)
            is_behind_the_group = is_behind_the_group or key in group
            if not is_behind_the_group or not self._counts(trial, gap):
                continue
            if key not in before:
                is_worse = gap.has_failed or (not gap.can_be_left_in and trial.plan.ceiling is None)
            elif key not in suspects:
                is_worse = gap.error > _CHANGED * before[key].error + slack
            elif math.isinf(before[key].error):
                is_worse = math.isinf(gap.error) and (gap.call in fed or gap.problem != before[key].problem)
            else:
                is_cured = gap.error < before[key].error / _CHANGED and not self.stands_out(trial, gap)
                is_same = math.isclose(gap.error, before[key].error, rel_tol=_NOISE_MARGIN * self.noise)
                is_worse = not (is_cured or is_same or looks_harmless)
            if is_worse:
                return True
        return not is_behind_the_group

    def _counts(self, replay: Replay, gap: Gap) -> bool:
        """Whether the gap lies in the direction that is searched, and was replaced."""
        is_replaced = not gap.let_through and (replay.plan.masks or not gap.is_mask)
        return is_replaced and gap.is_backward == self.backward


def _job(key: GapKey) -> GapKey:
    """A key that is the same for this tensor in every block of a stack, and in every call."""
    return GapKey(_pattern(key.path), 0, key.role, key.slot)


def _pattern(path: str) -> str:
    """The path with a star for the number of each block, so that `layers.3.fc` becomes `layers.*.fc`."""
    return re.sub(r"(?<=\.)\d+(?=\.)|^\d+(?=\.)|\d+(?=\.\d)", "*", path)
