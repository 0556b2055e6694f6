"""Average, maximum and adaptive pooling over one, two or three axes."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.errors import InputError
from . import images
from .base import REQUIRED, Arrays, Attrs, Operator, RuledOut, Rules, Sample, paddle_page
from .checks import arguments, invoke, per_axis, require_flags, require_whole
from .generators import Draw


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    before: int
    after: int

    def starts(self, ceil_mode: bool, last_window: str) -> np.ndarray:
        """Where each window begins, counted from the first element."""
        room = self.size + self.before + self.after - self.kernel
        count = (math.ceil if ceil_mode else math.floor)(room / self.stride) + 1
        starts = np.arange(count) * self.stride - self.before
        return starts[:-1] if ceil_mode and last_window == "drop" and starts[-1] >= self.size else starts


def _geometry(inputs: Arrays, attrs: Attrs) -> list[Axis]:
    sizes = images.sizes(inputs, attrs)
    kernels = per_axis(attrs, "kernel_size", len(sizes), 1)
    strides = kernels if attrs["stride"] is None else per_axis(attrs, "stride", len(sizes), 1)
    pads = images.paddings(attrs, sizes, kernels, strides)
    return [Axis(n, k, s, *pad) for n, k, s, pad in zip(sizes, kernels, strides, pads, strict=True)]


def _require_image(inputs: Arrays, attrs: Attrs) -> None:
    images.require(inputs, attrs)
    if inputs["x"].ndim == 3 and images.is_channels_last(attrs):
        raise InputError("pooling over one axis needs the channels first")


def _for_paddle(inputs: Arrays, attrs: Attrs) -> Attrs:
    """The functions for one axis take no data_format."""
    return {**attrs, "data_format": None} if inputs["x"].ndim == 3 else attrs


def _validate(inputs: Arrays, attrs: Attrs) -> None:
    _require_image(inputs, attrs)
    require_flags(attrs, *(name for name in ("ceil_mode", "exclusive", "return_mask") if name in attrs))
    if attrs.get("return_mask") and images.is_channels_last(attrs):
        raise InputError("return_mask needs the channels first")
    if attrs.get("divisor_override") is not None:
        require_whole(attrs, "divisor_override", 1)
        if inputs["x"].ndim == 3:
            raise InputError("divisor_override needs two or three spatial axes")
    if attrs["padding"] == "VALID" and attrs["ceil_mode"]:
        raise InputError("padding 'VALID' cannot go with ceil_mode")
    for axis in _geometry(inputs, attrs):
        if not axis.size or axis.size + axis.before + axis.after < axis.kernel:
            raise InputError(f"a kernel of {axis.kernel} does not fit an axis of {axis.size} and its padding")


def _calls(kind: str, inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    axes = _geometry(inputs, attrs)
    function = f"F.{kind}_pool{len(axes)}d"
    mask = attrs.get("return_mask") or None
    calls = {"paddle": invoke(function, "x", **{**_for_paddle(inputs, attrs), "return_mask": mask})}
    # PyTorch pads both ends alike, by at most half a kernel.
    if all(axis.before == axis.after <= axis.kernel // 2 for axis in axes):
        options = arguments(
            kernel_size=attrs["kernel_size"],
            stride=attrs["stride"],
            padding=[axis.before for axis in axes],
            ceil_mode=attrs["ceil_mode"],
            count_include_pad=not attrs["exclusive"] if kind == "avg" else None,
            divisor_override=attrs.get("divisor_override"),
            return_indices=mask,
        )
        calls["torch"] = images.in_torch(f"{function}(x, {options})", attrs)
        if mask:  # Paddle's positions are int32
            calls["torch"] = f"out, mask = {calls['torch']}\nout, mask.int()"
    return calls


class _Windows:
    """The windows of one call, as one strided slice of a padded array per kernel offset."""

    def __init__(self, inputs: Arrays, attrs: Attrs, rules: Rules) -> None:
        self.x = dtypes.widen(images.channels_first(inputs["x"], attrs))
        self.axes = _geometry(inputs, attrs)
        self.starts = [axis.starts(attrs["ceil_mode"], rules["last_window"]) for axis in self.axes]
        self.shape = (*self.x.shape[:2], *map(len, self.starts))
        self.inside: tuple = (..., *(slice(axis.before, axis.before + axis.size) for axis in self.axes))

    def padded(self, array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, 0), (0, 0), *((a.before, a.after + a.stride) for a in self.axes)])

    def offsets(self) -> Iterator[tuple]:
        for offset in itertools.product(*(range(axis.kernel) for axis in self.axes)):
            spans = zip(offset, self.axes, self.shape[2:], strict=True)
            yield (..., *(slice(first, first + count * a.stride, a.stride) for first, a, count in spans))

    def divisors(self, attrs: Attrs, rules: Rules) -> np.ndarray:
        def extent(axis: Axis, starts: np.ndarray) -> np.ndarray:
            low, high = (0, axis.size) if attrs["exclusive"] else (-axis.before, axis.size + axis.after)
            # As in the kernels, it is negative for a window that starts well past the end: 0 / -1 is no NaN.
            clipped = np.minimum(starts + axis.kernel, high) - np.maximum(starts, low)
            whole = rules["divisor"] == "kernel" and not (attrs["exclusive"] or attrs["divisor_override"])
            return np.full_like(starts, axis.kernel) if whole else clipped

        counts = reduce(np.multiply.outer, map(extent, self.axes, self.starts))
        if not attrs["divisor_override"]:
            return counts
        if rules["override"] == "rescales":
            return counts * (attrs["divisor_override"] / math.prod(axis.kernel for axis in self.axes))
        return np.full_like(counts, attrs["divisor_override"])


def _average(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray:
    windows = _Windows(inputs, attrs, rules)
    padded, divisors = windows.padded(windows.x), windows.divisors(attrs, rules)
    sums = sum(padded[offset] for offset in windows.offsets())
    return images.as_given(
        np.where(divisors, sums / divisors, 0 if rules["empty"] == "zero" else np.nan), inputs, attrs
    )


def _average_gradient(inputs: Arrays, attrs: Attrs, rules: Rules, upstream: np.ndarray) -> Arrays:
    windows = _Windows(inputs, attrs, rules)
    divisors = windows.divisors(attrs, rules)
    share = images.channels_first(upstream, attrs) / np.where(divisors, divisors, 1)
    gradient = windows.padded(np.zeros_like(windows.x))
    for offset in windows.offsets():
        gradient[offset] += share
    return {"x": images.as_given(gradient[windows.inside], inputs, attrs)}


def _maximum(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray | tuple[np.ndarray]:
    windows = _Windows(inputs, attrs, rules)
    padded, real = windows.padded(windows.x), windows.padded(np.ones(windows.x.shape, bool))
    lowest = float(dtypes.finfo(inputs["x"].dtype).min)
    start = {"minus_infinity": -np.inf, "lowest": lowest, "lowest_float32": float(np.finfo("float32").min)}
    larger = {
        "propagate": np.maximum,
        "skip": np.fmax,
        "restart": lambda best, x: np.where(best > x, best, x),
    }
    best = np.full(windows.shape, start[rules["start"]])
    for offset in windows.offsets():
        best = np.where(real[offset], larger[rules["nan"]](best, padded[offset]), best)  # type: ignore[operator]
    out = images.as_given(best, inputs, attrs)
    return (out,) if attrs["return_mask"] else out


def _has_no_empty_window(inputs: Arrays, attrs: Attrs) -> bool:
    """Nothing defines the maximum of no element, or of NaN alone."""
    kept = {"last_window": "keep", "start": "minus_infinity", "nan": "skip"}
    marks = np.where(np.isnan(inputs["x"]), -np.inf, 0).astype(inputs["x"].dtype)
    return bool(np.all(_maximum({"x": marks}, {**attrs, "return_mask": False}, kept) == 0))


def _sample(draw: Draw, **optional: object) -> Sample:
    rank = draw.choice(1, 2, 2, 2, 3)
    x, layout = draw.image(draw.size(2), draw.wholes(rank, 1, (9, 6, 4)[rank - 1]), may_be_last=rank > 1)
    window = draw.some(
        stride=draw.per_axis(rank, 1, 4), padding=images.draw_padding(draw, rank, 1), ceil_mode=True
    )
    return {"x": x}, {"kernel_size": draw.per_axis(rank, 1, 3), **window, **draw.some(**optional), **layout}


def _adaptive_validate(inputs: Arrays, attrs: Attrs) -> None:
    _require_image(inputs, attrs)
    per_axis(attrs, "output_size", inputs["x"].ndim - 2, 0)
    if 0 in images.sizes(inputs, attrs):
        raise InputError(f"x has no pixel to average: its shape is {list(inputs['x'].shape)}")


def _adaptive_calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    function = f"F.adaptive_avg_pool{inputs['x'].ndim - 2}d"
    return {
        "paddle": invoke(function, "x", **_for_paddle(inputs, attrs)),
        "torch": images.in_torch(invoke(function, "x", output_size=attrs["output_size"]), attrs),
    }


def _adaptive(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray:
    x = dtypes.widen(images.channels_first(inputs["x"], attrs))
    for axis, count in enumerate(per_axis(attrs, "output_size", x.ndim - 2, 0), 2):
        x = images.bin_means(x, axis, count)
    return images.as_given(x, inputs, attrs)


def _adaptive_sample(draw: Draw) -> Sample:
    rank = draw.choice(1, 2, 2, 3)
    x, layout = draw.image(draw.size(2), draw.wholes(rank, 1, (9, 6, 3)[rank - 1]), may_be_last=rank > 1)
    sizes = [draw.size(4) for _ in range(rank)]
    return {"x": x}, {"output_size": sizes[0] if rank == 1 else draw.choice(sizes, sizes[0]), **layout}


_LEADING = "x, kernel_size, stride, padding"
_WINDOW = {"kernel_size": REQUIRED, "stride": None, "padding": 0, "ceil_mode": False}
_LAST_WINDOW = {"last_window": ("drop", "keep")}  # one that ceil_mode starts past the input

OPERATORS = (
    Operator(
        name="avg_pool",
        inputs=("x",),
        attrs={**_WINDOW, "exclusive": True, "divisor_override": None, "data_format": None},
        calls=lambda inputs, attrs: _calls("avg", inputs, attrs),
        sample=lambda draw: _sample(draw, exclusive=False, divisor_override=draw.choice(None, None, 1, 5)),
        signatures=(
            f"F.avg_pool1d({_LEADING}, exclusive, ceil_mode)",
            f"F.avg_pool2d({_LEADING}, ceil_mode, exclusive, divisor_override, data_format)",
            f"F.avg_pool3d({_LEADING}, ceil_mode, exclusive, divisor_override, data_format)",
        ),
        validate=_validate,
        rules={
            "divisor": ("clipped", "kernel"),
            **_LAST_WINDOW,
            "empty": ("nan", "zero"),
            "override": ("divides", "rescales"),
        },
        choices={
            "divisor": "What an overhanging window is divided by, when padding counts",
            "last_window": "A window that `ceil_mode` starts past the input",
            "empty": "The mean of a window with no element",
            "override": "`divisor_override` divides the sum, or scales the usual mean by kernel / override",
        },
        reference=_average,
        reference_gradient=_average_gradient,
        axes=images.axes,
        ruled_out=(
            RuledOut(
                "override",
                ("rescales",),
                "does not divide a window at the edge by divisor_override",
                "that is documented to be the divisor",
                paddle_page("nn/functional/avg_pool2d"),
            ),
        ),
    ),
    Operator(
        name="max_pool",
        inputs=("x",),
        attrs={**_WINDOW, "return_mask": False, "data_format": None},
        calls=lambda inputs, attrs: _calls("max", inputs, attrs),
        sample=lambda draw: _sample(draw, return_mask=draw.chance(0.5)),
        signatures=(
            f"F.max_pool1d({_LEADING}, return_mask, ceil_mode)",
            f"F.max_pool2d({_LEADING}, return_mask, ceil_mode, data_format)",
            f"F.max_pool3d({_LEADING}, return_mask, ceil_mode, data_format)",
        ),
        validate=_validate,
        rules={
            **_LAST_WINDOW,
            "start": ("minus_infinity", "lowest", "lowest_float32"),
            "nan": ("propagate", "skip", "restart"),
        },
        choices={
            "last_window": "A window that `ceil_mode` starts past the input",
            "start": "What the running maximum starts from",
            "nan": "With `restart`, a NaN forgets what came before it",
        },
        reference=_maximum,
        axes=images.axes,
        ruled_out=(
            RuledOut(
                "start",
                ("lowest", "lowest_float32"),
                "gives a number that is not in the window",
                "the maximum of a window is one of its elements",
                paddle_page("nn/MaxPool2D"),
                _has_no_empty_window,
            ),
            RuledOut(
                "nan",
                ("restart",),
                "forgets the elements before a NaN",
                "the maximum of a window is NaN or its largest number, and this is neither",
                paddle_page("nn/MaxPool2D"),
                authority="or else each window's largest number",
            ),
        ),
    ),
    Operator(
        name="adaptive_avg_pool",
        inputs=("x",),
        attrs={"output_size": REQUIRED, "data_format": None},
        calls=_adaptive_calls,
        sample=_adaptive_sample,
        signatures=(
            "F.adaptive_avg_pool1d(x, output_size)",
            "F.adaptive_avg_pool2d(x, output_size, data_format)",
            "F.adaptive_avg_pool3d(x, output_size, data_format)",
        ),
        validate=_adaptive_validate,
        reference=_adaptive,
        axes=images.axes,
    ),
)
