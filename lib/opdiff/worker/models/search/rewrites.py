"""Rewrites that change a tensor between two layers, and not what the model computes.

The baseline's tensor is put into the port's form. It can then be measured and replaced like any other, so a
mistake in the middle of such a rewrite is still found where it is. Each function returns the baseline's
tensor in that form, or None if the port has not made its rewrite.
"""

from __future__ import annotations

import math

import numpy as np

from ...measure import relative_error
from ...tracing.fingerprints import fingerprint
from ...tracing.trace import Layer

_SLIGHT = 1e-4  # no rewrite changes a tensor so little
_CLEARLY_CLOSER = 4  # the factor by which the next layer's output must be closer than this layer's own


def with_folded_scale(
    expected: np.ndarray, actual: np.ndarray, baseline: Layer, other: Layer
) -> np.ndarray | None:
    """For a layer whose weight is a multiple of the baseline's, and whose input makes up for that."""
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
    """For a layer that also does the work of the baseline's next layer, such as a ReLU."""
    if not expected.shape == actual.shape == following.shape:
        return None
    error = relative_error(expected, actual)
    return (
        following if error > _SLIGHT and relative_error(following, actual) < error / _CLEARLY_CLOSER else None
    )


def with_moved_concatenation(
    expected: np.ndarray, actual: np.ndarray, baseline_input: np.ndarray, other_input: np.ndarray
) -> np.ndarray | None:
    """For a layer that joins its input on to its output, where the other side leaves that to the caller.

    The last two arguments are each side's first input.
    """
    axes = [axis for axis, (a, b) in enumerate(zip(expected.shape, actual.shape)) if a != b]
    if expected.ndim != actual.ndim or len(axes) != 1:
        return None
    axis, baseline_joins = axes[0], expected.size > actual.size
    if baseline_joins:
        joined, new, given = expected, actual, baseline_input
    else:
        joined, new, given = actual, expected, other_input
    length = new.shape[axis]
    if given.shape != (*joined.shape[:axis], joined.shape[axis] - length, *joined.shape[axis + 1 :]):
        return None
    # The new part is the one beside the input. Its own values cannot tell, since they may be the mistake.
    before = (slice(None),) * axis
    leading, trailing = joined[(*before, slice(-length))], joined[(*before, slice(length, None))]
    is_appended = relative_error(given, leading) <= relative_error(given, trailing)
    end = (*before, slice(-length, None) if is_appended else slice(length))
    if baseline_joins:
        return expected[end]
    whole = np.array(actual, expected.dtype)
    whole[end] = expected
    return whole
