"""Fit a sample to the tensor that arrives at its step: the sizes among its arguments, and its operands."""

from __future__ import annotations

import math
import random
import re
from typing import Sequence

from .attributes import value_of
from .chain import Chain, StepArgument
from .plan import SampleTensor

_CHANNELS = ("in_channels", "num_features", "num_channels", "num_parameters")
_FEATURES = ("in_features", "in1_features", "input_size", "embed_dim", "d_model")
_WIDTHS = ("out_channels", "out_features")
_GROUPS = ("groups", "num_groups", "num_heads", "nhead")
SIZED = (*_CHANNELS, *_FEATURES, *_WIDTHS, "normalized_shape")
_WRAPPING = ("reflect", "replicate", "circular")  # modes of padding that read the tensor
_WIDTH = 8


def sized(given: dict, shape: tuple, keeps_shape: bool, draw: random.Random) -> dict:
    """The values, by parameter, that have to follow the tensor's shape."""
    is_last = str(given.get("data_format", "")).endswith("C") and len(shape) > 2
    channels = shape[-1] if is_last else shape[min(1, len(shape) - 1)]
    sizes: dict = {name: channels for name in _CHANNELS if name in given}
    sizes.update({name: shape[-1] for name in _FEATURES if name in given})
    taken = next(iter(sizes.values()), 0)
    if taken:
        width = taken if keeps_shape else draw.choice([taken, _WIDTH])
        sizes.update({name: width for name in _WIDTHS if name in given})
        divisors = [each for each in range(1, taken + 1) if not taken % each and not width % each]
        unfit = (name for name in _GROUPS if name in given and given[name] not in divisors)
        sizes.update({name: draw.choice(divisors[1:] or divisors) for name in unfit})
    if isinstance(normalised := given.get("normalized_shape"), (list, tuple)):
        sizes["normalized_shape"] = list(shape[-len(normalised) :])
    return sizes


def batched(step: str, shape: tuple) -> tuple:
    """The shape of a sample's input, with an axis for the batch if a layer for images was given none."""
    return (2, *shape) if len(shape) + 1 == _rank_of(step) else shape


def _rank_of(step: str) -> int | None:
    spatial = re.search(r"([123])d(transpose)?$", step.lower())
    return int(spatial[1]) + 2 if spatial and not step.startswith("atleast") else None


def is_sound(step: str, given: dict, shape: tuple) -> bool:
    """Whether the values make sense together, as far as a framework may not check that itself."""

    def numbers(name: str) -> list:
        value = given.get(name)
        listed = value if isinstance(value, (list, tuple)) else [value]
        return [each for each in listed if isinstance(each, (int, float))]

    if _rank_of(step) not in (None, len(shape)) or len(given.get("data_format") or shape) != len(shape):
        return False
    margins = numbers("pad") + numbers("padding")
    if (given.get("mode") in _WRAPPING or given.get("padding_mode") in _WRAPPING) and not all(
        0 <= each < min(shape[1:]) for each in margins
    ):
        return False
    if "pool" in step.lower() and 2 * max(numbers("padding"), default=0) > min(numbers("kernel_size") or [0]):
        return False
    if _rank_of(step) and "transpose" not in step.lower() and not isinstance(given.get("padding"), str):
        sizes = shape[1:-1] if str(given.get("data_format")).endswith("C") else shape[2:]
        kernels, dilations = numbers("kernel_size") or [1], numbers("dilation") or [1]
        for axis, size in enumerate(sizes):
            window = (kernels[axis % len(kernels)] - 1) * dilations[axis % len(dilations)] + 1
            if window > size + 2 * min(numbers("padding"), default=0):
                return False
    # Paddle's eager convolution is known to drop its dilation there, so it would be no baseline.
    if str(given.get("padding")).lower() == "same" and max(numbers("dilation"), default=1) > 1:
        return False
    if max(numbers("output_padding"), default=0) >= min(numbers("stride"), default=1):
        return False
    return not (numbers("min") and numbers("max") and given["min"] >= given["max"])


def has_sound_steps(chain: Chain, shape: tuple) -> bool:
    """Whether an edited chain's attributes still make sense, on an input of this shape."""
    shapes = [shape, *(step.result.shape if step.result else () for step in chain.steps)]
    return all(
        is_sound(step.name, {x.keyword: value_of(x.source) for x in step.arguments}, shapes[step.reads[0][1]])
        for step in chain.steps
    )


def rearranged(what: str, old: StepArgument, shape: tuple, role: str, draw: random.Random) -> StepArgument:
    """A new order of the axes, or a new shape. The first axis is the batch, and stays."""
    axes = list(range(len(shape)))
    if what == "axes":
        inner = draw.sample(axes[1:], len(axes[1:]))
        value = axes[:-2] + axes[:-3:-1] if role == "swap" else axes[:1] + inner
        return old._replace(source=repr(value if value != axes else axes[::-1]))
    at = draw.randrange(1, len(shape))
    factors = [each for each in range(2, shape[at]) if not shape[at] % each]
    if factors and len(shape) < 5 and (at == len(shape) - 1 or draw.random() < 0.6):
        factor = draw.choice(factors)
        value = [-1, *shape[1:at], factor, shape[at] // factor, *shape[at + 1 :]]
    else:
        value = [-1, *shape[1:at], math.prod(shape[at : at + 2]), *shape[at + 2 :]]
    return old._replace(source=repr(value))


def operand_shape(
    operand: SampleTensor, sample: Sequence[int], shape: tuple, role: str, draw: random.Random
) -> tuple:
    """The shape of another operand, where the first one's has changed from the sample's to this."""
    if role == "scale":
        return (1,)
    if role == "matrix":
        return shape[-1], _WIDTH
    if role == "bias":
        return (shape[1], *[1] * (len(shape) - 2)) if len(shape) > 3 else shape[-1:]
    if tuple(sample) == shape:
        return operand.shape
    if tuple(sample) == operand.shape:
        return draw.choice([shape, shape[1:] or shape])
    grown = dict(zip(sample[::-1], shape[::-1]))
    return tuple(size if size == 1 else grown.get(size, size) for size in operand.shape)
