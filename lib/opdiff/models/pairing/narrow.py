"""What each layer costs that the file computes in a lower precision, and which to leave in float32."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...analysis.facts.base import rounded
from ...backends import file_runners
from ...core import dtypes
from ...formats.saved.graph import SavedOperator
from ...formats.saved.onnx import Onnx
from ...worker.measure import limits, relative_error
from ..exports import files, integers
from ..exports.program import Span
from ..result import costs, fixes, hints, narrowing, of_files
from ..result.costs import Cost
from ..result.hints import Hint
from ..result.located import Place
from .originals import SavedOriginal, Substitute, has_same_values
from .pieces import QUANTISES, SavedSide, is_fraction
from .reasons import Reasons
from .trail import Break, Trail

# What a converter adds around the nodes that it is told to keep or to convert.
_CONVERTS = re.compile(r"Cast|Convert|(Dynamic|De)?[qQ]uantizeLinear")
_QUANTISERS = re.compile(r"(Dynamic)?QuantizeLinear")
_QUANTISED_NAME = re.compile(r"_(quant|Q4|Q8)$")
_MUCH = 0.25  # the share of an array's values whose loss explains a layer's error
_FEW_BITS = 8  # times the smallest number of a type: below that, fewer than three bits are left
_MASKS_FROM = 1e30  # a value of this size stands for infinity, and may overflow
_MATTERS = 1 / 8  # of the healthy error: what a broken layer must cost at the least


@dataclass
class NarrowLayer:
    """The file's steps between two twins, of which some are narrow."""

    part: Break  # on the original's inputs
    name: str  # the original's for it
    call: int | None
    is_several: bool  # it holds more than one of the original's layers with weights
    cost: float = math.nan
    wrong_product: integers.WrongProduct | None = None


class Narrowing(NamedTuple):
    costs: list[Cost]
    keep: list[str]
    places: list[tuple[int, Place]]  # each with the position of its call
    faults: list[Fault]
    error_if_kept: float | None  # measured
    expected_error: float  # from the costs of the other layers
    remarks: list[Fact]


def assess(trail: Trail, keys: Sequence[str], explained: set[str], diverges: bool) -> Narrowing:
    """`keys` are the original's outputs that count. The `explained` values differ for another cause."""
    original, precision = trail.original, trail.file.precision
    layers = list(_layers(trail))
    while sum(trail.look_inside(layer.part.span) for layer in layers if layer.is_several):
        layers = list(_layers(trail))
    layers = [x for x in _measured(trail, layers) if x.part.value not in explained]
    substitutes = [Substitute(x.part.twin.tensor, _as_recorded(trail, x.part)) for x in layers]
    errors = original.errors_with(substitutes, keys) if layers and keys else [None] * len(layers)
    unmeasured = [layer.name for layer, error in zip(layers, errors, strict=True) if error is None]
    layers = [
        replace(layer, cost=error) for layer, error in zip(layers, errors, strict=True) if error is not None
    ]
    by_name: dict[str, list[NarrowLayer]] = {}
    for layer in layers:
        by_name.setdefault(layer.name, []).append(layer)
    ranked = costs.costliest_first(
        Cost(name, max(x.part.twin.error for x in own), math.hypot(*(x.cost for x in own)))
        for name, own in by_name.items()
    )
    remarks: list[Fact] = [of_files.CostsNotRun((*dict.fromkeys(unmeasured),))] if unmeasured else []
    remarks += _overflowing_elsewhere(trail, [x for x in layers if not _is_broken(x, precision)])
    if not diverges:
        return Narrowing(ranked, [], [], [], None, 0.0, remarks)

    _check_products(trail, layers)
    broken = [layer for layer in layers if _is_broken(layer, precision)]
    names = costs.to_keep(ranked, precision, {x.name for x in broken if not x.wrong_product})
    kept = [layer for name in names for layer in by_name[name]]
    nodes = _nodes(trail, kept)
    kept += [x for x in layers if x.name not in names and _is_among(trail.file, x, nodes)]
    ranked = [replace(each, is_kept=any(each.layer == x.name for x in kept)) for each in ranked]
    left = costs.errors_left([each for each in ranked if not each.is_kept])[0]
    with trail.file.on_trial():
        trail.file.mended = {}  # keeping layers wide does not cure the file's other mistakes
        error_if_kept = _error_if_kept(trail, kept, keys) if kept else None
    return Narrowing(
        ranked,
        nodes,
        [(-1 if x.call is None else x.call, _place(trail, x, by_name[x.name])) for x in broken],
        [x.wrong_product.fault for x in broken if x.wrong_product],
        error_if_kept,
        left,
        remarks,
    )


def cure(file: SavedSide, nodes: Sequence[str]) -> fixes.Fix | None:
    """How to leave these nodes in float32. Only the converters of ONNX files have a list for that."""
    if not nodes:
        return None
    if isinstance(file.model, Onnx):
        return of_files.LeaveInFloat32(tuple(nodes), file.precision == "int8")
    return narrowing.KeepInFloat32(tuple(nodes))


def may_round(trail: Trail, part: Break) -> bool:
    """Whether lower precision may explain a break: it is small, or one of its own steps is narrow."""
    is_small = part.twin.error <= costs.healthy_error(trail.file.precision)
    return bool(part.twin.layout) and (is_small or any(_narrowness(trail, part.span, part.value)))


def _narrowness(trail: Trail, span: Span, value: str) -> tuple[bool, bool]:
    """Whether the steps that make a value quantise, and whether they hold or make anything in 16 bits."""
    file = trail.file
    operators = file.program.cut(span, {}, [value]).operators if span else []
    held = (file.model.weights.get(x) for each in operators for x in each.inputs)
    types = [weight.dtype for weight in held if weight and weight.dtype]
    types += (trail.dtypes[y].name for n in span for y in file.steps[n].outputs if y in trail.dtypes)
    return file.quantises(operators), limits.is_short(limits.narrowest(types))


def _layers(trail: Trail) -> Iterator[NarrowLayer]:
    file, original, known, taken = trail.file, trail.original, trail.known, trail.taken
    for value, twin in trail.twins.items():
        if value in file.inputs or not twin.layout or not twin.is_telling:
            continue
        span = file.needed([value], known.keys() - {value})
        quantises, has_16_bits = _narrowness(trail, span, value)
        read = [trail.twins[x].tensor for x in file.reads(span) if x in trail.twins]
        only_moves = any(has_same_values(x, twin.tensor) for x in read)
        if not quantises and (only_moves or not has_16_bits):
            continue
        calls = original.leading_to([twin.tensor], taken - {twin.tensor.file, *twin.equals})
        computing = [n for n in calls if not original.only_moves(n)] or calls
        mains = [n for n in computing if _reads_a_matrix(trail, n)] or computing[-1:]
        call = mains[0] if mains else None
        # Layers that hand each other integers have no twins between them, and count as one.
        name = " … ".join(dict.fromkeys(original.node(n) for n in (*mains[:1], *mains[-1:])))
        part = Break(value, twin, span, calls, {x: known[x] for x in file.reads(span)})
        yield NarrowLayer(part, name, call, len(mains) > 1)


def _reads_a_matrix(trail: Trail, position: int) -> bool:
    trace = trail.original.trace
    call = trace.function_calls[position]
    held = trace.layers[call.layer].weights.values() if call.layer is not None else call.inputs.values()
    given = {x.number for x in trace.layer_calls[0].inputs.values()}
    return any(x.made_by < 0 and x.number not in given and len(x.shape) > 1 for x in held)


def _measured(trail: Trail, layers: list[NarrowLayer]) -> Iterator[NarrowLayer]:
    """Each layer with its result on the original's inputs. Those that don't feed each other share a run."""
    file, rounds = trail.file, list[list[NarrowLayer]]()
    for layer in layers:
        for group in (*rounds, None):
            if group is None:
                rounds.append([layer])
            elif not any(
                layer.part.value in x.part.values or x.part.value in layer.part.values for x in group
            ):
                group.append(layer)
                break
    results: dict[str, np.ndarray] = {}
    for group in rounds:
        span = tuple(sorted({position for x in group for position in x.part.span}))
        fed = {value: array for x in group for value, array in x.part.values.items()}
        wanted = [x.part.value for x in group]
        results |= {value: y for value, y in file.run(span, fed, wanted).items() if value in wanted}
    for layer in layers:
        part, layout = layer.part, layer.part.twin.layout
        if layout and part.value in results and results[part.value].shape == part.twin.values.shape:
            error = relative_error(layout.apply(trail.original.store[part.twin.tensor]), results[part.value])
            values = {**part.values, part.value: results[part.value]}
            yield replace(layer, part=part._replace(twin=part.twin._replace(error=error), values=values))


def _as_recorded(trail: Trail, part: Break, values: np.ndarray | None = None) -> np.ndarray:
    """A value of the file, by default the part's result, in the layout and the dtype of its twin."""
    assert part.twin.layout
    recorded = trail.original.store[part.twin.tensor]
    result = part.values[part.value] if values is None else values
    return part.twin.layout.undo(result).reshape(recorded.shape).astype(recorded.dtype)


def _check_products(trail: Trail, layers: Sequence[NarrowLayer]) -> None:
    """Only the layers that are costly enough to be places are held against integer arithmetic."""
    file = trail.file
    for layer in layers:
        products = [n for n in layer.part.span if file.steps[n].kind == integers.KIND]
        if products and layer.cost > _MATTERS * costs.healthy_error(file.precision):
            found = integers.wrong_products(file.program, products, _inside(trail, layer.part), file.target)
            layer.wrong_product = next(found, None)


def _inside(trail: Trail, part: Break) -> dict[str, np.ndarray]:
    """All that a part reads and makes."""
    fed = {value: x for value, x in part.values.items() if value != part.value}
    return fed | trail.file.run(part.span, fed) | dict(part.values)


def _is_broken(layer: NarrowLayer, precision: str) -> bool:
    healthy = costs.healthy_error(precision)
    if layer.wrong_product:
        return True
    return layer.part.twin.error > healthy and layer.cost > _MATTERS * healthy


def _place(trail: Trail, layer: NarrowLayer, namesakes: Sequence[NarrowLayer]) -> Place:
    precision = trail.file.precision
    reasons = Reasons(trail.original, trail.file, layer.part._replace(values=_inside(trail, layer.part)))
    if layer.wrong_product:
        causes: list[Hint] = [layer.wrong_product.hint]
        fix: fixes.Fix | None = hints.fix_for(causes)
    else:
        if precision == "int8":
            causes = [*_fused(trail, layer.part)] or [*_rounded_away(reasons)]
        else:
            causes = [*_out_of_range(trail, layer.part)] or [*_vanishing(reasons, precision)]
        causes = causes or [narrowing.RoundsBadly(precision)]
        nodes = _nodes(trail, namesakes)
        fix = cure(trail.file, nodes)
    place = reasons.place(layer.call, causes)
    return replace(place, layer=layer.name, fix=fix)


def _out_of_range(trail: Trail, part: Break) -> Iterator[Hint]:
    original, precision = trail.original, trail.file.precision
    made = (y for n in part.calls for y in original.trace.function_calls[n].outputs if y.file)
    arrays = [
        original.store[y] for y in made if limits.precision_of(y.dtype) and not y.fingerprint.is_constant
    ]
    ordinary = (np.abs(x[np.abs(x) < _MASKS_FROM]) for x in arrays)
    largest = max((float(x.max(initial=0)) for x in ordinary), default=0.0)
    if largest > float(dtypes.finfo(dtypes.BY_NAME[precision]).max):
        yield narrowing.Overflows(precision, "a value in it", rounded(largest, 2))


def _overflowing_elsewhere(trail: Trail, healthy: Sequence[NarrowLayer]) -> Iterator[Fact]:
    """On a CPU, a runtime often keeps float32 from one narrow operator to the next."""
    if trail.file.precision != "int8":
        names = [layer.name for layer in healthy if any(_out_of_range(trail, layer.part))]
        if names:
            yield of_files.MayOverflowElsewhere((*dict.fromkeys(names),), trail.file.precision)


def _fused(trail: Trail, part: Break) -> Iterator[Hint]:
    """A hint, if the part is healthy as long as the runtime does not fuse it into a kernel on integers."""
    file = trail.file
    if not (plain := file_runners.without_optimisers(file.target)):
        return
    fed = {value: part.values[value] for value in file.reads(part.span)}
    outcome = files.run(file.model, file.program.cut(part.span, fed, [part.value]), fed, plain, file.timeout)
    for y in outcome.outputs.values():
        if (error := relative_error(part.twin.values, y)) <= min(
            part.twin.error / 2, costs.healthy_error("int8")
        ):
            yield of_files.OnlyWhenFused(str(plain), rounded(error, 2))


def _vanishing(reasons: Reasons, precision: str) -> Iterator[Hint]:
    original, calls = reasons.original, reasons.original.trace.function_calls
    least = _FEW_BITS * float(dtypes.finfo(dtypes.BY_NAME[precision]).smallest_subnormal)

    def vanish(arrays: Iterable[np.ndarray]) -> bool:
        fractions = (x for x in arrays if is_fraction(x) and x.size > 1 and x.any())
        return any(np.mean(np.abs(x[x != 0]) < least) > _MUCH for x in fractions)

    if vanish(x for n in reasons.calls for x in original.weights(n).values()):
        yield narrowing.Underflows(precision, "its weight")
    elif vanish(original.store[y] for n in reasons.calls for y in calls[n].outputs if y.file):
        yield narrowing.Underflows(precision, "a value in it")


def _rounded_away(reasons: Reasons) -> Iterator[Hint]:
    """A quantiser whose scale is so coarse that much of its input is lost."""
    values, shares = reasons.found.values, [0.0]
    for operator in reasons.file.operators(reasons.found.span):
        if _QUANTISERS.fullmatch(operator.kind) and values.keys() >= {
            operator.inputs[0],
            operator.outputs[0],
        }:
            shares.append(_share_at_zero(values[operator.inputs[0]], values[operator.outputs[0]]))
    if max(shares) > _MUCH:
        yield of_files.RoundedAway(rounded(max(shares), 2))


def _share_at_zero(given: np.ndarray, quantised: np.ndarray) -> float:
    """The share of the values other than zero that get the same integer as the one nearest to zero."""
    zero = quantised.reshape(-1)[np.abs(given).argmin()]
    return float(np.mean(quantised[given != 0] == zero)) if given.any() else 0.0


def _nodes(trail: Trail, layers: Sequence[NarrowLayer]) -> list[str]:
    """The names by which a converter knows the nodes of these layers."""
    file, names = trail.file, []
    for layer in layers:
        operators = file.operators(layer.part.span)
        own = [each for each in operators if not _CONVERTS.fullmatch(each.kind)]
        if file.precision != "int8":
            own = [
                x
                for x in own
                if any(y in trail.dtypes and dtypes.is_inexact(trail.dtypes[y]) for y in x.outputs)
            ]
        elif kernels := [each for each in own if QUANTISES.search(each.kind)]:
            own = kernels
        else:
            # In QDQ form a tensor stays quantised until all the nodes around it are left out.
            quantised = (each.inputs[0] for each in operators if each.kind == "QuantizeLinear")
            own = [*(each for x in quantised for each in _around(file, x)), *own]
        names += [_QUANTISED_NAME.sub("", each.name or each.layer) for each in own]
    return list(dict.fromkeys(filter(None, names)))


def _is_among(file: SavedSide, layer: NarrowLayer, nodes: Sequence[str]) -> bool:
    """Whether leaving these nodes out, for the sake of other layers, leaves this one wide too."""
    own = [each.name for each in file.operators(layer.part.span) if not _CONVERTS.fullmatch(each.kind)]
    return bool(own) and set(own) <= set(nodes)


def _around(file: SavedSide, value: str) -> Iterator[SavedOperator]:
    """The operator that makes a value, and those that read it, through any conversions."""
    if value in file.makers and not _CONVERTS.fullmatch((maker := file.steps[file.makers[value]].main).kind):
        yield maker
    same = {value}
    for operator in file.model.operators:
        if same.intersection(operator.inputs) and _CONVERTS.fullmatch(operator.kind):
            same.update(operator.outputs)
        elif same.intersection(operator.inputs):
            yield operator


def _error_if_kept(trail: Trail, kept: Sequence[NarrowLayer], keys: Sequence[str]) -> float | None:
    """Run the file with the other file's own operators in place of these layers."""
    original, file = trail.original, trail.file
    if not isinstance(original, SavedOriginal):
        return None
    known = dict(file.inputs)
    for part in sorted((layer.part for layer in kept), key=lambda part: part.span[-1]):
        read = [
            value for value in file.reads(part.span) if value in trail.twins and trail.twins[value].layout
        ]
        if (fed := file.compute(read, known)) is None:
            return None
        known |= fed
        given = dict(original.side.inputs)
        for value, x in fed.items():
            twin = trail.twins[value]
            given[original.value(twin.tensor)] = _as_recorded(trail, part._replace(twin=twin), x)
        result = original.value(part.twin.tensor)
        if (made := original.side.compute([result], given)) is None or not part.twin.layout:
            return None
        with np.errstate(all="ignore"):
            known[part.value] = part.twin.layout.apply(made[result]).astype(part.twin.values.dtype)
    counted = [original.ends[key].file for key in keys]
    ends = {value: tensor for value, tensor in trail.ends.items() if tensor.file in counted}
    if (outputs := file.compute(list(ends), known)) is None:
        return None
    return max(trail.recorded.arranged(tensor, outputs[value]).error for value, tensor in ends.items())
