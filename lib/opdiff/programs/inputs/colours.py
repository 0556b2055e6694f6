"""Fit a straight line from each channel of one input to each of the other's, and say what they mean."""

import itertools
from typing import NamedTuple

import numpy as np

from ...analysis.facts.base import rounded
from .facts import (
    EachFeatureScaled,
    InputChange,
    Normalisation,
    OtherNormalisation,
    OtherScale,
    ScaleAndOffset,
    SwappedChannels,
)

EXACT = 1e-5  # of the values' size: what float32 leaves of a line's residue
_SAME_NUMBER = 2e-4  # relative, between two fitted numbers
_ROUGHLY = 0.1  # the same, where the pictures differ in their detail too
_MOST_SAMPLES = 1 << 16
_MOST_FEATURES_SHOWN = 4
_LEAST_SAMPLES = 4  # any two points lie on a line
_PIXELS = 255

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_USUAL = (
    Normalisation(*_IMAGENET),
    Normalisation((0.0,), (1.0,)),
    Normalisation((0.5,), (0.5,)),
    Normalisation((0.0,), (1.0,), divides=False),
    Normalisation(*_CLIP),
    Normalisation(_IMAGENET[0], (1.0,)),
    Normalisation((0.0,), _IMAGENET[1]),
    Normalisation(_IMAGENET[0][::-1], _IMAGENET[1][::-1]),
    Normalisation(*_IMAGENET, divides=False),
    Normalisation((0.5,), (0.5,), divides=False),
)


class Lines(NamedTuple):
    """The other's channel c is `scales[c]` times the baseline's channel `order[c]`, plus `offsets[c]`."""

    order: tuple[int, ...]
    scales: np.ndarray
    offsets: np.ndarray
    correlation: float  # the least over the channels
    is_exact: bool
    ranges: np.ndarray  # the least and the largest value of each of the baseline's channels

    def apply(self, channels: np.ndarray) -> np.ndarray:
        """To the baseline's values, with the channels along the first axis."""
        along = (-1,) + (1,) * (channels.ndim - 1)
        return channels[list(self.order)] * self.scales.reshape(along) + self.offsets.reshape(along)


def is_same(expected: np.ndarray, actual: np.ndarray) -> bool:
    if expected.shape != actual.shape:
        return False
    return bool(np.abs(expected - actual).max(initial=0) <= EXACT * np.abs(expected).max(initial=0))


def fit(expected: np.ndarray, actual: np.ndarray, may_swap: bool = True) -> Lines:
    """Both have the channels along the first axis, and the same shape."""
    whole, count = expected.reshape(len(expected), -1), len(expected)
    stride = whole.shape[1] // _MOST_SAMPLES | 1
    a, b = whole[:, ::stride], actual.reshape(count, -1)[:, ::stride]
    centred_a, centred_b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    spread_a, spread_b = (np.sqrt((x**2).sum(1)) for x in (centred_a, centred_b))
    order = tuple(range(count))
    if may_swap:
        together = np.nan_to_num(centred_b @ centred_a.T / np.outer(spread_b, spread_a), nan=0.0)
        # The channels of a grey picture are alike, and then they count as in order.
        orders = itertools.permutations(range(count))
        order = max(orders, key=lambda each: round(float(np.abs(together[range(count), each]).sum()), 9))
    taken = list(order)
    products = (centred_a[taken] * centred_b).sum(1)
    is_flat = (spread_a[taken] == 0) & (spread_b == 0)
    scales = np.where(is_flat, 1.0, np.nan_to_num(products / spread_a[taken] ** 2))
    offsets = b.mean(1) - scales * a[taken].mean(1)
    correlations = np.where(is_flat, 1.0, np.nan_to_num(products / (spread_a[taken] * spread_b)))
    lines = Lines(
        order, scales, offsets, float(correlations.min()), False, np.stack([whole.min(1), whole.max(1)])
    )
    is_telling = a.shape[1] >= _LEAST_SAMPLES and not is_flat.all() and scales.all()
    return lines._replace(is_exact=bool(is_telling) and is_same(actual, lines.apply(expected)))


def explain(lines: Lines) -> tuple[InputChange, ...]:
    """The plainest changes that give these lines. Empty if they leave the values as they are."""
    order, scales, offsets = list(lines.order), lines.scales, lines.offsets
    is_swapped = order != sorted(order)
    slack = _SAME_NUMBER if lines.is_exact else _ROUGHLY
    size = np.abs(scales) * np.abs(lines.ranges).max(0)[order]
    is_offset = bool((np.abs(offsets) > slack * size).any())
    factor = float(np.exp(np.log(np.abs(scales)).mean()))
    if not lines.is_exact:  # the means and the spreads of two resized pictures only say this much
        factor = next((x for x in (1, _PIXELS, 1 / _PIXELS) if abs(np.log(factor / x)) < slack * 2), factor)
    is_scaled = abs(factor - 1) > slack
    is_one_scale = np.allclose(scales, factor, slack, 0)

    if not is_offset and is_one_scale:
        return _swap_and_scale(lines, factor if is_scaled else 1, before_normalising=False)
    if (is_swapped or _is_of_pixels(factor)) and _is_normalised_alike(
        lines, factor if is_scaled else 1, slack
    ):
        return _swap_and_scale(lines, factor if is_scaled else 1, before_normalising=True)
    swap = (SwappedChannels(lines.order),) if is_swapped else ()
    for expected, actual in itertools.product(_USUAL, _USUAL):
        if expected != actual and _fits(lines, expected, actual, slack, size):
            return (*swap, OtherNormalisation(actual, expected))
    digits = 4 if lines.is_exact else 2
    shown = np.where(np.abs(offsets) > slack * size, offsets, 0)
    times, plus = (tuple(rounded(float(x), digits) for x in each) for each in (scales, shown))
    return (*swap, ScaleAndOffset(times, plus, is_rough=not lines.is_exact))


def gross(lines: Lines, expected: np.ndarray, actual: np.ndarray) -> tuple[Lines, tuple[InputChange, ...]]:
    """For pictures that are mostly fine detail, whose spread a filter changes several times over.

    Only the order of the channels and a factor of 255 can be told then. Also gives the lines of those.
    """
    ratio = actual.std() / expected.std()
    factor = min((1, _PIXELS, 1 / _PIXELS), key=lambda each: abs(np.log(ratio / each)))
    believed = lines._replace(scales=np.full(len(actual), float(factor)), offsets=np.zeros(len(actual)))
    return believed, _swap_and_scale(believed, factor, before_normalising=False)


def of_features(expected: np.ndarray, actual: np.ndarray) -> tuple[InputChange, ...]:
    """For arrays that are no pictures: one line for all values, or one for each index of an axis."""
    lines = fit(expected.reshape(1, -1), actual.reshape(1, -1), may_swap=False)
    if lines.is_exact:
        scale, offset = float(lines.scales[0]), float(lines.offsets[0])
        scale = 1 / _plain(1 / scale) if 0 < scale < 1 and _plain(1 / scale).is_integer() else _plain(scale)
        offset = rounded(offset, 4) if abs(offset) > _SAME_NUMBER * np.abs(actual).max() else 0
        return (OtherScale(scale) if scale > 0 and not offset else ScaleAndOffset((scale,), (offset,)),)
    for axis in dict.fromkeys([actual.ndim - 1, 1] if actual.ndim > 1 else []):
        count = actual.shape[axis]
        lines = fit(
            np.moveaxis(expected, axis, 0), np.moveaxis(actual, axis, 0), count <= _MOST_FEATURES_SHOWN
        )
        if lines.is_exact and count > _MOST_FEATURES_SHOWN:
            return (EachFeatureScaled(count),)
        if lines.is_exact:
            return explain(lines)
    return ()


def _swap_and_scale(lines: Lines, factor: float, before_normalising: bool) -> tuple[InputChange, ...]:
    is_swapped = list(lines.order) != sorted(lines.order)
    swap = [SwappedChannels(lines.order, before_normalising)] if is_swapped else []
    times = _plain(max(factor, 1 / factor))
    return (
        *swap,
        *([OtherScale(times if factor > 1 else 1 / times, before_normalising)] if factor != 1 else []),
    )


def _plain(factor: float) -> float:
    """A whole number such as 32768 if it is one, and else the digits that a fit can tell."""
    return float(round(factor)) if abs(factor - round(factor)) < EXACT * abs(factor) else rounded(factor, 4)


def _is_of_pixels(factor: float) -> bool:
    """Any scale and offset could be told as a factor before some normalisation. This one has a reason."""
    return abs(max(factor, 1 / factor) / _PIXELS - 1) < _SAME_NUMBER


def _is_normalised_alike(lines: Lines, factor: float, slack: float) -> bool:
    """Whether both sides subtract the same means and divide by the same spreads, after that factor and swap.

    Then the scales along each cycle of the swap multiply to a power of the factor, and each channel has a
    value for black that both sides share, and that no pixel lies below.
    """
    count, order = len(lines.order), list(lines.order)
    if (lines.scales <= 0).any():
        return False
    for channel in range(count):
        cycle = [channel]
        while order[cycle[-1]] != channel:
            cycle.append(order[cycle[-1]])
        if abs(np.prod(lines.scales[cycle] / factor) - 1) > slack:
            return False
    system = np.eye(count) - lines.scales[:, None] * np.eye(count)[order]
    black = np.linalg.lstsq(system, lines.offsets, rcond=slack)[0]
    size = np.abs(lines.ranges).max()
    is_solved = np.abs(system @ black - lines.offsets).max() <= slack * size * max(1.0, factor)
    return bool(is_solved and (factor == 1 or (black <= lines.ranges[0] + slack * size).all()))


def _fits(
    lines: Lines, expected: Normalisation, actual: Normalisation, slack: float, size: np.ndarray
) -> bool:
    """Whether the two give these lines, with the baseline's values in the range that its pixels can reach."""
    count, order = len(lines.order), list(lines.order)
    if any(len(each) not in (1, count) for x in (expected, actual) for each in (x.mean, x.std)):
        return False
    (step_a, black_a), (step_b, black_b) = (_of_pixels(each, count) for each in (expected, actual))
    scales = step_b / step_a[order]
    offsets = black_b - scales * black_a[order]
    pixels = (lines.ranges - black_a) / step_a
    is_in_range = pixels.min() > -1 and 1 + _ROUGHLY < pixels.max() < _PIXELS + 1
    is_close = (
        np.allclose(lines.scales, scales, slack, 0)
        and (np.abs(lines.offsets - offsets) <= slack * size).all()
    )
    return bool(is_in_range and is_close)


def _of_pixels(normalisation: Normalisation, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each channel: what one level of a pixel adds, and what black becomes."""
    mean, std = (np.broadcast_to(each, count) for each in (normalisation.mean, normalisation.std))
    return 1 / (std * (_PIXELS if normalisation.divides else 1)), -mean / std
