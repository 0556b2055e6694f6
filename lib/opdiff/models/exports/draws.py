"""Steps that draw random numbers. Each route has a generator of its own, so the baseline's draw is shared."""

import math
import re

import numpy as np

_DRAWS = re.compile(
    r"(?<![a-z])rand|gaussian(_random)?$|uniform|bernoulli|multinomial|normal_?$", re.IGNORECASE
)
_UNLIKELY = 3.3  # Kolmogorov and Smirnov's statistic, which one distribution passes once in a billion times


def is_drawn(kind: str) -> bool:
    """Whether a function or an operator of this name draws random numbers."""
    return bool(_DRAWS.search(kind))


def have_one_distribution(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Whether two samples of one size could come from the same distribution."""
    samples = [np.sort(x.real.astype(float), axis=None) for x in (expected, actual)]
    points = np.concatenate(samples)
    first, second = (np.searchsorted(sample, points, "right") for sample in samples)
    return np.abs(first - second).max(initial=0) <= _UNLIKELY * math.sqrt(2 * expected.size)
