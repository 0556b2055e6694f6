"""Hold a runtime's product of 8-bit matrices against integer arithmetic, which has only one result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import backends
from ...analysis.diagnosis import Fault
from ...analysis.facts.base import rounded
from ...core.target import Target
from ...formats.saved.graph import Cut, SavedModel, SavedOperator
from ...worker.measure import relative_error
from ..result import of_files
from . import files
from .cuts import SavedProgram
from .probes import Arrays

KIND = "MatMulInteger"
_SMALL_PRODUCT = 10**8  # multiplications
_RANGE_OF_7_BITS = (-64, 64)  # of the weights that reduce_range=True makes


class WrongProduct(NamedTuple):
    position: int  # of its step
    hint: of_files.InexactProduct
    fault: Fault


def wrong_products(
    program: SavedProgram, positions: Sequence[int], values: Arrays, target: Target
) -> Iterator[WrongProduct]:
    """Those of these steps that are such a product, and that the target gets wrong. `values` feed them."""
    model, timeout = program.model, program.bench.timeout
    for position in positions:
        step = program.steps[position]
        if step.kind != KIND or len(step.operators) > 1 or not values.keys() >= {*step.inputs}:
            continue
        operator, fed = step.main, {value: values[value] for value in step.inputs}
        wanted = [*operator.outputs, *(value for value in operator.inputs if value not in fed)]
        outcome = files.run(model, program.cut((position,), fed, wanted), fed, target, timeout)
        if not outcome.ok:
            continue
        known = fed | dict(zip(wanted, outcome.outputs.values(), strict=True))
        if error := _error(operator, known, known[operator.outputs[0]]):
            is_cured = _is_right_in_7_bits(model, operator, known, target, timeout)
            hint = of_files.InexactProduct(str(target), rounded(error, 2), is_cured)
            export = backends.route_of(target).export
            project = export.runtime.project.name if export else None
            why = of_files.NotTheIntegerResult(hint.error)
            fault = Fault(str(target), "reference", why, function=KIND, part=operator.name, project=project)
            yield WrongProduct(position, hint, fault)


def _error(operator: SavedOperator, known: Arrays, actual: np.ndarray) -> float:
    """Sums of products of 8-bit numbers are exact in float64."""
    zero = np.zeros(())
    a, b, a_zero, b_zero = (
        known.get(value, zero).astype(float) for value in (*operator.operands, "", "")[:4]
    )
    a, b = a - (a_zero[:, None] if a_zero.ndim == 1 else a_zero), b - b_zero
    # BLAS wakes its threads, which costs more than a small product does.
    is_small = b.ndim == 2 and a.size * b.shape[1] < _SMALL_PRODUCT
    exact = np.einsum("...k,kn->...n", a, b) if is_small else a @ b
    if np.abs(exact).max(initial=0) > np.iinfo(np.int32).max:  # the sum is allowed to overflow
        return 0.0
    return relative_error(exact, actual.astype(float))


def _is_right_in_7_bits(
    model: SavedModel, operator: SavedOperator, known: Arrays, target: Target, timeout: float
) -> bool:
    """Whether the product is exact once its signed weights have half of their range."""
    weight = operator.operands[1]
    if known[weight].dtype != np.int8:
        return False
    fed = {value: known[value] for value in operator.inputs}
    fed[weight] = np.clip(known[weight] // 2, *_RANGE_OF_7_BITS)
    outcome = files.run(model, Cut([operator], fed, operator.outputs), fed, target, timeout)
    return outcome.ok and not _error(operator, fed, *outcome.outputs.values())
