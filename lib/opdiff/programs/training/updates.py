"""The stage `update`: do equal gradients move the weights alike?

Each side's rule is confirmed on its own numbers. Then each way in which the baseline's rule differs is tried
alone on the other side's own gradients and weights, and is reported if it moves them by more than rounding.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...models.result.fixes import SIDES, Side
from ...models.result.hints import Hint
from ...worker.measure import CHUNK, limits, updates
from . import dialects, notes, replay, rule_changes
from . import update_hints as hints
from .clip_changes import ClipComparison
from .findings import ParameterPair, TrainingObservation, TwoRuns
from .fitting import Fitter
from .replay import Parting, Plan
from .rule_changes import Described
from .run import Key, Move

_FEWEST_COMPARED = 0.9  # the share of elements that must have had equal gradients, for an unknown rule


def compare(comparison: TwoRuns) -> None:
    _Updates(comparison).compare()


class _Updates:
    def __init__(self, comparison: TwoRuns) -> None:
        self.comparison, self.runs = comparison, comparison.runs
        self.fitters = Fitter(comparison.baseline), Fitter(comparison.other)
        self.clips = ClipComparison(*self.fitters, comparison.pairs)
        self.unknown: dict[tuple[Side, str], list[str]] = {}  # parameters, by their optimizer's class

    def compare(self) -> None:
        updated = [pair for pair in self.comparison.pairs if self._is_updated_by_both(pair)]
        # A rule that has to be fitted is found on the largest parameter, and then tried on the rest.
        for pair in sorted(updated, key=lambda pair: -self.runs[1].moves[pair.other][0].before.size):
            self._fit(pair)
        self.decays_any = [
            any(rule.l2 or rule.l1 or rule.decoupled for rules in fitter.rules.values() for rule in rules)
            for fitter in self.fitters
        ]
        for pair in updated:
            self._compare_events(pair)
            if pair.baseline in self.fitters[0].rules and pair.other in self.fitters[1].rules:
                self._compare_rules(pair)
            else:
                self._compare_unknown(pair)
        self._compare_skips(updated)
        for (side, name), paths in self.unknown.items():
            self.comparison.omissions.append(notes.RuleNotKnown(side, name, tuple(paths)))
            self.comparison.uncompared.add("update")
        for side, fitter in zip(SIDES, self.fitters, strict=True):
            if (update := fitter.first_unknown_clipping()) is not None:
                self.comparison.omissions.append(notes.ClippingNotKnown(side, update.step))

    def _moves(self, pair: ParameterPair) -> tuple[Sequence[Move], Sequence[Move]]:
        expected, moves = self.runs[0].moves[pair.baseline], self.runs[1].moves[pair.other]
        return expected[: len(moves)], moves[: len(expected)]

    def _found(self, pair: ParameterPair, move: Move, hint: Hint, parting: Parting | None = None) -> None:
        """A parting gives the two updates, of which the furthest elements are shown for an unknown rule."""
        if parting and not self._is_certain(pair, hint, parting):
            return
        error = None
        tensors: Sequence[np.ndarray] = ()
        details: Sequence[Hint] = ()
        if parting:
            shape = move.before.shape if parting.did.size == move.before.size else (-1,)
            error, tensors = parting.error, (parting.would.reshape(shape), parting.did.reshape(shape))
        if parting and isinstance(hint, hints.UnknownUpdate):
            worst = np.nanargmax(np.abs(parting.would - parting.did))
            details = (hints.TwoUpdates(float(parting.did[worst]), float(parting.would[worst])),)
        if (
            parting
            and parting.step == 1
            and isinstance(hint, hints.OtherClipping)
            and self._hides_clipping(pair)
        ):
            details = (hints.HiddenAtFirst(move.update.name),)
        finding = TrainingObservation(
            "update", move.update.step, hint, pair, move.update.source, error, tensors, details
        )
        self.comparison.findings.append(finding)

    def _is_certain(self, pair: ParameterPair, hint: Hint, parting: Parting) -> bool:
        """An update by hand may hold a clip, which looks like another rate once the runs have parted."""
        first = [moves[parting.step] for moves in self._moves(pair)]
        by_hand = [side for side, move in zip(SIDES, first, strict=True) if move.update.is_by_hand]
        is_irregular = isinstance(hint, hints.OtherRate) and not hint.is_proportional
        if not by_hand or not (is_irregular or isinstance(hint, hints.UnknownUpdate | hints.OtherClipping)):
            return True
        if isinstance(hint, hints.OtherClipping) and all(move.update.clip_calls for move in first):
            return True
        if parting.error > limits.PLAIN_ERROR and self._had_same_gradient(pair, *first):
            return True
        for side in by_hand:
            self.unknown.setdefault((side, ""), []).append(pair.baseline.name)
        return False

    def _had_same_gradient(self, pair: ParameterPair, expected: Move, move: Move) -> bool:
        stored = expected.update.gradient(pair.baseline), move.update.gradient(pair.other)
        if not stored[0] or not stored[1]:
            return False
        a = pair.link.baseline.cut(self.runs[0].values(stored[0])) / expected.update.scale
        b = pair.link.as_baseline(self.runs[1].values(stored[1])) / move.update.scale
        return replay.peak((a - b).ravel()) <= limits.SAME_GRADIENT * replay.peak(a.ravel())

    def _hides_clipping(self, pair: ParameterPair) -> bool:
        """Whether the first gradient was clipped otherwise too, and an adaptive rule divided that out."""
        expected, move = (moves[0] for moves in self._moves(pair))
        is_adaptive = self.fitters[1].rules[pair.other][0].family != "sgd"
        return is_adaptive and bool(self.clips.edit(expected.update, move.update, pair.other))

    def _is_updated_by_both(self, pair: ParameterPair) -> bool:
        """A parameter that gets gradients on both sides, and is updated on one, is a finding."""
        sides = list(zip(self.runs, pair.keys, strict=True))
        moves = [run.moves.get(key) for run, key in sides]
        if all(moves):
            return True
        for side, (run, key), own, theirs in zip(SIDES, sides, moves, reversed(moves), strict=True):
            # A run that was cut short may not have come to this parameter's optimizer.
            if own or not theirs or not run.gets_gradient(key) or run.steps <= theirs[0].update.step + 1:
                continue
            if moved := next((move for move in theirs if move.before != move.after), None):
                finding = TrainingObservation("update", moved.update.step, hints.NotInOptimizer(side), pair)
                self.comparison.findings.append(finding)
        return False

    def _fit(self, pair: ParameterPair) -> None:
        steps, sides = len(self._moves(pair)[0]), list(zip(self.fitters, pair.keys, strict=True))
        for fitter, key in sides:
            if key not in fitter.rules and (declared := fitter.declared(key)):
                fitter.confirm(key, declared, steps)
        for (fitter, key), (partner, partners_key) in (sides, sides[::-1]):
            if key not in fitter.rules:
                fitter.search(key, steps, partner.rules.get(partners_key))

    # Both rules are known

    def _compare_rules(self, pair: ParameterPair) -> None:
        expected, moves = self._moves(pair)
        described = [self._described(side, key, len(moves)) for side, key in enumerate(pair.keys)]
        fitter = self.fitters[1]
        own = fitter.plan(pair.other, described[1].rules)
        tried: list[tuple[Plan, Callable[[int], Hint]]] = [
            (fitter.plan(pair.other, change.rules), change.hint)
            for change in rule_changes.changes(*described)
        ]
        tried += [*self._other_clipping(pair, own), *self._other_idling(pair, own)]
        if tried:
            partings = replay.trial(self.runs[1], moves, own, [plan for plan, _ in tried]).partings
            for position, parting in sorted(partings.items()):
                self._found(pair, moves[parting.step], tried[position][1](parting.step), parting)
        if all(side.rules[0].has_memory for side in described):
            for step, (a, b) in enumerate(zip(expected, moves, strict=True)):
                if a.is_fresh != b.is_fresh:
                    self._found(pair, b, hints.StartsAfresh("other" if b.is_fresh else "baseline", not step))
                    break

    def _described(self, side: int, key: Key, steps: int) -> Described:
        run = self.runs[side]
        factor = dialects.number(run.moves[key][0].settings, "rate_factor", 1.0)
        is_spared = not run.moves[key][0].settings.get("apply_decay_param_fun", True)
        return Described(
            run.framework, self.fitters[side].rules[key][:steps], self.decays_any[side], factor, is_spared
        )

    def _other_clipping(self, pair: ParameterPair, own: Plan) -> Iterator[tuple[Plan, Callable[[int], Hint]]]:
        steps = [(a.update, b.update, pair.other) for a, b in zip(*self._moves(pair), strict=True)]
        edits = [self.clips.edit(*each) for each in steps]
        if any(edits):
            first = next(each for each, edit in zip(steps, edits, strict=True) if edit)
            plan = [x._replace(edit=edit or x.edit) for x, edit in zip(own, edits, strict=True)]
            yield plan, lambda _: self.clips.hint(*first)

    def _other_idling(self, pair: ParameterPair, own: Plan) -> Iterator[tuple[Plan, Callable[[int], Hint]]]:
        """A parameter that a step does not use has a gradient of zeros on one side only."""
        plan, mover = list(own), None
        for step, (a, b) in enumerate(zip(*self._moves(pair), strict=True)):
            if a.update.is_skipped or b.update.is_skipped or bool(a.entering) == bool(b.entering):
                continue
            if not (self.runs[0].holds_any(a.entering) or self.runs[1].holds_any(b.entering)):
                plan[step], mover = own[step]._replace(is_idle=not a.entering), SIDES[bool(b.entering)]
        if mover:
            hint = hints.MovesWithoutGradient(self.runs[1].framework, mover)
            yield plan, lambda _: hint

    # Whatever the rule

    def _compare_events(self, pair: ParameterPair) -> None:
        expected, moves = self._moves(pair)
        changed = [
            next((n for n in range(1, len(each)) if run.differ(each[n - 1].after, each[n].before)), None)
            for run, each in zip(self.runs, (expected, moves), strict=True)
        ]
        if changed.count(None) == 1:
            side = 1 - changed.index(None)
            self._found(pair, moves[(changed[side] or 1) - 1], hints.ChangedBetweenSteps(SIDES[side]))

    def _compare_skips(self, pairs: Sequence[ParameterPair]) -> None:
        """With equal scales, rounding may decide whether a gradient overflows, so that is only a note."""
        steps = ((a.update, b.update) for pair in pairs for a, b in zip(*self._moves(pair), strict=True))
        uneven = [(a, b) for a, b in steps if a.is_skipped != b.is_skipped]
        if not uneven:
            return
        expected, update = min(uneven, key=lambda each: each[1].step)
        side = SIDES[update.is_skipped]
        if update.scale == expected.scale:
            self.comparison.remarks.append(notes.OnlyOneSkips(side, update.step))
        else:
            hint = hints.StepSkipped(side, update.step, update.scale, expected.scale)
            self.comparison.findings.append(
                TrainingObservation("update", update.step, hint, source=update.source)
            )

    # A rule is not known

    def _compare_unknown(self, pair: ParameterPair) -> None:
        expected, moves = self._moves(pair)
        names = expected[0].update.name, moves[0].update.name
        unknown = tuple(SIDES[n] for n in (0, 1) if pair.keys[n] not in self.fitters[n].rules)
        parting = self._between_runs(pair) if len(unknown) == 2 else self._under_known_rule(pair, unknown[0])
        if parting:
            self._found(pair, moves[parting.step], hints.UnknownUpdate(names[1], names[0], unknown), parting)
            return
        for side in unknown:
            self.unknown.setdefault((side, names[SIDES.index(side)]), []).append(pair.baseline.name)

    def _under_known_rule(self, pair: ParameterPair, unknown: Side) -> Parting | None:
        """The first step that the known side's rule plainly fails to reproduce on the other's numbers."""
        n = SIDES.index(unknown)
        key, known, moves = pair.keys[n], pair.keys[1 - n], self._moves(pair)[n]
        if any(move.update.has_unknown_clip for move in moves):
            return None
        plan = self.fitters[n].plan(key, self.fitters[1 - n].rules[known])
        for step, taken in enumerate(replay.steps(self.runs[n], moves, [plan], 0, CHUNK)):
            both = (taken.changes[0], taken.observed) if n else (taken.observed, taken.changes[0])
            if parting := _plain_parting(step, *both, taken.rounding + taken.slack):
                return parting
        return None

    def _between_runs(self, pair: ParameterPair) -> Parting | None:
        """Set the two updates side by side, as long as the runs have had the same gradients and weights."""
        first, second = self.runs
        is_same = np.ones(math.prod(pair.link.baseline.shape), bool)
        for step, (a, b) in enumerate(zip(*self._moves(pair), strict=True)):
            gradients = a.update.gradient(pair.baseline), b.update.gradient(pair.other)
            if not gradients[0] or not gradients[1] or a.update.is_skipped or b.update.is_skipped:
                return None
            laid = [
                pair.link.baseline.cut(first.values(x)).ravel() for x in (gradients[0], a.before, a.after)
            ]
            own = [pair.link.as_baseline(second.values(x)).ravel() for x in (gradients[1], b.before, b.after)]
            is_same &= np.isclose(laid[0] / a.update.scale, own[0] / b.update.scale, limits.SAME_GRADIENT, 0)
            is_same &= np.isclose(laid[1], own[1], limits.SAME_GRADIENT, 0)
            if is_same.mean() < _FEWEST_COMPARED:
                return None
            rounding = 2 * updates.weight_rounding(b.after.precision, own[1])
            would, did = (each[2] - each[1] for each in (laid, own))
            if parting := _plain_parting(step, would, did, np.where(is_same, rounding, np.inf)):
                return parting
        return None


def _plain_parting(step: int, would: np.ndarray, did: np.ndarray, allowed: np.ndarray) -> Parting | None:
    size = max(replay.peak(would), replay.peak(did))
    if np.any(np.abs(would - did) > allowed + limits.PLAIN_ERROR * size):
        return Parting(step, replay.peak(would - did) / size, would, did)
    return None
