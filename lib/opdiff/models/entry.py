"""`opdiff.locate`: read and check what the user gave, run the comparison, and write its result."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.targets import parse_compared
from ..core import arrays, defaults, words
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from . import dispatch
from .request import inputs as model_inputs
from .request import pairs as users_pairs
from .request.given import InputsRejected, Request, read_model
from .result.located import Located, require_free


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
    """Every independent place where two models part, or one model on two targets."""
    runner.require_timeout(timeout)
    first = read_model(baseline)
    second = first if other is None else read_model(other)
    own = [model.framework for model in (first, second) if model.framework]
    parsed = parse_compared(targets or own, for_files=bool(first.saved or second.saved))
    if len(parsed) > 2:
        raise InputError("give exactly two targets: the baseline's, and the other's")
    if out is not None:
        require_free(Path(out))
    given = model_inputs.read(inputs, size_limit)
    request = Request(first, second, given, parsed, grad, users_pairs.read(pairs), timeout)
    if trace_inputs is not None:
        request = replace(request, trace_inputs=model_inputs.read_traced(trace_inputs, given, size_limit))
    located = _run(replace(request, copies_weights=copy_weights, keeps_checkpoint=out is not None))
    return located if out is None else located.write(out)


def _run(request: Request) -> Located:
    """Run the request. If the baseline rejects its inputs, try again with lists of numbers as tensors."""
    try:
        return dispatch.run(request)
    except InputsRejected as rejection:
        from .result.notes import GivenAsTensors  # not above, since `opdiff.load` imports this module

        for tensors in model_inputs.as_tensors(request.inputs):
            with suppress(InputsRejected):
                located = dispatch.run(replace(request, inputs={**request.inputs, **tensors}))
                return replace(located, remarks=[*located.remarks, GivenAsTensors(tuple(tensors))])
        texts = [f"{name} is the text {x!r:.60}" for name, x in request.inputs.items() if isinstance(x, str)]
        if texts:  # a file's name with a typing error is taken for text
            raise InputError(f"{rejection} ({words.listing(texts)})") from None
        raise InputError(str(rejection)) from None
