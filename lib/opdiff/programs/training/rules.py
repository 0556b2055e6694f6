"""The rules by which optimizers change a weight, in terms that belong to no framework."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Family = Literal["sgd", "adam", "adamax", "adagrad", "rmsprop", "adadelta"]
EpsilonAt = Literal["outside", "inside", "uncorrected", "gradient", "memory"]

# Where implementations put epsilon. The first of each is PyTorch's way.
EPSILON_PLACES: dict[Family, tuple[EpsilonAt, ...]] = {
    "sgd": ("outside",),
    "adam": ("outside", "uncorrected", "inside"),
    "adamax": ("gradient", "memory", "outside"),
    "adagrad": ("outside", "inside"),
    "rmsprop": ("outside", "inside"),
    "adadelta": ("inside",),
}


@dataclass(frozen=True, slots=True)
class Rule:
    """How one step changes one parameter, given its clipped gradient."""

    family: Family
    rate: float
    momentum: float = 0.0  # which Adam and Adamax call beta1
    dampening: float = 0.0
    nesterov: bool = False
    smoothing: float = 0.0  # of the squared gradients: beta2, alpha or rho
    epsilon: float = 0.0
    epsilon_at: EpsilonAt = "outside"
    amsgrad: bool = False
    centered: bool = False
    start: float = 0.0  # of Adagrad's sum
    rate_in_momentum: bool = False  # the momentum holds earlier steps at their own learning rates
    factor: float = 1.0  # of the gradient. It is -1 for an optimizer that maximises
    l2: float = 0.0  # times the weight is added to the gradient
    l1: float = 0.0  # times the weight's sign is added to the gradient
    decoupled: float = 0.0  # times the learning rate is the share of the weight that is taken off

    @property
    def has_memory(self) -> bool:
        return self.family != "sgd" or self.momentum != 0

    @property
    def corrected_by(self) -> float:
        """The largest beta whose powers correct a bias, or 0."""
        if self.family == "adam":
            return max(self.momentum, self.smoothing)
        return self.momentum if self.family == "adamax" else 0.0


@dataclass
class Memory:
    """What an optimizer remembers of some elements of one parameter. It starts empty."""

    count: int = 0  # of the steps that it has taken
    slots: dict[str, np.ndarray] = field(default_factory=dict)
    divisor: np.ndarray | None = None  # by which the latest step divided, if its rule adapts
    largest: float = 0.0  # of its recent changes, which sets their rounding

    def change(self, rule: Rule, weight: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Take a step, and return what it adds to the weight."""
        self.count += 1
        if rule.factor != 1:
            gradient = gradient * rule.factor
        if rule.l2:
            gradient = gradient + rule.l2 * weight
        if rule.l1:
            gradient = gradient + rule.l1 * np.sign(weight)
        change = _CHANGES[rule.family](self, rule, gradient)
        if rule.decoupled:
            change -= rule.rate * rule.decoupled * weight
        return change

    def slot(self, name: str, like: np.ndarray, start: float = 0.0) -> np.ndarray:
        if name not in self.slots:
            self.slots[name] = np.full_like(like, start)
        return self.slots[name]

    def averaged(self, name: str, kept: float, new: np.ndarray, share: float | None = None) -> np.ndarray:
        """A running average, after `new` has entered it. By default the two shares add up to 1."""
        held = self.slot(name, new)
        held *= kept
        held += new * (1 - kept if share is None else share)
        return held

    def divided(
        self, rule: Rule, value: np.ndarray, squares: np.ndarray, correction: float = 1.0
    ) -> np.ndarray:
        """The value over the root of the squares, with epsilon in the rule's place."""
        root = math.sqrt(correction)
        if rule.epsilon_at == "inside":
            self.divisor = np.sqrt(squares / correction + rule.epsilon)
        else:
            self.divisor = np.sqrt(squares)
            self.divisor *= 1 / root
            self.divisor += rule.epsilon / root if rule.epsilon_at == "uncorrected" else rule.epsilon
        return value / self.divisor


def _sgd(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    if not rule.momentum:
        return gradient * -rule.rate
    share = 1 - rule.dampening if "first" in memory.slots else 1  # the first step is not dampened
    velocity = memory.averaged("first", rule.momentum, gradient, share)
    return (gradient + rule.momentum * velocity if rule.nesterov else velocity) * -rule.rate


def _adam(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    mean = memory.averaged("first", rule.momentum, gradient)
    squares = memory.averaged("second", rule.smoothing, gradient * gradient)
    if rule.amsgrad:
        squares = np.maximum(memory.slot("peak", gradient), squares, out=memory.slots["peak"])
    change = memory.divided(rule, mean, squares, _correction(rule.smoothing, memory.count))
    change *= -rule.rate / _correction(rule.momentum, memory.count)
    return change


def _adamax(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    mean = memory.averaged("first", rule.momentum, gradient)
    epsilon = {place: rule.epsilon * (place == rule.epsilon_at) for place in EPSILON_PLACES["adamax"]}
    remembered = rule.smoothing * memory.slot("second", gradient) + epsilon["memory"]
    memory.slots["second"] = np.maximum(remembered, np.abs(gradient) + epsilon["gradient"])
    memory.divisor = memory.slots["second"] + epsilon["outside"]
    return mean / memory.divisor * (-rule.rate / _correction(rule.momentum, memory.count))


def _adagrad(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    squares = memory.slot("second", gradient, rule.start)
    squares += gradient * gradient
    return memory.divided(rule, gradient, squares) * -rule.rate


def _rmsprop(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    squares = memory.averaged("second", rule.smoothing, gradient * gradient)
    if rule.centered:
        squares = squares - memory.averaged("mean", rule.smoothing, gradient) ** 2
    scaled = memory.divided(rule, gradient, squares)
    if rule.rate_in_momentum:
        return -memory.averaged("first", rule.momentum, scaled, rule.rate)
    return memory.averaged("first", rule.momentum, scaled, 1) * -rule.rate


def _adadelta(memory: Memory, rule: Rule, gradient: np.ndarray) -> np.ndarray:
    squares = memory.averaged("second", rule.smoothing, gradient * gradient)
    scaled = memory.divided(rule, gradient, squares) * np.sqrt(memory.slot("moves", gradient) + rule.epsilon)
    memory.averaged("moves", rule.smoothing, scaled * scaled)
    return scaled * -rule.rate


def _correction(beta: float, count: int) -> float:
    """What an average that started from zero is short by. NaN for a beta that no optimizer takes."""
    return 1 - beta**count if 0 <= beta < 1 else math.nan


_CHANGES = {
    "sgd": _sgd,
    "adam": _adam,
    "adamax": _adamax,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
    "adadelta": _adadelta,
}
