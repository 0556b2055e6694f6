"""The cases and experiments of the CTC and RNN-T investigation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import api, operators
from ..core.case import Case
from ..core.errors import InputError
from ..core.tensors import OUT
from ..notebook import Study
from ..operators.alignment import log_softmax
from .common import require_drawable


class Setup(NamedTuple):
    """How the upstream test draws a batch."""

    classes: int
    blank: int
    input_lengths: list[int]
    label_lengths: list[int]

    def draw(self, seed: int, batches: int = 1) -> dict[str, np.ndarray]:
        frames, lengths = self.input_lengths, self.label_lengths
        shape = (max(frames), batches * len(frames), self.classes)
        generator = np.random.default_rng(seed)
        logits, labels = (
            generator.uniform(0.1, 1, shape),
            generator.integers(0, self.classes - 1, (shape[1], max(lengths))),
        )
        return {
            "log_probs": logits.astype("float32"),
            "labels": (labels + (labels >= self.blank)).astype("int32"),
            "input_lengths": np.tile(frames, batches),
            "label_lengths": np.tile(lengths, batches),
        }


def inputs(study: Study) -> tuple[Setup, dict[str, np.ndarray]]:
    """The user's logits and labels, or drawn ones."""
    given = study.parameters
    logits = study.array("logits_file", [3], "[time, sample, class]")
    labels = study.array("labels_file", [2], "[sample, position]")
    classes, blank = given["classes"] if logits is None else logits.shape[2], given["blank"]
    frames, lengths = given["input_lengths"], given["label_lengths"]
    if not frames or len(frames) != len(lengths) or min(frames) < 1 or min(lengths) < 0 or max(lengths) < 1:
        raise InputError(f"input_lengths {frames} and label_lengths {lengths} must be counts, one per sample")
    if classes < 2 or not 0 <= blank < classes:
        raise InputError(f"parameter blank: expected one of 2 or more classes, and got {blank} of {classes}")
    if logits is not None and logits.shape[1] != len(frames):
        counts = f"has {logits.shape[1]} samples, and input_lengths has {len(frames)}"
        raise InputError(f"parameter logits_file: the shape {list(logits.shape)} {counts}")
    require_drawable("classes", [max(frames), len(frames), classes])
    setup = Setup(classes, blank, frames, lengths)
    drawn = setup.draw(given["seed"])
    drawn["log_probs"] = study.cast(drawn["log_probs"] if logits is None else logits)
    return setup, drawn if labels is None else drawn | {"labels": labels}


def exact(case: Case, **rules: str) -> np.ndarray:
    """The loss by opdiff's reference, in float64."""
    return operators.evaluate(replace(case.widened(), grad=()), rules)[OUT]


def loss(inputs: dict[str, Any], **options: Any) -> Case:
    """Per sample: CTC's gradient sums to 0 in every frame, so sums would hide everything."""
    return api.op("ctc_loss", **inputs, **{"reduction": "none", "grad": "log_probs", **options})


def feasible_part(case: Case) -> Case:
    """The samples whose labels fit their inputs."""
    fits = np.isfinite(exact(case))
    if not fits.any():
        raise InputError("every label is too long for its input, so there is no gradient to compare")
    return replace(
        case, inputs={name: x[:, fits] if name == "log_probs" else x[fits] for name, x in case.inputs.items()}
    )


def most_floored(case: Case) -> Case:
    """The one sample of a case whose loss a floor under the probabilities changes most."""
    apart = operators.edited(case, {"attrs": {**case.attrs, "reduction": "none"}})
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(exact(apart) - operators.evaluate(apart, {"floor": "smallest_normal"})[OUT])
    one = [int(gaps.argmax())]
    return replace(
        case, inputs={name: x[:, one] if name == "log_probs" else x[one] for name, x in case.inputs.items()}
    )


def transducer(scores: np.ndarray, label: Any, frames: list[int], lengths: list[int], **options: Any) -> Case:
    integers = {"label": label, "input_lengths": frames, "label_lengths": lengths}
    inputs: dict[str, Any] = {name: np.array(values, "int32") for name, values in integers.items()}
    return api.op(
        "rnnt_loss", input=scores, **inputs, **{"reduction": "none", "fastemit_lambda": 0.0, **options}
    )


def random_transducer(study: Study, **options: Any) -> Case:
    seed = study.parameters["seed"]
    scores = study.cast(log_softmax(np.random.default_rng(seed).normal(size=(2, 5, 4, 6))))
    return transducer(scores, [[1, 2, 3], [4, 5, 1]], [5, 3], [3, 2], grad="input", seed=seed, **options)


def normalised(case: Case) -> Case:
    """An RNN-T case with the log-softmax of its scores."""
    return replace(case, inputs={**case.inputs, "input": log_softmax(case.inputs["input"])})


def as_lod(case: Case, call: str) -> Case:
    """The same sequences end to end, with their lengths beside them instead of padding."""
    logits, labels, frames, lengths = (
        case.inputs[name] for name in ("log_probs", "labels", "input_lengths", "label_lengths")
    )
    x = np.concatenate([logits[:count, sample] for sample, count in enumerate(frames)])
    y = np.concatenate([labels[sample, :count] for sample, count in enumerate(lengths)])[:, None].astype(
        "int32"
    )
    return api.call(paddle=call, x=x, y=y, lengths={"x": frames, "y": lengths}, title="CTC with LoD inputs")


def first_sequence(lod: Case) -> Case:
    """The same call on the first of a LoD case's sequences, with logits of zero, for a short script."""
    lengths = {name: counts[:1] for name, counts in lod.lengths.items()}
    inputs = {name: np.zeros_like(x) if name == "x" else x for name, x in lod.inputs.items()}
    return replace(lod, inputs={name: x[: lengths[name][0]] for name, x in inputs.items()}, lengths=lengths)
