"""`opdiff.locate`, which takes recordings beside all that `models` takes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import models
from ..core import arrays, defaults
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from ..models.result.located import Located, require_free
from ..worker.recording import stream


def locate(
    baseline: Any,
    other: Any = None,
    /,
    inputs: Any = None,
    targets: Sequence[str | Target] = (),
    *,
    grad: bool = False,
    pairs: Mapping[str, str] | str | os.PathLike[str] | None = None,
    copy_weights: bool = False,
    trace_inputs: Any = None,
    out: str | os.PathLike[str] | None = None,
    timeout: float = defaults.MODEL_TIMEOUT,
    size_limit: int = arrays.SIZE_LIMIT,
) -> Located:
    """Every independent place where two models or two recorded programs part, or one model on two targets.

    One recording alone is held against a CPU's float64.
    """
    given = [each for each in (baseline, other) if each is not None]
    options = {"grad": grad, "pairs": pairs, "copy_weights": copy_weights, "trace_inputs": trace_inputs}
    if not any(map(_is_meant_as_a_recording, given)):
        rest: dict[str, Any] = options | {"out": out, "timeout": timeout, "size_limit": size_limit}
        return models.locate(baseline, other, inputs, targets, **rest)
    if others := [each for each in given if not _is_meant_as_a_recording(each)]:
        raise InputError(
            f"{others[0]!s:.100}: is no recording, and a recording is compared only with another"
        )
    if unused := [
        name for name, x in {"inputs": inputs, **options}.items() if x is not None and x is not False
    ]:
        raise InputError(f"recordings hold their own inputs, weights and gradients, so leave out {unused[0]}")
    runner.require_timeout(timeout)
    if out is not None:
        require_free(Path(out))
    from . import entry

    located = entry.locate([os.path.expanduser(each) for each in given], targets, timeout)
    return located if out is None else located.write(out)


def _is_meant_as_a_recording(given: Any) -> bool:
    """By its name or by its first bytes, so that a damaged one gets the message of a recording."""
    return isinstance(given, str | os.PathLike) and (
        os.fspath(given).endswith(".opdiff") or stream.is_recording(given)
    )
