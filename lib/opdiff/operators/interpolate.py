"""Resizing a signal, an image or a volume."""

import math
from collections.abc import Iterator

import numpy as np

from ..core import dtypes
from ..core.errors import InputError
from . import images
from .base import Arrays, Attrs, Operator, Respelling, Rules, Sample
from .checks import invoke, per_axis, require_choice, require_flags, require_whole
from .generators import Draw

_MODES = {
    1: ("linear", "area"),  # Paddle has no nearest mode for one axis
    2: ("nearest", "bilinear", "bicubic", "area"),
    3: ("nearest", "trilinear", "area"),
}


def _factors(attrs: Attrs, rank: int) -> list[float]:
    given = attrs["scale_factor"]
    factors = list(given) if isinstance(given, list | tuple) else [given] * rank
    if len(factors) != rank or not all(type(each) in (int, float) and 0 < each < 1e6 for each in factors):
        raise InputError(f"scale_factor must be 1 or {rank} positive numbers, and is {given!r}")
    return [float(each) for each in factors]


def _output_sizes(inputs: Arrays, attrs: Attrs) -> list[int]:
    sizes = images.sizes(inputs, attrs)
    if attrs["size"] is not None:
        return per_axis(attrs, "size", len(sizes), 1)
    return [
        math.floor(size * factor) for size, factor in zip(sizes, _factors(attrs, len(sizes)), strict=True)
    ]


def _blends(attrs: Attrs) -> bool:
    return attrs["mode"] not in ("nearest", "area")


def _shifts(attrs: Attrs) -> bool:
    """Paddle's align_mode=1 leaves the half pixel out."""
    return attrs["align_mode"] == 1 and attrs["mode"].endswith("linear") and not attrs["align_corners"]


def _validate(inputs: Arrays, attrs: Attrs) -> None:
    images.require(inputs, attrs)
    require_choice(attrs, "mode", _MODES[inputs["x"].ndim - 2])
    require_flags(attrs, "align_corners", "antialias", "recompute_scale_factor")
    require_whole(attrs, "align_mode", 0, 1)
    if (attrs["size"] is None) == (attrs["scale_factor"] is None):
        raise InputError("give either size or scale_factor")
    if 0 in images.sizes(inputs, attrs) or 0 in _output_sizes(inputs, attrs):
        raise InputError("the input and the output both need a pixel")
    if attrs["align_corners"] and not _blends(attrs):
        raise InputError(f"align_corners does not go with {attrs['mode']!r}")
    if attrs["antialias"] and attrs["mode"] not in ("bilinear", "bicubic"):
        raise InputError(f"antialias does not go with {attrs['mode']!r}")
    if attrs["recompute_scale_factor"] and attrs["size"] is not None:
        raise InputError("recompute_scale_factor does not go with size")


def _calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    rank, by_size = inputs["x"].ndim - 2, attrs["size"] is not None
    shared = {
        "size": _output_sizes(inputs, attrs) if by_size else None,
        "scale_factor": None if by_size else _factors(attrs, rank),
        "mode": attrs["mode"],
        "align_corners": attrs["align_corners"] if _blends(attrs) else None,
        **{flag: attrs[flag] or None for flag in ("recompute_scale_factor", "antialias")},
    }
    layout = images.data_format(inputs, attrs).replace("L", "W")
    calls = {
        "paddle": invoke(
            "F.interpolate", "x", **shared, align_mode=attrs["align_mode"] or None, data_format=layout
        )
    }
    if not _shifts(attrs):
        calls["torch"] = images.in_torch(invoke("F.interpolate", "x", **shared), attrs)
    return calls


def _resample(x: np.ndarray, count: int, factor: float | None, attrs: Attrs, rules: Rules) -> np.ndarray:
    """Along the last axis."""
    size, targets = x.shape[-1], np.arange(count)
    if attrs["mode"] == "area":
        return images.bin_means(x, -1, count)
    if count == size and rules["same_size"] == "copy":
        return x
    step = 1 / factor if factor and rules["scale"] == "factor" else size / count
    if attrs["align_corners"]:
        step = (size - 1) / max(count - 1, 1)
    if count == 1 and rules["lone_pixel"] == "first":
        step = 0
    if (
        attrs["mode"] == "nearest"
    ):  # in float32, as in the kernels: that decides on which side a boundary falls
        return x[..., np.minimum((targets.astype("float32") * np.float32(step)).astype(int), size - 1)]
    half = 0 if attrs["align_corners"] or _shifts(attrs) else 0.5
    pixels = (targets + half) * step - half
    if attrs["mode"] == "bicubic":
        taps = [(np.floor(pixels) + k, images.cubic(np.floor(pixels) + k - pixels)) for k in range(-1, 3)]
    else:
        below, fraction = np.divmod(np.maximum(pixels, 0), 1)
        taps = [(below, 1 - fraction), (below + 1, fraction)]
    return np.sum([x[..., np.clip(at, 0, size - 1).astype(int)] * weight for at, weight in taps], axis=0)


def _reference(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray | None:
    if attrs["antialias"]:
        return None
    x, counts = dtypes.widen(images.channels_first(inputs["x"], attrs)), _output_sizes(inputs, attrs)
    by_factor = attrs["size"] is None and not attrs["recompute_scale_factor"]
    factors = _factors(attrs, len(counts)) if by_factor else [None] * len(counts)
    for axis, (count, factor) in enumerate(zip(counts, factors, strict=True), 2):
        x = _resample(x.swapaxes(axis, -1), count, factor, attrs, rules).swapaxes(axis, -1)
    return images.as_given(x, inputs, attrs)


def _twins(inputs: Arrays, attrs: Attrs) -> Iterator[Respelling]:
    sizes = _output_sizes(inputs, attrs)
    if attrs["size"] is None and (attrs["recompute_scale_factor"] or attrs["mode"] == "area"):
        by_size = {**attrs, "size": sizes, "scale_factor": None, "recompute_scale_factor": False}
        yield Respelling(f"with size={sizes}", inputs, by_size)
    if attrs["mode"] == "linear" and attrs["size"] is not None and not images.is_channels_last(attrs):
        in_2d = {**attrs, "mode": "bilinear", "size": [1, *sizes], "data_format": None}
        yield Respelling(
            "on an image of one row", {"x": inputs["x"][:, :, None]}, in_2d, lambda out: out[:, :, 0]
        )


def _sample(draw: Draw) -> Sample:
    rank = draw.choice(1, 2, 2, 2, 3)
    largest = (7, 5, 3)[rank - 1]
    x, layout = draw.image(draw.size(2), draw.wholes(rank, 1, largest))
    attrs = {"mode": draw.choice(*_MODES[rank]), **layout}
    if _blends(attrs):
        attrs |= draw.some(align_corners=True, align_mode=draw.choice(0, 0, 1), antialias=draw.chance(0.4))
    if draw.chance(0.5):
        return {"x": x}, {**attrs, "size": draw.wholes(rank, 1, largest + 1)}
    factors = [draw.choice(0.5, 0.75, 1.0, 1.3, 1.5, 2.0) for _ in range(rank)]
    return {"x": x}, {**attrs, "scale_factor": factors, "recompute_scale_factor": draw.chance(0.25)}


OPERATORS = (
    Operator(
        name="interpolate",
        inputs=("x",),
        attrs={
            **{
                "size": None,
                "scale_factor": None,
                "mode": "nearest",
                "align_corners": False,
                "align_mode": 0,
            },
            **{"data_format": None, "recompute_scale_factor": False, "antialias": False},
        },
        calls=_calls,
        sample=_sample,
        signatures=(
            "F.interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format,"
            " recompute_scale_factor, antialias)",
        ),
        validate=_validate,
        rules={
            "scale": ("factor", "sizes"),
            "lone_pixel": ("centre", "first"),
            "same_size": ("resample", "copy"),
        },
        choices={
            "scale": "The step between samples: 1 / `scale_factor`, or input size over output size",
            "lone_pixel": "Where an output axis of size 1 samples",
            "same_size": "An axis that a fractional factor leaves as long as it was",
        },
        reference=_reference,
        axes=images.axes,
        twins=_twins,
    ),
)
