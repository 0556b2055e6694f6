"""What happens to the gradients between the end of `backward` and the optimizer's rule."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ...worker.measure import CHUNK, limits, updates
from . import dialects
from .run import Key, StoredTensor, TrainingRun, Update

ClipKind = Literal["global", "tensor", "value", "factor"]

_ADDED_TO_NORM = 1e-6  # by clip_grad_norm_, in both frameworks
_PROBED = 1 << 12  # elements of each gradient. Every element is checked later, through the weights
_MOST_DIGITS = 7
_KINDS: dict[str, ClipKind] = {
    "ClipGradByGlobalNorm": "global",
    "ClipGradByNorm": "tensor",
    "ClipGradByValue": "value",
}


@dataclass(frozen=True)
class Clip:
    """One change to the gradients of some parameters."""

    kind: ClipKind
    limit: float  # or the factor
    members: frozenset[Key]
    lower: float | None = None  # for values, if it is not minus the limit
    order: float = 2.0  # of the norm
    added: float = 0.0  # to the norm
    is_in_step: bool = False  # the optimizer does it, for each group of parameters apart
    scale: float = 1.0  # of the loss, if the limit was applied before a loss scaler had taken that out


class GradientEdit(NamedTuple):
    """What all clips together do to one gradient: it is scaled, and then bounded."""

    factor: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    slack: float = 0.0  # the relative error that the factor may have

    def applied(self, gradient: np.ndarray) -> np.ndarray:
        if self.factor != 1:
            gradient = gradient * self.factor
        return (
            gradient if (self.low, self.high) == (-math.inf, math.inf) else gradient.clip(self.low, self.high)
        )

    def scaled(self, factor: float, slack: float = 0.0) -> "GradientEdit":
        if factor <= 0:
            return GradientEdit(self.factor * factor)
        return GradientEdit(self.factor * factor, self.low * factor, self.high * factor, self.slack + slack)

    def is_like(self, other: "GradientEdit") -> bool:
        is_near = math.isclose(self.factor, other.factor, rel_tol=limits.PRECISIONS["float32"].step)
        return (
            is_near
            and updates.same_setting(self.low, other.low)
            and updates.same_setting(self.high, other.high)
        )


class Gradients:
    """The gradients that an update starts from, with each norm worked out only once."""

    def __init__(self, run: TrainingRun, update: Update) -> None:
        self.run, self.scale = run, update.backward.scale if update.backward else 1.0
        self.stored: dict[Key, StoredTensor] = dict(update.backward.gradients) if update.backward else {}
        self.unscaled = {key: GradientEdit(1 / self.scale) for key in self.stored}
        for key, move in update.moves.items():
            if move.entering and key not in self.stored:  # its backward pass was not seen
                self.stored[key], self.unscaled[key] = move.entering, GradientEdit(1 / update.pending_scale)
        self._norms: dict[tuple[Key, GradientEdit, float], float] = {}

    def edits(self, clips: Iterable[Clip]) -> dict[Key, GradientEdit]:
        """What these clips, one after another, do to each of the gradients."""
        edits = dict(self.unscaled)
        for clip in clips:
            members = [key for key in edits if key in clip.members]
            limit = clip.limit / clip.scale
            if clip.kind == "factor":
                edits |= {key: edits[key].scaled(limit) for key in members}
            elif clip.kind == "value":
                low = -limit if clip.lower is None else clip.lower
                for key in members:
                    bounds = max(low, edits[key].low), min(limit, edits[key].high)
                    edits[key] = edits[key]._replace(low=bounds[0], high=bounds[1])
            else:
                for together in [members] if clip.kind == "global" else [[key] for key in members]:
                    norm = self.norm(together, edits, clip.order) + clip.added
                    if norm > limit:
                        slack = max((self.slack(key) for key in together), default=0.0)
                        edits |= {key: edits[key].scaled(limit / norm, slack) for key in together}
        return edits

    def slack(self, key: Key) -> float:
        return updates.norm_slack(self.stored[key].precision, self.stored[key].size)

    def norm(self, keys: Iterable[Key], edits: Mapping[Key, GradientEdit], order: float = 2.0) -> float:
        return float(np.linalg.norm([self._norm(key, edits[key], order) for key in keys] or [0.0], order))

    def _norm(self, key: Key, edit: GradientEdit, order: float) -> float:
        if edit != GradientEdit() and math.isinf(edit.low) and math.isinf(edit.high):
            return abs(edit.factor) * self._norm(key, GradientEdit(), order)
        if (key, edit, order) not in self._norms:
            self._norms[key, edit, order] = norm_of(self.run, self.stored[key], edit, order)
        return self._norms[key, edit, order]


def norm_of(run: TrainingRun, stored: StoredTensor, edit: GradientEdit, order: float) -> float:
    parts = (edit.applied(run.part(stored, start, CHUNK)) for start in range(0, stored.size, CHUNK))
    norms = [float(np.linalg.norm(part.astype(float), order)) for part in parts]
    return float(np.linalg.norm(norms or [0.0], order))


def before_step(
    gradients: Gradients, update: Update, guesses: Sequence[tuple[Clip, ...]]
) -> tuple[Clip, ...] | None:
    """The clips that turned these gradients into the ones that the step was given. None if none fit.

    Those that the program called come first, then the `guesses`, and then whatever the numbers suggest.
    """
    called = tuple(
        Clip(each.kind, each.limit, each.members, None, each.order, _ADDED_TO_NORM)
        for each in update.clip_calls
    )
    if update.is_by_hand:
        return called
    too_early = tuple(replace(clip, scale=update.scale, added=0.0) for clip in called)
    for clips in (called, too_early, *guesses):
        if _explains(clips, gradients, update):
            return clips
    return next(
        ((clip,) for clip in _suggested(gradients, update) if _explains([clip], gradients, update)), None
    )


def in_step(update: Update) -> tuple[Clip, ...]:
    """The clips that the optimizer declares. Paddle clips each group of parameters apart."""
    groups: dict[int, list[Key]] = {}
    for key, move in update.moves.items():
        if isinstance(move.settings.get("grad_clip"), dict) and move.settings.get("need_clip", True):
            groups.setdefault(move.group, []).append(key)
    clips = []
    for keys in groups.values():
        stated = update.moves[keys[0]].settings["grad_clip"]
        if kind := _KINDS.get(str(stated.get("kind"))):
            limit = dialects.number(stated, "max" if kind == "value" else "clip_norm")
            lower = dialects.number(stated, "min", -limit)
            clips.append(
                Clip(kind, limit, frozenset(keys), None if lower == -limit else lower, is_in_step=True)
            )
    return tuple(clips)


def _given(gradients: Gradients, update: Update) -> dict[Key, StoredTensor]:
    return {
        key: move.entering
        for key, move in update.moves.items()
        if move.entering and key in gradients.stored and gradients.run.holds_any(move.entering)
    }


def _explains(clips: Sequence[Clip], gradients: Gradients, update: Update) -> bool:
    edits, run = gradients.edits(clips), gradients.run
    for key, entering in _given(gradients, update).items():
        edit, stored = edits[key].scaled(update.pending_scale), gradients.stored[key]
        if entering == stored and edit == GradientEdit():
            continue
        expected, actual = edit.applied(run.part(stored, 0, _PROBED)), run.part(entering, 0, _PROBED)
        slack = edit.slack + updates.update_slack(stored.precision)
        if np.any(np.abs(expected - actual) > slack * np.abs(expected).max(initial=0)):
            return False
    return True


def _suggested(gradients: Gradients, update: Update) -> Iterator[Clip]:
    """A clip of each kind, with the limit that it would need. The one with the roundest limit comes first."""
    given, run, unscaled = _given(gradients, update), gradients.run, gradients.unscaled
    after = GradientEdit(1 / update.pending_scale)
    norms = {key: norm_of(run, stored, after, 2) for key, stored in given.items()}
    slack = max(map(gradients.slack, given), default=0.0)
    before = {key: gradients.norm([key], unscaled) for key in given}
    changed = frozenset(key for key in given if abs(norms[key] - before[key]) > slack * before[key])
    if not changed or not (total := gradients.norm(changed, unscaled)):
        return
    everything, factor = frozenset(gradients.stored), math.hypot(*(norms[key] for key in changed)) / total
    found = [
        Clip("global", factor * gradients.norm(everything, unscaled), everything),
        Clip("global", factor * total, changed),
        Clip("tensor", max(norms[key] for key in changed), everything),
        Clip("value", max(norm_of(run, given[key], after, math.inf) for key in changed), everything),
        Clip("factor", factor, changed),
    ]
    digits = {clip: digits_of(clip.limit, slack) for clip in found}
    if factor:  # one over the number of accumulated batches
        digits[found[-1]] = min(digits[found[-1]], digits_of(1 / factor, slack))
        if abs(math.log2(factor) - round(math.log2(factor))) < slack:  # or over a loss scale
            yield replace(found[-1], limit=2.0 ** round(math.log2(factor)))
    for clip in sorted(found, key=digits.__getitem__):
        yield replace(clip, limit=shortest(clip.limit, slack / 2))


def digits_of(value: float, slack: float) -> int:
    """How many significant digits a number needs, to within that relative error."""
    enough = (
        n for n in range(1, _MOST_DIGITS) if math.isclose(float(f"{value:.{n}g}"), value, rel_tol=slack)
    )
    return next(enough, _MOST_DIGITS)


def shortest(value: float, slack: float) -> float:
    """The number with the fewest digits within that relative error."""
    return float(f"{value:.{digits_of(value, slack)}g}")
