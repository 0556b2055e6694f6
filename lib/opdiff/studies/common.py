"""What the investigations share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..analysis.diagnosis import Run
from ..core import arrays, dtypes
from ..core.case import Case
from ..core.errors import InputError
from ..core.tensors import OUT
from ..render import tables
from ..render.blocks import Block
from ..result import Result
from ..worker.measure import Tolerance, agree


def require_image_shape(shape: list[int]) -> None:
    if len(shape) != 4 or min(shape) < 1:
        raise InputError(f"parameter shape: expected [N, C, H, W], and got {shape}")
    require_drawable("shape", shape)


def require_drawable(name: str, shape: list[int]) -> None:
    if (size := arrays.byte_size(shape, np.dtype(float))) > arrays.SIZE_LIMIT:
        raise InputError(f"parameter {name}: drawing the input takes {size:,} bytes, past the 1 GiB limit")


def folded(result: Result) -> Block:
    return replace(
        tables.of_diagnosis(result), title=f"{result.case.title}: every target, tensor by tensor"
    ).fold()


def eager_twin(result: Result, run: Run) -> Run:
    return result[run.outcome.target.via("eager")]


def is_close(a: np.ndarray, b: np.ndarray, case: Case | None = None) -> bool:
    """Whether two arrays have one shape, and agree within the case's tolerance or else the dtype's."""
    tolerance = Tolerance.of(a.dtype, case.rtol, case.atol) if case else Tolerance.of(a.dtype)
    return a.shape == b.shape and agree(a, b, tolerance)


def largest_gap(a: np.ndarray, b: np.ndarray) -> float:
    """It is infinite between other sizes, and where only one side is NaN."""
    if a.size != b.size:
        return np.inf
    a, b = dtypes.widen(a).reshape(-1), dtypes.widen(b).reshape(-1)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    return float(np.nan_to_num(abs(a[differs] - b[differs]), nan=np.inf, posinf=np.inf).max(initial=0))


def gap_to_eager(result: Result, run: Run) -> float:
    eager = eager_twin(result, run).outcome.tensors
    return max(
        (largest_gap(eager[name], y) for name, y in run.outcome.tensors.items() if name in eager), default=0
    )


def off_eager(result: Result, runs: Sequence[Run]) -> str:
    """A finding's figure for routes that leave their build's eager result."""
    for run in runs:
        if not run.outcome.ok:
            return run.outcome.signal or run.outcome.exception or run.outcome.status
        if run[OUT].shape != eager_twin(result, run)[OUT].shape:
            return "another shape"
    gap = max(gap_to_eager(result, run) for run in runs)
    return f"off by {gap:.3g}" if np.isfinite(gap) else "off by NaN or infinity"


def share(hits: int, total: int, whole: str, noun: str = "") -> str:
    """Such as "32% of pixels". Where rounding would say none or all, it counts: "2 of 7,168 pixels"."""
    if 0.01 <= hits / total <= 0.99:
        return f"{hits / total:.0%} of {whole}"
    return f"{hits:,} of {total:,} {noun or whole}"


def size(array: np.ndarray) -> str:
    """The height and width of a batch of images."""
    return "×".join(map(str, array.shape[2:]))
