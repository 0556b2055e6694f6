"""What the names and shapes in one state dict tell. It records no framework, and no layer's type."""

import re
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ..worker import weight_names

Arrays = Mapping[str, np.ndarray]
# No Linear's; perhaps of a layer with its own layout; a Linear's; or nothing tells. The earlier outweighs.
MatrixKind = Literal["other", "own", "linear", "unknown"]

FRAMEWORKS = ("torch", "paddle")

_STATISTICS = [rule for rule in weight_names.RULES if rule.layer == "BatchNorm"]
_FOREIGN_STATISTICS = {
    "torch": [rule.own for rule in _STATISTICS],
    "paddle": [rule.common for rule in _STATISTICS],
}
_LINEAR_WORDS = re.compile(r"linear|dense|proj|fc|head|classifier|query|key|value|qkv|^w?[qkvo]$")
_EMBEDDING_WORDS = re.compile(r"emb|^w[tp]e$|^shared$|relative_attention_bias")
_MADE_BY_LAYER = re.compile(r"(\w+)_\d+\.[wb]_\d+")  # Paddle names a parameter after the class of its layer


def misnamed(framework: str, held: Arrays) -> list[str]:
    """The running statistics that carry the other framework's names."""
    foreign = _FOREIGN_STATISTICS.get(framework, [])
    return [name for name in held if name.rpartition(".")[2] in foreign]


def framework_of(held: Arrays) -> str:
    """The framework that BatchNorm's names show, or else most of the matrices. Empty if nothing shows one."""
    if misnamed("torch", held):
        return "paddle"
    if misnamed("paddle", held):
        return "torch"
    votes = [framework for name in held if (framework := framework_of_matrix(name, held))]
    return max(FRAMEWORKS, key=votes.count) if votes else ""


def framework_of_matrix(name: str, held: Arrays) -> str:
    """The framework whose Linear has its outputs on the axis that the bias fits, if only one axis does."""
    weight, bias = held[name], _bias(name, held)
    if bias is None or weight.ndim != 2 or weight.shape[0] == weight.shape[1]:
        return ""
    for framework in FRAMEWORKS:
        if weight.shape[1 if weight_names.inputs_first(framework) else 0] == len(bias):
            return framework
    return ""


def keeps_inputs_first(held: Arrays, is_layers: bool) -> bool:
    """Whether these arrays of PyTorch's include a matrix that is [in, out], as its bias shows.

    One that is named as a Linear may only be converted wrongly, unless a model with such a layer saved it.
    """
    layers = (name.split(".")[-2:][0] for name in held if framework_of_matrix(name, held) == "paddle")
    return any(is_layers or x.startswith("c_") or not _LINEAR_WORDS.search(x.lower()) for x in layers)


def is_of_custom_layer(parameter: str) -> bool:
    """Whether Paddle's own name for a matrix shows that a layer other than a Linear made it."""
    made = _MADE_BY_LAYER.fullmatch(parameter)
    return made is not None and not re.search("linear|dense|fc", made[1])


def kind_of(name: str, held: Arrays, parameter: str) -> MatrixKind:
    """Whether a matrix is a Linear's. `parameter` is Paddle's own name for it, such as linear_0.w_0."""
    *path, last = name.lower().split(".")
    layer = path[-1] if path else ""
    if held[name].ndim != 2 or re.search(r"(weight|bias)_[ih]h", last) or re.match("embedding_", parameter):
        return "other"
    if layer.startswith("c_"):  # GPT-2's layers are [in, out] in some PyTorch models, and not in others
        return "own"
    if parameter.startswith("linear_"):
        return "linear" if last == "weight" else "own"
    if last != "weight" or re.match(r"(layer_norm|p_re_lu)_", parameter):
        return "other"
    if is_of_custom_layer(parameter):
        return "other" if _EMBEDDING_WORDS.search(parameter) else "own"
    if _bias(name, held) is not None:
        return "linear"
    if _EMBEDDING_WORDS.search(layer):
        return "other"
    return "linear" if _LINEAR_WORDS.search(layer) else "unknown"


def _bias(name: str, held: Arrays) -> np.ndarray | None:
    bias = held.get(name.removesuffix("weight") + "bias") if name.endswith("weight") else None
    return bias if bias is not None and bias.ndim == 1 else None
