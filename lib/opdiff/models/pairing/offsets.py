"""What becomes of a saved model's outputs if one of its values is another."""

from collections.abc import Sequence

import numpy as np

from ... import backends
from ...backends.runtimes import ONNX
from ...formats.saved.onnx import Onnx
from ...worker.measure import relative_error
from ..exports import files
from ..exports.probes import Arrays
from .pieces import SavedSide

Change = tuple[str, np.ndarray]  # a value's name, and what it is to be

# After the runtime's own steps, which load the model and run it with every offset.
_ONE_AT_A_TIME = """offsets = {offsets!r}
still = {{**feed, **{{name: np.zeros_like(feed[name]) for name in offsets}}}}
outs = [y for name in offsets for y in model.run(None, {{**still, name: feed[name]}})]"""


def errors(
    side: SavedSide, values: Arrays, changes: Sequence[Change], ends: Sequence[str]
) -> list[float | None]:
    """The error of the worst of these outputs, for each change alone. `values` are those of the plain run."""
    export = backends.route_of(side.target).export
    results = None
    if isinstance(side.model, Onnx) and export and export.runtime.module == ONNX.module:
        results = _in_one_session(side, side.model, values, changes, ends)
    if results is None:
        results = [side.compute(ends, {**side.inputs, value: x}) for value, x in changes]
    return [max(relative_error(values[y], each[y]) for y in ends) if each else None for each in results]


def _in_one_session(
    side: SavedSide, model: Onnx, values: Arrays, changes: Sequence[Change], ends: Sequence[str]
) -> list[dict[str, np.ndarray] | None] | None:
    """Loading a model takes far longer than running it. So each value gets an input that is added to it."""
    cut = side.program.cut(side.needed(ends, side.inputs), side.inputs, ends)
    made = {value for operator in cut.operators for value in operator.outputs}
    if not changes or not made.issuperset(value for value, _ in changes):
        return None
    names = [f"{value}/offset {number}" for number, (value, _) in enumerate(changes)]
    operators, fed = cut.operators, dict(side.inputs)
    for name, (value, x) in zip(names, changes, strict=True):
        operators = model.with_offset(operators, value, name)
        with np.errstate(all="ignore"):
            fed[name] = np.where(x == values[value], 0, x - values[value]).astype(values[value].dtype)
    cut, then = cut._replace(operators=operators, inputs=fed), _ONE_AT_A_TIME.format(offsets=names)
    outcome = files.run(model, cut, fed, side.target, side.timeout, then=then)
    if not outcome.ok:
        return None
    outputs = iter(outcome.outputs.values())
    return [{y: next(outputs) for y in ends} for _ in changes]
