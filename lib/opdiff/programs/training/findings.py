"""What the stages of a training comparison work on, and what they collect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...analysis.facts import Fact
from ...core.case import Case
from ...models.result.hints import Hint
from ...models.result.survey import Stage
from ...worker.measure import limits
from ..weights import WeightLink
from .run import Backward, Key, TrainingRun


class ParameterPair(NamedTuple):
    """A parameter of the baseline's, and the other side's that stands for it or for a part of it."""

    baseline: Key
    other: Key
    link: WeightLink

    @property
    def keys(self) -> tuple[Key, Key]:
        return self.baseline, self.other


@dataclass(frozen=True, eq=False)
class TrainingObservation:
    """One cause, as seen at one parameter or, without a pair, in the whole step."""

    stage: Stage
    step: int
    hint: Hint
    pair: ParameterPair | None = None
    source: str = ""  # the other side's line
    error: float | None = None
    tensors: Sequence[np.ndarray] = ()  # the baseline's and the other side's
    details: Sequence[Hint] = ()  # which do not keep findings from being merged
    case: Case | None = None  # for a framework's function that may be at fault
    layer: str = ""  # for one without a pair


@dataclass
class TwoRuns:
    baseline: TrainingRun
    other: TrainingRun
    pairs: Sequence[ParameterPair]
    # By the baseline's model and the number of its call: whether the other side's call had the same inputs.
    same_inputs: Mapping[tuple[str, int], bool]
    has_other_model: bool  # a place was found in the weights, the mode or the model
    findings: list[TrainingObservation] = field(default_factory=list)
    remarks: list[Fact] = field(default_factory=list)
    omissions: list[Fact] = field(default_factory=list)
    uncompared: set[Stage] = field(default_factory=set)  # the stages that those omissions are in
    # By the baseline's model, if its gradients could be set side by side: each call's error, if any.
    gradient_errors: dict[str, dict[int, float]] = field(default_factory=dict)

    @property
    def runs(self) -> tuple[TrainingRun, TrainingRun]:
        return self.baseline, self.other

    def has_same_inputs(self, backward: Backward) -> bool:
        """For a pass of the baseline's: whether each model call that it went through had the same inputs."""
        return bool(backward.outputs) and all(self.same_inputs.get(each[:2]) for each in backward.outputs)

    def has_same_outputs(self, position: int) -> bool:
        """Whether the losses of those passes were computed from the same outputs, but for rounding."""
        first, second = (run.backwards[position].outputs for run in self.runs)
        if not first or [each.value.size for each in first] != [each.value.size for each in second]:
            return False
        for a, b in zip(first, second, strict=True):
            expected, actual = self.baseline.values(a.value).ravel(), self.other.values(b.value).ravel()
            slack = limits.lost_digits(limits.narrowest([a.value.dtype, b.value.dtype]))
            if not np.allclose(
                expected, actual, 0, slack * np.abs(expected).max(initial=0, where=np.isfinite(expected))
            ):
                return False
        return True

    def backward_pairs(self) -> Iterator[tuple[Backward, Backward]]:
        """The backward passes in order, as far as both sides go."""
        return zip(self.baseline.backwards, self.other.backwards, strict=False)
