"""The one measure of rounding, on arrays whose answers follow from arithmetic."""

import numpy as np
import opdiff
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opdiff.worker import measure
from opdiff.worker.measure import Reruns, Tolerance, relative_error, typical_size

EXACT = np.random.default_rng(0).normal(size=1000)
RELATIVE = Tolerance.of("float32", atol=0.0)
FLOAT32 = ("float32", "float32")


def noisy(exact, error, seed):
    return (exact + error * np.random.default_rng(seed).normal(size=exact.shape)).astype("float32")


def judged(expected, actual, exact=None, moved=None, **evidence):
    """`moved` is how far any nudge moves each element."""
    reruns = Reruns(FLOAT32, lambda: exact, lambda side, size: [] if moved is None else [moved], **evidence)
    return measure.judge(expected, actual, RELATIVE, reruns)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("with_float64", [True, False])
def test_the_answer_does_not_depend_on_the_scale(scale, with_float64):
    exact = EXACT * scale
    for factor, kind in ((1, "rounding"), (1.001, "value")):
        sides = noisy(exact, 3e-7 * scale, 1), noisy(exact * factor, 3e-7 * scale, 2)
        assert judged(*sides, (exact, exact * factor) if with_float64 else None).kind == kind


@given(st.sampled_from([-1e4, -1e9, 1e12, -3e38]), st.integers(1, 5000), st.booleans(), st.booleans())
def test_large_values_beside_them_excuse_nothing(large, count, with_float64, are_distinct):
    beside = np.full(count, large) + are_distinct * np.arange(count) / count
    exact = np.append(EXACT[:20], beside), np.append(EXACT[:20] * 1.01, beside)
    expected, actual = (x.astype("float32") for x in exact)
    assert judged(expected, actual, exact if with_float64 else None).kind == "value"
    assert judged(expected, actual, (exact[0], exact[0])).kind == "unstable"
    assert relative_error(expected, actual) == pytest.approx(0.01, rel=1e-3)
    assert typical_size(exact[0]) == np.median(np.abs(EXACT[:20]))


def test_one_value_that_has_cancelled_by_chance_is_no_group_of_its_own():
    values = np.append(EXACT * 1e6, 1e-3)
    assert typical_size(values) == np.median(np.abs(values))


def test_a_nudge_must_move_the_very_elements_that_differ():
    expected = EXACT.astype("float32")
    actual, here, elsewhere = expected.copy(), np.zeros(1000), np.ones(1000)
    actual[7] += 0.01
    here[7], elsewhere[7] = 0.01, 0
    assert [judged(expected, actual, moved=x).kind for x in (here, elsewhere)] == ["rounding", "value"]


def test_a_side_that_has_lost_half_of_its_digits_is_named_whatever_a_nudge_does():
    answer = judged(noisy(EXACT, 1e-7, 1), noisy(EXACT, 1e-2, 2), (EXACT, EXACT), np.ones(1000))
    assert (answer.kind, answer.off) == ("unstable", (1,))


def test_integers_are_exact():
    large = np.array([2**40, 3])
    answer = measure.judge(
        large, large + np.array([1, 0]), Tolerance(0, 0), Reruns(FLOAT32, nudged=lambda *_: [large])
    )
    assert answer.kind == "value"


def test_a_nan_agrees_only_with_a_nan():
    assert relative_error(np.array([np.nan, 1]), np.array([np.nan, 1])) == 0
    assert relative_error(np.array([2.0, 1]), np.array([np.nan, 1])) == np.inf
    assert judged(np.float32([2, 1]), np.float32([np.nan, 1]), moved=np.full(2, np.inf)).kind == "value"


@given(st.integers(1, 9000), st.sampled_from([0, 1e-6, 1e-5, 1e-3]), st.sampled_from([1e-6, 1, 1e3]))
def test_without_reruns_every_way_in_gives_the_answer_of_the_tolerance(size, error, scale):
    a = (np.resize(EXACT, size) * scale).astype("float32")
    b = noisy(a, error * scale, size)
    x, y = a.astype(float), b.astype(float)
    agrees = bool(np.all(np.abs(x - y) <= 1e-5 + 1.3e-6 * np.minimum(np.abs(x), np.abs(y))))
    assert (measure.judge(a, b, Tolerance.of(a.dtype)).kind == "agree") == agrees
    assert (opdiff.compare(a, b).verdict == "agree") == agrees


def test_the_first_array_to_part_is_found_behind_a_mask():
    rows = {name: np.append(EXACT, -1e9).astype("float32") for name in "abc"}
    spoilt = {name: np.append(EXACT * (1 if name == "a" else 1.1), -1e9).astype("float32") for name in rows}
    assert opdiff.compare(rows, spoilt).first == "b"
