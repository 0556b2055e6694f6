"""For the stage `model`: the rates and scales of two models' dropouts. Their masks differ by right."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from ...analysis.facts import OWN_VOICE, Voice
from ...analysis.facts.base import rounded
from ...models.result import fixes
from ...models.result.fixes import Fix
from ...models.result.hints import Hint
from ...models.result.survey import Place, Stage
from ...worker.recording.dropouts import Dropout, dropouts_of
from ..facts import SetMode
from ..pairing import CallPair
from .fixes import shown

_DIGITS = 6


@dataclass(frozen=True)
class OtherDropoutRate(Hint):
    topic = "the dropout"
    rate: float  # 0 if this side has no dropout there
    expected: float
    is_in_eval: bool = False  # the layer is, so that its dropout is off

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_in_eval:
            return (
                f"the layer is in eval mode, where the baseline's drops at a rate of {shown(self.expected)}"
            )
        return f"the dropout's rate is {shown(self.rate)}, where the baseline's is {shown(self.expected)}"

    def fix(self) -> Fix:
        return (
            SetMode(True, ()) if self.is_in_eval else SetDropoutRate(self.expected, is_missing=not self.rate)
        )


@dataclass(frozen=True)
class OtherDropoutScale(Hint):
    topic = "the dropout"
    is_scaled: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        own, theirs = ("scales", "does not") if self.is_scaled else ("does not scale", "does")
        return f"in training the dropout {own} up what it keeps, where the baseline's {theirs}"

    def fix(self) -> Fix | None:
        return None if self.is_scaled else fixes.SetArgument("mode='upscale_in_train'")


@dataclass(frozen=True)
class SetDropoutRate(Fix):
    rate: float
    is_missing: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if self.is_missing:
            return f"add the baseline's dropout, with a rate of {shown(self.rate)}"
        return f"set the dropout's rate to {shown(self.rate)}"


def places(pair: CallPair, model: str) -> list[Place]:
    """One for each way in which the dropouts of two calls differ."""
    by_hint: dict[Hint, Place] = {}
    for hint, theirs, own in _differences(pair):
        paths = [each.layer for each in (theirs, own) if each]
        layer, other = paths[0], paths[-1]
        stage: Stage = "mode" if isinstance(hint, OtherDropoutRate) and hint.is_in_eval else "model"
        if known := by_hint.get(hint):
            by_hint[hint] = replace(known, also=tuple(dict.fromkeys((*known.layers, layer)))[1:])
        else:
            place = Place(layer, other, source=own.source if own else None, causes=(hint,), fix=hint.fix())
            by_hint[hint] = replace(place, stage=stage, call=pair.index, model=model, is_users=True)
    return list(by_hint.values())


def _differences(pair: CallPair) -> Iterator[tuple[Hint, Dropout | None, Dropout | None]]:
    traces = pair.baseline.trace, pair.other.trace
    if not traces[0] or not traces[1] or pair.baseline.about.untraced or pair.other.about.untraced:
        return
    expected, actual = dropouts_of(traces[0]), dropouts_of(traces[1])
    marks = [[(rounded(each.rate, _DIGITS), each.is_scaled) for each in side] for side in (expected, actual)]
    for kind, a, a_stop, b, b_stop in difflib.SequenceMatcher(None, marks[0], marks[1], False).get_opcodes():
        for theirs, own in zip_longest(expected[a:a_stop], actual[b:b_stop]) if kind != "equal" else ():
            rate, wanted = (rounded(each.rate, _DIGITS) if each else 0.0 for each in (own, theirs))
            if rate != wanted:
                layer = traces[1].layers.get(theirs.layer) if not own else None
                is_in_eval = bool(layer and not layer.training)
                yield OtherDropoutRate(rate, wanted, is_in_eval), theirs, own
            if theirs and own and theirs.is_scaled != own.is_scaled:
                yield OtherDropoutScale(own.is_scaled), theirs, own
