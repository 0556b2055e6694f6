"""What happened to an input. Each pair is prepared here from one photo, so the answer is known."""

import numpy as np
import pytest
from matplotlib import cbook
from opdiff.programs import inputs
from opdiff.programs.inputs import facts
from PIL import Image, ImageOps

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
BILINEAR, NEAREST, BICUBIC = Image.BILINEAR, Image.NEAREST, Image.BICUBIC


@pytest.fixture(scope="module", params=["portrait", "noise"])
def photo(request):
    if request.param == "noise":
        return np.random.default_rng(0).integers(0, 256, (96, 120, 3), dtype="uint8")
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.array(Image.open(file).resize((240, 192), BICUBIC))


def prepared(pixels, mean=MEAN, std=STD, divisor=255):
    return np.ascontiguousarray(((pixels / divisor - mean) / std).transpose(2, 0, 1)[None], "float32")


def resized(pixels, size, filter=BILINEAR):
    return np.array(Image.fromarray(pixels).resize(size, filter))


def kinds(changes):
    return [type(each) for each in changes]


def test_channels_and_scales(photo):
    good, swapped = prepared(photo), facts.SwappedChannels((2, 1, 0), before_normalising=True)
    too_large = facts.OtherScale(255, before_normalising=True)
    assert inputs.explain(good, prepared(photo[..., ::-1])) == (swapped,)
    assert inputs.explain(good, good[:, ::-1]) == (facts.SwappedChannels((2, 1, 0)),)
    assert inputs.explain(good, prepared(photo[..., [1, 2, 0]])) == (facts.SwappedChannels((1, 2, 0), True),)
    assert inputs.explain(good, prepared(photo, divisor=1)) == (too_large,)
    assert inputs.explain(good, prepared(photo[..., ::-1], divisor=1)) == (swapped, too_large)
    assert inputs.explain(prepared(photo, divisor=1), good) == (facts.OtherScale(1 / 255, True),)
    assert inputs.explain(prepared(photo, 0, 1), prepared(photo, 0, 1, 1)) == (facts.OtherScale(255),)


def test_another_normalisation(photo):
    (change,) = inputs.explain(prepared(photo), prepared(photo, 0.5, 0.5))
    assert (change.actual.mean, change.expected.std) == ((0.5,), tuple(STD))
    (change,) = inputs.explain(prepared(photo), prepared(photo, 0, 1))
    assert change.actual.words() == "pixel / 255"
    (change,) = inputs.explain(prepared(photo, 0, 1), prepared(photo, [0.1, 0.2, 0.3], [0.5, 0.25, 0.2]))
    assert (change.scales, change.offsets) == ((2, 4, 5), (-0.2, -0.8, -1.5))


def test_each_picture_normalised_by_its_own_statistics(photo):
    batch = np.concatenate([prepared(photo), prepared(photo[::-1] // 3)])
    centred, spread = batch - batch.mean((2, 3), keepdims=True), batch.std((2, 3), keepdims=True)
    assert inputs.explain(centred / spread, centred / spread**2) == (facts.EachSampleScaled(),)


def test_layouts_and_flips(photo):
    good, square = prepared(photo), prepared(photo[:64, :64])
    (change,) = inputs.explain(good, good.transpose(0, 2, 3, 1))
    assert change.moves_channels and "last" in change.words()
    assert kinds(inputs.explain(good, good.transpose(0, 2, 3, 1).reshape(good.shape))) == [
        facts.ReshapedForTransposed
    ]
    assert inputs.explain(square, square.swapaxes(2, 3)) == (facts.Turned(True, False, False),)
    assert inputs.explain(good, good[..., ::-1]) == (facts.Turned(False, False, True),)
    assert inputs.explain(good, good[..., ::-1, :]) == (facts.Turned(False, True, False),)
    assert inputs.explain(good, np.rot90(good, 1, (2, 3)))[0].words().endswith("90° anticlockwise")
    both = inputs.explain(good, prepared(photo[:, ::-1, ::-1]))
    assert kinds(both) == [facts.Turned, facts.SwappedChannels]


def test_crops_and_padding(photo):
    good = prepared(photo[8:72, 16:80])
    assert inputs.explain(good, prepared(photo[11:75, 9:73])) == (
        facts.OtherCrop((64, 64), (64, 64), (3, -7)),
    )
    assert inputs.explain(good, prepared(photo[16:64, 24:72])) == (
        facts.OtherCrop((48, 48), (64, 64), (8, 8)),
    )
    found = inputs.explain(good, prepared(photo[9:73, 16:80, ::-1], divisor=1))
    assert kinds(found) == [facts.SwappedChannels, facts.OtherScale, facts.OtherCrop]
    (change,) = inputs.explain(good, np.pad(good, [(0, 0), (0, 0), (0, 6), (2, 3)]))
    assert (change.actual, change.expected, set(change.values[0])) == ((0, 6, 2, 3), (0, 0, 0, 0), {0})
    framed = [prepared(np.pad(photo, [(8, 8), (0, 0), (0, 0)], constant_values=x), 0, 1, 1) for x in (114, 0)]
    assert inputs.explain(*framed)[0].values == ((0, 0, 0), (114, 114, 114))


@pytest.mark.parametrize(
    ("filter", "look"), [(NEAREST, "sharper"), (BICUBIC, "sharper"), (Image.BOX, "sharper")]
)
def test_another_resize_filter(photo, filter, look):
    good, other = (resized(photo, (56, 56), each) for each in (BILINEAR, filter))
    assert inputs.explain(prepared(good), prepared(other)) == (facts.OtherDetail(look),)
    assert inputs.explain(prepared(other), prepared(good)) == (facts.OtherDetail("smoother"),)
    assert kinds(inputs.explain(prepared(good), prepared(other[..., ::-1]))) == [
        facts.SwappedChannels,
        facts.OtherDetail,
    ]
    assert kinds(inputs.explain(prepared(good), prepared(other, divisor=1))) == [
        facts.OtherScale,
        facts.OtherDetail,
    ]


def test_another_size_a_centre_crop_and_a_letterbox(photo):
    good = prepared(resized(photo, (64, 64)))
    assert inputs.explain(good, prepared(resized(photo, (80, 80)))) == (facts.OtherSize((80, 80), (64, 64)),)
    (zoom,) = inputs.explain(good, prepared(resized(photo, (80, 80))[8:72, 8:72]))
    assert zoom == facts.OtherZoom((0.8, 0.8), is_cropped=True)
    boxed = np.array(ImageOps.pad(Image.fromarray(photo), (64, 64), BILINEAR, (114, 114, 114)))
    assert kinds(inputs.explain(good, prepared(boxed))) == [facts.OtherSize, facts.OtherBorders]


def test_other_colours_are_not_taken_for_a_filter_or_a_swap(photo):
    grey = np.array(Image.fromarray(photo).convert("L").convert("RGB"))
    assert inputs.explain(prepared(photo), prepared(grey)) == (facts.OtherColours("other"),)
    if photo.shape[0] > 100:  # noise has nothing but detail
        assert inputs.explain(prepared(photo), prepared(255 * (photo / 255) ** 2.2)) == (
            facts.OtherColours(""),
        )


def test_unrelated_data_gets_no_story(photo):
    generator = np.random.default_rng(1)
    assert inputs.explain(prepared(photo[:48, :48]), prepared(photo[-48:, -48:])) == ()
    for shape in [(1, 3, 8, 8), (4, 1, 28, 28), (8, 6), (2, 5, 16), (3,), (2, 2), (16, 3, 4, 4)]:
        for _ in range(10):
            assert inputs.explain(*generator.normal(size=(2, *shape)).astype("float32")) == (), shape
    for shape, most in [((8,), 3), ((1, 12), 1000), ((4, 16), 50), ((32,), 10), ((2, 3), 5)]:
        for _ in range(30):
            assert inputs.explain(*generator.integers(0, most, (2, *shape))) == (), shape


def test_arrays_that_are_no_pictures():
    table = np.random.default_rng(0).normal(3, 2, (20, 6)).astype("float32")
    assert inputs.explain(table, table * 2) == (facts.OtherScale(2),)
    assert inputs.explain(table, (table - table.mean(0)) / table.std(0)) == (facts.EachFeatureScaled(6),)
    assert inputs.explain(table, table.T)[0].axes == (1, 0)
    assert inputs.explain(table, table[:, ::-1]) == (facts.Reversed(1),)
    assert inputs.explain(table, table[:5]) == (facts.OtherBatch(5, 20),)
    assert inputs.explain(table, table[:, [0, 2, 1, 3, 4, 5]]) == (facts.OtherColumns((0, 2, 1, 3, 4, 5)),)
    assert inputs.explain(table > 3, table <= 3) == (facts.Inverted(),)
    assert inputs.explain(table, table * 32768)[0].advice() == "divide it by 32768"
    sound = table.reshape(1, -1)
    assert inputs.explain(sound, sound[:, :100]) == (facts.Truncated(100, 120, "end", 1),)
    assert inputs.explain(sound, np.pad(sound, [(0, 0), (0, 8)]))[0].actual == facts.Padding(128, "end", 0)


IDS = [101, 7592, 2088, 2003, 1037, 3231, 1997, 2023, 102]


@pytest.mark.parametrize(
    ("actual", "change"),
    [
        (IDS[1:-1], facts.OtherEnds(((101,), (102,)), ((), ()))),
        (IDS[1:], facts.OtherEnds(((101,), ()), ((), ()))),
        (IDS[:-1], facts.OtherEnds(((), (102,)), ((), ()))),
        ([5, *IDS[:-1]], facts.OtherEnds(((), (102,)), ((5,), ()))),
        ([101, *IDS], facts.OtherEnds(((), ()), ((101,), ()))),
        (IDS[:5], facts.Truncated(5, 9)),
        ([*IDS[:4], 102], facts.Truncated(5, 9)),
        (IDS[-5:], facts.Truncated(5, 9, "start")),
        ([x + 1 for x in IDS], facts.OtherIds(1)),
        ([*IDS, 0, 0, 0], facts.OtherPadding(facts.Padding(12, "end", 0), facts.Padding(9))),
        ([1, 1, *IDS], facts.OtherPadding(facts.Padding(11, "start", 1), facts.Padding(9))),
        ([*IDS[:2], 100, *IDS[3:]], facts.OtherTokens(2, (100,), (2088,))),
    ],
)
def test_token_ids(actual, change):
    assert inputs.explain(np.array([IDS]), np.array([actual], "int32")) == (change,)


def test_a_batch_that_is_padded_on_the_other_side():
    right, left = np.array([IDS, [*IDS[:6], 0, 0, 0]]), np.array([IDS, [0, 0, 0, *IDS[:6]]])
    assert inputs.explain(right, left) == (
        facts.OtherPadding(facts.Padding(9, "start", 0), facts.Padding(9, "end", 0)),
    )
