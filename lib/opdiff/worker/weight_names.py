"""The one table of how frameworks name and lay out the same weight. PyTorch's way is the common one."""

from __future__ import annotations

from collections import Counter
from typing import Iterable, Literal, NamedTuple


class WeightRule(NamedTuple):
    """One weight that a framework keeps otherwise than PyTorch does."""

    framework: str  # empty for a habit of hand-written layers in any framework
    layer: str  # the class in that framework's `nn`, without an ending such as 2D
    common: str  # the weight's name in PyTorch
    own: str  # its name in that framework
    layout: Literal["same", "transposed", "row"] = "same"


RULES = (
    WeightRule("paddle", "BatchNorm", "running_mean", "_mean"),
    WeightRule("paddle", "BatchNorm", "running_var", "_variance"),
    WeightRule("paddle", "InstanceNorm", "weight", "scale"),
    WeightRule("paddle", "PReLU", "weight", "_weight"),
    WeightRule("paddle", "Linear", "weight", "weight", "transposed"),  # [in, out], for PyTorch's [out, in]
    WeightRule("paddle", "Bilinear", "bias", "bias", "row"),
    WeightRule("", "", "weight", "gamma"),
    WeightRule("", "", "bias", "beta"),
)

# PyTorch's MultiheadAttention stacks three Linear layers along the first axis, and Paddle's keeps them apart.
FUSED = {"in_proj_weight": "weight", "in_proj_bias": "bias"}
PROJECTIONS = ("q_proj", "k_proj", "v_proj")
FUSED_INPUTS_FIRST = False  # the stacked matrix is [out, in], as a Linear's is in PyTorch

_COMMON_NAMES = {rule.own: rule.common for rule in RULES}


def common_name(name: str) -> str:
    """PyTorch's name for a weight. The path of its layer, if the name has one, stays as it is."""
    layer, dot, last = name.rpartition(".")
    return layer + dot + _COMMON_NAMES.get(last, last)


def common_names(names: Iterable[str]) -> dict[str, str]:
    """The common name of each. Two that would share one, as `weight` and `scale` do, keep their own."""
    common = {name: common_name(name) for name in names}
    uses = Counter(common.values())
    return {name: name if uses[each] > 1 else each for name, each in common.items()}


def names_of(common: str) -> tuple[str, ...]:
    """Every name under which a weight is known, with PyTorch's first."""
    return (common, *(rule.own for rule in RULES if rule.common == common and rule.own != common))


def inputs_first(framework: str) -> bool:
    """Whether a Linear of this framework keeps its weight as [in, out]."""
    return any(
        (rule.framework, rule.layer, rule.layout) == (framework, "Linear", "transposed") for rule in RULES
    )
