"""The same weights in PyTorch's layer and in the one that the converter wrote for it."""

import re
from collections.abc import Mapping
from typing import Any

from ...core.conversion import Conversion
from ...worker.weight_names import RULES

_LAID_OUT = {"same": "{}", "transposed": "{}.T", "row": "{}[None]"}  # PyTorch's values, as source text
# These layers keep their weights in other pieces or shapes.
_UNPAIRED = re.compile(
    r"paddle\.nn\.(Transformer|MultiHeadAttention|LayerNorm\(\S*\[\d+,|LSTM\(.*proj_size=[1-9])"
)


def is_unpaired(conversion: Conversion, sample: Mapping[str, Any]) -> bool:
    return bool(sample.get("parameters") and _UNPAIRED.search(conversion.setup))


def differentiable(op: str, parameters: Mapping[str, str]) -> list[str]:
    """The parameters to ask gradients of. That of one which Paddle keeps as a row would differ in shape."""
    rows = {rule.common for rule in RULES if rule.layout == "row" and op == f"torch.nn.{rule.layer}"}
    return [f"net.{path}" for path in parameters if path not in rows]


def with_weights(setups: Mapping[str, Any], parameters: Mapping[str, str]) -> dict[str, Any]:
    """The setups, with lines that load each parameter from the input that `parameters` names for it."""
    if not parameters:
        return dict(setups)
    copies = [f"net.{path}.data.copy_({values})" for path, values in parameters.items()]
    loaded = {**setups, "torch": "\n".join([setups["torch"] or "", *copies])}
    if converted := setups["paddle"]:
        loaded["paddle"] = "\n".join([converted, *_in_paddle(converted, parameters)])
    return loaded


def _in_paddle(setup: str, parameters: Mapping[str, str]) -> list[str]:
    built = re.findall(r"paddle\.nn\.(\w+?)(?:[123]D)?\(", setup)
    rules = [rule for rule in RULES if rule.layer in built and rule.common in parameters]
    # The case asks for gradients under PyTorch's names, so Paddle's layer gets those too.
    lines = [f"net.{rule.common} = net.{rule.own}" for rule in rules if rule.own != rule.common]
    layouts = {rule.common: rule.layout for rule in rules}
    for path, values in parameters.items():
        lines.append(f"net.{path}.set_value({_LAID_OUT[layouts.get(path, 'same')].format(values)})")
    return lines
