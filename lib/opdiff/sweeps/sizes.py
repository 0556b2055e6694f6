"""About how many bytes a config line needs, from its shapes and numbers alone."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from .grammar import ConfigCall, ConfigTensor, leaves


def needed(call: ConfigCall) -> int:
    """Estimates the bytes of the inputs, or of the output where the arguments show that it is larger."""
    inputs = sum(_count(tensor.shape) * tensor.dtype.itemsize for tensor in call.tensors)
    name = call.function.rpartition(".")[2].strip("_")
    name = name.replace("1d", "").replace("2d", "").replace("3d", "")
    try:
        elements = _OUTPUTS.get(name, lambda line: 0)(_Line(call))
    except (LookupError, TypeError, ValueError, ArithmeticError):  # the frameworks will refuse it too
        elements = 0
    return max(inputs, int(elements) * max((tensor.dtype.itemsize for tensor in call.tensors), default=4))


class _Line:
    def __init__(self, call: ConfigCall) -> None:
        self.call, self.shapes = call, [tensor.shape for tensor in call.tensors]

    def get(self, position: int, *names: str, default: Any = None) -> Any:
        given = [*self.call.positional[position : position + 1], *map(self.call.keywords.get, names)]
        return next((value for value in given if value is not None), default)

    def sizes(self, position: int, *names: str) -> Any:
        """A list, or the same spread over the remaining arguments."""
        given = self.get(position, *names)
        return self.call.positional[position:] if isinstance(given, int) and not self.call.keywords else given

    def per_axis(self, position: int, *names: str) -> list[int]:
        """One number for each spatial axis."""
        value = self.get(position, *names)
        is_list = isinstance(value, list | tuple) and len(value) > 1
        return list(map(_count, value)) if is_list else [_count(value)] * len(self.spatial)

    @property
    def first(self) -> int:
        return _count(self.shapes[0])

    @property
    def spatial(self) -> Sequence[int]:
        is_last = any(leaf in ("NLC", "NWC", "NHWC", "NDHWC") for leaf in self.call.leaves())
        return self.shapes[0][1:-1] if is_last else self.shapes[0][2:]

    @property
    def planes(self) -> int:
        return self.first // _count(self.spatial)


def _count(value: Any) -> int:
    """An empty axis counts as 1, since a result may drop it."""
    if isinstance(value, list | tuple):
        return math.prod(map(_count, value))
    if isinstance(value, ConfigTensor):
        return _LARGEST_DRAWN ** min(_count(value.shape), 9)
    return max(1, math.ceil(abs(value))) if isinstance(value, int | float) and abs(value) < math.inf else 1


_LARGEST_DRAWN = 4  # where a tensor holds sizes


def _broadcast(shapes: Iterable[Sequence[int]]) -> int:
    return _count([max(sizes) for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)])


def _product(line: _Line) -> int:
    x, y = line.shapes[-2:]
    if min(len(x), len(y)) < 2:
        return 0
    rows = x[-1 if line.get(2, "transpose_x") is True else -2]
    columns = y[-2 if line.get(3, "transpose_y") is True else -1]
    return _broadcast([x[:-2], y[:-2]]) * rows * columns


def _einsum(line: _Line) -> int:
    operands, arrow, result = str(line.get(0, "equation")).replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for labels, shape in zip(operands.split(","), line.shapes, strict=True):
        before, _, after = labels.partition("...")
        sizes |= dict(zip(before, shape, strict=False)) | dict(zip(after[::-1], shape[::-1], strict=False))
        sizes["."] = max(sizes.get(".", 1), _count(shape[len(before) : len(shape) - len(after)]))
    kept = set(result) if arrow else {label for label in sizes if operands.count(label) != 2}
    return _count([sizes[label] for label in kept])


def _range(line: _Line) -> float:
    start, end, step = line.get(0, "start", default=0), line.get(1, "end"), line.get(2, "step", default=1)
    start, end, step = (1 if isinstance(each, ConfigTensor) else each for each in (start, end, step))
    return math.ceil(abs((start if end is None else end - start) / step))


def _resized(line: _Line) -> int:
    if line.get(1, "size", "output_size") is not None:
        return line.planes * _count(line.per_axis(1, "size", "output_size"))
    return line.first * _count(line.per_axis(2, "scale_factor"))


def _padded(line: _Line, amounts: Any) -> int:
    """Which axis each pair belongs to depends on the mode, so the shortest get the most."""
    listed = [each if type(each) is int else 0 for each in amounts] if not isinstance(amounts, int) else None
    listed = [amounts] * 2 * len(line.spatial) if listed is None else listed
    added = [max(0, sum(listed[at : at + 2])) for at in range(0, len(listed), 2)]
    axes = line.shapes[0] if len(added) >= len(line.shapes[0]) or not line.spatial else line.spatial
    grown = zip(sorted(axes), sorted(added, reverse=True), strict=False)
    return math.ceil(line.first * math.prod(1 + more / max(size, 1) for size, more in grown))


def _windows(line: _Line, stride: int, padding: int) -> int:
    """How many places a kernel is put in, at most."""
    amounts = line.get(padding, "padding", "paddings", default=0)
    most = max((each for each in leaves(amounts) if type(each) is int), default=0)
    steps = zip(line.spatial, line.per_axis(stride, "stride", "strides"), strict=False)
    return _count([(size + 2 * most) / step for size, step in steps])


def _transposed(line: _Line) -> int:
    dilation = max(line.per_axis(7 if "1d" in line.call.function else 6, "dilation"))
    axes = zip(line.spatial, line.per_axis(3, "stride"), line.shapes[1][2:], strict=False)
    grown = _count([size * step + kernel * dilation for size, step, kernel in axes])
    return line.shapes[0][0] * line.shapes[1][1] * grown


def _outer(line: _Line) -> int:
    return _count(line.shapes)


def _square(line: _Line, side: int) -> int:
    return (side + _count(line.get(1, "offset"))) ** 2


_BROADCASTING = """
    add radd sub rsub subtract mul rmul multiply div rdiv divide truediv rtruediv true_divide floordiv
    rfloordiv floor_divide mod rmod remainder floor_mod pow rpow maximum minimum fmax fmin atan2 hypot
    copysign heaviside logaddexp nextafter ldexp gcd lcm lerp where complex polar dist masked_fill isclose
    eq ne lt le gt ge equal not_equal less less_than less_equal greater greater_than greater_equal
    and or xor rand ror rxor lshift rshift logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift broadcast_tensors gammainc gammaincc
    mse_loss l1_loss cosine_similarity pairwise_distance"""
_RULES: dict[str, Callable[[_Line], float]] = {
    _BROADCASTING: lambda line: _broadcast(line.shapes),
    "zeros ones full": lambda line: _count(line.get(0, "shape")),
    "expand broadcast_to as_strided": lambda line: _count(line.sizes(1, "shape", "size")),
    "affine_grid": lambda line: _count(line.get(1, "out_shape")),
    "scatter_nd": lambda line: _count(line.get(2, "shape")),
    "arange": _range,
    "linspace logspace": lambda line: _count(line.get(2, "num")),
    "eye tril_indices triu_indices": lambda line: (
        _count(rows := line.get(0, "num_rows", "row")) * _count(line.get(1, "num_columns", "col") or rows)
    ),
    "tile repeat": lambda line: line.first * _count(line.sizes(1, "repeat_times", "repeats")),
    "repeat_interleave one_hot vander sequence_mask": lambda line: (
        line.first * min(_count(given := line.get(1, "repeats", "num_classes", "n", "maxlen")), _most(given))
    ),
    "histogram histogram_bin_edges": lambda line: _count(line.get(1, "bins")),
    "bincount": lambda line: _count(line.get(2, "minlength")),
    "fft ifft rfft irfft hfft ihfft": lambda line: (
        line.first // _count(line.shapes[0][line.get(2, "axis", default=-1)]) * _count(line.get(1, "n"))
    ),
    "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": lambda line: _count(line.get(1, "s")),
    "fftfreq rfftfreq": lambda line: _count(line.get(0, "n")),
    "interpolate upsample adaptive_avg_pool adaptive_max_pool": _resized,
    "pad zeropad": lambda line: _padded(line, line.get(1, "pad", "padding")),
    "conv": lambda line: line.shapes[0][0] * line.shapes[1][0] * _windows(line, 3, 4),
    "conv_transpose": _transposed,
    "avg_pool max_pool": lambda line: line.planes * _windows(line, 2, 3),
    "unfold": lambda line: line.planes * _windows(line, 2, 3) * _count(line.per_axis(1, "kernel_sizes")),
    "fold": lambda line: _count(line.shapes[0][:-1]) * _count(line.get(1, "output_sizes")),
    "max_unpool": lambda line: line.first * _count(line.per_axis(2, "kernel_size")),
    "grid_sample": lambda line: line.planes * _count(line.shapes[1][1:-1]),
    "matmul rmatmul mm bmm addmm baddbmm": _product,
    "linear": lambda line: _count(line.shapes[0][:-1]) * line.shapes[1][-1],
    "inner cdist": lambda line: _count(line.shapes[0][:-1]) * line.shapes[1][-2],
    "embedding": lambda line: line.first * line.shapes[1][-1],
    "gather index_select": lambda line: _count(line.shapes[1]) * line.first // _along(line),
    "einsum": _einsum,
    "outer kron meshgrid cartesian_prod": _outer,
    "diag diagflat": lambda line: _square(line, line.first) if len(line.shapes[0]) == 1 else 0,
    "diag_embed": lambda line: _count(line.shapes[0][:-1]) * _square(line, line.shapes[0][-1]),
}
_OUTPUTS = {name: rule for names, rule in _RULES.items() for name in names.split()}


def _most(count: Any) -> float:
    """A tensor gives a count for each element, and not sizes to multiply."""
    return _LARGEST_DRAWN if isinstance(count, ConfigTensor) else math.inf


def _along(line: _Line) -> int:
    axis = line.get(2, "axis")
    return _count(line.shapes[0][axis if type(axis) is int else 0])
