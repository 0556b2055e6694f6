"""What a divergence needs: each unusual thing about its case is undone, to see whether it goes away."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from textwrap import dedent
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import backends, operators
from ..core import dtypes, syntax
from ..core.case import Case
from ..core.errors import InputError
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import Name
from ..execution import runner
from ..operators import images
from ..worker.measure import Tolerance, agree
from . import telling
from .diagnosis import Diagnosis

Kind = Literal["backward", "argument", "omitted", "frozen", "dtype", "shape", "values"]
Change = tuple[Kind, str, str, dict[str, Any]]  # a condition, with the fields of the case that undo it

_TRIALS, _COMPILED_TRIALS = 24, 4
_LARGEST = 10**6  # elements
_LARGE, _TINY = 1e3, 1e-6


class Condition(NamedTuple):
    kind: Kind
    input: str
    feature: str  # of that input: its dtype, or words such as "is empty"
    without: Case  # which does not diverge


def needed(diagnosis: Diagnosis, outcomes: Sequence[Outcome], timeout: float) -> Iterator[Condition]:
    """`outcomes` are the targets' and the witnesses'. Nothing is claimed of a failure that comes and goes."""
    case = diagnosis.case
    crashed = [each for each in outcomes if each.status == "crash"]
    held = dict.fromkeys(name for each in outcomes for name in each.tensors)
    differing = [name for name in held if not _all_agree(case, outcomes, name)]
    names = [each.tensor for each in diagnosis.at_fault if each.tensor in differing] or differing
    if (
        any(each.status == "timeout" for each in outcomes)
        or any(each.kind == "nondeterministic" for each in diagnosis.at_fault)
        or sum(x.size for x in case.inputs.values()) > _LARGEST
        or (not names and all(each.ok for each in outcomes))
    ):
        return
    trials = (
        _COMPILED_TRIALS if any(backends.route_of(each.target).compiles for each in outcomes) else _TRIALS
    )
    for kind, name, feature, edit in itertools.islice(_changes(case, is_compared=not crashed), trials):
        if without := _valid(case, edit):
            for each in crashed:  # a trial that survives may have done harm
                runner.refresh(each.target)
            reruns = [runner.run(without, each.target, timeout) for each in crashed or outcomes]
            compared = [each for each in names if each and not crashed]
            if all(each.ok for each in reruns) and all(
                _all_agree(without, reruns, each) for each in compared
            ):
                yield Condition(kind, name, feature, without)


def keywords(call: str) -> dict[str, str]:
    """The source of each keyword argument."""
    found = (node for node in ast.walk(syntax.parse(dedent(call))) if isinstance(node, ast.keyword))
    return {node.arg: ast.unparse(node.value) for node in found if node.arg}


def _all_agree(case: Case, outcomes: Sequence[Outcome], name: Name) -> bool:
    """False too if nobody holds the tensor. NumPy promotes dtypes in its own way."""
    holders = [each for each in outcomes if name in each.tensors]
    types = {each[name].dtype for each in holders if each.target != REFERENCE}
    return (
        bool(holders)
        and len(types) < 2
        and all(
            agree(a[name], b[name], Tolerance.of(next(iter(types), a[name].dtype), case.rtol, case.atol))
            for a, b in itertools.pairwise(holders)
        )
    )


def _valid(case: Case, edit: dict[str, Any]) -> Case | None:
    with suppress(InputError):
        return operators.edited(case, edit)
    return None


def _changes(case: Case, is_compared: bool) -> Iterator[Change]:
    if case.grad:
        yield "backward", "", "", {"grad": ()}
    yield from _of_attributes(case) if case.op else _of_keywords(case, is_compared)
    yield from _of_omitted_inputs(case) if case.op else ()
    floats = [name for name, x in case.inputs.items() if dtypes.is_inexact(x.dtype)]
    for name in operators.differentiable(case.op, case.inputs) if case.op else floats:
        if case.grad and name not in case.grad:
            yield "frozen", name, "", {"grad": (*case.grad, name)}
    yield from _of_dtype(case)
    for name in telling.data(case.inputs):
        yield from _of_contents(case, name)


def _of_attributes(case: Case) -> Iterator[Change]:
    for name in case.attrs:
        edit: dict[str, Any] = {"attrs": {key: value for key, value in case.attrs.items() if key != name}}
        if name == "data_format" and images.is_channels_last(case.attrs):
            edit["inputs"] = {**case.inputs, "x": np.ascontiguousarray(np.moveaxis(case.inputs["x"], -1, 1))}
        yield "argument", "", "", edit
    for name in operators.find(case.op or "").optional_inputs:
        if name in case.inputs and name not in case.grad:
            yield "argument", "", "", {"inputs": {key: x for key, x in case.inputs.items() if key != name}}


def _of_keywords(case: Case, is_compared: bool) -> Iterator[Change]:
    """Calls that are compared must all lose the argument. One may have it under another name."""
    given = {framework: keywords(call) for framework, call in case.calls.items()}
    seen = []
    for name, value in dict.fromkeys(pair for own in given.values() for pair in own.items()):
        dropped = {
            framework: name if name in own else next((key for key in own if own[key] == value), None)
            for framework, own in given.items()
        }
        if dropped not in seen and (all(dropped.values()) or not is_compared):
            seen.append(dropped)
            calls = {key: _without_keyword(call, dropped[key]) for key, call in case.calls.items()}
            yield "argument", "", "", {"calls": calls}


def _without_keyword(call: str, name: str | None) -> str:
    tree = syntax.parse(dedent(call))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and name:
            node.keywords = [each for each in node.keywords if each.arg != name]
    return ast.unparse(tree)


def _of_omitted_inputs(case: Case) -> Iterator[Change]:
    """They are given together, in the first shape that the operator takes."""
    optional, x = operators.find(case.op or "").optional_inputs, next(iter(case.inputs.values()))
    omitted = [name for name in optional if name not in case.inputs]
    shapes = [case.inputs[name].shape for name in optional if name in case.inputs]
    for shape in [*shapes, *((size,) for size in x.shape)] if omitted else ():
        inputs = {**case.inputs, **{name: np.full(shape, 0.5, x.dtype) for name in omitted}}
        learnt = [name for name in operators.differentiable(case.op or "", inputs) if name in omitted]
        if _valid(case, edit := {"inputs": inputs, "grad": case.grad and (*case.grad, *learnt)}):
            yield "omitted", "", "", edit
            return


def _of_dtype(case: Case) -> Iterator[Change]:
    for name in telling.data(case.inputs)[:1]:
        if (dtype := case.inputs[name].dtype) != np.float32:
            with np.errstate(all="ignore"):
                cast = {key: x.real.astype("float32") for key, x in case.inputs.items() if x.dtype == dtype}
            yield "dtype", name, dtype.name, {"inputs": {**case.inputs, **cast}}


def _of_contents(case: Case, name: str) -> Iterator[Change]:
    x = case.inputs[name]
    if not x.size:
        empty = {key: each for key, each in case.inputs.items() if not each.size}
        filled = {key: np.ones(np.maximum(each.shape, 1), each.dtype) for key, each in empty.items()}
        yield "shape", name, "is empty", {"inputs": {**case.inputs, **filled}}
        return
    if not x.ndim:
        yield "shape", name, "is 0-D", {"inputs": {**case.inputs, name: x.reshape(1)}}
    flat = x.ravel().astype(complex if x.dtype.kind == "c" else float)
    size = np.abs(flat)
    repeated = np.ones(x.size, bool)
    repeated[np.unique(flat, return_index=True)[1]] = False
    for feature, where in {
        "contains NaN": np.isnan(flat),
        "contains inf": flat == np.inf,
        "contains -inf": flat == -np.inf,
        "contains 0": flat == 0,
        "has large values": (size >= _LARGE) & (size < np.inf),
        "has tiny values": (size > 0) & (size < _TINY),
        "has negative values": (flat.real < 0) & (size < _LARGE),
        "has equal elements": repeated & (size > 0) & (size < _LARGE),
    }.items():
        if where.any():
            yield (
                "values",
                name,
                feature,
                {"inputs": telling.ordinary(case.inputs, name, np.flatnonzero(where))},
            )
