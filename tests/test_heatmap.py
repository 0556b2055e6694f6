import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from matplotlib.colors import to_rgba
from opdiff.render import planes, style
from opdiff.worker.measure import Tolerance


def panels(a, b, **options):
    figure = opdiff.compare(a, b).heatmap(**options)
    return figure, [axis for axis in figure.axes if axis.images]


def colours(axis):
    return np.asarray(axis.images[0].get_array())


def loud(axis):
    return np.argwhere((colours(axis) != to_rgba(style.CALM)).any(-1)).tolist()


def texts(axis):
    return [text.get_text() for text in axis.texts]


def test_one_bad_pixel_in_4096_squared_shows_and_is_marked():
    a = np.zeros((4096, 4096), "float32")
    b = a.copy()
    b[1234, 3001] = 0.01
    difference = panels(a, b)[1][2]
    assert loud(difference) == [[1234 // 32, 3001 // 32]]
    assert difference.lines[0].get_xydata().tolist() == [[3001, 1234]]


@pytest.mark.parametrize("shape", [(300, 7), (1, 1000), (129, 257)])
def test_each_cell_keeps_its_blocks_largest_difference(shape):
    b = np.random.default_rng(0).normal(size=shape)
    view = planes.reduce(np.zeros(shape), b, Tolerance(0, 0))
    down, across = view.block
    for (row, column), kept in np.ndenumerate(view.b):
        assert abs(kept) == abs(b[row * down :][:down, column * across :][:, :across]).max()


def test_noise_within_tolerance_looks_calm():
    a = np.random.default_rng(0).uniform(1, 2, (30, 30)).astype("float32")
    difference = panels(a, np.nextafter(a, 9))[1][2]
    assert (loud(difference), texts(difference)) == ([], ["no difference\npast the tolerance"])


def test_sides_share_a_scale_and_the_difference_is_signed():
    first, second, difference = panels(np.float32([[1, 2, 5]]), np.float32([[2, 1, 9]]))[1]
    assert colours(first)[0, 1].tolist() == colours(second)[0, 0].tolist()
    (red, _, blue, _), (other_red, _, other_blue, _) = colours(difference)[0, :2]
    assert (red > blue, other_red < other_blue, texts(difference)) == (True, True, ["1", "-1", "4"])


def test_nan_and_infinities_have_their_own_marks():
    b = np.zeros((20, 20))
    b[0, :3] = np.nan, np.inf, -np.inf
    figure, (_, second, _) = panels(np.zeros_like(b), b)
    assert len({tuple(colour) for colour in colours(second)[0, :4]}) == 4
    assert {"NaN", "+inf", "−inf"} <= {text.get_text() for text in figure.legends[0].texts}


def test_the_worst_slice_is_shown_with_an_overview():
    a = np.zeros((2, 3, 5, 5), "float32")
    b = a.copy()
    b[0, 0, 0, 0], b[1, 2, 3, 4] = 1, 2
    figure, (first, _, difference, overview) = panels(a, b, axes=("sample", "channel", "row", "column"))
    assert "sample = 1, channel = 2" in figure.get_suptitle()
    assert (first.get_ylabel(), first.get_xlabel()) == ("row", "column")
    assert (loud(difference), loud(overview)) == ([[3, 4]], [[0, 0], [1, 2]])


ARRAYS = hnp.arrays(
    st.sampled_from(["float16", "float64", "int64", "uint8", "bool", "complex64"]),
    hnp.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3),
)


@settings(max_examples=30)
@given(ARRAYS, ARRAYS)
@pytest.mark.filterwarnings("error")
def test_any_two_arrays_get_a_picture_and_a_table(a, b):
    comparison = opdiff.compare(a, b)
    assert comparison.heatmap()._repr_png_().startswith(b"\x89PNG")
    assert ("shape" in repr(comparison)) == (a.shape != b.shape)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 8, 5, 5), (2, 3)),
        ((2, 64, 7, 9), (2, 3)),
        ((64, 5, 5), (1, 2)),
        ((1, 7, 7, 64), (1, 2)),
        ((1, 24, 32, 3), (1, 2)),
        ((24, 32, 3), (0, 1)),
        ((1, 16, 4, 6, 6), (3, 4)),
        ((16, 2, 32), (0, 2)),
        ((4, 64, 1, 1), (0, 1)),
    ],
)
def test_an_image_is_drawn_height_by_width(shape, expected):
    assert planes.drawn_axes(shape, [""] * len(shape)) == expected


def test_an_error_along_the_last_row_and_column_shows_as_that():
    a = np.ones((1, 8, 5, 5), "float32")
    b = a.copy()
    b[..., -1, :] = b[..., -1] = 2
    assert loud(panels(a, b)[1][2]) == [[r, c] for r in range(5) for c in range(5) if 4 in (r, c)]


@pytest.mark.parametrize("shape", [(2, 2), (8, 5), (3, 12, 10), (2, 4, 7)])
@pytest.mark.parametrize("scale", [1, 1e-3, 3e4, 1e17])
def test_numbers_stay_inside_their_cells_and_are_spelt_alike_on_both_sides(shape, scale):
    a = np.random.default_rng(0).normal(size=shape).astype("float32") * scale
    b = a.copy()
    b[..., 0, 0] *= -1.2345
    figure, axes = panels(a, b)
    figure.draw_without_rendering()
    for axis in axes:
        for text in filter(lambda text: text.get_text(), axis.texts):
            cell = axis.transData.transform(np.add(text.get_position(), [(-0.5, 0), (0.5, 0)]))[:, 0]
            assert cell[0] <= text.get_window_extent().x0 < text.get_window_extent().x1 <= cell[1]
    assert texts(axes[0])[1:] == texts(axes[1])[1:]
    assert all(texts(axes[0])) or shape != (2, 2)


@pytest.mark.parametrize("where", ["one in the other", "one in both", "half of the other"])
def test_outliers_do_not_flatten_the_baseline(where):
    a = np.linspace(-1, 1, 400).reshape(20, 20)
    b = np.where(a < 0, 1e17, a) if where == "half of the other" else a.copy()
    b[3, 3] = 1e9
    a[3, 3] = 2e9 if where == "one in both" else a[3, 3]
    figure, (first, second, _) = panels(a, b)
    assert len(np.unique(colours(first).reshape(-1, 4), axis=0)) > 200
    assert tuple(colours(second)[3, 3]) == to_rgba(style.RED)
    assert "far above the scale" in figure.description()


def test_a_crashs_picture_shows_which_side_crashed():
    figure = opdiff.load(ROOT / "tests/fixtures/5a02fa7/crash.opdiff").heatmap()
    shown = {axis.get_title(): " ".join(texts(axis)) for axis in figure.axes}
    assert ("SIGSEGV" in shown[NEW], "SIGSEGV" in shown[TORCH]) == (True, False)


def test_a_few_values_of_very_different_sizes_are_all_on_the_scale():
    a = np.array([[1, -1], [3.8e-44, -3.8e-44]])
    assert "the scale" not in panels(a, a / 2)[0].description()
