"""Convolution and its transpose, over one, two or three axes."""

from collections.abc import Iterator

import numpy as np

from ..core.errors import InputError
from . import images
from .base import Arrays, Attrs, Operator, Respelling, Sample
from .checks import invoke, per_axis, present, require_like, require_whole
from .generators import Draw


class _Geometry:
    def __init__(self, inputs: Arrays, attrs: Attrs) -> None:
        self.sizes = images.sizes(inputs, attrs)
        self.rank = len(self.sizes)
        self.strides = per_axis(attrs, "stride", self.rank, 1)
        dilations = per_axis(attrs, "dilation", self.rank, 1)
        self.spans = [(k - 1) * d + 1 for k, d in zip(inputs["weight"].shape[2:], dilations, strict=True)]
        self.pads = images.paddings(attrs, self.sizes, self.spans, self.strides)
        self.is_symmetric = all(before == after for before, after in self.pads)

    def transposed_sizes(self) -> list[int]:
        axes = zip(self.sizes, self.strides, self.spans, self.pads, strict=True)
        return [(size - 1) * stride + span - sum(pad) for size, stride, span, pad in axes]

    def output_padding(self, attrs: Attrs) -> list[int]:
        if attrs["output_size"] is None:
            return per_axis(attrs, "output_padding", self.rank, 0)
        wanted = per_axis(attrs, "output_size", self.rank, 1)
        return [size - least for size, least in zip(wanted, self.transposed_sizes(), strict=True)]


def _require_weights(inputs: Arrays, attrs: Attrs, transposed: bool) -> None:
    images.require(inputs, attrs)
    require_whole(attrs, "groups", 1)
    shape, groups, channels = inputs["weight"].shape, attrs["groups"], images.channels(inputs, attrs)
    if len(shape) != inputs["x"].ndim or 0 in shape or 0 in images.sizes(inputs, attrs):
        raise InputError("weight must have the rank of x, and only the batch may be empty")
    taken, made = (shape[0], shape[1] * groups) if transposed else (shape[1] * groups, shape[0])
    if taken != channels or shape[0] % groups:
        raise InputError(f"weight {list(shape)} does not fit {channels} channels in {groups} groups")
    require_like(inputs, "x", shape, "weight")
    require_like(inputs, "x", [made], "bias")


def _validate(inputs: Arrays, attrs: Attrs) -> None:
    _require_weights(inputs, attrs, transposed=False)
    geometry = _Geometry(inputs, attrs)
    for size, span, pad in zip(geometry.sizes, geometry.spans, geometry.pads, strict=True):
        if size + sum(pad) < span:
            raise InputError(f"a kernel that spans {span} does not fit an axis of {size} and its padding")


def _transposed_validate(inputs: Arrays, attrs: Attrs) -> None:
    _require_weights(inputs, attrs, transposed=True)
    geometry = _Geometry(inputs, attrs)
    if attrs["output_size"] is not None and attrs["output_padding"] != 0:
        raise InputError("give output_size or output_padding, not both")
    if min(geometry.transposed_sizes()) < 1:
        raise InputError("the padding leaves no output")
    if not all(
        0 <= extra < s for extra, s in zip(geometry.output_padding(attrs), geometry.strides, strict=True)
    ):
        raise InputError("output_padding and output_size may add less than one stride")


def _paddle(function: str, inputs: Arrays, attrs: Attrs) -> str:
    layout = images.data_format(inputs, attrs) if attrs["data_format"] else None
    return invoke(function, "x", "weight", *present(inputs, "bias"), **{**attrs, "data_format": layout})


def _torch(function: str, x: str, inputs: Arrays, attrs: Attrs, **padding: object) -> str:
    shared = {name: attrs[name] for name in ("stride", "dilation", "groups")}
    return images.in_torch(
        invoke(function, x, "weight", *present(inputs, "bias"), **padding, **shared), attrs
    )


def _calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    geometry = _Geometry(inputs, attrs)
    function = f"F.conv{geometry.rank}d"
    if attrs["padding"] == "SAME" and max(geometry.strides) == 1:
        torch = _torch(function, "x", inputs, attrs, padding="same")
    elif geometry.is_symmetric:
        torch = _torch(function, "x", inputs, attrs, padding=[before for before, _ in geometry.pads])
    else:
        ends = [end for pad in reversed(geometry.pads) for end in pad]
        torch = _torch(function, f"F.pad(x, {ends})", inputs, attrs)
    return {"paddle": _paddle(function, inputs, attrs), "torch": torch}


def _transposed_calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    geometry = _Geometry(inputs, attrs)
    calls = {"paddle": _paddle(f"F.conv{geometry.rank}d_transpose", inputs, attrs)}
    if geometry.is_symmetric and attrs["padding"] != "SAME":
        padding = {
            "padding": [pad for pad, _ in geometry.pads],
            "output_padding": geometry.output_padding(attrs),
        }
        calls["torch"] = _torch(f"F.conv_transpose{geometry.rank}d", "x", inputs, attrs, **padding)
    return calls


def _twins(inputs: Arrays, attrs: Attrs) -> Iterator[Respelling]:
    weight, geometry = inputs["weight"], _Geometry(inputs, attrs)
    if geometry.spans != list(weight.shape[2:]):
        spread = np.zeros((*weight.shape[:2], *geometry.spans), weight.dtype)
        steps = [1, 1, *per_axis(attrs, "dilation", geometry.rank, 1)]
        spread[tuple(slice(None, None, step) for step in steps)] = weight
        yield Respelling(
            "with zeros between the weights in place of the dilation",
            {**inputs, "weight": spread},
            {**attrs, "dilation": 1},
        )


def _sample(draw: Draw, transposed: bool = False) -> Sample:
    rank, groups = draw.choice(1, 2, 2, 3), draw.choice(1, 1, 2)
    taken, made = draw.wholes(2, 1, 2)  # channels per group
    x, layout = draw.image(taken * groups, draw.wholes(rank, 1, (7, 5, 3)[rank - 1] - transposed))
    channels = [taken * groups, made] if transposed else [made * groups, taken]
    weight = draw.uniform([*channels, *draw.wholes(rank, 1, 3 if rank < 3 else 2)])
    attrs = draw.some(
        stride=draw.per_axis(rank, 1, 3),
        padding=images.draw_padding(draw, rank, 2),
        dilation=draw.per_axis(rank, 1, 2),
    )
    inputs = {"x": x, "weight": weight, **draw.some(bias=draw.uniform([made * groups]))}
    return inputs, {**attrs, "groups": groups, **layout}


def _transposed_sample(draw: Draw) -> Sample:
    inputs, attrs = _sample(draw, transposed=True)
    geometry = _Geometry(inputs, {**_ATTRS, **attrs})
    extras = [draw.whole(0, stride - 1) for stride in geometry.strides]
    sizes = [size + extra for size, extra in zip(geometry.transposed_sizes(), extras, strict=True)]
    return inputs, attrs | draw.choice({}, {"output_padding": extras}, {"output_size": sizes})


_ATTRS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "data_format": None}
_LEADING = "x, weight, bias, stride, padding"

OPERATORS = (
    Operator(
        name="conv",
        inputs=("x", "weight"),
        optional_inputs=("bias",),
        attrs=_ATTRS,
        calls=_calls,
        sample=_sample,
        signatures=tuple(f"F.conv{rank}d({_LEADING}, dilation, groups, data_format)" for rank in "123"),
        differentiable=("x", "weight", "bias"),
        validate=_validate,
        axes=images.axes,
        twins=_twins,
    ),
    Operator(
        name="conv_transpose",
        inputs=("x", "weight"),
        optional_inputs=("bias",),
        attrs={**_ATTRS, "output_padding": 0, "output_size": None},
        calls=_transposed_calls,
        sample=_transposed_sample,
        signatures=(
            f"F.conv1d_transpose({_LEADING}, output_padding, groups, dilation, output_size, data_format)",
            f"F.conv2d_transpose({_LEADING}, output_padding, dilation, groups, output_size, data_format)",
            f"F.conv3d_transpose({_LEADING}, output_padding, groups, dilation, output_size, data_format)",
        ),
        differentiable=("x", "weight", "bias"),
        validate=_transposed_validate,
        axes=images.axes,
    ),
)
