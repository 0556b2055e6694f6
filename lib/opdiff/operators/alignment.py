"""CTC and RNN-T: losses that sum over every alignment of a label to an input."""

from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.errors import InputError
from .base import Arrays, Attrs, Operator, RuledOut, Rules, Sample, paddle_page
from .checks import arguments, require_choice, require_counts, require_flags, require_floats, require_whole
from .generators import Draw

_REDUCTIONS = ("mean", "sum", "none")
_LENGTHS = ("input_lengths", "label_lengths")


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def _weights(reduction: str, mean: np.ndarray) -> np.ndarray:
    """What each sample's cost is multiplied by."""
    return mean if reduction == "mean" else np.ones_like(mean)


def _reduce(costs: np.ndarray, reduction: str, dtype: np.dtype) -> np.ndarray:
    return np.asarray(costs if reduction == "none" else costs.sum()).astype(dtype)


def _require_labels(
    inputs: Arrays, attrs: Attrs, name: str, shape: tuple[int, ...], frames: int, classes: int
) -> None:
    require_whole(attrs, "blank", 0, classes - 1)
    require_choice(attrs, "reduction", _REDUCTIONS)
    require_counts(inputs, name, shape, 0, classes - 1)
    require_counts(inputs, "input_lengths", shape[:1], 1, frames)
    require_counts(inputs, "label_lengths", shape[:1], 0, shape[1])
    if np.any((inputs[name] == attrs["blank"]) & (np.arange(shape[1]) < inputs["label_lengths"][:, None])):
        raise InputError(f"{name} holds the blank, {attrs['blank']}")


class _Trellis:
    """CTC's states for a whole batch: each label with a blank before, between and after."""

    def __init__(self, inputs: Arrays, attrs: Attrs, rules: Rules) -> None:
        logits, labels = inputs["log_probs"], inputs["labels"]
        self.log_probs = log_softmax(dtypes.widen(logits))
        if rules["floor"] == "smallest_normal":
            self.log_probs = np.maximum(self.log_probs, np.log(float(dtypes.finfo(logits.dtype).tiny)))
        self.states = np.full((len(labels), 2 * labels.shape[1] + 1), attrs["blank"])
        self.states[:, 1::2] = labels
        self.emitted = np.take_along_axis(self.log_probs, self.states[None], axis=2)
        # A path may skip the blank between two labels that differ.
        self.skip = np.full(self.states.shape, -np.inf)
        self.skip[:, 3::2][labels[:, 1:] != labels[:, :-1]] = 0
        last, state = 2 * inputs["label_lengths"][:, None], np.arange(self.states.shape[1])
        self.final = np.where((state == last) | (state == last - 1), 0, -np.inf)
        self.frames = inputs["input_lengths"]

        self.alpha = np.full(self.emitted.shape, -np.inf)
        self.alpha[0, :, :2] = self.emitted[0, :, :2]
        for t, previous in enumerate(self.alpha[:-1], 1):
            arrivals = [previous, _shift(previous, 1), _shift(previous, 2) + self.skip]
            self.alpha[t] = np.logaddexp.reduce(arrivals) + self.emitted[t]
        self.costs = -np.logaddexp.reduce(
            self.alpha[self.frames - 1, np.arange(len(labels))] + self.final, axis=1
        )
        self.forgiven = np.isposinf(self.costs) & (attrs["zero_infinity"] or rules["infeasible"] == "zero")
        # "mean" first divides each cost by its label's length.
        self.weights = _weights(
            attrs["reduction"], 1 / (np.maximum(inputs["label_lengths"], 1) * len(labels))
        )

    def gradient(self) -> np.ndarray:
        """Of each cost: the softmax, less the posterior probability of emitting that class at that time."""
        gradient, samples = np.exp(self.log_probs), np.arange(len(self.states))[:, None]
        beta = np.full(self.states.shape, -np.inf)
        for t in reversed(range(len(gradient))):
            beta = np.where((self.frames == t + 1)[:, None], self.final, beta)
            posterior = np.exp(self.alpha[t] + beta + self.costs[:, None])
            np.subtract.at(gradient[t], (samples, self.states), posterior)
            gradient[t, np.isposinf(self.costs)] = np.nan
            gradient[t, (t >= self.frames) | self.forgiven] = 0
            onward = beta + self.emitted[t]
            beta = np.logaddexp.reduce([onward, _shift(onward, -1), _shift(onward + self.skip, -2)])
        return gradient


def _shift(scores: np.ndarray, by: int) -> np.ndarray:
    padded = np.pad(scores, [(0, 0), (2, 2)], constant_values=-np.inf)
    return padded[:, 2 - by : 2 - by + scores.shape[1]]


def _ctc(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray:
    trellis = _Trellis(inputs, attrs, rules)
    costs = np.where(trellis.forgiven, 0, trellis.costs) * trellis.weights
    return _reduce(costs, attrs["reduction"], inputs["log_probs"].dtype)


def _ctc_gradient(inputs: Arrays, attrs: Attrs, rules: Rules, upstream: np.ndarray) -> Arrays:
    trellis = _Trellis(inputs, attrs, rules)
    gradient = trellis.gradient() * (upstream * trellis.weights)[:, None]
    return {"log_probs": gradient.astype(inputs["log_probs"].dtype)}


def _ctc_validate(inputs: Arrays, attrs: Attrs) -> None:
    require_floats(inputs, "log_probs", (3,), "[time, sample, class]")
    require_flags(attrs, "norm_by_times", "zero_infinity")
    frames, samples, classes = inputs["log_probs"].shape
    _require_labels(inputs, attrs, "labels", (samples, *inputs["labels"].shape[-1:], 0)[:2], frames, classes)


def _typed(inputs: Arrays, name: str, dtype: str) -> str:
    return name if inputs[name].dtype == dtype else f"{name}.astype('{dtype}')"


def _ctc_calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    # Only a flag that is set is spelt out: releases before 3.3 have no zero_infinity.
    shared = arguments(
        blank=attrs["blank"], reduction=attrs["reduction"], zero_infinity=attrs["zero_infinity"] or None
    )
    lengths = ", ".join(_typed(inputs, name, "int64") for name in _LENGTHS)
    by_times = ", norm_by_times=True" if attrs["norm_by_times"] else ""
    calls = {
        "paddle": f"F.ctc_loss(log_probs, {_typed(inputs, 'labels', 'int32')}, {lengths}, {shared}{by_times})"
    }
    if not by_times:  # Paddle's log_probs are logits: its kernel applies the softmax
        calls["torch"] = (
            f"F.ctc_loss(log_probs.log_softmax(-1), labels, input_lengths, label_lengths, {shared})"
        )
    return calls


class Lattice(NamedTuple):
    """One RNN-T sample. A blank moves on in time, and a label moves on in the label."""

    cost: float
    visits: np.ndarray  # [time, label position]: the share of all paths' weight that passes there
    gradient: np.ndarray  # of the cost, by the scores


def rnnt_lattice(scores: np.ndarray, label: np.ndarray, blank: int) -> Lattice:
    frames, positions = scores.shape[:2]
    wait = scores[..., blank]
    emit = np.pad(scores[:, np.arange(len(label)), label], [(0, 0), (0, 1)], constant_values=-np.inf)
    # One spare row and column, which index -1 reaches too.
    alpha, beta = np.full((2, frames + 1, positions + 1), -np.inf)
    alpha[0, 0] = beta[frames, positions - 1] = 0
    nodes = list(np.ndindex(frames, positions))
    for t, u in nodes[1:]:
        alpha[t, u] = np.logaddexp(alpha[t - 1, u] + wait[t - 1, u], alpha[t, u - 1] + emit[t, u - 1])
    for t, u in reversed(nodes):
        beta[t, u] = np.logaddexp(beta[t + 1, u] + wait[t, u], beta[t, u + 1] + emit[t, u])
    share = alpha[:-1, :-1] - beta[0, 0]
    gradient = np.zeros_like(scores)
    gradient[..., blank] = -np.exp(share + wait + beta[1:, :-1])
    gradient[:, np.arange(len(label)), label] = -np.exp(share + emit + beta[:-1, 1:])[:, :-1]
    return Lattice(-beta[0, 0], np.exp(share + beta[:-1, :-1]), gradient)


def _rnnt_costs_and_gradient(inputs: Arrays, attrs: Attrs, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    scores, normalise = dtypes.widen(inputs["input"]), rules["normalise"] == "log_softmax"
    scores = log_softmax(scores) if normalise else scores
    costs, gradient = np.zeros(len(scores)), np.zeros_like(scores)
    for n, (frames, length) in enumerate(zip(inputs["input_lengths"], inputs["label_lengths"], strict=True)):
        used = np.s_[n, :frames, : length + 1]
        costs[n], visits, gradient[used] = rnnt_lattice(
            scores[used], inputs["label"][n, :length], attrs["blank"]
        )
        if normalise:
            gradient[used] += visits[..., None] * np.exp(scores[used])
    weights = _weights(attrs["reduction"], np.ones(len(scores)) / len(scores))
    return costs * weights, gradient * weights[:, None, None, None]


def _rnnt(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray:
    return _reduce(
        _rnnt_costs_and_gradient(inputs, attrs, rules)[0], attrs["reduction"], inputs["input"].dtype
    )


def _rnnt_gradient(inputs: Arrays, attrs: Attrs, rules: Rules, upstream: np.ndarray) -> Arrays:
    gradient = _rnnt_costs_and_gradient(inputs, attrs, rules)[1] * upstream.reshape(-1, 1, 1, 1)
    return {"input": gradient.astype(inputs["input"].dtype)}


def _rnnt_validate(inputs: Arrays, attrs: Attrs) -> None:
    require_floats(inputs, "input", (4,), "[sample, time, label length + 1, class]")
    samples, frames, positions, classes = inputs["input"].shape
    _require_labels(inputs, attrs, "label", (samples, positions - 1), frames, classes)
    if type(attrs["fastemit_lambda"]) not in (int, float) or not 0 <= attrs["fastemit_lambda"] < np.inf:
        raise InputError(
            f"fastemit_lambda must be a number of 0 or more, and is {attrs['fastemit_lambda']!r}"
        )


def _rnnt_calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    # The lengths must be int32, whatever the docstring says. PyTorch leaves this loss to torchaudio.
    integers = ", ".join(
        _typed(inputs, name, "int32") for name in ("label", "input_lengths", "label_lengths")
    )
    options = arguments(**{**attrs, "fastemit_lambda": float(attrs["fastemit_lambda"])})
    return {"paddle": f"F.rnnt_loss(input, {integers}, {options})"}


def _draw_labels(draw: Draw, inputs: Arrays, attrs: Attrs, name: str, frames: int, classes: int) -> Arrays:
    """Labels without the blank, and lengths of which the first is the longest, as the kernels ask."""
    labels = draw.integers(inputs[name].shape, 0, classes - 2, inputs[name].dtype)
    drawn = {name: labels + (labels >= attrs["blank"])}
    for key, low, high in (("input_lengths", 1, frames), ("label_lengths", 0, labels.shape[-1])):
        drawn[key] = draw.integers(inputs[key].shape, low, high, inputs[key].dtype)
        drawn[key][:1] = high
    return drawn


def _ctc_sample(draw: Draw) -> Sample:
    samples, classes = draw.whole(1, 3), draw.whole(2, 4)
    inputs = {
        "log_probs": draw.values([draw.whole(1, 6), samples, classes]),
        "labels": np.empty([samples, draw.size(3)], "int32"),
        **dict.fromkeys(_LENGTHS, np.empty(samples, "int64")),
    }
    flags = {"norm_by_times": draw.chance(0.2), "zero_infinity": draw.chance(0.5)}
    return inputs, draw.some(blank=draw.whole(0, classes - 1), reduction=draw.choice(*_REDUCTIONS), **flags)


def _rnnt_sample(draw: Draw) -> Sample:
    samples, length, classes = draw.whole(1, 2), draw.size(3), draw.whole(2, 4)
    inputs = {
        "input": draw.values([samples, draw.whole(1, 4), length + 1, classes]),
        "label": np.empty([samples, length], "int32"),
        **dict.fromkeys(_LENGTHS, np.empty(samples, "int32")),
    }
    attrs = draw.some(blank=draw.whole(0, classes - 1), reduction=draw.choice(*_REDUCTIONS))
    return inputs, attrs | draw.some(fastemit_lambda=draw.choice(0.0, 0.0, 0.1))


def _rnnt_constrain(draw: Draw, inputs: Arrays, attrs: Attrs) -> Arrays:
    """The scores are log-probabilities, so none is positive."""
    scores = inputs["input"]
    return {"input": -np.abs(scores), **_draw_labels(draw, inputs, attrs, "label", *scores.shape[1::2])}


def _cost_axes(attrs: Attrs) -> tuple[str, ...]:
    return ("sample",) if attrs["reduction"] == "none" else ()


OPERATORS = (
    Operator(
        name="ctc_loss",
        inputs=("log_probs", "labels", "input_lengths", "label_lengths"),
        attrs={"blank": 0, "reduction": "mean", "norm_by_times": False, "zero_infinity": False},
        calls=_ctc_calls,
        sample=_ctc_sample,
        signatures=(
            "F.ctc_loss(log_probs, labels, input_lengths, label_lengths, blank, reduction, norm_by_times,"
            " zero_infinity)",
        ),
        differentiable=("log_probs",),
        constrain=lambda draw, inputs, attrs: _draw_labels(
            draw, inputs, attrs, "labels", *inputs["log_probs"].shape[::2]
        ),
        validate=_ctc_validate,
        rules={"floor": ("none", "smallest_normal"), "infeasible": ("inf", "zero")},
        choices={
            "floor": "The least probability of a class",
            "infeasible": "The cost of a label too long for its input",
        },
        reference=_ctc,
        reference_gradient=_ctc_gradient,
        axes=lambda inputs, attrs: {"log_probs": ("time", "sample", "class"), "out": _cost_axes(attrs)},
        not_derivative=lambda attrs: (
            "norm_by_times scales the gradient alone" if attrs["norm_by_times"] else None
        ),
        ruled_out=(
            RuledOut(
                "infeasible",
                ("zero",),
                "gives 0 for a label too long for its input, with zero_infinity=False",
                "only zero_infinity=True is documented to set an infinite loss to zero",
                paddle_page("nn/functional/ctc_loss"),
                since=(3, 3),
            ),
            RuledOut(
                "floor",
                ("smallest_normal",),
                "takes no probability to be below the dtype's smallest normal number",
                "the CTC loss is minus the logarithm of the label's probability, which has no such limit",
                paddle_page("nn/functional/ctc_loss"),
            ),
        ),
    ),
    Operator(
        name="rnnt_loss",
        inputs=("input", "label", "input_lengths", "label_lengths"),
        attrs={"blank": 0, "fastemit_lambda": 0.001, "reduction": "mean"},
        calls=_rnnt_calls,
        sample=_rnnt_sample,
        signatures=(
            "F.rnnt_loss(input, label, input_lengths, label_lengths, blank, fastemit_lambda, reduction)",
        ),
        differentiable=("input",),
        constrain=_rnnt_constrain,
        validate=_rnnt_validate,
        rules={"normalise": ("none", "log_softmax")},
        choices={"normalise": "Whether the scores are normalised first"},
        reference=_rnnt,
        reference_gradient=_rnnt_gradient,
        axes=lambda inputs, attrs: {
            "input": ("sample", "time", "label position", "class"),
            "out": _cost_axes(attrs),
        },
        not_derivative=lambda attrs: (
            "fastemit_lambda changes the gradient alone" if attrs["fastemit_lambda"] else None
        ),
    ),
)
