"""Name the shape of a mismatch. A pattern is named only when it covers every mismatching element."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..worker.measure import CHUNK, Tolerance, agree, mismatches

_SAMPLE = 64  # elements that rule a guess out before the whole array is read
_FITTED = 4096  # elements from which a constant factor or offset is estimated
_MOST_ORDERS = 720  # of the axes, which is all that six axes have
_MOST_CHANNELS = 4  # an outer axis this short is taken to hold colours
_WIDEST_FRAME = 32  # elements
_CHANCE = 0.01  # a thick frame is named only if it is less likely than this to hold the mismatches by chance


class Pattern(NamedTuple):
    kind: str
    text: str


def find(
    a: np.ndarray, b: np.ndarray, tolerance: Tolerance, axes: Sequence[str] | None = None
) -> list[Pattern]:
    """Says how `b` departs from `a`: first how their values relate, then where they differ."""
    if a.shape != b.shape:
        return list(itertools.islice(_rearrangements(a, b, tolerance), 1))
    mask = mismatches(a, b, tolerance)
    count = int(np.count_nonzero(mask))
    if count < 2:
        return [Pattern("element", "a single element")] if count and a.size > 1 else []
    relations = itertools.chain(
        _rearrangements(a, b, tolerance), _arithmetic(a, b, mask, tolerance), _shifts(a, b, mask, tolerance)
    )
    return [*itertools.islice(relations, 1), *_slices(mask, axes), *_edges(mask, axes)]


def _same(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> bool:
    if a.shape != b.shape or not a.size:
        return False
    sample = np.random.default_rng(0).integers(0, a.size, _SAMPLE)
    return agree(a.flat[sample], b.flat[sample], tolerance) and agree(a, b, tolerance)


def _rearrangements(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> Iterator[Pattern]:
    if a.shape != b.shape and a.size == b.size and _same(a.reshape(b.shape), b, tolerance):
        yield Pattern("reshape", "the same values in the same order, under another shape")
    orders = itertools.islice(itertools.permutations(range(a.ndim)), 1, _MOST_ORDERS)
    for order in sorted(orders, key=lambda order: sum(axis != to for to, axis in enumerate(order))):
        if _same(a.transpose(order), b, tolerance):
            yield Pattern("swapped_axes", f"swapped axes: the second is the first transposed by {order}")
    for count in (1, 2):
        for flipped in itertools.combinations([axis for axis in range(a.ndim) if a.shape[axis] > 1], count):
            if _same(np.flip(a, flipped), b, tolerance):
                yield Pattern("reversed", f"reversed along {_axes_text(flipped, None)}")


def _arithmetic(a: np.ndarray, b: np.ndarray, mask: np.ndarray, tolerance: Tolerance) -> Iterator[Pattern]:
    kind = complex if "c" in (a.dtype.kind, b.dtype.kind) else float
    x, y = a[mask], b[mask]
    step = max(1, len(x) // _FITTED)
    some_x, some_y = x[::step].astype(kind), y[::step].astype(kind)
    slack = 4 * max(
        (dtypes.eps(each.dtype) for each in (a, b) if dtypes.is_inexact(each.dtype)), default=1e-15
    )
    with np.errstate(all="ignore"):
        ratios = (some_y / some_x)[some_x != 0]
        factor, offset = np.median(ratios) if len(ratios) else np.nan, np.median(some_y - some_x)
        for name, number, scale, shift in (("factor", factor, factor, 0), ("offset", offset, 1, offset)):
            if not np.isfinite(number):
                continue
            everywhere = len(x) == a.size or (name == "factor" and not np.any(a[~mask]))
            if not everywhere and len(np.unique(some_x)) < 3:  # two points fit too much by chance
                continue
            for start in range(0, len(x), CHUNK):
                u, v = x[start : start + CHUNK].astype(kind), y[start : start + CHUNK].astype(kind)
                size, residual = np.maximum(abs(u), abs(v)), abs(u * scale + shift - v)
                allowed = tolerance.atol + (tolerance.rtol + slack) * size
                # Noise just past the tolerance would fit any small constant.
                if not np.all(residual <= np.minimum(allowed, abs(u - v) / 10 + slack * size / 4)):
                    break
            else:
                relation = f"times {number:.6g}" if name == "factor" else f"plus {number:.6g}"
                yield Pattern(
                    name, f"a constant {name}: where they differ, the second is the first {relation}"
                )


def _shifts(a: np.ndarray, b: np.ndarray, mask: np.ndarray, tolerance: Tolerance) -> Iterator[Pattern]:
    for shift in _shift_guesses(a, b, mask):
        moves = list(zip(shift, a.shape, strict=True))
        source = tuple(slice(max(-by, 0), size - max(by, 0)) for by, size in moves)
        landing = tuple(slice(max(by, 0), size + min(by, 0)) for by, size in moves)
        if np.count_nonzero(mask[landing]) < 2 or not _same(a[source], b[landing], tolerance):
            continue
        moved = " and ".join(f"{by:+} along axis {axis}" for axis, by in enumerate(shift) if by)
        if _same(np.roll(a, shift, range(a.ndim)), b, tolerance):
            yield Pattern("shift", f"a shift of {moved}, wrapping around")
        elif 2 * a[source].size > a.size and _is_filled(b, landing):
            yield Pattern("shift", f"a shift of {moved}, with the vacated edge filled in")


def _is_filled(b: np.ndarray, landing: tuple[slice, ...]) -> bool:
    """Whether what a shift leaves empty holds a constant or a padding of the rest, rather than anything."""
    vacated = np.ones(b.shape, bool)
    vacated[landing] = False
    widths = [(part.start, size - part.stop) for part, size in zip(landing, b.shape, strict=True)]
    paddings = (np.pad(b[landing], widths, mode) for mode in ("edge", "reflect"))
    return len(np.unique(b[vacated])) == 1 or any(np.array_equal(padded, b) for padded in paddings)


def _shift_guesses(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> list[tuple[int, ...]]:
    """Lists shifts to try: single steps, and those from some values of `b` to their nearest equals in `a`."""
    steps = np.concatenate([np.eye(a.ndim, dtype=int), -np.eye(a.ndim, dtype=int)])
    guesses = [
        *steps,
        *(first + second for first, second in itertools.combinations_with_replacement(steps, 2)),
    ]
    places, flat = np.flatnonzero(mask), a.reshape(-1)
    for place in places[[len(places) // 3, len(places) // 2, 2 * len(places) // 3]]:
        value = b.flat[place].item()
        with np.errstate(all="ignore"):
            twins = np.flatnonzero(
                np.isclose(flat, value, 1e-5, 0) if flat.dtype.kind in "fc" else flat == value
            )
        twins = twins[np.argsort(abs(twins - place))[:16]]
        guesses += list(
            np.array(np.unravel_index(place, a.shape)) - np.transpose(np.unravel_index(twins, a.shape))
        )
    shifts = {tuple(map(int, guess)) for guess in guesses if guess.any() and np.all(abs(guess) < a.shape)}
    return sorted(shifts, key=lambda shift: (sum(map(abs, shift)), shift))


def _slices(mask: np.ndarray, names: Sequence[str] | None) -> Iterator[Pattern]:
    for axis, size in enumerate(mask.shape):
        hit = np.flatnonzero(mask.any(tuple(other for other in range(mask.ndim) if other != axis)))
        if size > 1 and len(hit) == 1:
            meaning = names[axis] if names else _usual_meaning(axis, mask.shape)
            guess = f"one {meaning}{'' if names else ', in the usual layout'}: " if meaning else ""
            kind = meaning if meaning in ("sample", "channel") else "slice"
            yield Pattern(kind, f"only {guess}index {hit[0]} of axis {axis}")


def _usual_meaning(axis: int, shape: tuple[int, ...]) -> str | None:
    """Guesses what an axis without a name holds, from the layouts of batches of images."""
    if axis == 0:
        return "sample"
    is_last_and_short = axis == len(shape) - 1 and shape[axis] <= _MOST_CHANNELS
    return "channel" if len(shape) > 2 and (axis == 1 or is_last_and_short) else None


def _edges(mask: np.ndarray, names: Sequence[str] | None) -> Iterator[Pattern]:
    """The thinnest frame that holds every mismatch, over axes that could be spatial."""
    spatial = [axis for axis, size in enumerate(mask.shape) if size > 2 and (axis or mask.ndim < 4)]
    if names:
        spatial = [axis for axis in spatial if names[axis] not in ("sample", "channel")]
    elif mask.ndim > 2:  # an axis this short, in front or at the back, holds channels
        ends = (0, 1, mask.ndim - 1) if mask.ndim > 3 else (0, 2)
        longest = max(mask.shape[1:])
        spatial = [
            axis for axis in spatial if not (axis in ends and mask.shape[axis] <= _MOST_CHANNELS < longest)
        ]
    frames = []
    for count in (1, 2, 3):
        for axes in itertools.combinations(spatial, count):
            flat = np.asarray(mask.any(tuple(other for other in range(mask.ndim) if other not in axes)))
            for width in range(1, min(max(1, min(flat.shape) // 4), _WIDEST_FRAME) + 1):
                if not flat[(slice(width, -width),) * count].any():
                    inside = math.prod(size - 2 * width for size in flat.shape)
                    frames.append((1 - inside / flat.size, width, axes))
                    break
    if frames:
        share, width, axes = min(frames)
        if width == 1 or share ** np.count_nonzero(mask) < _CHANCE:
            yield Pattern(
                "edges", f"only at the edges: within {width} of an end of {_axes_text(axes, names)}"
            )


def _axes_text(axes: Sequence[int], names: Sequence[str] | None) -> str:
    return " or ".join(f"axis {axis}" + (f" ({names[axis]})" if names else "") for axis in axes)
