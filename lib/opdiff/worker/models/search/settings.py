"""The names that Paddle and PyTorch give to the same layer, function or argument.

Those of weights are in `worker/weight_names.py`.
"""

from __future__ import annotations

import math
import re
from typing import Any, Callable, NamedTuple

from ...tracing.trace import FunctionCall, Layer

_SAME_NUMBER = 1e-6  # relative; a framework may keep an argument in float32

_FAMILIES = {
    "swish": "silu",
    "simplernn": "rnn",
    "syncbatchnorm": "batchnorm",
    "upsamplingbilinear": "upsample",
    "upsamplingnearest": "upsample",
    "interpolate": "upsample",
    "truediv": "div",
    "divide": "div",
    "multiply": "mul",
    "scale": "mul",
    "subtract": "sub",
    "concat": "cat",
    "concatenate": "cat",
    "permute": "transpose",
    "view": "reshape",
    "clip": "clamp",
    "bmm": "matmul",
    "mm": "matmul",
    "chunk": "split",
}
# An argument's name in PyTorch, and how to turn its value into PyTorch's.
_ARGUMENTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "epsilon": ("eps", lambda x: x),
    "variance_epsilon": ("eps", lambda x: x),
    "axis": ("dim", lambda x: x),
    "start_axis": ("start_dim", lambda x: x),
    "stop_axis": ("end_dim", lambda x: x),
    "exclusive": ("count_include_pad", lambda x: not x),
    "time_major": ("batch_first", lambda x: not x),
    "direction": ("bidirectional", lambda x: x != "forward"),
    "normalize_before": ("norm_first", lambda x: x),
    "approximate": ("approximate", lambda x: x not in (False, "none", None)),
    "align_corners": ("align_corners", bool),
    "activation": ("nonlinearity", lambda x: x),
    "mode": ("mode", lambda x: x.lower() if isinstance(x, str) else x),
}
# These change no result, or else the weights show them.
_IGNORED = re.compile(
    r"name|inplace|momentum|sparse|return_\w+|need_weights|(\w+_)?attr|bias|dtype|device|_\w+"
)
# These name axes, so they must differ where one side has its axes in another order.
LAYOUT = ("dim", "batch_first", "data_format", "start_dim", "end_dim")


class _Setting(NamedTuple):
    name: str  # as its own side spells it
    value: object  # as PyTorch would state it


class Argument(NamedTuple):
    """An argument as its own side states it."""

    name: str
    value: object


class Unlike(NamedTuple):
    """An argument that differs. It is None on a side that lacks it."""

    meaning: str  # PyTorch's name for it
    baseline: Argument | None
    other: Argument | None


def family(name: str) -> str:
    """`Conv2D` and `Conv2d`, or `Tensor.__truediv__` and `divide`, are of one family."""
    last = name.replace(".forward", "").rpartition(".")[2]
    last = re.sub(r"^__[ir](add|sub|mul|truediv|matmul)__$", r"\1", last)
    word = re.sub(r"[123]d|_", "", last.lower())
    return _FAMILIES.get(word, word)


def is_passive(kind: str) -> bool:
    """Whether such a layer may hand on its input unchanged, so that a port may have one more or fewer."""
    return bool(re.search("drop|identity|flatten|sequential", kind.lower()))


def depends_on_mode(kind: str) -> bool:
    return bool(re.search("drop|batchnorm|instancenorm|rrelu|stochastic", kind.lower()))


def unlike(baseline: Layer | FunctionCall, other: Layer | FunctionCall, rank: int = 0) -> list[Unlike]:
    """The arguments that differ. One that only one side has counts if it is not at its default.

    `rank` is that of the input, by which a negative axis is the same as a positive one.
    """
    expected, actual = _meanings(baseline.settings, rank), _meanings(other.settings, rank)
    found = []
    for meaning in {**expected, **actual}:
        if meaning not in actual:
            differs = _is_off_default(baseline, meaning, expected[meaning], rank)
        elif meaning not in expected:
            differs = _is_off_default(other, meaning, actual[meaning], rank)
        else:
            differs = not _same(expected[meaning].value, actual[meaning].value)
        if differs:
            stated = _stated(baseline, expected.get(meaning)), _stated(other, actual.get(meaning))
            found.append(Unlike(meaning, *stated))
    return found


def momentum(layer: Layer) -> float | None:
    """The weight of a new batch in a batch norm's running statistics. Paddle states the weight of the old."""
    stated = layer.settings.get("momentum")
    if family(layer.kind) != "batchnorm" or not isinstance(stated, float):
        return None
    return round(1 - stated if momentum_is_the_rest(layer) else stated, 9)


def momentum_is_the_rest(batch_norm: Layer) -> bool:
    """Whether its argument is the weight that the old statistics keep, as in Paddle."""
    return "_mean" in batch_norm.weights


def same_layout(baseline: Layer, other: Layer) -> tuple[Argument, Argument] | None:
    """If two layers are told to expect the same order of axes, the argument that tells each of them."""
    expected, actual = (_meanings(x.settings, 0).get("batch_first") for x in (baseline, other))
    if not expected or not actual or expected.value != actual.value:
        return None
    return Argument(expected.name, baseline.settings[expected.name]), Argument(
        actual.name, other.settings[actual.name]
    )


def _is_off_default(owner: Layer | FunctionCall, meaning: str, setting: _Setting, rank: int) -> bool:
    """PyTorch has no `data_format`, and a port that sets it has moved its axes to match."""
    if meaning == "data_format" or setting.name not in owner.defaults:
        return False
    default = _meanings({setting.name: owner.defaults[setting.name]}, rank)[meaning].value
    return default is not None and not _same(setting.value, default)


def _stated(owner: Layer | FunctionCall, setting: _Setting | None) -> Argument | None:
    return Argument(setting.name, owner.settings[setting.name]) if setting else None


def _meanings(settings: dict, rank: int) -> dict[str, _Setting]:
    """The arguments that matter, by PyTorch's names for them."""
    meanings = {}
    for name, value in settings.items():
        if not _IGNORED.fullmatch(name):
            meaning, convert = _ARGUMENTS.get(name, (name, lambda x: x))
            value = convert(value)
            if name == "stride" and value is None:
                value = settings.get("kernel_size")
            if isinstance(value, (list, tuple)):
                value = value[0] if value and all(x == value[0] for x in value) else list(value)
            if meaning.endswith("dim") and meaning in LAYOUT and rank and type(value) is int:
                value %= rank
            meanings[meaning] = _Setting(name, value)
    return meanings


def _same(a: object, b: object) -> bool:
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        return math.isclose(a, b, rel_tol=_SAME_NUMBER)
    return a == b
