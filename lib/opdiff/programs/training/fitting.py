"""Find the plan that reproduces every element of one side's updates.

What an optimizer declares is only the first guess. An optimizer that someone has written, or an update by
hand, is held against the other side's rule, and then against each known rule with a fitted rate and decay.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import clipping, dialects, replay
from .clipping import Clip, GradientEdit, Gradients
from .replay import Treatment
from .rules import EPSILON_PLACES, Rule
from .run import Key, Move, TrainingRun, Update

_PROBED = 1 << 11  # elements on which a guess is tried before it is checked on all
_FEWEST_FITTED = 16  # elements. Two numbers for each step might fit fewer by chance, so those get one rule
_FEWEST_STEPS = 3  # for which that one rule must hold
_MOST_SEARCHES = 3  # that may fail, in one run
_USUAL = {"momentum": 0.9, "smoothing": 0.999, "epsilon": 1e-8}


@dataclass
class Clipped:
    """What one update did to its gradients before the rule."""

    gradients: Gradients
    clips: tuple[Clip, ...] | None  # None if they were changed in a way that is not known
    edits: Mapping[Key, GradientEdit]


class Fitter:
    """The rules of one run, found as they are asked for."""

    def __init__(self, run: TrainingRun) -> None:
        self.run = run
        self.rules: dict[Key, list[Rule]] = {}  # of each step, for the parameters whose rule is confirmed
        self._clipped: dict[Update, Clipped] = {}
        self._known_clips: dict[tuple[Clip, ...], None] = {(): None}
        self._fitted: list[list[Rule]] = []
        self._failed_searches = 0

    def clipped(self, update: Update) -> Clipped:
        if update not in self._clipped:
            gradients = Gradients(self.run, update)
            guesses = list(reversed(self._known_clips))
            before = () if update.is_skipped else clipping.before_step(gradients, update, guesses)
            if before is None:  # the rule can still be found, from what the step was given
                gradients, clips = Gradients(self.run, replace(update, backward=None)), None
            else:
                self._known_clips[before] = None
                clips = (*before, *clipping.in_step(update))
            edits = gradients.edits(clipping.in_step(update) if clips is None else clips)
            self._clipped[update] = Clipped(gradients, clips, edits)
        return self._clipped[update]

    def first_unknown_clipping(self) -> Update | None:
        return next((update for update, clipped in self._clipped.items() if clipped.clips is None), None)

    def plan(self, key: Key, rules: Sequence[Rule]) -> list[Treatment]:
        """This side's own gradients and clipping, under those rules."""
        plan = []
        for move, rule in zip(self.run.moves[key], rules, strict=False):
            clipped, is_idle = self.clipped(move.update), move.update.is_skipped or not move.entering
            gradient = clipped.gradients.stored.get(key) if self.run.holds_any(move.entering) else None
            plan.append(Treatment(rule, gradient, clipped.edits.get(key, GradientEdit()), is_idle))
        return plan

    def declared(self, key: Key) -> list[Rule] | None:
        """The rule of each step as its optimizer states it. None for an optimizer that is not known."""
        rules, count = [], 0
        for move in self.run.moves[key]:
            count = count if move.state is None else move.steps_taken or 0
            if not (rule := dialects.declared(self.run.framework, move.update.kind, move.settings, count)):
                return None
            rules.append(rule)
            count += bool(move.entering) and not move.update.is_skipped
        return rules

    def confirm(self, key: Key, rules: Sequence[Rule], steps: int) -> bool:
        """Adopt these rules if they reproduce every element of the first steps."""
        moves = self.run.moves[key][:steps]
        if len(rules) < steps or not self._passes_probe(key, rules, steps):
            return False
        if replay.trial(self.run, moves, self.plan(key, rules)).misfit is not None:
            return False
        self.rules[key] = list(rules[:steps])
        return True

    def search(self, key: Key, steps: int, partner: Sequence[Rule] | None) -> bool:
        """For a parameter whose declared rule failed. `partner` is the other side's rule, if known."""
        guesses = [partner] if partner else []
        for rules in self._fitted:
            guesses += [rules, _without_decay(rules)]
        if any(self.confirm(key, rules, steps) for rules in guesses):
            return True
        if self._failed_searches >= _MOST_SEARCHES:
            return False
        shapes = list(self._shapes(key, steps, partner))
        fitted = (self._with_fitted_rates(key, each, decays) for decays in (False, True) for each in shapes)
        is_small = self.run.moves[key][0].before.size < _FEWEST_FITTED
        for rules in map(_tidied, itertools.chain(shapes, filter(None, fitted))):
            if is_small and (steps < _FEWEST_STEPS or len(set(rules)) > 1):
                continue
            if self._suits_group(key, rules) and self.confirm(key, rules, steps):
                self._fitted.append(self.rules[key])
                return True
        self._failed_searches += 1
        return False

    def _suits_group(self, key: Key, rules: Sequence[Rule]) -> bool:
        """A rate that is fitted to one parameter alone would pass Lamb off as Adam."""
        first = self.run.moves[key][0]
        group = {
            other: move.before.size
            for other, move in first.update.moves.items()
            if other != key and move.group == first.group and self.run.is_trained(other)
        }
        if not group:
            return True
        second = max(group, key=group.__getitem__)
        return any(self._passes_probe(second, each, len(rules)) for each in (rules, _without_decay(rules)))

    def _passes_probe(self, key: Key, rules: Sequence[Rule], steps: int) -> bool:
        taken = replay.steps(self.run, self.run.moves[key][:steps], [self.plan(key, rules)], 0, _PROBED)
        return all(each.is_reproduced and _is_as_finite(each) for each in taken)

    def _shapes(self, key: Key, steps: int, partner: Sequence[Rule] | None) -> Iterator[list[Rule]]:
        """Each known rule, with the numbers that this optimizer or the other side's has."""
        moves, seen = self.run.moves[key][:steps], set()
        usual = [replace(Rule("sgd", 1.0), **_USUAL)] * steps  # type: ignore[arg-type]
        for family, places in EPSILON_PLACES.items():
            borrowed = partner if partner and partner[0].family == family else usual
            base = [
                self._stated(replace(x, family=family), move)
                for x, move in zip(borrowed, moves, strict=False)
            ]
            decay = dialects.number(moves[0].settings, "weight_decay")
            decay = decay or (partner[0].l2 + partner[0].decoupled if partner else 0.0)
            styles: list[dict] = [{"epsilon_at": place} for place in places]
            if family == "sgd":
                styles = [{"momentum": 0.0}, {}, {"nesterov": True}, {"momentum": _USUAL["momentum"]}]
            elif family == "rmsprop":
                kinds: list[dict] = [
                    {"momentum": 0.0},
                    {"rate_in_momentum": False},
                    {"rate_in_momentum": True},
                ]
                styles = [style | kind for style in styles for kind in kinds]
            for style, (l2, decoupled) in itertools.product(styles, [(0, 0), (0, decay), (decay, 0)]):
                rules = [replace(rule, l2=l2, decoupled=decoupled, **style) for rule in base]
                if tuple(rules) not in seen:
                    seen.add(tuple(rules))
                    yield rules

    def _stated(self, rule: Rule, move: Move) -> Rule:
        """An optimizer that someone has written mostly keeps the usual names, of either framework."""
        for framework in ("torch", "paddle"):
            rule = dialects.with_settings(rule, framework, move.settings)
        return rule

    def _with_fitted_rates(self, key: Key, rules: Sequence[Rule], fits_decay: bool) -> list[Rule] | None:
        """The rules with each step's rate, and perhaps a decoupled decay, fitted by least squares."""
        if rules[0].rate_in_momentum or (fits_decay and rules[0].decoupled):
            return None
        moves, unit = self.run.moves[key][: len(rules)], [replace(rule, rate=1.0) for rule in rules]
        found = []
        for rule, taken in zip(
            rules, replay.steps(self.run, moves, [self.plan(key, unit)], 0, _PROBED), strict=True
        ):
            columns = np.stack([taken.changes[0], -taken.weight][: 1 + fits_decay], 1).astype(float)
            if not np.isfinite(columns).all() or not np.isfinite(taken.observed).all():
                return None
            if not columns[:, 0].any():
                found.append(rule)
                continue
            solved = np.linalg.lstsq(columns, taken.observed.astype(float))[0]
            allowed = taken.rounding + abs(solved[0]) * taken.slack
            if solved[0] < 0 or np.any(np.abs(columns @ solved - taken.observed) > allowed):
                return None
            # What rounding leaves open of each number. The shortest one in that range is what was typed.
            margins = np.abs(np.linalg.pinv(columns)) @ np.broadcast_to(allowed, len(columns)) / 8
            rate, *shrink = map(_shortest_within, solved, margins)
            decoupled = (
                _shortest_within(shrink[0] / rate, margins[1] / rate) if shrink and rate else rule.decoupled
            )
            found.append(replace(rule, rate=rate, decoupled=decoupled))
        return found


def _without_decay(rules: Sequence[Rule]) -> list[Rule]:
    return [replace(rule, l2=0.0, l1=0.0, decoupled=0.0) for rule in rules]


def _is_as_finite(taken: replay.Taken) -> bool:
    """NaN is past no allowance, so a wrong guess that gives it must be turned down here."""
    return not np.any(np.isfinite(taken.observed) & ~np.isfinite(taken.changes[0]))


def _shortest_within(value: float, margin: float) -> float:
    return 0.0 if abs(value) <= margin else clipping.shortest(float(value), float(margin / abs(value)))


def _tidied(rules: Sequence[Rule]) -> list[Rule]:
    """A fitted decay is one number for the whole run: that of the step with the largest rate."""
    decay = max(rules, key=lambda rule: rule.rate).decoupled
    return [replace(rule, decoupled=decay) for rule in rules]
