"""Layouts and distances, with no framework."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from opdiff.worker.measure import relative_error
from opdiff.worker.models.search.layouts import align
from opdiff.worker.tracing.fingerprints import fingerprint

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)


@given(shapes, st.randoms(), st.booleans())
def test_any_order_of_axes_is_recognised_and_undone(shape, random, merged):
    array = np.random.default_rng(0).normal(size=shape)
    moved = array.transpose(random.sample(range(array.ndim), array.ndim))
    moved = moved.reshape(-1, moved.shape[-1]) if merged else moved
    for a, b in ((array, moved), (moved, array)):
        layout = align(a, b)
        assert np.array_equal(layout.apply(a), b)
        assert np.array_equal(layout.undo(b).reshape(a.shape), a)
    assert fingerprint(array).matches(fingerprint(moved), 1e-12)


def test_a_reshape_in_place_of_a_transposition_is_no_layout():
    array = np.random.default_rng(0).normal(size=(2, 5, 3))
    wrong = array.transpose(0, 2, 1).reshape(array.shape)
    assert relative_error(align(array, wrong).apply(array), wrong) > 1
