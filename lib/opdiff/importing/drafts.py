"""From each side's results to a case that has not been checked yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..backends import idioms
from ..core import dtypes
from ..core.case import Case
from ..worker.scripts.record import Failure
from ..worker.tracing.spelling import Unspellable
from . import layout, notes, trees
from .inputs import Input, Inputs
from .lineage import Calls, Lineage, Use
from .results import NUMPY
from .routes import Routes
from .sides import Fidelity, Side, draws_behind
from .statements import Statements


class Output(NamedTuple):
    """A result of the script's, with the shape and the dtype that the case gives it if those are others."""

    use: Use
    line: int
    shape: Sequence[int] | None = None
    dtype: str = ""


@dataclass(frozen=True)
class CaseRecipe:
    """What a case is to be made of."""

    outputs: Mapping[str, Sequence[Output]]  # by the key that each side has among the case's calls
    shared: Calls = 0  # that both of the script's sides depend on
    manner: Fidelity = field(default_factory=Fidelity)
    holders: Mapping[str, Sequence[Use]] = field(default_factory=dict)  # whose gradients are compared
    overrides: Mapping[int, dict[str, Any]] = field(default_factory=dict)  # other arguments for some calls


@dataclass(frozen=True)
class CaseDraft:
    case: Case
    sides: Mapping[str, Side]
    inputs: Inputs
    notes: list[notes.Note]


def expected(lineage: Lineage, output: Output) -> np.ndarray | Failure:
    """Gives what the script had for an output."""
    if failure := lineage.failure(output.use):
        return failure
    if not output.use.held.tensor:
        raise trees.refusal(output.line, "its result cannot be read as an array")
    array = lineage.array(output.use.held)
    array = array if output.shape is None else array.reshape(output.shape)
    with np.errstate(all="ignore"):
        return array.astype(dtypes.parse(output.dtype)) if output.dtype else array


def draft(routes: Routes, recipe: CaseRecipe) -> CaseDraft:
    inputs, written = Inputs(routes.lineage), {}
    for key, outputs in recipe.outputs.items():
        side = Side(routes, key, [each.use for each in outputs], recipe.shared, recipe.manner)
        for output in outputs:
            if side.takes_as_given(output.use):
                raise trees.refusal(
                    output.line, "its result cannot be followed back to the calls that compute it"
                )
        try:
            written[key] = Statements(side, inputs, recipe.overrides)
        except Unspellable as error:
            raise trees.refusal(outputs[0].line, f"a case cannot spell the {error} that this needs") from None
    taken = {"self", *backends.provided_names()}
    for each in written.values():
        taken |= {*each.bound, *(line.split()[1].partition(".")[0] for line in each.imports)}
    inputs.choose_names(taken)
    taken = {"self", *backends.provided_names(), *(each.name for each in inputs.shared)}
    grad, layers = _grad(recipe, written, inputs, taken)

    setups: dict[str, str] = {}
    calls = {}
    for key, each in written.items():
        results = [_finished(*pair, each) for pair in zip(each.results, recipe.outputs[key], strict=True)]
        setup, calls[key] = layout.split(each, results, inputs.expression, taken, layers.get(key, {}))
        route = routes.taken(sum(1 << position for position in each.side.kept))
        if not recipe.manner.is_eager and route in idioms.BEFORE_A_ROUTE:
            setup = f"{idioms.BEFORE_A_ROUTE[route]}\n{setup}".strip()
        setups |= {key: setup} if setup else {}
    arrays = {each.name: each.array for each in inputs.shared}
    case = Case(arrays, calls, grad, setups=setups, trusts_reference=NUMPY not in calls)
    remarks = _on_unshared(routes.lineage, inputs.shared) if len(calls) > 1 else []
    return CaseDraft(case, {key: each.side for key, each in written.items()}, inputs, remarks)


def _finished(source: str, output: Output, side: Statements) -> str:
    is_a_tensor = output.use.held.kind == "tensor" and side.side.framework != NUMPY
    if not is_a_tensor and (output.use.held.kind == "number" or output.dtype or output.shape is not None):
        source = f"np.asarray({source}, {output.dtype!r})" if output.dtype else f"np.asarray({source})"
    elif output.dtype:
        source = side.idioms.cast.format(source, output.dtype)
    return source if output.shape is None else f"{source}.reshape({list(output.shape)})"


def _grad(
    recipe: CaseRecipe, written: Mapping[str, Statements], inputs: Inputs, taken: set[str]
) -> tuple[tuple[str, ...], dict[str, dict[str, str]]]:
    """Gives the case's `grad`, and for each side the one name that the layers in it then need."""
    layers: dict[str, dict[str, str]] = {key: {} for key in recipe.holders}
    found = []
    for key, holders in recipe.holders.items():
        names = []
        for held in (each.held for each in holders):
            if held.is_weight and held.access:
                layer = layers[key].setdefault(f"__value_{held.made_by}", "net" + "_" * len(layers[key]))
                is_free = layer not in taken and layer not in written[key].bound
                names.append(layer + held.access.replace("[", ".").replace("]", "") if is_free else "")
            else:
                given = inputs.holding(key, held.identity)
                names.append(given.name if given and held.is_leaf else "")
        found.append(names)
    taken.update(name for each in layers.values() for name in each.values())
    if any(each != found[0] or not all(each) for each in found):
        line = next(iter(recipe.outputs.values()))[0].line
        raise trees.refusal(line, "its gradients are not those of the case's inputs and weights")
    return tuple(dict.fromkeys(found[0])) if found else (), layers


def _on_unshared(lineage: Lineage, inputs: Sequence[Input]) -> list[notes.Note]:
    """Notes the inputs that only one side has. Raises InputError if each side drew its own at random."""
    lone = [each for each in inputs if len(each.sides) == 1 and dtypes.is_inexact(each.array.dtype)]
    apart = [(a, b) for a, b in combinations(lone, 2) if a.sides != b.sides and a.array.size == b.array.size]
    for a, b in apart:
        for first, second in product(a.starts, b.starts):
            draws = draws_behind(lineage, first.use), draws_behind(lineage, second.use)
            if draws[0] - draws[1] and draws[1] - draws[0] and not _has_twins(lineage, *draws):
                early, late = sorted(lineage.calls[min(x - y)].line for x, y in (draws, draws[::-1]))
                what = "weights" if a.is_a_weight else "numbers"
                raise trees.refusal(
                    late,
                    f"it draws other random {what} than line {early} does, so the two sides cannot agree; "
                    f"draw them once, and give both sides the same",
                )
    return [notes.UnlikeInputs(tuple(each.name for pair in apart for each in pair))] if apart else []


def _has_twins(lineage: Lineage, first: set[int], second: set[int]) -> bool:
    """Whether two sides drew the same numbers, each after the same seed."""
    files = [
        {x.tensor.file for position in draws for x in lineage.calls[position].outputs[:1] if x.tensor}
        for draws in (first - second, second - first)
    ]
    return bool(files[0]) and files[0] == files[1]
