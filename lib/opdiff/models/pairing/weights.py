"""Which of the original's weights a part of the file has other values for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core import dtypes
from ...worker.measure import limits, relative_error
from ...worker.models.search import layouts
from ...worker.tracing.fingerprints import fingerprint
from ..exports.probes import Arrays
from .originals import Original
from .pieces import is_fraction
from .twins import RELATED

BATCH_NORM = re.compile(r"(?i)batch_?norm")
_SAME = 1e-5  # of weights that an exporter has worked out anew, in float32
_FEWEST_LEVELS = 63  # on either side of zero, of a quantised weight with 7 bits
_CLAMPED_FROM = 1e4  # a converter to float16 may cut larger weights down to this
_MOST_BLOCKS = 4  # of a weight, as an LSTM has gates, and of weights in one constant
_BLOCKS_RELATED = 0.5  # stricter than for whole arrays, since each block may choose its counterpart
_FOLDED_ROLES = {  # by the last part of a name, in PyTorch and in Paddle
    "weight": "scale",
    "bias": "shift",
    "running_mean": "mean",
    "_mean": "mean",
    "running_var": "variance",
    "_variance": "variance",
}


class StaleWeight(NamedTuple):
    call: int
    name: str  # the original's
    error: float
    constant: str  # the file's name for its counterpart
    mended: np.ndarray | None  # what that should be, if this is certain


class Blocks(NamedTuple):
    """A weight's counterpart, which lies in a constant in blocks."""

    constant: str
    values: np.ndarray  # in the weight's order
    error: float
    mended: np.ndarray  # the constant with the weight in their place


def stale(
    original: Original, calls: Sequence[int], constants: Arrays, is_folded: bool, is_quantised: bool
) -> list[StaleWeight]:
    """The weights of these calls that no constant holds, while one of their size holds other values.

    Among several calls, an exporter may have folded a factor into a weight, so a scale is no difference.
    Where it has folded a batch norm, the biases are not looked at.
    """
    weights = {(n, name): x for n in calls for name, x in original.weights(n).items() if x.size > 1}
    may_scale = len(calls) > 1
    free, lacking = dict(constants), []
    for (call, name), weight in weights.items():
        holders = [key for key, x in constants.items() if holds(x, weight, may_scale, is_quantised)]
        free = {key: x for key, x in free.items() if key not in holders}
        if not holders and not (is_folded and weight.ndim < 2):
            lacking.append((call, name, weight))
    found, fused = [], {key: x for key, x in constants.items() if is_fraction(x)}
    for call, name, weight in lacking:
        sized = {key: x for key, x in free.items() if x.size == weight.size}
        errors = {key: distance(weight, x, is_folded) for key, x in sized.items()}
        hosts = {key: x for key, x in fused.items() if key in sized or x.size > weight.size}
        within = None if is_folded or is_quantised else _within(weight, hosts)
        if within and within.error < min(errors.values(), default=np.inf) * _BLOCKS_RELATED:
            if not holds(within.values, weight, may_scale):
                found.append(StaleWeight(call, name, within.error, within.constant, within.mended))
                fused[within.constant] = within.mended
            free.pop(within.constant, None)
        elif errors:
            key = min(errors, key=lambda each: min(errors[each], RELATED))
            is_certain = errors[key] < RELATED and not is_folded and is_fraction(free[key])
            mended = _arranged(weight, free[key]).astype(free[key].dtype) if is_certain else None
            found.append(StaleWeight(call, name, errors[key], key, mended))
            del free[key]
    return found


def _within(weight: np.ndarray, constants: Arrays) -> Blocks | None:
    """Exporters stack weights, as for both directions of an LSTM, and put its gates into another order."""
    found = []
    for key, constant in constants.items():
        if constant.size % weight.size or constant.size > _MOST_BLOCKS * weight.size:
            continue
        for count in (n for n in range(1, _MOST_BLOCKS + 1) if len(weight) % n == 0):
            blocks, rows = weight.reshape(count, -1), constant.reshape(-1, weight.size // count)
            nearest = [int(np.argmin([relative_error(block, row) for row in rows])) for block in blocks]
            values = rows[nearest].reshape(weight.shape)
            if len(set(nearest)) == count and (error := relative_error(weight, values)) < _BLOCKS_RELATED:
                mended = rows.copy()
                mended[nearest] = blocks
                found.append(Blocks(key, values, error, mended.reshape(constant.shape)))
    return min(found, key=lambda each: each.error, default=None)


def has_a_relative(weight: np.ndarray, constants: Arrays) -> bool:
    """Whether a constant, or a part of one, has something in common with the weight."""
    if any(x.size == weight.size and distance(weight, x, True) < RELATED for x in constants.values()):
        return True
    return _within(weight, {key: x for key, x in constants.items() if is_fraction(x)}) is not None


def distance(weight: np.ndarray, constant: np.ndarray, may_scale: bool) -> float:
    """The relative error of a constant of the weight's size."""
    if (may_scale and weight.ndim > 1) or not is_fraction(constant):
        return min(relative_error(fitted, own) for fitted, own in _scaled(weight, constant))
    return relative_error(_arranged(weight, constant), constant)


@np.errstate(all="ignore")
def holds(constant: np.ndarray, weight: np.ndarray, may_scale: bool, is_quantised: bool = False) -> bool:
    """Whether a constant is that weight: in any order, rounded, quantised, or as a part of a fused one."""
    if constant.size != weight.size:
        small, large = sorted((constant, weight), key=np.size)
        is_comparable = is_fraction(constant) and small.size > 1 and large.size % small.size == 0
        return is_comparable and bool(
            np.isin(small.astype(constant.dtype), large.astype(constant.dtype)).all()
        )
    if not is_fraction(constant):  # each integer is within one step of the scaled weight
        return any(np.abs(fitted - own).max() <= 1 for fitted, own in _scaled(weight, constant))
    if fingerprint(weight.astype(constant.dtype)).matches(fingerprint(constant), _SAME / 100):
        return True
    # The file may hold it in 16 bits, and widen it before it is used.
    short = [x for x in (dtypes.BFLOAT16, np.dtype("float16")) if (constant.astype(x) == constant).all()]
    kinds = [dtypes.finfo(each) for each in (constant.dtype, *short)]
    share, least = max(_SAME, *(float(x.eps) for x in kinds)), max(float(x.smallest_subnormal) for x in kinds)
    slack = share * np.abs(weight).max() + 2 * least
    top = _CLAMPED_FROM if np.float16 in short else np.inf
    expected, actual = (np.sort(dtypes.widen(x).clip(-top, top), axis=None) for x in (weight, constant))
    if is_quantised:  # the file may have turned its integers back into fractions
        levels = np.diff(np.unique(actual))
        slack = max(np.abs(weight).max() / _FEWEST_LEVELS, levels.min() if levels.size else 0.0)
    if np.abs(expected - actual).max() <= slack:
        return True
    return may_scale and any(relative_error(*pair) <= share for pair in _scaled(weight, constant))


def is_folded_rightly(original: Original, calls: Sequence[int], constants: Arrays) -> bool | None:
    """Whether the constants are a layer's with the batch norm after it. None if that cannot be told."""
    if len(calls) < 2 or not BATCH_NORM.search(original.kind(calls[-1])):
        return None
    own, norm = (_by_role(original.weights(n)) for n in calls[-2:])
    settings = original.trace.function_calls[calls[-1]].settings
    epsilon = settings.get("eps", settings.get("epsilon"))
    if epsilon is None or "scale" not in own or not {"mean", "variance"} <= norm.keys():
        return None
    factor = norm.get("scale", 1.0) / np.sqrt(norm["variance"] + epsilon)
    if len(own["scale"]) != len(factor):
        return None
    weight = own["scale"] * factor.reshape(-1, *[1] * (own["scale"].ndim - 1))
    bias = norm.get("shift", 0.0) + (own.get("shift", 0.0) - norm["mean"]) * factor
    return all(any(holds(x, each, False) for x in constants.values()) for each in (weight, bias))


def _by_role(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    ends = {name.rpartition(".")[2]: x for name, x in weights.items()}
    return {_FOLDED_ROLES[end]: x for end, x in ends.items() if end in _FOLDED_ROLES}


def _arranged(weight: np.ndarray, constant: np.ndarray) -> np.ndarray:
    layout = layouts.align(weight, constant)
    assert layout
    return layout.apply(weight)


@np.errstate(all="ignore")
def _scaled(weight: np.ndarray, constant: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The weight, fitted to the constant with a scale for each channel, and the constant in the same layout.

    A quantised constant may have a zero point too. There is one pair for each way to read the channels.
    """
    own = constant.astype(float)
    ways = [weight.reshape(own.shape)]
    if weight.ndim == 2 and weight.T.shape == own.shape:
        ways.append(weight.T)
    for way in ways:
        for axis in {0, own.ndim - 1} if own.ndim > 1 else {None}:
            others = tuple(n for n in range(own.ndim) if n != axis)
            x, offset = way.astype(float), 0.0
            if not limits.precision_of(constant.dtype):
                x, offset = x - x.mean(others, keepdims=True), own.mean(others, keepdims=True)
            scale = (x * (own - offset)).sum(others, keepdims=True) / (x * x).sum(others, keepdims=True)
            yield x * np.nan_to_num(scale) + offset, own
