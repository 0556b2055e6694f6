"""For the stage `weights`: how each side's initial weights were drawn. The frameworks' defaults differ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import count, number
from ...models.result.fixes import Fix
from ...models.result.hints import Hint
from ...worker.measure import limits
from ..pairing import ModelPair, is_close

_SHARES = np.linspace(0.02, 0.98, 25)  # at which a sample is held against a distribution
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _SHARES])
_MOST_SAMPLED = 1 << 14
_FEWEST_FOR_A_SHAPE = 64  # values. Fewer cannot tell a uniform distribution from a normal one
_MOST_NAMED = 4
_NEAR = 0.5  # relative distance. That of two draws is about 1.4


@dataclass(frozen=True)
class Distribution(Fact):
    shape: Literal["constant", "uniform", "normal", "few", "other"]
    mean: float
    deviation: float
    size: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.shape == "constant" or self.size < 2:
            return f"all {number(self.mean)}"
        is_centred = abs(self.mean) <= limits.SAME_DISTRIBUTION * self.deviation / math.sqrt(self.size)
        around = "" if is_centred else f" around {number(self.mean, 2)}"
        if self.shape == "uniform":
            return f"uniform within ±{number(self.deviation * math.sqrt(3), 2)}{around}"
        kind = "normal" if self.shape == "normal" else "spread"
        return f"{kind} with a standard deviation of {number(self.deviation, 2)}{around}"

    def is_like(self, other: "Distribution") -> bool:
        if self.size < 2:
            return True
        shapes = {self.shape, other.shape}
        if "constant" in shapes:
            return len(shapes) == 1 and math.isclose(self.mean, other.mean, rel_tol=limits.SAME_SETTING)
        allowed = limits.SAME_DISTRIBUTION / math.sqrt(self.size)
        is_as_wide = abs(math.log(self.deviation / other.deviation)) <= allowed
        is_as_centred = abs(self.mean - other.mean) <= allowed * math.hypot(self.deviation, other.deviation)
        return is_as_wide and is_as_centred and shapes != {"uniform", "normal"}


@dataclass(frozen=True)
class DrawnOtherwise(Hint):
    name: str
    distribution: Distribution
    expected: Distribution

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"{self.name} is {self.distribution.words(voice)}, "
            f"for the baseline's {self.expected.words(voice)}"
        )


@dataclass(frozen=True)
class StartFromSameWeights(Fix):
    also_initialisers: bool

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        start = "load the baseline's initial weights, since no seed makes two frameworks draw alike"
        return (
            f"{start}; to train from scratch, state the baseline's initialisers"
            if self.also_initialisers
            else start
        )


@dataclass(frozen=True)
class OtherInitialWeights(Hint):
    drawn: int  # the weights that differ
    otherwise: int  # those of them that come from another distribution

    def words(self, voice: Voice = OWN_VOICE) -> str:
        start = f"each side draws its own initial values for {count(self.drawn, 'weight')}"
        if not self.otherwise:
            return f"{start}, from the same distributions"
        return f"{start}, and for {self.otherwise} of them from another distribution"

    def fix(self) -> Fix:
        return StartFromSameWeights(bool(self.otherwise))


@dataclass(frozen=True)
class MovedByTheProgram(Hint):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "no optimizer trains these weights, "
            "and the program has moved them otherwise, as by another moving average"
        )


def are_near(model: ModelPair) -> bool:
    """Whether the weights that differ are still much like each other, which two draws never are."""
    gaps = sizes = 0.0
    for _, expected, actual in _differing(model):
        gaps, sizes = (
            gaps + float(np.square(expected - actual).sum()),
            sizes + float(np.square(expected).sum()),
        )
    return gaps < _NEAR**2 * sizes


def compared(model: ModelPair) -> list[DrawnOtherwise]:
    """The distributions of each weight that differs in the first call, whether they are alike or not."""
    return [
        DrawnOtherwise(path, described(actual), described(expected))
        for path, expected, actual in _differing(model)
    ]


def _differing(model: ModelPair) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    first = model.calls[0]
    for link in model.weights:
        expected = link.baseline.cut(first.baseline.recording[first.baseline.weights[link.baseline.path]])
        actual = link.as_baseline(first.other.recording[first.other.weights[link.other.path]])
        if expected.dtype.kind == "f" and not is_close(expected, actual):
            yield link.baseline.path, expected, actual


def hints(weights: list[DrawnOtherwise]) -> list[Hint]:
    """None unless both sides look freshly drawn. Trained weights that were not loaded are another matter."""
    sides = [each.distribution for each in weights], [each.expected for each in weights]
    for side in sides:
        drawn = sum(each.size for each in side if each.shape in ("uniform", "normal", "few"))
        if drawn <= sum(each.size for each in side if each.shape == "other"):
            return []
    unlike = [each for each in weights if not each.distribution.is_like(each.expected)]
    return [OtherInitialWeights(len(weights), len(unlike)), *unlike[:_MOST_NAMED]]


def described(weight: np.ndarray) -> Distribution:
    mean, deviation = float(weight.mean(dtype=float)), float(weight.std(dtype=float))
    if weight.size > 1 and weight.min() == weight.max():
        return Distribution("constant", mean, 0.0, weight.size)
    if weight.size < _FEWEST_FOR_A_SHAPE:
        return Distribution("few", mean, deviation, weight.size)
    sample = np.sort((weight.ravel()[:: max(1, weight.size // _MOST_SAMPLED)] - mean) / deviation)
    # Kolmogorov's distance, of which a true draw seldom has more than 2 over the root of its size.
    quantiles = {"uniform": (2 * _SHARES - 1) * math.sqrt(3), "normal": _NORMAL}
    distances = {
        name: np.abs(sample.searchsorted(x) / sample.size - _SHARES).max() for name, x in quantiles.items()
    }
    has_tails = np.abs(sample).max() > math.sqrt(3) * (1 + 3 / math.sqrt(sample.size))
    shape: Literal["uniform", "normal"] = "normal" if has_tails else "uniform"
    return Distribution(
        shape if distances[shape] < 2 / math.sqrt(sample.size) else "other", mean, deviation, weight.size
    )
