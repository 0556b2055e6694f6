"""Softmax cross entropy, with class indices or with soft labels."""

from collections.abc import Iterator

import numpy as np

from ..core import dtypes
from ..core.errors import InputError
from .base import Arrays, Attrs, Convention, Operator, Respelling, RuledOut, Rules, Sample, paddle_page
from .checks import (
    invoke,
    present,
    require_axis,
    require_choice,
    require_flags,
    require_floats,
    require_like,
    require_number,
    require_whole,
)
from .generators import Draw
from .normalisation import LOGIT_FLOOR, log_probabilities


def _keeps_class_axis(inputs: Arrays) -> bool:
    return inputs["label"].ndim == inputs["input"].ndim


def _validate(inputs: Arrays, attrs: Attrs) -> None:
    x, label = inputs["input"], inputs["label"]
    require_floats(inputs, "input", range(2, 33), "[N, …, C]")
    require_axis(attrs, x.ndim)
    require_choice(attrs, "reduction", ("mean", "sum", "none"))
    require_flags(attrs, "soft_label", "use_softmax")
    require_number(attrs, "label_smoothing", 0, 1)
    require_whole(attrs, "ignore_index", -(2**31))
    axis = attrs["axis"] % x.ndim
    require_like(inputs, "input", [x.shape[axis]], "weight")
    if not x.shape[axis]:
        raise InputError("input has no classes")
    if not attrs["use_softmax"]:
        _require_distributions(x, "input", axis)
    if attrs["soft_label"]:
        require_like(inputs, "input", x.shape, "label")
        _require_distributions(label, "label", axis)
        if attrs["ignore_index"] >= 0:
            raise InputError("ignore_index does not go with soft_label")
        return
    shape = [*x.shape[:axis], *[1] * _keeps_class_axis(inputs), *x.shape[axis + 1 :]]
    if list(label.shape) != shape or label.dtype.kind != "i":
        raise InputError(f"label must be integers of shape {shape}, and is {label.dtype}{list(label.shape)}")
    if np.any(((label < 0) | (label >= x.shape[axis])) & (label != attrs["ignore_index"])):
        raise InputError(f"label must lie between 0 and {x.shape[axis] - 1}, or be the ignore_index")
    if attrs["label_smoothing"] and _keeps_class_axis(inputs):
        raise InputError("with label_smoothing, a label of the input's rank must be a soft_label")


def _require_distributions(array: np.ndarray, name: str, axis: int) -> None:
    exact = dtypes.widen(array)
    if not (np.all(exact >= 0) and np.all(np.abs(exact.sum(axis) - 1) < 0.02)):
        raise InputError(f"{name} must hold probabilities that add up to 1")


def _calls(inputs: Arrays, attrs: Attrs) -> dict[str, str]:
    smoothing, weight = attrs["label_smoothing"] or None, present(inputs, "weight")
    changed = {name: value for name, value in attrs.items() if value != _ATTRS[name]}
    calls = {"paddle": invoke("F.cross_entropy", "input", "label", *weight, **changed)}

    axis = attrs["axis"] % inputs["input"].ndim
    classes_second = f".movedim({axis}, 1)" if axis != 1 else ""
    is_column = not attrs["soft_label"] and _keeps_class_axis(inputs)
    label = classes_second if attrs["soft_label"] else (f".squeeze({axis})" if is_column else "")
    tensors = [
        f"label{label}" + (".long()" if inputs["label"].dtype.name in ("int8", "int16", "int32") else ""),
        *weight,
    ]
    options = {name: changed.get(name) for name in ("ignore_index", "reduction")}
    column = f".unsqueeze({axis})" if is_column and attrs["reduction"] == "none" else ""
    if attrs["use_softmax"]:
        call = invoke(
            "F.cross_entropy", f"input{classes_second}", *tensors, **options, label_smoothing=smoothing
        )
        calls["torch"] = call + column
    elif not attrs["soft_label"] and not smoothing and inputs["input"].all():  # log has no gradient at 0
        calls["torch"] = invoke("F.nll_loss", f"input{classes_second}.log()", *tensors, **options) + column
    return calls


def _reference(inputs: Arrays, attrs: Attrs, rules: Rules) -> np.ndarray:
    axis, label, smoothing = attrs["axis"], inputs["label"], attrs["label_smoothing"]
    x = np.moveaxis(dtypes.widen(inputs["input"]), axis, -1)
    logs = log_probabilities(x, -1, rules) if attrs["use_softmax"] else np.log(x)
    weight = np.asarray(inputs.get("weight", np.ones(x.shape[-1])), float)
    if attrs["soft_label"]:
        shares, kept = np.moveaxis(dtypes.widen(label), axis, -1), np.ones(x.shape[:-1], bool)
    else:
        label = label.reshape(x.shape[:-1])
        kept = label != attrs["ignore_index"]
        shares = (label[..., None] == np.arange(x.shape[-1])) * kept[..., None]
    counted = kept if attrs["soft_label"] else shares @ weight
    if attrs["soft_label"] or smoothing:
        shares = shares * (1 - smoothing) + smoothing / x.shape[-1]
    else:  # only the labelled class is read
        logs = np.where(shares, logs, 0)
    if rules["class_weight"] == "per_sample":
        counted = shares @ weight * kept
        losses = -(shares * logs).sum(-1) * counted
    else:
        losses = -(shares * logs) @ weight
    losses = np.where(kept, losses, 0)

    if attrs["reduction"] == "none":
        has_column = (
            rules["soft_axis"] == "kept" if attrs["soft_label"] or smoothing else _keeps_class_axis(inputs)
        )
        return (np.expand_dims(losses, axis) if has_column else losses).astype(inputs["input"].dtype)
    if attrs["reduction"] == "mean" and not kept.any():
        return np.asarray(np.nan if rules["nothing_kept"] == "nan" else 0, inputs["input"].dtype)
    over_all = rules["mean_over"] == "all" and "weight" not in inputs
    divisor = 1 if attrs["reduction"] == "sum" else losses.size if over_all else counted.sum()
    return np.asarray(losses.sum() / divisor, inputs["input"].dtype)


def _twins(inputs: Arrays, attrs: Attrs) -> Iterator[Respelling]:
    if attrs["ignore_index"] >= 0 and not np.any(inputs["label"] == attrs["ignore_index"]):
        yield Respelling(
            "without the ignore_index that no label has", inputs, {**attrs, "ignore_index": -100}
        )


def _sample(draw: Draw) -> Sample:
    shape = [draw.size(3) for _ in range(draw.choice(2, 2, 3))]
    attrs = draw.some(
        reduction=draw.choice("sum", "none"),
        ignore_index=draw.choice(-100, 0, 1, 255),
        soft_label=draw.chance(0.5),
        axis=draw.choice(-1, 1),
        use_softmax=draw.chance(0.7),
        label_smoothing=draw.choice(0.0, 0.1),
    )
    axis = attrs.get("axis", -1) % len(shape)
    shape[axis] = draw.whole(1 if attrs.get("use_softmax", True) else 2, 4)
    rows = [*shape[:axis], *draw.choice([], [], [1]), *shape[axis + 1 :]]
    label = (
        np.empty(shape, draw.dtype)
        if attrs.get("soft_label")
        else np.empty(rows, draw.choice("int64", "int32"))
    )
    return {
        "input": draw.values(shape),
        "label": label,
        **draw.some(weight=draw.uniform([shape[axis]])),
    }, attrs


def _constrain(draw: Draw, inputs: Arrays, attrs: Attrs) -> Arrays:
    x, label, axis = inputs["input"], inputs["label"], attrs["axis"]
    valid = {} if attrs["use_softmax"] else {"input": draw.distributions(x, axis)}
    if "weight" in inputs:
        valid["weight"] = draw.uniform(inputs["weight"].shape, 0.25, 3, inputs["weight"].dtype)
    if attrs["soft_label"]:
        return valid | {"label": draw.distributions(label, axis)}
    label = draw.integers(label.shape, 0, x.shape[axis] - 1, label.dtype)
    return valid | {"label": draw.sprinkle(label, [attrs["ignore_index"]]) if draw.chance(0.4) else label}


_ATTRS = {
    **{"ignore_index": -100, "reduction": "mean", "soft_label": False},
    **{"axis": -1, "use_softmax": True, "label_smoothing": 0.0},
}
_PAGES = ("nn/functional/cross_entropy", "nn.CrossEntropyLoss")

OPERATORS = (
    Operator(
        name="cross_entropy",
        inputs=("input", "label"),
        optional_inputs=("weight",),
        attrs=_ATTRS,
        calls=_calls,
        sample=_sample,
        signatures=(f"F.cross_entropy(input, label, weight, {', '.join(_ATTRS)})",),
        differentiable=("input",),
        constrain=_constrain,
        validate=_validate,
        rules={
            "mean_over": ("kept", "all"),
            "nothing_kept": ("nan", "zero"),
            "class_weight": ("per_class", "per_sample"),
            "soft_axis": ("dropped", "kept"),
            **LOGIT_FLOOR,
        },
        choices={
            "mean_over": "Whether ignored rows count in the mean",
            "nothing_kept": "The mean when every row is ignored",
            "class_weight": "What a class weight scales, with soft labels",
            "soft_axis": "The class axis of an unreduced loss with soft labels",
            "floor": "How far below the largest a logit can lie",
        },
        conventions=(
            Convention(
                "mean_over",
                "all",
                "kept",
                (
                    "With a negative ignore_index, Paddle's mean counts the ignored rows too, "
                    "and PyTorch's does not"
                ),
                *_PAGES,
                applies=lambda attrs: attrs["ignore_index"] < 0,
            ),
            Convention(
                "class_weight",
                "per_sample",
                "per_class",
                "With soft labels, Paddle weights each sample's whole loss, and PyTorch each class's term",
                *_PAGES,
                applies=lambda attrs: attrs["soft_label"],
            ),
            Convention(
                "soft_axis",
                "kept",
                "dropped",
                "For unreduced soft labels, Paddle keeps a class axis of size 1, and PyTorch drops it",
                *_PAGES,
                applies=lambda attrs: attrs["soft_label"],
            ),
        ),
        reference=_reference,
        twins=_twins,
        ruled_out=(
            RuledOut(
                "floor",
                ("minus_64",),
                "takes no logit to be more than 64 below the largest",
                "its loss is documented as log(sum(exp(logits))) minus the label's logit",
                paddle_page(_PAGES[0]),
            ),
            RuledOut(
                "soft_axis",
                ("kept",),
                "adds an axis to the unreduced loss of smoothed hard labels",
                "without soft_label, that is documented to have the shape of the label",
                paddle_page(_PAGES[0]),
                lambda inputs, attrs: not attrs["soft_label"],
            ),
        ),
    ),
)
