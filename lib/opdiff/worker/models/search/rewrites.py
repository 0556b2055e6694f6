"""Rewrites that change a tensor between two layers, and not what the model computes.

The baseline's tensor is put into the port's form. It can then be measured and replaced like any other, so a
mistake in the middle of such a rewrite is still found where it is.
"""

from __future__ import annotations

import math

import numpy as np

from ...measure import relative_error
from ...tracing.fingerprints import fingerprint
from ...tracing.trace import Layer

_SLIGHT = 1e-4  # no rewrite changes a tensor so little


def with_folded_scale(
    expected: np.ndarray, actual: np.ndarray, baseline: Layer, other: Layer
) -> np.ndarray | None:
    """A layer's input, where its weight is a multiple of the baseline's, and the input makes up for it."""
    weights = baseline.weights.get("weight"), other.weights.get("weight")
    factor = weights[0] and weights[1] and weights[0].fingerprint.factor_to(weights[1].fingerprint)
    if not factor or math.isclose(factor, 1, rel_tol=_SLIGHT) or expected.dtype.kind != "f":
        return None
    norms = fingerprint(expected).norm, fingerprint(actual).norm
    if not all(norms):
        return None
    ratio = norms[1] / norms[0]
    return expected / factor if abs(math.log(ratio * factor)) < abs(math.log(ratio)) / 2 else None


def with_next_layer_fused(
    expected: np.ndarray, actual: np.ndarray, following: np.ndarray
) -> np.ndarray | None:
    """A layer's output, where it also does the work of the baseline's next layer, such as a ReLU."""
    if not expected.shape == actual.shape == following.shape:
        return None
    error = relative_error(expected, actual)
    return following if error > _SLIGHT and relative_error(following, actual) < error / 4 else None


def with_moved_concatenation(
    expected: np.ndarray, actual: np.ndarray, our_input: tuple, their_input: tuple
) -> np.ndarray | None:
    """A layer's output, where one side joins its input on to it and the other leaves that to the caller.

    The last two are the shapes of each side's first input.
    """
    axes = [axis for axis, (a, b) in enumerate(zip(expected.shape, actual.shape)) if a != b]
    if expected.ndim != actual.ndim or len(axes) != 1:
        return None
    axis, is_ours = axes[0], expected.size > actual.size
    joined, new, given = (expected, actual, our_input) if is_ours else (actual, expected, their_input)
    length = new.shape[axis]
    if tuple(given) != (*joined.shape[:axis], joined.shape[axis] - length, *joined.shape[axis + 1 :]):
        return None
    ends = [(*[slice(None)] * axis, part) for part in (slice(-length, None), slice(length))]
    end = min(ends, key=lambda each: relative_error(new, joined[each]))
    if is_ours:
        return expected[end]
    whole = np.array(actual, expected.dtype)
    whole[end] = expected
    return whole
