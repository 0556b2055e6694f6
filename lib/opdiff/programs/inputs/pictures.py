"""Find the flip, the crop, the padding or the resizing that lays one picture over another."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...analysis.facts.base import rounded
from . import colours
from .facts import (
    EachSampleScaled,
    InputChange,
    OtherBorders,
    OtherColours,
    OtherCrop,
    OtherDetail,
    OtherLayout,
    OtherSize,
    OtherZoom,
    ReshapedForTransposed,
    SwappedChannels,
    Turned,
)

Changes = tuple[InputChange, ...]

_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 4  # pixels
_LEAST_OVERLAP = 0.2  # of the smaller picture
_COARSE = 48  # pixels a side, at which two pictures are held against each other without their fine detail
_BLUR = 1.5  # pixels of that
_ALIKE = 0.95  # the correlation from which two coarse pictures show the same
_ALIKE_IN_DETAIL = 0.25  # or that of the differences between neighbours, which no two photos share by chance
_SIGMAS = 6  # by which it must also stand out from chance
_ZOOMS = np.arange(0.5, 1.001, 0.025)
_CLEARLY_BETTER = 4  # times less of a residue, for a zoom to be believed
_LEFT_BY_BLUR = 0.2  # of the variance of fine detail. White noise keeps 0.04, and a photo over 0.7
_GREY = 0.2  # the residue that other weights of the colours may leave
_SHARPER = 1.03  # the ratio of fine detail from which one picture is called sharper


class Batch(NamedTuple):
    """An input that can be read as pictures."""

    pixels: np.ndarray  # [channel, sample, row, column]
    shape: tuple[int, ...]  # as it was given
    has_channels_last: bool

    @classmethod
    def of(cls, array: np.ndarray) -> "Batch | None":
        batch = array[None] if array.ndim == 3 else array
        if batch.ndim != 4 or array.dtype == bool:
            return None
        # One matrix in a batch of one is more often a sequence than a grey picture.
        first = _CHANNELS if array.ndim == 4 else _CHANNELS[1:]
        if batch.shape[1] in first and min(batch.shape[2:]) >= _LEAST_SIDE:
            return cls(np.moveaxis(batch, 1, 0).astype(float), array.shape, False)
        if batch.shape[3] in _CHANNELS and min(batch.shape[1:3]) >= _LEAST_SIDE:
            return cls(np.moveaxis(batch, 3, 0).astype(float), array.shape, True)
        return None


def explain(expected: Batch, actual: Batch) -> Changes:
    a, b = expected.pixels, actual.pixels
    if a.shape[:2] != b.shape[:2]:
        return ()
    layout: Changes = ()
    if expected.has_channels_last != actual.has_channels_last:
        axes = (0, 2, 3, 1) if actual.has_channels_last else (0, 3, 1, 2)
        layout = (OtherLayout(actual.shape, expected.shape, axes, moves_channels=True),)
    for change, first, second in _views(a, b):
        if (found := _whole(first, second)) is not None:
            return (*layout, *change, *found)
    # The searches below are slow, and a flip is the only turn that often comes with a crop or a resize.
    views = list(itertools.islice(_views(a, b), 2))
    for search in (_overlapping, _resized):
        for change, first, second in views:
            if (found := search(first, second)) is not None:
                return (*layout, *change, *found)
    return ()


def _views(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[Changes, np.ndarray, np.ndarray]]:
    """The pictures with each way of turning or scrambling undone, the likeliest first."""
    for is_transposed, rows, columns in itertools.product((False, True), repeat=3):
        back = (b.swapaxes(2, 3) if is_transposed else b)[..., :: -1 if rows else 1, :: -1 if columns else 1]
        yield (Turned(is_transposed, rows, columns),) if is_transposed or rows or columns else (), a, back
    if a.shape == b.shape and len(a) > 1:
        yield (ReshapedForTransposed(),), a, _unscrambled(b)
        yield (ReshapedForTransposed(),), _unscrambled(a), b
        yield (ReshapedForTransposed(),), a, _scrambled(b)


def _unscrambled(pixels: np.ndarray) -> np.ndarray:
    """Of pictures with the channels last that were reshaped to have them first."""
    return np.moveaxis(pixels.swapaxes(0, 1).reshape(*pixels.shape[1:], len(pixels)), 3, 0)


def _scrambled(pixels: np.ndarray) -> np.ndarray:
    return np.moveaxis(pixels, 0, 3).reshape(pixels.shape[1], len(pixels), *pixels.shape[2:]).swapaxes(0, 1)


def _whole(a: np.ndarray, b: np.ndarray) -> Changes | None:
    """None if the two do not match pixel by pixel."""
    if a.shape != b.shape:
        return None
    lines = colours.fit(a, b)
    if lines.is_exact:
        return colours.explain(lines)
    first = colours.fit(a[:, 0], b[:, 0])
    others = (colours.fit(a[:, n], b[:, n]) for n in range(1, a.shape[1]))
    if not first.is_exact or not all(each.is_exact and each.order == first.order for each in others):
        return None
    is_swapped = list(first.order) != sorted(first.order)
    return (*([SwappedChannels(first.order)] if is_swapped else []), EachSampleScaled())


def _overlapping(a: np.ndarray, b: np.ndarray) -> Changes | None:
    """The two match pixel by pixel where they overlap, once their constant borders are cut off."""
    (inner_a, borders_a), (inner_b, borders_b) = _without_borders(a), _without_borders(b)
    row, column = _best_offset(inner_a, inner_b)
    part_a = inner_a[..., max(row, 0) : row + inner_b.shape[2], max(column, 0) : column + inner_b.shape[3]]
    part_b = inner_b[..., max(-row, 0) :, max(-column, 0) :][..., : part_a.shape[2], : part_a.shape[3]]
    if min(part_a.shape[2:]) < 2 or not (lines := colours.fit(part_a, part_b)).is_exact:
        return None
    # A border that one side has and the other has cut into is the picture's own, and no padding.
    corner = row + borders_a[0] - borders_b[0], column + borders_a[2] - borders_b[2]
    crop = OtherCrop(_size(b), _size(a), corner)
    padding = _padding(a, b, borders_a, borders_b, lines)
    if _size(part_a) == _size(inner_a) == _size(inner_b):
        return (*colours.explain(lines), *padding)
    is_moved = corner != (0, 0) or _size(a) != _size(b)
    is_padded = any(bool(x) != bool(y) for x, y in zip(borders_a, borders_b, strict=True))
    return (*colours.explain(lines), *([crop] if is_moved else []), *(padding if is_padded else ()))


def _resized(a: np.ndarray, b: np.ndarray) -> Changes | None:
    """The two show the same, and differ in their detail."""
    (inner_a, borders_a), (inner_b, borders_b) = _without_borders(a), _without_borders(b)
    options = [(a, b)] if borders_a == borders_b else [(a, b), (inner_a, inner_b)]
    coarse = [(*pair, _coarse(pair[0]), _coarse(pair[1])) for pair in options]
    first, second, coarse_a, coarse_b = min(coarse, key=lambda each: _residue(*each[2:]))
    zoom = _best_zoom(coarse_a, coarse_b)
    if zoom:
        coarse_a, coarse_b = _zoomed_alike(coarse_a, coarse_b, zoom)
    lines = colours.fit(coarse_a, coarse_b)
    is_same_size = _size(first) == _size(second)
    greys = _is_grey(coarse_a), _is_grey(coarse_b)
    if greys[0] != greys[1]:  # a grey is a weighted mean of the colours
        return (
            (OtherColours("baseline" if greys[0] else "other"),)
            if _residue(coarse_a, coarse_b) < _GREY
            else None
        )
    # Two smooth pictures of one kind, such as two faces, are alike when they are coarse.
    is_alike = lines.correlation >= _ALIKE and not is_same_size
    if not (zoom or is_alike or _shares_detail(first, second, lines)):
        return None
    lines = lines._replace(ranges=np.stack([first.min((1, 2, 3)), first.max((1, 2, 3))]))
    if lines.correlation >= _ALIKE:
        recoloured = colours.explain(lines)
    else:
        lines, recoloured = colours.gross(lines, first, second)
    padding = _padding(a, b, borders_a, borders_b, lines) if first is not a or second is not b else ()
    if zoom:
        size: InputChange = zoom
    elif is_same_size and not _is_fine(second - lines.apply(first)):
        return (OtherColours(""),)
    elif is_same_size:
        ratio = _detail(second).std() / _detail(lines.apply(first)).std()
        size = OtherDetail("sharper" if ratio > _SHARPER else "smoother" if ratio < 1 / _SHARPER else "")
    else:
        size = OtherSize(_size(second), _size(first))
    return (*recoloured, size, *padding)


def _size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[2], pixels.shape[3]


def _without_borders(pixels: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
    """With the rows and columns at the top, the bottom, the left and the right that have one colour."""
    borders = []
    for axis, step in itertools.product((2, 3), (1, -1)):
        lines = np.moveaxis(pixels, axis, 0)[::step]
        is_plain = (lines == lines[0, :, :1, :1]).all((1, 2, 3))
        borders.append(0 if is_plain.all() else int(is_plain.argmin()))
    top, bottom, left, right = borders
    inner = pixels[..., top : pixels.shape[2] - bottom, left : pixels.shape[3] - right]
    return (inner, tuple(borders)) if min(_size(inner)) >= _LEAST_SIDE else (pixels, (0, 0, 0, 0))


def _padding(
    a: np.ndarray, b: np.ndarray, borders_a: tuple[int, ...], borders_b: tuple[int, ...], lines: colours.Lines
) -> Changes:
    def colour(pixels: np.ndarray, borders: tuple[int, ...]) -> np.ndarray:
        corner = 0 if borders[0] or borders[2] else -1
        return pixels[:, 0, corner, corner]

    expected, actual = colour(a, borders_a), colour(b, borders_b)
    if borders_a == borders_b and (not any(borders_a) or colours.is_same(lines.apply(expected), actual)):
        return ()
    values = tuple(rounded(x, 4) for x in actual), tuple(rounded(x, 4) for x in expected)
    return (OtherBorders(borders_b, borders_a, values),)


def _grey(pixels: np.ndarray) -> np.ndarray:
    """Of the first sample. It is the same whatever the order, the scales and the offsets of the channels."""
    first = pixels[:, 0]
    centred = first - first.mean((1, 2), keepdims=True)
    return np.nan_to_num(centred / centred.std((1, 2), keepdims=True)).mean(0)


def _detail(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel is from its neighbours."""
    return pixels - ndimage.uniform_filter(pixels, 3, axes=(-2, -1))


def _is_grey(pixels: np.ndarray) -> bool:
    together = np.corrcoef(pixels.reshape(len(pixels), -1))
    return len(pixels) > 1 and bool(np.abs(np.nan_to_num(together)).min() > 1 - colours.EXACT)


def _is_fine(gap: np.ndarray) -> bool:
    """Whether a difference between two pictures is fine detail, of which a blur leaves little."""
    centred = gap - gap.mean((2, 3), keepdims=True)
    return bool(ndimage.gaussian_filter(centred, _BLUR, axes=(2, 3)).var() < _LEFT_BY_BLUR * centred.var())


def _best_offset(a: np.ndarray, b: np.ndarray) -> tuple[int, int]:
    """The row and the column of the first picture at which the second one fits best."""
    x, y = _detail(_grey(a)), _detail(_grey(b))

    def summed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The sum of their products, at every offset."""
        full = tuple(np.add(first.shape, second.shape) - 1)
        return np.fft.irfft2(np.fft.rfft2(first, full) * np.fft.rfft2(second[::-1, ::-1], full), full)

    ones_x, ones_y = np.ones_like(x), np.ones_like(y)
    energy = summed(x**2, ones_y) * summed(ones_x, y**2)
    is_enough = (summed(ones_x, ones_y) >= _LEAST_OVERLAP * min(x.size, y.size)) & (
        energy > energy.max() * 1e-9
    )
    scores = np.where(is_enough, np.abs(summed(x, y)) / np.sqrt(np.abs(energy)), 0)
    row, column = np.unravel_index(np.nan_to_num(scores).argmax(), scores.shape)
    return int(row) - y.shape[0] + 1, int(column) - y.shape[1] + 1


def _resampled(pixels: np.ndarray, size: tuple[int, int], blur: float = 0.0) -> np.ndarray:
    """The first sample at another size. `blur` is in the new pixels."""
    first, factors = pixels[:, :1], np.divide(size, _size(pixels))
    sigmas = [max(blur, 0.5 if factor < 1 else 0) / factor for factor in factors]
    smooth = ndimage.gaussian_filter(first, sigmas, axes=(2, 3))
    return ndimage.zoom(smooth, (1, 1, *factors), order=1, mode="nearest", grid_mode=True)


def _coarse(pixels: np.ndarray) -> np.ndarray:
    return _resampled(pixels, (_COARSE, _COARSE), _BLUR)


def _residue(a: np.ndarray, b: np.ndarray) -> float:
    return 1 - float(np.nan_to_num(np.corrcoef(_grey(a).ravel(), _grey(b).ravel())[0, 1]))


def _shares_detail(a: np.ndarray, b: np.ndarray, lines: colours.Lines) -> bool:
    size = min(a.shape[2], b.shape[2]), min(a.shape[3], b.shape[3])
    x, y = (_detail(_resampled(each, size, 0.7)).ravel() for each in (a[list(lines.order)], b))
    together = float(np.nan_to_num(np.corrcoef(x, y)[0, 1]))
    is_beyond_chance = together > max(_ALIKE_IN_DETAIL, _SIGMAS / np.sqrt(size[0] * size[1]))
    return bool(is_beyond_chance and lines.correlation > _ALIKE_IN_DETAIL)


def _stretch(share: float) -> np.ndarray:
    """The matrix that spreads the middle of a coarse row over its whole length."""
    positions = np.arange(_COARSE) - (_COARSE - 1) / 2
    return np.maximum(0, 1 - np.abs(positions[:, None] * share - positions))


def _middle(coarse: np.ndarray, shares: tuple[float, float]) -> np.ndarray:
    return _stretch(shares[0]) @ coarse @ _stretch(shares[1]).T


def _zoomed_alike(a: np.ndarray, b: np.ndarray, zoom: OtherZoom) -> tuple[np.ndarray, np.ndarray]:
    return (_middle(a, zoom.shares), b) if zoom.is_cropped else (a, _middle(b, zoom.shares))


def _best_zoom(a: np.ndarray, b: np.ndarray) -> OtherZoom | None:
    """Of two coarse pictures, if one is clearly the middle of the other."""
    plain = _residue(a, b)
    stretches, found = np.array([_stretch(share) for share in _ZOOMS], "float32"), []
    for is_cropped, (wide, narrow) in ((True, (_grey(a), _grey(b))), (False, (_grey(b), _grey(a)))):
        by_rows = (stretches @ wide.astype("float32"))[:, None]
        middles = (by_rows @ stretches.swapaxes(1, 2)).reshape(len(_ZOOMS), len(_ZOOMS), -1)
        together = middles @ (narrow - narrow.mean()).ravel().astype("float32") / narrow.size
        residues = 1 - np.nan_to_num(together / (middles.std(2) * narrow.std()))
        rows, columns = np.unravel_index(residues.argmin(), residues.shape)
        shares = rounded(float(_ZOOMS[rows]), 3), rounded(float(_ZOOMS[columns]), 3)
        found.append((residues.min(), OtherZoom(shares, is_cropped)))
    residue, zoom = min(found, key=lambda each: each[0])
    is_alike = residue < max(1 - _ALIKE, plain / _CLEARLY_BETTER / 2)
    return zoom if is_alike and zoom.shares != (1, 1) and residue < plain / _CLEARLY_BETTER else None
