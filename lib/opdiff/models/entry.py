"""`opdiff.locate`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..backends.targets import parse_compared
from ..core import arrays
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from . import dispatch
from .located import Located, require_free
from .request import Request, read_inputs, read_model, read_pairs

TIMEOUT = 600.0


def locate(
    baseline: Any,
    other: Any = None,
    /,
    inputs: Any = None,
    targets: Sequence[str | Target] = (),
    *,
    grad: bool = False,
    pairs: Mapping[str, str] | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    timeout: float = TIMEOUT,
    size_limit: int = arrays.SIZE_LIMIT,
) -> Located:
    """Every independent place where two models part, or one model on two targets."""
    runner.require_timeout(timeout)
    first = read_model(baseline)
    second = first if other is None else read_model(other)
    own = [model.framework for model in (first, second) if model.framework]
    parsed = parse_compared(targets or own)
    if len(parsed) > 2:
        raise InputError("give exactly two targets: the baseline's, and the other's")
    if out is not None:
        require_free(Path(out))
    request = Request(
        first, second, read_inputs(inputs, size_limit), parsed, grad, read_pairs(pairs), timeout
    )
    located = dispatch.run(request)
    return located if out is None else located.write(out)
