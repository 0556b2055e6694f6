"""One recorded call of a loss function, in a form that is the same for every way to spell that loss.

`nll_loss` of log-probabilities is a cross entropy, smoothed one-hot labels are labels with a smoothing, and
a mask is a set of ignored labels. A term counts as known only if its formula reproduces the recorded result.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ... import operators
from ...core.case import Case
from ...core.errors import InputError
from ...worker.measure import CHUNK, limits, updates
from ...worker.recording.training_events import LossCall
from .run import Backward, TrainingRun

Reduction = Literal["sum", "mean", "all", "batchmean"]  # "all" is a mean that counts ignored labels too
Activation = Literal["none", "softmax", "sigmoid"]

IGNORED = -1
CROSS_ENTROPY, BINARY = "cross_entropy", "binary_cross_entropy_with_logits"
_CLASSIFYING = (CROSS_ENTROPY, "nll_loss")
_FAMILIES = {"binary_cross_entropy": BINARY, "huber_loss": "smooth_l1_loss"}
_ELEMENTWISE = (BINARY, "smooth_l1_loss", "kl_div", "mse_loss", "l1_loss")
_LARGEST_LOGIT = 100.0  # the frameworks cut the logarithm of a probability off there


@dataclass(frozen=True, eq=False)
class Formula:
    """A loss without its prediction. For a classifying one, each row of the prediction has one label."""

    family: str
    label: np.ndarray
    settings: Mapping[str, Any] = field(default_factory=dict)  # under the catalogue's names
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # `weight` and `pos_weight`
    class_weight: str = "per_class"  # the catalogue's rule
    kept: np.ndarray | None = None  # by a mask, if there is one

    @property
    def has_classes(self) -> bool:
        return self.family in _CLASSIFYING and self.label.ndim == 1

    def total(self, x: np.ndarray) -> float:
        """The sum of all elements' losses."""
        if self.family not in _CLASSIFYING:
            return float(
                np.sum(self._elementwise(x.astype(float)), where=True if self.kept is None else self.kept)
            )
        rows = max(1, CHUNK // x.shape[1])
        return sum(self._classified(x, slice(start, start + rows)) for start in range(0, len(x), rows))

    def divisors(self, x: np.ndarray) -> dict[Reduction, float]:
        size = len(x) if self.family in _CLASSIFYING else np.broadcast(x, self.label).size
        counted = float(size if self.kept is None else self.kept.sum())
        if self.has_classes:
            labels = self.label[self.label != IGNORED]
            counted = float(self.weights["weight"][labels].sum() if self.weights else len(labels))
        if self.family == CROSS_ENTROPY and self.weights and self.class_weight == "per_sample":
            smoothing, weight = self.settings["label_smoothing"], self.weights["weight"]
            plain = counted if self.has_classes else float((self.label @ weight).sum())
            counted = (1 - smoothing) * plain + smoothing * weight.mean() * np.sum(
                self.label != IGNORED
            ) / self.label[0].size
        return {"mean": counted, "sum": 1.0, "all": float(size), "batchmean": float((*x.shape, 1)[0])}

    def _classified(self, x: np.ndarray, rows: slice) -> float:
        x, label = x[rows].astype(float), self.label[rows]
        if self.family == "nll_loss":
            kept = np.flatnonzero(label != IGNORED)
            return float(
                -(x[kept, label[kept]] * (self.weights["weight"][label[kept]] if self.weights else 1)).sum()
            )
        attrs = {"ignore_index": IGNORED, "soft_label": not self.has_classes, **self.settings}
        inputs = {"input": x, "label": label, **self.weights}
        return float(_reference(CROSS_ENTROPY, inputs, attrs, class_weight=self.class_weight).sum())

    def _elementwise(self, x: np.ndarray) -> np.ndarray:
        label = self.label.astype(float)
        if self.family in ("mse_loss", "l1_loss"):
            return np.abs(x - label) ** (2 if self.family == "mse_loss" else 1)
        name = "logit" if self.family == BINARY else "input"
        return _reference(self.family, {name: x, "label": label, **self.weights}, self.settings)


@dataclass(frozen=True, eq=False)
class Term:
    """What one call adds to the loss that `backward` starts from."""

    function: str
    source: str
    share: float  # of that loss
    coefficient: float | None  # by which its reduced result is multiplied. None if it differs by element
    precision: str
    stated: Mapping[str, Any] = field(default_factory=dict)  # its arguments, as the program gave them
    formula: Formula | None = None  # None if it is not known
    x: np.ndarray = field(default_factory=lambda: np.empty(0))  # the prediction
    labels: np.ndarray | None = None  # the classes as they were given, with the ignored ones
    reduction: Reduction = "sum"

    @cached_property
    def total(self) -> float:
        assert self.formula
        return self.formula.total(self.x)

    @property
    def divisors(self) -> dict[Reduction, float]:
        assert self.formula
        return self.formula.divisors(self.x)

    @property
    def slack(self) -> float:
        """The relative error that its result may have."""
        return updates.norm_slack(self.precision, self.x.size)

    def allowance(self, total: float) -> float:
        """How far off such a sum may be. A loss near zero is a difference of large logits."""
        assert self.formula
        largest = float(np.abs(self.x).max(initial=1, where=np.isfinite(self.x)))
        cancels = self.formula.family in (CROSS_ENTROPY, BINARY, "kl_div")
        lost = limits.SUM_ULPS * limits.PRECISIONS[self.precision].eps * largest * self.divisors["mean"]
        return self.slack * abs(total) + lost * cancels


def terms_of(run: TrainingRun, backward: Backward) -> list[Term]:
    """A model that returns a loss of its own gives a term too, whose inside is the model's matter."""
    terms = [_term(run, call, backward.scale) for call in backward.calls]
    for output in backward.outputs if not terms else ():
        if output.value.size == 1:
            coefficient = float(run.values(output.gradient).item()) / backward.scale
            share = coefficient * float(run.values(output.value).item())
            terms.append(Term("", backward.source, share, coefficient, output.value.precision))
    return terms if backward.calls or len(terms) == len(backward.outputs) else []


def _term(run: TrainingRun, call: LossCall, scale: float) -> Term:
    assert call.upstream
    result, upstream = run.values(call.result).astype(float), run.values(call.upstream).astype(float) / scale
    factors = upstream[upstream != 0]
    precision = limits.narrowest(each.dtype for each in (call.result, *call.tensors.values()))
    is_even = factors.size > 0 and np.allclose(factors, factors[0], limits.PRECISIONS[precision].step, 0)
    share = float(np.sum(result * upstream, where=upstream != 0))
    term = Term(
        call.function, call.source, share, float(factors[0]) if is_even else None, precision, call.settings
    )
    if term.coefficient is None:
        return term
    try:
        return _reduced(_with_formula(term, run, call, None if upstream.all() else upstream != 0)) or term
    except (ValueError, LookupError, TypeError):  # shapes or arguments that the formula is not made for
        return term


def _with_formula(term: Term, run: TrainingRun, call: LossCall, kept: np.ndarray | None) -> Term:
    tensors = {name: run.values(x) for name, x in call.tensors.items()}
    weights = {name: tensors.pop(name).astype(float) for name in ("weight", "pos_weight") if name in tensors}
    x, label = tensors.values()
    family, stated = _FAMILIES.get(call.function, call.function), call.settings
    if family in _CLASSIFYING:
        return _classifying(term, run.framework, x, label, weights, kept)
    if family not in _ELEMENTWISE:
        raise LookupError(family)
    settings: dict[str, Any] = {}
    if call.function == "binary_cross_entropy":
        x = (np.log(x, dtype=float) - np.log1p(-x, dtype=float)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    elif family == "smooth_l1_loss":
        settings = {
            "delta": stated.get("delta", stated.get("beta")),
            "is_huber": stated.get("is_huber", "delta" in stated),
        }
    elif family == "kl_div":
        settings = {"log_target": bool(stated.get("log_target"))}
    return replace(term, formula=Formula(family, label, settings, weights, kept=kept), x=x)


def _classifying(
    term: Term, framework: str, x: np.ndarray, label: np.ndarray, weights: dict, kept: np.ndarray | None
) -> Term:
    stated, family = term.stated, term.function
    axis = stated.get("axis", min(1, x.ndim - 1))
    classes, smoothing = x.shape[axis], float(stated.get("label_smoothing") or 0)
    x = np.moveaxis(x, axis, -1).reshape(-1, classes)
    if not stated.get("use_softmax", True):
        x, family = np.log(x), "nll_loss"
    if family == "nll_loss" and np.allclose(
        np.exp(x).sum(1), 1, 0, updates.norm_slack(term.precision, classes)
    ):
        family = CROSS_ENTROPY
    is_soft = label.size == x.size and classes > 1
    class_weight = "per_sample" if framework == "paddle" and (is_soft or smoothing) else "per_class"
    if is_soft:
        label, smoothing = _unsmoothed(
            np.moveaxis(label, axis, -1).reshape(-1, classes), smoothing, term.precision
        )
    given = None if label.ndim == 2 and is_soft else label.reshape(len(x)).astype(np.int64)
    if given is not None:
        is_kept = (is_soft | (given != stated.get("ignore_index"))) & (True if kept is None else kept.ravel())
        label = np.where(is_kept, given, IGNORED)
    formula = Formula(family, label, {"label_smoothing": smoothing}, weights, class_weight)
    return replace(term, formula=formula, x=x, labels=given)


def _unsmoothed(shares: np.ndarray, smoothing: float, precision: str) -> tuple[np.ndarray, float]:
    """Soft labels that are only smoothed classes become those classes, and the smoothing."""
    classes, labels = shares.shape[1], shares.argmax(1)
    spread = float(shares.min()) * classes
    rebuilt = (labels[:, None] == np.arange(classes)) * (1 - spread) + spread / classes
    if np.allclose(shares, rebuilt, limits.PRECISIONS[precision].step, 0):
        return labels, 1 - (1 - spread) * (1 - smoothing)
    return shares.astype(float), smoothing


def _reduced(term: Term) -> Term | None:
    """The term with the reduction that reproduces its result. None if none does."""
    assert term.coefficient
    result, divisors = term.share / term.coefficient, term.divisors
    order: list[Reduction] = sorted(divisors, key=lambda name: name != term.stated.get("reduction"))
    fitting = (
        name for name in order if abs(result * divisors[name] - term.total) <= term.allowance(term.total)
    )
    if not (reduction := next(fitting, None)):
        return None
    if reduction == "sum":  # the program may take the mean itself
        for name in ("mean", "all"):
            if divisors[name] != 1 and math.isclose(term.coefficient * divisors[name], 1, rel_tol=term.slack):
                return replace(term, reduction=name, coefficient=1.0)
    return replace(term, reduction=reduction)


def _reference(
    name: str, inputs: Mapping[str, np.ndarray], attrs: Mapping[str, Any], **rules: str
) -> np.ndarray:
    """Each element's loss, by the catalogue."""
    operator = operators.find(name)
    assert operator.reference
    usual = {rule: values[0] for rule, values in operator.rules.items()}
    return operator.reference(inputs, {**operator.attrs, **attrs, "reduction": "none"}, usual | rules)


def case_of(term: Term) -> Case | None:
    """The call as a case of the catalogue, with the gradient of its prediction. None if it has none."""
    formula = term.formula
    if not formula or formula.family not in operators.catalogue():
        return None
    name = "logit" if formula.family == BINARY else "input"
    floats = {name: term.x, **formula.weights, **({} if formula.has_classes else {"label": formula.label})}
    inputs = {"label": formula.label, **{key: x.astype(term.x.dtype) for key, x in floats.items()}}
    attrs = {**formula.settings, "reduction": "sum"}
    if formula.family == CROSS_ENTROPY:
        attrs |= {"ignore_index": IGNORED, "soft_label": not formula.has_classes}
    try:
        return operators.make_case(formula.family, inputs, attrs, grad=(name,))
    except InputError:  # the catalogue does not take these arguments
        return None


# From a model's output to a term's prediction


def arrangements(term: Term, output: np.ndarray) -> Iterator[np.ndarray]:
    """The output in the shape of the term's prediction, in each way that programs commonly do that."""
    assert term.formula
    if output.size != term.x.size:
        return
    if term.formula.family not in _CLASSIFYING:
        yield output.reshape(term.x.shape)
        return
    for axis in dict.fromkeys([output.ndim - 1, min(1, output.ndim - 1)]):
        if output.ndim and output.shape[axis] == term.x.shape[1]:
            yield np.moveaxis(output, axis, -1).reshape(term.x.shape)


def link(term: Term, outputs: list[np.ndarray]) -> tuple[Activation, int, int] | None:
    """What lies between a model's output and the prediction, with which output and arrangement."""
    assert term.formula
    slack = updates.norm_slack(term.precision, term.x.shape[-1] if term.x.ndim else 1)
    rows = slice(max(1, CHUNK // max(1, term.x[0].size))) if term.x.ndim else ...
    x = term.x[rows]

    def is_near(first: np.ndarray, second: np.ndarray) -> bool:
        return np.allclose(first, second, slack, slack)

    for position, output in enumerate(outputs):
        for way, whole in enumerate(arrangements(term, output)):
            arranged = whole[rows]
            if is_near(arranged, x):
                return "none", position, way
            if term.formula.family == CROSS_ENTROPY and is_near(_softmax(arranged), _softmax(x)):
                return "none", position, way
            if term.formula.family == BINARY and is_near(_sigmoid(arranged), _sigmoid(x)):
                return "none", position, way
            if x.ndim and x.shape[-1] > 1 and is_near(_softmax(arranged), x):
                return "softmax", position, way
            if is_near(_sigmoid(arranged), x):
                return "sigmoid", position, way
    return None


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))
