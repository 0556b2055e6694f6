"""Samples and their Paddle calls, crossed with dtypes, hard values and choices of gradients."""

import base64
import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backends import converter as paconvert
from ...core import dtypes
from ...core.case import Case
from ...core.conversion import Conversion, Snippet
from ...execution import converter
from ...operators.generators import Draw
from . import layers, store
from .names import Chosen

_SHARES = {"float32": 40, "float64": 20, "float16": 4, "bfloat16": 4, "complex64": 10, "complex128": 4}
_SHARES |= {"int32": 6, "int64": 6, "bool": 4}
_PLAIN_SHARE = 0.3  # beside the style "plain"
_FINITE_STYLES = ("ties", "zeros")  # LAPACK leaves the rest undefined


class Drawn(NamedTuple):
    """One sample, with all that makes a case of it. A Dask worker needs no OpInfo of its own."""

    op: str
    family: str
    sample: Mapping[str, Any]
    conversion: Conversion | None
    dtype: str
    size: int = 0

    def case(self, seed: int, turn: int) -> Case:
        draw, sample, made = Draw(f"{seed} {turn} {self.op}"), self.sample, self.conversion
        is_hard = draw.style != "plain" and not draw.chance(_PLAIN_SHARE)
        is_hard &= self.family != "linalg" or draw.style in _FINITE_STYLES
        inputs = {
            name: self._array(each, draw if is_hard else None) for name, each in sample["inputs"].items()
        }
        calls = {"torch": sample["call"], "paddle": made and made.call, "reference": sample.get("reference")}
        setups = {"torch": sample.get("setup"), "paddle": made and made.whole_setup}
        setups = layers.with_weights(setups, sample.get("parameters", {}))
        eligible = (*sample["grad"], *layers.differentiable(self.op, sample.get("parameters", {})))
        # Kernels take other paths where an input needs no gradient, and a backward pass may be what fails.
        choices = [eligible] * len(eligible) + [(name,) for name in eligible]
        return Case(
            inputs,
            {name: call for name, call in calls.items() if call},
            choices[turn % len(choices)] if choices and not draw.chance(0.15) else (),
            setups={name: setup for name, setup in setups.items() if setup},
            conversion=made,
            is_sample=True,
        )

    def _array(self, held: Mapping[str, Any], draw: Draw | None) -> np.ndarray:
        x = np.frombuffer(base64.b64decode(held["data"]), held["dtype"]).reshape(held["shape"])
        if held["dtype"] != self.sample["dtypes"][0]:  # an index, a mask, or an operand of another dtype
            return x
        with np.errstate(over="ignore"):
            x = x.astype(dtypes.BY_NAME[self.dtype])
        if not draw or not held["range"]:
            return x
        hard, (low, high) = draw.values(x.shape, x.dtype), held["range"]
        if not dtypes.is_inexact(x.dtype):  # bounded whole numbers may be indices or sizes
            return hard if low is None and high is None else x
        real = dtypes.widen(hard).real
        outside = (low is not None and ~(real >= low)) | (high is not None and ~(real <= high))
        return np.where(outside, x, hard)


@dataclass(frozen=True, eq=False)
class Sampled:
    """What a sweep draws one operator's cases from."""

    op: str
    family: str
    by_dtype: Mapping[str, Sequence[tuple[Mapping[str, Any], Conversion | None]]]

    def at(self, seed: int, turn: int) -> Drawn:
        chooser = random.Random(f"{seed} {turn} {self.op} sample")
        (dtype,) = chooser.choices(list(self.by_dtype), [_SHARES[each] for each in self.by_dtype])
        return Drawn(self.op, self.family, *chooser.choice(self.by_dtype[dtype]), dtype)


class SamplePlan(NamedTuple):
    subjects: list[Sampled]
    left_out: dict[str, str]  # operators, and why
    converter: str = ""

    @property
    def fingerprint(self) -> str:
        """Changes when another release of opdiff or of the converter would draw other cases."""
        cases = (each.at(0, turn).case(0, turn) for each in self.subjects[::20] for turn in range(3))
        drawn = [(case.calls, case.grad, [x.tobytes() for x in case.inputs.values()]) for case in cases]
        return f"{self.converter} {hashlib.sha256(repr((self.left_out, drawn)).encode()).hexdigest()[:12]}"


def plan(chosen: Mapping[str, Chosen], paddle_release: str | None) -> SamplePlan:
    """Without a release of Paddle to convert for, every sample counts."""
    store.require({name: each.operator for name, each in chosen.items()})
    held = {name: store.read(name) for name in chosen}
    snippets = list({_snippet(sample): None for each in held.values() for sample in each["samples"]})
    made = (
        dict(zip(snippets, converter.convert(snippets, paddle_release), strict=True))
        if paddle_release
        else {}
    )
    name = f"paconvert {paconvert.release_for(paddle_release)}" if made else ""
    subjects, left_out = [], {}
    for op, each in held.items():
        by_dtype: dict[str, list] = {}
        for sample in each["samples"]:
            conversion = made.get(_snippet(sample))
            if not conversion or not (conversion.refusal or layers.is_unpaired(conversion, sample)):
                for dtype in sample["dtypes"]:
                    by_dtype.setdefault(dtype, []).append((sample, conversion))
        if by_dtype:
            subjects.append(Sampled(op, chosen[op].family, by_dtype))
        else:
            is_refused = all(made[_snippet(sample)].refusal for sample in each["samples"])
            why = f"{name} cannot write it" if is_refused else "Paddle's layer has other parameters"
            left_out[op] = each["reason"] or why
    return SamplePlan(subjects, left_out, name)


def _snippet(sample: Mapping[str, Any]) -> Snippet:
    return Snippet(sample["call"], sample.get("setup", ""))
