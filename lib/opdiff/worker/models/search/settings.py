"""The names that Paddle and PyTorch give to the same layer, function, argument or weight."""

from __future__ import annotations

import math
import re
from typing import Any, Callable, NamedTuple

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
_WEIGHTS = {
    "_mean": "running_mean",
    "_variance": "running_var",
    "scale": "weight",
    "_weight": "weight",
    "gamma": "weight",
    "beta": "bias",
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
# These change no result, or are told by the weights.
_IGNORED = re.compile(
    r"name|inplace|momentum|sparse|return_\w+|need_weights|(\w+_)?attr|bias|dtype|device|_\w+"
)
LAYOUT = ("dim", "batch_first", "data_format", "start_dim", "end_dim")


INPUTS_FIRST = {"in_proj_weight": False}  # the matrices that belong to no Linear


class Unlike(NamedTuple):
    """An argument that differs, as each side spells it. A side that lacks it has an empty text."""

    meaning: str
    baseline: str
    other: str


def family(name: str) -> str:
    """`Conv2D` and `Conv2d`, or `Tensor.__truediv__` and `divide`, are of one family."""
    last = name.replace(".forward", "").rpartition(".")[2]
    last = re.sub(r"^__[ir](add|sub|mul|truediv|matmul)__$", r"\1", last)
    word = re.sub(r"[123]d|_", "", last.lower())
    return _FAMILIES.get(word, word)


def is_passive(kind: str) -> bool:
    """It may hand on its input as it is, so a port may have one more or one less."""
    return bool(re.search("drop|identity|flatten|sequential", kind.lower()))


def depends_on_mode(kind: str) -> bool:
    return bool(re.search("drop|batchnorm|instancenorm|rrelu|stochastic", kind.lower()))


def weight_name(name: str) -> str:
    return _WEIGHTS.get(name, name)


def unlike(baseline: Any, other: Any, rank: int = 0) -> list[Unlike]:
    """Of two Layers or two Nodes. What only one side has counts if it is not at its default."""
    expected, actual = _meanings(baseline.settings, rank), _meanings(other.settings, rank)
    found = []
    for meaning in {**expected, **actual}:
        sides = [(side.get(meaning), trace) for side, trace in ((expected, baseline), (actual, other))]
        held = [entry for entry, _ in sides if entry]
        if len(held) == 2:
            differs = not _same(held[0][1], held[1][1])
        else:
            name, defaults = held[0][0], next(trace.defaults for entry, trace in sides if entry)
            usual = _meanings({name: defaults[name]}, rank)[meaning][1] if name in defaults else None
            differs = usual is not None and not _same(held[0][1], usual) and meaning != "data_format"
        if differs:
            texts = [f"{entry[0]}={trace.settings[entry[0]]!r}" if entry else "" for entry, trace in sides]
            found.append(Unlike(meaning, *texts))
    return found


def momentum(layer: Any) -> float | None:
    """The weight of a new batch in a batch norm's running statistics. Paddle states the weight of the old."""
    value = layer.settings.get("momentum") if family(layer.kind) == "batchnorm" else None
    return round(1 - value if "_mean" in layer.weights else value, 9) if isinstance(value, float) else None


def same_layout(baseline: Any, other: Any) -> str:
    """Where two layers are told to expect the same order of axes, how each is told."""
    expected, actual = (_meanings(x.settings, 0).get("batch_first") for x in (baseline, other))
    if not expected or not actual or expected[1] != actual[1]:
        return ""
    spelt = [f"{name}={x.settings[name]}" for (name, _), x in ((actual, other), (expected, baseline))]
    return f"{spelt[0]} expects what the baseline's {spelt[1]} does"


def _meanings(settings: dict, rank: int) -> dict[str, tuple[str, Any]]:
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
            meanings[meaning] = (name, value)
    return meanings


def _same(a: Any, b: Any) -> bool:
    are_numbers = isinstance(a, (int, float)) and isinstance(b, (int, float))
    return math.isclose(a, b, rel_tol=1e-6) if are_numbers else a == b
