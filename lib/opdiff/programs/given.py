"""The stage `input`: how the data that two paired calls were given differs."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..analysis.facts.base import rounded
from ..models.result import hints
from ..models.result.fixes import SIDES
from ..models.result.located import Place
from ..worker.tracing.trace import Tensor
from . import facts, inputs
from .inputs.facts import Habit, InputChange, OtherBatch, OtherBorders, OtherPadding
from .pairing import CallPair, error_between, is_close, is_filler

_FEW = 6  # values, which are shown one by one


class InputGap(NamedTuple):
    """One input that differs."""

    key: str  # the baseline's, unless it lacks this input
    causes: tuple[hints.Hint, ...]
    error: float | None = None
    files: tuple[str, ...] = ()  # of each side's tensor

    @property
    def changes(self) -> list[InputChange]:
        return [cause for cause in self.causes if isinstance(cause, InputChange)]

    @property
    def may_be_meant(self) -> bool:
        return bool(self.changes) and all(change.may_be_meant for change in self.changes)


def gaps(pair: CallPair) -> list[InputGap]:
    """A mask or a row of positions differs with its tokens, so it is told only if nothing else differs."""
    expected, actual = pair.given()
    main: list[InputGap] = []
    companions: list[InputGap] = []
    for key, other in pair.inputs.items():
        a, b = expected[key], actual[other]
        precision = pair.baseline.about.inputs[key].dtype, pair.other.about.inputs[other].dtype
        if not is_close(a, b, *precision):
            others = (name for name, x in expected.items() if not is_filler(x) and is_close(x, b, *precision))
            misplaced = tuple(facts.MisplacedInput(name) for name in others)[:1]
            causes = misplaced or inputs.explain(a, b) or (facts.OtherData(_spread(b), _spread(a)),)
            files = pair.baseline.about.inputs[key].file, pair.other.about.inputs[other].file
            gap = InputGap(key, causes, error_between(a, b), files)
            (companions if _is_a_companion(a) and _is_a_companion(b) else main).append(gap)
    lacking = []
    paired = set(pair.inputs), set(pair.inputs.values())
    for side, own, taken in zip(SIDES[::-1], (expected, actual), paired, strict=True):
        unpaired = (key for key, x in own.items() if key not in taken and not is_filler(x))
        names = dict.fromkeys(key.partition(".")[0] for key in unpaired)  # a cache is one input
        lacking += [InputGap(name, (facts.InputOnOneSide(name, side),)) for name in names]
    # So do other whole numbers of their shape, such as the positions of a padded batch.
    shapes = {expected[gap.key].shape for gap in main if gap.changes}
    main = [
        x
        for x in main
        if x.changes or expected[x.key].dtype.kind == "f" or expected[x.key].shape not in shapes
    ]
    # Two inputs that have changed places are one mistake.
    moved = [gap for gap in main if isinstance(gap.causes[0], facts.MisplacedInput)]
    return [*([gap for gap in main if gap not in moved[1:]] or companions), *lacking]


def beyond(pair: CallPair, gap: InputGap, outputs: Sequence[tuple[Tensor, Tensor]]) -> InputGap:
    """If one side hands an earlier output on as it is, what the other side does to its own on the way."""
    for earlier in outputs if gap.files else ():
        if gap.files[0] == earlier[0].file:
            changes = inputs.explain(
                pair.other.recording[earlier[1]], pair.other.inputs()[pair.inputs[gap.key]]
            )
        elif gap.files[1] == earlier[1].file:
            changes = inputs.explain(pair.baseline.inputs()[gap.key], pair.baseline.recording[earlier[0]])
        else:
            continue
        return gap._replace(causes=changes or gap.causes)
    return gap


def places(pair: CallPair, gap: InputGap) -> Iterator[Place]:
    """One for each mistake. Padding goes with the resizing or the truncation that it follows."""
    groups: list[list[hints.Hint]] = []
    for cause in gap.causes:
        is_sequel = isinstance(cause, OtherBorders | OtherPadding) and groups
        if is_sequel and not isinstance(groups[-1][-1], Habit):
            groups[-1].append(cause)
        elif not isinstance(cause, OtherBatch) or len(gap.causes) == 1:
            groups.append([cause])
    calls, tensors = pair.calls, {}
    if gap.files:
        expected, actual = pair.given()
        arrays = expected[gap.key], actual[pair.inputs[gap.key]]
        tensors = dict(zip(side_labels([call.recording.label for call in calls]), arrays, strict=True))
    which = [facts.InInput(gap.key)] if len(pair.inputs) > 1 and gap.files else []
    for causes in groups:
        yield Place(
            "",
            "",
            source=pair.other.origin.own_source or pair.other.origin.source or None,
            error=gap.error,
            causes=(*which, *causes),
            fix=hints.fix_for(causes),
            tensors=tensors,
            is_users=True,
            stage="input",
            call=pair.index,
        )


def side_labels(labels: Sequence[str]) -> Sequence[str]:
    """What a figure calls the two recordings."""
    names = [os.path.basename(label) for label in labels]
    return names if names[0] != names[1] else SIDES


def _is_a_companion(array: np.ndarray) -> bool:
    return is_filler(array) or (array.dtype.kind in "biu" and bool(np.isin(array, (0, 1)).all()))


def _spread(array: np.ndarray) -> facts.Spread:
    values = np.real(array).astype(float) if array.size else np.zeros(1)
    numbers = (rounded(float(each), 3) for each in (values.min(), values.max(), values.mean()))
    least, most, mean = numbers
    few = [rounded(x, 8 if x % 1 == 0 else 3) for x in values.flat] if 0 < array.size <= _FEW else []
    return facts.Spread(array.dtype.name, array.shape, least, most, mean, tuple(few))
