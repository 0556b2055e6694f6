"""The tasks that run a recorded call again in a worker: as a whole, or step by step in float64."""

from __future__ import annotations

import re
from typing import Callable, Iterator

import numpy as np

from .. import failures, measure, steps
from ..adapters.base import Adapter
from ..job import Job
from ..measure import limits
from ..tracing.trace import FunctionCall, Tensor, Trace, Values
from .player import Player
from .reading import RecordingFile
from .rebuilt import RebuiltModel

# What these return is undefined, or is defined by the dtype, so float64 is no measure of it.
_BY_DTYPE = re.compile(r"\.((new_)?empty(_like)?|new|nan_to_num_?)$")
# Among equal values, these may choose any.
_CHOOSES = re.compile(
    r"\.(arg(max|min|sort)|max|min|sort|topk|kthvalue|mode|(nan)?median|cum(max|min)|.*max_pool.*)$"
)
_MULTIPLIES = re.compile(r"(?i)linear|conv|matmul|mm_?$|einsum|attention|lstm|gru|rnn|transformer|tensordot")
_KEPT_BITS = {"TF32": 10, "bfloat16": 7}  # of the 23 that follow a float32's leading one
_ACCOUNTS_FOR = 0.1  # share of the error that may be left, once the operands are rounded like that


class _Changed:
    """The recorded values, with a change to each array of fractions."""

    def __init__(self, values: Values, change: Callable[[np.ndarray], np.ndarray]) -> None:
        self.values, self.change = values, change

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        array = self.values[tensor]
        return self.change(array) if array.dtype.kind == "f" else array


def run(adapter: Adapter, job: Job, path: str, position: int, nudge: float, seed: int) -> dict:
    """The call's outputs. With a nudge, its inputs and weights are moved by that share."""
    steps.begin(adapter, job)
    file, generator = RecordingFile(path), np.random.RandomState(seed)
    keys = list(file.call(position).outputs)

    def nudged(array: np.ndarray) -> np.ndarray:
        return measure.nudge(array, nudge, generator) if nudge else array

    rebuilt = RebuiltModel(
        adapter, file, position, {}, {key: key for key in keys}, {}, _Changed(file, nudged)
    )
    model = rebuilt.layers[""]
    with adapter.running(model, wide=False, grad=False, is_fused=False):
        outputs = model()
    return {key: adapter.values_of(y) for key, y in outputs.items()}


def each_step(adapter: Adapter, job: Job, path: str, position: int, wanted: list) -> dict:
    """Hold the steps at these positions against float64, each from its own recorded inputs.

    Gives those that are `off`, the `errors` of all that ran, and for each that `failed` the reason.
    """
    steps.begin(adapter, job)
    file = RecordingFile(path)
    trace = file.call(position).trace
    assert trace
    off, errors, failed = [], [], []
    for number in wanted:
        try:
            step = _Step(adapter, trace, file, trace.function_calls[number])
            error, finding = step.judged()
        except Exception as reason:
            failed.append([number, failures.describe(reason)])
            continue
        errors.append([number, error])
        off += [{"position": number, **finding}] if finding else []
    return {"off": off, "errors": errors, "failed": failed, "version": adapter.version}


class _Step:
    def __init__(self, adapter: Adapter, trace: Trace, values: Values, call: FunctionCall) -> None:
        self.adapter, self.trace, self.values, self.call = adapter, trace, values, call
        self.precision = limits.narrowest(x.dtype for x in (*call.inputs.values(), *call.outputs))
        self.exact = self._run("float64")

    def judged(self) -> tuple[float, dict | None]:
        """Its largest relative error, and what is known if that is more than rounding."""
        worst = 0.0
        for index, (tensor, exact) in enumerate(zip(self.call.outputs, self.exact)):
            recorded = self.values[tensor]
            if recorded.shape != exact.shape or _BY_DTYPE.search(self.call.name) or self._reads_bits():
                continue
            with np.errstate(all="ignore"):
                expected = exact.astype(recorded.dtype)
            error = measure.relative_error(expected.astype(exact.dtype), recorded.astype(exact.dtype))
            is_off = not self._is_rounding(index, expected, recorded)
            if finding := is_off and self._finding(index, expected, recorded, error):
                return error, finding
            worst = max(worst, error if limits.precision_of(recorded.dtype) else 0.0)
        return worst, None

    def _reads_bits(self) -> bool:
        dtypes = {x.dtype for x in (*self.call.inputs.values(), *self.call.outputs)}
        return self.call.name.endswith(".view") and len(dtypes) > 1

    def _is_rounding(self, index: int, expected: np.ndarray, actual: np.ndarray) -> bool:
        def nudged(side: int, size: float) -> Iterator[np.ndarray]:
            for seed in range(limits.DRAWS):
                generator = np.random.RandomState(seed)
                moved = self._run("float64", lambda x: measure.nudge(x.astype(float), size, generator))  # noqa: B023
                yield np.abs(moved[index].astype(self.exact[index].dtype) - self.exact[index])

        saturates = measure.saturates(self.call.name.replace(".forward", ""))
        tails = measure.saturation_error(expected, self.precision) if saturates else 0.0
        reruns = measure.Reruns((self.precision, self.precision), nudged=nudged, tails=tails)
        tolerance = measure.Tolerance.of(
            self.precision if limits.precision_of(actual.dtype) else actual.dtype, atol=0
        )
        return measure.judge(expected, actual, tolerance, reruns).kind != "value"

    def _finding(self, index: int, expected: np.ndarray, recorded: np.ndarray, error: float) -> dict | None:
        """None if there is a reason for it that is nobody's fault."""
        own = self._run("float32")[index]
        is_whole = not limits.precision_of(recorded.dtype)
        is_so_on_a_cpu = (
            measure.relative_error(own.astype(float), recorded.astype(float)) <= error / limits.SHARED
        )
        if is_whole and (is_so_on_a_cpu or self._may_tie()):
            return None
        if is_so_on_a_cpu and error < limits.lost_digits(self.precision):
            return None
        rounded_to = "" if is_so_on_a_cpu or is_whole else self._rounded_to(index, recorded, error)
        return {
            "error": error,
            "expected": expected,
            "actual": recorded,
            "is_so_on_a_cpu": is_so_on_a_cpu,
            "rounded_to": rounded_to,
        }

    def _may_tie(self) -> bool:
        first = next(iter(self.call.inputs.values()), None)
        values = self.values[first] if first else np.zeros(0)
        return bool(_CHOOSES.search(self.call.name)) and len(np.unique(values)) < values.size

    def _rounded_to(self, index: int, recorded: np.ndarray, error: float) -> str:
        """The format to which a product's operands must be rounded to give the recorded result."""
        for name, bits in _KEPT_BITS.items() if _MULTIPLIES.search(self.call.name) else ():
            for is_cut in (False, True):
                result = self._run("float64", lambda x: _with_bits(x, bits, is_cut))[index]  # noqa: B023
                if measure.relative_error(result, recorded.astype(float)) <= _ACCOUNTS_FOR * error:
                    return name
        return ""

    def _run(self, least_dtype: str, change: Callable[[np.ndarray], np.ndarray] | None = None) -> list:
        adapter = self.adapter
        player = Player(adapter, self.trace, _Changed(self.values, change) if change else self.values)
        player.least_dtype = least_dtype
        adapter.reset(Job("", wide=least_dtype == "float64"))
        with adapter.package.no_grad():
            layer = None if self.call.layer is None else player.built(self.trace.layers[self.call.layer])
            return [adapter.values_of(y) for y in player.run(self.call, player.constant, layer)]


def _with_bits(array: np.ndarray, bits: int, is_cut: bool) -> np.ndarray:
    """A matrix with only so many bits after the leading one. A bias is added in full, so it stays."""
    if array.ndim < 2:
        return array
    fractions, exponents = np.frexp(array.astype(float))
    return np.ldexp((np.trunc if is_cut else np.rint)(np.ldexp(fractions, bits + 1)), exponents - bits - 1)
