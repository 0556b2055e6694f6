"""Each framework's names for its optimizers, their arguments and their state.

They are read one way for a first guess at a rule, and the other way to tell the user what to change.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .rules import EPSILON_PLACES, Family, Rule

Settings = Mapping[str, Any]

_FAMILIES: dict[str, Family] = {
    **{"sgd": "sgd", "momentum": "sgd", "adam": "adam", "adamw": "adam", "adamax": "adamax"},
    **{"adagrad": "adagrad", "rmsprop": "rmsprop", "adadelta": "adadelta"},
}

# By a field of `Rule`: its argument in PyTorch, and in Paddle. An empty name means that there is none.
_BETAS = {"momentum": ("betas[0]", "beta1"), "smoothing": ("betas[1]", "beta2")}
_EPSILON = {"epsilon": ("eps", "epsilon")}
_MOMENTUM = {"momentum": ("momentum", "momentum")}
_ARGUMENTS: dict[Family, dict[str, tuple[str, str]]] = {
    "sgd": {**_MOMENTUM, "dampening": ("dampening", ""), "nesterov": ("nesterov", "use_nesterov")},
    "adam": {**_BETAS, **_EPSILON, "amsgrad": ("amsgrad", "amsgrad")},
    "adamax": {**_BETAS, **_EPSILON},
    "adagrad": {**_EPSILON, "start": ("initial_accumulator_value", "initial_accumulator_value")},
    "rmsprop": {**_MOMENTUM, **_EPSILON, "smoothing": ("alpha", "rho"), "centered": ("centered", "centered")},
    "adadelta": {**_EPSILON, "smoothing": ("rho", "rho")},
}

# The names of an optimizer's state in either framework, by the slot of `Memory` that holds it.
_SLOTS = {
    "first": ("momentum_buffer", "exp_avg", "velocity", "moment1", "momentum"),
    "second": ("exp_avg_sq", "exp_inf", "sum", "square_avg", "moment2", "inf_norm", "mean_square"),
    "peak": ("max_exp_avg_sq", "moment2_max"),
    "mean": ("grad_avg", "mean_grad"),
    "moves": ("acc_delta", "_avg_squared_update"),
}
_MANY_STEPS = 10**9  # stands for a count whose power of beta has underflowed


def argument(framework: str, family: Family, field: str) -> str:
    """The name of the argument that sets a field of a rule. Empty if the framework has none."""
    names = ("lr", "learning_rate") if field == "rate" else _ARGUMENTS[family].get(field, ("", ""))
    return names[framework == "paddle"]


def fields_of(family: Family) -> tuple[str, ...]:
    """The fields of a rule that this family's own arguments set."""
    return tuple(_ARGUMENTS[family])


def class_name(framework: str, family: Family, has_momentum: bool = False, is_decoupled: bool = False) -> str:
    """The framework's optimizer for such a rule."""
    if family == "sgd":
        return "Momentum" if has_momentum and framework == "paddle" else "SGD"
    if family == "rmsprop":
        return "RMSProp" if framework == "paddle" else "RMSprop"
    return "AdamW" if family == "adam" and is_decoupled else family.capitalize()


def declared(framework: str, kind: str, settings: Settings, count: int) -> Rule | None:
    """The rule that an optimizer of this class should follow after `count` steps. None if it is not known."""
    family = _FAMILIES.get(kind.lower())
    if family is None:
        return None
    rule = with_settings(Rule(family, 0.0, epsilon_at=EPSILON_PLACES[family][0]), framework, settings)
    if framework == "paddle":
        return _of_paddle(rule, settings)
    decay = number(settings, "weight_decay")
    if kind == "AdamW" or settings.get("decoupled_weight_decay"):
        rule = replace(rule, decoupled=decay)
    else:
        rule = replace(rule, l2=decay)
    rate = rule.rate / (1 + count * max(0.0, number(settings, "lr_decay")))
    return replace(rule, rate=rate, factor=-1.0 if settings.get("maximize") else 1.0)


def with_settings(rule: Rule, framework: str, settings: Settings) -> Rule:
    """The rule with whichever of its family's arguments these settings hold."""
    flat = dict(settings)
    if isinstance(betas := settings.get("betas"), list):
        flat |= {f"betas[{position}]": beta for position, beta in enumerate(betas)}
    values: dict[str, Any] = {}
    for field in ("rate", *fields_of(rule.family)):
        if isinstance(value := flat.get(argument(framework, rule.family, field)), int | float):
            values[field] = type(getattr(rule, field))(value)
    if "rate" in values:
        values["rate"] *= number(settings, "rate_factor", 1.0) * number(settings, "lr_ratio", 1.0)
    return replace(rule, **values)


def _of_paddle(rule: Rule, settings: Settings) -> Rule:
    if rule.family == "rmsprop":
        rule = replace(rule, epsilon_at="inside", rate_in_momentum=True)
    if rule.family == "adamax":
        rule = replace(rule, epsilon_at="memory")
    match settings.get("regularizer"):
        case [str(kind), int(coefficient) | float(coefficient)]:
            rule = replace(rule, l1=coefficient) if kind.startswith("L1") else replace(rule, l2=coefficient)
    if settings.get("apply_decay_param_fun", True):
        rule = replace(rule, decoupled=number(settings, "weight_decay"))
    return replace(rule, factor=number(settings, "rescale_grad", 1.0))


def number(settings: Settings, name: str, default: float = 0.0) -> float:
    value = settings.get(name)
    return float(value) if isinstance(value, int | float) else default


def slot_of(name: str, family: Family) -> str | None:
    """The slot of `Memory` for a tensor of an optimizer's state."""
    if name == "moment":  # Paddle has two uses for this name
        return "second" if family == "adagrad" else "first"
    if name == "_avg_squared_grad":
        return "second"
    return next((slot for slot, names in _SLOTS.items() if name in names), None)


def steps_taken(numbers: Settings, settings: Settings) -> int | None:
    """From the numbers in an optimizer's state. Paddle keeps the next power of each beta, and no count."""
    if "step" in numbers:
        return int(number(numbers, "step"))
    for name in ("beta2", "beta1"):
        beta = number(settings, name)
        if f"{name}_pow_acc" in numbers and 0 < beta < 1:
            power = number(numbers, f"{name}_pow_acc")
            return max(0, round(math.log(power, beta)) - 1) if power > 0 else _MANY_STEPS
    return None
